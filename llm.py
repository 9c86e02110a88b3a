"""The black box: a chat endpoint, a local model or any function, and embeddings.

    with Store("replies.sqlite") as store:
        model = Endpoint("NAME", "http://localhost:11434/v1")
        (reply,) = ask(model, ["Give the opposite of: wide"], store)
    U = embed(["Give the opposite.", "Name an antonym."])  # u(p), a row for each prompt

The algorithms know an LLM only by its replies, and replies cost money. So every question goes
through `ask_whole`, which buys only what the store does not have. A call that fails raises an
error, and is never stored. docs/endpoints.md describes failures, refusals and the store.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

from fedpob import Array
from fedpob._base.checks import check_integer, check_positive
from fedpob._client import embeddings, fields, local
from fedpob._client.buying import Order, Rejected, Spend, buy
from fedpob._client.http import Client
from fedpob._client.responses import Message
from fedpob._client.tally import Tally
from fedpob.metrics._replies import strip_thinking
from fedpob.store import Reply, Store, request

MPNET = "sentence-transformers/all-mpnet-base-v2"
_MAX_REPLY = 1_000_000  # characters


class Question(NamedTuple):
    text: str  # the user's message
    system: str | None = None  # the system message
    place: str = ""  # the example's row, such as "qa.csv, line 3", to name it if the call fails
    shown: tuple[str, ...] = ()  # the rows of any examples that the text only quotes


class Model:
    """A source of replies. A store knows it by its source, name and the two settings."""

    name: str
    max_tokens: int | None = None
    request_json: Mapping[str, Any] = {}
    _source: str
    _batch = 1  # questions that one `_generate` takes
    workers = 1  # calls of `_generate` in flight

    def _generate(
        self, questions: list[Question], temperature: float, sample: int, spend: Spend
    ) -> list[Reply]:
        """A new reply to each question. It calls `spend` before every call that it makes."""
        raise NotImplementedError

    def unformatted(self) -> Self:
        """A copy without the format that `request_json` gives answers, for prompts and verdicts."""
        model = copy.copy(self)
        model.request_json = fields.without_format(self.request_json)
        return model

    @cached_property
    def _tallies(self) -> defaultdict[int | None, Tally]:
        """The replies so far, for each value that `max_tokens` has had."""
        return defaultdict(lambda: Tally(self.name, remote=isinstance(self, Endpoint)))


def ask(
    model: Model, texts: Sequence[str], store: Store, temperature: float = 0, sample: int = 0
) -> list[str]:
    """The text of each reply of `ask_whole`. That of a refusal is empty."""
    return [reply.text for reply in ask_whole(model, texts, store, temperature, sample)]


def ask_whole(
    model: Model,
    questions: Sequence[str | Question],
    store: Store,
    temperature: float = 0,
    sample: int = 0,
    *,
    watch: Callable[[int, Reply], None] | None = None,
    excused: Callable[[], bool] | None = None,
) -> list[Reply]:
    """One reply for each question. Above temperature 0, question i is sample number `sample + i`.

    `watch(i, reply)` is told of each reply as it is found or bought, and may raise to stop.
    Replies that are mostly empty stop the run, unless `excused()` says that the model is fine.
    The store keeps a reply whole, and it is returned without its reasoning.
    """
    temperature = check_positive("the temperature", temperature, or_zero=True)
    asked = [Question(q) if isinstance(q, str) else q for q in questions]
    samples = [sample + i if temperature else 0 for i in range(len(asked))]
    requests = [_request(model, q, temperature, n) for q, n in zip(asked, samples, strict=True)]
    tally = model._tallies[model.max_tokens]
    replies: dict[int, Reply] = {}

    def generate(batch: list[int], spend: Spend) -> list[Reply]:
        new = model._generate([asked[i] for i in batch], temperature, samples[batch[0]], spend)
        return [_within_limit(reply) for reply in new]

    def check(early: bool) -> None:
        tally.check(model.max_tokens, early, excused=bool(excused and excused()))

    def arrived(i: int, reply: Reply, stored: bool) -> None:
        replies[i] = reply._replace(text=strip_thinking(reply.text))
        tally.add(requests[i], replies[i], asked[i].place)
        tally.check_window(_sent(asked[i]), reply, asked[i].place)
        if watch:
            watch(i, replies[i])
        if not stored:
            check(early=True)

    orders = [Order(r, len(_sent(q)), _rows(q)) for r, q in zip(requests, asked, strict=True)]
    buy(orders, generate, store, model._batch, model.workers, arrived, proven=bool(tally.met))
    check(early=False)
    return [replies[i] for i in range(len(asked))]


def _request(model: Model, question: Question, temperature: float, sample: int) -> str:
    """Everything that decides the reply, which is its key in the store."""
    settings: dict[str, object] = {"max_tokens": model.max_tokens, "temperature": temperature}
    if question.system is not None:
        settings["system"] = question.system
    if model.request_json:
        settings["request_json"] = model.request_json
    return request(model._source, model.name, question.text, sample, **settings)


def _sent(question: Question) -> str:
    return (question.system or "") + question.text


def _rows(question: Question) -> tuple[str, ...]:
    return (question.place,) if question.place else question.shown


def _messages(question: Question) -> list[Message]:
    user = Message(role="user", content=question.text)
    if question.system is None:
        return [user]
    return [Message(role="system", content=question.system), user]


def _within_limit(reply: Reply) -> Reply:
    if len(reply.text) > _MAX_REPLY:
        raise Rejected(f"a reply is longer than the limit of {_MAX_REPLY:,} characters")
    return reply


# ---- The three kinds of model ------------------------------------------------------------------


class Function(Model):
    """Any `str -> str` callable. Its replies are stored under `name`: change one with the other.

    A system message is passed as the keyword `system`.
    """

    _source = "function"

    def __init__(self, function: Callable[..., str], name: str, *, workers: int = 1) -> None:
        self.name = name
        self._function = function
        self.workers = check_integer("workers", workers, 1)

    def _generate(
        self, questions: list[Question], temperature: float, sample: int, spend: Spend
    ) -> list[Reply]:
        (question,) = questions
        keywords = {}
        if question.system is not None:
            self._check_system()
            keywords["system"] = question.system
        spend(1, 0)
        text = self._function(question.text, **keywords)
        if not isinstance(text, str):
            raise ValueError(f"the LLM function must return a str, not {text!r:.60}")
        return [Reply(text)]

    def _check_system(self) -> None:
        try:
            inspect.signature(self._function).bind("text", system="system")
        except (TypeError, ValueError):
            raise ValueError('under role="system", the LLM must take (text, system)') from None


class Endpoint(Model):
    """A model behind an OpenAI-compatible API; `base_url` usually ends in /v1.

    `api_key` defaults to the key that the environment holds for that host. `timeout` is in
    seconds, for a whole reply. `request_json` holds further fields for each chat request.
    """

    max_tokens: int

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
        request_json: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.max_tokens = check_integer("max_tokens", max_tokens, 1)
        self.workers = check_integer("workers", workers, 1, 256)
        self.request_json = {} if request_json is None else fields.checked(request_json)
        self._client = Client(base_url, api_key, self.workers, timeout, retries)
        self._source = self._client.address

    def _generate(
        self, questions: list[Question], temperature: float, sample: int, spend: Spend
    ) -> list[Reply]:
        (question,) = questions
        body = {
            "model": self.name,
            "messages": _messages(question),
            "temperature": temperature,
            "max_tokens": self.max_tokens,
            **self.request_json,
        }
        return [self._client.chat(body, spend, question.place)]


class Local(Model):
    """A Hugging Face model on this machine's CPU, in float32: seq2seq, chat or plain."""

    max_tokens: int
    _source = "local"
    _batch = 50

    def __init__(self, name: str, *, max_tokens: int = 256) -> None:
        self.name = name
        self.max_tokens = check_integer("max_tokens", max_tokens, 1)

    def _generate(
        self, questions: list[Question], temperature: float, sample: int, spend: Spend
    ) -> list[Reply]:
        chats = [_messages(question) for question in questions]
        model = local.language_model(self.name)
        replies = model.reply(chats, self.max_tokens, temperature, sample, spend)
        for question, reply in zip(questions, replies, strict=True):
            if reply.refusal and not question.place:  # too long, and no row of a task is to blame
                raise ValueError(reply.refusal)
        return replies


# ---- Embeddings --------------------------------------------------------------------------------


def embed(texts: Sequence[str], model: str | Endpoint = MPNET, store: Store | None = None) -> Array:
    """One unit row for each text, kept in `store` or else in the user's cache folder.

    A text that is longer than the model reads gets the mean of its pieces.
    """
    if store is None:
        with embeddings.cache() as cache:
            return embed(texts, model, cache)
    if isinstance(model, str):
        return embeddings.embed_here(texts, model, store)
    return embeddings.embed_at(texts, model._client, model.name, store)
