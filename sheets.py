"""Files as people save them, read into named columns of text; and safe writing.

This module knows formats (CSV, JSON, xlsx, encodings). `tasks.py` knows what the columns mean.
"""

import csv
import io
import json
import logging
import os
import re
import secrets
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

MAX_BYTES = 50_000_000  # of a file, and of a workbook once unpacked
MAX_ROWS = 200_000
MAX_CELLS = 5_000_000
_TOP = 20  # the header is among this many first rows
_GUARDED = re.compile(r"'*(?:\s*[=+@-]|[\t\r])")  # starts a formula, after any apostrophes

_Row = tuple[str, list[Any]]  # its place ("line 3"), and its cells
_IsHeader = Callable[[list[str]], bool]
_notice = logging.getLogger("fedpob").warning


class _OtherFile(ValueError):
    """The file is not of the kind asked for, as opposed to a broken one of that kind."""


class _Shown(str):
    """A workbook's number as its cell shows it, with the unrounded value."""

    value: float


@dataclass
class _Sheet:
    path: Path
    columns: list[str]  # empty if no header was found; `rows` then has every row
    rows: list[_Row]

    def error(self, row: _Row, cause: str) -> ValueError:
        return ValueError(f"{self.path}, {row[0]}: {cause}")

    def text(self, row: _Row, value: Any) -> str:
        """A cell as trimmed text, with one spelling for line ends and accents."""
        if isinstance(value, ValueError):  # a bad workbook cell matters only if it is used
            raise self.error(row, str(value))
        if isinstance(value, list | dict):
            raise self.error(row, f"expected text, not {value!r:.60}")
        text = json.dumps(value) if isinstance(value, bool) else value or ""
        if re.search("[\ud800-\udfff]", text):
            raise self.error(row, "the text has half of a Unicode character (a lone surrogate)")
        return unicodedata.normalize("NFC", re.sub("\r\n?", "\n", text)).strip().strip("\0")


# ---- Reading -----------------------------------------------------------------------------------


def _limit(path: Path, count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"{path} has more than {most:,} {what}, which is the limit")


def _bytes(path: Path) -> bytes:
    try:
        _limit(path, path.stat().st_size, MAX_BYTES, "bytes")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    _limit(path, len(data), MAX_BYTES, "bytes")
    return data


def _decode(path: Path, data: bytes) -> str:
    encoding = json.detect_encoding(data)  # by byte-order mark, or the zeros of UTF-16
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Western text has no long run of accents, and no stretch that is valid UTF-8.
        text = data.decode("cp1252", "replace")
        western = encoding == "utf-8" and data.decode("utf-8", "ignore").isascii()
        where = f"{path}, line {len(data[: error.start + 1].splitlines())}"
        if not western or re.search(r"[^\0-\x7f]{4}|[\0\ufffd]", text):
            raise ValueError(f"{where}: this is not UTF-8 text; save it as UTF-8 or xlsx") from None
        _notice(f"{where}: not UTF-8, so read as Windows-1252")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    if re.match(r"\s*```\w*\n", text) and text.rstrip().endswith("\n```"):  # pasted from a chat
        return re.sub(r"```\w*", "", text.rstrip()[:-3], count=1)
    return text


def _read(path: Path, is_header: _IsHeader, unwrap: Callable[[Any], Any]) -> _Sheet:
    """Read any format. `unwrap` turns a JSON document of a known layout into plain records."""
    data, suffix = _bytes(path), path.suffix.lower()
    if data.startswith(b"PK\3\4"):
        return _workbook(path, data, is_header)
    if data.startswith(
        (b"\xd0\xcf\x11\xe0", b"\x93NUMPY", b"PAR1", b"%PDF", b"\x1f\x8b", b"{\\rtf")
    ):
        raise ValueError(f"{path} is in another format, or locked; save it as CSV, JSON or xlsx")
    text = _decode(path, data)
    if not text.strip():
        raise _OtherFile(f"{path} is empty")
    if suffix == ".xlsx":
        _notice(f"{path} is not a workbook, so read as text")
    if suffix in (".json", ".jsonl", ".ndjson") or (not suffix and text.lstrip()[0] in "[{"):
        return _json(path, text, is_header, unwrap)
    return _delimited(path, text, is_header)


def _filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def _names(cells: list[Any]) -> list[str]:
    return [cell.strip() if isinstance(cell, str) else "" for cell in cells]


def _gather(path: Path, rows: Iterable[_Row]) -> list[_Row]:
    """The rows that are not blank, within the limits."""
    kept, cells = [], 0
    for row in rows:
        if any(map(_filled, row[1])):
            kept.append(row)
        cells += len(row[1]) or 1
        _limit(path, len(kept) - 1, MAX_ROWS, "rows")  # the header is free
        _limit(path, cells, MAX_CELLS, "cells")
    return kept


