"""Examples in the layouts of public data sets and other tools. The rows are model-written."""

import json
import re

import pytest

from fedpob.tasks import read_examples

PETS = ["cat", "dog", "eel"]
ASKED = "Barks?\n(A) cat\n(B) dog\n(C) eel"
LABELLED = [{"label": label, "text": pet} for label, pet in zip("ABC", PETS, strict=True)]


@pytest.fixture
def read(tmp_path):
    """Read CSV text, or records as JSON Lines, into (input, *answers) for each example."""

    def read(content, **options):
        if isinstance(content, str):
            path = tmp_path / "a.csv"
            path.write_text(content, "utf-8")
        else:
            path = tmp_path / "a.jsonl"
            records = content if isinstance(content, list) else [content]
            path.write_text("\n".join(map(json.dumps, records)))
        return [(example.input, *example.answers) for example in read_examples(path, **options)]

    return read


def turns(*pairs, speaker="role", text="content"):
    return [{speaker: who, text: what} for who, what in pairs]


@pytest.mark.parametrize(
    "content",
    [
        {"question": "Barks?", "choices": PETS, "answer": 1},
        {"question": "Barks?", "options": PETS, "answer": "B", "answer_index": 1},
        {"question": "Barks?", "options": ["A)cat", "B)dog", "C)eel"], "correct": "B"},
        {"question": "Barks?", "options": dict(zip("ABC", PETS, strict=True)), "answer_idx": "B"},
        {"question": "Barks?", "choices": {"text": PETS, "label": list("123")}, "answerKey": "2"},
        {"question": {"stem": "Barks?", "choices": LABELLED}, "answerKey": "B"},
        {"question": "Barks?", "answers": PETS, "correct": 1},
        {"ctx": "Barks?", "endings": PETS, "label": "1"},
        "question,A,B,C,answer\nBarks?,cat,dog,eel,b\n",
        "prompt,Option A,Option B,Option C,Option D,label\nBarks?,cat,dog,eel,,Option B\n",
        "question,choice0,choice1,choice2,label\nBarks?,cat,dog,eel,1.0\n",
        "question,answer1,answer2,answer3,correct\nBarks?,cat,dog,eel,answer2\nx,a,b,c,answer3",
        "question,choices,answer\nBarks?,['cat' 'dog' 'eel'],1\n",
        "question,options,answer\nBarks?,cat | dog | eel,B) dog\n",
        "question,opa,opb,opc,cop\nBarks?,cat,dog,eel,1\nx,a,b,c,0\n",
        "question,answerA,answerB,answerC,label\nBarks?,cat,dog,eel,2\nx,a,b,c,3\n",
    ],
    ids=str,
)
def test_options_are_lettered(read, content):
    assert read(content)[0] == (ASKED, "(B)")


@pytest.mark.parametrize(
    "content",
    [
        "question,answer 1,answer 2,answer 3,Correct answer\nBarks?,cat,dog,eel,dog\n",
        "question,answer1,answer2,answer3,label\nBarks?,cat,dog,eel,dog\n",
        {"input": "Barks?", "target_scores": {"cat": 0, "dog": 1, "eel": 0}},
        {"question": "Barks?", "mc1_targets": {"choices": PETS, "labels": [0, 1, 0]}},
    ],
    ids=str,
)
def test_an_option_that_is_given_as_text_counts_in_both_forms(read, content):
    assert read(content) == [(ASKED, "dog", "(B)")]


def test_the_whole_file_tells_where_indices_start(read, caplog):
    for first in (0, 1):
        rows = [{"question": "q", "choices": PETS, "answer": first + i} for i in range(3)]
        assert [row[1] for row in read(rows)] == ["(A)", "(B)", "(C)"]
        assert f"count from {first}" in caplog.messages[-1]


