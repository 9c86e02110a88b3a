"""Requests that get no answer: those that the provider refuses, and those with empty replies."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import TypedDict

from fedpob.llm import Question
from fedpob.store import Reply

# A run may begin with one bad input, or one bad prompt. It stops early only on evidence of more.
_INPUTS = 10
_PROMPTS = 3
_LISTED = 20  # rows in the notice
_log = logging.getLogger("fedpob")


class RefusedRow(TypedDict):
    place: str
    requests: int
    reason: str  # the first that was given


class Silence:
    """Tells a prompt that draws empty replies, and so loses, from a model that gives no others."""

    def __init__(self) -> None:
        self._prompts: set[str] = set()
        self._surplus = Counter[str]()  # of a prompt's empty replies over its others
        self._mute: set[str] = set()

    def expect(self, prompts: Iterable[str]) -> None:
        self._prompts.update(prompts)

    def add(self, prompt: str, reply: Reply) -> None:
        self._surplus[prompt] += -1 if reply.text or reply.refusal else 1
        if self._surplus[prompt] > 0:
            self._mute.add(prompt)
        else:
            self._mute.discard(prompt)

    def may_be_the_prompts_fault(self) -> bool:
        return len(self._mute) < min(_PROMPTS, len(self._prompts))


class Refusals:
    """Counts them, lists them by row, and stops the run if they are most of its requests."""

    def __init__(self) -> None:
        self.met: set[int] = set()
        self.count = 0
        self.rows: dict[str, RefusedRow] = {}
        self.prompts: set[str] = set()

    def add(self, prompt: str, question: Question, reply: Reply) -> None:
        if hash(question) in self.met:
            return
        self.met.add(hash(question))
        if not reply.refusal:
            return
        self.count += 1
        self.prompts.add(prompt)
        new = RefusedRow(place=question.place, requests=0, reason=reply.refusal)
        self.rows.setdefault(question.place, new)["requests"] += 1

    def check_early(self) -> None:
        if len(self.rows) >= _INPUTS and len(self.prompts) >= _PROMPTS:
            self.check()

    def check(self) -> None:
        if self.count > len(self.met) / 2:
            first = self.by_row()[0]
            raise RuntimeError(
                f"{self.count} of {len(self.met)} requests were refused, so the scores would mean"
                f" little; for {first['place']}: {first['reason']} (refusals are stored: once the"
                " cause is mended, --retry-empty asks again)"
            )

    def by_row(self) -> list[RefusedRow]:
        """In the order of the rows, whatever the order in which the replies came."""
        return [self.rows[place] for place in sorted(self.rows, key=lambda p: (len(p), p))]

    def announce(self) -> None:
        if not self.count:
            return
        rows = self.by_row()
        asked = len(self.met)
        _log.warning("%d of %d requests were refused, and count as wrong", self.count, asked)
        for row in rows[:_LISTED]:
            _log.warning("%(place)s was refused %(requests)d time(s): %(reason)s", row)
        if len(rows) > _LISTED:
            _log.warning("also refused: %s", "; ".join(row["place"] for row in rows[_LISTED:]))
