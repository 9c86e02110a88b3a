"""How `fedpob verify --log` does on tests/helpers/blind_logs.py: python benchmarks/blind_logs.py

Each mistake is run twice, with its state logged early and late in the round. Name a seed to run
it in other worlds, and add -v to list the reports that do not name the right line alone.
"""

import runpy
import sys
from collections import Counter
from pathlib import Path

from fedpob.conformance._log.check import verify_log

BLIND = runpy.run_path(str(Path(__file__).resolve().parent.parent / "tests/helpers/blind_logs.py"))


def outcome(right: str, named: list[str]) -> str:
    if not named:
        return "not caught"
    if named == [right]:
        return "right line alone"
    return "right line among others" if right in named else "WRONG line"


def main() -> None:
    seed = next((int(word) for word in sys.argv[1:] if word.isdigit()), 0)
    for detail in BLIND["DETAILS"]:
        counts = Counter[str]()
        for script, line, old, new in BLIND["EDITS"]:
            for late in (False, True):
                log = BLIND["run"](script, old, new, seed=seed + late, late=late, detail=detail)
                try:
                    failures = verify_log(log)["failures"]
                except ValueError:
                    counts["refused"] += 1
                    continue
                named = failures[0]["lines"] if failures else []
                causes = failures[0]["mistakes"] if failures else []
                result = outcome(line, named)
                counts[result] += 1
                counts["with a cause"] += bool(causes)
                if "-v" in sys.argv and (result != "right line alone" or causes):
                    print(f"  {detail}, late={late}, {line}, {new!r}: {result}: {causes or named}")
        print(f"{detail}: {dict(counts.most_common())}")


if __name__ == "__main__":
    main()
