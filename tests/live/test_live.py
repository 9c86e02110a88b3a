"""The search of `optimize`, from Python."""

import json
import runpy
from pathlib import Path

import live_kit
import numpy as np
import pytest
from live_kit import EXAMPLES, PROMPTS, Spy, command, result, saved, search, toy
from mock_endpoint import bag_of_words

from fedpob import cli
from fedpob.experiments import METHODS
from fedpob.live import record, score
from fedpob.llm import Function

isolated = live_kit.isolated
mock = live_kit.mock


def test_scores_are_the_share_of_right_replies():
    assert score(toy, "level 3", EXAMPLES) == 0.75
    assert record(toy, PROMPTS[::2], EXAMPLES).tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert score(toy, "level 1", EXAMPLES, metric=lambda reply, answers: 0.5) == 0.5
    assert score(lambda text: "3.14", "p", [("pi", ["3", "4"])], paper=True) == 1
    assert score(lambda text: "3.14", "p", [("pi", ["3", "4"])]) == 0


def test_braces_and_backslashes_are_text():
    spy = Spy()
    score(spy, r"{input} {0} \1", [("{prompt}", "x")], template='{"k": {prompt}} {input}')
    assert spy.texts == [r'{"k": {input} {0} \1} {prompt}']


def test_the_default_search_finds_the_best_prompt_and_counts_its_calls():
    spy = Spy()
    run = search(spy)
    assert run["winner"]["prompt"].endswith("level 4") and run["winner"]["test"]["score"] == 1
    assert run["usage"]["calls"] == len(spy.texts) == len(set(spy.texts))
    assert len(spy.texts) == run["llm_calls"] + run["splits"]["test"]
    assert run["prompts"][run["best"][0]["row"]] == run["winner"]["prompt"]


@pytest.mark.parametrize("method", [name for name, m in METHODS.items() if m.query != "calls"])
def test_every_method_runs_within_its_budget_and_its_dry_run(method):
    quick = {k: 5 for k in METHODS[method].options() if k in ("steps", "epochs")}
    options = {"method": method, "agents": 2, "budget": 30, "start": "level 1", "settings": quick}
    spy = Spy()
    bound = search(spy, dry_run=True, **options)
    assert not spy.texts
    run = search(spy, **options)
    assert 20 <= run["evaluations"] <= 30 and len(spy.texts) <= sum(bound.values())
    seen = {int(i) for i in spy.inputs("level 1")}
    assert len(seen) == run["splits"]["validation"] + run["splits"]["test"]
    scores = [best["score"] for best in run["best"] if best["prompt"]]
    assert run["winner"]["validation"] == max(run["start"]["validation"], *scores)
    json.dumps(run, allow_nan=False)


def test_duels_without_a_judge_follow_the_scaled_scores():
    def upsets(run):
        s = record(toy, PROMPTS, EXAMPLES)
        duels = zip(run["picks"][0], run["feedback"][0], strict=True)
        return sum(s[p] != s[q] and (s[p] > s[q]) != won for (p, q), won in duels)

    options = {"method": "fedpob-pref", "test": [], "rounds": 30}
    assert upsets(search(btl_scale=1e3, **options)) == 0 < upsets(search(btl_scale=0, **options))
    scale = search(btl_scale="apohf", **options)["settings"]["btl_scale"]
    assert scale == pytest.approx(10 / np.std([0, 0.25, 0.5, 0.75, 1]))


def test_agents_cover_a_split_pool_or_keep_their_own():
    run = search(agents=3, shared=0.2)
    assert set().union(*run["pools"]) == set(range(10)) and max(map(len, run["pools"])) == 5
    pools = [PROMPTS[:6], PROMPTS[4:]]
    run = search(prompts=pools, embeddings=bag_of_words(pools[0] + pools[1]))
    assert [sorted(pool) for pool in run["pools"]] == [list(range(6)), list(range(4, 10))]
    assert result(run)["picks"] == search(prompts=pools)["picks"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "unknown method"),
        ({"metric": "bleu"}, "unknown metric"),
        ({"template": "{prompt}"}, "must contain"),
        ({"settings": {"nuu": 1}}, "no setting nuu"),
        ({"method": "fedpob", "settings": {"lam": -1}}, "lam"),
        ({"method": "fedpob", "judge": "human"}, "learns from scores"),
        ({"judge": "llm"}, "--criterion"),
        ({"judge": "oracle"}, "human, llm"),
        ({"btl_scale": "big"}, "BTL scale"),
        ({"rounds": 0}, "rounds"),
        ({"agents": 3, "budget": 2}, "too small"),
        ({"agents": 3, "prompts": [PROMPTS, PROMPTS]}, "2 pools"),
        ({"prompts": []}, "one or more prompts"),
        ({"prompts": "prompts.csv"}, "one or more prompts"),
        ({"prompts": None, "shared": 2}, "shared"),
        ({"examples": []}, "no examples"),
        ({"examples": "examples.csv"}, "example 1"),
        ({"examples": [("a", "b"), ("c", 4)]}, "example 2"),
        ({"examples": [("a", "b", "c")]}, "example 1"),
        ({"embeddings": np.ones((3, 2))}, "shape"),
        ({"method": "fedone", "dry_run": True}, "--budget"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(options, message):
    spy = Spy()
    with pytest.raises(ValueError, match=message):
        search(spy, **options)
    assert not spy.texts


OWN_METHOD = """
from fedpob.methods import Method, Team

class Walker:
    def __init__(self, n, stride):
        self.n, self.stride = n, stride
    def select(self, t):
        return t * self.stride % self.n
    def observe(self, t, p, s):
        pass

def walk(setup, stride=1):
    return Team([Walker(len(u), stride) for u in setup.arms])

METHOD = Method("row", walk)
"""


def test_a_users_own_method_runs_from_a_file_and_as_an_object(mock):
    Path("own.py").write_text(OWN_METHOD)
    assert cli.main(command(mock, "--method own.py:METHOD --stride 3 --rounds 3")) == 0
    run = saved()
    assert run["method"] == "own.py:METHOD" and run["settings"]["stride"] == 3
    assert run["picks"] == [[run["pools"][0][i] for i in (3, 6, 9)]]
    method = runpy.run_path("own.py")["METHOD"]
    again = search(method=method, settings={"stride": 3}, rounds=3)
    assert (again["method"], again["picks"], again["winner"]) == (
        "walk",
        run["picks"],
        run["winner"],
    )


def test_only_a_named_function_reuses_replies(caplog):
    assert search(Function(toy, "toy"), out="o")["usage"]["calls"] > 0
    assert search(Function(toy, "toy"), out="o")["usage"]["calls"] == 0
    search(lambda text: "wrong", out="o")
    assert search(lambda text: toy(text), out="o")["winner"]["validation"] == 1
    assert "name the LLM" in caplog.text
