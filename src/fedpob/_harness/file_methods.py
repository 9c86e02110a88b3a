"""A method from a user's own file.

What its code raises becomes one line that names the place. What it prints goes to standard error,
apart from the results.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any

from fedpob._base.plugins import Plugin, describe, prints_aside, read_plugin
from fedpob.methods import Method, Team


@dataclass(frozen=True)
class FileMethod(Method):
    spec: str = field(kw_only=True)  # FILE.py:NAME
    plugin: Plugin = field(kw_only=True, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process runs the text that this one read, even if the file has changed since."""
        return _load_again, (self.spec, self.plugin, self.name, self.fixed)


def load_method(spec: str) -> FileMethod:
    return _load(spec, read_plugin(spec))


def _load_again(spec: str, plugin: Plugin, name: str, fixed: Mapping[str, Any]) -> FileMethod:
    return replace(_load(spec, plugin), name=name, fixed=fixed)


def _load(spec: str, plugin: Plugin) -> FileMethod:
    method = plugin.load()
    if not isinstance(method, Method) or not callable(method.build):
        example = 'NAME = Method("row", build)'
        raise ValueError(f"{spec} must be a fedpob.methods.Method, as in {example}")
    build = _located(method.build, spec)

    @wraps(method.build)  # its signature holds the settings
    def build_located(*args: Any, **settings: Any) -> Any:
        team = build(*args, **settings)
        if not isinstance(team, tuple) or len(team) != len(Team._fields):
            return team  # whoever runs it says what is wrong
        team = Team(*team)
        if not isinstance(team.agents, Collection):
            return team
        agents: list[Any] = [_Located(agent, spec) for agent in team.agents]
        server: Any = None if team.server is None else _Located(team.server, spec)
        return Team(agents, server, _located(team.active, spec))

    return FileMethod(
        method.query,
        build_located,
        _located(method.isometric, spec),
        _located(method.floats, spec),
        method.name,
        method.fixed,
        spec=spec,
        plugin=plugin,
    )


class _Located:
    """Stands in for a user's agent or server."""

    def __init__(self, target: object, spec: str) -> None:
        self._target = target
        self._spec = spec

    def __getattr__(self, name: str) -> Any:
        return _located(getattr(self._target, name), self._spec)


def _located(value: Any, spec: str) -> Any:
    """A function whose errors name the user's file and line. Other values stay as they are."""
    if not callable(value):
        return value
    function: Callable[..., Any] = value

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            with prints_aside:
                return function(*args, **kwargs)
        except ValueError as error:  # such as a bad setting
            raise ValueError(describe(error, spec)) from error
        except (Exception, SystemExit) as error:
            raise RuntimeError(describe(error, spec)) from error

    return call
