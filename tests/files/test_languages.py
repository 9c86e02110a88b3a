"""Replies in eight languages, and the table that their words come from. All are model-written."""

import json
import shutil
import subprocess
import sys
import textwrap
import tomllib
from fractions import Fraction
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedpob import metrics
from fedpob._base import languages
from fedpob.live._grading import Grader
from fedpob.live._judges import _verdict_in
from fedpob.tasks import Example

REPLIES = Path(__file__).with_name("replies")
TABLE = Path(languages.__file__).with_suffix(".toml")
LETTERS = ["".join(some) for n in (1, 2, 3, 4) for some in combinations("ABCD", n)] + [*"EIJ"]


def grader_of(metric, answers, **options):
    return Grader(metric, [Example("x", (answer,)) for answer in answers], **options)


def credited(metric, labels, answer, reply):
    """Of many possible answers, those for which this reply would earn a point."""
    if metric == "judge":
        return [letter for i, letter in enumerate("AB") if _verdict_in(reply) == i]
    possible = labels or [answer]
    if metric == "multi-choice":
        possible = LETTERS
    if metric == "number":  # a percentage has two values
        right = None if answer == "-" else Fraction(answer)
        others = [n for n in range(-20, 21) if n != right and f"百分之{n}" not in reply]
        possible = [*map(str, others), *([] if right is None else [answer])]
    grader = grader_of(metric, possible)
    return [each for each in possible if grader.score(reply, [each])]


def results(name):
    """For each reply of a file: its metric, how it was read, and its line."""
    for line in (REPLIES / name).read_text("utf-8").splitlines():
        if line.startswith("["):
            metric, *labels = line.strip("[]").split()
        elif line and not line.startswith("#"):
            answer, reply = line.split(" | ", 1)
            got = credited(metric, labels, answer, reply.replace("\\n", "\n"))
            if set(got) - {answer}:
                yield metric, "wrongly credited", f"{line} -> {got}"
            elif got or answer == "-":
                yield metric, "right", line
            else:
                yield metric, "unread", line


@pytest.mark.parametrize("name", ["first.txt", "second.txt", "third.txt", "fourth.txt"])
def test_each_reply_earns_a_point_for_its_own_answer_alone(name):
    found = list(results(name))
    assert len(found) > 100
    assert [line for _, how, line in found if how != "right"] == []


@pytest.mark.parametrize(
    "metric, reply, answer, score",
    [
        ("exact", "U.S. Virgin Islands", "U.S.", 0),
        ("exact", "U.S.\nIt is large.", "U.S.", 1),
        ("exact", r"\boxed{(1,4)}", "(1,4]", 0),
        ("exact", "(1, 4]", "(1,4]", 1),
        ("exact", r"(-\infty, 2)", r"(-\infty,2]", 0),
        ("exact", "1, 2", "[1, 2]", 1),
        ("exact", "t y p e", "t p e", 0),
        ("exact", '{"answer": "Rome", "reason": "It is."}', "Rome", 1),
        ("exact", '{"city": "Rome"}', "Rome", 1),
        ("exact", '{"answer": 1, "unit": "m"}', '{"answer": 1, "unit": "km"}', 0),
        ("containment", '{"answer": "Milan", "reason": "Rome is far."}', "Rome", 0),
        ("containment", "It is [0, 2).", "[0, 2]", 0),
        ("containment", "서울대학교입니다", "서울", 0),
        ("containment", "ใบไม้ไม่เขียว", "เขียว", 0),
        ("exact-set", "奶牛", "牛奶", 0),
        ("exact-set", "面包和牛奶", "牛奶、面包", 1),
        ("exact-set", "いか", "かい", 0),
        ("exact-set", "Hund und Katze", "Katze, Hund", 1),
        ("multi-choice", "A, C", "(A), (C)", 1),
        ("multi-choice", "It is a face.", "FACE", 1),
        ("multi-choice", "答案是：不是", "否", 1),
        ("multi-choice", "Das ist nicht wahr.", "falsch", 1),
        ("multi-choice", "True or False = not True and", "False", 0),
        ("number", r"\boxed{x+1}", "2x+1", 0),
        ("number", r"\boxed{2x + 1}", "2x+1", 1),
        ("number", "7", "7 (pears)", 1),
        ("number", "70000", "7万", 1),
        ("json", '{"answer": [1, 2]}', "[1, 2]", 1),
        ("json", '{"answer": {"a": 1}}', '{"a": 1}', 0),
    ],
)
def test_cases(metric, reply, answer, score):
    assert metrics.METRICS[metric](reply, [answer]) == score


def test_a_tasks_other_answers_tell_its_decimal_mark():
    commas = grader_of("number", ["0,5", "1,125", "70.000"])
    assert [commas.score(reply, ["1,125"]) for reply in ("1.125", "1,125", "1125")] == [1, 1, 0]
    assert [commas.score(reply, ["70.000"]) for reply in ("70000", "70.000", "70")] == [1, 1, 0]
    points = grader_of("number", ["0.5", "1,125"])
    assert [points.score(reply, ["1,125"]) for reply in ("1.125", "1125")] == [0, 1]


