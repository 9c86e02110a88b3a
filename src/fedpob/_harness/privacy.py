"""The noise on each score that keeps an agent's examples differentially private."""

import math

from scipy.special import log_ndtr, ndtr

from fedpob._base.checks import check_fraction, check_integer, check_positive


def private_noise(epsilon: float, delta: float, *, scores: int, examples: int) -> float:
    """The least `score_noise` that makes so many scores (ε, δ)-private, all together.

    Each score must be a mean over `examples` values from 0 to 1, so that one example moves it by
    at most 1/examples. With noise σ, the scores are then as private as one draw from N(0, 1) or
    N(μ, 1), for μ = √scores / (examples σ). This is Dong, Roth and Su's Gaussian privacy.
    """
    from scipy.optimize import brentq  # slow to import

    epsilon = check_positive("epsilon", epsilon)
    delta = check_fraction("delta", delta)
    scores = check_integer("the number of scores", scores, 1)
    examples = check_integer("the number of examples", examples, 1)
    if not 1e-6 <= epsilon <= 1000:
        raise ValueError(f"epsilon must be from 1e-6 to 1000, not {epsilon}")

    log_mu = brentq(lambda x: _delta(epsilon, math.exp(x)) - delta, -30, 10)
    return math.sqrt(scores) / (examples * math.exp(log_mu))


def _delta(epsilon: float, mu: float) -> float:
    """The δ at which N(0, 1) and N(μ, 1) are (ε, δ)-indistinguishable. It rises with μ."""
    first = ndtr(mu / 2 - epsilon / mu)
    second = math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu))
    return float(first - second)
