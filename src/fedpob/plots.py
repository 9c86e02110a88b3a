"""Figures."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Line(NamedTuple):
    label: str
    x: ArrayLike
    y: ArrayLike
    error: ArrayLike | None = None  # drawn as a band of this half-width


def lines(
    panels: Mapping[str, Sequence[Line]],
    path: str | Path,
    xlabel: str,
    ylabel: str,
    *,
    log_x: bool = False,
    log_y: bool = False,
    share_y: bool = False,
) -> None:
    """Save one panel per title. A label has one style in all panels; random search is dashed."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    labels = list(dict.fromkeys(line.label for panel in panels.values() for line in panel))
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows, width = math.ceil(len(panels) / columns), max(4.0 * columns, 6.5)
    legend_columns = max(1, min(len(labels), int(width * 12 / (max(map(len, labels)) + 8))))
    height = 3.3 * rows + 0.25 * math.ceil(len(labels) / legend_columns)
    figure = Figure(figsize=(width, height), layout="constrained")
    handles = {}
    for k, (title, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(
            rows, columns, k, sharey=figure.axes[0] if share_y and k > 1 else None
        )
        for label, x, y, error in panel:
            i, y = labels.index(label), np.asarray(y, dtype=float)
            colour = colormaps["tab10"](i % 10)
            style = "--" if label.lower().startswith("random") else ["-", ":", "-."][i // 10 % 3]
            marker = "o" if len(y) <= 12 else None
            (handles[label],) = axes.plot(x, y, ls=style, color=colour, marker=marker, markersize=4)
            if error is not None:
                band = np.asarray(error, dtype=float)
                axes.fill_between(x, y - band, y + band, color=colour, alpha=0.12, linewidth=0)
        axes.set_title(_plain(title), fontsize=11)
        axes.set(xlabel=xlabel, ylabel=ylabel if (k - 1) % columns == 0 else "")
        axes.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.legend(
        [handles[label] for label in labels],
        [_plain(label) for label in labels],
        loc="outside lower center",
        ncols=legend_columns,
        frameon=False,
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # a table's name is text, not a formula
