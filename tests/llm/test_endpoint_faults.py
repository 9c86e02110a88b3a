"""Endpoints that refuse, hang or break off: no input blocks a result, and no outage changes one."""

import re
import shlex
import sqlite3
import threading

import live_kit
import pytest
from live_kit import EXAMPLES, PROMPTS, command, result, saved
from mock_endpoint import chat, error

from fedpob import cli, live
from fedpob.llm import Endpoint, Question, ask, ask_whole
from fedpob.store import Reply, Stopped, Store, request

isolated = live_kit.isolated
mock = live_kit.mock

PERFECT = "Reply at level 4"


def about(word, response):
    """A fault that meets only the requests that hold this input."""

    def fault(n, body):
        return response if f"Input: {word}\n" in body["messages"][-1]["content"] else None

    return fault


def routed(status, raw):
    """A provider's error, as a router passes it on."""
    return error(status, "Provider returned error", code=status, metadata={"raw": raw})


def choice(**fields):
    return 200, {"choices": [fields]}


@pytest.fixture
def waits(monkeypatch):
    """The whole seconds that the client would have waited before each retry."""
    waits = []

    def spend(self, calls, wait):
        if wait:
            waits.append(int(wait))

    monkeypatch.setattr("fedpob._client.buying._Purchase.spend", spend)
    return waits


# ---- A lasting refusal is an outcome -----------------------------------------------------------

REFUSALS = [
    error(400, "The response was filtered.", code="content_filter", param="prompt"),
    error(400, "No.", innererror={"code": "ResponsibleAIPolicyViolation"}),
    error(403, "m requires moderation. Your input was flagged", metadata={"reasons": ["hate"]}),
    error(400, "Your messages are 9000 tokens", code="context_length_exceeded"),
    error(400, "This model's maximum context length is 4096 tokens; lower max_tokens"),
    (400, {"object": "error", "message": "the request exceeds the available context size"}),
    (422, {"error": "`inputs` must have less than 4096 tokens"}),
    (413, b"<html>Request Entity Too Large</html>"),
    routed(400, '{"error": {"message": "prompt is too long: 210000 tokens"}}'),
    error(200, "Input was flagged", code=403),
    chat(None, refusal="I cannot help with that."),
    chat([{"type": "refusal", "refusal": "No."}]),
    chat("answer7", "content_filter"),
    choice(finish_reason="content_filter: PROHIBITED_CONTENT"),
    choice(message={"content": "answer7"}, finish_reason="stop", native_finish_reason="SAFETY"),
]


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_refusal_is_kept_scored_as_wrong_and_listed(mock, caplog, refusal):
    mock.fault = about("word7", refusal)
    model = Endpoint("toy", mock.url)
    for calls in (4, 0):
        with Store("replies.sqlite") as store:
            assert live.score(model, PERFECT, EXAMPLES[4:8], store=store) == 3 / 4
        usage = store.usage()
        assert (usage["calls"], usage["total"]["refused"], usage["total"]["empty"]) == (calls, 1, 0)
    assert caplog.text.count("1 of 4 requests were refused") == 2
    assert caplog.text.count("example 4 was refused") == 2


@pytest.mark.parametrize("flags", ["", "--calls 150"])
def test_a_search_goes_past_a_refused_row_and_names_it(mock, caplog, capsys, flags):
    for_every_fifth = [about(f"word{i}", REFUSALS[0]) for i in range(0, 40, 5)]
    mock.fault = lambda n, body: next(filter(None, (f(n, body) for f in for_every_fifth)), None)
    assert cli.main(command(mock, flags)) == 0
    assert saved()["winner"]["prompt"].endswith("level 4")
    lines = re.findall(r"examples.csv, line (\d+)", caplog.text + capsys.readouterr().out)
    assert lines and all(int(line) % 5 == 2 for line in lines)  # word0 is on line 2


def test_a_run_stops_early_if_most_are_refused_and_goes_on_once_that_is_mended(mock, capsys):
    mock.fault = lambda n, body: REFUSALS[2]
    assert cli.main(command(mock)) == 1
    assert re.search("were refused.*flagged.*--retry-empty", capsys.readouterr().err)
    assert len(mock.requests) <= 3 * 20
    mock.fault = lambda n, body: None
    assert cli.main(command(mock, "--retry-empty")) == 0
    assert cli.main(command(mock, "--out clean")) == 0
    assert result(saved()) == result(saved("clean"))


