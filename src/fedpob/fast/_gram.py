"""V = λI + W and its inverse over a fixed pool, kept up to date by low-rank updates.

This is the package's linear algebra. With n prompts, and k rows since V was last factored, an
observation costs nk, and a prompt's first one (n + k)d more, as do its distances. A sync of m rows
costs nd·min(m, d) on average. The literal classes spend d³ + nd² on every choice.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from fedpob import Array
from fedpob._base.checks import check_array, checked_cholesky

# An update by x subtracts numbers that agree in log10(xᵀV⁻¹x) digits. Past this, factor V afresh.
_LEVERAGE = 1e4


def squares(A: Array) -> Array:
    """The squared length of each row."""
    return np.asarray(np.vecdot(A, A))


class Inverse(NamedTuple):
    """V⁻¹ = S(I - FᵀF)Sᵀ / λ: an inverted Cholesky factor S, and the updates F since then."""

    lam: float
    S: Array | None  # None stands for I
    F: Array
    logdet: float = 0.0  # of V / λ
    previous: Array | None = None  # the F that this one extends

    @classmethod
    def of_ridge(cls, lam: float, d: int) -> "Inverse":
        """The inverse of λI."""
        return cls(lam, None, np.empty((0, d)))

    @classmethod
    def factored(cls, lam: float, W: Array) -> "Inverse":
        """The inverse of λI + W, from scratch."""
        d = len(W)
        S, _ = dtrtri(checked_cholesky(np.eye(d) + W / lam))
        logdet = -2 * float(np.log(S.diagonal()).sum())
        return cls(lam, S, np.empty((0, d)), logdet)

    def whiten(self, U: Array) -> Array:
        """US. S is triangular, so this takes half the time of a full product."""
        if self.S is None:
            return U
        product: Array = dtrmm(1, self.S, U.T, trans_a=True)
        return product.T.reshape(U.shape)

    def shrink(self, Z: Array) -> Array:
        """Z(I - FᵀF)."""
        return Z - (Z @ self.F.T) @ self.F

    def plus(self, X: Array) -> "Inverse | None":
        """The inverse of V + XᵀX by Woodbury's identity, or None if it would lose digits."""
        if len(X) == 0:
            return self
        Z = self.whiten(X)
        if squares(Z).max() > _LEVERAGE * self.lam:
            return None
        H = self.shrink(Z)
        L = np.linalg.cholesky(np.eye(len(X)) + H @ Z.T / self.lam)
        L_inverse, _ = dtrtri(L, lower=True)
        updates = L_inverse @ H / math.sqrt(self.lam)
        logdet = self.logdet + 2 * float(np.log(L.diagonal()).sum())
        return Inverse(self.lam, self.S, np.concatenate([self.F, updates]), logdet, self.F)


class Gram:
    """The matrix XᵀX + `dense`, which never changes. All who hold it share its inverse.

    X is neither copied nor checked, so do not change it afterwards.
    """

    def __init__(self, X: Array, dense: Array | None = None) -> None:
        self.d: int = X.shape[1]
        self._X = X
        self._dense = dense
        self._inverses: dict[float, Inverse] = {}  # by λ
        # If it extends an earlier matrix: how many rows that had, and its inverses.
        self._earlier_rows = 0
        self._earlier_inverses: dict[float, Inverse] = {}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        W = self._X.T @ self._X
        if self._dense is not None:
            W = W + self._dense
        return np.asarray(W, dtype)

    def plus(self, parts: Sequence["Gram | Array"]) -> "Gram":
        """This matrix plus the others. It turns dense once that is the smaller form."""
        d = self._X.shape[1]
        rows = [self._X]
        dense = self._dense
        for part in parts:
            W = as_gram("W_new", part, d)
            rows.append(W._X)
            if W._dense is not None:
                dense = W._dense if dense is None else dense + W._dense

        total = Gram(np.concatenate(rows), dense)
        if len(total._X) > d:
            return Gram(np.empty((0, d)), np.asarray(total))
        if dense is self._dense:  # only rows were added
            total._earlier_rows = len(self._X)
            total._earlier_inverses = self._inverses
        return total

    def is_sum(self, first: "Gram", second: "Gram") -> bool:
        """Whether it holds the rows of these two and nothing else. An equal matrix may not."""
        if self._dense is not first._dense or second._dense is not None:
            return False
        if len(self._X) != len(first._X) + len(second._X):
            return False
        return np.array_equal(self._X, np.concatenate([first._X, second._X]))

    def _inverse(self, lam: float) -> Inverse:
        if lam not in self._inverses:
            self._inverses[lam] = self._updated(lam) or Inverse.factored(lam, np.asarray(self))
        return self._inverses[lam]

    def _updated(self, lam: float) -> Inverse | None:
        """The inverse by an update of a known one, if there is one."""
        if lam in self._earlier_inverses:
            return self._earlier_inverses[lam].plus(self._X[self._earlier_rows :])
        if self._dense is None:
            return Inverse.of_ridge(lam, self._X.shape[1]).plus(self._X)
        return None


