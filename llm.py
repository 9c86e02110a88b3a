"""The black box: a chat endpoint, a local model or any function, and embeddings.

Everything goes through `ask`, which buys only the replies that the store does not have.
"""

import importlib
import json
import logging
import os
import random
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cached_property, lru_cache
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from platformdirs import user_cache_path

from fedpob import Array
from fedpob._checks import check_array, check_integer, check_positive
from fedpob.store import Reply, Stopped, Store, request
from fedpob.tasks import printable

MPNET = "sentence-transformers/all-mpnet-base-v2"
_MAX_REPLY = 1_000_000  # characters
_MAX_BODY = 32 * 2**20  # bytes of one HTTP response
_MAX_WAIT = 120  # seconds; a server that asks for more stops the run
_BACKOFF = 0.5  # seconds before the first retry, doubling each time
_log = logging.getLogger("fedpob")

_Spend = Callable[[int, float], None]  # (calls, seconds to wait first); raises to forbid them


class Model:
    """A source of replies. `_source`, `name` and `max_tokens` identify it in a store."""

    name: str
    max_tokens: int | None = None
    _source: str
    _batch = 1  # texts that one `_generate` takes
    _workers = 1  # batches in flight

    def _generate(self, texts: list[str], heat: float, sample: int, spend: _Spend) -> list[Reply]:
        raise NotImplementedError

    @cached_property
    def _met(self) -> defaultdict[str, set[int]]:
        return defaultdict(set)

    def _check(self, replies: dict[str, Reply]) -> None:
        """Stop if empty replies persist. A small local model may just have nothing to say."""
        for r, reply in replies.items():
            for kind in ["all"] + ["empty"] * (not reply.text) + ["cut"] * reply.cut:
                self._met[kind].add(hash(r))
        empty, cut, n = (len(self._met[kind]) for kind in ("empty", "cut", "all"))
        if empty >= 10 and 2 * empty > n and (cut >= empty or isinstance(self, Endpoint)):
            raise RuntimeError(
                f"{empty} of {n} replies are empty and {cut} were cut short: if {self.name} "
                f"reasons before it answers, raise --max-tokens above {self.max_tokens}"
            )


