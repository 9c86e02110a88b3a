"""Tell a file's format, and hand it to that format's reader."""

import re
from pathlib import Path

from fedpob import sheets
from fedpob.sheets._csv import read_delimited
from fedpob.sheets._json import Layouts, as_table, json_values
from fedpob.sheets._parquet import read_parquet
from fedpob.sheets._sheet import IsHeader, OtherFile, Sheet, check_limit
from fedpob.sheets._text import decode, read_bytes
from fedpob.sheets._xlsx import read_workbook

_ZIP = b"PK\3\4"
_PARQUET = b"PAR1\x15"
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old or locked Office file",
    b"\x93NUMPY": "a NumPy array",
    b"ARROW1\0": "Arrow",
    b"%PDF": "PDF",
    b"\x1f\x8b": "gzip",
    b"{\\rtf": "RTF",
}


def read_sheet(
    path: Path,
    is_header: IsHeader,
    layouts: Layouts,
    encoding: str | None = None,
    records: str | None = None,
) -> Sheet:
    data = read_bytes(path)
    if data.startswith(_PARQUET):
        return as_table(path, [("", read_parquet(path, data))], is_header, layouts, records)
    if data.startswith(_ZIP):
        _refuse_records(path, records)
        return read_workbook(path, data, is_header)
    for start, name in _FOREIGN.items():
        if data.startswith(start):
            raise ValueError(f"{path} is in another format ({name}); save it as CSV, JSON or xlsx")
    text = _unfenced(decode(path, data, encoding))
    if not text.strip():
        raise OtherFile(f"{path} is empty")
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        raise ValueError(f"{path} is not an xlsx workbook; if it is text, name it .csv")
    if suffix == ".parquet":
        raise ValueError(f"{path} is text, and not Parquet; is it only Git LFS's pointer to it?")
    separators = max(map(text.count, ",;\t|\n"))
    check_limit(path, separators, sheets.MAX_CELLS, "cells")  # before any cell is built
    if suffix in (".json", ".jsonl", ".ndjson") or (not suffix and text.lstrip()[0] in "[{"):
        return as_table(path, json_values(path, text), is_header, layouts, records)
    _refuse_records(path, records)
    return read_delimited(path, text, is_header)


def _refuse_records(path: Path, records: str | None) -> None:
    if records is not None:
        raise ValueError(f"--records is for .json, .jsonl and Parquet files, and not for {path}")


def _unfenced(text: str) -> str:
    """A file that was pasted from a chat, without its code fence. Its lines keep their numbers."""
    if re.match(r"\s*```\w*\n", text) and text.rstrip().endswith("\n```"):
        return re.sub(r"```\w*", "", text.rstrip().removesuffix("```"), count=1)
    return text
