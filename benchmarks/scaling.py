"""CPU time and peak memory against the size of the pool and the number of agents.

Each cell runs in a process of its own (Linux). `growth` is the exponent since the row above:
1 is linear, 2 quadratic. See docs/speed.md.
"""

import argparse
import math
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from fedpob import experiments
from fedpob.methods import Setup

METHODS = ["fedpob", "fedpob-pref", "fedpob-plus", "fedpob-pref-plus"]
SWEEPS = {  # (agents, prompts per agent)
    "pool": [(2, 1_000), (2, 10_000), (2, 100_000)],
    "agents": [(10, 100), (100, 100), (1_000, 100)],
}
TABLE = 1_000  # smaller pools are drawn from a table of this many prompts


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(method: str, agents: int, n: int, d: int, rounds: int) -> tuple[float, float]:
    """Seconds and megabytes of one run with default settings, set-up included, input excluded."""
    rng = np.random.default_rng(0)
    U = rng.normal(size=(max(n, TABLE), d))
    U += 1.5 * rng.normal(size=d)  # in place, or the input would set the peak
    U /= np.sqrt(np.vecdot(U, U))[:, None]
    s = expit(U @ rng.normal(size=d))
    rows = [rng.permutation(len(U))[:n] if n < len(U) else np.arange(n) for _ in range(agents)]
    arms = [U[r] if n < len(U) else U for r in rows]
    texts = [[f"prompt number {p}" for p in r] for r in rows]

    def feedback(t: int, a: int, query: Any) -> float:
        if np.ndim(query) == 0:
            return float(s[rows[a][query]])
        return int(rng.random() < expit(10 * (s[rows[a][query[0]]] - s[rows[a][query[1]]])))

    with threadpool_limits(1):
        start, before = time.process_time(), peak_mb()
        experiments.play(method, Setup(arms, d, 0, rounds, texts), feedback)
        return time.process_time() - start, peak_mb() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--sweep", nargs="+", default=list(SWEEPS), choices=list(SWEEPS))
    parser.add_argument("--d", type=int, default=768, help="the dimension of the embeddings")
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    print(f"d = {args.d}, {args.rounds} rounds, one thread")
    print(f"{'method':17}{'agents':>7}{'pool':>8}{'CPU s':>9}{'growth':>7}{'MB':>7}{'growth':>7}")
    for method in args.method:
        for sweep in args.sweep:
            last = None
            for agents, n in SWEEPS[sweep]:
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
                    cost = child.submit(measure, method, agents, n, args.d, args.rounds).result()
                growth = ["", ""]
                if last and min(*last, *cost) > 0:  # each row is ten times the one above
                    growth = [f"{math.log10(x / y):.2f}" for x, y in zip(cost, last, strict=True)]
                row = f"{cost[0]:9.2f}{growth[0]:>7}{cost[1]:7.0f}{growth[1]:>7}"
                print(f"{method:17}{agents:7}{n:8}{row}", flush=True)
                last = cost


if __name__ == "__main__":
    main()
