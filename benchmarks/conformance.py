"""How well the checker works. Usage: python benchmarks/conformance.py [SEEDS [MISTAKE_SEEDS]]

Runs the correct variants of tests/variants.py on every case, but at d = 768 only in every tenth
seed, and the planted mistakes of tests/planted.py with less and less to see.
"""

import importlib
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

from fedpob.conformance import _cases, check

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))


def false_alarms(seeds: int) -> None:
    for name, options in importlib.import_module("variants").VARIANTS.items():
        start, alarms = time.process_time(), 0
        small = [f"{p}/{case}" for p in options["parts"] for case in _cases(p) if case != "wide"]
        for seed in range(seeds):
            try:
                check(**options, seed=seed, cases=small if seed % 10 else ())
            except AssertionError as error:
                alarms += 1
                print(error, file=sys.stderr)
        cost = (time.process_time() - start) / max(seeds, 1)
        print(f"{name}: {alarms} false alarms in {seeds} seeds, {cost:.2f} s each", flush=True)


def mistakes(seeds: int) -> None:
    planted = importlib.import_module("planted")
    warnings.simplefilter("ignore", RuntimeWarning)  # the raw determinant divides 0 by 0
    for view in ("state", "messages and decisions", "decisions"):
        count: Counter[str] = Counter()
        missed: Counter[str] = Counter()
        for bug in planted.BUGS:
            parts = planted.declared(bug) if view == "state" else [bug.part]
            if view == "decisions":  # a loop shows no message
                if bug.part.startswith("fedone"):
                    continue
                parts = [bug.part.split("-")[0] + "-loop"]
            for seed in range(seeds):
                found = planted.report(bug, parts, state=view == "state", seed=seed)["failures"]
                lines = found[0].get("lines", []) if found else []
                count.update(runs=1, caught=bool(found), named=bug.line in lines)
                count.update(alone=lines == [bug.line])
                if not found:
                    missed[bug.name] += 1
        print(f"{view}: {dict(count)}; missed: {dict(missed)}", flush=True)


if __name__ == "__main__":
    false_alarms(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
    mistakes(int(sys.argv[2]) if len(sys.argv) > 2 else 5)
