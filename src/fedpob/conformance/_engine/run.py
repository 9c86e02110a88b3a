"""A run to be checked: the settings, and what each agent did in each round."""

from typing import Any, NamedTuple

from fedpob import Array
from fedpob.adapter._protocol import Json


class Turn(NamedTuple):
    """One line of a log."""

    line: int
    t: int  # as logged
    agent: int
    arms: Array  # a row for each thing that could be chosen; FedOne has none
    choice: Any  # a row, a pair of rows, or I × n tokens
    feedback: Any  # None: the agent learned nothing
    forced: bool  # the choice was not the algorithm's
    synced: bool | None
    nu: float | None  # the weight of the bonus, in the algorithms that have one
    state: Json
    noise: Array | None  # FedOne's Gumbel draws


class Tolerance(NamedTuple):
    arithmetic: float  # relative to 1 + the size of a value
    rounding: float = 0.0  # absolute: the last decimal of the inputs, if they look rounded

    def at(self, size: float) -> float:
        return self.arithmetic * (1 + size) + self.rounding


class Run(NamedTuple):
    algorithm: str
    settings: Json  # under the protocol's names
    readings: dict[str, tuple[Any, ...]]  # the values that each may have in this run
    tolerance: Tolerance
    d: int  # the length of an arm
    agents: list[int]  # those that have a line
    pools: dict[int, Array]  # by agent; empty unless every agent keeps its arms throughout
    fields: frozenset[str]  # the names in the lines' state
    rounds: list[list[Turn]]  # each in the order of its agents

    def turns(self) -> list[Turn]:
        return [turn for turns in self.rounds for turn in turns]

    def without(self, *names: str) -> "Run":
        """As if these values of the state, or "synced", had not been logged."""

        def stripped(turn: Turn) -> Turn:
            state = {name: value for name, value in turn.state.items() if name not in names}
            return turn._replace(state=state, synced=None if "synced" in names else turn.synced)

        rounds = [[stripped(turn) for turn in turns] for turns in self.rounds]
        return self._replace(rounds=rounds, fields=self.fields - set(names))


def last_decimal(values: Array, fewest: int) -> float:
    """10⁻ᵏ if the values have just k decimals, for k from `fewest` to 8. Otherwise 0."""
    if not (values.round(8) == values).all():
        return 0.0
    for k in range(8):
        if (values.round(k) == values).all():
            return 10.0**-k if k >= fewest else 0.0
    return 1e-8
