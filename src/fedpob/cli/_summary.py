"""What `fedpob replay` makes of its runs: a summary, a figure and a file."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedpob import experiments, plots, tasks
from fedpob.cli._columns import columns, number
from fedpob.experiments import Replay, mean_and_error


def by_team(runs: Sequence[Replay]) -> dict[tuple[str, int], list[Replay]]:
    """The runs of each method and number of agents."""
    groups: dict[tuple[str, int], list[Replay]] = {}
    for run in runs:
        groups.setdefault((run["method"], run["agents"]), []).append(run)
    return groups


def has_duels(run: Replay) -> bool:
    return "running_max" in run


def summary(runs: Sequence[Replay]) -> str:
    header = ["method", "agents", "score", "regret", "± s.e."]
    header += ["evaluations", "distinct", "exchanges"]
    rows = [[*team, *_figures(group)] for team, group in by_team(runs).items()]
    tables = len({run["table"] for run in runs})
    seeds = len({run["seed"] for run in runs})
    lines = [
        columns([header, *rows]),
        "",
        f"Means over {tables} table(s) and {seeds} seed(s), after {runs[0]['rounds']} rounds per "
        "agent; evaluations are in total.",
        "Score: an agent's final prompt. Regret: how far that is below the best in its pool.",
    ]
    if any(map(has_duels, runs)):
        lines.append(
            "Preference methods see only who won each duel, and a duel is two evaluations."
        )
    return "\n".join(lines)


def _figures(runs: Sequence[Replay]) -> list[str]:
    score = np.mean([best["score"] or 0.0 for run in runs for best in run["best"]])
    regret, error = mean_and_error([run["regret"] for run in runs], [run["task"] for run in runs])
    evaluations = np.mean([run["evaluations"] for run in runs])
    distinct = np.mean([run["distinct_evaluations"] for run in runs])
    exchanges = np.mean([run["communication_rounds"] for run in runs])
    spent = [f"{count:.0f}" for count in (evaluations, distinct, exchanges)]
    return [f"{score:.3f}", number(regret), number(error), *spent]


def save_runs(runs: Sequence[object], out: Path, comparisons: Sequence[object] = ()) -> str:
    """Write replay.json, and return its text."""
    fields = {"format": experiments.FORMAT, "runs": runs}
    if comparisons:
        fields["comparisons"] = comparisons
    document = json.dumps(fields, allow_nan=False)
    tasks.write_text(out / "replay.json", document + "\n")
    return document


def save_figure(runs: Sequence[Replay], out: Path) -> Path:
    """Regret by round, with a panel for each kind of feedback and number of agents."""
    panels: dict[str, list[plots.Line]] = {}
    for (method, agents), group in by_team(runs).items():
        shown = "Duels, first prompt" if has_duels(group[0]) else "Scores, best so far"
        team = "1 agent" if agents == 1 else f"{agents} agents"
        panels.setdefault(f"{shown}: {team}", []).append(_regret_line(method, group))
    path = out / "replay.png"
    plots.lines(panels, path, "round", "regret (± 1 s.e.)", share_y=True)
    return path


def _regret_line(method: str, runs: Sequence[Replay]) -> plots.Line:
    regrets = np.array([run["pool_best"] - np.array(run["curve"]) for run in runs])
    task_of_run = [run["task"] for run in runs]
    means, errors = np.transpose([mean_and_error(column, task_of_run) for column in regrets.T])
    return plots.Line(method, np.arange(1, len(means) + 1), means, errors)
