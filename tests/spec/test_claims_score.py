"""Claims about Algorithms 1-2. The numbers are those of docs/claims.md."""

from types import SimpleNamespace

import numpy as np
import oracles
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fedpob

pytestmark = pytest.mark.claim

NEAR_TIE = 1e-7
thresholds = st.sampled_from([-1, 0, np.inf]) | st.floats(0.01, 20)
triggers = st.sampled_from(["stale", "fresh"])


def world(seed, d, N, T, lam=1.0, nu=0.3, noise=0.1, arms=None):
    """Pools with norms from 0.5 to 1.5, linear scores, and noise keyed by (round, agent)."""
    rng = np.random.default_rng(seed)
    pools = [rng.normal(size=(arms or rng.integers(1, 7), d)) for _ in range(N)]
    pools = [
        U * (rng.uniform(0.5, 1.5, len(U)) / np.linalg.norm(U, axis=1))[:, None] for U in pools
    ]
    theta = rng.normal(size=d) / d**0.5
    eta = noise * rng.normal(size=(T + 1, N))
    w = SimpleNamespace(pools=pools, theta=theta, d=d, N=N, T=T, lam=lam, nu=nu, rng=rng)
    w.score = lambda t, a, p: pools[a][p] @ theta + eta[t, a]
    return w


def worlds(N=None, noise=0.1):
    return st.builds(
        world,
        seed=st.integers(0, 2**32),
        d=st.integers(1, 8),
        N=st.just(N) if N else st.integers(1, 4),
        T=st.integers(1, 30),
        lam=st.floats(-2, 2).map(lambda e: 10**e),
        nu=st.floats(0.05, 2),
        noise=st.just(noise),
    )


def team(w, **settings):
    settings = {"lam": w.lam, "nu": w.nu} | settings
    return [fedpob.Agent(U, **settings) for U in w.pools], fedpob.Server(w.d)


def picks(rounds):
    return [list(r.queries.values()) for r in rounds]


def syncs(rounds):
    return [t for t, r in enumerate(rounds, 1) if r.exchanges]


def play(w, **settings):
    return fedpob.run(*team(w, **settings), w.score, w.T)


def expected(w, **settings):
    """The oracle's picks and sync rounds. A run that rounding could decide is discarded."""
    *outcome, closest = oracles.linucb(w.pools, w.score, w.T, w.lam, w.nu, **settings)
    assume(closest > NEAR_TIE)
    return outcome


def changed(w, **fields):
    return SimpleNamespace(**vars(w) | fields)


def fixed(pools, scores, T, lam=1.0, nu=0.3):
    pools = [np.array(U, dtype=float) for U in pools]
    w = SimpleNamespace(pools=pools, d=pools[0].shape[1], T=T, lam=lam, nu=nu)
    return changed(w, score=lambda t, a, p: scores[a][p])


# ---- Sharing sums -------------------------------------------------------------------------------


@given(worlds(), thresholds, triggers)
def test_1_no_observation_is_lost_or_counted_twice(w, D, trigger):
    agents, server = team(w, D=D, trigger=trigger)
    X = np.zeros((0, w.d))
    y = []
    for t in range(1, w.T + 1):
        r = fedpob.play_round(t, agents, server, w.score)
        X = np.vstack([X, *(w.pools[a][p] for a, p in r.queries.items())])
        y += r.feedback.values()
        assert np.abs(server.W_sync + sum(a.W_new for a in agents) - X.T @ X).max() < 1e-10
        assert np.abs(server.b_sync + sum(a.b_new for a in agents) - y @ X).max() < 1e-10
        if r.exchanges:
            pooled = oracles.ridge(X, y, w.lam)
            assert max(np.abs(a.theta() - pooled).max() for a in agents) < 1e-10


@given(worlds(), st.sampled_from([(-1, "stale"), (-1, "fresh"), (0, "fresh")]))
def test_2_federated_is_centralized_linucb(w, reading):
    rounds = play(w, D=reading[0], trigger=reading[1])
    assert picks(rounds) == expected(w)[0]
    assert syncs(rounds) == list(range(1, w.T + 1))


@given(worlds(), thresholds, triggers)
def test_2_any_threshold_is_linucb_on_the_raw_data_shared_so_far(w, D, trigger):
    rounds = play(w, D=D, trigger=trigger)
    assert [picks(rounds), syncs(rounds)] == expected(w, D=D, fresh=trigger == "fresh")


def test_3_threshold_zero_is_not_centralized_on_the_stale_reading():
    e1, e2 = np.eye(2)
    w = fixed([[e1, e2], [e2, e1]], [[0, 0], [0, 0]], 6)
    rounds = play(w, D=0)
    assert syncs(rounds) == [2, 4, 6]
    w = fixed([[e1, e2], [e2, e1]], [[0.4, 1], [1, 0.4]], 2)  # only agent 1 tries the better one
    assert picks(play(w, D=0))[1] == [0, 0]
    assert oracles.linucb(w.pools, w.score, 2, 1, 0.3)[0][1] == [1, 0]


