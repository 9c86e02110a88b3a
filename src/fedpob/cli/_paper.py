"""`fedpob paper`: the paper's tables and figures."""

import os
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

from fedpob.cli._parser import parse_scale
from fedpob.experiments import METHODS
from fedpob.paper import _PAPER, _paper


def add_command(command: Callable[..., ArgumentParser]) -> None:
    names = [name for name, method in METHODS.items() if method.query != "texts"]
    add = command(
        "paper",
        _paper,
        "measure the paper's tables and figures on recorded scores; run it again to resume",
        """
        fedpob paper --quick
        fedpob paper tables/ --method random fedpob fedpob-plus --out study
        """,
        names,
    ).add_argument
    add("paths", nargs="*", metavar="PATH", help="tables, or folders of them (default: bundled)")
    out = Path("fedpob-out/paper")
    add("--out", type=Path, default=out, metavar="DIR", help=f"for the results (default: {out})")
    add("--quick", action="store_true", help="a trial: 2 seeds, 15 rounds, 20 steps a network fit")
    add("--method", nargs="+", metavar="M", default=_PAPER.split(), help=f"(default: {_PAPER})")
    add("--seeds", type=int, metavar="S", help="run seeds 0 to S - 1 (default: 5)")
    add("--rounds", type=int, metavar="T", help="rounds per agent, 10 or more (default: 50)")
    add("--btl-scale", nargs="+", type=parse_scale, default=[1.0, "apohf"],
        metavar="X", help="factors on score differences in duels; apohf is 10/std "
        "(default: 1 apohf)")  # fmt: skip
    add("--one-model", action="store_true", help="keep one model's table for each task")
    add("--jobs", type=int, default=min(os.cpu_count() or 1, 8), metavar="N", help="processes to "
        "use (default: one per core, up to 8)")  # fmt: skip
