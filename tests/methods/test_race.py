"""The race and halving, on made-up outcomes."""

import numpy as np
import pytest

from fedpob import halving, race
from fedpob.experiments import play_calls
from fedpob.methods import Method, Setup, Team

BOTH = pytest.mark.parametrize("method", ["fedpob-race", "halving"])
WORDS = ["sort", "name", "give", "find", "the", "a", "short", "word", "answer", "kind", "list"]


def pool(n, seed=0, d=6):
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(WORDS, 5)) + f" {p}" for p in range(n)]
    return rng.normal(size=(n, d)), texts


def outcomes(accuracies, examples, seed=0):
    """Right or wrong, with easy and hard examples."""
    rng = np.random.default_rng(seed)
    chance = np.asarray(accuracies)[:, None] + rng.uniform(-0.2, 0.2, examples)
    return (rng.random(chance.shape) < chance).astype(float)


def play(method, tables, calls, *, pools=None, starts=(), seed=0, watch=None, **settings):
    """Agent a has the outcomes `tables[a]`, with a row for each prompt of the common pool."""
    arms, texts = pool(len(tables[0]))
    pools = pools or [range(len(arms))] * len(tables)
    setup = Setup(
        arms=[arms[list(rows)] for rows in pools],
        d=arms.shape[1],
        seed=seed,
        prompts=[[texts[row] for row in rows] for rows in pools],
        examples=[table.shape[1] for table in tables],
        calls=calls,
        starts=starts,
    )

    def feedback(t, a, cells):
        return [tables[a][pools[a][row], example] for row, example in cells]

    return play_calls(method, setup, feedback, settings, pools=pools, watch=watch)


def cells_of(run, a=0):
    return [tuple(cell) for pick in run["picks"][a] for cell in pick or []]


def pooled_posterior(agents, lam=3.0):
    """Least squares on everyone's raw calls, with a free coefficient for each team's example."""
    calls = [
        (agent.phi[row], (agent.index, example), score)
        for agent in agents
        for (row, example), score in zip(agent.cells.tolist(), agent.scores, strict=True)
    ]
    examples = sorted({example for _, example, _ in calls})
    m = len(calls[0][0])
    X = np.array([[*phi, *(example == e for e in examples)] for phi, example, _ in calls])
    X = np.vstack([X, np.sqrt(lam) * np.eye(m, X.shape[1])])
    y = np.append([score for _, _, score in calls], np.zeros(m))
    solution = np.linalg.lstsq(X, y)[0]
    variance = (np.sum((y - X @ solution) ** 2) + 1) / (len(calls) - len(examples) + 10)
    return solution[:m], variance * np.linalg.inv(X.T @ X)[:m, :m]


@pytest.mark.parametrize("seed", range(4))
def test_the_federated_posterior_is_the_pooled_one(seed):
    rng = np.random.default_rng(seed)
    tables = [rng.random((20, examples)) for examples in (7, 12, 30)]
    pools = [rng.permutation(20)[:size].tolist() for size in (20, 9, 14)]
    agents = {}

    def watch(a, agent, spent):
        agents[a] = agent

    play("fedpob-race", tables, 90, pools=pools, seed=seed, watch=watch, exchanges=2 + seed)
    theta, covariance = pooled_posterior(agents.values())
    for a, agent in agents.items():
        common = agents[0].phi[[pools[0].index(row) for row in pools[a]]]
        np.testing.assert_allclose(agent.phi, common, atol=1e-12)
        x = agent.phi - agent.phi.mean(axis=0)
        mean, sd = agent.posterior()
        np.testing.assert_allclose(mean, x @ theta, atol=1e-9)
        np.testing.assert_allclose(sd, np.sqrt(np.diag(x @ covariance @ x.T)), atol=1e-9)


@BOTH
@pytest.mark.parametrize("offset", [0.2, -0.37, 100.0])
@pytest.mark.parametrize("seed", range(3))
def test_a_constant_added_to_one_team_changes_no_decision(method, offset, seed):
    tables = [outcomes(np.linspace(0.3, 0.7, 15), 20, seed=10 * seed + a) for a in range(3)]
    plain = play(method, tables, 80, seed=seed)
    moved = play(method, [tables[0], tables[1] + offset, tables[2]], 80, seed=seed)
    assert moved["picks"] == plain["picks"]
    assert [best["row"] for best in moved["best"]] == [best["row"] for best in plain["best"]]
    assert moved["best"][1]["score"] == pytest.approx(plain["best"][1]["score"] + offset)


