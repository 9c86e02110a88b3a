"""Divide the examples into demonstrations, validation and test."""

import logging
from typing import NamedTuple

import numpy as np

from fedpob._checks import check_integer
from fedpob.tasks import Example

_log = logging.getLogger("fedpob")


class Splits(NamedTuple):
    demonstrations: list[Example]
    validation: list[Example]
    test: list[Example]


def split(
    examples: list[Example], test: list[Example] | None, size: int, seed: int, demonstrate: bool
) -> Splits:
    """Three parts that share no input, each in file order.

    The test takes the head of one shuffle and the demonstrations its tail, so a pool that was made
    earlier with the same seed never saw the test.
    """
    groups: dict[str, list[int]] = {}  # the rows of one input stay together
    for i, e in enumerate(examples):
        groups.setdefault(e.input.strip(), []).append(i)
    if not groups:
        raise ValueError("there are no examples")
    rows, n = list(groups.values()), len(groups)
    order = np.random.default_rng([check_integer("seed", seed, 0), 8]).permutation(n)
    rest = n - demonstrate * min(100, max(n // 5, min(5, n // 2)))
    held = min(200, rest // 2) if test is None and rest >= 10 else 0
    cuts = [held, min(rest, held + check_integer("the validation size", size, 1)), rest]
    own, validation, _, shown = (
        [examples[i] for i in sorted(i for group in part for i in rows[group])]
        for part in np.split(order, cuts)
    )
    if test is None:
        return Splits(shown, validation[:size], own)
    unseen = [e for e in test if e.input.strip() not in groups]
    if len(unseen) < len(test):
        _log.warning("left out %d test inputs that are also examples", len(test) - len(unseen))
    return Splits(shown, validation[:size], unseen)
