"""Read a text as phrases, each with the roles that `_base/languages.toml` gives it.

The rules of the metrics speak of roles, such as "not" and "because", and of no language.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from fedpob._base.languages import HANGUL, UNSPACED, phrases
from fedpob.metrics._words import Words, plain, without_apostrophes, word_spans

_ROLES = (
    *("answer", "answer_is", "field", "explanation", "option", "choose", "right", "better"),
    *("wrong", "than", "than_after", "others", "correction", "one_letter_words", "not"),
    *("not_after", "disbelief", "unsure", "idioms", "is", "endings", "fillers", "maybe", "and"),
    *("or", "but", "so", "because", "if", "yes", "no", "subjects"),
)
TURNS = ("but", "so", "because")  # each starts a new thought
_REACH = 3  # words that a negation reaches across, fillers aside
_SIGHT = 80  # phrases that a rule looks ahead or back, which keeps the time linear
_JOINED = re.compile(f"[{UNSPACED}{HANGUL}]")
_QUOTATION_ENDS = re.compile(r'[”」]|\A\S*" ')  # a quoted "not" denies nothing outside
_SYLLABLE = re.compile(f"[{HANGUL}]")


class Pause(IntEnum):
    NONE = 0
    CLAUSE = 1
    SENTENCE = 2
    LINE = 3


class Phrase(NamedTuple):
    text: str  # as it is written
    key: Words
    roles: frozenset[str]
    gap: str  # the spaces and punctuation before it
    pause: Pause  # what that gap ends

    def has(self, *roles: str) -> bool:
        return not self.roles.isdisjoint(roles)

    @property
    def is_unspaced(self) -> bool:
        return bool(_JOINED.match(self.text))


Text = Sequence[Phrase]  # the last phrase is empty, and holds the closing punctuation


class Lexicon:
    """Phrases to look for, with their roles."""

    def __init__(self, roles: dict[Words, frozenset[str]]) -> None:
        self.roles = roles
        self.beginnings = {key[:n] for key in roles for n in range(1, len(key) + 1)}

    def join(self, said: Text) -> list[Phrase]:
        """The text with each longest known run of single words made one phrase."""
        joined = []
        start = 0
        while start < len(said):
            run = said[start : self._end(said, start)]
            key = tuple(word for phrase in run for word in phrase.key)
            text = run[0].text + "".join(phrase.gap + phrase.text for phrase in run[1:])
            roles = run[0].roles or self.roles.get(key, frozenset())
            joined.append(Phrase(text, key, roles, run[0].gap, run[0].pause))
            start += len(run)
        return joined

    def _end(self, said: Text, start: int) -> int:
        end = start + 1
        key: Words = ()
        for i in range(start, len(said) - 1):
            key += said[i].key
            if said[i].roles or key not in self.beginnings:
                break
            if i > start and said[i].pause and not self._spans_pause(key[:-1]):
                break
            if key in self.roles:
                end = i + 1
        return end

    def _spans_pause(self, key: Words) -> bool:
        return False


class Names(Lexicon):
    """A task's labels or answers. An idiom hides a name inside it, as 非常 hides 非."""

    def __init__(self, names: Collection[Words]) -> None:
        idioms = {key: roles for key, roles in _table().roles.items() if "idioms" in roles}
        super().__init__(idioms | {name: roles_of(name) | {"name"} for name in names if name})

    def _spans_pause(self, key: Words) -> bool:
        """A name may hold a comma, but "No, spam" is not the name "no spam"."""
        return "not" not in roles_of(key)


@cache
def _table() -> Lexicon:
    roles: dict[Words, frozenset[str]] = defaultdict(frozenset)
    for role in _ROLES:
        for phrase in phrases(role):
            roles[key_of(phrase)] |= {role}
    return Lexicon(dict(roles))


def key_of(text: str) -> Words:
    return tuple(word for phrase in _single_words(text) for word in phrase.key)


def roles_of(key: Words) -> frozenset[str]:
    return _table().roles.get(key, frozenset())


def read(text: str, names: Names | None = None) -> Text:
    """A text as phrases. Those that are among the `names` have the role "name"."""
    said = _single_words(text)
    return _table().join(names.join(said) if names else said)


