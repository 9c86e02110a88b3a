"""A flag for each setting of each method."""

import argparse
import logging
from collections.abc import Iterable, Mapping, Sequence
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from fedpob._base.plugins import is_plugin
from fedpob._base.signatures import REQUIRED, Setting, alternatives, read_value
from fedpob._harness.registry import untuned
from fedpob.cli._parser import Parser, notice_repeat
from fedpob.experiments import find_method

_log = logging.getLogger("fedpob")


class _KeepSetting(argparse.Action):
    """Collects the settings given in `args.settings`; the others keep each method's default."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        name = self.dest.removeprefix("setting ")
        if self.nargs == 0:
            value = flag == self.option_strings[0]  # the other is --no-NAME
        if name in args.settings:
            notice_repeat(self, args.settings[name], value)
        args.settings = {**args.settings, name: value}


def add_method_flags(parser: Parser, command: str, built_in: list[str], words: list[str]) -> None:
    """`words` are the command's arguments, which may name methods with flags of their own."""
    own = _own_methods(words)
    parser.add_help_all()
    # Those who optimize seldom tune a method, unless it is their own.
    if command == "optimize" and not own:
        parser.end_short_help()
    _add_settings(parser, built_in + own)


def _own_methods(words: list[str]) -> list[str]:
    """Each FILE.py:NAME that --method or --against is given."""
    scout = argparse.ArgumentParser(add_help=False)
    scout.add_argument("--method", "--against", nargs="*", action="extend", default=[])
    args, _ = scout.parse_known_args(words)
    return list(filter(is_plugin, dict.fromkeys(map(untuned, args.method))))


def _add_settings(parser: argparse.ArgumentParser, methods: Iterable[str]) -> None:
    """Methods that have a setting of the same name share its flag."""
    by_name: dict[str, dict[str, Setting]] = {}
    for method in methods:
        for name, setting in find_method(method).options().items():
            by_name.setdefault(name, {})[method] = setting
    group = parser.add_argument_group("method settings [default: methods]")
    for name, by_method in by_name.items():
        _add_flag(group, name, by_method)


def _add_flag(group: Any, name: str, by_method: Mapping[str, Setting]) -> None:
    kinds = [kind for setting in by_method.values() for kind in alternatives(setting.kind)]
    common = {
        "action": _KeepSetting,
        "dest": f"setting {name}",  # apart from the command's own arguments
        "default": argparse.SUPPRESS,
        "help": _help(by_method).replace("%", "%%"),
    }
    word = name.replace("_", "-")
    switch = set(kinds) - {NoneType} == {bool}
    for prefix in ("", "method-", "method-method-"):  # the command's own flags keep their names
        flag = f"--{prefix}{word}"
        try:
            if switch:
                group.add_argument(flag, f"--no-{prefix}{word}", nargs=0, **common)
            else:
                group.add_argument(flag, **_value_options(kinds), **common)
            return
        except argparse.ArgumentError:
            continue


def _help(by_method: Mapping[str, Setting]) -> str:
    users: dict[str, list[str]] = {}  # by default value
    for method, setting in by_method.items():
        default = getattr(setting.default, "__name__", str(setting.default))
        if setting.default is REQUIRED:
            default = "required"
        users.setdefault(default, []).append(method)
    defaults = "; ".join(f"{default}: {', '.join(names)}" for default, names in users.items())
    text = next(iter(by_method.values())).help
    return f"{text} [{defaults}]"


def _value_options(kinds: Sequence[Any]) -> dict[str, Any]:
    """How argparse reads a value of any of these types."""

    def parse(text: str) -> Any:
        try:
            return read_value(text, kinds)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    if all(get_origin(kind) is Literal for kind in kinds):
        choices = list(dict.fromkeys(choice for kind in kinds for choice in get_args(kind)))
        return {"type": parse, "choices": choices}
    return {"type": parse, "metavar": "N" if set(kinds) == {int} else "X"}


def open_settings(name: str) -> set[str]:
    """The settings of a method that a flag reaches."""
    method = find_method(name)
    return method.options().keys() - method.fixed.keys()


def warn_of_unused(settings: Mapping[str, Any], methods: Sequence[str]) -> None:
    known = {name for method in methods for name in open_settings(method)}
    for name in sorted(settings.keys() - known):
        _log.warning("--%s has no effect on %s", name.replace("_", "-"), ", ".join(methods))
