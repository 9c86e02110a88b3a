"""Write the commands that we suggest so that the user's shell reads them as we mean them."""

import re
import shlex
import sys
from collections.abc import Iterable


def shell_word(text: str) -> str:
    """The text as one word of a command. On Windows, only double quotes quote."""
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w./\\:=+-]+", text):
        return text
    # A backslash is special only before a quote, and that includes the closing one.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '\\"')
    return f'"{escaped}"'


def shell_line(words: Iterable[str]) -> str:
    return " ".join(map(shell_word, words))
