"""Random search, FLDB-GD, FLDB-OGD, FedAvg and FedOne's wiring, against centralised oracles."""

import numpy as np
import pytest
from scipy.optimize import minimize

import fedpob
from fedpob import baselines, experiments
from fedpob.methods import Setup
from fedpob.tasks import Table

LINEAR = ["fldb-gd", "fldb-ogd", "fedavg"]
ARMS = list(np.random.default_rng(0).normal(size=(3, 7, 4)))


def team(name, arms=ARMS, d=4, **settings):
    return baselines.METHODS[name].build(Setup(arms, d), **settings)


def coin(t, a, pair):
    return int(np.random.default_rng([t, a]).integers(2))


def duels(agents, server, T):
    """After each round: its number, and every duel so far as arrays of (round, agent, ...)."""
    X, y = [], []
    for t in range(1, T + 1):
        played = fedpob.play_round(t, agents, server, coin)
        X.append([ARMS[a][p] - ARMS[a][q] for a, (p, q) in played.queries.items()])
        y.append(list(played.feedback.values()))
        yield t, np.array(X), np.array(y)


def loss(theta, X, y, lam=0):
    return np.sum(np.log1p(np.exp(X @ theta)) - y * (X @ theta)) + lam * theta @ theta / 2


def gradient(theta, X, y):
    return (1 / (1 + np.exp(-X @ theta)) - y).ravel() @ X.reshape(-1, len(theta))


def test_random_search_tries_every_prompt_once_before_it_repeats():
    first, second, _ = team("random").agents
    picks = [first.select(t) for t in range(1, 15)]
    assert sorted(picks[:7]) == list(range(7))
    assert picks[7:] == picks[:7] != [second.select(t) for t in range(1, 8)]


@pytest.mark.parametrize("name", LINEAR)
def test_choices_follow_the_dense_formula(name):
    agents, server, _ = team(name, d=9, lam=0.4, delta=0.3, self_duels=False)
    for t, X, _ in duels(agents, server, 8):
        rows = X.reshape(-1, 4)
        inverse = np.linalg.inv(0.4 * np.eye(4) + rows.T @ rows)
        beta = np.sqrt(2 * np.log(1 / 0.3) + 9 * np.log(1 + (t + 1) * 3 / (9 * 0.4)))
        for u, agent in zip(ARMS, agents, strict=True):
            p1 = np.argmax(u @ server.theta)
            ucb = [z @ server.theta + beta * np.sqrt(z @ inverse @ z) for z in u - u[p1]]
            assert sum(agent.ucb(t + 1, p1)) == pytest.approx(ucb)
            assert agent.select(t + 1) == (p1, max(set(range(7)) - {p1}, key=ucb.__getitem__))


@pytest.mark.parametrize("name", LINEAR)
def test_self_duels_can_be_ruled_out(name):
    for allowed in (True, False):
        agent = team(name, [np.ones((2, 4))], self_duels=allowed).agents[0]
        assert agent.select(1) == (0, 0 if allowed else 1)


def test_fldb_gd_is_centralised_gradient_descent_and_its_objective_never_rises():
    agents, server, _ = team("fldb-gd", lam=0.4, steps=5)
    theta = np.zeros(4)
    for _, X, y in duels(agents, server, 8):
        for _ in range(5):
            before = loss(theta, X, y, 0.4)
            theta = theta - (gradient(theta, X, y) + 0.4 * theta) / (0.4 + np.sum(X**2) / 4)
            assert loss(theta, X, y, 0.4) <= before
        assert all(agent.theta == pytest.approx(theta, abs=1e-12) for agent in agents)


def test_fldb_ogd_starts_at_the_minimum_stays_in_its_ball_and_averages():
    agents, server, _ = team("fldb-ogd", lam=0.4, alpha=5, radius=0.2)
    iterates, projected = [], []
    for t, X, y in duels(agents, server, 25):
        if t == 1:
            iterates.append(minimize(loss, np.zeros(4), (X, y, 0.4), jac="3-point", tol=1e-9).x)
        else:
            move = iterates[-1] - gradient(iterates[-1], X[-1], y[-1]) / (5 * (t - 1)) - iterates[0]
            projected.append(np.linalg.norm(move) > 0.4)
            iterates.append(iterates[0] + move * min(1, 0.4 / np.linalg.norm(move)))
        assert agents[1].iterate == pytest.approx(iterates[-1], abs=1e-6)
        assert agents[1].theta == pytest.approx(np.mean(iterates, axis=0), abs=1e-6)
    assert any(projected) and not all(projected)


@pytest.mark.parametrize(("reading", "end"), [("all", None), ("past", -1)])
def test_one_step_of_fedavg_is_a_centralised_step_on_the_mean_loss(reading, end):
    agents, server, _ = team("fedavg", steps=1, rate=0.1, duels=reading)
    theta = agents[0].theta
    for _, X, y in duels(agents, server, 6):
        theta = theta - 0.1 * gradient(theta, X[:end], y[:end]) / 3
        assert agents[2].theta == pytest.approx(theta, abs=1e-12)


