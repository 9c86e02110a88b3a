"""The endpoint client against a loopback mock, the reply store, and the real local models."""

import gzip
import hashlib
import json
import socket
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import numpy as np
import pytest
from mock_endpoint import MockEndpoint, bag_of_words, chat, error

from fedpob._client.http import key_for
from fedpob.llm import Endpoint, Function, Local, ask, embed
from fedpob.store import Stopped, Store

KEY = "sk-test-0123456789abcdef"
pytestmark = pytest.mark.usefixtures("isolated_client")


@pytest.fixture
def mock():
    with MockEndpoint(str.upper) as mock:
        yield mock


@pytest.fixture
def store():
    with Store() as store:
        yield store


def one(mock, store, text="hi", **options):
    return ask(Endpoint("m", mock.url, **options), [text], store)[0]


# ---- Address and key ---------------------------------------------------------------------------


@pytest.mark.parametrize("tail", ["", "/", "/chat/completions"])
def test_the_request_is_plain_and_has_no_n_and_no_key(mock, store, tail):
    assert ask(Endpoint("m", mock.url + tail, max_tokens=7), ["hi"], store) == ["HI"]
    ((path, headers, body),) = mock.requests
    assert path == "/v1/chat/completions" and "Authorization" not in headers
    messages = [{"role": "user", "content": "hi"}]
    assert body == {"model": "m", "messages": messages, "temperature": 0, "max_tokens": 7}


@pytest.mark.parametrize(
    ("paired", "url", "key"),
    [
        (None, "https://api.openai.com/v1", "openai"),
        (None, "https://openrouter.ai/api/v1", "router"),
        (None, "http://127.0.0.1:1/v1", "openai"),
        (None, "https://other.example/v1", ""),
        (None, "https://api.openai.com.example/v1", ""),
        ("https://other.example/v1/", "https://other.example/v1", "openai"),
        ("https://other.example/v1", "http://other.example/v1", ""),
        ("https://other.example/v1", "https://api.openai.com/v1", ""),
    ],
)
def test_a_key_is_chosen_only_for_its_own_host(monkeypatch, paired, url, key):
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    monkeypatch.setenv("OPENROUTER_API_KEY", "router")
    if paired:
        monkeypatch.setenv("OPENAI_BASE_URL", paired)
    assert key_for(url) == key  # a choice between strings: nothing is sent


def test_a_redirect_is_not_followed(mock, store):
    with MockEndpoint() as other:
        mock.script = [(307, b"", {"Location": f"{other.url}/chat/completions"})]
        with pytest.raises(RuntimeError, match="error 307"):
            one(mock, store, api_key=KEY)
    assert not other.requests


def test_a_key_that_the_server_echoes_is_hidden(mock, store, caplog):
    mock.script = [error(500, "x" * 290 + KEY), error(401, f"bad key {KEY}"), chat(f"see {KEY}")]
    with pytest.raises(RuntimeError, match=r"error 401: bad key \[key\]"):
        one(mock, store, api_key=f"{KEY}\n")
    assert one(mock, store, api_key=KEY) == "see [key]"
    assert mock.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert "retry 1" in caplog.text and KEY[:7] not in caplog.text


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("127.0.0.1:1/v1", None),
        (f"http://me:{KEY}@127.0.0.1:1/v1", None),
        (f"http://127.0.0.1:1/v1?key={KEY}", None),
        ("http://127.0.0.1:port/v1", None),
        ("http://127.0.0.1:1/v1", f"{KEY}\nx"),
    ],
)
def test_a_bad_address_or_key_is_refused_without_being_repeated(url, key):
    with pytest.raises(ValueError) as caught:
        Endpoint("m", url, api_key=key)
    assert KEY not in str(caught.value)


# ---- Failures ----------------------------------------------------------------------------------

FRAGMENT = {"message": {"content": "half an ans"}}


@pytest.mark.parametrize(
    "failure",
    [
        *(error(status) for status in (408, 409, 429, 500, 503)),
        (502, b"<html>Bad gateway</html>"),
        lambda handler: None,  # hangs up
        (200, b"  \n "),
        (200, b'{"choices": [{"mess'),
        (200, b'{"choices": [', {"Content-Length": 999}),
        (200, b"not gzip", {"Content-Encoding": "gzip"}),
        (200, {"choices": []}),
        (200, {"choices": [{"message": {"content": 7}}]}),
        (200, {"error": {"code": 502, "message": "upstream"}}),
        (200, {"error": "overloaded"}),
        (200, {"choices": [{**FRAGMENT, "error": {"code": 429}}]}),
        (200, {"choices": [{**FRAGMENT, "finish_reason": "error"}]}),
    ],
)
def test_a_passing_failure_is_announced_and_tried_again(mock, store, caplog, failure):
    mock.script = [failure]
    assert one(mock, store) == "HI"
    assert len(mock.requests) == store.usage()["calls"] == 2
    assert "retry 1 of 5" in caplog.text


