"""`fast.py` against the reference: the same numbers, decisions, messages and refusals."""

import inspect
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import fedpob
from fedpob import conformance, experiments, fast
from fedpob.tasks import Table

SEEDS = st.integers(0, 2**32)
LAMS = [1e-6, 1e-3, 1.0, 30.0, 1e6]
SCORE = {
    "nu": st.sampled_from([0.0, 0.3, 2.0]),
    "D": st.sampled_from([-1.0, 0.0, 0.7, 10.0, np.inf]),
    "trigger": st.sampled_from(["stale", "fresh"]),
    "last": st.sampled_from(["synced", "initial"]),
    "repeats": st.booleans(),
}
PREF = {
    "kappa_mu": st.sampled_from([1, 3]),
    "delta": st.sampled_from([0.1, 0.9]),
    "duels": st.sampled_from(["past", "all"]),
    "self_duels": st.booleans(),
    "d": st.sampled_from([None, 768]),
}


def draw_pools(rng):
    """Overlapping pools with a duplicate and a zero row, wider or narrower than they are long."""
    n, d = rng.integers(3, 14), rng.choice([1, 2, 5, 40])
    U = rng.normal(size=(n, d)) + rng.choice([0, 2]) * rng.normal(size=d)
    U *= rng.uniform(0.5, 1.5, (n, 1)) / np.linalg.norm(U, axis=1, keepdims=True)
    U = np.vstack([U, U[0], np.zeros(d)])
    return [rng.permutation(U)[: rng.integers(1, n + 6)] for _ in range(rng.integers(1, 5))]


def close(got, want, lam=1.0):
    """Equal but for rounding, which V⁻¹ magnifies by 1/λ, and Alg. 3, line 7 by λ."""
    tolerance = max(1e-10, 1e-12 / lam, 1e-14 * lam) * max(1, np.abs(want).max())
    assert np.shape(got) == np.shape(want)
    assert np.abs(np.subtract(got, want)).max() <= tolerance


def exchange(t, teams, servers, active, lam=1.0):
    """One sync in both teams, with every message compared."""
    messages = []
    for team, server in zip(teams, servers, strict=True):
        uploads = [team[a].upload() for a in active]
        messages.append([*uploads, server.aggregate(uploads)])
        for agent in team:
            agent.download(t, messages[-1][-1])
    for got, want in zip(*messages, strict=True):
        assert type(got) is type(want)
        for x, y in zip(got, want, strict=True):
            close(np.asarray(x), y, lam)


def players(rng, n):
    return [a for a in range(n) if rng.random() < 0.8] or [0]


@pytest.mark.parametrize("lam", LAMS)
@given(SEEDS, st.fixed_dictionaries(SCORE))
def test_score_agents_follow_the_reference(lam, seed, settings):
    rng = np.random.default_rng(seed)
    pools = draw_pools(rng)
    teams = [[m.Agent(u, lam=lam, **settings) for u in pools] for m in (fast, fedpob)]
    servers = [m.Server(pools[0].shape[1]) for m in (fast, fedpob)]
    for t in range(1, 25):
        active = players(rng, len(pools))
        for a in active:
            ours, theirs = teams[0][a], teams[1][a]
            close(ours.ucb(), theirs.ucb(), lam)
            p, q = ours.select(t), theirs.select(t)
            if lam >= 1e-3:
                assert p == q
            close(*sum(theirs.ucb())[[p, q]], lam)
            s = rng.choice([0, 1, rng.normal()])
            ours.observe(t, p, s), theirs.observe(t, p, s)
            close(ours.trigger_value / t, theirs.trigger_value / t, lam)
            assert ours.wants_sync() == theirs.wants_sync()
        if any(teams[1][a].wants_sync() for a in active):
            exchange(t, teams, servers, active)
    close(teams[0][0].theta(), teams[1][0].theta(), lam)


@pytest.mark.parametrize(
    ("solver", "lam"), [*(("exact", lam) for lam in LAMS), ("gd", 0.01), ("gd", 30), ("adam", 1)]
)
@given(SEEDS, st.fixed_dictionaries(PREF))
def test_pref_agents_follow_the_reference(solver, lam, seed, settings):
    rng = np.random.default_rng(seed)
    pools = draw_pools(rng)
    theta0 = rng.normal(0, rng.choice([0, 0.01, 1]), pools[0].shape[1])
    settings = {**settings, "lam": lam, "solver": solver, "steps": 5, "rate": 0.01}
    teams = [[m.PrefAgent(u, theta0, **settings) for u in pools] for m in (fast, fedpob)]
    servers = [m.PrefServer(len(theta0), lam=lam) for m in (fast, fedpob)]
    for t in range(1, 11):
        active = players(rng, len(pools))
        for a in active:
            ours, theirs = teams[0][a], teams[1][a]
            pair, omega = ours.select(t), rng.integers(2)
            close(ours.ucb(t, pair[0]), theirs.ucb(t, pair[0]), lam)
            if lam >= 1e-3:
                assert pair == theirs.select(t)
            ours.observe(t, pair, omega), theirs.observe(t, pair, omega)
        exchange(t, teams, servers, active, lam)


