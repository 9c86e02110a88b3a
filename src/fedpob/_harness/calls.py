"""Run a method that buys single LLM calls, under a budget for each agent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, cast

from fedpob._base.cells import Cell, Finalist, Partners, checked_cells, checked_scores
from fedpob._base.checks import check_integer
from fedpob._harness.contract import checked_row
from fedpob._harness.ledger import Ledger, metered_team
from fedpob._harness.records import Best, Run, recorded_settings
from fedpob._harness.registry import named_method, settings_for
from fedpob.methods import Method, Setup

CallFeedback = Callable[[int, int, list[Cell]], Sequence[float]]
CallWatch = Callable[[int, Any, int], None]


class NamedFinalist(Finalist):
    prompt: str | None


class Race(Run):
    """A pick is a list of [row, example], and its feedback a list of scores."""

    calls: int  # the budget of each agent
    tried: list[int]  # how many prompts each agent tried
    finalists: list[list[NamedFinalist]]  # for each agent, its answer first
    partners: list[Partners | None]  # for each agent, how alike the others look


@dataclass
class _Runner:
    """One agent, with what it has bought in each round."""

    agent: Any
    rows: list[int]  # its pool's rows in the common table
    texts: Sequence[str] | None
    examples: int
    spent: int = 0
    picks: list[list[list[int]] | None] = field(default_factory=list)
    feedback: list[list[float] | None] = field(default_factory=list)

    def tried(self) -> int:
        return len({row for pick in self.picks for row, _ in pick or []})

    def text(self, row: int) -> str | None:
        return self.texts[row] if self.texts else None


def play_calls(
    name: str | Method,
    setup: Setup,
    feedback: CallFeedback,
    settings: Mapping[str, Any] | None = None,
    *,
    pools: Sequence[Sequence[int]] | None = None,
    watch: CallWatch | None = None,
) -> Race:
    """Run until no agent wants to buy more, or can: each may spend `setup.calls`.

    `feedback(t, agent, cells)` gives a score for each (row of that agent's pool, example). The
    agents exchange when none is buying and one of them asks. `watch(a, agent, spent)` is called
    after each step.
    """
    method = named_method(name)
    _check(method, setup)
    settings = settings_for(method, settings or {})
    ledger = Ledger()
    agents, server, _ = metered_team(method, setup, settings, ledger)
    runners = [_runner(agent, a, setup, pools) for a, agent in enumerate(agents)]

    def step(t: int, a: int, runner: _Runner) -> int:
        """Buy what the agent asks for, and return how many calls that was."""
        cells: list[Cell] = []
        waiting = server is not None and runner.agent.wants_sync()
        if runner.spent < setup.calls and not waiting:
            cells = list(runner.agent.select(t))[: setup.calls - runner.spent]
        if not cells:
            runner.picks.append(None)
            runner.feedback.append(None)
            return 0
        pairs = checked_cells(cells, len(runner.rows), runner.examples)
        cells = [(row, example) for row, example in pairs.tolist()]
        scores = checked_scores(feedback(t, a, cells), pairs).tolist()
        runner.agent.observe(t, cells, scores)
        runner.picks.append([[runner.rows[row], example] for row, example in cells])
        runner.feedback.append(scores)
        runner.spent += len(cells)
        ledger.evaluations += len(cells)
        if watch:
            watch(a, runner.agent, runner.spent)
        return len(cells)

    sync_rounds = []
    for t in count(1):
        if sum(step(t, a, runner) for a, runner in enumerate(runners)) > 0:
            continue
        if server is None or not any(agent.wants_sync() for agent in agents):
            break
        message = server.aggregate([agent.upload() for agent in agents])
        for agent in agents:
            agent.download(t, message)
        sync_rounds.append(t)

    finalists = [_finalists(method, runner) for runner in runners]
    tried = [runner.tried() for runner in runners]
    return {
        "method": method.name,
        "agents": len(agents),
        "seed": setup.seed,
        "rounds": t - 1,  # nothing happened in the last
        "settings": recorded_settings(settings),
        "pools": [runner.rows for runner in runners],
        "picks": [runner.picks[:-1] for runner in runners],
        "feedback": [runner.feedback[:-1] for runner in runners],
        "sync_rounds": sync_rounds,
        "best": [_best(own[0]) for own in finalists],
        **ledger.totals(None),
        "distinct_evaluations": sum(tried),
        "llm_calls": sum(runner.spent for runner in runners),
        "calls": setup.calls,
        "tried": tried,
        "finalists": finalists,
        "partners": [agent.partners() if hasattr(agent, "partners") else None for agent in agents],
    }


def _check(method: Method, setup: Setup) -> None:
    if method.query != "calls":
        raise ValueError(f"{method.name} scores whole prompts, and does not buy single calls")
    check_integer("calls", setup.calls, 1)
    if len(setup.examples) != len(setup.arms):
        raise ValueError("setup.examples must hold the number of examples of each agent")


def _runner(agent: Any, a: int, setup: Setup, pools: Sequence[Sequence[int]] | None) -> _Runner:
    rows = pools[a] if pools else range(len(setup.arms[a]))
    texts = setup.prompts[a] if setup.prompts else None
    return _Runner(agent, [int(row) for row in rows], texts, setup.examples[a])


def _finalists(method: Method, runner: _Runner) -> list[NamedFinalist]:
    named: list[NamedFinalist] = []
    for finalist in runner.agent.finalists():
        if not isinstance(finalist, Mapping) or not {"row", "estimate"} <= finalist.keys():
            wanted = 'a dict with a "row" and an "estimate"'
            raise ValueError(f"a finalist of {method.name} must be {wanted}, not {finalist!r:.60}")
        row = checked_row(method.name, finalist["row"], len(runner.rows))
        own = cast(Finalist, finalist)
        named.append({**own, "row": runner.rows[row], "prompt": runner.text(row)})
    if not named:
        raise ValueError(f"an agent of {method.name} bought no call, so it has no answer")
    return named


def _best(finalist: NamedFinalist) -> Best:
    return {"row": finalist["row"], "prompt": finalist["prompt"], "score": finalist["estimate"]}
