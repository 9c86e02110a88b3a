"""The parts of argparse that every command shares."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

# Adds a command: (name, function to run, summary, examples, methods whose settings are flags).
Command = Callable[..., argparse.ArgumentParser]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


class Help(argparse.RawDescriptionHelpFormatter):
    """A usage line of only what is required: the optional flags are all listed below it."""

    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: Any = None) -> None:
        needed = [action for action in actions if action.required or not action.option_strings]
        more = argparse.Action([], "options", nargs="?")
        super().add_usage(usage, [more, *needed] if prefix is None else needed, [], prefix)


def flag_group(parser: argparse.ArgumentParser, title: str) -> Callable[..., argparse.Action]:
    """The `add_argument` of this heading of the help, which several modules may add to."""
    groups = vars(parser).setdefault("flag_groups", {})
    if title not in groups:
        groups[title] = parser.add_argument_group(title)
    add: Callable[..., argparse.Action] = groups[title].add_argument
    return add


def parse_scale(text: str) -> float | str:
    try:
        return text if text == "apohf" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number or apohf, not {text!r}") from None
