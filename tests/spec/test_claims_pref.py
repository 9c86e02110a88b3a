"""Claims about Algorithms 3-4 and Appendix D. The numbers are those of docs/claims.md."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize, root

import fedpob

pytestmark = pytest.mark.claim

seeds = st.integers(0, 2**32)
lams = st.floats(-1, 1).map(lambda e: 10**e)
readings = st.sampled_from(["past", "all"])


def close(actual, wanted, tolerance=1e-8):
    assert np.abs(np.subtract(actual, wanted)).max() < tolerance


def world(seed, d, N, T, lam):
    """Pools with norms from 0.5 to 1.5, and BTL duels keyed by (round, agent)."""
    rng = np.random.default_rng(seed)
    pools = [rng.normal(size=(rng.integers(2, 7), d)) for _ in range(N)]
    pools = [
        U * (rng.uniform(0.5, 1.5, len(U)) / np.linalg.norm(U, axis=1))[:, None] for U in pools
    ]
    theta = rng.normal(size=d)
    luck = rng.logistic(size=(T + 1, N))
    w = SimpleNamespace(pools=pools, theta0=rng.normal(0, 0.3, d), d=d, N=N, T=T, lam=lam)
    w.duel = lambda t, a, p: int((pools[a][p[0]] - pools[a][p[1]]) @ theta > luck[t, a])
    return w


worlds = st.builds(world, seeds, st.integers(1, 8), st.integers(1, 4), st.integers(1, 15), lams)


def trace(w, duels="past", **settings):
    """Each round's state, with the f_i of that round rebuilt from the queries and answers alone."""
    settings |= {"lam": w.lam, "kappa_mu": w.N, "duels": duels}
    agents = [fedpob.PrefAgent(U, w.theta0, **settings) for U in w.pools]
    server = fedpob.PrefServer(w.d, lam=w.lam)
    X = np.zeros((w.N, w.T, w.d))
    omega = []
    for t in range(1, w.T + 1):
        before = SimpleNamespace(theta=agents[0].theta, duals=np.array([a.grad_L for a in agents]))
        r = fedpob.play_round(t, agents, server, w.duel)
        X[:, t - 1] = [w.pools[a][p1] - w.pools[a][p2] for a, (p1, p2) in r.queries.items()]
        omega.append(list(r.feedback.values()))
        n = t if duels == "all" else t - 1
        yield SimpleNamespace(
            t=t,
            before=before,
            pairs=r.queries,
            earlier=X[:, : t - 1].reshape(-1, w.d),
            fs=[oracles.Duels(X[a, :n], np.array(omega)[:n, a]) for a in range(w.N)],
            local=np.array([a.theta_a for a in agents]),
            duals=np.array([a.grad_L for a in agents]),
            theta=agents[0].theta,
        )


def data(rng, N, d):
    """For each agent, duels that go both ways along every axis, so that the MLE exists."""
    both = np.vstack([np.eye(d)] * 2)
    n = 2 * d + 2
    X = [np.vstack([both, rng.uniform(-1, 1, (n, d))]) for _ in range(N)]
    return [(x, np.r_[np.ones(d), np.zeros(d), rng.integers(0, 2, n)]) for x in X]


def record(wins):
    """Ten duels on the line, of which the first prompt won so many."""
    return np.ones((10, 1)), np.r_[np.ones(wins), np.zeros(10 - wins)]


def gradients_at(fs, local):
    return np.array([f.gradient(x) for f, x in zip(fs, local, strict=True)])


def frozen(duels, theta0, lam, **settings):
    """Agents that hold these duels and one prompt, so that further rounds add no information."""
    agents = [fedpob.PrefAgent([0 * theta0], theta0, lam=lam, **settings) for _ in duels]
    for agent, (X, omega) in zip(agents, duels, strict=True):
        agent.X = X
        agent.omega = omega
    return agents, fedpob.PrefServer(len(theta0), lam=lam)


def step(agents, server):
    fedpob.play_round(1, agents, server, lambda t, a, pair: 1)
    return agents[0].theta


def settle(agents, server):
    """Rounds until nothing moves."""
    for _ in range(2000):
        old = agents[0].theta
        new = step(agents, server)
        if max(np.abs(x - old).max() for x in [new, *(a.theta_a for a in agents)]) < 1e-8:
            return new
    pytest.fail("no fixed point in 2,000 rounds")


# ---- The steps ----------------------------------------------------------------------------------


@given(seeds, st.integers(2, 8), st.integers(0, 1))
def test_6_one_upload_gives_away_the_duel_and_its_winner(seed, d, omega):
    rng = np.random.default_rng(seed)
    U = rng.normal(size=(6, d))
    pair = rng.choice(6, 2, replace=False)
    agent = fedpob.PrefAgent(U, np.zeros(d), duels="all")
    agent.observe(1, pair, omega)
    message = agent.upload()
    X = U[:, None] - U
    fits = np.abs(X[..., None] * X[:, :, None] - message.W_new).max(axis=(2, 3)) < 1e-12
    winner_first = np.argwhere(fits & (X @ message.grad_L < 0)).tolist()
    assert winner_first == [list(pair if omega else pair[::-1])]


