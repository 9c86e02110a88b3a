"""A file is read rightly, or refused with the flag that reads it. The rows are model-written."""

import datetime
import json
import re
import shlex
import sys
from pathlib import Path

import live_kit
import pyarrow as pa
import pytest
from pyarrow.parquet import write_table

from fedpob import cli
from fedpob.tasks import read_examples, read_pool, read_tables

isolated = live_kit.isolated
mock = live_kit.mock


def read(path, **options):
    return [(example.input, *example.answers) for example in read_examples(path, **options)]


def save(name, *docs):
    Path(name).write_text("\n".join(map(json.dumps, docs)))
    return name


# ---- Encodings ---------------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("encoding", "yes", "no"),
    [
        ("gbk", "是", "否"),
        ("gbk", "这家店很好", "负面"),
        ("cp1251", "да", "нет"),
        ("cp932", "はい", "いいえ"),
        ("cp949", "예", "네"),
        ("big5", "是", "否"),
        ("big5", "正面評價", "負面評價"),
    ],
)
def test_a_code_page_is_refused_until_it_is_named(encoding, yes, no):
    Path("a.csv").write_bytes(f"input,answer\r\nq,{yes}\r\nr,{no}\r\n".encode(encoding))
    with pytest.raises(ValueError, match=f"line 2: .*--encoding.*{encoding}"):
        read("a.csv")
    assert read("a.csv", encoding=encoding) == [("q", yes), ("r", no)]


def test_a_named_encoding_is_not_second_guessed():
    Path("a.csv").write_bytes("input,answer\nq,一\n".encode("gbk"))  # also valid UTF-8
    assert read("a.csv", encoding="gbk") == [("q", "一")]
    Path("a.csv").write_bytes("input,answer\nq,é\n".encode("utf-8-sig"))
    assert read("a.csv", encoding="utf-8") == [("q", "é")]
    for encoding, cause in [("ascii", "line 1: this is not --encoding"), ("hex", "no encoding")]:
        with pytest.raises(ValueError, match=cause):
            read("a.csv", encoding=encoding)


def test_a_western_guess_shows_what_it_read(caplog):
    Path("a.csv").write_bytes("input,answer\nq,miłość\n".encode("cp1250"))
    read("a.csv")
    assert "'mi³oœæ'; if that is wrong, give --encoding" in caplog.text


def test_prompts_in_utf8_go_with_examples_in_a_code_page(mock):
    Path("a.csv").write_bytes("问题,答案\n冰是冷的吗,是\n".encode("gbk"))
    Path("best.txt").write_text("回答问题", "utf-8")
    Path("old.csv").write_bytes("提示词\n简短回答\n".encode("gbk"))
    flags = "--examples a.csv --prompts old.csv --prompt-file best.txt --encoding gbk"
    assert cli.main(live_kit.command(mock, flags, "score")) == 0
    for text, prompt in zip(sorted(mock.texts), ["回答问题", "简短回答"], strict=True):
        assert prompt in text and "冰是冷的吗" in text


# ---- Nested JSON -------------------------------------------------------------------------------

PAIR = {"question": "Q?", "answer": "a"}


@pytest.mark.parametrize(
    ("docs", "expected"),
    [
        ([{"train": [PAIR], "test": [PAIR]}], "Q?"),
        ([{"v": 1, "sets": {"dev set": {"cases": [PAIR]}, "b": {}}, "meta": {}}], "Q?"),
        ([[{"story": "P.", "questions": [PAIR]}]], "P.\n\nQ?"),
        ([[{"label": "easy", "cases": [{"text": "Q?", "class": "a"}]}]], "Q?"),
        ([{"passage": "P.", "qas": [PAIR]}, {"passage": "R.", "qas": [PAIR]}], "P.\n\nQ?"),
        ([{"meta": {"n": 2}, "sets": {"a": {"id1": PAIR, "id2": PAIR}}}], "Q?"),
        ([[{"data": {"text": "Q?"}, "label": "a"}]], "Q?"),
        ([{"groups": [{"label": "a", "items": [{"text": "Q?"}]}]}], "Q?"),
    ],
    ids=str,
)
def test_nested_records_are_refused_with_the_path_that_reads_them(docs, expected):
    with pytest.raises(ValueError, match="give --records") as refusal:
        read(save("a.json", *docs))
    path = shlex.split(str(refusal.value).partition("--records")[2])[0]
    assert read("a.json", records=path)[0] == (expected, "a")


