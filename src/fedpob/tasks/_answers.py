"""The answers that each example accepts."""

import re
from collections import Counter
from typing import Any

from fedpob.metrics._replies import find_answer
from fedpob.sheets._sheet import Row, Sheet, is_filled, notice
from fedpob.tasks._cells import AnyOf, parsed, whole_text
from fedpob.tasks._columns import ANSWERS, choose, find, is_empty, key, usual
from fedpob.tasks._options import Answers, often_repeat

MODEL_WROTE = ("output", "response", "completion")  # perhaps, when other answers stand beside
_KEYS = usual("answer_key")  # these say outright that they hold what is right
_LAST_RESORTS = usual("other_answer")
_SEVERAL = usual("answers")  # plurals that do not end in s

_SEMICOLON = re.compile(r"[;；](?![^(\[{]{0,200}[)\]}])")  # outside brackets
_LETTER = re.compile(r"\(?([A-J])\)?")
_CHECKS = "equals|i?contains|starts-with|regex|similar|javascript|python|fn|eval|grade|factuality"
_ANY_CHECK = re.compile(rf"(?:{_CHECKS}|[a-z]+(?:-[a-z]+)+)(?:\([\d.]+\))?:|is-json$|file://")
_SURE_CHECK = re.compile(r"(?:not-)?(?:icontains|i?contains-a(?:ny|ll)|llm-rubric|starts-with):")
_FINAL_LINE = re.compile(r"(?<=\s)#### *([^\n#]+)\Z")  # as GSM8K ends
_LONGEST_FINAL = 80  # characters


def answer_columns(columns: list[str], given: str | None) -> list[int]:
    """The columns that could hold answers, best first."""
    if given:
        return find(columns, given)
    unnumbered = [re.sub(r"\d{1,2}$", "", column) for column in columns]
    names = (*ANSWERS, *_KEYS, *_SEVERAL)
    return find(unnumbered, None, names) or find(columns, None, _LAST_RESORTS)[:1]


def is_key(name: str) -> bool:
    return key(name) in (*_KEYS, "correctanswer")


def without_empty(sheet: Sheet, found: list[int]) -> list[int]:
    return [i for i in found if not is_empty(sheet, i)] or found


def objects_beside_labels(sheet: Sheet, found: list[int]) -> list[int]:
    """The columns of objects, if a plain answer stands beside them."""

    def holds_objects(i: int) -> bool:
        return all(isinstance(parsed(cell), dict) for cell in sheet.column(i))

    objects = [i for i in found if holds_objects(i)]
    plain = [i for i in found if i not in objects]
    return objects if plain and key(sheet.columns[plain[0]]) not in MODEL_WROTE else []


def raters_votes(sheet: Sheet, found: list[int]) -> list[int]:
    """The columns that hold raters' votes, if the label that they led to stands beside them.

    Unlike options, votes repeat within a row. Unlike wordings of one answer, a vote against
    the label is a class, which other rows have too.
    """
    voters = [i for i in found if _is_one_of_several(sheet, i)]
    labels = [i for i in found if i not in voters and key(sheet.columns[i]) not in MODEL_WROTE]
    if not voters or not labels:
        return []
    votes = [_texts(sheet, row, voters, False) for row in sheet.rows]
    decided = [_texts(sheet, row, labels[:1], False) for row in sheet.rows]
    rows = list(zip(votes, decided, strict=True))
    if all(re.search(r"label\w*\d$", key(sheet.columns[i])) for i in voters):  # surely classes
        return voters if often_repeat([cast + label for cast, label in rows]) else []
    rows_with = Counter(text for cast, label in rows for text in {*cast, *label})
    against = [rows_with[text] > 1 for cast, label in rows for text in set(cast) - set(label)]
    return voters if often_repeat(votes) and 2 * sum(against) >= len(against) else []


def _is_one_of_several(sheet: Sheet, column: int) -> bool:
    has_lists = any(_is_flat_list(parsed(cell)) for cell in sheet.column(column))
    return has_lists or key(sheet.columns[column])[-1:].isdigit()


def holds_lists(sheet: Sheet, columns: list[int]) -> bool:
    """Whether the answers are lists, which among options mean "select all that apply"."""
    cells = [parsed(cell) for cell in sheet.column(columns[0])]
    lists = [cell for cell in cells if _is_flat_list(cell) and not isinstance(cell, AnyOf)]
    return len(columns) == 1 and any(len(cell) > 1 for cell in lists)


def as_letter_sets(answers: list[Answers]) -> list[Answers]:
    """Lists of nothing but letters name options too, which the inputs must hold."""
    sets = [[str(item) for answer in given for item in _items(answer)] for given in answers]
    if not all(_LETTER.fullmatch(item) for items in sets for item in items):
        return answers
    return [(", ".join(sorted(items)),) if items else () for items in sets]


def _items(answer: str) -> list[Any]:
    listed = parsed(answer)
    return listed if isinstance(listed, list) else [answer]


def best_family(sheet: Sheet, found: list[int]) -> list[int]:
    """The best column with its numbered fellows, such as "answer 2"; all are accepted."""
    stems = {i: key(sheet.columns[i]).rstrip("0123456789s") for i in found}
    return sorted(i for i in found if stems[i] == stems[found[0]])


def as_written(sheet: Sheet, columns: list[int], as_json: bool = False) -> list[Answers]:
    return [tuple(dict.fromkeys(_texts(sheet, row, columns, as_json))) for row in sheet.rows]


def read_answers(sheet: Sheet, columns: list[int], metric: object) -> list[Answers]:
    answers = as_written(sheet, columns, metric == "json")
    if metric == "json" or sheet.published:
        return answers
    if _has_semicolon_lists(sheet, columns[0]):
        answers = _split_at_semicolons(sheet, answers)
    return answers if metric == "f1" else _final_answers(sheet, answers)


