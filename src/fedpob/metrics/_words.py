"""Split text into sentences and words, and find where it names something."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

Words = tuple[str, ...]

_SENTENCE_END = re.compile(r"\n|(?<=[.!?])(?<!\b(?:Mr|Ms|Dr|St|vs)\.)(?<!Mrs\.)\s|(?<=[。！？])")
_CLAUSE_END = re.compile(r"[,;:.!?][*\"')]{0,3}\s|[\n。、—]| - ")
_HAN_KANA = r"\u3040-\u30ff\u3400-\u9fff"  # written without spaces: each character is a word
_NUMBER = r"(?:(?<![a-z\d)])-|(?<![a-z\d.]))(?:\d+(?:\.\d+)*|\.\d+)"  # 5-3 has no sign
_AFTER_OPERAND = r"(?:(?<=[\d)])|(?<=\b[a-z]))"
_OPERATOR = rf"{_AFTER_OPERAND} ?(?:\*\*?|[/^]) ?(?=[-\d(]|[a-z]\b)|!=|&&|\|\|"
_GRADE_MINUS = r"(?<=[a-z])-(?=[.*]*$)"  # B- is not B
_LETTERS = rf"[^\s!-/:-@\[-`{{-~{_HAN_KANA}]+#?"
_WORD = re.compile(rf"{_NUMBER}|{_OPERATOR}|{_GRADE_MINUS}|[+<>={_HAN_KANA}]|{_LETTERS}")
_FORMULA = re.compile(
    r"[{}=^]|\[ *\[|\w\(|[\w)] ?[*+] ?[\w(]"
    rf"|{_AFTER_OPERAND} ?[-/%&|] ?[\d(]|\b[a-z] ?[&|] ?[a-z]\b"
)

_NEGATION = re.compile(
    r"not?|non|anti|never|neither|nor|cannot|without|(?:is|are|was|were|do|does|did|ca|wo|would)nt"
    r"|nicht|keine?|pas|não|niet|не|不|非"
)
_FILLER = re.compile(  # may stand between a negation and what it denies
    r"an?|the|be|as|at|all|very|really|quite|exactly|considered|classified|look|seem|like|是"
    r"|longer|think|believe|this|it|its|is"
)
_NO = (("no",), ("false",))
_REACH = 5  # words, of a negation
_AFTER_A_LETTER = ("is", "because", "since", "as", "or", "and")
_BEFORE_A_LETTER = ("option", "choice", "answer", "letter")
_REFUSAL = re.compile(
    r"\bI(?: cannot| can't| (?:do not|don't) know|(?: am|'m) not)\b|\b([Uu]nable to|whether)\b"
)
_NO_IDEA = re.compile(r"\bno +(?!(?:because|i|it|s?he|we|you|th(?:e|ey|is|at))\b)(?=\w)", re.I)


class Mention(NamedTuple):
    name: Words
    denied: bool  # as in "not spam"


def plain(text: str) -> str:
    """One spelling for accents, wide letters, apostrophes, minus signs and thousands."""
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub(r"(?<=\d)(?=[⁰¹²³⁴-⁹])", "^", text)
    text = unicodedata.normalize("NFKC", text).translate(str.maketrans("’−–⁄", "'--/"))
    text = re.sub(r"(?<!\w)-([$€£¥₹])(?=[\d.])", r"\1-", text)
    thousands = r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?!,?\d)"
    return re.sub(thousands, lambda number: number[0].replace(",", ""), text)


def sentences(text: str) -> list[str]:
    return [piece.strip() for piece in _SENTENCE_END.split(text) if piece.strip(" \t\r*`")]


def words(text: str) -> Words:
    """Lower-case words, signed numbers and operators. Punctuation alone keeps its characters."""
    text = plain(text).casefold()
    if not any(c.isalnum() for c in text):
        return tuple("".join(text.split()).rstrip(".") or text.strip())
    wide_marks = {ord(c): " " for c in set(text) if c > "~" and unicodedata.category(c)[0] == "P"}
    text = text.translate(wide_marks).replace("'", "")
    return tuple(word.strip() for word in _WORD.findall(text))


def is_formula(text: str) -> bool:
    """Whether this is mathematics, code or JSON, where brackets and signs carry meaning."""
    return bool(_FORMULA.search(text))


def symbols(formula: str) -> list[str]:
    return re.findall(r"\w+|[-+*/^=<>!%&|()\[\]{}]", plain(formula).casefold().strip("*!. "))


def refuses(sentence: str) -> bool:
    return bool(_REFUSAL.search(sentence))


def without_no_idea(text: str) -> str:
    """The "no" of "no idea" and "no doubt" is not the answer no."""
    return _NO_IDEA.sub("", text)


def mentions(text: str, names: Collection[Words], longest: int) -> Iterator[Mention]:
    """Each place that has one of the names. A longer name hides the shorter ones inside it."""
    said, clause_starts = _clauses(text)
    start = 0
    while start < len(said):
        end = min(start + longest, len(said))
        while end > start and said[start:end] not in names:
            end -= 1
        if end > start and _stands_alone(said, start, end, clause_starts):
            denied = _is_denied(said, start, clause_starts)
            answer = said[end : end + 1]  # as in "Spam: no"
            if answer in _NO and answer not in names and {end, end + 1} <= clause_starts:
                denied = True
            yield Mention(said[start:end], denied)
        start = max(end, start + 1)


def affirms(text: str, name: Words) -> bool:
    """Whether the text has these words side by side, and does not deny them there."""
    return any(not mention.denied for mention in mentions(text, {name}, len(name)))


def _clauses(text: str) -> tuple[Words, set[int]]:
    """The words of a text, and the places where a clause starts or the text ends."""
    if not any(c.isalnum() for c in text):
        return words(text), {0}
    said: list[str] = []
    starts = {0}
    for clause in _CLAUSE_END.split(plain(text)):
        if any(c.isalnum() or c in "+<>=" or c > "~" for c in clause):
            said += words(clause)
        starts.add(len(said))
    return tuple(said), starts


def _stands_alone(said: Words, start: int, end: int, clause_starts: set[int]) -> bool:
    """The 2 of "1/2" is no mention of 2, and the article "a" is no mention of A."""
    before = said[start - 1] if start else ""
    after = said[end] if end < len(said) else ""
    if {before, after} & {"*", "/", "^"}:
        return False
    if said[start:end] in (("a",), ("i",)):
        return end in clause_starts or after in _AFTER_A_LETTER or before in _BEFORE_A_LETTER
    return True


def _is_denied(said: Words, start: int, clause_starts: set[int]) -> bool:
    for i in range(start, start - _REACH, -1):
        if i in clause_starts:
            break
        if said[i - 1] == "no" and said[i] in ("this", "it", "its"):  # "No it is spam"
            break
        if not _FILLER.fullmatch(said[i - 1]):
            return bool(_NEGATION.fullmatch(said[i - 1]))
    return False
