"""`fedpob optimize`: find the best prompt against a live LLM."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedpob import tasks
from fedpob.cli._estimate import ROOM_TO_WRITE, print_estimate
from fedpob.cli._models import (
    add_cost_flags,
    add_model_flags,
    embedder_from,
    model_from,
    parse_fields,
    spent,
    store_from,
)
from fedpob.cli._parser import Command, flag_group, parse_scale
from fedpob.cli._task import (
    add_column_flags,
    add_scoring_flags,
    add_start_flags,
    examples_from,
    pool_from,
    scoring_from,
    start_from,
)
from fedpob.cli._terminal import say_saved
from fedpob.experiments import METHODS
from fedpob.live._bounds import most_calls
from fedpob.live._extras import check_embeddings, check_local_embedder
from fedpob.live._job import Job
from fedpob.live._run import Finished, Session, open_session
from fedpob.live._saving import document
from fedpob.live._shots import sets_of
from fedpob.llm import Model

# The flags that are arguments of `optimize` as they stand.
_PLAIN = (
    *("method", "settings", "agents", "shared", "rounds", "budget", "calls", "seed"),
    *("validation_size", "pool_size", "judge", "criterion", "btl_scale", "out", "dry_run", "skip"),
    "shots",
)


def _optimize(args: Namespace) -> None:
    with session_from(args) as session:
        if args.dry_run:
            return _estimate(args, session)
        finished = session.run()
    try:
        files = session.save(finished)
    finally:  # the result is paid for, even if a file cannot be written
        _print_result(finished, args.json)
    say_saved(*files)


def _print_result(finished: Finished, as_json: bool) -> None:
    if as_json:
        print(document(finished.record), end="", flush=True)
    else:
        gap = "\n" if len(finished.reports) > 1 else ""  # the bill is for all the teams
        print(finished.report + gap + spent(finished.record["usage"]), flush=True)


def _estimate(args: Namespace, session: Session) -> None:
    plan = session.plan
    prompts = [prompt for pool in plan.pools for prompt in pool.prompts]
    examples = [example for team in session.teams for example in team.splits.validation]
    stages = most_calls(plan, session.teams)
    worked = [sets_of(team, plan.job)[0].text for team in session.teams] if args.shots else [""]
    check_embeddings(plan, stop=False)
    print_estimate(args, stages, prompts, examples, plan.job.start, worked)


@contextmanager
def session_from(args: Namespace, hold_out: bool = True) -> Iterator[Session]:
    """Read every file that the flags name, and open the store."""
    options = {name: getattr(args, name) for name in _PLAIN}
    options |= scoring_from(args, _first_of_one_metric(args))
    options["start"] = start_from(args)
    options["prompts"] = _pools(args) or None
    names = _team_names(args.examples)
    examples = [examples_from(args, path, labelled=not args.judge) for path in args.examples]
    options["examples"] = dict(zip(names, examples, strict=True))
    if args.test:
        options["test"] = [examples_from(args, path) for path in args.test]
    elif not hold_out:
        options["test"] = []

    options["llm"] = model_from(args)
    options["writer"] = model_from(args, args.writer_model, ROOM_TO_WRITE)
    if args.judge or args.judge_model:
        options["judge_llm"] = _judge_model(args)
    if args.embedding_model and not args.embedding_url and not args.dry_run:
        check_local_embedder(args.embedding_model, stop=True)
    options["table"] = "+".join(path.stem for path in args.prompts) or "pool"
    options["files"] = [*args.examples, *args.test, *args.prompts, args.start_file]
    options["typed"] = getattr(args, "given", {})
    with store_from(args) as store:
        job = Job(**options, embeddings=embedder_from(args, store), store=store)
        with open_session(job) as session:
            yield session


def _judge_model(args: Namespace) -> Model:
    """The format that --request-json gives the task's answers would not fit a verdict."""
    if args.judge_request_json is None:
        return model_from(args, args.judge_model, ROOM_TO_WRITE).unformatted()
    own = Namespace(**vars(args) | {"request_json": args.judge_request_json})
    return model_from(own, args.judge_model, ROOM_TO_WRITE)


def _first_of_one_metric(args: Namespace) -> Path:
    """Teams work on one task, so their files must not imply different metrics."""
    paths: list[Path] = args.examples
    if not args.metric and len({tasks.default_metric(path) for path in paths}) > 1:
        raise ValueError("these files of examples have different default metrics: give --metric")
    return paths[0]


def _pools(args: Namespace) -> list[tasks.Pool]:
    vectors = args.embeddings or [None] * len(args.prompts)
    if len(vectors) != len(args.prompts):
        raise ValueError("give one --embeddings for each --prompts")
    return [pool_from(args, path, npy) for path, npy in zip(args.prompts, vectors, strict=True)]


