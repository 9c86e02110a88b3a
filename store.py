"""Keep every reply that was paid for, count what a run spends, and enforce its cap on calls."""

import hashlib
import json
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fedpob import _integer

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
        self.max_calls = None if max_calls is None else _integer("max_calls", max_calls, 0)
        self.calls, self._hits, self._lock = 0, 0, threading.RLock()
        self._bought: list[Reply] = []
        self._seen: dict[str, Reply] = {}  # by key, and without their text
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._db = sqlite3.connect(self.path or ":memory:", 60, check_same_thread=False)
            self._prepare()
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
            if row is not None and key not in self._seen:
                self._hits += 1
                self._seen[key] = Reply("", *row[3:])
        return None if row is None else Reply(row[2], bool(row[3]), *row[4:])

    def put(self, replies: Mapping[str, Reply]) -> None:
        """Keep new replies, all or none. A request's first reply stands for ever."""
        with self._transaction() as db:
            for request, reply in replies.items():
                text = reply.text.encode(errors="replace").decode()  # JSON allows half a character
                row = (_key(request), request, text, *reply[1:])
                db.execute("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?, ?, ?, ?)", row)
                self._seen[row[0]] = reply._replace(text="")
                self._bought.append(self._seen[row[0]])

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
            if self.max_calls is not None and self.calls + calls > self.max_calls:
                raise Stopped(f"reached the cap of {self.max_calls} calls")
            self.calls += calls

    def usage(self) -> dict[str, Any]:
        """What was spent through this object. A total is None unless every new reply gave it."""
        with self._lock:
            totals = {f: [getattr(r, f) for r in self._bought] for f in Reply._fields[2:]}
            return {
                "calls": self.calls,
                "cache_hits": self._hits,
                "cut_replies": sum(r.cut for r in self._seen.values()),
                **{f: None if None in parts else sum(parts) for f, parts in totals.items()},
            }
