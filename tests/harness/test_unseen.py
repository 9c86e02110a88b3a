"""Outcome tables, and `fedpob replay --calls`."""

import json
from pathlib import Path

import numpy as np
import pytest

from fedpob import cli, experiments, unseen
from fedpob.outcomes import find_outcomes, read_outcomes, write_outcomes

DATA = Path(__file__).parents[2] / "data"
PROMPTS = [f"Prompt «{p}»\nwith a second line" for p in range(12)]


@pytest.fixture
def path(tmp_path):
    rng = np.random.default_rng(0)
    scores = (rng.random((12, 41)) < np.linspace(0.2, 0.8, 12)[:, None]) * 0.75
    path = tmp_path / "task.model.json"
    write_outcomes(path, "model", PROMPTS, scores, rng.normal(size=(12, 5)))
    return path


def rewrite(path, encoding="utf-8", **changes):
    document = json.loads(path.read_text()) | changes
    path.write_text(json.dumps(document, ensure_ascii=False, indent=1), encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_saved_again_reads_the_same(path, encoding):
    before = read_outcomes(path)
    rewrite(path, encoding)
    (after,) = find_outcomes(path.parent)
    assert (after.task, after.model, after.prompts) == ("task", "model", PROMPTS)
    assert (after.outcomes == before.outcomes).all()


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"format": 2}, '"format": 1'),
        ({"prompts": PROMPTS[1:]}, "each of the 11 prompts"),
        ({"outcomes": [[1, 0]] * 11 + [[1]]}, "row 11 .* has 1 scores"),
        ({"outcomes": [[1, None]] * 12}, "holds null"),
        ({"outcomes": [[1, 75]] * 12}, "holds 75"),
        ({"outcomes": [[1, float("nan")]] * 12}, "holds NaN"),
        ({"prompts": ["a"], "outcomes": [[1]]}, "12 rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(path, changes, cause):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=cause):
        read_outcomes(path)


@pytest.mark.parametrize("method", ["fedpob-race", "halving", "fedpob", "fedpob-plus", "random"])
@pytest.mark.parametrize("agents", [1, 3])
def test_a_run_keeps_to_its_examples_and_its_budget(path, method, agents):
    table = read_outcomes(path)
    run = unseen.replay(table, method, agents, seed=2, calls=33, validation_size=5)
    shares, test = run["examples"]["validation"], run["examples"]["test"]
    columns = [*test, *(column for share in shares for column in share)]
    assert len(test) == 21 and len(columns) == len(set(columns))

    spent = []
    for share, picks, feedback in zip(shares, run["picks"], run["feedback"], strict=True):
        cells = set()
        for pick, scores in zip(picks, feedback, strict=True):
            if isinstance(pick, int):
                assert scores == pytest.approx(table.outcomes[pick, share].mean())
                cells |= {(pick, column) for column in share}
            elif pick:
                assert scores == [table.outcomes[row, column] for row, column in pick]
                cells |= {tuple(cell) for cell in pick}
        assert {column for _, column in cells} <= set(share)
        spent.append(len(cells))
    assert max(spent) <= 33 and sum(spent) == run["llm_calls"]

    chosen = table.outcomes[[best["row"] for best in run["best"]]][:, test]
    assert run["gain"] == pytest.approx(100 * (chosen.mean() - table.outcomes[:, test].mean()))


def test_no_test_outcome_reaches_a_method(path):
    table = read_outcomes(path)
    first = unseen.replay(table, calls=60)
    table.outcomes[:, first["examples"]["test"]] = 1
    second = unseen.replay(table, calls=60)
    assert (second["picks"], second["gain"]) == (first["picks"], 0)


def test_the_command_reports_paired_gains(path, capsys):
    out = path.parent / "out"
    flags = "--calls 40 80 --method fedpob-race --against halving --seeds 3 --agents 1 2"
    assert cli.main(["replay", str(path), *flags.split(), "--out", str(out)]) == 0
    runs = json.loads((out / "replay.json").read_text())["runs"]
    assert len(runs) == 2 * 2 * 3 * 2

    def gain(method):
        same = [r for r in runs if (r["method"], r["agents"], r["calls"]) == (method, 2, 80)]
        return np.mean([r["gain"] for r in same])

    printed = capsys.readouterr().out
    assert f"{gain('halving'):.2f} ±" in printed
    assert f"{gain('fedpob-race') - gain('halving'):+.2f} ±" in printed


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("", "add --calls"),
        ("--calls 0", "--calls must be"),
        ("--validation-size 5", "needs --calls"),
        ("--calls 50 --rounds 3", "--rounds is for tables of scores"),
        ("--calls 5 --method fedpob", "cannot score one prompt on 20 examples"),
        ("--calls 50 --method fedpob-pref", "cannot race"),
        ("--calls 50 --agents 30", "need 60"),
    ],
)
def test_flags_that_do_not_fit_are_refused(path, capsys, flags, cause):
    assert cli.main(["replay", str(path), *flags.split(), "--out", str(path.parent)]) == 2
    assert cause in capsys.readouterr().err


def test_the_bundled_outcomes_agree_with_the_bundled_scores():
    scores = {table.task: table for table in experiments.load_tables([DATA / "tables"])}
    tables = find_outcomes(DATA / "outcomes")
    assert {table.task for table in tables} == set(scores)
    for table in tables:
        assert table.prompts == scores[table.task].prompts
        assert table.outcomes.shape[1] == 100  # the validation examples, and then the test's
        np.testing.assert_allclose(table.outcomes[:, :50].mean(axis=1), scores[table.task].scores)


@pytest.mark.parametrize("budget", ["--rounds 2", "--calls 100"])
def test_a_method_against_itself_runs_with_a_notice(budget, tmp_path, capsys, caplog):
    words = f"replay --method random --against random --seeds 1 {budget}".split()
    assert cli.main([*words, "--out", str(tmp_path)]) == 0
    assert "no other method to compare with random" in caplog.text
    assert capsys.readouterr().out.count("\nrandom ") >= 1


def test_tables_without_embeddings_race_on_their_words(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.setattr("fedpob.llm.embed", lambda prompts: np.eye(len(prompts)))
    source = next((Path(__file__).parents[2] / "data/outcomes").glob("opposites*.json"))
    (tmp_path / "t.json").write_bytes(source.read_bytes())
    words = ["replay", str(tmp_path / "t.json"), "--calls", "100", "--seeds", "1"]
    words += ["--out", str(tmp_path / "out"), "--table", str(tmp_path / "t.md")]
    assert cli.main([*words, "--against", "fedpob"]) == 0 and "no embeddings" not in caplog.text
    assert "| lead over fedpob |" in (tmp_path / "t.md").read_text("utf-8")
    monkeypatch.setattr("fedpob.llm.embed", pytest.fail)
    assert cli.main(words) == 0 and "no embeddings" in caplog.text


def test_outcome_tables_without_calls_get_advice_in_plain_text(capsys):
    assert cli.main(["replay", str(Path(__file__).parents[2] / "data/outcomes")]) == 2
    assert "scores. To replay the outcome tables" in capsys.readouterr().err
