"""What `fedpob replay` makes of its runs: tables, comparisons, a figure and a file."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import isnan, nan
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, TypeVar

import numpy as np

from fedpob import Array, experiments, plots
from fedpob._base.writing import printable, write_text
from fedpob._harness.export import Mean, Row
from fedpob._harness.paired import mean_and_margin
from fedpob.cli._columns import columns, number
from fedpob.experiments import Replay, mean_and_error
from fedpob.unseen import Unseen

_Record = TypeVar("_Record", bound=Mapping[str, Any])
_MOST_TASKS = 8  # more would make the table by task too wide
_MOST_POINTS = 500  # on a curve; more only make the file large
_NO_LEAD = Mean(nan, nan)  # of `against` over itself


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
    cumulative_gain: float  # by how much less its cumulative regret ends
    cumulative_low: float | None
    cumulative_high: float | None


class Summary(NamedTuple):
    sections: list[Section]  # for the terminal
    rows: list[Row]  # for --table,
    note: str  # with what its numbers mean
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


def _with_leads(
    runs: Sequence[_Record], against: str | None, **measures: Callable[[_Record], float]
) -> list[dict[str, Any]]:
    """The other methods' runs, with their lead in each measure over their twins of `against`.

    Twins share a table, a team, a budget and a seed, and so their pools and their luck.
    """

    def twin(run: _Record) -> tuple[object, ...]:
        return run["table"], run["agents"], run.get("calls"), run["seed"]

    twins = {twin(run): run for run in runs if run["method"] == against}
    compared = []
    for run in runs:
        if twins and run["method"] != against:
            other = twins[twin(run)]
            leads = {name: measure(run) - measure(other) for name, measure in measures.items()}
            compared.append({**run, **leads})
    return compared


def _note(runs: Sequence[_Record], against: str | None) -> str:
    size = f"{len(_grouped(runs, 'table'))} table(s) and {len(_grouped(runs, 'seed'))} seed(s)"
    note = f"Means over {size}, ± 1 standard error."
    if against:
        note += f" What is compared with {against} has ± half its paired 95% interval."
    return note


# ---- Runs of so many rounds, judged by their regret ---------------------------------------------


def of_regrets(runs: Sequence[Replay], against: str | None, cumulative: bool) -> Summary:
    """With `cumulative`, the terminal shows the cumulative regret too. The files always do."""
    leads = _with_leads(
        runs,
        against,
        gain=lambda run: -run["regret"],
        cumulative_gain=lambda run: -run["cumulative_regret"][-1],
    )
    compared = _grouped(leads, "method", "agents")
    comparisons = [_comparison(group, str(against)) for group in compared.values()]
    rows = []
    for team, group in _grouped(runs, "method", "agents").items():
        row = _regret_row(group)
        if compared:
            row[f"gain over {against}"] = _lead(compared.get(team), "gain")
            row["cumulative gain"] = _lead(compared.get(team), "cumulative_gain")
        rows.append(row)

    sections = [_regret_table(runs, rows, cumulative)]
    if comparisons:
        sections.append(_comparison_table(comparisons, len(_grouped(runs, "task")), cumulative))
    note = f"After {runs[0]['rounds']} rounds per agent. {_note(runs, against)}"
    return Summary(sections, rows, note, partial(_draw_regrets, runs), comparisons)


def _regret_row(runs: Sequence[Replay]) -> Row:
    tasks = [run["task"] for run in runs]
    totals = [run["cumulative_regret"][-1] for run in runs]
    return {
        "method": runs[0]["method"],
        "agents": runs[0]["agents"],
        "score": float(np.mean([best["score"] or 0.0 for run in runs for best in run["best"]])),
        "regret": Mean(*mean_and_error([run["regret"] for run in runs], tasks)),
        "cumulative regret": Mean(*mean_and_error(totals, tasks)),
        "evaluations": round(np.mean([run["evaluations"] for run in runs])),
        "distinct": round(np.mean([run["distinct_evaluations"] for run in runs])),
        "exchanges": round(np.mean([run["communication_rounds"] for run in runs])),
        "bytes": round(np.mean([run["bytes"] for run in runs])),
    }


def _regret_table(runs: Sequence[Replay], results: Sequence[Row], cumulative: bool) -> Section:
    costs = ["evaluations", "distinct", "exchanges"]
    rows: list[list[object]] = [["method", "agents", "score", "regret", "± s.e."]]
    if cumulative:
        rows[0] += ["cumulative", "± s.e."]
    rows[0] += costs
    for result in results:
        figures = [result["score"], *result["regret"]]
        if cumulative:
            figures += result["cumulative regret"]
        spent = [result[cost] for cost in costs]
        rows.append([result["method"], result["agents"], *map(number, figures), *spent])

    tables = len(_grouped(runs, "table"))
    seeds = len(_grouped(runs, "seed"))
    notes = [
        f"Means over {tables} table(s) and {seeds} seed(s), after {runs[0]['rounds']} rounds per "
        "agent; evaluations are in total.",
        "Score: an agent's final prompt. Regret: how far that is below the best in its pool.",
    ]
    if cumulative:
        notes.append(
            "Cumulative: the regret of the prompts that an agent played, summed over rounds."
        )
    if any(map(_has_duels, runs)):
        notes.append(
            "Preference methods see only who won each duel, and a duel is two evaluations."
        )
    return Section(rows, below="\n" + "\n".join(notes))


def _has_duels(run: Replay) -> bool:
    return "running_max" in run


def _lead(runs: Sequence[Mapping[str, Any]] | None, measure: str) -> Mean:
    """The mean lead, and half its 95% interval."""
    if not runs:
        return _NO_LEAD
    return Mean(*mean_and_margin([run[measure] for run in runs], [run["task"] for run in runs]))


def _ends(lead: Mean) -> tuple[float | None, float | None]:
    if isnan(lead.error):
        return None, None
    return lead.value - lead.error, lead.value + lead.error


def _comparison(runs: Sequence[Mapping[str, Any]], against: str) -> Comparison:
    final = _lead(runs, "gain")
    total = _lead(runs, "cumulative_gain")
    wins = sum(run["gain"] > 1e-12 for run in runs)  # less is the rounding of a mean
    losses = sum(run["gain"] < -1e-12 for run in runs)
    return {
        "method": runs[0]["method"],
        "against": against,
        "agents": runs[0]["agents"],
        "gain": final.value,
        "low": _ends(final)[0],
        "high": _ends(final)[1],
        "wins": wins,
        "ties": len(runs) - wins - losses,
        "losses": losses,
        "cumulative_gain": total.value,
        "cumulative_low": _ends(total)[0],
        "cumulative_high": _ends(total)[1],
    }


def _interval(gain: float, low: float | None, high: float | None) -> list[str]:
    return [f"{gain:+.3f}", "-" if low is None else f"[{low:+.3f}, {high:+.3f}]"]


def _comparison_table(comparisons: Sequence[Comparison], tasks: int, cumulative: bool) -> Section:
    rows: list[list[object]] = [["method", "agents", "gain", "95% interval", "won", "tied", "lost"]]
    if cumulative:
        rows[0] += ["cumulative", "95% interval"]
    for c in comparisons:
        row: list[object] = [printable(c["method"]), c["agents"]]
        row += _interval(c["gain"], c["low"], c["high"])
        row += [c["wins"], c["ties"], c["losses"]]
        if cumulative:
            row += _interval(c["cumulative_gain"], c["cumulative_low"], c["cumulative_high"])
        rows.append(row)
    unit = "The unit of an interval is the run."
    if tasks > 1:
        unit = f"The unit of an interval is the task, of which there are {tasks}."
    against = printable(comparisons[0]["against"])
    return Section(
        rows, f"Gain in score over {against}, in runs that share a table and a seed:", unit
    )


def _draw_regrets(runs: Sequence[Replay], path: Path) -> None:
    """Both regrets by round, with a panel for each kind of feedback and number of agents."""
    final: dict[str, list[plots.Line]] = {}
    total: dict[str, list[plots.Line]] = {}
    for (method, agents), group in _grouped(runs, "method", "agents").items():
        kind, shown = (
            ("Duels", "first prompt") if _has_duels(group[0]) else ("Scores", "best so far")
        )
        team = "1 agent" if agents == 1 else f"{agents} agents"
        regrets = np.array([run["pool_best"] - np.array(run["curve"]) for run in group])
        sums = np.array([run["cumulative_regret"] for run in group])
        final.setdefault(f"{kind}, {shown}: {team}", []).append(_by_round(method, regrets, group))
        total.setdefault(f"{kind}, all plays: {team}", []).append(_by_round(method, sums, group))
    ylabels = dict.fromkeys(final, "regret (± 1 s.e.)")
    ylabels |= dict.fromkeys(total, "cumulative regret (± 1 s.e.)")
    plots.lines(final | total, path, "round", ylabels, share_y=True)


def _by_round(method: str, curves: Array, runs: Sequence[Replay]) -> plots.Line:
    tasks = [run["task"] for run in runs]
    rounds = np.unique(np.linspace(1, curves.shape[1], _MOST_POINTS).round().astype(int))
    means, errors = np.transpose([mean_and_error(curves[:, t - 1], tasks) for t in rounds])
    return plots.Line(method, rounds, means, errors)


# ---- Runs of so many calls, judged by their gain on unseen examples -----------------------------


def of_gains(runs: Sequence[Unseen], against: str | None = None) -> Summary:
    sections = [_gain_table(runs)]
    if 1 < len(_grouped(runs, "task")) <= _MOST_TASKS:
        sections.append(_task_table(runs))
    leads = _with_leads(runs, against, lead=itemgetter("gain"))
    if leads:
        title = f"Gain less that of {printable(str(against))}, paired, with 95% intervals:"
        sections.append(Section(_by_budget(leads, _lead_cell), title))
    rows = _gain_rows(runs, leads, against)
    return Summary(sections, rows, _note(runs, against), partial(_draw_gains, runs))


def _gain_rows(
    runs: Sequence[Unseen], leads: Sequence[Mapping[str, Any]], against: str | None
) -> list[Row]:
    fields = ("method", "agents", "calls")
    compared = _grouped(leads, *fields)
    rows = []
    for key, group in _grouped(runs, *fields).items():
        row: Row = dict(zip(fields, key, strict=True))
        row["gain"] = Mean(*mean_and_error(*_by_seed(group, "gain")))
        if key in compared:
            row[f"lead over {against}"] = Mean(*mean_and_margin(*_by_seed(compared[key], "lead")))
        elif compared:
            row[f"lead over {against}"] = _NO_LEAD
        rows.append(row)
    return rows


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
