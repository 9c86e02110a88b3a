"""The bundled experiment: `fedpob` without a command."""

from argparse import ArgumentParser

import numpy as np

from fedpob import experiments
from fedpob._base.bundled import BUNDLED_TABLES
from fedpob.cli._replay import chosen_methods, replay_jobs, replay_runs
from fedpob.cli._summary import of_gains, save_runs
from fedpob.methods import Setup
from fedpob.tasks import Table

_ROUNDS = 20
_RACE = "replay --calls 250 1000 --method random fedpob fedpob-plus halving fedpob-race --seeds 10"


def demo(parser: ArgumentParser) -> None:
    tables = experiments.load_tables([BUNDLED_TABLES])
    print("Recorded scores, no LLM calls. What ten agents of fedpob.py found, with seed 0:")
    for table in tables:
        print(f"\n{_showcase(table)}")
    print(f"\n{_fedone_showcase(tables[0])}")

    print("\nWhat a budget of LLM calls buys on the same tasks:", flush=True)
    args = parser.parse_args(_RACE.split())
    runs = replay_runs(args, replay_jobs(args, chosen_methods(args)))
    save_runs(runs, args.out)
    summary = of_gains(runs)
    figure = args.out / "replay.png"
    summary.draw(figure)
    print(f"\n{summary.sections[0]}\n")
    print(f"Figure: {figure}")
    print(f"Same as: fedpob {_RACE}")


def _showcase(table: Table) -> str:
    """The prompts that the literal classes of fedpob.py find."""
    spread = f"median {np.median(table.scores):.2f}, best {table.scores.max():.2f}"
    lines = [f"{table.task} ({len(table.scores)} prompts on {table.model}: {spread})"]
    for method in ("fedpob", "fedpob-pref"):
        run = experiments.replay(table, method, 10, rounds=_ROUNDS, scale="apohf", reference=True)
        rows = [best["row"] for best in run["best"] if best["row"] is not None]
        if method == "fedpob":
            row = max(rows, key=lambda row: table.scores[row])
        else:  # duels tell no score, so the agents vote
            row = max(rows, key=rows.count)
        lines.append(f"  {method:12} {table.scores[row]:.2f}  {table.prompts[row]}")
    return "\n".join(lines)


def _fedone_showcase(table: Table) -> str:
    """The classes of fedone.py write new prompts, which no table scores: they get a toy task."""
    wanted = set(table.prompts[table.scores.argmax()].lower().split())

    def share_wanted(t: int, agent: int, prompts: list[str]) -> list[float]:
        return [float(np.mean([word in wanted for word in text.split()])) for text in prompts]

    setup = Setup([np.eye(1)], d=1, rounds=200, prompts=[table.prompts])
    run = experiments.play("fedone", setup, share_wanted, {"length": 5, "vocabulary": 30})
    scores = np.array(run["feedback"][0])
    return (
        "fedone.py writes its own prompts, so it gets a toy task: use the best prompt's words.\n"
        f"  Their share went from {scores[:20].mean():.2f} to {scores[-20:].mean():.2f} "
        f"in {setup.rounds} rounds."
    )