@pytest.mark.parametrize(
    "metric, answers, read, unread",
    [
        ("multi-choice", "A|B", ["故选D。"], ["A、C", "B或A", "(A) is wrong.", "铜能导电。", ""]),
        ("multi-choice", "A|BC", ["A、D"], ["A or D"]),
        ("multi-choice", "Yes|No", ["No."], ["Yes or no", "Perhaps."]),
        ("multi-choice", "3|14", ["It is 5."], ["Many."]),
        ("label", "ham|spam", ["spam"], ["ham, spam", "not ham", "eggs"]),
        ("number", "1|2", ["3"], ["3 or 4", "x+1", '{"steps": "1 and 2 make']),
        ("number", "2x|2", ["3x"], [""]),
        ("json", "[1]|[2]", ["[3]"], ["[3"]),
        ("exact", "hot|up", ["down"], ["<think>hot"]),
    ],
)
def test_a_wrong_reply_is_told_from_an_unread_one(metric, answers, read, unread):
    answers = answers.split("|")
    grader = grader_of(metric, answers)
    assert [reply for reply in read + unread if grader.score(reply, answers[:1])] == []
    assert [reply for reply in read + unread if grader.is_unread(reply, answers[:1])] == unread


def test_the_users_pattern_settles_what_the_rules_cannot():
    grader = grader_of("multi-choice", "AB", extract=r"=> *(\w)")
    assert grader.score("The answer is A => A, no => B", ["B"]) == 1
    assert grader.score("B", ["B"]) == 0 and grader.is_unread("B")


PIECES = [*"AB()*.,:/?\n 。、7万是不가{}\"'", "not", "or", "answer", " is ", "정답", "no"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_reply_earns_a_point_for_two_answers(reply):
    for metric, answers in [
        ("multi-choice", ["A", "B", "AB"]),
        ("multi-choice", ["yes", "no"]),
        ("label", ["是", "否", "가"]),
        ("number", ["7", "77", "70000"]),
    ]:
        grader = grader_of(metric, answers)
        assert sum(grader.score(reply, [answer]) for answer in answers) <= 1


def test_eight_languages_have_each_kind_of_word():
    table = tomllib.loads(TABLE.read_text("utf-8"))
    known = {kind for section in table.values() for kind in section}
    for name in [
        "english",
        "chinese",
        "japanese",
        "korean",
        "german",
        "spanish",
        "french",
        "russian",
    ]:
        section = table[name]
        assert section["scales"] and (section.get("not") or section["not_after"])
        for kind in [
            "answer",
            "right",
            "wrong",
            "better",
            "yes",
            "no",
            "talk.greetings",
            "talk.refusals",
        ]:
            assert languages.phrases(kind, section), (name, kind)
    source = "".join(path.read_text("utf-8") for path in TABLE.parents[1].rglob("*.py"))
    assert [kind for kind in known - {"talk", "headings"} if kind not in source] == []


FINNISH = """
[finnish]
common = ["on", "vastaus"]
answer_is = ["vastaus on"]
is = ["on"]
or = ["tai"]
not = ["ei"]
better = ["parempi"]
decimal_mark = ","
scales = { tuhatta = 1000 }
talk = { greetings = ["totta kai"], refusals = ["valitettavasti"] }
headings = { answer = ["vastaus"] }
"""
PROGRAM = """
    import json
    from fedpob import metrics
    from fedpob._base.languages import headings
    from fedpob.live._candidates import fault_of, prompt_in
    from fedpob.live._judges import _verdict_in
    print(json.dumps([
        metrics.exact("Vastaus on kissa.", ["kissa"]) == 1,
        metrics.multi_choice("Mietin. Vastaus on B. Kiitos.", ["B"]) == 1,
        metrics.label("Se ei ole hyvä.", ["hyvä"], labels=["huono"]) == 0,
        metrics.number("7 tuhatta", ["7000"]) == 1,
        metrics.number("Vastaus on 1,125", ["1.125"]) == 1,
        metrics.number("3 tai 4", ["4"]) == 0,
        _verdict_in("B on parempi.") == 1,
        prompt_in("Totta kai! Lue teksti.", "Lue.") == "Lue teksti.",
        fault_of("Valitettavasti en voi.", "Lue.") == "were refused",
        "vastaus" in headings("answer"),
    ]))
"""


def test_adding_a_language_changes_no_code(tmp_path):
    """A copy of the package learns Finnish from one more section of its table."""
    shutil.copytree(TABLE.parents[1], tmp_path / "fedpob")

    def understood():
        command = [sys.executable, "-c", textwrap.dedent(PROGRAM)]
        return set(json.loads(subprocess.check_output(command, cwd=tmp_path)))

    assert understood() == {False}
    with (tmp_path / "fedpob/_base/languages.toml").open("a", encoding="utf-8") as table:
        table.write(FINNISH)
    assert understood() == {True}
