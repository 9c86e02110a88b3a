"""Score one reply against its accepted answers, from 0 to 1.

Each metric takes the best of the accepted answers. `paper=True` gives the normalisation of the
paper's lineage (APE, INSTINCT), faults included; docs/files.md lists the differences.
"""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from fedpob._replies import strip_thinking

_Tokens = list[str]

_SENTENCE_END = re.compile(r"\n|(?<=[.!?])(?<!\b(?:Mr|Ms|Dr|St|vs)\.)(?<!Mrs\.)\s|(?<=[。！？])")
_LABEL = re.compile(r"\A[\s*#]*(?:final answer|answer|output)[ *]*:|Sentence [12]:", re.I)
_CUE = re.compile(r"\banswer(?: is\b|\**:)[\s:*]*", re.I)
_REFUSAL = re.compile(
    r"\bI(?: cannot| can't| (?:do not|don't) know|(?: am|'m) not)\b|\b([Uu]nable to|whether)\b"
)
_NO_IDEA = re.compile(r"\bno +(?!(?:because|i|it|s?he|we|you|th(?:e|ey|is|at))\b)(?=\w)", re.I)
_NUMBER = r"(?:(?<![a-z\d)])-|(?<![a-z\d.]))(?:\d+(?:\.\d+)*|\.\d+)"  # 5-3 has no sign
_HAN_KANA = r"\u3040-\u30ff\u3400-\u9fff"  # written without spaces: each character is a token
_TOKEN = re.compile(rf"{_NUMBER}|[+<>={_HAN_KANA}]|[^\s!-/:-@\[-`{{-~{_HAN_KANA}]+#?")
_OPPOSITE = {"yes": "no", "true": "false", "valid": "invalid"}
_OPPOSITE |= {b: a for a, b in _OPPOSITE.items()}


class Metric(Protocol):
    def __call__(self, reply: str, answers: Sequence[str], *, paper: bool = False) -> float: ...


