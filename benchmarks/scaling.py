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
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from fedpob import Array, experiments
from fedpob.methods import Setup

METHODS = ["fedpob", "fedpob-pref", "fedpob-plus", "fedpob-pref-plus"]
SWEEPS = {  # (agents, prompts per agent)
    "pool": [(2, 1_000), (2, 10_000), (2, 100_000)],
    "agents": [(10, 100), (100, 100), (1_000, 100)],
}
TABLE = 1_000  # smaller pools are drawn from a table of this many prompts


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def make_setup(agents: int, n: int, d: int, rounds: int) -> tuple[Setup, list[Array]]:
    """Synthetic pools of n prompts, and their scores."""
    rng = np.random.default_rng(0)
    U = rng.normal(size=(max(n, TABLE), d))
    U += 1.5 * rng.normal(size=d)  # in place, or the input would set the peak
    U /= np.sqrt(np.vecdot(U, U))[:, None]
    scores = expit(U @ rng.normal(size=d))
    if n < len(U):
        pools = [rng.permutation(len(U))[:n] for _ in range(agents)]
        arms = [U[pool] for pool in pools]
    else:  # all share the one large array
        pools = [np.arange(n)] * agents
        arms = [U] * agents
    texts = [[f"prompt number {row}" for row in pool] for pool in pools]
    return Setup(arms, d, 0, rounds, texts), [scores[pool] for pool in pools]


def measure(method: str, agents: int, n: int, d: int, rounds: int) -> Cost:
    """One run with default settings, set-up included, input excluded."""
    setup, scores = make_setup(agents, n, d, rounds)
    rng = np.random.default_rng(1)

    def feedback(t: int, a: int, query: Any) -> float:
        if isinstance(query, int):
            return float(scores[a][query])
        first, second = query
        return int(rng.random() < expit(10 * (scores[a][first] - scores[a][second])))

    with threadpool_limits(1):
        start = time.process_time()
        before = peak_mb()
        experiments.play(method, setup, feedback)
        return Cost(time.process_time() - start, peak_mb() - before)


def growth(now: float, before: float) -> str:
    """The exponent from one row to the next, which is ten times as large."""
    if min(now, before) <= 0:
        return ""
    return f"{math.log10(now / before):.2f}"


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
            last = Cost(0, 0)
            for agents, n in SWEEPS[sweep]:
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
                    cost = child.submit(measure, method, agents, n, args.d, args.rounds).result()
                row = f"{cost.seconds:9.2f}{growth(cost.seconds, last.seconds):>7}"
                row += f"{cost.megabytes:7.0f}{growth(cost.megabytes, last.megabytes):>7}"
                print(f"{method:17}{agents:7}{n:8}{row}", flush=True)
                last = cost


if __name__ == "__main__":
    main()
