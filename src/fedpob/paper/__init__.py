"""The paper's tables and figures, measured on any tables of recorded scores.

    tables = experiments.load_tables(["data/tables"])
    report = paper.run(tables, "study", ["fedpob", "random"], quick=True)
    print(report.summary)

`fedpob paper` does the same. docs/results.md describes the files. Read `_study.py` first.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedpob._base.checks import check_integer
from fedpob.methods import Method
from fedpob.paper._entries import METHODS, SCALES
from fedpob.paper._report import Report, write_report
from fedpob.paper._store import FORMAT, Progress
from fedpob.paper._study import StudyPlan, run_study
from fedpob.tasks import Table

__all__ = ["FORMAT", "Report", "add_commands", "run"]


def run(
    tables: Sequence[Table],
    out: str | Path,
    methods: Sequence[str | Method] = METHODS,
    settings: Mapping[str, Any] | None = None,
    *,
    seeds: int | None = None,
    rounds: int | None = None,
    scales: Sequence[float | str] = SCALES,
    quick: bool = False,
    processes: int = 1,
    progress: Progress | None = None,
) -> Report:
    """Run the study, or resume it, and write its tables and figures to the folder `out`.

    It has 5 seeds and 50 rounds, or 2 and 15 if `quick`. Saved runs of a `Method` object are not
    used again, since nothing tells whether its code has changed. `progress(done, total)` is called
    before the first run and after each.
    """
    if not tables or not methods or isinstance(methods, str | Method) or not scales:
        raise ValueError("a study needs a list of tables, one of methods and one of scales")
    if seeds is None:
        seeds = 2 if quick else 5
    if rounds is None:
        rounds = 15 if quick else 50
    seeds = check_integer("seeds", seeds, 1)
    rounds = check_integer("rounds", rounds, 10)  # ten agents at an equal total play a tenth
    processes = check_integer("the number of processes", processes, 1)

    plan = StudyPlan(tables, methods, scales, dict(settings or {}), seeds, rounds, quick)
    study = run_study(plan, Path(out) / "runs.jsonl", processes, progress)
    return write_report(study, plan, Path(out))


def add_commands(command: Callable[..., Any]) -> None:
    """The released way to add `fedpob paper`, which lives in `fedpob.cli`."""
    from fedpob.cli._paper import add_command

    add_command(command)
