"""CPU time per decision, side by side: fast.py, the literal classes and MABWiser's LinUCB.

Every contestant starts from the bare pool, so set-up counts, and all must make the same picks.
Exits 1 if a ratio is below its target. Needs the `bench` extra; see docs/speed.md.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from scipy.special import expit
from threadpoolctl import threadpool_info, threadpool_limits

import fedpob
from fedpob import Array, experiments, fast

ROOT = Path(__file__).parent.parent
PROMPTS = 275
D = 768
ROUNDS = 50
TIMES_MABWISER = 200  # the targets
TIMES_LITERAL_PREF = 10

Contestant = Callable[[], list[Any]]  # plays one run, and returns its picks


# ---- Contestants -------------------------------------------------------------------------------


def mabwiser(U: Array, scores: Array, repeats: bool = True) -> list[Any]:
    """Its cheapest form for this job: one arm, with the whole pool as one batch of contexts."""
    bandit = MAB([0], LearningPolicy.LinUCB(alpha=0.3, l2_lambda=1.0))
    bandit.fit(np.empty(0, int), np.empty(0), U[:0])
    picks: list[int] = []
    for _ in range(ROUNDS):
        ucb = np.array([row[0] for row in bandit.predict_expectations(U)])
        if not repeats:
            ucb[picks] = -np.inf
        p = fedpob.argmax(ucb)
        picks.append(p)
        bandit.partial_fit(np.zeros(1, int), scores[[p]], U[[p]])
    return picks


def score(module: ModuleType, U: Array, scores: Array, repeats: bool) -> list[Any]:
    """One agent that never syncs, which is LinUCB."""
    agent = module.Agent(U, repeats=repeats)
    rounds = fedpob.run([agent], None, lambda t, a, p: scores[p], ROUNDS)
    return [played.queries[0] for played in rounds]


def pref(module: ModuleType, U: Array, scores: Array) -> list[Any]:
    """One agent and its server, with an exchange in every round."""
    rng = np.random.default_rng(1)
    agent = module.PrefAgent(U, fedpob.initial_theta(D, rng))

    def duel(t: int, a: int, pair: tuple[int, int]) -> int:
        return int(rng.random() < expit(10 * (scores[pair[0]] - scores[pair[1]])))

    rounds = fedpob.run([agent], module.PrefServer(D), duel, ROUNDS)
    return [played.queries[0] for played in rounds]


# ---- The classes, on a synthetic pool ----------------------------------------------------------


def make_pool() -> tuple[Array, Array]:
    """Unit embeddings with cosines near 0.7, as paraphrases have, and a score for each."""
    rng = np.random.default_rng(0)
    U = rng.normal(size=(PROMPTS, D)) + 1.5 * rng.normal(size=D)
    return U / np.linalg.norm(U, axis=1, keepdims=True), rng.random(PROMPTS)


def time_classes(repeats: int) -> list[str]:
    """Returns the targets that were missed."""
    U, scores = make_pool()
    missed = []
    for title, again in [("FedPOB", True), ("FedPOB without repeats", False)]:
        contestants: dict[str, Contestant] = {
            "fast": partial(score, fast, U, scores, again),
            "MABWiser": partial(mabwiser, U, scores, again),
            "literal": partial(score, fedpob, U, scores, again),
        }
        if contest(title, contestants, repeats)["MABWiser"] < TIMES_MABWISER:
            missed.append(f"{title} is under {TIMES_MABWISER} times MABWiser's speed")

    contestants = {
        "fast": partial(pref, fast, U, scores),
        "literal": partial(pref, fedpob, U, scores),
    }
    if contest("FedPOB-Pref", contestants, repeats)["literal"] < TIMES_LITERAL_PREF:
        missed.append(f"FedPOB-Pref is under {TIMES_LITERAL_PREF} times the literal speed")
    return missed


def contest(title: str, contestants: Mapping[str, Contestant], repeats: int) -> dict[str, float]:
    picks = contestants["fast"]()
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(repeats):  # interleaved, so that a busy spell falls on all alike
        for name, contestant in contestants.items():
            times[name].append(time_decision(name, contestant, picks))
    return report(f"{title}, {PROMPTS} prompts: {len(set(picks))} distinct picks", times)


def time_decision(name: str, contestant: Contestant, picks: list[Any]) -> float:
    start = time.process_time()
    made = contestant()
    seconds = time.process_time() - start
    if made != picks:
        raise SystemExit(f"{name} made other picks, so the times do not compare")
    return seconds / ROUNDS


def report(title: str, times: Mapping[str, list[float]]) -> dict[str, float]:
    """Print a table, and return each contestant's median ratio to the first."""
    print(f"\n{title}\n{'':10}{'ms/decision':>12}{'ratio':>8}  range")
    first = next(iter(times.values()))
    medians = {}
    for name, seconds in times.items():
        ratios = np.divide(seconds, first)
        medians[name] = float(np.median(ratios))
        spread = f"{ratios.min():.0f}-{ratios.max():.0f}"
        ms = 1000 * np.median(seconds)
        print(f"{name:10}{ms:12.3f}{medians[name]:8.0f}  {spread}", flush=True)
    return medians


