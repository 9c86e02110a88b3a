"""The race and halving, on made-up outcomes."""

from itertools import product

import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.special import softmax
from scipy.stats import multivariate_t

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


def play(
    method, tables, calls, *, pools=None, starts=(), inputs=(), seed=0, watch=None, **settings
):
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
        inputs=inputs,
    )

    def feedback(t, a, cells):
        return [tables[a][pools[a][row], example] for row, example in cells]

    return play_calls(method, setup, feedback, settings, pools=pools, watch=watch)


def cells_of(run, a=0):
    return [tuple(cell) for pick in run["picks"][a] for cell in pick or []]


def contrasts(agents):
    """The features and scores of raw calls, in a basis that no example's difficulty reaches."""
    calls = [
        (agent.phi[row], (agent.index, example), score)
        for agent in agents
        for (row, example), score in zip(agent.cells.tolist(), agent.scores, strict=True)
    ]
    X, examples, y = zip(*calls, strict=True)
    basis = null_space(np.array([[e == one for e in examples] for one in set(examples)], float))
    return basis.T @ X, basis.T @ y


def wary_posterior(agent, others):
    """A mixture of Gaussian processes, conditioned on everyone's raw calls."""
    X, y = contrasts([agent])
    X_others, y_others = contrasts(others)
    x = agent.phi - agent.phi.mean(axis=0)
    identity = np.eye(x.shape[1])
    logs, means, variances = [], [], []
    for (rho, chance), lam in product([(0.95, 0.6), (0, 0.3), (-0.95, 0.1)], [3, 15, 75]):
        link = rho * X_others.T / lam  # the covariance of its θ with their scores
        weights = link @ np.linalg.inv(X_others @ X_others.T / lam + np.eye(len(y_others)))
        m, K = weights @ y_others, identity / lam - weights @ link.T
        S = X @ K @ X.T + np.eye(len(y))
        logs.append(np.log(chance) + multivariate_t(X @ m, 0.1 * S, df=10).logpdf(y))
        gain = K @ X.T @ np.linalg.inv(S)
        noise = ((y - X @ m) @ np.linalg.solve(S, y - X @ m) + 1) / (len(y) + 10)
        means.append(x @ (m + gain @ (y - X @ m)))
        variances.append(noise * np.diag(x @ (K - gain @ X @ K) @ x.T))
    weights = softmax(logs)
    mean = weights @ means
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


@pytest.mark.parametrize("seed", range(4))
def test_sums_give_the_posterior_that_everyones_raw_calls_would(seed):
    rng = np.random.default_rng(seed)
    tables = [rng.random((20, examples)) for examples in (7, 12, 30)]
    pools = [rng.permutation(20)[:size].tolist() for size in (20, 9, 14)]
    agents = {}

    def watch(a, agent, spent):
        agents[a] = agent

    play("fedpob-race", tables, 90, pools=pools, seed=seed, watch=watch, exchanges=2 + seed)
    for a, agent in agents.items():
        common = agents[0].phi[[pools[0].index(row) for row in pools[a]]]
        np.testing.assert_allclose(agent.phi, common, atol=1e-12)
        others = [other for other in agents.values() if other is not agent]
        np.testing.assert_allclose(agent.posterior(), wary_posterior(agent, others), atol=1e-9)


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
    np.testing.assert_allclose(late.phi[:3], early.phi[3:], atol=1e-12)
    np.testing.assert_allclose(late.posterior(), wary_posterior(late, [early]), atol=1e-9)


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


SLOPE = np.linspace(0.1, 0.9, 12)


@pytest.mark.parametrize(
    ("theirs", "kind"),
    [(SLOPE, "alike"), (1 - SLOPE, "opposite"), (np.abs(2 * SLOPE - 1), "unrelated")],
)
def test_a_team_learns_what_its_partners_are_like_and_keeps_a_good_prompt(theirs, kind):
    tables = [outcomes(SLOPE, 60), outcomes(theirs, 60, 1), outcomes(theirs, 60, 2)]
    run = play("fedpob-race", tables, 300)
    chances = run["partners"][0]
    assert max(chances, key=chances.get) == kind and sum(chances.values()) == pytest.approx(1)
    assert run["best"][0]["row"] >= 9


def test_a_lone_agent_has_no_partners():
    assert play("fedpob-race", [outcomes(SLOPE, 9)], 20)["partners"] == [None]


