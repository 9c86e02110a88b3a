"""A run from start to end: check the job, make teams and pools, search, test, report and save."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fedpob.live._bounds import most_calls
from fedpob.live._inputs import LLM, Metric, Prompts, as_model, open_store
from fedpob.live._job import Embeddings, Job, Plan, TeamExamples, check
from fedpob.live._judges import Judge
from fedpob.live._lineup import Lineup
from fedpob.live._race import race
from fedpob.live._records import About, Result
from fedpob.live._report import report, search_lines
from fedpob.live._result import Found, assess
from fedpob.live._saving import guard_outputs, save_record, save_team
from fedpob.live._search import search
from fedpob.live._team import make_teams
from fedpob.methods import Method
from fedpob.store import Store


def optimize(
    llm: LLM,
    examples: TeamExamples,
    prompts: Prompts | Sequence[Prompts] | None = None,
    *,
    embeddings: Embeddings | None = None,
    start: str | None = None,
    test: TeamExamples | None = None,
    validation_size: int = Job.validation_size,
    metric: Metric = Job.metric,
    paper: bool = Job.paper,
    template: str = Job.template,
    method: str | Method | None = None,
    settings: Mapping[str, Any] | None = None,
    agents: int | None = None,
    shared: float = Job.shared,
    rounds: int = Job.rounds,
    budget: int | None = None,
    seed: int = Job.seed,
    judge: str | Judge | None = None,
    judge_llm: LLM | None = None,
    criterion: str | None = None,
    btl_scale: float | str = Job.btl_scale,
    writer: LLM | None = None,
    pool_size: int = Job.pool_size,
    store: Store | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
    calls: int | None = None,
    role: str = Job.role,
    skip: Sequence[str] = (),
    extract: str | None = None,
) -> dict[str, Any]:
    """Search for the best prompt and return the run's record; see its "winner".

    `prompts` is a pool, one pool per agent, or None to have `writer` make one. `embeddings` has a
    row for each prompt, or is a function of texts; the default is MPNet. `calls` races the pool on
    that many calls for each agent. `judge` is "human", "llm" or a function
    `(input, reply 0, reply 1) -> 0, 1 or None`. With `dry_run`, the result is only the most calls
    that each stage may make. docs/optimize.md describes the rest.

    `examples` and `test` may hold several teams' examples, as a list or by name. Each winner is
    then under the record's "teams"; see docs/teams.md.
    """
    job = Job(**locals())  # nothing but the arguments is defined yet
    with open_session(job) as session:
        if dry_run:
            return most_calls(session.plan, session.teams)
        return session.run().record


class Finished(NamedTuple):
    record: dict[str, Any]
    report: str  # every team's
    files: list[Path]


@contextmanager
def open_session(job: Job) -> Iterator["Session"]:
    """Check the job and open its store. Nothing is paid for yet."""
    plan = check(job)
    path = None
    if job.out is not None and not job.dry_run:
        out = Path(job.out)
        guard_outputs([out, *(out / team.name for team in plan.teams)], job.files)
        path = out / "replies.sqlite"
    with open_store(job.store, path) as store:
        yield Session(plan, store)


class Session:
    """A run, in the order of its steps."""

    def __init__(self, plan: Plan, store: Store) -> None:
        self.plan = plan
        self.store = store
        self.model = as_model(plan.job.llm, store)
        self.writer = as_model(plan.job.writer, store) if plan.job.writer else self.model
        self.teams = make_teams(plan, self.model, store)

    @cached_property
    def lineup(self) -> Lineup:
        """Writing a pool costs calls, so it waits until it is needed."""
        return Lineup(self.plan, self.teams, self.writer)

    def run(self) -> Finished:
        if self.plan.races:
            raced, found = race(self.plan, self.lineup)
            return self.finish(raced, found)
        searched, found = search(self.plan, self.lineup, self.writer, self.store)
        return self.finish(searched, found)

    def finish(self, run: Mapping[str, Any], found: Sequence[Found]) -> Finished:
        """Test what each team found, and save the results. `run` is the search's own record."""
        job = self.plan.job
        about = self._about()
        results = []
        reports = []
        files = list(self.lineup.pool_files)
        for team, own in zip(self.teams, found, strict=True):
            result = assess(team, own, job.start)
            text = report(result, about["metric"], search_lines(run, own))
            if team.name:
                text = f"Team {team.name}\n\n{text}"
            if team.folder is not None:
                files += save_team(team.folder, team, result, text)
            results.append(result)
            reports.append(text)

        record = {**run, **about, **self._by_team(results), "usage": self.store.usage()}
        record["settings"] = {**run["settings"], "shared": job.shared, "budget": job.budget}
        if job.extract is not None:
            record["extract"] = job.extract
        if job.out is not None:
            files.append(save_record(Path(job.out), record))
        return Finished(record, "\n".join(reports), files)

    def _about(self) -> About:
        job = self.plan.job
        return {
            "table": job.table,
            "prompts": self.lineup.prompts,
            "model": self.model.name,
            "metric": self.teams[0].grader.name,
            "paper": job.paper,
            "template": job.template,
            "role": job.role,
            "skip": list(job.skip),
        }

    def _by_team(self, results: list[Result]) -> Mapping[str, Any]:
        if len(results) == 1:
            return results[0]
        named = zip(self.teams, results, strict=True)
        return {"teams": [{"name": team.name, **result} for team, result in named]}
