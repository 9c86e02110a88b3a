"""How good each finalist is, and how sure that is."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cholesky

from fedpob._base import streams
from fedpob._base.cells import Bought
from fedpob.race._belief import Belief

_DRAWS = 2000
_CONTENDERS = 500  # prompts further down a ranking get no chance


def chances(belief: Belief, ranking: Sequence[int], seed: int) -> dict[int, float]:
    """How often each of the leading prompts is the best, in draws from the belief."""
    rows = list(ranking[:_CONTENDERS])
    R = cholesky(belief.covariance) @ belief.x[rows].T
    rng = np.random.default_rng([seed, streams.RACE_CHANCE])
    draws = belief.mean[rows] + rng.standard_normal((_DRAWS, len(R))) @ R
    wins = np.bincount(draws.argmax(axis=1), minlength=len(rows))
    return dict(zip(rows, (wins / _DRAWS).tolist(), strict=True))


def estimate(bought: Bought, belief: Belief, row: int, plain: bool) -> tuple[float, float, float]:
    """A prompt's score on examples like these, and the ends of its 95% interval.

    If `plain`, the score is the mean of its own calls.
    """
    # What the model expects this prompt to score on each example used so far.
    h = bought.by_example(bought.scores - belief.mean[bought.rows])[bought.used]
    expected = h + belief.mean[row]
    score = float(np.clip(expected.mean(), bought.scores.min(), bought.scores.max()))

    # It is unsure of the prompt's lead over the others, and of the sample of examples.
    weights = np.bincount(bought.rows, 1 / bought.seen[bought.columns], len(belief.x))
    others = weights @ belief.x / len(h)
    lead = belief.sd(belief.x[row] - others)
    sample = (expected.var() + 1 / len(h)) / len(h)  # equal scores still leave doubt
    margin = 1.96 * float(np.sqrt(lead**2 + sample))
    low = max(score - margin, min(0.0, float(bought.scores.min())))
    high = min(score + margin, max(1.0, float(bought.scores.max())))

    # The model takes a prompt to resemble the others. One that does not is as good as its calls.
    own = float(bought.by_prompt(bought.scores)[row])
    return own if plain else score, min(low, own), max(high, own)
