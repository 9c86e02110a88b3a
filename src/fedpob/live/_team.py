"""A team: examples that go into no other team's requests, and the way they are scored."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedpob.live._grading import Grader
from fedpob.live._inputs import skipped_inputs
from fedpob.live._intervals import input_numbers
from fedpob.live._job import Plan, TeamData
from fedpob.live._scoring import Scorer
from fedpob.live._splits import Splits, split, team_folders
from fedpob.llm import Model
from fedpob.store import Store
from fedpob.tasks import Example

_log = logging.getLogger("fedpob")


@dataclass(eq=False)
class LiveTeam:
    name: str  # "" if it is the only one
    folder: Path | None  # for its files
    splits: Splits
    scorer: Scorer

    def __post_init__(self) -> None:
        self._means: dict[str, float] = {}

    @property
    def grader(self) -> Grader:
        return self.scorer.grader

    @property
    def labelled(self) -> bool:
        return all(example.answers for example in self.splits.validation)

    def validate(self, prompt: str) -> float:
        """The prompt's mean score on the whole validation set."""
        if prompt not in self._means:
            self._means[prompt] = float(np.mean(self.scorer.scores(prompt, self.splits.validation)))
        return self._means[prompt]

    def race_order(self, seed: int) -> list[Example]:
        return by_lot(self.splits.validation, seed)

    def warn(self, message: str) -> None:
        _log.warning("%s", f"team {self.name}: {message}" if self.name else message)


def by_lot(examples: Sequence[Example], seed: int) -> list[Example]:
    """The examples, shuffled so that adding or deleting a row moves no other."""

    def lot(example: Example) -> bytes:
        text = f"{seed} {example.input.strip()}"
        return hashlib.sha256(text.encode(errors="backslashreplace")).digest()

    return sorted(examples, key=lot)


def folder_of(plan: Plan, data: TeamData) -> Path | None:
    if plan.job.out is None:
        return None
    return Path(plan.job.out) / data.name


def make_teams(plan: Plan, model: Model, store: Store) -> list[LiveTeam]:
    """Split each team's examples, and say what looks wrong with them. This makes no call."""
    job = plan.job
    rows = [[*data.examples, *(data.test or ())] for data in plan.teams]
    gone = skipped_inputs(job.skip, [example for own in rows for example in own])
    teams = []
    for data, own in zip(plan.teams, rows, strict=True):
        scorer = Scorer(model, store, own, job.scoring)
        parts = [[e for e in part if e.input not in gone] for part in _split(plan, data)]
        team = LiveTeam(data.name, folder_of(plan, data), Splits(*parts), scorer)
        if not team.splits.validation:
            raise ValueError("--skip leaves no example for the search")
        inputs = len(set(input_numbers(team.splits.validation)))
        if plan.races and inputs < plan.agents // len(plan.teams):
            counts = f"{inputs} different input(s) among {plan.agents} agents"
            raise ValueError(f"a race cannot divide {counts}: use fewer agents")
        _check_demonstrations(team, job.shots)
        _advise(team, own)
        if team.labelled and not team.splits.test and data.test != []:
            team.warn("there is no room for a test split: give more examples, or --test")
        if job.start:  # a variable that goes out unfilled is named before a pool is paid for
            scorer.request(job.start, "")
        teams.append(team)
    _notice_overlap(teams)
    return teams


def _check_demonstrations(team: LiveTeam, shots: int) -> None:
    inputs = len(set(input_numbers(team.splits.demonstrations)))
    if shots and not inputs:
        raise ValueError(
            "--shots has no example to quote, since the search needs all that there is"
        )
    if shots > inputs:
        team.warn(f"only {inputs} input(s) are demonstrations, so no prompt gets {shots} of them")


def _notice_overlap(teams: list[LiveTeam]) -> None:
    """Teams learn from each other, so an input that any of them searches on is not unseen."""
    searched = {example.input.strip() for team in teams for example in team.splits.validation}
    for team in teams:
        seen = sum(example.input.strip() in searched for example in team.splits.test)
        if seen:
            team.warn(f"other teams search on {seen} of its test inputs, which flatters its test")


def _split(plan: Plan, data: TeamData) -> Splits:
    job = plan.job
    size = None if plan.races else job.validation_size
    test = data.test
    demonstrate = not plan.pools or job.shots > 0
    if plan.method.query == "texts" and test is None and len(plan.teams) == 1:
        demonstrate = True  # several teams would see each other's, so they have none
    if not all(example.answers for example in data.examples):
        demonstrate = False
        test = test or []
    folder = folder_of(plan, data)
    save = not job.dry_run
    return split(data.examples, test, size, job.seed, demonstrate, folder, save, _former(plan))


def _former(plan: Plan) -> list[Path]:
    """The folders that earlier runs gave their teams, and that this run gives to none."""
    if plan.job.out is None:
        return []
    out = Path(plan.job.out)
    taken = [folder_of(plan, data) for data in plan.teams]
    return [folder for folder in (out, *team_folders(out)) if folder not in taken]


def _advise(team: LiveTeam, examples: Sequence[Example]) -> None:
    if not team.labelled:
        return
    for line in team.grader.advice():
        team.warn(line)
    present = {team.grader.label(example) for example in team.splits.validation}
    missing = [label for label in classes_of(team.grader, examples) if label not in present]
    if missing:
        named = ", ".join(f"{label!r:.40}" for label in missing[:5])
        if len(missing) > 5:
            named += f" and {len(missing) - 5} more"
        team.warn(
            f"the validation set has no example of {named}, so the search cannot see mistakes "
            "there; more examples help, as may --calls or a larger --validation-size"
        )


def classes_of(grader: Grader, examples: Sequence[Example]) -> list[str]:
    """The classes among these examples, if the task has classes."""
    labels = (grader.label(example) for example in examples)
    return sorted({label for label in labels if label is not None})
