"""Whether a reply's conclusion picks an answer, judged by the answer's kind."""

import re

from fedpob.metrics._numbers import is_number, number_in, same_number
from fedpob.metrics._replies import find_answer
from fedpob.metrics._words import (
    affirms,
    mentions,
    plain,
    refuses,
    sentences,
    without_no_idea,
    words,
)

_CUE = re.compile(r"\banswer(?: is\b|[*\"]*:)[\s:*]*", re.I)  # looser than a label
_OPTION_LINE = re.compile(r"^[ *(-]{0,5}([A-Z])[.):]", re.M)
_RULED_OUT = re.compile(
    r"(?:\bnot|n't) (?:option )?\(?[A-Z]\b|\(?\b[A-Z]\)? is (?:not|wrong|incorrect|false)\b"
)
_OPENS_WITH_LETTER = re.compile(
    r"\W*([A-Z])(?:\**[.):]\**(?: |$)(?!(?:or|and)\b)| - |\W*$|,? (?:because|since|as|is)\b| \("
    r"|(?<![AI]) (?!(?:or|and)\b)\w|[^\0-\u2fff])"
)
_WAYS_TO_NAME_A_LETTER = (  # the plainest first
    re.compile(r"\(([A-Z])\)|\b(?:[Oo]ption|[Cc]hoice) \**([A-Z])\b"),
    re.compile(
        r"^\W*([A-Z]),|\*\*([A-Z])(?:[.):]|\*\*)|\b(?:is|be|choose|pick|select|with) \**([A-Z])\W*$"
    ),
    re.compile(r"\(([a-z])\)|^\W*([a-z])\)"),
)
_IS_CORRECT = re.compile(r"\bis (?:the )?(?:correct|right|best)\b")
_EXPLAINS = re.compile(r"\W*(?:explanation|reason)", re.I)
_CONCLUDES = re.compile(r"\b(?:correct|right|best|so|thus|therefore|actually|instead)\b", re.I)
_OPPOSITE = {"yes": "no", "true": "false", "valid": "invalid"}
_OPPOSITE |= {second: first for first, second in _OPPOSITE.items()}


def is_letter(answer: str) -> bool:
    return bool(re.fullmatch(r"\([A-Za-z]\)|[A-Z]", answer))


def conclusion(reply: str, length: int = 1) -> str:
    """The sentence after the last label or "answer is", or else the reply's last sentence."""
    text, marked = find_answer(reply)
    text = plain(text)
    if not marked and _CUE.search(text):
        text = _CUE.split(text)[-1]
        marked = True
    text = re.sub(r"(?m)^(\**[A-Z])\. ", r"\1) ", text)  # "B. Paris" is one sentence
    if marked:
        return " ".join(sentences(text)[:length])
    if _answers_first(text):
        return sentences(text)[0]
    if _only_lists_options(text):
        return ""
    return " ".join(sentences(text)[-length:])


def names_a_letter(reply: str) -> bool:
    return bool(re.search(r"^\W*[A-Z]\)|\([A-Z]\)", conclusion(reply)))


def chooses(reply: str, answer: str) -> bool:
    answer = plain(answer).strip()
    wanted = words(answer)
    said = conclusion(reply, max(1, len(sentences(answer))))
    if not wanted:
        return False
    if wanted in (words(said), words(find_answer(reply).text), words(reply)):
        return True
    if refuses(said):
        return False
    if is_letter(answer):
        return _letters(said) == set(wanted)
    if re.fullmatch(r"[][(){}<>\s]+", answer):
        return tuple(re.findall(r"[][(){}<>]", said)) == wanted
    if is_number(answer):
        return same_number(number_in(reply), number_in(answer))
    if affirms(said, ("or", *wanted)) or affirms(said, (*wanted, "or")):  # a hedge picks nothing
        return False
    if len(wanted) == 1 and wanted[0] in _OPPOSITE:
        return _verdicts(said, wanted[0]) == set(wanted)
    return affirms(said, wanted)


def _answers_first(text: str) -> bool:
    """Whether the reply opens with a letter or a verdict, and the rest names no rival."""
    first, *rest = sentences(text) or [""]
    if letters := _letters(first):
        is_sure = _IS_CORRECT.search(first) or (rest and _EXPLAINS.match(rest[0]))
        rivals = [sentence for sentence in rest if _letters(sentence) - letters]
        return not rivals or (bool(is_sure) and not any(map(_CONCLUDES.search, rivals)))
    verdict = "".join(words(without_no_idea(first))[:1])
    if verdict in _OPPOSITE and rest and not first.endswith("?"):
        return _verdicts(rest[-1], verdict) <= {verdict}
    return False


def _only_lists_options(text: str) -> bool:
    """Whether the reply ends on one more line of a list that goes through the options."""
    listed = _OPTION_LINE.findall(text)
    ends_on_one = _OPTION_LINE.match(text.rpartition("\n")[2])
    return bool(ends_on_one) and len(listed) > 1 and listed[-1] not in listed[:-1]


def _letters(sentence: str) -> set[str]:
    """The options that a sentence names and does not rule out, in lower case."""
    sentence = _RULED_OUT.sub("", sentence)
    if opening := _OPENS_WITH_LETTER.match(sentence):  # the rest is that option's text
        rivals = re.findall(r"(?:\bor|\band|,) \(?([A-Z])\)", sentence)
        return {letter.lower() for letter in [opening[1], *rivals]}
    for way in _WAYS_TO_NAME_A_LETTER:
        if named := ["".join(groups) for groups in way.findall(sentence)]:
            rivals = re.findall(r"(?:\bor|\band|,) ([A-HJ-Z])\b", sentence)
            return {letter.lower() for letter in named + rivals}
    return set()


def _verdicts(sentence: str, word: str) -> set[str]:
    """Which of a word and its opposite a sentence asserts. "Not valid" asserts "invalid"."""
    sentence = re.sub(r"\bnot not\b", "", without_no_idea(sentence), flags=re.I)
    verdicts = set()
    for (name,), denied in mentions(sentence, {(word,), (_OPPOSITE[word],)}, 1):
        verdicts.add(_OPPOSITE[name] if denied else name)
    return verdicts
