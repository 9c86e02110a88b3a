"""Claims about Algorithms 3-4 and Appendix D. The numbers are those of docs/claims.md."""

from types import SimpleNamespace

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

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
    theta, luck = rng.normal(size=d), rng.logistic(size=(T + 1, N))
    w = SimpleNamespace(pools=pools, theta0=rng.normal(0, 0.3, d), d=d, N=N, T=T, lam=lam)
    w.duel = lambda t, a, p: int((pools[a][p[0]] - pools[a][p[1]]) @ theta > luck[t, a])
    return w


worlds = st.builds(world, seeds, st.integers(1, 8), st.integers(1, 4), st.integers(1, 15), lams)


def trace(w, duels="past", **settings):
    """Each round's state, with the f_i of that round rebuilt from the queries and answers alone."""
    settings |= {"lam": w.lam, "kappa_mu": w.N, "duels": duels}
    agents = [fedpob.PrefAgent(U, w.theta0, **settings) for U in w.pools]
    server, X, omega = fedpob.PrefServer(w.d, lam=w.lam), np.zeros((w.N, w.T, w.d)), []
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
    both, n = np.vstack([np.eye(d)] * 2), 2 * d + 2
    X = [np.vstack([both, rng.uniform(-1, 1, (n, d))]) for _ in range(N)]
    return [(x, np.r_[np.ones(d), np.zeros(d), rng.integers(0, 2, n)]) for x in X]


def frozen(duels, theta0, lam, **settings):
    """Agents that hold these duels and one prompt, so that further rounds add no information."""
    agents = [fedpob.PrefAgent([0 * theta0], theta0, lam=lam, **settings) for _ in duels]
    for agent, (X, omega) in zip(agents, duels, strict=True):
        agent.X, agent.omega = X, omega
    return agents, fedpob.PrefServer(len(theta0), lam=lam)


def step(agents, server):
    fedpob.play_round(1, agents, server, lambda t, a, pair: 1)
    return agents[0].theta


def settle(agents, server):
    """Rounds until nothing moves."""
    for _ in range(2000):
        old, new = agents[0].theta, step(agents, server)
        if max(np.abs(x - old).max() for x in [new, *(a.theta_a for a in agents)]) < 1e-8:
            return new
    pytest.fail("no fixed point in 2,000 rounds")


# ---- True --------------------------------------------------------------------------------------


@given(worlds, readings)
def test_5_the_dual_is_the_gradient_after_an_exact_solve(w, duels):
    for s in trace(w, duels):
        close(s.duals, [f.gradient(x) for f, x in zip(s.fs, s.local, strict=True)])


@given(worlds, st.sampled_from(["gd", "adam"]), st.integers(1, 5))
def test_5_otherwise_they_differ_by_the_residual_of_line_6(w, solver, steps):
    for s in trace(w, solver=solver, steps=steps, rate=0.05):
        gradients = np.array([f.gradient(x) for f, x in zip(s.fs, s.local, strict=True)])
        residuals = gradients - s.before.duals + w.lam * (s.local - s.before.theta)
        close(gradients - s.duals, residuals)


@given(seeds, st.integers(1, 3), st.integers(1, 3), st.floats(0.7, 2))
def test_6_frozen_duels_lead_to_the_pooled_mle(seed, N, d, lam):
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
def test_6_the_mle_is_a_fixed_point_and_its_neighbours_are_not(seed, N, d, lam):
    rng = np.random.default_rng(seed)
    duels = data(rng, N, d)
    fs = [oracles.Duels(*own) for own in duels]

    def movement(theta):
        agents, server = frozen(duels, theta, lam)
        for agent, f in zip(agents, fs, strict=True):
            agent.grad_L = f.gradient(theta)
        return np.abs(step(agents, server) - theta).max()

    assert movement(oracles.mle(fs)) < 1e-8 and movement(oracles.mle(fs) + 0.01) > 1e-5


