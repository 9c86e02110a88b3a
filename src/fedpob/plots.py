"""Figures."""

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

SUFFIXES = (".pdf", ".svg", ".png")


class Line(NamedTuple):
    label: str
    x: ArrayLike
    y: ArrayLike
    error: ArrayLike | None = None  # drawn as a band of this half-width


def lines(
    panels: Mapping[str, Sequence[Line]],
    path: str | Path,
    xlabel: str,
    ylabel: str | Mapping[str, str],
    *,
    log_x: bool = False,
    log_y: bool = False,
    share_y: bool = False,
) -> None:
    """Save one panel per title. A label has one style in all panels; random search is dashed.

    `ylabel` may give each title its own. The file's format follows its suffix.
    """
    from matplotlib.figure import Figure  # slow to import, and most commands draw nothing

    labels = list(dict.fromkeys(line.label for panel in panels.values() for line in panel))
    layout = _layout(len(panels), labels)
    figure = Figure(figsize=(layout.width, layout.height), layout="constrained")
    ylabels = [ylabel if isinstance(ylabel, str) else ylabel[title] for title in panels]
    handles = {}
    for k, (title, panel) in enumerate(panels.items()):
        axes = figure.add_subplot(layout.rows, layout.columns, k + 1)
        first = ylabels.index(ylabels[k])  # the first panel that shows the same measure
        if share_y and first < k:
            axes.sharey(figure.axes[first])
        for line in panel:
            handles[line.label] = _draw(axes, line, labels.index(line.label))
        axes.set_title(_plain(title), fontsize=11)
        axes.set_xlabel(xlabel)
        if k % layout.columns == 0 or first == k:
            axes.set_ylabel(ylabels[k])
        axes.set_xscale("log" if log_x else "linear")
        axes.set_yscale("log" if log_y else "linear")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.legend(
        [handles[label] for label in labels],
        [_plain(label) for label in labels],
        loc="outside lower center",
        ncols=layout.legend_columns,
        frameon=False,
    )
    _save(figure, Path(path))


def _save(figure: Any, path: Path) -> None:
    from matplotlib import rc_context

    path.parent.mkdir(parents=True, exist_ok=True)
    fonts = rc_context({"pdf.fonttype": 42})  # publishers refuse the default, Type 3
    with fonts, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        figure.savefig(path, dpi=110)
    if caught:  # such as one for each letter that the font lacks
        logging.getLogger("fedpob").warning("%s: %s", path, caught[0].message)


class _Layout(NamedTuple):
    rows: int
    columns: int
    legend_columns: int
    width: float  # in inches
    height: float


def _layout(panels: int, labels: Sequence[str]) -> _Layout:
    columns = {4: 2, 8: 4}.get(panels, min(panels, 3))
    rows = math.ceil(panels / columns)
    width = max(4.0 * columns, 6.5)

    characters = max(map(len, labels)) + 8  # with room for the sample of the line
    fitting = int(width * 12 / characters)  # twelve characters to the inch
    legend_columns = max(1, min(len(labels), fitting))
    height = 3.3 * rows + 0.25 * math.ceil(len(labels) / legend_columns)
    return _Layout(rows, columns, legend_columns, width, height)


def _draw(axes: Any, line: Line, number: int) -> Any:
    """Each number has its own style: ten colours, and then the same with other dashes."""
    from matplotlib import colormaps

    colour = colormaps["tab10"](number % 10)
    dashes = ["-", ":", "-."][number // 10 % 3]
    if line.label.lower().startswith("random"):
        dashes = "--"
    y = np.asarray(line.y, dtype=float)
    marker = "o" if len(y) <= 12 else None
    (handle,) = axes.plot(line.x, y, ls=dashes, color=colour, marker=marker, markersize=4)
    if line.error is not None:
        band = np.asarray(line.error, dtype=float)
        axes.fill_between(line.x, y - band, y + band, color=colour, alpha=0.12, linewidth=0)
    return handle


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # a table's name is text, not a formula
