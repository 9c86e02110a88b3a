"""From a path to bytes, and from bytes to text."""

import json
import math
import re
from pathlib import Path

from charset_normalizer import from_bytes

from fedpob import sheets
from fedpob.sheets._sheet import check_limit, notice

_WINDOWS = "cp1252"
_IN_NO_WORD = "ƒ¤¦¨¬¯¸".encode(_WINDOWS)
_NAME_IT = (
    "--encoding gbk reads Chinese, and likewise big5, cp932 (Japanese), cp949 (Korean) "
    "or cp1251 (Russian)"
)


def read_text(path: str | Path, *, encoding: str | None = None) -> str:
    """A text file as people save it, with "\\n" for every line end."""
    return decode(Path(path), read_bytes(Path(path)), encoding)


def read_bytes(path: Path) -> bytes:
    try:
        check_limit(path, path.stat().st_size, sheets.MAX_BYTES, "bytes")
        with path.open("rb") as file:
            data = file.read(sheets.MAX_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    check_limit(path, len(data), sheets.MAX_BYTES, "bytes")
    return data


def decode(path: Path, data: bytes, encoding: str | None = None) -> str:
    text = _as_usual(path, data) if encoding is None else _as_told(path, data, encoding)
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def _as_told(path: Path, data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"there is no encoding {encoding!r}; {_NAME_IT}") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(f"{path}, line {line}: this is not --encoding {encoding}") from None


def _as_usual(path: Path, data: bytes) -> str:
    # Left to rank them, the library reads a short UTF-8 file with "€5" as Windows-1252.
    encodings = [json.detect_encoding(data).removesuffix("-sig"), _WINDOWS]
    matches = from_bytes(
        data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding == _WINDOWS, default=None)
    if match is None or (match.encoding == _WINDOWS and not _is_western(data)):
        advice = f"save it as UTF-8 or xlsx, or name its encoding: {_NAME_IT}"
        raise ValueError(f"{_where(path, data)}: this is not UTF-8 text; {advice}")
    text = str(match)
    if match.encoding == _WINDOWS:
        word = next(word for word in re.split('[ ,;"\t\r\n]', text) if not word.isascii())
        notice(
            f"{_where(path, data)}: not UTF-8, so read as Windows-1252, which gives "
            f"{word[:40]!r}; if that is wrong, give --encoding"
        )
    return text


def _is_western(data: bytes) -> bool:
    """Nearly any bytes decode as Windows-1252. In real text, accents stand among plain letters."""
    if not data.decode("utf-8", "ignore").isascii() or re.search(rb"[\x80-\xff]{4}|\0", data):
        return False
    words = [word for word in re.findall(rb"[A-Za-z\x80-\xff]+", data) if not word.isascii()]
    return 2 * sum(map(_is_foreign, words)) < len(words)


def _is_foreign(word: bytes) -> bool:
    has_no_plain_letter = min(word) > 0x7F and len(set(word)) > 1
    return has_no_plain_letter or any(sign in word for sign in _IN_NO_WORD)


def _where(path: Path, data: bytes) -> str:
    """The first line that is not UTF-8."""
    before = data.decode("utf-8", "replace").partition("\ufffd")[0]
    line = len(re.findall("\r\n?|\n", before)) + 1
    return f"{path}, line {line}"
