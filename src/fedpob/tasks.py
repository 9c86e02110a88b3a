"""Read examples, prompt pools and score tables. docs/files.md describes the files.

Bad input raises a one-line ValueError. Whatever a reader had to assume goes to the "fedpob" log.
"""

import ast
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedpob import Array, sheets
from fedpob.sheets import (
    _filled,
    _notice,
    _OtherFile,
    _Sheet,
    printable,
    read_text,
    write_csv,
    write_text,
)

__all__ = ["Example", "Pool", "Table", "read_examples", "read_pool", "read_tables"]
__all__ += [
    "default_metric",
    "printable",
    "read_embeddings",
    "read_text",
    "write_csv",
    "write_text",
]

MAX_NUMBERS = 100_000_000  # in a file of embeddings

# Column names, best first, as `_key` spells them. A plural also counts.
_INPUTS = ("input", "question", "text", "sentence", "query", "problem", "review", "prompt")
_ANSWERS = (
    *("answer", "output", "target", "label", "expected", "expectedoutput", "expectedanswer"),
    *("correctanswer", "groundtruth", "gold", "reference", "completion", "response"),
)
_PROMPTS = ("prompt", "instruction", "template", "prompttext", "systemprompt", "candidate")
_INDEX = re.compile(r"unnamed\d*|(prompt|row)?(id|idx|index|no|nr|num|number)|row|level0")
_NO_MODEL = re.compile(
    r"(n|rank|round|agent|seed|note|comment|remark|date|year|version|length|count|cost|std"
    r"|stderr|(n|num|prompt)?(token|example|call|word|char)|latency(ms)?|time|timestamp)s?"
)
_NUMBER = re.compile(r"([-+−]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?)\s*%?")
_NO_SCORE = re.compile(r"[+-]?(nan|inf|infinity)|n/?a|null|none|-|#\S+|cell [A-Z]+\d+ .*", re.I)
_FIELD = re.compile(r"\{([^{}]+)\}")
_SUMMARY = ("total", "grandtotal", "average", "avg", "mean")
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".txt")

_INDUCTION = {
    "common_concept": "f1",
    "informal_to_formal": "f1",
    "orthography_starts_with": "exact-set",
    "taxonomy_animal": "exact-set",
    "synonyms": "containment",
}


@dataclass(frozen=True)
class Example:
    """An input and the answers accepted for it, if it is labelled."""

    input: str
    answers: tuple[str, ...]
    place: str = field(default="", compare=False, repr=False)  # such as "qa.csv, line 3"


@dataclass(frozen=True)
class Pool:
    """Distinct prompts, with a unit-length row for each if the file came with embeddings."""

    prompts: list[str]
    embeddings: Array | None


@dataclass(frozen=True)
class Table:
    """One model's recorded scores for a pool of distinct prompts."""

    name: str
    task: str
    model: str
    prompts: list[str]
    scores: Array
    embeddings: Array | None


# ---- Columns -----------------------------------------------------------------------------------


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold().replace("#", "no"))


def _find(columns: list[str], given: str | None, usual: Sequence[str]) -> list[int]:
    """The columns that have the given name or else a usual one, best first."""
    if given in columns:
        return [i for i, column in enumerate(columns) if column == given]
    keys = [_key(column) for column in columns]
    wanted = [name + s for name in usual for s in ("s", "")] if given is None else [_key(given)]
    return [i for name in wanted for i, key in enumerate(keys) if key and key == name]


def _choose(sheet: _Sheet, found: list[int], role: str) -> int:
    if len(found) > 1:
        first, second = (sheet.columns[i] for i in found[:2])
        if _key(first) == _key(second):
            raise ValueError(f"{sheet.path} has two columns named {first!r}; rename one")
        _notice(f"{sheet.path}: read {first!r}, not {second!r}; --{role}-column chooses")
    return found[0]


def _lacks(sheet: _Sheet, what: str) -> _OtherFile:
    seen = max((sheets._names(cells) for _, cells in sheet.rows[:5]), key=len, default=[])
    return _OtherFile(f"{sheet.path} needs {what}; found {seen!r:.150}")


