"""The files that a run leaves in its output folder."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedpob import experiments
from fedpob._base.writing import write_csv, write_text
from fedpob.live._kept import SPLITS_FILE, STEPS_FILE, WRITTEN_FILE
from fedpob.live._pool_files import digest, locked, numbered, read_note, write_note
from fedpob.live._records import Result
from fedpob.live._scoring import Outcome
from fedpob.live._team import LiveTeam

_RECORD = "optimize.json"
BEST_FILE = "best.txt"
_REPORT = "report.txt"
_SCORED = "scored.csv"
_OUTPUTS = (_RECORD, BEST_FILE, _REPORT, _SCORED, SPLITS_FILE, WRITTEN_FILE, STEPS_FILE)


def guard(target: Path, *inputs: Path | None) -> Path:
    """`target`, if writing it would destroy none of the inputs."""
    for path in inputs:
        if path and target.exists() and target.samefile(path):
            raise ValueError(
                f"{target} is an input and would be overwritten: give a copy of it, "
                "or choose another --out"
            )
    return target


def guard_outputs(folders: Iterable[Path], inputs: Sequence[Path | None]) -> None:
    for folder in folders:
        for name in _OUTPUTS:
            guard(folder / name, *inputs)


def save_team(folder: Path, team: LiveTeam, result: Result, report: str) -> list[Path]:
    _save_best(folder, team, result["winner"]["prompt"])
    write_text(folder / _REPORT, report)

    # The rows that a reader wants come first: the winner's, then the start's, each test first.
    test = set(team.splits.test)
    leaders = [entry["prompt"] for entry in (result["winner"], result["start"]) if entry]
    prompts = dict.fromkeys([*leaders, *(outcome.prompt for outcome in team.scorer.history)])
    rank = {prompt: i for i, prompt in enumerate(prompts)}
    outcomes = sorted(team.scorer.history, key=lambda o: (rank[o.prompt], o.example not in test))
    splits = ["test" if outcome.example in test else "validation" for outcome in outcomes]
    save_outcomes(folder / _SCORED, outcomes, splits)
    return [folder / BEST_FILE, folder / _REPORT, folder / _SCORED]


def _save_best(folder: Path, team: LiveTeam, prompt: str) -> None:
    """People polish the winner where they find it, so an edited one is moved aside."""
    best = folder / BEST_FILE
    with locked(folder):
        if digest(best) not in (None, read_note(best).get("written")):
            aside = next(p for p in numbered(folder, "best-edited", ".txt") if not p.exists())
            best.rename(aside)
            team.warn(f"{best} was edited, so it is kept as {aside.name}")
        write_text(best, prompt + "\n")
        write_note(best, {"written": digest(best)})


def save_outcomes(path: Path, outcomes: Sequence[Outcome], splits: Sequence[str] = ()) -> None:
    """A row for each scored example, with the split that it is in if there are `splits`."""
    header = ["prompt", "row", "input", "reply", "extracted", "target", "score", "note"]
    rows = [_cells(outcome) for outcome in outcomes]
    if splits:
        header.insert(1, "split")
        for row, split in zip(rows, splits, strict=True):
            row.insert(1, split)
    write_csv(path, header, rows)


def _cells(outcome: Outcome) -> list[str | float]:
    example = outcome.example
    note = ""
    if outcome.refusal:
        note = f"refused: {outcome.refusal}"
    elif outcome.cut:
        note = "cut by --max-tokens"
    return [
        outcome.prompt,
        example.place,
        example.input,
        outcome.reply,
        outcome.extracted,
        " | ".join(example.answers),
        round(outcome.score, 6),
        note,
    ]


def save_record(folder: Path, run: Mapping[str, Any]) -> Path:
    write_text(folder / _RECORD, document(run))
    return folder / _RECORD


def document(run: Mapping[str, Any]) -> str:
    return json.dumps({"format": experiments.FORMAT, "runs": [run]}, allow_nan=False) + "\n"
