"""Whether a mistake that fits a run may be named as its cause.

Fitting is not enough. Under some mistakes all arms tie, so that any choices fit. And a run that is
nearly right is fitted by any mistake that happens to turn its one or two odd choices. A run that
always chooses one arm, or syncs like a clock, is fitted by many mistakes, whatever else is right.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from fedpob.conformance._engine.follower import CHOICES, Check, Trace
from fedpob.conformance._engine.run import Turn

_OVER_CHANCE = math.log(1e6)  # the odds that a mistake needs against random or shuffled choices,
_OVER_RIVAL = math.log(50)  # and against a follower that lacks it

_VALUE = math.log(1000)  # the most that one real number counts for
_CLOSE_CHOICE = 1 / 4  # the least chance of a choice: a wrong one is usually among the few best


class _Chance:
    """How likely a run of random, or of shuffled, choices is to pass each check."""

    def __init__(self, trace: Trace) -> None:
        run = trace.follower.run
        self.syncs = _sync_chances([check for check in trace.checks if check.field == "synced"])
        self.of_tokens = run.algorithm == "fedone"
        self.counts: dict[object, Counter[int]] = defaultdict(Counter)  # how often each was chosen
        for turn in run.turns():
            for place, row in self.choices(turn):
                self.counts[place][row] += 1
        self.totals = {place: counts.total() for place, counts in self.counts.items()}

    def choices(self, turn: Turn) -> list[tuple[object, int]]:
        """Each row that the line chose, after the place among whose choices it is shuffled."""
        if turn.choice is None or turn.forced:
            return []
        if self.of_tokens:
            return [(i, int(token)) for (_, i), token in np.ndenumerate(turn.choice)]
        if np.ndim(turn.choice):
            return [
                ((turn.agent, "first"), turn.choice[0]),
                ((turn.agent, "second"), turn.choice[1]),
            ]
        return [((turn.agent, "choice"), turn.choice)]

    def share(self, place: object, rows: Sequence[int]) -> float:
        return sum(self.counts[place][row] for row in rows) / self.totals[place]

    def surprise(self, check: Check) -> float:
        """Minus the logarithm of the chance that this check passes."""
        turn = check.turn
        if check.field == "synced":
            return -math.log(self.syncs[turn.t])
        if check.field not in (*CHOICES, "tokens"):
            return _VALUE if check.expected.any() else 0.0
        if self.of_tokens:
            shuffled = sum(math.log(self.share(i, [token])) for i, token in self.choices(turn))
            return float(check.accepted if check.field == "tokens" else 0) - shuffled
        random = len(check.accepted) / len(turn.arms)
        shuffled = self.share((turn.agent, check.field), check.accepted.tolist())
        return -math.log(max(random, shuffled))


def _sync_chances(decisions: list[Check]) -> dict[int, float]:
    """By round, the chance of its decision if the waits between syncs are shuffled."""
    waits = [0]
    for check in decisions:
        waits.append(0 if check.expected else waits[-1] + 1)
    waits.pop()
    reached = Counter(waits)
    alike = Counter((wait, check.expected) for wait, check in zip(waits, decisions, strict=True))
    return {
        check.turn.t: alike[wait, check.expected] / reached[wait]
        for wait, check in zip(waits, decisions, strict=True)
    }


def beats_chance(traces: Sequence[Trace]) -> bool:
    """Whether random choices, or the runs' own in another order, would hardly fit as well."""
    odds = 0.0
    for trace in traces:
        chance = _Chance(trace)
        odds += sum(chance.surprise(check) for check in trace.checks if check.got is not None)
    return odds >= _OVER_CHANCE


def beats_chance_in_dispute(traces: Sequence[Trace], rivals: Sequence[Trace], tries: int) -> bool:
    """Whether none of so many guesses would fit by luck in the fields in which the rivals fail."""
    failures = [failure for rival in rivals for failure in rival.failures]
    if any(failure.field == "synced" and failure.gap == 0 for failure in failures):
        return True  # an exact tie with D is telling
    fields = {failure.field for failure in failures}
    odds = 0.0
    for trace in traces:
        chance = _Chance(trace)
        odds += sum(chance.surprise(check) for check in trace.checks if check.field in fields)
    return odds >= math.log(tries)


def beats_rivals(traces: Sequence[Trace], rivals: Sequence[Trace]) -> bool:
    """Whether the traces explain enough of what their rivals, on the same runs, do not."""
    odds = 0.0
    for trace, rival in zip(traces, rivals, strict=True):
        checks = {(check.turn.line, check.field): check for check in trace.checks}
        for failure in rival.failures:
            odds += _weight(failure, checks.get((failure.turn.line, failure.field)))
    return odds >= _OVER_RIVAL


def _weight(failure: Check, check: Check | None) -> float:
    """What it counts for that `check` passes where the rival has this failure."""
    if failure.field == "synced":
        return _OVER_RIVAL if failure.gap == 0 else math.log(2)  # only an exact tie is telling
    if failure.field == "tokens":
        return _OVER_RIVAL  # the test has long odds of its own
    if check is None:
        return 0.0
    if failure.field in CHOICES:
        ties = len(check.accepted) / len(check.turn.arms) if len(check.turn.arms) else 0
        return -math.log(max(ties, _CLOSE_CHOICE))
    return min(_VALUE, math.log(failure.gap / failure.allowed))
