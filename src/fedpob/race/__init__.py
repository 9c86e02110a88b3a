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
exchanges them, `_belief.py` weighs the partners' sums against the agent's own, and `_estimates.py`
says how good the finalists are. docs/race.md has the measurements. The examples must be in random
order.
"""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedpob import Array
from fedpob._base.blas import one_thread
from fedpob._base.cells import (
    Bought,
    Cell,
    Finalist,
    Partners,
    Statistics,
    first_copies,
    with_start,
)
from fedpob._base.checks import check_integer
from fedpob.methods import Method, Setup, Team
from fedpob.plus._sums import Sums
from fedpob.race._belief import Belief, Model
from fedpob.race._estimates import chances, estimate
from fedpob.race._exchange import EXCHANGES, Member, Server

__all__ = ["METHODS", "Agent", "Server", "Sums"]

_BATCH = 10
_LAMBDA = (3.0,)  # alone and without a start; another would not resume the races that are paid for
_LAMBDAS = (3.0, 15.0, 75.0)  # with partners or a start, whose evidence depends on λ
_ANY_LAMBDA = (0.12, 0.6, 3.0, 15.0, 75.0, 375.0, 1875.0)  # to report: far apart to all but equal
_OPTIMISM = 2.5  # a rival is credited with this many standard deviations
_FIRST_TURN = 2  # calls for a new prompt; each later turn doubles what it has
_PROVEN = 2 / 3  # of the calls of the most-tried prompt
_HEARING = 1 / 2  # of the leader's calls, which the start gets while it could still win
_REPLACE = 0.25  # the lead that replaces the start, in standard deviations
_FRESH = 0.3  # the worth of an unseen example, where a typical contested one has 1


class Agent(Member):
    """Row p of `arms` embeds `texts[p]`, and `start` is the row of the prompt in use today.

    Teams share `seed`, `calls` and `exchanges`, and each has its own `index`, counted from 0.
    If some examples repeat an input, `inputs` has a number for each example, which those share.
    """

    __slots__ = ("_kept",)  # a slot is not among the attributes that a checkpoint saves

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
        inputs: Sequence[int] | None = None,
    ) -> None:
        super().__init__(arms, texts, examples, calls, seed, exchanges)
        self.index = check_integer("index", index, 0)
        self.batch = check_integer("batch", batch, 1)
        self.start = None
        if start is not None:
            self.start = check_integer("start", start, 0, len(self.phi) - 1)
        self.first_copy = first_copies(inputs, self.examples)
        # A copy is no new evidence. Only a lone race without a start buys it, so as to resume.
        if start is not None or self.exchanges > 1:
            self.for_sale = self.first_copy == np.arange(self.examples)
        self._kept: Model | None = None

    @one_thread()
    def select(self, t: int) -> list[Cell]:
        """The next calls to buy. There are none at the end, or while an exchange is due."""
        # Steps grow with the calls spent, so the time for a whole run stays linear in them.
        size = min(max(self.batch, len(self.cells) // 50), self.allowance())
        if size == 0:
            return []
        bought = self.bought()
        examples = [e for e in _best_examples(bought) if self.for_sale[e]]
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
        """The proven prompt with the highest posterior mean, unless the start holds its own."""
        bought = self.bought()
        return self._standings(bought, self._belief(bought))[0]

    def posterior(self) -> tuple[Array, Array]:
        """The mean and standard deviation of each prompt's lead over the pool's average."""
        belief = self._belief(self.bought())
        return belief.mean - belief.mean.mean(), belief.sd(belief.x - belief.x.mean(axis=0))

    @one_thread()
    def partners(self) -> Partners | None:
        """The chances that its partners are "alike", "unrelated" or "opposite". None if alone."""
        model = self._model()
        if model.alone:
            return None
        return model.belief(self._independent(), _ANY_LAMBDA).kinds

    @one_thread()
    def finalists(self) -> list[Finalist]:
        """The answer and its closest rivals, with how good and how sure each is."""
        bought = self.bought()
        if len(bought.scores) == 0:
            return []
        ranking = self._standings(bought, self._belief(bought))
        evidence = self._independent()
        belief = self._model().belief(evidence, _ANY_LAMBDA)
        best = chances(belief, ranking, self.seed)
        finalists: list[Finalist] = []
        for row in with_start(ranking, self.start):
            score, low, high = estimate(evidence, belief, row, self._knows_all(bought))
            finalist: Finalist = {
                "row": row,
                "estimate": score,
                "low": low,
                "high": high,
                "calls": int(bought.calls[row]),
                "chance": best.get(row, 0.0),
            }
            finalists.append(finalist)
        return finalists

    def _model(self) -> Model:
        """It lasts from one exchange to the next."""
        if self._kept is None or self._kept.others.W is not self.W_others:
            others = Statistics(self.W_others, self.b_others, self.squares_others)
            self._kept = Model(self.phi, others, self.start)
        return self._kept

    def _belief(self, bought: Bought) -> Belief:
        model = self._model()
        lambdas = _LAMBDA if model.alone and self.start is None else _LAMBDAS
        belief = model.belief(bought, lambdas)
        if self._knows_all(bought):
            return belief._replace(mean=np.round(bought.by_prompt(bought.deviations), 10))
        return belief

    def _knows_all(self, bought: Bought) -> bool:
        """With every cell bought and no partner, plain means need no model."""
        return bought.complete and self._model().alone

    def _independent(self) -> Bought:
        """Its calls, less those that repeat a prompt on an input."""
        cells = np.column_stack([self.cells[:, 0], self.first_copy[self.cells[:, 1]]])
        _, kept = np.unique(cells, axis=0, return_index=True)
        return Bought(cells[kept], self.scores[kept], len(self.phi), self.examples)

    def _ranking(self, bought: Bought, belief: Belief) -> list[int]:
        """The prompts tried, best first. A tie goes to the start, and then to more calls."""
        tried = np.flatnonzero(bought.calls)
        if len(tried) == 0:
            if self.start is not None:
                return [self.start]
            return [self.index % len(self.phi)]  # teams with one pool begin apart
        order = np.lexsort((-bought.calls[tried], tried != self.start, -belief.mean[tried]))
        return [int(row) for row in tried[order]]

    def _standings(self, bought: Bought, belief: Belief) -> list[int]:
        """The ranking, with the proven prompts first. The start leads unless it is beaten."""
        proven = self._proven(bought)
        ranking = self._ranking(bought, belief)
        standings = sorted(ranking, key=lambda row: not proven[row])
        if _beyond_doubt(bought, belief, ranking[0], standings[0]):  # though it was found late
            standings.sort(key=lambda row: row != ranking[0])
        if self.start is not None and not belief.leads(standings[0], self.start, _REPLACE):
            standings.sort(key=lambda row: row != self.start)
        return standings

    def _queue(self, bought: Bought) -> list[int]:
        """Who gets calls, in order: the rivals that could beat the leader by most."""
        belief = self._belief(bought)
        calls = bought.calls
        leader = self._ranking(bought, belief)[0]
        sd = belief.sd(belief.x - belief.x[leader])
        hope = np.round(belief.mean + _OPTIMISM * sd, 9)
        order = np.argsort(-hope, kind="stable")
        rivals = order[(order != leader) & (calls[order] < self.for_sale.sum())].tolist()

        queue = [*rivals, leader]
        # A rival is measured against the leader, so the leader must not have fewer calls.
        if not self._proven(bought)[leader] or (rivals and calls[leader] <= calls[rivals[0]]):
            queue = [leader, *rivals]
        start = self.start
        could_win = start is not None and hope[start] > belief.mean[leader]
        if could_win and calls[start] < _HEARING * calls[leader]:
            queue.sort(key=lambda row: row != start)
        return queue

    def _proven(self, bought: Bought) -> NDArray[np.bool_]:
        """A prompt meets the most contested examples first, and they exaggerate its lead."""
        pool = np.arange(len(self.phi)) != self.start
        return np.asarray(bought.calls >= _PROVEN * bought.calls[pool].max(initial=0))


def _beyond_doubt(bought: Bought, belief: Belief, row: int, rival: int) -> bool:
    """Whether a prompt leads by the model, and also by its plain mean, which needs no model."""
    if not belief.leads(row, rival, _OPTIMISM):
        return False
    means = bought.by_prompt(bought.scores)
    error = bought.scores.std() * np.sqrt(1 / bought.calls[row] + 1 / bought.calls[rival])
    return bool(means[row] - means[rival] > _OPTIMISM * error)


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
            inputs=setup.inputs[a] if setup.inputs else None,
        )
        agents.append(agent)
    return Team(agents, Server(setup.d) if exchanges > 1 else None)


METHODS = {"fedpob-race": Method("calls", _build)}
