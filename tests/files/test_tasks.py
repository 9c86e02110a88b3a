"""Examples, pools and tables, in files as people save them."""

import csv
import datetime
import json
import os
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedpob import sheets, tasks
from fedpob.metrics import METRICS
from fedpob.tasks import Example, default_metric, read_examples, read_pool, read_tables
from fedpob.tasks._fingerprint import save_embeddings


@pytest.fixture
def save(tmp_path):
    """Write text, bytes, an array, or the rows of a workbook."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            np.save(path, content)
        elif isinstance(content, list):
            book = openpyxl.Workbook()
            for i, row in enumerate(content, 1):
                for j, value in enumerate(row, 1):
                    value, form = value if isinstance(value, tuple) else (value, None)
                    cell = book.active.cell(i, j, value)
                    cell.number_format = form or cell.number_format
            book.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def answers(path, **options):
    return [example.answers for example in read_examples(path, **options)]


def scores(path):
    return {table.model: table.scores.tolist() for table in read_tables(path)}


def short(value):
    return repr(value)[:40]


# ---- Examples ----------------------------------------------------------------------------------

CLEAN = 'input,answer\n"Café, or\n""tea""?",007\nb,1.50\n'
TEXT = 'Café, or\n"tea"?'
QUOTED = json.dumps(TEXT)
FIRST, SECOND = f'{{"input": {QUOTED}, "answer": "007"}}', '{"answer": 1.50, "input": "b"}'


@pytest.mark.parametrize(
    "name, content",
    [
        *[("a.csv", CLEAN.encode(e)) for e in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")],
        *[("a.CSV", CLEAN.replace("\n", end)) for end in ("\r\n", "\r")],
        ("a.csv", CLEAN.replace("é", "e\u0301")),
        ("a.csv", f"```csv\n{CLEAN}```\n"),
        ("a.csv", f"My task\n# exported, today\n\n{CLEAN},\n,\n"),
        ("a.csv", CLEAN.replace("b,", "\ufeffinput,answer\nb,")),
        ("a.csv", 'Question ;Label;\n"Café, or\n""tea""?";007;\n;;\nb;1.50;\n'),
        ("a.csv", 'sep=~\ntext~target\n"Café, or\n""tea""?"~007\nb~1.50'),
        ("a.csv", ',Question #, Output, Question\n0,1, 007, "Café, or\n""tea""?"\n1,2, 1.50, b'),
        ("a.txt", 'input\tanswer\n"Café, or\n""tea""?"\t007\nb\t1.50\n'.encode("utf-16")),
        ("a.jsonl", f"{FIRST}\n\n{SECOND}\n"),
        ("a.json", f"{FIRST}\n{SECOND}\n"),
        ("a.json", f"[{FIRST}, {SECOND}]"),
        ("a.json", f'{{"name": "x", "items": [{FIRST}, {SECOND}]}}'),
        ("a.json", f'{{"0": {FIRST}, "1": {SECOND}}}'),
        (
            "a.json",
            f'{{"input": {{"0": {QUOTED}, "1": "b"}}, "answer": {{"1": 1.50, "0": "007"}}}}',
        ),
        ("a.json", f'{{"columns": ["input", "answer"], "data": [[{QUOTED}, "007"], ["b", 1.50]]}}'),
        (
            "a.xlsx",
            [["Title"], [], [None, "input", "answer"], [None, TEXT, "007"], [0, "b", "1.50"]],
        ),
        ("a.xlsx", [["input", "answer"], [TEXT, (7, "000"), "aside"], ["b", (1.5, "0.00")]]),
    ],
    ids=short,
)
def test_every_way_of_saving_reads_alike(save, name, content):
    assert read_examples(save(name, content)) == [Example(TEXT, ("007",)), Example("b", ("1.50",))]


@pytest.mark.parametrize(
    "word", ["€5", "AÇÃO", "à", "€€", "猫", "a\x1b[31mb", "# coding: cp1252 é", "£3 ½"]
)
def test_short_files_are_not_taken_for_another_encoding(save, word):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32-be", "cp1252"):
        text = f"input,answer\n{word},b\n"
        data = text.encode(encoding, "replace")
        assert tasks.read_text(save("a.csv", data)).lstrip("\ufeff") == data.decode(encoding)


def test_cells_are_rounded_as_excel_does_or_get_one_notice(save, caplog):
    cells = [(0.375, "0%"), (2.675, "0.00"), (-4.5, "0"), (1234.5, "#,##0_);(#,##0)")]
    cells += [(datetime.time(8, 5), "h:mm")]
    path = save("a.xlsx", [["input", "answer"], *(["q", cell] for cell in cells)])
    assert answers(path) == [("38%",), ("2.68",), ("-5",), ("1,235",), ("8:05",)]
    assert not caplog.text
    cells = [(3.5, '"£"0.00'), (datetime.date(2024, 5, 1), "mmm-yy")]
    path = save("a.xlsx", [["input", "answer"], *(["q", cell] for cell in cells)])
    assert answers(path) == [("3.5",), ("2024-05-01",)]
    (message,) = caplog.messages
    assert "row 2: read '3.5' without its format" in message


def test_stray_quotes_join_no_rows_in_silence(save, caplog):
    text = 'text,label\nok,a\n"so good,b\n3 ft 2",c\n'
    assert answers(save("a.tsv", text.replace(",", "\t"))) == [("a",), ("b",), ("c",)]
    read_examples(save("a.csv", text))
    assert ["line 3" in message for message in caplog.messages] == [True, True]
    assert answers(save("a.tsv", 'text\tlabel\n"two\nlines"\ta\n')) == [("a",)]


def test_answers_stay_text(save):
    words = ["NA", "None", "TRUE", "1e3", "[1, 2]", "a|b", "0"]
    text = "input,answer\n" + "".join(f'q,"{word}"\n' for word in words)
    assert answers(save("a.csv", text)) == [(word,) for word in words]
    text = '{"input": 0, "answer": [0, false, 1e3, 12345678901234567890]}'
    assert answers(save("a.jsonl", text)) == [("0", "false", "1e3", "12345678901234567890")]
    cells = [0, True, 0.1 + 0.2, (0.5, "0%"), datetime.date(2024, 5, 1)]
    path = save("a.xlsx", [["input", "answer"], *(["q", cell] for cell in cells)])
    assert answers(path) == [("0",), ("TRUE",), ("0.3",), ("50%",), ("2024-05-01",)]


@pytest.mark.parametrize(
    "text",
    [
        "input,answer,answer 2,Answer_3\nq,a,b,\n",
        "input,answer,answer\nq,a,b\n",
        "input,answers\nq,a | b\n",
        'input,answers\nq,"[""a"", ""b"", """"]"\n',
        "input,answers\nq,\"['a', 'b']\"\n",
    ],
)
def test_several_answers(save, text):
    assert answers(save("a.csv", text)) == [("a", "b")]


