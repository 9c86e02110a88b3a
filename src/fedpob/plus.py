"""FedPOB-plus and FedPOB-Pref-plus: less regret than the paper's methods, still from sums alone.

The first exchange sums a survey of the pools, from which every agent derives the same features φ.
Later exchanges sum the statistics of one Bayesian linear model on φ. Read `Agent.select` first;
docs/plus.md says what each ingredient is worth. A call that raises leaves the state as it was.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import lapack
from scipy.sparse import csr_array
from scipy.special import log_ndtr

from fedpob import Array, argmax
from fedpob._checks import check_array, check_duel, check_integer, check_positive
from fedpob.methods import Method, Setup, Team

_RANK, _JITTER, _LAYOUT, _NOISE = 48, 0.3, 0.3, 0.1  # the settings' defaults
_BUCKETS = 1024  # words and word pairs are hashed into this many columns
_TOKEN = re.compile(r"[^\W\u3040-\u9fff]+|[^ ]")  # a word, a mark, or a Chinese or Japanese sign
_FIXED = 3  # φ starts with an intercept and two layout features


class Sums(NamedTuple):
    """The only message. An upload is what one agent adds; a broadcast is the total so far.

    The survey (`moments` and `sketch`) is empty once the agents have their features.
    """

    W: Array  # Σ τ x xᵀ over observations of features x, with precision τ and value y
    b: Array  # Σ τ x y
    squares: Array  # Σ y², for scores
    moments: Array  # (count, Σ ‖v‖²) for each of the two views v of a prompt; (count, Σ score)
    sketch: Array  # Σ v (1, vᵀΩ) for a public random Ω, one view above the other


class Server:
    """Adds up uploads, for either method. It keeps the first survey, for agents that join late."""

    def __init__(self, d: int, *, rank: int = _RANK) -> None:
        self.d, self.rank = check_integer("d", d, 1), check_integer("rank", rank, 1, _BUCKETS)
        m = _FIXED + 2 * self.rank
        self.W, self.b, self.squares = np.zeros((m, m)), np.zeros(m), np.zeros(1)
        self.moments, self.sketch = np.zeros(0), np.zeros(0)

    def aggregate(self, uploads: Sequence[Sums]) -> Sums:
        if not uploads:
            raise ValueError("the server needs at least one upload")
        uploads = [_checked(message, self.d, self.rank) for message in uploads]
        for message in uploads:
            self.W, self.b = self.W + message.W, self.b + message.b
            self.squares = self.squares + message.squares
        surveys = [message for message in uploads if message.sketch.size]
        if surveys and not self.sketch.size:
            self.moments = np.asarray(sum(message.moments for message in surveys))
            self.sketch = np.asarray(sum(message.sketch for message in surveys))
        survey = (self.moments, self.sketch) if surveys else (np.zeros(0), np.zeros(0))
        return Sums(*(x.copy() for x in (self.W, self.b, self.squares, *survey)))


class _Member:
    """What both agents share: the features, and the exchange of sums."""

    def __init__(
        self,
        arms: ArrayLike,
        texts: Sequence[str] | None = None,
        *,
        seed: int = 0,
        index: int = 0,
        rank: int = _RANK,
        jitter: float = _JITTER,
        layout: float = _LAYOUT,
        period: int = 1,
    ) -> None:
        self.u = check_array("arms", arms, None, None)
        n, self.d = self.u.shape
        self.seed, self.index = check_integer("seed", seed, 0), check_integer("index", index, 0)
        self.rank, self.period = (
            check_integer("rank", rank, 1, _BUCKETS),
            check_integer("period", period, 1),
        )
        self.jitter = check_positive("jitter", jitter, or_zero=True)
        texts = [] if texts is None else texts
        strings = not isinstance(texts, str) and all(isinstance(text, str) for text in texts)
        if not strings or len(texts) not in (0, n):
            raise ValueError(f"texts must be {n} strings, one for each row of arms, or none")
        grams = [_grams(text) for text in texts]
        self.grams = np.concatenate([np.zeros(0, np.int64), *grams])
        self.ends = np.cumsum([0, *map(len, grams)])

        m = _FIXED + 2 * self.rank
        self.phi, self.theta0 = np.zeros((n, m)), np.zeros(m)  # the prior is θ ~ N(θ₀, I)
        self.phi[:, 0], self.theta0[1:_FIXED] = 1, 1
        cues = [("\n" in text.strip(), text.rstrip().endswith(":")) for text in texts]
        self.phi[: len(texts), 1:_FIXED] = np.reshape(cues, (-1, 2))
        self.phi[:, 1:_FIXED] *= check_positive("layout", layout, or_zero=True)
        self.W_sync, self.b_sync, self.squares_sync = np.zeros((m, m)), np.zeros(m), np.zeros(1)
        self.X = np.zeros((0, 2), dtype=np.int64)  # each observation's row, or winner and loser
        self.sites, self.sent = np.zeros((2, 0, 2))  # its (τ, τy): now, and as last uploaded
        self.agreed = self.request = False
        self._project(*self._survey())  # until the first exchange, its own pool is all it knows

    def _views(self) -> list[tuple[slice, Any, Array]]:
        """The embeddings and the hashed texts: their rows in the sketch, themselves, and Ω."""
        sizes = np.diff(self.ends)
        signs = np.where(self.grams & _BUCKETS, 1, -1) / np.repeat(np.sqrt(sizes), sizes)
        words = csr_array((signs, self.grams % _BUCKETS, self.ends.copy()), (len(sizes), _BUCKETS))
        Omega = np.random.default_rng([self.seed, 1]).random((self.d + _BUCKETS, self.rank)) - 0.5
        top, bottom = slice(self.d), slice(self.d, None)
        return [(top, self.u, Omega[top]), (bottom, words, Omega[bottom])]

    def _survey(self) -> tuple[Array, Array]:
        moments, sketch = np.zeros((3, 2)), np.zeros((self.d + _BUCKETS, 1 + self.rank))
        for i, (rows, V, Omega) in enumerate(self._views()):
            moments[i] = V.shape[0], (V * V).sum()
            sketch[rows] = V.T @ np.column_stack([np.ones(V.shape[0]), V @ Omega])
        return moments, sketch

    def _project(self, moments: Array, sketch: Array) -> None:
        """φ: each view centred, scaled to variance ½, and reduced to its main directions."""
        self.phi[:, _FIXED:] = 0
        for i, (rows, V, Omega) in enumerate(self._views()):
            count, squares = moments[i]
            if count and V.shape[0]:
                centre = sketch[rows, 0] / count
                basis = np.linalg.qr(sketch[rows, 1:] / count - np.outer(centre, centre @ Omega))[0]
                Z = (V @ basis - centre @ basis) / _spread(squares / count, centre @ centre)
                start = _FIXED + i * self.rank
                self.phi[:, start : start + self.rank] = self._curved(Z) / np.sqrt(2)

    def _curved(self, Z: Array) -> Array:
        """A plane in few dimensions fits little, so spare columns get random Fourier features."""
        spare = self.rank - Z.shape[1]
        if not spare:
            return Z
        rng = np.random.default_rng([self.seed, 6])
        angles = Z @ rng.normal(0, 2, (Z.shape[1], spare)) + rng.uniform(0, 2 * np.pi, spare)
        return np.hstack([Z / 2, np.cos(angles) * np.sqrt(2 / spare)])

    def _features(self, X: Any) -> Array:
        raise NotImplementedError

    def _news(self) -> tuple[Array, Array]:
        """What this agent's observations add to W and b, beyond what it has uploaded."""
        change = self.sites - self.sent
        new = change.any(axis=1)
        x, (tau, nu) = self._features(self.X[new]), change[new].T
        return (x.T * tau) @ x, x.T @ nu

    def _record(self, t: int, rows: tuple[int, int], site: tuple[float, float]) -> None:
        self.X, self.sites = np.vstack([self.X, rows]), np.vstack([self.sites, site])
        self.sent = np.vstack([self.sent, (0, 0)])
        self.request = not self.agreed or t % self.period == 0

    def _draw(self, t: int) -> Array:
        """One standard normal number for each prompt: this agent's own, and fixed by the round."""
        key = [self.seed, 2, self.index, check_integer("t", t, 1)]
        return np.random.default_rng(key).standard_normal(len(self.phi))

    def _index(self, gain: Array, sd: Array, z: Array) -> Array:
        """log E max(0, N(gain, sd²)). All agents but the first jitter sd, and so spread out."""
        sd = np.maximum(sd, 1e-6) * np.exp(np.clip(self.jitter * z * (self.index > 0), -20, 20))
        u = np.maximum(gain / sd, -1e3)
        return np.asarray(np.log(sd * (u + _mills(u))) + log_ndtr(u))

    def wants_sync(self) -> bool:
        return self.request

    def upload(self) -> Sums:
        if not self.agreed:  # its observations wait until the features are common
            zeros = np.zeros_like(self.W_sync), np.zeros_like(self.b_sync), np.zeros(1)
            return Sums(*zeros, *self._survey())
        message = Sums(*self._news(), np.zeros(1), np.zeros(0), np.zeros(0))
        self.sent = self.sites.copy()
        return message

    def download(self, t: int, message: Sums) -> None:
        check_integer("t", t, 1)
        message = _checked(message, self.d, self.rank)
        if message.sketch.size and not self.agreed:
            self._project(message.moments, message.sketch)
            self.agreed = True
            self.u, self.grams, self.ends = self.u[:0].copy(), np.zeros(0, int), np.zeros(1, int)
        if self.agreed:  # otherwise it missed the survey, and its next upload asks for it again
            self.W_sync, self.b_sync, self.squares_sync = (x.copy() for x in message[:3])
        self.request = False


