"""Judge a run by the true scores, which no agent sees: its regret, and its progress by round."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedpob import Array
from fedpob._harness.records import Run, answer_rows, picked_scores


def judged(run: Run, truth: Sequence[Array], duels: bool) -> dict[str, Any]:
    """The run with the fields that a `Replay` adds. `truth` has each agent's scores, by row."""
    best = [float(scores[row]) for scores, row in zip(truth, answer_rows(run), strict=True)]
    tops = [scores[pool].max() for scores, pool in zip(truth, run["pools"], strict=True)]
    pool_best = float(np.mean(tops))
    losses = list(map(_losses, run["picks"], truth, tops))
    return {
        **run,
        "best": [{**answer, "score": s} for answer, s in zip(run["best"], best, strict=True)],
        **_curves(run, truth, best, duels),
        "pool_best": pool_best,
        "regret": max(0.0, pool_best - float(np.mean(best))),
        "cumulative_regret": np.cumsum(losses, axis=1).mean(axis=0).tolist(),
    }


def _losses(picks: Sequence[Any], scores: Array, top: float) -> Array:
    """One agent's regret in each round. A duel costs its prompts' mean, and sitting out nothing."""
    played = [t for t, pick in enumerate(picks) if pick is not None]
    rows = np.array([picks[t] for t in played]).reshape(len(played), -1)
    losses = np.zeros(len(picks))
    losses[played] = (top - scores[rows]).mean(axis=1)
    return losses


def _curves(
    run: Run, truth: Sequence[Array], best: list[float], duels: bool
) -> dict[str, list[float]]:
    picked = picked_scores(run, truth)
    if duels:  # no real user can observe the maximum, but the paper reports it
        running_max = np.maximum.accumulate(picked, axis=1)
        return {
            "curve": picked.mean(axis=0).tolist(),
            "running_max": running_max.mean(axis=0).tolist(),
        }
    leaders = np.array(list(map(_leader_scores, picked, run["feedback"])))
    leaders[:, -1] = best  # an agent may recommend another prompt in the end
    return {"curve": leaders.mean(axis=0).tolist()}


def _leader_scores(picked: Array, feedback: Sequence[float | None]) -> Array:
    """By round, the true score of the prompt that has looked best to one agent so far."""
    leader = 0
    highest = -np.inf
    leaders = []
    for t, seen in enumerate(feedback):
        if seen is not None and seen > highest:
            leader = t
            highest = seen
        leaders.append(leader)
    return picked[leaders]