def explain_columns(sheet: Sheet, found: list[int]) -> None:
    """Say where another choice of the answers' columns is likely."""
    if any(isinstance(cell, AnyOf) for cell in sheet.column(found[0])):  # the file's own scores
        return
    family = best_family(sheet, found)
    choose(sheet, [found[0], *(i for i in found if i not in family)], "answer")
    if sheet.published:
        return
    names = [sheet.columns[i] for i in family]
    if len(family) > 2 and all(is_filled(cell) for i in family for cell in sheet.column(i)):
        notice(
            f"{sheet.path}: each of {names} counts as right; if they are options, "
            "--answer-column names the column that says which is"
        )


def explain_lists(sheet: Sheet, column: int, answers: list[Answers]) -> None:
    """Say how the first list of several answers was read, unless its heading leaves no doubt."""
    name = sheet.columns[column]
    for row, given in zip(sheet.rows, answers, strict=True):
        cell = row.cells[column]
        if not _is_flat_list(cell) or len(set(cell)) < 2 or isinstance(cell, AnyOf):
            continue
        said = f"{sheet.path}, {row.place}: read the list under {name!r} as"
        if len(given) == 1 and given[0] not in cell:
            notice(f"{said} one answer, {given[0]!r}, so a reply must select them all")
        elif not _is_plural(name):
            notice(
                f"{said} alternatives, any one of which is right; "
                "under --metric json it is one answer"
            )
        return


def _is_plural(name: str) -> bool:
    return key(name) in _SEVERAL or (key(name).endswith("s") and key(name)[:-1] in ANSWERS)


def _has_semicolon_lists(sheet: Sheet, column: int) -> bool:
    """Prose has a semicolon now and then, between clauses, and code ends with one."""
    cells = [cell for cell in sheet.column(column) if is_filled(cell)]
    if not _is_plural(sheet.columns[column]):
        return False
    if not all(isinstance(parsed(cell), str) and "|" not in cell for cell in cells):
        return False
    lists = [cell for cell in cells if _SEMICOLON.search(cell)]
    code = [cell for cell in lists if cell.rstrip().endswith((";", "}")) or "\n" in cell]
    parts = [part for cell in lists for part in _SEMICOLON.split(cell)]
    if all(_LETTER.fullmatch(part.strip()) for part in parts):  # "A; C" selects two options
        return False
    are_short = all(len(part.split()) < 5 and len(part) < 40 for part in parts)
    return 2 * len(code) < len(lists) and (are_short or 2 * len(lists) >= len(cells))


def _split_at_semicolons(sheet: Sheet, answers: list[Answers]) -> list[Answers]:
    notice(
        f"{sheet.path}: read the answers between semicolons as alternatives, any one of which is "
        "right; under a singular heading, a cell is one answer"
    )
    parts = [[part for text in given for part in _SEMICOLON.split(text)] for given in answers]
    return [tuple(dict.fromkeys(filter(None, map(str.strip, row)))) for row in parts]


def _is_flat_list(cell: Any) -> bool:
    return isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell)


def _texts(sheet: Sheet, row: Row, columns: list[int], as_json: bool) -> list[str]:
    texts = []
    for i in columns:
        for value in _alternatives(row.cells[i], _is_plural(sheet.columns[i]), as_json):
            text = whole_text(sheet, row, value)
            texts.append(_without_check(sheet, row, sheet.columns[i], text))
    return list(filter(None, texts))


def _alternatives(cell: Any, plural: bool, as_json: bool) -> list[Any]:
    """A cell's answers. Text is split only under a plural heading: ["a", "b"] or a | b."""
    if as_json:
        return [cell]
    if plural and isinstance(cell, str):
        listed = parsed(cell)
        if isinstance(listed, list):
            return listed
        return [cell] if cell.startswith("|") else cell.split("|")  # |x - 1| is one answer
    if _is_flat_list(cell) or (plural and isinstance(cell, list)):
        return list(cell)
    return [cell]


def _without_check(sheet: Sheet, row: Row, column: str, text: str) -> str:
    """promptfoo writes a test in place of an answer. Only its test of equality is an answer."""
    is_promptfoo = column.startswith("__expected")
    if is_promptfoo and text.startswith("equals:"):
        return text.removeprefix("equals:").strip()
    if _SURE_CHECK.match(text) or (is_promptfoo and _ANY_CHECK.match(text)):
        raise sheet.error(
            row,
            f"{text!r:.60} is an assertion, not an answer; write the answer alone, and choose "
            "the test with --metric (containment, say, or your own FILE.py:NAME)",
        )
    return text


def _final_answers(sheet: Sheet, answers: list[Answers]) -> list[Answers]:
    """If most answers are worked solutions, the result that each one marks as final."""
    finals = [tuple(map(_final, given)) for given in answers]
    worked = [i for i, given in enumerate(answers) if finals[i] != given]
    if 2 * len(worked) <= sum(map(bool, answers)):
        return answers
    notice(
        f"{sheet.path}: {len(worked):,} of {len(answers):,} answers are worked solutions, so only "
        f"their results count, such as {finals[worked[0]][0]!r} on {sheet.rows[worked[0]].place}"
    )
    return finals


def _final(solution: str) -> str:
    if last_line := _FINAL_LINE.search(solution):
        return last_line[1].strip()
    if not re.search(r"[\s\\]", solution) or solution.startswith(("{", "[", "<")):
        return solution
    result, marked = find_answer(solution)
    if marked and result and "\n" not in result and len(result) <= _LONGEST_FINAL:
        return result.removesuffix(".")
    return solution
