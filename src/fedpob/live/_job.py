"""What a search is asked to do, and the checks that come before any call."""

import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedpob import experiments
from fedpob._base.checks import check_integer
from fedpob._harness.contract import build_team
from fedpob._harness.registry import named_method
from fedpob.live._inputs import LLM, Examples, Metric, Prompts, as_examples, as_pool
from fedpob.live._judges import Judge
from fedpob.live._scoring import TEMPLATE, Scoring
from fedpob.methods import Method, Setup
from fedpob.store import Store
from fedpob.tasks import Example, Pool

Embeddings = ArrayLike | Callable[[Sequence[str]], ArrayLike]
TeamExamples = Examples | Sequence[Examples] | Mapping[str, Examples]

_NOT_IN_A_RACE = {
    "rounds": "the race ends when its calls are spent",
    "budget": "the race counts calls, not evaluations",
    "validation_size": "the race uses every example that the test and demonstrations leave",
    "btl_scale": "the race has no duels",
    "criterion": "the race has no judge",
    "judge_llm": "the race has no judge",
}
_log = logging.getLogger("fedpob")


@dataclass(frozen=True)
class Job:
    """The arguments of `optimize` with their defaults, and what only a caller with files knows."""

    llm: LLM
    examples: TeamExamples
    prompts: Prompts | Sequence[Prompts] | None = None
    embeddings: Embeddings | None = None
    start: str | None = None
    test: TeamExamples | None = None
    validation_size: int = 50
    metric: Metric = "exact"
    paper: bool = False
    template: str = TEMPLATE
    role: str = "user"
    extract: str | None = None
    skip: Sequence[str] = ()
    method: str | Method | None = None
    settings: Mapping[str, Any] | None = None
    agents: int | None = None
    shared: float = 0.5
    rounds: int = 50
    budget: int | None = None
    calls: int | None = None
    seed: int = 0
    judge: str | Judge | None = None
    judge_llm: LLM | None = None
    criterion: str | None = None
    btl_scale: float | str = 1.0
    writer: LLM | None = None
    pool_size: int = 100
    shots: int = 0
    store: Store | None = None
    out: str | Path | None = None
    dry_run: bool = False

    table: str = "pool"  # the pool's name in the record
    files: Sequence[Path | None] = ()  # the inputs, which no output may replace
    typed: Collection[str] = ()  # the arguments that were given, even if at their default

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.metric, self.paper, self.template, self.role, self.extract)


class TeamData(NamedTuple):
    name: str  # "" if there is only one team
    examples: list[Example]
    test: list[Example] | None  # None: hold one out of the examples


class Plan(NamedTuple):
    """A job that passed its checks, with each argument in one form."""

    job: Job
    method: Method
    settings: dict[str, Any]  # only those that were given
    teams: list[TeamData]
    pools: list[Pool]  # none if they are to be written
    agents: int

    @property
    def races(self) -> bool:
        return self.method.query == "calls"

    @property
    def enters_the_start(self) -> bool:
        """Whether the start joins the pool. Otherwise it is scored when the search is over."""
        return bool(self.job.start) and (self.races or self.job.shots > 0)

    @property
    def samples_the_scale(self) -> bool:
        duels = self.method.query == "pair" and self.job.judge is None
        return duels and self.job.btl_scale == "apohf"

    @property
    def pool_size(self) -> int:
        """The most distinct prompts that one team has."""
        if not self.pools:
            return self.job.pool_size
        if len(self.teams) > 1:
            return max(len(set(pool.prompts)) for pool in self.pools)
        return len({prompt for pool in self.pools for prompt in pool.prompts})


def check(job: Job) -> Plan:
    """Refuse what can be refused now, since a fault found later has been paid for."""
    method = named_method(job.method or _default_method(job))
    teams = _teams(job)
    pools = _pools(job)
    agents = _count_agents(job, len(teams), len(pools))
    plan = Plan(job, method, dict(job.settings or {}), teams, pools, agents)
    _check_numbers(job)
    _check_judge(plan)
    _check_race(plan)
    _check_shots(plan)
    _check_settings(plan)
    if len(teams) > 1:
        _check_teams(plan)
    elif len(pools) < 2:
        experiments.split_pools(plan.pool_size, agents, job.seed, job.shared, slices=agents)
    return plan


def _default_method(job: Job) -> str:
    if job.calls is not None:
        return "fedpob-race"
    if job.judge is not None:
        return "fedpob-pref-plus"
    return "fedpob-plus"


def _teams(job: Job) -> list[TeamData]:
    examples = _by_team(job.examples)
    if not examples:
        raise ValueError("there are no examples")
    tests = _tests(job, list(examples))
    names = _folder_names(examples) if len(examples) > 1 else [""]
    teams = []
    for name, given, test in zip(names, examples.values(), tests, strict=True):
        rows = as_examples(given, job.judge is None, f"{name} example".lstrip())
        if name and not rows:
            raise ValueError(f"team {name} has no examples")
        if test is not None:
            test = as_examples(test, name=f"{name} test example".lstrip())
        teams.append(TeamData(name, rows, test))
    return teams


def _folder_names(teams: Collection[str]) -> list[str]:
    names = [str(name) for name in teams]
    taken = {"optimize.json", "replies.sqlite"}
    for name in names:
        if not name.strip(".") or re.search(r"[/\\\0]", name) or name.casefold() in taken:
            raise ValueError(f"a team's name is also its folder's, so it cannot be {name!r}")
        taken.add(name.casefold())  # some file systems ignore case
    return names


