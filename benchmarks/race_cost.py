"""The race's own time and memory, against the size of the pool and the number of calls.

Each row runs in a process of its own (Linux). See docs/race.md.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from fedpob import race

D = 768
EXAMPLES = 10_000
SIZES = [  # (prompts, calls)
    (1_000, 1_000),
    (1_000, 10_000),
    (1_000, 100_000),
    (1_000, 250),
    (10_000, 250),
    (100_000, 250),
]


def measure(prompts: int, calls: int) -> tuple[float, float]:
    """Seconds and megabytes of one race, with its set-up and its report, but not its input."""
    rng = np.random.default_rng(0)
    U = rng.normal(size=(prompts, D))
    texts = [f"prompt number {p}" for p in range(prompts)]
    accuracy = rng.uniform(0.5, 0.7, prompts)
    ease = rng.uniform(-0.3, 0.3, EXAMPLES)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start = time.perf_counter()
    agent = race.Agent(U, texts, examples=EXAMPLES, calls=calls)
    while cells := agent.select(1):
        rows, examples = np.transpose(cells)
        right = rng.random(len(cells)) < accuracy[rows] + ease[examples]
        agent.observe(1, cells, right.tolist())
    agent.finalists()
    seconds = time.perf_counter() - start
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    print(f"{'prompts':>8}{'calls':>8}{'seconds':>8}{'ms a call':>11}{'MB':>7}")
    for prompts, calls in SIZES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            seconds, megabytes = child.submit(measure, prompts, calls).result()
        each = 1000 * seconds / calls
        print(f"{prompts:8}{calls:8}{seconds:8.2f}{each:11.2f}{megabytes:7.0f}", flush=True)


if __name__ == "__main__":
    main()
