"""What the cases of one part have shown so far, with each mistake listed once."""

from typing import Any, Literal, NotRequired, TypedDict

from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.lines import Line
from fedpob.conformance._lockstep.replies import writable


class Finding(TypedDict):
    """An entry of the report. docs/conformance.md explains the fields."""

    kind: Literal["mismatch", "fault"]
    op: str
    message: str
    part: NotRequired[str]
    case: NotRequired[str]
    round: NotRequired[int | None]
    agent: NotRequired[int | None]
    token: NotRequired[list[int]]
    field: NotRequired[str]
    lines: NotRequired[list[str]]
    inputs: NotRequired[Json]
    expected: NotRequired[Any]
    got: NotRequired[Any]
    code: NotRequired[str]
    hint: NotRequired[str]
    matches: NotRequired[Json | None]
    replay: NotRequired[str]


class Findings:
    def __init__(self, suspects: set[Line], first_only: bool = False) -> None:
        self.suspects = suspects  # for a loop: the lines that its agents and server may get wrong
        self.first_only = first_only  # whether to stop at the first failure
        self.failures: list[Finding] = []
        self.tried: list[str] = []  # cases
        self.passed: list[str] = []
        self.comparisons = 0
        self.reported: set[str] = set()  # the names in the candidate's state
        self.wrong: set[str] = set()  # the values that were wrong at some time
        self.blamed: list[set[Line]] = []
        self.logs: list[list[Json]] = []  # the decisions of each case, as the lines of a log

    def add(self, failure: Finding, lines: set[Line]) -> None:
        """Keep a failure, unless it is an earlier one again or could follow from one."""
        if any(earlier <= lines for earlier in self.blamed):
            return
        if any(_same_place(earlier, failure) for earlier in self.failures):
            return
        self.failures.append(writable(failure))
        if lines and not _at_tie(failure):
            self.blamed.append(lines)


def _at_tie(failure: Finding) -> bool:
    """`>=` for `>` fails there and nowhere else, so it must not stand for later failures."""
    return failure.get("case") == "tie" and failure.get("field") == "sync"


def _same_place(earlier: Finding, later: Finding) -> bool:
    if _at_tie(earlier) != _at_tie(later) or earlier["kind"] != later["kind"]:
        return False
    return earlier["op"] == later["op"] and earlier.get("field") == later.get("field")
