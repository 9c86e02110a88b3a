"""Rows of cells under a header, whatever format they came in."""

import json
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fedpob import sheets

HEADER_ROWS = 20  # the header is among this many first rows
PEEK = 5 * HEADER_ROWS  # rows, blank ones included, that are read to find it

Record = dict[str, Any]
IsHeader = Callable[[list[str]], bool]
notice = logging.getLogger("fedpob").warning


class OtherFile(ValueError):
    """The file is not of the kind asked for, as opposed to a broken one of that kind."""


class TooLarge(ValueError):
    """The file is past a limit."""


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """A library can raise nearly anything on a damaged file. Make that one clear error."""
    try:
        yield
    except TooLarge:
        raise
    except Exception as error:
        raise ValueError(f"{path} is not a readable {kind} ({error!r:.80})") from None


class Number(str):
    """A JSON number as it was written, so that 1.50 keeps its zero."""


class Shown(str):
    """A workbook's number or date as text."""

    value: float | None = None  # a number, unrounded
    unapplied: str = ""  # the cell's format, if the text does not follow it


class Row(NamedTuple):
    place: str  # such as "line 3"
    cells: list[Any]


@dataclass
class Sheet:
    path: Path
    columns: list[str]  # empty if no header was found; `rows` then has every row
    rows: list[Row]
    keyed: bool = False  # JSON objects with the wrong keys; `rows` then has just those keys
    published: bool = False  # a known data set, whose columns need no notice
    advice: str = ""  # on how to reach the records, if no header was found
    format_noticed: bool = False

    def error(self, row: Row, cause: str) -> ValueError:
        return ValueError(f"{self.path}, {row.place}: {cause}")

    def column(self, i: int) -> list[Any]:
        return [row.cells[i] for row in self.rows]

    def text(self, row: Row, cell: Any) -> str:
        """A cell as trimmed text, with one spelling for line ends and accents."""
        if isinstance(cell, ValueError):  # a bad workbook cell matters only if it is used
            raise self.error(row, str(cell))
        if isinstance(cell, list | dict):
            raise self.error(row, f"expected text, not {cell!r:.60}")
        if isinstance(cell, Shown) and cell.unapplied and not self.format_noticed:
            self.format_noticed = True
            notice(
                f"{self.path}, {row.place}: read {str(cell)!r} without its format "
                f"{cell.unapplied!r}, as any other such cell; type it as text to keep its look"
            )
        text = json.dumps(cell) if isinstance(cell, bool) else cell or ""
        if re.search("[\ud800-\udfff]", text):
            raise self.error(row, "the text has half of a Unicode character (a lone surrogate)")
        return unicodedata.normalize("NFC", re.sub("\r\n?", "\n", text)).strip().strip("\0")


def check_limit(path: Path, count: int, most: int, what: str) -> None:
    if count > most:
        raise TooLarge(f"{path} has more than {most:,} {what}, which is the limit")


def is_filled(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(cell.strip())
    return cell is not None


def as_names(cells: list[Any]) -> list[str]:
    return [cell.strip() if isinstance(cell, str) else "" for cell in cells]


def gather(path: Path, rows: Iterable[Row]) -> list[Row]:
    """The rows that are not blank, within the limits."""
    kept = []
    cells = 0
    for row in rows:
        if any(map(is_filled, row.cells)):
            kept.append(row)
        cells += len(row.cells) or 1
        check_limit(path, len(kept) - 1, sheets.MAX_ROWS, "rows")  # the header is free
        check_limit(path, cells, sheets.MAX_CELLS, "cells")
    return kept


def find_header(rows: list[Row], is_header: IsHeader) -> int | None:
    """Where the header is. One that tops several columns beats a title such as "Prompts"."""

    def is_wide(i: int) -> bool:
        has_several = sum(map(is_filled, rows[i].cells)) > 1
        return has_several and all(len(row.cells) > 1 for row in rows[i:HEADER_ROWS])

    found = [i for i, row in enumerate(rows[:HEADER_ROWS]) if is_header(as_names(row.cells))]
    return max(found, key=is_wide, default=None)


def under_header(path: Path, rows: list[Row], is_header: IsHeader, ragged: bool = False) -> Sheet:
    """Find the header, and fit the rows below it to its width."""
    top = find_header(rows, is_header)
    if top is None:
        return Sheet(path, [], rows)
    if top:
        notice(f"{path}: the header is on {rows[top].place}; passed over the text above it")
    sheet = Sheet(path, as_names(rows[top].cells), [])
    width = len(sheet.columns)
    check_limit(path, width * len(rows), sheets.MAX_CELLS, "cells")
    for row in rows[top + 1 :]:
        cells = row.cells
        if not ragged and any(map(is_filled, cells[width:])):
            cause = f"{len(cells)} cells under {width} headings; quote text that has a separator"
            raise sheet.error(row, cause)
        if as_names(cells) != sheet.columns or width == 1:  # joined files repeat their header
            padding = [None] * (width - len(cells))
            sheet.rows.append(Row(row.place, cells[:width] + padding))
    return sheet