def test_an_upload_holds_nothing_of_an_example_s_difficulty():
    arms, texts = pool(6)
    cells = [(row, example) for row in range(4) for example in range(5)]
    scores = np.random.default_rng(0).random(len(cells))
    uploads = []
    for difficulty in (np.zeros(5), np.array([3, -1, 0.5, 0, 9])):
        agent = race.Agent(arms, texts, examples=5, calls=20, exchanges=2)
        agent.download(1, race.Server(6).aggregate([agent.upload()]))
        agent.observe(2, cells, scores + [difficulty[example] for _, example in cells])
        uploads.append(agent.upload())
    assert np.abs(uploads[0].b).max() > 0.01
    for first, second in zip(*uploads, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-10)


@BOTH
@pytest.mark.parametrize("prompts", [1, 2, 3, 40])
@pytest.mark.parametrize("examples", [1, 2, 13])
@pytest.mark.parametrize("calls", [1, 7, 60])
def test_any_size_ends_within_its_budget_with_an_answer_that_was_tried(
    method, prompts, examples, calls
):
    table = np.random.default_rng(0).random((prompts, examples))  # partial credit
    run = play(method, [table], calls)
    cells = cells_of(run)
    assert len(cells) == len(set(cells)) == run["llm_calls"] <= calls
    if method == "fedpob-race":
        assert len(cells) == min(calls, table.size)
    assert run["best"][0]["row"] in {row for row, _ in cells}
    for finalist in run["finalists"][0]:
        assert 0 <= finalist["low"] <= finalist["estimate"] <= finalist["high"] <= 1
        assert finalist["calls"] == sum(row == finalist["row"] for row, _ in cells)


@pytest.mark.parametrize("seed", range(5))
def test_with_everything_bought_the_answer_is_the_best_plain_mean(seed):
    table = np.random.default_rng(seed).random((12, 4))
    run = play("fedpob-race", [table], 10**6)
    assert run["llm_calls"] == table.size
    assert run["best"][0]["row"] == table.mean(axis=1).argmax()
    assert run["best"][0]["score"] == pytest.approx(table.mean(axis=1).max())


