"""Line up the opening of a reply with an answer, for the metrics that compare words."""

import re
from typing import NamedTuple

from fedpob.metrics._replies import find_answer, plain_latex, strip_thinking, unwrap
from fedpob.metrics._words import Words, sentences, words

_WRAPPER_WORDS = 2  # as in "Final answer:"


class Pair(NamedTuple):
    said: str
    wanted: str

    def in_words(self) -> tuple[Words, Words]:
        said = words(self.said)
        wanted = words(self.wanted)
        if "and" not in wanted:  # "cat and dog" lists cat, dog
            said = tuple(word for word in said if word != "and")
        return said, wanted


def extracted(reply: str, answer: str) -> Pair:
    """The answers inside both. An answer that would lose content that way is compared whole."""
    wanted = find_answer(answer).text
    if len(words(answer)) - len(words(wanted)) > _WRAPPER_WORDS:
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
