"""Replies in which no answer could be read. They score 0, though they may have been right."""

from collections.abc import Sequence
from statistics import fmean
from typing import TypedDict

from fedpob.live._scoring import Outcome

DOUBT = (
    "the unread replies could change the winner: "
    "state the answer's format with --extract REGEX or --request-json"
)


class Unread(TypedDict):
    replies: int
    of: int  # all replies
    decisive: bool  # whether they could change the winner


def count_unread(outcomes: Sequence[Outcome], deciding: Sequence[Outcome], winner: str) -> Unread:
    """`deciding` are those of the outcomes that chose the winner."""
    return {
        "replies": sum(outcome.unread for outcome in outcomes),
        "of": len(outcomes),
        "decisive": _could_lose(winner, deciding),
    }


def _could_lose(winner: str, outcomes: Sequence[Outcome]) -> bool:
    """Whether a rival would have a higher mean than the winner if its unread replies were right."""
    by_prompt: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        by_prompt.setdefault(outcome.prompt, []).append(outcome)
    if winner not in by_prompt:
        return False
    to_beat = fmean(outcome.score for outcome in by_prompt.pop(winner))
    for rival in by_prompt.values():
        at_best = fmean(1.0 if outcome.unread else outcome.score for outcome in rival)
        if at_best > to_beat + 1e-9 and any(outcome.unread for outcome in rival):
            return True
    return False
