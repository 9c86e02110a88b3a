"""Check that a method keeps its side of the contract, so that a slip never becomes a result."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from fedpob._base.checks import check_integer, check_texts
from fedpob._base.signatures import REQUIRED
from fedpob.methods import Method, Setup, Team


def build_team(method: Method, setup: Setup, settings: Mapping[str, Any]) -> Team:
    name = method.name
    for setting, value in settings.items():
        if value is REQUIRED:
            raise ValueError(f"{name} needs a value for its setting {setting}")
    team = method.build(setup, **settings)

    n = len(setup.arms)
    if not isinstance(team, tuple) or len(team) != len(Team._fields):  # a plain triple will do
        raise ValueError(f"{name} must build a Team(agents, server), not {type(team).__name__}")
    team = Team(*team)
    if not hasattr(team.agents, "__len__") or len(team.agents) != n:
        raise ValueError(f"{name} must build a list of {n} agent(s), one for each of setup.arms")
    if team.active is not None and not callable(team.active):
        raise ValueError(f"the active of {name} must be a function from a round to its players")
    calls = ["select", "observe"]
    if method.query == "calls":
        calls.append("finalists")
    if team.server is not None:
        _require(team.server, ["aggregate"], f"the server of {name}")
        calls += ["wants_sync", "upload", "download"]
    for agent in team.agents:
        _require(agent, calls, f"an agent of {name}")
    return team


def _require(party: object, calls: list[str], who: str) -> None:
    missing = [call for call in calls if not callable(getattr(party, call, None))]
    if missing:
        raise ValueError(f"{who} needs the method(s) {', '.join(missing)}")


def checked_players(method: Method, players: Any, n: int) -> list[int]:
    """What `active` returned for a team of n. None stands for all."""
    if players is None:
        return list(range(n))
    if not isinstance(players, Iterable):
        raise ValueError(f"the active of {method.name} must list agents, not {players!r:.60}")
    return [check_integer("an active agent", a, 0, n - 1) for a in players]


def checked_query(method: Method, query: Any, n: int) -> Any:
    """What `select` returned for a pool of n: an int, a tuple of two, or a list of texts."""
    name = method.name
    if method.query == "row":
        return checked_row(name, query, n)
    if method.query == "texts":
        return check_texts(f"what {name} selects", query)
    try:
        first, second = query
    except (TypeError, ValueError):
        raise ValueError(f"{name} must select a pair of rows, not {query!r:.60}") from None
    return checked_row(name, first, n), checked_row(name, second, n)


def checked_row(name: str, row: Any, n: int) -> int:
    try:
        if 0 <= operator.index(row) < n:
            return operator.index(row)
    except TypeError:
        pass
    raise ValueError(f"{name} must choose a row of its pool, from 0 to {n - 1}, not {row!r:.60}")
