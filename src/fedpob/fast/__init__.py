"""Algorithms 1-4 again: the decisions of `fedpob.py`, by low-rank updates.

Read `fedpob.py` for what is computed, and docs/speed.md for why this is the same. The classes
take the reference's arguments and messages. In the messages they send, each W is a `Gram`, which
`np.asarray` turns into the paper's dense matrix, so the two kinds can be mixed in one team.

The agents inherit the rules of choice. They set up a state of their own, with no d × d matrix.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dposv
from scipy.special import expit

import fedpob
from fedpob import Array, Broadcast, PrefBroadcast, PrefUpload, Upload
from fedpob._base.checks import (
    check_array,
    check_choice,
    check_duel,
    check_fraction,
    check_integer,
    check_number,
    check_positive,
    check_threshold,
    checked_sum,
)
from fedpob.fast._gram import Gram, Norms, Ridge, as_gram, logdet_gain, squares, zero_gram
from fedpob.methods import pref_method, score_method

__all__ = ["METHODS", "Agent", "Gram", "Norms", "PrefAgent", "PrefServer", "Server"]

_Matrix = Any  # a Gram, in a place where the reference has an array


# ---- Algorithms 1 and 2 ------------------------------------------------------------------------


class Agent(fedpob.Agent):
    """`fedpob.Agent`. It keeps each prompt's mean and variance, in place of V."""

    def __init__(
        self,
        arms: ArrayLike,
        *,
        lam: float = 1.0,
        nu: float = 0.3,
        D: float = 10.0,
        trigger: fedpob.Trigger = "stale",
        last: fedpob.Last = "synced",
        repeats: bool = True,
    ) -> None:
        self.u = check_array("arms", arms, None, None)
        self.lam = check_positive("lam", lam)
        self.nu = check_positive("nu", nu, or_zero=True)
        self.D = check_threshold(D)
        self.trigger = check_choice("trigger", trigger, fedpob.Trigger)
        self.last = check_choice("last", last, fedpob.Last)
        self.repeats = repeats
        n, d = self.u.shape

        self.W_sync: _Matrix = zero_gram(d)
        self.b_sync = np.zeros(d)
        self.b_new = np.zeros(d)
        self.t_last = 0
        self.played = np.zeros(n, dtype=bool)
        self.trigger_value = 0.0
        self.request = False

        self._plays = Counter[int]()  # since the last upload; they stand for W_new
        self._logdet_last = 0.0  # of V_last / λ
        self._norms = Norms(self.u, self.lam)
        self._ridge: Ridge | None = None  # None: out of date
        self._sent: _Sent | None = None

    def V(self) -> Array:
        ridge = self.lam * np.eye(self.u.shape[1])
        return np.asarray(ridge + self.W_sync + self._W_new())

    def ucb(self) -> tuple[Array, Array]:
        ridge = self._current_ridge()
        bonus = self.nu * np.sqrt(np.maximum(ridge.variance, 0))
        return ridge.mean.copy(), bonus

    def observe(self, t: int, p: int, s: float) -> None:
        t = check_integer("t", t, max(1, self.t_last))
        p = check_integer("the row", p, 0, len(self.u) - 1)
        s = check_number("the score", s)
        ridge = self._current_ridge()

        gain = ridge.logdet - self._logdet_last
        if self.trigger == "fresh":
            gain += math.log1p(ridge.variance[p])  # the matrix determinant lemma
        self.trigger_value = (t - self.t_last) * gain
        self.request = self.trigger_value > self.D

        self._plays[p] += 1
        self.b_new = self.b_new + self.u[p] * s
        self.played[p] = True
        if not self.u[p].any():
            return  # a zero row must leave log det V as it is, to the last bit
        if ridge.can_add(p):
            ridge.add(p, s)
        else:
            self._ridge = None

    def upload(self) -> Upload:
        message = Upload(self._W_new(), self.b_new)
        self._sent = None
        if self._ridge is not None:
            self._sent = _Sent(message.W_new, self.b_sync + self.b_new, self._ridge)
        self._plays = Counter()
        self.b_new = np.zeros_like(self.b_new)
        self._ridge = None
        return message

    def download(self, t: int, message: Broadcast) -> None:
        d = self.u.shape[1]
        t = check_integer("t", t, max(1, self.t_last))
        W_sync = as_gram("W_sync", message.W_sync, d)
        b_sync = check_array("b_sync", message.b_sync, d)
        ridge = self._ridge_if_unchanged(W_sync, b_sync)

        if self.last == "synced":
            # This comes first, since it can refuse W_sync.
            self._logdet_last = ridge.logdet if ridge else logdet_gain(W_sync, self.lam)
            self.t_last = t
        self.W_sync = W_sync
        self.b_sync = b_sync
        self.request = False
        self._ridge = ridge
        self._sent = None

    def _ridge_if_unchanged(self, W_sync: Gram, b_sync: Array) -> Ridge | None:
        """A sync that brings back only its own upload, as a lone agent's does, changes no bound."""
        sent = self._sent
        if sent and W_sync.is_sum(self.W_sync, sent.W_new) and np.array_equal(b_sync, sent.b):
            return sent.ridge
        return None

    def _W_new(self) -> _Matrix:
        """A prompt that was played k times is one row, √k u."""
        counts = np.array(list(self._plays.values()))
        X = self.u[list(self._plays)] * np.sqrt(counts)[:, None]
        return Gram(X[X.any(axis=1)])  # without zero rows, as in `observe`

    def _current_ridge(self) -> Ridge:
        if self._ridge is None:
            W = self.W_sync
            if self._plays:
                W = W.plus([self._W_new()])
            self._sent = None  # its ridge reads the norms, which move now
            self._norms.follow(W)
            self._ridge = Ridge(self._norms, self.b_sync + self.b_new)
        return self._ridge