def lagrangian_slopes(fs, local, theta, a, gamma):
    """The gradients in the local models and in θ by central differences: Eq. 7 and 8 must agree."""
    L = oracles.lagrangian
    in_local = oracles.differences(lambda x: L(fs, x, theta, a, gamma), local)
    in_theta = oracles.differences(lambda x: L(fs, local, x, a, gamma), theta)
    eq7 = gradients_at(fs, local) / len(fs) + a + gamma * (local - theta)
    eq8 = -a.sum(axis=0) - gamma * (local - theta).sum(axis=0)
    close(eq7, in_local, 1e-6)
    close(eq8, in_theta, 1e-6)
    return in_local, in_theta


@given(worlds, readings)
def test_7_agents_solve_equation_7_and_the_server_equation_8(w, duels):
    *_, s = trace(w, duels)
    gamma = w.lam / w.N

    # Line 6 holds the old θ and duals. The server holds the new local models and duals.
    in_local, _ = lagrangian_slopes(s.fs, s.local, s.before.theta, -s.before.duals / w.N, gamma)
    _, in_theta = lagrangian_slopes(s.fs, s.local, s.theta, -s.duals / w.N, gamma)
    close(in_local, 0, 1e-6)
    close(in_theta, 0, 1e-6)

    # Away from the iterates, the equations are still the gradients, but neither is 0.
    for slope in lagrangian_slopes(s.fs, s.local + 1, s.theta - 1, -s.duals / w.N, gamma):
        assert np.abs(slope).max() > 1e-6


@given(worlds, readings)
def test_8_algorithms_3_and_4_are_consensus_admm(w, duels):
    local = np.tile(w.theta0, (w.N, 1))
    a = np.zeros((w.N, w.d))
    gamma = w.lam / w.N
    for s in trace(w, duels):
        theta = oracles.admm_global(local, a, gamma)
        local = oracles.admm_local(s.fs, theta, a, gamma)
        a = oracles.admm_dual(local, theta, a, gamma)
        close(s.before.theta, theta, 1e-8)
        close(s.local, local, 1e-8)
        close(-s.duals / w.N, a, 1e-8)
    close(s.theta, oracles.admm_global(local, a, gamma))


def test_8_the_order_local_global_dual_gives_other_iterates():
    duels = data(np.random.default_rng(0), 2, 2)
    theta0 = np.zeros(2)
    a = np.zeros((2, 2))
    local = oracles.admm_local([oracles.Duels(*own) for own in duels], theta0, a, 1 / 2)
    textbook = oracles.admm_global(local, a, 1 / 2)
    assert np.linalg.norm(textbook) > 0.01
    close(step(*frozen(duels, theta0, 1)), 2 * textbook)  # the first step is twice as long


@given(worlds, st.sampled_from(["exact", "gd"]))
def test_9_the_server_step_is_feddyns(w, solver):
    h = np.zeros(w.d)  # FedDyn's server keeps this itself, and never sees a dual
    for s in trace(w, solver=solver, steps=3, rate=0.05):
        h = h - w.lam * (s.local - s.before.theta).mean(axis=0)
        close(s.theta, s.local.mean(axis=0) - h / w.lam)


@given(worlds, readings)
def test_10_the_dual_is_the_gradient_after_an_exact_solve(w, duels):
    for s in trace(w, duels):
        close(s.duals, gradients_at(s.fs, s.local), 1e-8)


@given(worlds, st.sampled_from(["gd", "adam"]), st.integers(1, 5))
def test_10_otherwise_they_differ_by_the_residual_of_line_6(w, solver, steps):
    for s in trace(w, solver=solver, steps=steps, rate=0.05):
        gradients = gradients_at(s.fs, s.local)
        residuals = gradients - s.before.duals + w.lam * (s.local - s.before.theta)
        close(gradients - s.duals, residuals)


@given(seeds, st.integers(1, 8), lams)
def test_11_equation_5_is_the_btl_likelihood_and_line_6_finds_its_minimum(seed, d, lam):
    rng = np.random.default_rng(seed)
    ((X, omega),) = data(rng, 1, d)
    theta, dual = rng.normal(size=(2, d))
    win = 1 / (1 + np.exp(-X @ theta))
    close(fedpob.loss(theta, X, omega), -np.log(np.where(omega, win, 1 - win).prod()))
    agent = fedpob.PrefAgent([theta], theta, lam=lam)
    f = oracles.Duels(X, omega)
    agent.grad_L = dual

    def objective(x):
        value = f(x) - dual @ x + lam / 2 * (x - theta) @ (x - theta)
        return value, f.gradient(x) - dual + lam * (x - theta)

    ours = agent.local_model(X, omega)
    scipys = minimize(objective, theta, jac=True, tol=1e-7)
    assert objective(ours)[0] <= scipys.fun + 1e-10
    close(ours, scipys.x, 1e-4)


