"""`optimize --calls`: the race against a live LLM."""

import io
import json
import re
import threading
from collections import Counter
from pathlib import Path

import live_kit
import pytest
from live_kit import EXAMPLES, PROMPTS, REQUEST, Spy, command, result, saved, search, toy
from mock_endpoint import error

from fedpob import cli
from fedpob.llm import Function

isolated = live_kit.isolated
mock = live_kit.mock

MANY = [(f"word{i}", f"answer{i}") for i in range(600)]


@pytest.mark.parametrize("method", ["fedpob-race", "halving"])
@pytest.mark.parametrize("agents", [1, 3])
@pytest.mark.parametrize("calls", [1, 7, 101])
def test_a_race_never_passes_its_calls_or_its_dry_run(calls, agents, method):
    options = {"calls": calls, "agents": agents, "method": method, "start": "Try level 1"}
    spy = Spy()
    bound = search(spy, MANY, test=[], dry_run=True, **options)
    run = search(spy, MANY, test=[], **options)
    assert len(spy.texts) == run["llm_calls"] <= sum(bound.values()) == calls * agents
    if method == "fedpob-race":
        assert len(spy.texts) == calls * agents
    assert spy.inputs("Try level 1") and run["start"]["validation"] is not None
    json.dumps(run, allow_nan=False)


def test_a_race_uses_every_example_that_the_test_and_demonstrations_leave():
    run = search(examples=MANY, prompts=None, pool_size=5, calls=20)
    assert run["splits"] == {"demonstrations": 100, "validation": 300, "test": 200}

    spy = Spy()
    run = search(spy, MANY[:160], PROMPTS[-3:], calls=10**6)  # more than there is to buy
    assert run["llm_calls"] == 3 * 80 and len(spy.texts) == len(set(spy.texts)) == 3 * 80 + 80
    assert run["winner"]["validation"] == pytest.approx(1)
    assert len(spy.inputs(run["winner"]["prompt"])) == 160


def test_the_report_gives_each_finalists_estimate_interval_and_calls(mock, capsys):
    assert cli.main([*command(mock, "--calls 120"), "--start", "Try level 1"]) == 0
    run = saved()
    printed = capsys.readouterr().out
    assert run["method"] == "fedpob-race" and run["winner"]["prompt"].endswith("level 4")
    raced = Counter(REQUEST.fullmatch(text)[1] for text in mock.texts[:120])
    assert len(mock.texts) == 120 + 2 * 20 and len(run["standings"]) == 5
    for finalist in run["standings"]:
        assert finalist["calls"] == raced[finalist["prompt"]] > 0
        assert finalist["low"] <= finalist["validation"] <= finalist["high"]
        line = r"{validation:.3f}  \({low:.3f} to {high:.3f}\) +{calls} ".format(**finalist)
        assert re.search(line, printed)
    assert "(your starting prompt)" in printed
    assert f"Tried: {len(raced)} of the pool's 11 prompts" in printed


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("start", "wins"), [("Try level 4", True), ("Try level 2", False)])
def test_the_start_wins_a_race_unless_something_beats_it(start, wins, seed):
    run = search(start=start, calls=150, seed=seed)
    assert (run["winner"]["prompt"] == start) == wins and run["winner"]["test"]["score"] == 1


@pytest.mark.parametrize("workers", [4, 6, 24])
def test_every_worker_is_busy_in_every_step(workers):
    together = threading.Barrier(workers)

    def llm(text):  # it answers only when all the workers are asking
        together.wait(60)
        return toy(text)

    run = search(Function(llm, "toy", workers=workers), MANY, test=[], calls=144)
    assert run["usage"]["calls"] == 144


@pytest.mark.parametrize(
    ("workers", "calls", "step"), [(1, 10**4, 16), (6, 99, 18), (16, 500, 16), (16, 2000, 64)]
)
def test_a_large_budget_gives_each_worker_several_calls_in_a_step(workers, calls, step):
    run = search(Function(toy, "toy", workers=workers), prompts=PROMPTS[:2], calls=calls)
    assert run["settings"]["batch"] == step


