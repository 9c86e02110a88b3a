"""Parse the command line, run the command, and turn its failure into an exit code."""

import argparse
import logging
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import fedpob
from fedpob.cli._optimize import add_command as add_optimize
from fedpob.cli._paper import add_command as add_paper
from fedpob.cli._parser import Help, Parser
from fedpob.cli._pool import add_command as add_pool
from fedpob.cli._record import add_command as add_record
from fedpob.cli._replay import add_command as add_replay
from fedpob.cli._replay import demo
from fedpob.cli._settings import add_settings
from fedpob.cli._verify import add_command as add_verify
from fedpob.tasks import printable

_COMMANDS = (add_replay, add_optimize, add_pool, add_record, add_paper, add_verify)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0 on success, 1 for a failed run or check, 2 for bad input, 130 on Ctrl-C."""
    logging.basicConfig(format="fedpob: %(message)s")
    try:
        args = _parser().parse_args(argv)
        return int(args.run(args) or 0)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, RuntimeError) as error:
        print(f"fedpob: {printable(str(error))}", file=sys.stderr)
        return 1 if isinstance(error, RuntimeError) else 2
    except KeyboardInterrupt:
        print("\nfedpob: interrupted", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {"formatter_class": Help}
    parser = Parser(
        prog="fedpob",
        description="Federated prompt optimization with bandits.\n"
        "Without a command, runs the bundled experiment offline.",
        epilog="examples:\n  fedpob\n  fedpob optimize --help",
        **style,
    )
    parser.add_argument("--version", action="version", version=f"fedpob {fedpob.__version__}")
    parser.set_defaults(run=lambda args: demo(parser), settings={})
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    added: list[tuple[argparse.ArgumentParser, Iterable[str]]] = []

    def command(
        name: str,
        run: Callable[[argparse.Namespace], int | None],
        summary: str,
        examples: str,
        methods: Iterable[str] = (),
    ) -> argparse.ArgumentParser:
        epilog = "examples:\n" + textwrap.indent(textwrap.dedent(examples).strip("\n"), "  ")
        sub = commands.add_parser(
            name, help=summary, description=textwrap.fill(summary, 78), epilog=epilog, **style
        )
        sub.set_defaults(run=run, settings={})
        added.append((sub, methods))
        return sub

    for add_command in _COMMANDS:
        add_command(command)
    for sub, methods in added:
        add_settings(sub, methods)  # last, so that they do not bury the other flags
    return parser
