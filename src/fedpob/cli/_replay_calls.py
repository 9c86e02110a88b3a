"""`fedpob replay --calls`: run methods on outcome tables, and report their unseen gain."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fedpob import llm, unseen
from fedpob._base.bundled import BUNDLED_OUTCOMES
from fedpob._base.checks import check_integer
from fedpob._base.workers import run_jobs
from fedpob._harness.registry import named_method, settings_among
from fedpob.cli._gains import by_task, differences, save_figure, summary
from fedpob.cli._settings import warn_of_unused
from fedpob.cli._summary import save_runs
from fedpob.cli._terminal import say_saved
from fedpob.outcomes import OutcomeTable, find_outcomes
from fedpob.unseen import VALIDATION_SIZE, Unseen

DEFAULT_METHODS = ["fedpob-race", "halving"]
_MOST_TASKS = 8  # more would make the table by task too wide
_SCORE_TABLE_FLAGS = {  # with their defaults
    "rounds": 50,
    "shared": 0.5,
    "slices": 10,
    "btl_scale": 1.0,
    "prompt_column": None,
    "explain": False,
    "log": None,
}


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("on outcome tables").add_argument
    add(
        "--calls",
        nargs="+",
        type=int,
        metavar="N",
        help="budgets in LLM calls for each agent; reports the gain on unseen examples "
        f"(default methods: {' '.join(DEFAULT_METHODS)})",
    )
    add(
        "--validation-size",
        type=int,
        metavar="N",
        help=f"examples on which a method scores a whole prompt (default: {VALIDATION_SIZE})",
    )


def refuse_misplaced_flags(args: Namespace) -> None:
    """A flag for the other kind of table would have no effect."""
    if not args.calls:
        if args.validation_size is not None:
            raise ValueError("--validation-size is for outcome tables, so it needs --calls")
        return
    for name, default in _SCORE_TABLE_FLAGS.items():
        if getattr(args, name) != default:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} is for tables of scores, and does not go with --calls")


@contextmanager
def pointing_to_calls(paths: Sequence[str]) -> Iterator[None]:
    """If reading tables of scores fails because they are outcome tables, say so."""
    try:
        yield
    except ValueError as error:
        for path in paths:
            try:
                find_outcomes(path)
            except ValueError:
                continue
            advice = f"To replay the outcome tables of {path}, add --calls N."
            raise ValueError(f"{error}\n{advice}") from None
        raise


def replay_calls(args: Namespace) -> None:
    runs = calls_runs(args)
    document = save_runs(runs, args.out)
    figure = save_figure(runs, args.out)
    if args.json:
        print(document)
    else:
        print(summary(runs))
        if 1 < len({run["task"] for run in runs}) <= _MOST_TASKS:
            print(f"\n{by_task(runs)}")
        if args.against:
            print(f"\n{differences(runs, args.against)}")
    say_saved(figure, figure.with_suffix(".json"))


def calls_runs(args: Namespace) -> list[Unseen]:
    """A run for each table, method, number of agents, budget and seed."""
    jobs = _jobs(args)
    args.out.mkdir(parents=True, exist_ok=True)
    runs = run_jobs(unseen.replay, jobs, args.jobs)
    return list(tqdm(runs, total=len(jobs), unit="run", leave=False, disable=None))


def _jobs(args: Namespace) -> list[dict[str, Any]]:
    names = list(args.method or DEFAULT_METHODS)
    if args.against:
        names.append(args.against)
    names = list(dict.fromkeys(names))
    warn_of_unused(args.settings, names)
    methods = [named_method(name, args.reference) for name in names]
    settings = {name: settings_among(names, name, args.settings) for name in names}
    sizes = list(dict.fromkeys(args.agents))
    budgets = sorted({check_integer("--calls", calls, 1) for calls in args.calls})
    seeds = range(check_integer("--seeds", args.seeds, 1))
    size = VALIDATION_SIZE if args.validation_size is None else args.validation_size
    tables = _load(args.paths or [BUNDLED_OUTCOMES])

    jobs = []
    for table, method, agents, calls, seed in product(tables, methods, sizes, budgets, seeds):
        job: dict[str, Any] = {
            "table": table,
            "method": method,
            "agents": agents,
            "calls": calls,
            "seed": seed,
        }
        jobs.append({**job, "settings": settings[method.name], "validation_size": size})
    narrowest = min(tables, key=lambda table: table.outcomes.shape[1])
    for job in jobs:  # a bad setting fails now, not an hour in
        if job["table"] is narrowest and job["calls"] == budgets[0] and job["seed"] == 0:
            unseen.replay(**job)
    return jobs


def _load(paths: Sequence[str | Path]) -> list[OutcomeTable]:
    """Every table at or under these paths, embedding the prompts where no .npy is beside them."""
    tables: dict[str, OutcomeTable] = {}
    for path in dict.fromkeys(map(Path, paths)):
        for table in find_outcomes(path):
            if table.name in tables:  # files of one name in two folders
                table = replace(table, name=f"{table.name} ({len(tables) + 1})")
            if table.embeddings is None:
                table = replace(table, embeddings=llm.embed(table.prompts))
            tables[table.name] = table
    return list(tables.values())
