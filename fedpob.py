"""FedPOB and FedPOB-Pref: Algorithms 1-4 of arXiv 2509.24701, line by line.

Read `Agent.select` first, then `play_round`. The caller owns the loop: ask an agent for a prompt
(a row of its pool), tell it the feedback, and pass messages between the agents and the server.
Where the paper can be read in two ways, a keyword names the reading; docs/claims.md says why.
An agent or server that raises keeps the state it had. This file works when copied out alone.
"""

import os
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import expit

__version__ = "0.1.0"
_HERE = os.path.dirname(os.path.abspath(__file__))
__path__ = [_HERE, os.path.join(_HERE, "src", "fedpob")]  # where fedpob.llm and the rest are

Array = NDArray[np.float64]
Trigger = Literal["stale", "fresh"]  # line 8 sees V before, or after, line 7
Last = Literal["synced", "initial"]  # V_last and t_last follow each sync, or never move
Duels = Literal["past", "all"]  # Eq. 5 sums to t - 1, or to t
Solver = Literal["exact", "gd", "adam"]  # line 6's argmin, or B.4's budget of steps

TIE = 1e-9  # values this close to the maximum tie, and the first row wins


# ---- Formulas ----------------------------------------------------------------------------------


def argmax(values: Array) -> int:
    """The first row within TIE of the maximum, so that rounding never decides."""
    return int(np.argmax(values >= values.max() - TIE))


def inverse_norm(U: Array, V: Array) -> Array:
    """‖u‖_{V⁻¹} = √(uᵀV⁻¹u) for each row u of U."""
    norms: Array = np.linalg.norm(solve_triangular(_cholesky(V), U.T, trans="T"), axis=0)
    return norms


def logdet(V: Array) -> float:
    """log det V. The determinant itself is 0 or infinite at d = 768 for most λ."""
    return float(2 * np.log(np.diag(_cholesky(V))).sum())


def beta(t: int, d: int, lam: float, delta: float, kappa_mu: float) -> float:
    """β_t of Appendix B.4."""
    return float(np.sqrt(2 * np.log(1 / delta) + d * np.log1p(t * kappa_mu / (d * lam))))


def loss(theta: Array, X: Array, omega: Array) -> float:
    """Eq. 5, for duels with rows x = u(p¹) - u(p²) and outcomes ω."""
    z = X @ theta
    return float(omega @ np.logaddexp(0, -z) + (1 - omega) @ np.logaddexp(0, z))


def loss_gradient(theta: Array, X: Array, omega: Array) -> Array:
    """The gradient of Eq. 5."""
    z = X @ theta
    return X.T @ ((1 - omega) * expit(z) - omega * expit(-z))  # σ(z) - ω, without cancellation


# ---- Algorithms 1 and 2: FedPOB, score feedback ------------------------------------------------


class Upload(NamedTuple):
    W_new: Array
    b_new: Array


class Broadcast(NamedTuple):
    W_sync: Array
    b_sync: Array


