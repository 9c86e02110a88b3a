"""Reads the answers on the teacher's page, so that the tests check what that page says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
TEACHING = (ROOT / "docs" / "teaching.md").read_text(encoding="utf-8")


def section(start):
    """The text under the heading that starts so."""
    (text,) = [part for part in re.split(r"\n##+ ", TEACHING) if part.startswith(start)]
    return text


def blocks(text):
    return re.findall(r"```python\n(.*?)```", text, re.S)


def table(text):
    """The cells of the text's one table, without its header."""
    rows = re.findall(r"^\| (.*) \|$", text, re.M)[1:]
    assert rows
    return [row.replace("`", "").split(" | ") for row in rows]
