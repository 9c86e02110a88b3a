"""`fedpob score`: evaluate given prompts, with intervals and paired differences."""

import json
import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from fedpob import tasks
from fedpob._base.writing import all_or_none
from fedpob.cli._estimate import print_estimate
from fedpob.cli._models import add_cost_flags, add_model_flags, model_from, spent, store_from
from fedpob.cli._parser import Command, flag_group
from fedpob.cli._task import (
    add_column_flags,
    add_scoring_flags,
    examples_from,
    notice_file_name,
    pool_from,
    read_prompt,
    scoring_from,
    start_from,
)
from fedpob.cli._terminal import say_saved
from fedpob.live._compare import compare_with, prepare
from fedpob.live._intervals import input_numbers
from fedpob.live._records import Comparison
from fedpob.live._report import comparison
from fedpob.live._saving import BEST_FILE, guard, save_outcomes
from fedpob.live._scoring import Scorer, Scoring
from fedpob.live._splits import count_used, held_out

_FORMAT = 1  # of score.json; see docs/optimize.md
_log = logging.getLogger("fedpob")


def _score(args: Namespace) -> None:
    prompts = _prompts(args)
    examples = examples_from(args, args.examples)
    scoring = scoring_from(args)
    inputs = [args.examples, args.start_file, *args.prompt_file, *args.prompts]
    record_file = guard(args.out / "score.json", *inputs)
    examples_file = guard(args.out / "score-examples.csv", *inputs)

    with store_from(args) as store:
        scorer = Scorer(model_from(args), store, examples, Scoring(**scoring))
        examples = _unspoiled(args, prepare(scorer, examples, args.skip))
        if args.dry_run:
            stages = {"scoring": len(set(prompts)) * len(examples)}
            return print_estimate(args, stages, prompts, examples)
        results, unread = compare_with(scorer, prompts, examples)
        scorer.finish(list_refusals=False)

    about = {"model": args.model, **scoring, "role": args.role, "skip": args.skip}
    found: Comparison = {
        "examples": len(examples),
        "inputs": len(set(input_numbers(examples))),
        "prompts": results,
        "refusals": scorer.refusals(),
        "unread": unread,
    }
    document = json.dumps({"format": _FORMAT, **about, **found, "usage": store.usage()})
    report = f"{comparison(found, scorer.grader.name)}\n{spent(store.usage())}"
    try:
        with all_or_none(record_file, examples_file):
            tasks.write_text(record_file, document + "\n")
            save_outcomes(examples_file, scorer.history)
    finally:  # the result is paid for, even if a file cannot be written
        print(document if args.json else report, flush=True)
    say_saved(record_file, examples_file)


def _prompts(args: Namespace) -> list[str]:
    start = start_from(args)
    prompts = [start] if start else []
    for prompt in args.prompt:
        notice_file_name(prompt, "--prompt", "--prompt-file")
        prompts.append(prompt)
    prompts += [read_prompt(args, path) for path in args.prompt_file]
    for path in args.prompts:
        if path.name == BEST_FILE:  # as a pool, each of its lines would be a prompt
            prompts.append(read_prompt(args, path))
        else:
            prompts += pool_from(args, path).prompts
    if not prompts:
        raise ValueError("give the prompts to score: --prompt, --prompt-file or --prompts")
    return prompts


def _unspoiled(args: Namespace, examples: Sequence[tasks.Example]) -> list[tasks.Example]:
    """A prompt looks too good on the examples that chose it: leave those out, or say so."""
    if args.held_out:
        held = held_out(examples, args.out)
        if not held:
            raise ValueError(f"no search in {args.out} held any of these examples out for its test")
        return held
    if used := count_used(examples, args.out):
        _log.warning(
            "a search in %s used %d of these %d examples, which flatters its winner; "
            "--held-out scores on its test split alone",
            args.out,
            used,
            len(examples),
        )
    return list(examples)


def add_command(command: Command) -> None:
    parser = command(
        "score",
        _score,
        "score given prompts on examples, and compare each with the first",
        """
        fedpob score --examples qa.csv --prompt "Answer briefly." --model NAME --base-url URL
        fedpob score --examples new.csv --start-file old.txt --prompt-file best.txt --model NAME
        """,
    )
    add = flag_group(parser, "the task")
    add("--examples", metavar="FILE", type=Path, required=True, help="inputs and their answers")
    add("--held-out", action="store_true", help="only those that a search in --out tested on")
    add("--start", metavar="TEXT", help="your own prompt, to compare the others with")
    add("--start-file", metavar="FILE", type=Path, help="--start, read whole from a file")
    repeated = {"action": "append", "default": []}
    add("--prompt", metavar="TEXT", help="a prompt to score; may be repeated", **repeated)
    add("--prompt-file", metavar="FILE", type=Path, help="--prompt, read from a file", **repeated)
    add("--prompts", metavar="FILE", type=Path, help="a pool of prompts to score", **repeated)
    add_scoring_flags(parser)
    add_column_flags(parser)
    add_model_flags(parser, embeddings=False)
    add_cost_flags(parser)
    add = flag_group(parser, "cost and results")
    add("--json", action="store_true", help="print the record instead")
