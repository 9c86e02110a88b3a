"""Does `--shots` find a better prompt than no shots, for the same calls to a real local model?

Usage: python benchmarks/shots.py DATA [STORE], where DATA is the folder of `fedpob data`.
A stopped run resumes from its store of replies. The prompts below are model-written.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import stats

from fedpob import live, llm, tasks
from fedpob.store import Store

SEEDS = range(5)
SHOTS = 3
CALLS = 150
EXAMPLES = 60  # for the demonstrations and the search
TEST = 100
POOLS = {
    "antonyms": [
        "Give the opposite of the word.",
        "Write an antonym.",
        "What is the opposite of this word?",
        "Reverse the meaning of the input.",
        "Name a word that means the contrary.",
        "Negate the word.",
    ],
    "larger_animal": [
        "Name the larger animal.",
        "Which of the two animals is bigger?",
        "Pick the heavier one.",
        "Write the animal that weighs more.",
        "Compare the animals by size and give the largest.",
        "Which is larger?",
    ],
    "translation_en-de": [
        "Translate the word into German.",
        "Translate English to German.",
        "What is this in German?",
        "Give the German word.",
        "Write the input in German.",
        "How would a German say this word?",
    ],
}


def measure(data: Path, task: str, seed: int, shots: int, path: str) -> list[float]:
    """The winner's test score, the run's input tokens, and whether the winner quotes examples."""
    rows = tasks.read_examples(data / "instruction-induction" / "induce" / f"{task}.json")
    distinct = list({row.input: row for row in rows}.values())
    # Every seed divides the same rows anew, so the seeds share many replies.
    sample = np.random.default_rng(0).choice(len(distinct), EXAMPLES + TEST, replace=False)
    drawn = [distinct[i] for i in np.random.default_rng([1, seed]).permutation(sample)]
    with Store(path) as store:
        run = live.optimize(
            llm.Local("google/flan-t5-base", max_tokens=8),
            drawn[:EXAMPLES],
            POOLS[task],
            test=drawn[EXAMPLES:],
            calls=CALLS,
            shots=shots,
            seed=seed,
            store=store,
        )
    winner = run["winner"]
    score = winner["test"]["score"]
    print(f"{task}, seed {seed}, {shots} shots: {score:.2f} {winner['prompt']!r}", file=sys.stderr)
    return [score, run["usage"]["total"]["input_tokens"], winner["prompt"] not in POOLS[task]]


def print_row(name: str, plain: np.ndarray, worked: np.ndarray) -> None:
    """Both have a row of `measure` for each seed. The interval is Student's, over paired seeds."""
    gains = 100 * (worked[:, 0] - plain[:, 0])
    margin = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    cells = [
        name,
        f"{100 * plain[:, 0].mean():.1f}",
        f"{100 * worked[:, 0].mean():.1f}",
        f"{gains.mean():+.1f} ± {margin:.1f}",
        f"{worked[:, 2].mean():.0%}",
        f"{plain[:, 1].mean():,.0f}",
        f"{worked[:, 1].mean():,.0f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main(data: str, path: str = "fedpob-out/replies.sqlite") -> None:
    print("| Task | No shots | Shots | Gain | Winners with examples | Tokens in | With shots |")
    print("|---|---|---|---|---|---|---|")
    results = []
    for task in POOLS:
        arms = [[measure(Path(data), task, seed, k, path) for seed in SEEDS] for k in (0, SHOTS)]
        results.append(np.array(arms))
        print_row(task, *results[-1])
    print_row("Mean of the three", *np.mean(results, axis=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
