"""Input checks for every module but fedpob.py, which has its own so that it stands alone."""

from collections.abc import Sequence
from numbers import Integral
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cholesky

from fedpob import Array


def check_array(name: str, value: ArrayLike, *shape: int | None) -> Array:
    """A finite float64 copy with this shape; None stands for any size but 0."""
    want = f"an array of shape {shape}".replace("None", "any") if shape else "a number"
    try:
        x = np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be {want}, not {value!r:.60}") from None
    fits = x.ndim == len(shape) and all(m in (None, x.shape[i]) for i, m in enumerate(shape))
    if not fits or x.size == 0:
        raise ValueError(f"{name} must be {want}, but has shape {x.shape}")
    if not (np.abs(x) <= 1e100).all():  # false for NaN; below the bound, no product overflows
        raise ValueError(f"{name} must be finite and at most 1e100 in size")
    return x


def checked_cholesky(V: Array) -> Array:
    try:
        return cholesky(V)
    except np.linalg.LinAlgError:
        cause = "lam is too small, or W_sync is not a sum of outer products"
        raise ValueError(f"V is not positive definite: {cause}") from None


def checked_sum(name: str, parts: Sequence[Array], *shape: int) -> Array:
    if not parts:
        raise ValueError("the server needs at least one upload")
    return sum((check_array(name, part, *shape) for part in parts), np.zeros(shape))


def check_positive(name: str, value: float, *, or_zero: bool = False) -> float:
    x = float(check_array(name, value))
    if x < 0 or (x == 0 and not or_zero):
        raise ValueError(f"{name} must be {'zero or ' * or_zero}positive, not {value}")
    return x


def check_integer(name: str, value: int, low: int, high: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:
        span = f"from {low} to {high}" if high < np.inf else f"of at least {low}"
        raise ValueError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def check_choice(name: str, value: str, options: object) -> str:
    if value not in get_args(options):
        raise ValueError(f"{name} must be one of {', '.join(get_args(options))}, not {value!r}")
    return value


def check_duel(pair: tuple[int, int], omega: float, n: int) -> tuple[int, int]:
    if np.shape(pair) != (2,):
        raise ValueError(f"a duel needs a pair of rows, not {pair!r}")
    if float(check_array("the outcome", omega)) not in (0, 1):
        raise ValueError(f"the outcome must be 1 (the first prompt won) or 0, not {omega}")
    return check_integer("the row", pair[0], 0, n - 1), check_integer("the row", pair[1], 0, n - 1)
