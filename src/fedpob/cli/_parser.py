"""The parts of argparse that every command shares."""

import argparse
from collections.abc import Callable, Collection
from typing import Any, NoReturn

# Adds a command: (name, function to run, summary, examples, methods whose settings are flags).
Command = Callable[..., argparse.ArgumentParser]


class KeepValue(argparse.Action):
    """The action of every plain flag. Unlike argparse's own, it never drops a value.

    A repeated flag of several values gathers them all, and one of a single value refuses a second.
    """

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        setattr(args, self.dest, self.merged(args, value))

    def merged(self, args: argparse.Namespace, value: Any) -> Any:
        """The flag's value, given what came earlier on the command line."""
        given = vars(args).setdefault("given", {})
        if self.dest not in given:
            given[self.dest] = value
        elif self.nargs in ("+", "*"):
            given[self.dest] = given[self.dest] + value
        elif given[self.dest] != value:
            both = f"{str(given[self.dest])!r:.60} and {str(value)!r:.60}"
            raise argparse.ArgumentError(self, f"takes one value, but was given twice: {both}")
        return given[self.dest]


class _HelpAll(argparse.Action):
    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        print(parser.format_help(), end="")
        parser.exit()


class Help(argparse.RawDescriptionHelpFormatter):
    """A usage line of only what is required: the optional flags are all listed below it."""

    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: Any = None) -> None:
        needed = [action for action in actions if action.required or not action.option_strings]
        if prefix is None:  # argparse passes a prefix when it only builds a command's name
            needed.insert(0, argparse.Action([], "options", nargs="?"))
        super().add_usage(usage, needed, [], prefix)


class Parser(argparse.ArgumentParser):
    """`preferred` are the flags that win an abbreviation which fits several."""

    def __init__(self, *, preferred: Collection[str] = (), **options: Any) -> None:
        super().__init__(formatter_class=Help, **options)
        self.register("action", None, KeepValue)
        self.register("action", "store", KeepValue)
        self._preferred = preferred
        self._short_help: str | None = None

    def add_help_all(self) -> None:
        self.add_argument(
            "--help-all", action=_HelpAll, nargs=0, help="also show every method's settings"
        )

    def end_short_help(self) -> None:
        """Leave the flags that are added from here on to --help-all."""
        self._short_help = self.format_help()

    def print_help(self, file: Any = None) -> None:
        print(self._short_help or self.format_help(), end="", file=file)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")

    def _get_option_tuples(self, option_string: str) -> Any:
        """The flags that an abbreviation may stand for."""
        matches = super()._get_option_tuples(option_string)
        preferred = [match for match in matches if match[1] in self._preferred]
        return preferred or matches


def flag_group(parser: argparse.ArgumentParser, title: str) -> Callable[..., argparse.Action]:
    """The `add_argument` of this heading of the help, which several modules may add to."""
    groups = vars(parser).setdefault("flag_groups", {})
    if title not in groups:
        groups[title] = parser.add_argument_group(title)
    add_argument: Callable[..., argparse.Action] = groups[title].add_argument
    return add_argument


def parse_scale(text: str) -> float | str:
    if text == "apohf":
        return text
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number or apohf, not {text!r}") from None
