"""The files that commit 5cba8dc wrote still open, and its paid races resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scenes
from scenes import assert_holds

from fedpob import conformance, outcomes
from fedpob.store import Store


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(scenes.HERE / "5cba8dc", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def read(name):
    return json.loads(Path(name).read_text("utf-8"))


def test_a_race_resumes_with_no_call():
    (old,) = read("race/optimize.json")["runs"]
    kept = {name: Path("race", name).read_bytes() for name in ("best.txt", "pool.csv")}
    with Store("race/replies.sqlite", max_calls=0) as store:
        run = json.loads(json.dumps(scenes.race(store)))
    for field in ("prompts", "splits", "picks", "feedback"):
        assert_holds(run[field], old[field], field)
    for field in ("prompt", "test"):  # the release's estimate was too kind to a lucky winner
        assert_holds(run["winner"][field], old["winner"][field], field)
    assert {name: Path("race", name).read_bytes() for name in kept} == kept


@pytest.mark.parametrize("method", ["fedpob", "fedpob-pref"])
def test_a_log_still_passes(method):
    assert conformance.check_log(f"{method}.jsonl")["result"] == "pass"


def test_an_outcome_table_opens_whole():
    table = outcomes.read_outcomes("outcomes.json")
    assert (table.model, table.prompts) == ("stand-in", scenes.PROMPTS)
    assert table.outcomes.tolist() == read("outcomes.json")["outcomes"]
    vectors = np.array(scenes.embed(scenes.PROMPTS))
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert table.embeddings == pytest.approx(unit, abs=1e-6)


def test_lone_races_keep_their_picks():
    runs = json.loads(scenes.command(scenes.RACE_REPLAY))["runs"]
    for new, old in zip(runs, read("replay.json")["runs"], strict=True):
        assert (new["method"], new["picks"]) == (old["method"], old["picks"])
        assert new["best"][0]["row"] == old["best"][0]["row"]
