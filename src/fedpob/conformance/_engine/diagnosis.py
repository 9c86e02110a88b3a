"""Find the known mistakes with which the algorithm does all that some failing runs did.

No one mistake may be enough: the search adds whichever explains most, until all is explained.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.evidence import beats_chance, beats_chance_in_dispute, beats_rivals
from fedpob.conformance._engine.follower import Trace
from fedpob.conformance._engine.mistakes import (
    DISLINUCB,
    DISLINUCB_READINGS,
    Mistake,
    follower_with,
)
from fedpob.conformance._engine.readings import Options, changes_from, one_change
from fedpob.conformance._engine.run import Run

HORIZON = 2000  # rounds. Mistakes are sought in these, so that a long run is not followed often
_MOST_CHANGES = 5


class Guess(NamedTuple):
    mistakes: tuple[Mistake, ...]
    readings: Json

    def trace(self, run: Run) -> Trace:
        return Trace(follower_with(self.mistakes, run.algorithm)(run, self.readings))

    def without(self, mistake: Mistake) -> "Guess":
        return self._replace(mistakes=tuple(each for each in self.mistakes if each != mistake))

    def words(self) -> set[str]:
        return {mistake.what for mistake in self.mistakes}

    def is_dislinucb(self) -> bool:
        alike = DISLINUCB_READINGS.items() <= self.readings.items()
        return alike and DISLINUCB[2] in self.mistakes and set(self.mistakes) <= set(DISLINUCB)


class Search(NamedTuple):
    runs: list[Run]
    catalogue: list[Mistake]
    starts: list[Json]  # the readings to start from, the likeliest first
    options: Options  # those that the search may change to

    def causes(self) -> list[Guess]:
        """The guesses that fit every run, and that have the evidence to be named."""
        return self.convincing(self.published_code()) or self.convincing(self.one_at_a_time())

    def convincing(self, guesses: list[Guess]) -> list[Guess]:
        causes: list[Guess] = []
        for guess in sorted(guesses, key=lambda guess: len(guess.mistakes)):
            needless = any(cause.words() <= guess.words() for cause in causes)
            if guess.mistakes and not needless and self.is_convincing(guess):
                causes.append(guess)
        return causes

    def one_at_a_time(self) -> list[Guess]:
        leaders = [Guess((), readings) for readings in self.starts]
        best = max(self.fit(guess) for guess in leaders)
        if best == len(self.runs):  # an adapter's decisions are right, and only its values wrong
            return []
        for _ in range(_MOST_CHANGES):
            guesses = [other for guess in leaders for other in self.neighbours(guess)]
            fits = [self.fit(guess) for guess in guesses]
            if max(fits, default=0) <= best:
                break
            best = max(fits)
            leaders = [guess for guess, fit in zip(guesses, fits, strict=True) if fit == best]
            if best == len(self.runs):
                return [self.pruned(leader) for leader in leaders]
            leaders = leaders[:1]
        return []

    def neighbours(self, guess: Guess) -> Iterator[Guess]:
        """With one more mistake, or one reading changed."""
        for mistake in self.catalogue:
            if mistake.what not in guess.words():
                yield guess._replace(mistakes=(mistake, *guess.mistakes))
        for readings in one_change(guess.readings, self.options):
            if guess.mistakes or readings not in self.starts:
                yield guess._replace(readings=readings)

    def published_code(self) -> list[Guess]:
        if not set(DISLINUCB[:3]) <= set(self.catalogue):
            return []
        readings = self.starts[0] | {"repeats": True}
        if not changes_from(self.options, DISLINUCB_READINGS):
            readings |= DISLINUCB_READINGS
        guesses = [Guess(DISLINUCB, readings), Guess(DISLINUCB[:3], readings)]
        return [self.pruned(guess) for guess in guesses if self.fit(guess) == len(self.runs)][:1]

    def pruned(self, guess: Guess) -> Guess:
        """Without the mistakes that others have made needless."""
        for mistake in guess.mistakes:
            if self.fit(guess.without(mistake)) == len(self.runs):
                guess = guess.without(mistake)
        return guess

    def fit(self, guess: Guess) -> float:
        """The number of runs explained. One that is explained for some rounds counts in part."""
        traces = [guess.trace(run).follow(HORIZON) for run in self.runs]
        return sum(t.agreed / min(HORIZON, len(t.follower.run.rounds)) for t in traces)

    def is_convincing(self, guess: Guess) -> bool:
        traces = [guess.trace(run).follow() for run in self.runs]
        if not all(trace.fits() for trace in traces) or not beats_chance(traces):
            return False
        statistical = {check.field for trace in traces for check in trace.checks} == {"tokens"}
        if statistical and not all(mistake.gross for mistake in guess.mistakes):
            return False

        rivals = [Guess((), self.starts[0])]
        if not guess.is_dislinucb():  # each of its mistakes must be needed
            rivals += [guess.without(mistake) for mistake in guess.mistakes]
        tries = len(self.catalogue) ** len(guess.mistakes)
        return all(self.beats(traces, rival, tries) for rival in rivals)

    def beats(self, traces: Sequence[Trace], rival: Guess, tries: int) -> bool:
        """With the syncs given, a rival fails only where the mistake itself acts."""
        rivals = [rival.trace(_with_syncs(trace)).follow(HORIZON, math.inf) for trace in traces]
        if not beats_chance_in_dispute(traces, rivals, tries):
            return False

        # Logged syncs put a rival right again. Lest they cost evidence, try without them too.
        for runs in (self.runs, [run.without("synced") for run in self.runs]):
            rivals = [rival.trace(run).follow(HORIZON, math.inf) for run in runs]
            if beats_rivals(traces, rivals):
                return True
        return False


def _with_syncs(trace: Trace) -> Run:
    """Its run, as if the syncs that the follower made had been logged."""
    run = trace.follower.run
    made = {check.turn.t: check.expected for check in trace.checks if check.field == "synced"}
    rounds = [
        [turn._replace(synced=made.get(turn.t)) if turn.synced is None else turn for turn in turns]
        for turns in run.rounds
    ]
    return run._replace(rounds=rounds)
