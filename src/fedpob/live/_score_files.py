"""Save what `fedpob record` measured, and lose nothing that the folder already holds.

A table has one pool and one way of scoring, and gains a column for each model. Scores that do not
belong in it go to the next free name. Its note says how it was scored; see docs/pools.md.
"""

import hashlib
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedpob import Array, outcomes, tasks
from fedpob.live._pool_files import digest, locked, numbered, read_note, set_aside, write_note
from fedpob.tasks import Example
from fedpob.tasks._fingerprint import made_for, save_embeddings

_SCORE = re.compile(r"0?[.,]\d+|0|1([.,]0+)?|\d[\d.,]* ?%")
_log = logging.getLogger("fedpob")


@dataclass(frozen=True)
class Recording:
    """One model's outcomes on a pool."""

    model: str
    prompts: list[str]
    embeddings: Array | None
    examples: list[Example]
    outcomes: Array  # a row for each prompt; a column for each example, then for each of a test
    scoring: dict[str, Any]  # the metric, the template and so on
    max_tokens: int

    @property
    def heading(self) -> str:
        """Of the model's column, which must not take the place of the prompts'."""
        if self.model.casefold() == "prompt":
            return f"model {self.model}"
        return self.model

    @property
    def scores(self) -> Array:
        """What the table holds, which leaves out the test."""
        return np.asarray(self.outcomes[:, : len(self.examples)].mean(axis=1))

    @property
    def method(self) -> dict[str, Any]:
        """What two models must share for their scores to be compared."""
        rows = sorted([example.input, sorted(example.answers)] for example in self.examples)
        return {"examples": hashlib.sha256(json.dumps(rows).encode()).hexdigest(), **self.scoring}


class _Sheet(NamedTuple):
    """A table's cells as they stand, blanks and remarks included."""

    header: list[str]
    rows: list[list[Any]]

    @property
    def prompts(self) -> list[str]:
        column = self.header.index("prompt")
        return [row[column] for row in self.rows]


def save_recording(out: Path, stem: str, recording: Recording) -> list[Path]:
    """Write the table and the outcome table, and return their paths."""
    with locked(out):  # another run may have added its column since this one began
        names = chain([out / f"{stem}.csv"], numbered(out, f"{stem}-scores", ".csv"))
        path = next(names)
        while (sheet := _sheet_for(path, recording)) is None:
            path = next(names)
        _write_table(path, sheet, recording)
        _write_embeddings(path.with_suffix(".npy"), sheet, recording)
        return [path, _write_outcomes(out / "outcomes", path.stem, recording)]


def _sheet_for(path: Path, recording: Recording) -> _Sheet | None:
    """The cells to add the scores to, or None if this file must stay as it is."""
    blank = _Sheet(["prompt"], [[prompt] for prompt in recording.prompts])
    if not path.exists():
        return blank if _may_embed(path.with_suffix(".npy"), recording) else None
    sheet = _read_table(path)
    if sheet is None:
        return None
    method = read_note(path).get("method")
    changed = _differences(sheet, method, recording)
    if not changed:
        if method is None:
            _log.warning("%s does not say how it was scored: check that it was the same way", path)
        return sheet
    if sheet.header == ["prompt", recording.heading] and _is_unedited(path):
        _log.warning("replaced %s, which had other %s; its replies stay stored", path, changed)
        return blank
    _log.warning("left %s as it is, since it has other %s", path, changed)
    return None


def _read_table(path: Path) -> _Sheet | None:
    """None for a file of another kind, such as a pool without scores."""
    try:
        sheet = _Sheet(*tasks.read_cells(path))
        if any(map(_holds_scores, zip(*sheet.rows, strict=True))):
            return sheet
    except ValueError as error:
        _log.warning("left %s as it is, since it reads as no table (%s)", path, error)
    return None