def _as_list(sheet: _Sheet, column: str) -> bool:
    """Take a file with no header and one cell a row for that column."""
    used = {i for _, cells in sheet.rows for i, cell in enumerate(cells) if _filled(cell)}
    if len(used) != 1 or sheet.keyed:
        return False
    sheets._limit(sheet.path, len(sheet.rows), sheets.MAX_ROWS, "rows")
    (i,) = used
    sheet.columns, sheet.rows = [column], [(place, [cells[i]]) for place, cells in sheet.rows]
    if sheet.path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        first = sheet.rows[0][1][0]
        _notice(f"{sheet.path} has no {column!r} heading, so the first {column} is {first!r:.60}")
    return True


def _texts(sheet: _Sheet, column: int, role: str) -> list[str]:
    texts = [sheet.text(row, row[1][column]) for row in sheet.rows]
    if not texts:
        raise ValueError(f"{sheet.path} has no rows under its header")
    if "" in texts:
        raise sheet.error(sheet.rows[texts.index("")], f"the {role} is empty")
    return texts


def _published(doc: Any) -> Any:
    """Plain records for the published JSON layouts. Any other document passes through."""
    match doc:
        case {"prompts_set": dict(scores)}:  # APOHF's results
            return [{"prompt": p, str(doc.get("gpt", "score")): s} for p, s in scores.items()]
        case {"format": _, "prompts": list(prompts), "outcomes": list()}:  # a pool, with no means
            return [{"prompt": prompt} for prompt in prompts]
        case {"paraphrases": dict(rows)}:  # Multi-Prompt
            return [_published(row) for row in rows.values()]
        case {"template": prompt, "accs": dict(scores)}:
            return {"prompt": prompt, **scores}
        case {"examples": dict(rows)}:  # Instruction Induction
            return [_published(row) for row in rows.values()]
        case {"items": list(items), "all_common_concepts": answers}:
            return {"input": ", ".join(map(str, items)), **doc, "output": answers}
        case {"input": word, "other_rhymes": list(rhymes)}:  # the list has the word itself
            return {**doc, "output": [r for r in rhymes if r != word] or doc.get("output")}
        case {"input": text, "output": answer, "sentence": _, "letter": _}:
            return {"input": text, "output": answer}
        case {"possible_translations": answers}:
            return {**doc, "output": answers}
    return doc


# ---- Examples ----------------------------------------------------------------------------------


def read_examples(
    path: str | Path,
    *,
    input_column: str | Sequence[str] | None = None,
    input_template: str | None = None,
    metric: object = None,
    answer_column: str | None = None,
    labelled: bool = True,
) -> list[Example]:
    """The examples in file order. With `labelled=False`, answers may be missing."""
    names = [input_column] if isinstance(input_column, str) else list(input_column or ())
    if input_template is not None:
        names = _FIELD.findall(input_template)
    input_column = names[0] if names else None

    def find(columns: list[str]) -> tuple[list[int], list[int]]:
        inputs = _find(columns, input_column, _INPUTS)
        unnumbered = [re.sub(r"\d{1,2}$", "", column) for column in columns]
        answers = _find(columns if answer_column else unnumbered, answer_column, _ANSWERS)
        if answer_column:
            return [i for i in inputs if i not in answers], answers
        return inputs, [i for i in answers if i not in inputs]

    def is_header(columns: list[str]) -> bool:
        inputs, answers = find(columns)
        return bool(inputs and (answers or not (labelled or answer_column)))

    sheet = sheets._read(Path(path), is_header, _published)
    if not sheet.columns and (labelled or input_column or not _as_list(sheet, "input")):
        what = f"a column {input_column or 'input'!r} (--input-column names another)"
        if labelled or answer_column:
            what += f" and a column {answer_column or 'answer'!r} (--answer-column)"
        raise _lacks(sheet, what)
    inputs, found = find(sheet.columns)
    texts = _texts(sheet, _choose(sheet, inputs, "input"), "input")
    if input_template is not None or len(names) > 1:
        template = input_template or "\n".join(f"{name}: {{{name}}}" for name in names)
        texts = [_fill(template.replace("\\n", "\n"), sheet, row) for row in sheet.rows]
    # "answer", "answer 2" and so on are one family, and all are accepted.
    family = {i: _key(sheet.columns[i]).rstrip("0123456789s") for i in found}
    columns = sorted(i for i in found if family[i] == family[found[0]])
    plural = {i: _key(sheet.columns[i]) in {f"{a}s" for a in _ANSWERS} for i in columns}
    if found:
        _choose(sheet, [found[0], *(i for i in found if i not in plural)], "answer")
    examples = []
    for text, row in zip(texts, sheet.rows, strict=True):
        values = [v for i in columns for v in _several(row[1][i], plural[i])]
        answers = tuple(dict.fromkeys(filter(None, (sheet.text(row, v) for v in values))))
        if labelled and not answers:
            raise sheet.error(row, "the answer is empty")
        examples.append(Example(text, answers, f"{path}, {row[0]}"))
    if _key(texts[-1]) in _SUMMARY and _NUMBER.fullmatch("".join(examples[-1].answers)):
        _notice(f"{path}, {sheet.rows[-1][0]}: read {texts[-1]!r} as an example; is it a summary?")
    return examples


