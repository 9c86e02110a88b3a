"""Successive halving (Karnin, Koren and Somekh 2013), the baseline for the race.

All survivors meet the same examples, and then the worse half is dropped. Shi et al. (2024) apply
it to prompts as TRIPLE-SH. It uses no embeddings, and each agent works alone. A starting
prompt is dropped only once it is clearly behind the leader.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import islice
from statistics import NormalDist
from typing import Annotated

import numpy as np

from fedpob._base.cells import (
    Cell,
    Finalist,
    checked_cells,
    checked_scores,
    first_copies,
    with_start,
)
from fedpob._base.checks import check_integer
from fedpob.baselines import Solo
from fedpob.methods import Method, Setup, Team

__all__ = ["METHODS", "Agent"]

_CLEAR = 2.5  # the lead that drops the start, in standard deviations
_REPLACE = 0.5  # the lead that replaces it at the end


class Agent(Solo):
    """`order` holds the rows of the pool. A tie goes to the one that comes first."""

    def __init__(self, order: Sequence[int], examples: int, calls: int, batch: int = 10) -> None:
        self.examples = check_integer("examples", examples, 1)
        self.left = check_integer("calls", calls, 1)
        self.batch = check_integer("batch", batch, 1)
        self.start: int | None = None
        self.first_copy = first_copies(None, self.examples)
        self.scores: list[list[float]] = [[] for _ in order]
        # One call for every survivor of every round comes to twice the field.
        self.alive = list(order[: max(self.left // 2, 2)])
        self.dropped: list[int] = []  # the latest first
        self.due = self._next_round()

    def select(self, t: int) -> list[Cell]:
        size = max(self.batch, len(self.alive))
        return list(islice(self.due, size))

    def observe(self, t: int, cells: Sequence[Cell], scores: Sequence[float]) -> None:
        pairs = checked_cells(cells, len(self.scores), self.examples)
        values = checked_scores(scores, pairs)
        if pairs.tolist() != [list(cell) for cell in islice(self.due, len(pairs))]:
            raise ValueError("halving must observe the calls that it selected")
        for score in values:
            row, _ = self.due.popleft()
            self.scores[row].append(float(score))
        self.left -= len(values)
        if not self.due:
            self._halve()
            self.due = self._next_round()

    def recommend(self) -> int:
        return self._ranking()[0]

    def finalists(self) -> list[Finalist]:
        tried = [row for row in self._ranking() + self.dropped if self.scores[row]]
        return [self._finalist(row) for row in with_start(tried, self.start)]

    def _next_round(self) -> deque[Cell]:
        """The calls that are left are shared equally among the rounds that are left."""
        rounds = max(math.ceil(math.log2(len(self.alive))), 1)
        each = max(self.left // (rounds * len(self.alive)), 1)
        seen = len(self.scores[self.alive[0]])
        examples = range(seen, min(seen + each, self.examples))
        cells = [(row, example) for example in examples for row in self.alive]
        return deque(cells[: self.left])

    def _halve(self) -> None:
        ranking = self._ranking()
        kept = max(math.ceil(len(ranking) / 2), 2)  # the last two run to the end
        self.alive = ranking[:kept]
        if self.start in ranking[kept:] and self._lead_over_start(ranking[0]) < _CLEAR:
            self.alive.append(self.start)
        self.dropped = [row for row in ranking[kept:] if row != self.alive[-1]] + self.dropped

    def _ranking(self) -> list[int]:
        """The survivors, by their total on the examples that all of them have met."""
        shared = min(len(self.scores[row]) for row in self.alive)
        ranking = sorted(self.alive, key=lambda row: -round(sum(self.scores[row][:shared]), 9))
        if self.start in ranking and self._lead_over_start(ranking[0]) <= _REPLACE:
            ranking.sort(key=lambda row: row != self.start)
        return ranking

    def _lead_over_start(self, row: int) -> float:
        """On the inputs that both have met, in standard deviations (McNemar's statistic)."""
        assert self.start is not None
        pairs = zip(self._independent(row), self._independent(self.start), strict=False)
        differences = [round(first - second, 9) for first, second in pairs]
        spread = math.hypot(*differences)
        return sum(differences) / spread if spread else 0.0

    def _independent(self, row: int) -> list[float]:
        """Its scores, less those that repeat an input."""
        return [score for e, score in enumerate(self.scores[row]) if self.first_copy[e] == e]

    def _finalist(self, row: int) -> Finalist:
        scores = self.scores[row]
        estimate = float(np.mean(scores))
        # Finalists are chosen for their scores, so the intervals must hold for all prompts at once.
        z = NormalDist().inv_cdf(1 - 0.025 / len(self.alive + self.dropped))
        independent = self._independent(row)
        margin = z * float(np.std([*independent, 0, 1])) / math.sqrt(len(independent))  # never 0
        return {
            "row": row,
            "estimate": estimate,
            "low": max(estimate - margin, min(0.0, *scores)),
            "high": min(estimate + margin, max(1.0, *scores)),
            "calls": len(scores),
            "chance": None,
        }


def _build(setup: Setup, *, batch: Annotated[int, "the fewest calls in a step"] = 10) -> Team:
    agents = []
    for a, arms in enumerate(setup.arms):
        start = setup.starts[a] if setup.starts else None
        order = setup.rng(a).permutation(len(arms)).tolist()
        order.sort(key=lambda row: row != start)
        agent = Agent(order, setup.examples[a], setup.calls, batch)
        agent.start = start
        agent.first_copy = first_copies(setup.inputs[a] if setup.inputs else None, agent.examples)
        agents.append(agent)
    return Team(agents)


METHODS = {"halving": Method("calls", _build)}
