"""`fedpob pool`: have an LLM write candidate prompts."""

from argparse import Namespace
from pathlib import Path

from fedpob import live, tasks
from fedpob._checks import check_integer
from fedpob.cli._estimate import print_estimate
from fedpob.cli._models import add_cost_flags, add_model_flags, model_from, spent, store_from
from fedpob.cli._parser import Command, flag_group
from fedpob.cli._task import add_column_flags, add_start_flags, examples_from, guard, start_from
from fedpob.live._pools import TRIES
from fedpob.live._splits import split


def _pool(args: Namespace) -> None:
    start = start_from(args)
    if not (args.examples or start):
        raise ValueError("give --examples, --start or both")
    shown = []
    if args.examples:  # the rows that `optimize` keeps out of its test split
        shown = split(examples_from(args, args.examples), [], 1, args.seed, True).demonstrations
    target, model = guard(args.out / "pool.csv", args.examples), model_from(args)
    if args.dry_run:
        return print_estimate(
            args, {"pool": TRIES * check_integer("--size", args.pool_size, 2)}, [], shown
        )
    with store_from(args) as store:
        how = {"start": start, "seed": args.seed, "store": store}
        prompts = live.make_pool(model, shown, args.pool_size, **how)
    tasks.write_csv(target, ["prompt"], [[prompt] for prompt in prompts])
    print(f"Wrote {len(prompts)} prompts to {target}\n{spent(store.usage())}")


def add_command(command: Command) -> None:
    parser = command(
        "pool",
        _pool,
        "have an LLM write candidate prompts, from examples (APE) or from a starting prompt",
        """
        fedpob pool --examples qa.csv --model NAME --base-url URL --size 200
        fedpob pool --start "Answer briefly." --model NAME --base-url URL
        """,
    )
    add_argument = flag_group(parser, "the task")
    add_argument(
        "--examples",
        metavar="FILE",
        type=Path,
        help="inputs and their answers, from which to guess the instruction",
    )
    add_argument(
        "--size",
        metavar="N",
        type=int,
        default=100,
        dest="pool_size",
        help="prompts to write (default: 100)",
    )
    add_start_flags(parser)
    add_argument(
        "--seed", metavar="N", type=int, default=0, help="fixes every random choice (default: 0)"
    )
    add_column_flags(parser)
    add_model_flags(parser, embeddings=False)
    add_cost_flags(parser)
