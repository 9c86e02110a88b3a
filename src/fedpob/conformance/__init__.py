"""Judge another implementation, and name the line that is wrong (docs/conformance.md).

`_cases` says what is tried, `_scores`, `_duels` and `_tokens` try it for one algorithm each, and
`_verify` runs them all. `_diagnosis` looks for known mistakes, and `_report` words the result.
The `_log` modules check a recorded run instead (docs/logs.md).
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fedpob.adapter import Adapter
from fedpob.conformance._log import check_log
from fedpob.conformance._report import Report, report_text
from fedpob.conformance._verify import verify

__all__ = ["add_commands", "check", "check_log"]


def check(
    parts: Mapping[str, Any],
    *,
    readings: Mapping[str, Any] | None = None,
    precision: str = "float64",
    state: bool = True,
    seed: int = 0,
    cases: Sequence[str] = (),
) -> Report:
    """Check Python classes: `check({"fedpob-agent": MyAgent, "fedpob-server": MyServer})`.

    The classes take the reference's arguments, less the readings: `readings` only declares those.
    With `state`, attributes named as the reference's are compared too. `cases` picks some, each as
    "part" or "part/case". Returns the report of a pass, and otherwise raises AssertionError.
    """
    __tracebackhide__ = True  # pytest shows the report, not this function

    def start() -> Adapter:
        return Adapter(parts, readings, precision, state)

    def replay(case: str) -> str:
        return f"check(..., seed={seed}, cases=[{case!r}])"

    report = verify(start, seed, cases, replay)
    if report["result"] != "pass":
        raise AssertionError(report_text(report))
    return report


def add_commands(command: Callable[..., Any]) -> None:
    """The released way to add `fedpob verify`, which lives in `fedpob.cli`."""
    from fedpob.cli._verify import add_command

    add_command(command)
