"""FedPOB-race: find a good prompt for few LLM calls, by buying a few examples at a time.

    agent = Agent(embeddings, texts, examples=100, calls=500)
    for t in itertools.count(1):
        cells = agent.select(t)  # [(row, example), ...]
        if not cells:
            break
        agent.observe(t, cells, [score(row, example) for row, example in cells])
    print(texts[agent.recommend()], agent.finalists())

The model is  score = φ(prompt)ᵀθ + h(example) + noise,  with θ ~ N(0, σ²I / λ) and a flat prior
on each h. Taking out each example's mean removes h, and leaves a ridge regression whose sums add
up across teams. Read `Agent.select` first. `_base/cells.py` makes the sums, `_exchange.py`
exchanges them, and docs/race.md has the measurements. The examples must be in random order.
"""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular

from fedpob import Array
from fedpob._base import streams
from fedpob._base.blas import one_thread
from fedpob._base.cells import Bought, Cell, Finalist, with_start
from fedpob._base.checks import check_integer
from fedpob.methods import Method, Setup, Team
from fedpob.plus._sums import Sums
from fedpob.race._exchange import EXCHANGES, Member, Server

__all__ = ["METHODS", "Agent", "Server", "Sums"]

_BATCH = 10
_LAMBDA = 3.0
_OPTIMISM = 2.5  # a rival is credited with this many standard deviations
_FIRST_TURN = 2  # calls for a new prompt; each later turn doubles what it has
_PROVEN = 2 / 3  # of the calls of the most-tried prompt
_FRESH = 0.3  # the worth of an unseen example, where a typical contested one has 1
_DRAWS = 2000


class _Belief(NamedTuple):
    mean: Array  # of φᵀθ, for each prompt
    L: Array  # LLᵀ = W + λI
    sigma: float

    def root(self, x: Array) -> Array:
        """R, with a column for each row of x, such that RᵀR is the covariance of xθ."""
        return np.asarray(self.sigma * solve_triangular(self.L, x.T, lower=True))

    def sd(self, x: Array) -> Array:
        return np.asarray(np.linalg.norm(self.root(x), axis=0))


