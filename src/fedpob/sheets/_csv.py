"""Read CSV, TSV and plain lists of lines."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fedpob import sheets
from fedpob._base.writing import unguarded
from fedpob.sheets._sheet import (
    PEEK,
    IsHeader,
    OtherFile,
    Row,
    Sheet,
    find_header,
    gather,
    notice,
    under_header,
)

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # for a file of one column
_HINT = re.compile(r'"?sep=([^\n" ])"?[,;\t]*(?=\n)', re.I)  # Excel's first line


class _Trial(NamedTuple):
    """The top of a file, split at one separator."""

    separator: str
    widths: list[int]
    header: int | None

    @property
    def width(self) -> int:
        return self.widths[self.header or 0]


def read_delimited(path: Path, text: str, is_header: IsHeader) -> Sheet:
    """The separator is the one under which a header appears."""
    separators = _SEPARATORS
    if hint := _HINT.match(text):
        separators = hint[1]
        text = text[hint.end() :]
    trials = [_try(path, text, separator, is_header) for separator in separators]
    headed = [trial for trial in trials if trial.header is not None]
    if path.suffix.lower() not in (".csv", ".tsv") and not hint:
        return _read_lines(path, text, headed, is_header)
    if headed:
        return _read_table(path, text, headed, is_header)
    even = [trial.separator for trial in trials if min(trial.widths, default=0) > 1]
    try:
        return Sheet(path, [], _rows(path, text, even[0] if even else _NO_SEPARATOR))
    except ValueError as error:
        raise OtherFile(error) from None


def _lines(path: Path, text: str) -> list[Row]:
    lines = enumerate(io.StringIO(text), 1)
    return gather(path, (Row(f"line {n}", [line]) for n, line in lines))


def _try(path: Path, text: str, separator: str, is_header: IsHeader) -> _Trial:
    rows = gather(path, islice(_split(path, text, separator), PEEK))
    return _Trial(separator, [len(row.cells) for row in rows], find_header(rows, is_header))


def _read_table(path: Path, text: str, headed: list[_Trial], is_header: IsHeader) -> Sheet:
    best = max(headed, key=lambda trial: trial.width)
    separator = best.separator if best.width > 1 else _NO_SEPARATOR  # one column's commas are text
    return under_header(path, _rows(path, text, separator), is_header)


def _read_lines(path: Path, text: str, headed: list[_Trial], is_header: IsHeader) -> Sheet:
    """A text file is a list of lines, unless it opens with a header that the next line fits."""
    first_line = text.strip().partition("\n")[0].strip()
    headed = [trial for trial in headed if trial.header == 0 and len(set(trial.widths[:2])) == 1]
    if not headed or first_line.endswith((".", ":", "?", "!")):
        return Sheet(path, [], _lines(path, text))
    if all(trial.width == 1 for trial in headed):
        return under_header(path, _lines(path, text), is_header)
    return _read_table(path, text, headed, is_header)


def _split(path: Path, text: str, separator: str, **dialect: Any) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), sheets.MAX_BYTES))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield Row(f"line {line}", [unguarded(cell) for cell in cells])
            line = reader.line_num + 1
    except csv.Error:
        cause = 'a quote is not closed at the end of its cell; inside quotes, write " as ""'
        raise ValueError(f"{path}, line {line}: {cause}") from None


def _rows(path: Path, text: str, separator: str) -> list[Row]:
    try:
        rows = gather(path, _split(path, text, separator, strict=True))
    except ValueError:
        # Tabs and single columns are often written without quoting: "Hi," she said.
        if separator not in ("\t", _NO_SEPARATOR):
            raise
        rows = _unquoted_rows(path, text, separator)
        cells = (cell for row in rows for cell in row.cells)
        if any(cell.startswith('"') and cell.count('"') % 2 for cell in cells):
            raise
        notice(f"{path} does not quote its cells, so every quotation mark was kept as text")
        return rows
    joined = _joined_by_stray_quotes(separator, rows)
    if joined and separator == "\t" and _is_grid(text):
        notice(
            f"{path}, {joined.place}: a quote does not close on its line, so all are kept as text"
        )
        return _unquoted_rows(path, text, separator)
    if joined:
        notice(f"{path}, {joined.place}: quotes join lines that look like rows; is a quote stray?")
    return rows


def _unquoted_rows(path: Path, text: str, separator: str) -> list[Row]:
    return gather(path, _split(path, text, separator, quoting=csv.QUOTE_NONE))


def _is_grid(text: str) -> bool:
    return len({line.count("\t") for line in text.split("\n") if line.strip()}) == 1


def _joined_by_stray_quotes(separator: str, rows: list[Row]) -> Row | None:
    """A row of several lines, each of which has as many separators as a whole row."""
    for row in rows:
        lines = separator.join(row.cells).split("\n")
        counts = {line.count(separator) for line in lines if line}
        has_doubled_quotes = any("\n" in cell and '"' in cell for cell in row.cells)
        fits = len(row.cells) > 1 and counts == {len(row.cells) - 1}
        if fits and not has_doubled_quotes and sum(map(bool, lines)) > 1:
            return row
    return None