@pytest.mark.parametrize(
    ("score", "pref"),
    [
        ({}, {}),
        ({"trigger": "fresh", "last": "initial", "repeats": False}, {"solver": "gd"}),
        ({"trigger": "fresh"}, {"duels": "all", "self_duels": False, "solver": "adam"}),
    ],
)
def test_the_classes_pass_verify(score, pref):
    agent, pref_agent = partial(fast.Agent, **score), partial(fast.PrefAgent, **pref)
    parts = {
        "fedpob-agent": agent,
        "fedpob-server": fast.Server,
        "fedpob-loop": (agent, fast.Server, fedpob.play_round),
        "pref-agent": pref_agent,
        "pref-server": fast.PrefServer,
        "pref-loop": (pref_agent, fast.PrefServer, fedpob.play_round),
    }
    assert conformance.check(parts, readings=score | pref)["result"] == "pass"


@pytest.mark.parametrize("name", ["Agent", "Server", "PrefAgent", "PrefServer"])
def test_the_classes_take_the_reference_s_arguments_and_defaults(name):
    assert inspect.signature(getattr(fast, name)) == inspect.signature(getattr(fedpob, name))


def unit_rows(n, d, seed=0):
    rng = np.random.default_rng(seed)
    U = rng.normal(size=(n, d)) + rng.normal(size=d)  # real embeddings share a direction too
    return U / np.linalg.norm(U, axis=1, keepdims=True)


def build(duels, kinds, server, U):
    """One agent from each module in `kinds`, each with the pool in an order of its own."""
    pools = [np.roll(U, a, axis=0) for a in range(len(kinds))]
    truth = 3 * unit_rows(1, U.shape[1], seed=1)[0]
    coins = np.random.default_rng(2)

    def feedback(t, a, query):
        if duels:
            return int(coins.random() < expit((pools[a][query[0]] - pools[a][query[1]]) @ truth))
        return pools[a][query] @ truth + coins.normal()

    if duels:
        agents = [m.PrefAgent(u, np.zeros(len(truth))) for m, u in zip(kinds, pools, strict=True)]
        return agents, server.PrefServer(len(truth)), feedback
    agents = [m.Agent(u, nu=3, D=1) for m, u in zip(kinds, pools, strict=True)]
    return agents, server.Server(len(truth)), feedback


@pytest.mark.parametrize("method", fast.METHODS)
def test_replays_are_the_reference_s(method):
    scores = np.random.default_rng(0).random(40).round(1)  # equal scores make ties
    table = Table("table", "task", "model", list(map(str, range(40))), scores, unit_rows(40, 768))
    assert experiments.find_method(method) is fast.METHODS[method]
    ours, theirs = (experiments.replay(table, method, 4, reference=r) for r in (False, True))
    assert ours == theirs  # picks, syncs, bytes and all


@pytest.mark.parametrize("duels", [False, True])
@pytest.mark.parametrize("server", [fast, fedpob])
def test_the_two_kinds_mix_in_one_team(duels, server):
    U = unit_rows(12, 20)
    want = fedpob.run(*build(duels, [fedpob] * 3, fedpob, U), 20)
    assert fedpob.run(*build(duels, [fast, fedpob, fast], server, U), 20) == want


@pytest.mark.parametrize("duels", [False, True])
def test_parties_share_nothing_but_messages(duels):
    def copy(x):
        return pickle.loads(pickle.dumps(x))

    U = unit_rows(12, 20)
    agents, server, feedback = build(duels, [fast] * 3, fast, U)
    for t, want in enumerate(fedpob.run(*build(duels, [fedpob] * 3, fedpob, U), 20), 1):
        assert fedpob.play_round(t, agents, server, feedback) == want
        agents, server = [copy(agent) for agent in agents], copy(server)