@pytest.mark.parametrize("flags", ["--calls 90", "--calls 40 --agents 2"])
def test_a_race_resumes_exactly_whatever_its_workers(mock, caplog, flags):
    assert cli.main(command(mock, f"{flags} --out unbroken")) == 0
    unbroken = sorted(mock.texts)
    mock.requests.clear()
    assert cli.main(command(mock, f"{flags} --max-calls 21")) == 1
    assert cli.main(command(mock, f"{flags} --max-calls 30 --workers 3")) == 1
    assert cli.main(command(mock, f"{flags} --workers 32")) == 0
    assert result(saved()) == result(saved("unbroken")) and sorted(mock.texts) == unbroken
    assert caplog.text.count("--batch 32 fills the workers") == 1


def test_an_outage_does_not_change_a_race(mock):
    assert cli.main(command(mock, "--calls 90 --out unbroken")) == 0
    mock.requests.clear()
    mock.fault = lambda n, body: error(503) if n > 37 else None
    assert cli.main(command(mock, "--calls 90 --retries 0")) == 1
    mock.fault = lambda n, body: None
    assert cli.main(command(mock, "--calls 90")) == 0
    assert result(saved()) == result(saved("unbroken"))
    assert saved()["usage"]["calls"] == 90 + 20 - 37


def test_more_calls_go_on_from_where_fewer_ended():
    options = {"model": Function(toy, "toy"), "examples": MANY, "test": [], "out": "o"}
    search(calls=100, **options)
    assert search(calls=160, **options)["usage"]["calls"] == 60


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_shows_the_calls_and_the_leader(mock, monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr("sys.stderr", terminal)
    assert cli.main(command(mock, "--calls 96")) == 0
    shown = re.findall(r"(\d+)/96 calls[^\r]*leader: (\w+ at level \d)", terminal.getvalue())
    assert {int(calls) for calls, _ in shown} >= {16, 32, 48, 64, 80, 96}
    assert shown[-1][1] == saved()["winner"]["prompt"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calls": 0}, "calls"),
        ({"calls": 2.5}, "calls"),
        ({"method": "fedpob-race"}, "--calls N"),
        ({"calls": 9, "method": "fedpob"}, "whole prompts"),
        ({"calls": 9, "judge": "human"}, "no --judge"),
        ({"calls": 9, "settings": {"batch": 0}}, "batch"),
        ({"calls": 9, "agents": 3, "examples": EXAMPLES[:2]}, "fewer agents"),
    ],
)
def test_a_race_that_cannot_run_is_refused_before_any_call(options, message):
    spy = Spy()
    with pytest.raises(ValueError, match=message):
        search(spy, **options)
    assert not spy.texts


def test_a_flag_that_a_race_ignores_gets_a_notice(mock, caplog):
    assert cli.main(command(mock, "--calls 10 --validation-size 50")) == 0
    assert "--validation-size has no effect with --calls" in caplog.text


OWN_RACE = """
from fedpob.methods import Method, Team

class Greedy:
    def select(self, t):
        return [(1, example) for example in range(20)]
    def observe(self, t, cells, scores):
        self.scores = scores
    def finalists(self):
        mean = sum(self.scores) / len(self.scores)
        return [dict(row=1, estimate=mean, low=0, high=1, calls=len(self.scores), chance=None)]

METHOD = Method("calls", lambda setup: Team([Greedy()]))
"""


def test_a_users_own_race_is_held_to_the_budget(mock):
    Path("own.py").write_text(OWN_RACE)
    assert cli.main([*command(mock, "--method own.py:METHOD --calls 7"), "--start", "Try"]) == 0
    run = saved()
    assert run["winner"]["prompt"] == run["prompts"][run["pools"][0][1]]
    assert len(mock.texts) == 7 + 2 * 20  # it never tried the start, which is only tested


def test_agents_that_divide_repeated_rows_share_no_input():
    run = search(examples=3 * EXAMPLES[:6], prompts=PROMPTS[:3], test=[], calls=99, agents=2)
    assert run["llm_calls"] == run["usage"]["calls"] == 3 * sum(map(len, run["pools"]))
    with pytest.raises(ValueError, match="1 different input"):
        search(examples=3 * EXAMPLES[:1], test=[], calls=9, agents=2)
