"""The answers that each example accepts."""

import re
from typing import Any

from fedpob.metrics._replies import find_answer
from fedpob.sheets._sheet import Row, Sheet, is_filled, notice
from fedpob.tasks._cells import parsed, whole_text
from fedpob.tasks._columns import ANSWERS, choose, find, key
from fedpob.tasks._options import Answers

_KEYS = (  # these say outright that they hold what is right
    *("ideal", "answerkey", "correct", "correctoption", "correctchoice", "rightanswer", "cop"),
    *("finalanswer", "goldlabel", "goldanswer", "referenceanswer", "answeridx", "answerindex"),
)
_LAST_RESORTS = ("solution", "category", "class", "intent", "sentiment", "summary", "translation")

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
    return find(unnumbered, None, ANSWERS + _KEYS) or find(columns, None, _LAST_RESORTS)[:1]


def is_key(name: str) -> bool:
    return key(name) in (*_KEYS, "correctanswer")


def best_family(sheet: Sheet, found: list[int]) -> list[int]:
    """The best column with its numbered fellows, such as "answer 2"; all are accepted."""
    stems = {i: key(sheet.columns[i]).rstrip("0123456789s") for i in found}
    return sorted(i for i in found if stems[i] == stems[found[0]])


def read_answers(sheet: Sheet, columns: list[int], metric: object) -> list[Answers]:
    answers = [_accepted(sheet, row, columns, metric == "json") for row in sheet.rows]
    if metric == "json" or sheet.published:
        return answers
    return answers if metric == "f1" else _final_answers(sheet, answers)


def explain_answers(sheet: Sheet, found: list[int], metric: object) -> None:
    """Say where another reading of the answers' columns is likely."""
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
    if metric == "json" or _is_plural(names[0]):
        return
    for row in sheet.rows:
        cell = row.cells[family[0]]
        if _is_flat_list(cell) and len(cell) > 1:
            notice(
                f"{sheet.path}, {row.place}: read the list under {names[0]!r} as alternatives, "
                "any one of which is right; under --metric json it is one answer"
            )
            return


def _is_plural(name: str) -> bool:
    return key(name) in {f"{usual}s" for usual in ANSWERS}


def _is_flat_list(cell: Any) -> bool:
    return isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell)


def _accepted(sheet: Sheet, row: Row, columns: list[int], as_json: bool) -> Answers:
    texts = []
    for i in columns:
        for value in _alternatives(row.cells[i], _is_plural(sheet.columns[i]), as_json):
            text = whole_text(sheet, row, value)
            texts.append(_without_check(sheet, row, sheet.columns[i], text))
    return tuple(dict.fromkeys(filter(None, texts)))


def _alternatives(cell: Any, plural: bool, as_json: bool) -> list[Any]:
    """A cell's answers. Text is split only under a plural heading: ["a", "b"] or a | b."""
    if as_json:
        return [cell]
    if plural and isinstance(cell, str):
        listed = parsed(cell)
        return listed if isinstance(listed, list) else cell.split("|")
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
