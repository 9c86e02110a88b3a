"""`fedpob paper`: the paper's tables and figures."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from fedpob import experiments, paper
from fedpob._base.bundled import BUNDLED_TABLES
from fedpob._base.checks import check_integer
from fedpob._base.progress import progress_bar
from fedpob.cli._parser import Command, parse_scale
from fedpob.cli._settings import warn_of_unused
from fedpob.paper._entries import METHODS, SCALES
from fedpob.paper._study import one_model

_ABOUT = "measure the paper's tables and figures on recorded scores; run it again to resume"
_EXAMPLES = """
    fedpob paper --quick
    fedpob paper tables/ --method random fedpob fedpob-plus --out study
    fedpob paper --method fedpob mine.py:METHOD --quick
"""


def add_command(command: Command) -> None:
    known = experiments.METHODS
    methods = [name for name in known if known[name].query in ("row", "pair")]
    parser = command("paper", _paper, _ABOUT, _EXAMPLES, methods)
    _add_flags(parser)


def _add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="tables, or folders of them (default: bundled)")
    out = Path("fedpob-out/paper")
    add("--out", type=Path, default=out, metavar="DIR", help=f"for the results (default: {out})")
    add("--quick", action="store_true", help="a trial: 2 seeds, 15 rounds, 20 steps a network fit")
    add(
        "--method",
        nargs="+",
        default=list(METHODS),
        metavar="M",
        help=f"built-in methods, or your own FILE.py:NAME (default: {' '.join(METHODS)})",
    )
    add("--seeds", type=int, metavar="S", help="run seeds 0 to S - 1 (default: 5)")
    add("--rounds", type=int, metavar="T", help="rounds per agent, 10 or more (default: 50)")
    add(
        "--btl-scale",
        nargs="+",
        type=parse_scale,
        default=list(SCALES),
        metavar="X",
        help="factors on score differences in duels; apohf is 10/std (default: 1 apohf)",
    )
    add("--one-model", action="store_true", help="keep one model's table for each task")
    add(
        "--jobs",
        type=int,
        default=min(os.cpu_count() or 1, 8),
        metavar="N",
        help="processes to use (default: one per core, up to 8)",
    )


def _paper(args: Namespace) -> None:
    check_integer("--jobs", args.jobs, 1)
    if args.seeds is not None:
        check_integer("--seeds", args.seeds, 1)
    if args.rounds is not None:
        check_integer("--rounds", args.rounds, 10)
    warn_of_unused(args.settings, args.method)
    tables = experiments.load_tables(args.paths or [BUNDLED_TABLES])
    if args.one_model:
        tables = one_model(tables)

    progress = _ProgressBar(args.out / "runs.jsonl")
    try:
        report = paper.run(
            tables,
            args.out,
            args.method,
            args.settings,
            seeds=args.seeds,
            rounds=args.rounds,
            scales=args.btl_scale,
            quick=args.quick,
            processes=args.jobs,
            progress=progress,
        )
    finally:
        progress.close()
    print(report.summary)
    print(f"The full report is {report.path}", file=sys.stderr)


class _ProgressBar:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.bar: Any = None

    def __call__(self, done: int, total: int) -> None:
        if self.bar is not None:
            self.bar.update()
            return
        print(f"{total - done} of {total} runs to do; each goes to {self.path}", file=sys.stderr)
        self.bar = progress_bar(total - done, "run")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