def test_3_batched_is_not_sequential():
    w = fixed([np.diag([1, 0.9])] * 2, [[0, 0]] * 2, 1)
    assert picks(play(w, D=-1)) == [[0, 0]]
    assert oracles.linucb(w.pools, w.score, 1, 1, 0.3, sequential=True)[0] == [[0, 1]]


@given(worlds())
def test_4_without_syncs_the_agents_are_independent(w):
    rounds = play(w, D=np.inf)
    assert syncs(rounds) == []
    for a, U in enumerate(w.pools):
        alone = changed(w, pools=[U], score=lambda t, _, p, a=a: w.score(t, a, p))
        assert [[r.queries[a]] for r in rounds] == expected(alone)[0]


@given(worlds(N=1), thresholds, triggers)
def test_4_one_agent_ignores_the_threshold(w, D, trigger):
    assert picks(play(w, D=D, trigger=trigger)) == expected(w)[0]


@given(worlds(), thresholds, st.floats(0.1, 10))
def test_4_isometry_scale_and_agent_order_change_nothing(w, D, c):
    Q = np.linalg.qr(w.rng.normal(size=(w.d + 2, w.d)))[0]  # into a larger space
    order = w.rng.permutation(w.N)
    image = changed(w, pools=[c * w.pools[a] @ Q.T for a in order], d=w.d + 2, lam=c * c * w.lam)
    rounds = play(changed(image, score=lambda t, a, p: w.score(t, order[a], p)), D=D)
    chosen, synced = expected(w, D=D)
    assert (picks(rounds), syncs(rounds)) == (np.array(chosen)[:, order].tolist(), synced)


@given(worlds(N=1), st.integers(2, 4))
def test_4_clones_are_one_agent_with_a_weaker_prior_and_bonus(w, N):
    clones = changed(w, pools=w.pools * N, score=lambda t, a, p: w.score(t, 0, p))
    one = expected(changed(w, lam=w.lam / N, nu=w.nu / N**0.5))[0]
    assert picks(play(clones, D=-1)) == [row * N for row in one]


@given(worlds(), st.floats(0.01, 20), triggers)
def test_5_communication_is_bounded(w, D, trigger):
    rounds = play(w, D=D, trigger=trigger)
    shared = rounds[: max(syncs(rounds), default=0)]
    X = np.reshape([w.pools[a][p] for r in shared for a, p in r.queries.items()], (-1, w.d))
    assert len(syncs(rounds)) <= np.sqrt(w.T * oracles.gain(X, w.lam) / D) + 1e-9
    trace = w.N * w.T * 1.5**2  # of XᵀX at most, as no embedding is longer than 1.5
    assert oracles.gain(X, w.lam) <= w.d * np.log1p(trace / (w.d * w.lam))


def test_5_the_bound_is_tight():
    D = 16 * np.log(2) - 1e-9
    rounds = play(fixed([np.eye(48)], [np.zeros(48)], 48), D=D, trigger="fresh")
    assert len(syncs(rounds)) == 12 == pytest.approx(np.sqrt(48 * oracles.gain(np.eye(48), 1) / D))


@given(st.integers(0, 2**32), st.integers(1, 8), st.integers(1, 30))
def test_6_one_upload_gives_away_the_picks_and_scores(seed, d, T):
    w = world(seed, d + 1, N=1, T=T, nu=2, arms=d)
    (U,) = w.pools
    (agent,) = team(w)[0]
    rounds = fedpob.run([agent], None, w.score, T)
    rows = [r.queries[0] for r in rounds]
    scores = [r.feedback[0] for r in rounds]
    message = agent.upload()
    inverse = np.linalg.pinv(U)
    counts = np.diag(inverse.T @ message.W_new @ inverse)
    assert_allclose(counts, np.bincount(rows, minlength=d), atol=1e-6)
    assert_allclose(message.b_new @ inverse, np.bincount(rows, scores, minlength=d), atol=1e-6)


# ---- Regret -------------------------------------------------------------------------------------


def radius(agent, S, R, delta):
    """The confidence radius for ‖θ‖ ≤ S and R-sub-Gaussian noise."""
    gain = np.linalg.slogdet(agent.V() / agent.lam)[1]
    return R * np.sqrt(gain + 2 * np.log(1 / delta)) + agent.lam**0.5 * S


def error(agent, theta):
    return np.sqrt((agent.theta() - theta) @ agent.V() @ (agent.theta() - theta))