def _single_words(text: str) -> list[Phrase]:
    text = without_apostrophes(plain(text))
    said: list[Phrase] = []
    position = 0
    for start, end in _spans(text):
        word = text[start:end].strip()
        gap = text[position:start]
        pause = _pause(gap) if said else Pause.LINE
        said.append(Phrase(word, (word.casefold(),), frozenset(), gap, pause))
        position = end
    return [*said, Phrase("", (), frozenset(), text[position:], Pause.LINE)]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """A Korean word is read by syllables, so that its stem and its endings can be found."""
    for start, end in word_spans(text):
        if _SYLLABLE.match(text, start):
            yield from ((i, i + 1) for i in range(start, end))
        else:
            yield start, end


def _pause(gap: str) -> Pause:
    if gap in ("", " "):
        return Pause.NONE
    if "\n" in gap:
        return Pause.LINE
    if re.search(r"。|[.!?]\S{0,3}\s", gap):
        return Pause.SENTENCE
    if re.search(r"[,;:]\S{0,3}\s|[、—]| - ", gap):
        return Pause.CLAUSE
    return Pause.NONE


def before(said: Text, start: int, until: Pause = Pause.CLAUSE) -> Iterator[Phrase]:
    """The phrases before `start`, nearest first, back to the start of the clause or sentence."""
    for i in range(start, max(0, start - _SIGHT), -1):
        if said[i].pause >= until or _QUOTATION_ENDS.search(said[i].gap):
            return
        yield said[i - 1]


def onward(said: Text, start: int, until: Pause = Pause.CLAUSE) -> Iterator[Phrase]:
    """The phrases from `start` to the end of the clause or sentence that was open before it."""
    for i in range(start, min(start + _SIGHT, len(said))):
        if said[i].pause >= until:
            return
        yield said[i]


def in_thought(run: Iterator[Phrase], *roles: str) -> bool:
    """Whether a phrase of these roles comes before any "but", "so" or "because"."""
    for phrase in run:
        if phrase.has(*roles) and not phrase.has("name"):
            return True
        if phrase.has(*TURNS):
            break
    return False


def is_denied(said: Text, start: int, end: int) -> bool:
    """Whether a negation reaches the phrases from `start` to `end`, from either side."""
    if in_thought(before(said, start, Pause.SENTENCE), "disbelief"):
        return True
    return _denied_before(said, start) or denied_after(said, end)


def _denied_before(said: Text, start: int) -> bool:
    distance = 0.0
    after_is = False
    for i, phrase in enumerate(before(said, start), 1):
        if phrase.has("not") and not phrase.has("name"):
            return not _is_doubled(said, start - i)
        if phrase.has("is"):
            after_is = True
        elif phrase.has("and", *TURNS) or (after_is and _size(phrase)):
            return False  # as in "what does not fly is a dog"
        distance += _size(phrase)
        if distance > _REACH:
            break
    return False


def _is_doubled(said: Text, i: int) -> bool:
    """Whether the negation at `i` is cancelled, as in "not not true"."""
    repeats = takewhile(lambda phrase: phrase.key == said[i].key, before(said, i))
    return len(list(repeats)) % 2 == 1


def denied_after(said: Text, end: int) -> bool:
    """As in Japanese and Korean, or as in "spam it is not", where a negation ends the clause."""
    distance = 0.0
    for i, phrase in enumerate(onward(said, end), end):
        if phrase.has("name", "subjects", *TURNS) or (phrase.has("and") and i > end):
            break
        if phrase.has("not_after") or (phrase.has("not") and said[i + 1].pause):
            return True
        distance += _size(phrase)
        if distance > _REACH:
            break
    return False


def _size(phrase: Phrase) -> float:
    """In words, of which a script without spaces takes about two characters for one."""
    if phrase.has("fillers", "is", "endings", "option"):
        return 0
    return len(phrase.key) / 2 if phrase.is_unspaced else len(phrase.key)


def refuses(sentence: str) -> bool:
    """Whether a sentence ends in doubt. "I am not sure, but it is 5" does not."""
    return in_thought(reversed(read(sentence)), "unsure")
