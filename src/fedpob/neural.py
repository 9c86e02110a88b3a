"""The neural comparison methods: INSTINCT on a fixed pool, APOHF and Double-TS.

All three work alone, and refit one small ReLU network from its initial weights in every round.
docs/baselines.md says where each comes from and what is adapted.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from fedpob import argmax
from fedpob._checks import check_array, check_duel, check_integer, check_positive
from fedpob.baselines import Solo
from fedpob.methods import Lam, Method, Nu, Rate, Setup, Steps, Team

_Floats = NDArray[Any]  # float32 in the agents, for speed; the network takes either precision
_Gradient = Callable[[_Floats], _Floats]


class _Network:
    """A ReLU network with one output. Its weights w are one flat vector, kept by the caller."""

    def __init__(self, *widths: int) -> None:
        self.shapes = [(n + 1, m) for n, m in pairwise((*widths, 1))]  # the last row is the bias
        self.ends = np.cumsum([0] + [n * m for n, m in self.shapes]).tolist()

    def initial(self, rng: np.random.Generator) -> _Floats:
        return np.asarray(rng.standard_normal(self.ends[-1], dtype=np.float32))

    def layers(self, w: _Floats) -> list[_Floats]:
        spans = zip(pairwise(self.ends), self.shapes, strict=True)
        return [w[start:end].reshape(shape) for (start, end), shape in spans]

    def __call__(self, w: _Floats, X: _Floats) -> _Floats:
        return self.forward(self.layers(w), X)[0]

    def forward(self, layers: list[_Floats], X: _Floats) -> tuple[_Floats, list[_Floats]]:
        """f for each row of X, and each layer's input h."""
        h = [X]
        for W in layers[:-1]:
            h.append(np.maximum(h[-1] @ W[:-1] + W[-1], 0))
        return h[-1] @ layers[-1][:-1, 0] + layers[-1][-1], h

    def backward(self, w: _Floats, X: _Floats, slope: _Gradient) -> list[tuple[_Floats, _Floats]]:
        """Each layer's input h and output gradient δ, row by row, given slope(f) = ∂loss/∂f."""
        layers = self.layers(w)
        f, h = self.forward(layers, X)
        delta = [slope(f)[:, None]]
        for W, inputs in zip(layers[:0:-1], h[:0:-1], strict=True):
            delta.insert(0, np.dot(delta[0], W[:-1].T) * (inputs > 0))
        return list(zip(h, delta, strict=True))

    def gradient(self, w: _Floats, X: _Floats, slope: _Gradient = np.ones_like) -> _Floats:
        """∂loss/∂w; by default the loss is f, summed over the rows."""
        g = np.empty_like(w)
        for G, (h, delta) in zip(self.layers(g), self.backward(w, X, slope), strict=True):
            np.matmul(h.T, delta, out=G[:-1])
            delta.sum(axis=0, out=G[-1])
        return g

    def spread(self, w: _Floats, X: _Floats, U: _Floats, origin: int | None = None) -> _Floats:
        """Σ_k (g_k - g_k of row `origin`)² / U_k for each row, without storing any g = ∇f."""
        total = np.zeros(len(X))
        parts = self.backward(w.astype(float), X, np.ones_like)  # float64: the terms cancel
        for weights, (h, delta) in zip(self.layers(1 / U), parts, strict=True):
            h = np.column_stack([h, np.ones(len(h))])  # this layer's g is the outer product h δᵀ
            squares = (h**2 @ weights * delta**2).sum(axis=1)
            total += squares
            if origin is not None:
                products = ((h * h[origin]) @ weights * (delta * delta[origin])).sum(axis=1)
                total += squares[origin] - 2 * products
        return np.maximum(total, 0)