def with_a_huge_partner(theirs, calls):
    """A team's answer, if its partner has tried every prompt on each of these examples."""
    arms, texts = pool(12)
    ours = outcomes(SLOPE, 60)
    team = race.Agent(arms, texts, examples=60, calls=calls, exchanges=10)
    partner = race.Agent(arms, texts, examples=theirs.shape[1], calls=theirs.size, exchanges=2)
    partner.observe(0, list(np.ndindex(theirs.shape)), theirs.ravel())
    server = race.Server(6)
    while team.wants_sync():
        totals = server.aggregate([team.upload(), partner.upload()])
        team.download(0, totals)
        partner.download(0, totals)
        while cells := team.select(0):
            team.observe(0, cells, [ours[cell] for cell in cells])
    return team.recommend()


@pytest.mark.parametrize(
    "theirs",
    [1 - SLOPE, np.roll(SLOPE, 6), np.full(12, -1), np.append(2, SLOPE[1:] - 0.2)],
    ids=["inverted", "another task", "always wrong", "alike but for its favourite"],
)
def test_a_huge_partner_cannot_outvote_a_team(theirs):
    assert with_a_huge_partner(outcomes(theirs, 1000, 1), 200) >= 9


def test_a_huge_like_partner_saves_a_team_most_of_its_calls():
    assert with_a_huge_partner(outcomes(SLOPE, 1000, 1), 18) >= 10


@BOTH
@pytest.mark.parametrize(("lead", "fewest", "most"), [(0.2, 0, 2), (-0.2, 18, 20)])
def test_the_start_is_replaced_only_on_evidence(method, lead, fewest, most):
    replaced = 0
    for seed in range(20):
        table = outcomes(0.59 + lead * (np.arange(40) == seed), 150, seed)
        run = play(method, [table], 500, starts=[seed], seed=seed)
        replaced += run["best"][0]["row"] != seed
    assert fewest <= replaced <= most


@BOTH
def test_a_good_start_outlives_a_bad_beginning(method):
    table = outcomes([2] + [0.6] * 19, 100)
    table[0, :3] = 0
    assert play(method, [table], 300, starts=[0])["best"][0]["row"] == 0


@BOTH
@pytest.mark.parametrize("calls", [40, 100, 600])
def test_the_interval_of_a_prompt_that_is_never_right_holds_zero(method, calls):
    run = play(method, [outcomes([2, 0.75, -1, -1, -1], 200)], calls)
    for finalist in run["finalists"][0]:
        if finalist["row"] >= 2:
            assert finalist["low"] == finalist["estimate"] == 0


def test_a_lucky_winner_among_equal_prompts_is_not_flattered():
    runs = [play("fedpob-race", [outcomes([0.5] * 20, 100, seed)], 200) for seed in range(30)]
    assert np.mean([run["best"][0]["score"] for run in runs]) < 0.58  # its own calls show 0.65


@BOTH
def test_copies_of_an_input_change_no_lone_pick_but_widen_the_intervals(method):
    inputs = np.arange(100) // 5
    table = outcomes([0.5] * 8, 20)[:, inputs]
    unaware = play(method, [table], 300)
    aware = play(method, [table], 300, inputs=[inputs])
    assert aware["picks"] == unaware["picks"]
    narrow, wide = (run["finalists"][0][0] for run in (unaware, aware))
    assert wide["high"] - wide["low"] > 1.4 * (narrow["high"] - narrow["low"])


@pytest.mark.parametrize(("teams", "starts"), [(1, [0]), (2, [])])
def test_a_race_with_a_start_or_partners_buys_each_input_once(teams, starts):
    inputs = [7, 3, 7, 7, 5, 3]
    tables = [outcomes([0.5] * 4, 6)] * teams
    run = play("fedpob-race", tables, 99, starts=starts, inputs=[inputs] * teams)
    assert sorted(cells_of(run)) == list(product(range(4), [0, 1, 4]))


def test_a_prompt_found_in_the_last_step_wins_only_if_it_is_beyond_doubt():
    def answer(others):
        agent = race.Agent(np.eye(6), examples=30, calls=33)
        for row in range(5):
            agent.observe(1, [(row, e) for e in range(6)], np.roll(others, row))
        agent.observe(2, [(5, e) for e in range(3)], [1, 1, 1])
        return agent.recommend()

    assert answer([0, 0, 0, 0, 0, 0]) == 5
    assert answer([1, 0, 1, 1, 0, 1]) != 5
