"""Read a task's examples: decide which columns are the input, and which the answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fedpob.metrics import METRICS
from fedpob.sheets._formats import read_sheet
from fedpob.sheets._sheet import Sheet, notice
from fedpob.tasks import _answers, _inputs
from fedpob.tasks._chats import CHATS, split_chats
from fedpob.tasks._columns import (
    INPUTS,
    NUMBER,
    check_filled,
    find,
    key,
    lacks,
    likely_header,
    take_as_list,
)
from fedpob.tasks._letters import as_letters, names_options, unmask
from fedpob.tasks._options import Answers, Options, find_options
from fedpob.tasks._published import EXAMPLE_LAYOUTS
from fedpob.tasks._summaries import is_summary

_FOR_TEXT = [None, *(name for name in METRICS if name != "json")]  # a user's own may want objects
_CHOOSES = "--answer-column chooses"


@dataclass(frozen=True)
class Example:
    """An input and the answers accepted for it, if it is labelled."""

    input: str
    answers: tuple[str, ...]
    place: str = field(default="", compare=False, repr=False)  # such as "qa.csv, line 3"


class _Wanted(NamedTuple):
    """The columns that the caller asked for."""

    names: list[str]
    template: str | None
    answer: str | None
    labelled: bool

    def inputs(self, columns: list[str]) -> list[int]:
        """The columns of the input in order, or none if one that was asked for is missing."""
        if self.answer:  # what is the answer is never sent
            answers = find(columns, self.answer)
            columns = ["" if i in answers else name for i, name in enumerate(columns)]
        if self.missing(columns):
            return []
        if self.template is not None:
            return _inputs.template_columns(columns, self.template)
        if self.names:
            return [find(columns, name)[0] for name in self.names]
        return _inputs.usual_inputs(columns)

    def required(self) -> list[str]:
        return self.names if self.template is None else _inputs.fields_of(self.template)

    def missing(self, columns: list[str]) -> list[str]:
        return [name for name in self.required() if not find(columns, name)]

    def answers(self, columns: list[str]) -> list[int]:
        sent = self.inputs(columns)
        rest = ["" if i in sent else name for i, name in enumerate(columns)]
        return _answers.answer_columns(rest, self.answer)

    def is_header(self, columns: list[str]) -> bool:
        sent = self.inputs(columns)
        if not sent or self.answers(columns):
            return bool(sent)
        if self.answer:
            return False
        if key(columns[sent[-1]]) in CHATS:  # a conversation brings its own answer
            return True
        is_asked_for = bool(self.names or self.template)
        if len(columns) == 1 and not is_asked_for:  # "story" may be one more line of a list
            return not self.labelled and bool(find(columns, None, INPUTS))
        return not self.labelled or (is_asked_for and len(columns) > 1)


def read_examples(
    path: str | Path,
    *,
    input_column: str | Sequence[str] | None = None,
    input_template: str | None = None,
    answer_column: str | None = None,
    labelled: bool = True,
    metric: object = None,
    records: str | None = None,
    encoding: str | None = None,
) -> list[Example]:
    """The examples in file order. With `labelled=False`, answers may be missing.

    Under the `metric` "json" a list is one answer, and under "f1" a worked solution stays whole.
    `records` is a JMESPath to the examples in nested JSON, and `encoding` that of a text file.
    """
    names = [input_column] if isinstance(input_column, str) else list(input_column or ())
    wanted = _Wanted(names, input_template, answer_column, labelled)
    sheet = _open(Path(path), wanted, encoding, records)
    sent, found = _columns(sheet, wanted, metric)
    options, found = _options(sheet, wanted, sent, found)
    used = [*wanted.inputs(sheet.columns), *sent, *found, *(options.columns if options else ())]
    if options and input_template is None:
        sent = [i for i in sent if i not in options.columns]

    options, answers = _read_answers(sheet, found, options, metric)
    if input_template is None:
        inputs = _inputs.joined(sheet, sent, options, named=bool(names))
    else:
        inputs = _inputs.filled(sheet, input_template, options)
    check_filled(sheet, inputs, "input")
    if labelled and () in answers:
        raise sheet.error(sheet.rows[answers.index(())], "the answer is empty")

    _inputs.notice_unused(sheet, sent, used, templated=input_template is not None)
    if is_summary(inputs[-1]) and NUMBER.fullmatch("".join(answers[-1])):
        notice(
            f"{path}, {sheet.rows[-1].place}: read {inputs[-1]!r} as an example; is it a summary?"
        )
    rows = zip(inputs, answers, sheet.rows, strict=True)
    return [Example(text, accepted, f"{path}, {row.place}") for text, accepted, row in rows]


def _open(path: Path, wanted: _Wanted, encoding: str | None, records: str | None) -> Sheet:
    if wanted.template is not None and wanted.names:
        raise ValueError("give --input-column or --input-template, not both")
    if wanted.template is not None and not re.search(r"\{[^{}]+\}", wanted.template):
        raise ValueError("--input-template names no column; write one in braces, such as {body}")
    if wanted.answer and find(wanted.required(), wanted.answer):
        raise ValueError(f"the column {wanted.answer!r} cannot be both input and answer")
    sheet = read_sheet(path, wanted.is_header, EXAMPLE_LAYOUTS, encoding, records)
    if not sheet.columns:
        may_be_list = not (wanted.labelled or wanted.names or wanted.template)
        if not may_be_list or not take_as_list(sheet, "input"):
            raise _lacks(sheet, likely_header(sheet), wanted)
        if wanted.answer:
            raise _lacks(sheet, sheet.columns, wanted)
    return sheet


def _columns(sheet: Sheet, wanted: _Wanted, metric: object) -> tuple[list[int], list[int]]:
    """The columns that are sent, and those that may hold the answers, best first.

    The headings suggest both. What the user did not name must also fit its cells.
    """
    guess_inputs = not wanted.names and wanted.template is None
    _inputs.one_question_a_row(sheet)
    if guess_inputs:
        _inputs.pass_over_empty(sheet)
    sent = wanted.inputs(sheet.columns)
    if guess_inputs:
        sent = _inputs.without_references(sheet, sent)
    _inputs.check_no_twins(sheet, sent)

    found = wanted.answers(sheet.columns)
    replies = split_chats(sheet, sent, found)
    if replies is not None and not found:
        found = [replies]
    if wanted.labelled and not found:
        raise _lacks(sheet, sheet.columns, wanted)
    if wanted.answer or len(found) < 2:
        return sent, found

    found = _answers.without_empty(sheet, found)
    objects = _answers.objects_beside_labels(sheet, found) if metric in _FOR_TEXT else []
    found = [i for i in found if i not in objects]
    if votes := _answers.raters_votes(sheet, found):
        found = [i for i in found if i not in votes]
        names = [sheet.columns[i] for i in votes]
        label = sheet.columns[found[0]]
        notice(f"{sheet.path}: took {names} for raters' votes, so only {label!r} is right")
        for i in votes:
            sheet.columns[i] = ""
    if guess_inputs:  # a "target" beside the label is what the question is about
        sent += [i for i in objects if key(sheet.columns[i]) == "target"]
    if objects:
        passed = sheet.columns[objects[0]]
        label = sheet.columns[found[0]]
        notice(f"{sheet.path}: read {label!r}, not the objects under {passed!r}; {_CHOOSES}")
    return sent, found


def _lacks(sheet: Sheet, columns: list[str], wanted: _Wanted) -> ValueError:
    """An error that names only what is missing."""
    flag = "--input-column" if wanted.template is None else "--input-template"
    needs = [f"a column {name!r} ({flag})" for name in wanted.missing(columns)]
    if not needs and not wanted.inputs(columns):
        needs = ["a column 'input' (--input-column names another)"]
    if (wanted.labelled or wanted.answer) and not wanted.answers(columns):
        needs.append(f"a column {wanted.answer or 'answer'!r} (--answer-column names another)")
    what = " and ".join(needs) or "its header in the first rows"
    if sheet.columns:
        return ValueError(f"{sheet.path} needs {what}; found {columns!r:.150}")
    return lacks(sheet, what)


def _options(
    sheet: Sheet, wanted: _Wanted, sent: list[int], found: list[int]
) -> tuple[Options | None, list[int]]:
    """The options that we letter, if there are any, and the columns left for the answers."""
    options = None if sheet.published else find_options(sheet, found if wanted.answer else [])
    if options is None:
        return None, found
    rest = [i for i in found if i not in options.columns]
    has_key = bool(rest) and rest != found and _answers.is_key(sheet.columns[rest[0]])
    if options.doubtful and not has_key:
        # "answer1, answer2" may all be right, and "A, B" may be anything: the answers must tell.
        if not rest or (rest != found and key(sheet.columns[rest[0]]) in _answers.MODEL_WROTE):
            return None, found
        if not names_options(options, _answers.as_written(sheet, rest[:1])):
            return None, found
    shown_by_user = [i for i in options.columns if i in sent]
    if len(options.columns) > 1 and shown_by_user:
        return None, rest
    if shown_by_user == sent or (wanted.template is not None and not shown_by_user):
        return None, rest
    return options, rest


def _read_answers(
    sheet: Sheet, found: list[int], options: Options | None, metric: object
) -> tuple[Options | None, list[Answers]]:
    """The options as they are shown, and what each row accepts."""
    if not found:
        return options, [()] * len(sheet.rows)
    _answers.explain_columns(sheet, found)
    family = _answers.best_family(sheet, found)
    if options:
        unmask(sheet, options, family[0])
    answers = _answers.read_answers(sheet, family, metric)
    are_lists = metric != "json" and _answers.holds_lists(sheet, family)
    if options and any(answers):
        options, answers = as_letters(sheet, options, answers, select_all=are_lists)
    elif are_lists and not sheet.published:
        answers = _answers.as_letter_sets(answers)
    if are_lists and not sheet.published:
        _answers.explain_lists(sheet, family[0], answers)
    return options, answers
