"""Reading the fields of a reply. A field of the wrong form is a fault, not a wrong answer."""

import json
import math
from typing import Any

import numpy as np

from fedpob import Array
from fedpob.adapter._protocol import Fault, Json


def need(reply: Json, field: str) -> Any:
    if field not in reply:
        raise Fault(f"the reply has no {field!r}: {reply!r:.200}")
    return reply[field]


def read_list(what: str, value: Any, n: int) -> list[Any]:
    if not isinstance(value, list) or len(value) != n:
        raise Fault(f"{what} must be a list of {n}, not {value!r:.60}")
    return value


def read_row(field: str, value: Any, n: int) -> int:
    if type(value) not in (int, float) or value not in range(n):
        raise Fault(f"a choice must be a row from 0 to {n - 1}, not {value!r:.60}", field)
    return int(value)


def read_numbers(field: str, value: Any, shape: tuple[int, ...]) -> Array:
    """An array that may hold NaN, also as `null`, which is how JavaScript writes it."""
    wanted = f"an array of shape {shape}" if shape else "a number"
    try:
        numbers = np.asarray(value)
        if numbers.dtype == object:
            numbers = np.asarray(
                np.where(np.equal(numbers, np.array(None)), np.nan, numbers).tolist()
            )
        numbers = numbers.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise Fault(f"{field} must be {wanted}, not {value!r:.60}", field) from None
    if numbers.shape != shape:
        raise Fault(f"{field} must be {wanted}, but has shape {numbers.shape}", field)
    return numbers


def writable(value: Any) -> Any:
    """A copy for the report. JSON has no NaN or Infinity, so those become text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: writable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [writable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value