@pytest.mark.parametrize(
    "content, expected",
    [
        ({"passage": "P.", "question": "Q?", "answer": True}, ("P.\n\nQ?", "true")),
        ({"question": "Q?", "contexts": ["P.", "R."], "answer": "a"}, ("P.\n\nR.\n\nQ?", "a")),
        ({"instruction": "Do.", "context": "P.", "response": "a"}, ("Do.\n\nP.", "a")),
        ({"instruction": "Do.", "input": "", "output": "a"}, ("Do.", "a")),
        ({"paragraph": 3, "text": "Q?", "label": "a"}, ("Q?", "a")),
        ({"context": "P.", "prompt": "P. Q?", "answer": "a"}, ("P. Q?", "a")),
        ("premise,hypothesis,label\nP.,H.,0\n", ("premise: P.\nhypothesis: H.", "0")),
        ("sentence1,sentence2,label\nP.,H.,0\n", ("sentence1: P.\nsentence2: H.", "0")),
        ("id,document,summary\nx7,P.,S.\n", ("P.", "S.")),
        ("input,a,b,c,output\n5 6 7,5,6,7,18\n", ("5 6 7", "18")),
        ("input,answer1,answer2\nq,a,b\n", ("q", "a", "b")),
        ({"question": "Q?", "answers": {"text": ["a"], "answer_start": [3]}}, ("Q?", "a")),
        ({"question": "Q?", "answer": {"value": "a", "aliases": ["b"]}}, ("Q?", "a", "b")),
        ({"inputs": {"word": "Q?"}, "outputs": {"result": "a"}}, ("Q?", "a")),
        ({"vars": {"text": "Q?"}, "assert": [{"type": "equals", "value": "a"}]}, ("Q?", "a")),
        ({"input": {"n": 1}, "output": [{"é": 1.5}]}, ('{"n": 1}', '[{"é": 1.5}]')),
        ({"input": "q", "output": {"n": "1", "m": None}}, ("q", '{"n": "1", "m": null}')),
        ({"input": turns(("user", "Q?")), "ideal": "a"}, ("Q?", "a")),
        ({"input": turns(("system", "Q?")), "target": "a"}, ("Q?", "a")),
        ({"messages": turns(("user", [{"text": "Q?"}]), ("assistant", "a"))}, ("Q?", "a")),
        (
            {"conversations": turns(("human", "Q?"), ("gpt", "a"), speaker="from", text="value")},
            ("Q?", "a"),
        ),
        ({"prompt": turns(("user", "Q?")), "completion": turns(("assistant", "a"))}, ("Q?", "a")),
        (f'messages\n"{turns(("user", "Q?"), ("assistant", "a"))}"\n', ("Q?", "a")),
    ],
    ids=str,
)
def test_layouts_are_read_whole_with_no_notice(read, caplog, content, expected):
    assert read(content) == [expected]
    assert not caplog.text


CHAT = turns(("system", "S."), ("user", "P."), ("assistant", "b"), ("user", "q"), ("model", "a"))


@pytest.mark.parametrize(
    "content, answers, notice",
    [
        ({"input": "q", "answer": "2*600=1200\n#### 1,200"}, ["1,200"], "worked solutions"),
        ({"problem": "q", "solution": r"So $\boxed{\frac{1}{2}}$."}, [r"\frac{1}{2}"], "worked"),
        ({"query": "q", "response": "Add.\nThe answer is: 9"}, ["9"], "worked"),
        ({"messages": CHAT}, ["a"], "system or earlier turns of 1 of 1"),
        ({"input": "q", "output": ["a", "b"]}, ["a", "b"], "alternatives.*--metric json"),
        ("text,answer1,answer2,answer3\nq,a,b,c\n", ["a", "b", "c"], "if they are options"),
        (
            "id,Sent on,My title,text,stars,lang,label\nk9,2024-01-02,Hello,q,4,en,a\n",
            ["a"],
            "not see 'My title', 'lang'; .* --input-column 'My title' --input-column text$",
        ),
    ],
    ids=str,
)
def test_what_is_assumed_or_left_out_gets_one_notice(read, caplog, content, answers, notice):
    assert read(content) == [("q", *answers)]
    (message,) = caplog.messages
    assert re.search(notice, message)


