"""Build each example's input from its columns."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from fedpob import sheets
from fedpob._base.shell import shell_word
from fedpob.sheets._sheet import Row, Sheet, check_limit, is_filled, notice
from fedpob.tasks._cells import whole_text
from fedpob.tasks._chats import CHATS
from fedpob.tasks._columns import INPUTS, find, is_empty, is_index, key, only, usual
from fedpob.tasks._options import Options, lettered

_INSTRUCTIONS = usual("instruction")
_CONTEXTS = usual("context")
_LAST_RESORTS = (*CHATS, *usual("other_input"))
_NUMBERED = re.compile(rf"(?:{'|'.join(INPUTS)})[12ab]")  # sentence1 and sentence2
_FIELD = re.compile(r"\{\{ ?([^{}\"\n]+?) ?\}\}|\{([^{}\"'\s][^{}\"\n]*)\}|\{\{|\}\}")
_LETTER = re.compile(r"[A-Za-z]|[^\0-\x7f]")
_NO_TEXT = re.compile(
    r"[-\d.]+e[-+]?\d+|\d{4}-\d\d-\d\d\S*( \S+)?|https?://\S+|(?i:true|false|nan|none|null)"
)


def usual_inputs(columns: list[str]) -> list[int]:
    """The columns that make up an input, in order: instruction, context, question."""
    numbered = [i for i, name in enumerate(columns) if _NUMBERED.fullmatch(key(name))]
    main = find(columns, None, INPUTS)[:1]
    if not main and len(numbered) > 1:
        main = numbered
    main = main or find(columns, None, _LAST_RESORTS)[:1]
    contexts = sorted(find(columns, None, _CONTEXTS))
    return find(columns, None, _INSTRUCTIONS)[:1] + contexts + main


def pass_over_empty(sheet: Sheet) -> None:
    """A column of inputs that is empty gives way to the next, unless an instruction stands in."""
    if find(sheet.columns, None, _INSTRUCTIONS):
        return
    found = find(sheet.columns, None, INPUTS)
    if not all(is_empty(sheet, i) for i in found):
        for i in takewhile(lambda i: is_empty(sheet, i), found):
            sheet.columns[i] = ""


def one_question_a_row(sheet: Sheet) -> None:
    """A passage may come with a list of questions, and with lists of their options and answers."""
    found = [i for i, name in enumerate(sheet.columns) if key(name) == "questions"]
    if not found or not all(isinstance(cell, list) for cell in sheet.column(found[0])):
        return
    shared = find(sheet.columns, None, _CONTEXTS)
    rows = []
    for row in sheet.rows:
        count = len(row.cells[found[0]])
        lists = [i for i, cell in enumerate(row.cells) if isinstance(cell, list)]
        lists = [i for i in lists if i not in shared]
        if len(lists) < 2 or any(len(row.cells[i]) != count for i in lists):
            return
        for n in range(count):
            cells = [cell[n] if i in lists else cell for i, cell in enumerate(row.cells)]
            rows.append(Row(f"{row.place}, question {n + 1}", cells))
        check_limit(sheet.path, len(rows), sheets.MAX_ROWS, "rows")
    sheet.rows = rows


def without_references(sheet: Sheet, columns: list[int]) -> list[int]:
    """A column such as "paragraph" may hold a number, or text that the last one repeats."""

    def adds_text(i: int) -> bool:
        pairs = zip(sheet.column(i), sheet.column(columns[-1]), strict=True)
        is_repeated = all(f"{part}" in f"{whole}" for part, whole in pairs if is_filled(part))
        return _holds_text(sheet.column(i)) and not is_repeated

    contexts = find(sheet.columns, None, _CONTEXTS)
    return [i for i in columns if i == columns[-1] or i not in contexts or adds_text(i)]


def fields_of(template: str) -> list[str]:
    """The names that must be columns. {{name}} is a column if there is one, and else a brace."""
    return [field[2] for field in _FIELD.finditer(template) if field[2]]


def template_columns(columns: list[str], template: str) -> list[int]:
    names = [field[1] or field[2] for field in _FIELD.finditer(template)]
    return [i for name in names if name for i in find(columns, name)[:1]]


def check_no_twins(sheet: Sheet, columns: list[int]) -> None:
    for i in columns:
        twins = [j for j, name in enumerate(sheet.columns) if name == sheet.columns[i]]
        only(sheet, twins)


def joined(sheet: Sheet, columns: list[int], options: Options | None, named: bool) -> list[str]:
    """The filled cells in order, perhaps each after its column's name, and then the options."""
    keys = [key(sheet.columns[i]) for i in columns]
    is_pair = "hypothesis" in keys or sum(bool(_NUMBERED.fullmatch(k)) for k in keys) > 1
    needs_last = not named and keys[0].removesuffix("s") not in _INSTRUCTIONS  # the question
    named = len(columns) > 1 and (named or is_pair)
    inputs = []
    for n, row in enumerate(sheet.rows):
        texts = {i: _text(sheet, row, i) for i in columns}
        if needs_last and not texts[columns[-1]]:
            text = ""
        elif named:
            text = "\n".join(f"{sheet.columns[i]}: {texts[i]}" for i in columns if texts[i])
        else:
            text = "\n\n".join(filter(None, texts.values()))
        if text and options:
            text = f"{text}\n{lettered(options.rows[n])}".rstrip()
        inputs.append(text)
    return inputs


