"""A run from start to end: check the job, make teams and pools, search, test, report and save."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fedpob.live._bounds import most_calls
from fedpob.live._extras import check_embeddings, check_local_model
from fedpob.live._inputs import LLM, Metric, Prompts, as_model, open_store
from fedpob.live._job import Embeddings, Job, Plan, TeamExamples, check
from fedpob.live._judges import Judge
from fedpob.live._lineup import Lineup
from fedpob.live._race import race
from fedpob.live._records import About, Result
from fedpob.live._report import report, search_lines
from fedpob.live._result import Found, assess
from fedpob.live._saving import guard_outputs, save_run
from fedpob.live._search import search
from fedpob.live._shots import ShotLineup, shot_lines
from fedpob.live._team import make_teams
from fedpob.llm import Local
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
    shots: int = Job.shots,
) -> dict[str, Any]:
    """Search for the best prompt and return the run's record; see its "winner".

    `prompts` is a pool, one pool per agent, or None to have `writer` make one. `embeddings` has a
    row for each prompt, or is a function of texts; the default is MPNet. `calls` races the pool on
    that many calls for each agent. `judge` is "human", "llm" or a function
    `(input, reply 0, reply 1) -> 0, 1 or None`. With `shots`, each prompt also competes with up
    to that many worked examples. With `dry_run`, the result is only the most calls that each stage
    may make. docs/optimize.md describes the rest.

    `examples` and `test` may hold several teams' examples, as a list or by name. Each winner is
    then under the record's "teams"; see docs/teams.md.
    """
    job = Job(**locals())  # nothing but the arguments is defined yet
    with open_session(job) as session:
        if dry_run:
            session.check_extras(stop=False)
            return most_calls(session.plan, session.teams)
        finished = session.run()
        session.save(finished)
    return finished.record


class Finished(NamedTuple):
    record: dict[str, Any]
    results: list[Result]  # for each team
    reports: list[str]

    @property
    def report(self) -> str:
        return "\n".join(self.reports)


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
        lineup = Lineup(self.plan, self.teams, self.writer)
        return ShotLineup(lineup) if self.plan.job.shots else lineup

    def check_extras(self, stop: bool) -> None:
        job = self.plan.job
        models = [self.model, self.writer, job.judge_llm or self.model]
        local = [model for model in models if isinstance(model, Local)]
        # If nothing else costs money, the first call is early enough, and the store may do instead.
        pays_elsewhere = len(local) < len(models) or callable(job.embeddings)
        if local and (pays_elsewhere or not stop):
            check_local_model(local[0].name, stop)
        check_embeddings(self.plan, stop)

    def run(self) -> Finished:
        self.check_extras(stop=True)
        if self.plan.races:
            raced, found = race(self.lineup.plan, self.lineup)
            return self.finish(raced, found)
        searched, found = search(self.lineup.plan, self.lineup, self.writer, self.store)
        return self.finish(searched, found)

    def finish(self, run: Mapping[str, Any], found: Sequence[Found]) -> Finished:
        """Test what each team found, and tell of it. `run` is the search's own record."""
        job = self.plan.job
        about = self._about()
        results = []
        reports = []
        for team, own in zip(self.teams, found, strict=True):
            result = assess(team, own, job.start)
            quoted = self.lineup.quotes.get(result["winner"]["prompt"], [])
            lines = [*search_lines(run, own), *shot_lines(job.shots, quoted)]
            text = report(result, about["metric"], lines)
            results.append(result)
            reports.append(f"Team {team.name}\n\n{text}" if team.name else text)

        record = {**run, **about, **self._by_team(results), "usage": self.store.usage()}
        record["settings"] = {**run["settings"], "shared": job.shared, "budget": job.budget}
        if job.extract is not None:
            record["extract"] = job.extract
        if job.shots:
            record["shots"] = int(job.shots)
        return Finished(record, results, reports)

    def save(self, finished: Finished) -> list[Path]:
        """Write the results, if the job has a folder for them. Returns the files."""
        job = self.plan.job
        if job.out is None:
            return []
        teams = zip(self.teams, finished.results, finished.reports, strict=True)
        files = save_run(Path(job.out), list(teams), finished.record, job.files)
        return [*self.lineup.pool_files, *files]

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
