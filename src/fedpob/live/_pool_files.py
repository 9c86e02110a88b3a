"""Save a written pool, and keep notes on the files of an output folder, so that none is lost."""

import hashlib
import json
import logging
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from fedpob._base.writing import all_or_none, naming_a_file_in_use, write_csv, write_text

_FORMAT = 1  # of a note
_log = logging.getLogger("fedpob")


def save_pool(out: Path, prompts: Sequence[str]) -> Path:
    """Write pool.csv, or if that holds somebody's work, pool-2.csv and so on. Returns the file."""
    with locked(out), tempfile.TemporaryDirectory(prefix=".", dir=out) as folder:
        draft = Path(folder) / "pool.csv"
        write_csv(draft, ["prompt"], [[prompt] for prompt in prompts])
        new = digest(draft)
        target = next(path for path in numbered(out, "pool", ".csv") if _may_replace(path, new))
        if digest(target) != new:
            with all_or_none(target):
                write_text(target, draft.read_bytes().decode())
                set_aside(target.with_suffix(".npy"))
        write_note(target, {"written": new})
    return target


def _may_replace(path: Path, new: str | None) -> bool:
    if digest(path) in (None, new, read_note(path).get("written")):
        return True
    _log.warning("kept %s, which was edited or is not a pool that we wrote", path)
    return False


def digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def set_aside(embeddings: Path) -> None:
    """Move embeddings to where no reader takes them for those of the file beside them."""
    if embeddings.exists():
        _log.warning("moved the earlier %s to %s", embeddings, move_aside(embeddings, "old").name)


def move_aside(path: Path, word: str) -> Path:
    """Rename a file to STEM-WORD, or the next free name after that."""
    names = numbered(path.parent, f"{path.stem}-{word}", path.suffix)
    aside = next(name for name in names if not name.exists())
    with naming_a_file_in_use(path):
        return path.rename(aside)


def numbered(folder: Path, stem: str, suffix: str) -> Iterator[Path]:
    """STEM, STEM-2, STEM-3 and so on."""
    yield folder / f"{stem}{suffix}"
    for number in count(2):
        yield folder / f"{stem}-{number}{suffix}"


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """One process at a time. SQLite's lock works on every system, and dies with its process."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(out / ".fedpob.lock", timeout=600)) as lock:
            lock.execute("BEGIN EXCLUSIVE")
            yield
    except sqlite3.Error as error:
        raise OSError(f"cannot lock {out} for writing: {error}") from None


def note_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")


def write_note(path: Path, facts: Mapping[str, Any]) -> None:
    """Keep facts about a file in a hidden file beside it."""
    write_text(note_of(path), json.dumps({"format": _FORMAT, **facts}) + "\n")


def read_note(path: Path) -> dict[str, Any]:
    """The facts about a file; none if its note is missing, damaged or of another format."""
    try:
        note = json.loads(note_of(path).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    if not isinstance(note, dict) or note.get("format") != _FORMAT:
        return {}
    return note
