"""Writing a pool, and saving it."""

import json
import re
from itertools import count
from pathlib import Path

import live_kit
import numpy as np
import pytest
from live_kit import EXAMPLES, REQUEST, Spy, command, saved, toy
from mock_endpoint import chat, error

from fedpob import cli, llm, tasks
from fedpob.live import make_pool

isolated = live_kit.isolated
mock = live_kit.mock

LONG = "You route tickets for {company}.\n\n" + "\n".join(
    f"Rule {i}: send topic {i} to queue {i % 7}." for i in range(60)
)
POOL = Path("fedpob-out/pool.csv")


def rewriter(n, body):
    """A chatty model that copies the start with a new last line, at four characters a token."""
    start = body["messages"][-1]["content"].partition("Instruction: ")[2]
    start = start.removesuffix("\n\nNew instruction:")
    reply = (
        f"Sure! Here's the rewritten prompt:\n\n{start}\nUse queue {n} last.\n\nHope this helps!"
    )
    room = 4 * body["max_tokens"]
    return chat(reply[:room], "length" if len(reply) > room else "stop")


def test_ape_shows_five_examples_in_the_papers_template():
    spy = Spy()
    assert len(make_pool(spy, EXAMPLES, 20)) == len(set(spy.texts)) == 20
    pattern = r"(Input: word(\d+)\nOutput: answer\2\n\n){5}The instruction was to"
    assert all(re.fullmatch(pattern, t) and len(set(t.split("\n\n"))) == 6 for t in spy.texts)


def test_junk_pasted_examples_and_repeats_are_dropped(caplog):
    replies = iter(
        [
            " find the antonym.\n\nInput: up\nOutput: down",
            "The instruction was to **name the opposite**.",
            'Sure, here it is:\n\n"Give the reverse."',
            "FIND the antonym!",
            "Input: hot Output: cold",
            "chilly",
            "rewrite a sentence that is rather long, like so",
            "...",
            "blah " * 200,
        ]
    )
    rows, calls = [("warm", "chilly"), ("A sentence that is rather long", "x")], count()
    pool = make_pool(lambda text: (next(calls), next(replies, ""))[1], rows, 5)
    assert pool == ["Find the antonym.", "Name the opposite.", "Give the reverse."]
    assert next(calls) == 20 and "3 distinct" in caplog.text
    with pytest.raises(RuntimeError, match="stronger model"):
        make_pool(lambda text: "always the same", rows, 5)


def test_a_starting_prompt_is_paraphrased():
    numbers = count()
    pool = make_pool(
        lambda t: f"Be nice {next(numbers)}" * ("Be kind." in t), size=3, start="Be kind."
    )
    assert pool == ["Be kind.", "Be nice 0", "Be nice 1"]
    with pytest.raises(ValueError, match="--start"):
        make_pool(toy)


def test_without_prompts_a_pool_is_made_and_saved(mock, monkeypatch, capsys):
    mock.reply = lambda text: toy(text) if REQUEST.match(text) else f"=\x1b[2J{toy(text)}"
    monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
    flags = f"--examples examples.csv --model toy --embedding-model e --embedding-url {mock.url}"
    assert (
        cli.main(f"optimize {flags} --pool-size 12 --max-tokens 5 --writer-model big".split()) == 0
    )
    assert "\x1b" not in capsys.readouterr().out
    pool = tasks.read_pool("fedpob-out/pool.csv").prompts
    assert pool == saved()["prompts"] and len(pool) == 12 and pool[0].startswith("=\x1b")
    caps = {(r.body["model"], r.body.get("max_tokens")) for r in mock.requests}
    assert caps == {("big", 256), ("toy", 5), ("e", None)}
    assert cli.main(command(mock, "--size 12 --model big --max-calls 0", "pool")) == 0
    assert tasks.read_pool("fedpob-out/pool.csv").prompts == pool


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_long_start_is_rewritten_whole(mock, encoding):
    Path("start.txt").write_text(LONG + "\n", encoding, newline="\r\n")
    mock.fault = rewriter
    assert cli.main(command(mock, "--start-file start.txt --size 8", "pool")) == 0
    start, *rewrites = tasks.read_pool(POOL).prompts
    assert start == LONG
    assert set(rewrites) == {f"{LONG}\nUse queue {n} last." for n in range(1, 8)}
    assert all("as they are: {company}." in text for text in mock.texts)


