"""What noise on the scores protects, and what the times of the syncs give away."""

import numpy as np
import pytest
from scipy import integrate, stats

import fedpob
from fedpob.experiments import private_noise


def least_delta(epsilon, shift, spread):
    """By the definition: the most by which P(event) exceeds e^ε Q(event), for two Gaussians."""
    x = np.linspace(-12 * spread, 12 * spread + shift, 400_001)
    excess = stats.norm.pdf(x, shift, spread) - np.exp(epsilon) * stats.norm.pdf(x, 0, spread)
    return integrate.trapezoid(np.maximum(excess, 0), x)


@pytest.mark.parametrize("epsilon", [0.1, 1, 4, 8])
@pytest.mark.parametrize(("delta", "T", "n"), [(1e-5, 50, 100), (1e-8, 1, 7), (0.05, 400, 50)])
def test_the_noise_is_just_enough_for_epsilon_and_delta(epsilon, delta, T, n):
    sigma = private_noise(epsilon, delta, scores=T, examples=n)
    # At worst, one example moves all T scores by 1/n. Their sum then tells all that they do.
    assert least_delta(epsilon, T / n, sigma * np.sqrt(T)) == pytest.approx(delta, rel=1e-4)


@pytest.mark.parametrize(
    ("epsilon", "delta"), [(0, 0.1), (np.inf, 0.1), (1e9, 0.1), (1, 0), (1, 1)]
)
def test_a_promise_that_means_nothing_is_refused(epsilon, delta):
    with pytest.raises(ValueError, match=r"epsilon|delta"):
        private_noise(epsilon, delta, scores=50, examples=100)


def sync_times(score, noise=0.0, seed=0, pool=((1, 0), (0, 1))):
    """All that an eavesdropper sees, who can read no message. The other prompt scores 0."""
    rng = np.random.default_rng(seed)

    def feedback(t, a, p):
        return [score, 0.0][p] + noise * rng.standard_normal()

    rounds = fedpob.run([fedpob.Agent(pool, D=3.5)], fedpob.Server(2), feedback, T=4)
    return [t for t, played in enumerate(rounds, 1) if played.exchanges]


def test_the_sync_times_alone_tell_whether_one_example_was_answered_rightly():
    """After a score s, line 5 stays if s/2 + ν/√2 ≥ ν: with 18 of 100 right, but not with 17."""
    assert sync_times(17 / 100) == [3]
    assert sync_times(18 / 100) == [4]


def test_noise_on_the_scores_hides_that_example():
    sigma = private_noise(1, 1e-5, scores=4, examples=100)
    early = [np.mean([sync_times(s, sigma, k) == [3] for k in range(150)]) for s in (0.17, 0.18)]
    assert 0.2 < early[1] <= early[0] < np.e * early[1] and early[0] - early[1] < 0.15


def test_no_noise_on_the_scores_hides_the_pool():
    def times(pool):
        return {tuple(sync_times(0.5, 100, seed, pool)) for seed in range(20)}

    assert times([[1, 0], [1, 0]]) == {(4,)}
    assert (3,) in times([[1, 0], [0, 1]])
