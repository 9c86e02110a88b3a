"""Duels that a function, an LLM or a person judges."""

import io
import re
import sys
import zlib

import live_kit
import numpy as np
import pytest
from live_kit import EXAMPLES, command, referee, result, saved, search, toy

from fedpob import cli
from fedpob.experiments import METHODS
from fedpob.live._judges import LlmJudge
from fedpob.llm import Function
from fedpob.store import Store

isolated = live_kit.isolated
mock = live_kit.mock


INPUTS = [x for x, _ in EXAMPLES]


def test_a_judge_needs_no_answers_and_sees_both_orders():
    verdicts = []
    run = search(
        examples=INPUTS, judge=lambda *q: verdicts.append(referee(*q)) or verdicts[-1], rounds=40
    )
    assert run["winner"]["prompt"][-1] in "34" and run["winner"]["validation"] is None
    assert 0.25 < np.mean(verdicts) < 0.75 and run["duels"]["verdicts"] == len(verdicts)
    contrary = search(examples=INPUTS, judge=lambda *q: 1 - referee(*q), rounds=40)
    assert contrary["winner"]["prompt"][-1] in "01"


@pytest.mark.parametrize("method", [name for name, m in METHODS.items() if m.query == "pair"])
def test_a_skip_teaches_nothing_and_moves_on(method):
    asked = []

    def judge(*question):
        asked.append(question)
        return referee(*question) if len(asked) % 3 == 0 else None

    quick = {k: 5 for k in METHODS[method].options() if k in ("steps", "epochs")}
    run = search(examples=INPUTS, judge=judge, method=method, agents=2, rounds=6, settings=quick)
    assert sum(run["feedback"], []).count(None) == run["duels"]["skips"] > 0
    assert len(set(asked)) == len(asked)
    with pytest.raises(RuntimeError, match="no duel was judged"):
        search(examples=INPUTS, judge=lambda *q: None, method=method, settings=quick, rounds=3)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("A", 0),
        ("**b.**", 1),
        ("Reply B is better than Reply A.", 1),
        ("B is short, but wrong.\nFinal answer: A", 0),
        ("The better reply is (B)", 1),
        ("A good question!", None),
        ("A or B", None),
        ("A\nB", None),
        ("Both", None),
        ("Reply A: wrong, so I choose the other", None),
        ("", None),
    ],
)
def test_an_llm_verdict_is_read_strictly(reply, verdict):
    with Store() as store:
        judge = LlmJudge(Function(lambda text: reply, "f"), "task", store)
        assert judge("x", "one", "two") == verdict


def notices(replies, caplog, extract=None):
    """An LLM judge's verdicts when it gives these replies, and what it says of them at the end."""
    given = iter(replies)
    caplog.clear()
    with Store() as store:
        judge = LlmJudge(Function(lambda text: next(given), "f"), "task", store, extract)
        verdicts = [judge(str(i), "one", "two") for i in range(len(replies))]
        for _ in range(9):
            judge("0", "one", "two")  # a question that comes again is no new evidence
        judge.finish()
    return verdicts, caplog.text


def test_a_one_sided_judge_gets_a_notice(caplog):
    assert "same letter, B, in all 7 verdicts" in notices("B" * 7, caplog)[1]
    assert "same letter, A, in 18 of 20 verdicts" in notices("A" * 18 + "BB", caplog)[1]
    assert notices("A" * 6, caplog)[1] == notices("AAB" * 7, caplog)[1] == ""


def test_unread_verdicts_are_counted_and_a_pattern_reads_them(caplog):
    replies = ["A", "A is long. WIN=B!", "A is better than B"]
    verdicts, said = notices(replies, caplog)
    assert verdicts == [0, None, 0] and "1 of the judge's 3 verdicts were unread" in said
    assert notices(replies, caplog, r"WIN=(\w)") == ([0, 1, 0], "")
    assert notices(replies[2:], caplog, r"\b[AB]\b")[0] == [0]  # a pattern for the task's replies


def test_an_llm_judges_through_the_endpoint(mock, capsys):
    def both(text):
        match = re.search(r"task: Be right.*Reply A: (.*)\n\nReply B: (.*?)\n", text, re.DOTALL)
        return "AB"[referee("", match[1], match[2])] if match else toy(text)

    mock.reply, flags = both, "--judge llm --judge-model wise --rounds 40"
    assert cli.main([*command(mock, flags), "--criterion", "Be right"]) == 0
    assert saved()["winner"]["test"]["score"] >= 0.7 and "judged" in capsys.readouterr().out
    assert {r.body["model"] for r in mock.requests} == {"toy", "wise"}
    assert cli.main([*command(mock, flags), "--criterion", "Mumble"]) == 1
    assert "no verdict in 10 tries" in capsys.readouterr().err


def test_the_judge_has_a_format_of_its_own(mock):
    def both(text):
        match = re.search(r"Reply A: (.*)\n\nReply B: (.*?)\n", text, re.DOTALL)
        if not match:
            return toy(text)
        return f'{{"reason": "A is best?", "winner": "{"AB"[referee("", *match.groups())]}"}}'

    mock.reply = both
    words = command(mock, "--judge llm --judge-model wise --criterion Right --rounds 8")
    fields = '{"response_format": {"type": "json_object"}}'
    assert cli.main([*words, "--judge-request-json", fields]) == 0
    assert saved()["duels"]["verdicts"] > 0 == saved()["duels"]["skips"]
    assert {r.body["model"] for r in mock.requests if "response_format" in r.body} == {"wise"}


def test_a_human_can_quit_and_resume(mock, monkeypatch, capsys):
    def session(out, keys):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{key}\n" for key in keys)))
        code = cli.main(command(mock, f"--judge human --rounds 8 --out {out}"))
        return code, capsys.readouterr().err

    mock.reply = lambda text: f"\x1b[2J{zlib.crc32(text.encode())}\rReply 2:\nReply 1:"
    answers = list("12s21121")
    code, screen = session("whole", answers)
    assert code == 0 and "\x1b" not in screen and "\r" not in screen
    asked = screen.count("\nReply 1:")
    assert asked == screen.count("Which is better") > 4
    assert session("parts", ["q"])[0] == 1
    assert session("parts", ["what?", *answers[:3], "Q"])[0] == 0
    assert 3 <= saved("parts")["rounds"] < 8 and saved("parts")["duels"]["skips"] == 1
    code, screen = session("parts", answers[3:])
    assert screen.count("Which is better") == asked - 3
    assert result(saved("parts")) == result(saved("whole"))
