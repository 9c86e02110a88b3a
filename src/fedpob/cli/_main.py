"""Parse the command line, run the command, and turn its failure into an exit code."""

import argparse
import importlib
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence

import fedpob
from fedpob.cli._parser import Parser
from fedpob.cli._released import released_flags
from fedpob.cli._terminal import one_line, safe_output

# The command NAME lives in `_NAME.py`, which is imported only when it is needed.
_COMMANDS = ("verify", "replay", "paper", "optimize", "score", "pool", "record", "data")


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0 on success, 1 for a failed run or check, 2 for bad input, 130 on Ctrl-C."""
    words = list(sys.argv[1:] if argv is None else argv)
    with safe_output():
        try:
            args = parse(words)
            return int(args.run(args) or 0)
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except (ValueError, OSError) as error:
            return _fail(str(error), 2)
        except (RuntimeError, ImportError) as error:
            return _fail(str(error), 1)
        except MemoryError as error:
            return _fail(f"out of memory: {str(error) or 'try a smaller input'}", 1)
        except KeyboardInterrupt:
            if sys.stderr.isatty():
                print(file=sys.stderr)  # leave the line where the terminal echoed ^C
            return _fail("interrupted", 130)


def parse(words: list[str]) -> argparse.Namespace:
    return _parser(words).parse_args(words)


def _fail(message: str, code: int) -> int:
    print(f"fedpob: {one_line(message)}", file=sys.stderr)
    return code


def _parser(words: list[str]) -> Parser:
    """The parser for this command line, which may name methods that bring flags of their own."""
    parser = Parser(
        prog="fedpob",
        description="Federated prompt optimization with bandits.\n"
        "Without a command, runs the bundled experiment offline.",
        epilog="examples:\n  fedpob\n  fedpob optimize --help",
    )
    parser.add_argument("--version", action="version", version=f"fedpob {fedpob.__version__}")
    parser.set_defaults(run=lambda args: _run_demo(parser), settings={})
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    methods_of: dict[str, list[str]] = {}

    def command(
        name: str,
        run: Callable[[argparse.Namespace], int | None],
        summary: str,
        examples: str,
        methods: Iterable[str] = (),
    ) -> Parser:
        lines = textwrap.dedent(examples).strip("\n")
        sub = commands.add_parser(
            name,
            help=summary,
            description=textwrap.fill(summary, 78),
            epilog="examples:\n" + textwrap.indent(lines, "  "),
            preferred=released_flags(name),
        )
        sub.set_defaults(run=run, settings={})
        methods_of[name] = list(methods)
        return sub

    for name in _needed_commands(words):
        importlib.import_module(f"fedpob.cli._{name}").add_command(command)
    for name, methods in methods_of.items():  # last, so that they do not bury the other flags
        if methods:
            from fedpob.cli._settings import add_method_flags

            add_method_flags(commands.choices[name], name, methods, words[1:])
    return parser


def _needed_commands(words: list[str]) -> Sequence[str]:
    if not words:
        return ["replay"]  # the bundled experiment is a replay
    if words[0] in _COMMANDS:
        return words[:1]
    return _COMMANDS  # the help, or an error, lists them all


def _run_demo(parser: Parser) -> None:
    from fedpob.cli._demo import demo

    demo(parser)
