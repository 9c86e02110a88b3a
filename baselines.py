"""The methods that the FedPOB paper compares with, and random search.

    From scores     random search                    below
                    FedOne                           fedone.py, made a team below
                    INSTINCT                         src/fedpob/neural/
                    PromptBreeder                    src/fedpob/breeder.py
    From duels      FLDB-GD, FLDB-OGD and FedAvg     below
                    APOHF and Double-TS              src/fedpob/neural/

Each has agents, perhaps a server, and a function that builds the team from its settings.
docs/baselines.md says where each comes from and what is adapted.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

import fedpob
from fedpob import Array, fast, fedone
from fedpob._base import streams
from fedpob._base.checks import check_array, check_choice, check_duel, check_integer, check_positive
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

# ---- Random search -----------------------------------------------------------------------------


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
        t = check_integer("t", t, 1)
        return int(self.order[(t - 1) % len(self.order)])

    def observe(self, t: int, p: int, s: float) -> None:
        return None


def _random(setup: Setup) -> Team:
    return Team([RandomAgent(len(u), setup.rng(a)) for a, u in enumerate(setup.arms)])


# ---- What the linear methods for duels share ---------------------------------------------------
# FLDB-GD, FLDB-OGD and FedAvg choose their pairs as Algorithm 3 does, and only fit θ otherwise.
# So each has an agent that says which `vector` to upload, and a server that says how to `fit`.


class _Upload(NamedTuple):
    vector: Array  # a gradient, or FedAvg's local θ
    x: Array | None  # the newest duel, sent once; it stands for the matrix xxᵀ


class _Broadcast(NamedTuple):
    theta: Array  # agents choose with this,
    iterate: Array  # and take their next gradient here
    W_sync: Any
    floats: int  # in one upload plus this broadcast, with dense matrices as for FedPOB-Pref


def _choosers(setup: Setup, theta0: Array, **bonus: Any) -> list[fast.PrefAgent]:
    """For each pool an agent of Algorithm 3, of which only lines 3-4 are used."""
    N = len(setup.arms)
    return [fast.PrefAgent(u, theta0, kappa_mu=N, d=setup.d, **bonus) for u in setup.arms]


class _Duelist:
    """It remembers its duels, and asks for `exchanges` exchanges after each."""

    def __init__(self, chooser: fast.PrefAgent, exchanges: int = 1) -> None:
        self.chooser = chooser
        self.exchanges = exchanges
        self.pending = 0  # exchanges still to come in this round
        self.theta = chooser.theta
        self.iterate = chooser.theta
        self.X = np.zeros((0, len(self.theta)))  # a row x = u(p¹) - u(p²) for each duel so far
        self.omega = np.zeros(0)

    def select(self, t: int) -> tuple[int, int]:
        return self.chooser.select(t)

    def ucb(self, t: int, p1: int) -> tuple[Array, Array]:
        return self.chooser.ucb(t, p1)

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        u = self.chooser.u
        p1, p2 = check_duel(pair, omega, len(u))

        self.X = np.vstack([self.X, u[p1] - u[p2]])
        self.omega = np.append(self.omega, omega)
        self.pending = self.exchanges

    def wants_sync(self) -> bool:
        return self.pending > 0

    def vector(self) -> Array:
        raise NotImplementedError

    def upload(self) -> _Upload:
        if self.pending == self.exchanges:  # the first exchange of the round
            return _Upload(self.vector(), self.X[-1])
        return _Upload(self.vector(), None)

    def download(self, t: int, message: _Broadcast) -> None:
        self.theta = message.theta
        self.iterate = message.iterate
        self.pending -= 1
        if self.pending <= 0:
            self.chooser.download(t, fedpob.PrefBroadcast(message.theta, message.W_sync))


class _DuelServer:
    """It sums W as Algorithm 4 does."""

    vectors = 2  # of length d, in one upload plus one broadcast

    def __init__(self, setup: Setup, lam: float) -> None:
        width = setup.arms[0].shape[1]
        self.d = setup.d
        self.lam = lam
        self.theta = np.zeros(width)
        self.iterate = self.theta
        self.W_sync = fast.Gram(np.empty((0, width)))
        self.trace = 0.0  # of W_sync

    def fit(self, vectors: Array) -> None:
        raise NotImplementedError

    def aggregate(self, uploads: Sequence[_Upload]) -> _Broadcast:
        floats = self.vectors * self.d
        X = np.array([upload.x for upload in uploads if upload.x is not None])
        if len(X) > 0:
            self.W_sync = self.W_sync.plus([fast.Gram(X)])
            self.trace += np.sum(X**2)
            floats += 2 * self.d**2
        self.fit(np.array([upload.vector for upload in uploads]))
        return _Broadcast(self.theta, self.iterate, self.W_sync, floats)


# ---- FLDB-GD: gradient descent on F = Σ_a L_a + λ‖θ‖²/2, with an exchange for each step ---------


class _FldbGdAgent(_Duelist):
    def vector(self) -> Array:
        """The gradient of all its duels."""
        return fedpob.loss_gradient(self.iterate, self.X, self.omega)


class _FldbGdServer(_DuelServer):
    def fit(self, vectors: Array) -> None:
        gradient = vectors.sum(axis=0) + self.lam * self.theta
        curvature = self.lam + self.trace / 4  # at least F's, so that F never rises
        self.theta = self.theta - gradient / curvature
        self.iterate = self.theta


def _fldb_gd(
    setup: Setup,
    *,
    lam: Lam = 1.0,
    delta: Delta = 0.1,
    self_duels: SelfDuels = False,
    steps: Steps = 30,
) -> Team:
    steps = check_integer("steps", steps, 1)
    theta0 = np.zeros(setup.arms[0].shape[1])
    choosers = _choosers(setup, theta0, lam=lam, delta=delta, self_duels=self_duels)
    agents = [_FldbGdAgent(chooser, exchanges=steps) for chooser in choosers]
    return Team(agents, _FldbGdServer(setup, lam))


# ---- FLDB-OGD: minimise F in round 1, then average the iterates of projected online descent ----


class _FldbOgdAgent(_Duelist):
    def vector(self) -> Array:
        """The gradient of its newest duel alone."""
        return fedpob.loss_gradient(self.iterate, self.X[-1:], self.omega[-1:])


class _FldbOgdServer(_DuelServer):
    vectors = 3

    def __init__(self, setup: Setup, lam: float, alpha: float, radius: float) -> None:
        super().__init__(setup, lam)
        self.alpha = check_positive("alpha", alpha)
        self.radius = check_positive("radius", radius)
        self.t = 0
        self.centre = self.theta  # of the ball that the iterates stay in

    def fit(self, vectors: Array) -> None:
        self.t += 1
        if self.t == 1:  # at θ = 0 a gradient is (loser - winner) / 2, so it tells the whole duel
            self.centre = self.minimum(-2 * vectors)
            self.iterate = self.centre
        else:
            step = vectors.sum(axis=0) / (self.alpha * (self.t - 1))
            self.iterate = self.projected(self.iterate - step)
        self.theta = ((self.t - 1) * self.theta + self.iterate) / self.t

    def projected(self, theta: Array) -> Array:
        """The nearest point within 2r of the centre."""
        move = theta - self.centre
        excess = float(np.linalg.norm(move)) / (2 * self.radius)
        return self.centre + move / max(1, excess)

    def minimum(self, X: Array) -> Array:
        """The θ that minimises F, for duels x = u(winner) - u(loser)."""
        won = np.ones(len(X))

        def F(theta: Array) -> float:
            return fedpob.loss(theta, X, won) + self.lam / 2 * float(theta @ theta)

        def gradient(theta: Array) -> Array:
            return fedpob.loss_gradient(theta, X, won) + self.lam * theta

        def hessian(theta: Array) -> Array:
            slope = expit(X @ theta) * expit(-X @ theta)
            return np.asarray((X.T * slope) @ X + self.lam * np.eye(len(theta)))

        return fedpob.newton(F, gradient, hessian, self.theta)


def _fldb_ogd(
    setup: Setup,
    *,
    lam: Lam = 1.0,
    delta: Delta = 0.1,
    self_duels: SelfDuels = False,
    alpha: Annotated[float, "α: online descent steps by 1/(αt)"] = 1000.0,
    radius: Annotated[float, "r: online descent stays within 2r of its first fit"] = 10.0,
) -> Team:
    theta0 = np.zeros(setup.arms[0].shape[1])
    choosers = _choosers(setup, theta0, lam=lam, delta=delta, self_duels=self_duels)
    agents = [_FldbOgdAgent(chooser) for chooser in choosers]
    return Team(agents, _FldbOgdServer(setup, lam, alpha, radius))


# ---- FedAvg: Alg. 3, line 6 without its linear and its quadratic term, and a plain mean --------


class _FedAvgAgent(_Duelist):
    def __init__(
        self, chooser: fast.PrefAgent, duels: str, solver: str, steps: int, rate: float
    ) -> None:
        super().__init__(chooser)
        self.solver = check_choice("solver", solver, fedpob.Solver)
        if self.solver == "exact":
            raise ValueError("fedavg needs the solver gd or adam: its loss may have no minimum")
        self.duels = check_choice("duels", duels, fedpob.Duels)
        self.steps = check_integer("steps", steps, 1)
        self.rate = check_positive("rate", rate)

    def vector(self) -> Array:
        """Its local model: a few steps on its own loss, from the global model."""
        X = self.X
        omega = self.omega
        if self.duels == "past":
            X = X[:-1]
            omega = omega[:-1]

        def gradient(theta: Array) -> Array:
            return fedpob.loss_gradient(theta, X, omega)

        adam = self.solver == "adam"
        return fedpob.descend(gradient, self.theta, self.steps, self.rate, adam=adam)


class _FedAvgServer(_DuelServer):
    def fit(self, vectors: Array) -> None:
        self.theta = vectors.mean(axis=0)
        self.iterate = self.theta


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
    choosers = _choosers(setup, theta0, lam=lam, delta=delta, self_duels=self_duels)
    agents = [_FedAvgAgent(chooser, duels, solver, steps, rate) for chooser in choosers]
    return Team(agents, _FedAvgServer(setup, lam))


# ---- FedOne: the clients of fedone.py, on the words of the pools -------------------------------


class _FedOneClient(fedone.Agent):
    def observe(self, t: int, prompts: Sequence[str], scores: ArrayLike) -> None:
        losses = 1 - check_array("the scores", scores, None)
        super().observe(t, prompts, losses)


def _vocabulary(prompts: Sequence[str], size: int, length: int) -> list[str]:
    """The authors' recipe, with rarer words let in until a prompt's worth of tokens is found."""
    for rare in (5, 4, 3, 2, 1, 0):
        with suppress(ValueError):  # nothing is that common
            tokens = fedone.vocabulary(prompts, size, rare=rare)
            if len(tokens) >= min(size, length):
                return tokens
    words = dict.fromkeys(word for prompt in prompts for word in prompt.split())
    return list(words)[:size]


def _fedone(
    setup: Setup,
    *,
    clients: Annotated[int, "K, the agents that are active in a round"] = 1,
    length: Annotated[int, "n, the tokens in a prompt"] = 20,
    vocabulary: Annotated[int, "V, the most tokens to take from the pools"] = 200,
    samples: Annotated[int, "I, the prompts that an active agent tries in a round"] = 5,
    eta: Annotated[float | None, "η, the step size; if unset, one that suits the law"] = None,
    law: Annotated[fedone.Law, "how tokens are sampled"] = "softmax",
    tau: Annotated[float, "τ, the temperature of the relaxed law"] = 1.0,
    optimizer: Annotated[fedone.Optimizer, "the paper's step, or its authors' code's"] = "sgd",
    weight_decay: Annotated[float, "AdamW's weight decay"] = 0.01,
) -> Team:
    N = len(setup.arms)
    K = check_integer("clients", clients, 1, N)
    prompts = list(dict.fromkeys(prompt for pool in setup.prompts for prompt in pool))
    tokens = _vocabulary(prompts, check_integer("vocabulary", vocabulary, 1), length)

    sampling: dict[str, Any] = {"length": length, "samples": samples, "law": law, "tau": tau}
    step: dict[str, Any] = {"eta": eta, "optimizer": optimizer, "weight_decay": weight_decay}
    noises = [fedone.gumbel(setup.seed, streams.FEDONE_NOISE, a) for a in range(N)]
    agents = [_FedOneClient(tokens, noise, **sampling, **step) for noise in noises]

    def active(t: int) -> Sequence[int]:
        rng = np.random.default_rng([setup.seed, streams.FEDONE_CLIENTS, t])
        return fedone.clients(N, K, rng)

    return Team(agents, fedone.Server(length, len(tokens)), active)


METHODS = {
    "random": Method("row", _random),
    "fldb-gd": Method(
        "pair",
        _fldb_gd,
        isometric=lambda settings: True,
        floats=lambda d: 2 * d * d + 2 * d,
    ),
    "fldb-ogd": Method(
        "pair",
        _fldb_ogd,
        isometric=lambda settings: True,
        floats=lambda d: 2 * d * d + 3 * d,
    ),
    "fedavg": Method(
        "pair",
        _fedavg,
        isometric=lambda settings: settings["solver"] != "adam",  # it scales each coordinate
        floats=lambda d: 2 * d * d + 2 * d,
    ),
    "fedone": Method("texts", _fedone),
}
