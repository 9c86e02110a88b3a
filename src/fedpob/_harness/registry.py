"""The built-in methods by name, the way to a user's own, and `NAME@setting=value` for either."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args, get_type_hints

from fedpob import baselines, breeder, fast, halving, methods, neural, plus, race
from fedpob._base.plugins import is_plugin
from fedpob._base.signatures import alternatives, read_value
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

    `@setting=value,setting=value` after either name fixes those settings for this method alone.
    With `reference`, the names of the paper's two methods give the literal classes.
    """
    if isinstance(name, Method):
        return name
    if not isinstance(name, str):
        raise ValueError(f"a method is a name, FILE.py:NAME or a Method, not {name!r:.60}")
    plain = untuned(name)
    if plain != name:
        return _tuned(named_method(plain, reference), name[len(plain) + 1 :])
    if reference and name in methods.REFERENCE:
        return methods.REFERENCE[name]
    if name in METHODS:
        return METHODS[name]
    if is_plugin(name):
        method = load_method(name)
        if not method.name or method.name in METHODS:  # it must not pass for a built-in one
            return replace(method, name=name)
        return method
    raise ValueError(f"unknown method {name!r}; choose from {', '.join(METHODS)}, or FILE.py:NAME")


def untuned(name: str) -> str:
    """A method's name without its `@setting=value`. A file's path may hold an @ too."""
    if name in METHODS:
        return name
    if file := re.match(r".*?\.py:\w+(?=@|$)", name):
        return file[0]
    if is_plugin(name):
        return name
    return name.partition("@")[0]


def _tuned(method: Method, text: str) -> Method:
    name = f"{method.name}@{text}"
    options = method.options()
    fixed = {}
    for part in re.split(r",(?=\s*[\w-]+\s*=)", text):  # other commas belong to a list's value
        word, _, value = map(str.strip, part.partition("="))
        setting = word.replace("-", "_")
        if not setting or not value:
            raise ValueError(f"{name}: expected setting=value after the @, not {part!r}")
        if setting not in options:
            known = ", ".join(options) or "none"
            raise ValueError(f"there is no setting {word!r}; {method.name} has {known}")
        if setting in fixed:
            raise ValueError(f"{name} sets {setting} twice")
        try:
            fixed[setting] = read_value(value, alternatives(options[setting].kind))
        except ValueError as error:
            raise ValueError(f"{setting} in {name}: {error}") from None
    return replace(method, name=name, fixed={**method.fixed, **fixed})


def is_built_in(method: Method) -> bool:
    """Whether its code is ours, whatever its name and settings."""
    ours = (*METHODS.values(), *methods.REFERENCE.values())
    return any(method.build is known.build for known in ours)


def named_method(name: str | Method, reference: bool = False) -> Method:
    """`find_method`, with `.name` set to what records and messages call the method."""
    method = find_method(name, reference)
    if isinstance(name, str) and name in METHODS:
        method = replace(method, name=name)
    elif not method.name:
        method = replace(method, name=_default_name(method))
    if method.query not in _QUERIES:
        kinds = ", ".join(_QUERIES)
        raise ValueError(f"the query of {method.name} must be one of {kinds}, not {method.query!r}")
    return method


def named_methods(names: Iterable[str], reference: bool = False) -> dict[str, Method]:
    """`named_method` of each. Files whose methods have one name are told apart by their paths."""
    found = {name: named_method(name, reference) for name in names}
    uses = Counter(method.name for method in found.values())
    for name, method in found.items():
        if uses[method.name] > 1:
            found[name] = replace(method, name=name)
    return found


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
