"""The federated half of the plus methods: the message, the server, and an agent's bookkeeping.

The first exchange sums a survey of the pools, from which every agent derives the same features φ.
Later exchanges sum the statistics of one Bayesian linear model on φ.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedpob import Array
from fedpob._base.checks import check_integer, check_positive
from fedpob.plus._features import BUCKETS, RANK, Features, Survey, layout_cues

JITTER = 0.3
LAYOUT = 0.3
FIXED = 3  # φ starts with an intercept and two layout features


class Sums(NamedTuple):
    """The only message. An upload is what one agent adds; a broadcast is the total so far.

    The survey (`moments` and `sketch`) is empty once the agents have their features.
    """

    W: Array  # Σ τ x xᵀ over observations of features x, with precision τ and value y
    b: Array  # Σ τ x y
    squares: Array  # Σ y², for scores; the race adds its degrees of freedom
    moments: Array  # (count, Σ ‖v‖²) for each of the two views v of a prompt; (count, Σ score)
    sketch: Array  # Σ v (1, vᵀΩ) for a public random Ω, one view above the other


Shapes = dict[str, tuple[int, ...]]  # of each field of a message that holds a survey


class Adder:
    """Adds up uploads. It keeps the first survey, for agents that join late."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.W = np.zeros(shapes["W"])
        self.b = np.zeros(shapes["b"])
        self.squares = np.zeros(shapes["squares"])
        self.moments = np.zeros(0)
        self.sketch = np.zeros(0)

    def aggregate(self, uploads: Sequence[Sums]) -> Sums:
        if not uploads:
            raise ValueError("the server needs at least one upload")
        uploads = [checked_sums(message, self.shapes) for message in uploads]

        for message in uploads:
            self.W = self.W + message.W
            self.b = self.b + message.b
            self.squares = self.squares + message.squares
        totals = Sums(self.W.copy(), self.b.copy(), self.squares.copy(), np.zeros(0), np.zeros(0))

        surveys = [message for message in uploads if message.sketch.size]
        if not surveys:
            return totals
        if not self.sketch.size:
            self.moments = np.asarray(sum(message.moments for message in surveys))
            self.sketch = np.asarray(sum(message.sketch for message in surveys))
        return totals._replace(moments=self.moments.copy(), sketch=self.sketch.copy())


class Server(Adder):
    """The server of either plus method."""

    def __init__(self, d: int, *, rank: int = RANK) -> None:
        self.d = check_integer("d", d, 1)
        self.rank = check_integer("rank", rank, 1, BUCKETS)
        super().__init__(_shapes(self.d, self.rank))


