"""Play a method that buys single calls, on as many workers as the model has."""

import logging
import math
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fedpob._base.cells import Cell
from fedpob._base.progress import progress_bar
from fedpob._harness.calls import Race, play_calls
from fedpob.live._excerpts import excerpt
from fedpob.live._finalists import found_by_racing
from fedpob.live._intervals import input_numbers
from fedpob.live._job import Plan
from fedpob.live._kept import STEPS_FILE, digest, read_kept, write_kept
from fedpob.live._lineup import Lineup
from fedpob.live._result import Found
from fedpob.tasks import Example

_STEP = 16  # the fewest calls in a step
_STEPS = 30  # a race with fewer steps than this learns too late where to spend
_WAVES = 4  # calls for each worker in a step, which hide the wait for its slowest reply
_BAR = "{percentage:3.0f}%|{bar:10}| {n}/{total} calls, {remaining} left{postfix}"
_log = logging.getLogger("fedpob")


def race(plan: Plan, lineup: Lineup) -> tuple[Race, list[Found]]:
    """The race's record, and what each team found."""
    examples = [_examples_of(a, lineup) for a in range(plan.agents)]
    start = plan.job.start
    setup = replace(
        lineup.setup(),
        examples=[len(own) for own in examples],
        calls=plan.job.calls or 0,
        starts=[lineup.texts(a).index(start) if start else None for a in range(plan.agents)],
        inputs=[input_numbers(own) for own in examples],
    )
    settings = _settings(plan, lineup)
    sizes = zip(setup.prompts, examples, strict=True)
    most = sum(min(setup.calls, len(pool) * len(own)) for pool, own in sizes)

    def feedback(t: int, a: int, cells: list[Cell]) -> list[float]:
        cases = [(setup.prompts[a][row], examples[a][example]) for row, example in cells]
        return [outcome.score for outcome in lineup.teams[a].scorer.outcomes(cases, bar.update)]

    def show_leader(a: int, agent: Any, spent: int) -> None:
        if sys.stderr.isatty() and hasattr(agent, "recommend"):
            leader = setup.prompts[a][agent.recommend()]
            bar.set_postfix_str(_leader_text(lineup.teams[a].name, leader, start))

    with progress_bar(most, "call", layout=_BAR) as bar:
        run = play_calls(
            plan.method, setup, feedback, settings, pools=lineup.rows, watch=show_leader
        )

    found = []
    for team in dict.fromkeys(lineup.teams):
        agents = lineup.agents_of(team)
        pool = [prompt for a in agents for prompt in setup.prompts[a]]
        finalists = [run["finalists"][a] for a in agents]
        partners = run["partners"][agents[0]] if team.name else None
        found.append(found_by_racing(team, pool, finalists, partners))
    return run, found


def _examples_of(agent: int, lineup: Lineup) -> list[Example]:
    """The agents of one team divide its inputs, or their sums would count an outcome twice."""
    team = lineup.teams[agent]
    agents = lineup.agents_of(team)
    examples = team.race_order(lineup.plan.job.seed)
    numbered = zip(input_numbers(examples), examples, strict=True)
    return [example for number, example in numbered if agents[number % len(agents)] == agent]


def _leader_text(team: str, leader: str, start: str | None) -> str:
    name = "your starting prompt" if leader == start else excerpt(leader, 60, start or "")
    return f"{team} leader: {name}".lstrip()


@dataclass
class _Step:
    """The size of the steps with which a race began."""

    race: str
    calls: int


def _settings(plan: Plan, lineup: Lineup) -> dict[str, Any]:
    """Those that were given, and a step that fills the workers."""
    if "batch" in plan.settings or "batch" not in plan.method.options():
        return plan.settings
    model = lineup.teams[0].scorer.model
    step = _step_for(model.workers, plan.job.calls or 0)
    if plan.job.out is not None:
        name = digest([plan.method.name, model.name, plan.job.seed, lineup.prompts])
        step = _kept_step(Path(plan.job.out) / STEPS_FILE, _Step(name, step))
    if step < model.workers:
        _log.warning(
            "this race began with %d calls at a time, and keeps that so as to resume; "
            "--batch %d fills the workers, but buys other calls",
            step,
            model.workers,
        )
    return plan.settings | {"batch": step}


def _step_for(workers: int, calls: int) -> int:
    fewest = math.ceil(_STEP / workers)
    affordable = min(_WAVES, calls // (_STEPS * workers))
    return workers * max(fewest, affordable)


def _kept_step(path: Path, new: _Step) -> int:
    """Another step would ask for other calls than those that are paid for."""
    earlier = read_kept(path, _Step)
    for old in earlier:
        if old.race == new.race:
            return old.calls
    write_kept(path, [asdict(step) for step in [*earlier, new]])
    return new.calls