def _tests(job: Job, names: list[str]) -> list[Any]:
    """Each team's test examples, or None. One test for all would send a team's inputs to others."""
    if job.test is None:
        return [None] * len(names)
    if isinstance(job.test, Mapping):
        if unknown := job.test.keys() - set(names):
            raise ValueError(f"there is a test for {min(unknown)!r}, but no such team")
        return [job.test.get(name) for name in names]
    tests = list(_by_team(job.test).values())
    if len(tests) != len(names):
        counts = f"{len(tests)} for {len(names)}"
        raise ValueError(f"give one --test for each --examples, or none, not {counts}")
    return tests


def _by_team(examples: Any) -> dict[str, Any]:
    """One team's examples, a list of several teams', or those by name, all as the last."""
    if isinstance(examples, Mapping):
        return dict(examples)
    items = list(examples)
    if items and all(map(_is_team, items)):
        return {f"team{i}": rows for i, rows in enumerate(items, 1)}
    return {"team1": items}


def _is_team(item: object) -> bool:
    """An example starts with a text, and a team with an example."""
    if not isinstance(item, list | tuple):
        return False
    return not item or isinstance(item[0], Example | list | tuple)


def _pools(job: Job) -> list[Pool]:
    given: Any = job.prompts
    if given is None:
        if job.embeddings is not None and not callable(job.embeddings):
            raise ValueError("embeddings were given without their prompts")
        check_integer("the pool size", job.pool_size, 2)
        return []
    if isinstance(given, Pool) or all(isinstance(prompt, str) for prompt in given):
        return [as_pool(given)]
    return [as_pool(pool) for pool in given]


def _count_agents(job: Job, teams: int, pools: int) -> int:
    if teams > 1 and pools not in (0, 1, teams):
        raise ValueError(f"{teams} teams need one pool for all or one each, not {pools}")
    natural = max(teams, pools)
    agents = check_integer("agents", natural if job.agents is None else job.agents, 1, 1000)
    if natural > 1 and agents != natural:
        what = "teams" if teams > 1 else "pools"
        raise ValueError(f"{natural} {what} make {natural} agents, not {agents}")
    return agents


def _check_numbers(job: Job) -> None:
    check_integer("seed", job.seed, 0)
    check_integer("rounds", job.rounds, 1)
    check_integer("the validation size", job.validation_size, 1)
    experiments.btl_scale(job.btl_scale, np.zeros(1))
    if job.budget is not None:
        check_integer("the budget", job.budget, 1)
    if job.calls is not None:
        check_integer("calls", job.calls, 1)


def _check_judge(plan: Plan) -> None:
    job = plan.job
    if job.judge is None:
        return
    if job.calls is not None:
        raise ValueError("--calls races on scores, so it takes no --judge; use --rounds with one")
    if plan.method.query != "pair":
        raise ValueError(
            f"{plan.method.name} learns from scores; a judge needs a method such as fedpob-pref"
        )
    if job.judge not in ("human", "llm") and not callable(job.judge):
        raise ValueError(f"the judge must be human, llm or a function, not {job.judge!r:.60}")
    if job.judge == "llm" and not (job.criterion or job.start):
        raise ValueError("an LLM judge must be told the task: give --criterion or --start")


def _check_race(plan: Plan) -> None:
    job = plan.job
    if job.calls is None:
        if plan.races:
            raise ValueError(f"{plan.method.name} buys single calls: say how many with --calls N")
        return
    if not plan.races:
        raise ValueError(
            f"{plan.method.name} scores whole prompts, so --calls cannot steer it: "
            "leave out --method to race, or bound it with --rounds and --max-calls"
        )
    for name, reason in _NOT_IN_A_RACE.items():
        if _was_given(job, name):
            flag = name.replace("_llm", "_model").replace("_", "-")
            _log.warning("--%s has no effect with --calls: %s", flag, reason)


def _check_shots(plan: Plan) -> None:
    if not check_integer("--shots", plan.job.shots, 0):
        return
    if plan.method.query == "texts":
        raise ValueError(f"{plan.method.name} writes its own prompts, so it takes no --shots")
    if not all(example.answers for team in plan.teams for example in team.examples):
        raise ValueError("--shots quotes examples with their answers, but some have none")


def _was_given(job: Job, name: str) -> bool:
    return name in job.typed or getattr(job, name) != getattr(Job, name)


def _check_settings(plan: Plan) -> None:
    method = plan.method
    if unknown := plan.settings.keys() - method.options().keys():
        message = f"{plan.method.name} has no setting {', '.join(sorted(unknown))}"
        for name, other in experiments.METHODS.items():
            if unknown <= other.options().keys():
                raise ValueError(f"{message}; try --method {name}")
        raise ValueError(message)
    if method.query == "texts" or method.name not in experiments.METHODS:
        return  # a toy pool may not suit a user's own method
    trial = Setup(
        arms=[np.eye(2)] * plan.agents,
        d=2,
        seed=plan.job.seed,
        rounds=plan.job.rounds,
        prompts=[["one prompt", "another"]] * plan.agents,
        examples=[2] * plan.agents,
        calls=plan.job.calls or 0,
    )
    build_team(method, trial, method.settings(plan.settings))  # it checks their values


def _check_teams(plan: Plan) -> None:
    if plan.method.query == "texts" and not plan.pools:
        raise ValueError(
            f"{plan.method.name} builds prompts from every team's pool, and a written pool may "
            "quote its team's examples: give --prompts"
        )
    if plan.samples_the_scale:
        raise ValueError("--btl-scale apohf needs one validation set: give teams a number")
    if _was_given(plan.job, "shared"):
        _log.warning("--shared has no effect with several teams: each has its whole pool")
    if not plan.races:
        _log.warning(
            "%s assumes one validation set, but each team has its own, and they may differ in "
            "difficulty; --calls N allows for that",
            plan.method.name,
        )