@given(worlds)
def test_12_the_duel_is_the_leader_against_its_most_hopeful_rival(w):
    for s in trace(w):
        beta = np.sqrt(2 * np.log(10) + w.d * np.log(1 + s.t * w.N / (w.d * w.lam)))
        for U, (p1, p2) in zip(w.pools, s.pairs.values(), strict=True):
            mean = U @ s.before.theta
            hope = mean + beta * oracles.widths(U - U[p1], s.earlier, w.lam)
            assert mean[p1] > mean.max() - 1e-8 and hope[p2] > hope.max() - 1e-8


# ---- What the dual is for -----------------------------------------------------------------------


@given(seeds, st.integers(1, 3), st.integers(1, 3), st.floats(0.7, 2))
def test_13_frozen_duels_lead_to_the_pooled_mle(seed, N, d, lam):
    rng = np.random.default_rng(seed)
    duels = data(rng, N, d)
    agents, server = frozen(duels, rng.normal(size=d), lam)
    fs = [oracles.Duels(*own) for own in duels]
    best = oracles.mle(fs)
    close(settle(agents, server), best, 1e-6)
    a = np.array([-agent.grad_L / N for agent in agents])  # claim 8, at the limit: D.4.2
    close(a, [-f.gradient(best) / N for f in fs], 1e-6)
    close(a.sum(axis=0), 0, 1e-6)


@given(seeds, st.integers(1, 4), st.integers(1, 8), lams)
def test_13_the_mle_is_a_fixed_point_and_its_neighbours_are_not(seed, N, d, lam):
    rng = np.random.default_rng(seed)
    duels = data(rng, N, d)
    fs = [oracles.Duels(*own) for own in duels]

    def movement(theta):
        agents, server = frozen(duels, theta, lam)
        for agent, f in zip(agents, fs, strict=True):
            agent.grad_L = f.gradient(theta)
        return np.abs(step(agents, server) - theta).max()

    assert movement(oracles.mle(fs)) < 1e-8 and movement(oracles.mle(fs) + 0.01) > 1e-5


def test_13_directions_that_no_duel_touches_keep_theta_0():
    rng = np.random.default_rng(0)
    Q = np.linalg.qr(rng.normal(size=(4, 2)))[0]
    theta0 = rng.normal(size=4)
    duels = [(X @ Q.T, omega) for X, omega in data(rng, 2, 2)]
    best = oracles.mle([oracles.Duels(*own) for own in duels])
    close(settle(*frozen(duels, theta0, 1)), best + theta0 - Q @ Q.T @ theta0, 1e-6)


def test_14_without_the_dual_the_fixed_point_is_biased():
    duels = [record(wins=9), record(wins=5)]

    def averaged(local, theta, rounds):
        for _ in range(rounds):
            theta = np.mean([local(theta, *own) for own in duels], axis=0)
        return theta

    def proximal(lam):  # line 6, with the dual at its first value, 0
        return lambda theta, *own: fedpob.PrefAgent([[0]], theta, lam=lam).local_model(*own)

    def fedavg(theta, *own):
        return fedpob.descend(lambda x: fedpob.loss_gradient(x, *own), theta, 30, 0.001, adam=False)

    close(settle(*frozen(duels, np.zeros(1), 1)), np.log(14 / 6), 1e-6)
    close(averaged(proximal(1e-9), [0], 1), np.log(9) / 2, 1e-6)  # the mean of local MLEs
    close([np.log(14 / 6), np.log(9) / 2], [0.84730, 1.09861], 5e-6)
    close(averaged(proximal(1), [0], 30), 0.93846, 5e-6)
    close(averaged(fedavg, np.zeros(1), 250), 0.84752, 5e-6)


def stationary(duels, duals, lam, **settings):
    """The local models and the θ at which line 6 and the server rest, while the duals are held."""
    d = duals.shape[1]

    def one_round(theta):
        agents, server = frozen(duels, theta, lam, **settings)
        uploads = []
        for agent, dual in zip(agents, duals, strict=True):
            agent.grad_L = dual
            local = agent.local_model(agent.X, agent.omega)
            uploads.append(fedpob.PrefUpload(local, dual, np.zeros((d, d))))
        return np.array([upload.theta_a for upload in uploads]), server.aggregate(uploads).theta

    theta = root(lambda x: one_round(x)[1] - x, np.zeros(d), tol=1e-10).x
    local, following = one_round(theta)
    close(following, theta)
    return local, theta