class Agent(_Member):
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
        self.noise, self.repeats = check_positive("noise", noise), repeats
        self.scores, self.origin = np.zeros(0), 0.0  # sums of y = score - origin keep their digits
        super().__init__(arms, texts, **common)

    def _features(self, X: Any) -> Array:
        return np.asarray(self.phi[X[:, 0]])

    def _survey(self) -> tuple[Array, Array]:
        moments, sketch = super()._survey()
        moments[2] = len(self.scores), self.scores.sum()
        return moments, sketch

    def _project(self, moments: Array, sketch: Array) -> None:
        super()._project(moments, sketch)
        self.origin = float(moments[2, 1] / max(moments[2, 0], 1))
        self.sites[:, 1] = self.scores - self.origin

    def _new_squares(self) -> Array:
        return np.array([np.sum((self.sites - self.sent)[:, 1] ** 2)])

    def posterior(self) -> tuple[Array, Array]:
        """The mean and standard deviation of every prompt's standardised score."""
        W, b = self._news()
        W, b, squares = W + self.W_sync, b + self.b_sync, self._new_squares() + self.squares_sync
        count = max(W[0, 0], 1)  # feature 0 is the constant 1
        centre = b[0] / count
        b = (b - centre * W[0]) / _spread(squares[0] / count, centre**2)
        R = _root(W / self.noise, 1.0)
        theta = R @ ((b / self.noise + self.theta0) @ R)
        return self.phi @ theta, _norms(self.phi @ R)

    def select(self, t: int) -> int:
        """The unplayed prompt expected to improve most on this agent's own best.

        Measured against its own best, a good prompt that another agent found is worth playing.
        """
        z, (mean, sd), played = self._draw(t), self.posterior(), self.X[:, 0]
        if not len(played):
            return argmax(mean + 0.2 * z)
        index = self._index(mean - mean[played].max(), sd, z)
        if not self.repeats and len(set(played)) < len(index):
            index[played] = -np.inf
        return argmax(index)

    def observe(self, t: int, p: int, s: float) -> None:
        t, p = check_integer("t", t, 1), check_integer("the row", p, 0, len(self.phi) - 1)
        s = float(check_array("the score", s))
        if not self.agreed and not len(self.scores):
            self.origin = s
        self.scores = np.append(self.scores, s)
        self._record(t, (p, p), (1, s - self.origin))

    def upload(self) -> Sums:
        squares = self._new_squares() if self.agreed else np.zeros(1)
        return super().upload()._replace(squares=squares)


