"""A guess from the headings gives way when the cells contradict it. The rows are model-written."""

import json
from collections import Counter

import pytest

from fedpob.tasks import read_examples

PETS = ["cat", "dog", "eel"]
ASKED = "Pets?\n(A) cat\n(B) dog\n(C) eel"


@pytest.fixture
def read(tmp_path):
    """Read CSV text, or records as JSON Lines, into (input, *answers) for each example."""

    def read(content, **options):
        path = tmp_path / ("a.csv" if isinstance(content, str) else "a.jsonl")
        if not isinstance(content, str):
            content = "\n".join(map(json.dumps, content))
        path.write_text(content, "utf-8")
        return [(example.input, *example.answers) for example in read_examples(path, **options)]

    return read


@pytest.mark.parametrize(
    "content",
    [
        [{"question": "q", "answer": None, "label": "a"}],
        [{"question": "q", "answers": [], "gold_label": "a"}],
        [{"input": None, "question": "q", "answer": "a"}],
        [{"question": "q", "answer": float("nan"), "label": "a"}],
        "text,output,expected\nq,,a\n",
    ],
    ids=str,
)
def test_an_empty_column_gives_way(read, content):
    assert read(content) == [("q", "a")]


def test_an_empty_column_never_gives_way_to_a_last_resort_or_against_a_flag(read):
    with pytest.raises(ValueError, match="the answer is empty"):
        read("question,answer,category\nq,,history\n")
    with pytest.raises(ValueError, match="the answer is empty"):
        read("question,answer,label\nq,,a\n", answer_column="answer")
    assert read("instruction,input,output,text\nDo.,,a,Do. a\n") == [("Do.", "a")]


def test_an_object_gives_way_to_the_label_beside_it(read):
    record = {"text": "q", "target": {"span": "it"}, "label": True}
    assert read([record]) == [('q\n\n{"span": "it"}', "true")]
    for options in ({"metric": "json"}, {"metric": "mine.py:f"}, {"answer_column": "target"}):
        assert read([record], **options) == [("q", '{"span": "it"}')]
    assert read([{"text": "q", "answer": {"is": "a"}, "label": "a"}]) == [("q", "a")]
    assert read([{"text": "q", "answer": {"n": 1}, "response": "b"}]) == [("q", '{"n": 1}')]


VOTES = [("good", "good good bad"), ("bad", "bad good bad"), ("bad", "bad bad bad")]


@pytest.mark.parametrize(
    "layout",
    [
        lambda label, votes: {"label": label, **{f"label{i}": v for i, v in enumerate(votes)}},
        lambda label, votes: {"answer": label, **{f"answer_{i}": v for i, v in enumerate(votes)}},
        lambda label, votes: {"gold_label": label, "label1": votes[0], "label2": votes[2]},
        lambda label, votes: {"label": label, "label_1": label, "label_2": "other"},
        lambda label, votes: {"labels": votes, "label": label},
    ],
)
def test_votes_beside_the_label_are_not_right(read, caplog, layout):
    records = [{"text": "q", **layout(label, votes.split())} for label, votes in VOTES]
    assert read(records) == [("q", "good"), ("q", "bad"), ("q", "bad")]
    (notice,) = caplog.messages
    assert "raters' votes" in notice


def test_wordings_of_one_answer_are_not_votes(read):
    records = [
        {"question": "q", "answer": "six", "answers": ["six", "six", "at six"]},
        {"question": "r", "answer": "Oll", "answers": ["Oll", "the Oll", "Oll"]},
    ]
    assert read(records) == [("q", "six", "at six"), ("r", "Oll", "the Oll")]
    assert read("text,label,label2\nq,a,b\nr,b,a\n") == [("q", "a", "b"), ("r", "b", "a")]


@pytest.mark.parametrize(
    "answer",
    [
        ["A", "C"],
        [2, 0],
        ["cat", "eel"],
        "AC",
        "C, A",
        "A、C",
        '["A", "C"]',
        "0,2",
        [1, 0, 1],
        [True, False, True],
    ],
    ids=str,
)
def test_several_options_are_one_answer(read, answer):
    assert read([{"question": "Pets?", "options": PETS, "answer": answer}]) == [(ASKED, "(A), (C)")]


def test_lists_of_letters_select_among_options_in_the_input(read, caplog):
    records = [{"input": "q", "answers": ["C", "A"]}, {"input": "r", "answers": ["B"]}]
    assert read(records) == [("q", "A, C"), ("r", "B")]
    assert "must select them all" in caplog.text
    assert read("input,answer\nq,\"['C', 'A']\"\nr,['B']\n") == [("q", "A, C"), ("r", "B")]
    assert read("input,options,answers\nPets?,cat|dog|eel,A;C\n") == [(ASKED, "(A), (C)")]