@pytest.mark.parametrize(
    "failure",
    [
        error(403, "Your account was suspended for a policy violation"),
        error(403, "Key limit exceeded"),
        error(400, "The moderation service is unavailable"),
        (403, b"<html>Blocked by your company's content filter</html>"),
        error(500, "moderation failed"),
        error(429, "Too many tokens a minute: reduce the length of your prompts"),
    ],
)
def test_a_failure_that_only_sounds_like_a_refusal_is_not_stored(mock, failure):
    mock.script = [failure]
    model = Endpoint("toy", mock.url, retries=0)
    with Store() as store:
        with pytest.raises(RuntimeError):
            live.score(model, PERFECT, EXAMPLES[:1], store=store)
        assert live.score(model, PERFECT, EXAMPLES[:1], store=store) == 1


# ---- An input that never gets a reply ----------------------------------------------------------


def advised(capsys):
    """The flags that the last error offers."""
    message = capsys.readouterr().err.splitlines()[-1]
    return shlex.split(" ".join(re.findall("--skip '[^']*'", message)))


@pytest.mark.parametrize(
    "failure",
    [
        error(503, headers={"Retry-After": 0}),
        error(400, "cannot parse"),
        error(413, "Request too large for your tokens per minute", code="rate_limit_exceeded"),
        chat("a" * 1_000_001),
        lambda handler: None,  # hangs up
    ],
)
def test_a_row_that_always_fails_is_named_and_can_be_left_out(mock, capsys, failure):
    mock.fault = about("word7", failure)
    argv = command(mock, "--retries 1")
    assert cli.main(argv) == 1
    skip = advised(capsys)
    assert skip == ["--skip", "examples.csv, line 9"]
    assert cli.main(argv + skip) == 0
    assert saved()["winner"]["validation"] == saved()["winner"]["test"]["score"] == 1
    answered = [text for text in mock.texts if "word7\n" not in text]
    assert len(answered) == len(set(answered))  # nothing was paid for twice


def test_a_row_that_hangs_is_named(mock):
    over = threading.Event()
    mock.fault = about("word0", lambda handler: over.wait(60))
    model = Endpoint("toy", mock.url, timeout=0.2, retries=0, workers=1)
    with pytest.raises(Stopped, match="timed out.*--skip 'example 1'"):
        live.score(model, PERFECT, EXAMPLES[:3])
    over.set()
    assert live.score(Endpoint("toy", mock.url), PERFECT, EXAMPLES[:3], skip=["example 1"]) == 1


def test_a_demonstration_that_always_fails_is_named_and_can_be_left_out(mock, capsys):
    assert cli.main(command(mock, "--size 16 --out clean", "pool")) == 0
    number = int(re.search(r"word(\d+)", mock.texts[0])[1])
    mock.fault = about(f"word{number}", error(500))
    argv = command(mock, "--size 16 --retries 0", "pool")
    assert cli.main(argv) == 1
    skip = advised(capsys)
    assert f"examples.csv, line {number + 2}" in skip
    assert cli.main([*argv, "--skip", f"examples.csv, line {number + 2}"]) == 0


def test_of_the_rows_that_a_failed_request_quotes_only_the_unproven_are_named(mock):
    mock.fault = lambda n, body: error(500) if "c" in body["messages"][0]["content"] else None
    questions = [Question(text, shown=tuple(text)) for text in ("ab", "bd", "acd")]
    with Store() as store, pytest.raises(Stopped, match="leave it out: --skip c$"):
        ask_whole(Endpoint("toy", mock.url, retries=0, workers=1), questions, store)


# ---- An outage ---------------------------------------------------------------------------------

OUTAGES = [
    chat(None, None),
    chat(" ", None),
    chat("<think>so the", None),
    chat("answ", "insufficient_system_resource"),
    chat("answ", "abort"),
    chat("answ", "a reason that nobody has seen"),
    chat("", "content_filter_error"),
    choice(finish_reason="stop"),
    choice(message={"content": "answ"}, finish_reason="stop", native_finish_reason="overloaded"),
]


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_reply_that_broke_off_is_tried_again_and_never_stored(mock, outage):
    mock.script = [outage] * 3
    model = Endpoint("toy", mock.url, retries=1)
    with Store() as store:
        with pytest.raises(Stopped, match="tried 2 times"):
            live.score(model, PERFECT, EXAMPLES[:1], store=store)
        assert store.usage()["total"]["replies"] == 0
        assert live.score(model, PERFECT, EXAMPLES[:1], store=store) == 1


def test_text_without_a_finish_reason_is_whole_only_where_none_is_ever_given(mock):
    mock.script = [chat("whole", None), chat("too"), chat("ha", None), chat("half")]
    with Store() as store:
        replies = ask(Endpoint("toy", mock.url, workers=1), ["a", "b", "c"], store)
    assert replies == ["whole", "too", "half"]


