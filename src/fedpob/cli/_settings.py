"""A flag for each setting of each method."""

import argparse
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, get_args, get_origin

from fedpob.experiments import METHODS


class _Setting(argparse.Action):
    """Collects the settings given in `args.settings`; the others keep each method's default."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        if self.nargs == 0:
            value = flag == self.option_strings[0]
        args.settings = {**args.settings, self.dest: value}


def add_settings(parser: argparse.ArgumentParser, methods: Iterable[str]) -> None:
    options: dict[str, tuple[Any, str, dict[Any, list[str]]]] = {}
    for method in methods:
        for name, (kind, text, default) in METHODS[method].options().items():
            options.setdefault(name, (kind, text, {}))[2].setdefault(default, []).append(method)
    group = parser.add_argument_group("method settings [default: methods]")
    for name, (kind, text, defaults) in options.items():
        word = name.replace("_", "-")
        shown = "; ".join(f"{value}: {', '.join(users)}" for value, users in defaults.items())
        add = partial(group.add_argument, f"--{word}", action=_Setting, help=f"{text} [{shown}]")
        if kind is bool:
            add(f"--no-{word}", nargs=0)
        elif get_origin(kind) is Literal:
            add(choices=get_args(kind))
        else:
            kind = (get_args(kind) or [kind])[0]  # `float | None` parses as a float
            add(type=kind, metavar={int: "N", float: "X"}.get(kind))
