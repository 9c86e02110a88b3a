"""What a folder of results holds when teams come and go, or a file cannot be replaced."""

import json
from pathlib import Path

import live_kit
import pytest
from live_kit import PROMPTS, command, saved, search, toy

from fedpob import cli, tasks
from fedpob.llm import Function

isolated = live_kit.isolated
mock = live_kit.mock


def rows_of(numbers):
    return [(f"word{i}", f"answer{i}") for i in numbers]


def inputs_in(folder, split):
    rows = tasks.read_examples(Path(folder, "scored.csv"), answer_column="split")
    return {row.input for row in rows if row.answers == (split,)}


def race(examples):
    return search(Function(toy, "toy"), examples, calls=100, out="o")


def test_splits_follow_the_examples_when_teams_come_and_go(caplog):
    south = rows_of(range(200, 240))
    searched = set()
    tested = set()
    runs = [(40, ""), (44, "north"), (50, ""), (56, "renamed"), (60, "north")]
    for size, name in runs:
        own = rows_of(range(size))[::-1]
        race({name: own, "south": south} if name else own)
        folder = Path("o", name)
        searched |= inputs_in(folder, "validation")
        assert tested < inputs_in(folder, "test")
        tested = inputs_in(folder, "test")
        assert not tested & searched
        assert {path.parent.name for path in Path("o").rglob("best.txt")} == (
            {name, "south"} if name else {"o"}
        )
    assert "flatters" not in caplog.text


def test_a_new_team_learns_nothing_of_the_inputs_that_it_does_not_have():
    race(rows_of(range(40)))
    race({"north": rows_of(range(40)), "south": rows_of(range(38, 70))})
    (division,) = json.loads(Path("o/south/splits.json").read_text())["entries"]
    assert len(division["rows"]) == len(division["shuffled"]) == 32
    assert {*division["test"], *division["validation"]} == set(division["rows"])


def test_adding_a_team_leaves_no_stale_result_and_keeps_the_old_winner(caplog):
    winner = race(rows_of(range(40)))["winner"]["prompt"]
    Path("o/data").mkdir()
    Path("o/data/splits.json").write_text("the user's own")
    race({"north": rows_of(range(40)), "south": rows_of(range(200, 240))})
    assert not any(Path("o", name).exists() for name in ("best.txt", "report.txt", "scored.csv"))
    assert Path("o/best-old.txt").read_text() == winner + "\n" and "best-old.txt" in caplog.text


def test_score_finds_a_teams_test_split(mock, caplog):
    tasks.write_csv("south.csv", ["input", "answer"], rows_of(range(200, 240)))
    assert cli.main(command(mock, "--examples examples.csv --examples south.csv --calls 60")) == 0
    assert cli.main(command(mock, "--examples south.csv", "score")) == 0
    assert "used 20 of these 40 examples" in caplog.text
    assert cli.main(command(mock, "--examples south.csv --held-out", "score")) == 0
    scored = tasks.read_examples("fedpob-out/score-examples.csv", answer_column="target")
    assert {row.input for row in scored} == inputs_in("fedpob-out/south", "test")


@pytest.mark.parametrize(
    ("inputs", "prompts", "test"), [(9, PROMPTS, 0), (10, PROMPTS, 5), (14, None, 0), (15, None, 5)]
)
def test_a_test_takes_ten_inputs_beside_the_demonstrations(caplog, inputs, prompts, test):
    run = search(examples=rows_of(range(inputs)), prompts=prompts, pool_size=3, calls=10)
    assert run["splits"]["test"] == test
    assert ("no room for a test split" in caplog.text) == (test == 0)


def hold_open(monkeypatch, name):
    """As on Windows, where a file that Excel has open cannot be replaced."""
    replace = Path.replace

    def refuse(draft, target):
        if Path(target).name == name:
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", refuse)


@pytest.mark.parametrize("name", ["scored.csv", "best.txt", "optimize.json"])
def test_an_open_file_hides_no_result_and_changes_no_other_file(mock, monkeypatch, capsys, name):
    def results():
        names = ("scored.csv", "report.txt", "best.txt", "optimize.json")
        return [Path("fedpob-out", name).read_bytes() for name in names]

    assert cli.main(command(mock, "--calls 4")) == 0
    before = results()
    capsys.readouterr()
    with monkeypatch.context() as excel:
        hold_open(excel, name)
        assert cli.main(command(mock, "--calls 150")) != 0
    printed = capsys.readouterr()
    assert "Best prompt:" in printed.out and "Spent:" in printed.out
    assert name in printed.err and "close it" in printed.err
    assert results() == before

    assert cli.main(command(mock, "--calls 150")) == 0
    assert saved()["usage"]["calls"] == 0
    assert not list(Path("fedpob-out").glob("best-*"))


@pytest.mark.parametrize(
    ("name", "flags", "file", "result"),
    [("record", "", "prompts.csv", "best 1.000"), ("pool", "--size 3", "pool.csv", "Say it at")],
)
def test_record_and_pool_print_what_they_cannot_save(
    mock, monkeypatch, capsys, name, flags, file, result
):
    hold_open(monkeypatch, file)
    assert cli.main(command(mock, flags, name)) != 0
    printed = capsys.readouterr()
    assert file in printed.err and "close it" in printed.err
    assert result in printed.out
