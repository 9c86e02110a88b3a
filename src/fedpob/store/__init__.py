"""Keep every reply that was paid for, count what a run spends, and enforce its cap on calls.

Read `Store` first. `_database.py` opens its SQLite file.
"""

import hashlib
import json
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from fedpob._base.checks import check_integer
from fedpob.metrics._replies import strip_thinking
from fedpob.store import _database

FORMAT = _database.FORMAT  # of the SQLite file; see docs/endpoints.md


class Stopped(RuntimeError):
    """The run cannot go on now. Its replies are stored, so running it again resumes."""


class Reply(NamedTuple):
    text: str
    cut: bool = False  # by the cap on tokens
    input_tokens: int | None = None  # None is unknown, not zero
    output_tokens: int | None = None
    cost: float | None = None
    refusal: str = ""  # why the provider will not answer this request; the text is then empty


class _Bill(TypedDict):
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    cost_at_least: NotRequired[float]  # of the replies that have a price, if only some do


class Total(_Bill):
    """All the replies that a run met, whenever they were bought."""

    replies: int
    empty: int
    cut: int
    refused: int


class Usage(_Bill):
    """What a run spent."""

    calls: int
    cache_hits: int
    total: Total


def request(source: str, model: str, text: str, sample: int = 0, **settings: Any) -> str:
    """Everything that decides a reply, as canonical JSON."""
    fields = {"source": source, "model": model, "text": text, "sample": sample, **settings}
    return json.dumps(fields, sort_keys=True)


def _refused(request: str) -> str:
    """A refusal has a key of its own, so that no reader of the file takes it for a reply."""
    return f'{{"refused": {request}}}'


def _key(request: str) -> str:
    return hashlib.sha256(request.encode()).hexdigest()


