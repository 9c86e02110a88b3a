"""Measure three things that the FedPOB paper claims but does not test. See docs/results.md.

    python benchmarks/open_questions.py guarantee
    python benchmarks/open_questions.py spread
    python benchmarks/open_questions.py models public/multi-prompt
    python benchmarks/open_questions.py privacy public/multi-prompt

Each prints a table and saves it in --out. A regret has ± one standard error, and a gain ± half its
paired 95% interval. The unit is the task on recorded scores, and the seed in a linear world.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from fedpob import Array, experiments
from fedpob._base.blas import one_thread
from fedpob._harness.export import Mean, Row, markdown, save_table
from fedpob._harness.paired import mean_and_margin
from fedpob._harness.records import picked_scores
from fedpob._harness.worlds import World, tables_of
from fedpob.experiments import Linear, Mixed, Replay, mean_and_error, replay

AGENTS = 10


# ---- Does each agent's regret fall like 1/√N? --------------------------------------------------

DIMENSION = 20
HORIZON = 5000


def theory(agents: int, noise: float) -> tuple[float, float]:
    """ν and D as Wang, Hu, Chen and Wang set them, for λ = 1, ‖θ‖ = ‖u‖ = 1 and δ = 0.1."""
    plays = agents * HORIZON
    gamma = DIMENSION * math.log1p(plays / DIMENSION)  # the most that log det V can reach
    nu = noise * math.sqrt(gamma + 2 * math.log(1 / 0.1)) + 1
    return nu, HORIZON * math.log(plays) / (DIMENSION * agents)


def guarantee(seeds: range) -> Iterator[Row]:
    choices = ["theory", "theory, D = 10", "paper"]
    for noise, choice, agents in product([0.1, 0.5], choices, [1, 4, 16]):
        nu, threshold = theory(agents, noise)
        settings = {
            "nu": 0.3 if choice == "paper" else nu,
            "threshold": threshold if choice == "theory" else 10.0,
        }
        rules: dict[str, Any] = {"shared": 1, "score_noise": noise}
        world = Linear(DIMENSION)
        runs = (replay(world, "fedpob", agents, s, HORIZON, settings, **rules) for s in seeds)
        half, total, syncs = np.transpose(list(map(_growth, runs)))
        yield {
            "noise": noise,
            "settings": choice,
            "agents": agents,
            **settings,
            "cumulative regret": Mean(*mean_and_error(total, [""] * len(seeds))),
            "median": float(np.median(total)),
            "worst seed": float(total.max()),
            "share in second half": float(1 - half.sum() / total.sum()),
            "syncs": float(syncs.mean()),
        }


def _growth(run: Replay) -> tuple[float, float, int]:
    regret = run["cumulative_regret"]
    return regret[HORIZON // 2 - 1], regret[-1], run["communication_rounds"]


# ---- A team, against the same agents alone -----------------------------------------------------


class Case(NamedTuple):
    world: World
    seed: int

    @property
    def task(self) -> str:
        return tables_of(self.world, 1, self.seed)[0].task


def measures(run: Replay, truth: Sequence[Array]) -> dict[str, float]:
    best_played = picked_scores(run, truth).max(axis=1).mean()
    return {
        "regret": run["regret"],
        "regret at round 10": run["pool_best"] - run["curve"][9],
        "regret of best played": run["pool_best"] - best_played,
        "cumulative regret": run["cumulative_regret"][-1],
    }


def together(case: Case, method: str, **rules: Any) -> dict[str, float]:
    run = replay(case.world, method, AGENTS, case.seed, **rules)
    return measures(run, [table.scores for table in tables_of(case.world, AGENTS, case.seed)])


def alone(case: Case, method: str, **rules: Any) -> dict[str, float]:
    """The mean over the team's agents, each run by itself on its own table."""
    each = []
    for a, table in enumerate(tables_of(case.world, AGENTS, case.seed)):
        run = replay(table, method, 1, AGENTS * case.seed + a, **rules)
        each.append(measures(run, [table.scores]))
    return {name: float(np.mean([own[name] for own in each])) for name in each[0]}


