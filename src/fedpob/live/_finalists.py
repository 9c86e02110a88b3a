"""What a team found in a race, from the finalists of its agents."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from fedpob.live._assess import Found
from fedpob.live._records import Standing
from fedpob.live._team import Team


def found_by_racing(
    team: Team, pool: Iterable[str], finalists: Sequence[Sequence[Mapping[str, Any]]]
) -> Found:
    """`finalists` has those of each of the team's agents, best first."""
    leaders = [own[0]["prompt"] for own in finalists]
    views: dict[str, list[Mapping[str, Any]]] = {}
    for own in finalists:
        for finalist in own:
            views.setdefault(finalist["prompt"], []).append(finalist)
    history = team.scorer.history
    standings = [_standing(prompt, seen) for prompt, seen in views.items()]
    if len(finalists) > 1:
        calls = Counter(outcome.prompt for outcome in history)
        for standing in standings:
            standing["calls"] = calls[standing["prompt"]]
            standing["chance"] = None  # each agent's is among the prompts of its own pool
        standings.sort(key=lambda s: (-leaders.count(s["prompt"]), -s["validation"]))
    tried = {outcome.prompt for outcome in history}
    return Found(leaders, tried, set(pool), standings, calls=len(history))


def _standing(prompt: str, views: Sequence[Mapping[str, Any]]) -> Standing:
    """A finalist, averaged over the agents that name it."""
    return {
        "prompt": prompt,
        "validation": fmean(view["estimate"] for view in views),
        "low": fmean(view["low"] for view in views),
        "high": fmean(view["high"] for view in views),
        "calls": views[0]["calls"],
        "chance": views[0]["chance"],
    }
