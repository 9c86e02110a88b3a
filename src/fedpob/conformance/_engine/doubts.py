"""Which lines may have spoiled a value.

A value's *doubts* are the step that made it, and the doubts of the values it was made from. A
value that has been seen has none left to pass on. A wrong value is blamed on its doubts.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from fedpob.conformance._engine.lines import Line

Key = tuple[Hashable, str]  # who holds a value, and its name


class Step(NamedTuple):
    line: Line
    value: str  # one line may make two values, and get only one of them wrong


@dataclass(slots=True)
class _Origin:
    doubts: frozenset[Step]
    sources: list["_Origin"] = field(default_factory=list)


class Doubts:
    def __init__(self) -> None:
        self.origins: dict[Key, _Origin] = {}

    def made(self, key: Key, lines: Iterable[Line], sources: Iterable[Key] = ()) -> None:
        """These lines have made the value anew, from these sources."""
        origins = [self.origins[source] for source in sources if self.of(source)]
        steps = frozenset(Step(line, key[1]) for line in lines)
        self.origins[key] = _Origin(steps.union(*(each.doubts for each in origins)), origins)

    def of(self, key: Key) -> frozenset[Step]:
        if key not in self.origins:
            return frozenset()
        return self.origins[key].doubts

    def lines(self, key: Key) -> set[Line]:
        return {step.line for step in self.of(key)}

    def seen(self, key: Key) -> None:
        """The value is known from here on, whether it is right or wrong."""
        self.made(key, ())

    def confirmed(self, key: Key) -> None:
        """The value is right, which it would not be if it had been made from a wrong one."""
        waiting = [self.origins[key]] if key in self.origins else []
        while waiting:
            origin = waiting.pop()
            waiting += origin.sources
            origin.doubts = frozenset()
            origin.sources = []
