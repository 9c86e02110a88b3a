"""What a team found in a race: the finalists of its agents, in one list."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from fedpob._base.cells import Partners
from fedpob.live._records import Standing
from fedpob.live._result import Found
from fedpob.live._team import LiveTeam

_Finalists = Sequence[Sequence[Mapping[str, Any]]]  # for each agent, best first


def found_by_racing(
    team: LiveTeam, pool: Iterable[str], finalists: _Finalists, partners: Partners | None
) -> Found:
    calls = Counter(outcome.prompt for outcome in team.scorer.history)
    standings = _merged(finalists, calls)
    winner = standings[0]["prompt"]
    return Found([winner], set(calls), set(pool), standings, calls=calls.total(), partners=partners)


def _merged(finalists: _Finalists, calls: Counter[str]) -> list[Standing]:
    """One list for all the agents. The prompt that most of them recommend leads it."""
    views: dict[str, list[Mapping[str, Any]]] = {}
    for own in finalists:
        for finalist in own:
            views.setdefault(finalist["prompt"], []).append(finalist)
    standings = [_averaged(prompt, seen) for prompt, seen in views.items()]
    if len(finalists) == 1:
        return standings
    for standing in standings:
        standing["calls"] = calls[standing["prompt"]]
        standing["chance"] = None  # each agent's is among the prompts of its own pool
    votes = Counter(own[0]["prompt"] for own in finalists)
    return sorted(standings, key=lambda s: (-votes[s["prompt"]], -s["validation"]))


def _averaged(prompt: str, views: Sequence[Mapping[str, Any]]) -> Standing:
    """A finalist, averaged over the agents that name it."""
    return {
        "prompt": prompt,
        "validation": fmean(view["estimate"] for view in views),
        "low": fmean(view["low"] for view in views),
        "high": fmean(view["high"] for view in views),
        "calls": views[0]["calls"],
        "chance": views[0]["chance"],
    }