def test_an_outage_that_hits_the_best_prompts_does_not_change_the_result(mock):
    assert cli.main(command(mock, "--out clean")) == 0

    def fault(n, body):
        return OUTAGES[n % len(OUTAGES)] if "level 4" in body["messages"][0]["content"] else None

    mock.fault = fault
    assert cli.main(command(mock)) == 1
    mock.fault = lambda n, body: None
    assert cli.main(command(mock)) == 0
    assert result(saved()) == result(saved("clean"))


def test_the_empty_replies_of_an_older_store_can_be_bought_again(mock, caplog):
    assert cli.main(command(mock)) == 0
    clean = result(saved())
    db = sqlite3.connect("fedpob-out/replies.sqlite")
    with db:
        lost = db.execute("UPDATE replies SET reply = '' WHERE request LIKE '%level 4%'").rowcount
    db.close()
    cli.main(command(mock))
    assert "--retry-empty" in caplog.text
    assert cli.main(command(mock, "--retry-empty")) == 0
    assert result(saved()) == clean and saved()["usage"]["calls"] == lost


def test_a_reply_that_is_still_empty_is_bought_again_only_once(mock):
    mock.reply = lambda text: ""
    with Store("replies.sqlite") as store:
        store.put({request(mock.url, "toy", "a", max_tokens=256, temperature=0.0): Reply("")})
    for retry_empty, calls in [(False, 0), (True, 1)]:
        with Store("replies.sqlite", retry_empty=retry_empty) as store:
            for _ in range(2):
                assert ask(Endpoint("toy", mock.url), ["a"], store) == [""]
        assert store.usage()["calls"] == calls


# ---- Replies that the cap on tokens cut --------------------------------------------------------

MUSING = chat("Okay, the user wants an instruction, so let me look at", "length")


def test_a_cut_reply_is_never_a_candidate(mock):
    mock.script = [MUSING, chat("Name the answer."), chat("Give the result.")]
    pool = live.make_pool(Endpoint("toy", mock.url, workers=1), EXAMPLES, 2)
    assert pool == ["Name the answer.", "Give the result."]


@pytest.mark.parametrize(("cut", "notices"), [(1, 0), (10, 1)])
def test_many_cut_replies_bring_advice(mock, caplog, cut, notices):
    mock.script = [MUSING] * cut
    live.record(Endpoint("toy", mock.url), PROMPTS[-2:], EXAMPLES[:10])
    assert caplog.text.count("raise --max-tokens above 256") == notices


# ---- Waits, fields and addresses ---------------------------------------------------------------


def in_a_list(**details):
    return 429, [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [details]}}]


@pytest.mark.parametrize(
    ("failure", "seconds"),
    [
        (error(402, "in-flight budget used up", {"Retry-After": 3}), 3),
        (in_a_list(retryDelay="37s"), 37),
        (in_a_list(retryDelay="7.25s"), 7),
        (error(429, "Rate limit reached. Please try again in 1m2.5s."), 62),
        (routed(429, '{"retry_after_seconds": 9}'), 9),
    ],
)
def test_a_wait_is_kept_wherever_the_server_states_it(mock, waits, failure, seconds):
    mock.script = [failure]
    assert live.score(Endpoint("toy", mock.url), PERFECT, EXAMPLES[:1]) == 1
    assert waits == [seconds]


def test_a_provider_behind_a_router_may_refuse_the_temperature(mock, caplog):
    refusal = routed(400, '{"error": {"message": "Unsupported value", "param": "temperature"}}')
    mock.fault = lambda n, body: refusal if "temperature" in body else None
    assert live.score(Endpoint("toy", mock.url), PERFECT, EXAMPLES[:8]) == 1
    assert caplog.text.count("noisy") == 1


def test_an_error_that_quotes_its_request_changes_no_other_request(mock, caplog):
    mock.fault = lambda n, body: error(422, f"invalid: {body}") if "bad" in str(body) else None
    model = Endpoint("toy", mock.url)
    with Store() as store:
        with pytest.raises(RuntimeError, match="invalid"):
            ask(model, ["bad"], store)
        ask(model, ["good"], store)
    assert mock.requests[-1].body.keys() >= {"temperature", "max_tokens"}
    assert "noisy" not in caplog.text


def test_the_older_address_of_azure_is_pointed_to_the_newer(mock):
    with pytest.raises(ValueError, match="/openai/v1"):
        Endpoint("toy", f"{mock.url}/openai/deployments/toy?api-version=2024-10-21")
