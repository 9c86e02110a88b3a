"""Judge another implementation, and name the line that is wrong (docs/conformance.md).

`check` drives a running implementation; read `_lockstep/verify.py` first. `check_log` follows a
recorded run (docs/logs.md); read `_log/check.py` first.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fedpob.adapter import Adapter
from fedpob.conformance._lockstep.report import Report, report_text
from fedpob.conformance._lockstep.verify import verify
from fedpob.conformance._log.check import check_log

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
