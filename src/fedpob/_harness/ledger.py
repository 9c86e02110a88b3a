"""Count what a run spends: evaluations, LLM calls, exchanges and bytes."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedpob import ServerLike
from fedpob._harness.contract import build_team
from fedpob._harness.records import Costs
from fedpob._harness.registry import METHODS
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
    floats = method.floats(setup.d) if method.floats else None
    limit = None if method.name in METHODS else _MOST_EXCHANGES
    return team._replace(server=MeteredServer(team.server, ledger, floats, limit))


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
    floats: int | None = None  # in one upload plus one broadcast; None: measure the messages
    limit: int | None = None  # the most exchanges with no evaluation between them
    _evaluations: int = 0
    _streak: int = 0

    def aggregate(self, uploads: Sequence[Any]) -> Any:
        self._check_progress()
        message = self.server.aggregate(uploads)
        self.ledger.communication_rounds += 1
        stated = getattr(message, "floats", self.floats)  # a broadcast may state its own size
        for upload in uploads:  # each party that uploads also receives the broadcast
            floats = stated or _numbers_in(upload) + _numbers_in(message)
            self.ledger.bytes += 8 * int(floats)
        return message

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


def _numbers_in(message: Any) -> int:
    """The size of a message of any form, with every array dense."""
    if message is None:
        return 0
    if hasattr(message, "__array__"):
        return int(np.asarray(message).size)
    if hasattr(message, "shape"):  # a sparse matrix
        return int(np.prod(message.shape))
    if dataclasses.is_dataclass(message):
        message = [getattr(message, part.name) for part in dataclasses.fields(message)]
    elif isinstance(message, Mapping):
        message = list(message.values())
    elif not isinstance(message, list | tuple | set) and hasattr(message, "__dict__"):
        message = list(vars(message).values())
    if isinstance(message, list | tuple | set):
        return sum(_numbers_in(part) for part in message)
    return 1