def test_an_agent_may_miss_broadcasts():
    U, W = unit_rows(9, 12), fast.Gram(np.empty((0, 12)))
    norms = fast.Norms(U, 0.5)
    for k, x in enumerate(unit_rows(30, 12, seed=1)):
        W = W.plus([fast.Gram(x[None])])
        fast.Norms(U, 0.5).follow(W), fast.Norms(U, 2.0).follow(W)  # others, who miss nothing
        if k % 3:
            norms.follow(W)
            close(norms.distances(4), fedpob.inverse_norm(U - U[4], 0.5 * np.eye(12) + W))


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-8, 1e-4])
def test_near_duplicates_keep_their_small_distances(gap):
    U = unit_rows(6, 30)
    U[1] = U[0] + gap * U[2]
    norms, W = fast.Norms(U, 1.0), fast.Gram(U[2:] - U[0])
    norms.follow(W)
    assert_allclose(norms.distances(0), fedpob.inverse_norm(U - U[0], np.eye(30) + W), rtol=1e-6)


@pytest.mark.parametrize("gap", [1e-12, 1e-8, 1e-4])
def test_line_6_is_solved_for_nearly_parallel_duels(gap):
    U = unit_rows(6, 30)
    U[3:] = U[:3] + gap * U[3:]
    teams = [[m.PrefAgent(U, U[0], duels="all")] for m in (fast, fedpob)]
    servers = [m.PrefServer(30) for m in (fast, fedpob)]
    for t, pair in enumerate([(0, 1), (3, 4), (0, 2), (3, 5), (1, 5), (2, 4), (0, 3)], 1):
        for (agent,) in teams:
            agent.observe(t, pair, t % 2)
        exchange(t, teams, servers, [0])


@pytest.mark.parametrize("lam", [1e-6, 1.0])
def test_10000_scores_neither_drift_nor_pile_up(lam):
    U, rng = unit_rows(8, 12), np.random.default_rng(0)
    agent, rows, scores = fast.Agent(U, lam=lam, nu=2, D=np.inf), [], rng.random(10_000)
    for t, s in enumerate(scores, 1):
        rows.append(agent.select(t))
        agent.observe(t, rows[-1], s)
    X = U[rows]
    solved = np.linalg.solve(lam * np.eye(12) + X.T @ X, U.T).T
    close(agent.ucb(), [solved @ (scores @ X), 2 * np.sqrt((solved * U).sum(axis=1))])
    assert len(pickle.dumps(agent)) < 10_000


def test_many_duels_neither_drift_nor_pile_up():
    U = unit_rows(5, 6)
    (agent,), server, feedback = build(True, [fast], fast, U)
    past = fedpob.run([agent], server, feedback, 2000)[:-1]
    X = np.array([U[r.queries[0][0]] - U[r.queries[0][1]] for r in past])
    omega = np.array([r.feedback[0] for r in past])
    close(agent.grad_L, fedpob.loss_gradient(agent.theta_a, X, omega))  # line 6 was solved
    assert len(pickle.dumps(agent)) < 10_000