def _headed(path: Path, rows: list[_Row], is_header: _IsHeader, ragged: bool = False) -> _Sheet:
    """Find the header, and fit the rows below it to its width."""
    top = next((i for i, row in enumerate(rows[:_TOP]) if is_header(_names(row[1]))), None)
    if top is None:
        return _Sheet(path, [], rows)
    if top:
        _notice(f"{path}: the header is on {rows[top][0]}; passed over the text above it")
    sheet = _Sheet(path, _names(rows[top][1]), [])
    width = len(sheet.columns)
    _limit(path, width * len(rows), MAX_CELLS, "cells")
    for row in rows[top + 1 :]:
        place, cells = row
        if not ragged and any(map(_filled, cells[width:])):
            cause = f"{len(cells)} cells under {width} headings; quote text that has a separator"
            raise sheet.error(row, cause)
        if _names(cells) != sheet.columns or width == 1:  # joined files repeat their header
            sheet.rows.append((place, cells[:width] + [None] * (width - len(cells))))
    return sheet


def _split(path: Path, text: str, separator: str, **dialect: Any) -> Iterator[_Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            # Undo write_csv's apostrophe.
            yield f"line {line}", [c[c[:1] == "'" and bool(_GUARDED.match(c)) :] for c in cells]
            line = reader.line_num + 1
    except csv.Error:
        cause = 'a quote is not closed at the end of its cell; inside quotes, write " as ""'
        raise ValueError(f"{path}, line {line}: {cause}") from None


def _delimited(path: Path, text: str, is_header: _IsHeader) -> _Sheet:
    separators, suffix = ",;\t|", path.suffix.lower()
    if hint := re.match(r'"?sep=([^\n" ])"?[,;\t]*(?=\n)', text, re.I):
        separators, text = hint[1], text[hint.end() :]
    plain = suffix not in (".csv", ".tsv") and not hint  # a header must then come first
    headers = []
    for separator in separators:
        rows = (row for row in islice(_split(path, text, separator), 1000) if "".join(row[1]))
        found = (c for _, c in islice(rows, 1 if plain else _TOP) if is_header(_names(c)))
        headers.append((len(next(found, [])), separator))
    width, separator = max(headers, key=lambda header: header[0])
    if width == 0 and plain:
        lines = ((f"line {n}", [line]) for n, line in enumerate(io.StringIO(text), 1))
        return _Sheet(path, [], _gather(path, lines))
    if width == 0:  # the columns of a file without a header; a list of sentences has one
        tops = {s: [c for _, c in islice(_split(path, text, s), _TOP) if c] for s in separators}
        even = [s for s, top in tops.items() if top and min(map(len, top)) > 1]
        return _Sheet(path, [], _gather(path, _cells(path, text, even[0] if even else "\x1f")))
    # One column has no separator, so its commas are text.
    return _headed(path, _cells(path, text, separator if width > 1 else "\x1f"), is_header)


def _cells(path: Path, text: str, separator: str) -> list[_Row]:
    try:
        return _gather(path, _split(path, text, separator, strict=True))
    except ValueError as error:
        # Tabs and single columns are often written without quoting: "Hi," she said.
        if separator not in "\t\x1f" or "quote" not in str(error):
            raise
        rows = _gather(path, _split(path, text, separator, quoting=csv.QUOTE_NONE))
        if any(c.startswith('"') and c.count('"') % 2 for _, cells in rows for c in cells):
            raise
        return rows


def _json(path: Path, text: str, is_header: _IsHeader, unwrap: Callable[[Any], Any]) -> _Sheet:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for key, value in pairs:
            if record.setdefault(key, value) != value:
                raise json.JSONDecodeError(f"the key {key!r:.60} has two values", text, at)
        return record

    # Numbers stay as written, so 1.50 keeps its zero.
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=unique, strict=False
    )
    items: list[tuple[str, Any]] = []
    line, at, end, start = 1, 0, 0, re.compile(r"\S")
    try:
        while found := start.search(text, end):  # JSON is JSON Lines with a single value
            line, at = line + text.count("\n", at, found.start()), found.start()
            value, end = decoder.raw_decode(text, at)
            items.append((f"line {line}", value))
            _limit(path, len(items), MAX_ROWS, "rows")
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError(f"{path}, line {line}: the JSON is nested too deeply") from None
    if len(items) == 1:
        values = _records(unwrap(items[0][1]), is_header)
        _limit(path, len(values), MAX_ROWS, "rows")
        items = [(f"record {n}", value) for n, value in enumerate(values, 1)]
    if not any(isinstance(value, dict) for _, value in items):
        rows = ((place, v if isinstance(v, list) else [v]) for place, v in items)
        return _headed(path, _gather(path, rows), lambda names: len(names) > 1 and is_header(names))
    for place, value in items:
        if not isinstance(value, dict):
            raise ValueError(f"{path}, {place}: expected an object, not {value!r:.60}")
    keys = list(dict.fromkeys(key for _, record in items for key in record))
    if not is_header(_names(keys)):
        return _Sheet(path, [], [("keys", keys)] * (len(keys) > 1) or [("keys", [*keys, "..."])])
    _limit(path, len(keys) * len(items), MAX_CELLS, "cells")
    rows = ((place, [record.get(key) for key in keys]) for place, record in items)
    return _Sheet(path, _names(keys), _gather(path, rows))


