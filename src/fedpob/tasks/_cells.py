"""Cells that hold a list or an object, in JSON or written out in a spreadsheet."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from fedpob.sheets._json import as_json
from fedpob.sheets._sheet import Number, Row, Sheet

_LONGEST_LITERAL = 100_000  # characters; Python's parser needs much memory for more
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


class AnyOf(list[Any]):
    """Answers of which any one is right, even where they name options."""


def parsed(cell: Any) -> Any:
    """The list or object that a cell spells out as JSON, Python or NumPy would; else the cell."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_int=Number, parse_float=Number, parse_constant=Number)
    if len(cell) < _LONGEST_LITERAL:
        # NumPy prints ['a' 'b'], which Python would read as one text.
        with_commas = re.sub(rf"({_QUOTED})(\s+(?=['\"]))?", _with_comma, cell.strip())
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            as_text = json.dumps(ast.literal_eval(with_commas))
            return json.loads(as_text, parse_int=Number, parse_float=Number, parse_constant=Number)
    return cell


def _with_comma(quoted: re.Match[str]) -> str:
    return f"{quoted[1]}," if quoted[2] else quoted[1]


def whole_text(sheet: Sheet, row: Row, cell: Any) -> str:
    """A cell as text, and a list or an object as JSON."""
    if not isinstance(cell, list | dict):
        return sheet.text(row, cell)
    try:
        return sheet.text(row, as_json(cell))
    except RecursionError:
        raise sheet.error(row, "the JSON is nested too deeply") from None
