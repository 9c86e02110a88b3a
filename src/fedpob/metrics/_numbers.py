"""The number that a reply gives as its answer."""

import re
from fractions import Fraction

from fedpob._base.languages import SPACED, any_of, pattern, phrases
from fedpob.metrics._numerals import from_words, in_digits
from fedpob.metrics._phrases import refuses
from fedpob.metrics._replies import find_answer, own_turn
from fedpob.metrics._words import sentences

_NUMBER = re.compile(
    rf"(?P<minus>(?<!{SPACED})(?<!\))-)?(?<![\dA-Za-z])(?<!\d\.)"
    r"(?:(?P<whole>\d+) (?=\d+/\d))?"
    r"(?P<digits>\d+(?:\.\d+)?|\.\d+)"
    r"(?:(?:[eE]| ?(?:[x×*]|\\times) ?10\^\{?)(?P<exponent>[-+]?\d{1,3})(?!\d)\}?)?"
    r"(?: ?/ ?(?P<divisor>\d+(?:\.\d+)?))?"
    r"(?: ?(?P<percent>%))?"
)
_SMALL = any_of(phrases("is") + phrases("endings") + phrases("fillers"))
_OR = rf"(?:{any_of(phrases('or') + phrases('range'))}|~|〜)"
_NOT = pattern("not")
_VARIABLE = rf"(?<!{SPACED})\d*[a-z]"
# A number beside one of these is only a part of something larger, or is not asserted.
_NO_ANSWER_AFTER = (
    rf"(?:[\d)]|{_VARIABLE}) ?[+*/×^]|\^",  # 3 + 4, x^2
    rf"(?:\d|{_VARIABLE})(?: - |-)|\d:",  # 10-12, x - 1, 9:30
    rf"{_VARIABLE}\(|\\[a-z]{{3}}\b|sqrt|√",  # f(2), \sin 2
    r"\d, ?\d+,|[(\[]-?[\d.]+,",  # 1, 2, 3 and (1, 4]
    rf"\d%?{_SMALL}? ?{_OR}(?: ?{_SMALL})?",  # 3 or 4
    rf"{pattern('between')} \S+ {pattern('and')}",
    rf"{_NOT}(?: ?{_SMALL})?",  # not 7
)
_NO_ANSWER_BEFORE = (
    r" ?[+*/×^] ?[\d({]|[-:.]\d| - \d",  # 3 + 4, 10-12, 9:30
    r" ?(?:\\pi|π|\\sqrt|√)",
    rf"[abcnxyz]{{1,2}}(?!{SPACED})|[a-z] ?[-+^] ?\w",  # 2x, 9k-2; but 5m is a length
    rf"(?: ?[+*] ?| - |-)[a-z](?!{SPACED})",  # 1 + x
    r", -?[\d.]+[)\]]",  # (1, 4]
    rf"{_SMALL}? ?{_OR} ?\$?-?\d",  # 3 or 4
    rf"(?: ?{_SMALL}){{0,4}} ?{pattern('not_after')}",  # 7ではない
)
_PART_BEFORE = re.compile(rf"(?:{'|'.join(_NO_ANSWER_AFTER)})[ ${{(]{{0,3}}$")
_PART_AFTER = re.compile("|".join(_NO_ANSWER_BEFORE))
_REASON = re.compile(rf"{pattern('because')}|, as\b|, (?:{pattern('but')} ?)?{_NOT}")
_HEDGE = re.compile(pattern("or"))
_ASIDE = re.compile(r"(?<=\s)\([^()]*\)(?=[.*]*$)")
_BOLD = re.compile(r"\*\*([^*:]+)\*\*")
_IS = re.compile(pattern("is"))
_DENIAL = re.compile(pattern("not", "unsure", "or"))
_POLITE_END = re.compile(rf"(?<!{SPACED}){_SMALL}{{1,2}}$")
_LONGEST = 1000  # characters of a number


