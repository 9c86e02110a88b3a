"""Unseen gain against calls on outcome tables: the README's figure, and docs/race.md.

Each run is `fedpob.unseen.replay`. Results are kept in --out, so the command can be stopped and
run again.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fedpob import Array, plots, unseen
from fedpob.outcomes import OutcomeTable

LABELS = {
    "random": "Random search",
    "fedpob": "FedPOB (the paper)",
    "no-repeats": "FedPOB without repeats",
    "fedpob-plus": "fedpob-plus",
    "halving": "Successive halving",
    "fedpob-race": "fedpob-race",
}
BUDGETS = {1: [250, 500, 1000, 2500], 5: [100, 250, 500]}  # by number of teams
EXCHANGES = [0, 2, 4, None, 26]  # None is the default, 10; 26 is one after every step


class Entry(NamedTuple):
    method: str
    agents: int
    calls: int
    exchanges: int | None = None  # None: the default


@cache
def tables_at(path: Path) -> list[OutcomeTable]:
    return unseen.load_outcomes([path])


def method_and_settings(entry: Entry) -> tuple[str, dict[str, int]]:
    if entry.method == "no-repeats":  # the reading of the paper that spends its whole budget
        return "fedpob", {"repeats": False}
    if entry.exchanges is not None:
        return entry.method, {"exchanges": entry.exchanges}
    return entry.method, {}


def one_seed(path: Path, entry: Entry, seed: int) -> list[tuple[float, float]]:
    """The gain and the exhaustive gain on each table."""
    method, settings = method_and_settings(entry)
    results = []
    with threadpool_limits(1):
        for table in tables_at(path):
            run = unseen.replay(
                table, method, entry.agents, seed, calls=entry.calls, settings=settings
            )
            results.append((run["gain"], run["exhaustive_gain"]))
    return results


def measure(args: argparse.Namespace, entry: Entry) -> Array:
    """By seed and table, (gain, exhaustive gain)."""
    file = args.out / ("-".join(map(str, [args.tables.name, *entry])) + ".json")
    results = json.loads(file.read_text()) if file.exists() else []
    seeds = range(len(results), args.seeds)
    with ProcessPoolExecutor(args.jobs) as pool:
        for result in pool.map(one_seed, [args.tables] * len(seeds), [entry] * len(seeds), seeds):
            results.append(result)
            file.write_text(json.dumps(results))
    return np.array(results[: args.seeds])


def mean_and_error(gains: Array) -> tuple[float, float]:
    """A seed splits every table alike, so it is the unit of the standard error."""
    by_seed = gains.mean(axis=1)
    return float(by_seed.mean()), float(by_seed.std(ddof=1) / np.sqrt(len(by_seed)))


def rows(gains: dict[Entry, Array], tasks: Sequence[str]) -> Iterator[str]:
    names = sorted(set(tasks))
    yield f"{'':32}{'gain':>12}{'less halving':>15}" + "".join(f"{name:>11}" for name in names)
    for entry, gain in gains.items():
        text = f"{entry.method:12}{entry.agents} x {entry.calls:<5}"
        if entry.exchanges is not None:
            text += f"{entry.exchanges:2} exch."
        text = f"{text:32}" + "{:5.2f} ± {:.2f}".format(*mean_and_error(gain))
        lead = ""
        halving = gains.get(entry._replace(method="halving"))
        if halving is not None and halving is not gain:
            lead = "{:+.2f} ± {:.2f}".format(*mean_and_error(gain - halving))
        by_task = [gain[:, np.equal(tasks, name)].mean() for name in names]
        yield f"{text}{lead:>15}" + "".join(f"{mean:11.2f}" for mean in by_task)


def draw(gains: dict[Entry, Array], path: Path) -> None:
    panels: dict[str, list[plots.Line]] = {}
    for (agents, budgets), (method, label) in product(BUDGETS.items(), LABELS.items()):
        points = [mean_and_error(gains[Entry(method, agents, calls)]) for calls in budgets]
        means, errors = np.transpose(points)
        title = "Alone" if agents == 1 else f"{agents} teams that split the examples"
        panels.setdefault(title, []).append(plots.Line(label, budgets, means, errors))
    ylabel = "gain on unseen examples (points)"
    plots.lines(panels, path, "LLM calls for each team", ylabel, share_y=True)


def task_of(table: OutcomeTable) -> str:
    """CAPO's tables are named TASK_MODEL_SEED."""
    if table.task == table.name:
        return table.name.partition("_")[0]
    return table.task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="a folder of outcome tables")
    parser.add_argument("study", nargs="?", choices=["gain", "exchanges"], default="gain")
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("fedpob-out/race"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    entries = [Entry("fedpob-race", 5, 250, exchanges) for exchanges in EXCHANGES]
    if args.study == "gain":
        entries = [Entry(m, n, calls) for n in BUDGETS for m in LABELS for calls in BUDGETS[n]]
    results = {entry: measure(args, entry) for entry in entries}
    gains = {entry: result[..., 0] for entry, result in results.items()}
    tasks = [task_of(table) for table in tables_at(args.tables)]
    print(*rows(gains, tasks), sep="\n")
    print("exhaustive: {:.2f} ± {:.2f}".format(*mean_and_error(results[entries[0]][..., 1])))
    if args.study == "gain":
        draw(gains, args.out / f"{args.tables.name}.png")


if __name__ == "__main__":
    main()
