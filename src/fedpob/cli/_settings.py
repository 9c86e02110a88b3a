"""A flag for each setting of each method."""

import argparse
import ast
import enum
import logging
from collections.abc import Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from fedpob._base.plugins import is_plugin
from fedpob._base.signatures import REQUIRED, Setting
from fedpob.cli._parser import Parser, notice_repeat
from fedpob.experiments import find_method

_log = logging.getLogger("fedpob")
_WORDS = {"true": True, "false": False, "none": None}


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
    return [method for method in dict.fromkeys(args.method) if is_plugin(method)]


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
    kinds = [kind for setting in by_method.values() for kind in _alternatives(setting.kind)]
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


def _alternatives(kind: Any) -> list[Any]:
    """The types of a union, or the one type."""
    if get_origin(kind) is Annotated:
        return _alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [part for member in get_args(kind) for part in _alternatives(member)]
    return [kind]


def _value_options(kinds: Sequence[Any]) -> dict[str, Any]:
    """How argparse reads a value of any of these types."""

    def parse(text: str) -> Any:
        for kind in sorted(kinds, key=lambda kind: kind in (str, Any)):  # these take any text
            try:
                return _read(text, kind)
            except (ValueError, KeyError, TypeError):
                continue
        wanted = " or ".join(dict.fromkeys(map(_described, kinds)))
        raise argparse.ArgumentTypeError(f"expected {wanted}, not {text!r}")

    if all(get_origin(kind) is Literal for kind in kinds):
        choices = list(dict.fromkeys(choice for kind in kinds for choice in get_args(kind)))
        return {"type": parse, "choices": choices}
    return {"type": parse, "metavar": "N" if set(kinds) == {int} else "X"}


def _read(text: str, kind: Any) -> Any:
    """The value of this type that the text stands for."""
    if get_origin(kind) is Literal:
        return {str(choice): choice for choice in get_args(kind)}[text]
    if kind in (bool, NoneType):
        value = _WORDS[text.lower()]
        if not isinstance(value, kind):
            raise ValueError(text)
        return value
    if kind is Any:
        return _literal(text)
    container = get_origin(kind) or kind
    if container in (list, tuple, Sequence):
        items = [_literal(item) for item in text.strip("[]()").split(",") if item.strip()]
        return tuple(items) if container is tuple else items
    if container in (dict, Mapping):
        return dict(_literal(text))
    if isinstance(kind, enum.EnumType):
        return kind[text]
    return kind(text)


def _literal(text: str) -> Any:
    """A number, True, False, None or another Python literal; failing that, the text itself."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for read in (ast.literal_eval, float):
        try:
            return read(text)
        except (ValueError, SyntaxError):
            continue
    return text


def _described(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return ", ".join(map(str, get_args(kind)))
    if isinstance(kind, enum.EnumType):
        return ", ".join(kind.__members__)
    names = {int: "a whole number", float: "a number", bool: "true, false", NoneType: "none"}
    return names.get(kind, getattr(kind, "__name__", str(kind)))


def warn_of_unused(settings: Mapping[str, Any], methods: Sequence[str]) -> None:
    known = {name for method in methods for name in find_method(method).options()}
    for name in sorted(settings.keys() - known):
        _log.warning("--%s has no effect on %s", name.replace("_", "-"), ", ".join(methods))