# ---- The command, on a real pool ---------------------------------------------------------------


def time_command(path: Path, seeds: int, repeats: int) -> list[str]:
    """All of `fedpob replay`, from start-up to figure, against MABWiser's decisions alone."""
    table = experiments.load_tables([path])[0]
    times: dict[str, list[float]] = {"replay": [], "MABWiser": []}
    for k in range(repeats):
        runs, seconds = replay(path, seeds)
        times["replay"].append(seconds / (len(runs) * ROUNDS))

        run = runs[k % seeds]  # the first runs are those of the first table
        pool = run["pools"][0]
        picks = [pool.index(row) for row in run["picks"][0]]
        rival = partial(mabwiser, np.asarray(table.embeddings)[pool], table.scores[pool])
        times["MABWiser"].append(time_decision("MABWiser", rival, picks))

    title = f"fedpob replay {path.name}, {len(pool)} prompts in a pool, {seeds} seeds"
    if report(title, times)["MABWiser"] < TIMES_MABWISER:
        return [f"fedpob replay is under {TIMES_MABWISER} times MABWiser's speed"]
    return []


def replay(path: Path, seeds: int) -> tuple[list[experiments.Replay], float]:
    """The command's records, and the CPU seconds of its process."""
    one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    words = [sys.executable, str(ROOT / "experiments.py"), "replay", str(path), "--json"]
    words += ["--method", "fedpob", "--rounds", str(ROUNDS), "--seeds", str(seeds)]
    before = seconds_of_children()
    with tempfile.TemporaryDirectory() as out:
        done = subprocess.run([*words, "--out", out], env=one_thread, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    return json.loads(done.stdout)["runs"], seconds_of_children() - before


def seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--repeats", type=int, default=5, help="timings of each contestant")
    add("--table", type=Path, default=ROOT / "data/tables/opposites.csv", help="for the command")
    add("--seeds", type=int, default=1000, help="runs in one command")
    add("--only", choices=["command", "classes"])
    args = parser.parse_args()
    if args.repeats < 1 or args.seeds < 1:
        parser.error("--repeats and --seeds must be at least 1")

    kernels = {lib["architecture"] for lib in threadpool_info() if "architecture" in lib}
    print(f"{ROUNDS} rounds, one thread, BLAS kernel {', '.join(kernels) or 'unknown'}")
    missed = []
    if args.only != "classes":
        missed += time_command(args.table, args.seeds, args.repeats)
    if args.only != "command":
        missed += time_classes(args.repeats)
    print("\n" + ("\n".join(missed) or "All targets hold."))
    return 1 if missed else 0


if __name__ == "__main__":
    with threadpool_limits(1):
        raise SystemExit(main())
