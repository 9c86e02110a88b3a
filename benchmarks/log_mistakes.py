"""How well `fedpob verify --log` places mistakes.

Usage: python benchmarks/log_mistakes.py [SET [DETAIL...]]

SET is `blind` (the default) or `planted`, a file of tests/helpers. DETAIL is `choices`, `model` or
`all`. Each mistake is run once, in a world of its own; every other one logs its state at the end
of the round. The causes that were named are listed, so that they can be judged.
"""

import importlib
import sys
import warnings
from collections import Counter
from pathlib import Path

from fedpob.conformance._log.check import verify_log

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "helpers"))
scripts = importlib.import_module("planted_logs")


def outcome(right: str, named: list[str]) -> str:
    if not named:
        return "not caught"
    if named == [right]:
        return "right line alone"
    return "right line among others" if right in named else "WRONG line"


def measure(name: str, detail: str) -> None:
    counts = Counter[str]()
    for i, (script, line, old, new) in enumerate(importlib.import_module(f"{name}_logs").EDITS):
        log = scripts.run(script, old, new, seed=i, late=bool(i % 2), detail=detail)
        failures = verify_log(log)["failures"]
        named = failures[0]["lines"] if failures else []
        causes = failures[0]["mistakes"] if failures else []
        result = outcome(line, named)
        counts[result] += 1
        counts["with a cause"] += bool(causes)
        if causes or result == "WRONG line" or (detail == "all" and named != [line]):
            print(f"  {i}. {line}, {new!r}: {result}: {causes or named}", flush=True)
    print(f"{name}, {detail}: {dict(counts.most_common())}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # some of the mistakes overflow
    for detail in sys.argv[2:] or scripts.DETAILS:
        measure(sys.argv[1] if sys.argv[1:] else "blind", detail)
