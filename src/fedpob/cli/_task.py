"""The examples, the starting prompt and the way of scoring that a command's flags ask for."""

import logging
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedpob import live, tasks
from fedpob._base.plugins import is_plugin
from fedpob.cli._parser import add_file_flags, flag_group
from fedpob.metrics import METRICS
from fedpob.sheets._text import read_bytes

_log = logging.getLogger("fedpob")


def examples_from(args: Namespace, path: Path, labelled: bool = True) -> list[tasks.Example]:
    columns = args.input_column
    if columns and len(columns) == 1:
        columns = columns[0]
    return tasks.read_examples(
        path,
        input_column=columns,
        input_template=args.input_template,
        answer_column=args.answer_column,
        labelled=labelled,
        metric=getattr(args, "metric", None),  # `pool` scores nothing
        records=args.records,
        encoding=args.encoding,
    )


def pool_from(args: Namespace, path: Path, embeddings: Path | None = None) -> tasks.Pool:
    encoding = _encoding_of_prompts(args, path)
    return tasks.read_pool(
        path, embeddings=embeddings, prompt_column=args.prompt_column, encoding=encoding
    )


def _encoding_of_prompts(args: Namespace, path: Path) -> str | None:
    """We save prompts as UTF-8, and they must stay readable beside examples in another encoding."""
    encoding: str | None = args.encoding
    if encoding and path.is_file():
        with suppress(UnicodeError):
            read_bytes(path).decode("utf-8")
            return None
    return encoding


def scoring_from(args: Namespace, path: Path | None = None) -> dict[str, Any]:
    """The keywords of `live.score`. The default metric is that of `path`, or else of --examples."""
    if "\\n" in args.template and "\n" not in args.template:
        _log.warning(
            "--template is sent as typed, so its \\n is no line break; in bash, use $'...'"
        )
    scoring = {
        "metric": args.metric or tasks.default_metric(path or args.examples),
        "paper": args.paper_metric,
        "template": args.template,
    }
    if args.role != "user":
        scoring["role"] = args.role
    if args.extract is not None:
        scoring["extract"] = args.extract
    return scoring


def start_from(args: Namespace) -> str | None:
    if args.start_file is None:
        notice_file_name(args.start, "--start", "--start-file")
        start: str | None = args.start
        return start
    if args.start is not None:
        raise ValueError("give --start or --start-file, not both")
    return read_prompt(args, args.start_file)


def notice_file_name(prompt: str | None, flag: str, file_flag: str) -> None:
    if prompt and os.path.isfile(prompt):  # unlike Path.is_file, it takes any text
        _log.warning(
            "%s is the prompt itself, so the name %r is sent; %s reads that file",
            flag,
            prompt,
            file_flag,
        )


def read_prompt(args: Namespace, path: Path) -> str:
    """A whole file as one prompt, without the blank space around it."""
    prompt = tasks.read_text(path, encoding=_encoding_of_prompts(args, path)).strip()
    if not prompt:
        raise ValueError(f"{path} is empty")
    return prompt


def add_start_flags(parser: ArgumentParser) -> None:
    add_argument = flag_group(parser, "the task")
    add_argument("--start", metavar="TEXT", help="your own prompt, to rewrite and to compare with")
    add_argument("--start-file", metavar="FILE", type=Path, help="--start, read whole from a file")


def add_column_flags(parser: ArgumentParser) -> None:
    add_argument = flag_group(parser, "the task")
    add_argument(
        "--input-column",
        metavar="NAME",
        action="append",
        help="the column of inputs, if it has another name; repeat it to send several",
    )
    add_argument(
        "--input-template",
        metavar="TEXT",
        help=r"builds each input from its columns, such as 'Subject: {subject}\n{body}'",
    )
    add_argument(
        "--answer-column", metavar="NAME", help="the column of answers, if it has another name"
    )
    add_file_flags(add_argument)


def add_scoring_flags(parser: ArgumentParser) -> None:
    add_argument = flag_group(parser, "the task")
    add_argument(
        "--metric",
        metavar="NAME",
        type=_parse_metric,
        help=f"one of {', '.join(METRICS)}, or your own function as FILE.py:NAME "
        "(default: exact, or the paper's for its tasks)",
    )
    add_argument(
        "--extract",
        metavar="REGEX",
        help="a regular expression for the answer in a reply; the metric sees its last match, "
        "or that match's first group",
    )
    add_argument(
        "--paper-metric",
        action="store_true",
        help="use the paper's form of the metric, faults and all",
    )
    add_argument(
        "--role",
        choices=["user", "system"],
        default="user",
        help="system sends the prompt as the system message, and the input as the user's "
        "(default: user, with both in --template)",
    )
    add_argument(
        "--template",
        metavar="TEXT",
        default=live.TEMPLATE,
        help="the request (default: %(default)r)",
    )
    add_argument(
        "--skip",
        metavar="ROW",
        action="append",
        default=[],
        help="leave out an example that gets no reply, named as in the error; may be repeated",
    )
    add_argument(
        "--prompt-column", metavar="NAME", help="the column of prompts, if it has another name"
    )


def _parse_metric(text: str) -> str:
    if text not in METRICS and not is_plugin(text):
        raise ArgumentTypeError(f"expected {', '.join(METRICS)} or FILE.py:NAME, not {text!r}")
    return text
