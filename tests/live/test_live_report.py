"""What a search reports and saves."""

import csv
import hashlib
import json
import re
from pathlib import Path

import live_kit
import numpy as np
import pytest
from live_kit import EXAMPLES, PROMPTS, REQUEST, command, result, saved, search, toy
from mock_endpoint import error
from scipy.stats import binomtest

from fedpob import cli, tasks
from fedpob.live import record
from fedpob.live._excerpts import excerpt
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
    assert "keep that" in matched and "keep that" not in out


@pytest.mark.parametrize(
    ("start", "wins"), [("level 2", False), ("level 3", True), ("level 4", True)]
)
def test_the_start_wins_unless_something_beats_it(start, wins):
    run = search(prompts=PROMPTS[:8], start=start, out="o")
    assert (run["winner"]["prompt"] == start) == wins
    assert Path("o/best.txt").read_text() == run["winner"]["prompt"] + "\n"
    assert ("nothing better" in Path("o/report.txt").read_text()) == wins


@pytest.mark.parametrize("budget", [{"calls": 100}, {"rounds": 3}])
def test_a_clear_loss_on_the_test_keeps_the_start(budget):
    def overfits(text):
        prompt, number = REQUEST.fullmatch(text).groups()
        return f"answer{number}" if (prompt == "mine") == (int(number) >= 20) else "no"

    run = search(overfits, EXAMPLES[:20], test=EXAMPLES[20:], start="mine", out="o", **budget)
    report = Path("o/report.txt").read_text()
    assert run["gain"]["score"] == -1 and "a clear loss" in report and "keep that" in report
    assert Path("o/best.txt").read_text() == "mine\n" and "Best prompt:\n  mine\n" in report
    assert run["winner"]["prompt"] == run["standings"][0]["prompt"] == "mine"
    assert run["rejected"]["prompt"] in PROMPTS and run["rejected"]["test"]["score"] == 0


def test_runners_up_ties_and_coverage_are_those_of_the_search():
    run = search(method="random", rounds=6, out="o")
    scores = {
        run["prompts"][row]: s for row, s in zip(*run["picks"], *run["feedback"], strict=True)
    }
    assert [s["validation"] for s in run["standings"]] == sorted(scores.values())[::-1][:5]
    assert f"Tried: {len(scores)} of the pool's 10" in Path("o/report.txt").read_text()
    run = search(method="random", rounds=10, out="o")
    assert run["ties"] == 1
    twin = ({*PROMPTS[8:]} - {run["winner"]["prompt"]}).pop()
    assert re.search(rf"1 tied.*\n +1.000 +tie +{twin}\n", Path("o/report.txt").read_text())


def test_scores_by_class_unmask_a_constant_reply(caplog):
    mail = [(f"mail {i}", "ham" if i % 10 else "spam") for i in range(60)]
    test = [*mail[30:], ("mail 99", "phishing")]
    run = search(lambda text: "ham", mail[:30], test=test, rounds=2, out="o")
    found = {c["label"]: tuple(c["test"].values()) for c in run["classes"]}
    assert found == {"ham": (1, 27), "spam": (0, 3), "phishing": (0, 1)}
    assert re.search(r"spam +0.000 \(3\) +0.000 \(3\)", Path("o/report.txt").read_text())
    assert "the validation set has no example of 'phishing'" in caplog.text


def test_advice_on_the_metric_comes_before_the_first_call(monkeypatch, caplog):
    monkeypatch.setattr("fedpob.live._grading.Grader.advice", lambda self: ["try another metric"])
    with Store(max_calls=0) as store, pytest.raises(Stopped):
        search(store=store)
    assert "try another metric" in caplog.text


