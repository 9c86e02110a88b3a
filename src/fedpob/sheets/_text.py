"""From a path to bytes, and from bytes to text."""

import json
import math
import re
from pathlib import Path

from charset_normalizer import from_bytes

from fedpob import sheets
from fedpob.sheets._sheet import check_limit, notice

_WINDOWS = "cp1252"


def read_text(path: str | Path) -> str:
    """A text file as people save it, with "\\n" for every line end."""
    return decode(Path(path), read_bytes(Path(path)))


def read_bytes(path: Path) -> bytes:
    try:
        check_limit(path, path.stat().st_size, sheets.MAX_BYTES, "bytes")
        with path.open("rb") as file:
            data = file.read(sheets.MAX_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    check_limit(path, len(data), sheets.MAX_BYTES, "bytes")
    return data


def decode(path: Path, data: bytes) -> str:
    # Left to rank them, the library reads a short UTF-8 file with "€5" as Windows-1252.
    encodings = [json.detect_encoding(data).removesuffix("-sig"), _WINDOWS]
    matches = from_bytes(
        data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding == _WINDOWS, default=None)
    if match is None or (match.encoding == _WINDOWS and not _is_western(data)):
        raise ValueError(f"{_where(path, data)}: this is not UTF-8 text; save it as UTF-8 or xlsx")
    if match.encoding == _WINDOWS:
        notice(f"{_where(path, data)}: not UTF-8, so read as Windows-1252")
    return str(match).replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def _is_western(data: bytes) -> bool:
    """Nearly any bytes decode as Windows-1252. Real text has no run of accents, and no UTF-8."""
    return data.decode("utf-8", "ignore").isascii() and not re.search(rb"[\x80-\xff]{4}|\0", data)


def _where(path: Path, data: bytes) -> str:
    """The first line that is not UTF-8."""
    before = data.decode("utf-8", "replace").partition("\ufffd")[0]
    line = len(re.findall("\r\n?|\n", before)) + 1
    return f"{path}, line {line}"
