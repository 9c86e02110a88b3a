"""Intervals for a mean score, and for the difference between two prompts."""

from typing import TypedDict

from fedpob import Array

_Z = 1.96  # for 95%


class Interval(TypedDict):
    score: float
    low: float
    high: float


NO_GAIN = Interval(score=0.0, low=0.0, high=0.0)  # of a prompt over itself


def interval(scores: Array) -> Interval:
    """The mean and its 95% Wilson interval, which is on the safe side for scores inside (0, 1)."""
    p = float(scores.mean())
    k = _Z**2 / len(scores)
    middle = (p + k / 2) / (1 + k)
    half = (k * p * (1 - p) + k**2 / 4) ** 0.5 / (1 + k)
    return {"score": p, "low": max(0.0, middle - half), "high": min(1.0, middle + half)}


def paired_gain(differences: Array) -> Interval:
    """The mean of paired differences, and its 95% interval with Agresti and Min's two pairs."""
    n = len(differences) + 2
    middle = float(differences.sum()) / n
    variance = float(differences @ differences + 1) / n - middle**2
    half = _Z * (variance / n) ** 0.5
    mean = float(differences.mean())
    return {"score": mean, "low": max(-1, middle - half), "high": min(1, middle + half)}
