"""Input checks. Most live in fedpob.py, which must work alone, and only get a shared name here."""

from collections.abc import Sequence

import numpy as np

import fedpob

check_array = fedpob._array
check_choice = fedpob._choice
check_duel = fedpob._duel
check_fraction = fedpob._fraction
check_integer = fedpob._integer
check_positive = fedpob._positive
check_threshold = fedpob._threshold
checked_cholesky = fedpob._cholesky
checked_sum = fedpob._total


def check_number(name: str, value: float) -> float:
    """`check_array` for one number, and quick for the usual one."""
    if isinstance(value, float) and abs(value) <= 1e100:
        return float(value)
    return float(check_array(name, value))


def check_texts(name: str, value: Sequence[str]) -> list[str]:
    """A list of at least one string."""
    if np.iterable(value) and not isinstance(value, str):
        texts = list(value)
        if texts and all(isinstance(text, str) for text in texts):
            return texts
    raise ValueError(f"{name} must be a list of texts, not {value!r:.60}")
