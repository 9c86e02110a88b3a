"""The report on a log, as text."""

import json
import textwrap

from fedpob._base.writing import printable
from fedpob.conformance._engine.lines import MADE_BY, Line, line_name, lines_text
from fedpob.conformance._log.report import Agreement, LogReport, Mismatch

_OUTSIDE_STATE = ("synced", "noise")

# No paper numbers the steps of LinUCB as we do, so the report spells them out.
_STEPS = {
    "LinUCB, step 1": "V = λI and b = 0",
    "LinUCB, step 2": "V⁻¹, and θ = V⁻¹b",
    "LinUCB, step 3": "ucb = ⟨θ, x⟩ + ν√(xᵀV⁻¹x)",
    "LinUCB, step 4": "the argmax of ucb",
    "LinUCB, step 5": "V += xxᵀ and b += rx",
}


def log_text(report: LogReport) -> str:
    one_linucb = report["algorithm"] == "linucb" and report["agents"] == 1
    out = []
    for failure in report["failures"]:
        agent = "" if one_linucb else f", agent {failure['agent']}"
        place = f"round {failure['round']}{agent} (line {failure['log_line']} of the log)"
        out += [f"MISMATCH in {place}", *_failure_rows(failure, report["algorithm"]), ""]

    agents = "" if one_linucb else f"{report['agents']} agent(s), "
    size = f"{agents}{report['rounds']} round(s)"
    out.append(f"{report['algorithm']}, {size}: {_tally_text(report['compared'])}")
    out += _rows("untested", report.get("untested", []))
    out += _rows("note", report["notes"])
    readings = ", ".join(f"{name}={value}".lower() for name, value in report["readings"].items())
    out.append(report["result"].upper() + (f" ({readings})" if readings else ""))
    return printable("\n".join(out))


def _failure_rows(failure: Mismatch, algorithm: str) -> list[str]:
    out = _rows("why", [failure["message"]])
    if failure["mistakes"]:
        first, *others = failure["mistakes"]
        out += _rows("cause", [f"{first}. That fits the whole log"])
        out += _rows("or", others)
    elif failure["matches"]:
        out += _rows("cause", [f"the log passes if you declare {json.dumps(failure['matches'])}"])
    else:
        out += _rows("where", [_where(failure["lines"], MADE_BY[algorithm][failure["field"]])])
        out += _rows("cause", [_unknown(failure)])
    return out + _rows("later", [_tally_text(failure["later"])])


def _where(lines: list[str], own: Line) -> str:
    """`own` made the value that is wrong."""
    first, *others = lines
    if others and first != line_name(own):
        return lines_text(lines)
    if first in _STEPS:
        first += f" ({_STEPS[first]})"
    if others:
        return f"{first}, or a line that its inputs come from: {lines_text(others)}"
    return first


def _unknown(failure: Mismatch) -> str:
    inside = [name for name in failure["to_log"] if name not in _OUTSIDE_STATE]
    wanted = [f'"{name}"' for name in failure["to_log"] if name in _OUTSIDE_STATE]
    if inside:
        wanted.append(f'{", ".join(inside)} in "state"')
    if wanted:
        return f"unknown. To find it, log {', and '.join(wanted)}"
    if len(failure["lines"]) == 1:
        return "unknown, but that line's result does not follow from its inputs"
    return "unknown"


def _tally_text(tallies: dict[str, Agreement]) -> str:
    names = {"choices": "choices", "syncs": "sync decisions", "values": "logged values"}
    counts = [
        f"{tallies[k]['agree']} of {tallies[k]['of']} {names[k]}" for k in names if tallies[k]["of"]
    ]
    parts = [f"{', '.join(counts)} agree"] if counts else []
    if tested := tallies.get("statistical"):
        verdict = "pass" if tested["agree"] == tested["of"] else "fail"
        parts.append(f"the tokens of {tested['of']} line(s) {verdict} a statistical test")
    return "; ".join(parts) or "nothing follows"


def _rows(label: str, texts: list[str]) -> list[str]:
    start = f"  {label:10}"
    return [textwrap.fill(t, 100, initial_indent=start, subsequent_indent=" " * 12) for t in texts]
