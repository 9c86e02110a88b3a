"""Write every number of a text in one notation: digits, a decimal point, and no thousands marks."""

import re
from decimal import Decimal

from fedpob._base.languages import (
    HANGUL,
    LANGUAGES,
    SPACED,
    UNSPACED,
    Language,
    any_of,
    language_of,
    pattern,
    phrases,
    spellings,
)
from fedpob.metrics._replies import plain_latex
from fedpob.metrics._words import narrow


def _scales(language: Language) -> dict[str, Decimal]:
    entries = language.get("scales", {}).items()
    return {word.casefold(): Decimal(int(n)) for entry, n in entries for word in spellings(entry)}


def _numbers(language: Language) -> dict[str, Decimal]:
    return {
        word.casefold(): Decimal(n)
        for first, entries in language.get("numbers", {}).items()
        for n, entry in enumerate(entries, int(first))
        for word in spellings(entry)
    }


# Where languages disagree, as on "billion", the first one holds unless the text is in another.
_SCALES = {word: n for language in reversed(LANGUAGES) for word, n in _scales(language).items()}
_NAMED = {word: n for language in LANGUAGES for word, n in _numbers(language).items()}
_IDIOM = pattern("idioms", "percent_before")  # 千米 is a kilometre
_SCALE = rf"(?!{_IDIOM}){any_of(list(_SCALES))}(?:(?<!{SPACED})|(?![^\W\d_])|(?!{SPACED}))"
_DIGITS = r"\d{1,30}(?:\.\d{1,30})?"
_REST = rf"(?<=[{UNSPACED}{HANGUL}]) ?\d{{1,8}}(?![\d.])"  # as in 3万5000
_PART = rf"{_DIGITS}(?: ?{_SCALE}){{1,3}}"
_SCALED = re.compile(rf"(?<![\d.]){_PART}(?: ?{_PART}){{0,5}}(?:{_REST})?")
_TERM = re.compile(rf"{_DIGITS}|{any_of([*_SCALES, *_NAMED])}")
_IN_WORDS = re.compile(
    rf"(?P<minus>{pattern('minus')} ?)?(?P<number>(?:{any_of([*_SCALES, *_NAMED])}[ -]?){{1,20}})"
)
_MINUS = re.compile(rf"({pattern('idioms')})|(?<!\d)(?<!\d ){pattern('minus')} ?(?=\d)")
_PERCENT = re.compile(rf"{pattern('percent_before')}({_DIGITS})|(?<=\d) ?{pattern('percent')}")
_UNDER = re.compile(rf"(?<!\d)(\d+) ?{any_of(phrases('under'))} ?(\d+)")

_EITHER = re.compile(r"(?<![\d.,])[1-9]\d{0,2}([.,])(\d{3})(?![.,]?\d)")  # 1,125 and 70.000
_GROUPED = re.compile(  # 12 000, 1,000.5, 1.000,5, 1.000.000 and 1,00,000
    r"(?<![\d.,])(?<!\d )[1-9]\d{0,2}"
    r"(?:(?: \d{3})+|(?:\.\d{3})+(?=,\d)|(?:\.\d{3}){2,}|(?:,\d\d)*(?:,\d{3})+(?!,\d))(?!\d)"
)
_DECIMAL_COMMA = re.compile(r"(?<![\d.,])(\d+),(\d+)(?![.,]?\d)")
_DECIMAL_POINT = re.compile(r"(?<![\d.,])\d+\.\d+(?![.,]?\d)")
_PAIR = re.compile(r"(?<![^\W\d] )([(\[]-?\d+),(?=-?\d\d?[)\]])")  # (1,4] holds two numbers
_WITH_COMMAS = {"decimal_mark": ",", "thousands_mark": "."}


def in_digits(text: str, whole: str = "") -> str:
    """`whole` is the reply that the text is a part of, which tells its language."""
    text = narrow(plain_latex(text))
    language = language_of(whole or text) or LANGUAGES[0]
    text = _without_marks(_PAIR.sub(r"\1, ", text), language)
    text = re.sub(r"(?<=\d)(?=\\frac)", " ", text)
    text = re.sub(r"\\frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text)
    text = re.sub(r"(?<=[a-z][a-z])\^[23]\b|(?<=\bm)\^[23]\b", " ", text)  # as in cm^2
    text = re.sub(r"(?<=[A-Za-z])\.(?=\d)", " ", text)  # as in Rs.500
    text = re.sub(rf"(?<![\d.])({_DIGITS})[kK]\b", lambda k: _written(Decimal(k[1]) * 1000), text)
    text = _PERCENT.sub(lambda percent: f"{percent[1] or ''}%", text)
    text = _UNDER.sub(r"\2/\1", text)
    text = _MINUS.sub(lambda minus: minus[1] or " -", text)
    scales = _SCALES | _scales(language)
    return _SCALED.sub(lambda number: _total(number[0], scales) or number[0], text)


def from_words(text: str) -> str:
    """The number that a text spells out, such as "twelve" or 三万五千, if it is nothing else."""
    spelled = _IN_WORDS.fullmatch(text)
    if spelled is None:
        return ""
    total = _total(spelled["number"], _SCALES)
    return f"-{total}" if total and spelled["minus"] else total


def has_decimal_commas(text: str) -> bool | None:
    """Whether the numbers that can be read in only one way, such as 0,5, have commas or points."""
    text = _EITHER.sub("", _PAIR.sub(r"\1, ", text))
    commas = bool(_DECIMAL_COMMA.search(text))
    points = bool(_DECIMAL_POINT.search(text))
    return commas if commas != points else None


def from_decimal_commas(text: str) -> str:
    """A text with 1,125 as 1.125 and 70.000 as 70000, unless it is in a language that we know."""
    return text if language_of(text) else _without_marks(text, _WITH_COMMAS)


def _without_marks(text: str, language: Language) -> str:
    if has_decimal_commas(text) is False:
        language = LANGUAGES[0]

    def settled(number: re.Match[str]) -> str:
        mark, decimals = number.groups()
        if mark == ".":
            groups = language.get("thousands_mark") == "."
        else:  # nobody writes three zeros as decimals
            groups = language.get("decimal_mark") != "," or decimals == "000"
        return number[0].replace(mark, "" if groups else ".")

    text = _EITHER.sub(settled, text)
    text = _GROUPED.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return _DECIMAL_COMMA.sub(r"\1.\2", text)


def _total(text: str, scales: dict[str, Decimal]) -> str:
    """A scale multiplies the smaller terms before it: 3万5千 is 3 × 10,000 + 5 × 1,000."""
    terms: list[Decimal] = []
    after_number = False
    for word in _TERM.findall(text.casefold()):
        if word in scales:
            factor = terms.pop() if after_number else Decimal(0)
            while terms and terms[-1] < scales[word]:
                factor += terms.pop()
            terms.append(scales[word] * (factor if factor or after_number else 1))
        elif after_number and terms[-1] % 10:  # "one two" is no number
            return ""
        else:
            terms.append(_NAMED[word] if word in _NAMED else Decimal(word))
        after_number = word not in scales
    return _written(sum(terms, Decimal(0)))


def _written(number: Decimal) -> str:
    return f"{number.normalize():f}"
