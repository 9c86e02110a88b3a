"""`fedpob score` and `live.compare`."""

import csv
import json
import re
from pathlib import Path

import live_kit
import pytest
from live_kit import EXAMPLES, command, saved, toy

from fedpob import cli
from fedpob.live import compare

isolated = live_kit.isolated
mock = live_kit.mock


def score(mock, *flags):
    usual = ["--examples", "examples.csv", "--model", "toy", "--base-url", mock.url]
    return cli.main(["score", *usual, *flags])


def test_each_prompt_is_compared_with_the_first():
    results = compare(toy, ["level 2", "level 4", "level 0", "at level 2", "level 2"], EXAMPLES)
    assert [r["score"]["score"] for r in results] == [0.5, 1, 0, 0.5, 0.5]
    first, better, worse, alike, same = (r["gain"] for r in results)
    assert first is None and better["score"] == 0.5 == -worse["score"]
    assert better["low"] > 0 > worse["high"] and same == {"score": 0, "low": 0, "high": 0}
    # Unpaired, two scores of 20 in 40 would differ by up to 0.2.
    assert -0.05 < alike["low"] < 0 < alike["high"] < 0.05


def test_the_command_takes_prompts_in_every_form(mock, capsys):
    Path("long.txt").write_text("Two lines,\nat level 4\n")
    Path("pool.txt").write_text("level 0\nnot level 2\n")
    flags = ["--start", "level 2", "--prompt-file", "long.txt", "--prompts", "pool.txt"]
    assert score(mock, *flags, "--dry-run") == 0
    assert "At most 160 calls" in capsys.readouterr().out and not mock.requests
    assert score(mock, *flags) == 0
    out = capsys.readouterr().out
    assert re.search(r"prompt 2 +1.000 +\(0.912 to 1.000\) +\+0.500 .* a clear gain", out)
    assert re.search(r"prompt 3 .* a clear loss\nprompt 4 .* no clear difference", out)
    with open("fedpob-out/score-examples.csv", encoding="utf-8-sig", newline="") as file:
        assert sum(float(row["score"]) for row in csv.DictReader(file)) == 20 + 40 + 0 + 20
    assert score(mock, *flags, "--json", "--max-calls", "0") == 0
    record = json.loads(capsys.readouterr().out)
    assert record["format"] == 1 and record["prompts"][1]["prompt"] == "Two lines,\nat level 4"


def test_a_winner_is_scored_again_for_free_and_warned_of_its_own_examples(mock, capsys, caplog):
    assert cli.main([*command(mock), "--start", "Two lines,\nat level 4"]) == 0
    capsys.readouterr()
    flags = ["--prompts", "fedpob-out/best.txt", "--json", "--max-calls", "0"]
    assert score(mock, *flags, "--held-out") == 0
    (result,) = json.loads(capsys.readouterr().out)["prompts"]
    assert result["score"] == saved()["winner"]["test"] and "flatters" not in caplog.text
    assert score(mock, *flags) == 0
    assert "used 20 of these 40 examples" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "give the prompts"), (["--prompt", "p", "--held-out"], "no search in fedpob-out")],
)
def test_there_must_be_something_to_score(mock, capsys, flags, message):
    assert score(mock, *flags) == 2
    assert message in capsys.readouterr().err and not mock.requests


def test_copies_of_a_row_are_no_more_evidence():
    once, often = (compare(toy, ["level 2", "level 3"], n * EXAMPLES[:8])[1] for n in (1, 5))
    assert often["score"] == pytest.approx(once["score"])
    assert often["gain"] == pytest.approx(once["gain"]) and often["gain"]["low"] < 0


def test_one_input_on_most_rows_makes_no_verdict_clear():
    rows = [EXAMPLES[2]] * 200 + EXAMPLES[::4]  # the prompts differ on that input alone
    gain = compare(toy, ["level 2", "level 3"], rows)[1]["gain"]
    assert gain["score"] > 0.9 and gain["low"] < 0


def test_each_prompts_unread_replies_are_shown(mock, capsys):
    flags = ["--prompt", "level 3", "--extract", r"answer\d+"]
    assert score(mock, *flags, "--prompt", "level 2") == 0
    printed = capsys.readouterr().out
    assert re.search(r"unread.*\nprompt 1 .*\) +10\nprompt 2 .*\) +20 ", printed)
    assert "30 of 80 replies" in printed and "could change the winner" in printed
    assert score(mock, *flags, "--prompt", "level 4") == 0  # nothing can beat a perfect score
    printed = capsys.readouterr().out
    assert "10 of 80 replies" in printed and "could change" not in printed
