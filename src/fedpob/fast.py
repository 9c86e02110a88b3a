"""Algorithms 1-4 again: the decisions of `fedpob.py`, by low-rank updates.

Read `fedpob.py` for what is computed, and docs/speed.md for why this is the same. The classes
take the reference's arguments and messages. In the messages they send, each W is a `Gram`, which
`np.asarray` turns into the paper's dense matrix, so the two kinds can be mixed in one team.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dposv, dtrtri
from scipy.special import expit

import fedpob
from fedpob import Array, Broadcast, PrefBroadcast, PrefUpload, Upload
from fedpob._checks import (
    check_array,
    check_duel,
    check_integer,
    check_positive,
    checked_cholesky,
    checked_sum,
)
from fedpob.methods import pref_method, score_method

# An update by x subtracts numbers that agree in log10(xᵀV⁻¹x) digits. Past this, factor V afresh.
_LEVERAGE = 1e4


def _squares(A: Array) -> Array:
    return np.asarray(np.vecdot(A, A))


# ---- V = λI + W, and its inverse over a pool ---------------------------------------------------


class _Inverse(NamedTuple):
    """V⁻¹ = S(I - FᵀF)Sᵀ / λ: an inverted Cholesky factor (None for I), and updates since."""

    lam: float
    S: Array | None
    F: Array
    logdet: float = 0.0  # of V / λ
    previous: Array | None = None  # the F that this one extends

    def whiten(self, U: Array) -> Array:
        """US, at half the cost of a full product."""
        return U if self.S is None else dtrmm(1, self.S, U.T, trans_a=True).T.reshape(U.shape)

    def shrink(self, Z: Array) -> Array:
        return Z - (Z @ self.F.T) @ self.F

    def plus(self, X: Array) -> "_Inverse | None":
        """The inverse of V + XᵀX by Woodbury's identity, or None if it would lose digits."""
        Z = self.whiten(X)
        if _squares(Z).max() > _LEVERAGE * self.lam:
            return None
        H = self.shrink(Z)
        L = np.linalg.cholesky(np.eye(len(X)) + H @ Z.T / self.lam)
        F = dtrtri(L, lower=True)[0] @ H / math.sqrt(self.lam)
        logdet = self.logdet + 2 * float(np.log(L.diagonal()).sum())
        return _Inverse(self.lam, self.S, np.concatenate([self.F, F]), logdet, self.F)


class Gram:
    """The matrix XᵀX + `dense`, which never changes. All who hold it share its inverse."""

    def __init__(self, X: Array, dense: Array | None = None) -> None:
        self._X, self._dense = X, dense
        self._inverses: dict[float, _Inverse] = {}  # by λ
        self._before: tuple[int, dict[float, _Inverse]] = 0, {}  # those of X's first rows

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        W = self._X.T @ self._X
        return np.asarray(W if self._dense is None else W + self._dense, dtype)

    def plus(self, parts: Sequence["Gram | Array"]) -> "Gram":
        """This matrix plus the others. It turns dense once that is the smaller form."""
        d, dense, rows = self._X.shape[1], self._dense, [self._X]
        for part in parts:
            W = _gram("W_new", part, d)
            rows.append(W._X)
            if W._dense is not None:
                dense = W._dense if dense is None else dense + W._dense
        total = Gram(np.concatenate(rows), dense)
        if len(total._X) > d:
            return Gram(np.empty((0, d)), np.asarray(total))
        if dense is self._dense:
            total._before = len(self._X), self._inverses
        return total

    def _inverse(self, lam: float) -> _Inverse:
        if lam not in self._inverses:
            (k, known), d = self._before, self._X.shape[1]
            V = known.get(lam)
            if V is None and self._dense is None:
                k, V = 0, _Inverse(lam, None, np.empty((0, d)))
            if V is not None and k < len(self._X):
                V = V.plus(self._X[k:])
            if V is None:
                S = dtrtri(checked_cholesky(np.eye(d) + np.asarray(self) / lam))[0]
                V = _Inverse(lam, S, np.empty((0, d)), -2 * float(np.log(S.diagonal()).sum()))
            self._inverses[lam] = V
        return self._inverses[lam]