@pytest.mark.parametrize("duels", [False, True])
@pytest.mark.parametrize(("agents", "n", "d"), [(40, 5, 768), (2, 5000, 8)])
def test_no_dense_matrix_per_agent_and_none_over_the_pool(duels, agents, n, d):
    tracemalloc.start()
    rounds = fedpob.run(*build(duels, [fast] * agents, fast, unit_rows(n, d)), 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert any(r.exchanges for r in rounds)
    assert peak < 20e6  # either would take 190 MB


class Indefinite:
    def aggregate(self, uploads):
        return fedpob.Broadcast(-2 * I3, E)


E, I3, NAN = np.ones(3), np.eye(3), np.full((3, 3), np.nan)
MISUSES = {
    "no arms": lambda m, a, p: m.Agent(np.empty((0, 3))),
    "NaN arms": lambda m, a, p: m.Agent(NAN),
    "lam": lambda m, a, p: m.Agent(I3, lam=0),
    "trigger": lambda m, a, p: m.Agent(I3, trigger="new"),
    "nu": lambda m, a, p: m.Agent(I3, nu=-1),
    "threshold": lambda m, a, p: m.Agent(I3, D=np.nan),
    "last": lambda m, a, p: m.Agent(I3, last="first"),
    "kappa_mu": lambda m, a, p: m.PrefAgent(I3, E, kappa_mu=0),
    "delta": lambda m, a, p: m.PrefAgent(I3, E, delta=1),
    "duels": lambda m, a, p: m.PrefAgent(I3, E, duels="new"),
    "solver": lambda m, a, p: m.PrefAgent(I3, E, solver="sgd"),
    "steps": lambda m, a, p: m.PrefAgent(I3, E, steps=0),
    "pref d": lambda m, a, p: m.PrefAgent(I3, E, d=0),
    "round": lambda m, a, p: a.select(0),
    "row": lambda m, a, p: a.observe(2, -1, 0.5),
    "score": lambda m, a, p: a.observe(2, 0, np.nan),
    "text score": lambda m, a, p: a.observe(2, 0, "1"),
    "W_sync": lambda m, a, p: a.download(2, fedpob.Broadcast(NAN, E)),
    "narrow W_sync": lambda m, a, p: a.download(2, fedpob.Broadcast(fast.Gram(np.eye(2)), E)),
    "b_sync": lambda m, a, p: a.download(2, fedpob.Broadcast(I3, E[:2])),
    "indefinite": lambda m, a, p: fedpob.run([m.Agent(I3, D=-1)], Indefinite(), lambda *_: 1, 2),
    "d": lambda m, a, p: m.Server(0),
    "no uploads": lambda m, a, p: m.Server(3).aggregate([]),
    "W_new": lambda m, a, p: m.Server(3).aggregate([fedpob.Upload(NAN, E)]),
    "b_new": lambda m, a, p: m.Server(3).aggregate([fedpob.Upload(I3, NAN[0])]),
    "theta0": lambda m, a, p: m.PrefAgent(I3, E[:2]),
    "pair": lambda m, a, p: p.observe(2, (0, 3), 1),
    "outcome": lambda m, a, p: p.observe(2, (0, 1), 0.5),
    "unsynced": lambda m, a, p: p.observe(2, (0, 1), 1),
    "theta": lambda m, a, p: p.download(2, fedpob.PrefBroadcast(NAN[0], I3)),
    "pref W_sync": lambda m, a, p: p.download(2, fedpob.PrefBroadcast(E, I3[:2])),
    "rate": lambda m, a, p: m.PrefAgent(I3, E, lam=1e4, solver="gd"),
    "server lam": lambda m, a, p: m.PrefServer(3, lam=-1),
    "no pref uploads": lambda m, a, p: m.PrefServer(3).aggregate([]),
    "grad_L": lambda m, a, p: m.PrefServer(3).aggregate([fedpob.PrefUpload(E, E[:2], I3)]),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_bad_input_is_refused_in_the_reference_s_words_and_changes_nothing(misuse):
    errors = []
    for m in (fast, fedpob):
        agents = m.Agent(I3), m.PrefAgent(I3, E)
        agents[0].observe(1, 0, 0.5), agents[1].observe(1, (0, 1), 1)
        before = pickle.dumps(agents)
        with pytest.raises(ValueError) as error:
            MISUSES[misuse](m, *agents)
        assert pickle.dumps(agents) == before
        errors.append(str(error.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("between", ["nothing", "a look", "a play", "another upload"])
def test_a_lone_agent_follows_the_reference_whatever_comes_between_upload_and_download(between):
    rng = np.random.default_rng(0)
    U = np.vstack([rng.normal(size=(5, 30)), np.zeros(30)])
    plays = list(zip(rng.integers(6, size=80), rng.random(80), strict=True))
    seen = {fast: [], fedpob: []}
    for module in seen:
        agent, server = module.Agent(U, D=0), module.Server(30)
        for t, (p, s) in enumerate(plays, 1):
            agent.observe(t, p, s)
            seen[module].append([agent.wants_sync(), *sum(agent.ucb())])
            if t % 3:
                continue
            message = server.aggregate([agent.upload()])
            if between == "a look":
                agent.ucb()
            if between == "a play":
                agent.observe(t, 0, 0.5)
            if between == "another upload":
                agent.upload()
            agent.download(t, message)
    close(seen[fast], seen[fedpob])


def test_a_table_is_reduced_to_its_span_once_and_again_if_it_is_changed(monkeypatch):
    rng = np.random.default_rng(5)
    table = Table("t", "t", "m", list("abcdefgh"), rng.random(8), rng.normal(size=(8, 20)))
    qr, factored = np.linalg.qr, []
    monkeypatch.setattr(np.linalg, "qr", lambda A, mode: factored.append(A) or qr(A, mode))
    for seed in range(3):
        experiments.replay(pickle.loads(pickle.dumps(table)), seed=seed, rounds=3)
    assert len(factored) == 1
    table.embeddings[3, 7] += 1e-6
    experiments.replay(table, rounds=3)
    assert len(factored) == 2
