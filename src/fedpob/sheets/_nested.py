"""Reach the records in nested JSON, by the JMESPath of --records."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fedpob.sheets._sheet import Number, Record


class _Decimal(float):
    """A number that a filter can compare, and that remembers how it was written."""

    written: Number


def select(path: Path, doc: Any, expression: str) -> list[tuple[Any, Record]]:
    """What the expression picks, each with the plain fields of the objects around it.

    JMESPath cannot look upwards, and a question needs the passage that it stands under.
    """
    import jmespath

    doc = _with_leaves(doc, _comparable)
    try:
        picked = jmespath.search(expression, doc)
    except (ValueError, TypeError) as error:
        cause = " ".join(str(error).removesuffix("^").split())
        raise ValueError(f"{path}: cannot apply --records: {cause:.200}") from None
    around = dict(_surroundings(doc, {}))
    found = [(item, around.get(id(item), {})) for item in _flattened(picked)]
    return [(_with_leaves(item, _written), _with_leaves(outer, _written)) for item, outer in found]


def paths_to(is_record: Callable[[Record], bool], value: Any, path: str = "") -> Iterator[str]:
    """The expressions that would reach records, judged by the first item of each list."""
    if isinstance(value, list) and value:
        yield from paths_to(is_record, value[0], f"{path}[]")
    elif isinstance(value, dict) and path and is_record(value):
        yield path
    elif isinstance(value, dict) and len(value) > 1 and _all_records(is_record, value):
        yield f"{path}.*" if path else "*"
    elif isinstance(value, dict):
        outer = _plain_fields(value)
        for name, inner in value.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                name = json.dumps(name, ensure_ascii=False)
            step = f"{path}.{name}" if path else name
            yield from paths_to(lambda record: is_record(outer | record), inner, step)


def _all_records(is_record: Callable[[Record], bool], keyed: Record) -> bool:
    return all(isinstance(value, dict) and is_record(value) for value in keyed.values())


def _plain_fields(record: Record) -> Record:
    return {name: value for name, value in record.items() if not isinstance(value, list | dict)}


def _surroundings(value: Any, outer: Record) -> Iterator[tuple[int, Record]]:
    """For the id of each object, the plain fields of the objects around it."""
    if isinstance(value, dict):
        yield id(value), outer
        outer = outer | _plain_fields(value)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _surroundings(item, outer)


def _flattened(picked: Any) -> list[Any]:
    """`a[*].b[*]` gives a list of lists of objects, where `a[].b[]` gives one list."""
    if not isinstance(picked, list):
        return [] if picked is None else [picked]
    items = []
    for item in picked:
        if isinstance(item, list) and all(isinstance(part, list | dict) for part in item):
            items += _flattened(item)
        else:
            items.append(item)
    return items


def _with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_with_leaves(item, change) for item in value]
    if isinstance(value, dict):
        return {name: _with_leaves(item, change) for name, item in value.items()}
    return change(value)


def _comparable(leaf: Any) -> Any:
    if not isinstance(leaf, Number):
        return leaf
    if re.fullmatch(r"-?\d{1,18}", leaf):
        return int(leaf)
    number = _Decimal(leaf)
    number.written = leaf
    return number


def _written(leaf: Any) -> Any:
    if isinstance(leaf, _Decimal):
        return leaf.written
    return Number(leaf) if type(leaf) in (int, float) else leaf
