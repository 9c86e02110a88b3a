"""Replays for regret.py, saved as they finish so that an interrupted benchmark resumes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedpob import Array, experiments
from fedpob.tasks import Table

Job = tuple[Table, int]  # a table and a seed


class Runs:
    """One method in one setting, replayed on each job. `settings` may hold the BTL `scale`."""

    def __init__(
        self,
        cache: Path,
        jobs: Sequence[Job],
        method: str,
        agents: int,
        rounds: int,
        **settings: Any,
    ) -> None:
        words = [method, agents, rounds, *(f"{k}={v}" for k, v in sorted(settings.items()))]
        path = cache / ("_".join(map(str, words)) + ".jsonl")
        cache.mkdir(parents=True, exist_ok=True)
        with path.open("a+", buffering=1) as file:
            file.seek(0)
            saved = {(r["table"], r["seed"]): r for r in map(json.loads, file)}
            for table, seed in jobs:
                if (table.name, seed) not in saved:
                    run = _measure(table, method, agents, seed, rounds, **settings)
                    saved[table.name, seed] = {"table": table.name, "seed": seed, **run}
                    print(json.dumps(saved[table.name, seed]), file=file)
        self.tasks = [table.task for table, _ in jobs]
        self.records = [saved[table.name, seed] for table, seed in jobs]

    def __getitem__(self, key: str) -> Array:
        return np.array([record[key] for record in self.records])

    def regret(self, budget: int) -> Array:
        """Each run's regret after this many rounds; for duels, only the last round is known."""
        return self["curve"][:, budget - 1] if "curve" in self.records[0] else self["regret"]


def _measure(
    table: Table,
    method: str,
    agents: int,
    seed: int,
    rounds: int,
    *,
    scale: float | str | None = None,
    shared: float = 0.5,
    **settings: Any,
) -> dict[str, Any]:
    if method.startswith("optuna-"):
        import optuna_search

        assert table.embeddings is not None and agents == 1
        search = getattr(optuna_search, method.removeprefix("optuna-"))
        pool = experiments.split_pools(len(table.scores), 1, seed)[0]
        scores = table.scores[pool]
        rows = search(table.embeddings[pool], scores, seed, rounds)
        curve = scores.max() - np.maximum.accumulate(scores[rows])
        return {"curve": curve.tolist(), "distinct_evaluations": len(set(rows))}
    run = experiments.replay(
        table, method, agents, seed, rounds, settings, scale=scale or 1, shared=shared
    )
    keys = ["regret", "pool_best", "distinct_evaluations", "communication_rounds", "bytes"]
    record = {key: run[key] for key in keys}
    if scale is None:
        record["curve"] = (run["pool_best"] - np.array(run["curve"])).tolist()
    return record


def subset(tables: Sequence[Table], per_task: int) -> list[Job]:
    """A few tables of each task, the models taken in rotation, with seeds 0, 1, ..."""
    jobs = []
    for i, task in enumerate(sorted({table.task for table in tables})):
        own = [table for table in tables if table.task == task]
        jobs += [(own[(3 * i + k) % len(own)], k % 5) for k in range(per_task)]
    return jobs