@pytest.mark.parametrize(
    "failure",
    [*(error(status) for status in (400, 401, 403, 404, 422)), error(200, code=400)],
)
def test_a_lasting_failure_is_not_tried_again_or_stored(mock, store, failure):
    mock.script = [failure]
    with pytest.raises(RuntimeError, match=r"error 4\d\d: no"):
        one(mock, store)
    assert len(mock.requests) == 1
    assert one(mock, store) == "HI"


@pytest.mark.parametrize(
    "failure",
    [
        error(429, type="insufficient_quota"),
        error(429, code="insufficient_quota"),
        error(429, code="credit_balance_exhausted"),
        error(402),
        error(200, code=402),
    ],
)
def test_no_credit_stops_at_once(mock, store, failure):
    mock.script = [failure]
    with pytest.raises(Stopped, match="no credit"):
        one(mock, store)
    assert len(mock.requests) == 1


def test_retries_are_bounded_and_jittered(mock, store, caplog):
    mock.fault = lambda n, body: error(503, "down\n\x1b[2J")
    with pytest.raises(Stopped, match="tried 4 times") as caught:
        one(mock, store, retries=3)
    assert len(mock.requests) == 4 and str(caught.value).isprintable()
    shares = [r.args[-1] / (0.001 * 2**k) for k, r in enumerate(caplog.records)]
    assert len(set(shares)) == 3 and all(0.5 <= x <= 1 for x in shares)


def test_a_closed_port_says_so(store):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = Endpoint("m", f"http://127.0.0.1:{unused.getsockname()[1]}/v1", retries=1)
        with pytest.raises(Stopped, match="refused"):
            ask(model, ["hi"], store)


@pytest.mark.parametrize("header", [{"retry-after-ms": 200}, {"Retry-After": 0.2}])
def test_the_wait_that_the_server_asks_for_is_kept(mock, store, header):
    mock.script, start = [error(429, headers=header)], time.monotonic()
    assert one(mock, store) == "HI"
    assert time.monotonic() - start >= 0.2


@pytest.mark.parametrize("form", ["ms", "seconds", "date"])
def test_a_long_wait_becomes_a_stop(mock, store, form):
    later = {"seconds": 3590, "date": formatdate(time.time() + 3590, usegmt=True)}
    header = {"retry-after-ms": 3_590_000} if form == "ms" else {"Retry-After": later[form]}
    mock.script = [error(429, headers=header)]
    with pytest.raises(Stopped, match=r"wait 35\d\d s"):
        one(mock, store)


@pytest.mark.parametrize("value", ["soon", "-5", "nan", ""])
def test_a_senseless_wait_is_ignored(mock, store, value):
    mock.script = [error(429, headers={"Retry-After": value})]
    assert one(mock, store) == "HI"


def test_a_body_padded_for_ever_meets_the_deadline(mock, store):
    def drip(handler):
        handler.send_response(200)
        handler.end_headers()
        while True:
            handler.wfile.write(b" ")
            time.sleep(0.01)

    mock.script = [drip]
    with pytest.raises(Stopped, match="no complete reply in 0.5 s|timed out"):
        one(mock, store, timeout=0.5, retries=0)


def test_padding_before_a_good_body_is_harmless(mock, store):
    mock.script = [(200, b" \n" * 100_000 + json.dumps(chat("yes")[1]).encode())]
    assert one(mock, store) == "yes"


def test_replies_past_the_limits_are_refused(mock, store):
    packed = (200, gzip.compress(b" " * (33 << 20), 1), {"Content-Encoding": "gzip"})
    mock.script = [packed, chat("x" * 1_000_001), chat("x" * 1_000_000)]
    with pytest.raises(RuntimeError, match="over 32 MB"):
        one(mock, store)
    with pytest.raises(RuntimeError, match="1,000,000 characters"):
        one(mock, store)
    assert len(one(mock, store)) == 1_000_000


