"""FedPOB and FedPOB-Pref: Algorithms 1-4 of arXiv 2509.24701, line by line.

An agent knows each prompt of its pool by an embedding, and names it by its row. The caller owns
the loop: ask an agent for a prompt, tell it the feedback, and pass messages between the agents
and the server. `run` does that for T rounds. Here two agents look for the best of three prompts:

    >>> import fedpob
    >>> pool = [[1.0, 0.0], [0.6, 0.8], [0.0, 1.0]]
    >>> scores = [0.1, 0.6, 0.9]  # in real use, from an LLM on a validation set
    >>> def score(t, agent, p):
    ...     return scores[p]
    >>> agents = [fedpob.Agent(pool, nu=1, D=1) for _ in range(2)]
    >>> rounds = fedpob.run(agents, fedpob.Server(d=2), score, T=10)
    >>> rounds[-1].queries  # the last choice of each agent
    {0: 2, 1: 2}

With FedPOB-Pref they learn only which of two prompts won:

    >>> def first_wins(t, agent, pair):
    ...     return int(scores[pair[0]] > scores[pair[1]])
    >>> agents = [fedpob.PrefAgent(pool, theta0=[0, 0], kappa_mu=2) for _ in range(2)]
    >>> rounds = fedpob.run(agents, fedpob.PrefServer(d=2), first_wins, T=10)
    >>> leader, rival = rounds[-1].queries[0]
    >>> leader
    2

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

Array = NDArray[np.float64]


# ---- Algorithms 1 and 2: FedPOB, score feedback ------------------------------------------------

Trigger = Literal["stale", "fresh"]  # line 8 sees V before, or after, line 7
Last = Literal["synced", "initial"]  # V_last and t_last follow each sync, or never move


class Upload(NamedTuple):
    W_new: Array  # Σ uuᵀ over one agent's plays since its last upload
    b_new: Array  # Σ us over the same plays


class Broadcast(NamedTuple):
    W_sync: Array  # the sums of all uploads so far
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
        self.lam = _positive("lam", lam)
        self.nu = _positive("nu", nu, or_zero=True)
        self.D = _threshold(D)
        self.trigger = _choice("trigger", trigger, Trigger)
        self.last = _choice("last", last, Last)
        self.repeats = repeats
        n, d = self.u.shape

        self.W_sync = np.zeros((d, d))  # Alg. 1, line 1
        self.b_sync = np.zeros(d)
        self.W_new = np.zeros((d, d))
        self.b_new = np.zeros(d)
        self.V_last = self.lam * np.eye(d)
        self.t_last = 0

        self.played = np.zeros(n, dtype=bool)
        self.trigger_value = 0.0
        self.request = False

    def V(self) -> Array:
        """The information matrix: a ridge, what all agents shared, and what this one has not."""
        d = self.u.shape[1]
        return self.lam * np.eye(d) + self.W_sync + self.W_new  # Alg. 1, line 3

    def theta(self) -> Array:
        """θ̂ = V⁻¹b, the ridge estimate of the linear model of the scores."""
        b = self.b_sync + self.b_new
        return _solve(self.V(), b)  # Alg. 1, line 4

    def ucb(self) -> tuple[Array, Array]:
        """The two terms of Eq. 4 for every prompt: the mean and the bonus."""
        mean = self.u @ self.theta()  # Alg. 1, line 5
        bonus = self.nu * inverse_norm(self.u, self.V())
        return mean, bonus

    def select(self, t: int) -> int:
        """Lines 3-5: the prompt to query in round t. Changes nothing."""
        _integer("t", t, 1)

        mean, bonus = self.ucb()
        if not self.repeats and not self.played.all():
            mean[self.played] = -np.inf
        return argmax(mean + bonus)  # Alg. 1, line 5

    def observe(self, t: int, p: int, s: float) -> None:
        """Lines 7-9: prompt p scored s in round t."""
        t = _integer("t", t, max(1, self.t_last))
        p = _integer("the row", p, 0, len(self.u) - 1)
        s = float(_array("the score", s))
        u = self.u[p]

        # Line 8 comes first, because it reads the V of line 3.
        V = self.V()
        if self.trigger == "fresh":
            V = V + np.outer(u, u)
        gain = logdet(V) - logdet(self.V_last)
        self.trigger_value = (t - self.t_last) * gain  # Alg. 1, line 8
        self.request = self.trigger_value > self.D

        self.W_new = self.W_new + np.outer(u, u)  # Alg. 1, line 7
        self.b_new = self.b_new + u * s
        self.played[p] = True

    def wants_sync(self) -> bool:
        return self.request  # Alg. 1, line 9

    def upload(self) -> Upload:
        message = Upload(self.W_new, self.b_new)  # Alg. 1, line 11
        self.W_new = np.zeros_like(self.W_new)
        self.b_new = np.zeros_like(self.b_new)
        return message

    def download(self, t: int, message: Broadcast) -> None:
        d = self.u.shape[1]
        t = _integer("t", t, max(1, self.t_last))
        W_sync = _array("W_sync", message.W_sync, d, d)
        b_sync = _array("b_sync", message.b_sync, d)

        self.W_sync = W_sync  # Alg. 1, line 12
        self.b_sync = b_sync
        self.request = False

        # The paper uses V_last and t_last, but never updates them.
        if self.last == "synced":
            self.V_last = self.lam * np.eye(d) + W_sync
            self.t_last = t


def inverse_norm(U: Array, V: Array) -> Array:
    """‖u‖_{V⁻¹} = √(uᵀV⁻¹u) for each row u of U. With V = RᵀR, that is the length of R⁻ᵀu."""
    R = _cholesky(V)
    whitened = solve_triangular(R, U.T, trans="T")
    norms: Array = np.linalg.norm(whitened, axis=0)
    return norms


def logdet(V: Array) -> float:
    """log det V. The determinant itself is 0 or infinite at d = 768 for most λ."""
    R = _cholesky(V)
    return float(2 * np.log(np.diag(R)).sum())


TIE = 1e-9  # values this close to the maximum tie, and the first row wins


def argmax(values: Array) -> int:
    """The first row within TIE of the maximum, so that rounding never decides."""
    tied = values >= values.max() - TIE
    return int(np.argmax(tied))


class Server:
    """Algorithm 2, for embeddings of dimension d. Lines 1-2 are in `play_round`."""

    def __init__(self, d: int) -> None:
        d = _integer("d", d, 1)

        self.W_sync = np.zeros((d, d))
        self.b_sync = np.zeros(d)

    def aggregate(self, uploads: Sequence[Upload]) -> Broadcast:
        d = len(self.b_sync)
        W_total = _total("W_new", [upload.W_new for upload in uploads], d, d)  # Alg. 2, line 3
        b_total = _total("b_new", [upload.b_new for upload in uploads], d)

        self.W_sync = self.W_sync + W_total  # Alg. 2, line 4
        self.b_sync = self.b_sync + b_total
        return Broadcast(self.W_sync.copy(), self.b_sync.copy())  # Alg. 2, line 5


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


def run(
    agents: Sequence[AgentLike], server: ServerLike | None, feedback: Feedback, T: int
) -> list[Round]:
    """Rounds 1 to T."""
    T = _integer("T", T, 0)

    rounds = range(1, T + 1)  # Alg. 1, line 2; Alg. 3, line 2
    return [play_round(t, agents, server, feedback) for t in rounds]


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
    if active is None:
        active = range(len(agents))
    _distinct_agents(active, len(agents))

    # All feedback is in before anyone learns, so a query that fails changes no agent.
    queries = {a: agents[a].select(t) for a in active}
    answers = {a: feedback(t, a, queries[a]) for a in active}  # Alg. 1, line 6; Alg. 3, line 5
    answered = [a for a in active if answers[a] is not None]
    for a in answered:
        agents[a].observe(t, queries[a], answers[a])

    # One request makes them all upload. The paper's agents never ask twice in a round.
    exchanges = 0
    while server is not None and any(agents[a].wants_sync() for a in answered):  # Alg. 2, line 1
        uploads = [agents[a].upload() for a in answered]  # Alg. 2, line 2; Alg. 1, line 10
        message = server.aggregate(uploads)
        for agent in agents:
            agent.download(t, message)
        exchanges += 1
    return Round(queries, answers, exchanges)


# ---- Algorithms 3 and 4: FedPOB-Pref, preference feedback --------------------------------------

Duels = Literal["past", "all"]  # Eq. 5 sums to t - 1, or to t
Solver = Literal["exact", "gd", "adam"]  # line 6's argmin, or B.4's budget of steps


class PrefUpload(NamedTuple):
    theta_a: Array  # the local model
    grad_L: Array  # the dual variable
    W_new: Array  # xxᵀ for this round's duel


class PrefBroadcast(NamedTuple):
    theta: Array  # the global model
    W_sync: Array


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
        self.kappa_mu = _positive("kappa_mu", kappa_mu)
        self.lam = _positive("lam", lam)
        self.delta = _fraction("delta", delta)
        self.duels = _choice("duels", duels, Duels)
        self.self_duels = self_duels
        self.solver = _choice("solver", solver, Solver)
        self.steps = _integer("steps", steps, 1)
        self.rate = _positive("rate", rate)
        if self.solver == "gd" and self.rate * self.lam >= 2:
            raise ValueError(f"gradient descent at rate {self.rate} diverges for lam = {self.lam}")
        width = self.u.shape[1]
        self.d = width if d is None else _integer("d", d, 1)
        theta0 = _array("theta0", theta0, width)

        self.W_sync = np.zeros((width, width))  # Alg. 3, line 1
        self.W_new = np.zeros((width, width))
        self.theta = theta0
        self.theta_a = theta0
        self.grad_L = np.zeros(width)

        self.X = np.zeros((0, width))  # a row x = u(p¹) - u(p²) for each duel so far
        self.omega = np.zeros(0)  # and its outcome
        self.request = False

    def select(self, t: int) -> tuple[int, int]:
        """Lines 3-4: the two prompts to compare in round t. Changes nothing."""
        t = _integer("t", t, 1)

        p1 = argmax(self.u @ self.theta)  # Alg. 3, line 3
        advantage, bonus = self.ucb(t, p1)
        if not self.self_duels:
            advantage[p1] = -np.inf
        p2 = argmax(advantage + bonus)  # Alg. 3, line 4
        return p1, p2

    def ucb(self, t: int, p1: int) -> tuple[Array, Array]:
        """The two terms of line 4 for every prompt: the advantage over p¹, and the bonus."""
        z = self.u - self.u[p1]
        V = self.lam * np.eye(len(self.theta)) + self.W_sync  # W_sync alone has no inverse
        beta_t = beta(t, self.d, self.lam, self.delta, self.kappa_mu)
        advantage = z @ self.theta  # Alg. 3, line 4
        bonus = beta_t * inverse_norm(z, V)
        return advantage, bonus

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        """Lines 6-8: ω is 1 if the first prompt of the pair won, and 0 if it lost."""
        _integer("t", t, 1)
        p1, p2 = _duel(pair, omega, len(self.u))
        if self.request:  # a second dual step against the same θ̂ would be silently wrong
            raise ValueError("the last duel is not synced: upload, aggregate and download first")

        x = self.u[p1] - self.u[p2]
        X = np.vstack([self.X, x])
        outcomes = np.append(self.omega, omega)

        # As printed, Eq. 5 leaves this round's duel for the next round.
        if self.duels == "past":
            self.theta_a = self.local_model(self.X, self.omega)  # Alg. 3, line 6
        else:
            self.theta_a = self.local_model(X, outcomes)
        self.grad_L = self.grad_L - self.lam * (self.theta_a - self.theta)  # Alg. 3, line 7
        self.W_new = np.outer(x, x)  # Alg. 3, line 8

        self.X = X
        self.omega = outcomes
        self.request = True

    def local_model(self, X: Array, omega: Array) -> Array:
        """Line 6: the θ that minimises f on these duels, sought from the global model."""

        def f(theta: Array) -> float:
            dual = self.grad_L @ theta
            proximal = self.lam / 2 * np.sum((theta - self.theta) ** 2)
            return float(loss(theta, X, omega) - dual + proximal)  # Alg. 3, line 6

        def gradient(theta: Array) -> Array:
            return loss_gradient(theta, X, omega) - self.grad_L + self.lam * (theta - self.theta)

        def hessian(theta: Array) -> Array:
            return _loss_hessian(theta, X) + self.lam * np.eye(len(theta))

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
        d = len(self.theta)
        _integer("t", t, 1)
        theta = _array("theta", message.theta, d)
        W_sync = _array("W_sync", message.W_sync, d, d)

        self.theta = theta  # Alg. 4, line 4
        self.W_sync = W_sync
        self.request = False


def initial_theta(d: int, rng: np.random.Generator, sigma: float = 0.01) -> Array:
    """θ̂₀. Draw it once and give it to every agent."""
    sigma = _positive("sigma", sigma, or_zero=True)
    d = _integer("d", d, 1)

    return rng.normal(0, sigma, d)  # Alg. 3, line 1


def beta(t: int, d: int, lam: float, delta: float, kappa_mu: float) -> float:
    """β_t of Appendix B.4."""
    confidence = 2 * np.log(1 / delta)
    growth = d * np.log1p(t * kappa_mu / (d * lam))
    return float(np.sqrt(confidence + growth))


def loss(theta: Array, X: Array, omega: Array) -> float:
    """Eq. 5, for duels with rows x = u(p¹) - u(p²) and outcomes ω."""
    z = X @ theta
    if_won = np.logaddexp(0, -z)  # -log σ(z)
    if_lost = np.logaddexp(0, z)  # -log σ(-z)
    return float(omega @ if_won + (1 - omega) @ if_lost)


def loss_gradient(theta: Array, X: Array, omega: Array) -> Array:
    """The gradient of Eq. 5."""
    z = X @ theta
    error = (1 - omega) * expit(z) - omega * expit(-z)  # σ(z) - ω, without cancellation
    return X.T @ error


def _loss_hessian(theta: Array, X: Array) -> Array:
    z = X @ theta
    slope = expit(z) * expit(-z)  # σ′(z)
    return (X.T * slope) @ X


class PrefServer:
    """Algorithm 4, for embeddings of dimension d. `lam` must be the agents' λ."""

    def __init__(self, d: int, *, lam: float = 1.0) -> None:
        d = _integer("d", d, 1)
        self.lam = _positive("lam", lam)

        self.W_sync = np.zeros((d, d))

    def aggregate(self, uploads: Sequence[PrefUpload]) -> PrefBroadcast:
        d = len(self.W_sync)
        theta_total = _total("theta_a", [upload.theta_a for upload in uploads], d)  # Alg. 4, line 1
        grad_total = _total("grad_L", [upload.grad_L for upload in uploads], d)
        W_total = _total("W_new", [upload.W_new for upload in uploads], d, d)

        n = len(uploads)
        theta = theta_total / n - grad_total / (n * self.lam)  # Alg. 4, line 2
        self.W_sync = self.W_sync + W_total  # Alg. 4, line 3
        return PrefBroadcast(theta, self.W_sync.copy())  # Alg. 4, line 4


