"""Embed texts of any length, here or at an endpoint. The store keeps each vector as JSON.

A model reads only so many tokens, so prompts that differ after them would get one vector, and a
bandit could not tell them apart. Such a text is cut into pieces, and gets their mean. The store
holds only what the model said of each text or piece, so its keys need not know of this.
"""

import json
import logging
import os
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from fedpob import Array
from fedpob._base.checks import check_array
from fedpob._client.buying import Order, Spend, buy
from fedpob._client.http import Client
from fedpob._client.local import sentence_model
from fedpob._client.responses import Failure, read_usage
from fedpob.store import Reply, Store, request
from fedpob.store._database import Damaged, advice

_BATCH = 64  # texts
_SHORT = 100  # characters that every model's window holds
_LONGEST_TOKEN = 20  # characters, which bounds the search for the end of a piece
_SAME = 1 - 1e-5  # the cosine of two vectors that differ only by rounding, even in 16 bits
_log = logging.getLogger("fedpob")

_Encode = Callable[[list[str], Spend], list[Reply]]


def cache() -> Store:
    """The store in the user's cache folder, or else one in memory."""
    try:
        return Store(user_cache_path("fedpob") / "embeddings.sqlite")
    except (OSError, ValueError) as error:
        _log.warning("embeddings will not be cached: %s", error)
        return Store()


def unit_rows(rows: Any, n: int) -> Array:
    """The n rows, checked and scaled to length 1."""
    U = check_array("the embeddings", rows, n, None)
    norms = np.linalg.norm(U, axis=1, keepdims=True)
    if not norms.all():
        raise ValueError(f"embedding {np.argmin(norms) + 1} is all zeros")
    return np.asarray(U / norms)


def _stored(
    texts: Sequence[str], source: str, name: str, encode: _Encode, store: Store, batch: int = _BATCH
) -> dict[str, Any]:
    """What `encode` says of each text, asked only once; None for a refusal."""
    settings: dict[str, Any] = {"max_tokens": None, "temperature": 0.0}
    orders = [Order(request(source, name, text, **settings), len(text)) for text in texts]

    def generate(numbers: list[int], spend: Spend) -> list[Reply]:
        return encode([texts[i] for i in numbers], spend)

    replies = buy(orders, generate, store, batch)
    try:
        values = [None if reply.refusal else json.loads(reply.text) for reply in replies]
    except ValueError:
        raise RuntimeError(f"{store.path}: {advice(Damaged('an embedding is garbled'))}") from None
    return dict(zip(texts, values, strict=True))


def _mean(pieces: list[str], vectors: dict[str, Any]) -> Any:
    if len(pieces) == 1:
        return vectors[pieces[0]]
    rows = [vectors[piece] for piece in pieces]
    return unit_rows(rows, len(rows)).mean(axis=0)


# ---- A local model, whose window is known ------------------------------------------------------


def embed_here(texts: Sequence[str], name: str, store: Store) -> Array:
    def split(batch: list[str], spend: Spend) -> list[Reply]:
        return [Reply(json.dumps(_pieces_that_fit(text, sentence_model(name)))) for text in batch]

    def encode(batch: list[str], spend: Spend) -> list[Reply]:
        rows = sentence_model(name).encode(batch, show_progress_bar=False)
        return [Reply(json.dumps(row.tolist())) for row in rows]

    # The pieces are stored too, so that a second run need not load the model.
    pieces = {text: [text] for text in texts}
    long = [text for text in pieces if len(text) > _SHORT]
    pieces |= _stored(long, "local pieces", name, split, store)
    wanted = [piece for parts in pieces.values() for piece in parts]
    vectors = _stored(wanted, "local embeddings", name, encode, store)
    return unit_rows([_mean(pieces[text], vectors) for text in texts], len(texts))


