"""Check a recorded run: follow it under every reading that it allows (docs/logs.md)."""

import math
from collections.abc import Callable

import numpy as np

from fedpob._base.blas import one_thread
from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.diagnosis import HORIZON, Guess, Search
from fedpob.conformance._engine.follower import Trace
from fedpob.conformance._engine.mistakes import FOLLOWERS, Mistake, catalogue
from fedpob.conformance._engine.placing import place
from fedpob.conformance._engine.readings import every_reading, one_change, other_readings
from fedpob.conformance._engine.run import Run, Turn
from fedpob.conformance._log.fields import Source
from fedpob.conformance._log.reader import FLOAT32, Log, read_log
from fedpob.conformance._log.report import LogReport, failed, passed
from fedpob.conformance._log.text import log_text

_MOST_FLIPS = 20
_BEHIND = 5  # rounds. A mistake can make the true reading fail this much before another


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
    traces = _under_each_reading(log.run)
    if not traces:
        raise ValueError(f"{log.name}, line 1: the algorithm overflows with these settings")
    fitting = [trace for trace in traces if trace.fits()]
    if not fitting:
        return _failure_report(log, traces)

    best = fitting[0]
    if all(check.got is None for check in best.checks):
        advice = "no line has a choice that is not forced"
        if best.readings.get("law") == "relaxed":
            advice = 'under the relaxed law, log "noise" or "state": {"alpha": ...}'
        line = log.run.rounds[0][0].line
        raise ValueError(f"{log.name}, line {line}: nothing to check; {advice}")
    return passed(log, best.checks, [trace.readings for trace in fitting], _unseen(best))


def _under_each_reading(run: Run) -> list[Trace]:
    """The defaults come first. A reading that cannot run on these settings is left out."""
    traces = [_furthest(run, readings) for readings in every_reading(run.readings)]
    return [trace for trace in traces if trace.failures or not trace.stuck]


def _furthest(run: Run, readings: Json) -> Trace:
    """Where a sync is not logged and too close to call, try it the other way too."""

    def followed(flips: frozenset[int]) -> Trace:
        return Trace(FOLLOWERS[run.algorithm](run, readings, flips=flips)).follow()

    trace = followed(frozenset())
    while trace.failures and len(flips := trace.follower.flips) < _MOST_FLIPS:
        retries = [followed(flips | {t}) for t in _close_calls(trace)]
        better = max([trace, *retries], key=Trace.reach)
        if better is trace:
            break
        trace = better
    return trace


def _close_calls(trace: Trace) -> list[int]:
    """The last rounds before the mismatch in which line 8 was within rounding of D."""
    rounds = [
        check.turn.t
        for check in trace.checks
        if check.field == "synced" and check.got is None and check.gap <= check.allowed
        if check.place() < trace.reach() and check.turn.t not in trace.follower.flips
    ]
    return rounds[-2:]


def _unseen(trace: Trace) -> list[Mistake]:
    """The known mistakes with which the log would pass too."""
    run = trace.follower.run
    guesses = {mistake: Guess((mistake,), trace.readings) for mistake in catalogue(run)}
    return [
        mistake for mistake, guess in guesses.items() if guess.trace(run).follow(HORIZON).fits()
    ]


def _failure_report(log: Log, traces: list[Trace]) -> LogReport:
    run = log.run
    furthest = max(traces, key=Trace.reach)
    matches = _other_declaration(log)
    found = place(traces, run.readings)

    causes: list[Guess] = []
    if not matches and furthest.agreed < HORIZON and not any(map(_one_sync_off, traces)):
        starts = _likely_readings(found.readings, traces)
        causes = Search([run], catalogue(run), starts, run.readings).causes()
    if causes and causes[0].readings != found.readings:
        own = _furthest(run, causes[0].readings)
        found = place([own], {})
        traces = [own]

    trace = next((each for each in traces if each.readings == found.readings), furthest)
    report = failed(log, trace.follow(failures=math.inf), found, matches, causes)
    if not matches and not causes:
        report["notes"] += _logging_slips(run)
    return report


def _one_sync_off(trace: Trace) -> bool:
    """Whether one other decision to sync explains the log. Many mistakes could make that one."""
    run = trace.follower.run
    unlogged = [c.turn.t for c in trace.checks if c.field == "synced" and c.got is None]
    for t in unlogged[-_MOST_FLIPS:]:
        flipped = FOLLOWERS[run.algorithm](run, trace.readings, flips=trace.follower.flips | {t})
        if Trace(flipped).follow(HORIZON).fits():
            return True
    return False


def _likely_readings(best: Json, traces: list[Trace]) -> list[Json]:
    """A mistake can hide a reading, so try the defaults and the best one's neighbours too."""
    enough = max(trace.agreed for trace in traces) - _BEHIND
    related = [traces[0].readings, *one_change(best, traces[0].follower.run.readings)]
    others = [trace.readings for trace in traces if trace.agreed >= enough]
    return [best, *(each for each in others if each != best and each in related)]


def _other_declaration(log: Log) -> Json | None:
    """The fewest changes to the first line with which the log passes."""
    run = log.run
    others = other_readings(run.readings, log.possible)
    if log.header.readings.get("solver") == "own":
        others = []
    for readings, changes in others:
        if _furthest(run, readings).fits():
            return changes
    if log.header.precision != "float64" or log.header.tolerance:
        return None

    run = run._replace(tolerance=run.tolerance._replace(arithmetic=FLOAT32))
    allowed: list[tuple[Json, Json]] = [(each, {}) for each in every_reading(run.readings)]
    for readings, changes in allowed + others:
        if _furthest(run, readings).fits():
            return changes | {"precision": "float32"}
    return None


def _logging_slips(run: Run) -> list[str]:
    """The algorithm may be right, and only the lines that log it wrong."""
    turns = run.turns()
    mends: dict[str, Callable[[Turn], Turn]] = {}
    if all(turn.choice is not None and np.min(turn.choice) > 0 for turn in turns):
        slip = "the log passes with each choice 1 lower; choices count from 0"
        mends[slip] = lambda turn: turn._replace(choice=turn.choice - np.intp(1))
    if run.algorithm == "fedpob" and any(turn.synced for turn in turns):
        slip = 'the log passes without "synced", which must say if the round ended in a sync'
        mends[slip] = lambda turn: turn._replace(synced=None)

    slips = []
    for slip, mend in mends.items():
        mended = run._replace(rounds=[[mend(turn) for turn in each] for each in run.rounds])
        if any(trace.fits() for trace in _under_each_reading(mended)):
            slips.append(slip)
    return slips
