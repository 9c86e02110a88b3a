"""Claims about FedOne. The numbers are those of docs/claims.md."""

from itertools import combinations, product

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import chisquare

import fedpob
from fedpob import fedone

pytestmark = pytest.mark.claim

seeds = st.integers(0, 2**32)
# (n, V, I) with at most 81 outcomes to enumerate
sizes = st.sampled_from([(1, 2, 2), (2, 3, 2), (3, 2, 2), (2, 2, 3), (1, 4, 3), (1, 3, 4)])


def forcing(tokens, V):
    """Noise so loud that Gumbel-max returns these tokens."""
    return 1e6 * np.eye(V)[np.array(tokens)]


def mean_step(law, I, loss, make):  # noqa: E741
    """The exact mean of α's change, over every outcome of I independent prompts."""
    total = 0
    for rows in product(law, repeat=I):
        agent = make(rows)
        before = agent.alpha
        agent.observe(1, agent.select(1), [loss[row] for row in rows])
        total += np.prod([law[row] for row in rows]) * (agent.alpha - before)
    return total


def expected_loss(weights, loss):
    return sum(chance * loss[row] for row, chance in oracles.law(weights).items())


@given(seeds, sizes, st.sampled_from(["softmax", "relaxed"]), st.floats(0.5, 3))
def test_21_the_estimator_is_unbiased(seed, size, law, tau):
    n, V, samples = size
    rng = np.random.default_rng(seed)
    loss = rng.random((V,) * n)
    alpha = rng.uniform(0.3, 3, (n, V))
    G = rng.gumbel(size=(1, n, V))

    def weights(x):  # the relaxed law is unbiased for each G that relaxes α
        return np.exp(x) if law == "softmax" else (x * np.exp(G[0])) ** (1 / tau)

    def make(rows):
        noise = forcing(rows, V)
        if law == "relaxed":
            noise = np.vstack([noise, G])
        settings = {"length": n, "samples": samples, "eta": 1, "law": law, "tau": tau}
        agent = fedone.Agent(list("abcd"[:V]), lambda t, shape: noise, **settings)
        agent.alpha = alpha
        return agent

    gradient = oracles.differences(lambda x: expected_loss(weights(x), loss), alpha)
    assert_allclose(
        -mean_step(oracles.law(weights(alpha)), samples, loss, make), gradient, rtol=0, atol=1e-8
    )


@pytest.mark.parametrize("samples", [2, 3, 4])
def test_21_dividing_by_i_would_shrink_it_and_the_baseline_cuts_its_variance(samples):
    logits = np.array([[0.3, -0.5, 0.1]])
    loss = np.array([0.9, 0.6, 0.8])
    law = oracles.law(np.exp(logits))
    P = np.array(list(law.values()))
    draws = np.array(list(product(range(3), repeat=samples)))
    chances = P[draws].prod(axis=1)
    score = np.eye(3)[draws] - P
    ours = np.array([fedone.estimate(logits, row[:, None], loss[row])[0] for row in draws])
    centred = loss[draws] - loss[draws].mean(axis=1, keepdims=True)
    by_i, plain = ((x[..., None] * score).mean(axis=1) for x in (centred, loss[draws]))
    gradient = P * (loss - P @ loss)
    assert_allclose([chances @ ours, chances @ plain], [gradient] * 2, atol=1e-14)
    assert_allclose(chances @ by_i, gradient * (samples - 1) / samples, atol=1e-14)
    assert (chances @ (ours - gradient) ** 2).sum() < (chances @ (plain - gradient) ** 2).sum() / 10


def test_21_gumbel_max_follows_softmax_independently():
    weights = np.array([[0.7, 0.2, 0.1], [0.2, 0.3, 0.5]])
    agent = fedone.Agent(list("abc"), fedone.gumbel(0), length=2, samples=100_000)
    agent.alpha = np.log(weights) + 5
    pairs = agent.draw(1)[2].reshape(-1, 4)  # the four tokens of two successive prompts
    counts = np.bincount(pairs @ [27, 9, 3, 1], minlength=81)
    chances = list(oracles.law(np.vstack([weights] * 2)).values())
    assert chisquare(counts, len(pairs) * np.array(chances)).pvalue > 0.001