class PrefAgent(_Member):
    """Preference feedback; the arguments are `Agent`'s, without `noise` and `repeats`.

    Prompt p beats q with probability Φ((φ_p - φ_q)ᵀθ), and θ ~ N(Aθ₀, A²I). Expectation
    propagation stands a Gaussian observation (a site) in for each duel, so duels add up as scores
    do. The amplitude A is learned, in place of being told how decisive the judge is.
    """

    amplitude = 0.3  # A before any duel

    def _features(self, X: Any) -> Array:
        return np.asarray(self.phi[X[:, 0]] - self.phi[X[:, 1]])

    def _fit(self) -> tuple[Array, Array]:
        """The posterior mean of θ, and R such that RRᵀ is its covariance."""
        W, b = self._news()
        R = _root(W + self.W_sync, self.amplitude**-2)
        return R @ ((b + self.b_sync + self.theta0 / self.amplitude) @ R), R

    def recommend(self) -> int:
        """The prompt with the highest posterior mean."""
        return argmax(self.phi @ self._fit()[0])

    def select(self, t: int) -> tuple[int, int]:
        """The leader, and the prompt expected to improve most on it."""
        z, (theta, R) = self._draw(t), self._fit()
        mean = self.phi @ theta
        p = argmax(mean if len(self.X) else mean + 0.2 * self.amplitude * z)
        sd = _norms((self.phi - self.phi[p]) @ R)
        index = self._index(mean - mean[p], sd, z)
        index[p] = -np.inf
        return p, argmax(index)

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        """ω is 1 if the first prompt of the pair won, and 0 if it lost."""
        t, (p, q) = check_integer("t", t, 1), check_duel(pair, omega, len(self.phi))
        theta, R = self._fit()
        self._record(t, (p, q) if omega else (q, p), (0, 0))
        self._refine(theta, R)
        self._rescale(theta, R)

    def _refine(self, theta: Array, R: Array) -> None:
        """One sweep over its own duels (Rasmussen and Williams 2006, section 3.6)."""
        x, (tau, nu) = self._features(self.X), self.sites.T
        m, v = x @ theta, _norms(x @ R) ** 2
        rest = np.maximum(1 - tau * v, 1e-3)
        m, v = (m - v * nu) / rest, v / rest  # the belief about a duel, without that duel
        u = np.clip(m / np.sqrt(1 + v), -30, 30)
        slope = _mills(u) / np.sqrt(1 + v)
        bend = slope * (slope + u / np.sqrt(1 + v))
        sites = np.column_stack([bend, slope + bend * m]) / (1 - bend * v)[:, None]
        sites[:-1] = 0.7 * sites[:-1] + 0.3 * self.sites[:-1]  # damped, as all agents move at once
        self.sites = sites

    def _rescale(self, theta: Array, R: Array) -> None:
        """MacKay's evidence update of A, with the first guess counted as one observation."""
        A = self.amplitude
        determined = len(theta) - np.sum(R**2) / A**2
        size = np.sum((theta - A * self.theta0) ** 2) + PrefAgent.amplitude**2
        self.amplitude = float(np.clip(np.sqrt(size / (max(determined, 0) + 1)), 0.02, 20))


