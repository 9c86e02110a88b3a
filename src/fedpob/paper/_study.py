"""Run every entry on every table with every seed."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedpob import experiments, neural
from fedpob._harness.registry import METHODS, named_method, named_methods, settings_among, untuned
from fedpob.methods import Method
from fedpob.paper._entries import RANDOM_PICK, Contender, entries_of
from fedpob.paper._store import Progress, StudyJob, StudyRun, stored_runs
from fedpob.tasks import Table

Study = dict[Contender, list[StudyRun]]  # each list has the same order of seeds and tables


class StudyPlan(NamedTuple):
    """What the user asked for."""

    tables: Sequence[Table]
    methods: Sequence[str | Method]
    scales: Sequence[float | str]
    settings: dict[str, Any]
    seeds: int
    rounds: int
    quick: bool


def one_model(tables: Sequence[Table]) -> list[Table]:
    """The i-th task keeps its i-th model, in alphabetical order and wrapping round."""
    by_task: dict[str, list[Table]] = {}
    for table in sorted(tables, key=lambda table: (table.task, table.model)):
        by_task.setdefault(table.task, []).append(table)
    return [models[i % len(models)] for i, models in enumerate(by_task.values())]


def run_study(plan: StudyPlan, path: Path, processes: int, progress: Progress | None) -> Study:
    methods = _by_name(plan.methods)
    entries = _entries(plan, methods)
    firsts = [_first_job(plan, entry, methods[entry.method]) for entry in entries]
    for first in firsts:  # a bad setting fails now, not an hour in
        trial: StudyJob = {**first, "rounds": 1}
        experiments.replay(**trial)

    jobs: list[StudyJob] = []
    for seed, table, first in product(range(plan.seeds), plan.tables, firsts):
        job = first.copy()
        job["table"] = table
        job["seed"] = seed
        jobs.append(job)
    path.parent.mkdir(parents=True, exist_ok=True)
    results = stored_runs(jobs, path, processes, progress)
    study = {entry: results[i :: len(entries)] for i, entry in enumerate(entries)}
    return study | _random_picks(study)


def _by_name(methods: Sequence[str | Method]) -> dict[str, str | Method]:
    by_name: dict[str, str | Method] = {}
    named = named_methods(method for method in methods if isinstance(method, str))
    for method in methods:
        name = named[method].name if isinstance(method, str) else named_method(method).name
        if method is METHODS.get(name):
            method = name
        if by_name.setdefault(name, method) != method:
            raise ValueError(f"two methods are called {name}: give one another `name`")
    return by_name


def _entries(plan: StudyPlan, methods: dict[str, str | Method]) -> list[Contender]:
    fedavg_solver = None
    if "fedavg" in methods:
        fedavg_solver = METHODS["fedavg"].settings(plan.settings)["solver"]
    entries = []
    for name, method in methods.items():
        own = isinstance(method, Method) or name not in METHODS
        scales: Sequence[float | str | None] = [None]
        if named_method(method).query == "pair":
            scales = plan.scales
        for scale in scales:
            entries += entries_of(name, scale, own, fedavg_solver)
    return list(dict.fromkeys(entries))


def _first_job(plan: StudyPlan, entry: Contender, method: str | Method) -> StudyJob:
    """The entry's run on the first table, with seed 0."""
    settings = settings_among(plan.methods, method, plan.settings)
    if plan.quick and untuned(entry.method) in neural.METHODS:
        settings.setdefault("steps", 20)
    if entry.ablation is not None:
        name, value = entry.ablation
        settings[name] = value
    return {
        "table": plan.tables[0],
        "method": method,
        "agents": entry.agents,
        "seed": 0,
        "rounds": plan.rounds,
        "settings": settings,
        "scale": 1.0 if entry.scale is None else entry.scale,
    }


def _random_picks(study: Study) -> Study:
    """For each scale, an entry that draws a prompt blindly from the largest team's pools."""
    largest = {}
    for entry in sorted(study, key=lambda entry: entry.agents):
        if entry.duels:
            largest[entry.scale] = entry
    return {
        Contender(RANDOM_PICK, entry.agents, entry.scale): [_blind(run) for run in study[entry]]
        for entry in largest.values()
    }


def _blind(run: StudyRun) -> StudyRun:
    """What to expect from a blind draw, which costs nothing."""
    return {
        **run,
        "curve": [run["pool_mean"]] * len(run["curve"]),
        "regret": run["pool_best"] - run["pool_mean"],
        "running_max": np.nan,
        "evaluations": 0,
        "distinct_evaluations": 0,
        "communication_rounds": 0,
        "bytes": 0,
    }