def _gram(name: str, W: Gram | Array, d: int) -> Gram:
    if isinstance(W, Gram) and W._X.shape[1] == d:
        return W
    return Gram(np.empty((0, d)), check_array(name, W, d, d))


class Norms:
    """The norms ‖·‖_{V⁻¹} over the rows of u, for V = λI + W. W is 0 until `follow`."""

    def __init__(self, u: Array, lam: float) -> None:
        self._u, self._V = u, _Inverse(lam, None, np.empty((0, u.shape[1])))
        self._Z = u  # uS
        self._q = self._scale = _squares(u)  # λuᵀV⁻¹u: now, and before the updates F

    def follow(self, W: Gram | Array) -> None:
        """Move to a new W. This is cheap if W is the last one `plus` a few rows."""
        V = _gram("W_sync", W, self._u.shape[1])._inverse(self._V.lam)
        if V is self._V:
            return
        if V.previous is self._V.F:
            F = V.F[len(self._V.F) :]
        else:
            self._Z, F = V.whiten(self._u), V.F
            self._q = self._scale = _squares(self._Z)
        self._V, self._q = V, self._q - _squares(self._Z @ F.T)

    def _column(self, p: int) -> Array:
        """λuᵀV⁻¹u(p) for every row u."""
        return self._Z @ self._V.shrink(self._Z[p])

    def distances(self, p: int) -> Array:
        """‖u - u(p)‖_{V⁻¹} for every row u: the bonus of Alg. 3, line 4, without β."""
        q = self._q + self._q[p] - 2 * self._column(p)
        close = q < 1e-5 * (self._scale + self._scale[p])  # these cancelled: subtract first
        close[p], q[p] = False, 0
        if close.any():
            z = self._V.whiten(self._u[close] - self._u[p])
            q[close] = np.maximum(_squares(z) - _squares(z @ self._V.F.T), 0)
        return np.asarray(np.sqrt(q / self._V.lam))


# ---- Algorithms 1 and 2 ------------------------------------------------------------------------


class _Ridge:
    """Lines 3-4 as seen from the pool: each prompt's mean and variance, updated by rank one."""

    def __init__(self, norms: Norms, b: Array) -> None:
        V, self.norms = norms._V, norms
        self.mean = norms._Z @ V.shrink(V.whiten(b)) / V.lam
        self.variance, self.logdet = norms._q / V.lam, V.logdet
        self.columns: dict[int, Array] = {}
        self.G, self.k = np.empty((0, len(self.mean))), 0  # uV⁻¹uᵀ has lost GᵀG since then

    def add(self, p: int, s: float) -> bool:
        """Learn one score, unless starting afresh would be cheaper or more exact."""
        norms, lam, k = self.norms, self.norms._V.lam, self.k
        if k >= max(norms._u.shape[1], 16) or norms._scale[p] > _LEVERAGE * lam:
            return False
        if p not in self.columns:
            self.columns[p] = norms._column(p) / lam
        if k == len(self.G):
            self.G = np.concatenate([self.G, np.empty((k + 4, len(self.mean)))])
        column = self.columns[p] - self.G[:k, p] @ self.G[:k]
        root = math.sqrt(1 + column[p])
        g = self.G[k] = column / root
        self.mean += g * ((s - self.mean[p]) / root)
        self.variance -= g * g
        self.logdet, self.k = self.logdet + math.log1p(column[p]), k + 1
        return True