def _holds_scores(column: Sequence[str]) -> bool:
    filled = [cell for cell in column if cell]
    return sum(bool(_SCORE.fullmatch(cell)) for cell in filled) > len(filled) / 2


def _differences(sheet: _Sheet, method: Any, recording: Recording) -> str:
    """What sets the table apart from these scores, in words."""
    changed = []
    if set(sheet.prompts) != set(recording.prompts):
        changed.append("prompts")
    if isinstance(method, dict):
        names = {key for key, value in recording.method.items() if method.get(key) != value}
        if "examples" in names:
            changed.append("examples")
        if names - {"examples"}:
            changed.append(f"scoring ({', '.join(sorted(names - {'examples'}))})")
    return " and ".join(changed)


def _is_unedited(path: Path) -> bool:
    return bool(read_note(path).get("recorded") == digest(path))


def _write_table(path: Path, sheet: _Sheet, recording: Recording) -> None:
    ours = not path.exists() or _is_unedited(path)
    header = list(sheet.header)
    if recording.heading not in header:
        header.append(recording.heading)
    column = header.index(recording.heading)
    score_of = dict(zip(recording.prompts, recording.scores.round(6).tolist(), strict=True))
    rows = []
    for prompt, row in zip(sheet.prompts, sheet.rows, strict=True):
        rows.append([*row[:column], score_of[prompt], *row[column + 1 :]])
    before = digest(path)
    tasks.write_csv(path, header, rows)
    after = digest(path)
    write_note(path, {"method": recording.method, "recorded": after if ours else None})
    if recording.heading in sheet.header and after != before:
        _log.warning("replaced the earlier scores of %s in %s", recording.model, path)


def _may_embed(path: Path, recording: Recording) -> bool:
    """Whether a new table can take this .npy: it is not there, or is ours, or is this pool's."""
    if not path.exists() or made_for(path, recording.prompts) is not None:
        return True
    return recording.embeddings is not None and _holds(path, recording.embeddings)


def _holds(path: Path, U: Array) -> bool:
    try:
        stored = tasks.read_embeddings(path, len(U))
    except ValueError:
        return False
    return stored.shape == U.shape and np.allclose(stored, U, atol=1e-6)


def _write_embeddings(path: Path, sheet: _Sheet, recording: Recording) -> None:
    """A row for each row of the table. A file that another program wrote is set aside."""
    prompts = sheet.prompts
    if recording.embeddings is None:
        is_new = sheet.header == ["prompt"]
        if is_new and path.exists() and not made_for(path, prompts):
            set_aside(path)
        return
    row_of = {prompt: row for row, prompt in enumerate(recording.prompts)}
    U = recording.embeddings[[row_of[prompt] for prompt in prompts]]
    if path.exists() and made_for(path, prompts) is None:
        if _holds(path, U):
            return
        set_aside(path)
    save_embeddings(path, prompts, U)


def _write_outcomes(folder: Path, stem: str, recording: Recording) -> Path:
    name = re.sub(r"[^\w.-]+", "-", recording.model)[-80:].strip("-.")
    paths = numbered(folder, f"{stem}.{name}", ".json")
    path = next(path for path in paths if not path.exists() or _may_replace(path, recording))
    validated = len(recording.examples)
    about = {"examples": validated, "test": recording.outcomes.shape[1] - validated}
    outcomes.write_outcomes(
        path,
        recording.model,
        recording.prompts,
        recording.outcomes,
        recording.embeddings,
        about | recording.scoring | {"max_tokens": recording.max_tokens},
    )
    return path


def _may_replace(path: Path, recording: Recording) -> bool:
    try:
        earlier = outcomes.read_outcomes(path)
    except ValueError:
        return False
    if earlier.model != recording.model:  # two names may be spelled alike in a file's name
        return False
    if earlier.about.get("test") and recording.outcomes.shape[1] == len(recording.examples):
        _log.warning("%s no longer holds a test; --test brings it back from the store", path)
    return True
