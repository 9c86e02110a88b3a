"""Read a pool of prompts."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from fedpob import Array
from fedpob.sheets._formats import read_sheet
from fedpob.sheets._sheet import Sheet, notice
from fedpob.sheets._text import read_text
from fedpob.tasks._columns import NUMBER, PROMPTS, choose, find, lacks, take_as_list, texts_of
from fedpob.tasks._embeddings import embeddings_for
from fedpob.tasks._published import PROMPT_LAYOUTS
from fedpob.tasks._summaries import drop_summaries

_IN_A_POOL = (*PROMPTS, "text")  # in a table, "text" would take labelled examples for scores


@dataclass(frozen=True)
class Pool:
    """Distinct prompts, with a unit-length row for each if the file came with embeddings."""

    prompts: list[str]
    embeddings: Array | None


def read_pool(
    path: str | Path,
    *,
    embeddings: str | Path | None = None,
    prompt_column: str | None = None,
    records: str | None = None,
    encoding: str | None = None,
) -> Pool:
    """The distinct prompts of a pool or table. `embeddings` defaults to the .npy of its stem."""
    path = Path(path)
    is_text = path.suffix.lower() == ".txt"
    if is_text and not prompt_column and path.is_file() and _opens_with_a_sentence(path, encoding):
        sheet = read_sheet(path, lambda names: False, PROMPT_LAYOUTS, encoding, records)
    else:
        sheet = prompt_sheet(path, prompt_column, _IN_A_POOL, encoding, records)
    if not sheet.columns and (prompt_column or not take_as_list(sheet, "prompt")):
        raise lacks(sheet, f"a column {prompt_column or 'prompt'!r} (--prompt-column)")
    if is_text and len(sheet.columns) == 1:
        _notice_paragraphs(sheet)
    prompts = prompts_of(sheet, find(sheet.columns, prompt_column, _IN_A_POOL))
    U = embeddings_for(path, prompts, embeddings)
    groups = grouped(prompts, range(len(prompts)))
    if repeats := len(prompts) - len(groups):
        notice(f"{path}: {merged(repeats)}")
    return Pool(list(groups), first_of_each(U, groups))


def prompt_sheet(
    path: Path, given: str | None, usual: Sequence[str], encoding: str | None, records: str | None
) -> Sheet:
    def is_header(names: list[str]) -> bool:
        return bool(find(names, given, usual))

    sheet = read_sheet(path, is_header, PROMPT_LAYOUTS, encoding, records)
    if len(sheet.columns) > 1 and not sheet.published:
        drop_summaries(sheet, find(sheet.columns, given, usual)[0])
    return sheet


def prompts_of(sheet: Sheet, found: list[int]) -> list[str]:
    prompts = texts_of(sheet, choose(sheet, found, "prompt"), "prompt")
    if all(map(NUMBER.fullmatch, prompts)):
        notice(f"{sheet.path}: every prompt is a number; --prompt-column names another column")
    return prompts


def grouped(texts: list[str], rows: Iterable[int]) -> dict[str, list[int]]:
    """The rows that have each text."""
    groups: dict[str, list[int]] = {}
    for row in rows:
        groups.setdefault(texts[row], []).append(row)
    return groups


def first_of_each(U: Array | None, groups: dict[str, list[int]]) -> Array | None:
    return None if U is None else U[[rows[0] for rows in groups.values()]]


def merged(repeats: int) -> str:
    return "merged 1 repeated prompt" if repeats == 1 else f"merged {repeats} repeated prompts"


def _opens_with_a_sentence(path: Path, encoding: str | None) -> bool:
    """Tell "Summarize, text" from a header, which has "prompt" in it or numbers under it."""
    first, _, rest = read_text(path, encoding=encoding).strip().partition("\n")
    names = re.split("[,;] ", first)
    below = re.split("[,;]", rest.strip().partition("\n")[0])
    if len(names) == 1 or "\t" in first or any(NUMBER.fullmatch(cell.strip()) for cell in below):
        return False
    is_sentence_case = first[0].isupper() and names[-1].islower()
    return is_sentence_case or not find(names, "prompt")


def _notice_paragraphs(sheet: Sheet) -> None:
    lines = [int(row.place.split()[1]) for row in sheet.rows]
    steps = {after - before for before, after in pairwise(lines)}
    has_rule = any(re.fullmatch(r"[-=*#]{3,}\s*", str(cell)) for cell in sheet.column(0))
    if has_rule or (1 in steps and len(steps) > 1):
        notice(
            f"{sheet.path}: each line is one prompt, which makes {len(lines):,}; for prompts of "
            "several lines, use a JSON list or a CSV with a prompt column"
        )
