"""The report on a log, as data."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from fedpob.adapter._protocol import Json, plain
from fedpob.conformance._engine.diagnosis import Guess
from fedpob.conformance._engine.follower import CHOICES, Check, Trace
from fedpob.conformance._engine.lines import MADE_BY, Line, line_name
from fedpob.conformance._engine.mistakes import Mistake
from fedpob.conformance._engine.placing import Place
from fedpob.conformance._log import remarks
from fedpob.conformance._log.reader import Log


class Agreement(TypedDict):
    agree: int
    of: int


class Mismatch(TypedDict):
    round: int
    agent: int
    log_line: int
    field: str
    lines: list[str]  # one of them is wrong
    message: str
    gap: float | None  # None if it is not a finite number
    expected: Any
    got: Any
    later: dict[str, Agreement]  # the choices, and the logged syncs, that follow
    mistakes: list[str]  # each explains the whole log
    matches: Json | None
    to_log: list[str]  # what else would narrow `lines` down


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
    report["untested"] = remarks.untested(log, checks, readings, unseen)
    report["notes"] += remarks.on_a_pass(log, checks)
    return report


def failed(
    log: Log, trace: Trace, place: Place, matches: Json | None, causes: list[Guess]
) -> LogReport:
    """`trace` goes to the end of the log, under the readings of `place`."""
    check = place.check or trace.failures[0]
    later = [each for each in trace.checks if each.place() > check.place()]
    lines = _lines(log, check, place, causes)
    failure: Mismatch = {
        "round": check.turn.t,
        "agent": check.turn.agent,
        "log_line": check.turn.line,
        "field": check.field,
        "lines": [line_name(line) for line in lines],
        "message": _message(log, check),
        "gap": check.gap if math.isfinite(check.gap) else None,
        "expected": _finite(check.expected),
        "got": _finite(check.got),
        "later": _tallies(later),
        "mistakes": [_cause_text(cause) for cause in causes],
        "matches": matches,
        "to_log": [] if causes or matches else remarks.to_log(log, check, place),
    }
    report = _report(log, trace.checks, trace.readings)
    report["result"] = "mismatch"
    report["failures"] = [failure]
    report["notes"] += remarks.on_causes(causes)
    if not causes and not matches:
        report["notes"] += remarks.on_a_failure(log, trace, place, lines)
    return report


def _lines(log: Log, check: Check, place: Place, causes: list[Guess]) -> list[Line]:
    """The line that made the wrong value comes first, if it is among them."""
    named = sorted({mistake.line for cause in causes for mistake in cause.mistakes})
    if named:
        return named
    own = MADE_BY[log.run.algorithm][check.field]
    suspects = {step.line for step in place.steps} or {own}
    return sorted(suspects, key=lambda line: (line != own, line))


def _cause_text(cause: Guess) -> str:
    mistakes = sorted(cause.mistakes, key=lambda mistake: mistake.line)
    return "; and ".join(f"{line_name(mistake.line)}: {mistake.what}" for mistake in mistakes)


def _report(log: Log, checks: list[Check], readings: Json) -> LogReport:
    return {
        "format": 1,
        "result": "pass",
        "algorithm": log.run.algorithm,
        "agents": log.run.settings["agents"],
        "rounds": len(log.run.rounds),
        "readings": readings,
        "compared": _tallies(checks),
        "failures": [],
        "notes": remarks.on_the_log(log, readings),
    }


def _tallies(checks: Sequence[Check]) -> dict[str, Agreement]:
    """A duel's two prompts count as one choice, and a sync counts only if it was logged."""
    agrees: dict[str, dict[Any, bool]] = {"choices": {}, "syncs": {}, "values": {}}
    for check in checks:
        if check.field == "synced" and check.got is None:
            continue
        if check.field in CHOICES:
            kind, name = "choices", ""
        else:
            kind = {"synced": "syncs", "tokens": "statistical"}.get(check.field, "values")
            name = check.field
        each = agrees.setdefault(kind, {})
        each[check.turn.line, name] = each.get((check.turn.line, name), True) and check.agrees()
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
        return f"a statistical test gives odds of {odds} that the tokens do not follow softmax(α)"
    if check.field not in CHOICES:
        return _state_message(check)

    what = {"choice": "row", "first": "the first prompt, row", "second": "the second prompt, row"}
    noun = {"fedone": "token", "linucb": "arm"}.get(log.run.algorithm, what[check.field])
    chosen = f"{noun} {check.got}"
    if check.gap == math.inf:
        return f"{chosen} was chosen, which these readings bar"
    distance = f"{check.gap:.3g} below the maximum, which is at {check.expected}"
    return f"{chosen} was chosen, but is {distance}; {check.allowed:.1g} is allowed"


def _state_message(check: Check) -> str:
    errors = np.nan_to_num(np.abs(check.got - check.expected), nan=np.inf)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    name = check.field + "".join(f"[{i}]" for i in worst)
    values = f"{check.got[worst]:.8g}, not {check.expected[worst]:.8g}"
    return f"{name} is {values}; an error of {check.allowed:.1g} is allowed"