@given(worlds(noise=0), thresholds)
def test_17_without_noise_the_ellipsoid_always_holds_theta(w, D):
    agents, server = team(w, D=D)
    for t in range(1, w.T + 1):
        fedpob.play_round(t, agents, server, w.score)
        assert max(error(a, w.theta) for a in agents) <= w.lam**0.5 * np.linalg.norm(w.theta) + 1e-9


def test_17_with_noise_the_radius_covers_and_the_papers_nu_does_not():
    covered = {"radius": 0, "nu": 0}
    for seed in range(60):
        w = world(seed, d=3, N=2, T=20, lam=0.1, noise=0.5, arms=6)
        agents, server = team(w, D=5)
        S = np.linalg.norm(w.theta)
        seen = []
        for t in range(1, w.T + 1):
            fedpob.play_round(t, agents, server, w.score)
            seen += [(error(a, w.theta), radius(a, S, R=0.5, delta=0.1)) for a in agents]
        covered["radius"] += all(e <= r for e, r in seen)
        covered["nu"] += all(e <= 0.3 for e, _ in seen)
    assert covered == {"radius": 60, "nu": 0}


@given(worlds(noise=0), thresholds)
def test_18_without_noise_regret_is_bounded_at_the_radius(w, D):
    nu = w.lam**0.5 * np.linalg.norm(w.theta)
    for U, rows in zip(w.pools, np.transpose(picks(play(w, D=D, nu=nu))), strict=True):
        regret = (U @ w.theta).max() - U[rows] @ w.theta
        X = U[rows]
        own = np.array([oracles.widths(X[[t]], X[:t], w.lam)[0] for t in range(w.T)])
        assert (regret <= 2 * nu * own + 1e-8).all()
        k = 1.5**2 / w.lam  # no squared width is larger, and x/ln(1 + x) rises
        assert regret.sum() <= 2 * nu * np.sqrt(w.T * k / np.log1p(k) * oracles.gain(X, w.lam))


def test_18_with_noise_regret_is_sublinear_and_falls_with_more_agents():
    def regret(seed, N):
        w = world(seed, d=3, N=4, T=120, arms=12)
        w.pools = w.pools[:N]
        total = [0]
        agents, server = team(w, D=10)
        for t in range(1, w.T + 1):
            for agent in agents:
                agent.nu = radius(agent, np.linalg.norm(w.theta), R=0.1, delta=0.1)
            p = fedpob.play_round(t, agents, server, w.score).queries[0]
            total.append(total[-1] + (w.pools[0] @ w.theta).max() - w.pools[0][p] @ w.theta)
        return total[30], total[120]

    alone, joined = (np.mean([regret(seed, N) for seed in range(8)], axis=0) for N in (1, 4))
    assert alone[1] < 2 * alone[0] and joined[1] < 2 * joined[0]  # linear would be 4, and √T is 2
    assert_allclose([alone, joined], [[2.72, 4.17], [2.05, 2.47]], rtol=0, atol=0.005)


@pytest.mark.parametrize("D", [-1, 10])
def test_19_a_second_agent_can_hide_the_best_prompt(D):
    theta = np.array([0.25, 1, -0.75])
    pools = [np.eye(3)[:2], np.array([[0, 0.6, 0.8]])]

    def best_played(N, nu):
        w = fixed(pools[:N], [U @ theta for U in pools], 200, nu=nu)
        return sum(r.queries[0] for r in play(w, D=D))

    assert (best_played(1, nu=0.3), best_played(2, nu=0.3)) == (175, 0)
    assert best_played(2, nu=np.linalg.norm(theta)) == 199  # claim 17's radius repairs it


@given(st.integers(2, 8), st.floats(0.01, 0.9), st.floats(0, 0.09), st.integers(1, 60))
def test_20_a_fair_first_score_locks_the_agent_in(d, nu, excess, T):
    w = fixed([np.eye(d)], [[nu + excess] + [1] * (d - 1)], T, nu=nu)
    assert picks(play(w)) == [[0]] * T


# ---- Why the readings matter --------------------------------------------------------------------


def test_reading_without_updates_to_v_last_nearly_every_round_syncs():
    w = fixed([np.eye(50)], [np.zeros(50)], 50)
    printed = syncs(play(w, last="initial"))
    repaired = syncs(play(w, last="synced"))
    assert printed == list(range(5, 51)) and len(printed) == 46
    assert repaired == list(range(5, 51, 5)) and len(repaired) == 10


def test_reading_agents_that_break_ties_alike_try_the_same_prompts():
    def tried(pools):
        rounds = play(fixed(pools, np.zeros((3, 12)), 4))
        return len({pools[a][p].argmax() for r in rounds for a, p in r.queries.items()})

    assert tried([np.eye(12)] * 3) == tried([np.eye(12)]) == 4
    assert tried([np.roll(np.eye(12), 4 * a, axis=0) for a in range(3)]) == 12
