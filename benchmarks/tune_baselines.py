"""Give every method the same tuning effort: three values of one setting, its default first.

    python benchmarks/tune_baselines.py public/multi-prompt --out study

Runs use one model for each task, and duels use APOHF's scale. "Tuned" scores each task with the
value that did best on the other tasks, so a lucky value earns nothing. Runs are kept in the same
file as those of `fedpob paper`, so either resumes from the other.
"""

import argparse
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedpob import Array, experiments
from fedpob.paper._store import StudyJob, stored_runs
from fedpob.paper._study import one_model
from fedpob.tasks import Table


class Sweep(NamedTuple):
    method: str
    agents: int
    setting: str
    values: tuple[float, ...]


SWEEPS = [
    Sweep("fedpob", 1, "nu", (0.3, 1.0, 3.0)),
    Sweep("fedpob", 10, "nu", (0.3, 1.0, 3.0)),
    Sweep("fedpob-pref", 1, "lam", (1.0, 0.1, 10.0)),
    Sweep("fedpob-pref", 10, "lam", (1.0, 0.1, 10.0)),
    Sweep("fldb-gd", 10, "lam", (1.0, 0.1, 10.0)),
    Sweep("fldb-ogd", 10, "alpha", (1000.0, 10.0, 0.1)),
    Sweep("fedavg", 10, "rate", (0.001, 0.01, 0.1)),
    Sweep("double-ts", 1, "lam", (0.1, 0.01, 0.001)),
    Sweep("apohf", 1, "nu", (1.0, 0.1, 10.0)),
    Sweep("instinct", 1, "nu", (1.0, 0.1, 10.0)),
]


def regrets(sweep: Sweep, tables: Sequence[Table], seeds: int, out: Path, processes: int) -> Array:
    """The mean regret, by table and value."""
    duels = experiments.METHODS[sweep.method].query == "pair"
    jobs = [
        StudyJob(
            table=table,
            method=sweep.method,
            agents=sweep.agents,
            seed=seed,
            rounds=50,
            settings={sweep.setting: value},
            scale="apohf" if duels else 1.0,
        )
        for seed, table, value in product(range(seeds), tables, sweep.values)
    ]
    runs = stored_runs(jobs, out / "runs.jsonl", processes)
    by_seed = np.reshape([run["regret"] for run in runs], (seeds, len(tables), len(sweep.values)))
    return np.asarray(by_seed.mean(axis=0))


def row(sweep: Sweep, regret: Array, tasks: Sequence[str]) -> list[str]:
    on_the_others = regret.sum(axis=0) - regret
    chosen = on_the_others.argmin(axis=1)
    default = experiments.mean_and_error(regret[:, 0], tasks)
    tuned = experiments.mean_and_error(regret[np.arange(len(tasks)), chosen], tasks)
    return [
        f"{sweep.method} ×{sweep.agents}",
        f"`--{sweep.setting}` " + ", ".join(f"{value:g}" for value in sweep.values),
        ", ".join(f"{mean:.3f}" for mean in regret.mean(axis=0)),
        "{:.3f} ± {:.3f}".format(*default),
        "{:.3f} ± {:.3f}".format(*tuned),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("paths", nargs="+", help="tables of two tasks or more, or folders of them")
    parser.add_argument("--out", type=Path, required=True, help="the folder for runs.jsonl")
    parser.add_argument("--seeds", type=int, default=1, help="seeds for each value (default: 1)")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use (default: 1)")
    args = parser.parse_args()
    tables = one_model(experiments.load_tables(args.paths))
    if len(tables) < 2 or args.seeds < 1:
        parser.error("leaving a task out needs two tasks or more, and a seed")
    args.out.mkdir(parents=True, exist_ok=True)
    print("| Method | Setting | Regret at each value | Default | Tuned |\n|---|---|---|---|---|")
    for sweep in SWEEPS:
        regret = regrets(sweep, tables, args.seeds, args.out, args.jobs)
        cells = row(sweep, regret, [table.task for table in tables])
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
