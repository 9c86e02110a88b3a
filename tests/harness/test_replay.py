"""The replay harness, and the command as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fedpob
from fedpob import cli, experiments
from fedpob.methods import Setup
from fedpob.tasks import Table

ROOT = Path(__file__).parents[2]


def make_table(n=24, d=40):
    rng = np.random.default_rng(0)
    U = rng.normal(size=(n, d))
    U /= np.linalg.norm(U, axis=1, keepdims=True)
    return Table("t/m", "t", "m", [f"prompt {i}" for i in range(n)], rng.random(n).round(2), U)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `fedpob replay t.csv ...` and returns the exit code, the output and the errors."""
    monkeypatch.chdir(tmp_path)
    table = make_table()
    rows = [f"{p}\x1b[2J,{s}" for p, s in zip(table.prompts, table.scores, strict=True)]
    Path("t.csv").write_text("\n".join(["prompt,m", *rows]))
    np.save("t.npy", table.embeddings)
    return lambda flags: (cli.main(["replay", "t.csv", *flags.split()]), *capsys.readouterr())


def test_pools_share_half_and_own_a_tenth_of_the_rest():
    pools = experiments.split_pools(200, 12, seed=3)
    common = set.intersection(*map(set, pools))
    own = [set(pool) - common for pool in pools]
    assert len(common) == 100 and [len(rows) for rows in own] == [10] * 12
    assert set.union(common, *own[:10]) == set(range(200)) and own[11] == own[1]
    assert (
        pools[:3] == experiments.split_pools(200, 3, seed=3) != experiments.split_pools(200, 3, 4)
    )
    assert len({tuple(row for row in pool if row in common) for pool in pools}) == 12
    assert experiments.split_pools(1, 3, 0) == [[0]] * 3


@pytest.mark.parametrize("reference", [True, False])
def test_a_replay_is_the_plain_loop_on_the_full_embeddings(reference):
    table = make_table()
    run = experiments.replay(table, "fedpob", 3, 1, 30, {"threshold": 3}, reference=reference)
    pools = run["pools"]
    agents = [fedpob.Agent(table.embeddings[pool], D=3) for pool in pools]
    rounds = fedpob.run(agents, fedpob.Server(40), lambda t, a, p: table.scores[pools[a][p]], 30)
    assert run["picks"] == [[pools[a][r.queries[a]] for r in rounds] for a in range(3)]
    assert run["sync_rounds"] == [t + 1 for t in range(30) if rounds[t].exchanges] != []
    gaps = [max(table.scores[pools[a]]) - max(table.scores[run["picks"][a]]) for a in range(3)]
    assert run["regret"] == pytest.approx(np.mean(gaps))
    assert run["evaluations"] == 90
    assert run["distinct_evaluations"] == sum(len(set(picks)) for picks in run["picks"])


@pytest.mark.parametrize("name", ["fedpob", "fedpob-pref"])
def test_stated_bytes_are_the_size_of_the_real_messages(name):
    table, method = make_table(), experiments.find_method(name, reference=True)
    (agent,), server, _ = method.build(Setup([table.embeddings], 40))
    agent.observe(1, agent.select(1), 1)
    upload = agent.upload()
    size = sum(x.nbytes for x in (*upload, *server.aggregate([upload])))
    run = experiments.replay(table, name, 3, rounds=20)
    assert run["bytes"] == 3 * size * len(run["sync_rounds"]) > 0


def test_duels_follow_the_btl_model():
    table = Table("t", "t", "m", ["a", "b"], np.array([0.2, 0.7]), np.eye(2))
    for scale, chance in [(1, 0.6225), (4, 0.8808), ("apohf", 1.0)]:
        settings = {"self_duels": False}
        run = experiments.replay(table, "fedpob-pref", 10, 0, 100, settings, scale=scale, shared=1)
        picks, won = np.array(run["picks"]), np.array(run["feedback"])
        better_won = np.where(picks[..., 0] == 1, won, 1 - won).mean()
        assert abs(better_won - chance) <= 4 * np.sqrt(chance * (1 - chance) / 1000)
        assert [best["row"] for best in run["best"]] == picks[:, -1, 0].tolist()


def test_random_search_does_not_repeat_until_it_must():
    run = experiments.replay(make_table(), "random", rounds=30, shared=1)
    assert sorted(run["picks"][0][:24]) == list(range(24)) and run["regret"] == 0


def test_a_misspelt_setting_is_refused():
    with pytest.raises(ValueError, match=r"no setting 'D'; fedpob has lam, nu, threshold"):
        experiments.replay(make_table(), "fedpob", settings={"D": 3})