def test_named_columns_and_unlabelled_examples(save):
    path = save("a.csv", "word,text,Opposite\nhot,,cold\n")
    assert answers(path, input_column="word", answer_column="opposite") == [("cold",)]
    assert answers(save("a.csv", "input,answer\nq,\nr,a\n"), labelled=False) == [(), ("a",)]
    examples = read_examples(save("a.txt", "one, two\n\nthree\n"), labelled=False)
    assert examples == [Example("one, two", ()), Example("three", ())]


def test_tabs_without_quoting(save):
    path = save("a.tsv", 'text\tlabel\n"Hi," she said\tyes\n')
    assert read_examples(path) == [Example('"Hi," she said', ("yes",))]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "input,answer\n", "no rows"),
        ("a.csv", "word,opposite\na,b\n", "--input-column.*'word', 'opposite'"),
        ("a.csv", "input,input,answer\na,b,c\n", "two columns"),
        ("a.csv", 'input,answer\n"a\nb",c\nd,\n', "line 4: the answer is empty"),
        ("a.csv", "input,answer\na, b,c\n", "line 2: 3 cells under 2"),
        ("a.csv", 'input,answer\na,b\n"c,d\ne,f\n', "line 3: a quote"),
        ("a.csv", 'input,answer\n"a,b\n"c",d\n', "line 2: a quote"),
        ("a.tsv", 'input\tanswer\n"a\tb\nc\td\n', "line 2: a quote"),
        ("a.csv", "input,answer\nпривет,b\n".encode("cp1251"), "line 2: this is not UTF-8"),
        ("a.csv", "input,answer\né,".encode() + b"\xe9\n", "not UTF-8"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "another format"),
        ("a.jsonl", f'{SECOND}\n{{"input": \n', "line 3: not valid JSON"),
        ("a.jsonl", f"{SECOND}\n[1]\n", "line 2: expected an object"),
        ("a.json", '[{"input": "a", "answer": null}]', "record 1: the answer is empty"),
        ("a.json", '[{"input": ' + "[" * 600 + "]" * 600 + ', "answer": "b"}]', "too deeply"),
        ("a.json", '[{"input": "\\ud83d", "answer": "b"}]', "surrogate"),
        ("a.json", '{"input": "a", "input": "b", "answer": "c"}', "two values"),
        ("a.json", "[" * 100_000, "too deeply"),
        ("a.xlsx", b"PK\3\4 cut short", "not a readable xlsx"),
        ("a.xlsx", [["input", "answer"], ["a", "#N/A"]], "B2 holds the error"),
        ("a.xlsx", [["input", "answer"], ["a", "=1+1"]], "B2 is a formula with no saved value"),
    ],
    ids=short,
)
def test_bad_examples_name_the_file_and_the_cause(save, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}") as error:
        read_examples(save(name, content))
    assert "\n" not in str(error.value)


