"""Read a method's settings from the signature of its `build`, and their values from text."""

import ast
import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

REQUIRED = inspect.Parameter.empty  # the default of a setting that has none
_WORDS = {"true": True, "false": False, "none": None}


class Setting(NamedTuple):
    kind: Any  # a type, or Any if neither the annotation nor the default tells
    help: str
    default: Any


def settings_of(build: Callable[..., Any]) -> dict[str, Setting]:
    """Each named parameter after the first, which takes the `Setup`."""
    namespace = getattr(inspect.unwrap(build), "__globals__", {})
    parameters = list(inspect.signature(build).parameters.values())
    settings = {}
    for parameter in parameters[1:]:
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            settings[parameter.name] = _setting(parameter, namespace)
    return settings


def _setting(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Setting:
    kind = _annotation(parameter, namespace)
    text = ""
    if get_origin(kind) is Annotated:
        kind, *notes = get_args(kind)
        text = " ".join(note for note in notes if isinstance(note, str))
    if kind is parameter.empty:
        kind = _kind_of(parameter.default)
    return Setting(kind, text, parameter.default)


def _annotation(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    """`from __future__ import annotations` leaves text, whose names may not exist at run time."""
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    try:
        return eval(parameter.annotation, namespace)
    except Exception:
        return parameter.empty


def _kind_of(default: Any) -> Any:
    if default is None or default is REQUIRED:
        return Any
    if type(default) is int:  # who writes `alpha=1` may well want 0.5
        return int | float
    return type(default)


def alternatives(kind: Any) -> list[Any]:
    """The types of a union, or the one type."""
    if get_origin(kind) is Annotated:
        return alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [part for member in get_args(kind) for part in alternatives(member)]
    return [kind]


def read_value(text: str, kinds: Sequence[Any]) -> Any:
    """The value that the text stands for, of the first of these types that fits it."""
    for kind in sorted(kinds, key=lambda kind: kind in (str, Any)):  # these take any text
        try:
            return _read(text, kind)
        except (ValueError, KeyError, TypeError):
            continue
    wanted = " or ".join(dict.fromkeys(map(_described, kinds)))
    raise ValueError(f"expected {wanted}, not {text!r}")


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