class Agent:
    """Algorithm 1. Row p of `arms` is u(p), the embedding of prompt p in this agent's pool.

    D < 0 asks for a sync in every round and D = inf in none. With `repeats=False`, line 5 skips
    the prompts already played, until none is left.
    """

    def __init__(
        self,
        arms: ArrayLike,
        *,
        lam: float = 1.0,
        nu: float = 0.3,
        D: float = 10.0,
        trigger: Trigger = "stale",
        last: Last = "synced",
        repeats: bool = True,
    ) -> None:
        self.u = _array("arms", arms, None, None)
        self.lam, self.nu = _positive("lam", lam), _positive("nu", nu, or_zero=True)
        self.D = D if D in (np.inf, -np.inf) else float(_array("the threshold D", D))
        self.trigger, self.last = _choice("trigger", trigger, Trigger), _choice("last", last, Last)
        self.repeats = repeats
        n, d = self.u.shape
        self.W_sync, self.W_new = np.zeros((d, d)), np.zeros((d, d))  # Alg. 1, line 1
        self.b_sync, self.b_new = np.zeros(d), np.zeros(d)  # Alg. 1, line 1
        self.V_last, self.t_last = self.lam * np.eye(d), 0  # Alg. 1, line 1
        self.played = np.zeros(n, dtype=bool)
        self.trigger_value, self.request = 0.0, False

    def V(self) -> Array:
        return self.lam * np.eye(len(self.b_new)) + self.W_sync + self.W_new  # Alg. 1, line 3

    def theta(self) -> Array:
        b = self.b_sync + self.b_new
        return np.asarray(cho_solve((_cholesky(self.V()), False), b))  # Alg. 1, line 4

    def ucb(self) -> tuple[Array, Array]:
        """The two terms of Eq. 4 for every prompt: the mean and the bonus."""
        return self.u @ self.theta(), self.nu * inverse_norm(self.u, self.V())  # Alg. 1, line 5

    def select(self, t: int) -> int:
        """Lines 3-5: the prompt to query in round t. Changes nothing."""
        _integer("t", t, 1)
        mean, bonus = self.ucb()
        if not self.repeats and not self.played.all():
            mean[self.played] = -np.inf
        return argmax(mean + bonus)  # Alg. 1, line 5

    def observe(self, t: int, p: int, s: float) -> None:
        """Lines 7-9: prompt p scored s in round t."""
        t, p = _integer("t", t, max(1, self.t_last)), _integer("the row", p, 0, len(self.u) - 1)
        u, s = self.u[p], float(_array("the score", s))
        W_new, b_new = self.W_new + np.outer(u, u), self.b_new + u * s  # Alg. 1, line 7
        V = self.V() + np.outer(u, u) if self.trigger == "fresh" else self.V()
        self.trigger_value = (t - self.t_last) * (logdet(V) - logdet(self.V_last))  # Alg. 1, line 8
        self.request = self.trigger_value > self.D  # Alg. 1, line 8
        self.W_new, self.b_new, self.played[p] = W_new, b_new, True

    def wants_sync(self) -> bool:
        return self.request  # Alg. 1, line 9

    def upload(self) -> Upload:
        message = Upload(self.W_new, self.b_new)  # Alg. 1, line 11
        self.W_new = np.zeros_like(self.W_new)  # Alg. 1, line 11
        self.b_new = np.zeros_like(self.b_new)  # Alg. 1, line 11
        return message

    def download(self, t: int, message: Broadcast) -> None:
        t, d = _integer("t", t, max(1, self.t_last)), len(self.b_sync)
        W_sync, b_sync = _array("W_sync", message.W_sync, d, d), _array("b_sync", message.b_sync, d)
        self.W_sync, self.b_sync, self.request = W_sync, b_sync, False  # Alg. 1, line 12
        if self.last == "synced":  # the paper uses V_last and t_last but never updates them
            self.V_last, self.t_last = self.lam * np.eye(d) + self.W_sync, t


class Server:
    """Algorithm 2, for embeddings of dimension d. Lines 1-2 are in `play_round`."""

    def __init__(self, d: int) -> None:
        d = _integer("d", d, 1)
        self.W_sync, self.b_sync = np.zeros((d, d)), np.zeros(d)

    def aggregate(self, uploads: Sequence[Upload]) -> Broadcast:
        d = len(self.b_sync)
        W_new = _total("W_new", [m.W_new for m in uploads], d, d)  # Alg. 2, line 3
        b_new = _total("b_new", [m.b_new for m in uploads], d)  # Alg. 2, line 3
        self.W_sync, self.b_sync = self.W_sync + W_new, self.b_sync + b_new  # Alg. 2, line 4
        return Broadcast(self.W_sync.copy(), self.b_sync.copy())  # Alg. 2, line 5


# ---- Algorithms 3 and 4: FedPOB-Pref, preference feedback --------------------------------------


class PrefUpload(NamedTuple):
    theta_a: Array
    grad_L: Array
    W_new: Array


class PrefBroadcast(NamedTuple):
    theta: Array
    W_sync: Array


def initial_theta(d: int, rng: np.random.Generator, sigma: float = 0.01) -> Array:
    """θ̂₀. Draw it once and give it to every agent."""
    sigma = _positive("sigma", sigma, or_zero=True)
    return rng.normal(0, sigma, _integer("d", d, 1))  # Alg. 3, line 1


