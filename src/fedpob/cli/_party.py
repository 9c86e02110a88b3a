"""Read the options of `fedpob optimize` from a mapping, for a program that owns the loop."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fedpob.cli._main import parse

if TYPE_CHECKING:
    from fedpob.live import Party

_NOT_FOR_A_PARTY = ("dry-run", "json", "help", "help-all")


@contextmanager
def open_party(options: Mapping[str, Any], *, hold_out: bool = True) -> Iterator["Party"]:
    """The team that `fedpob optimize` would make of these flags, which are given without dashes.

    A list repeats its flag, True gives a flag that has no value, and False or None leaves it out.
    Without `hold_out`, no test split is taken from the examples.
    """
    from fedpob.cli._optimize import session_from  # the other commands must not load these
    from fedpob.live import Party

    words = ["optimize"]
    for name, given in options.items():
        if name in _NOT_FOR_A_PARTY:
            raise ValueError(f"{name} is for the command fedpob optimize, not for a party")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                words.append(f"--{name}")
            elif value is not None and value is not False:
                words.append(f"--{name}={value}")
    with session_from(parse(words), hold_out) as session:
        yield Party(session)
