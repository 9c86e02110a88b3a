"""`fedpob replay --explain`: what each agent saw as it chose."""

from collections.abc import Callable, Mapping
from math import nan
from typing import Any, NamedTuple

from fedpob import experiments
from fedpob._base.writing import printable
from fedpob._harness.worlds import tables_of
from fedpob.cli._columns import columns, number
from fedpob.experiments import Replay
from fedpob.tasks import Table

_PROMPT_WIDTH = 70


class _Decision(NamedTuple):
    t: int
    agent: int
    mean: float
    bonus: float
    feedback: float
    trigger: float


def explained(job: Mapping[str, Any]) -> tuple[Replay, str]:
    """`replay(**job)`, and a table of its decisions."""
    decisions = []

    def watch(t: int, a: int, agent: Any, query: Any, feedback: float) -> Callable[[], None]:
        mean, bonus = _terms(agent, t, query)

        def after_the_round() -> None:
            trigger = getattr(agent, "trigger_value", nan)
            decisions.append(_Decision(t, a, mean, bonus, feedback, trigger))

        return after_the_round

    run = experiments.replay(**job, watch=watch)
    outcome = "first won" if "btl_scale" in run["settings"] else "score"
    header = ["round", "agent", "mean", "bonus", outcome, "trigger", "", "[row] prompt"]
    table = tables_of(job["table"], run["agents"], run["seed"])[0]
    rows = [_row(decision, run, table) for decision in decisions]
    title = f"{printable(run['table'])}: {run['method']}, {run['agents']} agents"
    return run, f"{title}, seed {run['seed']}\n{columns([header, *rows], left=7)}\n"


def _terms(agent: Any, t: int, query: Any) -> tuple[float, float]:
    """The mean and the bonus of the choice, or of a duel's second prompt."""
    try:
        if isinstance(query, tuple):
            first, chosen = query
            means, bonuses = agent.ucb(t, first)
        else:
            chosen = query
            means, bonuses = agent.ucb()
        return float(means[chosen]), float(bonuses[chosen])
    except Exception:  # a method need not have a `ucb`, nor one of this form
        return nan, nan


def _row(decision: _Decision, run: Replay, table: Table) -> list[object]:
    pick = run["picks"][decision.agent][decision.t - 1]
    rows = pick if isinstance(pick, list) else [pick]
    prompts = " | ".join(f"[{row}] {_short(table.prompts[row])}" for row in rows)
    values = [decision.mean, decision.bonus, decision.feedback, decision.trigger]
    sync = "sync" if decision.t in run["sync_rounds"] else ""
    return [decision.t, decision.agent, *map(number, values), sync, prompts]


def _short(prompt: str) -> str:
    text = printable(" ".join(prompt.split()))
    if len(text) <= _PROMPT_WIDTH:
        return text
    return text[: _PROMPT_WIDTH - 3] + "..."
