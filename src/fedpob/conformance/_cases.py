"""The cases: the sizes, settings, pools and feedback that each part is tried on.

A few plain cases are drawn from the seed. The others are the same for every seed, so that no catch
depends on it, and each takes some input to where real use takes it.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fedpob import Array

# ---- Pools: n embeddings of dimension d --------------------------------------------------------


def _unit(rng: Generator, n: int, d: int) -> Array:
    u = rng.normal(size=(n, d))
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    return u


def _mixed(rng: Generator, n: int, d: int) -> Array:
    """Lengths from 0.5 to 1.5, in numbers that are easy to read."""
    return np.round(_unit(rng, n, d) * rng.uniform(0.5, 1.5, (n, 1)), 2)


def _cone(rng: Generator, n: int, d: int) -> Array:
    """All point the same way, as real embeddings do. So all can have a negative value."""
    return np.round(1 / np.sqrt(d) + 0.4 * _unit(rng, n, d), 2)


def _repeated(rng: Generator, n: int, d: int) -> Array:
    """Some prompts have the same embedding, and one has the embedding 0."""
    u = _mixed(rng, n, d)
    u[n // 2 :] = u[: n - n // 2]
    u[0] = 0
    return u


def _close(rng: Generator, n: int, d: int) -> Array:
    """Three embeddings and their near copies, which a loose idea of a tie would confuse."""
    originals = _unit(rng, 3, d)[np.arange(n) % 3]
    return originals + 3e-7 * _unit(rng, n, d)


def _rising(rng: Generator, n: int, d: int) -> Array:
    """The last rows are the longest, and so the best. Code that stops early never sees them."""
    lengths = 0.5 + np.linspace(0, 1, n) ** 20
    return np.round(_unit(rng, n, d) * lengths[:, None], 4)


def _brink(rng: Generator, n: int, d: int) -> Array:
    """With λ = D = 1, line 8 passes or fails by 10⁻⁶ in round 2. n picks which, and the reading."""
    value = 1 + 1e-6 * (-1) ** n
    plays = 1 if n <= 2 else 2  # that line 8 sees under "stale", or under "fresh"
    return np.full((n, 1), np.sqrt(np.expm1(value / 2) / plays))


# ---- Feedback: n scores, losses or outcomes ----------------------------------------------------


def _shares(rng: Generator, n: int) -> Array:
    return rng.random(n).round(2)


def _grades(rng: Generator, n: int) -> Array:
    """Often exactly 0 or exactly 1, and often the same twice."""
    return np.array([0, 0, 0.5, 1, 1])[rng.integers(5, size=n)]


def _signed(rng: Generator, n: int) -> Array:
    return 2 * rng.normal(size=n)


def _costs(rng: Generator, n: int) -> Array:
    return -(1500 + 500 * rng.random(n)).round()


def _points(rng: Generator, n: int) -> Array:
    return (2000 * rng.random(n)).round()


def _specks(rng: Generator, n: int) -> Array:
    return 1e-4 * rng.random(n)


def _coins(rng: Generator, n: int) -> Array:
    return (rng.random(n) < 0.5).astype(int)


def _streaks(rng: Generator, n: int) -> Array:
    """One agent's first prompt always wins, and the next one's always loses."""
    return np.resize([1, 0], n)


# ---- The cases ---------------------------------------------------------------------------------


class Case(NamedTuple):
    pools: tuple[int, ...]  # the number of prompts of each agent; for FedOne, of tokens
    d: int  # for FedOne, the prompt's length
    rounds: int
    settings: dict[str, float]
    pool: Callable[[Generator, int, int], Array] = _mixed
    feedback: Callable[[Generator, int], Array] = _shares
    scale: float = 1.0  # of the embeddings, and of a server's uploads
    theta0: tuple[float, float] = (0.0, 1.0)  # mean and σ; a large θ₀ competes with the bonus
    twins: bool = False  # all agents have the same pool and feedback
    jolts: tuple[float, ...] = ()  # how far unseen agents move each round's broadcast
    slack: float = 1.0  # times the tolerance, where the numbers are ill-conditioned
    seeded: bool = False
    roles: str = "solo agent server loop"  # the parts that get this case


def _scores(
    pools: tuple[int, ...], d: int, rounds: int, lam: float, nu: float, D: float
) -> Case:
    return Case(pools, d, rounds, {"lam": float(lam), "nu": float(nu), "D": float(D)})


def _duels(
    pools: tuple[int, ...], d: int, rounds: int, lam: float, delta: float, kappa_mu: float
) -> Case:
    settings = {"lam": float(lam), "delta": delta, "kappa_mu": kappa_mu}
    return Case(pools, d, rounds, settings, feedback=_coins)
