"""What `fedpob replay` makes of its runs: tables, comparisons, a figure and a file."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import isnan
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, TypeVar

import numpy as np

from fedpob import Array, experiments, plots
from fedpob._base.writing import printable, write_text
from fedpob._harness.paired import mean_and_margin
from fedpob.cli._columns import columns, number
from fedpob.experiments import Replay, mean_and_error
from fedpob.unseen import Unseen

_Record = TypeVar("_Record", bound=Mapping[str, Any])
_MOST_TASKS = 8  # more would make the table by task too wide


class Section(NamedTuple):
    """A table, with its heading row first, and the sentences around it."""

    rows: list[list[object]]
    above: str = ""
    below: str = ""

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.above, columns(self.rows), self.below]))


class Comparison(TypedDict):
    method: str
    against: str
    agents: int
    gain: float  # in the score of the final prompt
    low: float | None  # the ends of its 95% interval; one run has none
    high: float | None
    wins: int  # counts of runs
    ties: int
    losses: int


class Summary(NamedTuple):
    sections: list[Section]
    draw: Callable[[Path], None]
    comparisons: Sequence[Comparison] = ()


def save_runs(runs: Sequence[object], out: Path, comparisons: Sequence[object] = ()) -> str:
    """Write replay.json, and return its text."""
    fields = {"format": experiments.FORMAT, "runs": runs}
    if comparisons:
        fields["comparisons"] = comparisons
    document = json.dumps(fields, allow_nan=False)
    write_text(out / "replay.json", document + "\n")
    return document


def _grouped(runs: Sequence[_Record], *fields: str) -> dict[Any, list[_Record]]:
    groups: dict[Any, list[_Record]] = {}
    for run in runs:
        groups.setdefault(itemgetter(*fields)(run), []).append(run)
    return groups


def _leads(runs: Sequence[_Record], against: str | None, field: str) -> list[dict[str, Any]]:
    """The other methods' runs, each with its `lead` in this field over its twin of `against`.

    Twins share a table, a team, a budget and a seed, and so their pools and their luck.
    """

    def twin(run: _Record) -> tuple[object, ...]:
        return run["table"], run["agents"], run.get("calls"), run["seed"]

    if against is None:
        return []
    theirs = {twin(run): run[field] for run in runs if run["method"] == against}
    others = [run for run in runs if run["method"] != against]
    return [{**run, "lead": run[field] - theirs[twin(run)]} for run in others]


# ---- Runs of so many rounds, judged by their regret ---------------------------------------------


def of_regrets(runs: Sequence[Replay], against: str | None = None) -> Summary:
    sections = [_regret_table(runs)]
    teams = _grouped(_leads(runs, against, "regret"), "method", "agents")
    comparisons = [_comparison(group, str(against)) for group in teams.values()]
    if comparisons:
        sections.append(_comparison_table(comparisons, tasks=len(_grouped(runs, "task"))))
    return Summary(sections, partial(_draw_regrets, runs), comparisons)


def _regret_table(runs: Sequence[Replay]) -> Section:
    rows: list[list[object]] = [["method", "agents", "score", "regret", "± s.e."]]
    rows[0] += ["evaluations", "distinct", "exchanges"]
    for team, group in _grouped(runs, "method", "agents").items():
        rows.append([*team, *_regret_cells(group)])
    tables = len(_grouped(runs, "table"))
    seeds = len(_grouped(runs, "seed"))
    notes = [
        f"Means over {tables} table(s) and {seeds} seed(s), after {runs[0]['rounds']} rounds per "
        "agent; evaluations are in total.",
        "Score: an agent's final prompt. Regret: how far that is below the best in its pool.",
    ]
    if any(map(_has_duels, runs)):
        notes.append(
            "Preference methods see only who won each duel, and a duel is two evaluations."
        )
    return Section(rows, below="\n" + "\n".join(notes))


def _regret_cells(runs: Sequence[Replay]) -> list[str]:
    score = np.mean([best["score"] or 0.0 for run in runs for best in run["best"]])
    regret, error = mean_and_error([run["regret"] for run in runs], [run["task"] for run in runs])
    evaluations = np.mean([run["evaluations"] for run in runs])
    distinct = np.mean([run["distinct_evaluations"] for run in runs])
    exchanges = np.mean([run["communication_rounds"] for run in runs])
    spent = [f"{count:.0f}" for count in (evaluations, distinct, exchanges)]
    return [f"{score:.3f}", number(regret), number(error), *spent]


def _has_duels(run: Replay) -> bool:
    return "running_max" in run


def _comparison(runs: Sequence[Mapping[str, Any]], against: str) -> Comparison:
    gains = [0.0 - run["lead"] for run in runs]  # a lead in regret is a loss
    gain, margin = mean_and_margin(gains, [run["task"] for run in runs])
    wins = sum(x > 1e-12 for x in gains)  # less is the rounding of a mean
    losses = sum(x < -1e-12 for x in gains)
    return {
        "method": runs[0]["method"],
        "against": against,
        "agents": runs[0]["agents"],
        "gain": gain,
        "low": None if isnan(margin) else gain - margin,
        "high": None if isnan(margin) else gain + margin,
        "wins": wins,
        "ties": len(gains) - wins - losses,
        "losses": losses,
    }


def _comparison_table(comparisons: Sequence[Comparison], tasks: int) -> Section:
    rows: list[list[object]] = [["method", "agents", "gain", "95% interval", "won", "tied", "lost"]]
    for c in comparisons:
        interval = "-"
        if c["low"] is not None:
            interval = f"[{c['low']:+.3f}, {c['high']:+.3f}]"
        team = [printable(c["method"]), c["agents"]]
        rows.append([*team, f"{c['gain']:+.3f}", interval, c["wins"], c["ties"], c["losses"]])
    unit = "The unit of an interval is the run."
    if tasks > 1:
        unit = f"The unit of an interval is the task, of which there are {tasks}."
    against = printable(comparisons[0]["against"])
    return Section(
        rows, f"Gain in score over {against}, in runs that share a table and a seed:", unit
    )


def _draw_regrets(runs: Sequence[Replay], path: Path) -> None:
    """Regret by round, with a panel for each kind of feedback and number of agents."""
    panels: dict[str, list[plots.Line]] = {}
    for (method, agents), group in _grouped(runs, "method", "agents").items():
        shown = "Duels, first prompt" if _has_duels(group[0]) else "Scores, best so far"
        team = "1 agent" if agents == 1 else f"{agents} agents"
        regrets = np.array([run["pool_best"] - np.array(run["curve"]) for run in group])
        panels.setdefault(f"{shown}: {team}", []).append(_by_round(method, regrets, group))
    plots.lines(panels, path, "round", "regret (± 1 s.e.)", share_y=True)


def _by_round(method: str, curves: Array, runs: Sequence[Replay]) -> plots.Line:
    tasks = [run["task"] for run in runs]
    means, errors = np.transpose([mean_and_error(column, tasks) for column in curves.T])
    return plots.Line(method, np.arange(1, len(means) + 1), means, errors)


# ---- Runs of so many calls, judged by their gain on unseen examples -----------------------------


def of_gains(runs: Sequence[Unseen], against: str | None = None) -> Summary:
    sections = [_gain_table(runs)]
    if 1 < len(_grouped(runs, "task")) <= _MOST_TASKS:
        sections.append(_task_table(runs))
    leads = _leads(runs, against, "gain")
    if leads:
        title = f"Gain less that of {printable(str(against))}, paired, with 95% intervals:"
        sections.append(Section(_by_budget(leads, _lead_cell), title))
    return Summary(sections, partial(_draw_gains, runs))


def _gain_table(runs: Sequence[Unseen]) -> Section:
    tables = len(_grouped(runs, "table"))
    seeds = len(_grouped(runs, "seed"))
    exhaustive = np.mean([run["exhaustive_gain"] for run in runs])
    notes = [
        "Gain: points by which the chosen prompt beats the pool's mean on unseen examples,",
        f"± 1 s.e. over {seeds} seed(s) on {tables} table(s). Calls are for each agent.",
        f"Scoring every prompt on every validation example gains {exhaustive:.1f}.",
    ]
    return Section(_by_budget(runs, _gain_cell), below="\n" + "\n".join(notes))


def _task_table(runs: Sequence[Unseen]) -> Section:
    """One task's gains can dwarf the others', so a mean alone would mislead."""
    rows: list[list[object]] = [["method", "agents", "calls"]]
    rows[0] += map(printable, _grouped(runs, "task"))
    for (method, agents, calls), group in _grouped(runs, "method", "agents", "calls").items():
        gains = [np.mean([run["gain"] for run in own]) for own in _grouped(group, "task").values()]
        rows.append([printable(method), agents, calls, *(f"{gain:.1f}" for gain in gains)])
    return Section(rows)


def _by_budget(
    runs: Sequence[_Record], cell: Callable[[Sequence[_Record]], str]
) -> list[list[object]]:
    rows: list[list[object]] = [["method", "agents"]]
    rows[0] += [f"{calls} calls" for calls in _grouped(runs, "calls")]
    for (method, agents), group in _grouped(runs, "method", "agents").items():
        rows.append([printable(method), agents, *map(cell, _grouped(group, "calls").values())])
    return rows


def _gain_cell(runs: Sequence[Unseen]) -> str:
    mean, error = mean_and_error(*_by_seed(runs, "gain"))
    return f"{mean:.2f} ± {number(error, '.2f')}"


def _lead_cell(runs: Sequence[Mapping[str, Any]]) -> str:
    mean, margin = mean_and_margin(*_by_seed(runs, "lead"))
    return f"{mean:+.2f} ± {number(margin, '.2f')}"


def _by_seed(runs: Sequence[_Record], field: str) -> tuple[list[float], list[str]]:
    """Each seed's mean, and its name. A seed splits every table alike, so it is the unit."""
    seeds = _grouped(runs, "seed")
    means = [float(np.mean([run[field] for run in group])) for group in seeds.values()]
    return means, list(map(str, seeds))


def _draw_gains(runs: Sequence[Unseen], path: Path) -> None:
    """Unseen gain by budget, with a panel for each number of agents."""
    panels: dict[str, list[plots.Line]] = {}
    for (method, agents), group in _grouped(runs, "method", "agents").items():
        budgets = _grouped(group, "calls")
        points = [mean_and_error(*_by_seed(own, "gain")) for own in budgets.values()]
        means, errors = np.transpose(points)
        title = "Alone" if agents == 1 else f"One of {agents} teams"
        panels.setdefault(title, []).append(plots.Line(method, list(budgets), means, errors))
    ylabel = "gain on unseen examples (points)"
    plots.lines(panels, path, "LLM calls for each team", ylabel, log_x=True, share_y=True)
