"""Whatever a command prints or logs is shown by the terminal, and never obeyed by it."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from fedpob._base.writing import printable

# A progress bar starts a write by returning to the margin, or spends one on moving up.
_BAR_MOVES = re.compile(r"\r|(\x1b\[A)+\Z")


class _SafeStream:
    """A stream that spells out control codes, and characters that its encoding lacks."""

    def __init__(self, stream: TextIO, *, has_bars: bool) -> None:
        self._stream = stream
        self._has_bars = has_bars

    def write(self, text: str) -> int:
        move = _BAR_MOVES.match(text) if self._has_bars else None
        start = move.end() if move else 0
        shown = text[:start] + printable(text[start:])
        encoding = self._stream.encoding or "utf-8"
        self._stream.write(shown.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def one_line(text: object) -> str:
    """A file's name may hold a line break, which must not pass for the end of our message."""
    return str(text).replace("\n", "\\n")


def say_saved(*paths: object) -> None:
    print(f"Saved {', '.join(map(one_line, paths))}", file=sys.stderr)


class _Notice(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"fedpob: {one_line(record.message)}"


@contextmanager
def safe_output() -> Iterator[None]:
    results: Any = _SafeStream(sys.stdout, has_bars=False)
    notices: Any = _SafeStream(sys.stderr, has_bars=True)
    with redirect_stdout(results), redirect_stderr(notices):
        handler = logging.StreamHandler()
        handler.setFormatter(_Notice())
        logging.basicConfig(handlers=[handler])
        yield