class _Sent(NamedTuple):
    """An upload, and what the agent knew as it sent it."""

    W_new: _Matrix
    b: Array
    ridge: Ridge


class Server:
    """`fedpob.Server`."""

    def __init__(self, d: int) -> None:
        d = check_integer("d", d, 1)

        self.W_sync: _Matrix = zero_gram(d)
        self.b_sync = np.zeros(d)

    def aggregate(self, uploads: Sequence[Upload]) -> Broadcast:
        W_sync = self.W_sync.plus([upload.W_new for upload in uploads])
        b_total = checked_sum("b_new", [upload.b_new for upload in uploads], len(self.b_sync))

        self.W_sync = W_sync
        self.b_sync = self.b_sync + b_total
        return Broadcast(self.W_sync, self.b_sync.copy())


# ---- Algorithms 3 and 4 ------------------------------------------------------------------------


class PrefAgent(fedpob.PrefAgent):
    """`fedpob.PrefAgent`, with line 6 solved in the span of the agent's duels."""

    def __init__(
        self,
        arms: ArrayLike,
        theta0: ArrayLike,
        *,
        kappa_mu: float = 1,
        lam: float = 1.0,
        delta: float = 0.1,
        duels: fedpob.Duels = "past",
        self_duels: bool = True,
        solver: fedpob.Solver = "exact",
        steps: int = 30,
        rate: float = 0.001,
        d: int | None = None,
    ) -> None:
        self.u = check_array("arms", arms, None, None)
        self.kappa_mu = check_positive("kappa_mu", kappa_mu)
        self.lam = check_positive("lam", lam)
        self.delta = check_fraction("delta", delta)
        self.duels = check_choice("duels", duels, fedpob.Duels)
        self.self_duels = self_duels
        self.solver = check_choice("solver", solver, fedpob.Solver)
        self.steps = check_integer("steps", steps, 1)
        self.rate = check_positive("rate", rate)
        if self.solver == "gd" and self.rate * self.lam >= 2:
            raise ValueError(f"gradient descent at rate {self.rate} diverges for lam = {self.lam}")
        width = self.u.shape[1]
        self.d = width if d is None else check_integer("d", d, 1)

        self.W_sync: _Matrix = zero_gram(width)
        self.W_new: _Matrix = zero_gram(width)
        self.theta = check_array("theta0", theta0, width)
        self.theta_a = self.theta
        self.grad_L = np.zeros(width)
        self.request = False

        self._norms = Norms(self.u, self.lam)
        self._history = _History({}, np.empty((0, width)), np.empty((0, 0)), np.zeros(0))

    def ucb(self, t: int, p1: int) -> tuple[Array, Array]:
        self._norms.follow(self.W_sync)
        mean = self.u @ self.theta
        beta_t = fedpob.beta(t, self.d, self.lam, self.delta, self.kappa_mu)
        return mean - mean[p1], beta_t * self._norms.distances(p1)

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        check_integer("t", t, 1)
        p1, p2 = check_duel(pair, omega, len(self.u))
        if self.request:
            raise ValueError("the last duel is not synced: upload, aggregate and download first")

        winner_and_loser = (p1, p2) if omega else (p2, p1)
        history = self._history.plus(winner_and_loser, self.u)
        self.theta_a = self._solve(self._history if self.duels == "past" else history)
        self.grad_L = self.grad_L - self.lam * (self.theta_a - self.theta)
        self.W_new = Gram((self.u[p1] - self.u[p2])[None])
        self._history = history
        self.request = True

    def upload(self) -> PrefUpload:
        message = PrefUpload(self.theta_a.copy(), self.grad_L.copy(), self.W_new)
        self.W_new = zero_gram(len(self.theta))
        return message

    def download(self, t: int, message: PrefBroadcast) -> None:
        d = len(self.theta)
        check_integer("t", t, 1)
        theta = check_array("theta", message.theta, d)
        W_sync = as_gram("W_sync", message.W_sync, d)

        self.theta = theta
        self.W_sync = W_sync
        self.request = False

    def _solve(self, history: "_History") -> Array:
        """Line 6. The dual lies in the span of the duels, so θ moves only within it."""
        Q = history.Q
        if len(Q) == 0:
            return self.theta
        if self.solver == "adam":  # it depends on the basis, so it keeps the original one
            winners, losers = np.transpose(list(history.rows))
            X = self.u[winners] - self.u[losers]
            problem = _LocalProblem(X, history.counts, self.theta, self.grad_L, self.lam)
            return fedpob.descend(problem.gradient, self.theta, self.steps, self.rate, adam=True)

        start = Q @ self.theta
        problem = _LocalProblem(history.C, history.counts, start, Q @ self.grad_L, self.lam)
        if self.solver == "gd":
            y = fedpob.descend(problem.gradient, start, self.steps, self.rate, adam=False)
        else:
            y = problem.minimum()
        return np.asarray(self.theta + (y - start) @ Q)


