"""The lines of a log as JSON, and their single fields."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fedpob._base.checks import check_integer
from fedpob.adapter._protocol import Json

MAX_BYTES = 500_000_000

Source = str | Path | Iterable[Mapping[str, Any]]  # a file, or its lines as dictionaries


@contextmanager
def at_line(name: str, line: int) -> Iterator[None]:
    """Give a ValueError its place in the log."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}, line {line}: {error}") from None


def numbered_lines(source: Source) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, one at a time."""
    if isinstance(source, str | Path):
        texts = _file_lines(Path(source))
    else:
        texts = (json.dumps(line, default=_listed) for line in source)
    return ((number, text) for number, text in enumerate(texts, 1) if text.strip())


def _listed(value: Any) -> Any:
    """An array or a scalar of NumPy or PyTorch as Python's. Anything else is shown, not read."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _file_lines(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.peek(4)[:4])
            text = io.TextIOWrapper(file, encoding, "replace", newline="\n")
            room = MAX_BYTES
            while line := text.readline(room + 1):
                room -= len(line)
                if room < 0:
                    raise ValueError(
                        f"{path} has more than {MAX_BYTES:,} bytes, which is the limit"
                    )
                yield line
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None


def parsed(text: str) -> Json:
    try:
        line = json.loads(text)
    except (ValueError, RecursionError):
        advice = "write one on each line, as json.dumps does; delete a line that was cut off"
        raise ValueError(f"{text.strip()!r:.50} is not a whole JSON object ({advice})") from None
    if not isinstance(line, dict):
        raise ValueError(f"expected one JSON object, not {text.strip()!r:.50}")
    return line


def field(line: Json, name: str) -> Any:
    if name not in line:
        raise ValueError(f'"{name}" is missing; this line has {", ".join(line) or "nothing":.200}')
    return line[name]


def one_of(name: str, value: Any, allowed: Iterable[Any]) -> Any:
    options = list(allowed)
    if value not in options:
        listed = ", ".join(map(json.dumps, options))
        raise ValueError(f"{name} must be one of {listed}, not {json.dumps(value):.60}")
    return value


def whole(value: Any) -> Any:
    """3.0 as 3, since some languages have no other kind of number."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def flat(value: Any) -> Any:
    """[x] as x, and a column [[x], [y]] as [x, y], as code that uses matrices logs them."""
    if not isinstance(value, list):
        return value
    items = [item[0] if isinstance(item, list) and len(item) == 1 else item for item in value]
    return items[0] if len(items) == 1 else items


def count(line: Json, name: str, least: int) -> int:
    return check_integer(name, whole(field(line, name)), least)


def loaded(value: Any, folder: Path) -> Any:
    """The value itself, or the array in the file that it names."""
    if not isinstance(value, str):
        return value
    path = folder / value
    try:
        if not path.exists() and Path(value).exists():  # as the script that wrote it saw it
            path = Path(value)
        return np.lib.format.open_memmap(path, mode="r")  # never a pickle
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # NumPy's header parser raises several kinds
        raise ValueError(f"{path} is not a complete .npy array of plain numbers") from None
