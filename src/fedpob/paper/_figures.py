"""The study's figures, numbered as in the paper."""

from collections.abc import Sequence
from typing import NamedTuple

from fedpob.paper._entries import SIZES, Contender
from fedpob.paper._study import Study
from fedpob.paper._tables import by_model, regret, scores
from fedpob.plots import Line


class Figure(NamedTuple):
    panels: dict[str, list[Line]]  # by title; empty if the study lacks its methods
    xlabel: str
    ylabel: str


def figures(study: Study) -> dict[int, Figure]:
    main = [entry for entry in study if _is_main(entry, study)]
    return {
        2: _curves(study, [entry for entry in main if not entry.duels]),
        3: _curves(study, [entry for entry in main if entry.duels and entry.method != "fedavg"]),
        4: _curves(study, [entry for entry in study if entry.ablation and not entry.duels]),
        5: _regret_by_model(study),
        6: _curves(study, [entry for entry in study if _meets_fedavg(entry, study)]),
    }


def _is_main(entry: Contender, study: Study) -> bool:
    """Every size of a featured method is drawn, and the largest of the others."""
    if entry.ablation:
        return False
    return entry.featured or entry.agents == 10 or entry._replace(agents=10) not in study


def _meets_fedavg(entry: Contender, study: Study) -> bool:
    if Contender("fedavg", 10, entry.scale) not in study:
        return False
    return entry.agents == 10 and entry.method in ("fedavg", "fedpob-pref")


def _curves(study: Study, entries: Sequence[Contender]) -> Figure:
    """The score by round. A band is a standard error of the regret."""
    panels: dict[str, list[Line]] = {}
    for entry in entries:
        runs = study[entry]
        rounds = range(1, len(runs[0]["curve"]) + 1)
        means = [scores(runs, t).mean() for t in rounds]
        errors = [regret(runs, t).error for t in rounds]
        panels.setdefault(entry.feedback, []).append(Line(str(entry), rounds, means, errors))
    return Figure(panels, "round (the budget is per agent)", "score")


def _regret_by_model(study: Study) -> Figure:
    panels: dict[str, list[Line]] = {}
    for row in by_model(study):
        regrets = [row[f"regret ×{agents}"] for agents in SIZES]
        panels.setdefault(row["feedback"], []).append(Line(row["model"], SIZES, regrets))
    return Figure(panels, "agents", "final regret")
