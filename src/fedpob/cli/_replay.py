"""`fedpob replay`: run methods on recorded scores or, with --calls, on recorded outcomes."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fedpob import experiments, unseen
from fedpob._base.bundled import BUNDLED_OUTCOMES, BUNDLED_TABLES
from fedpob._base.checks import check_integer
from fedpob._base.workers import run_jobs
from fedpob._harness.registry import named_method, settings_among
from fedpob.cli import _summary
from fedpob.cli._explain import explained
from fedpob.cli._parser import Command, parse_scale
from fedpob.cli._replay_log import check_loggable, save_log
from fedpob.cli._settings import warn_of_unused
from fedpob.cli._terminal import say_saved
from fedpob.experiments import METHODS
from fedpob.outcomes import OutcomeTable, find_outcomes
from fedpob.tasks import Table
from fedpob.unseen import VALIDATION_SIZE

_log = logging.getLogger("fedpob")
_ROUND_METHODS = ["fedpob", "random"]
_CALL_METHODS = ["fedpob-race", "halving"]
_SCORE_TABLE_FLAGS = {  # with their defaults
    "rounds": 50,
    "shared": 0.5,
    "slices": 10,
    "btl_scale": 1.0,
    "prompt_column": None,
    "explain": False,
    "log": None,
}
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
    _add_call_flags(parser)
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


def _add_call_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("on outcome tables").add_argument
    add(
        "--calls",
        nargs="+",
        type=int,
        metavar="N",
        help="budgets in LLM calls for each agent; reports the gain on unseen examples "
        f"(default methods: {' '.join(_CALL_METHODS)})",
    )
    add(
        "--validation-size",
        type=int,
        metavar="N",
        help=f"examples on which a method scores a whole prompt (default: {VALIDATION_SIZE})",
    )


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
    _refuse_misplaced_flags(args)
    runs = replay_runs(args)
    summarise = _summary.of_gains if args.calls else _summary.of_regrets
    summary = summarise(runs, args.against)
    document = _summary.save_runs(runs, args.out, summary.comparisons)
    if args.log:
        save_log(args, runs)
    figure = args.out / "replay.png"
    summary.draw(figure)
    print(document if args.json else "\n\n".join(map(str, summary.sections)))
    say_saved(figure, figure.with_suffix(".json"))


def _refuse_misplaced_flags(args: Namespace) -> None:
    """A flag for the other kind of table would have no effect."""
    if not args.calls:
        if args.validation_size is not None:
            raise ValueError("--validation-size is for outcome tables, so it needs --calls")
        return
    for name, default in _SCORE_TABLE_FLAGS.items():
        if getattr(args, name) != default:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} is for tables of scores, and does not go with --calls")


def replay_runs(args: Namespace) -> list[Any]:
    """A run for each table, method, number of agents, budget and seed."""
    jobs = _jobs(args)
    args.out.mkdir(parents=True, exist_ok=True)
    if not args.explain:
        runs = run_jobs(unseen.replay if args.calls else experiments.replay, jobs, args.jobs)
        return list(tqdm(runs, total=len(jobs), unit="run", leave=False, disable=None))

    records = []
    for job in jobs:
        run, decisions = explained(job)
        print(decisions, file=sys.stderr if args.json else sys.stdout)
        records.append(run)
    return records


def _jobs(args: Namespace) -> list[dict[str, Any]]:
    """The arguments of each run. A few are tried, so that a bad one fails now, not an hour in."""
    methods = _methods(args)
    sizes = [{"agents": agents} for agents in dict.fromkeys(args.agents)]
    seeds = range(check_integer("--seeds", args.seeds, 1))
    budgets = _budgets(args)
    tables = _outcome_tables(args.paths) if args.calls else _score_tables(args)

    for method, size in product(methods, sizes):
        _try({**method, **size, **budgets[0]}, tables)
    jobs = []
    for table, method, size, budget, seed in product(tables, methods, sizes, budgets, seeds):
        jobs.append({"table": table, **method, **size, **budget, "seed": seed})
    return jobs


def _try(job: dict[str, Any], tables: Sequence[Any]) -> None:
    if "calls" in job:
        unseen.replay(min(tables, key=lambda table: table.outcomes.shape[1]), **job)
    else:
        experiments.replay(tables[0], **{**job, "rounds": 1})


def _methods(args: Namespace) -> list[dict[str, Any]]:
    names = list(args.method or (_CALL_METHODS if args.calls else _ROUND_METHODS))
    if set(names) == {args.against}:
        _log.warning("there is no other method to compare with %s", args.against)
    if args.against is not None:
        names.append(args.against)
    names = list(dict.fromkeys(names))
    warn_of_unused(args.settings, names)
    return [
        {
            "method": named_method(name, args.reference),
            "settings": settings_among(names, name, args.settings),
        }
        for name in names
    ]


def _budgets(args: Namespace) -> list[dict[str, Any]]:
    """What a run may spend, the least first, with the rules under which it does."""
    if not args.calls:
        rounds = check_integer("--rounds", args.rounds, 1)
        pools = {"shared": args.shared, "slices": args.slices}
        return [{"rounds": rounds, "scale": args.btl_scale, **pools}]
    size = VALIDATION_SIZE if args.validation_size is None else args.validation_size
    budgets = sorted({check_integer("--calls", calls, 1) for calls in args.calls})
    return [{"calls": calls, "validation_size": size} for calls in budgets]


def _score_tables(args: Namespace) -> list[Table]:
    try:
        return experiments.load_tables(args.paths or [BUNDLED_TABLES], args.prompt_column)
    except ValueError as error:
        for path in filter(_holds_outcomes, args.paths):
            advice = f"To replay the outcome tables of {path}, add --calls N."
            raise ValueError(f"{str(error).rstrip('.')}. {advice}") from None
        raise


def _holds_outcomes(path: str) -> bool:
    try:
        return bool(find_outcomes(path))
    except ValueError:
        return False


def _outcome_tables(paths: Sequence[str]) -> list[OutcomeTable]:
    """Every table at or under these paths, embedding the prompts where no .npy is beside them."""
    tables: dict[str, OutcomeTable] = {}
    for path in dict.fromkeys(map(Path, paths)) or [BUNDLED_OUTCOMES]:
        for table in find_outcomes(path):
            if table.name in tables:  # files of one name in two folders
                table = replace(table, name=f"{table.name} ({len(tables) + 1})")
            if table.embeddings is None:
                from fedpob import llm

                table = replace(table, embeddings=llm.embed(table.prompts))
            tables[table.name] = table
    return list(tables.values())
