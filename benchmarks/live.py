"""The methods that write prompts against those that search a pool, with a live local model.

Usage: python benchmarks/live.py [STORE]. A stopped run resumes from its store of replies.
"""

import sys
from pathlib import Path

import numpy as np

from fedpob import live, llm, tasks
from fedpob.store import Store

DATA = Path(__file__).parent.parent / "data"
TASKS, SEEDS, BUDGET = ("opposites", "category"), range(3), 50
METHODS = ("fedone", "promptbreeder", "fedpob", "fedpob-plus", "random")


def main(path: str = "fedpob-out/replies.sqlite") -> None:
    model = llm.Local("google/flan-t5-base", max_tokens=8)  # as in the bundled tables
    writer = llm.Local("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=40)
    print(
        "| Task | Method | Validation | Test | Test, by seed | Distinct prompts | Writing calls |"
    )
    print("|---|---|---|---|---|---|---|")
    for task in TASKS:
        pool = tasks.read_pool(DATA / "tables" / f"{task}.csv")
        validation, test = (
            tasks.read_examples(DATA / "examples" / f"{task}-{split}.csv")
            for split in ("validation", "test")
        )
        for method in METHODS:
            rows = []
            for seed in SEEDS:
                with Store(path) as store:
                    run = live.optimize(
                        model,
                        validation,
                        pool,
                        test=test,
                        method=method,
                        budget=BUDGET,
                        seed=seed,
                        writer=writer,
                        store=store,
                    )
                best = run["winner"]
                spent = run["distinct_evaluations"], run["writing_calls"]
                rows.append([best["validation"], best["test"]["score"], *spent])
                print(f"{task}, {method}, seed {seed}: {best['prompt']!r}", file=sys.stderr)
            seen, unseen, distinct, writing = np.mean(rows, axis=0)
            each = ", ".join(f"{row[1]:.2f}" for row in rows)
            cells = f"{seen:.2f} | {unseen:.2f} | {each} | {distinct:.0f} | {writing:.0f}"
            print(f"| {task} | {method} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
