"""Which of a task's labels a reply names, and whether it affirms an answer."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from fedpob._base.languages import HANGUL, LANGUAGES, pattern, phrases
from fedpob.metrics._phrases import (
    TURNS,
    Names,
    Pause,
    Text,
    before,
    in_thought,
    is_denied,
    key_of,
    onward,
    read,
    refuses,
    roles_of,
)
from fedpob.metrics._replies import find_answer, own_turn, unwrap
from fedpob.metrics._words import Words, plain, sentences

_FIELD_NAME = re.compile(r"^[^:\n]{1,30}:")  # as in "Sentiment: positive"
_REASON = re.compile(pattern("because"))
_KOREAN = re.compile(f"[{HANGUL}]{{2}}")


class _Labels:
    def __init__(self, labels: frozenset[str]) -> None:
        self.spelling = {key_of(label): label for label in sorted(labels) if key_of(label)}
        self.names = Names(self.spelling)
        self.denials = {}  # "it isn't spam" names "not spam", if that is a label
        for key in self.spelling:
            for n in (1, 2):
                if "not" in roles_of(key[:n]):
                    self.denials[key[n:]] = key
                if roles_of(key[-n:]) & {"not", "not_after"}:
                    self.denials[key[:-n]] = key

    def alone_in(self, line: str) -> Words | None:
        """The label that is all of a line, or all of it after a field's name."""
        for text in (line, _FIELD_NAME.sub("", line)):
            if key_of(text) in self.spelling and not line.endswith("?"):
                return key_of(text)
        return None

    def named_in(self, text: str) -> set[Words]:
        named = set()
        for name, denied in mentions(text, self.names):
            if not denied:
                named.add(name)
            elif name in self.denials:
                named.add(self.denials[name])
        return named

    def in_other_words(self, text: str) -> set[Words]:
        """The label yes or no, if the text opens with another word for it: 是的 is 是."""
        opening = key_of(re.split(r"[,.!。、\n]", text)[0])
        for synonyms in _yes_and_no():
            if opening in synonyms and (named := synonyms & self.spelling.keys()):
                return set() if refuses(text) else named
        return set()


_prepared = lru_cache(maxsize=64)(_Labels)


@cache
def _yes_and_no() -> list[set[Words]]:
    kinds = [(kind, language) for language in LANGUAGES for kind in ("yes", "no")]
    return [set(map(key_of, phrases(kind, language))) for kind, language in kinds]


def labels_in(reply: str, labels: frozenset[str]) -> list[str]:
    """The labels that a reply gives as its answer. What only explains an answer does not count."""
    known = _prepared(labels)
    text, marked = find_answer(reply)
    named = _named(plain(own_turn(text)), marked, known)
    if not named and text in ("true", "false"):  # in {"spam": true}, the key is the label
        named = known.named_in(unwrap(reply).text)
    return sorted(known.spelling[name] for name in named)


def _named(text: str, marked: bool, known: _Labels) -> set[Words]:
    if whole := known.alone_in(text):
        return {whole}
    parts = sentences(text)
    if alone := {name for part in parts if (name := known.alone_in(part))}:
        return alone
    if parts:
        claim, *reasons = _REASON.split(parts[0])
        if (marked or reasons) and (first := known.named_in(claim)):
            return first
    return known.named_in("\n".join(parts)) or known.in_other_words(text)


def affirms(text: str, answer: str) -> bool:
    """Whether the text has the answer's words side by side, and does not deny them there."""
    names = _prepared(frozenset([answer])).names
    return any(not denied for _, denied in mentions(text, names))


def hedges(text: str, answer: str) -> bool:
    """Whether the text has the answer beside an "or"."""
    said = read(text, _prepared(frozenset([answer])).names)
    places = [i for i, phrase in enumerate(said) if phrase.has("name")]
    return any(said[i - 1].has("or") or said[i + 1].has("or") for i in places)


def opposites(answer: str) -> frozenset[str]:
    """The answer and its opposite, if it is a verdict such as "yes" or "valid"."""
    for language in LANGUAGES:
        for pair in language.get("opposites", []):
            if answer.casefold().strip(" .") in pair:
                return frozenset(pair)
    return frozenset()


def verdicts(sentence: str, pair: frozenset[str]) -> set[str]:
    """Which of two opposites a sentence asserts. "Not valid" asserts "invalid"."""
    known = _prepared(pair)
    asserted: set[str] = set()
    for name, denied in mentions(sentence, known.names):
        verdict = {known.spelling[name]}
        asserted |= pair - verdict if denied else verdict
    return asserted or {known.spelling[name] for name in known.in_other_words(sentence)}


def mentions(text: str, names: Names) -> Iterator[tuple[Words, bool]]:
    """Each name in the text, and whether it is denied there. A longer name hides shorter ones."""
    said = read(text, names)
    for i, phrase in enumerate(said):
        if phrase.has("name") and _stands_alone(said, i) and not _is_in_doubt(said, i):
            yield phrase.key, is_denied(said, i, i + 1) or _is_answered_no(said, i)


def _stands_alone(said: Text, i: int) -> bool:
    """Whether a name is meant as one, and is not just a part of something else."""
    previous, name, following = said[i - 1], said[i], said[i + 1]
    if {previous.text, following.text} & {"*", "/", "^"}:  # the 2 of 1/2
        return False
    if not name.gap and _KOREAN.match(previous.text[-1:] + name.text[0]):
        return False
    if not following.gap and _KOREAN.match(name.text[-1] + following.text):
        return _is_ending(following.key + said[min(i + 2, len(said) - 1)].key)
    if name.has("yes", "no"):
        return _is_yes_or_no(said, i)
    if name.has("one_letter_words"):  # the article "a" is not the grade A
        goes_on = following.has("is", "because", "or", "and") or following.is_unspaced
        return bool(following.pause) or goes_on or previous.has("option", "answer", "answer_is")
    return True


def _is_ending(syllables: Words) -> bool:
    return any("endings" in roles_of(syllables[:n]) for n in (1, 2, 3))


def _is_yes_or_no(said: Text, i: int) -> bool:
    """These words have other uses: the "no" of "no idea", or the 是 that means "is"."""
    word, following = said[i], said[i + 1]
    ends = bool(following.pause) or following.has("or", "and", *TURNS)
    if word.is_unspaced:
        ends = ends or all(phrase.has("fillers") for phrase in onward(said, i + 1))
        return ends and (bool(word.gap) or not word.has("is", "not") or i == 0)
    if word.has("not"):
        return ends or following.has("subjects")
    return ends or bool(word.pause) or not word.has("fillers")


def _is_in_doubt(said: Text, i: int) -> bool:
    earlier = before(said, i, Pause.SENTENCE)
    later = onward(said, i + 1, Pause.SENTENCE)
    return in_thought(earlier, "unsure") or in_thought(later, "unsure")


def _is_answered_no(said: Text, i: int) -> bool:
    """As in "Spam: no"."""
    answer = said[i + 1]
    is_no = answer.has("no") and not answer.has("name")
    return is_no and bool(answer.pause) and bool(said[i + 2].pause)
