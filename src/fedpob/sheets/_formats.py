"""Tell a file's format, and hand it to that format's reader."""

import re
from pathlib import Path

from fedpob import sheets
from fedpob.sheets._csv import read_delimited
from fedpob.sheets._json import Layouts, read_json
from fedpob.sheets._sheet import IsHeader, OtherFile, Sheet, check_limit
from fedpob.sheets._text import decode, read_bytes
from fedpob.sheets._xlsx import read_workbook

_ZIP = b"PK\3\4"
_FOREIGN = (b"\xd0\xcf\x11\xe0", b"\x93NUMPY", b"PAR1\x15", b"%PDF", b"\x1f\x8b", b"{\\rtf")


def read_sheet(path: Path, is_header: IsHeader, layouts: Layouts) -> Sheet:
    data = read_bytes(path)
    if data.startswith(_ZIP):
        return read_workbook(path, data, is_header)
    if data.startswith(_FOREIGN):
        raise ValueError(f"{path} is in another format, or locked; save it as CSV, JSON or xlsx")
    text = _unfenced(decode(path, data))
    if not text.strip():
        raise OtherFile(f"{path} is empty")
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        raise ValueError(f"{path} is not an xlsx workbook; if it is text, name it .csv")
    separators = max(map(text.count, ",;\t|\n"))
    check_limit(path, separators, sheets.MAX_CELLS, "cells")  # before any cell is built
    if suffix in (".json", ".jsonl", ".ndjson") or (not suffix and text.lstrip()[0] in "[{"):
        return read_json(path, text, is_header, layouts)
    return read_delimited(path, text, is_header)


def _unfenced(text: str) -> str:
    """A file that was pasted from a chat, without its code fence. Its lines keep their numbers."""
    if re.match(r"\s*```\w*\n", text) and text.rstrip().endswith("\n```"):
        return re.sub(r"```\w*", "", text.rstrip().removesuffix("```"), count=1)
    return text
