"""`fedpob record` adds to what its folder holds, and loses none of it."""

import shutil
from pathlib import Path

import live_kit
import numpy as np
import pytest
from live_kit import EXAMPLES, PROMPTS, command, spawn
from mock_endpoint import bag_of_words

from fedpob import cli, outcomes, tasks

isolated = live_kit.isolated
mock = live_kit.mock

TABLE = Path("fedpob-out/prompts.csv")
OTHER = Path("fedpob-out/prompts-scores.csv")
SCORES = [k // 2 / 4 for k in range(10)]  # the toy's, on any four examples in a row


@pytest.fixture
def record(mock):
    tasks.write_csv("examples.csv", ["input", "answer"], EXAMPLES[:4])
    tasks.write_csv("more.csv", ["input", "answer"], EXAMPLES[6:10])

    def record(flags=""):
        assert cli.main(command(mock, flags, "record")) == 0

    return record


def write_pool(prompts):
    tasks.write_csv("prompts.csv", ["prompt"], [[prompt] for prompt in prompts])
    np.save("prompts.npy", bag_of_words(prompts))


def columns(path):
    return {table.model: table.scores.tolist() for table in tasks.read_tables(path)}


def unit(U):
    return U / np.linalg.norm(U, axis=1, keepdims=True)


def test_a_table_gains_a_column_for_each_model(record, mock, caplog):
    record()
    mock.reply = lambda text: "answer0"
    record("--model other --validation-size 4")
    record()
    assert columns(TABLE) == {"toy": SCORES, "other": [1 / 4] * 10}
    assert tasks.read_pool(TABLE).embeddings == pytest.approx(unit(bag_of_words(PROMPTS)))
    assert not caplog.text


def test_outcomes_are_saved_for_the_examples_and_then_the_test(record):
    record("--model org/toy:7b --test more.csv")
    table = outcomes.read_outcomes("fedpob-out/outcomes/prompts.org-toy-7b.json")
    inputs = [0, 1, 2, 3, 6, 7, 8, 9]
    assert table.outcomes.tolist() == [[i % 4 < k // 2 for i in inputs] for k in range(10)]
    assert (table.task, table.model, table.prompts) == ("prompts", "org/toy:7b", PROMPTS)
    assert (table.about["examples"], table.about["test"]) == (4, 4)
    assert table.embeddings == pytest.approx(unit(bag_of_words(PROMPTS)))

    record("--model org-toy-7b")
    models = {table.model for table in outcomes.find_outcomes("fedpob-out")}
    assert models == {"org/toy:7b", "org-toy-7b"}
    assert len(tasks.read_tables("fedpob-out")) == 2


def test_the_test_and_skipped_rows_stay_out_of_the_means(record):
    tasks.write_csv("more.csv", ["input", "answer"], EXAMPLES[7:9])
    record("--test more.csv --skip 5")  # the line of word3, which only level 4 gets right
    assert columns(TABLE)["toy"] == pytest.approx([min(k // 2, 3) / 3 for k in range(10)], abs=1e-6)


@pytest.mark.parametrize(
    "flags",
    ["--examples more.csv", "--validation-size 2", "--metric f1", "--paper-metric"]
    + ["--template {prompt}:{input}", "--role system"],
)
def test_scores_of_another_kind_get_another_table(record, flags, caplog):
    record()
    before = TABLE.read_bytes()
    record(f"--model second {flags}")
    record(f"--model third {flags}")
    assert TABLE.read_bytes() == before
    assert list(columns(OTHER)) == ["second", "third"]
    assert f"left {TABLE} as it is, since it has other" in caplog.text


def test_an_edited_metric_is_another_metric(record):
    for model, score in [("toy", 1), ("second", 0.5)]:
        Path(f"{model}.py").write_text(f"def grade(reply, answers):\n    return {score}\n")
        record(f"--model {model} --metric {model}.py:grade")
    assert (columns(TABLE), columns(OTHER)) == ({"toy": [1] * 10}, {"second": [0.5] * 10})


@pytest.mark.parametrize("prompts", [PROMPTS[:-1], [*PROMPTS, "New"], ["New", *PROMPTS[1:]]])
def test_a_changed_pool_costs_no_other_model_its_column(record, prompts):
    record()
    write_pool(prompts)
    record("--model second")
    assert columns(TABLE) == {"toy": SCORES}
    assert tasks.read_pool(TABLE).embeddings == pytest.approx(unit(bag_of_words(PROMPTS)))
    assert tasks.read_pool(OTHER).prompts == prompts
    assert tasks.read_pool(OTHER).embeddings == pytest.approx(unit(bag_of_words(prompts)))


def test_a_models_own_table_is_replaced_unless_it_was_edited(record):
    record()
    write_pool(PROMPTS[:4])
    record()
    assert columns(TABLE) == {"toy": SCORES[:4]}
    TABLE.write_text(TABLE.read_text().replace("0.25", "0.3"))
    write_pool(PROMPTS[:2])
    record()
    assert columns(OTHER) == {"toy": SCORES[:2]}
    assert "0.3" in TABLE.read_text()


def test_reordered_prompts_and_examples_join_the_same_table(record):
    record()
    write_pool(PROMPTS[::-1])
    tasks.write_csv("examples.csv", ["input", "answer"], EXAMPLES[3::-1])
    record("--model second")
    assert columns(TABLE) == {"toy": SCORES, "second": SCORES}
    assert tasks.read_pool(TABLE).embeddings == pytest.approx(unit(bag_of_words(PROMPTS)))


def test_blank_cells_and_remarks_stay(record):
    write_pool(["=Say at level 1", "Say at level 2"])
    record()
    resaved = "prompt;toy;remark\r\n'=Say at level 1;0,25;très bien\r\nSay at level 2;;\r\n"
    TABLE.write_bytes(resaved.encode("cp1252"))
    record("--model second")
    assert TABLE.read_text("utf-8-sig").splitlines() == [
        "prompt,toy,remark,second",
        '\'=Say at level 1,"0,25",très bien,0.25',
        "Say at level 2,,,0.5",
    ]


def test_scores_and_outcomes_are_replaced_only_with_a_notice(record, mock, caplog):
    record("--test more.csv")
    record("--test more.csv")
    assert not caplog.text
    mock.reply = lambda text: "wrong"
    record("--max-tokens 1")
    assert columns(TABLE) == {"toy": [0] * 10}
    assert f"replaced the earlier scores of toy in {TABLE}" in caplog.text
    assert "prompts.toy.json no longer holds a test" in caplog.text


def test_a_model_named_prompt_leaves_the_prompts_alone(record):
    record()
    record("--model prompt")
    assert columns(TABLE) == {"toy": SCORES, "model prompt": SCORES}
    assert tasks.read_pool(TABLE).prompts == PROMPTS


def test_embeddings_are_not_reused_once_a_prompt_is_edited(record):
    record()
    TABLE.write_bytes(TABLE.read_bytes().replace(b"Reply at level 0", b"Sing"))
    assert tasks.read_pool(TABLE).embeddings is None


def test_a_table_without_a_note_gains_the_column_with_a_notice(record, caplog):
    tasks.write_csv(TABLE, ["prompt", "old"], [[prompt, 0.5] for prompt in PROMPTS])
    record()
    assert columns(TABLE) == {"old": [0.5] * 10, "toy": SCORES}
    assert "does not say how it was scored" in caplog.text


@pytest.mark.parametrize(
    "content", [b'prompt,a\n"open,1\n', b"\xd0\xcf\x11\xe0", b"", b"x,y\n1,0\n"]
)
def test_a_file_that_is_no_table_is_left_alone(record, content):
    TABLE.parent.mkdir()
    TABLE.write_bytes(content)
    record()
    assert TABLE.read_bytes() == content
    assert columns(OTHER) == {"toy": SCORES}


def test_runs_that_overlap_keep_each_others_columns(record, mock):
    def meanwhile(n, body):
        if n == 1:  # the first run has begun, and waits here until a second has ended
            assert spawn(command(mock, "--model second", "record")).wait() == 0

    mock.fault = meanwhile
    record("--workers 1")
    assert columns(TABLE) == {"second": SCORES, "toy": SCORES}


def test_pool_and_then_record_work_in_one_folder(record, mock):
    assert cli.main(command(mock, "--size 2", "pool")) == 0
    pool = Path("fedpob-out/pool.csv")
    written = pool.read_bytes()
    for model in ("toy", "second"):
        record(f"--prompts {pool} --model {model} --embedding-model e --embedding-url {mock.url}")
    assert pool.read_bytes() == written
    assert not pool.with_suffix(".npy").exists()
    assert [table.model for table in tasks.read_tables("fedpob-out")] == ["toy", "second"]


def test_no_input_is_overwritten(record):
    Path("list.txt").write_text("Say it\nSay it\nSay more\n")
    np.save("list.npy", np.eye(3))
    shutil.copy("examples.csv", "task.csv")
    Path("task.txt").write_text("Say it\nSay more\n")
    np.save("task.npy", np.eye(2))
    inputs = {path: path.read_bytes() for path in Path().glob("*.*")}
    record("--out .")
    record("--out . --prompts list.txt")
    record("--out . --prompts task.txt --examples task.csv")
    assert {path: path.read_bytes() for path in inputs} == inputs
    assert len(list(Path().glob("*-scores.csv"))) == 3
