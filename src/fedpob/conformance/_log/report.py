"""The report on a log: as data, and as text."""

import json
import math
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from fedpob._base.writing import printable
from fedpob.adapter._protocol import Json, plain
from fedpob.conformance._lines import MADE_BY, line_name
from fedpob.conformance._log.followers import CHOICES, Check, Moment, last_decimal
from fedpob.conformance._log.mistakes import Mistake
from fedpob.conformance._log.reader import Log


class Agreement(TypedDict):
    agree: int
    of: int


class Mismatch(TypedDict):
    round: int
    agent: int
    log_line: int
    field: str
    lines: list[str]
    message: str
    gap: float | None  # None if it is not a finite number
    expected: Any
    got: Any
    later: dict[str, Agreement]  # the choices, and the logged syncs, that follow
    mistakes: list[str]
    matches: Json | None


class LogReport(TypedDict):
    format: int
    result: Literal["pass", "mismatch"]
    algorithm: str
    agents: int
    rounds: int
    readings: Json
    compared: dict[str, Agreement]
    failures: list[Mismatch]
    untested: NotRequired[list[str]]
    notes: list[str]


def passed(log: Log, checks: list[Check], readings: list[Json], unseen: list[Mistake]) -> LogReport:
    """`readings` are all that explain the log, and `unseen` the mistakes that do."""
    report = _report(log, checks, readings[0])
    report["untested"] = _limits(log, checks, readings)
    report["untested"] += [f"{m.line}: it would pass if {m.what}" for m in unseen]
    report["notes"] += _near_misses(checks)
    if split := _split_round(log):
        report["notes"].append(f'round {split} has "synced" true and false; read as a sync of all')
    return report


def failed(
    log: Log, checks: list[Check], readings: Json, matches: Json | None, mistakes: list[Mistake]
) -> LogReport:
    first = next(i for i, check in enumerate(checks) if not check.agrees())
    check = checks[first]
    later = [each for each in checks if each.place() > check.place()]
    lines = [mistake.line for mistake in mistakes] or [
        line_name(MADE_BY[log.algorithm][check.field])
    ]
    failure: Mismatch = {
        "round": check.turn.t,
        "agent": check.turn.agent,
        "log_line": check.turn.line,
        "field": check.field,
        "lines": list(dict.fromkeys(lines)),
        "message": _message(log, check),
        "gap": check.gap if math.isfinite(check.gap) else None,
        "expected": _finite(check.expected),
        "got": _finite(check.got),
        "later": _tallies(later),
        "mistakes": [f"{mistake.line}: {mistake.what}" for mistake in mistakes],
        "matches": matches,
    }
    report = _report(log, checks, readings)
    report["result"] = "mismatch"
    report["failures"] = [failure]
    report["notes"] += _near_misses(checks[:first]) + _hints(log, checks, readings)
    return report


def _report(log: Log, checks: list[Check], readings: Json) -> LogReport:
    notes = []
    if log.rounds[0][0].t == 0:
        notes.append("rounds count from 0 here, so the paper's t is one more")
    if log.arms and len(log.rounds[-1]) < len(log.arms):
        notes.append(f"the last round has only {len(log.rounds[-1])} of the agents")
    if log.ignored:
        notes.append(f"unknown fields are ignored: {', '.join(sorted(log.ignored)):.200}")
    return {
        "format": 1,
        "result": "pass",
        "algorithm": log.algorithm,
        "agents": log.settings["agents"],
        "rounds": len(log.rounds),
        "readings": readings,
        "compared": _tallies(checks),
        "failures": [],
        "notes": notes,
    }


def _tallies(checks: Sequence[Check]) -> dict[str, Agreement]:
    """A duel's two prompts count as one choice, and a sync counts only if it was logged."""
    agrees: dict[str, dict[Any, bool]] = {"choices": {}, "syncs": {}, "values": {}}
    for check in checks:
        line = check.turn.line
        if check.field in CHOICES:
            agrees["choices"][line] = agrees["choices"].get(line, True) and check.agrees()
        elif check.field != "synced":
            agrees["values"][line, check.field] = check.agrees()
        elif check.got is not None:
            agrees["syncs"][line] = check.agrees()
    return {kind: {"agree": sum(each.values()), "of": len(each)} for kind, each in agrees.items()}


