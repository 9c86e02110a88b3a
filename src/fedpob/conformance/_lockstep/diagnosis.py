"""Name the known mistakes with which the reference decides as a failing candidate did.

Each case is a small log, so the search is the one that `fedpob verify --log` uses.
"""

from fedpob.adapter._protocol import READINGS
from fedpob.conformance._engine.diagnosis import Search
from fedpob.conformance._engine.lines import Line, line_name
from fedpob.conformance._engine.mistakes import catalogue
from fedpob.conformance._engine.readings import changes_from
from fedpob.conformance._engine.run import Tolerance
from fedpob.conformance._lockstep.findings import Findings
from fedpob.conformance._lockstep.report import Explanation
from fedpob.conformance._lockstep.trial import Hello
from fedpob.conformance._log.reader import read_log

_TOLERANCE = {"float64": 1e-5, "float32": 1e-3}  # enough for a solver's error


def diagnose(part: str, hello: Hello, findings: Findings) -> list[Explanation]:
    """Every explanation found. Each failure keeps those of its lines that one of them names."""
    if not findings.logs:
        return []
    algorithm, role = part.split("-")
    tolerance = Tolerance(_TOLERANCE[hello.precision])
    runs = [read_log(lines).run._replace(tolerance=tolerance) for lines in findings.logs]
    mistakes = [each for each in catalogue(runs[0]) if _carries_out(role, each.line)]
    declared = {name: hello.readings[name] for name in READINGS[algorithm]}
    causes = Search(runs, mistakes, [declared], READINGS[algorithm]).causes()

    explanations: list[Explanation] = []
    for cause in causes:
        in_order = sorted(cause.mistakes, key=lambda mistake: mistake.line)
        named = [{"line": line_name(mistake.line), "what": mistake.what} for mistake in in_order]
        changes = changes_from({name: [value] for name, value in declared.items()}, cause.readings)
        explanations.append({"mistakes": named, "readings": changes})

    if any(each["readings"] for each in explanations):  # a failure may be due to the reading alone
        return explanations
    blamed = {mistake["line"] for each in explanations for mistake in each["mistakes"]}
    for failure in findings.failures:
        if lines := [line for line in failure.get("lines", []) if line in blamed]:
            failure["lines"] = lines
    return explanations


def _carries_out(role: str, line: Line) -> bool:
    """Whether the candidate runs this line itself. The checker runs the others for it."""
    if role == "solo":
        return line <= (1, 7)
    if role == "agent":
        return line[0] in (1, 3) and line != (1, 10)
    return True
