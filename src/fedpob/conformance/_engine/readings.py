"""The search over the ways in which an algorithm may be read."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from fedpob.adapter._protocol import Json

Options = Mapping[str, Sequence[Any]]  # the values that each reading may have, the default first


def every_reading(options: Options) -> list[Json]:
    """Every combination, the defaults first."""
    return [dict(zip(options, values, strict=True)) for values in product(*options.values())]


def one_change(readings: Json, options: Options) -> Iterator[Json]:
    """The combinations that differ from this one in a single reading."""
    for name, values in options.items():
        for value in values:
            if value != readings[name]:
                yield readings | {name: value}


def changes_from(declared: Options, readings: Json) -> Json:
    """Those of the readings that the declaration does not allow."""
    return {
        name: value
        for name, value in readings.items()
        if name in declared and value not in declared[name]
    }


def other_readings(declared: Options, options: Options) -> list[tuple[Json, Json]]:
    """The combinations that the declaration rules out, each with its changes. Fewest first."""
    pairs = [(each, changes_from(declared, each)) for each in every_reading(options)]
    return sorted((pair for pair in pairs if pair[1]), key=lambda pair: len(pair[1]))
