"""Find the columns of a table that hold scores, and read them as numbers."""

import re
import unicodedata

from fedpob.sheets._sheet import OtherFile, Row, Sheet, Shown, is_filled, notice
from fedpob.tasks._columns import ANSWERS, INPUTS, NUMBER, find, is_index, key

_NO_MODEL = re.compile(
    r"(n|rank|round|agent|seed|note|comment|remark|date|year|version|length|count|cost|std"
    r"|stderr|(n|num|prompt)?(token|example|call|word|char)|latency(ms)?|time|timestamp)s?"
)
_NO_SCORE = re.compile(r"[+-]?(nan|inf|infinity)|n/?a|null|none|-|#\S+|cell [A-Z]+\d+ .*", re.I)
_DECIMAL_COMMA = re.compile(r"-?0,\d|-?\d+,(\d\d?|\d{4,})\b")
_COMMA_OF_EITHER_KIND = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def score_columns(sheet: Sheet, prompts: list[int]) -> list[int]:
    """The columns that hold scores, and not row numbers, remarks or an example's answers."""
    texts = find(sheet.columns, None, INPUTS + ANSWERS)
    row_numbers = [{str(first + n) for n in range(len(sheet.rows))} for first in (0, 1)]
    scores = []
    counters = []
    others = []
    for i, name in enumerate(sheet.columns):
        if i in prompts or is_index(name):
            continue
        cells = [str(cell).strip() for cell in sheet.column(i) if is_filled(cell)]
        could_be_model = key(name) and i not in texts and not _NO_MODEL.fullmatch(key(name))
        if not could_be_model or not _mostly_numbers(cells):
            is_bare_index = i == 0 and not key(name)
            if cells and not is_bare_index and key(name) != "model":
                others.append(name)
        elif len(cells) > 2 and set(cells) in row_numbers:
            counters.append(i)
        else:
            scores.append(i)
    if not scores and not counters:
        raise OtherFile(f"{sheet.path} has no column of scores; found {sheet.columns!r:.150}")
    if scores:
        others += [sheet.columns[i] for i in counters]
    if others:
        notice(f"{sheet.path}: passed over columns that hold no scores: {others!r:.150}")
    return scores or counters


def _mostly_numbers(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell) or _NO_SCORE.fullmatch(cell)]
    return 2 * len(numbers) >= len(cells)


def read_scores(sheet: Sheet, column: int) -> list[float]:
    name = sheet.columns[column]
    texts = [_text(sheet, row, column) for row in sheet.rows]
    has_commas = any(map(_DECIMAL_COMMA.match, texts))
    has_percents = any(text.endswith("%") for text in texts)
    scores = []
    for row, text in zip(sheet.rows, texts, strict=True):
        try:
            scores.append(_score(row.cells[column], text, has_commas, has_percents))
        except ValueError as fault:
            raise sheet.error(row, f"the score under {name!r} is {fault}") from None
    if "%" in name and not has_percents and max(scores) > 1:
        scores = [score / 100 for score in scores]
    if min(scores) < 0 or max(scores) > 1:
        span = f"{min(scores):g} to {max(scores):g}"
        notice(f"{sheet.path}: {name!r} runs from {span}; the default settings suit 0 to 1")
    return scores


def _text(sheet: Sheet, row: Row, column: int) -> str:
    cell = row.cells[column]
    if isinstance(cell, Shown):  # a score is read unrounded, so its format needs no notice
        return str(cell)
    return unicodedata.normalize("NFKC", sheet.text(row, cell))


def _score(cell: object, text: str, has_commas: bool, has_percents: bool) -> float:
    """One cell's value. The other cells of its column tell what a comma or a bare 50 means."""
    if not text:
        raise ValueError("missing")
    shown = repr(text[:40])
    number = NUMBER.fullmatch(text)
    if not number:
        raise ValueError(f"{shown}, which is not a finite number")
    score = float(number[1].replace("−", "-").replace(",", "."))
    if isinstance(cell, Shown) and cell.value is not None:
        score = cell.value
    elif text.endswith("%"):
        score /= 100
    elif not has_commas and _COMMA_OF_EITHER_KIND.fullmatch(text):
        raise ValueError(f"{shown}, which is ambiguous: write {score} or drop the comma")
    if not abs(score) <= 1e100:
        raise ValueError(f"{shown}, which is too large")
    if has_percents and not text.endswith("%") and score > 1:
        raise ValueError(f"{shown}, without the % that others have")
    return score
