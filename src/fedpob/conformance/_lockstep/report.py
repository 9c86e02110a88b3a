"""The report of a check: its fields, and its text."""

import json
from typing import Any, NotRequired, TypedDict

from fedpob._base.writing import printable
from fedpob.adapter._protocol import READINGS, SMALL, Json
from fedpob.conformance._engine.lines import lines_text
from fedpob.conformance._lockstep.cases import case_names
from fedpob.conformance._lockstep.findings import Finding


class Explanation(TypedDict):
    """Known mistakes that together, and under these other readings, make every decision."""

    mistakes: list[dict[str, str]]  # each has `line` and `what`
    readings: Json


class Summary(TypedDict):
    result: str
    cases: NotRequired[list[str]]  # those that passed
    comparisons: NotRequired[int]
    state: NotRequired[list[str]]
    explanations: NotRequired[list[Explanation]]


class Report(TypedDict):
    format: int
    result: str
    seed: int
    parts: dict[str, Summary]
    failures: list[Finding]
    precision: NotRequired[str]
    readings: NotRequired[Json]
    stderr: str


def report_text(report: Report) -> str:
    lines = []
    for failure in report["failures"]:
        lines += [_title(failure), *_rows(failure), ""]
    for part, summary in report["parts"].items():
        if "explanations" in summary:
            lines += [*_diagnosis(part, summary["explanations"]), ""]
    if report["failures"] and report["stderr"]:
        lines.append("The candidate's standard error ends:")
        lines += [f"  | {line}" for line in report["stderr"].splitlines()]
        lines.append("")
    lines += _overview(report["parts"])
    lines.append(_verdict(report))
    return "\n".join(printable(line) for line in lines)


def _title(failure: Finding) -> str:
    if failure["kind"] == "mismatch":
        kind = "MISMATCH"
    elif "lines" in failure:
        kind = "MALFORMED VALUE"
    else:
        kind = "ADAPTER FAULT"
    place = [failure.get("part", "hello")]
    for key in ("case", "round", "agent"):
        if failure.get(key) is not None:
            place.append(f"{key} {failure.get(key)}")
    return f"{kind} in {', '.join(place)}"


def _rows(failure: Finding) -> list[str]:
    rows = [("where", lines_text(failure.get("lines", []))), ("reply", _reply(failure))]
    label = "inputs"
    for name, value in failure.get("inputs", {}).items():
        rows.append((label, f"{name} = {_shown(value)}"))
        label = ""
    if "expected" in failure:
        rows.append(("expected", _shown(failure["expected"])))
        rows.append(("got", _shown(failure["got"])))
    rows.append(("why", failure["message"]))
    rows.append(("code", failure.get("code", "")))
    if matches := failure.get("matches"):
        rows.append(("reading", f"every case passes if you declare {json.dumps(matches)}"))
    else:
        rows.append(("hint", failure.get("hint", "")))
    rows.append(("replay", failure.get("replay", "")))
    return [f"  {label:9}{text}" for label, text in rows if text]


def _reply(failure: Finding) -> str:
    text = failure["op"]
    if "field" in failure:
        text += f": {failure['field']}"
    if "token" in failure:
        text += " (prompt {}, position {})".format(*failure["token"])
    return text


def _shown(value: Any) -> str:
    if isinstance(value, list):
        items = [_shown(item) for item in value[:SMALL]]
        if len(value) > SMALL:
            items.append(f"... {len(value)} in all")
        return f"[{', '.join(items)}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, str):
        return value
    return json.dumps(value)


def _diagnosis(part: str, explanations: list[Explanation]) -> list[str]:
    lines = [f"DIAGNOSIS of {part}: it decides, in every case, like code in which"]
    for explanation in explanations:
        if len(lines) > 1:
            lines.append("or like code in which")
        for mistake in explanation["mistakes"]:
            lines.append(f"  {mistake['what']} ({mistake['line']})")
        if explanation["readings"]:
            lines.append(f"  the readings are {json.dumps(explanation['readings'])}")
    return lines


def _overview(parts: dict[str, Summary]) -> list[str]:
    lines = []
    for part, summary in parts.items():
        if "cases" not in summary:
            continue
        detail = f"{len(summary['cases'])} of {len(case_names(part))} cases passed"
        if summary["result"] == "pass":
            state = ", ".join(summary["state"]) or "none"
            detail += f", {summary['comparisons']} comparisons; state: {state}"
        lines.append(f"{part:15}{summary['result']:10}{detail}")
    for reason in ("not run", "not declared"):
        if left := [part for part, summary in parts.items() if summary["result"] == reason]:
            lines.append(f"{reason:15}{', '.join(left)}")
    return lines


def _verdict(report: Report) -> str:
    verdict = report["result"].upper()
    if "readings" not in report:
        return verdict
    ran = {part.split("-")[0] for part, summary in report["parts"].items() if "cases" in summary}
    keys = [key for algorithm in READINGS if algorithm in ran for key in READINGS[algorithm]]
    readings = ", ".join(f"{key}={report['readings'][key]}".lower() for key in keys)
    return f"{verdict} (seed {report['seed']}, {report['precision']}; {readings})"
