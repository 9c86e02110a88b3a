"""Place a fault without the catalogue, by judging each line on the inputs that the run shows.

A run does not say at which moment of a round each value was logged, and may not say its readings.
Those are sought first: the ones with which most rounds agree, and then fewest checks fail.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.doubts import Step
from fedpob.conformance._engine.follower import Check, Moment, Trace
from fedpob.conformance._engine.lines import Line
from fedpob.conformance._engine.mistakes import FOLLOWERS
from fedpob.conformance._engine.readings import Options, one_change
from fedpob.conformance._engine.run import Run

_AFTER = 20  # rounds that are followed past the first failure
_COINCIDENCE = 0.01  # a step is cleared if it could be at fault only by a smaller chance


class Place(NamedTuple):
    readings: Json
    check: Check | None  # the first that fails; None if each line is right on its own inputs
    steps: frozenset[Step]  # one of which is wrong


class _View(NamedTuple):
    readings: Json
    moments: dict[str, Moment]


def place(traces: list[Trace], options: Options) -> Place:
    """`traces` failed under different readings, the defaults first."""
    failed = max(traces, key=Trace.reach)
    run = failed.follower.run
    best, *alike = _best_traces(failed, traces, options)
    if not best.failures:
        return Place(failed.readings, None, frozenset())

    # A value that was logged now at one moment and now at another fails before anything is wrong.
    first = best.failures[0]
    if best.agreed < failed.agreed - 1 and first.field in run.fields:
        steady = FOLLOWERS[run.algorithm](run.without(first.field), failed.readings)
        trace = Trace(steady).follow()
        if trace.failures:
            return place([trace], options)
        return Place(failed.readings, None, frozenset())

    steps = frozenset[Step]().union(*(_suspects(trace) for trace in (best, *alike)))
    return Place(best.readings, first, steps)


def _best_traces(failed: Trace, traces: list[Trace], options: Options) -> list[Trace]:
    """Change one moment or reading at a time while that helps. Returns the best, and its rivals."""
    follower = failed.follower
    run = follower.run
    rounds = min(failed.agreed + 1 + _AFTER, len(run.rounds))

    def started(view: _View) -> Trace:
        placer = FOLLOWERS[run.algorithm](run, view.readings, view.moments, follower.flips)
        return Trace(placer).follow(rounds)

    def misfit(trace: Trace) -> tuple[int, float]:
        return -trace.agreed, math.inf if trace.stuck else len(trace.failures)

    view = _View(failed.readings, _latest_moments(failed))
    tried = [view]
    best = [started(view).follow(rounds, math.inf)]
    waiting = [_View(trace.readings, _latest_moments(trace)) for trace in traces]
    waiting += _neighbours(view, run, options)
    while waiting:
        view = waiting.pop(0)
        if view in tried:
            continue
        tried.append(view)
        trace = started(view)
        if trace.agreed > best[0].agreed:
            trace.follow(rounds, math.inf)
        elif trace.agreed == best[0].agreed:
            trace.follow(rounds, misfit(best[0])[1] + 1)  # or until it is plainly worse

        if misfit(trace) == misfit(best[0]):
            best.append(trace)
        elif misfit(trace) < misfit(best[0]):
            best = [trace]
            waiting = [*_neighbours(view, run, options), *waiting]

    defaults = {name: values[0] for name, values in options.items()}
    best.sort(key=lambda trace: -len(defaults.items() & trace.readings.items()))

    views = [_View(trace.readings, dict(best[0].follower.moments)) for trace in traces]
    others = [started(view).follow(rounds, len(best[0].failures)) for view in views]
    return best + [trace for trace in others if _may_be_true(trace, best[0])]


def _may_be_true(trace: Trace, best: Trace) -> bool:
    """A wrong reading can put the first failure off by luck, or get more choices right by luck."""
    if trace.stuck:
        return False
    if len(trace.failures) < len(best.failures):
        return True
    return trace.agreed == best.agreed and not trace.follower.run.fields  # only choices tell


def _latest_moments(trace: Trace) -> dict[str, Moment]:
    """A loose check takes the first moment that agrees, so the latest one taken is the true one."""
    possible = trace.follower.MOMENTS
    taken: dict[str, list[Moment]] = {name: [] for name in sorted(trace.follower.run.fields)}
    for check in trace.checks:
        if check.field in taken and check.agrees() and check.place() < trace.reach():
            taken[check.field].append(check.moment)
    return {name: max(moments, default=possible[name][0]) for name, moments in taken.items()}


def _neighbours(view: _View, run: Run, options: Options) -> Iterator[_View]:
    for name in view.moments:
        for moment in FOLLOWERS[run.algorithm].MOMENTS[name]:
            yield view._replace(moments=view.moments | {name: moment})
    for readings in one_change(view.readings, options):
        yield view._replace(readings=readings)


def _suspects(trace: Trace) -> frozenset[Step]:
    """The doubts of the first failure, less those that the later rounds rule out."""
    if not trace.failures:
        return frozenset()
    fields = trace.follower.run.fields
    cleared = _cleared(trace)
    right = [check for check in trace.checks if check.field in fields and check.agrees()]
    right = [check for check in right if check.expected.any()]  # a zero can be right by accident
    doubts = [_left(check, cleared, right) for check in trace.failures]

    lines = [_lines(each) for each in doubts if each]
    surely_wrong = {line for each in lines if len(each) == 1 for line in each}
    if steps := {step for step in doubts[0] if step.line in surely_wrong}:
        return frozenset(steps)

    # If one line can account for every failure, let off the others that were ever seen to work.
    common = set.intersection(*lines) if lines else set()
    drawn = [check for check in trace.checks if check.turn.noise is not None and check.agrees()]
    working = _rounds(right + drawn)  # so many tokens are not right by luck
    if not common:
        return doubts[0]
    return frozenset(step for step in doubts[0] if step.line in common or step not in working)


def _left(failure: Check, cleared: set[Step], right: list[Check]) -> frozenset[Step]:
    """A right value that comes after the failure, in the same line, vouches for its own steps."""
    later = [each for each in right if each.turn is failure.turn and each.moment >= failure.moment]
    return failure.doubts.difference(cleared, *(each.doubts for each in later)) or failure.doubts


def _lines(doubts: frozenset[Step]) -> set[Line]:
    return {step.line for step in doubts}


def _cleared(trace: Trace) -> set[Step]:
    """The steps that, after the first failure, were often seen alone and never wrong."""
    later = [check for check in trace.checks if check.place() >= trace.reach()]
    single = [check for check in later if len(_lines(check.doubts)) == 1]
    guilty = _rounds([check for check in single if not check.agrees()])
    values = trace.follower.run.fields  # a decision can be right by luck, so only values count
    alone = _rounds([check for check in single if check.field in values])
    mixed = _rounds([check for check in later if len(_lines(check.doubts)) > 1])
    failing = _rounds(trace.failures)

    def chance(step: Step) -> float:
        """That a step which fails at random would do so only where it is not seen alone."""
        return float((mixed[step] / (mixed[step] + alone[step])) ** failing[step])

    return {step for step in failing if step not in guilty and chance(step) < _COINCIDENCE}


def _rounds(checks: list[Check]) -> Counter[Step]:
    """In how many rounds each step is in doubt."""
    pairs = {(step, check.turn.t) for check in checks for step in check.doubts}
    return Counter(step for step, _ in pairs)
