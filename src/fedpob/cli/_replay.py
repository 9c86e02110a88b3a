"""`fedpob replay`: run methods on recorded scores or, with --calls, on recorded outcomes."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from fedpob import experiments, unseen
from fedpob._base.bundled import BUNDLED_OUTCOMES, BUNDLED_TABLES
from fedpob._base.checks import check_integer
from fedpob._base.progress import progress_bar
from fedpob._base.workers import run_jobs
from fedpob._harness.export import save_table
from fedpob._harness.records import NoAnswer
from fedpob._harness.registry import named_methods, settings_among, untuned
from fedpob._harness.worlds import Linear, World, mix_models, tables_of
from fedpob.cli import _summary
from fedpob.cli._explain import explained
from fedpob.cli._parser import Command
from fedpob.cli._replay_flags import CALL_METHODS, ROUND_METHODS, add_flags, check_flags
from fedpob.cli._replay_log import LOGGED, check_replaceable, write_log
from fedpob.cli._settings import open_settings, warn_of_unused
from fedpob.cli._terminal import say_saved
from fedpob.experiments import METHODS, Replay
from fedpob.methods import Method
from fedpob.outcomes import OutcomeTable, find_outcomes
from fedpob.tasks import Table
from fedpob.unseen import VALIDATION_SIZE

_log = logging.getLogger("fedpob")
_EXAMPLES = """
    fedpob replay scores.csv --method fedpob random --agents 1 3 10
    fedpob replay --method mine.py:METHOD --against fedpob
    fedpob replay tables/ --method fedpob-pref --btl-scale apohf --json
    fedpob replay scores.csv --method fedpob --agents 2 --rounds 5 --seeds 1 --explain
    fedpob replay --method fedpob@nu={0.1,1,3} --against fedpob --table nu.tex --figure nu.pdf
    fedpob replay --linear 10 --spread 0.5 --score-noise 0.1 --agents 1 10 --rounds 500
    fedpob replay outcomes/ --calls 250 1000 --method fedpob-race halving fedpob-plus
