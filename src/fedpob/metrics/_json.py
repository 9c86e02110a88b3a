"""The JSON value that a reply gives as its answer."""

import json
import re
from decimal import Decimal
from typing import Any, NamedTuple

from fedpob.metrics._fields import answer_fields, bracketed
from fedpob.metrics._replies import fenced_blocks, find_answer, strip_thinking, unwrap

_FOOTNOTE = re.compile(r"\[\d\]")


class _Number(NamedTuple):
    """Unlike Python's own numbers, it does not equal true or false."""

    value: Decimal


def json_in(reply: str) -> str:
    """The reply if it is JSON, or else its last JSON object or list. Fenced ones come first."""
    if whole := whole_json(reply):
        return whole
    text = unwrap(reply).text
    for block in [*reversed(fenced_blocks(text)), text]:
        values = [part for part in bracketed(block) if is_json(part)]
        values = [value for value in values if not _FOOTNOTE.fullmatch(value)] or values
        if values:
            return values[-1]
    labelled = find_answer(reply).text
    return labelled if is_json(labelled) else ""


def whole_json(text: str) -> str:
    """The text without its wrappers if that is JSON, and else nothing."""
    for whole in (text.strip(), strip_thinking(text), unwrap(text).text):
        if is_json(whole):
            return whole
    return ""


def is_json(text: str) -> bool:
    try:
        _parse(text)
    except (ValueError, ArithmeticError, RecursionError):
        return False
    return True


def same_json(first: str, second: str) -> bool:
    return is_json(first) and is_json(second) and bool(_parse(first) == _parse(second))


def holds_json(reply: str, answer: str) -> bool:
    """Whether a reply's JSON is the answer, or is {"answer": …} around one that is no object."""
    said = json_in(reply)
    if same_json(said, answer):
        return True
    value = _parse(said) if said else None
    wanted = _parse(answer)
    return (
        isinstance(value, dict)
        and not isinstance(wanted, dict)
        and answer_fields(value) == [wanted]
    )


def _parse(text: str) -> Any:
    return json.loads(
        text,
        parse_int=_number,
        parse_float=_number,
        parse_constant=_number,
        object_pairs_hook=_object,
    )


def _number(text: str) -> _Number:
    if not Decimal(text).is_finite():
        raise ValueError(f"{text} is not JSON")
    return _Number(Decimal(text))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key has two values")
    return dict(pairs)
