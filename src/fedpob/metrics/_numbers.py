"""The number that a reply gives as its answer."""

import re
from fractions import Fraction

from fedpob.metrics._replies import find_answer, own_turn, plain_latex
from fedpob.metrics._words import plain, refuses, sentences

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_NAMES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_NAMED = {name: str(value) for value, name in enumerate(_NAMES.split())}
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)])-)?(?<![\dA-Za-z])(?<!\d\.)"
    r"(?:(?P<whole>\d+) (?=\d+/\d))?"
    r"(?P<digits>\d+(?:\.\d+|(?<!,\d),\d\d?(?!,?\d))?|\.\d+)"
    r"(?:(?:[eE]| ?(?:[x×*]|\\times) ?10\^\{?)(?P<exponent>[-+]?\d{1,3})(?!\d)\}?)?"
    r"(?: ?/ ?(?P<divisor>\d+(?:\.\d+)?))?"
    rf"(?: ?(?P<percent>%|percent\b)| (?P<scale>{'|'.join(_SCALES)})\b)?"
)
# A number beside one of these is only a part of an expression, a time, a range or a hedge.
_PART_BEFORE = re.compile(
    r"(?:[\d)] ?[+*/×^]|\d - |\d[-:]|\^|\d%? or|\d, \d+,|sqrt|√|\bnot)[ ${(]{0,3}$"
)
_PART_AFTER = re.compile(r" ?[+*/×^] ?[\d({]|[-:.]\d| - \d| or \$?-?\d| ?(?:\\pi|π|\\sqrt|√)")
_REASON = re.compile(r"\b(?:because|since)\b|, (?:as|not)\b")
_GROUPED = re.compile(  # 12 000, 1.000,5, 1.000.000 and 1,00,000
    r"(?<![\d.,])(?<!\d )\d{1,3}"
    r"(?:(?: \d{3})+|(?:\.\d{3})+(?=,\d)|(?:\.\d{3}){2,}|(?:,\d\d)+,\d{3})(?!\d)"
)
_ASIDE = re.compile(r"(?<=\s)\([^()]*\)(?=[.*]*$)")
_BOLD = re.compile(r"\*\*([^*:]+)\*\*")
_LONGEST = 1000  # characters of a number


def number_in(reply: str) -> str:
    """The first number after a label such as "Answer:", or else the reply's last number."""
    text, marked = find_answer(reply)
    text = _readable(own_turn(text))
    lines = sentences(text)
    if not lines:
        return ""
    opening = lines[0].strip("*$. ").casefold()
    with_numbers = [line for line in lines if _NUMBER.search(line) and not refuses(line)]
    if opening in _NAMED:
        return _NAMED[opening]
    if not with_numbers:
        return ""
    if lines[0] == with_numbers[0] and (marked or _answers_first(text)):
        return _pick(lines[0], 0)
    return _pick(with_numbers[-1], -1)


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(_readable(text).strip("$€£¥₹ ")))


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


def _readable(text: str) -> str:
    """Every number in one notation: no thousands marks, and fractions with a slash."""
    text = plain(plain_latex(text))
    text = re.sub(r"(?<=\d)(?=\\frac)", " ", text)
    text = re.sub(r"\\frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text)
    text = re.sub(r"(?<!\d )\b(?:minus|negative) (?=\d)", "-", text, flags=re.I)
    text = re.sub(r"(?<=\d)[kK]\b", " thousand", text)
    text = re.sub(r"(?<=[a-z])\^[23]\b|(?<=Rs)\.", " ", text)  # as in cm^2 and Rs.500
    return _GROUPED.sub(_ungrouped, text)


def _ungrouped(number: re.Match[str]) -> str:
    mark = re.sub(r"\d", "", number[0])[0]
    return number[0].replace(mark, "")


def _answers_first(text: str) -> bool:
    """Whether a number has the first line to itself, and what follows only explains it."""
    alone = [is_number(line.strip("*. ")) for line in text.split("\n")]
    return alone[0] and not any(alone[1:])


def _pick(sentence: str, index: int) -> str:
    """A sentence's first or last number, leaving out its reasons, asides and working."""
    sentence = _narrowed(sentence, _ASIDE.sub("", sentence))
    sentence = _narrowed(sentence, _REASON.split(sentence)[0])
    sentence = _narrowed(sentence, sentence.rpartition("=")[2])
    if " or " not in sentence:
        sentence = _narrowed(sentence, "; ".join(_BOLD.findall(sentence)))
    found = list(_NUMBER.finditer(sentence))[index]
    before = sentence[max(0, found.start() - 12) : found.start()]
    if _PART_BEFORE.search(before) or _PART_AFTER.match(sentence, found.end()):
        return ""
    if len(found[0]) > _LONGEST or float(found["divisor"] or 1) == 0:
        return ""
    return found[0]


def _narrowed(sentence: str, part: str) -> str:
    return part if _NUMBER.search(part) else sentence


def _value(number: re.Match[str]) -> Fraction:
    value = Fraction(number["digits"].replace(",", "."))
    value *= Fraction(10) ** int(number["exponent"] or 0)
    value /= Fraction(number["divisor"] or 1)
    value += int(number["whole"] or 0)
    value *= _SCALES.get(number["scale"], 1)
    return -value if number["minus"] else value


def _close(x: Fraction, y: Fraction) -> bool:
    """Whole numbers must be equal. Others may differ by a float's rounding."""
    if x.denominator == y.denominator == 1:
        return x == y
    return abs(x - y) * 10**12 <= abs(y)
