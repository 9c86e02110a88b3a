"""Write text so that no crash halves it, no spreadsheet runs it and no terminal obeys it."""

import csv
import io
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_FORMULA = re.compile(r"'*(?:\s*[=+@-]|[\t\r])")  # starts a formula, after any apostrophes


def write_text(path: str | Path, text: str) -> None:
    """Write UTF-8 text, making folders as needed. The file changes at once or not at all."""
    _write_bytes(Path(path), text.encode("utf-8", "backslashreplace"))


def _write_bytes(path: Path, data: bytes) -> None:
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
        with naming_a_file_in_use(path):
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def naming_a_file_in_use(path: Path) -> Iterator[None]:
    """Windows lets nobody replace, move or delete a file that a program has open."""
    try:
        yield
    except PermissionError as error:
        raise PermissionError(
            f"cannot replace {path} ({error.strerror or error}): if it is open in Excel or another "
            "program, close it and repeat the command"
        ) from None


@contextmanager
def all_or_none(*paths: Path) -> Iterator[None]:
    """If the block fails, put these files back as they were, so that they still agree."""
    before = {path: _content(path) for path in paths}
    try:
        yield
    except BaseException:
        for path, data in before.items():
            if _content(path) == data:
                continue
            if data is None:
                path.unlink()
            else:
                _write_bytes(path, data)
        raise


def _content(path: Path) -> bytes | None:
    with naming_a_file_in_use(path):
        return path.read_bytes() if path.is_file() else None


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a CSV file in which no text is a formula. Our readers take the guard off again."""
    out = io.StringIO()
    minimal = csv.writer(out, lineterminator="\n")
    quoted = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in [header, *rows]:
        cells = [_guarded(cell) for cell in row]
        # Some spreadsheets split at semicolons and tabs too.
        if any(isinstance(cell, str) and re.search("[;\t]", cell) for cell in cells):
            quoted.writerow(cells)
        else:
            minimal.writerow(cells)
    text = out.getvalue()
    write_text(path, text if text.isascii() else "\ufeff" + text)  # Excel needs the mark


def _guarded(cell: Any) -> Any:
    if not isinstance(cell, str) or re.fullmatch(r"-\d+(\.\d+)?", cell):
        return cell
    text = re.sub("\r\n?", "\n", cell)
    return f"'{text}" if _FORMULA.match(cell) else text


def unguarded(cell: str) -> str:
    """A cell without the apostrophe that `write_csv` puts before a formula."""
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    return cell


def printable(text: str) -> str:
    """Text safe for a terminal: control codes, but for newline and tab, are spelled out."""
    codes = "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(codes, lambda match: ascii(match[0])[1:-1], text)
