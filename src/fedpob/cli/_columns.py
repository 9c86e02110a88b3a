"""Tables for the terminal."""

from collections.abc import Sequence
from math import isnan


def columns(rows: Sequence[Sequence[object]], left: int = 0) -> str:
    """Aligned text: the column `left` to the left, the others to the right."""
    texts = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    lines = []
    for row in texts:
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        cells[left] = row[left].ljust(widths[left])
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def number(value: float, style: str = ".3f") -> str:
    """A dash stands for a value that is not known."""
    if isnan(value):
        return "-"
    return format(value, style)