"""


def add_command(command: Command) -> None:
    methods = [name for name, method in METHODS.items() if method.query != "texts"]
    about = "run methods on tables of recorded scores"
    parser = command("replay", _replay, about, _EXAMPLES, methods)
    add_flags(parser, methods)


def _replay(args: Namespace) -> None:
    check_flags(args)
    methods = chosen_methods(args)
    jobs = replay_jobs(args, methods)
    logged = _job_to_log(args.log, jobs) if args.log else None
    runs = replay_runs(args, jobs)

    against = methods[args.against].name if args.against else None
    if args.calls:
        summary = _summary.of_gains(runs, against)
    else:
        in_a_world = args.mix_models or args.linear is not None or args.score_noise is not None
        summary = _summary.of_regrets(runs, against, cumulative=in_a_world)
    document = _summary.save_runs(runs, args.out, summary.comparisons)
    if logged is not None:
        _save_log(args.log, jobs[logged], runs[logged])
    figures = [args.out / "replay.png", *filter(None, [args.figure])]
    for figure in figures:
        summary.draw(figure)
    if args.table:
        save_table(args.table, summary.rows, summary.note)
    print(document if args.json else "\n\n".join(map(str, summary.sections)))
    say_saved(*figures, args.out / "replay.json", *filter(None, [args.table]))


def _job_to_log(path: Path, jobs: Sequence[dict[str, Any]]) -> int:
    """A log holds one run: the first that it can."""
    check_replaceable(path)
    for i, job in enumerate(jobs):
        if untuned(job["method"].name) in LOGGED:
            return i
    raise ValueError(f"--log needs --method {' or '.join(LOGGED)}")


def _save_log(path: Path, job: dict[str, Any], run: Replay) -> None:
    table = tables_of(job["table"], run["agents"], run["seed"])[0]
    plain = run.copy()
    plain["method"] = untuned(run["method"])  # its settings are in the record
    write_log(path, plain, table)
    say_saved(f"{path}: {run['method']} on {run['table']}, {run['agents']} agent(s), seed 0")


def replay_runs(args: Namespace, jobs: Sequence[dict[str, Any]]) -> list[Any]:
    args.out.mkdir(parents=True, exist_ok=True)
    if not args.explain:
        runs = run_jobs(unseen.replay if args.calls else experiments.replay, jobs, args.jobs)
        return list(progress_bar(len(jobs), "run", over=runs))

    records = []
    for job in jobs:
        run, decisions = explained(job)
        print(decisions, file=sys.stderr if args.json else sys.stdout)
        records.append(run)
    return records


def replay_jobs(args: Namespace, named: dict[str, Method]) -> list[dict[str, Any]]:
    """The arguments of a run for each table, method, number of agents, budget and seed."""
    methods = [
        {"method": method, "settings": settings_among(named.values(), method, args.settings)}
        for method in named.values()
    ]
    sizes = [{"agents": agents} for agents in dict.fromkeys(args.agents)]
    seeds = range(check_integer("--seeds", args.seeds, 1))
    budgets = _budgets(args)
    tables = _outcome_tables(args.paths, named.values()) if args.calls else _worlds(args)

    for method, size in product(methods, sizes):  # a bad setting fails now, not an hour in
        _try({**method, **size, **budgets[0]}, tables)
    jobs = []
    for table, method, size, budget, seed in product(tables, methods, sizes, budgets, seeds):
        jobs.append({"table": table, **method, **size, **budget, "seed": seed})
    return jobs


def _try(job: dict[str, Any], tables: Sequence[Any]) -> None:
    if "calls" in job:
        unseen.replay(min(tables, key=lambda table: table.outcomes.shape[1]), **job)
        return
    with suppress(NoAnswer):  # agents that take turns need more than this one round
        experiments.replay(tables[0], **{**job, "rounds": 1})


def chosen_methods(args: Namespace) -> dict[str, Method]:
    """By the words that name them on the command line."""
    names = list(args.method or (CALL_METHODS if args.calls else ROUND_METHODS))
    if set(names) == {args.against}:
        _log.warning("there is no other method to compare with %s", args.against)
    if args.against is not None:
        names.append(args.against)
    names = list(dict.fromkeys(names))
    warn_of_unused(args.settings, names)
    if args.against and len(names) > 1:
        for setting in sorted(args.settings.keys() & open_settings(args.against)):
            if any(setting in open_settings(name) for name in names if name != args.against):
                advice = f"METHOD@{setting}=X tunes one method alone"
                _log.warning("%s is also set for %s; %s", setting, args.against, advice)
    return named_methods(names, args.reference)


def _budgets(args: Namespace) -> list[dict[str, Any]]:
    """What a run may spend, the least first, with the rules under which it does."""
    if not args.calls:
        rounds = check_integer("--rounds", args.rounds, 1)
        pools = {"shared": args.shared, "slices": args.slices}
        feedback = {"scale": args.btl_scale, "score_noise": args.score_noise or 0.0}
        return [{"rounds": rounds, **pools, **feedback}]
    size = VALIDATION_SIZE if args.validation_size is None else args.validation_size
    budgets = sorted({check_integer("--calls", calls, 1) for calls in args.calls})
    return [{"calls": calls, "validation_size": size} for calls in budgets]


def _worlds(args: Namespace) -> Sequence[World]:
    if args.linear is not None:
        return [Linear(args.linear, args.spread or 0.0)]
    tables = _score_tables(args)
    if not args.mix_models:
        return tables
    worlds = mix_models(tables)
    fewest = min(worlds, key=lambda world: len(world.columns))
    if len(fewest.columns) < max(args.agents):
        models = len(fewest.columns)
        _log.warning("%s has only %d models, so some agents share one", fewest.name, models)
    return worlds


def _score_tables(args: Namespace) -> list[Table]:
    try:
        return experiments.load_tables(
            args.paths or [BUNDLED_TABLES],
            args.prompt_column,
            records=args.records,
            encoding=args.encoding,
        )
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


def _outcome_tables(paths: Sequence[str], methods: Iterable[Method]) -> list[OutcomeTable]:
    """Every table at or under these paths. Prompts are embedded only if a method needs that."""
    embed = any(map(unseen.needs_embeddings, methods))
    tables = unseen.load_outcomes(paths or [BUNDLED_OUTCOMES], embed=embed)
    if bare := sum(table.embeddings is None for table in tables):
        _log.warning("%d table(s) have no embeddings, so the methods use word features", bare)
    return tables
