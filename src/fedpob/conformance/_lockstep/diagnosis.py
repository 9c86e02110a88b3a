"""Name the known mistakes with which the reference decides as a failing candidate did.

Each case is a small log, so the catalogue is the one that `fedpob verify --log` uses. No one
mistake may be enough: the search adds whichever explains most, until all is explained.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedpob.adapter._protocol import READINGS, Json
from fedpob.conformance._lockstep.findings import Findings
from fedpob.conformance._lockstep.report import Explanation
from fedpob.conformance._lockstep.trial import Hello
from fedpob.conformance._log.followers import FOLLOWERS, Follower, Tolerance
from fedpob.conformance._log.mistakes import MISTAKES, Mistake
from fedpob.conformance._log.reader import ALGORITHMS, Log, read_log

_MOST_CHANGES = 5
_TOLERANCE = {"float64": 1e-5, "float32": 1e-3}  # enough for a solver's error

# The lines that the checker itself carries out for a part, so that no mistake there can be at work.
_OURS = {
    "solo": ("Alg. 1, line 8", "Alg. 1, line 10", "Alg. 1, line 11", "Alg. 1, line 12", "Alg. 2"),
    "agent": ("Alg. 1, line 10", "Alg. 2", "Alg. 4"),
    "loop": (),
}


class _Guess(NamedTuple):
    mistakes: tuple[Mistake, ...]
    readings: Json  # those that differ from the declared ones


class _Search:
    def __init__(self, logs: list[Log], role: str, hello: Hello) -> None:
        self.logs = logs
        self.algorithm = logs[0].algorithm
        self.options = READINGS[ALGORITHMS[self.algorithm]]
        self.declared = {key: hello.readings[key] for key in self.options}
        self.tolerance = Tolerance(_TOLERANCE[hello.precision], 0.0)
        self.catalogue = [m for m in MISTAKES[self.algorithm] if not m.line.startswith(_OURS[role])]

    def explanations(self) -> list[_Guess]:
        guess = _Guess((), {})
        best = self.fit(guess)
        if best == len(self.logs):  # only values were wrong, and they name their own line
            return []
        for _ in range(_MOST_CHANGES):
            guesses = list(self.neighbours(guess))
            fits = [self.fit(other) for other in guesses]
            if max(fits) <= best:
                break
            best = max(fits)
            leaders = [other for other, fit in zip(guesses, fits, strict=True) if fit == best]
            if best == len(self.logs):
                return [self.pruned(leader) for leader in leaders]
            guess = leaders[0]
        return []

    def neighbours(self, guess: _Guess) -> Iterator[_Guess]:
        """With one more mistake, or one reading changed."""
        for mistake in self.catalogue:
            if mistake not in guess.mistakes:
                yield guess._replace(mistakes=(*guess.mistakes, mistake))
        for key, values in self.options.items():
            for value in values:
                if key not in guess.readings and value != self.declared[key]:
                    yield guess._replace(readings=guess.readings | {key: value})

    def pruned(self, guess: _Guess) -> _Guess:
        """Without the mistakes that later ones have made needless."""
        for mistake in guess.mistakes[:-1]:
            fewer = guess._replace(mistakes=tuple(m for m in guess.mistakes if m != mistake))
            if self.fit(fewer) == len(self.logs):
                guess = fewer
        return guess

    def fit(self, guess: _Guess) -> float:
        """The number of cases explained. One that is explained for some rounds counts in part."""
        followers = [mistake.follower for mistake in guess.mistakes]
        follower = type("Guess", (*followers, FOLLOWERS[self.algorithm]), {})
        return sum(self.share(follower, self.declared | guess.readings, log) for log in self.logs)

    def share(self, follower: type[Follower], readings: Json, log: Log) -> float:
        agreed = 0
        try:
            players = follower(log, readings, self.tolerance, frozenset())
            for t, entries in enumerate(log.rounds, 1):
                if not all(check.agrees() for check in players.play(t, entries)):
                    break
                agreed = t
        except (ValueError, ArithmeticError):  # the mistake takes the reference out of its range
            pass
        return agreed / len(log.rounds)


def diagnose(part: str, hello: Hello, findings: Findings) -> list[Explanation]:
    """Every explanation found. Each failure keeps those of its lines that one of them names."""
    logs = [read_log(lines) for lines in findings.logs]
    if not logs:
        return []
    with np.errstate(all="ignore"):
        guesses = _Search(logs, part.split("-")[1], hello).explanations()

    explanations: list[Explanation] = []
    for guess in guesses:
        mistakes = [{"line": mistake.line, "what": mistake.what} for mistake in guess.mistakes]
        explanation: Explanation = {"mistakes": mistakes, "readings": guess.readings}
        if mistakes and explanation not in explanations:
            explanations.append(explanation)

    if any(guess.readings for guess in guesses):  # a failure may be due to the reading alone
        return explanations
    named = {mistake.line for guess in guesses for mistake in guess.mistakes}
    for failure in findings.failures:
        if lines := [line for line in failure.get("lines", []) if line in named]:
            failure["lines"] = lines
    return explanations