class Store:
    """Replies by request, in a SQLite file that threads and processes may share, or in memory.

    `max_calls` caps the calls made through this object, retries included. With `retry_empty`,
    the refusals and empty replies of earlier runs count as missing, so they are bought again.
    Set `on_charge` to be told the number of calls just before they are made.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        max_calls: int | None = None,
        *,
        retry_empty: bool = False,
    ) -> None:
        self.path = None if path is None else Path(path).resolve()
        self.max_calls = None if max_calls is None else check_integer("max_calls", max_calls, 0)
        self.on_charge: Callable[[int], None] = lambda calls: None
        self._retry_empty = retry_empty
        self._calls = 0
        self._bought: list[Reply] = []
        self._seen: dict[str, Reply] = {}  # by key; of each text, only its first character
        self._lock = threading.RLock()
        self._db = _database.connect(self.path)
        self._claims = open(f"{self.path}.lock", "ab") if self.path else None  # noqa: SIM115

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._db.close()
            if self._claims:
                self._claims.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._lock, self._db:
                yield
        except sqlite3.Error as error:
            kind = RuntimeError if _database.is_damage(error) else Stopped
            raise kind(f"{self.path}: {_database.advice(error)}") from None

    def get(self, request: str) -> Reply | None:
        with self._transaction():
            reply = self._read(request)
            if reply is None or self._is_stale(request, reply):
                return None
            self._seen[_key(request)] = _brief(reply)
        return reply

    def _read(self, request: str) -> Reply | None:
        reply = self._row(request)
        if reply is not None:
            return reply
        refusal = self._row(_refused(request))
        if refusal is not None:
            return refusal._replace(text="", refusal=refusal.text)
        return None

    def _row(self, request: str) -> Reply | None:
        row = self._db.execute("SELECT * FROM replies WHERE key = ?", [_key(request)]).fetchone()
        if row is None:
            return None
        _, asked, text, cut, *bill = row
        if asked != request or not isinstance(text, str):
            raise _database.Damaged("a row is garbled")
        return Reply(text, bool(cut), *bill)

    def _is_stale(self, request: str, reply: Reply) -> bool:
        if not self._retry_empty or reply.cut:  # a cut reply would only be cut again
            return False
        return not strip_thinking(reply.text) and _key(request) not in self._seen

    def put(self, replies: Mapping[str, Reply]) -> None:
        """Keep new replies, all or none. A request's first reply stands, but for `retry_empty`."""
        with self._lock:
            with self._transaction():
                self._db.execute("BEGIN IMMEDIATE")
                for request, reply in replies.items():
                    self._write(request, reply)
            for request, reply in replies.items():
                self._bought.append(_brief(reply))
                self._seen[_key(request)] = _brief(reply)

    def _write(self, request: str, reply: Reply) -> None:
        old = self._read(request)
        if old is not None:
            if not self._is_stale(request, old):
                return
            keys = [_key(request), _key(_refused(request))]
            self._db.execute("DELETE FROM replies WHERE key IN (?, ?)", keys)
        if reply.refusal:
            request = _refused(request)
        text = reply.refusal or reply.text
        text = text.encode(errors="replace").decode()  # JSON allows half a character
        bill = (reply.input_tokens, reply.output_tokens, reply.cost)
        row = (_key(request), request, text, reply.cut, *bill)
        self._db.execute("INSERT INTO replies VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        if self._row(request) is None:
            raise _database.Damaged("its index is garbled")

    @contextmanager
    def claim(self, requests: Sequence[str]) -> Iterator[None]:
        """Wait while another process buys one of these. Its claim dies with it, even if killed."""
        if sys.platform == "win32" or not self._claims:
            yield
            return
        import fcntl

        offsets = sorted({int(_key(r)[:12], 16) for r in requests})  # in one order: no deadlock
        try:
            for offset in offsets:
                while True:
                    try:
                        fcntl.lockf(self._claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
                        break
                    except (BlockingIOError, PermissionError):
                        time.sleep(0.02)
            yield
        finally:
            for offset in offsets:
                fcntl.lockf(self._claims, fcntl.LOCK_UN, 1, offset)

    def charge(self, calls: int = 1) -> None:
        """Count calls that are about to be made, or refuse them."""
        with self._lock:
            if self.max_calls is not None and self._calls + calls > self.max_calls:
                message = f"made {self._calls} calls of at most {self.max_calls}"
                if calls > 1:
                    message += f", which leaves no room for a batch of {calls}"
                raise Stopped(message)
            self.on_charge(calls)
            self._calls += calls

    def usage(self) -> Usage:
        """What this object has spent and, under "total", what all the replies it met ever cost."""
        with self._lock:
            seen = list(self._seen.values())
            total: Total = {
                "replies": len(seen),
                "empty": sum(not reply.text and not reply.refusal for reply in seen),
                "cut": sum(reply.cut for reply in seen),
                "refused": sum(bool(reply.refusal) for reply in seen),
                **_bill(seen),
            }
            return {
                "calls": self._calls,
                "cache_hits": len(seen) - len(self._bought),
                **_bill(self._bought),
                "total": total,
            }


def _brief(reply: Reply) -> Reply:
    """What the counts need of a reply. One that is all reasoning is empty."""
    return reply._replace(text=strip_thinking(reply.text)[:1], refusal=reply.refusal[:1])


def _bill(replies: Sequence[Reply]) -> _Bill:
    """Tokens and cost. A refusal that states no usage is a failed call, which has none."""
    billed = [reply for reply in replies if not reply.refusal or reply.input_tokens is not None]
    bill: _Bill = {
        "input_tokens": _sum([reply.input_tokens for reply in billed]),
        "output_tokens": _sum([reply.output_tokens for reply in billed]),
        "cost": _sum([reply.cost for reply in billed]),
    }
    priced = [reply.cost for reply in billed if reply.cost]
    if bill["cost"] is None and priced:
        bill["cost_at_least"] = _sum(priced)
    return bill


def _sum(parts: list[Any]) -> Any:
    """A sum is unknown unless every part is known."""
    return None if None in parts else round(sum(parts), 10)
