"""Open the reply store's SQLite file without harming it, and say what is wrong with one."""

import os
import sqlite3
import time
from pathlib import Path

FORMAT = 1
PATIENCE = 20  # seconds to wait for another process's write, which takes milliseconds
_APPLICATION = int.from_bytes(b"FPOB")
_SCHEMA = """CREATE TABLE replies (
    key TEXT PRIMARY KEY, request TEXT NOT NULL, reply TEXT NOT NULL, cut INTEGER NOT NULL,
    input_tokens INTEGER, output_tokens INTEGER, cost REAL)"""
_LAST_FORMAT = 99  # a higher number is damage
_SMALLEST_PAGE = 512  # bytes

_START_AGAIN = "restore a copy, or move it aside and pay for its replies again"
_READ_ONLY = "make it and its folder writable, or copy it and give the copy as --store"
_ADVICE = {
    sqlite3.SQLITE_NOTADB: (
        "it is another kind of file, or its start was overwritten: choose another --store, or"
        f" {_START_AGAIN}"
    ),
    sqlite3.SQLITE_BUSY: "another program holds it locked: close that program",
    sqlite3.SQLITE_FULL: "the disk is full: free some space",
    sqlite3.SQLITE_IOERR: "the disk is full or failing: free some space, or move it to another",
    sqlite3.SQLITE_READONLY: f"it is read-only: {_READ_ONLY}",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened: check its folder's permissions and free space",
}


class Damaged(sqlite3.DatabaseError):
    """Damage that SQLite itself does not notice."""


class _Unusable(sqlite3.DatabaseError):
    """A sound file that we must not use. The message holds the advice."""


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF  # the high bits only add detail


def is_damage(error: sqlite3.Error) -> bool:
    """Whether running the same command again is bound to meet this error again."""
    if isinstance(error, Damaged | sqlite3.IntegrityError) or "decode to UTF-8" in str(error):
        return True
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def advice(error: sqlite3.Error) -> str:
    if _code(error) in _ADVICE:
        return _ADVICE[_code(error)]
    if is_damage(error):
        cause = ascii(str(error)[:50])[1:-1]
        return f"it is damaged ({cause}), so running again will not help: {_START_AGAIN}"
    return str(error)


def connect(path: Path | None) -> sqlite3.Connection:
    """The store at this path, made if there is none; or a new one in memory."""
    db = None
    try:
        if path:
            _check_file(path)
        db = sqlite3.connect(path or ":memory:", PATIENCE, check_same_thread=False)
        _prepare(db, path)
        _use_write_ahead_log(db)
    except sqlite3.Error as error:
        if db:
            db.close()
        raise ValueError(f"{path} cannot be used as a reply store: {advice(error)}") from None
    return db


def _check_file(path: Path) -> None:
    """Look without opening it: closing a file would drop this process's locks on it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        raise _Unusable("it is a folder: give the name of a file")
    # Otherwise SQLite would leave read-only files beside it, which outlast the remedy.
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise _Unusable(_ADVICE[sqlite3.SQLITE_READONLY])
    if path.exists() and 0 < path.stat().st_size < _SMALLEST_PAGE:  # SQLite may take it for empty
        raise _Unusable(
            "it is another kind of file, or a damaged store that was cut short: choose another"
            f" --store, or {_START_AGAIN}"
        )


def _prepare(db: sqlite3.Connection, path: Path | None) -> None:
    """Check that the file is ours and can be written, before any call is paid for."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        application = db.execute("PRAGMA application_id").fetchone()[0]
        version = db.execute("PRAGMA user_version").fetchone()[0]
        page = db.execute("PRAGMA page_size").fetchone()[0]
        if not (application or version or db.execute("SELECT 1 FROM sqlite_master").fetchone()):
            db.execute(_SCHEMA)
            db.execute(f"PRAGMA application_id = {_APPLICATION}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
        elif application != _APPLICATION:
            if db.execute("SELECT 1 FROM sqlite_master WHERE sql = ?", [_SCHEMA]).fetchone():
                raise Damaged("its header is garbled")
            raise _Unusable("it is another program's database: choose another --store")
        elif FORMAT < version <= _LAST_FORMAT:
            raise _Unusable(
                f"a newer fedpob wrote it in format {version}, and this one reads format {FORMAT}:"
                " upgrade fedpob, or choose another --store"
            )
        elif version != FORMAT:
            raise Damaged("it states no format")
        elif path and path.stat().st_size % page:  # SQLite would read the lost bytes as zeros
            raise Damaged("it was cut short")
        _check_table(db)


def _check_table(db: sqlite3.Connection) -> None:
    try:
        db.execute("SELECT key, reply FROM replies LIMIT 0")
    except UnicodeDecodeError:  # SQLite's own message quotes the garbled bytes
        raise Damaged("its table is garbled") from None


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    for _ in range(100):  # this one statement fails, rather than waits, while others write
        try:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            return
        except sqlite3.OperationalError:
            time.sleep(0.05)