class PrefAgent:
    """Algorithm 3. `kappa_mu` is the number of agents (B.4).

    `grad_L` is the paper's ∇L_a: a stored dual variable, which equals the gradient only when
    line 6 is solved exactly. `steps` and `rate` apply to the solvers "gd" and "adam". `d` is the
    dimension in β_t; pass the original one if `arms` are coordinates in a subspace.
    """

    def __init__(
        self,
        arms: ArrayLike,
        theta0: ArrayLike,
        *,
        kappa_mu: float = 1,
        lam: float = 1.0,
        delta: float = 0.1,
        duels: Duels = "past",
        self_duels: bool = True,
        solver: Solver = "exact",
        steps: int = 30,
        rate: float = 0.001,
        d: int | None = None,
    ) -> None:
        self.u = _array("arms", arms, None, None)
        width = self.u.shape[1]
        self.kappa_mu, self.lam = _positive("kappa_mu", kappa_mu), _positive("lam", lam)
        self.delta = _positive("delta", delta)
        if self.delta >= 1:
            raise ValueError(f"delta must be below 1, not {delta}")
        self.duels, self.self_duels = _choice("duels", duels, Duels), self_duels
        self.solver = _choice("solver", solver, Solver)
        self.steps, self.rate = _integer("steps", steps, 1), _positive("rate", rate)
        if self.solver == "gd" and self.rate * self.lam >= 2:
            raise ValueError(f"gradient descent at rate {self.rate} diverges for lam = {self.lam}")
        self.d = width if d is None else _integer("d", d, 1)
        self.W_sync, self.W_new = np.zeros((2, width, width))  # Alg. 3, line 1
        self.theta = _array("theta0", theta0, width)  # Alg. 3, line 1
        self.theta_a, self.grad_L = self.theta, np.zeros(width)
        self.X, self.omega = np.zeros((0, width)), np.zeros(0)
        self.request = False

    def ucb(self, t: int, p1: int) -> tuple[Array, Array]:
        """The two terms of line 4 for every prompt: the advantage over p¹, and the bonus."""
        z = self.u - self.u[p1]
        V = self.lam * np.eye(len(self.theta)) + self.W_sync  # W_sync alone has no inverse
        beta_t = beta(t, self.d, self.lam, self.delta, self.kappa_mu)
        return z @ self.theta, beta_t * inverse_norm(z, V)  # Alg. 3, line 4

    def select(self, t: int) -> tuple[int, int]:
        """Lines 3-4: the two prompts to compare in round t. Changes nothing."""
        p1 = argmax(self.u @ self.theta)  # Alg. 3, line 3
        mean, bonus = self.ucb(_integer("t", t, 1), p1)
        if not self.self_duels:
            mean[p1] = -np.inf
        return p1, argmax(mean + bonus)  # Alg. 3, line 4

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        """Lines 6-8: ω is 1 if the first prompt of the pair won, and 0 if it lost."""
        _integer("t", t, 1)
        p1, p2 = _duel(pair, omega, len(self.u))
        if self.request:  # a second dual step against the same θ̂ would be silently wrong
            raise ValueError("the last duel is not synced: upload, aggregate and download first")
        x = self.u[p1] - self.u[p2]
        X, outcomes = np.vstack([self.X, x]), np.append(self.omega, omega)
        seen = (X, outcomes) if self.duels == "all" else (self.X, self.omega)  # Eq. 5
        self.theta_a = self.local_model(*seen)  # Alg. 3, line 6
        self.grad_L = self.grad_L - self.lam * (self.theta_a - self.theta)  # Alg. 3, line 7
        self.W_new = np.outer(x, x)  # Alg. 3, line 8
        self.X, self.omega, self.request = X, outcomes, True

    def local_model(self, X: Array, omega: Array) -> Array:
        """Line 6, minimised over θ from the global model."""

        def f(theta: Array) -> float:
            proximal = self.lam / 2 * np.sum((theta - self.theta) ** 2)
            return float(loss(theta, X, omega) - self.grad_L @ theta + proximal)  # Alg. 3, line 6

        def gradient(theta: Array) -> Array:
            return loss_gradient(theta, X, omega) - self.grad_L + self.lam * (theta - self.theta)

        def hessian(theta: Array) -> Array:
            z = X @ theta
            return (X.T * (expit(z) * expit(-z))) @ X + self.lam * np.eye(len(theta))

        if self.solver == "exact":
            return newton(f, gradient, hessian, self.theta)
        return descend(gradient, self.theta, self.steps, self.rate, adam=self.solver == "adam")

    def wants_sync(self) -> bool:
        return self.request

    def upload(self) -> PrefUpload:
        message = PrefUpload(self.theta_a.copy(), self.grad_L.copy(), self.W_new)  # Alg. 3, line 9
        self.W_new = np.zeros_like(self.W_new)  # an agent that sits out a round adds nothing
        return message

    def download(self, t: int, message: PrefBroadcast) -> None:
        _integer("t", t, 1)
        d = len(self.theta)
        theta, W_sync = _array("theta", message.theta, d), _array("W_sync", message.W_sync, d, d)
        self.theta, self.W_sync, self.request = theta, W_sync, False  # Alg. 4, line 4


