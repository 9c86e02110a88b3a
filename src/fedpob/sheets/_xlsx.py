"""Read a workbook's cells as they are shown."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fedpob import sheets
from fedpob.sheets._sheet import (
    PEEK,
    IsHeader,
    OtherFile,
    Row,
    Sheet,
    Shown,
    check_limit,
    find_header,
    gather,
    notice,
    reading,
    under_header,
)

_PLAIN_NUMBER = re.compile(r"(?P<comma>#,##)?(?P<whole>0+)(?:\.(?P<decimals>0+))?(?P<percent>%?)")
_PADDING_AND_COLOUR = re.compile(r"_.|\[[A-Za-z]+\]")
_TIMES = {"h:mm": "{0.hour}:{0:%M}", "hh:mm": "{0:%H:%M}", "h:mm:ss": "{0.hour}:{0:%M:%S}"}
_AS_PYTHON_PRINTS = ("general", "@", "yyyy-mm-dd", "hh:mm:ss", "yyyy-mm-dd hh:mm:ss")


class _Page(NamedTuple):
    values: Any
    formulas: Any | None  # only a second pass tells a formula with no saved value from a blank

    def rows(self) -> Iterator[Row]:
        views = [self.values] if self.formulas is None else [self.values, self.formulas]
        for view in views:
            view.reset_dimensions()  # the stated size is often wrong
        for n, row in enumerate(zip(*(view.rows for view in views), strict=True), 1):
            yield Row(f"row {n}", [_cell(*pair) for pair in zip(row[0], row[-1], strict=True)])


def read_workbook(path: Path, data: bytes, is_header: IsHeader) -> Sheet:
    """The first visible sheet that has the header, or else the first that has anything."""
    with reading(path, "xlsx workbook"), warnings.catch_warnings(action="ignore"):
        pages = _pages(path, data)
        tops = {title: gather(path, islice(page.rows(), PEEK)) for title, page in pages.items()}
        titles = [title for title in tops if find_header(tops[title], is_header) is not None]
        titles = titles or [title for title in tops if tops[title]]
        rows = gather(path, pages[titles[0]].rows()) if titles else []
    if not rows:
        raise OtherFile(f"{path} is empty")
    if len(titles) > 1:
        notice(f"{path}: read the sheet {titles[0]!r}, and passed over {titles[1:]}")
    return under_header(path, rows, is_header, ragged=True)


def _pages(path: Path, data: bytes) -> dict[str, _Page]:
    """The visible sheets by title, once the workbook is known to be within the limits."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(data)) as parts:
        size = sum(part.file_size for part in parts.infolist())
        check_limit(path, size, sheets.MAX_BYTES, "bytes unpacked")
        xml = [parts.read(name) for name in parts.namelist() if "worksheets/" in name]
    check_limit(path, max(page.count(b"</row>") for page in xml) - 1, sheets.MAX_ROWS, "rows")
    values = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    formulas = None
    if any(b"<f" in page for page in xml):
        formulas = load_workbook(io.BytesIO(data), read_only=True)
    return {
        page.title: _Page(page, None if formulas is None else formulas[page.title])
        for page in values.worksheets
        if page.sheet_state == "visible"
    }


def _cell(cell: Any, source: Any) -> str | ValueError | None:
    value = cell.value
    if cell.data_type == "e":
        return ValueError(f"cell {cell.coordinate} holds the error {value}")
    if value is None:
        if source.data_type == "f" and cell.data_type == "n":
            cause = "is a formula with no saved value; save it from a spreadsheet, or make it text"
            return ValueError(f"cell {source.coordinate} {cause}")
        return None
    if isinstance(value, str):
        return re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        shown = _number(value, cell.number_format)
        shown.value = value
        return shown
    if isinstance(value, datetime.time) and cell.number_format in _TIMES:
        return _TIMES[cell.number_format].format(value)
    return _unformatted(str(value).removesuffix(" 00:00:00"), cell.number_format)


def _number(value: float, style: str) -> Shown:
    """7 formatted as 000 is 007, and 0.125 as 0.00 is 0.13: Excel rounds halves away from zero."""
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    sections = _PADDING_AND_COLOUR.sub("", style).split(";")  # for positive, negative and zero
    section = sections[0]
    if value < 0 and len(sections) > 1 and sections[1].replace("\\", "") != f"-{section}":
        section = ""
    if value == 0 and len(sections) > 2:
        section = sections[2]
    form = _PLAIN_NUMBER.fullmatch(section)
    if not form:
        return _unformatted(text, style)
    decimals = len(form["decimals"] or "")
    width = len(form["whole"]) + (value < 0) + (decimals + 1 if decimals else 0)
    grouping = "," if form["comma"] else ""
    number = Decimal(text).scaleb(2 if form["percent"] else 0)
    with localcontext(rounding=ROUND_HALF_UP):
        return Shown(f"{number:0{width}{grouping}.{decimals}f}{form['percent']}")


def _unformatted(text: str, style: str) -> Shown:
    shown = Shown(text)
    if style.lower().replace("\\", "").removesuffix(";@") not in _AS_PYTHON_PRINTS:
        shown.unapplied = style
    return shown