def test_the_sheet_with_the_header_is_read(save):
    path = save("a.xlsx", [["input", "answer"], ["a", "b"]])
    book = openpyxl.load_workbook(path)
    book.create_sheet("Notes", 0).append(["Read me"])
    book.save(path)
    assert answers(path) == [("b",)]


# ---- Pools and tables --------------------------------------------------------------------------

PROMPTS = ["Prompt, then {answer}.", "Be brief; be right"]


@pytest.mark.parametrize(
    "name, content",
    [
        ("p.txt", " {}\n\n{} \n".format(*PROMPTS)),
        ("p.txt", "prompt\n{}\n{}\n".format(*PROMPTS)),
        ("p.csv", "prompt\n{}\n{}\n".format(*PROMPTS)),
        ("p.csv", '"{}"\n{}\n'.format(*PROMPTS)),
        ("p.csv", 'Prompts\nprompt,score\n"{}",1\n{},\n'.format(*PROMPTS)),
        ("p.json", json.dumps(PROMPTS)),
        ("p.json", json.dumps({"prompts": PROMPTS})),
        ("p.json", json.dumps({"prompts": [{"text": p} for p in PROMPTS]})),
        ("p.jsonl", "\n".join(map(json.dumps, PROMPTS))),
        ("p.xlsx", [[p] for p in PROMPTS]),
    ],
    ids=short,
)
def test_pools(save, name, content):
    pool = read_pool(save(name, content))
    assert pool.prompts == PROMPTS and pool.embeddings is None


@pytest.mark.parametrize("first", ["Instruction:", "Text, reworded", "Prompt, please:"])
def test_a_first_prompt_is_not_taken_for_a_header(save, first):
    assert read_pool(save("p.txt", f"{first}\nText\n")).prompts == [first, "Text"]


@pytest.mark.parametrize("first", ["Shorten, text", "text, then label", "Prompt, briefly"])
def test_a_comma_does_not_make_a_header(save, first):
    lines = [first, "Be brief, be kind", "One, two, three"]
    assert read_pool(save("p.txt", "\n".join(lines))).prompts == lines
    for text in ("prompt, notes\na, old\n", "text, score\na, 0.5\n"):
        assert read_pool(save("p.txt", text)).prompts == ["a"]


@pytest.mark.parametrize(
    "text, noticed",
    [("a\nb\n\nc\n", True), ("a\n---\nb\n", True), ("a\nb\nc", False), ("a\n\nb\n\nc", False)],
)
def test_paragraphs_in_a_pool_get_a_notice(save, caplog, text, noticed):
    assert len(read_pool(save("p.txt", text)).prompts) == 3
    assert ("each line is one prompt" in caplog.text) == noticed