@given(seeds, st.integers(2, 4), st.integers(1, 3), st.floats(0.7, 2), st.sampled_from([0, 0.3, 1]))
def test_15_local_gradients_cancel_for_any_duals_but_only_the_right_ones_agree(
    seed, m, d, lam, size
):
    rng = np.random.default_rng(seed)
    duels = data(rng, m, d)
    fs = [oracles.Duels(*own) for own in duels]
    duals = size * rng.normal(size=(m, d))

    local, theta = stationary(duels, duals, lam)
    for slope in lagrangian_slopes(fs, local, theta, -duals / m, lam / m):
        close(slope, 0, 1e-6)
    close(gradients_at(fs, local).sum(axis=0), 0, 1e-6)
    assert np.abs(local - theta).max() > 1e-6

    best = oracles.mle(fs)
    local, theta = stationary(duels, gradients_at(fs, [best] * m), lam)
    close([*local, theta], best, 1e-6)


def test_16_a_penalty_alone_can_find_the_mle_but_never_a_consensus():
    duels = [record(wins=9), record(wins=1)]
    local, theta = stationary(duels, np.zeros((2, 1)), 1)
    close(theta, oracles.mle([oracles.Duels(*own) for own in duels]))
    assert local[0] > theta + 1 and local[1] < theta - 1


@given(lams)
def test_16_on_quadratics_it_finds_the_optimum_only_for_equal_curvatures(gamma):
    def squares_gradient(theta, X, y):  # H rows with the target c give f = H(θ - c)²/2
        return X.T @ (X @ theta - y)

    def penalty_alone(H1, H2):
        rows = [(np.ones((H1, 1)), np.ones(H1)), (np.ones((H2, 1)), -np.ones(H2))]
        lam = 2 * gamma
        with mock.patch("fedpob.loss_gradient", squares_gradient):
            return stationary(
                rows, np.zeros((2, 1)), lam, solver="gd", steps=60, rate=1 / (lam + 2)
            )

    local, theta = penalty_alone(1, 1)
    close(theta, 0)
    close(local[0] - local[1], 2 / (1 + 2 * gamma))
    _, theta = penalty_alone(1, 3)
    close(theta, -2 * gamma / (4 * gamma + 3))  # the optimum is -1/2


# ---- Why the readings matter --------------------------------------------------------------------


def test_reading_a_pseudo_inverse_would_duel_the_leader_with_itself_for_ever():
    class Pseudo(fedpob.PrefAgent):
        def ucb(self, t, p1):
            z = self.u - self.u[p1]
            return z @ self.theta, np.sqrt(np.diag(z @ np.linalg.pinv(self.W_sync) @ z.T))

    def self_duels(kind, **settings):
        agent = kind(np.eye(3), [0.01, 0.02, 0], **settings)
        rounds = fedpob.run([agent], fedpob.PrefServer(3, **settings), lambda t, a, p: t % 2, 20)
        return sum(len(set(r.queries[0])) == 1 for r in rounds)

    assert (self_duels(Pseudo), self_duels(fedpob.PrefAgent)) == (20, 1)
    assert self_duels(fedpob.PrefAgent, lam=1e6) == 20  # so does a bonus smaller than θ₀'s gaps


def test_reading_without_a_ridge_theta_grows_like_ln_t():
    team = frozen([(np.ones((1, 1)), np.ones(1))], np.zeros(1), 1)
    path = [step(*team)[0] for _ in range(200)]
    # One agent takes proximal steps, which follow dθ/dt = 1/(1 + exp θ), or θ + exp θ = t + 1.
    assert_allclose([path[t - 1] + np.exp(path[t - 1]) for t in (50, 200)], [51, 201], rtol=0.02)


def test_reading_coin_flips_raise_the_running_maximum_as_agents_join():
    def reported(seed, N):
        rng = np.random.default_rng(seed)
        U = rng.normal(size=(40, 4))
        scores = rng.random(40)
        rows = [rng.choice(40, 5, replace=False) for _ in range(6)][:N]
        agents = [fedpob.PrefAgent(U[own], np.zeros(4)) for own in rows]
        rounds = fedpob.run(agents, fedpob.PrefServer(4), lambda *_: rng.integers(2), 6)
        return max(scores[rows[a][p1]] for r in rounds for a, (p1, _) in r.queries.items())

    gains = [reported(seed, 6) - reported(seed, 1) for seed in range(20)]
    assert np.mean(gains) > 3 * np.std(gains) / 20**0.5


def test_reading_with_scores_from_0_to_1_no_prompt_wins_very_often():
    widest_gap = np.ones((1, 1))
    chance = np.exp(-fedpob.loss(np.ones(1), widest_gap, np.ones(1)))
    assert round(100 * chance) == 73
