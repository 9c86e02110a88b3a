"""runs.jsonl: a line for each finished run, so that a study resumes."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import numpy as np

import fedpob
from fedpob import experiments
from fedpob._harness.file_methods import FileMethod
from fedpob._harness.records import Replay, picked_scores, recorded_settings
from fedpob._harness.registry import named_method
from fedpob.methods import Method
from fedpob.tasks import Table

FORMAT = 1  # of runs.jsonl and paper.json; see docs/results.md
Progress = Callable[[int, int], None]  # the runs that are done, and their total


class StudyJob(TypedDict):
    """The arguments of `experiments.replay`."""

    table: Table
    method: str | Method
    agents: int
    seed: int
    rounds: int
    settings: dict[str, Any]
    scale: float | str


class Digest(TypedDict):
    """What the tables and figures need of a run."""

    method: str
    agents: int
    seed: int
    sync_rounds: list[int]
    evaluations: int
    distinct_evaluations: int
    communication_rounds: int
    bytes: int
    regret: float
    pool_best: float
    pool_mean: float
    curve: list[float]
    best_agent: list[float]  # by round, the best score that any agent has found
    running_max: float
    rows: list[int]  # the agents' answers


class StudyRun(Digest):
    table: Table


def stored_runs(
    jobs: Sequence[StudyJob], path: Path, processes: int, progress: Progress | None = None
) -> list[StudyRun]:
    """The result of each job. Only those that the file lacks are run, and then added to it."""
    keys = _keys(jobs)
    with path.open("a+b") as file:
        saved = _read(file)
        done = {}
        todo = {}
        for key, job in zip(keys, jobs, strict=True):
            if key in saved and isinstance(job["method"], str):  # an object's code may be new
                done[key] = saved[key]
            else:
                todo[key] = job
        total = len(done) + len(todo)
        if progress:
            progress(len(done), total)

        # Table by table, so that each is reduced to its span once.
        order = sorted(todo, key=lambda key: todo[key]["table"].name)
        runs = experiments.replay_many([todo[key] for key in order], processes)
        for run, key in zip(runs, order, strict=True):
            done[key] = _digest(run, todo[key]["table"])
            line = json.dumps({"format": FORMAT, "key": key, **done[key]}, separators=(",", ":"))
            file.write(line.encode() + b"\n")
            file.flush()
            if progress:
                progress(len(done), total)
    return [{**done[key], "table": job["table"]} for key, job in zip(keys, jobs, strict=True)]


def _read(file: BinaryIO) -> dict[str, Digest]:
    """The saved runs by key. It leaves the file ready for a new line."""
    saved = {}
    file.seek(0)
    line = b"\n"
    for line in file:
        try:
            record = json.loads(line)
            saved[record["key"]] = record
        except (ValueError, KeyError, TypeError):  # cut short by a stop: it runs again
            continue
    if not line.endswith(b"\n"):
        file.write(b"\n")
    return saved


def _keys(jobs: Iterable[StudyJob]) -> list[str]:
    """For each job, a hash of all that decides its result."""
    tables: dict[int, str] = {}  # these two are slow to work out, and most jobs share them
    methods: dict[str, dict[str, Any]] = {}
    keys = []
    for job in jobs:
        table = job["table"]
        if id(table) not in tables:
            tables[id(table)] = _contents(table)
        competitor = repr((job["method"], job["settings"]))
        if competitor not in methods:
            methods[competitor] = _described(job["method"], job["settings"])
        fields = {**job, "table": tables[id(table)], **methods[competitor]}
        text = json.dumps([FORMAT, fedpob.__version__, fields], sort_keys=True)
        keys.append(hashlib.sha256(text.encode()).hexdigest()[:24])
    return keys


def _contents(table: Table) -> str:
    numbers = np.column_stack([table.scores, np.asarray(table.embeddings)]).T
    return hashlib.sha256(numbers.astype("<f4").tobytes()).hexdigest()


def _described(given: str | Method, settings: dict[str, Any]) -> dict[str, Any]:
    method = named_method(given)
    settings = method.settings(settings)
    if isinstance(given, Method):  # apart from any method that is known by this name
        return {"method": method.name, "settings": recorded_settings(settings), "code": None}
    if isinstance(method, FileMethod):
        code = method.plugin.fingerprint()
        return {"method": given, "settings": recorded_settings(settings), "code": code}
    return {"method": given, "settings": settings}


def _digest(run: Replay, table: Table) -> Digest:
    picked = picked_scores(run, [table.scores] * run["agents"])
    return {
        "method": run["method"],
        "agents": run["agents"],
        "seed": run["seed"],
        "sync_rounds": run["sync_rounds"],
        "evaluations": run["evaluations"],
        "distinct_evaluations": run["distinct_evaluations"],
        "communication_rounds": run["communication_rounds"],
        "bytes": run["bytes"],
        "regret": run["regret"],
        "pool_best": run["pool_best"],
        "pool_mean": float(np.mean([table.scores[pool].mean() for pool in run["pools"]])),
        "curve": np.round(run["curve"], 6).tolist(),
        "best_agent": np.maximum.accumulate(picked.max(axis=0)).round(6).tolist(),
        "running_max": float(picked.max(axis=1).mean()),
        "rows": [best["row"] for best in run["best"] if best["row"] is not None],
    }
