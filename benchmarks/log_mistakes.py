"""How well `fedpob verify --log` places mistakes.

Usage: python benchmarks/log_mistakes.py [SET [DETAIL...]]

SET is `blind` (the default), `planted` or `class`, a file of tests/helpers. DETAIL is `choices`,
`model` or `all`. Each mistake is run once, in a world of its own; every other one logs its state at
the end of the round. The causes that were named are listed, so that they can be judged. "Worse"
counts the mistakes that were placed better with less state.
"""

import importlib
import sys
import warnings
from collections import Counter
from pathlib import Path

from fedpob.conformance._log.check import verify_log

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "helpers"))
scripts = importlib.import_module("planted_logs")

OUTCOMES = ["right line alone", "right line among others", "not caught", "wrong line"]


def outcome(right: str, named: list[str]) -> str:
    if not named:
        return "not caught"
    if named == [right]:
        return "right line alone"
    return "right line among others" if right in named else "wrong line"


def measure(name: str, details: list[str]) -> None:
    counts = {detail: Counter[str]() for detail in details}
    for i, (script, line, old, new) in enumerate(importlib.import_module(f"{name}_logs").EDITS):
        best = len(OUTCOMES)
        for detail in details:
            log = scripts.run(script, old, new, seed=i, late=bool(i % 2), detail=detail)
            failures = verify_log(log)["failures"]
            named = failures[0]["lines"] if failures else []
            causes = failures[0]["mistakes"] if failures else []
            result = outcome(line, named)
            worse = OUTCOMES.index(result) > best
            best = min(best, OUTCOMES.index(result))
            counts[detail].update({result: 1, "with a cause": bool(causes), "worse": worse})
            if causes or worse or result == "wrong line" or (detail == "all" and named != [line]):
                print(f"{i}. {line}, {new!r}, {detail}: {result}: {causes or named}", flush=True)
    for detail in details:
        print(f"{name}, {detail}: {dict(counts[detail])}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # some of the mistakes overflow
    measure(sys.argv[1] if sys.argv[1:] else "blind", sys.argv[2:] or list(scripts.DETAILS))