def test_the_csv_has_every_scored_example_as_text(mock):
    mock.reply = lambda text: "=1+1" if "level 0" in text else toy(text).upper() + "."
    assert cli.main(command(mock)) == 0
    with open("fedpob-out/scored.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    asked = [REQUEST.fullmatch(text).groups() for text in mock.texts]
    assert sorted((r["prompt"], r["input"].removeprefix("word")) for r in rows) == sorted(asked)
    first = rows[0]
    i = int(first["input"].removeprefix("word"))
    assert first["prompt"] == saved()["winner"]["prompt"] and first["split"] == "test"
    assert first["row"] == f"examples.csv, line {i + 2}" and float(first["score"]) == 1
    assert first["reply"] == f"ANSWER{i}." and first["extracted"] == first["target"] == f"answer{i}"
    assert {r["reply"] for r in rows if "level 0" in r["prompt"]} == {"'=1+1"}


def test_refusals_are_counted_and_listed_by_row(mock, capsys):
    def moderate(n, body):
        if "word7\n" in body["messages"][-1]["content"]:
            return error(400, "filtered", code="content_filter")

    mock.fault = moderate
    tasks.write_csv("test.csv", ["input", "answer"], [("word100", "answer100")])
    assert cli.main(command(mock, "--test test.csv")) == 0
    n = sum("word7\n" in text for text in mock.texts)
    assert f"examples.csv, line 9: {n} (" in capsys.readouterr().out
    assert saved()["winner"]["validation"] == 39 / 40 and saved()["refusals"][0]["requests"] == n


@pytest.mark.parametrize("budget", [{"calls": 40}, {"rounds": 3}])
def test_a_search_in_which_nothing_scores_says_so_in_its_report(budget):
    run = search(lambda text: "wrong", start="Mine", out="o", **budget)
    assert run["winner"]["prompt"] == "Mine"
    assert "No prompt scored above 0" in Path("o/report.txt").read_text()


def test_an_edited_winner_is_kept():
    search(out="o")
    search(out="o", prompts=["Another"])
    Path("o/best.txt").write_text("Polished by hand")
    search(out="o", prompts=["A third"])
    kept = {path.name: path.read_text() for path in Path("o").glob("best*")}
    assert kept == {"best.txt": "A third\n", "best-edited.txt": "Polished by hand"}


def test_no_result_replaces_an_input(mock, capsys):
    assert cli.main(command(mock)) == 0
    best = Path("fedpob-out/best.txt")
    best.write_text("My own edit, at level 1")
    assert cli.main(command(mock, f"--start-file {best}")) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert best.read_text() == "My own edit, at level 1"


def test_long_finalists_that_are_alike_show_where_they_differ():
    filler = " Read the input with care, and think before you write." * 3
    pool = [
        f"At level 4.{filler} {a}.{filler} {b}." for a in ("Tea", "Rum") for b in ("Owl", "Fox")
    ]
    search(prompts=pool, calls=80, out="o")
    names = re.findall(r"\d%  (.*)", Path("o/report.txt").read_text())
    shown = {tuple(re.findall("Tea|Rum|Owl|Fox", name)) for name in names}
    assert shown == {("Tea", "Owl"), ("Tea", "Fox"), ("Rum", "Owl"), ("Rum", "Fox")}


@pytest.mark.parametrize("letters", ["ab ", "你好"])
def test_an_excerpt_keeps_its_width_and_tells_two_texts_apart(letters):
    rng = np.random.default_rng(0)
    for _ in range(300):
        opening, ending = ("".join(rng.choice(list(letters), n)) for n in rng.integers(0, 150, 2))
        first, second = f"{opening}X{ending}", f"{opening}Y{ending}"
        width = int(rng.integers(20, 90))
        shown = excerpt(first, width, first, second)
        assert "X" in shown and len(shown) <= width


def boxed(text):
    """It is always right at level 4, but forgets the box there. Level 1 is right half the time."""
    prompt, number = REQUEST.fullmatch(text).groups()
    if prompt == "level 4" or (prompt == "level 0" and number == "7"):
        return f"answer{number}"
    return f"[answer{number}]" if prompt == "level 1" and int(number) % 2 else "[no]"


@pytest.mark.parametrize("budget", [{"calls": 80}, {"rounds": 2, "method": "random"}])
@pytest.mark.parametrize(
    ("rival", "count", "warns"), [("level 4", 40, True), ("level 0", 1, False)]
)
def test_unread_replies_are_counted_and_a_warning_comes_if_they_matter(
    budget, rival, count, warns, caplog
):
    run = search(boxed, prompts=["level 1", rival], test=[], extract=r"\[(.*)\]", out="o", **budget)
    report = Path("o/report.txt").read_text()
    assert run["winner"]["prompt"] == "level 1"
    assert run["unread"] == {"replies": count, "of": 80, "decisive": warns}
    assert f"Unread, and scored as wrong: {count} of 80 replies" in report
    assert ("could change the winner" in report) == ("--extract" in caplog.text) == warns


def test_copies_of_the_test_rows_do_not_narrow_its_intervals():
    options = {"examples": EXAMPLES[:20], "prompts": ["level 3"], "start": "level 2", "out": "o"}
    once = search(test=EXAMPLES[20:], **options)
    assert "different input" not in Path("o/report.txt").read_text()
    often = search(test=5 * EXAMPLES[20:], **options)
    assert often["gain"] == pytest.approx(once["gain"])
    assert often["winner"]["test"] == pytest.approx(once["winner"]["test"])
    assert "100 rows hold 20 different input" in Path("o/report.txt").read_text()
