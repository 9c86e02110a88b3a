"""The regret tables and figures of docs/plus.md.

    python benchmarks/regret.py public [SECTION ...] [--out DIR]

Runs are saved in DIR and reused: empty it after changing a method.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from regret_runs import Runs, SeededTable, Trial, subset
from threadpoolctl import threadpool_limits

from fedpob import Array, experiments, plots

BUNDLED_TABLES = Path(__file__).parent.parent / "data" / "tables"
PLUS = "fedpob-plus"
PREF_PLUS = "fedpob-pref-plus"
NAMES = {
    "random": "Random search",
    "optuna-tpe": "Optuna TPE",
    "optuna-gp": "Optuna GP",
    "fedpob": "FedPOB (the paper)",
    PLUS: "FedPOB-plus (ours)",
}
WITHOUT_GP = [method for method in NAMES if method != "optuna-gp"]  # it is slow
ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "Defaults": (PLUS, {}),
    "No texts: embeddings only": ("plus-no-texts", {}),
    "No layout prior": (PLUS, {"layout": 0}),
    "Random directions, not the survey's": ("plus-random-directions", {}),
    "Upper bound, not expected improvement": ("plus-upper-bound", {}),
    "Improvement on the best prompt known to anyone": ("plus-best-of-all", {}),
    "No jitter": (PLUS, {"jitter": 0}),
    "Repeats allowed": (PLUS, {"repeats": True}),
    "Noise 0.3": (PLUS, {"noise": 0.3}),
    "Jitter 0.6": (PLUS, {"jitter": 0.6}),
}


class Bench:
    """The tables, and the place for the results."""

    def __init__(self, data: Path, out: Path, seeds: int) -> None:
        self.data = data
        self.out = out
        self.tables = experiments.load_tables([data / "multi-prompt"])
        self.every_seed = [
            SeededTable(table, seed) for seed in range(seeds) for table in self.tables
        ]
        self.one_seed = [SeededTable(table, i % seeds) for i, table in enumerate(self.tables)]
        self.few = subset(self.tables, 2)

    def runs(self, jobs: Sequence[SeededTable], trial: Trial) -> Runs:
        return Runs(self.out / "runs", jobs, trial)


def show(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def cell(values: Array, tasks: Sequence[str], sign: str = "") -> str:
    mean, error = experiments.mean_and_error(values, tasks)
    return f"{mean:{sign}.4f} ± {error:.4f}".replace("0.", ".")


# ---- Sections ----------------------------------------------------------------------------------


def scores(bench: Bench) -> None:
    rows = []
    for agents, budgets in [(1, [10, 20, 50]), (3, [10]), (10, [5, 10, 20])]:
        trials = [
            Trial("random", agents, max(budgets)),
            Trial("fedpob", agents, max(budgets)),
            Trial("fedpob", agents, max(budgets), {"repeats": False}),
            Trial(PLUS, agents, max(budgets)),
        ]
        runs = [bench.runs(bench.every_seed, trial) for trial in trials]
        tasks = runs[0].tasks
        _, task_numbers = np.unique(tasks, return_inverse=True)
        for budget in budgets:
            regrets = [each.regret(budget) for each in runs]
            random, paper, _, ours = [np.bincount(task_numbers, regret) for regret in regrets]
            wins = np.sum(ours < np.minimum(random, paper))
            rows.append([agents, budget, *(cell(regret, tasks) for regret in regrets), wins])
    methods = ["Random", "FedPOB", "FedPOB, no repeats", "Plus"]
    show(["Agents", "Evaluations each", *methods, "Tasks won"], rows)


def duels(bench: Bench) -> None:
    rows = []
    cases: list[tuple[int, float | str]] = [(1, "apohf"), (10, "apohf"), (10, 1.0)]
    for agents, scale in cases:
        paper = bench.runs(bench.every_seed, Trial("fedpob-pref", agents, 50, scale=scale))
        ours = bench.runs(bench.every_seed, Trial(PREF_PLUS, agents, 50, scale=scale))
        columns = [paper["regret"], ours["regret"], paper["regret"] - ours["regret"]]
        rows.append([agents, scale, *(cell(column, ours.tasks) for column in columns)])
    show(["Agents", "BTL scale", "FedPOB-Pref", "Pref-plus", "Paired gain"], rows)


def optuna(bench: Bench) -> None:
    for jobs, methods in [(bench.every_seed, WITHOUT_GP), (bench.few, list(NAMES))]:
        rows = []
        for method in methods:
            runs = bench.runs(jobs, Trial(method, 1, 50))
            regrets = [cell(runs.regret(budget), runs.tasks) for budget in (10, 20, 50)]
            rows.append([NAMES[method], *regrets, f"{runs['distinct_evaluations'].mean():.0f}"])
        show([f"One agent, {len(jobs)} runs", "10", "20", "50", "Distinct prompts"], rows)


def figure(bench: Bench) -> None:
    def line(jobs: Sequence[SeededTable], trial: Trial) -> plots.Line:
        runs = bench.runs(jobs, trial)
        budgets = range(3, trial.rounds + 1)
        points = [experiments.mean_and_error(runs.regret(b), runs.tasks) for b in budgets]
        means, errors = np.transpose(points)
        return plots.Line(NAMES[trial.method], budgets, means, errors)

    alone = [line(bench.every_seed, Trial(m, 1, 50)) for m in WITHOUT_GP]
    ten = [line(bench.every_seed, Trial(m, 10, 20)) for m in ("random", "fedpob", PLUS)]
    with_gp = [line(bench.few, Trial(m, 1, 50)) for m in NAMES]
    panels = {
        f"One agent, {len(bench.tables)} tables": alone,
        f"Ten agents, {len(bench.tables)} tables": ten,
        f"One agent, {len(bench.few)} tables, with Optuna GP": with_gp,
    }
    ylabel = "Regret (lower is better)"
    plots.lines(panels, bench.out / "regret.png", "Evaluations per agent", ylabel)


def ablations(bench: Bench) -> None:
    sizes = (1, 3, 10)
    tasks = [table.task for table in bench.tables]
    regrets = {}  # by size and table
    for label, (method, settings) in ABLATIONS.items():
        trials = [Trial(method, agents, 10, settings) for agents in sizes]
        regrets[label] = np.array([bench.runs(bench.one_seed, t)["regret"] for t in trials])
    held_out, chosen = _leave_tasks_out(regrets, tasks)
    regrets["Chosen with the task left out"] = held_out

    default = regrets.pop("Defaults")
    rows = [["Defaults", *(cell(regret, tasks) for regret in default)]]
    for label, variant in regrets.items():
        rows.append([label, *(cell(change, tasks, "+") for change in variant - default)])
    show(["Change in regret", *(f"{agents} × 10" for agents in sizes)], rows)
    show(["Chosen", "Folds"], sorted(chosen.items()))


def _leave_tasks_out(
    regrets: Mapping[str, Array], tasks: Sequence[str]
) -> tuple[Array, Counter[str]]:
    """Each task's regret under the variant that is best on the others, and who was chosen."""
    default = regrets["Defaults"]
    held_out = np.zeros_like(default)
    chosen = Counter[str]()
    for task in sorted(set(tasks)):
        others = np.array(tasks) != task
        unit = default[:, others].mean(axis=1, keepdims=True)  # all sizes count alike
        losses = {label: (regret[:, others] / unit).mean() for label, regret in regrets.items()}
        best = min(losses, key=lambda label: losses[label])
        chosen[best] += 1
        held_out[:, ~others] = regrets[best][:, ~others]
    return held_out, chosen