@lru_cache(maxsize=2048)
def _grams(text: str) -> NDArray[np.int64]:
    """Hashes of a text's words and word pairs, with its start and end. Case and marks count."""
    words = [word.encode(errors="replace") + b" " for word in ("", *_TOKEN.findall(text), "")]
    singles = list(map(crc32, words))
    return np.array(sorted({*singles, *map(crc32, words[1:], singles)}), np.int64)


def _spread(mean_square: float, square_of_mean: float) -> float:
    """The standard deviation; if it is only rounding error, a divisor that keeps it small."""
    variance = mean_square - square_of_mean
    return float(np.sqrt(variance if variance > 1e-12 * mean_square else mean_square)) or 1.0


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


def _checked(message: Sums, d: int, rank: int) -> Sums:
    if len(message) != len(Sums._fields):
        raise ValueError(f"a message must hold {', '.join(Sums._fields)}")
    m, message = _FIXED + 2 * rank, Sums(*map(np.asarray, message))
    survey = [(3, 2), (d + _BUCKETS, 1 + rank)] if message.sketch.size else [(0,), (0,)]
    for name, x, shape in zip(Sums._fields, message, [(m, m), (m,), (1,), *survey], strict=True):
        if x.shape != shape:
            raise ValueError(f"{name} must be an array of shape {shape}, but has shape {x.shape}")
        if x.dtype.kind not in "iuf" or not np.isfinite(x).all():
            raise ValueError(f"{name} must hold finite numbers")
    return message


_Rank = Annotated[int, "features kept from the embeddings, and as many from the texts"]
_Jitter = Annotated[float, "how far agents spread out: the noise on the log of each uncertainty"]
_Layout = Annotated[float, "prior worth of several lines, and of a final colon, in score spreads"]
_Period = Annotated[int, "after the first exchange, rounds from one to the next"]


def _team(agent: type[Agent] | type[PrefAgent], setup: Setup, **settings: Any) -> Team:
    texts = setup.prompts or [()] * len(setup.arms)
    pools = enumerate(zip(setup.arms, texts, strict=True))
    agents = [agent(*pool, seed=setup.seed, index=a, **settings) for a, pool in pools]
    return Team(agents, Server(setup.d, rank=settings["rank"]))


def _build(
    setup: Setup,
    *,
    rank: _Rank = _RANK,
    jitter: _Jitter = _JITTER,
    layout: _Layout = _LAYOUT,
    period: _Period = 1,
    noise: Annotated[float, "the variance of a standardised score about the model"] = _NOISE,
    repeats: Annotated[bool, "a prompt may be played again"] = False,
) -> Team:
    common = {"rank": rank, "jitter": jitter, "layout": layout, "period": period}
    return _team(Agent, setup, noise=noise, repeats=repeats, **common)


def _build_pref(
    setup: Setup,
    *,
    rank: _Rank = _RANK,
    jitter: _Jitter = _JITTER,
    layout: _Layout = _LAYOUT,
    period: _Period = 1,
) -> Team:
    return _team(PrefAgent, setup, rank=rank, jitter=jitter, layout=layout, period=period)


METHODS = {"fedpob-plus": Method("row", _build), "fedpob-pref-plus": Method("pair", _build_pref)}
