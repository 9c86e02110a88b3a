"""FedPOB-plus and FedPOB-Pref-plus: less regret than the paper's methods, still from sums alone.

Each agent fits one Bayesian linear model on features φ that the whole team shares. Read
`Agent.select` first. _features.py makes φ, _sums.py exchanges the model's statistics, and
docs/plus.md says what each ingredient is worth. A call that raises leaves the state as it was.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack
from scipy.special import log_ndtr

from fedpob import Array, argmax
from fedpob._base import streams
from fedpob._base.checks import check_array, check_duel, check_integer, check_positive
from fedpob.methods import Method, Setup, Team
from fedpob.plus._features import RANK, spread
from fedpob.plus._sums import JITTER, LAYOUT, Contributor, Server, Sums

__all__ = ["METHODS", "Agent", "PrefAgent", "Server", "Sums"]

_NOISE = 0.1


class _Improver(Contributor):
    """How both agents rank prompts: by expected improvement."""

    def _draw(self, t: int) -> Array:
        """One standard normal number for each prompt: this agent's own, and fixed by the round."""
        key = [self.seed, streams.AGENT, self.index, check_integer("t", t, 1)]
        return np.random.default_rng(key).standard_normal(len(self.phi))

    def _index(self, gain: Array, sd: Array, z: Array) -> Array:
        """log E max(0, N(gain, sd²)). All agents but the first jitter sd, and so spread out."""
        sd = np.maximum(sd, 1e-6)
        if self.index > 0:
            sd = sd * np.exp(np.clip(self.jitter * z, -20, 20))
        u = np.maximum(gain / sd, -1e3)
        return np.asarray(np.log(sd * (u + _mills(u))) + log_ndtr(u))


class Agent(_Improver):
    """Score feedback. Row p of `arms` embeds `texts[p]`; the texts are optional.

    All agents share `seed` and `rank`, and each has its own `index`, counted from 0. For the
    other settings see `METHODS`.
    """

    def __init__(
        self,
        arms: ArrayLike,
        texts: Sequence[str] | None = None,
        *,
        noise: float = _NOISE,
        repeats: bool = False,
        **common: Any,
    ) -> None:
        self.noise = check_positive("noise", noise)
        self.repeats = repeats
        self.scores = np.zeros(0)
        self.origin = 0.0  # sums of y = score - origin keep their digits
        super().__init__(arms, texts, **common)

    def select(self, t: int) -> int:
        """The unplayed prompt expected to improve most on this agent's own best.

        Measured against its own best, a good prompt that another agent found is worth playing.
        """
        z = self._draw(t)
        mean, sd = self.posterior()
        played = self.X[:, 0]
        if len(played) == 0:
            return argmax(mean + 0.2 * z)
        index = self._index(mean - mean[played].max(), sd, z)
        if not self.repeats and len(set(played)) < len(index):
            index[played] = -np.inf
        return argmax(index)

    def posterior(self) -> tuple[Array, Array]:
        """The mean and standard deviation of every prompt's standardised score."""
        W_new, b_new = self.unsent()
        W = W_new + self.W_sync
        b = b_new + self.b_sync
        squares = self._new_squares() + self.squares_sync

        # Standardise the scores. Feature 0 is the constant 1, so it counts them and sums them.
        count = max(W[0, 0], 1)
        centre = b[0] / count
        b = (b - centre * W[0]) / spread(squares[0] / count, centre**2)

        R = _root(W / self.noise, 1.0)
        theta = R @ ((b / self.noise + self.theta0) @ R)
        return self.phi @ theta, _norms(self.phi @ R)

    def observe(self, t: int, p: int, s: float) -> None:
        t = check_integer("t", t, 1)
        p = check_integer("the row", p, 0, len(self.phi) - 1)
        s = float(check_array("the score", s))

        if not self.agreed and len(self.scores) == 0:
            self.origin = s
        self.scores = np.append(self.scores, s)
        self.remember(t, (p, p), (1, s - self.origin))

    def upload(self) -> Sums:
        if not self.agreed:
            return super().upload()
        squares = self._new_squares()
        return super().upload()._replace(squares=squares)

    def _features(self, X: Any) -> Array:
        return np.asarray(self.phi[X[:, 0]])

    def _survey(self) -> tuple[Array, Array]:
        moments, sketch = super()._survey()
        moments[2] = len(self.scores), self.scores.sum()
        return moments, sketch

    def _project(self, moments: Array, sketch: Array) -> None:
        super()._project(moments, sketch)
        count, total = moments[2]
        self.origin = float(total / max(count, 1))
        self.sites[:, 1] = self.scores - self.origin

    def _new_squares(self) -> Array:
        y = (self.sites - self.sent)[:, 1]
        return np.array([np.sum(y**2)])


