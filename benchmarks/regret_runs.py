"""Replays for regret.py, saved as they finish so that an interrupted benchmark resumes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from regret_variants import VARIANTS

from fedpob import Array, experiments
from fedpob.tasks import Table


class SeededTable(NamedTuple):
    table: Table
    seed: int


class Trial(NamedTuple):
    """One method in one setting."""

    method: str
    agents: int
    rounds: int
    settings: Mapping[str, Any] = {}
    scale: float | str = 1.0  # of the duels


class Record(TypedDict):
    table: str
    seed: int
    regret: float
    curve: list[float]  # the regret by round
    distinct_evaluations: int
    communication_rounds: NotRequired[int]
    bytes: NotRequired[int]


class Runs:
    """A trial, replayed on each job."""

    def __init__(self, cache: Path, jobs: Sequence[SeededTable], trial: Trial) -> None:
        words = [trial.method, trial.agents, trial.rounds, trial.scale]
        words += [f"{name}={value}" for name, value in sorted(trial.settings.items())]
        path = cache / ("_".join(map(str, words)) + ".jsonl")
        cache.mkdir(parents=True, exist_ok=True)
        with path.open("a+", buffering=1) as file:
            file.seek(0)
            saved = {(record["table"], record["seed"]): record for record in map(json.loads, file)}
            for table, seed in jobs:
                if (table.name, seed) not in saved:
                    saved[table.name, seed] = _measure(table, seed, trial)
                    print(json.dumps(saved[table.name, seed]), file=file)
        self.tasks = [table.task for table, _ in jobs]
        self.records = [saved[table.name, seed] for table, seed in jobs]

    def __getitem__(self, field: str) -> Array:
        return np.array([record[field] for record in self.records])

    def regret(self, rounds: int) -> Array:
        """Each run's regret after this many rounds of score feedback."""
        return self["curve"][:, rounds - 1]


def _measure(table: Table, seed: int, trial: Trial) -> Record:
    if trial.method.startswith("optuna-"):
        return _measure_optuna(table, seed, trial)
    method = VARIANTS.get(trial.method) or trial.method
    run = experiments.replay(
        table, method, trial.agents, seed, trial.rounds, trial.settings, scale=trial.scale
    )
    return {
        "table": table.name,
        "seed": seed,
        "regret": run["regret"],
        "curve": [run["pool_best"] - score for score in run["curve"]],
        "distinct_evaluations": run["distinct_evaluations"],
        "communication_rounds": run["communication_rounds"],
        "bytes": run["bytes"],
    }


def _measure_optuna(table: Table, seed: int, trial: Trial) -> Record:
    import optuna_search

    search = {"optuna-tpe": optuna_search.tpe, "optuna-gp": optuna_search.gp}[trial.method]
    (pool,) = experiments.split_pools(len(table.scores), trial.agents, seed)
    scores = table.scores[pool]
    rows = search(np.asarray(table.embeddings)[pool], scores, seed, trial.rounds)
    curve = (scores.max() - np.maximum.accumulate(scores[rows])).tolist()
    return {
        "table": table.name,
        "seed": seed,
        "regret": curve[-1],
        "curve": curve,
        "distinct_evaluations": len(set(rows)),
    }


def subset(tables: Sequence[Table], per_task: int) -> list[SeededTable]:
    """A few tables of each task, the models taken in rotation, with seeds 0, 1, ..."""
    jobs = []
    for i, task in enumerate(sorted({table.task for table in tables})):
        own = [table for table in tables if table.task == task]
        jobs += [SeededTable(own[(3 * i + k) % len(own)], k % 5) for k in range(per_task)]
    return jobs
