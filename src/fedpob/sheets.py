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
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

MAX_BYTES = 50_000_000  # of a file, and of a workbook once unpacked
MAX_ROWS = 200_000
MAX_CELLS = 5_000_000
_TOP = 20  # the header is among this many first rows
_NONE = "\x1f"  # as a separator, for a file of one column
_FOREIGN = (b"\xd0\xcf\x11\xe0", b"\x93NUMPY", b"PAR1\x15", b"%PDF", b"\x1f\x8b", b"{\\rtf")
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
    keyed: bool = False  # JSON objects with the wrong keys; `rows` then has just those keys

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
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def read_text(path: str | Path) -> str:
    """A text file as people save it, with "\\n" for every line end."""
    return _decode(Path(path), _bytes(Path(path)))


def _read(path: Path, is_header: _IsHeader, unwrap: Callable[[Any], Any]) -> _Sheet:
    """Read any format. `unwrap` turns a JSON document of a known layout into plain records."""
    data, suffix = _bytes(path), path.suffix.lower()
    if data.startswith(b"PK\3\4"):
        return _workbook(path, data, is_header)
    if data.startswith(_FOREIGN):
        raise ValueError(f"{path} is in another format, or locked; save it as CSV, JSON or xlsx")
    text = _decode(path, data)
    if re.match(r"\s*```\w*\n", text) and text.rstrip().endswith("\n```"):  # pasted from a chat
        text = re.sub(r"```\w*", "", text.rstrip()[:-3], count=1)
    if not text.strip():
        raise _OtherFile(f"{path} is empty")
    if suffix == ".xlsx":
        raise ValueError(f"{path} is not an xlsx workbook; if it is text, name it .csv")
    _limit(path, max(map(text.count, ",;\t|\n")), MAX_CELLS, "cells")  # before any is built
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


def _top(rows: list[_Row], is_header: _IsHeader) -> int | None:
    """Where the header is. One that tops several columns beats a title such as "Prompts"."""

    def wide(i: int) -> bool:
        return sum(map(_filled, rows[i][1])) > 1 and all(len(c) > 1 for _, c in rows[i:_TOP])

    found = [i for i, row in enumerate(rows[:_TOP]) if is_header(_names(row[1]))]
    return max(found, key=wide, default=None)


def _headed(path: Path, rows: list[_Row], is_header: _IsHeader, ragged: bool = False) -> _Sheet:
    """Find the header, and fit the rows below it to its width."""
    top = _top(rows, is_header)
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
    separators = ",;\t|"
    if hint := re.match(r'"?sep=([^\n" ])"?[,;\t]*(?=\n)', text, re.I):
        separators, text = hint[1], text[hint.end() :]
    # The separator is the one under which a header appears.
    tops = {s: _gather(path, islice(_split(path, text, s), 5 * _TOP)) for s in separators}
    widths = {s: [len(cells) for _, cells in rows] for s, rows in tops.items()}
    found = {s: top for s, rows in tops.items() if (top := _top(rows, is_header)) is not None}
    if path.suffix.lower() not in (".csv", ".tsv") and not hint:
        # A text file is a list of lines, unless it opens with a header that the next line fits.
        heading = text.strip().partition("\n")[0].strip()[-1] not in ".:?!"
        found = {s: 0 for s in found if heading and not found[s] and len(set(widths[s][:2])) == 1}
        if max((widths[s][0] for s in found), default=1) == 1:
            lines = ((f"line {n}", [line]) for n, line in enumerate(io.StringIO(text), 1))
            rows = _gather(path, lines)
            return _headed(path, rows, is_header) if found else _Sheet(path, [], rows)
    if found:
        best = max(found, key=lambda s: widths[s][found[s]])
        single = widths[best][found[best]] == 1  # one column has no separator: its commas are text
        return _headed(path, _cells(path, text, _NONE if single else best), is_header)
    even = (s for s in separators if min(widths[s], default=0) > 1)
    try:
        return _Sheet(path, [], _cells(path, text, next(even, _NONE)))
    except ValueError as error:
        raise _OtherFile(error) from None