def duel_ablations(bench: Bench) -> None:
    jobs = [SeededTable(table, 0) for table in bench.tables[::2]]
    rows = []
    cases: list[tuple[int, float | str]] = [(1, "apohf"), (1, 1.0), (10, "apohf"), (10, 1.0)]
    for agents, scale in cases:
        learned = bench.runs(jobs, Trial(PREF_PLUS, agents, 50, scale=scale))
        fixed = bench.runs(jobs, Trial("pref-plus-fixed-amplitude", agents, 50, scale=scale))
        change = cell(fixed["regret"] - learned["regret"], learned.tasks, "+")
        rows.append([agents, scale, cell(learned["regret"], learned.tasks), change])
    show(["Agents", "BTL scale", "Regret", "Change with the amplitude fixed at 1"], rows)


def offsets(bench: Bench) -> None:
    """Agents with examples of their own see the same prompt score higher or lower."""
    trials = {
        "One agent alone": Trial(PLUS, 1, 10),
        "Three agents": Trial(PLUS, 3, 10),
        "Three agents, with offsets": Trial("plus-offsets", 3, 10),
        "Ten agents": Trial(PLUS, 10, 10),
        "Ten agents, with offsets": Trial("plus-offsets", 10, 10),
    }
    rows = []
    for label, trial in trials.items():
        runs = bench.runs(bench.one_seed, trial)
        rows.append([label, cell(runs["regret"], runs.tasks)])
    show(["Ten evaluations each", "Regret"], rows)


