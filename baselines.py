"""Random search, the linear methods for duels (FLDB-GD, FLDB-OGD, FedAvg), and FedOne's wiring.

docs/baselines.md says where each comes from and what is adapted.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

import fedpob
from fedpob import Array, fast, fedone
from fedpob._checks import check_array, check_choice, check_duel, check_integer, check_positive
from fedpob.methods import (
    Delta,
    Duels,
    Lam,
    Method,
    Rate,
    SelfDuels,
    Setup,
    Sigma,
    Solver,
    Steps,
    Team,
)


class Solo:
    """The messaging half of the protocol, for an agent that works alone."""

    def wants_sync(self) -> bool:
        return False

    def upload(self) -> None:
        return None

    def download(self, t: int, message: None) -> None:
        return None


class RandomAgent(Solo):
    """Random search without replacement over a pool of n prompts, starting over when it ends."""

    def __init__(self, n: int, rng: np.random.Generator) -> None:
        self.order = rng.permutation(check_integer("n", n, 1))

    def select(self, t: int) -> int:
        return int(self.order[(check_integer("t", t, 1) - 1) % len(self.order)])

    def observe(self, t: int, p: int, s: float) -> None:
        return None


def _random(setup: Setup) -> Team:
    return Team([RandomAgent(len(u), setup.rng(a)) for a, u in enumerate(setup.arms)])


# ---- Linear methods for duels: they choose like Algorithm 3, and differ in how they fit θ -------


class _Upload(NamedTuple):
    vector: Array  # a gradient, or FedAvg's local θ
    x: Array | None  # the newest duel, sent once; it stands for the matrix xxᵀ


class _Broadcast(NamedTuple):
    theta: Array  # agents choose with this,
    iterate: Array  # and take their next gradient here
    W_sync: fast.Gram
    floats: int  # in one upload plus this broadcast, with dense matrices as for FedPOB-Pref


class _Duelist:
    """The agent of FLDB-GD: it sends the gradient of all its duels, `exchanges` times a round."""

    def __init__(
        self,
        setup: Setup,
        a: int,
        theta: Array,
        lam: float,
        delta: float,
        self_duels: bool,
        exchanges: int = 1,
    ) -> None:
        self.u, lam = (
            check_array("arms", setup.arms[a], None, len(theta)),
            check_positive("lam", lam),
        )
        if check_positive("delta", delta) >= 1:
            raise ValueError(f"delta must be below 1, not {delta}")
        self.beta = partial(fedpob.beta, d=setup.d, lam=lam, delta=delta, kappa_mu=len(setup.arms))
        self.self_duels, self.exchanges, self.pending = self_duels, exchanges, 0
        self.theta, self.iterate, self.norms = theta, theta, fast.Norms(self.u, lam)
        self.X, self.omega = self.u[:0], np.zeros(0)

    def ucb(self, t: int, p1: int) -> tuple[Array, Array]:
        mean = self.u @ self.theta
        return mean - mean[p1], self.beta(t) * self.norms.distances(p1)

    def select(self, t: int) -> tuple[int, int]:
        p1 = fedpob.argmax(self.u @ self.theta)
        mean, bonus = self.ucb(check_integer("t", t, 1), p1)
        if not self.self_duels:
            mean[p1] = -np.inf
        return p1, fedpob.argmax(mean + bonus)

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        p1, p2 = check_duel(pair, omega, len(self.u))
        self.X = np.vstack([self.X, self.u[p1] - self.u[p2]])
        self.omega, self.pending = np.append(self.omega, omega), self.exchanges

    def wants_sync(self) -> bool:
        return self.pending > 0

    def vector(self) -> Array:
        return fedpob.loss_gradient(self.iterate, self.X, self.omega)

    def upload(self) -> _Upload:
        return _Upload(self.vector(), self.X[-1] if self.pending == self.exchanges else None)

    def download(self, t: int, message: _Broadcast) -> None:
        self.theta, self.iterate, self.pending = message.theta, message.iterate, self.pending - 1
        if self.pending <= 0:
            self.norms.follow(message.W_sync)


class _OnlineDuelist(_Duelist):
    """The agent of FLDB-OGD: it sends the gradient of its newest duel alone."""

    def vector(self) -> Array:
        return fedpob.loss_gradient(self.iterate, self.X[-1:], self.omega[-1:])


class _LocalDuelist(_Duelist):
    """The agent of FedAvg: Alg. 3, line 6 without its linear and its quadratic term."""

    def __init__(self, *common: Any, duels: str, solver: str, steps: int, rate: float) -> None:
        super().__init__(*common)
        if check_choice("solver", solver, fedpob.Solver) == "exact":
            raise ValueError("fedavg needs the solver gd or adam: its loss may have no minimum")
        self.end = -1 if check_choice("duels", duels, fedpob.Duels) == "past" else None
        steps, rate = check_integer("steps", steps, 1), check_positive("rate", rate)
        self.descend = partial(fedpob.descend, steps=steps, rate=rate, adam=solver == "adam")

    def vector(self) -> Array:
        X, omega = self.X[: self.end], self.omega[: self.end]
        return self.descend(lambda theta: fedpob.loss_gradient(theta, X, omega), self.theta)


class _AveragingServer:
    """FedAvg: the plain mean of the local models. The other two servers replace `fit`."""

    vectors = 2  # of length d, in one upload plus one broadcast

    def __init__(self, setup: Setup, lam: float) -> None:
        width, self.d, self.lam = setup.arms[0].shape[1], setup.d, lam
        self.theta = self.iterate = np.zeros(width)
        self.W_sync, self.trace = fast.Gram(np.empty((0, width))), 0.0

    def fit(self, vectors: Array) -> None:
        self.theta = self.iterate = vectors.mean(axis=0)

    def aggregate(self, uploads: Sequence[_Upload]) -> _Broadcast:
        X = np.array([m.x for m in uploads if m.x is not None])
        if len(X):
            self.W_sync, self.trace = self.W_sync.plus([fast.Gram(X)]), self.trace + np.sum(X**2)
        self.fit(np.array([m.vector for m in uploads]))
        floats = self.vectors * self.d + (2 * self.d**2 if len(X) else 0)
        return _Broadcast(self.theta, self.iterate, self.W_sync, floats)


class _DescentServer(_AveragingServer):
    """FLDB-GD: one step on F = Σ_a L_a + λ‖θ‖²/2."""

    def fit(self, vectors: Array) -> None:
        curvature = self.lam + self.trace / 4  # at least F's, so that F never rises
        gradient = vectors.sum(axis=0) + self.lam * self.theta
        self.theta = self.iterate = self.theta - gradient / curvature


class _OnlineServer(_AveragingServer):
    """FLDB-OGD: minimise F in round 1, then average the iterates of projected online descent."""

    vectors = 3

    def __init__(self, setup: Setup, lam: float, alpha: float, radius: float) -> None:
        super().__init__(setup, lam)
        self.alpha, self.radius = check_positive("alpha", alpha), check_positive("radius", radius)
        self.t, self.centre = 0, self.theta

    def fit(self, vectors: Array) -> None:
        self.t += 1
        if self.t == 1:  # at θ = 0 a gradient is (loser - winner) / 2, so it tells the whole duel
            self.centre = self.iterate = self.first_fit(-2 * vectors)
        else:
            move = self.iterate - vectors.sum(axis=0) / (self.alpha * (self.t - 1)) - self.centre
            excess = float(np.linalg.norm(move)) / (2 * self.radius)
            self.iterate = self.centre + move / max(1, excess)
        self.theta = ((self.t - 1) * self.theta + self.iterate) / self.t

    def first_fit(self, X: Array) -> Array:
        won, lam = np.ones(len(X)), self.lam
        return fedpob.newton(
            lambda y: fedpob.loss(y, X, won) + lam / 2 * float(y @ y),
            lambda y: fedpob.loss_gradient(y, X, won) + lam * y,
            lambda y: (X.T * (expit(X @ y) * expit(-X @ y))) @ X + lam * np.eye(len(y)),
            self.theta,
        )


def _fldb_gd(
    setup: Setup,
    *,
    lam: Lam = 1.0,
    delta: Delta = 0.1,
    self_duels: SelfDuels = False,
    steps: Steps = 30,
) -> Team:
    common = (
        np.zeros(setup.arms[0].shape[1]),
        lam,
        delta,
        self_duels,
        check_integer("steps", steps, 1),
    )
    agents = [_Duelist(setup, a, *common) for a in range(len(setup.arms))]
    return Team(agents, _DescentServer(setup, lam))


def _fldb_ogd(
    setup: Setup,
    *,
    lam: Lam = 1.0,
    delta: Delta = 0.1,
    self_duels: SelfDuels = False,
    alpha: Annotated[float, "α: online descent steps by 1/(αt)"] = 1000.0,
    radius: Annotated[float, "r: online descent stays within 2r of its first fit"] = 10.0,
) -> Team:
    common = (np.zeros(setup.arms[0].shape[1]), lam, delta, self_duels)
    agents = [_OnlineDuelist(setup, a, *common) for a in range(len(setup.arms))]
    return Team(agents, _OnlineServer(setup, lam, alpha, radius))


def _fedavg(
    setup: Setup,
    *,
    lam: Lam = 1.0,
    delta: Delta = 0.1,
    sigma: Sigma = 0.01,
    duels: Duels = "past",
    self_duels: SelfDuels = True,
    solver: Solver = "gd",
    steps: Steps = 30,
    rate: Rate = 0.001,
) -> Team:
    theta0 = fedpob.initial_theta(setup.arms[0].shape[1], setup.rng(), sigma)
    agent = partial(_LocalDuelist, duels=duels, solver=solver, steps=steps, rate=rate)
    agents = [agent(setup, a, theta0, lam, delta, self_duels) for a in range(len(setup.arms))]
    return Team(agents, _AveragingServer(setup, lam))


# ---- FedOne, which fedone.py implements ---------------------------------------------------------


class _FedOneClient(fedone.Agent):
    def observe(self, t: int, prompts: Sequence[str], scores: ArrayLike) -> None:
        super().observe(t, prompts, 1 - check_array("the scores", scores, None))


def _vocabulary(prompts: Sequence[str], size: int, length: int) -> list[str]:
    """The authors' recipe, with rarer words let in until a prompt's worth of tokens is found."""
    for rare in range(5, -1, -1):
        with suppress(ValueError):  # nothing is that common
            if len(tokens := fedone.vocabulary(prompts, size, rare=rare)) >= min(size, length):
                return tokens
    return list(dict.fromkeys(word for prompt in prompts for word in prompt.split()))[:size]


def _fedone(
    setup: Setup,
    *,
    clients: Annotated[int, "K, the agents that are active in a round"] = 1,
    length: Annotated[int, "n, the tokens in a prompt"] = 20,
    vocabulary: Annotated[int, "V, the most tokens to take from the pools"] = 200,
    samples: Annotated[int, "I, the prompts that an active agent tries in a round"] = 5,
    eta: Annotated[float | None, "η, the step size; if unset, the sampling law's own"] = None,
    law: Annotated[fedone.Law, "how tokens are sampled"] = "softmax",
    tau: Annotated[float, "τ, the temperature of the relaxed law"] = 1.0,
) -> Team:
    N, prompts = len(setup.arms), list(dict.fromkeys(p for pool in setup.prompts for p in pool))
    K = check_integer("clients", clients, 1, N)
    tokens = _vocabulary(prompts, check_integer("vocabulary", vocabulary, 1), length)
    client = partial(_FedOneClient, length=length, samples=samples, eta=eta, law=law, tau=tau)
    return Team(
        [client(tokens, fedone.gumbel(setup.seed, 6, a)) for a in range(N)],
        fedone.Server(length, len(tokens)),
        lambda t: fedone.clients(N, K, np.random.default_rng([setup.seed, 7, t])),
    )


METHODS = {
    "random": Method("row", _random),
    "fldb-gd": Method("pair", _fldb_gd, lambda settings: True, lambda d: 2 * d * d + 2 * d),
    "fldb-ogd": Method("pair", _fldb_ogd, lambda settings: True, lambda d: 2 * d * d + 3 * d),
    "fedavg": Method(
        "pair", _fedavg, lambda settings: settings["solver"] != "adam", lambda d: 2 * d * d + 2 * d
    ),
    "fedone": Method("texts", _fedone),
}
