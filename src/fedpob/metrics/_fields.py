"""The answer in a reply that is a JSON object, as a `response_format` makes it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fedpob._base.languages import phrases

_PIECE = re.compile(r'"(?:[^"\\\n]|\\.)*"?|[][{}]')
_OPENS_AN_OBJECT = re.compile(r'\{\s*"[^"\n]*"\s*:')


def _bare(key: str) -> str:
    """final_answer, finalAnswer and "Final answer" are one key."""
    return re.sub(r"[\W_]", "", key.casefold())


_SURE_KEYS = [_bare(key) for key in phrases("answer") + phrases("field")]
_LIKELY_KEYS = [_bare(key) for key in phrases("result") + phrases("headings.answer_key")]
_OTHER_KEYS = {_bare(key) for key in phrases("explanation") + phrases("question")}


def value_in_json(text: str) -> str | None:
    """The answer of a text that is a JSON object or holds {"answer": …}. None for other texts."""
    if "{" not in text:
        return None
    parts = list(bracketed(text))
    if _OPENS_AN_OBJECT.match(text) and not parts:  # the reply was cut off
        return ""
    for part in reversed(parts):
        try:
            value = json.loads(part, parse_int=str, parse_float=str)
            if isinstance(value, dict) and value and (part == text or _has_answer(value)):
                return _as_text(value)
        except (ValueError, RecursionError):
            continue
    return None


def answer_fields(value: dict[str, Any]) -> list[Any]:
    """The field that is named as the answer, or else all those that do not just explain it."""
    fields = {_bare(key): field for key, field in value.items()}
    for key in _SURE_KEYS + _LIKELY_KEYS:
        if key in fields:
            return [fields[key]]
    return [field for key, field in fields.items() if key not in _OTHER_KEYS]


def _has_answer(value: dict[str, Any]) -> bool:
    return any(_bare(key) in _SURE_KEYS for key in value)


def _as_text(value: Any) -> str:
    if isinstance(value, dict):  # of several fields, any one could be the answer
        return f" {phrases('or')[0]} ".join(filter(None, map(_as_text, answer_fields(value))))
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    if isinstance(value, bool):
        return json.dumps(value)
    return "" if value is None else str(value).strip()


def bracketed(text: str) -> Iterator[str]:
    """The outermost stretches in brackets. What lies inside a broken one is not an answer."""
    position = 0
    while opening := re.compile(r"[{\[]").search(text, position):
        depth = 0
        for piece in _PIECE.finditer(text, opening.start()):
            if piece[0] in ("{", "["):
                depth += 1
            elif piece[0] in ("}", "]"):
                depth -= 1
            if depth == 0:
                break
        if depth:
            return
        position = piece.end()
        yield text[opening.start() : position]