def test_room_for_a_start_leaves_the_callers_model_alone(mock):
    mock.fault = rewriter
    model = llm.Endpoint("toy", mock.url, max_tokens=20)
    assert len(make_pool(model, size=3, start=LONG)) == 3
    assert model.max_tokens == 20


def test_a_cut_or_refused_reply_is_never_a_candidate(mock, caplog):
    mock.script = [chat("Say the opposite of the", "length"), chat("Say part", "content_filter")]
    model = llm.Endpoint("toy", mock.url, workers=1)
    pool = make_pool(model, EXAMPLES, 4)
    assert len(pool) == 4
    assert all(prompt.startswith("Say it at level") for prompt in pool)

    mock.fault = lambda n, body: chat(f"Let me think about case {n} and", "length")
    with pytest.raises(RuntimeError, match=r"8 were cut off\); raise --max-tokens"):
        make_pool(model, EXAMPLES, 2)


def test_an_example_that_gets_no_reply_is_named_and_can_be_skipped(mock, capsys):
    assert cli.main(command(mock, "--size 4 --out first", "pool")) == 0
    row = int(re.search(r"word(\d+)", mock.texts[0])[1])
    mock.fault = lambda n, body: f"word{row}\\n" in json.dumps(body) and error(500)
    assert cli.main(command(mock, "--size 4 --retries 0", "pool")) == 1
    assert f"line {row + 2}" in capsys.readouterr().err
    assert cli.main(command(mock, f"--size 4 --skip {row + 2}", "pool")) == 0
    assert len(tasks.read_pool(POOL).prompts) == 4


def test_a_short_start_with_variables_keeps_them():
    replies = iter(["Put it in French.", "Put it in {lang}.", "Put it in {language}."])
    pool = make_pool(lambda text: next(replies), EXAMPLES, 2, start="Translate to {language}.")
    assert pool == ["Translate to {language}.", "Put it in {language}."]


def test_a_start_that_names_a_file_gets_a_notice(mock, caplog, capsys):
    assert cli.main(command(mock, "--start prompts.csv --dry-run", "pool")) == 0
    assert "--start-file reads that file" in caplog.text
    Path("blank.txt").write_text(" \n")
    for flags, cause in [
        ("--start x --start-file prompts.csv", "not both"),
        ("--start-file blank.txt", "blank.txt is empty"),
        ("--start-file gone.txt", "cannot read gone.txt"),
    ]:
        assert cli.main(command(mock, flags, "pool")) == 2
        assert cause in capsys.readouterr().err


def test_an_edited_pool_is_kept(mock, capsys):
    write = command(mock, "--size 4", "pool")
    assert cli.main(write) == 0
    written = POOL.read_text()
    POOL.write_text(written + "My own idea.\n")
    for _ in range(2):
        assert cli.main(write) == 0
        assert "pool-2.csv" in capsys.readouterr().out
    assert POOL.read_text() == written + "My own idea.\n"
    assert POOL.with_name("pool-2.csv").read_text() == written
    assert not POOL.with_name("pool-3.csv").exists()


def test_a_new_pool_does_not_inherit_the_old_ones_embeddings(mock):
    assert cli.main(command(mock, "--size 4", "pool")) == 0
    np.save(POOL.with_suffix(".npy"), np.eye(4))
    assert cli.main(command(mock, "--size 4", "pool")) == 0
    assert tasks.read_pool(POOL).embeddings is not None  # the prompts are the same
    assert cli.main(command(mock, "--size 4 --seed 1", "pool")) == 0
    assert tasks.read_pool(POOL).embeddings is None
    assert np.load(POOL.with_name("pool-old.npy")).shape == (4, 4)
