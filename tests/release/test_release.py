"""Programs written against a release keep working, and the files that cda38cd wrote still open."""

import hashlib
import json
import shutil

import pytest
import scenes
from scenes import assert_holds

from fedpob import experiments, tasks
from fedpob.store import Store

RELEASE = scenes.HERE / "cda38cd"
COMMITS = pytest.mark.parametrize("commit", ["cda38cd", "5cba8dc"])


def released(name, commit="cda38cd"):
    return json.loads((scenes.HERE / commit / name).read_text("utf-8"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@COMMITS
def test_every_public_name_takes_its_released_arguments(commit):
    for name, old in released("names.json", commit).items():
        value = scenes.find(name)
        if old is None:
            continue
        new = scenes.parameters(value)
        positional = [p for p in old if p[1].startswith("POSITIONAL")]
        assert [p[:2] for p in new[: len(positional)]] == [p[:2] for p in positional], name
        defaults = {p[0]: p[2] for p in new}
        for parameter, kind, default in old:
            if not kind.startswith("VAR"):
                assert parameter in defaults, (name, parameter)
                assert default in ("required", defaults[parameter]), (name, parameter)
        added = [p for p in new if p[0] not in [q[0] for q in old] and not p[1].startswith("VAR")]
        assert all(default != "required" for _, _, default in added), name


@COMMITS
def test_every_flag_is_still_there(commit):
    for command, flags in released("flags.json", commit).items():
        now = scenes.flags(command)
        for flag, old in flags.items():
            new = now[flag]
            assert new["values"] == old["values"], flag
            assert old["required"] or not new["required"], flag
            assert not new["choices"] or set(old["choices"]) <= set(new["choices"]), flag


@COMMITS
def test_every_abbreviation_means_what_it_meant(commit):
    for command, flags in released("flags.json", commit).items():
        parser = scenes.parser_of(command)
        for flag in flags:
            for short in (flag[:n] for n in range(3, len(flag))):
                if [other for other in flags if other.startswith(short)] == [flag]:
                    assert short not in parser._option_string_actions, (command, short)
                    meant = [match[1] for match in parser._get_option_tuples(short)]
                    assert meant == [flag], (command, short)


@pytest.mark.parametrize("name", ["scores", "duels", "literal"])
def test_seeded_replays_keep_their_picks_and_their_summary(name, folder):
    assert scenes.command(scenes.COMMANDS[name]) == released("printed.json")[name]
    record = json.loads((folder / name / "replay.json").read_text())
    assert_holds(record, released(f"replay-{name}.json"))


def test_explain_prints_the_same_numbers(folder):
    assert scenes.command(scenes.COMMANDS["explain"]) == released("printed.json")["explain"]


def test_every_released_method_is_pinned():
    searched = {search.get("method") for search in scenes.SEARCHES.values()}
    pinned = {*scenes.SCORE_METHODS.split(), *scenes.DUEL_METHODS.split(), *searched} - {None}
    assert len(pinned) == 13
    assert pinned <= set(experiments.METHODS)


def test_a_study_resumes_with_no_run(folder, capsys):
    (folder / "paper").mkdir()
    shutil.copy("runs.jsonl", "paper")
    assert scenes.command(scenes.COMMANDS["paper"]) == released("printed.json")["paper"]
    assert capsys.readouterr().err.startswith("0 of ")
    assert_holds(json.loads((folder / "paper/paper.json").read_text()), released("paper.json"))


@pytest.mark.parametrize("name", scenes.SEARCHES)
def test_a_search_resumes_with_no_call(name, folder):
    with Store("replies.sqlite", max_calls=0) as store:
        run = scenes.search(name, store)
    old = released("searches.json")[name]
    assert run["usage"]["calls"] == 0
    del old["usage"]  # it tells of the calls that the release made
    assert_holds(json.loads(json.dumps(run)), old)


def test_an_endpoints_replies_keep_their_keys(folder):
    assert scenes.endpoint_replies("replies.sqlite", max_calls=0) == ["größer?größer?", "aa"]


def test_a_table_opens_whole():
    (table,) = tasks.read_tables(RELEASE / "table.csv")
    assert (table.model, table.prompts) == ("stand-in", scenes.PROMPTS)
    assert table.scores[:3].tolist() == [0.85, 0.64, 0.51]
    assert table.embeddings.shape == (24, 32)


def test_the_vectors_are_the_released_ones():
    """test_vectors.py replays them."""
    for name, digest in released("vectors.json").items():
        text = (scenes.HERE.parents[1] / "data" / "vectors" / name).read_text("utf-8")
        assert hashlib.sha256(text.encode()).hexdigest() == digest, name