def exact(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """1 if the reply has an answer's words, in order."""
    if paper:
        return max(float(_legacy(reply) == _legacy(a)) for a in _accepted(answers))
    return _best(lambda r, a: r == a, reply, answers, paper, or_whole=True)


def exact_set(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """1 if the reply has an answer's words, in any order."""
    return _best(lambda r, a: set(r) == set(a), reply, answers, paper, or_whole=True)


def f1(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """The harmonic mean of precision and recall over words, repeats counted."""

    def score(r: _Tokens, a: _Tokens) -> float:
        overlap = (Counter(r) & Counter(a)).total()
        return 2 * overlap / (len(r) + len(a)) if overlap else 0

    return _best(score, reply, answers, paper)


def containment(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """1 if an answer's words appear side by side in the reply."""
    if paper:
        patterns = [rf"\b{re.escape(_legacy(a))}\b" for a in _accepted(answers)]
        return float(any(re.search(pattern, _legacy(reply)) for pattern in patterns))
    return _best(_contains, reply, answers, paper)


def multi_choice(reply: str, answers: Sequence[str], *, paper: bool = False) -> float:
    """1 if the reply's conclusion names an answer, and no rival to it."""
    said = extract(reply, "multi-choice", paper=paper)
    if paper:
        return float(any(_bare(a) in said for a in _accepted(answers)))
    return float(any(_chooses(said, _plain(a).strip()) for a in _accepted(answers)))


METRICS: dict[str, Metric] = {
    "exact": exact,
    "f1": f1,
    "exact-set": exact_set,
    "containment": containment,
    "multi-choice": multi_choice,
}


def extract(reply: str, metric_name: str, *, paper: bool = False) -> str:
    """The part of a reply that a metric compares with a one-sentence answer."""
    if metric_name not in METRICS:
        raise ValueError(f"unknown metric {metric_name!r}; choose from {', '.join(METRICS)}")
    if metric_name != "multi-choice":
        return _legacy(reply) if paper else " ".join(_tokens(" ".join(_opening(reply)[:1])))
    if paper:
        return _bare("".join(_sentences(reply)[-1:]))
    *before, rest = _CUE.split(_plain(strip_thinking(reply)))
    if before:
        return "".join(_sentences(rest)[:1])
    return "".join(_sentences(re.sub(r"(?m)^([A-Z])\. ", r"\1) ", rest))[-1:])  # "B. Paris" is one


def _accepted(answers: Sequence[str]) -> Sequence[str]:
    answers = [answers] if isinstance(answers, str) else list(answers)  # a text is one answer
    if not answers or not all(isinstance(answer, str) for answer in answers):
        raise ValueError(f"a metric needs one or more answers, as text, not {answers!r:.60}")
    return answers


def _best(
    compare: Callable[[_Tokens, _Tokens], float],
    reply: str,
    answers: Sequence[str],
    paper: bool,
    or_whole: bool = False,
) -> float:
    """Compare each answer with as many of the reply's first sentences as the answer has."""
    if paper:
        words = _legacy(reply).split()
        return max(float(compare(words, _legacy(a).split())) for a in _accepted(answers))
    sentences, best = _opening(reply), 0.0
    for answer in map(_opening, _accepted(answers)):
        want = _tokens(" ".join(answer))
        for n in {len(answer), len(sentences)} if or_whole else {len(answer)}:
            got = _tokens(" ".join(sentences[:n]))
            if "and" not in want:  # "cat and dog" lists cat, dog
                got = [token for token in got if token != "and"]
            best = max(best, float(compare(got, want)) if got and want else 0.0)
    return best


def _bare(text: str) -> str:
    return text.lower().replace("-", " ").translate(str.maketrans("", "", string.punctuation))


def _legacy(text: str) -> str:
    for filler in (" and ", "Sentence 1:", "Sentence 2:"):
        text = text.replace(filler, " ")
    return _bare(text.strip().split("\n")[0].split(".")[0])


def _sentences(text: str) -> list[str]:
    return [piece.strip() for piece in _SENTENCE_END.split(text) if piece.strip(" \t\r*`")]


def _opening(reply: str) -> list[str]:
    """The reply's sentences, without an "Answer:" label or list numbers."""
    text = _LABEL.sub(" ", strip_thinking(reply)).strip()
    # "1. cat" is a list, but "1. That is the sum." starts with its answer.
    if re.match(r"1[.)] ", text) and (re.search(r"\n *2[.)] ", text) or text[-1] not in ".!"):
        text = re.sub(r"(?m)^ *\d+[.)] ", "", text)
    return _sentences(text) or [strip_thinking(reply)]


def _plain(text: str) -> str:
    """One spelling for accents, wide letters, apostrophes, minus signs and thousands."""
    text = unicodedata.normalize("NFKC", text).translate(str.maketrans("’−–", "'--"))
    return re.sub(r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?!,?\d)", lambda m: m[0].replace(",", ""), text)


def _tokens(text: str) -> _Tokens:
    """Lower-case words and signed numbers; a text of punctuation alone keeps its characters."""
    text = _plain(text).casefold()
    marks = {ord(c): " " for c in set(text) if c > "~" and unicodedata.category(c)[0] == "P"}
    words = _TOKEN.findall(text.translate(marks).replace("'", ""))
    if any(c.isalnum() for c in text):
        return words
    return list("".join(text.split()).rstrip(".") or text.strip())


def _contains(tokens: _Tokens, part: _Tokens) -> bool:
    return bool(part) and f" {' '.join(part)} " in f" {' '.join(tokens)} "


def _chooses(said: str, answer: str) -> bool:
    """Whether a conclusion picks this answer, judged by the answer's kind."""
    got, want = _tokens(said), _tokens(answer)
    if not want or got == want:
        return bool(want)
    if _REFUSAL.search(said):
        return False
    if re.fullmatch(r"\([A-Za-z]\)|[A-Z]", answer):
        said = re.sub(r"\bnot (?:option )?\(?[A-Z]\b", "", said)
        named = re.findall(r"\(([A-Z])\)|\b(?:[Oo]ption|[Cc]hoice) ([A-Z])\b", said)
        named = named or re.findall(r"^\W*([A-Z])(?:[,.):]|$)|\bis \**([A-Z])\W*$", said)
        named = named or re.findall(r"\(([a-z])\)", said)
        rivals = re.findall(r"(?:\bor|\band|,) ([A-HJ-Z])\b", said) if named else []
        return {"".join(letter).lower() for letter in named + rivals} == set(want)
    if re.fullmatch(r"[][(){}<>\s]+", answer):
        return re.findall(r"[][(){}<>]", said) == want
    if _contains(got, ["or", *want]) or _contains(got, [*want, "or"]):  # a hedge picks nothing
        return False
    if re.fullmatch(_NUMBER, answer):
        return [token for token in got if re.fullmatch(_NUMBER, token)][-1:] == want
    if len(want) == 1 and want[0] in _OPPOSITE:
        words = _tokens(_NO_IDEA.sub("", said))
        verdicts = set()
        for i, word in enumerate(words):
            if word in (want[0], _OPPOSITE[want[0]]):
                negations = sum(w in ("not", "isnt") for w in words[max(i - 2, 0) : i])
                verdicts.add(_OPPOSITE[word] if negations == 1 else word)
        return verdicts == set(want)
    return _contains(got, want) and not _contains(got, ["not", *want])