# ---- Solvers -----------------------------------------------------------------------------------


def newton(
    f: Callable[[Array], float],
    gradient: Callable[[Array], Array],
    hessian: Callable[[Array], Array],
    theta: Array,
) -> Array:
    """The minimum of a strongly convex f, by Newton's method from θ."""
    for _ in range(1000):
        g = gradient(theta)
        value = f(theta)
        step = _solve(hessian(theta), g)

        # A short step leaves an error of its square. Short also in f's terms, so in any units.
        rounding = 1e-12 * (1 + abs(value))
        short = np.linalg.norm(step) <= 1e-8 * (1 + np.linalg.norm(theta))
        if short and g @ step <= rounding:
            return theta - step

        # Whole steps can overshoot for ever, so halve this one until f falls enough.
        while f(theta - step) > value - g @ step / 4 + rounding:
            step = step / 2
        theta = theta - step
    raise ValueError("line 6 did not converge: lam is too small for these embeddings")


def descend(
    gradient: Callable[[Array], Array], theta: Array, steps: int, rate: float, *, adam: bool
) -> Array:
    """B.4's fixed budget of steps. The paper names no optimiser: plain descent, or Adam."""
    m = np.zeros_like(theta)  # Adam's running means of g and of g²
    v = np.zeros_like(theta)
    for k in range(1, steps + 1):
        g = gradient(theta)
        if adam:
            m = 0.9 * m + 0.1 * g
            v = 0.999 * v + 0.001 * g**2
            m_hat = m / (1 - 0.9**k)
            v_hat = v / (1 - 0.999**k)
            direction = m_hat / (np.sqrt(v_hat) + 1e-8)
        else:
            direction = g
        theta = theta - rate * direction
    return _array("the result of line 6 (is the rate too high?)", theta, len(theta))


