"""The kinds of pools and of feedback that the cases are made of."""

import numpy as np
from numpy.random import Generator

from fedpob import Array

# ---- Pools: n embeddings of dimension d --------------------------------------------------------


def unit(rng: Generator, n: int, d: int) -> Array:
    u = rng.normal(size=(n, d))
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    return u


def mixed(rng: Generator, n: int, d: int) -> Array:
    """Lengths from 0.5 to 1.5, in numbers that are easy to read."""
    return np.round(unit(rng, n, d) * rng.uniform(0.5, 1.5, (n, 1)), 2)


def cone(rng: Generator, n: int, d: int) -> Array:
    """All point the same way, as real embeddings do. So all can have a negative value."""
    centre = np.full(d, d**-0.5)
    u: Array = np.round(centre + 0.4 * unit(rng, n, d), 2)
    return u


def repeated(rng: Generator, n: int, d: int) -> Array:
    """Some prompts have the same embedding, and one has the embedding 0."""
    u = mixed(rng, n, d)
    u[n // 2 :] = u[: n - n // 2]
    u[0] = 0
    return u


def axes(rng: Generator, n: int, d: int) -> Array:
    """Unit vectors along the axes: most entries are exactly 0, and many values tie."""
    return np.eye(d)[np.arange(n) % d]


def close(rng: Generator, n: int, d: int) -> Array:
    """Three embeddings and their near copies, which a loose idea of a tie would confuse."""
    originals = unit(rng, 3, d)[np.arange(n) % 3]
    return originals + 3e-7 * unit(rng, n, d)


def rising(rng: Generator, n: int, d: int) -> Array:
    """The last rows are the longest, and so the best. Code that stops early never sees them."""
    lengths = 0.5 + np.linspace(0, 1, n) ** 20
    return np.round(unit(rng, n, d) * lengths[:, None], 4)


def brink(rng: Generator, n: int, d: int) -> Array:
    """With λ = D = 1, line 8 passes or fails by 10⁻⁶ in round 2. n picks which, and the reading."""
    value = 1 + 1e-6 * (-1) ** n
    plays = 1 if n <= 2 else 2  # that line 8 sees under "stale", or under "fresh"
    return np.full((n, 1), np.sqrt(np.expm1(value / 2) / plays))


# ---- Feedback: n scores, losses or outcomes ----------------------------------------------------


def shares(rng: Generator, n: int) -> Array:
    """Accuracies, from 0 to 1."""
    return rng.random(n).round(2)


def grades(rng: Generator, n: int) -> Array:
    """Often exactly 0 or exactly 1, and often the same twice."""
    return np.array([0, 0, 0.5, 1, 1])[rng.integers(5, size=n)]


def signed(rng: Generator, n: int) -> Array:
    """Below 0 and above 1, with all their decimals."""
    return 2 * rng.normal(size=n)


def costs(rng: Generator, n: int) -> Array:
    return -(1500 + 500 * rng.random(n)).round()


def points(rng: Generator, n: int) -> Array:
    return (2000 * rng.random(n)).round()


def specks(rng: Generator, n: int) -> Array:
    return 1e-4 * rng.random(n)


def zeros(rng: Generator, n: int) -> Array:
    return np.zeros(n)


def coins(rng: Generator, n: int) -> Array:
    return (rng.random(n) < 0.5).astype(int)


def streaks(rng: Generator, n: int) -> Array:
    """One agent's first prompt always wins, and the next one's always loses."""
    return np.resize([1, 0], n)
