"""Split text into sentences and words. Nothing here knows what a word means."""

import re
import unicodedata
from collections.abc import Iterator

from fedpob._base.languages import HANGUL, SPACED, UNSPACED, any_of, phrases

Words = tuple[str, ...]

_NO_ABBREVIATION = "".join(rf"(?<!\b{re.escape(short)}\.)" for short in phrases("abbreviations"))
_NO_INITIALS = r"(?<!\b[^\W\d]\.[^\W\d]\.)"  # as in U.S.
_SENTENCE_END = re.compile(rf"\n|(?<=[.!?]){_NO_ABBREVIATION}{_NO_INITIALS}\s|(?<=[。！？])")

_ELISION = re.compile(rf"(?<!\S){any_of(phrases('elisions'))}(?=\w\w)")
_VOWEL_SIGNS = "".join(c for c in map(chr, range(0xE00, 0x1800)) if unicodedata.category(c) == "Mn")
_CHARACTER = rf"[{UNSPACED}][{_VOWEL_SIGNS}]*"  # without spaces, each character is a word
_NUMBER = r"(?:(?<![a-z\d)])-|(?<![a-z\d.]))(?:\d+(?:\.\d+)*|\.\d+)"  # 5-3 has no sign
_AFTER_OPERAND = r"(?:(?<=[\d)])|(?<=\b[a-z]))"
_OPERATOR = rf"{_AFTER_OPERAND} ?(?:\*\*?|[/^]) ?(?=[-\d(]|[a-z]\b)|!=|&&|\|\|"
_GRADE_MINUS = r"(?<=[a-z])-(?=[.*]*$)"  # B- is not B
_LETTERS = rf"[^\s!-/:-@\[-`{{-~{UNSPACED}{HANGUL}]+#?"
_WORD = re.compile(
    rf"{_NUMBER}|{_OPERATOR}|{_GRADE_MINUS}|[+<>=]|{_CHARACTER}|[{HANGUL}]+|{_LETTERS}", re.I
)
_FORMULA = re.compile(
    r"[{}=^]|\[ *\[|\w\(|[\w)] ?[*+] ?[\w(]"
    rf"|{_AFTER_OPERAND} ?[-/%&|] ?[\d(]|\b[a-z] ?[&|] ?[a-z]\b"
)
_BOUND = r" *[-+]?(?:[\w\\{}./∞]){1,30} *"
_INTERVAL = re.compile(rf"([][(])({_BOUND})[,;]({_BOUND})([][)])")
_THOUSANDS = re.compile(r"(?<![\d,.])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")


def plain(text: str) -> str:
    """One spelling for accents, wide letters, apostrophes, minus signs and thousands."""
    return _THOUSANDS.sub(lambda number: number[0].replace(",", ""), narrow(text))


def narrow(text: str) -> str:
    """`plain`, but with the commas of numbers left as they are."""
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub(r"(?<=\d)(?=[⁰¹²³⁴-⁹])", "^", text)
    text = re.sub(r"[，；！？]|(?<!\d)：", r"\g<0> ", text)  # a wide mark includes its space
    text = unicodedata.normalize("NFKC", text).translate(str.maketrans("’−–⁄", "'--/"))
    return re.sub(rf"(?<!{SPACED})-([$€£¥₹])(?=[\d.])", r"\1-", text)


def sentences(text: str) -> list[str]:
    return [piece.strip() for piece in _SENTENCE_END.split(text) if piece.strip(" \t\r*`")]


def words(text: str) -> Words:
    """Lower-case words, signed numbers and operators. Punctuation alone keeps its characters."""
    text = without_apostrophes(plain(text))
    return tuple(text[start:end].strip().casefold() for start, end in word_spans(text))


def without_apostrophes(text: str) -> str:
    """An apostrophe joins the word isn't, but parts the two words of l'eau."""
    text = _ELISION.sub(lambda article: article[0].lower().replace("'", " "), text)
    return text.replace("'", "") if any(c.isalnum() for c in text) else text


def word_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each word of a plain text starts and ends."""
    if not any(c.isalnum() for c in text):
        marks = text.rstrip(". \t\r\n") or text
        return (mark.span() for mark in re.finditer(r"\S", marks))
    wide_marks = {ord(c): " " for c in set(text) if c > "~" and unicodedata.category(c)[0] == "P"}
    return (word.span() for word in _WORD.finditer(text.translate(wide_marks)))


def is_formula(text: str) -> bool:
    """Whether this is mathematics, code or JSON, where brackets and signs carry meaning."""
    return bool(_FORMULA.search(text))


def symbols(formula: str) -> list[str]:
    return re.findall(r"\w+|[-+*/^=<>!%&|()\[\]{}]", plain(formula).casefold().strip("*!. "))


def other_brackets(said: str, wanted: str) -> bool:
    """Whether an interval is said with other brackets than are wanted: (1, 4) is not (1, 4]."""
    given = intervals(said)
    return any(given.get(bounds, ends) != ends for bounds, ends in intervals(wanted).items())


def intervals(text: str) -> dict[tuple[Words, Words], str]:
    """The brackets of each interval in a text, by its bounds."""
    found = _INTERVAL.findall(narrow(text))
    return {(words(low), words(high)): left + right for left, low, high, right in found}
