"""What a search reports and saves."""

import hashlib
import json
import re

import live_kit
import numpy as np
import pytest
from live_kit import (
    PROMPTS,
    command,
    result,
    saved,
    search,
)
from scipy.stats import binomtest

from fedpob import cli
from fedpob.live import record
from fedpob.live._intervals import interval, paired_gain
from fedpob.store import Stopped, Store

isolated = live_kit.isolated
mock = live_kit.mock


def test_luck_on_the_validation_set_does_not_reach_the_test_score():
    def coin(text):
        return "yes" if hashlib.sha256(text.encode()).digest()[0] < 128 else "no"

    rows = [(f"q{i}", "yes") for i in range(400)]
    prompts = [f"prompt {i}" for i in range(40)]
    run = search(coin, rows, prompts, method="random", rounds=40, validation_size=10)
    test = run["winner"]["test"]
    assert test["low"] < 0.5 < test["high"] < run["winner"]["validation"]


@pytest.mark.parametrize(("k", "n"), [(0, 5), (7, 20), (200, 200)])
def test_the_interval_is_wilsons(k, n):
    ours, theirs = interval(np.arange(n) < k), binomtest(k, n).proportion_ci(method="wilson")
    assert (ours["low"], ours["high"]) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize(("worse", "better"), [(0.1, 0.1), (0.05, 0.35), (0, 0.05)])
def test_the_gains_interval_covers_the_truth(worse, better):
    draws = np.random.default_rng(0).choice(
        [-1.0, 0, 1], (2000, 30), p=[worse, 1 - worse - better, better]
    )
    covered = np.mean([g["low"] <= better - worse <= g["high"] for g in map(paired_gain, draws)])
    assert covered > 0.93 and (covered < 0.98 or worse == 0)


def test_all_zero_scores_show_a_reply_and_its_target(caplog):
    search(lambda text: "Sure, \x1b[31mhappy to help!\nIt is cold.", [("hot", "cold")])
    assert re.search(
        r"every score is 0.*reply 'Sure, \\x1b.*extracted 'sure.*target 'cold'", caplog.text
    )
    assert caplog.text.count("every score is 0") == 1
    caplog.clear()
    with Store(max_calls=6) as store, pytest.raises(Stopped):  # it comes early
        record(lambda text: "no", PROMPTS, [("hot", "cold")], store=store)
    assert "every score is 0" in caplog.text
    caplog.clear()
    search()
    assert not caplog.text


def test_the_report_and_the_record_agree(mock, capsys):
    assert cli.main([*command(mock), "--start", "level 1"]) == 0
    out, run, n = capsys.readouterr().out, saved(), len(mock.requests)
    assert run["winner"]["prompt"] in out and "optimistic" in out and "no clear gain" not in out
    assert re.search(r"best prompt +1.000 +1.000 +\(0.839 to 1.000\)", out)
    assert f"{n} calls, 0 cache hits, {10 * n:,} tokens in, {2 * n} out, cost {n / 1000:g}" in out
    assert cli.main([*command(mock, "--json --max-calls 0"), "--start", "level 1"]) == 0
    (again,) = json.loads(capsys.readouterr().out)["runs"]
    assert again == saved() and result(again) == result(run) and again["table"] == "prompts"
    assert again["usage"]["cache_hits"] == n and again["usage"]["total"] == run["usage"]["total"]
    assert cli.main([*command(mock), "--start", "level 4"]) == 0
    matched = capsys.readouterr().out
    assert "no clear gain" in matched and "keep that" in matched and "keep that" not in out