def communication(bench: Bench) -> None:
    sweeps = {
        "fedpob": [{"threshold": D} for D in (1000, 10, 3, -1)],
        PLUS: [{"period": 11}, {"period": 5}, {"period": 2}, {}],
    }
    rows = []
    by_exchanges = []
    by_size = []
    for method, sweep in sweeps.items():
        points = []
        for settings in sweep:
            runs = bench.runs(bench.one_seed, Trial(method, 3, 10, settings))
            exchanges = runs["communication_rounds"].mean()
            megabytes = runs["bytes"].mean() / 3e6  # for each of three agents
            points.append((exchanges, megabytes, runs["regret"].mean()))
            regret = cell(runs["regret"], runs.tasks)
            rows.append([method, settings, f"{exchanges:.1f}", f"{megabytes:.1f}", regret])
        counts, sizes, regrets = np.transpose(points)
        by_exchanges.append(plots.Line(NAMES[method], counts, regrets))
        by_size.append(plots.Line(NAMES[method], sizes, regrets))
    show(["Three agents, 10 each", "Setting", "Exchanges", "MB per agent", "Regret"], rows)
    panels = {"Against exchanges": by_exchanges, "Against MB per agent": by_size}
    plots.lines(panels, bench.out / "communication.png", "Communication", "Regret, 3 agents × 10")


def other_tasks(bench: Bench) -> None:
    rows = []
    for table in experiments.load_tables([bench.data / "ape-gpt35", BUNDLED_TABLES]):
        for agents, budget, seeds in [(1, 20, 20), (10, 10, 5)]:
            jobs = [SeededTable(table, seed) for seed in range(seeds)]
            trials = {
                "Random": Trial("random", agents, budget),
                "FedPOB": Trial("fedpob", agents, budget),
                "Plus": Trial(PLUS, agents, budget),
                "Plus, layout 0": Trial(PLUS, agents, budget, {"layout": 0}),
                "FedPOB-Pref": Trial("fedpob-pref", agents, 50, scale="apohf"),
                "Pref-plus": Trial(PREF_PLUS, agents, 50, scale="apohf"),
            }
            means = [bench.runs(jobs, trial)["regret"].mean() for trial in trials.values()]
            cells = [f"{mean:.3f}".lstrip("0") for mean in means]
            rows.append([table.task, f"{agents} × {budget}", *cells])
    show(["Task", "Agents × evaluations", *trials], rows)


SECTIONS: dict[str, Callable[[Bench], None]] = {
    "scores": scores,
    "duels": duels,
    "optuna": optuna,
    "figure": figure,
    "ablations": ablations,
    "duel_ablations": duel_ablations,
    "offsets": offsets,
    "communication": communication,
    "other_tasks": other_tasks,
}


def main() -> None:
    listed = ", ".join(SECTIONS)
    parser = argparse.ArgumentParser(description="The regret tables and figures of docs/plus.md.")
    parser.add_argument("data", type=Path, help="the folder with multi-prompt/ and ape-gpt35/")
    parser.add_argument("sections", nargs="*", help=f"any of {listed}; default: all")
    parser.add_argument("--out", type=Path, default=Path("out/regret"), help="runs and figures")
    parser.add_argument("--seeds", type=int, default=5, help="seeds for each table")
    args = parser.parse_args()
    if not set(args.sections) <= set(SECTIONS) or args.seeds < 1:
        parser.error(f"give at least one seed, and sections among {listed}")

    bench = Bench(args.data, args.out, args.seeds)
    with threadpool_limits(1):
        for section in args.sections or SECTIONS:
            print(f"## {section}\n", flush=True)
            SECTIONS[section](bench)


if __name__ == "__main__":
    main()
