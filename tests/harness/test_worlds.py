"""The three other sources of feedback, and cumulative regret."""

import json
from pathlib import Path

import numpy as np
import pytest

from fedpob import cli, conformance, experiments, plots
from fedpob.experiments import Linear, Mixed, replay
from fedpob.methods import Method, Team
from fedpob.tasks import Table

SCORES = {"a": [0.1, 0.5, 0.9, 0.3], "b": [0.8, 0.2, 0.4, 0.6], "c": [0.0, 0.7, 0.25, 0.35]}
PROMPTS = ["north", "east", "south", "west"]


def table(model):
    return Table(f"t/{model}", "t", model, PROMPTS, np.array(SCORES[model]), np.eye(4))


def save(path, models):
    Path(path).parent.mkdir(exist_ok=True)
    rows = zip(PROMPTS, *(SCORES[model] for model in models), strict=True)
    lines = [",".join(map(str, row)) for row in [("prompt", *models), *rows]]
    Path(path).write_text("\n".join(lines))
    np.save(Path(path).with_suffix(".npy"), np.eye(4))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plots, "lines", lambda *args, **options: None)
    save("t.csv", "abc")
    return lambda words: (cli.main(["replay", *words.split()]), *capsys.readouterr())


class InOrder:
    def __init__(self, prompts, query):
        self.rows = [prompts.index(prompt) for prompt in PROMPTS]
        self.query = query

    def select(self, t):
        if self.query == "pair":
            return self.rows[(t - 1) % 4], self.rows[t % 4]
        return self.rows[(t - 1) % 4]

    def observe(self, t, query, feedback):
        pass


def in_order(query, active=None):
    return Method(
        query, lambda setup: Team([InOrder(p, query) for p in setup.prompts], None, active)
    )


def test_cumulative_regret_of_scores_duels_and_rounds_sat_out():
    def regret(method):
        return replay(table("a"), method, 2, rounds=3, shared=1)["cumulative_regret"]

    assert regret(in_order("row")) == pytest.approx([0.8, 1.2, 1.2])
    assert regret(in_order("pair")) == pytest.approx([0.6, 0.8, 1.1])
    assert regret(in_order("row", lambda t: [t % 2])) == pytest.approx([0.4, 0.6, 0.6])


def test_each_agent_is_scored_and_judged_in_its_own_column(command):
    flags = "t.csv --mix-models --method fedpob --agents 3 --rounds 2 --shared 1 --json"
    runs = json.loads(command(flags)[1])["runs"]
    assert len(runs) == 5 and len({tuple(run["models"]) for run in runs}) > 1
    for run in runs:
        assert sorted(run["models"]) == ["a", "b", "c"]
        seen = [
            [SCORES[m][p] for p in picks]
            for m, picks in zip(run["models"], run["picks"], strict=True)
        ]
        assert run["feedback"] == seen
        assert run["regret"] == pytest.approx(0.8 - np.max(seen, axis=1).mean())
        assert run["cumulative_regret"][-1] == pytest.approx(1.6 - np.sum(seen) / 3)


def test_duels_are_decided_in_each_agents_own_column():
    run = replay(Mixed([table("a"), table("b")]), in_order("pair"), 2, 0, 4, scale=1e6, shared=1)
    won = dict(zip(run["models"], run["feedback"], strict=True))
    assert won == {"a": [0, 0, 1, 1], "b": [1, 0, 0, 0]}


def test_files_are_mixed_apart_and_a_shared_model_gets_a_notice(command, caplog):
    save("one/s.csv", "ab")
    save("two/s.csv", "ab")
    out = command("one two t.csv --mix-models --method random --agents 3 --seeds 1 --json")[1]
    assert [len(set(run["models"])) for run in json.loads(out)["runs"]] == [2, 2, 3]
    assert "has only 2 models" in caplog.text


def test_models_that_list_their_prompts_in_another_order_are_aligned():
    b = table("b")
    backwards = Table(b.name, "t", "b", PROMPTS[::-1], b.scores[::-1], np.eye(4)[::-1])
    assert Mixed([table("a"), backwards]).columns[1].scores.tolist() == SCORES["b"]
    with pytest.raises(ValueError, match="different prompts"):
        Mixed([table("a"), Table("t/b", "t", "b", list("wxyz"), b.scores, np.eye(4))])


