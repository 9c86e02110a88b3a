"""The record of a run. docs/replay.md describes each field."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from fedpob import AgentLike, Array, Round
from fedpob._harness.contract import checked_row
from fedpob.methods import Method, Setup


class Best(TypedDict):
    """An agent's answer."""

    row: int | None
    prompt: str | None
    score: float | None


class Costs(TypedDict):
    evaluations: int
    distinct_evaluations: int
    llm_calls: int | None
    writing_calls: int
    communication_rounds: int
    bytes: int


class Run(Costs):
    method: str
    agents: int
    seed: int
    rounds: int
    settings: dict[str, Any]
    pools: list[list[int]]
    picks: list[list[Any]]  # by agent and round
    feedback: list[list[Any]]
    sync_rounds: list[int]
    best: list[Best]


class Replay(Run):
    """A run on recorded scores."""

    table: str
    task: str
    curve: list[float]
    running_max: NotRequired[list[float]]
    pool_best: float
    regret: float
    cumulative_regret: list[float]
    models: NotRequired[list[str]]  # by agent, where they differ


def record_of(
    method: Method,
    setup: Setup,
    settings: Mapping[str, Any],
    pools: Sequence[Sequence[int]] | None,
    agents: Sequence[AgentLike],
    rounds: Sequence[Round],
    costs: Costs,
) -> Run:
    """`pools` holds each agent's rows in a common table, by which the record names them."""
    if pools is None:
        pools = [range(len(u)) for u in setup.arms]
    rows = [list(map(int, pool)) for pool in pools]
    picks = []
    feedback = []
    best = []
    for a, agent in enumerate(agents):
        queries = [played.queries.get(a) for played in rounds]
        answers = [played.feedback.get(a) for played in rounds]
        texts = setup.prompts[a] if setup.prompts else None
        picks.append([_in_table(query, rows[a]) for query in queries])
        feedback.append(answers)
        best.append(_best(method, agent, rows[a], texts, queries, answers))
    return {
        "method": method.name,
        "agents": len(agents),
        "seed": setup.seed,
        "rounds": len(rounds),
        "settings": recorded_settings(settings),
        "pools": rows,
        "picks": picks,
        "feedback": feedback,
        "sync_rounds": [t for t, played in enumerate(rounds, 1) if played.exchanges],
        "best": best,
        **costs,
    }


def _in_table(query: Any, rows: list[int]) -> Any:
    if isinstance(query, int):
        return rows[query]
    if isinstance(query, tuple):
        return [rows[p] for p in query]
    return query  # texts, or None for a round that the agent sat out


def _best(
    method: Method,
    agent: AgentLike,
    rows: list[int],
    texts: Sequence[str] | None,
    queries: list[Any],
    answers: list[Any],
) -> Best:
    """The prompt that an agent recommends, or else its best observed or its last first prompt."""
    seen = [pair for pair in zip(queries, answers, strict=True) if pair[1] is not None]
    if not seen:
        return {"row": None, "prompt": None, "score": None}
    if method.query == "texts":
        scored = [pair for written, scores in seen for pair in zip(written, scores, strict=True)]
        text, score = max(scored, key=lambda pair: pair[1])
        return {"row": None, "prompt": text, "score": score}

    if hasattr(agent, "recommend"):
        p = checked_row(method.name, agent.recommend(), len(rows))
        # It is None after duels, and for a prompt that the agent never played.
        score = max((answer for query, answer in seen if query == p), default=None)
    elif method.query == "row":
        p, score = max(seen, key=lambda pair: pair[1])
    else:
        last_pair, _ = seen[-1]
        p = last_pair[0]
        score = None
    return {"row": rows[p], "prompt": None if texts is None else texts[p], "score": score}


class NoAnswer(ValueError):
    """An agent never played, so its run cannot be judged."""


def answer_rows(run: Run) -> list[int]:
    """The row that each agent ends with."""
    rows = []
    for a, best in enumerate(run["best"]):
        if best["row"] is None:
            raise NoAnswer(
                f"{run['method']} left agent {a} out of all {run['rounds']} rounds with seed "
                f"{run['seed']}, so it has no answer; let every agent play at least once"
            )
        rows.append(best["row"])
    return rows


def picked_scores(run: Run, truth: Sequence[Array]) -> Array:
    """By agent and round, the score of the pick, or of a duel's first prompt.

    An agent that sits a round out keeps its last pick, and before its first has its pool's worst.
    """
    picked = []
    for scores, pool, picks in zip(truth, run["pools"], run["picks"], strict=True):
        row = pool[int(scores[pool].argmin())]
        rows = []
        for pick in picks:
            if isinstance(pick, list):
                row = pick[0]
            elif pick is not None:
                row = pick
            rows.append(row)
        picked.append(scores[rows])
    return np.array(picked)


def recorded_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as JSON can hold them: infinity, and any object, becomes text."""
    return {name: _recorded(value) for name, value in settings.items()}


def _recorded(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_recorded(item) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return value
    if value is None or isinstance(value, int | str):
        return value
    return getattr(value, "__name__", str(value))
