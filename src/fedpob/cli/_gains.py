"""What `fedpob replay --calls` makes of its runs: tables of unseen gain, and a figure."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from fedpob import plots
from fedpob._base.writing import printable
from fedpob.cli._columns import columns, number
from fedpob.unseen import Unseen

_Entry = tuple[str, int]  # a method, and its number of agents


def summary(runs: Sequence[Unseen]) -> str:
    tables = len({run["table"] for run in runs})
    seeds = len({run["seed"] for run in runs})
    exhaustive = np.mean([run["exhaustive_gain"] for run in runs])
    lines = [
        _by_budget(runs, _gain_and_error),
        "",
        "Gain: points by which the chosen prompt beats the pool's mean on unseen examples,",
        f"± 1 s.e. over {seeds} seed(s) on {tables} table(s). Calls are for each agent.",
        f"Scoring every prompt on every validation example gains {exhaustive:.1f}.",
    ]
    return "\n".join(lines)


def by_task(runs: Sequence[Unseen]) -> str:
    """One task's gains can dwarf the others', so a mean alone would mislead."""
    tasks = list(dict.fromkeys(run["task"] for run in runs))
    rows: list[list[object]] = [["method", "agents", "calls", *map(printable, tasks)]]
    for (method, agents), groups in _grouped(runs).items():
        for calls, group in groups.items():
            gains = [np.mean([r["gain"] for r in group if r["task"] == task]) for task in tasks]
            rows.append([printable(method), agents, calls, *(f"{gain:.1f}" for gain in gains)])
    return columns(rows)


def differences(runs: Sequence[Unseen], against: str) -> str:
    """Each method's gain less that of `against`, on the same table, seed, team and budget."""
    theirs = {_pairing(run): run["gain"] for run in runs if run["method"] == against}
    others = [run for run in runs if run["method"] != against]
    if not others:
        return f"There is no other method to compare with {printable(against)}."

    def interval(group: Sequence[Unseen]) -> str:
        leads = [run["gain"] - theirs[_pairing(run)] for run in group]
        mean, error = _over_seeds(leads, group)
        seeds = len({run["seed"] for run in group})
        margin = float(error * stdtrit(seeds - 1, 0.975))
        return f"{mean:+.2f} ± {number(margin, '.2f')}"

    title = f"Gain less that of {printable(against)}, paired, with 95% intervals:"
    return f"{title}\n{_by_budget(others, interval)}"


def save_figure(runs: Sequence[Unseen], out: Path) -> Path:
    """Unseen gain by budget, with a panel for each number of agents."""
    panels: dict[str, list[plots.Line]] = {}
    for (method, agents), budgets in _grouped(runs).items():
        points = [_over_seeds([run["gain"] for run in g], g) for g in budgets.values()]
        means, errors = np.transpose(points)
        title = "Alone" if agents == 1 else f"One of {agents} teams"
        panels.setdefault(title, []).append(plots.Line(method, list(budgets), means, errors))
    path = out / "replay.png"
    ylabel = "gain on unseen examples (points)"
    plots.lines(panels, path, "LLM calls for each team", ylabel, log_x=True, share_y=True)
    return path


def _pairing(run: Unseen) -> tuple[str, int, int, int]:
    return run["table"], run["seed"], run["agents"], run["calls"]


def _grouped(runs: Sequence[Unseen]) -> dict[_Entry, dict[int, list[Unseen]]]:
    groups: dict[_Entry, dict[int, list[Unseen]]] = {}
    for run in runs:
        budgets = groups.setdefault((run["method"], run["agents"]), {})
        budgets.setdefault(run["calls"], []).append(run)
    return groups


def _over_seeds(values: Sequence[float], runs: Sequence[Unseen]) -> tuple[float, float]:
    """The mean and its standard error. A seed splits every table alike, so it is the unit."""
    seeds = [run["seed"] for run in runs]
    means = np.bincount(seeds, values) / np.bincount(seeds)
    if len(means) == 1:
        return float(means[0]), np.nan
    return float(means.mean()), float(means.std(ddof=1) / np.sqrt(len(means)))


def _gain_and_error(runs: Sequence[Unseen]) -> str:
    mean, error = _over_seeds([run["gain"] for run in runs], runs)
    return f"{mean:.2f} ± {number(error, '.2f')}"


def _by_budget(runs: Sequence[Unseen], figure: Callable[[Sequence[Unseen]], str]) -> str:
    budgets = sorted({run["calls"] for run in runs})
    rows: list[list[object]] = [["method", "agents", *(f"{calls} calls" for calls in budgets)]]
    for (method, agents), groups in _grouped(runs).items():
        rows.append([printable(method), agents, *(figure(groups[calls]) for calls in budgets)])
    return columns(rows)
