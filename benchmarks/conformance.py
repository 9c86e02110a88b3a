"""How well the checker works. Usage: python benchmarks/conformance.py [SEEDS]

Runs the mistakes of tests/helpers/planted.py with less and less to see, and the correct variants
of variants.py beside it. A seed only adds draws of the plain cases, so the others are run once.
To save time, a mistake meets all the cases only if it survives a few.
"""

import importlib
import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from fedpob.conformance import check
from fedpob.conformance._lockstep.cases import PLAIN, case_names

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "helpers"))
planted = importlib.import_module("planted")
variants = importlib.import_module("variants")


def false_alarms(seeds: int) -> None:
    for name, options in variants.VARIANTS.items():
        plain = [f"{p}/{case}" for p in options["parts"] for case in case_names(p) if case in PLAIN]
        alarms = 0
        for seed in range(seeds):
            try:
                check(**options, seed=seed, cases=plain if seed else ())
            except AssertionError as error:
                alarms += 1
                print(error, file=sys.stderr)
        print(f"{name}: {alarms} false alarms in {seeds} seeds", flush=True)


def parts_for(bug: Any, view: str) -> list[str]:
    if view == "state":
        return list(planted.declared(bug))
    if view == "messages":
        return [bug.part]
    if bug.part.startswith("fedone"):  # it has no loop part
        return []
    return [bug.part.split("-")[0] + "-loop"]


def mistakes(view: str) -> None:
    count: Counter[str] = Counter()
    missed = []
    for bug in planted.BUGS:
        if parts := parts_for(bug, view):
            run = partial(planted.report, bug, parts, state=view == "state")
            failures = run(cases=planted.enough(bug, parts))["failures"] or run()["failures"]
            lines = failures[0].get("lines", []) if failures else []
            count.update(planted=1, caught=int(bool(failures)))
            count.update(named=int(bug.line in lines), alone=int(lines == [bug.line]))
            if not failures:
                missed.append(bug.name)
    print(f"{view}: {dict(count)}; missed: {missed}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # some of the mistakes overflow
    for view in ("state", "messages", "decisions"):
        mistakes(view)
    false_alarms(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