def _team_names(paths: list[Path]) -> list[str]:
    """Each file's stem, after as many of its folders as it takes to tell the teams apart."""
    whole = [path.resolve() for path in paths]
    if len(set(whole)) < len(whole):
        raise ValueError("each --examples is a team with its own examples, but a file came twice")
    parts = [(*path.absolute().parts[1:-1], path.stem) for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["-".join(own[-depth:]) for own in parts]
        if len({name.casefold() for name in names}) == len(names):
            return names
    return [f"{path.stem}-{i}" for i, path in enumerate(paths, 1)]


def add_command(command: Command) -> None:
    parser = command(
        "optimize",
        _optimize,
        "find the best prompt for your task against a live LLM",
        """
        fedpob optimize --examples qa.csv --prompts pool.txt --model google/flan-t5-base --calls 500
        fedpob optimize --examples qa.xlsx --start "Answer briefly." --model NAME --base-url URL
        fedpob optimize --examples a.csv --examples b.csv --prompts p.txt --model NAME --calls 500
        fedpob optimize --examples inputs.csv --prompts pool.txt --model NAME --judge human
        """,
        list(METHODS),
    )
    _add_task_flags(parser)
    add_start_flags(parser)
    add_scoring_flags(parser)
    add_column_flags(parser)
    _add_search_flags(parser)
    add_model_flags(parser, embeddings=True)
    add = flag_group(parser, "the models")
    add("--writer-model", metavar="NAME", help="the model that writes prompts (default: --model)")
    add("--judge-model", metavar="NAME", help="the model behind --judge llm (default: --model)")
    add(
        "--judge-request-json",
        metavar="JSON",
        type=parse_fields,
        help="the judge's own --request-json, such as a response_format for its verdicts",
    )
    add_cost_flags(parser)
    add = flag_group(parser, "cost and results")
    add("--json", action="store_true", help="print the run's record instead")


def _add_task_flags(parser: ArgumentParser) -> None:
    add = flag_group(parser, "the task")
    add(
        "--examples",
        metavar="FILE",
        type=Path,
        action="append",
        required=True,
        help="inputs and their answers; repeat for one per team",
    )
    add(
        "--prompts",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="a pool; repeat for one per agent; omit to have one written",
    )
    add(
        "--embeddings",
        metavar="FILE",
        type=Path,
        action="append",
        help="a .npy for each pool (default: of the same stem)",
    )
    add(
        "--test",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="examples for the final score, one file per team (default: held out of --examples)",
    )
    add(
        "--validation-size",
        metavar="N",
        type=int,
        default=Job.validation_size,
        help="the most examples that score a prompt (default: %(default)s)",
    )
    add(
        "--pool-size",
        metavar="N",
        type=int,
        default=Job.pool_size,
        help="prompts to write when there is no --prompts (default: %(default)s)",
    )
    add(
        "--shots",
        metavar="K",
        type=int,
        default=Job.shots,
        help="also try each prompt with up to K of your examples, worked out (default: none)",
    )
    add(
        "--seed",
        metavar="N",
        type=int,
        default=Job.seed,
        help="fixes every random choice (default: %(default)s)",
    )


def _add_search_flags(parser: ArgumentParser) -> None:
    add = flag_group(parser, "the search")
    add(
        "--calls",
        metavar="N",
        type=int,
        help="race the pool, on at most N LLM calls for each agent's search",
    )
    add(
        "--method",
        metavar="M",
        help=f"one of {', '.join(METHODS)}, or your own as FILE.py:NAME "
        "(default: fedpob-plus; with --calls, fedpob-race; with --judge, fedpob-pref-plus)",
    )
    add(
        "--rounds",
        metavar="N",
        type=int,
        default=Job.rounds,
        help="rounds per agent (default: %(default)s)",
    )
    add(
        "--budget",
        metavar="N",
        type=int,
        help="stop before the evaluations, over all agents, pass N",
    )
    add(
        "--agents",
        metavar="N",
        type=int,
        help="split the pool among N agents (default: one per pool)",
    )
    add(
        "--shared",
        metavar="X",
        type=float,
        default=Job.shared,
        help="the part of a split pool that every agent has (default: %(default)s)",
    )
    add(
        "--judge",
        metavar="WHO",
        choices=["human", "llm"],
        help="human or llm: compare replies, with no need for answers",
    )
    add(
        "--criterion",
        metavar="TEXT",
        help="the task, as an LLM judge is told it (default: --start)",
    )
    add(
        "--btl-scale",
        metavar="SCALE",
        type=parse_scale,
        default=Job.btl_scale,
        help="the factor on score differences in duels, or apohf for 10/std (default: %(default)g)",
    )