def test_tables_do_not_share_their_luck():
    flat = [Table("t", "t", "m", ["a", "b"], np.full(2, s), np.eye(2)) for s in (0.1, 0.2)]
    first, second = (experiments.replay(table, "fedpob-pref")["feedback"] for table in flat)
    assert first != second and first == experiments.replay(flat[0], "fldb-ogd")["feedback"]


def test_a_budget_is_never_exceeded():
    setup = Setup([np.eye(4)] * 3, 4)
    run = experiments.play("fedpob-pref", setup, lambda t, a, pair: 1, budget=20)
    assert (run["rounds"], run["evaluations"]) == (3, 18)


def test_the_task_is_the_unit_of_the_standard_error():
    assert experiments.mean_and_error([1, 1, 1, 3, 3, 3], list("aaabbb")) == pytest.approx((2, 1))
    assert experiments.mean_and_error([1, 3], ["a", "a"]) == pytest.approx((2, 1))


def test_json_is_what_is_saved_and_processes_change_nothing(command):
    flags = "--method fedpob fedpob-pref random --agents 1 2 --rounds 4 --seeds 2 --json"
    code, out, _ = command(flags + " --threshold inf --no-repeats --btl-scale apohf")
    assert code == 0 and out == Path("fedpob-out/replay.json").read_text()
    document = json.loads(out, parse_constant=pytest.fail)
    assert document["format"] == 1 and len(document["runs"]) == 12
    assert document["runs"][0]["settings"].items() >= {"threshold": "inf", "repeats": False}.items()
    assert Path("fedpob-out/replay.png").read_bytes().startswith(b"\x89PNG")
    assert command(flags + " --threshold inf --no-repeats --btl-scale apohf --jobs 2")[1] == out


def test_explain_shows_lines_5_and_8_and_no_control_codes(command):
    flags = "--method fedpob fedpob-pref random --rounds 2 --seeds 1 --threshold 1 --explain"
    code, out, _ = command(flags)
    first, second = (line.split() for line in out.splitlines()[2:4])
    assert code == 0 and "\x1b" not in out
    assert (first[2], first[3], first[5]) == ("0.000", "0.300", "0.000")
    assert second[5:7] == [f"{2 * np.log(2):.3f}", "sync"]
    assert command(flags + " --reference")[1] == out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--lam 0", "lam"),
        ("--nu nan", "nu"),
        ("--agents 0", "agents"),
        ("--rounds 0", "rounds"),
        ("--seeds 0", "seeds"),
        ("--shared 2", "shared"),
        ("--jobs 0", "processes"),
        ("--btl-scale big", "apohf"),
        ("--btl-scale -1", "scale"),
        ("--method ucb", "ucb"),
        ("--method fedone", "optimize"),
        ("--method promptbreeder", "optimize"),
        ("absent.csv", "absent.csv"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(command, flags, cause):
    code, out, error = command(flags)
    assert (code, out, error.count("\n")) == (2, "", 1) and cause in error


def test_the_bundled_experiment(tmp_path):
    script = [sys.executable, ROOT / "experiments.py"]
    out = subprocess.run(script, cwd=tmp_path, check=True, capture_output=True).stdout.decode()
    rows = {tuple(line.split()[:2]) for line in out.splitlines()}
    assert {(m, "1") for m in ("fedpob", "fedpob-plus", "random", "halving", "fedpob-race")} <= rows
    assert (tmp_path / "fedpob-out/replay.png").exists()


def test_the_bundled_tasks_are_ones_where_the_prompt_matters():
    from fedpob.tasks import read_examples

    tables = experiments.load_tables([ROOT / "data"])
    assert len(tables) == 3
    for table in tables:
        assert table.embeddings.shape == (len(table.prompts), 768) and len(table.prompts) >= 150
        assert table.scores.max() - np.median(table.scores) >= 0.1
        splits = [ROOT / f"data/examples/{table.task}-{s}.csv" for s in ("validation", "test")]
        assert len({example.input for path in splits for example in read_examples(path)}) == 100


def test_both_published_layouts_replay(embedded_data):
    tables = experiments.load_tables([embedded_data / "ape-gpt35", embedded_data / "multi-prompt"])
    assert len({table.name for table in tables}) == 208
    for table in tables[1:3]:
        literal, quick = (experiments.replay(table, rounds=8, reference=r) for r in (True, False))
        assert literal["picks"] == quick["picks"]