def _records(doc: Any, is_header: _IsHeader) -> list[Any]:
    """The rows of a JSON document: a list, a list under a key, keyed records, or columns."""
    if not isinstance(doc, dict):
        return doc if isinstance(doc, list) else [doc]
    nested = {key: value for key, value in doc.items() if isinstance(value, list | dict)}
    first = [next(iter(v), None) for v in nested.values() if isinstance(v, list)]
    if is_header(_names(list(doc))) and not any(isinstance(v, dict) for v in first):
        if not is_header(_names(list(nested))):
            return [doc]
        columns = {k: dict(enumerate(v)) if isinstance(v, list) else v for k, v in nested.items()}
        index = dict.fromkeys(i for column in columns.values() for i in column)
        return [{k: c.get(i) for k, c in columns.items()} for i in islice(index, MAX_ROWS + 1)]
    if isinstance(doc.get("columns"), list) and isinstance(doc.get("data"), list):
        return [doc["columns"], *doc["data"]]
    for key in ("examples", "prompts", "data", "rows", *(nested if len(nested) == 1 else ())):
        if key in nested and not key.isdigit():
            return _records(nested[key], is_header)
    return list(doc.values()) if len(nested) == len(doc) else [doc]


def _workbook(path: Path, data: bytes, is_header: _IsHeader) -> _Sheet:
    from openpyxl import load_workbook

    def cells(page: Any, written: Any) -> Iterator[_Row]:
        page.reset_dimensions()  # the stated size is often wrong
        written.reset_dimensions()
        for n, (row, sources) in enumerate(zip(page.rows, written.rows, strict=True), 1):
            yield f"row {n}", [_shown(*pair) for pair in zip(row, sources, strict=True)]

    try:
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
        _limit(path, size, MAX_BYTES, "bytes once unpacked")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            saved, formulas = (
                load_workbook(io.BytesIO(data), read_only=True, data_only=values).worksheets
                for values in (True, False)
            )
            pages = {
                page.title: _gather(path, cells(page, written))
                for page, written in zip(saved, formulas, strict=True)
                if page.sheet_state == "visible"
            }
    except Exception as error:  # a damaged workbook can raise nearly anything
        if str(error).startswith(str(path)):
            raise
        raise ValueError(f"{path} is not a readable xlsx workbook ({error!r:.80})") from None
    fits = [t for t, rows in pages.items() if any(is_header(_names(r[1])) for r in rows[:_TOP])]
    titles = fits or [title for title, rows in pages.items() if rows]
    if not titles:
        raise _OtherFile(f"{path} is empty")
    if len(titles) > 1:
        _notice(f"{path}: read the sheet {titles[0]!r}, and passed over {titles[1:]}")
    return _headed(path, pages[titles[0]], is_header, ragged=True)


def _shown(cell: Any, source: Any) -> str | ValueError | None:
    """A workbook cell as text: 7 formatted as 000 is 007, and 1.5 as 0.00 is 1.50."""
    value = cell.value
    if cell.data_type == "e":
        return ValueError(f"cell {cell.coordinate} holds the error {value}")
    if value is None:
        if source.data_type == "f" and cell.data_type == "n":
            cause = "is a formula with no saved value; save it from a spreadsheet, or make it text"
            return ValueError(f"cell {source.coordinate} {cause}")
        return None
    if isinstance(value, str):
        return re.sub("_x(00[01][0-9A-F])_", lambda m: chr(int(m[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return str(value).removesuffix(" 00:00:00")  # a date or a time
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    if form := re.fullmatch(r"(#,##)?(0+)(?:\.(0+))?(%?)", cell.number_format):
        comma, whole, decimals, percent = (len(part or "") for part in form.groups())
        width = (value < 0) + whole + decimals + bool(decimals)
        text = format(value, f"0{width}{',' * bool(comma)}.{decimals}{'%' if percent else 'f'}")
    shown = _Shown(text)
    shown.value = value
    return shown


# ---- Writing -----------------------------------------------------------------------------------


def write_text(path: str | Path, text: str) -> None:
    """Write UTF-8 text, making folders as needed. The file changes at once or not at all."""
    path = Path(path)
    data = text.encode("utf-8", "backslashreplace")
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(data)
        return
    path = path.resolve()  # write through a link
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a CSV file in which no text is a formula. Our readers take the guard off again."""

    def guard(cell: Any) -> Any:
        risky = isinstance(cell, str) and _GUARDED.match(cell)
        return f"'{cell}" if risky and not re.fullmatch(r"-\d+(\.\d+)?", cell) else cell

    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(guard, row) for row in [header, *rows])
    text = out.getvalue()
    write_text(path, text if text.isascii() else "\ufeff" + text)  # Excel needs the mark


def printable(text: str) -> str:
    """Text safe for a terminal: control codes, but for newline and tab, are spelled out."""
    codes = "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(codes, lambda match: ascii(match[0])[1:-1], text)