def _solve(V: Array, b: Array) -> Array:
    """V⁻¹b, without forming the inverse."""
    R = _cholesky(V)
    x: Array = cho_solve((R, False), b)  # False: R is upper triangular
    return x


# ---- Input checks ------------------------------------------------------------------------------


def _array(name: str, value: ArrayLike, *shape: int | None) -> Array:
    """A finite float64 copy with this shape; None stands for any size but 0."""
    wanted = "a number"
    if shape:
        wanted = f"an array of shape {shape}".replace("None", "any")
    try:
        x = np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be {wanted}, not {value!r:.60}") from None
    if not _fits(x, shape):
        raise ValueError(f"{name} must be {wanted}, but has shape {x.shape}")
    if not (np.abs(x) <= 1e100).all():  # false for NaN; below the bound, no product overflows
        raise ValueError(f"{name} must be finite and at most 1e100 in size")
    return x


def _fits(x: Array, shape: tuple[int | None, ...]) -> bool:
    if x.size == 0 or x.ndim != len(shape):
        return False
    return all(size in (None, x.shape[axis]) for axis, size in enumerate(shape))


def _total(name: str, parts: Sequence[Array], *shape: int) -> Array:
    """The sum of one field of the uploads."""
    if not parts:
        raise ValueError("the server needs at least one upload")
    total = np.zeros(shape)
    for part in parts:
        total += _array(name, part, *shape)
    return total


