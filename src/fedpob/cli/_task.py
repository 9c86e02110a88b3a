"""The examples, and the way of scoring them, that a command's flags ask for."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from fedpob import live, tasks
from fedpob.cli._parser import flag_group
from fedpob.metrics import METRICS


def examples_from(args: Namespace, path: Path, labelled: bool = True) -> list[tasks.Example]:
    columns = {"input_column": args.input_column, "answer_column": args.answer_column}
    return tasks.read_examples(path, labelled=labelled, **columns)


def scoring_from(args: Namespace) -> dict[str, Any]:
    metric = args.metric or tasks.default_metric(args.examples)
    return {"metric": metric, "paper": args.paper_metric, "template": args.template}


def guard(target: Path, *inputs: Path | None) -> Path:
    if any(path and target.exists() and target.samefile(path) for path in inputs):
        raise ValueError(f"{target} is an input and would be overwritten: choose another --out")
    return target


def add_column_flags(parser: ArgumentParser) -> None:
    add = flag_group(parser, "the task")
    add("--input-column", metavar="NAME", help="the column of inputs, if it has another name")
    add("--answer-column", metavar="NAME", help="the column of answers, if it has another name")


def add_scoring_flags(parser: ArgumentParser) -> None:
    add = flag_group(parser, "the task")
    add(
        "--metric",
        metavar="NAME",
        choices=METRICS,
        help=f"one of {', '.join(METRICS)} (default: exact, or the paper's for its tasks)",
    )
    add(
        "--paper-metric",
        action="store_true",
        help="use the paper's form of the metric, faults and all",
    )
    add(
        "--template",
        metavar="TEXT",
        default=live.TEMPLATE,
        help="the request (default: %(default)r)",
    )
    add("--prompt-column", metavar="NAME", help="the column of prompts, if it has another name")