def test_noise_is_fresh_and_paired_and_the_truth_judges():
    run = replay(table("a"), in_order("row"), 2, rounds=1000, shared=1, score_noise=2)
    truth = np.array(SCORES["a"])[run["picks"]]
    noise = run["feedback"] - truth
    assert abs(noise.mean()) < 0.2 and noise.std() == pytest.approx(2, rel=0.07)
    assert abs(np.corrcoef(noise)[0, 1]) < 0.13
    answers = truth[[0, 1], np.argmax(run["feedback"], axis=1)]
    assert [best["score"] for best in run["best"]] == answers.tolist()
    assert run["regret"] == pytest.approx(0.9 - answers.mean())
    assert run["curve"][9] == truth[[0, 1], np.array(run["feedback"])[:, :10].argmax(axis=1)].mean()
    assert run["cumulative_regret"][-1] == pytest.approx(450)

    other = replay(table("a"), "random", 2, rounds=1000, shared=1, score_noise=2)
    assert other["feedback"] - np.array(SCORES["a"])[other["picks"]] == pytest.approx(noise)


def test_a_duel_compares_two_noisy_scores():
    run = replay(table("a"), in_order("pair"), rounds=4000, scale=1e6, shared=1, score_noise=0.4)
    upsets = np.mean(run["feedback"][0][::4])  # 0.1 beats 0.5 with chance Φ(-1/√2)
    assert upsets == pytest.approx(0.2398, abs=0.055)


@pytest.mark.parametrize("spread", [0, 0.5, 2])
def test_a_linear_world_is_linear_and_its_spread_sets_the_correlation(spread):
    tables = Linear(50, spread).tables(30, seed=1)
    U = tables[0].embeddings
    scores = np.array([table.scores for table in tables]).T
    thetas = np.linalg.lstsq(U, scores)[0]
    assert U @ thetas == pytest.approx(scores)
    assert np.linalg.norm(U, axis=1) == pytest.approx(1)
    assert np.linalg.norm(thetas, axis=0) == pytest.approx(1)
    cosines = (thetas.T @ thetas)[np.triu_indices(30, 1)]
    assert cosines.mean() == pytest.approx(1 / (1 + spread**2), abs=0.07)
    assert Linear(50, spread).tables(2, seed=1)[1].scores.tolist() == tables[1].scores.tolist()
    assert Linear(50, spread).tables(1, seed=2)[0].scores.tolist() != tables[0].scores.tolist()


@pytest.mark.parametrize("method", ["fedpob@nu=1", "fedpob-pref@lam=0.5"])
def test_a_tuned_run_in_a_linear_world_is_the_literal_one_and_its_log_passes(command, method):
    flags = f"--linear 4 --spread 1 --score-noise 0.1 --method {method} --agents 3 --seeds 1 --json"
    (quick,) = json.loads(command(f"{flags} --explain --log run.jsonl")[1])["runs"]
    literal = replay(Linear(4, 1), method, 3, score_noise=0.1, reference=True)
    assert quick["picks"] == literal["picks"]
    assert quick["settings"].items() >= {"linear": 4, "spread": 1, "score_noise": 0.1}.items()
    assert conformance.check_log("run.jsonl")["result"] == "pass"


def test_the_cumulative_gain_is_paired(command):
    out = command("--linear 3 --method fedpob --against random --rounds 9 --seeds 3")[1]
    document = json.loads(Path("fedpob-out/replay.json").read_text())
    totals = np.reshape([run["cumulative_regret"][-1] for run in document["runs"]], (2, 3))
    gains = totals[1] - totals[0]
    margin = 4.30265273 * gains.std(ddof=1) / np.sqrt(3)  # t with 2 degrees of freedom
    assert document["comparisons"][0]["cumulative_low"] == pytest.approx(gains.mean() - margin)
    assert f"{gains.mean():+.3f}" in out and f"{totals[1].mean():.3f}" in out


def test_a_world_goes_to_other_processes():
    jobs = [
        {"table": Mixed([table("a"), table("b")]), "method": "fedpob@nu=2"},
        {"table": Linear(2)},
    ]
    assert list(experiments.replay_many(jobs, 2)) == [replay(**job) for job in jobs]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--linear 0", "dimension"),
        ("--linear 1000000", "from 1 to 4096"),
        ("--linear 3 --spread -1", "spread"),
        ("--linear 3 --spread nan", "spread"),
        ("--spread 1", "needs --linear"),
        ("t.csv --linear 3", "takes no table"),
        ("--linear 3 --mix-models", "--spread"),
        ("--linear 3 --method fedpob-race", "calls"),
        ("--linear 3 --calls 100", "does not go with --calls"),
        ("--score-noise 0.1 --calls 100", "does not go with --calls"),
        ("t.csv --score-noise -1", "noise"),
        ("t.csv --score-noise inf", "noise"),
        ("--mix-models", "two or more"),
    ],
)
def test_what_makes_no_sense_is_refused(command, flags, cause):
    code, out, error = command(flags)
    assert (code, out, error.count("\n")) == (2, "", 1) and cause in error