def test_squad_needs_no_flag(caplog):
    asked = {"id": "x1", "question": "Q?", "answers": [{"text": "a", "answer_start": 1}]}
    paragraphs = [{"context": context, "qas": [asked]} for context in ("P.", "R.")]
    save("a.json", {"version": "1.1", "data": [{"title": "T", "paragraphs": paragraphs}]})
    expected = [("P.\n\nQ?", "a"), ("R.\n\nQ?", "a")]
    assert read("a.json") == expected and not caplog.text
    for path in ("data[].paragraphs[].qas[]", "data[*].paragraphs[*].qas[*]"):
        assert read("a.json", records=path) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("[?level > `1`].{input: m.q, answer: gold}", [("r", "1.50")]),
        ("[?gold == `1.5`].{input: m.q, answer: level}", [("r", "2")]),
        ("{input: m.q, answer: gold}", [("q", "007"), ("r", "1.50")]),
    ],
)
def test_a_path_filters_and_renames_and_numbers_stay_as_written(path, expected):
    lines = [
        '{"m": {"q": "q"}, "gold": "007", "level": 1}',
        '{"m": {"q": "r"}, "gold": 1.50, "level": 2}',
    ]
    Path("a.jsonl").write_text("\n".join(lines))
    with pytest.raises(ValueError, match="--records reaches nested fields"):
        read("a.jsonl")
    assert read("a.jsonl", records=path) == expected


@pytest.mark.parametrize(
    ("name", "path", "cause"),
    [
        ("a.json", "tests", "finds nothing; .* give --records 'test\\[\\]'"),
        ("a.json", "test[", "cannot apply --records"),
        ("a.json", "", "cannot apply --records"),
        ("a.json", "nope(test)", "cannot apply --records"),
        ("a.json", "test[].question", "needs a column"),
        ("examples.csv", "test", "is for .json"),
    ],
)
def test_a_bad_path_is_named(name, path, cause):
    save("a.json", {"test": [PAIR]})
    with pytest.raises(ValueError, match=cause) as refusal:
        read(name, records=path)
    assert "\n" not in str(refusal.value)


def test_pools_and_tables_take_the_same_keywords():
    rows = [{"prompt": "回答", "m": 0.5}, {"prompt": "翻译", "m": 1}]
    Path("a.json").write_bytes(json.dumps({"a": rows, "b": []}, ensure_ascii=False).encode("gbk"))
    assert read_pool("a.json", records="a[].prompt", encoding="gbk").prompts == ["回答", "翻译"]
    (table,) = read_tables("a.json", records="a", encoding="gbk")
    assert table.scores.tolist() == [0.5, 1]


# ---- Parquet -----------------------------------------------------------------------------------


def parquet(metadata=None, **columns):
    write_table(pa.table(columns, metadata=metadata), "a.parquet")
    return "a.parquet"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([4], ["4"]),
        (pa.array([0.1], pa.float32()), ["0.1"]),
        ([True], ["true"]),
        ([b"caf\xc3\xa9"], ["café"]),
        ([datetime.datetime(2024, 5, 1)], ["2024-05-01"]),
        (pa.array(["a"]).dictionary_encode(), ["a"]),
        ([{"text": ["a", "b"], "answer_start": [1, 5]}], ["a", "b"]),
        (pa.array([[("n", 1)]], pa.map_(pa.string(), pa.int8())), ['{"n": 1}']),
    ],
    ids=lambda value: str(value)[:20],
)
def test_parquet_reads_like_json(cells, expected):
    image = [{"bytes": b"\x89PNG"}]
    assert read(parquet(question=["q"], answers=cells, image=image)) == [("q", *expected)]


def test_one_row_of_parquet_is_one_record():
    assert read(parquet(input=[["a", "b"]], answer=[["c", "d"]])) == [('["a", "b"]', "c", "d")]


def test_the_names_of_classes_are_told(caplog):
    features = {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    assert read(parquet(metadata, text=["q"], label=[1])) == [("q", "1")]
    assert "{0: 'neg', 1: 'pos'}" in caplog.text


def test_bad_parquet_is_named(monkeypatch):
    def refused(path, cause):
        with pytest.raises(ValueError, match=cause):
            read(path)

    refused(parquet(text=["q", "r"], label=[1.0, float("nan")]), "record 2: the answer is empty")
    refused(parquet(text=[b"\x89PNG"], label=[1]), "record 1: .* not text")
    refused(parquet(text=pa.array([], pa.string()), label=pa.array([], pa.int8())), "no rows")
    Path("cut.parquet").write_bytes(Path(parquet(text=["q"], label=[1])).read_bytes()[:-20])
    refused("cut.parquet", "not a readable Parquet")
    monkeypatch.setattr("fedpob.sheets.MAX_BYTES", 100_000)
    refused(parquet(text=["q" * 1000] * 1000, label=[1] * 1000), "100,000 bytes unpacked")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    refused("a.parquet", re.escape('pip install ".[parquet]"'))
