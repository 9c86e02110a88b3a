"""`fedpob record`: score a whole pool into a table."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from fedpob import Array, llm
from fedpob._base.plugins import is_plugin
from fedpob._base.progress import progress_bar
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
from fedpob.cli._task import (
    add_column_flags,
    add_scoring_flags,
    examples_from,
    pool_from,
    scoring_from,
)
from fedpob.cli._terminal import one_line
from fedpob.live._extras import can_embed_here, check_local_model
from fedpob.live._inputs import skipped_inputs
from fedpob.live._pool_files import digest
from fedpob.live._score_files import Recording, save_recording
from fedpob.live._scoring import Outcome, Scorer, Scoring
from fedpob.live._splits import split
from fedpob.store import Store
from fedpob.tasks import Example, Pool

_log = logging.getLogger("fedpob")


def _record(args: Namespace) -> None:
    given = examples_from(args, args.examples)
    given_test = examples_from(args, args.test) if args.test else []
    examples, test = _chosen(args, given, given_test)
    pool = pool_from(args, args.prompts, args.embeddings)
    scoring = scoring_from(args)
    model = model_from(args)
    calls = len(pool.prompts) * len(examples + test)
    with store_from(args) as store:
        scorer = Scorer(model, store, given + given_test, Scoring(**scoring))
        for line in scorer.grader.advice():
            _log.warning("%s", line)
        if args.dry_run:
            return print_estimate(args, {"scoring": calls}, pool.prompts, examples + test)
        if args.embedding_url and not args.base_url:  # or the embeddings would be paid for first
            check_local_model(args.model, stop=True)
        U = _embeddings(args, pool, store)  # first, since it is cheap and may fail
        with progress_bar(calls, "call") as bar:
            outcomes = scorer.table(pool.prompts, examples + test, bar.update)
        scorer.finish()
    method = _method(args, scoring["metric"])
    recording = Recording(model.name, pool.prompts, U, examples, outcomes, method, args.max_tokens)
    try:
        table, outcome_table = save_recording(args.out, args.prompts.stem, recording)
    finally:  # the scores are paid for, even if a file cannot be written
        print(_summary(recording, scorer.history))
        print(spent(store.usage()), flush=True)
    print(f"Wrote {one_line(table)}")
    print(f"The outcomes on {outcomes.shape[1]} examples are in {one_line(outcome_table)}")


def _summary(recording: Recording, history: list[Outcome]) -> str:
    scores = recording.scores
    spread = f"best {scores.max():.3f}, median {np.median(scores):.3f}, worst {scores.min():.3f}"
    text = f"Scored {len(scores)} prompts on {len(recording.examples)} examples: {spread}"
    if unread := sum(outcome.unread for outcome in history):
        text += f"\nUnread, and scored as wrong: {unread:,} of {len(history):,} replies"
        text += "; --extract says where a reply has its answer"
    return text


def _chosen(
    args: Namespace, examples: list[Example], test: list[Example]
) -> tuple[list[Example], list[Example]]:
    """The examples of the table, and those of the test that are not among them."""
    gone = skipped_inputs(args.skip, examples + test)
    parts = split(examples, test, args.validation_size, 0, demonstrate=False)
    chosen = [example for example in parts.validation if example.input not in gone]
    if not chosen:
        raise ValueError("--skip leaves no example")
    return chosen, [example for example in parts.test if example.input not in gone]


def _embeddings(args: Namespace, pool: Pool, store: Store) -> Array | None:
    embed = embedder_from(args, store)
    if embed is not None:
        return np.asarray(embed(pool.prompts))
    if pool.embeddings is not None:
        return pool.embeddings
    if can_embed_here():
        return llm.embed(pool.prompts)
    _log.warning('writing no embeddings: pip install ".[models]", or give --embedding-url')
    return None


def _method(args: Namespace, metric: str) -> dict[str, Any]:
    """How the replies were asked for and scored."""
    if is_plugin(metric):  # the user's own may have been edited, or moved, since the last run
        file, _, name = metric.rpartition(":")
        metric = f"{name} {digest(Path(file))}"
    method = {
        "metric": metric,
        "paper": args.paper_metric,
        "template": args.template,
        "role": args.role,
    }
    if args.extract is not None:
        method["extract"] = args.extract
    return method


def add_command(command: Command) -> None:
    parser = command(
        "record",
        _record,
        "score a whole pool into tables for fedpob replay",
        "fedpob record --examples qa.csv --prompts pool.txt --model google/flan-t5-base",
    )
    add_argument = flag_group(parser, "the task")
    add_argument(
        "--examples", metavar="FILE", type=Path, required=True, help="inputs and their answers"
    )
    add_argument(
        "--test",
        metavar="FILE",
        type=Path,
        help="more examples, for the outcome table but not for the table's means",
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