class PrefAgent(_Improver):
    """Preference feedback; the arguments are `Agent`'s, without `noise` and `repeats`.

    Prompt p beats q with probability Φ((φ_p - φ_q)ᵀθ), and θ ~ N(Aθ₀, A²I). Expectation
    propagation stands a Gaussian observation (a site) in for each duel, so duels add up as scores
    do. The amplitude A is learned, in place of being told how decisive the judge is.
    """

    amplitude = 0.3  # A before any duel

    def select(self, t: int) -> tuple[int, int]:
        """The leader, and the prompt expected to improve most on it."""
        z = self._draw(t)
        theta, R = self._fit()
        mean = self.phi @ theta
        p = argmax(mean)
        if len(self.X) == 0:
            p = argmax(mean + 0.2 * self.amplitude * z)
        sd = _norms((self.phi - self.phi[p]) @ R)
        index = self._index(mean - mean[p], sd, z)
        index[p] = -np.inf
        return p, argmax(index)

    def recommend(self) -> int:
        """The prompt with the highest posterior mean."""
        theta, _ = self._fit()
        return argmax(self.phi @ theta)

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        """ω is 1 if the first prompt of the pair won, and 0 if it lost."""
        t = check_integer("t", t, 1)
        p, q = check_duel(pair, omega, len(self.phi))

        theta, R = self._fit()
        winner_and_loser = (p, q) if omega else (q, p)
        self.remember(t, winner_and_loser, (0, 0))
        self._refine(theta, R)
        self._rescale(theta, R)

    def _features(self, X: Any) -> Array:
        return np.asarray(self.phi[X[:, 0]] - self.phi[X[:, 1]])

    def _fit(self) -> tuple[Array, Array]:
        """The posterior mean of θ, and R such that RRᵀ is its covariance."""
        W, b = self.unsent()
        R = _root(W + self.W_sync, self.amplitude**-2)
        theta = R @ ((b + self.b_sync + self.theta0 / self.amplitude) @ R)
        return theta, R

    def _refine(self, theta: Array, R: Array) -> None:
        """One sweep over its own duels (Rasmussen and Williams 2006, section 3.6)."""
        x = self._features(self.X)
        tau, nu = self.sites.T

        # The mean m and variance v of the belief about each duel, without that duel.
        v = _norms(x @ R) ** 2
        rest = np.maximum(1 - tau * v, 1e-3)
        m = (x @ theta - v * nu) / rest
        v = v / rest

        # The site that moves this belief as the duel itself would.
        u = np.clip(m / np.sqrt(1 + v), -30, 30)
        slope = _mills(u) / np.sqrt(1 + v)
        bend = slope * (slope + u / np.sqrt(1 + v))
        sites = np.column_stack([bend, slope + bend * m]) / (1 - bend * v)[:, None]
        sites[:-1] = 0.7 * sites[:-1] + 0.3 * self.sites[:-1]  # damped, as all agents move at once
        self.sites = sites

    def _rescale(self, theta: Array, R: Array) -> None:
        """MacKay's evidence update of A, with the first guess counted as one observation."""
        A = self.amplitude
        determined = max(len(theta) - np.sum(R**2) / A**2, 0)
        size = np.sum((theta - A * self.theta0) ** 2) + PrefAgent.amplitude**2
        self.amplitude = float(np.clip(np.sqrt(size / (determined + 1)), 0.02, 20))


def _root(W: Array, ridge: float) -> Array:
    """R such that RRᵀ = (W + ridge I)⁻¹."""
    factor, failed = lapack.dpotrf(W + ridge * np.eye(len(W)))
    if failed:  # a lost upload, or rounding, can leave W with a negative direction
        values, vectors = np.linalg.eigh(W)
        return np.asarray(vectors / np.sqrt(np.maximum(values, 0) + ridge))
    return np.asarray(lapack.dtrtri(factor)[0])


def _norms(X: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", X, X)))


def _mills(u: Array) -> Array:
    """The normal density over the normal distribution function."""
    return np.asarray(np.exp(-(u**2) / 2 - log_ndtr(u)) / np.sqrt(2 * np.pi))


_Rank = Annotated[int, "features kept from the embeddings, and as many from the texts"]
_Jitter = Annotated[float, "how far agents spread out: the noise on the log of each uncertainty"]
_Layout = Annotated[float, "prior worth of several lines, and of a final colon, in score spreads"]
_Period = Annotated[int, "after the first exchange, rounds from one to the next"]


def _team(agent: type[Agent] | type[PrefAgent], setup: Setup, **settings: Any) -> Team:
    agents = []
    for a, arms in enumerate(setup.arms):
        texts = setup.prompts[a] if setup.prompts else None
        agents.append(agent(arms, texts, seed=setup.seed, index=a, **settings))
    return Team(agents, Server(setup.d, rank=settings["rank"]))


def _build(
    setup: Setup,
    *,
    rank: _Rank = RANK,
    jitter: _Jitter = JITTER,
    layout: _Layout = LAYOUT,
    period: _Period = 1,
    noise: Annotated[float, "the variance of a standardised score about the model"] = _NOISE,
    repeats: Annotated[bool, "a prompt may be played again"] = False,
) -> Team:
    common = {"rank": rank, "jitter": jitter, "layout": layout, "period": period}
    return _team(Agent, setup, noise=noise, repeats=repeats, **common)


def _build_pref(
    setup: Setup,
    *,
    rank: _Rank = RANK,
    jitter: _Jitter = JITTER,
    layout: _Layout = LAYOUT,
    period: _Period = 1,
) -> Team:
    return _team(PrefAgent, setup, rank=rank, jitter=jitter, layout=layout, period=period)


METHODS = {"fedpob-plus": Method("row", _build), "fedpob-pref-plus": Method("pair", _build_pref)}