def ask(
    model: Model, texts: Sequence[str], store: Store, temperature: float = 0, sample: int = 0
) -> list[str]:
    """One reply for each text. Above temperature 0, text i is sample number `sample + i`."""
    heat = check_positive("the temperature", temperature, or_zero=True)
    settings: dict[str, Any] = {"max_tokens": model.max_tokens, "temperature": heat}
    jobs = [(text, sample + i if heat else 0) for i, text in enumerate(texts)]
    requests = [request(model._source, model.name, *job, **settings) for job in jobs]
    job_of, halt = dict(zip(requests, jobs, strict=True)), threading.Event()

    def spend(calls: int, wait: float) -> None:
        if halt.wait(wait):
            raise Stopped("another call failed")
        store.charge(calls)

    def buy(batch: list[str]) -> None:
        with store.claim(batch):
            if batch := [r for r in batch if store.get(r) is None]:  # another process may have it
                new = model._generate(
                    [job_of[r][0] for r in batch], heat, job_of[batch[0]][1], spend
                )
                store.put({r: _answer(reply) for r, reply in zip(batch, new, strict=True)})

    missing = [r for r in job_of if store.get(r) is None]
    size = int(np.clip(40_000 // max([1, *map(len, texts)]), 1, model._batch))  # bounds the memory
    _each(buy, [missing[i : i + size] for i in range(0, len(missing), size)], model._workers, halt)
    replies = {r: reply for r in job_of if (reply := store.get(r))}
    model._check(replies)
    return [replies[r].text for r in requests]


def _answer(reply: Reply) -> Reply:
    """The reply without its reasoning. A block that never closes leaves no answer."""
    if len(reply.text) > _MAX_REPLY:
        raise RuntimeError(f"a reply is longer than the limit of {_MAX_REPLY:,} characters")
    return reply._replace(text=reply.text.rpartition("</think>")[2].partition("<think>")[0].strip())


def _each(
    work: Callable[[Any], None], jobs: list[Any], workers: int, halt: threading.Event
) -> None:
    """Run the jobs on threads. After a failure no new job starts, but those in flight finish.

    The standard executor will not do: at exit it waits for its threads, however long they hang.
    """
    if workers == 1:
        for job in jobs:
            work(job)
        return
    queue, errors = deque(jobs), []

    def worker(done: threading.Event) -> None:
        try:
            while not halt.is_set():
                try:
                    job = queue.popleft()
                except IndexError:
                    break
                work(job)
        except BaseException as error:
            errors.append(error)
            halt.set()
        finally:
            done.set()

    events = []
    try:
        for _ in jobs[:workers]:
            events.append(threading.Event())
            threading.Thread(target=worker, args=[events[-1]], daemon=True).start()
        for done in events:
            done.wait()
    except KeyboardInterrupt:  # calls in flight are paid for: give them a moment to arrive
        halt.set()
        deadline = time.monotonic() + 5
        for done in events:
            done.wait(max(0, deadline - time.monotonic()))
        raise
    if errors:
        raise errors[0]


class Function(Model):
    """Any `str -> str` callable. Its replies are stored under `name`: change one with the other."""

    _source = "function"

    def __init__(self, function: Callable[[str], str], name: str, *, workers: int = 1) -> None:
        self._function, self.name, self._workers = (
            function,
            name,
            check_integer("workers", workers, 1),
        )

    def _generate(self, texts: list[str], heat: float, sample: int, spend: _Spend) -> list[Reply]:
        spend(1, 0)
        if not isinstance(text := self._function(texts[0]), str):
            raise ValueError(f"the LLM function must return a str, not {text!r:.60}")
        return [Reply(text)]


# ---- OpenAI-compatible endpoints ---------------------------------------------------------------


class _Refused(Exception):
    """One attempt failed. Status 0 stands for a broken connection or a broken body."""

    def __init__(self, status: int, message: str, wait: float | None = None) -> None:
        self.status, self.message, self.wait = status, message, wait


class Endpoint(Model):
    """A model behind an OpenAI-compatible API; `base_url` usually ends in /v1.

    `api_key` defaults to the key that the environment holds for that host. `timeout` is in
    seconds, for a whole reply.
    """

    def __init__(
        self,
        name: str,
        base_url: str,
        *,
        api_key: str | None = None,
        max_tokens: int = 256,
        workers: int = 4,
        timeout: float = 120,
        retries: int = 5,
    ) -> None:
        import requests

        url = urlsplit(base_url.strip())
        if "@" in url.netloc or url.query or url.fragment:
            raise ValueError("the base URL is stored, so it may hold no password or query")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("the base URL must start with http:// or https:// and name a host")
        self._source = url.geturl().rstrip("/").removesuffix("/chat/completions")
        self._key = (_key_for(self._source) if api_key is None else api_key).strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError("the API key holds a line break or a character that is not ASCII")
        self.name, self.max_tokens = name, check_integer("max_tokens", max_tokens, 1)
        self._workers = check_integer("workers", workers, 1, 256)
        self._timeout = min(check_positive("timeout", timeout), 86400)
        self._retries = check_integer("retries", retries, 0, 100)
        self._refuses: set[str] = set()  # fields, learnt from its errors
        self._session = requests.Session()
        self._session.mount(self._source, requests.adapters.HTTPAdapter(pool_maxsize=workers))

    def _generate(self, texts: list[str], heat: float, sample: int, spend: _Spend) -> list[Reply]:
        body = {"messages": [{"role": "user", "content": texts[0]}], "temperature": heat}
        body |= {"max_tokens": self.max_tokens}
        return self._post("chat/completions", body, self._read_chat, spend)

    def _read_chat(self, document: Any) -> list[Reply]:
        choice = document["choices"][0]
        if choice.get("error") or choice.get("finish_reason") == "error":  # never score a fragment
            raise _failure(200, choice.get("error") or "the reply broke off")
        content = choice["message"].get("content") or ""
        if not isinstance(content, str):
            content = "".join(p["text"] for p in content if p.get("type", "text") == "text")
        if len(self._key) >= 16:  # a shorter one, such as "ollama", may well be a word
            content = content.replace(self._key, "[key]")
        return [Reply(content, choice.get("finish_reason") == "length", *_usage(document))]

    def _post(
        self, path: str, body: dict[str, Any], read: Callable[[Any], list[Reply]], spend: _Spend
    ) -> list[Reply]:
        """One request, tried again for as long as that can help."""
        wait, failures = 0.0, count(1)
        while True:
            spend(1, wait)
            sent = {"model": self.name, **{k: v for k, v in body.items() if k not in self._refuses}}
            if "max_tokens" in body and "max_tokens" not in sent:
                sent["max_completion_tokens"] = body["max_tokens"]
            try:
                return self._attempt(path, sent, read)
            except _Refused as refusal:
                status, text, asked = refusal.status, refusal.message, refusal.wait
            text = " ".join((text.replace(self._key, "[key]") if self._key else text).split())
            why = f"{self._source}: {f'error {status}: ' * bool(status)}{printable(text[:300])}"
            named = [f for f in ("max_tokens", "temperature") if f in sent and f in text.lower()]
            if status == 400 and named:
                if named[0] == "temperature" and "temperature" not in self._refuses:
                    _log.warning("%s refuses a temperature, so its scores are noisy", self.name)
                self._refuses.add(named[0])
                wait = 0
                continue
            if status == 402:
                raise Stopped(f"no credit at {why}")
            if status not in (0, 408, 409, 429) and status < 500:
                hint = " (no key was sent: see --api-key-env)" * (status == 401 and not self._key)
                if status == 404:
                    hint = " (check the model's name, and that the base URL has its /v1)"
                if status in (400, 413, 422) and "messages" in body:  # one input may be to blame
                    hint = f" (the request ends {body['messages'][0]['content'][-80:]!r})"
                raise RuntimeError(why + hint)
            if (k := next(failures)) > self._retries:
                raise Stopped(f"{why} (tried {k} times)")
            if (asked or 0) > _MAX_WAIT:
                raise Stopped(f"{why} (it asks to wait {asked:.0f} s)")
            wait = (asked or 0) + min(_BACKOFF * 2 ** (k - 1), 30) * random.uniform(0.5, 1)
            _log.warning("%s; retry %d of %d in %.1f s", why, k, self._retries, wait)

    def _attempt(
        self, path: str, body: dict[str, Any], read: Callable[[Any], list[Reply]]
    ) -> list[Reply]:
        from urllib3.exceptions import HTTPError

        def sign(request: Any) -> Any:  # as `auth`, which also keeps ~/.netrc out of it
            request.headers.update({"Authorization": f"Bearer {self._key}"} if self._key else {})
            return request

        data, deadline = bytearray(), time.monotonic() + self._timeout
        how: dict[str, Any] = {"auth": sign, "allow_redirects": False, "timeout": self._timeout}
        try:
            with self._session.post(f"{self._source}/{path}", json=body, stream=True, **how) as got:
                # The library's time-out restarts with every byte, and servers pad slow replies.
                while chunk := got.raw.read1(2**16, decode_content=True):
                    data += chunk
                    if len(data) > _MAX_BODY:
                        raise RuntimeError(f"{self._source}: a reply is over {_MAX_BODY >> 20} MB")
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"no complete reply in {self._timeout:g} s")
        except (OSError, HTTPError) as error:
            cause: BaseException = error
            while cause.__context__:  # the innermost is the one that says what happened
                cause = cause.__context__
            raise _Refused(0, str(cause) or type(cause).__name__) from None
        text, document = data.decode(errors="replace"), None
        with suppress(ValueError, RecursionError):
            document = json.loads(text)
        problem = document.get("error") if isinstance(document, dict) else None
        if got.status_code != 200 or problem:
            raise _failure(
                got.status_code, problem or text or got.reason, _retry_after(got.headers)
            )
        try:
            return read(document)
        except (LookupError, TypeError, AttributeError):
            raise _Refused(0, f"the body is blank, cut off or not this API's: {text}") from None


def _key_for(base_url: str) -> str:
    """The key meant for this host, so that one provider's key never goes to another."""
    url, paired = urlsplit(base_url), urlsplit(os.environ.get("OPENAI_BASE_URL", "").strip())
    if url.hostname == "openrouter.ai" and os.environ.get("OPENROUTER_API_KEY"):
        return os.environ["OPENROUTER_API_KEY"]
    if paired.netloc:
        ours = url[:2] == paired[:2]
    else:  # OpenAI itself, or a proxy on this machine
        ours = url.hostname in ("api.openai.com", "localhost", "127.0.0.1", "::1")
    return os.environ.get("OPENAI_API_KEY", "") if ours else ""


def _failure(status: int, error: Any, wait: float | None = None) -> _Refused:
    """An error object. Inside a 200, its own code stands for the status."""
    error = error if isinstance(error, dict) else {"message": error}
    code, message = str(error.get("code")), str(error.get("message") or error)
    if {code, str(error.get("type"))} & {"insufficient_quota", "credit_balance_exhausted"}:
        status = 402
    elif status == 200:
        status = int(code) if code.isdecimal() and len(code) == 3 else 0
    return _Refused(status, message, wait)


def _retry_after(headers: Any) -> float | None:
    """The seconds to wait, given in milliseconds, in seconds or as a date."""
    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) / unit)
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _usage(document: Any) -> list[Any]:
    """Input tokens, output tokens and cost; None for whatever is missing or not a number."""
    usage = document["usage"] if isinstance(document.get("usage"), dict) else {}
    values: list[Any] = [usage.get(name) for name in ("prompt_tokens", "completion_tokens", "cost")]
    return [x if type(x) in (int, float) and 0 <= x < 1e15 else None for x in values]


