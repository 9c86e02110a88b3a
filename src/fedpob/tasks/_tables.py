"""Read tables of recorded scores, from a file or a folder."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedpob import Array
from fedpob.sheets._formats import read_sheet
from fedpob.sheets._sheet import OtherFile, Sheet, notice
from fedpob.tasks._columns import PROMPTS, find, lacks, texts_of
from fedpob.tasks._embeddings import embeddings_for
from fedpob.tasks._pools import first_of_each, grouped, merged, prompt_sheet, prompts_of, read_pool
from fedpob.tasks._published import PROMPT_LAYOUTS
from fedpob.tasks._scores import read_scores, score_columns

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".txt")


@dataclass(frozen=True)
class Table:
    """One model's recorded scores for a pool of distinct prompts."""

    name: str
    task: str
    model: str
    prompts: list[str]
    scores: Array
    embeddings: Array | None


class _How(NamedTuple):
    prompt_column: str | None
    records: str | None
    encoding: str | None


def read_tables(
    path: str | Path,
    *,
    prompt_column: str | None = None,
    records: str | None = None,
    encoding: str | None = None,
) -> list[Table]:
    """One table for each score column of a file, or of every table file under a folder."""
    path = Path(path)
    how = _How(prompt_column, records, encoding)
    if path.is_dir():
        return _read_folder(path, how)
    return _read_file(path, how)


def read_cells(path: str | Path) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of a file with a "prompt" heading, every cell as text."""
    sheet = read_sheet(Path(path), lambda names: "prompt" in names, PROMPT_LAYOUTS)
    if not sheet.columns:
        raise lacks(sheet, "a column 'prompt'")
    return sheet.columns, [[sheet.text(row, cell) for cell in row.cells] for row in sheet.rows]


def _read_file(path: Path, how: _How) -> list[Table]:
    prompt_column = how.prompt_column
    sheet = prompt_sheet(path, prompt_column, PROMPTS, how.encoding, how.records)
    if not sheet.columns:
        raise lacks(sheet, f"a column {prompt_column or 'prompt'!r} (--prompt-column) and scores")
    found = find(sheet.columns, prompt_column, PROMPTS)
    columns = score_columns(sheet, found)
    prompts = prompts_of(sheet, found)
    U = embeddings_for(path, prompts, None)
    parts = _rows_by_model(sheet, columns)
    scores = {sheet.columns[i]: read_scores(sheet, i) for i in columns}
    if len(scores) < len(columns):
        twice = Counter(sheet.columns[i] for i in columns).most_common(1)[0][0]
        raise ValueError(f"{path} has two columns named {twice!r}; rename one")

    tables = []
    repeats = 0
    for part, rows in parts.items():
        groups = grouped(prompts, rows)
        repeats += len(rows) - len(groups)
        u = first_of_each(U, groups)
        for column, values in scores.items():
            model = part if part and len(scores) == 1 else f"{part} {column}".strip()
            means = [sum(values[i] for i in group) / len(group) for group in groups.values()]
            name = f"{path.stem}/{model}"
            tables.append(Table(name, path.stem, model, list(groups), np.array(means), u))
    if repeats:
        notice(f"{path}: {merged(repeats)}, averaging scores")
    return tables


def _rows_by_model(sheet: Sheet, scores: list[int]) -> dict[str, list[int]]:
    """A long table has a column "model", and a row for each prompt and model."""
    rows = list(range(len(sheet.rows)))
    for i in find(sheet.columns, None, ["model"]):
        if i not in scores:
            return grouped(texts_of(sheet, i, "model"), rows)
    return {"": rows}


def _read_folder(folder: Path, how: _How) -> list[Table]:
    found: list[tuple[Path, Table]] = []
    others = []
    for name in _visible_files(folder):
        try:
            found += [(name, table) for table in _read_file(folder / name, how)]
        except OtherFile:
            others.append(name)
    embedded = {name.with_suffix(".npy") for name, _ in found}
    for name in others:  # what has embeddings of its own is a pool, or else a broken table
        npy = name.with_suffix(".npy")
        if npy not in embedded and (folder / npy).exists():
            read_pool(folder / name, **how._asdict())
    if not found:
        raise ValueError(f"{folder} holds no table: no file has a prompt column and scores")
    if others:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        some = ", ".join(map(str, others[:3]))
        notice(f"{folder}: passed over what is no score table: {some}{more}")
    uses = Counter(table.name for _, table in found)
    return [
        table if uses[table.name] == 1 else replace(table, name=f"{name}/{table.model}")
        for name, table in found
    ]


def _visible_files(folder: Path) -> list[Path]:
    names = []
    for file in sorted(folder.rglob("*")):
        name = file.relative_to(folder)
        hidden = any(part.startswith((".", "~$")) for part in name.parts)  # ~$ is Excel's lock
        if file.suffix.lower() in _SUFFIXES and file.is_file() and not hidden:
            names.append(name)
    return names
