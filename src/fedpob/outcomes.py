"""Outcome tables: how each prompt of a pool did on each example. docs/race.md has the format."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpob import Array, tasks
from fedpob._base.checks import check_array

FORMAT = 1
_log = logging.getLogger("fedpob")


@dataclass(frozen=True)
class OutcomeTable:
    name: str
    task: str
    model: str
    prompts: list[str]
    outcomes: Array  # a row for each prompt, and a score from 0 to 1 for each example
    embeddings: Array | None
    about: Mapping[str, Any]  # how it was recorded


def write_outcomes(
    path: str | Path,
    model: str,
    prompts: Sequence[str],
    outcomes: ArrayLike,
    embeddings: ArrayLike | None = None,
    about: Mapping[str, Any] | None = None,
) -> None:
    """Write a table, with its embeddings in a .npy of the same stem."""
    scores = check_array("the outcomes", outcomes, len(prompts), None)
    if scores.min() < 0 or scores.max() > 1:
        raise ValueError("the outcomes must be scores from 0 to 1")
    head = {"format": FORMAT, "model": model, "about": dict(about or {}), "prompts": list(prompts)}
    fields = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in head.items()]
    rows = ["[" + ",".join(f"{score:g}" for score in row) + "]" for row in scores]
    fields.append('"outcomes": [\n' + ",\n".join(rows) + "\n]")

    vectors = Path(path).with_suffix(".npy")
    if embeddings is not None:
        embeddings = check_array("the embeddings", embeddings, len(prompts), None)
    vectors.unlink(missing_ok=True)  # it belongs to the table that is being replaced
    tasks.write_text(path, "{\n" + ",\n".join(fields) + "\n}\n")
    if embeddings is not None:
        np.save(vectors, np.asarray(embeddings, dtype=np.float32))


def read_outcomes(path: str | Path) -> OutcomeTable:
    """One table. Rows of a repeated prompt are averaged."""
    path = Path(path)
    document = _document(path)
    if document is None:
        raise ValueError(f"{path} is not an outcome table; fedpob record writes them")
    return _table(path, document)


def find_outcomes(path: str | Path) -> list[OutcomeTable]:
    """The table at this path, or every table under this folder."""
    path = Path(path)
    if not path.is_dir():
        return [read_outcomes(path)]
    tables = []
    for file in sorted(path.rglob("*.json")):
        document = _document(file)
        if document is not None:
            tables.append(_table(file, document))
    if not tables:
        raise ValueError(f"{path} holds no outcome table; fedpob record writes them")
    return tables


def _document(path: Path) -> dict[str, Any] | None:
    """The JSON of an outcome table, or None for a file of another kind."""
    text = tasks.read_text(path)
    if '"outcomes"' not in text:
        return None
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not whole JSON: {error}") from None
    if not isinstance(document, dict) or "outcomes" not in document:
        return None
    if document.get("format") != FORMAT:
        found = document.get("format")
        raise ValueError(f'{path} must have "format": {FORMAT}, not {found!r:.40}')
    return document


def _table(path: Path, document: Mapping[str, Any]) -> OutcomeTable:
    prompts = document.get("prompts")
    if not prompts or not isinstance(prompts, list) or not all(isinstance(p, str) for p in prompts):
        raise ValueError(f'{path}: "prompts" must be a list of texts')
    scores = _scores(path, document["outcomes"], len(prompts))
    embeddings = _embeddings(path.with_suffix(".npy"), len(prompts))

    rows_of: dict[str, list[int]] = {}
    for row, prompt in enumerate(prompts):
        rows_of.setdefault(prompt, []).append(row)
    if len(rows_of) < len(prompts):
        _log.warning("%s: merged %d repeated prompt(s)", path, len(prompts) - len(rows_of))
        scores = np.array([scores[rows].mean(axis=0) for rows in rows_of.values()])
        if embeddings is not None:
            embeddings = embeddings[[rows[0] for rows in rows_of.values()]]

    model = str(document.get("model", "unknown"))
    task = path.stem.partition(".")[0]  # fedpob record names its files TASK.MODEL.json
    about = document.get("about", {})
    return OutcomeTable(path.stem, task, model, list(rows_of), scores, embeddings, about)


def _scores(path: Path, rows: Any, prompts: int) -> Array:
    if not isinstance(rows, list) or len(rows) != prompts:
        raise ValueError(f'{path}: "outcomes" must have a row for each of the {prompts} prompts')
    for p, row in enumerate(rows):
        place = f'{path}: row {p} (from 0) of "outcomes"'
        if not isinstance(row, list) or not row:
            raise ValueError(f"{place} must be a list with a score for each example")
        if len(row) != len(rows[0]):
            raise ValueError(f"{place} has {len(row)} scores, but the first has {len(rows[0])}")
        for score in row:
            if not isinstance(score, int | float) or not 0 <= score <= 1:
                raise ValueError(f"{place} holds {json.dumps(score):.40}, not a score from 0 to 1")
    return np.array(rows, dtype=float)


def _embeddings(path: Path, prompts: int) -> Array | None:
    if not path.exists():
        return None
    return tasks.read_embeddings(path, prompts)