def test_summary_rows_are_no_prompts(save, caplog):
    rows = "prompt,m\na,0.2\nb,0.4\n"
    assert scores(save("t.csv", rows + "Count,2\nMIN,0.2\nStd. dev.,0.1\n")) == {"m": [0.2, 0.4]}
    assert caplog.text.count("passed over the summary row") == 3
    assert scores(save("t.csv", rows + "Sum,0.9\n")) == {"m": [0.2, 0.4, 0.9]}
    assert "read 'Sum' as a prompt" in caplog.text


def test_embeddings_that_were_made_for_other_prompts_are_not_used(save, caplog):
    path = save("t.csv", "prompt,m\na,0\nb,1\n")
    save_embeddings(path.with_suffix(".npy"), ["a", "b"], np.eye(2))
    assert read_pool(path).embeddings.tolist() == [[1, 0], [0, 1]]
    save("t.csv", "prompt,m\nb,1\na,0\n")
    assert read_pool(path).embeddings is read_tables(path)[0].embeddings is None
    assert "t.npy was made for other prompts" in caplog.text
    with pytest.raises(ValueError, match="made for other prompts"):
        read_pool(path, embeddings=path.with_suffix(".npy"))


@pytest.mark.parametrize("text", ['[{"prompt": "a"}, {}]', '[{"wording": "a"}]', "[]"])
def test_a_pool_loses_no_record_silently(save, text):
    with pytest.raises(ValueError, match="record 2: the prompt is empty|needs a column"):
        read_pool(save("p.json", text))


@pytest.mark.parametrize(
    "name, content",
    [
        ("t.csv", "prompt;m\na;0,5\nb;0,125\nc;1,000\n"),
        ("t.csv", 'prompt,m\na,50%\nb,"12,5 %"\nc,100%\n'),
        ("t.csv", ",run_id,prompt,m,notes\n0,7,a,.5,\n1,9,b,1.25e-1,3\n2,4,c,1,\n"),
        ("t.csv", "variant,prompt,m,made\n2,a,.5,2024-01-02\n1,b,.125,2024-01-03\n3,c,1,\n"),
        ("t.csv", "prompt,m\na,0.5\nb,0.125\nc,1\nAverage,0.54\n"),
        ("t.csv", "prompt,model,score\na,m,0.5\nb,m,0.125\nc,m,1\n"),
        ("t.xlsx", [["prompt", "m"], ["a", (0.5, "0%")], ["b", (0.125, "0.0")], ["c", 1]]),
        ("t.json", '{"gpt": "m", "prompts_set": {"a": 0.5, " b": 0.125, "c": 1}}'),
    ],
    ids=short,
)
def test_tables(save, name, content):
    assert scores(save(name, content)) == {"m": [0.5, 0.125, 1]}


def test_models_stay_apart_and_scales_are_not_guessed(save, caplog):
    path = save("t.csv", "prompt,model,score\na,x,1\na,y,0\nb,y,1\n")
    assert scores(path) == {"x": [1], "y": [0, 1]}
    assert scores(save("t.csv", "prompt,x (%),y\na,50,50\n")) == {"x (%)": [0.5], "y": [50]}
    assert "'y' runs from 50" in caplog.text


@pytest.mark.parametrize(
    "bad", ["", "NaN", "inf", "1e999", "n/a", "#DIV/0!", "good", "1,234", "1_0"]
)
def test_a_bad_score_is_never_zero(save, bad):
    with pytest.raises(ValueError, match="t.csv, line 3: the score under 'y'"):
        read_tables(save("t.csv", f"prompt;x;y\na;1;1\nb;1;{bad}\n"))