def _finite(value: Any) -> Any:
    """As JSON can hold it: null in place of NaN and infinity."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.where(np.isfinite(value), value, np.array(None)).tolist()
    return plain(value)


def _message(log: Log, check: Check) -> str:
    if check.field == "synced":
        if check.got:
            return f"the round synced, but no test exceeded D: the nearest is {check.gap:.3g} short"
        return f"the round did not sync, but this agent's test exceeds D by {check.gap:.3g}"
    if check.field == "tokens":
        odds = f"10^{check.gap / math.log(10):.0f} to 1"
        return f"the tokens up to here do not follow softmax(α): the odds against it are {odds}"
    if check.field not in CHOICES:
        return _state_message(check)

    what = {"choice": "row", "first": "the first prompt, row", "second": "the second prompt, row"}
    chosen = f"{'token' if log.algorithm == 'fedone' else what[check.field]} {check.got}"
    if check.gap == math.inf:
        return f"{chosen} was chosen, which these readings bar"
    distance = f"{check.gap:.3g} below the maximum, at {check.expected}"
    return f"{chosen} is {distance}; {check.allowed:.1g} is allowed"


def _state_message(check: Check) -> str:
    errors = np.nan_to_num(np.abs(check.got - check.expected), nan=np.inf)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    name = check.field + "".join(f"[{i}]" for i in worst)
    values = f"{check.got[worst]:.8g}, not {check.expected[worst]:.8g}"
    return f"{name} is {values}; an error of {check.allowed:.1g} is allowed"


def _near_misses(checks: Sequence[Check]) -> list[str]:
    """Choices that pass only as rounding may be the first sign of a mistake."""
    near = [c for c in checks if c.field in CHOICES and c.field != "tokens" and c.gap > 1e-6]
    if not near:
        return []
    size = f"up to {max(check.gap for check in near):.1g} below the maximum"
    where = f"round {near[0].turn.t}, agent {near[0].turn.agent}"
    return [f"{len(near)} choice(s), from {where}, are {size}; that is taken for rounding"]


def _split_round(log: Log) -> int | None:
    """The first round whose lines disagree about the sync."""
    for turns in log.rounds if log.algorithm == "fedpob" else []:
        if {True, False} <= {turn.synced for turn in turns}:
            return turns[0].t
    return None


def _hints(log: Log, checks: list[Check], readings: Json) -> list[str]:
    hints = []
    has_g = any(check.field == "g" for check in checks)
    if readings.get("optimizer") == "adamw" and log.precision != "float64" and not has_g:
        hints.append('AdamW magnifies rounding: from float32 code, log "state": {"g": ...} too')
    if split := _split_round(log):
        hints.append(f"in round {split} only some agents say that they synced, but all must")
    feedback = np.array([c.turn.feedback for c in checks if c.turn.feedback is not None])
    step = last_decimal(feedback, fewest=1)
    if all(check.gap < step for check in checks if not check.agrees()):
        hints.append(f"every error is below {step:g}: if the feedback was rounded, log it in full")
    return hints


def _limits(log: Log, checks: list[Check], readings: list[Json]) -> list[str]:
    """What the log's size and contents keep out of sight."""
    limits = []
    fields = {check.field for check in checks}
    if log.settings["agents"] == 1:
        limits.append("the server, and all that passes between agents: there is one agent")
    elif log.algorithm == "fedpob":
        limits += _sync_limits(checks)
    elif len(log.rounds) < 3:
        limits.append("learning: the log ends before the server's model has had time to matter")
    if log.algorithm == "fedone" and "choice" not in fields:
        how = "only tested statistically" if "tokens" in fields else "not tested"
        limits.append(f'the tokens: without "noise" they are {how}')
    if log.algorithm == "fedone" and "alpha" not in fields:
        limits.append('small errors in α: no line has "state": {"alpha": ...}')
    for name in log.readings:
        values = list(dict.fromkeys(json.dumps(each[name]) for each in readings))
        if len(values) > 1:
            limits.append(f"the reading {name}: {' and '.join(values)} fit alike")
    return limits


def _sync_limits(checks: list[Check]) -> list[str]:
    decisions = [check for check in checks if check.moment == Moment.SYNCING]
    syncs = sum(check.expected if check.got is None else check.got for check in decisions[:-1])
    limits = []
    if syncs == 0:
        limits.append("Alg. 1, lines 10-12, and Alg. 2: no choice follows a sync")
    if syncs == 1:
        limits.append("the sums that carry over from sync to sync: choices follow only one")
    if all(check.got is None for check in decisions):
        limits.append('when the syncs were: without "synced", only the choices tell')
    return limits


# ---- Text --------------------------------------------------------------------------------------


def log_text(report: LogReport) -> str:
    out = []
    for failure in report["failures"]:
        out += _failure_rows(failure)
    size = f"{report['agents']} agent(s), {report['rounds']} round(s)"
    out.append(f"{report['algorithm']}, {size}: {_tally_text(report['compared'])}")
    out += _rows("untested", report.get("untested", []))
    out += _rows("note", report["notes"])
    readings = ", ".join(f"{name}={value}".lower() for name, value in report["readings"].items())
    out.append(f"{report['result'].upper()} ({readings})")
    return printable("\n".join(out))


def _failure_rows(failure: Mismatch) -> list[str]:
    place = f"round {failure['round']}, agent {failure['agent']}"
    out = [f"MISMATCH in {place} (line {failure['log_line']} of the log)"]
    out += _rows("why", [failure["message"]])
    if failure["mistakes"]:
        out += _rows("cause", [f"{text}. That fits the whole log" for text in failure["mistakes"]])
    elif failure["matches"]:
        out += _rows("cause", [f"the log passes if you declare {json.dumps(failure['matches'])}"])
    else:
        out += _rows("where", [f"{failure['lines'][0]}, or a value that it reads"])
    return [*out, *_rows("later", [_tally_text(failure["later"])]), ""]


def _tally_text(tallies: dict[str, Agreement]) -> str:
    names = {"choices": "choices", "syncs": "sync decisions", "values": "logged values"}
    counts = [f"{n['agree']} of {n['of']} {names[kind]}" for kind, n in tallies.items() if n["of"]]
    return f"{', '.join(counts)} agree" if counts else "nothing follows"


def _rows(label: str, texts: list[str]) -> list[str]:
    start = f"  {label:10}"
    return [textwrap.fill(t, 100, initial_indent=start, subsequent_indent=" " * 12) for t in texts]
