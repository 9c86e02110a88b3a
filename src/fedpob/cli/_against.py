"""`fedpob replay --against`: each method's gain over one of them, in paired runs."""

from collections.abc import Sequence
from math import isnan
from typing import TypedDict

from fedpob._base.writing import printable
from fedpob._harness.paired import mean_and_margin
from fedpob.cli._columns import columns
from fedpob.cli._summary import by_team
from fedpob.experiments import Replay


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


def compare(runs: Sequence[Replay], against: str) -> list[Comparison]:
    """Paired runs share a table, a seed, the pools and the duels' coins."""
    teams = by_team(runs)
    comparisons = []
    for (method, agents), ours in teams.items():
        if method != against:
            comparisons.append(_comparison(ours, teams[against, agents]))
    return comparisons


def _comparison(ours: Sequence[Replay], theirs: Sequence[Replay]) -> Comparison:
    their_regret = {(run["table"], run["seed"]): run["regret"] for run in theirs}
    gains = [their_regret[run["table"], run["seed"]] - run["regret"] for run in ours]
    gain, margin = mean_and_margin(gains, [run["task"] for run in ours])
    wins = sum(x > 1e-12 for x in gains)  # less is the rounding of a mean
    losses = sum(x < -1e-12 for x in gains)
    return {
        "method": ours[0]["method"],
        "against": theirs[0]["method"],
        "agents": ours[0]["agents"],
        "gain": gain,
        "low": None if isnan(margin) else gain - margin,
        "high": None if isnan(margin) else gain + margin,
        "wins": wins,
        "ties": len(gains) - wins - losses,
        "losses": losses,
    }


def comparison_table(comparisons: Sequence[Comparison], tasks: int) -> str:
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
    title = f"Gain in score over {against}, in runs that share a table and a seed:"
    return f"{title}\n{columns(rows)}\n{unit}"
