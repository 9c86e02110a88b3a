"""`fedpob pool`: have an LLM write candidate prompts."""

from argparse import Namespace
from pathlib import Path

from fedpob._base.checks import check_integer
from fedpob.cli._estimate import print_estimate
from fedpob.cli._models import add_cost_flags, add_model_flags, model_from, spent, store_from
from fedpob.cli._parser import Command, flag_group
from fedpob.cli._task import add_column_flags, add_start_flags, examples_from, start_from
from fedpob.cli._terminal import one_line
from fedpob.live._inputs import skipped_inputs
from fedpob.live._pool_files import save_pool
from fedpob.live._pools import TRIES, make_pool
from fedpob.live._splits import kept_demonstrations


def _pool(args: Namespace) -> None:
    start = start_from(args)
    if not (args.examples or start):
        raise ValueError("give --examples, --start or both")
    size = check_integer("--size", args.pool_size, 2)
    model = model_from(args)
    shown = []
    if args.examples:
        examples = examples_from(args, args.examples)
        gone = skipped_inputs(args.skip, examples)
        kept = kept_demonstrations(examples, args.seed, args.out, save=not args.dry_run)
        shown = [example for example in kept if example.input not in gone]
    if args.dry_run:
        print_estimate(args, {"pool": TRIES * size}, [], shown, start)
        return

    with store_from(args) as store:
        prompts = make_pool(model, shown, size, start=start, seed=args.seed, store=store)
    try:
        target = save_pool(args.out, prompts)
    except OSError:  # the prompts are paid for
        print(*map(one_line, prompts), spent(store.usage()), sep="\n", flush=True)
        raise
    print(f"Wrote {len(prompts)} prompts to {one_line(target)}")
    print(spent(store.usage()))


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
    add_argument(
        "--skip",
        metavar="ROW",
        action="append",
        default=[],
        help="leave out an example that gets no reply, named as in the error; may be repeated",
    )
    add_column_flags(parser)
    add_model_flags(parser, embeddings=False)
    add_cost_flags(parser)