class PrefServer:
    """Algorithm 4, for embeddings of dimension d. `lam` must be the agents' λ."""

    def __init__(self, d: int, *, lam: float = 1.0) -> None:
        d, self.lam = _integer("d", d, 1), _positive("lam", lam)
        self.W_sync = np.zeros((d, d))

    def aggregate(self, uploads: Sequence[PrefUpload]) -> PrefBroadcast:
        n, d = len(uploads), len(self.W_sync)
        theta_a = _total("theta_a", [m.theta_a for m in uploads], d)  # Alg. 4, line 1
        grad_L = _total("grad_L", [m.grad_L for m in uploads], d)  # Alg. 4, line 1
        W_new = _total("W_new", [m.W_new for m in uploads], d, d)  # Alg. 4, line 1
        theta = theta_a / n - grad_L / (n * self.lam)  # Alg. 4, line 2
        self.W_sync = self.W_sync + W_new  # Alg. 4, line 3
        return PrefBroadcast(theta, self.W_sync.copy())  # Alg. 4, line 4


# ---- Solvers for Algorithm 3, line 6 -----------------------------------------------------------


def newton(
    f: Callable[[Array], float],
    gradient: Callable[[Array], Array],
    hessian: Callable[[Array], Array],
    theta: Array,
) -> Array:
    """The minimum of a strongly convex f. Undamped steps can overshoot for ever."""
    for _ in range(1000):
        g, value = gradient(theta), f(theta)
        step: Array = cho_solve((_cholesky(hessian(theta)), False), g)
        rounding = 1e-12 * (1 + abs(value))
        # A short step leaves an error of its square. Short also in f's terms, so in any units.
        if g @ step <= rounding and np.linalg.norm(step) <= 1e-8 * (1 + np.linalg.norm(theta)):
            return theta - step
        while f(theta - step) > value - g @ step / 4 + rounding:
            step = step / 2
        theta = theta - step
    raise ValueError("line 6 did not converge: lam is too small for these embeddings")


def descend(
    gradient: Callable[[Array], Array], theta: Array, steps: int, rate: float, *, adam: bool
) -> Array:
    """B.4's fixed budget of steps. The paper names no optimiser: plain descent, or Adam."""
    m = v = np.zeros_like(theta)
    for k in range(1, steps + 1):
        g = gradient(theta)
        if adam:
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            g = m / (1 - 0.9**k) / (np.sqrt(v / (1 - 0.999**k)) + 1e-8)
        theta = theta - rate * g
    return _array("the result of line 6 (is the rate too high?)", theta, len(theta))


# ---- The round loop, shared by every method ----------------------------------------------------


class AgentLike(Protocol):
    def select(self, t: int, /) -> Any: ...
    def observe(self, t: int, query: Any, feedback: Any, /) -> None: ...
    def wants_sync(self) -> bool: ...
    def upload(self) -> Any: ...
    def download(self, t: int, message: Any, /) -> None: ...


class ServerLike(Protocol):
    def aggregate(self, uploads: Sequence[Any], /) -> Any: ...


