"""Choose a team's winner from what its agents found, and only then look at the test.

The test can change the winner in one way: a clear loss to the starting prompt keeps that.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from math import isclose
from typing import NamedTuple

import numpy as np

from fedpob import Array
from fedpob._base.cells import Partners
from fedpob._base.progress import progress_bar
from fedpob.live._grading import Grader
from fedpob.live._intervals import (
    NO_GAIN,
    Interval,
    effective_size,
    input_numbers,
    interval,
    paired_gain,
)
from fedpob.live._records import ClassMean, ClassScores, Result, Standing, Tested
from fedpob.live._scoring import Outcome
from fedpob.live._team import LiveTeam, classes_of
from fedpob.live._unread import DOUBT, Unread, count_unread
from fedpob.tasks import Example

SHOWN = 5  # standings, the winner's included


class Found(NamedTuple):
    """What the agents of one team found."""

    choices: Sequence[str]  # each one's answer
    tried: Collection[str]
    pool: Collection[str]
    finalists: Sequence[Standing] = ()  # of a race, the winner first
    judged: bool = False
    calls: int = 0  # of a race
    partners: Partners | None = None  # in a race with other teams


def assess(team: LiveTeam, found: Found, start: str | None) -> Result:
    if not found.choices:
        raise RuntimeError(f"team {team.name} scored no prompt: give the search more rounds")
    if found.finalists:
        standings = list(found.finalists[:SHOWN])
        standings += [s for s in found.finalists[SHOWN:] if s["prompt"] == start]
        winner = standings[0]["prompt"]
    elif found.judged:
        standings = []
        winner = Counter(found.choices).most_common(1)[0][0]
    else:
        standings = _after_whole_scores(team, found, start)
        winner = standings[0]["prompt"]

    test = _test(team, [winner, start] if start else [winner])
    gain = _gain(team, winner, start, test)
    rejected = None
    if start and gain and gain["high"] < 0:
        rejected = _tested(team, winner, standings, test)
        winner = start
        standings.sort(key=lambda standing: standing["prompt"] != start)

    result: Result = {
        "splits": {name: len(part) for name, part in team.splits._asdict().items()},
        "winner": _tested(team, winner, standings, test),
        "start": _tested(team, start, standings, test) if start else None,
        "rejected": rejected,
        "gain": gain,
        "standings": standings if found.finalists else standings[:SHOWN],
        "ties": 0 if found.finalists else sum(tied(s, standings[0]) for s in standings[1:]),
        "coverage": {"tried": len(found.tried), "pool": len(found.pool)},
        "classes": _classes(team, winner, start),
        "refusals": team.scorer.refusals(),
        "unread": _unread(team, winner, on_test=rejected is not None),
        "likeness": found.partners,
        "test_inputs": len(set(input_numbers(team.splits.test))),
    }
    team.scorer.finish(list_refusals=False)
    if result["refusals"]:
        team.warn("some requests were refused, and count as wrong; the result lists their rows")
    if result["unread"]["decisive"]:
        team.warn(DOUBT)
    return result


def tied(first: Standing, second: Standing) -> bool:
    return isclose(first["validation"], second["validation"], abs_tol=1e-9)


def _after_whole_scores(team: LiveTeam, found: Found, start: str | None) -> list[Standing]:
    """Every prompt that was scored: the winner, and then the others by score."""

    def standing(prompt: str) -> Standing:
        calls = len(team.splits.validation)
        return {"prompt": prompt, "validation": team.validate(prompt), "calls": calls}

    winner = standing(max(found.choices, key=team.validate))
    scored = [*found.tried, *found.choices]
    if start:
        scored.insert(0, start)
        if team.validate(start) > winner["validation"] or tied(standing(start), winner):
            winner = standing(start)
    others = [standing(prompt) for prompt in dict.fromkeys(scored) if prompt != winner["prompt"]]
    return [winner, *sorted(others, key=lambda other: -other["validation"])]


def _test(team: LiveTeam, prompts: list[str]) -> dict[str, Array]:
    """Each prompt's score on each test example."""
    examples = team.splits.test
    if not examples:
        return {}
    prompts = list(dict.fromkeys(prompts))
    with progress_bar(len(prompts) * len(examples), "call") as bar:
        bar.set_description("test")
        scores = team.scorer.table(prompts, examples, bar.update)
    return dict(zip(prompts, scores, strict=True))


def _tested(
    team: LiveTeam, prompt: str, standings: list[Standing], test: dict[str, Array]
) -> Tested:
    validation = next((s["validation"] for s in standings if s["prompt"] == prompt), None)
    if not standings and team.labelled:  # a judge chose, so nothing has scored it yet
        validation = team.validate(prompt)
    unseen = interval(test[prompt], effective_size(team.splits.test)) if test else None
    return {"prompt": prompt, "validation": validation, "test": unseen}


def _gain(
    team: LiveTeam, winner: str, start: str | None, test: dict[str, Array]
) -> Interval | None:
    if not start or not test:
        return None
    if winner == start:
        return NO_GAIN.copy()
    return paired_gain(test[winner] - test[start], effective_size(team.splits.test))


def _unread(team: LiveTeam, winner: str, on_test: bool) -> Unread:
    """`on_test` says whether the test chose the winner, or the search did."""
    history = team.scorer.history
    part = set(team.splits.test if on_test else team.splits.validation)
    return count_unread(history, [o for o in history if o.example in part], winner)


def _classes(team: LiveTeam, winner: str, start: str | None) -> list[ClassScores]:
    validation = _known_by_class(team, winner, team.splits.validation)
    test = _known_by_class(team, winner, team.splits.test)
    start_test = _known_by_class(team, start, team.splits.test)
    return [
        {
            "label": label,
            "validation": validation.get(label, _mean([])),
            "test": test.get(label, _mean([])),
            "start_test": start_test.get(label, _mean([])) if start else None,
        }
        for label in classes_of(team.grader, [e for part in team.splits for e in part])
    ]


def _known_by_class(
    team: LiveTeam, prompt: str | None, part: list[Example]
) -> dict[str, ClassMean]:
    """From the outcomes that a prompt already has on these examples."""
    known = {o.example: o for o in team.scorer.history if o.prompt == prompt}
    return by_class(team.grader, [known[example] for example in part if example in known])


def by_class(grader: Grader, outcomes: Sequence[Outcome]) -> dict[str, ClassMean]:
    scores: dict[str, list[float]] = {}
    for outcome in outcomes:
        label = grader.label(outcome.example)
        if label is not None:
            scores.setdefault(label, []).append(outcome.score)
    return {label: _mean(scores[label]) for label in sorted(scores)}


def _mean(scores: Sequence[float]) -> ClassMean:
    return {"score": float(np.mean(scores)) if scores else None, "examples": len(scores)}
