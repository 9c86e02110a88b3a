"""The search over the ways in which an algorithm may be read."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from fedpob.adapter._protocol import Json

Options = Mapping[str, Sequence[Any]]  # the values that each reading may have, the default first


def every_reading(options: Options) -> list[Json]:
    """Every combination, the defaults first."""
    return [dict(zip(options, values, strict=True)) for values in product(*options.values())]


def changes_from(declared: Options, readings: Json) -> Json:
    """Those of the readings that the declaration does not allow."""
    return {name: value for name, value in readings.items() if value not in declared[name]}