def zero_gram(d: int) -> Gram:
    return Gram(np.empty((0, d)))


def as_gram(name: str, W: Gram | Array, d: int) -> Gram:
    """A message's W, checked. It is dense if the literal classes sent it."""
    if isinstance(W, Gram) and W._X.shape[1] == d:
        return W
    return Gram(np.empty((0, d)), check_array(name, W, d, d))


def logdet_gain(W: Gram, lam: float) -> float:
    """log det(λI + W) - log det(λI)."""
    return W._inverse(lam).logdet


class Norms:
    """The norms ‖·‖_{V⁻¹} over the rows of u, for V = λI + W. W is 0 until `follow`."""

    def __init__(self, u: Array, lam: float) -> None:
        self._u = u
        self._V = Inverse.of_ridge(lam, u.shape[1])
        self._Z = u  # uS
        self._scale = squares(u)  # λuᵀV⁻¹u before the updates F,
        self._q = self._scale  # and after them

    def follow(self, W: Gram | Array) -> None:
        """Move to a new W. This is cheap if W is the last one `plus` a few rows."""
        V = as_gram("W_sync", W, self._u.shape[1])._inverse(self._V.lam)
        if V is self._V:
            return
        if V.previous is self._V.F:
            updates = V.F[len(self._V.F) :]
        else:
            updates = V.F
            self._Z = V.whiten(self._u)
            self._scale = squares(self._Z)
            self._q = self._scale
        self._q = self._q - squares(self._Z @ updates.T)
        self._V = V

    def distances(self, p: int) -> Array:
        """‖u - u(p)‖_{V⁻¹} for every row u: the bonus of Alg. 3, line 4, without β."""
        q = self._q + self._q[p] - 2 * self._column(p)
        q[p] = 0

        # For rows close to u(p), those terms cancelled. There, subtract first.
        close = q < 1e-5 * (self._scale + self._scale[p])
        close[p] = False
        if close.any():
            z = self._V.whiten(self._u[close] - self._u[p])
            q[close] = np.maximum(squares(z) - squares(z @ self._V.F.T), 0)
        return np.asarray(np.sqrt(q / self._V.lam))

    def _column(self, p: int) -> Array:
        """λuᵀV⁻¹u(p) for every row u."""
        return self._Z @ self._V.shrink(self._Z[p])


class Ridge:
    """Alg. 1, lines 3-4 as seen from the pool: each prompt's mean and variance."""

    def __init__(self, norms: Norms, b: Array) -> None:
        V = norms._V
        self.mean = norms._Z @ V.shrink(V.whiten(b)) / V.lam
        self.variance = norms._q / V.lam
        self.logdet = V.logdet  # of V / λ
        self._norms = norms
        self._columns: dict[int, Array] = {}  # of uV⁻¹uᵀ, as it was at the start
        self._G = np.empty((0, len(self.mean)))  # since then it has lost GᵀG,
        self._k = 0  # of which this many rows are in use

    def can_add(self, p: int) -> bool:
        """Whether an update is cheaper than starting afresh, and as exact."""
        norms = self._norms
        if self._k >= max(norms._u.shape[1], 16):
            return False
        return bool(norms._scale[p] <= _LEVERAGE * norms._V.lam)

    def add(self, p: int, s: float) -> None:
        """Learn that prompt p scored s, by an update of rank one."""
        if p not in self._columns:
            self._columns[p] = self._norms._column(p) / self._norms._V.lam
        G = self._G[: self._k]
        column = self._columns[p] - G[:, p] @ G
        root = math.sqrt(1 + column[p])
        g = column / root

        self.mean += g * ((s - self.mean[p]) / root)
        self.variance -= g * g
        self.logdet += math.log1p(column[p])  # the matrix determinant lemma

        if self._k == len(self._G):  # double the room
            self._G = np.concatenate([G, np.empty((self._k + 4, len(g)))])
        self._G[self._k] = g
        self._k += 1
