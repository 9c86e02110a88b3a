"""Line up the opening of a reply with an answer, for the metrics that compare words."""

import re
from typing import NamedTuple

from fedpob._base.languages import UNSPACED, any_of, phrases
from fedpob.metrics._fields import value_in_json
from fedpob.metrics._replies import find_answer, plain_latex, strip_thinking, unwrap
from fedpob.metrics._words import Words, plain, sentences, words

_WRAPPER_WORDS = 2  # as in "Final answer:"
_ANDS = phrases("and")
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")


class Pair(NamedTuple):
    said: str
    wanted: str

    def without_and(self) -> str:
        """What is said, with commas for an "and" that the answer lacks: "cat and dog" is a list."""
        said = self.said
        is_list = re.search("[,;、，；]", self.wanted)
        for word in (word for word in _ANDS if word in said.casefold()):
            space = "" if _UNSPACED_RUN.match(word) else " +"
            joint = re.compile(rf"(?<=\S){space}{any_of([word])}{space}(?=\S)")
            # Spanish "y" could as well be a variable, or a letter of a word that is spelled out.
            if not joint.search(self.wanted) and (len(word) > 1 or is_list):
                said = joint.sub(", ", said)
        return said

    def in_words(self) -> tuple[Words, Words]:
        return words(self.without_and()), words(self.wanted)

    def in_sets(self) -> tuple[set[str], set[str]]:
        return _members(self.without_and()), _members(self.wanted)


def _members(text: str) -> set[str]:
    """A text's words. Without spaces, they are what stands between punctuation marks."""
    runs = _UNSPACED_RUN.findall(plain(text).replace("・", " "))
    return {*runs, *(word for word in words(text) if not _UNSPACED_RUN.match(word))} - {"・"}


def extracted(reply: str, answer: str) -> Pair:
    """The answers inside both. An answer that would lose content that way is compared whole."""
    wanted = find_answer(answer).text
    is_json = value_in_json(unwrap(answer).text) is not None
    if is_json or len(words(answer)) - len(words(wanted)) > _WRAPPER_WORDS:
        return Pair(unwrap(reply).text, unwrap(answer).text)
    if not wanted:
        return Pair(strip_thinking(reply), answer)
    return Pair(plain_latex(find_answer(reply).text), plain_latex(wanted))


def openings(reply: str, answer: str, or_whole: bool) -> list[Pair]:
    """The answer beside as many of the reply's first sentences as it has, and perhaps all."""
    pair = extracted(reply, answer)
    said = items(pair.said)
    wanted = items(pair.wanted)
    lengths = {len(wanted), len(said)} if or_whole else {len(wanted)}
    return [Pair(" ".join(said[:length]), " ".join(wanted)) for length in lengths]


def items(text: str) -> list[str]:
    """A text's sentences, without list numbers."""
    bare = re.sub(r"(?i)Sentence [12]:", " ", text).strip()
    # "1. cat" is a list, but "1. That is the sum." starts with its answer.
    if re.match(r"1[.)] ", bare) and (re.search(r"\n *2[.)] ", bare) or bare[-1] not in ".!"):
        bare = re.sub(r"(?m)^ *\d+[.)] ", "", bare)
    return sentences(bare) or [text]