def test_6_directions_that_no_duel_touches_keep_theta_0():
    rng = np.random.default_rng(0)
    Q, theta0 = np.linalg.qr(rng.normal(size=(4, 2)))[0], rng.normal(size=4)
    duels = [(X @ Q.T, omega) for X, omega in data(rng, 2, 2)]
    best = oracles.mle([oracles.Duels(*own) for own in duels])
    close(settle(*frozen(duels, theta0, 1)), best + theta0 - Q @ Q.T @ theta0, 1e-6)


@given(seeds, st.integers(1, 4), st.integers(1, 8), lams)
def test_7_equations_7_and_8_are_the_lagrangians_gradients(seed, m, d, gamma):
    rng = np.random.default_rng(seed)
    duels, theta, (local, a) = data(rng, m, d), rng.normal(size=d), rng.normal(size=(2, m, d))
    fs = [oracles.Duels(*own) for own in duels]
    slopes = np.array([fedpob.loss_gradient(x, *own) for x, own in zip(local, duels, strict=True)])
    eq7 = slopes / m + a + gamma * (local - theta)
    eq8 = -a.sum(axis=0) - gamma * (local - theta).sum(axis=0)
    L = oracles.lagrangian
    close(eq7, oracles.differences(lambda x: L(fs, x, theta, a, gamma), local), 1e-6)
    close(eq8, oracles.differences(lambda x: L(fs, local, x, a, gamma), theta), 1e-6)


@given(worlds, readings)
def test_8_algorithms_3_and_4_are_consensus_admm(w, duels):
    local, a, gamma = np.tile(w.theta0, (w.N, 1)), np.zeros((w.N, w.d)), w.lam / w.N
    for s in trace(w, duels):
        theta = oracles.admm_global(local, a, gamma)
        local = oracles.admm_local(s.fs, theta, a, gamma)
        a = oracles.admm_dual(local, theta, a, gamma)
        close(s.before.theta, theta)
        close(s.local, local)
        close(-s.duals / w.N, a)
    close(s.theta, oracles.admm_global(local, a, gamma))


def test_8_the_order_local_global_dual_gives_other_iterates():
    duels, theta0 = data(np.random.default_rng(0), 2, 2), np.zeros(2)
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


def test_10_without_the_dual_the_fixed_point_is_biased():
    duels = [(np.ones((10, 1)), 1.0 * (np.arange(10) < wins)) for wins in (9, 5)]

    def averaged(local, theta, rounds):
        for _ in range(rounds):
            theta = np.mean([local(theta, *own) for own in duels], axis=0)
        return theta

    def proximal(lam):  # line 6, with the dual at its first value, 0
        return lambda theta, *own: fedpob.PrefAgent([[0]], theta, lam=lam).local_model(*own)

    def fedavg(theta, *own):
        return fedpob.descend(lambda x: fedpob.loss_gradient(x, *own), theta, 30, 0.001, adam=False)

    close(settle(*frozen(duels, np.zeros(1), 1)), np.log(14 / 6), 1e-6)  # 0.84730
    close(averaged(proximal(1e-9), [0], 1), np.log(9) / 2, 1e-6)  # the mean of local MLEs: 1.09861
    close(averaged(proximal(1), [0], 30), 0.93846, 1e-5)
    close(averaged(fedavg, np.zeros(1), 250), 0.84752, 1e-5)


@given(worlds)
def test_21_the_duel_is_the_leader_against_its_most_hopeful_rival(w):
    for s in trace(w):
        beta = np.sqrt(2 * np.log(10) + w.d * np.log(1 + s.t * w.N / (w.d * w.lam)))
        for U, (p1, p2) in zip(w.pools, s.pairs.values(), strict=True):
            mean = U @ s.before.theta
            hope = mean + beta * oracles.widths(U - U[p1], s.earlier, w.lam)
            assert mean[p1] > mean.max() - 1e-8 and hope[p2] > hope.max() - 1e-8


