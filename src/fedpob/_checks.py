"""Input checks for every module but fedpob.py, which has its own so that it stands alone.

A test holds the two sets to the same code.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cholesky

from fedpob import Array


def check_array(name: str, value: ArrayLike, *shape: int | None) -> Array:
    """A finite float64 copy with this shape; None stands for any size but 0."""
    wanted = "a number"
    if shape:
        wanted = f"an array of shape {shape}".replace("None", "any")
    try:
        x = np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be {wanted}, not {value!r:.60}") from None
    if not _fits(x, shape):
        raise ValueError(f"{name} must be {wanted}, but has shape {x.shape}")
    if not (np.abs(x) <= 1e100).all():  # false for NaN; below the bound, no product overflows
        raise ValueError(f"{name} must be finite and at most 1e100 in size")
    return x


def check_number(name: str, value: float) -> float:
    """`check_array` for one number, and quick for the usual one."""
    if isinstance(value, float) and abs(value) <= 1e100:
        return float(value)
    return float(check_array(name, value))


def _fits(x: Array, shape: tuple[int | None, ...]) -> bool:
    if x.size == 0 or x.ndim != len(shape):
        return False
    return all(size in (None, x.shape[axis]) for axis, size in enumerate(shape))


def checked_sum(name: str, parts: Sequence[Array], *shape: int) -> Array:
    """The sum of one field of the uploads."""
    if not parts:
        raise ValueError("the server needs at least one upload")
    total = np.zeros(shape)
    for part in parts:
        total += check_array(name, part, *shape)
    return total


def checked_cholesky(V: Array) -> Array:
    """The upper triangular R with RᵀR = V."""
    try:
        return cholesky(V)
    except np.linalg.LinAlgError:
        cause = "lam is too small, or W_sync is not a sum of outer products"
        raise ValueError(f"V is not positive definite: {cause}") from None


def check_positive(name: str, value: float, *, or_zero: bool = False) -> float:
    x = float(check_array(name, value))
    if or_zero and x < 0:
        raise ValueError(f"{name} must be zero or positive, not {value}")
    if not or_zero and x <= 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return x


def check_integer(name: str, value: int, low: int, high: float = np.inf) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if whole and low <= value <= high:
        return int(value)
    if high == np.inf:
        raise ValueError(f"{name} must be a whole number of at least {low}, not {value!r}")
    raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def check_choice(name: str, value: str, options: object) -> str:
    """`options` is a Literal type."""
    allowed = get_args(options)
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
    return value


def check_duel(pair: tuple[int, int], omega: float, n: int) -> tuple[int, int]:
    """The two rows of a duel in a pool of n prompts."""
    if np.shape(pair) != (2,):
        raise ValueError(f"a duel needs a pair of rows, not {pair!r}")
    if float(check_array("the outcome", omega)) not in (0, 1):
        raise ValueError(f"the outcome must be 1 (the first prompt won) or 0, not {omega}")
    p1 = check_integer("the row", pair[0], 0, n - 1)
    p2 = check_integer("the row", pair[1], 0, n - 1)
    return p1, p2


def check_texts(name: str, value: Sequence[str]) -> list[str]:
    """A list of at least one string."""
    if np.iterable(value) and not isinstance(value, str):
        texts = list(value)
        if texts and all(isinstance(text, str) for text in texts):
            return texts
    raise ValueError(f"{name} must be a list of texts, not {value!r:.60}")
