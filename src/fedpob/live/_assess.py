"""Choose a team's winner from what its agents found, and only then look at the test."""

from collections import Counter
from collections.abc import Collection, Sequence
from math import isclose
from typing import NamedTuple

import numpy as np

from fedpob import Array
from fedpob.live._inputs import progress_bar
from fedpob.live._intervals import NO_GAIN, Interval, interval, paired_gain
from fedpob.live._records import ClassScores, Entry, Mean, Result, Standing
from fedpob.live._scoring import Outcome
from fedpob.live._team import Team, classes_of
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


def assess(team: Team, found: Found, start: str | None) -> Result:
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
    result: Result = {
        "splits": {name: len(part) for name, part in team.splits._asdict().items()},
        "winner": _entry(team, winner, standings, test),
        "start": _entry(team, start, standings, test) if start else None,
        "gain": _gain(winner, start, test),
        "standings": standings if found.finalists else standings[:SHOWN],
        "ties": 0 if found.finalists else sum(tied(s, standings[0]) for s in standings[1:]),
        "coverage": {"tried": len(found.tried), "pool": len(found.pool)},
        "classes": _by_class(team, winner, start),
        "refusals": team.scorer.refusals(),
    }
    team.scorer.finish(list_refusals=False)
    if result["refusals"]:
        team.warn("some requests were refused, and count as wrong; the result lists their rows")
    return result


def tied(first: Standing, second: Standing) -> bool:
    return isclose(first["validation"], second["validation"], abs_tol=1e-9)


def _after_whole_scores(team: Team, found: Found, start: str | None) -> list[Standing]:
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


def _test(team: Team, prompts: list[str]) -> dict[str, Array]:
    """Each prompt's score on each test example."""
    examples = team.splits.test
    if not examples:
        return {}
    prompts = list(dict.fromkeys(prompts))
    with progress_bar(len(prompts) * len(examples), "call") as bar:
        bar.set_description("test")
        scores = team.scorer.table(prompts, examples, bar.update)
    return dict(zip(prompts, scores, strict=True))


def _entry(team: Team, prompt: str, standings: list[Standing], test: dict[str, Array]) -> Entry:
    validation = next((s["validation"] for s in standings if s["prompt"] == prompt), None)
    if not standings and team.labelled:  # a judge chose, so nothing has scored it yet
        validation = team.validate(prompt)
    unseen = interval(test[prompt]) if test else None
    return {"prompt": prompt, "validation": validation, "test": unseen}


def _gain(winner: str, start: str | None, test: dict[str, Array]) -> Interval | None:
    if not start or not test:
        return None
    if winner == start:
        return NO_GAIN.copy()
    return paired_gain(test[winner] - test[start])


def _by_class(team: Team, winner: str, start: str | None) -> list[ClassScores]:
    validation = _class_scores(team, winner, team.splits.validation)
    test = _class_scores(team, winner, team.splits.test)
    start_test = _class_scores(team, start, team.splits.test)
    return [
        {
            "label": label,
            "validation": mean_of(validation.get(label, [])),
            "test": mean_of(test.get(label, [])),
            "start_test": mean_of(start_test.get(label, [])) if start else None,
        }
        for label in classes_of(team.grader, [e for part in team.splits for e in part])
    ]


def _class_scores(team: Team, prompt: str | None, part: list[Example]) -> dict[str, list[Outcome]]:
    """The outcomes that a prompt already has on these examples, by class."""
    known = {o.example: o for o in team.scorer.history if o.prompt == prompt}
    classes: dict[str, list[Outcome]] = {}
    for example in part:
        label = team.grader.label(example)
        if label is not None and example in known:
            classes.setdefault(label, []).append(known[example])
    return classes


def mean_of(outcomes: Sequence[Outcome]) -> Mean:
    score = float(np.mean([outcome.score for outcome in outcomes])) if outcomes else None
    return {"score": score, "examples": len(outcomes)}