class _History(NamedTuple):
    """Eq. 5's duels, with each (winner, loser) once."""

    rows: dict[tuple[int, int], int]  # where each (winner, loser) is in C and in counts
    Q: Array  # orthonormal rows that span the duels
    C: Array  # u(winner) - u(loser), in that basis
    counts: Array

    def plus(self, pair: tuple[int, int], u: Array) -> "_History":
        history = self
        if pair not in self.rows:
            history = self._with_row(pair, u[pair[0]] - u[pair[1]])
        counts = history.counts.copy()
        counts[history.rows[pair]] += 1
        return history._replace(counts=counts)

    def _with_row(self, pair: tuple[int, int], x: Array) -> "_History":
        Q = self.Q
        coordinates = Q @ x
        rest = x - coordinates @ Q
        rest -= (Q @ rest) @ Q  # Gram-Schmidt needs a second pass to stay orthogonal
        size = math.sqrt(rest @ rest)
        if size > 1e-13 * math.sqrt(x @ x):  # x brings a new direction
            Q = np.concatenate([Q, rest[None] / size])
            coordinates = np.append(coordinates, size)

        C = np.zeros((len(self.rows) + 1, len(Q)))
        C[:-1, : len(self.Q)] = self.C
        C[-1] = coordinates
        return _History(self.rows | {pair: len(self.rows)}, Q, C, np.append(self.counts, 0))


class _LocalProblem(NamedTuple):
    """Line 6 in any basis. Row i of C is a winner minus a loser, and came up counts[i] times."""

    C: Array
    counts: Array
    start: Array  # the global model
    dual: Array
    lam: float

    def f(self, y: Array) -> float:
        loss = self.counts @ np.logaddexp(0, -(self.C @ y))
        proximal = self.lam / 2 * squares(y - self.start)
        return float(loss - self.dual @ y + proximal)

    def gradient(self, y: Array) -> Array:
        surprise = self.counts * expit(-(self.C @ y))
        return np.asarray(self.lam * (y - self.start) - self.dual - surprise @ self.C)

    def hessian(self, y: Array) -> Array:
        z = self.C @ y
        H: Array = (self.C.T * (self.counts * expit(z) * expit(-z))) @ self.C
        H.flat[:: len(y) + 1] += self.lam  # the diagonal
        return H

    def minimum(self) -> Array:
        """Whole Newton steps while they move no logit by more than 1, and damped ones otherwise."""
        y = self.start
        for _ in range(10):
            _, step, failed = dposv(self.hessian(y), self.gradient(y))
            move = np.abs(self.C @ step).max()
            if failed or not move <= 1:
                break
            y = np.asarray(y - step)
            if move < 1e-6:  # the error is its square
                return y
        return fedpob.newton(self.f, self.gradient, self.hessian, y)


class PrefServer:
    """`fedpob.PrefServer`."""

    def __init__(self, d: int, *, lam: float = 1.0) -> None:
        self._d = check_integer("d", d, 1)
        self.lam = check_positive("lam", lam)

        self.W_sync: _Matrix = zero_gram(self._d)

    def aggregate(self, uploads: Sequence[PrefUpload]) -> PrefBroadcast:
        theta_total = checked_sum("theta_a", [upload.theta_a for upload in uploads], self._d)
        grad_total = checked_sum("grad_L", [upload.grad_L for upload in uploads], self._d)
        self.W_sync = self.W_sync.plus([upload.W_new for upload in uploads])

        n = len(uploads)
        theta = theta_total / n - grad_total / (n * self.lam)
        return PrefBroadcast(theta, self.W_sync)


METHODS = {"fedpob": score_method(Agent, Server), "fedpob-pref": pref_method(PrefAgent, PrefServer)}