@pytest.mark.parametrize("solver", ["gd", "adam"])
def test_fedavg_clones_learn_what_one_agent_learns(solver):
    thetas = []
    for n in (1, 4):
        agents, server, _ = team("fedavg", ARMS[:1] * n, solver=solver)
        for t in range(1, 7):
            for agent in agents:
                agent.observe(t, (t, 0), t % 2)
            message = server.aggregate([agent.upload() for agent in agents])
            for agent in agents:
                agent.download(t, message)
        thetas.append(agents[0].theta)
    assert thetas[0] == pytest.approx(thetas[1], abs=1e-12)
    assert np.linalg.norm(thetas[0]) > 0.05


@pytest.fixture(scope="module")
def table():
    U = np.random.default_rng(1).normal(size=(40, 5))
    U /= np.linalg.norm(U, axis=1, keepdims=True)
    return Table("linear", "linear", "none", list(map(str, range(40))), (1 + U[:, 0]) / 2, U)


@pytest.mark.parametrize(
    ("name", "exchanges", "floats"),
    [("fldb-gd", 1500, 30 * 2 * 5), ("fldb-ogd", 50, 3 * 5), ("fedavg", 50, 2 * 5)],
)
def test_what_a_run_costs(table, name, exchanges, floats):
    run = experiments.replay(table, name, agents=2)
    assert (run["evaluations"], run["communication_rounds"]) == (200, exchanges)
    assert run["bytes"] == 8 * 2 * 50 * (floats + 2 * 5 * 5)  # W goes up and down once a round


@pytest.mark.parametrize("name", LINEAR)
def test_it_learns_a_linear_problem(table, name):
    """A blind pick loses 0.36 here. The published step sizes are too small for 30 rounds."""
    settings = {"alpha": 1, "rate": 0.01}
    runs = [experiments.replay(table, name, 3, seed, 30, settings, scale=20) for seed in range(5)]
    assert np.mean([run["regret"] for run in runs]) < 0.05


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("fldb-gd", "lam", 0),
        ("fldb-gd", "delta", 1),
        ("fldb-gd", "steps", 0),
        ("fldb-ogd", "alpha", 0),
        ("fldb-ogd", "radius", -1),
        ("fedavg", "solver", "exact"),
        ("fedavg", "rate", np.nan),
        ("fedone", "clients", 4),
        ("fedone", "vocabulary", 0),
    ],
)
def test_bad_settings_are_named(name, setting, value):
    with pytest.raises(ValueError, match=setting):
        team(name, **{setting: value})


def share_of_good(t, a, texts):
    return [np.mean([word == "good" for word in text.split()]) for text in texts]


def test_fedone_maximises_the_score_with_one_client_a_round():
    setup = Setup(ARMS, 4, 0, 60, [["good"], ["bad", "dull"], ["vague"]])
    run = experiments.play("fedone", setup, share_of_good, {"length": 4})
    active = np.array([[texts is not None for texts in picks] for picks in run["picks"]])
    assert (active.sum(axis=0) == 1).all() and active.any(axis=1).all()
    assert (run["evaluations"], run["communication_rounds"], run["writing_calls"]) == (300, 60, 0)
    assert run["bytes"] == 60 * (1 + 3) * 8 * 4 * 4  # one upload, and a broadcast to all three
    assert np.mean([s for scores in run["feedback"] for s in scores[-10:] if s]) > 0.8  # from 0.25
    assert run == experiments.play("fedone", setup, share_of_good, {"length": 4})


def test_fedone_steps_with_adamw_when_asked():
    setup = Setup(ARMS[:1], 4, 0, 1, [["good", "bad"]])
    settings = {"length": 3, "eta": 0.5, "optimizer": "adamw", "weight_decay": 0.2}
    (agent,), server, _ = baselines.METHODS["fedone"].build(setup, **settings)
    fedpob.play_round(1, [agent], server, share_of_good)
    assert np.abs(agent.alpha).max() == pytest.approx(0.5)  # Adam's first step has the size η
    assert agent.weight_decay == 0.2


def test_fedone_finds_a_vocabulary_in_any_pool():
    common = [f"{verb} {noun}" for verb in "ABCDEF" for noun in "uvwxyz"] + ["once"]
    assert set(baselines._vocabulary(common, 200, 12)) == set("ABCDEFuvwxyz")
    assert "once" in baselines._vocabulary(common, 200, 13)
    assert baselines._vocabulary(["one long short sentence"], 3, 20) == ["one", "long", "short"]


@pytest.mark.parametrize("name", ["fedone", "promptbreeder"])
def test_replay_sends_methods_that_write_prompts_to_optimize(table, name):
    with pytest.raises(ValueError, match="fedpob optimize"):
        experiments.replay(table, name)