@np.errstate(over="ignore", invalid="ignore")  # reported below, in one line
def _adam(gradient: _Gradient, w0: _Floats, steps: int, rate: float) -> _Floats:
    """Adam from w0. Fits are nearly all of a run's time, so every update is in place."""
    w, m, v = w0.copy(), np.zeros_like(w0), np.zeros_like(w0)
    for k in range(1, steps + 1):
        # m and v are decayed sums, and these are the sums of their weights.
        m_weight, v_weight = (1 - 0.9**k) / 0.1, (1 - 0.999**k) / 0.001
        g = gradient(w)
        m *= 0.9
        m += g
        v *= 0.999
        v += np.square(g, out=g)
        np.sqrt(v, out=g)
        g += 1e-8 * v_weight**0.5
        np.divide(m, g, out=g)
        g *= rate * v_weight**0.5 / m_weight
        w -= g
    if not np.isfinite(v).all() or not np.isfinite(w).all():
        raise ValueError("the network's fit overflowed: lower the rate, or scale the inputs down")
    return w


class _Learner(Solo):
    """A pool, a network, and the settings that the three methods have in common."""

    def __init__(
        self,
        arms: ArrayLike,
        hidden: Sequence[int],
        rng: np.random.Generator,
        lam: float,
        warm_up: int,
        steps: int,
        rate: float,
    ) -> None:
        self.u = check_array("arms", arms, None, None).astype(np.float32)
        self.lam, self.warm_up = check_positive("lam", lam), check_integer("warm_up", warm_up, 1)
        self.steps, self.rate = check_integer("steps", steps, 1), check_positive("rate", rate)
        self.net = _Network(self.u.shape[1], *hidden)
        self.key, self.w0 = int(rng.integers(2**63)), self.net.initial(rng)
        self.w = self.w0
        self.history: list[tuple[Any, float]] = []  # (query, feedback)

    def rng(self, t: int) -> np.random.Generator:
        """Keyed by the round, so that `select` can be repeated."""
        return np.random.default_rng([self.key, t])

    def objective(
        self, X: _Floats, history: Sequence[tuple[Any, float]], decay: float, centre: Any = None
    ) -> _Gradient:
        """The gradient of the mean loss plus decay·‖w - centre‖²/2, on the observed rows alone.

        The loss is the squared error of f for scores, and logistic in f(p¹) - f(p²) for duels.
        """
        queries, y = np.array([q for q, _ in history]), np.array([y for _, y in history], X.dtype)
        rows, duels = np.unique(queries), queries.ndim == 2
        A = (queries[..., None] == rows).astype(X.dtype)
        A, X = A[:, 0] - A[:, 1] if duels else A, X[rows]

        def slope(f: _Floats) -> Any:
            return (expit(A @ f) - y if duels else 2 * (A @ f - y)) @ A / len(y)

        def gradient(w: _Floats) -> _Floats:
            g = self.net.gradient(w, X, slope)
            g += decay * (w if centre is None else w - centre)
            return g

        return gradient

    def random_pair(self, t: int) -> tuple[int, int]:
        order = self.rng(t).permutation(len(self.u))
        return int(order[0]), int(order[-1])


class _Instinct(_Learner):
    """NeuralUCB with a diagonal U, after `warm_up` distinct random prompts."""

    def __init__(self, arms: ArrayLike, rng: np.random.Generator, nu: float, **fit: Any) -> None:
        super().__init__(arms, [100], rng, **fit)
        self.nu = check_positive("nu", nu, or_zero=True)
        self.X, self.U = self.u, np.full(len(self.w), self.lam)

    def select(self, t: int) -> int:
        check_integer("t", t, 1)
        if len(self.history) < self.warm_up:
            return int(self.rng(0).permutation(len(self.u))[len(self.history) % len(self.u)])
        bonus = np.sqrt(self.lam * self.nu * self.net.spread(self.w, self.X, self.U))
        return argmax(self.net(self.w, self.X) + bonus)

    def observe(self, t: int, p: int, s: float) -> None:
        p, s = check_integer("the row", p, 0, len(self.u) - 1), float(check_array("the score", s))
        history = [*self.history, (p, s)]
        if len(history) >= self.warm_up:
            seen = self.u[[row for row, _ in history]]
            deviation = seen.std(axis=0, ddof=min(1, len(seen) - 1))
            X = (self.u - seen.mean(axis=0)) / np.where(deviation < 1e-6, 1, deviation)
            gradient = self.objective(X, history, self.lam / len(history))
            w = _adam(gradient, self.w0, self.steps, self.rate)
            if len(history) > self.warm_up:  # the random prompts never enter U
                self.U += self.net.gradient(self.w, self.X[[p]]) ** 2
            self.X, self.w = X, w
        self.history = history


