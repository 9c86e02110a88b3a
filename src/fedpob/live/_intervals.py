"""Intervals for a mean score, and for the difference between two prompts."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from fedpob import Array
from fedpob.tasks import Example

_Z = 1.96  # for 95%


class Interval(TypedDict):
    score: float
    low: float
    high: float


NO_GAIN = Interval(score=0.0, low=0.0, high=0.0)  # of a prompt over itself


def input_numbers(examples: Sequence[Example]) -> list[int]:
    """A number for each row, which rows with one input share."""
    numbers: dict[str, int] = {}
    return [numbers.setdefault(example.input.strip(), len(numbers)) for example in examples]


def effective_size(examples: Sequence[Example]) -> float:
    """How many independent rows these are worth (Kish). Rows with one input get one reply."""
    copies = Counter(input_numbers(examples)).values()
    return len(examples) ** 2 / sum(count**2 for count in copies)


def interval(scores: Array, size: float | None = None) -> Interval:
    """The mean and its 95% Wilson interval, which is on the safe side for scores inside (0, 1).

    `size` is how many independent scores these are worth, if that is not all of them.
    """
    p = float(scores.mean())
    k = _Z**2 / (size or len(scores))
    middle = (p + k / 2) / (1 + k)
    half = (k * p * (1 - p) + k**2 / 4) ** 0.5 / (1 + k)
    return {"score": p, "low": max(0.0, middle - half), "high": min(1.0, middle + half)}


def paired_gain(differences: Array, size: float | None = None) -> Interval:
    """The mean of paired differences, and its 95% interval with Agresti and Min's two pairs."""
    size = size or len(differences)
    mean = float(differences.mean())
    squares = size * float((differences**2).mean())
    n = size + 2
    middle = size * mean / n
    variance = (squares + 1) / n - middle**2
    half = _Z * (variance / n) ** 0.5
    return {"score": mean, "low": max(-1, middle - half), "high": min(1, middle + half)}
