"""The parts of argparse that every command shares."""

import argparse
import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

# Adds a command: (name, function to run, summary, examples, methods whose settings are flags).
Command = Callable[..., argparse.ArgumentParser]

_log = logging.getLogger("fedpob")


class KeepValue(argparse.Action):
    """The action of every plain flag. Unlike argparse's own, it never drops a value silently.

    A repeated flag of several values gathers them all, and one of a single value takes the last.
    """

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        given = vars(args).setdefault("given", {})
        if self.dest in given and self.nargs in ("+", "*"):
            value = given[self.dest] + value
        elif self.dest in given:
            notice_repeat(self, given[self.dest], value)
        given[self.dest] = value
        setattr(args, self.dest, value)


def notice_repeat(action: argparse.Action, earlier: object, last: object) -> None:
    """The values are not shown, since an address may hold a key."""
    if repr(earlier) != repr(last):
        _log.warning("%s was given more than once; the last value counts", action.option_strings[0])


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
    """An abbreviation that fits several flags goes to the first group of `preferred` it fits."""

    def __init__(self, *, preferred: Sequence[Collection[str]] = (), **options: Any) -> None:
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
        for flags in self._preferred:
            preferred = [match for match in matches if match[1] in flags]
            if preferred:
                return preferred
        return matches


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


def add_file_flags(add_argument: Callable[..., object]) -> None:
    add_argument(
        "--records",
        metavar="PATH",
        help="a JMESPath to the records in nested JSON, such as 'data[].questions[]'",
    )
    add_argument(
        "--encoding", metavar="NAME", help="the encoding of text that is not UTF-8, such as gbk"
    )
