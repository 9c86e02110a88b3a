"""What particular providers, servers and platforms do, each on a mock."""

import json
import re
import sqlite3
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import live_kit
import pytest
from live_kit import EXAMPLES, command
from mock_endpoint import bag_of_words, chat, error

from fedpob import cli, live
from fedpob._base.progress import progress_bar
from fedpob._base.shell import shell_line
from fedpob._client import local
from fedpob._client.threads import wait_for
from fedpob.llm import Endpoint, Local, ask, embed
from fedpob.store import Stopped, Store, request

isolated = live_kit.isolated
mock = live_kit.mock

PERFECT = "Reply at level 4"
FIELDS = {"enable_thinking": False, "response_format": {"type": "json_object"}}


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have waited before each call."""
    waits = []
    monkeypatch.setattr("fedpob._client.http.BACKOFF", 0.5)
    monkeypatch.setattr(
        "fedpob._client.buying._Purchase.spend", lambda self, calls, wait: waits.append(wait)
    )
    return waits


def asked(mock, text="a", **options):
    with Store() as store:
        (reply,) = ask(Endpoint("toy", mock.url, **options), [text], store)
    return reply, store.usage()


# ---- The user's own fields ---------------------------------------------------------------------


def test_fields_are_sent_and_are_part_of_the_key_only_when_given(mock):
    plain = request(mock.url, "toy", "a", max_tokens=256, temperature=0.0)
    with Store() as store:
        for fields in (FIELDS, dict(reversed(FIELDS.items()))):
            ask(Endpoint("toy", mock.url, request_json=fields), ["a"], store)
        assert store.get(plain) is None
        ask(Endpoint("toy", mock.url, request_json={}), ["a"], store)
        assert store.get(plain) is not None
    with_fields, without = (sent.body for sent in mock.requests)
    assert with_fields == without | FIELDS


def test_the_format_of_answers_is_kept_from_the_writer_and_the_judge(mock):
    mock.reply = lambda text: "A" if "Which reply is better" in text else live_kit.toy(text)
    Path("fields.json").write_text(json.dumps(FIELDS))
    argv = ["optimize", "--examples", "examples.csv", "--model", "toy", "--base-url", mock.url]
    argv += ["--embedding-url", mock.url, "--embedding-model", "e", "--pool-size", "4"]
    argv += ["--rounds", "3", "--judge", "llm", "--criterion", "Answer"]
    assert cli.main([*argv, "--request-json", "fields.json"]) == 0
    assert any("Which reply is better" in text for text in mock.texts)
    for sent in mock.requests:
        is_chat = "messages" in sent.body
        is_task = is_chat and live_kit.REQUEST.fullmatch(sent.body["messages"][0]["content"])
        assert ("enable_thinking" in sent.body) == is_chat
        assert ("response_format" in sent.body) == bool(is_task)


@pytest.mark.parametrize(
    "fields", ["{seed: 1}", "[1]", '{"model": "x"}', '{"stream": true}', '{"top_p": NaN}']
)
def test_bad_fields_are_refused_before_any_call(mock, capsys, fields):
    try:
        status = cli.main([*command(mock, name="score"), "--request-json", fields])
    except SystemExit as error:
        status = error.code
    assert status == 2 and "--request-json" in capsys.readouterr().err
    assert not mock.requests


# ---- Limits and errors -------------------------------------------------------------------------


def test_a_limit_for_each_minute_is_outlasted(mock, waits):
    mock.fault = lambda n, body: error(429, "Rate limit exceeded: free-models-per-min")
    with pytest.raises(Stopped) as stop:
        live.score(Endpoint("toy", mock.url), PERFECT, EXAMPLES[:1])
    assert sum(waits) > 60 and "--skip" not in str(stop.value)


@pytest.mark.parametrize("where", ["header", "body"])
def test_the_time_of_a_reset_is_kept(mock, waits, where):
    reset = {"X-RateLimit-Reset": str(round(1000 * (time.time() + 100)))}
    header = error(429, headers=reset)
    mock.script = [header if where == "header" else error(429, metadata={"headers": reset})]
    asked(mock)
    assert 70 < waits[1] < 101


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("Your credit balance is too low to access the API.", "no credit"),
        ("API key not valid. Please pass a valid API key.", "--api-key-env"),
        ("enable_thinking has to be false unless the call streams", "--request-json"),
    ],
)
def test_skip_is_not_advised_when_no_row_succeeds(mock, capsys, message, advice):
    mock.fault = lambda n, body: error(400, message)
    assert cli.main(command(mock, name="score")) == 1
    said = capsys.readouterr().err
    assert advice in said and "--skip" not in said
    assert len(mock.requests) < 15


def test_skip_is_not_advised_once_every_row_has_begun_to_fail(mock):
    mock.fault = lambda n, body: error(400, "pay up") if n > 10 else None
    with pytest.raises(RuntimeError, match="pay up") as stop:
        live.score(Endpoint("toy", mock.url), PERFECT, EXAMPLES)
    assert "--skip" not in str(stop.value)


def test_skip_is_advised_for_the_few_rows_that_fail_on_every_run(mock):
    bad = ("word38\n", "word39\n")
    mock.fault = lambda n, body: (
        any(w in body["messages"][0]["content"] for w in bad) and error(500)
    )
    for _ in range(2):
        model = Endpoint("toy", mock.url, retries=0, workers=1)
        with Store("replies.sqlite") as store, pytest.raises(Stopped) as stop:
            live.score(model, PERFECT, EXAMPLES, store=store)
        assert "--skip 'example 39' --skip 'example 40'" in str(stop.value)


def test_an_error_about_the_cap_on_tokens_is_a_cut_reply(mock):
    message = "Could not finish the message because max_tokens or model output limit was reached."
    mock.fault = lambda n, body: error(400, message)
    with pytest.raises(RuntimeError, match="raise --max-tokens above 256") as stop:
        live.score(Endpoint("toy", mock.url), PERFECT, EXAMPLES)
    assert "--skip" not in str(stop.value)


@pytest.mark.parametrize(
    ("text", "read", "noticed"),
    [
        ("the cat sat " * 500, 256, True),
        ("猫坐在垫子上" * 500, 256, True),
        ("the cat sat " * 1400, 4096, True),  # only just too long
        ("the cat sat " * 500, 1510, False),
        ("the cat sat " * 85, 256, False),
        ("-" * 4000 + " " * 4000, 130, False),
        ("the cat sat " * 500, 0, False),
    ],
    ids=lambda value: str(value)[:8],
)
def test_a_request_that_lost_its_start_gets_a_notice(mock, caplog, text, read, noticed):
    mock.script = [chat("yes", usage={"prompt_tokens": read, "completion_tokens": 1})]
    asked(mock, text)
    assert ("OLLAMA_CONTEXT_LENGTH" in caplog.text) == noticed


def test_a_text_that_llama_cpp_cannot_embed_is_split(mock):
    too_large = error(500, "input (141 tokens) is too large to process. increase the batch size")
    mock.fault = lambda n, body: too_large if max(map(len, body["input"])) > 300 else None
    with Store() as store:
        U = embed(["word " * 100, "other"], Endpoint("e", mock.url, retries=0), store)
    assert U.shape == bag_of_words(["a", "b"]).shape


# ---- Replies and bills -------------------------------------------------------------------------


def test_a_reply_is_stored_whole_and_read_without_its_reasoning(mock):
    mock.reply = lambda text: "<reasoning>2 and 2</reasoning>\n4"
    for _ in ("bought", "stored"):
        with Store("replies.sqlite") as store:
            assert ask(Endpoint("toy", mock.url), ["a"], store) == ["4"]
    db = sqlite3.connect("replies.sqlite")
    assert db.execute("SELECT reply FROM replies").fetchall() == [(mock.reply(""),)]
    db.close()


def test_one_endpoint_goes_on_after_an_outage_of_empty_replies(mock):
    model = Endpoint("toy", mock.url)
    mock.reply = lambda text: ""
    with Store("replies.sqlite") as store, pytest.raises(RuntimeError, match="12 of 12"):
        live.score(model, PERFECT, EXAMPLES[:12], store=store)
    mock.reply = live_kit.toy
    with Store("replies.sqlite", retry_empty=True) as store:
        assert live.score(model, PERFECT, EXAMPLES[:12], store=store) == 1


UPSTREAM = {"cost": 0.5, "cost_details": {"upstream_inference_cost": 2}}


@pytest.mark.parametrize(
    ("usage", "tokens", "cost"),
    [
        ({"total_tokens": 110}, 100, None),
        (UPSTREAM, 2, 2.5),
        ({**UPSTREAM, "is_byok": False}, 2, 0.5),
    ],
)
def test_the_bill_has_thinking_and_the_users_own_key(mock, usage, tokens, cost):
    mock.script = [chat("a", usage={"prompt_tokens": 10, "completion_tokens": 2, **usage})]
    _, bill = asked(mock)
    assert (bill["output_tokens"], bill["cost"]) == (tokens, cost)


def test_one_call_without_a_price_does_not_hide_the_others(mock, capsys):
    mock.script = [chat("a")]
    flags = ["--examples", "examples.csv", "--prompt", PERFECT, "--base-url", mock.url]
    assert cli.main(["score", "--model", "toy", *flags]) == 0
    assert "cost at least 0.039" in capsys.readouterr().out


def test_a_long_run_without_a_terminal_prints_a_line_now_and_then(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    with progress_bar(600, "call") as bar:
        for _ in range(600):
            now[0] += 1
            bar.update()
    lines = capsys.readouterr().err.split("\n")
    assert lines[0] == "fedpob: 5 of 600 calls after 00:05"
    assert [int(line.split()[1]) for line in lines[:7]] == [5, 10, 20, 40, 80, 140, 200]
    assert lines[-1] == "" and "\r" not in "".join(lines)


# ---- Local models ------------------------------------------------------------------------------


@pytest.mark.models
@pytest.mark.parametrize(
    "written",
    [
        "<|channel>thought\nIs it 5?<channel|>4",
        "<|channel|>analysis<|message|>Is it 5?<|end|><|start|>assistant"
        "<|channel|>final<|message|>4",
    ],
)
def test_a_local_model_with_special_tokens_for_reasoning_and_a_nested_config(monkeypatch, written):
    import torch
    from transformers import AutoTokenizer, Gemma3Config

    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_tokens(re.findall("<[^>]*>", written), special_tokens=True)
    reply = torch.tensor([[*tokenizer.encode(written), tokenizer.eos_token_id]])
    network = SimpleNamespace(
        config=Gemma3Config(text_config={"max_position_embeddings": 20_000}),
        generation_config=SimpleNamespace(eos_token_id=tokenizer.eos_token_id),
        generate=lambda input_ids, **settings: torch.cat([input_ids, reply], dim=1),
    )
    model = local.LanguageModel("stub", tokenizer, network)
    monkeypatch.setattr(local, "language_model", lambda name: model)
    with Store() as store:
        assert ask(Local("stub"), ["word " * 10_000], store) == ["4"]
        with pytest.raises(ValueError, match="exceed stub's 20000"):
            ask(Local("stub"), ["word " * 20_000], store)


# ---- Windows -----------------------------------------------------------------------------------


def test_no_single_wait_is_long_enough_to_hold_up_ctrl_c():
    class Counting(threading.Event):
        def wait(self, timeout=None):
            steps.append(timeout)
            if len(steps) == 3:
                self.set()

    steps = []
    assert wait_for(Counting())
    assert len(steps) == 3 and max(steps) < 1


def test_a_suggested_command_is_quoted_for_the_platform(monkeypatch):
    words = ["--skip", "my qa.csv, line 2", r"C:\data\a.csv", 'say "hi"', "a b\\", "x[]|y"]
    assert shell_line(words[:2]) == "--skip 'my qa.csv, line 2'"
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        line = shell_line(words)
    assert line == r'--skip "my qa.csv, line 2" C:\data\a.csv "say \"hi\"" "a b\\" "x[]|y"'
