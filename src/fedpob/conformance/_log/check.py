"""Check a recorded run: follow it under every reading that it allows (docs/logs.md)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedpob._base.blas import one_thread
from fedpob.adapter._protocol import READINGS, Json
from fedpob.conformance._log.followers import FOLLOWERS, Check, Follower, Tolerance, last_decimal
from fedpob.conformance._log.mistakes import COMBINED, MISTAKES, Mistake
from fedpob.conformance._log.reader import ALGORITHMS, Log, Source, Turn, read_log
from fedpob.conformance._log.report import LogReport, failed, log_text, passed
from fedpob.conformance._readings import changes_from, every_reading

_FLOAT32 = 1e-4
_FLOAT64 = {"fedpob": 1e-8, "fedpob-pref": 1e-5, "fedone": 1e-7}  # solvers and AdamW lose digits
_MOST_FLIPS = 20


class _Trace(NamedTuple):
    """A log, followed by one follower under one set of readings."""

    readings: Json
    flips: frozenset[int]
    checks: list[Check]
    failure: Check | None  # the first

    def reach(self) -> tuple[float, ...]:
        return self.failure.place() if self.failure else (math.inf,)

    def misfit(self) -> tuple[int, float]:
        """How many checks fail, and by how much the first does."""
        gaps = [check.gap for check in self.checks if not check.agrees()]
        return len(gaps), gaps[0]


def check_log(log: Source) -> LogReport:
    """Check a recorded run: `check_log("run.jsonl")`, or a list of its lines as dictionaries.

    Returns the report of a pass. Raises AssertionError with the report of a mismatch, and
    ValueError with the line number of a log that cannot be read.
    """
    __tracebackhide__ = True  # pytest shows the report, not this function
    report = verify_log(log)
    if report["result"] != "pass":
        raise AssertionError(log_text(report))
    return report


@one_thread()
def verify_log(source: Source) -> LogReport:
    log = read_log(source)
    inquiry = _Inquiry(log, _tolerance(log))
    traces = inquiry.under_each_reading(FOLLOWERS[log.algorithm])
    if not traces:
        raise ValueError(f"{log.name}, line 1: the algorithm overflows with these settings")
    furthest = max(trace.reach() for trace in traces)
    best = [trace for trace in traces if trace.reach() == furthest]
    if best[0].failure:
        return _failure_report(inquiry, best)
    if not best[0].checks:
        advice = "no line has a choice"
        if best[0].readings.get("law") == "relaxed":
            advice = 'under the relaxed law, log "noise" or "state": {"alpha": ...}'
        raise ValueError(f"{log.name}, line {log.rounds[0][0].line}: nothing to check; {advice}")

    unseen = [m for m in MISTAKES[log.algorithm] if inquiry.explains(m.follower, best[0].readings)]
    return passed(log, best[0].checks, [trace.readings for trace in best], unseen)


def _tolerance(log: Log) -> Tolerance:
    """A log that does not state its precision may come from float32 code."""
    arithmetic = _FLOAT64[log.algorithm] if log.precision == "float64" else _FLOAT32
    feedback = [e.feedback for turns in log.rounds for e in turns if e.feedback is not None]
    inputs = [np.array(feedback), *log.arms, log.settings.get("theta0", np.zeros(0))]
    # Numbers with one or two decimals, such as a share of 50 examples, are taken to be exact.
    return Tolerance(arithmetic, max(last_decimal(x, fewest=3) for x in inputs))


class _Inquiry(NamedTuple):
    log: Log
    tolerance: Tolerance

    def follow(
        self, follower: type[Follower], readings: Json, flips: frozenset[int], to_end: bool = False
    ) -> _Trace:
        """Follow the log to its first round with a mismatch, or to its end."""
        players = follower(self.log, readings, self.tolerance, flips)
        checks: list[Check] = []
        failure = None
        for t, turns in enumerate(self.log.rounds, 1):
            try:
                with np.errstate(all="ignore"):
                    made = players.play(t, turns)
            except ValueError:
                if failure:  # past a mismatch, the log may lead anywhere
                    break
                raise
            checks += made
            failure = failure or next((check for check in made if not check.agrees()), None)
            if failure and not to_end:
                break
        return _Trace(readings, flips, checks, failure)

    def furthest(self, follower: type[Follower], readings: Json) -> _Trace:
        """Where a sync is not logged and too close to call, try it the other way too."""
        trace = self.follow(follower, readings, frozenset())
        while trace.failure and len(trace.flips) < _MOST_FLIPS:
            retries = [
                self.follow(follower, readings, trace.flips | {t}) for t in _close_calls(trace)
            ]
            better = max([trace, *retries], key=_Trace.reach)
            if better is trace:
                break
            trace = better
        return trace

    def under_each_reading(self, follower: type[Follower]) -> list[_Trace]:
        """The defaults come first. A reading that cannot run on these settings is left out."""
        traces = []
        for readings in every_reading(self.log.readings):
            try:
                traces.append(self.furthest(follower, readings))
            except ValueError:
                continue
        return traces

    def explains(self, follower: type[Follower], readings: Json) -> bool:
        try:
            return self.follow(follower, readings, frozenset()).failure is None
        except ValueError:
            return False


def _close_calls(trace: _Trace) -> list[int]:
    """The last rounds before the mismatch in which line 8 was within rounding of D."""
    rounds = [
        check.turn.t
        for check in trace.checks
        if check.field == "synced" and check.got is None and check.gap <= check.allowed
        if check.place() < trace.reach() and check.turn.t not in trace.flips
    ]
    return rounds[-2:]


def _failure_report(inquiry: _Inquiry, best: list[_Trace]) -> LogReport:
    """Of the readings that fail last, report the one with which most of the rest agrees."""
    log = inquiry.log
    follower = FOLLOWERS[log.algorithm]
    whole = [inquiry.follow(follower, trace.readings, trace.flips, to_end=True) for trace in best]
    trace = min(whole, key=_Trace.misfit)

    # Would the log pass if it had not declared its readings, or its precision?
    every = dict(READINGS[ALGORITHMS[log.algorithm]])
    if log.algorithm == "fedone":  # the law decides what a line holds
        every["law"] = log.readings["law"]
    undeclared = log._replace(readings=every, precision=None)
    matches = None
    if (undeclared.readings, undeclared.precision) != (log.readings, log.precision):
        matches = _changes(inquiry, undeclared)
    mistakes = [] if matches else _diagnose(inquiry, trace)
    report = failed(log, trace.checks, trace.readings, matches, mistakes)
    if not matches and not mistakes:
        report["notes"] += _logging_slips(inquiry)
    return report


def _logging_slips(inquiry: _Inquiry) -> list[str]:
    """The algorithm may be right, and only the lines that log it wrong."""
    log = inquiry.log
    turns = [turn for each in log.rounds for turn in each]
    mends: dict[str, Callable[[Turn], Turn]] = {}
    if all(turn.choice is not None and np.min(turn.choice) > 0 for turn in turns):
        slip = "the log passes with each choice 1 lower; choices count from 0"
        mends[slip] = lambda turn: turn._replace(choice=turn.choice - np.intp(1))
    if log.algorithm == "fedpob" and any(turn.synced for turn in turns):
        slip = 'the log passes without "synced", which must say if the round ended in a sync'
        mends[slip] = lambda turn: turn._replace(synced=None)

    slips = []
    for slip, mend in mends.items():
        mended = log._replace(rounds=[[mend(turn) for turn in each] for each in log.rounds])
        traces = inquiry._replace(log=mended).under_each_reading(FOLLOWERS[log.algorithm])
        if any(trace.failure is None for trace in traces):
            slips.append(slip)
    return slips


def _changes(inquiry: _Inquiry, undeclared: Log) -> Json | None:
    """The fewest changes to the first line with which the log passes."""
    log = inquiry.log
    changes = []
    for tolerance in dict.fromkeys([inquiry.tolerance, _tolerance(undeclared)]):
        for trace in _Inquiry(undeclared, tolerance).under_each_reading(FOLLOWERS[log.algorithm]):
            if trace.failure is None:
                changes.append(changes_from(log.readings, trace.readings))
        if changes:
            precision = {} if tolerance == inquiry.tolerance else {"precision": "float32"}
            return min(changes, key=len) | precision
    return None


def _diagnose(inquiry: _Inquiry, trace: _Trace) -> list[Mistake]:
    """The known mistakes with which every decision of the log agrees."""
    log = inquiry.log
    if log.algorithm != "fedone":  # whose tokens alone say little
        if all(check.agrees() for check in trace.checks if check.field not in check.turn.state):
            return []  # only logged values are wrong, and they name their own line
        rounds = [[turn._replace(state={}) for turn in turns] for turns in log.rounds]
        inquiry = inquiry._replace(log=log._replace(rounds=rounds))

    # A mistake can hide the reading, so the first one is tried in each of its values.
    name, values = next(iter(log.readings.items()))
    readings = [{**trace.readings, name: value} for value in values]
    defaults = {name: values[0] for name, values in log.readings.items()}
    if defaults not in readings:
        readings.append(defaults)
    for mistakes in (MISTAKES[log.algorithm], COMBINED.get(log.algorithm, [])):
        found = [m for m in mistakes if any(inquiry.explains(m.follower, r) for r in readings)]
        if found:
            return found if mistakes is MISTAKES[log.algorithm] else found[:1]
    return []
