"""Score one reply against its accepted answers, from 0 to 1. docs/metrics.md has the rules.

Each metric takes the best of the accepted answers. `paper=True` gives the normalisation of the
paper's lineage, faults included; it changes nothing in label, number and json.
Read this file first, and then `_replies.py`, which finds the answer in a reply.
`_words.py` and `_phrases.py` take text apart, with the words of `_base/languages.toml`. The other
files each read one kind of answer: letters, labels, numbers or JSON.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from fedpob.metrics import _paper
from fedpob.metrics._choices import chooses, conclusion
from fedpob.metrics._json import holds_json, json_in, whole_json
from fedpob.metrics._labels import affirms, labels_in
from fedpob.metrics._letters import letters_of, pick_in
from fedpob.metrics._numbers import number_in, same_number
from fedpob.metrics._overlap import extracted, items, openings
from fedpob.metrics._phrases import key_of
from fedpob.metrics._ranks import Rank
from fedpob.metrics._replies import find_answer, own_turn
from fedpob.metrics._words import Words, intervals, is_formula, other_brackets, symbols, words

__all__ = [
    "METRICS",
    "Metric",
    "containment",
    "exact",
    "exact_set",
    "extract",
    "f1",
    "json",
    "label",
    "multi_choice",
    "number",
]


class Metric(Protocol):
    def __call__(self, reply: str, answers: Sequence[str], *, paper: bool = False) -> float: ...


def exact(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """1 if the reply has an answer's words, in order. A formula's symbols must agree too."""
    if paper:
        return _best(answers, lambda answer: _paper.normalised(reply) == _paper.normalised(answer))
    return _best(answers, lambda answer: _is_exact(reply, answer))


def exact_set(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """1 if the reply has an answer's words, in any order."""

    def score(answer: str) -> bool:
        if paper:
            pairs = _word_pairs(reply, answer, paper)
            return any(set(said) == set(wanted) for said, wanted in pairs)
        for pair in openings(reply, answer, or_whole=True):
            said, wanted = pair.in_sets()
            if wanted and said == wanted and not other_brackets(*pair):
                return True
        return False

    return _best(answers, score)


def f1(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """The harmonic mean of precision and recall over words, repeats counted."""

    def score(answer: str) -> float:
        for said, wanted in _word_pairs(reply, answer, paper):
            if shared := (Counter(said) & Counter(wanted)).total():
                return 2 * shared / (len(said) + len(wanted))
        return 0.0

    return _best(answers, score)


def containment(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """1 if an answer's words appear side by side in the reply, and are not denied there."""
    if paper:
        return _best(answers, lambda answer: _paper.contains(reply, answer))

    def score(answer: str) -> bool:
        pair = extracted(reply, answer)
        is_there = affirms(own_turn(pair.without_and()), pair.wanted)
        return (is_there and not other_brackets(*pair)) or _is_exact(reply, answer)

    return _best(answers, score)


def multi_choice(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """1 if the reply's conclusion names an answer, and no rival to it."""
    if paper:
        return _best(answers, lambda answer: _paper.bare(answer) in _paper.conclusion(reply))
    letters = [answer for answer in _accepted(answers) if letters_of(answer)]
    if letters and pick_in(reply).rank > Rank.NAMED:  # "(B) dark red" is not "(A)", which is "red"
        answers = letters
    return _best(answers, lambda answer: chooses(reply, answer))


def label(
    reply: str, answers: Sequence[str], *, paper: bool = False, labels: Collection[str] = ()
) -> float:
    """1 if the reply names exactly one of `labels`, the task's answers, and that one is right."""
    known = frozenset(labels)
    if not known.issuperset(_accepted(answers)):
        known = known.union(_accepted(answers))
    named = labels_in(reply, known)
    return _best(answers, lambda answer: len(named) == 1 and key_of(named[0]) == key_of(answer))


def number(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """1 if the reply's final number has an answer's value. Other answers are scored as exact."""

    def score(answer: str) -> bool:
        if wanted := number_in(answer):
            return same_number(number_in(reply), wanted)
        return _is_exact(reply, answer)

    return _best(answers, score)


def json(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """1 if the reply's JSON has an answer's value. Other answers are scored as exact."""

    def score(answer: str) -> bool:
        if wanted := whole_json(answer):
            return holds_json(reply, wanted)
        return _is_exact(reply, answer)

    return _best(answers, score)


METRICS: dict[str, Metric] = {
    "exact": exact,
    "f1": f1,
    "exact-set": exact_set,
    "containment": containment,
    "multi-choice": multi_choice,
    "label": label,
    "number": number,
    "json": json,
}


def extract(
    reply: str, metric_name: str, *, paper: bool = False, labels: Collection[str] = ()
) -> str:
    """The part of a reply that a metric compares with a one-sentence answer."""
    if metric_name not in METRICS:
        raise ValueError(f"unknown metric {metric_name!r}; choose from {', '.join(METRICS)}")
    if metric_name == "label":
        return " | ".join(labels_in(reply, frozenset(labels)))
    if metric_name == "number":
        return number_in(reply)
    if metric_name == "json":
        return json_in(reply)
    if metric_name == "multi-choice":
        return _paper.conclusion(reply) if paper else _choice(reply)
    if paper:
        return _paper.normalised(reply)
    text = find_answer(reply).text
    if metric_name == "containment":
        return " ".join(words(own_turn(text)))
    first = items(text)[0]
    return first if is_formula(first) or intervals(first) else " ".join(words(first))


def _choice(reply: str) -> str:
    """The concluding sentence, or the letters that the reply picks if they stand elsewhere."""
    sentence = conclusion(reply)
    letters = pick_in(reply).letters
    return (
        ", ".join(sorted(letters)) if letters and letters != pick_in(sentence).letters else sentence
    )


def _accepted(answers: Sequence[str]) -> list[str]:
    accepted = [answers] if isinstance(answers, str) else list(answers)  # a text is one answer
    if not accepted or not all(isinstance(answer, str) for answer in accepted):
        raise ValueError(f"a metric needs one or more answers, as text, not {accepted!r:.60}")
    return accepted


def _best(answers: Sequence[str], score: Callable[[str], float]) -> float:
    return max(float(score(answer)) for answer in _accepted(answers))


def _is_exact(reply: str, answer: str) -> bool:
    for pair in openings(reply, answer, or_whole=True):
        said, wanted = pair.in_words()
        same_symbols = not is_formula(pair.wanted) or symbols(pair.said) == symbols(pair.wanted)
        if wanted and said == wanted and same_symbols and not other_brackets(*pair):
            return True
    return False


def _word_pairs(reply: str, answer: str, paper: bool) -> list[tuple[Words, Words]]:
    if paper:
        return [(tuple(_paper.normalised(reply).split()), tuple(_paper.normalised(answer).split()))]
    pairs = [pair.in_words() for pair in openings(reply, answer, or_whole=False)]
    return [(said, wanted) for said, wanted in pairs if said and wanted]
