"""Teams with their own examples, in one process and as parties of somebody else's loop."""

import json
from pathlib import Path

import live_kit
import pytest
from live_kit import EXAMPLES, PROMPTS, REQUEST, Spy, command, saved, search, toy
from mock_endpoint import bag_of_words

from fedpob import cli, tasks

isolated = live_kit.isolated
mock = live_kit.mock

TEAMS = {
    name: [(f"word{i}", f"answer{i}") for i in range(first, first + 40)]
    for name, first in [("north", 100), ("south", 200), ("west", 300)]
}
SEARCHES = [{"calls": 120}, {"rounds": 10}]


def write_teams():
    for name, examples in TEAMS.items():
        tasks.write_csv(f"{name}.csv", ["input", "answer"], examples)
    return " ".join(f"--examples {name}.csv" for name in TEAMS)


def owner(text):
    """The team whose input a scoring request holds."""
    return list(TEAMS)[int(REQUEST.fullmatch(text)[2]) // 100 - 1]


def dialects(text):
    """An LLM that serves each team only under a prompt with its name."""
    prompt, number = REQUEST.fullmatch(text).groups()
    return f"answer{number}" if owner(text) in prompt else "no"


@pytest.mark.parametrize("flags", ["--calls 120", "--rounds 10"])
def test_each_file_is_a_team_with_its_own_results(mock, capsys, caplog, flags):
    assert cli.main(command(mock, f"{write_teams()} {flags}")) == 0
    printed = capsys.readouterr().out
    teams = saved()["teams"]
    assert [team["name"] for team in teams] == list(TEAMS)
    for team in teams:
        folder = Path("fedpob-out", team["name"])
        assert team["winner"]["prompt"].endswith("level 4") and team["winner"]["test"]["score"] == 1
        assert team["splits"] == {"demonstrations": 0, "validation": 20, "test": 20}
        assert (folder / "best.txt").read_text() == team["winner"]["prompt"] + "\n"
        assert (folder / "report.txt").read_text() in printed
        scored = tasks.read_examples(folder / "scored.csv", answer_column="target")
        assert {e.input for e in scored} <= {x for x, _ in TEAMS[team["name"]]}
    assert ("--calls N allows for that" in caplog.text) == ("--rounds" in flags)


@pytest.mark.parametrize("budget", SEARCHES)
def test_a_teams_inputs_meet_only_its_own_pool(budget):
    asked = []
    pools = [[f"Speak {name}", f"Speak {name[0]}", "Speak"] for name in TEAMS]
    run = search(lambda text: asked.append(text) or dialects(text), TEAMS, pools, **budget)
    for team, pool in zip(run["teams"], pools, strict=True):
        assert team["winner"]["prompt"] == pool[0] and team["winner"]["test"]["score"] == 1
        met = {REQUEST.fullmatch(text)[1] for text in asked if owner(text) == team["name"]}
        assert met == set(pool)


@pytest.mark.parametrize("budget", SEARCHES)
def test_teams_that_disagree_on_one_pool_each_get_their_own_winner(budget):
    pool = [f"Speak {name}" for name in [*TEAMS, "east"]]
    run = search(dialects, TEAMS, pool, **budget)
    assert [team["winner"]["prompt"] for team in run["teams"]] == pool[:3]
    assert [team["winner"]["test"]["score"] for team in run["teams"]] == [1, 1, 1]


def test_other_teams_cannot_outvote_a_start_that_is_clearly_better_here():
    def llm(text):  # north and west agree
        return dialects(text.replace("Speak both", "Speak north west"))

    run = search(llm, TEAMS, ["Speak both", "Speak"], start="Speak south", calls=60)
    winners = [team["winner"] for team in run["teams"]]
    assert [winner["prompt"] for winner in winners] == ["Speak both", "Speak south", "Speak both"]
    assert winners[1]["validation"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("inverts", "kind", "words"),
    [(False, "alike", "seem to work for them, so their"), (True, "opposite", "labels and metric")],
)
def test_the_report_says_how_alike_the_partners_look(inverts, kind, words):
    def llm(text):
        right = toy(text).startswith("answer") != (inverts and owner(text) == "south")
        return f"answer{REQUEST.fullmatch(text)[2]}" if right else "no"

    teams = {name: TEAMS[name] for name in ("north", "south")}
    north, _ = search(llm, teams, calls=120, out="o")["teams"]
    report = Path("o/north/report.txt").read_text()
    assert north["winner"]["prompt"].endswith("level 4")
    assert max(north["likeness"], key=north["likeness"].get) == kind
    assert f"{kind} {north['likeness'][kind]:.0%}" in report and words in report


@pytest.mark.parametrize("budget", SEARCHES)
def test_no_request_mixes_teams_when_they_write_their_pools(budget):
    def quoting(text):  # a writer that copies an input into the prompt
        if REQUEST.fullmatch(text):
            return toy(text)
        return f"{toy(text)} Think of{text.split('Input:')[1].split(chr(10))[0]} here."

    sent = []

    def embed(texts):
        sent.append(" ".join(texts))
        return bag_of_words(texts)

    def llm(text):
        sent.append(text)
        return quoting(text)

    search(llm, TEAMS, None, pool_size=4, embeddings=embed, **budget)
    present = [sum(f"word{hundred}" in text for hundred in "123") for text in sent]
    assert set(present) == {1}


def test_each_team_is_tested_on_its_own_file(mock):
    tasks.write_csv("a.csv", ["input", "answer"], [("word1", "answer1"), ("word2", "other")])
    tasks.write_csv("b.csv", ["input", "answer"], [("word3", "answer3")])
    tasks.write_csv("c.csv", ["input", "answer"], [("word4", "other")])
    tests = "--test a.csv --test b.csv --test c.csv"
    assert cli.main(command(mock, f"{write_teams()} {tests} --calls 150")) == 0
    assert [team["winner"]["test"]["score"] for team in saved()["teams"]] == [0.5, 1, 0]
    assert [team["splits"]["validation"] for team in saved()["teams"]] == [40] * 3


def test_a_test_input_that_another_team_searches_on_gets_a_notice(caplog):
    teams = {"a": EXAMPLES[:20], "b": EXAMPLES[20:]}
    search(examples=teams, test={"a": EXAMPLES[37:], "b": TEAMS["west"]})
    assert "team a: other teams search on 3 of its test inputs" in caplog.text
    assert "team b: other" not in caplog.text


def test_python_takes_teams_by_name_or_in_a_list(mock):
    assert cli.main(command(mock, f"{write_teams()} --calls 60")) == 0
    pool = tasks.read_pool("prompts.csv")
    named = search(toy, TEAMS, pool, embeddings=None, calls=60)
    listed = search(toy, list(TEAMS.values()), pool, embeddings=None, calls=60)
    assert named["teams"] == saved()["teams"] and named["picks"] == listed["picks"]
    assert [team["name"] for team in listed["teams"]] == ["team1", "team2", "team3"]


def test_files_of_one_name_are_told_apart_by_their_folders(mock):
    for name in ("north", "south"):
        Path(name).mkdir()
        tasks.write_csv(f"{name}/qa.csv", ["input", "answer"], TEAMS[name])
    assert cli.main(command(mock, "--examples north/qa.csv --examples south/qa.csv")) == 0
    assert [team["name"] for team in saved()["teams"]] == ["north-qa", "south-qa"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": EXAMPLES}, "one --test for each"),
        ({"test": {"east": EXAMPLES}}, "no such team"),
        ({"prompts": [PROMPTS, PROMPTS]}, "one pool for all or one each"),
        ({"agents": 2}, "3 teams make 3 agents"),
        ({"examples": {"a": EXAMPLES, "../b": EXAMPLES}}, "folder"),
        ({"examples": {"a": EXAMPLES, "b": []}}, "team b has no examples"),
        ({"examples": [EXAMPLES, []]}, "team team2 has no examples"),
        ({"examples": {"a": EXAMPLES, "A": EXAMPLES}}, "folder"),
        ({"examples": {"a": EXAMPLES, "optimize.json": EXAMPLES}}, "folder"),
        ({"method": "fedone", "prompts": None}, "give --prompts"),
    ],
)
def test_bad_teams_are_refused_before_any_call(options, message):
    spy = Spy()
    with pytest.raises(ValueError, match=message):
        search(spy, **{"examples": TEAMS} | options)
    assert not spy.texts