class Agent(Member):
    """Row p of `arms` embeds `texts[p]`, and `start` is the row of the prompt in use today.

    Teams share `seed`, `calls` and `exchanges`, and each has its own `index`, counted from 0.
    """

    def __init__(
        self,
        arms: ArrayLike,
        texts: Sequence[str] | None = None,
        *,
        examples: int,
        calls: int,
        start: int | None = None,
        seed: int = 0,
        index: int = 0,
        batch: int = _BATCH,
        exchanges: int = 0,
    ) -> None:
        super().__init__(arms, texts, examples, calls, seed, exchanges)
        self.index = check_integer("index", index, 0)
        self.batch = check_integer("batch", batch, 1)
        self.start = None
        if start is not None:
            self.start = check_integer("start", start, 0, len(self.phi) - 1)

    @one_thread()
    def select(self, t: int) -> list[Cell]:
        """The next calls to buy. There are none at the end, or while an exchange is due."""
        # Steps grow with the calls spent, so the time for a whole run stays linear in them.
        size = min(max(self.batch, len(self.cells) // 50), self.allowance())
        if size == 0:
            return []
        bought = self.bought()
        examples = _best_examples(bought)
        queue = self._queue(bought)
        fewest = max(_FIRST_TURN, math.ceil(size / len(queue)))  # a small pool must fill the step
        cells: list[Cell] = []
        for row in queue:
            done = bought.examples_of(row)
            turn = min(max(fewest, len(done)), size - len(cells))
            new = [e for e in examples[: len(done) + turn] if e not in done]
            cells += [(row, e) for e in new[:turn]]
            if len(cells) == size:
                break
        return cells

    @one_thread()
    def recommend(self) -> int:
        """The proven prompt with the highest posterior mean."""
        bought = self.bought()
        return self._standings(bought, self._belief(bought))[0]

    def posterior(self) -> tuple[Array, Array]:
        """The mean and standard deviation of each prompt's lead over the pool's average."""
        belief = self._belief(self.bought())
        return belief.mean - belief.mean.mean(), belief.sd(self.phi - self.phi.mean(axis=0))

    @one_thread()
    def finalists(self) -> list[Finalist]:
        """The answer and its closest rivals, with how good and how sure each is."""
        bought = self.bought()
        if len(bought.scores) == 0:
            return []
        belief = self._belief(bought)
        ranking = self._standings(bought, belief)
        chances = self._chances(belief, ranking)
        rows = with_start(ranking, self.start)
        return [self._finalist(bought, belief, row, chances.get(row, 0.0)) for row in rows]

    def _belief(self, bought: Bought) -> _Belief:
        W, b, (squares, freedom) = self.statistics(bought)
        L = cholesky(W + _LAMBDA * np.eye(len(W)), lower=True)
        theta = cho_solve((L, True), b)
        variance = (squares - b @ theta + 1) / (freedom + 10)  # as if ten calls had shown 0.1
        mean = self.phi @ theta
        if self._knows_all(bought):
            mean = bought.by_prompt(bought.deviations)
        return _Belief(np.round(mean, 10), L, np.sqrt(variance))  # rounding must not break a tie

    def _knows_all(self, bought: Bought) -> bool:
        """With every cell bought and no partner, plain means need no model."""
        return bought.complete and self.squares_others[1] == 0

    def _ranking(self, bought: Bought, belief: _Belief) -> list[int]:
        """The prompts tried, best first. A tie goes to the start, and then to more calls."""
        tried = np.flatnonzero(bought.calls)
        if len(tried) == 0:
            if self.start is not None:
                return [self.start]
            return [self.index % len(self.phi)]  # teams with one pool begin apart
        order = np.lexsort((-bought.calls[tried], tried != self.start, -belief.mean[tried]))
        return [int(row) for row in tried[order]]

    def _standings(self, bought: Bought, belief: _Belief) -> list[int]:
        """The ranking, with the proven prompts first. Keeping the start needs no proof."""
        ranking = self._ranking(bought, belief)
        if ranking[0] == self.start:
            return ranking
        proven = _proven(bought)
        return sorted(ranking, key=lambda row: not proven[row])

    def _queue(self, bought: Bought) -> list[int]:
        """Who gets calls, in order: the rivals that could beat the leader by most."""
        belief = self._belief(bought)
        leader = self._ranking(bought, belief)[0]
        sd = belief.sd(self.phi - self.phi[leader])
        hope = np.round(belief.mean + _OPTIMISM * sd, 9)
        order = np.argsort(-hope, kind="stable")
        rivals = order[(order != leader) & (bought.calls[order] < self.examples)].tolist()

        if not _proven(bought)[leader]:
            return [leader, *rivals]
        # A rival is measured against the leader, so the leader must not have fewer calls.
        if rivals and bought.calls[leader] <= bought.calls[rivals[0]]:
            return [leader, *rivals]
        return [*rivals, leader]

    def _chances(self, belief: _Belief, ranking: list[int]) -> dict[int, float]:
        """How often each of the leading prompts is the best, in draws from the posterior."""
        rows = ranking[:500]
        R = belief.root(self.phi[rows])
        rng = np.random.default_rng([self.seed, streams.RACE_CHANCE])
        draws = belief.mean[rows] + rng.standard_normal((_DRAWS, len(R))) @ R
        wins = np.bincount(draws.argmax(axis=1), minlength=len(rows))
        return dict(zip(rows, (wins / _DRAWS).tolist(), strict=True))

    def _finalist(self, bought: Bought, belief: _Belief, row: int, chance: float) -> Finalist:
        # What the model expects this prompt to score on each example used so far.
        h = bought.by_example(bought.scores - belief.mean[bought.rows])[bought.used]
        expected = h + belief.mean[row]
        if not self._knows_all(bought):
            expected = np.clip(expected, bought.scores.min(), bought.scores.max())
        estimate = float(expected.mean())

        # It is unsure of the prompt's lead over the others, and of the sample of examples.
        weights = np.bincount(bought.rows, 1 / bought.seen[bought.columns], len(self.phi))
        others = weights @ self.phi / len(h)
        lead = belief.sd(self.phi[[row]] - others)[0]
        sample = (expected.var() + 1 / len(h)) / len(h)  # equal scores still leave doubt
        margin = 1.96 * float(np.sqrt(lead**2 + sample))
        return {
            "row": row,
            "estimate": estimate,
            "low": max(estimate - margin, min(0.0, float(bought.scores.min()))),
            "high": min(estimate + margin, max(1.0, float(bought.scores.max()))),
            "calls": int(bought.calls[row]),
            "chance": chance,
        }


def _proven(bought: Bought) -> NDArray[np.bool_]:
    """A prompt meets the most contested examples first, and they exaggerate its lead."""
    return np.asarray(bought.calls >= _PROVEN * bought.calls.max())


def _best_examples(bought: Bought) -> list[int]:
    """The examples, from the one that tells prompts apart best. Unanimous ones sink."""
    k = bought.seen
    squares = k * bought.by_example(bought.deviations**2)
    typical = (squares.sum() + 1) / (len(bought.scores) - len(bought.used) + 10)
    variance = (squares / typical + 3) / (k + 2)  # in typical ones, of which it counts three more
    worth = np.where(k > 0, variance * k / (k + 1), _FRESH)
    return list(np.argsort(-np.round(worth, 9), kind="stable").tolist())


def _build(
    setup: Setup,
    *,
    batch: Annotated[int, "the fewest calls in a step"] = _BATCH,
    exchanges: Annotated[int, "the most exchanges in a run; below 2, each races alone"] = EXCHANGES,
) -> Team:
    check_integer("exchanges", exchanges, 0)
    if len(setup.arms) == 1:
        exchanges = 0
    agents = []
    for a, arms in enumerate(setup.arms):
        agent = Agent(
            arms,
            setup.prompts[a] if setup.prompts else None,
            examples=setup.examples[a],
            calls=setup.calls,
            start=setup.starts[a] if setup.starts else None,
            seed=setup.seed,
            index=a,
            batch=batch,
            exchanges=exchanges,
        )
        agents.append(agent)
    return Team(agents, Server(setup.d) if exchanges > 1 else None)


METHODS = {"fedpob-race": Method("calls", _build)}