# ---- Content and parameters --------------------------------------------------------------------


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (chat(None), ""),
        (chat([{"type": "text", "text": "a"}, {"type": "thinking"}, {"text": "b"}]), "ab"),
        (chat("cat", reasoning="dog"), "cat"),
        (chat(None, "length", reasoning_content="dog"), ""),
        (chat("<think>dog</think>\n\ncat"), "cat"),
        (chat("dog</think>cow</think>cat"), "cat"),
        (chat("<think>dog, or rather", "length"), ""),
        (chat("café \ud83d"), "café ?"),
    ],
)
def test_only_the_answer_is_kept(mock, store, response, answer):
    mock.script = [response]
    assert one(mock, store) == answer
    assert store.usage()["total"]["empty"] == (answer == "")


def test_empty_replies_are_counted_and_stop_the_run_if_they_persist(mock, store):
    mock.fault = lambda n, body: chat("", "length")
    model = Endpoint("m", mock.url)
    assert ask(model, list("abc"), store) == ["", "", ""]
    assert store.usage()["total"]["cut"] == 3
    with pytest.raises(RuntimeError, match="10 of 10 replies are empty.*--max-tokens"):
        ask(model, list("defghij"), store)
    mock.fault = lambda n, body: None  # following the advice helps, also in the same process
    assert one(mock, store, "a", max_tokens=999) == "A"


def test_a_refused_token_cap_and_temperature_are_dropped_once(mock, store, caplog):
    def picky(n, body):
        if "max_tokens" in body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
        return error(400, "'temperature' does not support 0") if "temperature" in body else None

    mock.fault = picky
    assert ask(Endpoint("m", mock.url, workers=1), ["a", "b"], store) == ["A", "B"]
    assert len(mock.requests) == 4 and mock.requests[-1].body["max_completion_tokens"] == 256
    assert caplog.text.count("noisy") == 1
    mock.fault = lambda n, body: error(400, "max_tokens is too large")
    with pytest.raises(RuntimeError, match="too large"):
        one(mock, store)
    assert len(mock.requests) == 6


@pytest.mark.parametrize("usage", [None, "lots", {"prompt_tokens": "7", "cost": float("nan")}])
def test_missing_usage_is_unknown_not_zero(mock, store, usage):
    ask(Endpoint("m", mock.url), ["a", "b"], store)
    spent = {"calls": 2, "cache_hits": 0, "input_tokens": 20, "output_tokens": 4, "cost": 0.002}
    assert store.usage().items() >= spent.items()
    mock.script = [chat("x", usage=usage)]
    one(mock, store)
    assert [store.usage()[k] for k in ("input_tokens", "output_tokens", "cost")] == [None] * 3


# ---- Threads, the cap and the store ------------------------------------------------------------


def test_calls_overlap_and_replies_keep_their_order(mock, store):
    together = threading.Barrier(4, timeout=60)
    mock.reply = lambda text: (together.wait(), text.upper())[1]
    assert ask(Endpoint("m", mock.url), list("abcdefgha"), store) == list("ABCDEFGHA")
    assert len(mock.requests) == 8


@pytest.mark.parametrize("cap", [0, 1, 7, 23])
def test_the_cap_holds_with_threads_and_retries(mock, cap):
    mock.fault = lambda n, body: error(500) if n % 3 == 0 else None
    with Store(max_calls=cap) as store, pytest.raises(Stopped, match=f"at most {cap}"):
        ask(Endpoint("m", mock.url, workers=8, retries=20), [str(i) for i in range(40)], store)
    assert len(mock.requests) == cap
    assert store.usage()["total"]["replies"] == cap - cap // 3  # those in flight were kept


def test_every_try_is_announced_before_it_is_made(mock, store):
    told = []
    store.on_charge = lambda calls: told.append((calls, len(mock.requests)))
    mock.script = [error(500)]
    one(mock, store)
    assert told == [(1, 0), (1, 1)]


def test_a_reply_is_reused_only_for_the_very_same_request(mock, tmp_path):
    def buy(name="m", url=mock.url, text="hi", tokens=9, temperature=0, sample=0):
        with Store(tmp_path / "new" / "replies.sqlite") as store:
            ask(Endpoint(name, url, max_tokens=tokens), [text], store, temperature, sample)
            return store.usage()["calls"], store.usage()["cache_hits"]

    with MockEndpoint() as other:
        changes = [{}, {"name": "n"}, {"url": other.url}, {"text": "ho"}, {"tokens": 8}]
        changes += [{"temperature": 1}, {"temperature": 1, "sample": 1}]
        assert [buy(**change) for change in changes] == [(1, 0)] * 7
        assert [buy(**change) for change in changes] == [(0, 1)] * 7