def _fill(template: str, sheet: _Sheet, row: tuple[str, list[Any]]) -> str:
    def cell(field: re.Match[str]) -> str:
        found = _find(sheet.columns, field[1], ())
        if not found:
            raise ValueError(f"{sheet.path} has no column {field[1]!r}")
        return sheet.text(row, row[1][found[0]])

    return _FIELD.sub(cell, template)


def _several(cell: Any, plural: bool) -> list[Any]:
    """A cell's answers. Text is split only under a plural heading: ["a", "b"] or a | b."""
    if not (plural and isinstance(cell, str)):
        return cell if isinstance(cell, list) else [cell]
    if cell.lstrip().startswith("[") and len(cell) < 100_000:
        with suppress(ValueError, RecursionError):
            return list(json.loads(cell, parse_int=str, parse_float=str, parse_constant=str))
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return [str(value) for value in ast.literal_eval(cell.strip())]  # as pandas writes it
    return cell.split("|")


def default_metric(path: str | Path) -> str:
    """The paper's metric for a published task file, known by layout and name; else "exact"."""
    path = Path(path)
    with suppress(ValueError, RecursionError):  # read_examples reports what is wrong
        match path.suffix.lower() == ".json" and json.loads(sheets._bytes(path)):
            case {"canary": _, "examples": list()}:  # BIG-Bench Hard
                return "multi-choice"
            case {"examples": dict()}:  # Instruction Induction
                return _INDUCTION.get(path.stem, "exact")
    return "exact"


# ---- Pools and tables --------------------------------------------------------------------------


def read_pool(
    path: str | Path, *, embeddings: str | Path | None = None, prompt_column: str | None = None
) -> Pool:
    """The distinct prompts of a pool or table. `embeddings` defaults to the .npy of its stem."""
    usual = (*_PROMPTS, "text")  # in a table, "text" would take labelled examples for scores
    sheet = _prompt_sheet(Path(path), prompt_column, usual)
    if not sheet.columns and (prompt_column or not _as_list(sheet, "prompt")):
        raise _lacks(sheet, f"a column {prompt_column or 'prompt'!r} (--prompt-column)")
    prompts = _prompts(sheet, _find(sheet.columns, prompt_column, usual))
    U = _embeddings(sheet, embeddings)
    groups = _merge(prompts, range(len(prompts)))
    if repeats := len(prompts) - len(groups):
        _notice(f"{path}: merged {repeats} repeated prompt{'s' * (repeats > 1)}")
    return Pool(list(groups), None if U is None else U[[rows[0] for rows in groups.values()]])


def read_tables(path: str | Path, *, prompt_column: str | None = None) -> list[Table]:
    """One table for each score column of a file, or of every table file under a folder."""
    path = Path(path)
    if not path.is_dir():
        return _tables(path, prompt_column)
    found: list[tuple[Path, Table]] = []
    others = []
    for file in sorted(path.rglob("*")):
        name = file.relative_to(path)
        hidden = any(part.startswith((".", "~$")) for part in name.parts)  # ~$ is Excel's lock
        if file.suffix.lower() in _SUFFIXES and file.is_file() and not hidden:
            try:
                found += [(name, table) for table in _tables(file, prompt_column)]
            except _OtherFile:
                others.append(name)
    embedded = {name.with_suffix(".npy") for name, _ in found}
    for name in others:  # what has embeddings of its own is a pool, or else a broken table
        if (npy := name.with_suffix(".npy")) not in embedded and (path / npy).exists():
            read_pool(path / name, prompt_column=prompt_column)
    if not found:
        raise ValueError(f"{path} holds no table: no file has a prompt column and scores")
    if others:
        some = ", ".join(map(str, others[:3])) + f" and {len(others) - 3} more" * (len(others) > 3)
        _notice(f"{path}: passed over what is no score table: {some}")
    uses = Counter(table.name for _, table in found)
    return [t if uses[t.name] == 1 else replace(t, name=f"{file}/{t.model}") for file, t in found]