class Contributor:
    """What both agents share: the features, the observations, and the exchange of sums.

    Its attributes are arrays and numbers only, because checkpoints save them by name.
    """

    def __init__(
        self,
        arms: ArrayLike,
        texts: Sequence[str] | None = None,
        *,
        seed: int = 0,
        index: int = 0,
        rank: int = RANK,
        jitter: float = JITTER,
        layout: float = LAYOUT,
        period: int = 1,
    ) -> None:
        pool = Features.of(arms, texts, seed=seed, rank=rank)
        self.index = check_integer("index", index, 0)
        self.period = check_integer("period", period, 1)
        self.jitter = check_positive("jitter", jitter, or_zero=True)
        layout = check_positive("layout", layout, or_zero=True)
        self.seed = pool.seed
        self.rank = pool.rank
        self.u = pool.u
        self.grams = pool.grams
        self.ends = pool.ends
        n, self.d = pool.u.shape

        m = FIXED + 2 * self.rank
        self.phi = np.zeros((n, m))
        self.phi[:, 0] = 1
        self.phi[:, 1:FIXED] = layout * layout_cues(texts, n)
        self.theta0 = np.zeros(m)  # the prior is θ ~ N(θ₀, I)
        self.theta0[1:FIXED] = 1

        self.W_sync = np.zeros((m, m))
        self.b_sync = np.zeros(m)
        self.squares_sync = np.zeros(1)
        self.X = np.zeros((0, 2), dtype=np.int64)  # each observation's row, or winner and loser
        self.sites = np.zeros((0, 2))  # its (τ, τy) now,
        self.sent = np.zeros((0, 2))  # and as last uploaded
        self.agreed = False  # whether φ is the team's
        self.request = False
        self._project(*self._survey())  # until the first exchange, its own pool is all it knows

    def wants_sync(self) -> bool:
        return self.request

    def upload(self) -> Sums:
        if not self.agreed:  # its observations wait until the features are common
            moments, sketch = self._survey()
            W = np.zeros_like(self.W_sync)
            b = np.zeros_like(self.b_sync)
            return Sums(W, b, np.zeros(1), moments, sketch)
        W, b = self.unsent()
        self.sent = self.sites.copy()
        return Sums(W, b, np.zeros(1), np.zeros(0), np.zeros(0))

    def download(self, t: int, message: Sums) -> None:
        check_integer("t", t, 1)
        message = checked_sums(message, _shapes(self.d, self.rank))

        if message.sketch.size and not self.agreed:
            self._project(message.moments, message.sketch)
            self.agreed = True
            self._forget_pool()
        if self.agreed:  # otherwise it missed the survey, and its next upload asks for it again
            self.W_sync = message.W.copy()
            self.b_sync = message.b.copy()
            self.squares_sync = message.squares.copy()
        self.request = False

    def _pool(self) -> Features:
        return Features(self.u, self.grams, self.ends, self.seed, self.rank)

    def _forget_pool(self) -> None:
        """φ is all that it needs from now on."""
        self.u = self.u[:0].copy()
        self.grams = np.zeros(0, np.int64)
        self.ends = np.zeros(1, np.int64)

    def _survey(self) -> tuple[Array, Array]:
        """The pool's moments, with a last row for the scores, and its sketch."""
        moments, sketch = self._pool().survey()
        return np.vstack([moments, (0, 0)]), sketch

    def _project(self, moments: Array, sketch: Array) -> None:
        self.phi[:, FIXED:] = self._pool().project(Survey(moments[:2], sketch))

    def _features(self, X: Any) -> Array:
        """The features x of these observations."""
        raise NotImplementedError

    def unsent(self) -> tuple[Array, Array]:
        """What this agent's observations add to W and b, beyond what it has uploaded."""
        change = self.sites - self.sent
        new = change.any(axis=1)
        x = self._features(self.X[new])
        tau, tau_y = change[new].T
        return (x.T * tau) @ x, x.T @ tau_y

    def remember(self, t: int, rows: tuple[int, int], site: tuple[float, float]) -> None:
        self.X = np.vstack([self.X, rows])
        self.sites = np.vstack([self.sites, site])
        self.sent = np.vstack([self.sent, (0, 0)])
        self.request = not self.agreed or t % self.period == 0


def _shapes(d: int, rank: int) -> Shapes:
    m = FIXED + 2 * rank
    sketch = (d + BUCKETS, 1 + rank)
    return {"W": (m, m), "b": (m,), "squares": (1,), "moments": (3, 2), "sketch": sketch}


def checked_sums(message: Sums, shapes: Shapes) -> Sums:
    if len(message) != len(Sums._fields):
        raise ValueError(f"a message must hold {', '.join(Sums._fields)}")
    message = Sums(*map(np.asarray, message))
    if not message.sketch.size:
        shapes = shapes | {"moments": (0,), "sketch": (0,)}
    for name, shape in shapes.items():
        x = getattr(message, name)
        if x.shape != shape:
            raise ValueError(f"{name} must be an array of shape {shape}, but has shape {x.shape}")
        if x.dtype.kind not in "iuf" or not np.isfinite(x).all():
            raise ValueError(f"{name} must hold finite numbers")
    return message
