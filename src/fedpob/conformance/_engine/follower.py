"""A follower plays the choices of a run, and compares the run with the algorithm as it goes.

It works in one of two ways. To reach a verdict, it computes every value itself, and a logged value
may be from any moment of its round. To place a fault, it is told the moment of each value, and
goes on from the logged values, right or wrong. Each line is then judged on its own inputs.

Each step is a method of its own, so that `mistakes.py` can get one step wrong.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fedpob import Array
from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.doubts import Doubts, Key, Step
from fedpob.conformance._engine.lines import MADE_BY, Line
from fedpob.conformance._engine.run import Run, Turn, last_decimal

CHOICES = ("choice", "first", "second")
SERVER = "server"  # as the holder of a value, in place of an agent's number


class Moment(IntEnum):
    CHOOSING = 0
    LEARNING = 1
    SYNCING = 2
    SYNCED = 3


ANY_MOMENT = (Moment.CHOOSING, Moment.LEARNING, Moment.SYNCED)


class Check(NamedTuple):
    """One comparison of the run with the algorithm."""

    turn: Turn
    moment: Moment
    field: str
    gap: float  # how far the run is off; for a sync, how far line 8 is from D
    allowed: float
    expected: Any
    got: Any
    doubts: frozenset[Step] = frozenset()
    accepted: Any = None  # for a choice, the rows that would agree; for tokens, their log chance

    def agrees(self) -> bool:
        if self.field == "synced" and self.got in (None, self.expected):
            return True
        return self.gap <= self.allowed

    def place(self) -> tuple[int, int, int]:
        return self.turn.t, self.moment, self.turn.agent


class Follower:
    """`moments` turns on the placing of faults. `flips` are rounds to sync the other way in."""

    MOMENTS: ClassVar[Mapping[str, tuple[Moment, ...]]]  # at which each value may be logged
    UPLOAD: ClassVar[Line]  # the line in which an agent sends its message
    DOWNLOAD: ClassVar[Line]  # the line in which it takes the server's

    def __init__(
        self,
        run: Run,
        readings: Json,
        moments: Mapping[str, Moment] | None = None,
        flips: frozenset[int] = frozenset(),
    ) -> None:
        self.run = run
        self.readings = readings
        self.tolerance = run.tolerance
        self.placing = moments is not None
        self.moments = moments or {}
        self.flips = flips

        self.held: dict[Hashable, Json] = defaultdict(dict)  # values, by holder and name
        self.doubts = Doubts()
        self.replaced: dict[Key, Any] = {}  # what a download wrote over, until it is looked at
        self.turns: list[Turn] = []  # of this round
        self.checks: list[Check] = []
        self.closest: dict[tuple[int, Key], Check] = {}  # by line, over the round's moments
        self.start(dict(run.settings))

    def play(self, t: int, turns: list[Turn]) -> list[Check]:
        """Round t. The checks come in the order in which the algorithm makes their values."""
        self.turns = turns
        self.checks = []
        self.closest = {}
        for turn in turns:
            if turn.choice is not None:
                self.choose(t, turn)
            if turn.feedback is not None:
                self.learn(t, turn)
        self.end_round(t, [turn for turn in turns if turn.feedback is not None])
        return sorted([*self.closest.values(), *self.checks], key=Check.place)

    # What each algorithm fills in

    def start(self, settings: Json) -> None:
        raise NotImplementedError

    def choose(self, t: int, turn: Turn) -> None:
        raise NotImplementedError

    def learn(self, t: int, turn: Turn) -> None:
        raise NotImplementedError

    def end_round(self, t: int, players: list[Turn]) -> None:
        """`players` are the lines that have feedback."""

    def value(self, holder: Any, name: str) -> Any:
        return self.held[holder][name]

    def adopt(self, holder: Any, name: str, value: Array) -> None:
        """Go on from a logged value."""
        self.held[holder][name] = value

    def adopted(self, holder: Any, name: str) -> None:
        """Renew what is computed from a value that has just been adopted."""

    # Steps that LinUCB and FedPOB share

    def arms(self, arms: Array) -> Array:
        return arms

    def widths(self, arms: Array, inverse: Array) -> Array:
        """‖u‖_{V⁻¹} for each row u. `inverse` is one matrix, or one for each row."""
        if inverse.ndim == 2:
            squares = np.sum(arms @ inverse * arms, axis=1)
        else:
            squares = np.einsum("ki,kij,kj->k", arms, inverse, arms)
        return np.asarray(np.sqrt(np.maximum(squares, 0)))

    def bonus(self, nu: float, widths: Array) -> Array:
        return nu * widths

    # Following the values

    def made(
        self, holder: Hashable, name: str, *sources: str | Key, by: Line | None = None
    ) -> None:
        """The value is made anew. A source that is only a name has the same holder."""
        if self.placing:
            keys = [(holder, each) if isinstance(each, str) else each for each in sources]
            line = by or MADE_BY[self.run.algorithm][name]
            self.doubts.made((holder, name), [line], keys)
            self.replaced.pop((holder, name), None)

    def receives(self, a: int, name: str, lines: tuple[Line, ...] = ()) -> None:
        """Agent a is about to take the server's value in place of its own."""
        if self.placing:
            self.doubts.made((a, name), lines, [(SERVER, name)])
            if name in self.run.fields:
                self.replaced[a, name] = self.value(a, name)

    def look(self, turn: Turn, moment: Moment, *names: str) -> None:
        """Compare those of the agent's values that the line holds."""
        for name in names:
            if name in turn.state:
                self.compare(turn, moment, (turn.agent, name), turn.state[name])

    def compare(self, turn: Turn, moment: Moment, key: Key, got: Array) -> None:
        if not self.placing:
            self.compare_loosely(turn, moment, key, got)
        elif moment == self.moments.get(key[1]):
            self.compare_and_adopt(turn, moment, key, got)

    def compare_loosely(self, turn: Turn, moment: Moment, key: Key, got: Array) -> None:
        earlier = self.closest.get((turn.line, key))
        if earlier and earlier.agrees():
            return
        check = self.value_check(turn, moment, key, got)
        if earlier is None or check.agrees() or check.gap < earlier.gap:
            self.closest[turn.line, key] = check

    def compare_and_adopt(self, turn: Turn, moment: Moment, key: Key, got: Array) -> None:
        check = self.value_check(turn, moment, key, got)
        check = check._replace(doubts=self.doubts.of(key))
        if key in self.replaced and not check.agrees():
            check = check._replace(doubts=self.blame_for_message(check, key))
        self.replaced.pop(key, None)
        self.checks.append(check)

        if check.agrees() and check.expected.any():  # a zero can be right by accident
            self.doubts.confirmed(key)
        if not math.isfinite(check.gap):
            return
        if not (check.agrees() and last_decimal(got, fewest=0)):  # ours has more digits
            self.adopt(*key, check.got)
        self.doubts.seen(key)
        self.adopted(*key)

    def value_check(self, turn: Turn, moment: Moment, key: Key, got: Array) -> Check:
        expected = np.asarray(self.value(*key), dtype=float)
        if key[1] == "ucb":  # a script may have barred rows in place
            got = np.where(got == -np.inf, expected, got)

        gap = float(np.abs(got - expected).max())
        if math.isnan(gap):
            gap = math.inf
        size = float(np.abs(expected).max())
        allowed = (self.tolerance.arithmetic + self.tolerance.rounding) * (1 + size)
        if gap > allowed:
            allowed += last_decimal(got, fewest=2) / 2
        return Check(turn, moment, key[1], gap, allowed, expected, got)

    def blame_for_message(self, check: Check, key: Key) -> frozenset[Step]:
        """A run does not show what the server sent, so judge by what the agents hold."""
        name = check.field
        download = frozenset({Step(self.DOWNLOAD, name)})
        before = np.asarray(self.replaced[key])

        def holds(value: Array) -> bool:
            return bool(np.abs(check.got - value).max() <= check.allowed)

        firsts = {turn.agent: turn for turn in reversed(self.turns) if name in turn.state}
        if not all(holds(turn.state[name]) for turn in firsts.values()):
            return download  # the server sends one message to all
        if holds(before + check.expected):
            return download  # it was added, where it should replace
        if holds(before):
            return check.doubts | download | {Step(self.UPLOAD, name)}  # lost somewhere on the way

        doubts = (check.doubts - download) | self.doubts.of((SERVER, name))
        if math.isfinite(check.gap):
            for holder in [SERVER, *(a for a, value in self.replaced if value == name)]:
                self.adopt(holder, name, check.got)
                self.doubts.seen((holder, name))
                self.adopted(holder, name)
        return doubts

    # Choices

    def judged_bounds(self, turn: Turn, bounds: Array, row: int, *sources: str | Key) -> Array:
        """Compare the upper bounds, or the chosen row's. Returns those that the choice is from."""
        a = turn.agent
        if np.ndim(turn.state.get("ucb", [])) == 0:
            self.held[a]["ucb"] = bounds[row]
            self.made(a, "ucb", *self.sources_of_row(turn, sources))
            self.look(turn, Moment.CHOOSING, "ucb")
            self.made(a, "ucb", *sources)  # the other rows stay unseen
            return bounds
        self.held[a]["ucb"] = bounds
        self.made(a, "ucb", *sources)
        self.look(turn, Moment.CHOOSING, "ucb")
        return np.asarray(self.held[a]["ucb"])

    def sources_of_row(self, turn: Turn, sources: Sequence[str | Key]) -> Sequence[str | Key]:
        """Those from which the chosen row's bound is made."""
        return sources

    def judge(self, turn: Turn, field: str, values: Array, row: int, *sources: str) -> None:
        """How far the value of the chosen row is from the maximum. Rows at -inf are barred."""
        if turn.forced:
            return
        self.made(turn.agent, field, *sources)
        best = int(values.argmax())
        gap = float(values[best] - values[row])
        allowed = self.tolerance.at(float(np.abs(values[values != -np.inf]).max()))
        accepted = np.flatnonzero(values >= values[best] - allowed)
        doubts = self.doubts.of((turn.agent, field))
        check = Check(turn, Moment.CHOOSING, field, gap, allowed, best, row, doubts, accepted)
        self.checks.append(check)


class Trace:
    """A follower's way through a run. `follow` takes it further."""

    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self.readings = follower.readings
        self.checks: list[Check] = []
        self.failures: list[Check] = []
        self.played = 0  # rounds
        self.agreed = 0  # rounds, before the first failure
        self.stuck = False  # the run has led the algorithm out of its range

    def follow(self, rounds: float = math.inf, failures: float = 1) -> Self:
        """Up to this many rounds or failures, whichever comes first."""
        every = self.follower.run.rounds
        first = 0 if self.readings.get("round0") == "data" else 1
        last = min(rounds, len(every))
        while self.played < last and len(self.failures) < failures and not self.stuck:
            try:
                with np.errstate(all="ignore"):
                    checks = self.follower.play(first + self.played, every[self.played])
            except (ValueError, ArithmeticError):
                self.stuck = True
                checks = sorted(self.follower.checks, key=Check.place)
            self.checks += checks
            self.failures += [check for check in checks if not check.agrees()]
            if self.stuck:
                break
            self.played += 1
            if not self.failures:
                self.agreed = self.played
        return self

    def fits(self) -> bool:
        return not self.failures and not self.stuck

    def reach(self) -> tuple[float, ...]:
        return self.failures[0].place() if self.failures else (math.inf,)
