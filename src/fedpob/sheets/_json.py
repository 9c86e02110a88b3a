"""Read JSON and JSON Lines."""

import json
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fedpob import sheets
from fedpob._base.shell import shell_word
from fedpob.sheets._nested import paths_to, select
from fedpob.sheets._sheet import (
    IsHeader,
    Number,
    Record,
    Row,
    Sheet,
    as_names,
    check_limit,
    gather,
    under_header,
)

Items = list[tuple[str, Any]]  # values, each with its place

_NOT_BLANK = re.compile(r"\S")
_LISTS_OF_RECORDS = ("examples", "prompts", "data", "rows")


class Layouts(NamedTuple):
    """What the caller knows about JSON that is not a plain table."""

    document: Callable[[Any], Any]  # turns a published file into records, or else returns it
    record: Callable[[Record], Record] = dict  # brings a record's nested fields to the top
    inherits: Callable[[str], bool] = bool  # whether a field around a whole record joins it


def as_json(value: Any) -> str:
    """A cell as JSON text."""
    if isinstance(value, Number):
        return str(value)
    if isinstance(value, list):
        return "[" + ", ".join(map(as_json, value)) + "]"
    if isinstance(value, dict):
        fields = (f"{as_json(key)}: {as_json(item)}" for key, item in value.items())
        return "{" + ", ".join(fields) + "}"
    return json.dumps(value, ensure_ascii=False)


def as_table(
    path: Path, items: Items, is_header: IsHeader, layouts: Layouts, records: str | None
) -> Sheet:
    """The table in a file's values, or in what the JMESPath `records` picks from them."""

    def is_record(value: Record) -> bool:
        return is_header(as_names(list(layouts.record(value))))

    try:
        if records is not None:
            picked = _picked(path, items, records, is_record, layouts)
            return _unpacked(path, picked, is_header, layouts._replace(document=lambda doc: doc))
        sheet = _unpacked(path, items, is_header, layouts)
        if not sheet.columns and items:
            _advise(sheet, items[0][1], is_record)
        return sheet
    except RecursionError:
        raise ValueError(f"{path}: the JSON is nested too deeply") from None


def _unpacked(path: Path, items: Items, is_header: IsHeader, layouts: Layouts) -> Sheet:
    """Several values are the rows, and a single one is a document that holds them."""
    published = False
    if len(items) == 1:
        doc = items[0][1]
        known = layouts.document(doc)
        published = known is not doc
        items = _numbered(path, _records(path, known, is_header, layouts))
    sheet = _as_sheet(path, items, is_header, layouts)
    sheet.published = published
    return sheet


def _numbered(path: Path, records: list[Any]) -> Items:
    check_limit(path, len(records), sheets.MAX_ROWS, "rows")
    return [(f"record {n}", record) for n, record in enumerate(records, 1)]


def _picked(
    path: Path, items: Items, expression: str, is_record: Callable[[Record], bool], layouts: Layouts
) -> Items:
    """In JSON Lines the expression is for each line, unless it starts with a list's bracket."""
    docs = [value for _, value in items]
    if expression.startswith("[") and all(isinstance(doc, dict) for doc in docs):
        docs = [docs]
    picked = []
    for doc in docs:
        for item, outer in select(path, doc, expression):
            if isinstance(item, dict) and is_record(item):
                item = {name: outer[name] for name in outer if layouts.inherits(name)} | item
            elif isinstance(item, dict) and is_record(outer | item):
                item = outer | item
            picked.append(item)
    if not picked:
        advice = _advice(items[0][1], is_record) if items else ""
        raise ValueError(f"{path}: --records {shell_word(expression)} finds nothing{advice}")
    return _numbered(path, picked)


def _advice(doc: Any, is_record: Callable[[Record], bool]) -> str:
    flags = [f"--records {shell_word(found)}" for found in islice(paths_to(is_record, doc), 3)]
    return f"; to read the records nested in it, give {' or '.join(flags)}" if flags else ""