def _cells(path: Path, text: str, separator: str) -> list[_Row]:
    try:
        return _gather(path, _split(path, text, separator, strict=True))
    except ValueError:
        # Tabs and single columns are often written without quoting: "Hi," she said.
        if separator not in ("\t", _NONE):
            raise
        rows = _gather(path, _split(path, text, separator, quoting=csv.QUOTE_NONE))
        if any(c.startswith('"') and c.count('"') % 2 for _, cells in rows for c in cells):
            raise
        _notice(f"{path} does not quote its cells, so every quotation mark was kept as text")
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
        if len(items) == 1:
            values = _records(path, unwrap(items[0][1]), is_header)
            _limit(path, len(values), MAX_ROWS, "rows")
            items = [(f"record {n}", value) for n, value in enumerate(values, 1)]
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError(f"{path}, line {line}: the JSON is nested too deeply") from None
    if not any(isinstance(value, dict) for _, value in items):
        rows = ((place, v if isinstance(v, list) else [v]) for place, v in items)
        return _headed(path, _gather(path, rows), lambda names: len(names) > 1 and is_header(names))
    for place, value in items:
        if not isinstance(value, dict):
            raise ValueError(f"{path}, {place}: expected an object, not {value!r:.60}")
    keys = list(dict.fromkeys(key for _, record in items for key in record))
    if not is_header(_names(keys)):
        return _Sheet(path, [], [("keys", keys)], keyed=True)
    _limit(path, len(keys) * len(items), MAX_CELLS, "cells")
    return _Sheet(path, _names(keys), [(p, [r.get(key) for key in keys]) for p, r in items])


def _records(path: Path, doc: Any, is_header: _IsHeader) -> list[Any]:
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
        _limit(path, len(index) * len(columns), MAX_CELLS, "cells")
        return [{k: c.get(i) for k, c in columns.items()} for i in islice(index, MAX_ROWS + 1)]
    if isinstance(doc.get("columns"), list) and isinstance(doc.get("data"), list):
        return [doc["columns"], *doc["data"]]
    for key in ("examples", "prompts", "data", "rows", *(nested if len(nested) == 1 else ())):
        if key in nested and not key.isdigit():
            return _records(path, nested[key], is_header)
    return list(doc.values()) if len(nested) == len(doc) else [doc]


def _workbook(path: Path, data: bytes, is_header: _IsHeader) -> _Sheet:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as parts, warnings.catch_warnings(action="ignore"):
            _limit(path, sum(p.file_size for p in parts.infolist()), MAX_BYTES, "bytes unpacked")
            xml = [parts.read(name) for name in parts.namelist() if "worksheets/" in name]
            _limit(path, max(page.count(b"</row>") for page in xml) - 1, MAX_ROWS, "rows")
            pages = _pages(data, formulas=any(b"<f" in page for page in xml))
            tops = {title: _gather(path, islice(rows(), 5 * _TOP)) for title, rows in pages.items()}
            titles = [title for title, top in tops.items() if _top(top, is_header) is not None]
            titles = titles or [title for title, top in tops.items() if top]
            rows = _gather(path, pages[titles[0]]()) if titles else []
    except Exception as error:  # a damaged workbook can raise nearly anything
        if str(error).startswith(f"{path} has more than"):
            raise
        raise ValueError(f"{path} is not a readable xlsx workbook ({error!r:.80})") from None
    if not rows:
        raise _OtherFile(f"{path} is empty")
    if len(titles) > 1:
        _notice(f"{path}: read the sheet {titles[0]!r}, and passed over {titles[1:]}")
    return _headed(path, rows, is_header, ragged=True)


def _pages(data: bytes, formulas: bool) -> dict[str, Callable[[], Iterator[_Row]]]:
    """A row reader for each visible sheet. Only a second pass tells a formula from a blank."""
    from openpyxl import load_workbook

    def rows(*views: Any) -> Iterator[_Row]:
        for view in views:
            view.reset_dimensions()  # the stated size is often wrong
        for n, row in enumerate(zip(*(view.rows for view in views), strict=True), 1):
            yield f"row {n}", [_shown(*pair) for pair in zip(row[0], row[-1], strict=True)]

    passes = (True, False) if formulas else (True,)
    books = [
        load_workbook(io.BytesIO(data), read_only=True, data_only=p).worksheets for p in passes
    ]
    visible = [views for views in zip(*books, strict=True) if views[0].sheet_state == "visible"]
    return {views[0].title: partial(rows, *views) for views in visible}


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
        if not isinstance(cell, str) or re.fullmatch(r"-\d+(\.\d+)?", cell):
            return cell
        return "'" * bool(_GUARDED.match(cell)) + re.sub("\r\n?", "\n", cell)

    out = io.StringIO()
    minimal = csv.writer(out, lineterminator="\n")
    quoted = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in [header, *rows]:
        cells = [guard(cell) for cell in row]
        # Some spreadsheets split at semicolons and tabs too.
        risky = any(isinstance(cell, str) and re.search("[;\t]", cell) for cell in cells)
        (quoted if risky else minimal).writerow(cells)
    text = out.getvalue()
    write_text(path, text if text.isascii() else "\ufeff" + text)  # Excel needs the mark


def printable(text: str) -> str:
    """Text safe for a terminal: control codes, but for newline and tab, are spelled out."""
    codes = "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(codes, lambda match: ascii(match[0])[1:-1], text)
