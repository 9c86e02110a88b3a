"""What does a race lose if it has no embeddings, and knows the prompts by their words alone?

Usage: python benchmarks/no_embeddings.py TABLES CALLS, where TABLES is a folder of outcomes.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy import stats

from fedpob import unseen
from fedpob.outcomes import OutcomeTable

SEEDS = range(40)


def gains(tables: list[OutcomeTable], calls: int) -> np.ndarray:
    """For each seed, the mean gain on unseen examples."""
    runs = [[unseen.replay(table, seed=seed, calls=calls) for table in tables] for seed in SEEDS]
    return np.array([np.mean([run["gain"] for run in own]) for own in runs])


def main(path: str, calls: str) -> None:
    tables = unseen.load_outcomes([path])
    both = gains(tables, int(calls))
    words = gains([replace(table, embeddings=None) for table in tables], int(calls))
    margin = stats.t.ppf(0.975, len(SEEDS) - 1) * stats.sem(words - both)
    print(f"with embeddings {both.mean():.2f}, without {words.mean():.2f}")
    print(f"difference {np.mean(words - both):+.2f} ± {margin:.2f} (95%)")


if __name__ == "__main__":
    main(*sys.argv[1:])