class _Apohf(_Learner):
    """The network's favourite duels the prompt with the highest upper bound against it."""

    def __init__(self, arms: ArrayLike, rng: np.random.Generator, nu: float, **fit: Any) -> None:
        super().__init__(arms, [32, 32], rng, **fit)
        self.nu = check_positive("nu", nu, or_zero=True)

    def select(self, t: int) -> tuple[int, int]:
        check_integer("t", t, 1)
        if len(self.history) < self.warm_up:
            return self.random_pair(t)
        f, sign = self.net(self.w, self.u), np.array([1, -1], np.float32)
        U, p1 = np.full(len(self.w), self.lam), argmax(f)
        for pair, _ in self.history:
            U += self.net.gradient(self.w, self.u[list(pair)], lambda f: sign) ** 2
        ucb = f + np.sqrt(self.nu * self.net.spread(self.w, self.u, U, origin=p1))
        ucb[p1] = -np.inf
        return p1, argmax(ucb)

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        history = [*self.history, (check_duel(pair, omega, len(self.u)), omega)]
        if len(history) >= self.warm_up:
            gradient = self.objective(self.u, history, self.lam / (len(history) + 50))
            self.w = _adam(gradient, self.w0, self.steps, self.rate)
        self.history = history


class _DoubleTS(_Learner):
    """The favourites of two random members of an ensemble of ten networks duel."""

    def __init__(self, arms: ArrayLike, rng: np.random.Generator, own: bool, **fit: Any) -> None:
        super().__init__(arms, [32, 32], rng, **fit)
        self.members = [self.net.initial(rng) if own else self.w0 for _ in range(10)]

    def favourites(self, rng: np.random.Generator) -> Iterator[int]:
        """Seven random members' favourites. A member that nobody asks need not be trained."""
        steps = rng.multinomial(self.steps, [0.1] * 10)  # each step goes to a random member
        decay = 2 * self.lam * min(1, 32 / len(self.history))
        for k in rng.integers(10, size=7):
            gradient = self.objective(self.u, self.history, decay, centre=self.members[k])
            yield argmax(self.net(_adam(gradient, self.members[k], steps[k], self.rate), self.u))

    def select(self, t: int) -> tuple[int, int]:
        rng, n = self.rng(check_integer("t", t, 1)), len(self.u)
        if len(self.history) < self.warm_up:
            return self.random_pair(t)
        favourites = self.favourites(rng)
        p1 = next(favourites)
        other = (p1 + int(rng.integers(1, max(n, 2)))) % n  # if all seven agree
        return p1, next((p for p in favourites if p != p1), other)

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        self.history.append((check_duel(pair, omega, len(self.u)), omega))


_WarmUp = Annotated[int, "random rounds before the first fit; they count against the budget"]


def _optimist(agent: type[_Instinct | _Apohf], random_rounds: int) -> Callable[..., Team]:
    def build(
        setup: Setup,
        *,
        lam: Lam = 0.1,
        nu: Nu = 1.0,
        warm_up: _WarmUp = random_rounds,
        steps: Steps = 1000,
        rate: Rate = 0.001,
    ) -> Team:
        fit = {"lam": lam, "warm_up": warm_up, "steps": steps, "rate": rate}
        return Team([agent(u, setup.rng(a), nu, **fit) for a, u in enumerate(setup.arms)])

    return build


def _double_ts(
    setup: Setup,
    *,
    lam: Lam = 0.1,
    independent: Annotated[bool, "each ensemble member has its own initial weights"] = True,
    warm_up: _WarmUp = 5,
    steps: Steps = 1000,
    rate: Rate = 0.001,
) -> Team:
    fit = {"lam": lam, "warm_up": warm_up, "steps": steps, "rate": rate}
    return Team([_DoubleTS(u, setup.rng(a), independent, **fit) for a, u in enumerate(setup.arms)])


METHODS = {
    "instinct": Method("row", _optimist(_Instinct, 12)),
    "apohf": Method("pair", _optimist(_Apohf, 5)),
    "double-ts": Method("pair", _double_ts),
}
