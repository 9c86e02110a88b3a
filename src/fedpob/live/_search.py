"""Play a method that scores whole prompts, with feedback from validation scores or a judge."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, cast

import numpy as np

from fedpob import experiments
from fedpob._base.progress import progress_bar
from fedpob._harness.duels import Coins
from fedpob.live._inputs import as_model
from fedpob.live._job import Plan
from fedpob.live._judges import Duels, Judge, LlmJudge, Quit, human_judge
from fedpob.live._lineup import Lineup
from fedpob.live._records import DuelCounts, Search
from fedpob.live._result import Found
from fedpob.live._team import LiveTeam
from fedpob.llm import Model, Question, ask_whole
from fedpob.methods import Setup
from fedpob.store import Store

PROBES = 50  # prompts scored to find APOHF's scale
_PROBE_STREAM = 11
_log = logging.getLogger("fedpob")


def search(plan: Plan, lineup: Lineup, writer: Model, store: Store) -> tuple[Search, list[Found]]:
    """The search's record, and what each team found."""
    setup = replace(lineup.setup(), rounds=plan.job.rounds)
    setup = _with_writer(setup, lineup, writer, store)
    scale = _scale(plan, lineup)
    with _open_judge(plan, lineup.teams[0].scorer.model, store) as judge:
        feedback = _Feedback(lineup, setup, judge, scale)
        try:
            run = _play(plan, feedback, plan.job.budget)
        except Quit:  # play the finished rounds again, from the stored answers
            budget = _budget_after_quitting(feedback.evaluations)
            feedback = _Feedback(lineup, setup, judge, scale)
            run = _play(plan, feedback, budget)

    if judge:
        run["duels"] = feedback.tally()
    else:
        for team, best in zip(lineup.teams, run["best"], strict=True):
            if best["prompt"] is not None:
                best["score"] = team.validate(best["prompt"])
        if plan.method.query == "pair":
            run["settings"]["btl_scale"] = scale
    return run, [_found(plan, lineup, run, team) for team in dict.fromkeys(lineup.teams)]


def _found(plan: Plan, lineup: Lineup, run: Search, team: LiveTeam) -> Found:
    agents = lineup.agents_of(team)
    answers = [run["best"][a]["prompt"] for a in agents]
    choices = [prompt for prompt in answers if prompt is not None]
    picked = []
    for a in agents:
        for pick in run["picks"][a]:
            if pick is not None:
                picked += pick if isinstance(pick, list) else [pick]
    if plan.method.query == "texts":
        return Found(choices, dict.fromkeys(picked), pool=())
    tried = dict.fromkeys(lineup.prompts[row] for row in picked)
    pool = {row for a in agents for row in lineup.rows[a]}
    judged = plan.job.judge is not None
    return Found(choices, tried, [lineup.prompts[row] for row in pool], judged=judged)


def _with_writer(setup: Setup, lineup: Lineup, writer: Model, store: Store) -> Setup:
    """The setup, with what a method needs to write prompts of its own."""
    plan = lineup.plan
    job = plan.job
    texts = setup.prompts
    if plan.method.query == "texts" and job.start:
        texts = [list(dict.fromkeys([job.start, *pool])) for pool in texts]
    writer = writer.unformatted()
    samples = count(job.seed * 10**6)
    shown = lineup.teams[0].splits.demonstrations if len(plan.teams) == 1 else []

    def write(request: str) -> str:
        quoted = tuple(example.place for example in shown if example.input in request)
        (reply,) = ask_whole(writer, [Question(request, shown=quoted)], store, 1.0, next(samples))
        return "" if reply.cut else reply.text

    return replace(
        setup,
        prompts=texts,
        write=write,
        embed=lineup.embed if lineup.can_embed else None,
        demonstrations=[(example.input, example.answers[0]) for example in shown],
    )


def _scale(plan: Plan, lineup: Lineup) -> float:
    """The factor on score differences in duels. APOHF's comes from a sample of the prompts."""
    scores = [0.0]
    if plan.samples_the_scale:
        rng = np.random.default_rng([plan.job.seed, _PROBE_STREAM])
        sample = rng.permutation(len(lineup.prompts))[:PROBES]
        scores = [lineup.teams[0].validate(lineup.prompts[row]) for row in sample]
    return experiments.btl_scale(plan.job.btl_scale, np.array(scores))


@contextmanager
def _open_judge(plan: Plan, model: Model, store: Store) -> Iterator[Judge | None]:
    job = plan.job
    task = job.criterion or job.start or ""
    if job.judge == "human":
        with Store(store.path) as answers:  # they share the file, but are no part of the bill
            yield human_judge(task, answers)
    elif job.judge == "llm":
        judging = as_model(job.judge_llm or model.unformatted(), store)
        judge = LlmJudge(judging, task, store, job.extract)
        yield judge
        judge.finish()
    else:
        yield job.judge if callable(job.judge) else None


class _Feedback:
    """Answers each agent's queries from the examples of its own team."""

    def __init__(self, lineup: Lineup, setup: Setup, judge: Judge | None, scale: float) -> None:
        self.lineup = lineup
        self.setup = setup
        self.scale = scale
        self.coins = [Coins(setup.seed, a) for a in range(len(lineup.teams))]
        self.evaluations = Counter[int]()  # by round
        self.duels = {}
        if judge:
            for team in dict.fromkeys(lineup.teams):
                validation = team.splits.validation
                self.duels[team] = Duels(judge, team.scorer.replies, validation, setup.seed)

    def answer(self, t: int, a: int, query: Any) -> Any:
        self.evaluations[t] += np.size(query)
        team = self.lineup.teams[a]
        if isinstance(query, list):
            return [team.validate(text) for text in query]
        if not isinstance(query, tuple):
            return team.validate(self.setup.prompts[a][query])
        pair = [self.setup.prompts[a][row] for row in query]
        if self.duels:
            return self.duels[team].play(pair, self.coins[a].toss())
        return self.coins[a].duel(self.scale, team.validate(pair[0]), team.validate(pair[1]))

    def tally(self) -> DuelCounts:
        total = Counter[str]()
        for duels in self.duels.values():
            total.update(duels.tally)
        if not total["verdicts"]:
            rest = f"{total['skips']} skipped, {total['ties']} with equal replies"
            raise RuntimeError(f"no duel was judged: {rest}")
        return {"verdicts": total["verdicts"], "skips": total["skips"], "ties": total["ties"]}


def _play(plan: Plan, feedback: _Feedback, budget: int | None) -> Search:
    judged = plan.job.judge is not None
    sizes = {len(team.splits.validation) for team in feedback.lineup.teams}

    def answer(t: int, a: int, query: Any) -> Any:
        bar.update(t - 1 - bar.n)
        return feedback.answer(t, a, query)

    with progress_bar(plan.job.rounds, "round", hidden=judged) as bar:
        run = experiments.play(
            plan.method,
            feedback.setup,
            answer,
            plan.settings,
            pools=feedback.lineup.rows,
            budget=budget,
            calls_per_evaluation=None if judged or len(sizes) > 1 else min(sizes),
        )
    if not run["rounds"]:
        raise ValueError(
            f"a budget of {budget} evaluations is too small for one round of {plan.method.name}"
        )
    return cast(Search, run)


def _budget_after_quitting(evaluations: Counter[int]) -> int:
    """The evaluations of the rounds that were finished."""
    last = max(evaluations)
    _log.warning("quit in round %d; the same command goes on from there", last)
    budget = evaluations.total() - evaluations[last]
    if not budget:
        raise RuntimeError("no round was finished, so there is no result yet") from None
    return budget
