"""Read a method's settings from the signature of the function that builds it."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, get_args, get_origin

REQUIRED = inspect.Parameter.empty  # the default of a setting that has none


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