def read_cells(path: str | Path) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of a file with a "prompt" heading, every cell as text."""
    sheet = sheets._read(Path(path), lambda names: "prompt" in names, _published)
    if not sheet.columns:
        raise _lacks(sheet, "a column 'prompt'")
    return sheet.columns, [[sheet.text(row, cell) for cell in row[1]] for row in sheet.rows]


def _prompt_sheet(path: Path, given: str | None, usual: Sequence[str]) -> _Sheet:
    sheet = sheets._read(path, lambda names: bool(_find(names, given, usual)), _published)
    while len(sheet.columns) > 1 and sheet.rows:
        place, cells = sheet.rows[-1]
        label = cells[_find(sheet.columns, given, usual)[0]] or cells[0]
        if _key(str(label)) not in _SUMMARY:
            break
        _notice(f"{path}, {place}: passed over the summary row {label!r}")
        sheet.rows.pop()
    return sheet


def _prompts(sheet: _Sheet, found: list[int]) -> list[str]:
    prompts = _texts(sheet, _choose(sheet, found, "prompt"), "prompt")
    if all(map(_NUMBER.fullmatch, prompts)):
        _notice(f"{sheet.path}: every prompt is a number; --prompt-column names another column")
    return prompts


def _merge(prompts: list[str], rows: Sequence[int]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for row in rows:
        groups.setdefault(prompts[row], []).append(row)
    return groups


def _tables(path: Path, prompt_column: str | None) -> list[Table]:
    sheet = _prompt_sheet(path, prompt_column, _PROMPTS)
    if not sheet.columns:
        raise _lacks(sheet, f"a column {prompt_column or 'prompt'!r} (--prompt-column) and scores")
    found = _find(sheet.columns, prompt_column, _PROMPTS)
    columns = _score_columns(sheet, found)
    prompts = _prompts(sheet, found)
    U = _embeddings(sheet, None)
    parts: dict[str, Sequence[int]] = {"": range(len(prompts))}
    if long := [i for i in _find(sheet.columns, None, ["model"]) if i not in columns]:
        parts = {**_merge(_texts(sheet, long[0], "model"), parts[""])}  # a row per prompt and model
    scores = {sheet.columns[i]: _scores(sheet, i) for i in columns}
    if len(scores) < len(columns):
        twice = Counter(sheet.columns[i] for i in columns).most_common(1)[0][0]
        raise ValueError(f"{path} has two columns named {twice!r}; rename one")
    tables, repeats = [], 0
    for part, rows in parts.items():
        groups = _merge(prompts, rows)
        repeats += len(rows) - len(groups)
        u = None if U is None else U[[group[0] for group in groups.values()]]
        for column, s in scores.items():
            model = f"{part} {column}".strip() if len(scores) > 1 else part or column
            means = np.array([sum(s[i] for i in group) / len(group) for group in groups.values()])
            tables.append(Table(f"{path.stem}/{model}", path.stem, model, list(groups), means, u))
    if repeats:
        _notice(f"{path}: merged {repeats} repeated prompt{'s' * (repeats > 1)}, averaging scores")
    return tables


def _score_columns(sheet: _Sheet, prompts: list[int]) -> list[int]:
    """The columns that hold scores, and not row numbers, remarks or an example's answers."""
    texts = _find(sheet.columns, None, _INPUTS + _ANSWERS)
    counts = [{str(first + k) for k in range(len(sheet.rows))} for first in (0, 1)]
    scores, counters = [], []
    others: list[str] = []
    for i, name in enumerate(sheet.columns):
        key = _key(name)
        if i in prompts or _INDEX.fullmatch(key) or re.search(r"[\W_]id$", name, re.I):
            continue
        cells = [str(row[1][i]).strip() for row in sheet.rows if _filled(row[1][i])]
        numeric = sum(bool(_NUMBER.fullmatch(c) or _NO_SCORE.fullmatch(c)) for c in cells)
        named = key and i not in texts and not _NO_MODEL.fullmatch(key)
        if not named or 2 * numeric < len(cells):
            others += [name] if cells and (key or i) and key != "model" else []
        elif len(cells) > 2 and set(cells) in counts:
            counters.append(i)
        else:
            scores.append(i)
    if not scores + counters:
        raise _OtherFile(f"{sheet.path} has no column of scores; found {sheet.columns!r:.150}")
    if others := others + [sheet.columns[i] for i in counters if scores]:
        _notice(f"{sheet.path}: passed over columns that hold no scores: {others!r:.150}")
    return scores or counters


