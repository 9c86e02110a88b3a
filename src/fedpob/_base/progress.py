"""Show progress on standard error: as a bar on a terminal, and otherwise as a line now and then."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_FIRST_GAP = 5.0  # seconds; the gaps then grow
_LONGEST_GAP = 60
_LINE = "fedpob: {desc}{n:,} of {total:,} {unit}s after {elapsed}"


class _Lines(tqdm):  # type: ignore[type-arg]
    last = 0.0  # seconds from the start to the last line

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        elapsed = self.format_dict["elapsed"]
        gap = max(_FIRST_GAP, min(self.last, _LONGEST_GAP))
        if msg is None and self.n and elapsed >= self.last + gap:  # a `msg` would wipe the bar
            self.last = elapsed
            print(self, file=sys.stderr, flush=True)


def progress_bar(
    total: int,
    unit: str,
    hidden: bool = False,
    layout: str | None = None,
    over: Iterable[Any] | None = None,
) -> Any:
    """Call its `update()` after each step, or give the steps as `over` and iterate."""
    shared: dict[str, Any] = {"total": total, "unit": unit, "leave": False, "disable": hidden}
    if sys.stderr.isatty():
        return tqdm(over, bar_format=layout, **shared)
    return _Lines(over, bar_format=_LINE, miniters=1, **shared)
