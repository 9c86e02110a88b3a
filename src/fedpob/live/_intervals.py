"""Intervals for a mean score, and for the difference between two prompts."""

from fedpob import Array


def interval(s: Array) -> dict[str, float]:
    """The mean and its 95% Wilson interval, which is on the safe side for scores inside (0, 1)."""
    p, k = float(s.mean()), 1.96**2 / len(s)
    middle, half = (p + k / 2) / (1 + k), (k * p * (1 - p) + k**2 / 4) ** 0.5 / (1 + k)
    return {"score": p, "low": max(0.0, middle - half), "high": min(1.0, middle + half)}


def paired_gain(d: Array) -> dict[str, float]:
    """The mean of paired differences, and its 95% interval with Agresti and Min's two pairs."""
    n = len(d) + 2
    middle = float(d.sum()) / n
    half = 1.96 * ((float(d @ d + 1) / n - middle**2) / n) ** 0.5
    return {"score": float(d.mean()), "low": max(-1, middle - half), "high": min(1, middle + half)}
