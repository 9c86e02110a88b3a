"""The small JSON files in which a folder of results remembers earlier runs."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from fedpob._base.writing import write_text

FORMAT = 1  # see docs/optimize.md
RECORD_FILE = "optimize.json"
SPLITS_FILE = "splits.json"
WRITTEN_FILE = "written.json"
STEPS_FILE = "steps.json"
_Entry = TypeVar("_Entry")


def read_kept(path: Path, entry: Callable[..., _Entry]) -> list[_Entry]:
    """`entry(**fields)` for each entry of the file, if there is one."""
    if not path.exists():
        return []
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise ValueError
        return [entry(**fields) for fields in document["entries"]]
    except (ValueError, LookupError, TypeError):
        raise ValueError(
            f"{path} is damaged, or not in this program's format {FORMAT}: "
            "move it away to start afresh, or choose another --out"
        ) from None


def write_kept(path: Path, entries: Sequence[Mapping[str, object]]) -> None:
    write_text(path, json.dumps({"format": FORMAT, "entries": entries}) + "\n")


def digest(value: object) -> str:
    """A short name for a value, by which an entry knows it again."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