class Agent(fedpob.Agent):
    """`fedpob.Agent`, without a d × d matrix of its own."""

    W_sync: Any

    def __init__(self, arms: ArrayLike, **settings: Any) -> None:
        u = check_array("arms", arms, None, None)
        super().__init__(u[:, :1], **settings)  # one column, so that its matrices are 1 × 1
        del self.W_new, self.V_last
        self.u, self.W_sync = u, Gram(u[:0].copy())
        self.b_sync, self.b_new = np.zeros(u.shape[1]), np.zeros(u.shape[1])
        self._logdet_last, self._plays = 0.0, Counter[int]()  # the plays since the last upload
        self._norms = Norms(u, self.lam)
        self._ridge: _Ridge | None = None  # None: out of date

    def _W_new(self) -> Any:
        X = self.u[list(self._plays)] * np.sqrt(list(self._plays.values()))[:, None]
        return Gram(X[X.any(axis=1)])  # a zero row must leave log det V as it is, to the last bit

    def _current(self) -> _Ridge:
        if self._ridge is None:
            self._norms.follow(self.W_sync.plus([self._W_new()]) if self._plays else self.W_sync)
            self._ridge = _Ridge(self._norms, self.b_sync + self.b_new)
        return self._ridge

    def V(self) -> Array:
        return np.asarray(self.lam * np.eye(len(self.b_new)) + self.W_sync + self._W_new())

    def ucb(self) -> tuple[Array, Array]:
        ridge = self._current()
        return ridge.mean.copy(), self.nu * np.sqrt(np.maximum(ridge.variance, 0))

    def observe(self, t: int, p: int, s: float) -> None:
        t, p = (
            check_integer("t", t, max(1, self.t_last)),
            check_integer("the row", p, 0, len(self.u) - 1),
        )
        s, ridge = float(check_array("the score", s)), self._current()
        gain = ridge.logdet - self._logdet_last
        if self.trigger == "fresh":
            gain += math.log1p(ridge.variance[p])  # the matrix determinant lemma
        self.trigger_value = (t - self.t_last) * gain
        self.request = self.trigger_value > self.D
        self._plays[p] += 1
        self.b_new, self.played[p] = self.b_new + self.u[p] * s, True
        if not ridge.add(p, s):
            self._ridge = None

    def upload(self) -> Upload:
        message = Upload(self._W_new(), self.b_new)
        self._plays, self.b_new, self._ridge = Counter(), np.zeros(len(self.b_new)), None
        return message

    def download(self, t: int, message: Broadcast) -> None:
        t, d = check_integer("t", t, max(1, self.t_last)), len(self.b_sync)
        W_sync, b_sync = (
            _gram("W_sync", message.W_sync, d),
            check_array("b_sync", message.b_sync, d),
        )
        if self.last == "synced":
            self._logdet_last, self.t_last = W_sync._inverse(self.lam).logdet, t
        self.W_sync, self.b_sync, self.request, self._ridge = W_sync, b_sync, False, None


class Server:
    """`fedpob.Server`."""

    def __init__(self, d: int) -> None:
        d = check_integer("d", d, 1)
        self.W_sync: Any = Gram(np.empty((0, d)))
        self.b_sync = np.zeros(d)

    def aggregate(self, uploads: Sequence[Upload]) -> Broadcast:
        W_sync = self.W_sync.plus([m.W_new for m in uploads])
        b_new = checked_sum("b_new", [m.b_new for m in uploads], len(self.b_sync))
        self.W_sync, self.b_sync = W_sync, self.b_sync + b_new
        return Broadcast(self.W_sync, self.b_sync.copy())


# ---- Algorithms 3 and 4 ------------------------------------------------------------------------


class _History(NamedTuple):
    """Eq. 5's duels, each (winner, loser) once. CQ holds u(winner) - u(loser); QQᵀ = I."""

    rows: dict[tuple[int, int], int]
    Q: Array
    C: Array
    counts: Array

    def plus(self, pair: tuple[int, int], u: Array) -> "_History":
        rows, Q, C, counts = self
        if pair not in rows:
            x = u[pair[0]] - u[pair[1]]
            c = Q @ x
            rest = x - c @ Q
            rest -= (Q @ rest) @ Q  # Gram-Schmidt needs a second pass to stay orthogonal
            size = math.sqrt(rest @ rest)
            C = np.zeros((len(rows) + 1, len(Q) + (size > 1e-13 * math.sqrt(x @ x))))
            C[:-1, : len(Q)], C[-1, : len(Q)] = self.C, c
            if C.shape[1] > len(Q):
                Q, C[-1, -1] = np.concatenate([Q, rest[None] / size]), size
            rows, counts = rows | {pair: len(rows)}, np.concatenate([counts, [0]])
        return _History(rows, Q, C, counts + (np.arange(len(rows)) == rows[pair]))