@pytest.mark.parametrize(
    "content, cause",
    [
        ("question,option1,option2,option3,answer\nq,a,b,c,2\n", "from 0 or indices from 1"),
        ({"question": "q", "choices": [1, 2, 3], "answer": 1}, "texts or indices from 0"),
        ([{"input": "q", "choices": PETS, "label": i} for i in (0, 3)], "line 2: .* '3' is not"),
        ({"question": "q", "choices": PETS, "answer": "E"}, "'E' is not among the options"),
        ("context,question,answer\nP.,,a\n", "line 2: the input is empty"),
        ("text,__expected\nq,contains:a\n", "line 2: .* is an assertion"),
        ("text,expected\nq,llm-rubric:is kind\n", "is an assertion"),
        ({"vars": {"text": "q"}, "assert": [{"type": "is-json"}]}, "is an assertion"),
        ({"messages": turns(("user", [{"image_url": "x"}]))}, "not text"),
        ({"messages": turns(("user", "q"))}, "needs a column 'answer'"),
        ("I liked it,good\nI did not,bad\nFine,good\n", "has no header row"),
        ("text,stars\nq,5\n", r"needs a column 'answer' \(--answer-column names another\); found"),
        ("word,label\nq,5\n", r"needs a column 'input' \(--input-column names another\); found"),
    ],
    ids=str,
)
def test_what_cannot_be_told_is_refused(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_the_metric_decides_what_one_answer_is(read):
    assert read({"input": "q", "output": [2, "a"]}, metric="json") == [("q", '[2, "a"]')]
    assert read({"input": "q", "output": "So.\n#### 4"}, metric="f1") == [("q", "So.\n#### 4")]


def test_a_list_of_inputs_loses_no_line_to_a_header(read):
    assert read("arm\nbody\nleg\n", labelled=False) == [("arm",), ("body",), ("leg",)]


TICKETS = "Subject,Full text,label\nHi,{Subject},a\n,Help,b\n"


@pytest.mark.parametrize(
    "template, first",
    [
        (r"S: {subject}\n{Full text}", "S: Hi\n{Subject}"),
        ("{{ subject }} {{kept}}", "Hi {kept}"),
        ('{"a": {"b": "{subject}"}}', '{"a": {"b": "Hi"}}'),
        ('{{"a": "{subject}"}}', '{"a": "Hi"}'),
    ],
)
def test_templates(read, template, first):
    assert read(TICKETS.replace("\n,", "\nYo,"), input_template=template)[0] == (first, "a")


def test_named_columns(read, caplog):
    both = read(TICKETS, input_column=["subject", "full_text"])
    assert both == [("Subject: Hi\nFull text: {Subject}", "a"), ("Full text: Help", "b")]
    quiz = {"q": "Barks?", "choices": PETS, "answer": "B"}
    assert read(quiz, input_column="q") == [(ASKED, "(B)")]
    assert read(quiz, input_template=r"{q}\n{choices}") == [(ASKED, "(B)")]
    assert read("q,A,B,answer\nx,y,z,1\n", input_template="{q} 1 {A} 2 {B}") == [("x 1 y 2 z", "1")]
    assert not caplog.text
    assert read(quiz, input_template="{q}") == [("Barks?", "B")]
    assert "add {choices} to --input-template" in caplog.text


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"input_template": "{subjet}"}, "a column 'subjet' .*found .*'Subject'"),
        ({"input_template": "subject"}, "names no column"),
        ({"input_template": "{subject}"}, "line 3: the input is empty"),
        ({"input_template": "{subject}", "input_column": "subject"}, "not both"),
        ({"input_template": "{subject} {label}"}, "needs a column 'answer'"),
        ({"input_column": ["subject", "label"], "answer_column": "label"}, "cannot be both"),
    ],
)
def test_bad_choices_of_columns(read, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(TICKETS, **options)
