"""Features on which a team agrees without showing its prompts.

A prompt has two views: its embedding, and its hashed words. Each agent surveys its own pool, the
surveys are added up, and every agent projects its pool on the main directions of that sum:

    features = [Features.of(arms, texts, seed=0, rank=48) for arms, texts in pools]
    total = add_surveys([f.survey() for f in features])
    phi = features[0].project(total)
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from fedpob import Array
from fedpob._base import streams
from fedpob._base.checks import check_array, check_integer

RANK = 48  # the default number of features from each view
BUCKETS = 1024  # words and word pairs are hashed into this many columns
_TOKEN = re.compile(r"[^\W\u3040-\u9fff]+|[^ ]")  # a word, a mark, or a Chinese or Japanese sign


class Survey(NamedTuple):
    """Sums over a pool, whose size does not depend on the pool."""

    moments: Array  # 2 × 2: (count, Σ ‖v‖²) for each view v
    sketch: Array  # (d + BUCKETS) × (1 + rank): Σ v (1, vᵀΩ), one view above the other


def add_surveys(surveys: Sequence[Survey]) -> Survey:
    moments = sum(survey.moments for survey in surveys)
    sketch = sum(survey.sketch for survey in surveys)
    return Survey(np.asarray(moments), np.asarray(sketch))


class _View(NamedTuple):
    V: Any  # a row for each prompt, dense or sparse
    rows: slice  # where the view is in the sketch
    Omega: Array  # random, and the same for all agents


@dataclass(frozen=True)
class Features:
    """One agent's pool. It holds only arrays and numbers, so that it is easy to checkpoint."""

    u: Array  # the embeddings
    grams: NDArray[np.int64]  # the hashes of all texts, end to end
    ends: NDArray[np.int64]  # 0, and then where each text's hashes end
    seed: int
    rank: int

    @classmethod
    def of(
        cls, arms: ArrayLike, texts: Sequence[str] | None, *, seed: int = 0, rank: int = RANK
    ) -> "Features":
        """Row p of `arms` embeds `texts[p]`. All agents must use one `seed` and `rank`."""
        u = check_array("arms", arms, None, None)
        seed = check_integer("seed", seed, 0)
        rank = check_integer("rank", rank, 1, BUCKETS)
        if texts is None:
            texts = []
        strings = not isinstance(texts, str) and all(isinstance(text, str) for text in texts)
        if not strings or len(texts) not in (0, len(u)):
            raise ValueError(f"texts must be {len(u)} strings, one for each row of arms, or none")

        hashes = [_hashes(text) for text in texts]
        grams = np.concatenate([np.zeros(0, np.int64), *hashes])
        ends = np.cumsum([0, *map(len, hashes)])
        return cls(u, grams, ends, seed, rank)

    def survey(self) -> Survey:
        moments = np.zeros((2, 2))
        sketch = np.zeros((self.u.shape[1] + BUCKETS, 1 + self.rank))
        for i, (V, rows, Omega) in enumerate(self._views()):
            count = V.shape[0]
            moments[i] = count, (V * V).sum()
            sketch[rows] = V.T @ np.column_stack([np.ones(count), V @ Omega])
        return Survey(moments, sketch)

    def project(self, survey: Survey) -> Array:
        """`rank` features from each view: centred, of variance ½, along its main directions."""
        phi = np.zeros((len(self.u), 2 * self.rank))
        for i, (V, rows, Omega) in enumerate(self._views()):
            count, squares = survey.moments[i]
            if count == 0 or V.shape[0] == 0:  # there are no texts
                continue
            centre = survey.sketch[rows, 0] / count
            covariance_Omega = survey.sketch[rows, 1:] / count - np.outer(centre, centre @ Omega)
            basis = np.linalg.qr(covariance_Omega)[0]
            Z = (V @ basis - centre @ basis) / spread(squares / count, centre @ centre)
            phi[:, i * self.rank : (i + 1) * self.rank] = self._curved(Z) / np.sqrt(2)
        return phi

    def _views(self) -> list[_View]:
        d = self.u.shape[1]
        rng = np.random.default_rng([self.seed, streams.SHARED])
        Omega = rng.random((d + BUCKETS, self.rank)) - 0.5
        embeddings = _View(self.u, slice(None, d), Omega[:d])
        words = _View(self._words(), slice(d, None), Omega[d:])
        return [embeddings, words]

    def _words(self) -> Any:
        """A sparse row for each text. A hash's low bits give its column, and the next its sign."""
        sizes = np.diff(self.ends)
        signs = np.where(self.grams & BUCKETS, 1, -1)
        values = signs / np.repeat(np.sqrt(sizes), sizes)
        columns = self.grams % BUCKETS
        return csr_array((values, columns, self.ends.copy()), (len(sizes), BUCKETS))

    def _curved(self, Z: Array) -> Array:
        """A plane in few dimensions fits little, so spare columns get random Fourier features."""
        spare = self.rank - Z.shape[1]
        if spare == 0:
            return Z
        rng = np.random.default_rng([self.seed, streams.FOURIER])
        frequencies = rng.normal(0, 2, (Z.shape[1], spare))
        phases = rng.uniform(0, 2 * np.pi, spare)
        waves = np.cos(Z @ frequencies + phases)
        return np.hstack([Z / 2, waves * np.sqrt(2 / spare)])


def layout_cues(texts: Sequence[str] | None, n: int) -> Array:
    """For each of n prompts: whether it has several lines, and whether it ends with a colon."""
    cues = np.zeros((n, 2))
    if texts is not None:
        for p, text in enumerate(texts):
            cues[p, 0] = "\n" in text.strip()
            cues[p, 1] = text.rstrip().endswith(":")
    return cues


def spread(mean_square: float, square_of_mean: float) -> float:
    """The standard deviation; if it is only rounding error, a divisor that keeps it small."""
    variance = mean_square - square_of_mean
    if variance > 1e-12 * mean_square:
        return float(np.sqrt(variance))
    if mean_square == 0:
        return 1.0
    return float(np.sqrt(mean_square))


@lru_cache(maxsize=2048)
def _hashes(text: str) -> NDArray[np.int64]:
    """Hashes of a text's words and word pairs, with its start and end. Case and marks count."""
    tokens = ["", *_TOKEN.findall(text), ""]
    words = [token.encode(errors="replace") + b" " for token in tokens]
    singles = [crc32(word) for word in words]
    pairs = [crc32(word, before) for before, word in zip(singles, words[1:], strict=False)]
    return np.array(sorted({*singles, *pairs}), np.int64)
