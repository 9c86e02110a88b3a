"""Writing a pool, and recording its scores."""

import re
from itertools import count

import live_kit
import pytest
from live_kit import EXAMPLES, PROMPTS, REQUEST, Spy, command, saved, toy

from fedpob import cli, tasks
from fedpob.live import make_pool

isolated = live_kit.isolated
mock = live_kit.mock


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
        lambda t: f"Version {next(numbers)}" * ("Be kind." in t), size=3, start="Be kind."
    )
    assert pool == ["Be kind.", "Version 0", "Version 1"]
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


def test_a_recorded_table_reads_back_and_gains_a_column_for_each_model(mock):
    tasks.write_csv("examples.csv", ["input", "answer"], EXAMPLES[:4])
    assert cli.main(command(mock, name="record")) == 0
    mock.reply = lambda text: "answer0"
    assert cli.main(command(mock, "--model other --validation-size 4", "record")) == 0
    first, second = tasks.read_tables("fedpob-out/prompts.csv")
    assert (first.model, first.prompts, first.embeddings.shape) == ("toy", PROMPTS, (10, 16))
    assert first.scores.tolist() == [k // 2 / 4 for k in range(10)]
    assert (second.model, set(second.scores)) == ("other", {1 / 4})
    assert cli.main(command(mock, "--out .", "record")) == 2  # it would overwrite the pool