def _cholesky(V: Array) -> Array:
    """The upper triangular R with RᵀR = V."""
    try:
        return cholesky(V)
    except np.linalg.LinAlgError:
        cause = "lam is too small, or W_sync is not a sum of outer products"
        raise ValueError(f"V is not positive definite: {cause}") from None


def _positive(name: str, value: float, *, or_zero: bool = False) -> float:
    x = float(_array(name, value))
    if or_zero and x < 0:
        raise ValueError(f"{name} must be zero or positive, not {value}")
    if not or_zero and x <= 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return x


def _integer(name: str, value: int, low: int, high: float = np.inf) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if whole and low <= value <= high:
        return int(value)
    if high == np.inf:
        raise ValueError(f"{name} must be a whole number of at least {low}, not {value!r}")
    raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def _choice(name: str, value: str, options: object) -> str:
    """`options` is a Literal type."""
    allowed = get_args(options)
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
    return value


def _duel(pair: tuple[int, int], omega: float, n: int) -> tuple[int, int]:
    """The two rows of a duel in a pool of n prompts."""
    if np.shape(pair) != (2,):
        raise ValueError(f"a duel needs a pair of rows, not {pair!r}")
    if float(_array("the outcome", omega)) not in (0, 1):
        raise ValueError(f"the outcome must be 1 (the first prompt won) or 0, not {omega}")
    p1 = _integer("the row", pair[0], 0, n - 1)
    p2 = _integer("the row", pair[1], 0, n - 1)
    return p1, p2


def _fraction(name: str, value: float) -> float:
    x = _positive(name, value)
    if x >= 1:
        raise ValueError(f"{name} must be below 1, not {value}")
    return x


def _threshold(D: float) -> float:
    if D in (np.inf, -np.inf):
        return D
    return float(_array("the threshold D", D))


def _distinct_agents(active: Sequence[int], N: int) -> None:
    distinct = {_integer("an active agent", a, 0, N - 1) for a in active}
    if len(distinct) < len(active):
        raise ValueError(f"an agent can play only once in a round, but active is {active}")


# ---- Packaging ---------------------------------------------------------------------------------

__version__ = "0.1.0"

# This file is also the package: `fedpob.llm` and the rest are found in these two folders.
_HERE = os.path.dirname(os.path.abspath(__file__))
__path__ = [_HERE, os.path.join(_HERE, "src", "fedpob")]
