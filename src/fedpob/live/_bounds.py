"""The most calls that each stage of a run may make, with an empty store and no retries."""

from collections import Counter

from fedpob.live._job import Plan
from fedpob.live._judges import LOOKS
from fedpob.live._pools import TRIES
from fedpob.live._search import PROBES
from fedpob.live._shots import SETS
from fedpob.live._team import LiveTeam

_WRITES = 4  # calls that a method may spend to write one prompt


def most_calls(plan: Plan, teams: list[LiveTeam]) -> dict[str, int]:
    stages = Counter(dict.fromkeys(["pool", "search", "judge", "writing", "report", "scale"], 0))
    for team in teams:
        if not plan.pools:
            stages["pool"] += TRIES * plan.pool_size
        if plan.races:
            stages.update(_race(plan, team))
        else:
            stages.update(_search(plan, team))
        stages["report"] += _report(plan, team)
    return dict(stages)


def _candidates(plan: Plan) -> int:
    """The most that one team's search chooses among."""
    prompts = plan.pool_size
    if plan.enters_the_start:
        prompts += 1
    return prompts * (1 + SETS) if plan.job.shots else prompts


def _race(plan: Plan, team: LiveTeam) -> dict[str, int]:
    agents = plan.agents // len(plan.teams)
    everything = _candidates(plan) * len(team.splits.validation)
    return {"search": min(agents * (plan.job.calls or 0), everything)}


def _search(plan: Plan, team: LiveTeam) -> dict[str, int]:
    inputs = len(team.splits.validation)
    prompts = _candidates(plan)
    evaluations = _evaluations(plan)
    if plan.method.query == "texts":
        return {"search": evaluations * inputs, "writing": _WRITES * evaluations}
    if plan.job.judge is not None:
        search = min(prompts * inputs, evaluations * min(LOOKS, inputs))
        return {"search": search, "judge": evaluations // 2 if plan.job.judge == "llm" else 0}
    if plan.method.query == "pair":  # an agent may recommend a prompt that it never played
        evaluations *= 2
    scale = min(prompts, PROBES) * inputs if plan.samples_the_scale else 0
    return {"search": min(prompts, evaluations) * inputs, "scale": scale}


def _evaluations(plan: Plan) -> int:
    """The most of one team's agents."""
    job = plan.job
    if plan.method.query == "texts":
        if job.budget is None:
            raise ValueError("this method writes any number of prompts: bound it with --budget")
        return job.budget
    evaluations = plan.agents // len(plan.teams) * job.rounds
    if plan.method.query == "pair":
        evaluations *= 2
    return min(evaluations, job.budget or evaluations)


def _report(plan: Plan, team: LiveTeam) -> int:
    """The test, and the validation scores that the search itself may not have bought."""
    job = plan.job
    tested = 2 if job.start else 1
    validated = 0
    if team.labelled and not plan.races:
        validated = tested if job.judge is not None else tested - 1
    return tested * len(team.splits.test) + validated * len(team.splits.validation)
