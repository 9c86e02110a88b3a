"""Give every method the same tuning effort: three values of one setting, its default first.

    python benchmarks/tune_baselines.py $FEDPOB_DATA/multi-prompt --out study

Runs use one model for each task, and duels use APOHF's scale. "Tuned" scores each task with the
value that did best on the other tasks, so a lucky value earns nothing. Runs are kept in the same
file as those of `fedpob paper`, so either resumes from the other.
"""

import argparse
from pathlib import Path

import numpy as np

from fedpob import experiments, paper

GRID = [  # method, agents, setting, values
    ("fedpob", 1, "nu", (0.3, 1.0, 3.0)),
    ("fedpob", 10, "nu", (0.3, 1.0, 3.0)),
    ("fedpob-pref", 1, "lam", (1.0, 0.1, 10.0)),
    ("fedpob-pref", 10, "lam", (1.0, 0.1, 10.0)),
    ("fldb-gd", 10, "lam", (1.0, 0.1, 10.0)),
    ("fldb-ogd", 10, "alpha", (1000.0, 10.0, 0.1)),
    ("fedavg", 10, "rate", (0.001, 0.01, 0.1)),
    ("double-ts", 1, "lam", (0.1, 0.01, 0.001)),
    ("apohf", 1, "nu", (1.0, 0.1, 10.0)),
    ("instinct", 1, "nu", (1.0, 0.1, 10.0)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("paths", nargs="+", help="tables of two tasks or more, or folders of them")
    parser.add_argument("--out", type=Path, required=True, help="the folder for runs.jsonl")
    parser.add_argument("--seeds", type=int, default=1, help="seeds for each value (default: 1)")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use (default: 1)")
    args = parser.parse_args()
    tables = paper._one_model(experiments.load_tables(args.paths))
    if len(tables) < 2 or args.seeds < 1:
        parser.error("leaving a task out needs two tasks or more, and a seed")
    args.out.mkdir(parents=True, exist_ok=True)
    print("| Method | Setting | Regret at each value | Default | Tuned |\n|---|---|---|---|---|")
    for method, agents, name, values in GRID:
        scale = "apohf" if experiments.METHODS[method].query == "pair" else 1.0
        common = {"method": method, "agents": agents, "rounds": 50, "scale": scale}
        jobs = [
            {"table": table, "seed": seed, "settings": {name: value}, **common}
            for seed in range(args.seeds)
            for table in tables
            for value in values
        ]
        runs = paper._stored(jobs, args.out / "runs.jsonl", args.jobs)
        regret = np.reshape([run["regret"] for run in runs], (args.seeds, len(tables), -1)).mean(0)
        chosen = (regret.sum(axis=0) - regret).argmin(axis=1)
        default, tuned = (
            "{:.3f} ± {:.3f}".format(*experiments.mean_and_error(x, [t.task for t in tables]))
            for x in (regret[:, 0], regret[np.arange(len(tables)), chosen])
        )
        setting = f"`--{name}` {', '.join(f'{value:g}' for value in values)}"
        each = ", ".join(f"{x:.3f}" for x in regret.mean(axis=0))
        print(f"| {method} ×{agents} | {setting} | {each} | {default} | {tuned} |", flush=True)


if __name__ == "__main__":
    main()
