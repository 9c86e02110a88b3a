"""The neural comparison methods: INSTINCT on a fixed pool, APOHF and Double-TS.

All three work alone, and refit one small ReLU network from its initial weights in every round.
docs/baselines.md says where each comes from and what is adapted. Read this file first; the
network is in `_network.py`.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from fedpob import argmax
from fedpob._base.checks import check_array, check_duel, check_integer, check_positive
from fedpob.baselines import Solo
from fedpob.methods import Lam, Method, Nu, Rate, Setup, Steps, Team
from fedpob.neural._network import Floats, Gradient, Network, adam

_History = Sequence[tuple[Any, float]]  # (query, feedback)
_MEMBERS = 10  # networks in Double-TS's ensemble
_DRAWS = 7  # members that it asks for a pair, at most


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
        self.lam = check_positive("lam", lam)
        self.warm_up = check_integer("warm_up", warm_up, 1)
        self.steps = check_integer("steps", steps, 1)
        self.rate = check_positive("rate", rate)

        self.key = int(rng.integers(2**63))
        self.net = Network(self.u.shape[1], *hidden)
        self.w0 = self.net.initial(rng)
        self.w = self.w0
        self.history: _History = []

    def rng(self, t: int) -> np.random.Generator:
        """Keyed by the round, so that `select` can be repeated."""
        return np.random.default_rng([self.key, t])

    def objective(
        self, X: Floats, history: _History, decay: float, centre: Floats | None = None
    ) -> Gradient:
        """The gradient of the mean loss plus decay·‖w - centre‖²/2, on the observed rows alone.

        The loss is the squared error of f for scores, and logistic in f(p¹) - f(p²) for duels.
        """
        queries = np.array([query for query, _ in history])
        y = np.array([feedback for _, feedback in history], X.dtype)
        rows = np.unique(queries)
        observed = X[rows]

        # Af is each query's prediction: f(p) for a score, and f(p¹) - f(p²) for a duel.
        A = (queries[..., None] == rows).astype(X.dtype)
        duels = queries.ndim == 2
        if duels:
            A = A[:, 0] - A[:, 1]

        def slope(f: Floats) -> Floats:
            error = expit(A @ f) - y if duels else 2 * (A @ f - y)
            return np.asarray(error @ A / len(y))

        def gradient(w: Floats) -> Floats:
            g = self.net.gradient(w, observed, slope)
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
        self.X = self.u  # the embeddings, standardised as for the latest fit
        self.U = np.full(len(self.w), self.lam)

    def select(self, t: int) -> int:
        check_integer("t", t, 1)
        if len(self.history) < self.warm_up:
            order = self.rng(0).permutation(len(self.u))
            return int(order[len(self.history) % len(order)])

        bonus = np.sqrt(self.lam * self.nu * self.net.spread(self.w, self.X, self.U))
        return argmax(self.net(self.w, self.X) + bonus)

    def observe(self, t: int, p: int, s: float) -> None:
        p = check_integer("the row", p, 0, len(self.u) - 1)
        s = float(check_array("the score", s))

        history = [*self.history, (p, s)]
        if len(history) >= self.warm_up:
            X = self.standardised([row for row, _ in history])
            gradient = self.objective(X, history, self.lam / len(history))
            w = adam(gradient, self.w0, self.steps, self.rate)
            if len(history) > self.warm_up:  # the random prompts never enter U
                self.U += self.net.gradient(self.w, self.X[[p]]) ** 2
            self.X = X
            self.w = w
        self.history = history

    def standardised(self, rows: list[int]) -> Floats:
        """The embeddings, with mean 0 and deviation 1 over these rows, wherever they vary."""
        seen = self.u[rows]
        deviation = seen.std(axis=0, ddof=min(1, len(seen) - 1))
        return np.asarray((self.u - seen.mean(axis=0)) / np.where(deviation < 1e-6, 1, deviation))


class _Apohf(_Learner):
    """The network's favourite duels the prompt with the highest upper bound against it."""

    def __init__(self, arms: ArrayLike, rng: np.random.Generator, nu: float, **fit: Any) -> None:
        super().__init__(arms, [32, 32], rng, **fit)
        self.nu = check_positive("nu", nu, or_zero=True)

    def select(self, t: int) -> tuple[int, int]:
        check_integer("t", t, 1)
        if len(self.history) < self.warm_up:
            return self.random_pair(t)

        f = self.net(self.w, self.u)
        p1 = argmax(f)
        ucb = f + np.sqrt(self.nu * self.net.spread(self.w, self.u, self.U(), origin=p1))
        ucb[p1] = -np.inf
        return p1, argmax(ucb)

    def U(self) -> Floats:
        """λ, plus the squared gradient of f(p¹) - f(p²) for each past duel."""
        signs = np.array([1, -1], np.float32)
        U = np.full(len(self.w), self.lam)
        for pair, _ in self.history:
            U += self.net.gradient(self.w, self.u[list(pair)], lambda f: signs) ** 2
        return U

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        pair = check_duel(pair, omega, len(self.u))

        history = [*self.history, (pair, omega)]
        if len(history) >= self.warm_up:
            gradient = self.objective(self.u, history, self.lam / (len(history) + 50))
            self.w = adam(gradient, self.w0, self.steps, self.rate)
        self.history = history


class _DoubleTS(_Learner):
    """The favourites of two random members of an ensemble of networks duel."""

    def __init__(
        self, arms: ArrayLike, rng: np.random.Generator, independent: bool, **fit: Any
    ) -> None:
        super().__init__(arms, [32, 32], rng, **fit)
        self.members = [self.w0] * _MEMBERS  # their initial weights
        if independent:
            self.members = [self.net.initial(rng) for _ in range(_MEMBERS)]

    def select(self, t: int) -> tuple[int, int]:
        rng = self.rng(check_integer("t", t, 1))
        if len(self.history) < self.warm_up:
            return self.random_pair(t)

        # Each step of training goes to a random member. One that nobody asks need not be trained.
        steps = rng.multinomial(self.steps, [1 / _MEMBERS] * _MEMBERS)
        first, *others = rng.integers(_MEMBERS, size=_DRAWS)
        p1 = self.favourite(first, steps[first])
        for member in others:
            p2 = self.favourite(member, steps[member])
            if p2 != p1:
                return p1, p2

        n = len(self.u)  # they all agree, so any other prompt will do
        shift = int(rng.integers(1, max(n, 2)))
        return p1, (p1 + shift) % n

    def favourite(self, member: int, steps: int) -> int:
        w0 = self.members[member]
        decay = 2 * self.lam * min(1, 32 / len(self.history))
        gradient = self.objective(self.u, self.history, decay, centre=w0)
        w = adam(gradient, w0, steps, self.rate)
        return argmax(self.net(w, self.u))

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        pair = check_duel(pair, omega, len(self.u))
        self.history = [*self.history, (pair, omega)]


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
    "instinct": Method("row", _optimist(_Instinct, random_rounds=12)),
    "apohf": Method("pair", _optimist(_Apohf, random_rounds=5)),
    "double-ts": Method("pair", _double_ts),
}