@pytest.mark.parametrize(
    "text, message",
    [
        ("prompt,x,y\na,1,\nb,1,\n", "'y' is missing"),
        ("prompt,x\na,50%\nb,50\n", "without the %"),
        ("prompt,x\na,0,5\n", "3 cells under 2"),
        ("prompt,x,x\na,0,1\n", "two columns named 'x'"),
        ("id,prompt\n1,a\n", "no column of scores"),
    ],
)
def test_bad_tables(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_tables(save("t.csv", text))


def test_embeddings_follow_the_rows_before_repeats_merge(save, caplog):
    path = save("t.csv", "prompt,m\na,0.25\n\n a ,0.75\nb,1\n")
    assert read_tables(path)[0].embeddings is None
    save("t.npy", np.array([[3, 4], [1, 0], [0, 1e-30]], dtype=np.float32))
    (table,) = read_tables(path)
    assert (table.name, table.prompts, table.scores.tolist()) == ("t/m", ["a", "b"], [0.5, 1])
    assert "merged 1 repeated prompt" in caplog.text
    for U in (table.embeddings, read_pool(path).embeddings):
        np.testing.assert_allclose(U, [[0.6, 0.8], [0, 1]], rtol=1e-15)
    assert read_pool(path, embeddings=save("e.npy", np.eye(3))).embeddings.shape == (2, 3)
    with pytest.raises(ValueError, match="cannot read .*gone.npy"):
        read_pool(path, embeddings=path.with_name("gone.npy"))


@pytest.mark.parametrize(
    "content, message",
    [
        (np.eye(3), "3 rows, but .* has 2 prompts"),
        (np.array([[1], [np.nan]]), "row 1 .* has NaN"),
        (np.array([[1], [0]]), "row 1 .* is all zeros"),
        (np.ones(2), "must be a matrix"),
        (np.ones((2, 2), complex), "must be a matrix"),
        (np.array([[1], [1]], dtype=object), "plain numbers"),  # a pickle
        (b"", "plain numbers"),
    ],
    ids=short,
)
def test_bad_embeddings(save, content, message):
    save("t.npy", content)
    with pytest.raises(ValueError, match=f"t.npy.*{message}"):
        read_tables(save("t.csv", "prompt,m\na,0\nb,1\n"))


@pytest.fixture
def folder(save, tmp_path):
    for name in ("x/t.csv", "y/t.csv", "u.csv", ".cache/v.csv"):
        save(name, "prompt,m\na,1\n")
    save("u.npy", np.eye(1))
    save("u.json", '{"format": 1, "runs": [{"seed": 0}]}')
    save("examples.csv", "text,stars\na,1\n")
    save("sums.csv", "prompt,answer\n1+1,2\n")
    save("bad-examples.csv", 'input,answer\n"a,1\n')
    save("pool.txt", "a\nb\n")
    save("pool.npy", np.eye(2))
    save("~$lock.xlsx", b"\1")
    return tmp_path


def test_a_folder_is_every_table_under_it(folder):
    assert [table.name for table in read_tables(folder)] == ["u/m", "x/t.csv/m", "y/t.csv/m"]


@pytest.mark.parametrize(
    "name, content",
    [
        ("z.csv", "prompt,m\na,\n"),
        ("z.csv", 'prompt,m\n"a,1\n'),
        ("z.csv", "prompt,m\n"),
        ("z.json", '{"prompts_set": {"a": '),
        ("u.csv", "promt,m\na,1\n"),
        ("u.csv", ""),
    ],
)
def test_a_folder_does_not_hide_a_broken_table(folder, save, name, content):
    save(name, content)
    with pytest.raises(ValueError, match=f"{name}|u.json"):
        read_tables(folder)


# ---- Limits and writing ------------------------------------------------------------------------


def test_size_limits(save, tmp_path):
    os.truncate(save("big.csv", ""), sheets.MAX_BYTES + 1)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as z:
        z.writestr("xl/sharedStrings.xml", bytes(sheets.MAX_BYTES + 1))
    save("wide.csv", "," * (sheets.MAX_CELLS + 1))
    for name in ("big.csv", "big.xlsx", "wide.csv"):
        with pytest.raises(ValueError, match="which is the limit"):
            read_pool(tmp_path / name)
    assert len(read_pool(save("long.csv", "prompt\n" + "a" * 200_000)).prompts[0]) == 200_000


@pytest.mark.parametrize("suffix", ["csv", "txt", "json", "jsonl", "xlsx"])
def test_the_row_limit_is_exact(save, monkeypatch, suffix):
    def pool(prompts):
        forms = {"json": json.dumps(prompts), "jsonl": "\n".join(map(json.dumps, prompts))}
        forms |= {"xlsx": [[p] for p in ["prompt", *prompts]], "txt": "\n".join(prompts)}
        return read_pool(save(f"p.{suffix}", forms.get(suffix, "\n".join(["prompt", *prompts]))))

    monkeypatch.setattr(sheets, "MAX_ROWS", 3)
    assert len(pool(list("abc")).prompts) == 3
    with pytest.raises(ValueError, match="more than 3 rows"):
        pool(list("abcd"))


@given(st.lists(st.text("=+-@'\",;\t\n aé1", min_size=1).map(str.strip).filter(bool), min_size=1))
def test_written_prompts_are_no_formulas_and_read_back(tmp_path_factory, prompts):
    prompts = list(dict.fromkeys(["=1+1", "'=1", "'Tis", "+a", "-a", "@a", "-5", *prompts]))
    path = tmp_path_factory.mktemp("csv") / "new" / "t.csv"
    tasks.write_csv(path, ["prompt"], [[p] for p in prompts])
    assert read_pool(path).prompts == prompts
    tasks.write_csv(path, ["prompt", "=m"], [[p, np.float64(-1 / 3)] for p in prompts])
    (table,) = read_tables(path)
    assert (table.prompts, table.model, set(table.scores)) == (prompts, "=m", {-1 / 3})
    with path.open(encoding="utf-8-sig", newline="") as file:
        for cell in (cell for row in csv.reader(file) for cell in row):
            assert cell[0] not in "=+@" and (cell[0] != "-" or float(cell) <= 0)


def test_a_failed_write_leaves_the_old_file(save, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    path = save("out.txt", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError):
        tasks.write_text(path, "new")
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def test_control_codes_are_shown():
    assert tasks.printable("\x1b[2J\r\x9b\u202eé\n\t") == "\\x1b[2J\\r\\x9b\\u202eé\n\t"


# ---- Published layouts -------------------------------------------------------------------------


def test_published_layouts_in_small(save):
    def task(name, record):
        return save(f"{name}.json", json.dumps({"metadata": {}, "examples": {"1": record}}))

    path = task("common_concept", {"items": ["a", "b"], "all_common_concepts": ["x", "y"]})
    assert (read_examples(path), default_metric(path)) == ([Example("a, b", ("x", "y"))], "f1")
    path = task("rhymes", {"input": "cat", "output": "hat", "other_rhymes": ["cat", "hat", "mat"]})
    assert answers(path) == [("hat", "mat")]
    assert answers(path, answer_column="other_rhymes") == [("cat", "hat", "mat")]
    assert answers(task("de", {"input": "a", "possible_translations": ["", "b"]})) == [("b",)]
    path = save("b.json", '{"canary": "", "examples": [{"input": "a", "target": "(A)"}]}')
    assert (answers(path), default_metric(path)) == ([("(A)",)], "multi-choice")
    assert default_metric(save("synonyms.json", f"[{SECOND}]")) == "exact"
    path = save("m.json", '{"paraphrases": {"1": {"template": "a", "accs": {"x": 0, "y": 1}}}}')
    assert scores(path) == {"x": [0], "y": [1]}


def test_every_published_task_loads_with_its_metric(public_data, caplog):
    special = {"common_concept": "f1", "informal_to_formal": "f1", "synonyms": "containment"}
    special |= {"orthography_starts_with": "exact-set", "taxonomy_animal": "exact-set"}
    files = [*public_data.glob("instruction-induction/*/*.json"), *public_data.glob("bbh/*.json")]
    assert len(files) == 2 * 29 + 27
    for file in files:
        examples, metric = read_examples(file), default_metric(file)
        assert len(examples) == len(json.loads(file.read_text())["examples"])
        bbh = file.parent.name == "bbh"
        assert metric == ("multi-choice" if bbh else special.get(file.stem, "exact"))
        assert all(METRICS[metric](e.answers[0], e.answers) == 1 for e in examples[:50])
    assert not caplog.text


def test_every_published_table_loads(public_data):
    tables = [t for name in ("ape-gpt35", "multi-prompt") for t in read_tables(public_data / name)]
    assert len({table.name for table in tables}) == len(tables) == 208


def test_published_embeddings_fit_their_tables(embedded_data):
    tables = [
        t for name in ("ape-gpt35", "multi-prompt") for t in read_tables(embedded_data / name)
    ]
    assert all(t.embeddings.shape == (len(set(t.prompts)), 768) for t in tables)
