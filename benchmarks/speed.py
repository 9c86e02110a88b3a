"""CPU time per decision, side by side: fast.py, the literal classes and MABWiser's LinUCB.

Every contestant starts from the bare pool, so set-up counts, and all must make the same picks.
Exits 1 if a ratio is below its target. Needs the `bench` extra; see docs/speed.md.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from scipy.special import expit
from threadpoolctl import threadpool_info, threadpool_limits

import fedpob
from fedpob import Array, fast

PROMPTS, D, ROUNDS = 275, 768, 50


def make_pool() -> tuple[Array, Array]:
    """Unit embeddings with cosines near 0.7, as paraphrases have, and a score for each."""
    rng = np.random.default_rng(0)
    U = rng.normal(size=(PROMPTS, D)) + 1.5 * rng.normal(size=D)
    return U / np.linalg.norm(U, axis=1, keepdims=True), rng.random(PROMPTS)


def mabwiser(U: Array, scores: Array, repeats: bool) -> list[Any]:
    """Its cheapest form for this job: one arm, with the whole pool as one batch of contexts."""
    bandit = MAB([0], LearningPolicy.LinUCB(alpha=0.3, l2_lambda=1.0))
    bandit.fit(np.empty(0, int), np.empty(0), U[:0])
    picks: list[int] = []
    for _ in range(ROUNDS):
        ucb = np.array([row[0] for row in bandit.predict_expectations(U)])
        if not repeats:
            ucb[picks] = -np.inf
        picks.append(p := fedpob.argmax(ucb))
        bandit.partial_fit(np.zeros(1, int), scores[[p]], U[[p]])
    return picks


def score(module: ModuleType, U: Array, scores: Array, repeats: bool) -> list[Any]:
    """One agent that never syncs, which is LinUCB."""
    agent = module.Agent(U, repeats=repeats)
    return [r.queries[0] for r in fedpob.run([agent], None, lambda t, a, p: scores[p], ROUNDS)]


def pref(module: ModuleType, U: Array, scores: Array) -> list[Any]:
    """One agent and its server, with an exchange in every round."""
    rng = np.random.default_rng(1)
    agent = module.PrefAgent(U, fedpob.initial_theta(D, rng))

    def duel(t: int, a: int, pair: tuple[int, int]) -> int:
        return int(rng.random() < expit(10 * (scores[pair[0]] - scores[pair[1]])))

    return [r.queries[0] for r in fedpob.run([agent], module.PrefServer(D), duel, ROUNDS)]


def race(title: str, contestants: dict[str, Callable[[], list[Any]]], repeats: int) -> Array:
    """Print a table, and return each contestant's median ratio to the first."""
    times = np.zeros((repeats, len(contestants)))
    picks = next(iter(contestants.values()))()
    for k in range(repeats):  # interleaved, so that a busy spell falls on all alike
        for j, (name, contestant) in enumerate(contestants.items()):
            start = time.process_time()
            got = contestant()
            times[k, j] = time.process_time() - start
            if got != picks:
                raise SystemExit(f"{title}: {name} made other picks, so the times do not compare")
    print(f"\n{title}: {len(set(picks))} distinct picks in {ROUNDS} rounds")
    print(f"{'':10}{'ms/decision':>12}{'ratio':>8}  range")
    ratios = times / times[:, :1]
    for name, seconds, r in zip(contestants, times.T, ratios.T, strict=True):
        ms = 1000 * np.median(seconds) / ROUNDS
        print(f"{name:10}{ms:12.3f}{np.median(r):8.0f}  {r.min():.0f}-{r.max():.0f}", flush=True)
    return np.asarray(np.median(ratios, axis=0))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="timings of each contestant")
    n = parser.parse_args().repeats
    if n < 1:
        parser.error("--repeats must be at least 1")
    U, scores = make_pool()
    kernels = {lib["architecture"] for lib in threadpool_info() if "architecture" in lib}
    print(f"{PROMPTS} prompts, d = {D}, one thread, BLAS kernel {', '.join(kernels) or 'unknown'}")
    missed = []
    for title, repeats in ("FedPOB", True), ("FedPOB without repeats", False):
        contestants: dict[str, Callable[[], list[Any]]] = {
            "fast": partial(score, fast, U, scores, repeats),
            "MABWiser": partial(mabwiser, U, scores, repeats),
            "literal": partial(score, fedpob, U, scores, repeats),
        }
        if race(title, contestants, n)[1] < 200:
            missed.append(f"{title} is under 200 times MABWiser's speed")
    contestants = {
        "fast": partial(pref, fast, U, scores),
        "literal": partial(pref, fedpob, U, scores),
    }
    if race("FedPOB-Pref", contestants, n)[1] < 10:
        missed.append("FedPOB-Pref is under 10 times the literal speed")
    print("\n" + ("\n".join(missed) or "All targets hold."))
    return bool(missed)


if __name__ == "__main__":
    with threadpool_limits(1):
        raise SystemExit(main())