@given(seeds, st.integers(1, 8), lams)
def test_22_equation_5_is_the_btl_likelihood_and_line_6_finds_its_minimum(seed, d, lam):
    rng = np.random.default_rng(seed)
    ((X, omega),), (theta, dual) = data(rng, 1, d), rng.normal(size=(2, d))
    win = 1 / (1 + np.exp(-X @ theta))
    close(fedpob.loss(theta, X, omega), -np.log(np.where(omega, win, 1 - win).prod()))
    agent, f = fedpob.PrefAgent([theta], theta, lam=lam), oracles.Duels(X, omega)
    agent.grad_L = dual

    def objective(x):
        value = f(x) - dual @ x + lam / 2 * (x - theta) @ (x - theta)
        return value, f.gradient(x) - dual + lam * (x - theta)

    ours, scipys = agent.local_model(X, omega), minimize(objective, theta, jac=True, tol=1e-7)
    assert objective(ours)[0] <= scipys.fun + 1e-10
    close(ours, scipys.x, 1e-4)


# ---- True only in part -------------------------------------------------------------------------


def stationary(H, c, a, gamma):
    """Eq. 7 and 8 as one linear system, for f_i = H_i (θ - c_i)²/2 on the line."""
    m = len(H)
    A = np.diag(np.r_[H / m + gamma, m * gamma])
    A[:m, m] = A[m, :m] = -gamma
    x = np.linalg.solve(A, np.r_[H * c / m - a, a.sum()])
    fs = [lambda z, i=i: H[i] / 2 * (z[0] - c[i]) ** 2 for i in range(m)]
    slope = oracles.differences(
        lambda y: oracles.lagrangian(fs, y[:m, None], y[m:], a[:, None], gamma), x, h=1e-3
    )
    close(slope, 0)
    return x[:m], x[m]


@given(seeds, st.integers(2, 4), lams, st.sampled_from([0, 1, 3]))
def test_15_local_gradients_cancel_for_any_duals_but_only_the_right_ones_agree(
    seed, m, gamma, size
):
    rng = np.random.default_rng(seed)
    H, c, a = rng.uniform(0.5, 3, m), rng.normal(size=m), size * rng.normal(size=m)
    local, theta = stationary(H, c, a, gamma)
    close(H @ (local - c), 0)
    assert np.abs(local - theta).max() > 1e-9
    best = H @ c / H.sum()
    close(np.r_[stationary(H, c, -H * (best - c) / m, gamma)], best)


@given(lams)
def test_16_a_penalty_alone_finds_the_optimum_only_for_equal_curvatures(gamma):
    c, no_duals = np.array([1.0, -1]), np.zeros(2)
    local, theta = stationary(np.array([1.0, 1]), c, no_duals, gamma)
    assert theta == pytest.approx(0) and local[0] - local[1] == pytest.approx(2 / (1 + 2 * gamma))
    theta = stationary(np.array([1.0, 3]), c, no_duals, gamma)[1]
    assert theta == pytest.approx(-2 * gamma / (4 * gamma + 3)) != -1 / 2


@given(seeds, st.integers(2, 8), st.integers(0, 1))
def test_17_one_upload_gives_away_the_duel_and_its_winner(seed, d, omega):
    rng = np.random.default_rng(seed)
    U, pair = rng.normal(size=(6, d)), rng.choice(6, 2, replace=False)
    agent = fedpob.PrefAgent(U, np.zeros(d), duels="all")
    agent.observe(1, pair, omega)
    message, X = agent.upload(), U[:, None] - U
    fits = np.abs(X[..., None] * X[:, :, None] - message.W_new).max(axis=(2, 3)) < 1e-12
    winner_first = np.argwhere(fits & (X @ message.grad_L < 0)).tolist()
    assert winner_first == [list(pair if omega else pair[::-1])]


# ---- Why the readings matter -------------------------------------------------------------------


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
        U, scores = rng.normal(size=(40, 4)), rng.random(40)
        rows = [rng.choice(40, 5, replace=False) for _ in range(6)][:N]
        agents = [fedpob.PrefAgent(U[own], np.zeros(4)) for own in rows]
        rounds = fedpob.run(agents, fedpob.PrefServer(4), lambda *_: rng.integers(2), 6)
        return max(scores[rows[a][p1]] for r in rounds for a, (p1, _) in r.queries.items())

    gains = [reported(seed, 6) - reported(seed, 1) for seed in range(20)]
    assert np.mean(gains) > 3 * np.std(gains) / 20**0.5
