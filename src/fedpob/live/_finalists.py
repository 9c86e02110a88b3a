"""What a team found in a race: the finalists of its agents, checked against its own outcomes."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist, fmean
from typing import Any

import numpy as np

from fedpob.live._intervals import interval
from fedpob.live._records import Standing
from fedpob.live._result import Found
from fedpob.live._team import LiveTeam
from fedpob.tasks import Example

_Finalists = Sequence[Sequence[Mapping[str, Any]]]  # for each agent, best first
_Scores = dict[Example, float]  # of one prompt


def found_by_racing(
    team: LiveTeam, pool: Iterable[str], finalists: _Finalists, start: str | None
) -> Found:
    history = team.scorer.history
    scores: dict[str, _Scores] = {}
    for outcome in history:
        scores.setdefault(outcome.prompt, {})[outcome.example] = outcome.score
    standings = _merged(finalists, Counter(outcome.prompt for outcome in history))

    if favourite := _own_favourite(scores, standings[0]["prompt"]):
        team.warn(
            "its own examples clearly favour another prompt than the race's leader, so the "
            "estimates are their plain means; if the teams' tasks differ, race alone"
        )
        prompts = dict.fromkeys([favourite, *(standing["prompt"] for standing in standings)])
        standings = [_plain(prompt, scores[prompt]) for prompt in prompts if prompt in scores]
    for standing in standings[1:]:
        if standing["prompt"] == start and not _beats(standings[0], standing, scores):
            standings.sort(key=lambda other: other["prompt"] != start)
    return Found([standings[0]["prompt"]], set(scores), set(pool), standings, calls=len(history))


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


def _plain(prompt: str, scores: _Scores) -> Standing:
    mean = interval(np.array(list(scores.values())))
    return {
        "prompt": prompt,
        "validation": mean["score"],
        "low": mean["low"],
        "high": mean["high"],
        "calls": len(scores),
        "chance": None,
    }


def _own_favourite(scores: dict[str, _Scores], leader: str) -> str | None:
    """The prompt that beats the leader beyond doubt. Other teams can outvote such a one."""
    leads = {prompt: _lead(own, scores.get(leader, {})) for prompt, own in scores.items()}
    favourite = max(leads, key=leads.__getitem__)
    return favourite if leads[favourite] > _clear_lead(len(leads)) else None


def _beats(leader: Standing, start: Standing, scores: dict[str, _Scores]) -> bool:
    """Estimates differ even when the outcomes do not, so a higher one is not enough."""
    lead = _lead(scores.get(leader["prompt"], {}), scores.get(start["prompt"], {}))
    if leader["low"] > start["validation"]:  # other teams' examples may have shown it
        return lead > -_clear_lead(1)
    return lead > 1e-9


def _lead(first: _Scores, second: _Scores) -> float:
    """On the examples that both prompts met, in standard deviations (McNemar's statistic)."""
    differences = [first[example] - second[example] for example in first if example in second]
    spread = math.hypot(*differences)
    return sum(differences) / spread if spread else 0.0


def _clear_lead(prompts: int) -> float:
    """The lead that luck gives any of so many equal prompts at most once in 40 times."""
    return NormalDist().inv_cdf(1 - 0.025 / prompts)