Feedback = Callable[[int, int, Any], Any]  # (round, agent, query) -> a score, or ω


class Round(NamedTuple):
    queries: dict[int, Any]  # by agent
    feedback: dict[int, Any]
    exchanges: int


def play_round(
    t: int,
    agents: Sequence[AgentLike],
    server: ServerLike | None,
    feedback: Feedback,
    active: Sequence[int] | None = None,
) -> Round:
    """Round t for the `active` agents (default: all). Without a server, nobody syncs.

    An agent whose feedback is None sits the round out.
    """
    active = range(len(agents)) if active is None else active
    if len({_integer("an active agent", a, 0, len(agents) - 1) for a in active}) < len(active):
        raise ValueError(f"an agent can play only once in a round, but active is {active}")
    queries = {a: agents[a].select(t) for a in active}
    answers = {a: feedback(t, a, queries[a]) for a in active}  # Alg. 1, line 6; Alg. 3, line 5
    active = [a for a in active if answers[a] is not None]
    for a in active:
        agents[a].observe(t, queries[a], answers[a])
    exchanges = 0
    while server is not None and any(agents[a].wants_sync() for a in active):  # Alg. 2, line 1
        uploads = [agents[a].upload() for a in active]  # Alg. 2, line 2; Alg. 1, line 10
        message = server.aggregate(uploads)
        for agent in agents:
            agent.download(t, message)
        exchanges += 1
    return Round(queries, answers, exchanges)


def run(
    agents: Sequence[AgentLike], server: ServerLike | None, feedback: Feedback, T: int
) -> list[Round]:
    """Rounds 1 to T."""
    rounds = range(1, _integer("T", T, 0) + 1)  # Alg. 1, line 2; Alg. 3, line 2
    return [play_round(t, agents, server, feedback) for t in rounds]


# ---- Input checks ------------------------------------------------------------------------------


def _array(name: str, value: ArrayLike, *shape: int | None) -> Array:
    """A finite float64 copy with this shape; None stands for any size but 0."""
    want = f"an array of shape {shape}".replace("None", "any") if shape else "a number"
    try:
        x = np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be {want}, not {value!r:.60}") from None
    fits = x.ndim == len(shape) and all(m in (None, x.shape[i]) for i, m in enumerate(shape))
    if not fits or x.size == 0:
        raise ValueError(f"{name} must be {want}, but has shape {x.shape}")
    if not (np.abs(x) <= 1e100).all():  # false for NaN; below the bound, no product overflows
        raise ValueError(f"{name} must be finite and at most 1e100 in size")
    return x


def _cholesky(V: Array) -> Array:
    try:
        return cholesky(V)
    except np.linalg.LinAlgError:
        cause = "lam is too small, or W_sync is not a sum of outer products"
        raise ValueError(f"V is not positive definite: {cause}") from None


def _total(name: str, parts: Sequence[Array], *shape: int) -> Array:
    if not parts:
        raise ValueError("the server needs at least one upload")
    return sum((_array(name, part, *shape) for part in parts), np.zeros(shape))


def _positive(name: str, value: float, *, or_zero: bool = False) -> float:
    x = float(_array(name, value))
    if x < 0 or (x == 0 and not or_zero):
        raise ValueError(f"{name} must be {'zero or ' * or_zero}positive, not {value}")
    return x


def _integer(name: str, value: int, low: int, high: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:
        span = f"from {low} to {high}" if high < np.inf else f"of at least {low}"
        raise ValueError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def _choice(name: str, value: str, options: object) -> str:
    if value not in get_args(options):
        raise ValueError(f"{name} must be one of {', '.join(get_args(options))}, not {value!r}")
    return value


def _duel(pair: tuple[int, int], omega: float, n: int) -> tuple[int, int]:
    if np.shape(pair) != (2,):
        raise ValueError(f"a duel needs a pair of rows, not {pair!r}")
    if float(_array("the outcome", omega)) not in (0, 1):
        raise ValueError(f"the outcome must be 1 (the first prompt won) or 0, not {omega}")
    return _integer("the row", pair[0], 0, n - 1), _integer("the row", pair[1], 0, n - 1)
