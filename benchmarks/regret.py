"""The regret tables and figures of docs/plus.md.

    python benchmarks/regret.py $FEDPOB_DATA [SECTION ...] [--out DIR]

Runs are saved in DIR and reused: empty it after changing a method.
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import regret_variants
from regret_runs import Job, Runs, subset
from threadpoolctl import threadpool_limits

from fedpob import Array, experiments, plots, plus

PLUS, PREF = "fedpob-plus", "fedpob-pref-plus"
NAMES = {
    "random": "Random search",
    "optuna-tpe": "Optuna TPE",
    "optuna-gp": "Optuna GP",
    "fedpob": "FedPOB (the paper)",
    PLUS: "FedPOB-plus (ours)",
}
ABLATED = [(1, 10), (3, 10), (10, 10)]  # agents, and evaluations each
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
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


def show(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def cell(values: Array, tasks: Sequence[str], sign: str = "") -> str:
    mean, error = experiments.mean_and_error(list(values), tasks)
    return f"{mean:{sign}.4f} ± {error:.4f}".replace("0.", ".")


class Benchmark:
    """Each method prints one section."""

    def __init__(self, data: Path, out: Path, seeds: int) -> None:
        self.data, self.out = data, out
        self.tables = experiments.load_tables([data / "multi-prompt"])
        self.full = [(table, seed) for seed in range(seeds) for table in self.tables]
        self.once = [(table, i % seeds) for i, table in enumerate(self.tables)]

    def runs(self, jobs: Sequence[Job], *args: Any, **settings: Any) -> Runs:
        return Runs(self.out / "runs", jobs, *args, **settings)

    def scores(self) -> None:
        rows = []
        for agents, budgets in [(1, (10, 20, 50)), (3, (10,)), (10, (5, 10, 20))]:
            runs = [
                self.runs(self.full, m, agents, budgets[-1]) for m in ("random", "fedpob", PLUS)
            ]
            runs.insert(2, self.runs(self.full, "fedpob", agents, budgets[-1], repeats=False))
            task = np.unique(runs[0].tasks, return_inverse=True)[1]
            for b in budgets:
                by_task = np.array([np.bincount(task, r.regret(b)) for r in runs])
                wins = np.sum(by_task[-1] < by_task[:2].min(axis=0))
                rows.append([agents, b, *(cell(r.regret(b), r.tasks) for r in runs), wins])
        methods = ["Random", "FedPOB", "FedPOB, no repeats", "Plus"]
        show(["Agents", "Evaluations each", *methods, "Tasks won"], rows)

    def duels(self) -> None:
        rows = []
        for agents, scale in [(1, "apohf"), (10, "apohf"), (10, 1)]:
            paper, ours = (
                self.runs(self.full, m, agents, 50, scale=scale) for m in ("fedpob-pref", PREF)
            )
            values = [paper["regret"], ours["regret"], paper["regret"] - ours["regret"]]
            rows.append([agents, scale, *(cell(x, ours.tasks) for x in values)])
        show(["Agents", "BTL scale", "FedPOB-Pref", "Pref-plus", "Paired gain"], rows)

    def optuna(self) -> None:
        for jobs, skip in [(self.full, "optuna-gp"), (subset(self.tables, 2), None)]:
            runs = {NAMES[m]: self.runs(jobs, m, 1, 50) for m in NAMES if m != skip}
            rows = [
                [name, *(cell(r.regret(b), r.tasks) for b in (10, 20, 50))]
                + [f"{r['distinct_evaluations'].mean():.0f}"]
                for name, r in runs.items()
            ]
            show([f"One agent, {len(jobs)} runs", "10", "20", "50", "Distinct prompts"], rows)

    def headline(self) -> None:
        def line(method: str, jobs: Sequence[Job], agents: int, rounds: int) -> plots.Line:
            runs, x = self.runs(jobs, method, agents, rounds), range(3, rounds + 1)
            points = [experiments.mean_and_error(list(runs.regret(b)), runs.tasks) for b in x]
            return plots.Line(NAMES[method], x, *np.transpose(points))

        few, cheap = subset(self.tables, 2), [m for m in NAMES if m != "optuna-gp"]
        panels = {
            f"One agent, {len(self.tables)} tables": [line(m, self.full, 1, 50) for m in cheap],
            f"Ten agents, {len(self.tables)} tables": [
                line(m, self.full, 10, 20) for m in ("random", "fedpob", PLUS)
            ],
            f"One agent, {len(few)} tables, with Optuna GP": [line(m, few, 1, 50) for m in NAMES],
        }
        ylabel = "Regret (lower is better)"
        plots.lines(panels, self.out / "headline.png", "Evaluations per agent", ylabel)

    def ablations(self) -> None:
        """Also leave-tasks-out validation: choose a variant on 15 tasks, score it on the 16th."""
        regret = {}
        for label, (method, settings) in {"Defaults": (PLUS, {}), **VARIANTS}.items():
            cells = [self.runs(self.once, method, n, b, **settings) for n, b in ABLATED]
            regret[label] = np.array([runs["regret"] for runs in cells])
        tasks, default = np.array(cells[0].tasks), regret["Defaults"]
        held_out, chosen = np.zeros_like(default), []
        for task in np.unique(tasks):
            train = tasks != task
            unit = default[:, train].mean(axis=1, keepdims=True)  # all budgets count alike
            chosen.append(min(regret, key=lambda v: (regret[v][:, train] / unit).mean()))
            held_out[:, ~train] = regret[chosen[-1]][:, ~train]
        regret["Chosen with the task left out"] = held_out
        rows = [
            [label, *(cell(x, list(tasks), "+") for x in values - default)]
            for label, values in regret.items()
        ]
        rows[0] = ["Defaults", *(cell(x, list(tasks)) for x in default)]
        show(["Change in regret", *(f"{n} × {b}" for n, b in ABLATED)], rows)
        show(["Chosen", "Folds"], zip(*np.unique(chosen, return_counts=True), strict=True))

    def duel_ablations(self) -> None:
        jobs = [(table, 0) for table in self.tables[::2]]
        cells = [(1, "apohf"), (1, 1), (10, "apohf"), (10, 1)]

        def regrets(method: str) -> list[Array]:
            return [self.runs(jobs, method, n, 50, scale=s)["regret"] for n, s in cells]

        default, tasks = regrets(PREF), [table.task for table, _ in jobs]
        rows = [["Defaults", *(cell(x, tasks) for x in default)]]
        changes = np.subtract(regrets("pref-plus-fixed-amplitude"), default)
        rows.append(["Amplitude fixed at 1", *(cell(x, tasks, "+") for x in changes)])
        show(["Change in regret", *(f"{n} agent(s), scale {s}" for n, s in cells)], rows)

    def communication(self) -> None:
        sweeps = {
            "fedpob": [{"threshold": D} for D in (1000, 10, 3, -1)],
            PLUS: [{"period": 11}, {"period": 5}, {"period": 2}, {}],
        }
        rows, lines = [], []
        for method, sweep in sweeps.items():
            points = []
            for settings in sweep:
                runs = self.runs(self.once, method, 3, 10, **settings)
                exchanges, size = runs["communication_rounds"].mean(), runs["bytes"].mean() / 3e6
                points.append((exchanges, size, runs["regret"].mean()))
                regret = cell(runs["regret"], runs.tasks)
                rows.append([method, settings, f"{exchanges:.1f}", f"{size:.1f}", regret])
            lines.append((NAMES[method], *np.transpose(points)))
        show(["Three agents, 10 each", "Setting", "Exchanges", "MB per agent", "Regret"], rows)
        panels = {
            "Against exchanges": [plots.Line(name, x, y) for name, x, _, y in lines],
            "Against MB per agent": [plots.Line(name, x, y) for name, _, x, y in lines],
        }
        ylabel = "Regret, 3 agents × 10"
        plots.lines(panels, self.out / "communication.png", "Communication", ylabel)

    def other_tasks(self) -> None:
        bundled = Path(plus.__file__).parent / "data" / "tables"
        rows = []
        for table in experiments.load_tables([self.data / "ape-gpt35", bundled]):
            for agents, budget, seeds in [(1, 20, 20), (10, 10, 5)]:
                jobs = [(table, seed) for seed in range(seeds)]
                runs = [self.runs(jobs, m, agents, budget) for m in ("random", "fedpob", PLUS)]
                runs.append(self.runs(jobs, PLUS, agents, budget, layout=0))
                runs += [
                    self.runs(jobs, m, agents, 50, scale="apohf") for m in ("fedpob-pref", PREF)
                ]
                means = [f"{r['regret'].mean():.3f}".lstrip("0") for r in runs]
                rows.append([table.task, f"{agents} × {budget}", *means])
        methods = ["Random", "FedPOB", "Plus", "Plus, layout 0", "FedPOB-Pref", "Pref-plus"]
        show(["Task", "Agents × evaluations", *methods], rows)


def main() -> None:
    sections = [name for name in vars(Benchmark) if name[0] != "_" and name != "runs"]
    parser = argparse.ArgumentParser(description="The regret tables and figures of docs/plus.md.")
    parser.add_argument("data", type=Path, help="the folder with multi-prompt/ and ape-gpt35/")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default: all")
    parser.add_argument("--out", type=Path, default=Path("out/regret"), help="runs and figures")
    parser.add_argument("--seeds", type=int, default=5, help="seeds for each table")
    args = parser.parse_args()
    if not set(args.sections) <= set(sections) or args.seeds < 1:
        parser.error(f"give at least one seed, and sections among {', '.join(sections)}")
    experiments.METHODS.update(regret_variants.VARIANTS)
    benchmark = Benchmark(args.data, args.out, args.seeds)
    with threadpool_limits(1):
        for section in args.sections or sections:
            print(f"## {section}\n", flush=True)
            getattr(benchmark, section)()


if __name__ == "__main__":
    main()