def number_in(reply: str) -> str:
    """The first number after a label such as "Answer:", or else the reply's last number."""
    text, marked = find_answer(reply)
    text = own_turn(text)
    if spelled := _spelled_out(text):
        return spelled
    text = in_digits(text, whole=reply)
    lines = sentences(text)
    with_numbers = (line for line in reversed(lines) if _has_number(line))
    if lines and _has_number(lines[0]) and (marked or _answers_first(text)):
        return _pick(lines[0], 0)
    last = next(with_numbers, "")
    return _pick(last, -1) if last else ""


def _spelled_out(text: str) -> str:
    """A number in words that is all of the first sentence, or ends a text that has no digits."""
    parts = [part.strip("*$.。 ") for part in sentences(text)]
    places = parts[:1]
    if parts and not _NUMBER.search(text) and not _DENIAL.search(parts[-1]):
        places.append(_IS.split(parts[-1])[-1].strip())
    numbers = (from_words(place) or from_words(_POLITE_END.sub("", place)) for place in places)
    return next(filter(None, numbers), "")


def _has_number(sentence: str) -> bool:
    return bool(_NUMBER.search(sentence)) and not refuses(sentence)


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(in_digits(text).strip("$€£¥₹ ")))


def is_amount(text: str) -> bool:
    """Whether this is a number, perhaps with a unit, as in "7 (pears)". 007 is a code."""
    text = in_digits(text).strip("$€£¥₹ ")
    number = _NUMBER.match(text)
    if number is None or re.match(r"0\d", text) or not number_in(text):
        return False
    return bool(re.fullmatch(r" ?\(\D+\)| ?[^\d\s]{0,15}", text[number.end() :]))


def same_number(first: str, second: str) -> bool:
    """Whether two results of `number_in` are equal. 50% equals both 50 and 0.5."""
    a = _NUMBER.fullmatch(first)
    b = _NUMBER.fullmatch(second)
    if not a or not b:
        return False
    x = _value(a)
    y = _value(b)
    if a["percent"] and not b["percent"] and _close(x / 100, y):
        return True
    if b["percent"] and not a["percent"] and _close(x, y / 100):
        return True
    return _close(x, y)


def _answers_first(text: str) -> bool:
    """Whether a number has the first line to itself, and what follows only explains it."""
    alone = [is_number(line.strip("*. ")) for line in text.split("\n")]
    return alone[0] and not any(alone[1:])


def _pick(sentence: str, index: int) -> str:
    """A sentence's first or last number, leaving out its reasons, asides and working."""
    sentence = _narrowed(sentence, _ASIDE.sub("", sentence))
    sentence = _narrowed(sentence, _REASON.split(sentence)[0])
    sentence = _narrowed(sentence, sentence.rpartition("=")[2])
    if not _HEDGE.search(sentence):
        sentence = _narrowed(sentence, "; ".join(_BOLD.findall(sentence)))
    found = list(_NUMBER.finditer(sentence))[index]
    before = sentence[max(0, found.start() - 24) : found.start()]
    if _PART_BEFORE.search(before) or _PART_AFTER.match(sentence, found.end()):
        return ""
    if len(found[0]) > _LONGEST or float(found["divisor"] or 1) == 0:
        return ""
    return found[0]


def _narrowed(sentence: str, part: str) -> str:
    return part if _NUMBER.search(part) else sentence


def _value(number: re.Match[str]) -> Fraction:
    value = Fraction(number["digits"])
    value *= Fraction(10) ** int(number["exponent"] or 0)
    value /= Fraction(number["divisor"] or 1)
    value += int(number["whole"] or 0)
    return -value if number["minus"] else value


def _close(x: Fraction, y: Fraction) -> bool:
    """Whole numbers must be equal. Others may differ by a float's rounding."""
    if x.denominator == y.denominator == 1:
        return x == y
    return abs(x - y) * 10**12 <= abs(y)
