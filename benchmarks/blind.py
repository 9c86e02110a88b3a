"""How `fedpob verify` does on the 20 mistakes of tests/helpers/blind.py: python benchmarks/blind.py

It takes about six minutes of CPU. A report is judged by its first failure.
"""

import json
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = ROOT / "tests" / "helpers" / "blind.py"
BLIND = runpy.run_path(str(PROGRAM))
FAMILY = {
    "Alg. 1": "fedpob",
    "Alg. 2": "fedpob",
    "Alg. 3": "pref",
    "Alg. 4": "pref",
    "FedOne": "fedone",
}


def outcome(mistake: str, flags: list[str]) -> str:
    line, _ = BLIND["MISTAKES"][mistake]
    family = FAMILY[line.split(",")[0]]
    cases = [f"--case={part}" for part in BLIND["PARTS"] if part.startswith(family)]
    verify = [sys.executable, str(ROOT / "experiments.py"), "verify", "--json", *cases]
    command = [*verify, "--", sys.executable, str(PROGRAM), mistake, *flags]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    if report["result"] != "mismatch":
        return f"not caught ({report['result']})"
    blamed = report["failures"][0]["lines"]
    if blamed == [line]:
        return "caught, with the right line alone"
    if line in blamed:
        return "caught, with the right line among others"
    return "caught, without the right line"


def main() -> None:
    for title, flags in {"With state": [], "Without state": ["--no-state"]}.items():
        counts = Counter(outcome(mistake, flags) for mistake in BLIND["MISTAKES"])
        for result, count in counts.most_common():
            print(f"{title}: {count} {result}")


if __name__ == "__main__":
    main()
