"""`fedpob record`: score a whole pool into a table."""

import logging
from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from fedpob import live, llm, tasks
from fedpob.cli._estimate import print_estimate
from fedpob.cli._models import (
    add_cost_flags,
    add_model_flags,
    embedder_from,
    model_from,
    spent,
    store_from,
)
from fedpob.cli._parser import Command, flag_group
from fedpob.cli._task import add_column_flags, add_scoring_flags, examples_from, guard, scoring_from
from fedpob.live._splits import split

_log = logging.getLogger("fedpob")


def _record(args: Namespace) -> None:
    examples, model = examples_from(args, args.examples), model_from(args)
    if args.validation_size is not None:
        examples = split(examples, [], args.validation_size, 0, False).validation
    pool = tasks.read_pool(
        args.prompts, embeddings=args.embeddings, prompt_column=args.prompt_column
    )
    target, columns = guard(args.out / f"{args.prompts.stem}.csv", args.examples), {}
    with suppress(ValueError, OSError):  # keep what other models scored on this pool
        columns = {
            t.model: t.scores for t in tasks.read_tables(target) if t.prompts == pool.prompts
        }
    if not columns:
        guard(target, args.prompts)
    if args.dry_run:
        return print_estimate(
            args, {"scoring": len(pool.prompts) * len(examples)}, pool.prompts, examples
        )
    with store_from(args) as store:
        U, embedder = pool.embeddings, embedder_from(args, store)
        if embedder or (U is None and find_spec("sentence_transformers")):
            U = (embedder or llm.embed)(pool.prompts)
        scores = live.record(model, pool.prompts, examples, store=store, **scoring_from(args))
    columns[model.name] = scores.round(6)
    rows = zip(pool.prompts, *(column.tolist() for column in columns.values()), strict=True)
    tasks.write_csv(target, ["prompt", *columns], list(rows))
    if U is None:
        _log.warning('wrote no embeddings: pip install ".[models]", or give --embedding-url')
    else:
        np.save(target.with_suffix(".npy"), U.astype(np.float32))
    spread = f"best {scores.max():.3f}, median {np.median(scores):.3f}, worst {scores.min():.3f}"
    print(f"Scored {len(scores)} prompts on {len(examples)} examples: {spread}")
    print(f"{spent(store.usage())}\nWrote {target}")


def add_command(command: Command) -> None:
    parser = command(
        "record",
        _record,
        "score a whole pool into a table for fedpob replay",
        "fedpob record --examples qa.csv --prompts pool.txt --model google/flan-t5-base",
    )
    add_argument = flag_group(parser, "the task")
    add_argument(
        "--examples", metavar="FILE", type=Path, required=True, help="inputs and their answers"
    )
    add_argument(
        "--prompts",
        metavar="FILE",
        type=Path,
        required=True,
        help="the pool; the table takes its stem",
    )
    add_argument(
        "--embeddings",
        metavar="FILE",
        type=Path,
        help="a .npy for the pool (default: of the same stem)",
    )
    add_argument(
        "--validation-size",
        metavar="N",
        type=int,
        help="score on a sample of N examples (default: all)",
    )
    add_scoring_flags(parser)
    add_column_flags(parser)
    add_model_flags(parser, embeddings=True)
    add_cost_flags(parser)