def _pieces_that_fit(text: str, model: Any) -> list[str]:
    """The text, cut from its start into the longest pieces that the model reads whole."""
    window = model.max_seq_length
    if not window or window > 1e6:  # it has none
        return [text]

    def overflows(start: int, end: int) -> bool:
        return bool(len(model.tokenizer(text[start:end])["input_ids"]) > window)

    if not overflows(0, len(text)):
        return [text]
    pieces = []
    start = 0
    while start < len(text):
        ends = range(start + 1, min(len(text), start + window * _LONGEST_TOKEN) + 1)
        end = start + max(1, bisect_left(ends, True, key=partial(overflows, start)))
        space = text.rfind(" ", (start + end) // 2, end)
        if end < len(text) and space > start:  # keep words whole
            end = space
        pieces.append(text[start:end])
        start = end
    return pieces


# ---- An endpoint, whose window shows only in what it does --------------------------------------


class _TooMany(Exception):
    """The endpoint rejected a batch, and may take a smaller one."""


def embed_at(texts: Sequence[str], client: Client, name: str, store: Store) -> Array:
    vectors = _Remote(client, name, store).vectors(list(texts))
    return unit_rows([vectors[text] for text in texts], len(texts))


class _Remote:
    def __init__(self, client: Client, name: str, store: Store) -> None:
        self.client = client
        self.name = name
        self.store = store
        self.batch = _BATCH

    def vectors(self, texts: list[str]) -> dict[str, Any]:
        """A vector for each text. Those that the endpoint refuses or truncates are split."""
        replies = self.replies(texts)
        vectors = {text: vector for text, vector in replies.items() if vector is not None}
        refused = replies.keys() - vectors.keys()
        pieces = {text: _two_pieces(text) for text in sorted(refused | _truncated(vectors))}
        if pieces:
            parts = self.vectors([piece for pair in pieces.values() for piece in pair])
            vectors |= {text: _mean(pair, parts) for text, pair in pieces.items()}
        return vectors

    def replies(self, texts: list[str]) -> dict[str, Any]:
        source = f"{self.client.address} embeddings"
        while True:
            try:
                return _stored(texts, source, self.name, self.encode, self.store, self.batch)
            except _TooMany:
                continue  # `encode` has halved the batch

    def encode(self, texts: list[str], spend: Spend) -> list[Reply]:
        body = {"model": self.name, "input": texts}
        try:
            return self.client.post("embeddings", body, partial(_read, len(texts)), spend)
        except Failure as failure:
            too_long = failure.is_too_long() or failure.status == 413
            if len(texts) > 1 and (too_long or failure.is_bad_request()):
                self.batch = len(texts) // 2
                raise _TooMany from None
            if len(texts[0]) > _SHORT and too_long:
                return [Reply("", refusal=self.client.describe(failure))]
            if failure.is_bad_request():
                raise RuntimeError(f"{self.client.error(failure)} (for {texts[0]!r:.80})") from None
            raise self.client.error(failure) from None


def _read(n: int, document: Any) -> list[Reply]:
    """The n vectors in a response. Its usage is all booked on the first."""
    rows = sorted(document["data"], key=lambda row: row.get("index", 0))
    try:
        U = unit_rows([row["embedding"] for row in rows], n)
    except ValueError as error:
        raise Failure(0, str(error)) from None
    replies = [Reply(json.dumps(u), False, 0, 0, 0) for u in U.tolist()]
    usage = read_usage(document)
    replies[0] = replies[0]._replace(input_tokens=usage.input_tokens, cost=usage.cost)
    return replies


def _truncated(vectors: dict[str, Any]) -> set[str]:
    """The texts that share a long beginning and their vector, but not their words."""
    found = set()
    for first, second in pairwise(sorted(vectors)):
        if len(os.path.commonprefix([first, second])) <= _SHORT:
            continue
        alike = first.casefold().split() == second.casefold().split()
        if not alike and np.dot(vectors[first], vectors[second]) > _SAME:
            found |= {first, second}
    return found


def _two_pieces(text: str) -> list[str]:
    """Cut at a power of two, so that texts which begin alike share their first piece."""
    middle = 2 ** ((len(text) - 1).bit_length() - 1)
    return [text[:middle], text[middle:]]