# ---- Local models ------------------------------------------------------------------------------


@contextmanager
def _loading(name: str, library: str, flag: str) -> Iterator[Any]:
    """Import a library of the models extra, and turn a failure to load into one line."""
    advice = f"for a model at an endpoint, give {flag}"
    try:
        module = importlib.import_module(library)
    except ImportError as error:
        raise ValueError(f'{name} needs pip install ".[models]" ({error}); {advice}') from None
    chatter = importlib.import_module("transformers").logging
    chatter.disable_progress_bar()
    chatter.set_verbosity_error()
    try:
        yield module
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise ValueError(f"cannot load the local model {name} ({cause}); {advice}") from None


@lru_cache(maxsize=2)
def _language_model(name: str) -> tuple[Any, Any]:
    with _loading(name, "transformers", "--base-url") as hf:
        seq2seq = hf.AutoConfig.from_pretrained(name, trust_remote_code=False).is_encoder_decoder
        kind = hf.AutoModelForSeq2SeqLM if seq2seq else hf.AutoModelForCausalLM
        side = "right" if seq2seq else "left"
        tokenizer = hf.AutoTokenizer.from_pretrained(name, padding_side=side)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer, kind.from_pretrained(name, dtype="float32").eval()


class Local(Model):
    """A Hugging Face model on this machine's CPU, in float32: seq2seq, chat or plain."""

    _source, _batch = "local", 50

    def __init__(self, name: str, *, max_tokens: int = 256) -> None:
        self.name, self.max_tokens = name, check_integer("max_tokens", max_tokens, 1)

    def _generate(self, texts: list[str], heat: float, sample: int, spend: _Spend) -> list[Reply]:
        (tokenizer, network), torch = _language_model(self.name), importlib.import_module("torch")
        if chat := bool(tokenizer.chat_template):
            turns = [[{"role": "user", "content": text}] for text in texts]
            texts = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        inputs = tokenizer(texts, return_tensors="pt", padding=True, add_special_tokens=not chat)
        width = inputs["input_ids"].shape[1]
        if width + self.max_tokens > (
            room := getattr(network.config, "max_position_embeddings", 8192)
        ):
            raise ValueError(f"{width} tokens plus --max-tokens exceed {self.name}'s {room}")
        spend(len(texts), 0)
        with torch.inference_mode(), torch.random.fork_rng([]):
            torch.manual_seed(sample % 2**63)
            output = network.generate(
                **inputs,
                **({"do_sample": True, "temperature": heat} if heat else {"do_sample": False}),
                num_beams=1,
                max_new_tokens=self.max_tokens,
                pad_token_id=tokenizer.pad_token_id,
            )
        rows = output[:, 1 if network.config.is_encoder_decoder else width :].tolist()
        ends, replies = np.ravel(network.generation_config.eos_token_id).tolist(), []
        for row, mask in zip(rows, inputs["attention_mask"], strict=True):
            n = next((i + 1 for i, token in enumerate(row) if token in ends), len(row))
            text = tokenizer.decode(row[:n], skip_special_tokens=True)
            replies.append(Reply(text, row[n - 1] not in ends, int(mask.sum()), n))
        return replies


