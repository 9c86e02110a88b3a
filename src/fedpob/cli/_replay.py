"""`fedpob replay`: run methods on tables of recorded scores."""

import sys
from argparse import ArgumentParser, Namespace
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fedpob import experiments
from fedpob._base.bundled import BUNDLED_TABLES
from fedpob._base.checks import check_integer
from fedpob._harness.registry import settings_among
from fedpob.cli import _replay_calls
from fedpob.cli._against import compare, comparison_table
from fedpob.cli._explain import explained
from fedpob.cli._parser import Command, parse_scale
from fedpob.cli._replay_log import check_loggable, save_log
from fedpob.cli._settings import warn_of_unused
from fedpob.cli._summary import save_figure, save_runs, summary
from fedpob.cli._terminal import say_saved
from fedpob.experiments import METHODS, Replay

_EXAMPLES = """
    fedpob replay scores.csv --method fedpob random --agents 1 3 10
    fedpob replay --method mine.py:METHOD --against fedpob
    fedpob replay tables/ --method fedpob-pref --btl-scale apohf --json
    fedpob replay scores.csv --method fedpob --agents 2 --rounds 5 --seeds 1 --explain
    fedpob replay outcomes/ --calls 250 1000 --method fedpob-race halving fedpob-plus
"""


def add_command(command: Command) -> None:
    methods = [name for name, method in METHODS.items() if method.query != "texts"]
    about = "run methods on tables of recorded scores"
    parser = command("replay", _replay, about, _EXAMPLES, methods)
    _add_run_flags(parser, methods)
    _add_table_flags(parser)
    _replay_calls.add_flags(parser)
    _add_output_flags(parser)


def _add_run_flags(parser: ArgumentParser, methods: list[str]) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="tables, or folders of them (default: bundled)")
    add(
        "--method",
        nargs="+",
        metavar="M",
        help=f"any of {', '.join(methods)}, or your own FILE.py:NAME (default: fedpob random)",
    )
    add("--against", metavar="M", help="also run this method, and show the others' gains over it")
    add("--agents", nargs="+", type=int, default=[1], metavar="N", help="team sizes (default: 1)")
    add("--rounds", type=int, default=50, metavar="T", help="rounds per agent (default: 50)")
    add("--seeds", type=int, default=5, metavar="S", help="run seeds 0 to S - 1 (default: 5)")
    add("--reference", action="store_true", help="use the literal classes, not the fast ones")
    add("--jobs", type=int, default=1, metavar="N", help="processes to use (default: 1)")


def _add_table_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--shared",
        type=float,
        default=0.5,
        metavar="X",
        help="part of the prompts that every agent has (default: 0.5)",
    )
    add(
        "--slices",
        type=int,
        default=10,
        metavar="N",
        help="cut the rest into N private slices, one for each agent (default: 10)",
    )
    add(
        "--btl-scale",
        type=parse_scale,
        default=1.0,
        metavar="X",
        help="factor on score differences in duels: a number, or apohf for 10/std (default: 1)",
    )
    add("--prompt-column", metavar="NAME", help="the column of prompts, if it has another name")


def _add_output_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--explain", action="store_true", help="print the numbers behind every choice")
    add("--json", action="store_true", help="print the run records instead of the summary")
    add("--log", type=Path, metavar="FILE", help="save the first run for fedpob verify --log")
    add(
        "--out",
        type=Path,
        default=Path("fedpob-out"),
        metavar="DIR",
        help="where replay.json and replay.png go (default: fedpob-out)",
    )


def _replay(args: Namespace) -> None:
    if args.log:
        check_loggable(args)
    _replay_calls.refuse_misplaced_flags(args)
    if args.calls:
        _replay_calls.replay_calls(args)
        return
    runs = replay_runs(args)
    comparisons = compare(runs, args.against) if args.against else []
    document = save_runs(runs, args.out, comparisons)
    if args.log:
        save_log(args, runs)
    figure = save_figure(runs, args.out)
    print(document if args.json else summary(runs))
    if comparisons and not args.json:
        tasks = len({run["task"] for run in runs})
        print(f"\n{comparison_table(comparisons, tasks)}")
    say_saved(figure, figure.with_suffix(".json"))


def replay_runs(args: Namespace) -> list[Replay]:
    """A run for each table, method, number of agents and seed."""
    jobs = _jobs(args)
    args.out.mkdir(parents=True, exist_ok=True)
    if not args.explain:
        runs = experiments.replay_many(jobs, args.jobs)
        return list(tqdm(runs, total=len(jobs), unit="run", leave=False, disable=None))

    records = []
    for job in jobs:
        run, decisions = explained(job)
        print(decisions, file=sys.stderr if args.json else sys.stdout)
        records.append(run)
    return records


def _jobs(args: Namespace) -> list[dict[str, Any]]:
    """The arguments of each `experiments.replay`."""
    methods = list(dict.fromkeys(args.method or ["fedpob", "random"]))
    if methods == [args.against]:
        raise ValueError(f"--against {args.against} needs another --method to compare with it")
    if args.against is not None and args.against not in methods:
        methods.append(args.against)
    sizes = list(dict.fromkeys(args.agents))
    seeds = range(check_integer("--seeds", args.seeds, 1))
    warn_of_unused(args.settings, methods)
    settings = {method: settings_among(methods, method, args.settings) for method in methods}
    common = {
        "rounds": check_integer("--rounds", args.rounds, 1),
        "scale": args.btl_scale,
        "shared": args.shared,
        "slices": args.slices,
        "reference": args.reference,
    }
    with _replay_calls.pointing_to_calls(args.paths):
        tables = experiments.load_tables(args.paths or [BUNDLED_TABLES], args.prompt_column)
    jobs = []
    for table, method, agents, seed in product(tables, methods, sizes, seeds):
        job = {"table": table, "method": method, "agents": agents, "seed": seed}
        jobs.append({**job, "settings": settings[method], **common})
    for job in jobs:  # a bad setting fails now, not an hour in
        if job["table"] is tables[0] and job["seed"] == 0:
            experiments.replay(**{**job, "rounds": 1})
    return jobs