def compared(
    cases: Sequence[Case], team: list[dict[str, float]], lone: list[dict[str, float]], measure: str
) -> Row:
    tasks = [case.task for case in cases]
    ours = np.array([result[measure] for result in team])
    theirs = np.array([result[measure] for result in lone])
    return {
        "measure": measure,
        "alone": Mean(*mean_and_error(theirs, tasks)),
        "team": Mean(*mean_and_error(ours, tasks)),
        "gain": Mean(*mean_and_margin(theirs - ours, tasks)),
    }


def spread(seeds: range) -> Iterator[Row]:
    rules = {"rounds": 200, "score_noise": 0.1, "scale": "apohf"}
    methods = ["fedpob", "fedpob@nu=1", "fedpob-pref"]
    for method, x in product(methods, [0.0, 0.25, 0.5, 0.75, 1.0, 2.0]):
        cases = [Case(Linear(10, x), seed) for seed in seeds]
        team = [together(case, method, **rules) for case in cases]
        lone = [alone(case, method, **rules) for case in cases]
        for measure in ("cumulative regret", "regret"):
            yield {"method": method, "spread": x, **compared(cases, team, lone, measure)}


def on_ten_models(files: Sequence[Mixed], seeds: range) -> list[Case]:
    """No two cases share a seed, or every file would be dealt the same few models."""
    return [Case(file, seed) for seed, (file, _) in enumerate(product(files, seeds))]


def on_one_model(files: Sequence[Mixed], seeds: range) -> list[Case]:
    """All agents get the model that the first agent of a mixed team is dealt."""
    return [Case(tables_of(world, 1, seed)[0], seed) for world, seed in on_ten_models(files, seeds)]


def models(files: Sequence[Mixed], seeds: range) -> Iterator[Row]:
    teams = {"one LLM": on_one_model(files, seeds), "ten LLMs": on_ten_models(files, seeds)}
    for method, name in product(["fedpob", "fedpob-plus", "fedpob-pref"], teams):
        cases = teams[name]
        team = [together(case, method, scale="apohf") for case in cases]
        lone = [alone(case, method, scale="apohf") for case in cases]
        for measure in ("regret at round 10", "regret", "cumulative regret"):
            yield {"method": method, "agents on": name, **compared(cases, team, lone, measure)}


def privacy(files: Sequence[Mixed], seeds: range) -> Iterator[Row]:
    """An agent that works alone shares nothing, so it needs no noise."""
    cases = on_one_model(files, seeds)
    noises = {"none": 0.0}
    for epsilon in (8, 4, 1):
        noises[str(epsilon)] = experiments.private_noise(epsilon, 1e-5, scores=50, examples=100)
    for method in ("fedpob", "fedpob-plus"):
        lone = [alone(case, method) for case in cases]
        for name, noise in noises.items():
            team = [together(case, method, score_noise=noise) for case in cases]
            for measure in ("regret", "regret of best played", "cumulative regret"):
                result = compared(cases, team, lone, measure)
                yield {"method": method, "epsilon": name, "noise": noise, **result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=["guarantee", "spread", "models", "privacy"])
    parser.add_argument("tables", nargs="?", help="for models and privacy: multi-prompt's folder")
    parser.add_argument("--seeds", type=int, help="default: 20 in linear worlds, 5 on tables")
    parser.add_argument("--out", type=Path, default=Path("fedpob-out"))
    args = parser.parse_args()

    if args.question in ("guarantee", "spread"):
        in_linear_worlds = guarantee if args.question == "guarantee" else spread
        rows = in_linear_worlds(range(args.seeds or 20))
    elif args.tables is None:
        parser.error(f"{args.question} needs tables: fedpob data multi-prompt --out public")
    else:
        files = experiments.mix_models(experiments.load_tables([args.tables]))
        on_tables = models if args.question == "models" else privacy
        rows = on_tables(files, range(args.seeds or 5))
    with one_thread():
        table = list(tqdm(rows, unit="row", leave=False, disable=None))
    save_table(args.out / f"{args.question}.csv", table, "")
    print(markdown(table))


if __name__ == "__main__":
    main()