def test_22_for_like_clients_one_per_round_needs_the_fewest_queries():
    def queries(K):  # until the better token's mean chance is 0.9, at η = 0.5
        return 2 * K * (1 + np.flatnonzero(oracles.first_token([10] * 8, K, 0.5, 20) >= 0.9)[0])

    assert [queries(K) for K in (1, 2, 4, 8)] == [28, 56, 112, 208]


def test_22_so_does_a_simulation_with_longer_prompts():
    def losses(t, a, prompts):
        return [1 - prompt.count("a") / 3 for prompt in prompts]

    def queries(seed, K):
        noises = [fedone.gumbel(seed, a) for a in range(4)]
        rng = np.random.default_rng(seed)
        agents = [fedone.Agent(list("abcd"), noise, length=3, eta=3) for noise in noises]
        for t in range(1, 500):
            fedpob.play_round(t, agents, fedone.Server(3, 4), losses, fedone.clients(4, K, rng))
            weights = np.exp(agents[0].alpha)
            if (weights[:, 0] / weights.sum(axis=1)).mean() >= 0.9:
                return 5 * K * t
        pytest.fail("the target was not reached")

    one, two, four = (np.mean([queries(seed, K) for seed in range(10)]) for K in (1, 2, 4))
    assert 1.5 * one < two < four / 1.5


@pytest.mark.parametrize("K", [1, 2, 3])
def test_23_the_exact_walk_is_one_round_of_the_real_thing(K):
    gaps = [10, 10, -9]
    eta = 0.7
    logit = 0.4
    p = 1 / (1 + np.exp(-logit))
    subsets = list(combinations(range(3), K))
    seen = {}

    def losses(t, a, prompts):
        return [gaps[a] / 10 * (prompt == "b") for prompt in prompts]

    for active, tokens in product(subsets, product([0, 1], repeat=2 * K)):
        draws = dict(zip(active, forcing(np.reshape(tokens, (K, 2, 1)), 2), strict=True))
        agents = [
            fedone.Agent(["a", "b"], lambda t, _, G=draws.get(a): G, length=1, samples=2, eta=eta)  # noqa: B008
            for a in range(3)
        ]
        for agent in agents:
            agent.alpha[0, 0] = logit
        fedpob.play_round(1, agents, fedone.Server(1, 2), losses, active)
        move = round((agents[0].alpha[0] @ [1, -1] - logit) * 10 * K / eta, 9)
        seen[move] = seen.get(move, 0) + np.where(tokens, 1 - p, p).prod() / len(subsets)
    assert seen == pytest.approx(oracles.moves(gaps, K, 2 * p * (1 - p)))


def test_23_clients_that_disagree_can_favour_a_larger_k():
    losses = np.array([[0, 1], [0, 1], [0.9, 0], [0.9, 0]])  # of each client, for the two tokens
    gaps = losses[:, 1] - losses[:, 0]
    tenths = [round(10 * gap) for gap in gaps]

    def excess(K):  # the mean loss above the best, at the best η of a grid
        rounds = 512 // (2 * K)
        etas = np.geomspace(0.1, 10, 13)
        chances = [oracles.first_token(tenths, K, eta, rounds)[-1] for eta in etas]
        assert 0 < np.argmax(chances) < 12
        return gaps.mean() * (1 - max(chances))

    assert_allclose([excess(1), excess(4)], [0.0167, 0.0144], rtol=0, atol=5e-5)


# ---- Why the readings matter --------------------------------------------------------------------


def test_reading_the_relaxed_law_is_flatter():
    agent = fedone.Agent(list("abc"), fedone.gumbel(0), length=100_000, samples=2, law="relaxed")
    agent.alpha[:] = 0.7, 0.2, 0.1
    shares = np.bincount(agent.draw(1)[2].ravel()) / 200_000
    assert shares.round(2).tolist() == [0.59, 0.25, 0.15]


def test_reading_each_law_and_optimizer_has_its_own_eta():
    def eta(**reading):
        return fedone.Agent(list("abc"), fedone.gumbel(0), **reading).eta

    assert (eta(), eta(optimizer="adamw"), eta(law="relaxed")) == (30, 1, 0.005)
