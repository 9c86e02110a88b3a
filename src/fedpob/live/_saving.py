"""The files that a run leaves in its output folder."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedpob import experiments
from fedpob._base.writing import all_or_none, naming_a_file_in_use, write_csv, write_text
from fedpob.live._kept import RECORD_FILE, SPLITS_FILE, STEPS_FILE, WRITTEN_FILE
from fedpob.live._pool_files import digest, locked, move_aside, note_of, read_note, write_note
from fedpob.live._records import Result
from fedpob.live._scoring import Outcome
from fedpob.live._team import LiveTeam

BEST_FILE = "best.txt"
_REPORT = "report.txt"
_SCORED = "scored.csv"
_RESULTS = (BEST_FILE, _REPORT, _SCORED)  # of each team
_OUTPUTS = (RECORD_FILE, *_RESULTS, SPLITS_FILE, WRITTEN_FILE, STEPS_FILE)
_log = logging.getLogger("fedpob")


def guard(target: Path, *inputs: Path | None) -> Path:
    """`target`, if writing it would destroy none of the inputs."""
    if target.exists() and _is_among(target, inputs):
        raise ValueError(
            f"{target} is an input and would be overwritten: give a copy of it, "
            "or choose another --out"
        )
    return target


def guard_outputs(folders: Iterable[Path], inputs: Sequence[Path | None]) -> None:
    for folder in folders:
        for name in _OUTPUTS:
            guard(folder / name, *inputs)


def save_run(
    out: Path,
    teams: Sequence[tuple[LiveTeam, Result, str]],
    record: Mapping[str, Any],
    inputs: Sequence[Path | None],
) -> list[Path]:
    """Write each team's result and report, and the record: all of them, or none."""
    folders = [out / team.name for team, _, _ in teams]
    files = [folder / name for folder in folders for name in _RESULTS] + [out / RECORD_FILE]
    notes = [note_of(folder / BEST_FILE) for folder in folders]
    with locked(out):
        stale = _stale_results(out, folders, inputs)
        with all_or_none(*files, *notes, *stale):
            for folder, (team, result, report) in zip(folders, teams, strict=True):
                _save_scored(folder / _SCORED, team, result)
                write_text(folder / _REPORT, report)
                _save_best(folder, team, result["winner"]["prompt"])
            write_text(out / RECORD_FILE, document(record))
            _retire(stale)
    return files


def _save_scored(path: Path, team: LiveTeam, result: Result) -> None:
    """The rows that a reader wants come first: the winner's, then the start's, each test first."""
    test = set(team.splits.test)
    leaders = [entry["prompt"] for entry in (result["winner"], result["start"]) if entry]
    prompts = dict.fromkeys([*leaders, *(outcome.prompt for outcome in team.scorer.history)])
    rank = {prompt: i for i, prompt in enumerate(prompts)}
    outcomes = sorted(team.scorer.history, key=lambda o: (rank[o.prompt], o.example not in test))
    splits = ["test" if outcome.example in test else "validation" for outcome in outcomes]
    save_outcomes(path, outcomes, splits)


def _save_best(folder: Path, team: LiveTeam, prompt: str) -> None:
    """People polish the winner where they find it, so an edited one is moved aside."""
    best = folder / BEST_FILE
    if digest(best) not in (None, read_note(best).get("written")):
        aside = move_aside(best, "edited")
        team.warn(f"{best} was edited, so it is kept as {aside.name}")
    write_text(best, prompt + "\n")
    write_note(best, {"written": digest(best)})


def _stale_results(out: Path, folders: list[Path], inputs: Sequence[Path | None]) -> list[Path]:
    """The last run's results that this one will not replace, since it has other teams."""
    try:
        (run,) = json.loads((out / RECORD_FILE).read_bytes())["runs"]
        names = [team["name"] for team in run["teams"]] if "teams" in run else [""]
    except (OSError, ValueError, LookupError, TypeError):
        return []
    places = [out, *filter(Path.is_dir, out.iterdir())]  # whatever the record says, stay in `out`
    earlier = [place for place in places if any(place == out / str(name) for name in names)]
    left = [place for place in earlier if not _is_among(place, folders)]
    files = [place / name for place in left for name in _RESULTS]
    return [file for file in files if file.exists() and not _is_among(file, inputs)]


def _is_among(path: Path, others: Sequence[Path | None]) -> bool:
    return any(other and other.exists() and path.samefile(other) for other in others)


def _retire(stale: Sequence[Path]) -> None:
    """The earlier command writes these files again for free, so only its winner is kept."""
    for path in stale:
        if path.name == BEST_FILE:
            aside = move_aside(path, "old")
            _log.warning("%s came from a run with other teams, so it is now %s", path, aside.name)
        else:
            with naming_a_file_in_use(path):
                path.unlink()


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
    elif outcome.unread:
        note = "unread"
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


def document(run: Mapping[str, Any]) -> str:
    return json.dumps({"format": experiments.FORMAT, "runs": [run]}, allow_nan=False) + "\n"
