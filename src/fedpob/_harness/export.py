"""A table of results as Markdown, LaTeX or CSV. In each, a user's text stays text."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fedpob._base.writing import printable, write_csv, write_text

SUFFIXES = (".tex", ".md", ".csv")
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"  # pdfLaTeX takes these only by name
_LATEX = str.maketrans(
    {
        **{sign: "\\" + sign for sign in "#$%&_{}"},
        **{sign: "{" + sign + "}" for sign in "[]*"},  # after \\ they would be its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


class Mean(NamedTuple):
    value: float
    error: float  # NaN if it is not known


Value = Mean | str | int | float
Row = dict[str, Any]  # a Value for each column


def save_table(path: Path, rows: Sequence[Row], note: str) -> None:
    """The format follows the suffix. CSV has no place for the note."""
    suffix = path.suffix.lower()
    if suffix == ".csv":
        write_csv(path, list(flat(rows[0])), [flat(row).values() for row in rows])
    elif suffix == ".md":
        write_text(path, f"{markdown(rows)}\n\n{_markdown_cell(note)}\n")
    else:
        write_text(path, f"% {_one_line(note)}\n{latex(rows)}\n")


def markdown(rows: Sequence[Row]) -> str:
    header = [_markdown_cell(column) for column in rows[0]]
    lines = [header, ["---"] * len(header)]
    lines += [[_markdown_cell(value) for value in row.values()] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _markdown_cell(value: Value) -> str:
    if isinstance(value, Mean):
        return " ± ".join(map(_number, value))
    if isinstance(value, str):  # a prompt is text, not Markdown
        return re.sub(r"[][\\`*_<>|&~$@:]", r"\\\g<0>", _one_line(value))
    return _number(value)


def latex(rows: Sequence[Row]) -> str:
    """A tabular, for a document that loads the package booktabs."""
    alignment = "".join("l" if isinstance(value, str) else "r" for value in rows[0].values())
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", _latex_line(rows[0]), r"\midrule"]
    lines += [_latex_line(row.values()) for row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _latex_line(cells: Iterable[Value]) -> str:
    return " & ".join(map(_latex_cell, cells)) + r" \\"


def _latex_cell(value: Value) -> str:
    if isinstance(value, Mean):
        return r" $\pm$ ".join(map(_latex_cell, _known(value)))
    if isinstance(value, str):
        escaped = _one_line(value).translate(_LATEX).replace("--", "-{}-")
        return re.sub(f"[{_GREEK}]", _latex_letter, escaped)
    return re.sub(r"^-(?=\d)", "$-$", _number(value))


def _latex_letter(match: re.Match[str]) -> str:
    name = unicodedata.name(match[0]).split()[-1].replace("LAMDA", "LAMBDA")
    name = name.capitalize() if match[0].isupper() else name.lower()
    return f"$\\{name}$"


def _known(mean: Mean) -> Sequence[float]:
    return [mean.value] if math.isnan(mean.error) else mean


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if math.isnan(value):
        return "-"
    return f"{value:.3f}"


def flat(row: Row) -> Row:
    """A row for CSV and JSON, with each ± in a column of its own."""
    cells = {}
    for column, value in row.items():
        if isinstance(value, Mean):
            cells[column] = _rounded(value.value)
            cells[f"{column} ±"] = _rounded(value.error)
        else:
            cells[column] = _rounded(value)
    return cells


def _rounded(value: object) -> object:
    """None stands for a number that is not known."""
    if not isinstance(value, float):
        return value
    if math.isnan(value):
        return None
    return round(float(value), 6)