def filled(sheet: Sheet, template: str, options: Options | None) -> list[str]:
    """The template with each row's cells in it. A row whose fields are all blank gives nothing."""
    template = template.replace("\\n", "\n").replace("\\t", "\t")
    fields = list(_FIELD.finditer(template))
    has_escapes = any(field[0] == "{{" for field in fields)
    column_of = {field[0]: template_columns(sheet.columns, field[0]) for field in fields}
    used = {found[0] for found in column_of.values() if found}

    def fill(texts: dict[int, str]) -> str:
        def value(field: re.Match[str]) -> str:
            if column_of[field[0]]:
                return texts[column_of[field[0]][0]]
            if field[1]:
                return field[0][1:-1]
            return field[0][0] if has_escapes else field[0]

        return _FIELD.sub(value, template).strip() if any(texts.values()) else ""

    inputs = []
    for n, row in enumerate(sheet.rows):
        texts = {i: _text(sheet, row, i) for i in used}
        if options:
            texts[options.columns[0]] = lettered(options.rows[n])
        inputs.append(fill(texts))
    return inputs


def _text(sheet: Sheet, row: Row, column: int) -> str:
    cell = row.cells[column]
    is_context = key(sheet.columns[column]).removesuffix("s") in _CONTEXTS
    if is_context and isinstance(cell, list):  # passages
        return "\n\n".join(whole_text(sheet, row, passage) for passage in cell)
    return whole_text(sheet, row, cell)


def notice_unused(sheet: Sheet, sent: list[int], used: Sequence[int], templated: bool) -> None:
    """One notice for all the columns of text that are neither input nor answer."""
    unused = [
        i
        for i, name in enumerate(sheet.columns)
        if name and i not in used and not is_index(name) and _holds_text(sheet.column(i))
    ]
    if not unused or sheet.published:
        return
    first = sheet.columns[unused[0]]
    if templated:
        remedy = f"add {{{first}}} to --input-template"
    else:
        names = [sheet.columns[i] for i in sorted([*sent, unused[0]])]
        remedy = "give " + " ".join(f"--input-column {shell_word(name)}" for name in names)
    listed = ", ".join(repr(sheet.columns[i]) for i in unused)
    notice(f"{sheet.path}: the model does not see {listed:.200}; to send {first!r}, {remedy}")


def _holds_text(cells: list[Any]) -> bool:
    texts = [str(cell) for cell in cells if is_filled(cell) and not isinstance(cell, ValueError)]
    texts = texts[:100]
    wordy = [text for text in texts if _LETTER.search(text) and not _NO_TEXT.fullmatch(text)]
    return 2 * len(wordy) > len(texts)
