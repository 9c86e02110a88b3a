"""The federated half of the race: common features, and the exchange of sums.

The first exchange sums a survey of the pools, as in the plus methods. Each later one sums what
the agents' calls say about θ. No example, and no example's mean score, is in a message.
"""

from collections.abc import Sequence
from hashlib import shake_128

import numpy as np
from numpy.typing import ArrayLike

from fedpob import Array
from fedpob._base.cells import Bought, Cell, Statistics, checked_cells, checked_scores
from fedpob._base.checks import check_integer
from fedpob.plus._features import BUCKETS, RANK, Features, Survey, layout_cues
from fedpob.plus._sums import Adder, Shapes, Sums, checked_sums

EXCHANGES = 10
OWN = 128  # features that stand for what is particular to one prompt
SIZE = 2 * RANK + 2 + OWN
# The prior variance that each kind of feature explains.
VARIANCE = {"embedding": 0.35, "words": 0.5, "layout": 0.04, "own": 0.6}


class Server(Adder):
    """Adds up the uploads of agents whose embeddings have d dimensions."""

    def __init__(self, d: int) -> None:
        super().__init__(_shapes(check_integer("d", d, 1)))


class Member:
    """An agent's features, its calls, and its side of the exchanges.

    Its attributes are arrays and numbers only, because checkpoints save them by name.
    """

    def __init__(
        self,
        arms: ArrayLike,
        texts: Sequence[str] | None,
        examples: int,
        calls: int,
        seed: int,
        exchanges: int,
    ) -> None:
        pool = Features.of(arms, texts, seed=seed)
        self.examples = check_integer("examples", examples, 1)
        self.budget = check_integer("calls", calls, 1)
        self.exchanges = check_integer("exchanges", exchanges, 0)
        self.for_sale = np.ones(self.examples, dtype=bool)  # the examples that it may buy
        self.seed = pool.seed
        n, self.d = pool.u.shape

        # Until the first exchange, its own pool is all it knows.
        layout = np.sqrt(VARIANCE["layout"]) * layout_cues(texts or None, n)
        own = np.sqrt(VARIANCE["own"]) * _signatures(pool.u, texts)
        self.phi = np.hstack([_views(pool, pool.survey()), layout, own])
        self.u = pool.u
        self.grams = pool.grams
        self.ends = pool.ends
        self.agreed = False  # whether φ is the team's

        self.cells = np.zeros((0, 2), dtype=np.int64)
        self.scores = np.zeros(0)
        self.sent = 0  # how many of the cells are in its uploads
        # The last broadcast, less its own uploads.
        self.W_others = np.zeros((SIZE, SIZE))
        self.b_others = np.zeros(SIZE)
        self.squares_others = np.zeros(2)

    def observe(self, t: int, cells: Sequence[Cell], scores: Sequence[float]) -> None:
        """Each (row, example) of `cells` was bought, and got its score."""
        pairs = checked_cells(cells, len(self.phi), self.examples)
        values = checked_scores(scores, pairs)
        together = np.vstack([self.cells, pairs])
        if len(np.unique(together @ (self.examples, 1))) < len(together):
            raise ValueError("a prompt may be scored on an example only once")
        self.cells = together
        self.scores = np.append(self.scores, values)

    def bought(self, first: int | None = None) -> Bought:
        """All its calls, or the first few."""
        return Bought(self.cells[:first], self.scores[:first], len(self.phi), self.examples)

    def statistics(self, bought: Bought) -> Statistics:
        """Its own sums, plus the others' as last heard."""
        W, b, squares = bought.statistics(self.phi)
        return Statistics(W + self.W_others, b + self.b_others, squares + self.squares_others)

    def allowance(self) -> int:
        """How many calls it may buy before its next exchange, or else before the end."""
        limit = min(self.budget, len(self.phi) * int(self.for_sale.sum()))
        legs = self.exchanges - 1  # the first exchange comes before any call
        if legs > 0:
            leg = -(-self.budget // legs)  # rounded up
            limit = min(limit, (self.sent // leg + 1) * leg)
        return max(limit - len(self.cells), 0)

    def wants_sync(self) -> bool:
        if self.exchanges < 2:
            return False
        if not self.agreed:
            return True
        return self.allowance() == 0 and len(self.cells) > self.sent

    def upload(self) -> Sums:
        if not self.agreed:  # its calls wait until the features are common
            return Sums(np.zeros((SIZE, SIZE)), np.zeros(SIZE), np.zeros(2), *self._pool().survey())
        now = self.bought().statistics(self.phi)
        before = self.bought(self.sent).statistics(self.phi)
        self.sent = len(self.cells)
        news = [total - told for total, told in zip(now, before, strict=True)]
        return Sums._make([*news, np.zeros(0), np.zeros(0)])

    def download(self, t: int, message: Sums) -> None:
        """`message` must include every upload that this agent has made."""
        message = checked_sums(message, _shapes(self.d))
        if message.sketch.size and not self.agreed:
            survey = Survey(message.moments, message.sketch)
            self.phi[:, : 2 * RANK] = _views(self._pool(), survey)
            self.agreed = True
        if self.agreed:  # otherwise it missed the survey, and its next upload asks for it again
            own = self.bought(self.sent).statistics(self.phi)
            self.W_others = message.W - own.W
            self.b_others = message.b - own.b
            self.squares_others = message.squares - own.squares

    def _pool(self) -> Features:
        return Features(self.u, self.grams, self.ends, self.seed, RANK)


def _views(pool: Features, survey: Survey) -> Array:
    variances = np.repeat([VARIANCE["embedding"], VARIANCE["words"]], RANK)
    return np.asarray(pool.project(survey) * np.sqrt(2 * variances))  # each view had variance ½


def _signatures(u: Array, texts: Sequence[str] | None) -> Array:
    """A unit vector from each prompt's hash: equal for equal prompts, else nearly orthogonal."""
    names = [row.tobytes() for row in u]
    if texts:
        names = [text.encode(errors="replace") for text in texts]
    hashes = b"".join(shake_128(name).digest(OWN // 8) for name in names)
    bits = np.unpackbits(np.frombuffer(hashes, np.uint8)).reshape(-1, OWN)
    return np.asarray((2.0 * bits - 1) / np.sqrt(OWN))


def _shapes(d: int) -> Shapes:
    sketch = (d + BUCKETS, 1 + RANK)
    return {"W": (SIZE, SIZE), "b": (SIZE,), "squares": (2,), "moments": (2, 2), "sketch": sketch}
