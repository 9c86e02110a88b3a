"""How good each finalist is, and how sure that is."""

from collections.abc import Sequence

import numpy as np

from fedpob._base import streams
from fedpob._base.cells import Bought
from fedpob.race._belief import Belief

_DRAWS = 2000
_CONTENDERS = 500  # prompts further down a ranking get no chance


def chances(belief: Belief, ranking: Sequence[int], seed: int) -> dict[int, float]:
    """How often each of the leading prompts is the best, in draws from the belief."""
    rows = list(ranking[:_CONTENDERS])
    x = belief.x[rows]
    variances, axes = np.linalg.eigh(x @ belief.covariance @ x.T)
    root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T  # rounding hardly moves this one
    rng = np.random.default_rng([seed, streams.RACE_CHANCE])
    draws = belief.mean[rows] + rng.standard_normal((_DRAWS, len(rows))) @ root
    wins = np.bincount(draws.argmax(axis=1), minlength=len(rows))
    return dict(zip(rows, (wins / _DRAWS).tolist(), strict=True))


def estimate(bought: Bought, belief: Belief, row: int, plain: bool) -> tuple[float, float, float]:
    """A prompt's score on examples like these, and the ends of its 95% interval.

    If `plain`, the score is the mean of its own calls.
    """
    # What the model expects this prompt to score on each example.
    h = bought.by_example(bought.scores - belief.mean[bought.rows])
    expected = h + belief.mean[row]
    score = float(expected[bought.used].mean())

    # It is unsure of the prompt's lead over the others, and of the sample of examples.
    n = len(bought.used)
    weights = np.bincount(bought.rows, 1 / bought.seen[bought.columns], len(belief.x))
    lead = belief.sd(belief.x[row] - weights @ belief.x / n)
    sample = (expected[bought.used].var() + 1 / n) / n  # equal scores still leave doubt
    margin = 1.96 * np.sqrt(lead**2 + sample)
    ends = [score - margin, score + margin]

    # The model takes a prompt to resemble the others, so also allow for what it alone has shown.
    own = bought.scores[bought.rows == row]
    surprises = own - expected[bought.columns[bought.rows == row]]
    error = surprises.std() / np.sqrt(len(own))
    ends += [score + surprises.mean() - error, score + surprises.mean() + error]
    if own.min() == own.max():  # it may never score anything else
        ends.append(own[0])

    if plain:
        score = float(own.mean())
    worst = float(bought.scores.min())
    best = float(bought.scores.max())
    score = min(max(score, worst), float(own.max()))  # never more than it has ever scored
    low = max(min(score, *ends), min(worst, 0.0))
    high = min(max(score, *ends), max(best, 1.0))
    return score, float(low), float(high)
