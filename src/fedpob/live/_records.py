"""The parts of a live run's record. docs/optimize.md describes them."""

from typing import NotRequired, TypedDict

from fedpob._base.cells import Partners
from fedpob.experiments import Run
from fedpob.live._intervals import Interval
from fedpob.live._refusals import RefusedRow
from fedpob.live._unread import Unread


class DuelCounts(TypedDict):
    verdicts: int
    skips: int
    ties: int


class Search(Run):
    """What the method did, when it scored whole prompts."""

    duels: NotRequired[DuelCounts]


class About(TypedDict):
    """What was scored, and how."""

    table: str
    prompts: list[str]
    model: str
    metric: str
    paper: bool
    template: str
    role: str
    skip: list[str]


class Tested(TypedDict):
    prompt: str
    validation: float | None
    test: Interval | None


class Standing(TypedDict):
    """A prompt's place in the search. Only a race gives an interval, and only some a chance."""

    prompt: str
    validation: float
    calls: int
    low: NotRequired[float]
    high: NotRequired[float]
    chance: NotRequired[float | None]


class ClassMean(TypedDict):
    score: float | None  # None if there is no example
    examples: int


class ClassScores(TypedDict):
    label: str
    validation: ClassMean  # the winner's
    test: ClassMean
    start_test: ClassMean | None


class Result(TypedDict):
    """What one team comes away with."""

    splits: dict[str, int]
    winner: Tested
    start: Tested | None
    rejected: Tested | None  # the search's choice, if it clearly lost to the start on the test
    gain: Interval | None  # of the search's choice over the start
    standings: list[Standing]  # the winner first
    ties: int  # other prompts with the winner's validation score
    coverage: dict[str, int]  # prompts "tried", of those in the "pool"
    classes: list[ClassScores]
    refusals: list[RefusedRow]
    unread: Unread
    likeness: Partners | None  # of the other teams in a race
    test_inputs: int  # fewer than the test's rows if some repeat an input


class Compared(TypedDict):
    """One prompt of `compare`."""

    prompt: str
    score: Interval
    gain: Interval | None  # over the first prompt
    classes: dict[str, ClassMean]
    unread: int  # replies in which no answer could be read


class Comparison(TypedDict):
    """What `fedpob score` found."""

    examples: int
    inputs: int  # fewer than the examples if some repeat an input
    prompts: list[Compared]
    refusals: list[RefusedRow]
    unread: Unread