# ---- Embeddings --------------------------------------------------------------------------------


@lru_cache(maxsize=1)
def _sentence_model(name: str) -> Any:
    with _loading(name, "sentence_transformers", "--embedding-url") as library:
        return library.SentenceTransformer(name, device="cpu")


class _Encoder(Model):
    """An embedding model, local or at an endpoint. Its replies are vectors in JSON."""

    _batch = 64

    def __init__(self, model: str | Endpoint) -> None:
        self._model = model
        source, self.name = (
            ("local", model) if isinstance(model, str) else (model._source, model.name)
        )
        self._source = f"{source} embeddings"

    def _generate(self, texts: list[str], heat: float, sample: int, spend: _Spend) -> list[Reply]:
        if isinstance(self._model, str):
            vectors = _sentence_model(self.name).encode(texts, show_progress_bar=False)
            return [Reply(json.dumps(vector.tolist())) for vector in vectors]

        def read(document: Any) -> list[Reply]:
            rows = sorted(document["data"], key=lambda row: row.get("index", 0))
            try:
                U = _unit([row["embedding"] for row in rows], len(texts))
            except ValueError as error:
                raise _Refused(0, str(error)) from None
            tokens, _, cost = _usage(document)  # the batch's: all booked on its first text
            usage = [(tokens, 0, cost)] + [(0, 0, 0)] * len(U)
            return [Reply(json.dumps(u), False, *usage[i]) for i, u in enumerate(U.tolist())]

        return self._model._post("embeddings", {"input": texts}, read, spend)


def embed(texts: Sequence[str], model: str | Endpoint = MPNET, store: Store | None = None) -> Array:
    """One unit row for each text, kept in `store` or else in the user's cache folder."""
    if store is not None:
        return _unit([json.loads(row) for row in ask(_Encoder(model), texts, store)], len(texts))
    try:
        store = Store(user_cache_path("fedpob") / "embeddings.sqlite")
    except (OSError, ValueError) as error:
        _log.warning("embeddings will not be cached: %s", error)
        store = Store()
    with store:
        return embed(texts, model, store)


def _unit(rows: Any, n: int) -> Array:
    U = check_array("the embeddings", rows, n, None)
    if not (norms := np.linalg.norm(U, axis=1, keepdims=True)).all():
        raise ValueError(f"embedding {np.argmin(norms) + 1} is all zeros")
    return np.asarray(U / norms)
