"""The calls that an agent has bought. A cell is one prompt on one example."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from fedpob import Array
from fedpob._base.checks import check_array

Cell = tuple[int, int]  # (row of the pool, example)
Integers = NDArray[np.int64]
Partners = dict[str, float]  # the chances that they are "alike", "unrelated" or "opposite"
FINALISTS = 5


class Finalist(TypedDict):
    row: int
    estimate: float  # of its score on examples like the agent's own
    low: float  # the ends of a 95% interval
    high: float
    calls: int
    chance: float | None  # that it is the best of the prompts tried


class Statistics(NamedTuple):
    """Of the regression of scores on features, after each example's own means are taken out."""

    W: Array  # Σ x xᵀ
    b: Array  # Σ x y
    squares: Array  # (Σ y², degrees of freedom)


class Bought:
    """What follows from a list of cells and their scores."""

    def __init__(self, cells: Integers, scores: Array, prompts: int, examples: int) -> None:
        self.rows, self.columns = cells.T
        self.scores = scores
        self.calls = np.bincount(self.rows, minlength=prompts)  # for each prompt
        self.seen = np.bincount(self.columns, minlength=examples)  # for each example
        self.used = np.flatnonzero(self.seen)
        self.complete = len(cells) == prompts * examples

    @cached_property
    def deviations(self) -> Array:
        """Each score less its example's mean. Rounded, so that an offset leaves no trace."""
        means = self.by_example(self.scores)[self.columns]
        return np.asarray(np.round(self.scores - means, 12))

    def by_example(self, values: Array) -> Array:
        """The mean over each example's cells, or 0 if it has none."""
        return np.bincount(self.columns, values, len(self.seen)) / np.maximum(self.seen, 1)

    def by_prompt(self, values: Array) -> Array:
        """The mean over each prompt's cells, or 0 if it has none."""
        return np.bincount(self.rows, values, len(self.calls)) / np.maximum(self.calls, 1)

    def examples_of(self, row: int) -> set[int]:
        return set(self.columns[self.rows == row].tolist())

    def statistics(self, phi: Array) -> Statistics:
        """With y a cell's deviation, and x its prompt's features less their mean on its example."""
        tried = np.flatnonzero(self.calls)
        features = phi[tried]
        places = (np.searchsorted(self.used, self.columns), self.rows)
        grid = coo_array((np.ones(len(self.rows)), places), (len(self.used), len(phi)))
        totals = grid @ phi  # Σ φ for each example

        # Σ x xᵀ = Σ φ φᵀ - Σ (total totalᵀ) / seen, which needs no row for each cell.
        whole = features * np.sqrt(self.calls[tried])[:, None]
        shared = totals / np.sqrt(self.seen[self.used])[:, None]
        W = whole.T @ whole - shared.T @ shared
        b = features.T @ (self.by_prompt(self.deviations) * self.calls)[tried]
        freedom = len(self.scores) - len(self.used)
        return Statistics(W, b, np.array([self.deviations @ self.deviations, freedom]))


def checked_cells(cells: Sequence[Cell], prompts: int, examples: int) -> Integers:
    wanted = f"a list of (row, example), with rows below {prompts} and examples below {examples}"
    try:
        pairs = np.asarray(cells).astype(np.int64, casting="safe")
    except (TypeError, ValueError):
        raise ValueError(f"the calls must be {wanted}, not {cells!r:.60}") from None
    if pairs.shape[1:] != (2,) or (pairs < 0).any() or (pairs >= (prompts, examples)).any():
        raise ValueError(f"the calls must be {wanted}, not {cells!r:.60}")
    return pairs


def checked_scores(scores: Sequence[float], cells: Integers) -> Array:
    return check_array("the scores", scores, len(cells))


def first_copies(inputs: Sequence[int] | None, examples: int) -> Integers:
    """For each example, the first one that has its input. `inputs` has a number for each."""
    if inputs is None:
        return np.arange(examples)
    numbers = check_array("inputs", inputs, examples)
    _, first, places = np.unique(numbers, return_index=True, return_inverse=True)
    return first[places]


def with_start(ranking: Sequence[int], start: int | None) -> list[int]:
    """The first few of a ranking. A starting prompt that was tried is always among them."""
    rows = list(ranking[:FINALISTS])
    if start is not None and start in ranking and start not in rows:
        rows[-1] = start
    return rows
