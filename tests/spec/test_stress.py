"""Extreme but legal input. Each run is checked against an oracle, not only for NaN."""

import os

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

import fedpob
from fedpob import fedone

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # overflow, 0/0, √-1

LAMS = [1e-6, 1e-3, 1, 1e3, 1e6]


def sentences(n, d):
    """Unit vectors that, like the embeddings of paraphrases, point nearly the same way."""
    rng = np.random.default_rng(0)
    U = rng.normal(size=(n, d)) + 2 * rng.normal(size=d)
    return U / np.linalg.norm(U, axis=1, keepdims=True)


POOLS = {
    "duplicates": sentences(2, 8)[[0, 1, 0, 1, 1]],
    "near duplicates": sentences(1, 8) + 1e-9 * sentences(5, 8),
    "some zeros": sentences(4, 8) * [[0], [1], [0], [1]],
    "all zeros": np.zeros((3, 8)),
    "one prompt": sentences(1, 8),
}
OUTCOMES = {
    "always lose": lambda t, a, pair: 0,
    "always win": lambda t, a, pair: 1,
    "separable": lambda t, a, pair: int(pair[0] > pair[1]),
    "contradictory": lambda t, a, pair: (t + a) % 2,
}


def check_scores(U, N, T, lam=1.0, D=1.0, score=lambda t, a, p: p % 5 / 5):
    """The pooled predictions and the last trigger must be those of the raw data."""
    pools = [np.roll(U, a, axis=0) for a in range(N)]
    agents = [fedpob.Agent(u, lam=lam, D=D, trigger="fresh") for u in pools]
    server = fedpob.Server(U.shape[1])
    rounds = fedpob.run(agents, server, score, T)
    X = np.array([[pools[a][p] for a, p in r.queries.items()] for r in rounds])
    last = max([t for t, r in enumerate(rounds[:-1], 1) if r.exchanges], default=0)
    shared = X[:last].reshape(-1, U.shape[1])
    news = oracles.gain(np.vstack([shared, X[last:, 0]]), lam) - oracles.gain(shared, lam)
    assert agents[0].trigger_value == pytest.approx((T - last) * news, rel=1e-5, abs=1e-9)

    agents[0].download(T, server.aggregate([agent.upload() for agent in agents]))
    span = np.linalg.qr(U.T)[0]  # the oracle works in the pool's span, where it is cheap
    X = X.reshape(-1, U.shape[1]) @ span
    y = [s for r in rounds for s in r.feedback.values()]
    mean, bonus = agents[0].ucb()
    assert_allclose(mean, U @ span @ oracles.ridge(X, y, lam), rtol=1e-6, atol=1e-12)
    assert_allclose(bonus, 0.3 * oracles.widths(U @ span, X, lam), rtol=1e-6)
    return rounds


def check_duels(U, N, T, outcome, lam=1.0):
    """Every line 6 must be solved: its residual is the gradient less the dual (claim 10)."""
    d = U.shape[1]
    settings = {"lam": lam, "kappa_mu": N, "duels": "all", "self_duels": False}
    theta0 = fedpob.initial_theta(d, np.random.default_rng(0))
    agents = [fedpob.PrefAgent(U, theta0, **settings) for _ in range(N)]
    server = fedpob.PrefServer(d, lam=lam)
    for t in range(1, T + 1):
        fedpob.play_round(t, agents, server, outcome)
        for agent in agents:
            gradient = oracles.Duels(agent.X, agent.omega).gradient(agent.theta_a)
            assert np.linalg.norm(gradient - agent.grad_L) / lam < 1e-6  # bounds θ's error
    assert np.isfinite(agents[0].ucb(T + 1, 0)).all()
    return agents[0]


@pytest.mark.parametrize("lam", LAMS)
def test_scores_at_768_dimensions(lam):
    check_scores(sentences(6, 768), N=2, T=3, lam=lam)


@pytest.mark.parametrize("lam", LAMS)
def test_duels_at_768_dimensions(lam):
    check_duels(sentences(3, 768), 2, 3, OUTCOMES["contradictory"], lam)


@pytest.mark.parametrize("lam", [1e-6, 1, 1e6])
@pytest.mark.parametrize("pool", POOLS)
def test_degenerate_pools(pool, lam):
    check_scores(POOLS[pool], N=2, T=15, lam=lam)
    check_duels(POOLS[pool], 2, 15, OUTCOMES["contradictory"], lam)


@pytest.mark.parametrize("lam", LAMS)
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_duels_that_no_model_fits_or_that_one_fits_perfectly(outcome, lam):
    agent = check_duels(sentences(6, 16), 3, 25, OUTCOMES[outcome], lam)
    if outcome == "separable" and lam <= 1:  # the shared model explains them better than a coin
        assert oracles.Duels(agent.X, agent.omega)(agent.theta) < 25 * np.log(2)


def test_a_zero_score_for_everything():
    rounds = check_scores(np.eye(20), N=1, T=40, score=lambda *_: 0)
    assert [r.queries[0] for r in rounds] == [*range(20)] * 2


def test_100_agents():
    check_scores(sentences(20, 8), N=100, T=10)
    check_duels(sentences(20, 8), 100, 5, OUTCOMES["separable"])


def test_10000_rounds_of_scores():
    rounds = check_scores(sentences(5, 4), N=1, T=10_000, D=10)
    assert 0 < sum(r.exchanges for r in rounds) <= np.sqrt(10_000 * 4 * np.log1p(10_000) / 10)


def test_thousands_of_rounds_of_duels():
    # Eq. 5 sums every duel, so the cost is quadratic. FEDPOB_TEST_DEPTH=5 runs all 10,000 rounds.
    T = min(10_000, 2000 * int(os.environ.get("FEDPOB_TEST_DEPTH", "1")))
    luck = np.random.default_rng(0).logistic(size=T + 1)
    agent = fedpob.PrefAgent([[0], [1]], [0], self_duels=False)
    fedpob.run([agent], fedpob.PrefServer(1), lambda t, a, p: p[0] - p[1] > luck[t], T)
    f = oracles.Duels(agent.X[:-1], agent.omega[:-1])
    assert_allclose(agent.grad_L, f.gradient(agent.theta_a), atol=1e-8)
    assert agent.theta[0] == pytest.approx(1, abs=9 / T**0.5)  # four standard errors


def wild_fedone(**settings):
    """The weights after 100 rounds in which only token 0 has a loss."""
    agent = fedone.Agent(list("abc"), fedone.gumbel(0), length=4, **settings)
    fedpob.run([agent], fedone.Server(4, 3), lambda t, a, ps: [p.count("a") for p in ps], 100)
    assert_allclose(np.exp(log_softmax(agent.draw(101)[1], axis=1)).sum(axis=1), 1)
    return agent.alpha


@pytest.mark.parametrize("law", ["softmax", "relaxed"])
def test_fedone_with_a_huge_step(law):
    assert (wild_fedone(law=law, eta=1e6).argmax(axis=1) != 0).all()


def test_the_relaxed_law_freezes_when_cold_and_can_explode_when_hot():
    assert_allclose(wild_fedone(law="relaxed", tau=1e-6), 1 / 3)  # all I prompts are the same
    assert wild_fedone(law="relaxed", tau=100, eta=1)[:, 0].max() > 1e11  # ĝ divides by the floor
