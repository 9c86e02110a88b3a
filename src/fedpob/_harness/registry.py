"""The built-in methods by name, and the way to a user's own."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args, get_type_hints

from fedpob import baselines, breeder, fast, halving, methods, neural, plus, race
from fedpob._base.plugins import is_plugin
from fedpob._harness.file_methods import load_method
from fedpob.methods import Method

METHODS = {
    **methods.REFERENCE,
    **fast.METHODS,  # the same decisions under the same names
    **plus.METHODS,
    **race.METHODS,
    **halving.METHODS,
    **baselines.METHODS,
    **neural.METHODS,
    **breeder.METHODS,
}
_QUERIES = get_args(get_type_hints(Method)["query"])


def find_method(name: str | Method, reference: bool = False) -> Method:
    """A method from its name, from FILE.py:NAME, or as it is given.

    With `reference`, the names of the paper's two methods give the literal classes.
    """
    if isinstance(name, Method):
        return name
    if not isinstance(name, str):
        raise ValueError(f"a method is a name, FILE.py:NAME or a Method, not {name!r:.60}")
    if reference and name in methods.REFERENCE:
        return methods.REFERENCE[name]
    if name in METHODS:
        return METHODS[name]
    if is_plugin(name):
        return load_method(name)
    raise ValueError(f"unknown method {name!r}; choose from {', '.join(METHODS)}, or FILE.py:NAME")


def named_method(name: str | Method, reference: bool = False) -> Method:
    """`find_method`, with `.name` set to what records and messages call the method."""
    method = find_method(name, reference)
    if isinstance(name, str):
        method = replace(method, name=name)
    elif not method.name:
        method = replace(method, name=_default_name(method))
    if method.query not in _QUERIES:
        kinds = ", ".join(_QUERIES)
        raise ValueError(f"the query of {method.name} must be one of {kinds}, not {method.query!r}")
    return method


def _default_name(method: Method) -> str:
    for name, known in (*METHODS.items(), *methods.REFERENCE.items()):
        if method is known:
            return name
    return getattr(method.build, "__name__", "custom")


def settings_for(method: Method, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of a method's settings. Another built-in method's is left out, not refused."""
    settings = method.settings(given)
    for name in sorted(given.keys() - settings.keys()):
        if not any(name in other.options() for other in METHODS.values()):
            known = ", ".join(settings) or "none"
            raise ValueError(f"there is no setting {name!r}; {method.name} has {known}")
    return settings


def settings_among(
    methods: Iterable[str | Method], method: str | Method, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The settings that were given for several methods, less those that only the others have."""
    theirs = {name for other in methods for name in find_method(other).options()}
    theirs -= find_method(method).options().keys()
    return {name: value for name, value in given.items() if name not in theirs}