def test_a_list_of_questions_has_an_answer_for_each(read):
    asked = {"questions": ["Pets?", "Q?"], "options": [PETS, ["x", "y"]], "answers": ["C", "A"]}
    expected = [(f"P.\n\n{ASKED}", "(C)"), ("P.\n\nQ?\n(A) x\n(B) y", "(A)")]
    assert read([{"article": "P.", **asked}] * 2) == expected * 2


def test_what_only_looks_like_a_selection_is_not_one(read):
    scored = {"input": "Pets?", "target_scores": {"cat": 1, "dog": 1, "eel": 0}}
    assert read([scored]) == [(ASKED, "cat", "dog", "(A)", "(B)")]
    assert read("input,options,answers\nPets?,cat|dog|eel,A | C\n") == [(ASKED, "(A)", "(C)")]
    assert read("input,options,answer\nq,BC|AB,AB\n") == [("q\n(A) BC\n(B) AB", "AB", "(B)")]


@pytest.mark.parametrize(
    "layout",
    [
        lambda right, wrong: {"target_scores": {right: 1, **dict.fromkeys(wrong, 0)}},
        lambda right, wrong: {"mc1_targets": {"choices": [right, *wrong], "labels": [1, 0, 0]}},
        lambda right, wrong: {"choices": [right, *wrong], "label": 0},
        lambda right, wrong: {"choices": [*wrong, right], "answer": right},
    ],
)
def test_the_place_of_an_option_does_not_give_it_away(read, layout):
    records = [{"input": "q", **layout(f"yes{i}", [f"no{i}", f"not{i}"])} for i in range(300)]
    examples = read(records)
    assert all(f"{example[-1]} yes" in example[0] for example in examples)
    letters = Counter(example[-1] for example in examples)
    assert len(letters) == 3 and max(letters.values()) < 130  # 100, with a deviation of 8
    assert read(records[7:]) == examples[7:]


def test_the_files_own_letters_and_fixed_options_keep_their_order(read):
    lettered = [{"input": "q", "choices": [f"yes{i}", "no"], "answer": "A"} for i in range(20)]
    assert {example[1] for example in read(lettered)} == {"(A)"}
    fixed = [{"input": "Pets?", "choices": PETS, "answer": 0}] * 20
    assert set(read(fixed)) == {(ASKED, "(A)")}


def test_scores_outrank_a_target_that_explains(read):
    record = {"input": "q", "target_scores": {"Yes": 0, "No": 1}, "target": "No. It crawls."}
    assert read([record]) == [("q\n(A) Yes\n(B) No", "No", "(B)")]
    assert read([{**record, "target": "no"}]) == [("q", "no")]


@pytest.mark.parametrize(
    "fields",
    [
        {"target_scores": {"(a)": 0, "(b)": 1}},
        {"target_scores": {"B": 1, "A": 0}},
        {"choices": ["b)", "a)"], "label": 0},
    ],
    ids=str,
)
def test_options_that_are_only_letters_get_no_more(read, fields):
    assert read([{"input": "(a) x (b) y", **fields}]) == [("(a) x (b) y", "(B)")]


@pytest.mark.parametrize(
    ("heading", "cells", "first"),
    [
        ("Correct Answers", ["No, it is a solid; It does not flow at all"], 2),
        ("answers", ["big; large；huge", "small", "tiny"], 3),
        ("Antworten", ["groß; riesig"], 2),
        ("answer", ["big; large"], 1),
        ("answers", ["(1; 2)"], 1),
        ("answers", ["|x - 1|"], 1),
        ("outputs", ["x = 1; y = 2;"], 1),
        ("answers", ["a; b", "c | d"], 1),
        ("responses", ["It had rained all day; so we stayed in.", "Yes.", "No."], 1),
    ],
)
def test_semicolons_part_answers_under_a_plural_heading(read, heading, cells, first):
    rows = "".join(f'q,"{cell}"\n' for cell in cells)
    assert len(read(f"input,{heading}\n{rows}")[0][1:]) == first


@pytest.mark.parametrize(
    "header",
    [
        "序号,题目,选项A,选项B,选项C,答案",
        "编号,問題,A选项,B选项,C选项,正確答案",
        "番号,質問,選択肢1,選択肢2,選択肢3,正解",
        "번호,문제,보기 1,보기 2,보기 3,정답",
        "Nr.,Frage,Antwort A,Antwort B,Antwort C,Richtige Antwort",
        "Número,Pregunta,Opción A,Opción B,Opción C,Respuesta",
        "Numéro,Énoncé,Choix A,Choix B,Choix C,Bonne réponse",
        "Номер,Вопрос,Вариант 1,Вариант 2,Вариант 3,Ответ",
    ],
)
def test_headings_in_other_languages(read, caplog, header):
    assert read(f"{header}\nq1,Pets?,cat,dog,eel,B\n") == [(ASKED, "(B)")]
    assert not caplog.text


def test_options_under_cyrillic_letters(read):
    assert read("Вопрос;А;Б;В;Ответ\nPets?;cat;dog;eel;В\n") == [(ASKED, "(C)")]