class PrefAgent(fedpob.PrefAgent):
    """`fedpob.PrefAgent`, with line 6 solved in the span of the agent's duels."""

    W_sync: Any
    W_new: Any

    def __init__(self, arms: ArrayLike, theta0: ArrayLike, **settings: Any) -> None:
        super().__init__(arms, theta0, **settings)
        self.W_sync = self.W_new = Gram(self.X)
        self._norms = Norms(self.u, self.lam)
        self._history = _History({}, self.X, np.empty((0, 0)), self.omega)
        del self.X, self.omega  # the history replaces them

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
        history = self._history.plus((p1, p2) if omega else (p2, p1), self.u)
        self.theta_a = self._solve(history if self.duels == "all" else self._history)
        self.grad_L = self.grad_L - self.lam * (self.theta_a - self.theta)
        self.W_new = Gram((self.u[p1] - self.u[p2])[None])
        self._history, self.request = history, True

    def _solve(self, history: _History) -> Array:
        """Line 6. The dual lies in the span of the duels, so θ moves only within it."""
        rows, Q, C, counts = history
        lam, adam = self.lam, self.solver == "adam"
        if len(Q) == 0:
            return self.theta
        if adam:  # it depends on the basis
            winner, loser = np.transpose(list(rows))
            C, start, dual = self.u[winner] - self.u[loser], self.theta, self.grad_L
        else:
            start, dual = Q @ self.theta, Q @ self.grad_L

        def f(y: Array) -> float:
            proximal = lam / 2 * _squares(y - start)
            return float(counts @ np.logaddexp(0, -(C @ y)) - dual @ y + proximal)

        def gradient(y: Array) -> Array:
            return np.asarray(lam * (y - start) - dual - (counts * expit(-(C @ y))) @ C)

        def hessian(y: Array) -> Array:
            z = C @ y
            H: Array = (C.T * (counts * expit(z) * expit(-z))) @ C
            H.flat[:: len(y) + 1] += lam
            return H

        if self.solver != "exact":
            y = fedpob.descend(gradient, start, self.steps, self.rate, adam=adam)
            return y if adam else self.theta + (y - start) @ Q
        y = start
        for _ in range(10):  # a Newton step that moves no logit by more than 1 needs no damping
            _, step, failed = dposv(hessian(y), gradient(y))
            move = np.abs(C @ step).max()
            if failed or not move <= 1:
                break
            y = y - step
            if move < 1e-6:  # the error is its square
                return np.asarray(self.theta + (y - start) @ Q)
        return self.theta + (fedpob.newton(f, gradient, hessian, y) - start) @ Q

    def upload(self) -> PrefUpload:
        message = PrefUpload(self.theta_a.copy(), self.grad_L.copy(), self.W_new)
        self.W_new = Gram(self.u[:0])
        return message

    def download(self, t: int, message: PrefBroadcast) -> None:
        check_integer("t", t, 1)
        d = len(self.theta)
        theta, W_sync = check_array("theta", message.theta, d), _gram("W_sync", message.W_sync, d)
        self.theta, self.W_sync, self.request = theta, W_sync, False


class PrefServer:
    """`fedpob.PrefServer`."""

    def __init__(self, d: int, *, lam: float = 1.0) -> None:
        self._d, self.lam = check_integer("d", d, 1), check_positive("lam", lam)
        self.W_sync: Any = Gram(np.empty((0, d)))

    def aggregate(self, uploads: Sequence[PrefUpload]) -> PrefBroadcast:
        theta_a = checked_sum("theta_a", [m.theta_a for m in uploads], self._d)
        grad_L = checked_sum("grad_L", [m.grad_L for m in uploads], self._d)
        self.W_sync, n = self.W_sync.plus([m.W_new for m in uploads]), len(uploads)
        return PrefBroadcast(theta_a / n - grad_L / (n * self.lam), self.W_sync)


METHODS = {"fedpob": score_method(Agent, Server), "fedpob-pref": pref_method(PrefAgent, PrefServer)}
