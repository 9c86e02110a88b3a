"""Find the options of multiple-choice questions, and show them under letters."""

import re
from collections import defaultdict
from string import ascii_uppercase
from typing import Any, NamedTuple

from fedpob.sheets._sheet import Row, Sheet, is_filled
from fedpob.tasks._cells import parsed, whole_text
from fedpob.tasks._columns import find, key, usual

Answers = tuple[str, ...]

_LISTS = usual("options")
_STEMS = "|".join(usual("option"))
_ONE_OF_SEVERAL = (  # "option B", and "B选项"
    re.compile(rf"(?P<stem>{_STEMS}|)(?P<mark>\d\d?|[a-j]|[а-е])"),
    re.compile(rf"(?P<mark>[a-j])(?P<stem>{'|'.join(_LISTS)})"),
)
_DOUBTFUL_STEMS = ("", "op", *usual("answer"))
_BARE_LETTER = re.compile(r"\(?([A-Za-z]) ?[).:]?")
_OWN_LABEL = re.compile(r"\(?([A-Za-z]) ?[).:]\s*")


class Option(NamedTuple):
    label: str  # as the file's answers would name it
    text: str


class Options(NamedTuple):
    columns: list[int]
    rows: list[list[Option]]
    from_zero: bool  # whether the layout itself suggests that an index counts from 0
    doubtful: bool  # whether columns of these names could be something else


def find_options(sheet: Sheet, taken: list[int]) -> Options | None:
    """A column of lists, or a column for each option, such as A, B, C or choice0, choice1."""
    lists = [i for i in find(sheet.columns, None, _LISTS) if i not in taken]
    answers = [i for i in find(sheet.columns, "answers") if i not in taken]
    return (
        _in_one_column(sheet, lists, doubtful=False)
        or _in_several_columns(sheet, taken)
        or _in_one_column(sheet, answers, doubtful=True)
    )


def _in_one_column(sheet: Sheet, columns: list[int], doubtful: bool) -> Options | None:
    for i in columns:
        rows = [_listed(sheet, row, row.cells[i]) for row in sheet.rows]
        if doubtful and often_repeat([[option.text for option in options] for options in rows]):
            continue
        if any(len(options) > 1 for options in rows):
            return Options([i], rows, from_zero=True, doubtful=doubtful)
    return None


def _in_several_columns(sheet: Sheet, taken: list[int]) -> Options | None:
    families: dict[str, dict[str, int]] = defaultdict(dict)
    for i, name in enumerate(sheet.columns):
        for pattern in _ONE_OF_SEVERAL:
            if i not in taken and (parts := pattern.fullmatch(key(name))):
                families[parts["stem"]][parts["mark"]] = i
    for stem, family in families.items():
        marks = sorted(family, key=lambda mark: (len(mark), mark))
        columns = [family[mark] for mark in marks]
        capitals = all(sheet.columns[i].isupper() for i in columns)
        is_named = bool(stem) or capitals or len(marks) > 2
        if is_named and marks[:2] in (["0", "1"], ["1", "2"], ["a", "b"], ["а", "б"]):
            rows = [_spread(sheet, row, columns) for row in sheet.rows]
            if marks[0] == "а":  # the answers are in Cyrillic letters too
                rows = [_relabelled(offered, marks) for offered in rows]
            doubtful = stem in _DOUBTFUL_STEMS
            return Options(columns, rows, from_zero=marks[0] == "0", doubtful=doubtful)
    return None


def often_repeat(rows: list[list[str]]) -> bool:
    """A row's options all differ, but what several people answered does not."""
    return sum(len(set(texts)) < len(texts) for texts in rows) > len(rows) / 4


def lettered(options: list[Option]) -> str:
    if are_only_letters([option.text for option in options]):
        return ""
    lines = [f"({letter_at(i)}) {option.text}" for i, option in enumerate(options) if option.text]
    return "\n".join(lines)


def letter_at(i: int) -> str:
    """A to Z, then AA, AB and so on."""
    prefix = letter_at(i // 26 - 1) if i >= 26 else ""
    return prefix + ascii_uppercase[i % 26]


def _listed(sheet: Sheet, row: Row, cell: Any) -> list[Option]:
    """The options in one cell, in any of the shapes that data sets use."""
    labels: list[Any] = []
    match parsed(cell):
        case {"text": list(texts), "label": list(labels)}:
            pass
        case dict(by_label):
            labels = [label for label in by_label if by_label[label] is not None]
            texts = [by_label[label] for label in labels]
        case list(items) if items and all(_is_labelled(item) for item in items):
            labels = [item.get("label", item.get("key")) for item in items]
            texts = [item.get("text", item.get("value")) for item in items]
        case list(texts):
            pass
        case str(text) if text.strip():
            texts = text.split("|") if "|" in text else text.strip().split("\n")
        case _:
            texts = []
    texts = [whole_text(sheet, row, text) for text in texts]
    if len(labels) != len(texts):
        return _in_order(texts)
    return [Option(str(label), text) for label, text in zip(labels, texts, strict=True)]


def _is_labelled(item: Any) -> bool:
    return isinstance(item, dict) and any(name in item for name in ("text", "value"))


def _spread(sheet: Sheet, row: Row, columns: list[int]) -> list[Option]:
    cells = [row.cells[i] for i in columns]
    while cells and not is_filled(cells[-1]):
        cells.pop()
    return _in_order([whole_text(sheet, row, cell) for cell in cells])


def _relabelled(offered: list[Option], labels: list[str]) -> list[Option]:
    return [Option(label, option.text) for label, option in zip(labels, offered, strict=False)]


def _in_order(texts: list[str]) -> list[Option]:
    """Options from A on. Texts that are already lettered so lose their letters."""
    if are_only_letters(texts):
        return [Option(key(text).upper(), text) for text in texts]
    own = [_OWN_LABEL.match(text) for text in texts]
    letters = [letter_at(i) for i in range(len(texts))]
    if len(texts) > 1 and [label and label[1].upper() for label in own] == letters:
        texts = [_OWN_LABEL.sub("", text, count=1) for text in texts]
    return [Option(letter, text) for letter, text in zip(letters, texts, strict=True)]


def are_only_letters(texts: list[str]) -> bool:
    """Options such as "(b)" and "(a)" point into the question, and need no letters of ours."""
    letters = [letter_at(i) for i in range(len(texts))]
    if not all(map(_BARE_LETTER.fullmatch, texts)) or [text.upper() for text in texts] == letters:
        return False
    return sorted(key(text).upper() for text in texts) == letters
