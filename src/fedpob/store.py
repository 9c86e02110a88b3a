"""Keep every reply that was paid for, count what a run spends, and enforce its cap on calls."""

import hashlib
import json
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fedpob._checks import check_integer

FORMAT = 1  # of the SQLite file; see docs/optimize.md
_APPLICATION = int.from_bytes(b"FPOB")
_SCHEMA = """CREATE TABLE replies (
    key TEXT PRIMARY KEY, request TEXT NOT NULL, reply TEXT NOT NULL, cut INTEGER NOT NULL,
    input_tokens INTEGER, output_tokens INTEGER, cost REAL)"""


class Stopped(RuntimeError):
    """The run cannot go on now. Its replies are stored, so running it again resumes."""


class Reply(NamedTuple):
    text: str
    cut: bool = False  # by the cap on tokens
    input_tokens: int | None = None  # None is unknown, not zero
    output_tokens: int | None = None
    cost: float | None = None


def request(source: str, model: str, text: str, sample: int = 0, **settings: Any) -> str:
    """Everything that decides a reply, as canonical JSON."""
    fields = {"source": source, "model": model, "text": text, "sample": sample, **settings}
    return json.dumps(fields, sort_keys=True)


def _key(request: str) -> str:
    return hashlib.sha256(request.encode()).hexdigest()


class Store:
    """Replies by request, in a SQLite file that threads and processes may share, or in memory.

    `max_calls` caps the calls made through this object, retries included.
    """

    def __init__(self, path: str | Path | None = None, max_calls: int | None = None) -> None:
        self.path = None if path is None else Path(path).resolve()
        self.max_calls = None if max_calls is None else check_integer("max_calls", max_calls, 0)
        self._calls, self._lock = 0, threading.RLock()
        self._bought: list[Reply] = []
        self._seen: dict[str, Reply] = {}  # by key; of each text, only its first character
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with ExitStack() as undo:
                self._db = sqlite3.connect(self.path or ":memory:", 60, check_same_thread=False)
                undo.callback(self._db.close)
                self._prepare()
                undo.pop_all()
        except sqlite3.Error as error:
            raise ValueError(f"{path}: cannot be used as a reply store ({error})") from None
        self._claims = open(f"{self.path}.lock", "ab") if self.path else None  # noqa: SIM115

    def _prepare(self) -> None:
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                db.execute(_SCHEMA)
                db.execute(f"PRAGMA application_id = {_APPLICATION}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
            found = db.execute("SELECT * FROM pragma_application_id, pragma_user_version")
            if found.fetchone() != (_APPLICATION, FORMAT):
                raise sqlite3.Error(f"it is not in this program's format {FORMAT}")
        for _ in range(100):  # this one statement fails, rather than waits, while others write
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute("PRAGMA synchronous = NORMAL")
                break
            except sqlite3.OperationalError:
                time.sleep(0.05)

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._db.close()
            if self._claims:
                self._claims.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._db as db:
                yield db
        except sqlite3.Error as error:
            raise Stopped(f"{self.path}: {error}") from None

    def get(self, request: str) -> Reply | None:
        key = _key(request)
        with self._transaction() as db:
            row = db.execute("SELECT * FROM replies WHERE key = ?", [key]).fetchone()
            reply = None if row is None else Reply(row[2], bool(row[3]), *row[4:])
            if reply is not None:
                self._seen[key] = reply._replace(text=reply.text[:1])
        return reply

    def put(self, replies: Mapping[str, Reply]) -> None:
        """Keep new replies, all or none. A request's first reply stands for ever."""
        with self._transaction() as db:
            for request, reply in replies.items():
                text = reply.text.encode(errors="replace").decode()  # JSON allows half a character
                row = (_key(request), request, text, *reply[1:])
                db.execute("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?, ?, ?, ?)", row)
                self._bought.append(reply._replace(text=text[:1]))
                self._seen[row[0]] = self._bought[-1]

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
                batch = f", which leaves no room for a batch of {calls}" * (calls > 1)
                raise Stopped(f"made {self._calls} calls of at most {self.max_calls}{batch}")
            self._calls += calls

    def usage(self) -> dict[str, Any]:
        """What this object has spent and, under "total", what all the replies it met ever cost."""
        with self._lock:
            return {
                "calls": self._calls,
                "cache_hits": len(self._seen) - len(self._bought),
                **_sums(self._bought),
                "total": {
                    "replies": len(self._seen),
                    "empty": sum(not reply.text for reply in self._seen.values()),
                    "cut": sum(reply.cut for reply in self._seen.values()),
                    **_sums(list(self._seen.values())),
                },
            }


def _sums(replies: Sequence[Reply]) -> dict[str, float | None]:
    """Tokens and cost. A sum is unknown unless every reply gave its part."""
    parts = {name: [getattr(reply, name) for reply in replies] for name in Reply._fields[2:]}
    return {name: None if None in x else round(sum(x), 10) for name, x in parts.items()}