def _scores(sheet: _Sheet, column: int) -> list[float]:
    name = sheet.columns[column]
    texts = [unicodedata.normalize("NFKC", sheet.text(row, row[1][column])) for row in sheet.rows]
    commas = any(re.match(r"-?0,\d|-?\d+,(\d\d?|\d{4,})\b", text) for text in texts)
    percents = any(text.endswith("%") for text in texts)
    scores = []
    for row, text in zip(sheet.rows, texts, strict=True):
        cell, number = row[1][column], _NUMBER.fullmatch(text)
        where = f"the score under {name!r} is {repr(text[:40]) if text else 'missing'}"
        if not number:
            raise sheet.error(row, where + ", which is not a finite number" * bool(text))
        score = float(number[1].replace("−", "-").replace(",", "."))
        if isinstance(cell, sheets._Shown):
            score = cell.value
        elif text.endswith("%"):
            score /= 100
        elif not commas and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
            raise sheet.error(row, f"{where}, which is ambiguous: write {score} or drop the comma")
        if not abs(score) <= 1e100:
            raise sheet.error(row, f"{where}, which is too large")
        if percents and not text.endswith("%") and score > 1:
            raise sheet.error(row, f"{where}, without the % that others have")
        scores.append(score)
    if "%" in name and not percents and max(scores) > 1:
        scores = [score / 100 for score in scores]
    if min(scores) < 0 or max(scores) > 1:
        span = f"{min(scores):g} to {max(scores):g}"
        _notice(f"{sheet.path}: {name!r} runs from {span}; the default settings suit 0 to 1")
    return scores


def _embeddings(sheet: _Sheet, given: str | Path | None) -> Array | None:
    """A unit-length row for each row of the sheet, repeats included."""
    path = sheet.path.with_suffix(".npy") if given is None else Path(given)
    if given is None and not (path.exists() or path.is_symlink()):
        return None
    return read_embeddings(path, len(sheet.rows))


def read_embeddings(path: str | Path, rows: int) -> Array:
    """The matrix in a .npy file, which must have this many rows, each scaled to unit length."""
    path = Path(path)
    try:
        stored = np.lib.format.open_memmap(path, mode="r")  # reads the header only; no pickles
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # NumPy's header parser raises several kinds
        raise ValueError(f"{path} is not a complete .npy array of plain numbers") from None
    if stored.ndim != 2 or stored.dtype.kind not in "fiu" or not stored.shape[1]:
        raise ValueError(f"{path} must be a matrix of numbers, not {stored.dtype} {stored.shape}")
    if len(stored) != rows:
        counts = f"{len(stored)} rows, but its pool has {rows} prompts"
        raise ValueError(f"{path} has {counts}, repeats included; embed them again")
    sheets._limit(path, stored.size, MAX_NUMBERS, "numbers")
    U = np.array(stored, dtype=np.float64)
    size = np.abs(U).max(axis=1)
    for bad, cause in ((~np.isfinite(size), "has NaN or infinity"), (size == 0, "is all zeros")):
        if bad.any():
            row = int(bad.argmax())
            raise ValueError(f"{path}: row {row} (from 0) {cause}")
    U /= size[:, None]  # so that the squares neither overflow nor vanish
    U /= np.linalg.norm(U, axis=1, keepdims=True)
    return U