def _advise(sheet: Sheet, doc: Any, is_record: Callable[[Record], bool]) -> None:
    sheet.advice = _advice(doc, is_record)
    if sheet.advice and not sheet.keyed and isinstance(doc, dict):
        sheet.keyed = True
        sheet.rows = [Row("keys", list(doc))]
    first = doc[0] if isinstance(doc, list) and doc else doc
    has_objects = isinstance(first, dict) and any(isinstance(v, dict) for v in first.values())
    if has_objects and not sheet.advice:
        example = shell_word("[].{input: a.b, answer: c.d}")
        sheet.advice = f"; --records reaches nested fields, as in {example}"


def json_values(path: Path, text: str) -> Items:
    """JSON is JSON Lines with a single value."""
    values: Items = []
    line = 1
    start = end = 0

    def unique(pairs: list[tuple[str, Any]]) -> Record:
        record: Record = {}
        for key, value in pairs:
            if record.setdefault(key, value) != value:
                raise json.JSONDecodeError(f"the key {key!r:.60} has two values", text, start)
        return record

    decoder = json.JSONDecoder(
        parse_int=Number,
        parse_float=Number,
        parse_constant=Number,
        object_pairs_hook=unique,
        strict=False,
    )
    try:
        while found := _NOT_BLANK.search(text, end):
            line += text.count("\n", start, found.start())
            start = found.start()
            value, end = decoder.raw_decode(text, start)
            values.append((f"line {line}", value))
            check_limit(path, len(values), sheets.MAX_ROWS, "rows")
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError(f"{path}, line {line}: the JSON is nested too deeply") from None
    return values


def _as_sheet(path: Path, items: Items, is_header: IsHeader, layouts: Layouts) -> Sheet:
    if not any(isinstance(value, dict) for _, value in items):
        rows = [Row(place, value if isinstance(value, list) else [value]) for place, value in items]
        rows = gather(path, rows)
        return under_header(path, rows, lambda names: len(names) > 1 and is_header(names))
    for place, value in items:
        if not isinstance(value, dict):
            raise ValueError(f"{path}, {place}: expected an object, not {value!r:.60}")
    records = [(place, layouts.record(value)) for place, value in items]
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    if not is_header(as_names(keys)):
        return Sheet(path, [], [Row("keys", keys)], keyed=True)
    check_limit(path, len(keys) * len(records), sheets.MAX_CELLS, "cells")
    rows = [Row(place, [record.get(key) for key in keys]) for place, record in records]
    return Sheet(path, as_names(keys), rows)


def _records(path: Path, doc: Any, is_header: IsHeader, layouts: Layouts) -> list[Any]:
    """The rows of a JSON document: a list, a list under a key, keyed records, or columns."""

    def is_record(value: Any) -> bool:
        return isinstance(value, dict) and is_header(as_names(list(layouts.record(value))))

    if isinstance(doc, list):
        return doc
    if not isinstance(doc, dict) or layouts.record(doc) != doc:  # one record, of a known layout
        return [doc]
    nested = {key: value for key, value in doc.items() if isinstance(value, list | dict)}
    firsts = [value[0] for value in nested.values() if isinstance(value, list) and value]
    has_objects = any(isinstance(first, dict) for first in firsts)
    if is_record(doc) and not has_objects:
        return _from_columns(path, nested) if is_header(as_names(list(nested))) else [doc]
    if is_record(doc) and path.suffix.lower() != ".json" and not any(map(is_record, firsts)):
        return [doc]  # JSON Lines of one line
    if isinstance(doc.get("columns"), list) and isinstance(doc.get("data"), list):
        return [doc["columns"], *doc["data"]]
    keys = [key for key in _LISTS_OF_RECORDS if key in nested]
    if not keys and len(nested) == 1:
        keys = [key for key in nested if not key.isdigit()]
    if keys:
        return _records(path, nested[keys[0]], is_header, layouts)
    return list(doc.values()) if len(nested) == len(doc) else [doc]


def _from_columns(path: Path, nested: Record) -> list[Record]:
    """Records from whole columns, each a list or an object with a key for each row."""
    columns = {
        name: dict(enumerate(cells)) if isinstance(cells, list) else cells
        for name, cells in nested.items()
    }
    index = dict.fromkeys(i for column in columns.values() for i in column)
    check_limit(path, len(index) * len(columns), sheets.MAX_CELLS, "cells")
    kept = islice(index, sheets.MAX_ROWS + 1)
    return [{name: column.get(i) for name, column in columns.items()} for i in kept]
