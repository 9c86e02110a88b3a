"""Which of a task's labels a reply names."""

import re
from functools import lru_cache

from fedpob.metrics._replies import find_answer, own_turn
from fedpob.metrics._words import (
    Words,
    mentions,
    plain,
    refuses,
    sentences,
    without_no_idea,
    words,
)

_FIELD_NAME = re.compile(r"^[^:\n]{1,30}:")  # as in "Sentiment: positive"
_REASON = re.compile(r"\b(?:because|since)\b")


class _Labels:
    def __init__(self, labels: frozenset[str]) -> None:
        self.spelling = {words(label): label for label in sorted(labels) if words(label)}
        self.longest = max(map(len, self.spelling), default=0)

    def alone_in(self, line: str) -> Words | None:
        """The label that is all of a line, or all of it after a field's name."""
        for text in (line, _FIELD_NAME.sub("", line)):
            if words(text) in self.spelling and not line.endswith("?"):
                return words(text)
        return None

    def named_in(self, text: str) -> set[Words]:
        if ("no",) in self.spelling:
            text = without_no_idea(text)
        named = set()
        for name, denied in mentions(text, self.spelling, self.longest):
            if denied:  # "it isn't spam" names "not spam", if that is a label
                named |= {(no, *name) for no in ("not", "non", "no")} & self.spelling.keys()
            else:
                named.add(name)
        return named


_prepared = lru_cache(maxsize=16)(_Labels)


def labels_in(reply: str, labels: frozenset[str]) -> list[str]:
    """The labels that a reply gives as its answer. What only explains an answer does not count."""
    known = _prepared(labels)
    text, marked = find_answer(reply)
    named = _named(plain(own_turn(text)), marked, known)
    return sorted(known.spelling[name] for name in named)


def _named(text: str, marked: bool, known: _Labels) -> set[Words]:
    if whole := known.alone_in(text):
        return {whole}
    parts = sentences(text)
    if alone := {name for part in parts if (name := known.alone_in(part))}:
        return alone
    parts = [part for part in parts if not refuses(part)]
    if parts:
        claim, *reasons = _REASON.split(parts[0])
        if (marked or reasons) and (first := known.named_in(claim)):
            return first
    return known.named_in("\n".join(parts))