@BOTH
@pytest.mark.parametrize("score", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("calls", [40, 1000])
def test_equal_outcomes_keep_the_start_and_claim_no_certainty(method, score, calls):
    run = play(method, [np.full((9, 12), score)], calls, starts=[5])
    winner = run["finalists"][0][0]
    assert winner["row"] == 5
    assert winner["estimate"] == pytest.approx(score)
    assert winner["high"] - winner["low"] > 0.1
    if method == "halving":  # it has no posterior
        assert winner["chance"] is None
    else:
        assert 0 < winner["chance"] < 0.5


@BOTH
def test_a_hopeless_start_runs_first_and_is_reported(method):
    table = outcomes([0.8] * 19 + [-1], 40)
    run = play(method, [table], 400, starts=[19])
    assert cells_of(run)[0][0] == 19
    assert run["best"][0]["row"] != 19
    assert run["finalists"][0][-1]["row"] == 19


@BOTH
def test_a_clear_winner_is_found_and_gets_the_most_calls(method):
    for seed in range(8):
        accuracies = np.full(25, 0.3)
        accuracies[3 * seed] = 0.9
        winner, *others = play(method, [outcomes(accuracies, 80, seed)], 500)["finalists"][0]
        assert winner["row"] == 3 * seed
        assert winner["calls"] > 500 / 25
        if method == "fedpob-race":
            assert winner["chance"] > 0.9


def test_a_larger_budget_buys_the_same_calls_first():
    table = outcomes(np.linspace(0.3, 0.7, 30), 50)
    small = cells_of(play("fedpob-race", [table], 133))
    assert cells_of(play("fedpob-race", [table], 300))[:133] == small


def test_intervals_cover_the_true_score():
    covered = []
    for seed in range(40):
        accuracies = np.random.default_rng(seed).uniform(0.35, 0.65, 12)
        winner = play("fedpob-race", [outcomes(accuracies, 200, seed)], 120)["finalists"][0][0]
        covered.append(winner["low"] <= accuracies[winner["row"]] <= winner["high"])
    assert sum(covered) >= 34  # a true 95% interval does worse once in 300 tries


@pytest.mark.parametrize("exchanges", [0, 1, 2, 6, 50])
def test_teams_exchange_no_more_than_they_may_and_last_at_the_end(exchanges):
    tables = [outcomes(np.linspace(0.3, 0.7, 8), examples) for examples in (2, 30, 30)]
    run = play("fedpob-race", tables, 47, exchanges=exchanges)
    assert [len(cells_of(run, a)) for a in range(3)] == [16, 47, 47]
    assert run["communication_rounds"] <= exchanges
    if exchanges > 1:
        assert (run["sync_rounds"][0], run["sync_rounds"][-1]) == (1, run["rounds"])


def test_an_agent_that_missed_the_survey_catches_up():
    arms, texts = pool(8)
    early, late = (
        race.Agent(arms[rows], texts[rows], examples=9, calls=20, index=a, exchanges=3)
        for a, rows in enumerate([slice(0, 6), slice(3, 8)])
    )
    server = race.Server(6)
    early.download(1, server.aggregate([early.upload()]))
    for agent in (early, late):
        cells = agent.select(2)
        agent.observe(2, cells, np.random.default_rng(agent.index).random(len(cells)))
    for t in (3, 4):
        totals = server.aggregate([early.upload(), late.upload()])
        early.download(t, totals)
        late.download(t, totals)
    theta, _ = pooled_posterior([early, late])
    np.testing.assert_allclose(late.phi[:3], early.phi[3:], atol=1e-12)
    x = late.phi - late.phi.mean(axis=0)
    np.testing.assert_allclose(late.posterior()[0], x @ theta, atol=1e-9)


@pytest.mark.parametrize(
    "cells, scores, cause",
    [
        ([(0, 0)], [1], "only once"),
        ([(1, 1), (1, 1)], [1, 1], "only once"),
        ([(4, 0)], [1], "rows below 4"),
        ([(0, -1)], [1], "examples below 3"),
        ([(0.5, 1)], [1], "a list of"),
        ([(1, 1)], [np.nan], "finite"),
        ([(1, 1)], [1, 0], "shape"),
    ],
)
def test_a_bad_observation_is_refused_and_changes_nothing(cells, scores, cause):
    agent = race.Agent(*pool(4), examples=3, calls=10)
    agent.observe(1, [(0, 0)], [1])
    with pytest.raises(ValueError, match=cause):
        agent.observe(2, cells, scores)
    assert (agent.cells.tolist(), agent.scores.tolist()) == ([[0, 0]], [1])


def test_the_race_needs_no_texts():
    agent = race.Agent(np.eye(3), examples=20, calls=45)
    while cells := agent.select(1):
        agent.observe(1, cells, [row == 1 for row, _ in cells])
    assert agent.recommend() == 1


def test_halving_drops_the_worse_half_on_shared_examples():
    agent = halving.Agent(range(8), examples=100, calls=48)
    while cells := agent.select(1):
        agent.observe(1, cells, [row / 10 for row, _ in cells])
    assert [len(scores) for scores in agent.scores] == [2, 2, 2, 2, 6, 6, 14, 14]
    assert [finalist["row"] for finalist in agent.finalists()] == [7, 6, 5, 4, 3]


def test_a_method_that_asks_for_too_much_is_held_to_its_budget():
    class Greedy(halving.Agent):
        def select(self, t):
            return list(self.due)

    greedy = Method("calls", lambda setup: Team([Greedy(range(4), 50, 1000)]))
    assert play(greedy, [outcomes([0.5] * 4, 50)], 9)["llm_calls"] == 9


def test_a_lead_on_a_few_contested_examples_does_not_win():
    agent = race.Agent(np.eye(3), examples=40, calls=100)
    steady = [(0, e) for e in range(40)]  # right on all but the first three
    poor = [(1, e) for e in range(40)]
    lucky = [(2, e) for e in range(3)]  # right on just those
    scores = [e >= 3 for _, e in steady] + [e >= 10 for _, e in poor] + [True] * 3
    agent.observe(1, steady + poor + lucky, scores)
    assert agent.posterior()[0].argmax() == 2
    assert agent.recommend() == agent.finalists()[0]["row"] == 0
    assert agent.select(2)[0][0] == 2


@pytest.mark.parametrize(("prompts", "batch", "each"), [(50, 10, 2), (3, 24, 8)])
def test_a_first_step_is_full_and_spread_over_the_pool(prompts, batch, each):
    cells = race.Agent(*pool(prompts), examples=40, calls=100, batch=batch).select(1)
    calls = np.bincount([row for row, _ in cells])
    assert len(cells) == batch and set(calls[calls > 0]) == {each}
