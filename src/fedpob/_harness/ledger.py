"""Count what a run spends: evaluations, LLM calls, exchanges and bytes."""

import dataclasses
import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from fedpob import ServerLike
from fedpob._harness.contract import build_team
from fedpob._harness.records import Costs
from fedpob._harness.registry import is_built_in
from fedpob.fast import Gram
from fedpob.methods import Method, Setup, Team

_MOST_EXCHANGES = 1000  # in one round of a user's method; more is taken for an endless loop


@dataclass
class Ledger:
    """The one place that counts what a run spends, in total over its agents."""

    evaluations: int = 0  # prompts sent for scoring; a duel is two
    distinct: set[tuple[int, int | str]] = field(default_factory=set)  # (agent, prompt)
    writing_calls: int = 0  # LLM calls that write prompts
    communication_rounds: int = 0
    bytes: int = 0

    def charge(self, agent: int, query: Any) -> None:
        prompts = query if isinstance(query, tuple | list) else [query]
        for prompt in prompts:
            self.evaluations += 1
            self.distinct.add((agent, prompt))

    def totals(self, calls_per_evaluation: int | None) -> Costs:
        """An agent's repeat of a prompt is cached, so only distinct evaluations cost calls."""
        llm_calls = None
        if calls_per_evaluation is not None:
            llm_calls = len(self.distinct) * calls_per_evaluation + self.writing_calls
        return {
            "evaluations": self.evaluations,
            "distinct_evaluations": len(self.distinct),
            "llm_calls": llm_calls,
            "writing_calls": self.writing_calls,
            "communication_rounds": self.communication_rounds,
            "bytes": self.bytes,
        }


def metered_team(method: Method, setup: Setup, settings: Mapping[str, Any], ledger: Ledger) -> Team:
    """Build a named method's team, with its writing and its exchanges charged to the ledger."""
    write = _MeteredWriter(setup.write, ledger, method.name)
    team = build_team(method, dataclasses.replace(setup, write=write), settings)
    if team.server is None:
        return team
    limit = None if is_built_in(method) else _MOST_EXCHANGES
    return team._replace(server=MeteredServer(team.server, ledger, method, setup, limit))


@dataclass
class _MeteredWriter:
    """`Setup.write`, charged to a ledger."""

    write: Callable[[str], str] | None
    ledger: Ledger
    method: str

    def __call__(self, request: str) -> str:
        if self.write is None:
            raise ValueError(f"{self.method} writes new prompts, so it needs a live LLM")
        self.ledger.writing_calls += 1
        return self.write(request)


@dataclass
class MeteredServer:
    """A server whose exchanges are charged to a ledger."""

    server: ServerLike
    ledger: Ledger
    method: Method
    setup: Setup
    limit: int | None = None  # the most exchanges with no evaluation between them
    _evaluations: int = 0
    _streak: int = 0

    def aggregate(self, uploads: Sequence[Any]) -> Any:
        self._check_progress()
        message = self.server.aggregate(uploads)
        self.ledger.communication_rounds += 1
        self.ledger.bytes += self._traffic(uploads, message)
        return message

    def _traffic(self, uploads: Sequence[Any], message: Any) -> int:
        """Each upload, and the broadcast to every agent, also to those that sat the round out."""
        idle = len(self.setup.arms) - len(uploads)
        both_ways = sum(self._both_ways(upload, message) for upload in uploads)
        return both_ways + idle * self._at_full_size(message)

    def _both_ways(self, upload: Any, message: Any) -> int:
        if stated := getattr(message, "floats", None):  # a broadcast may state the size of both
            return 8 * int(stated)
        floats = self.method.floats  # its formula holds at d, if it holds for what was just sent
        if floats and 8 * floats(self._width()) == _bytes_in([upload, message], {}):
            return 8 * int(floats(self.setup.d))
        if floats and self._width() != self.setup.d and not is_built_in(self.method):
            _warn_of_the_span(self.method.name)
        return self._at_full_size([upload, message])

    def _at_full_size(self, message: Any) -> int:
        """In the span of the embeddings, an axis of the span's length stands for one of d."""
        return _bytes_in(message, {self._width(): self.setup.d} if self.method.floats else {})

    def _width(self) -> int:
        return len(self.setup.arms[0][0])

    def _check_progress(self) -> None:
        if self.ledger.evaluations != self._evaluations:
            self._evaluations = self.ledger.evaluations
            self._streak = 0
        self._streak += 1
        if self.limit is not None and self._streak > self.limit:
            cause = "wants_sync() must turn false after download()"
            raise ValueError(
                f"the agents asked for over {self.limit} exchanges in a round: {cause}"
            )


@cache  # once for each method
def _warn_of_the_span(name: str) -> None:
    logging.getLogger("fedpob").warning(
        "%s runs in the span of the embeddings, but changes the size of the messages. If it packs, "
        "rounds or drops coordinates, its results and bytes hold only if you give its Method "
        "isometric=lambda settings: False",
        name,
    )


def _bytes_in(message: Any, axes: Mapping[int, int]) -> int:
    """The size of a message of any form. An array's axis of length n counts as `axes.get(n, n)`."""
    if message is None:
        return 0
    if isinstance(message, Gram):  # it stands for the paper's dense matrix, which is slow to make
        return 8 * axes.get(message.d, message.d) ** 2
    if isinstance(message, str):
        message = message.encode()
    if isinstance(message, bytes | bytearray):
        return len(message)
    if issparse(message):
        rows = csr_array(message)  # type: ignore[call-overload]
        return int(rows.data.nbytes + rows.indices.nbytes + rows.indptr.nbytes)
    if hasattr(message, "__array__"):
        array = np.asarray(message)
        if array.dtype != object:
            return array.itemsize * math.prod(axes.get(n, n) for n in array.shape)
        message = list(array.flat)
    elif dataclasses.is_dataclass(message):
        message = [getattr(message, part.name) for part in dataclasses.fields(message)]
    elif isinstance(message, Mapping):  # a name costs nothing, but a row's number does
        message = [*message.values(), *(key for key in message if not isinstance(key, str))]
    elif not isinstance(message, Collection) and hasattr(message, "__dict__"):
        message = vars(message).values()
    if isinstance(message, Collection):
        return sum(_bytes_in(part, axes) for part in message)
    return 8  # a Python number
