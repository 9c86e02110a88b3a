"""What comes before and after any search: checks and teams, then tests and files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fedpob.live._assess import Found, assess
from fedpob.live._inputs import as_model, open_store
from fedpob.live._job import Job, Plan, check
from fedpob.live._lineup import Lineup
from fedpob.live._records import About, Result
from fedpob.live._report import report, search_lines
from fedpob.live._saving import guard_outputs, save_record, save_team
from fedpob.live._team import make_teams
from fedpob.store import Store


class Finished(NamedTuple):
    record: dict[str, Any]
    report: str  # every team's
    files: list[Path]


@contextmanager
def open_session(job: Job) -> Iterator["Session"]:
    plan = check(job)
    path = None
    if job.out is not None and not job.dry_run:
        out = Path(job.out)
        guard_outputs([out, *(out / team.name for team in plan.teams)], job.files)
        path = out / "replies.sqlite"
    with open_store(job.store, path) as store:
        yield Session(plan, store)


class Session:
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