def test_repeated_samples_differ(store):
    numbers = iter("123")
    model = Function(lambda text: next(numbers), "counter")
    assert ask(model, ["a", "a"], store, 1) == ["1", "2"]
    assert ask(model, ["a", "a"], store, 1, sample=1) == ["2", "3"]


def test_the_stored_format_is_the_documented_one(tmp_path):
    with Store(tmp_path / "s") as store:
        ask(Function(str.upper, "f"), ["hi"], store)
    db = sqlite3.connect(tmp_path / "s")
    (row,) = db.execute("SELECT * FROM replies")
    request = (
        '{"max_tokens": null, "model": "f", "sample": 0, "source": "function", '
        '"temperature": 0.0, "text": "hi"}'
    )
    assert row == (hashlib.sha256(request.encode()).hexdigest(), request, "HI", 0, None, None, None)
    assert db.execute("PRAGMA user_version").fetchone() == (1,)
    db.execute("PRAGMA user_version = 2")
    db.close()
    with pytest.raises(ValueError, match="format 1"):
        Store(tmp_path / "s")


def test_a_file_that_is_no_store_is_left_alone(tmp_path):
    (tmp_path / "text").write_text("input,answer\n" * 50)
    db = sqlite3.connect(tmp_path / "other")
    db.execute("CREATE TABLE mine (x)")
    db.close()
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(ValueError, match="cannot be used as a reply store"):
            Store(path)
        assert path.read_bytes() == before


def test_many_may_create_one_store_at_once(tmp_path):
    def use(i):
        with Store(tmp_path / "s") as store:
            return ask(Function(lambda text: str(i), "f"), ["same"], store)[0]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(use, range(8)))) == 1


def test_a_function_that_fails_gives_no_reply(store):
    with pytest.raises(ZeroDivisionError):
        ask(Function(lambda text: 1 / 0, "f", workers=2), ["a", "b", "c"], store)
    with pytest.raises(ValueError, match="must return a str"):
        ask(Function(lambda text: None, "f"), ["a"], store)
    assert store.usage()["total"]["replies"] == 0


# ---- Embeddings and local models ---------------------------------------------------------------


def test_embeddings_are_batched_unit_and_cached(mock):
    texts = [f"prompt {i} of {i % 7}" for i in range(70)]
    U, raw = embed(texts, Endpoint("e", mock.url)), bag_of_words(texts)
    np.testing.assert_allclose(U, raw / np.linalg.norm(raw, axis=1, keepdims=True))
    assert [len(r.body["input"]) for r in mock.requests] == [64, 6]
    assert (embed(texts[::-1], Endpoint("e", mock.url)) == U[::-1]).all()
    assert len(mock.requests) == 2


def test_embeddings_follow_their_index_and_bad_ones_are_not_kept(mock, store):
    def rows(*vectors):
        return 200, {"data": [{"index": 1 - i, "embedding": u} for i, u in enumerate(vectors)]}

    bad = [rows([1, 0]), rows([0, 0], [1, 0]), rows([None, 1], [1, 0]), rows([1], [1, 0])]
    mock.script = [*bad, rows([0, 2], [3, 0])]
    assert embed(["a", "b"], Endpoint("e", mock.url), store).tolist() == [[1, 0], [0, 1]]
    assert store.usage()["calls"] == 5


def test_without_the_extra_one_line_says_what_to_do(monkeypatch, store):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ValueError, match=r'pip install "\.\[models\]".*--embedding-url'):
        embed(["a"], "some/encoder")
    with pytest.raises(ValueError, match=r'pip install "\.\[models\]".*--base-url'):
        ask(Local("some/model"), ["a"], store)
    assert store.usage()["calls"] == 0


@pytest.mark.models
def test_a_local_chat_model_answers_alike_in_a_batch_and_alone(tmp_path):
    model = Local("HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=10)
    texts = ["What is the capital of France?", "Please tell me a long story about a brave mouse."]
    with Store() as store, Store() as other:
        replies = ask(model, texts, store)
        assert "Paris" in replies[0] and store.usage()["total"]["cut"] == 1
        assert ask(model, texts[:1], other) == replies[:1]
        samples = ask(model, texts[1:] * 2, store, 1.5)
        assert samples == ask(model, texts[1:] * 2, other, 1.5) and samples[0] != samples[1]
        with pytest.raises(ValueError, match="exceed"):
            ask(model, ["word " * 9000], store)
        with pytest.raises(ValueError, match="cannot load the local model.*--base-url"):
            ask(Local(str(tmp_path)), texts, store)