def party_options(mock, **options):
    usual = {"examples": "examples.csv", "prompts": "prompts.csv", "start": "Try level 1"}
    return {**usual, "model": "toy", "base-url": mock.url, "out": "node", **options}


def test_a_party_that_plays_the_same_rounds_ends_with_the_same_files(mock):
    assert cli.main([*command(mock), "--start", "Try level 1"]) == 0
    run = saved()
    for row in run["picks"][0]:
        with cli.open_party(party_options(mock)) as party:  # each step as if in a new process
            party.score(row)
    with cli.open_party(party_options(mock)) as party:
        report = party.finish(run["picks"][0], run["best"][0]["row"])
        assert party.usage()["calls"] == 3 * 20  # the start's validation, and two tests
    assert report == Path("fedpob-out/report.txt").read_text()
    for name in ("best.txt", "scored.csv", "splits.json"):
        assert Path("node", name).read_text() == Path("fedpob-out", name).read_text()


def test_a_party_that_races_the_same_cells_ends_with_the_same_files(mock):
    assert cli.main([*command(mock, "--calls 100"), "--start", "Try level 1"]) == 0
    run = saved()
    with cli.open_party(party_options(mock, calls=100)) as party:
        assert party.prompts[party.start] == "Try level 1" and party.examples == 20
        assert [party.scores(cells) for cells in run["picks"][0]] == run["feedback"][0]
    with cli.open_party(party_options(mock, calls=100)) as party:
        report = party.finish(run["picks"][0], run["best"][0]["row"], run["finalists"][0])
    assert report == Path("fedpob-out/report.txt").read_text()
    assert Path("node/scored.csv").read_text() == Path("fedpob-out/scored.csv").read_text()
    json.dumps(saved("node"), allow_nan=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colour": "red"}, "--colour"),
        ({"dry-run": True}, "not for a party"),
        ({"agents": 2}, "one agent"),
        ({"judge": "human"}, "no judge"),
    ],
)
def test_a_party_refuses_what_it_cannot_do(mock, options, message):
    with pytest.raises(ValueError, match=message), cli.open_party(party_options(mock, **options)):
        pass
    assert not mock.requests


def test_a_party_can_search_on_everything_and_count_its_calls_first(mock, caplog):
    counted = []
    with cli.open_party(party_options(mock), hold_out=False) as party:
        party.watch_calls(lambda calls: counted.extend([len(mock.requests)] * calls))
        assert party.examples == 40 and party.score(4) == 0.5
    assert len(counted) == 40 and counted[0] == 0 and not caplog.text
