"""Work out which options an answer means, and give it as their letters."""

import hashlib
import math
import re
from collections.abc import Callable

from fedpob.sheets._sheet import Sheet, notice
from fedpob.tasks._cells import parsed
from fedpob.tasks._columns import key
from fedpob.tasks._options import Answers, Option, Options, are_only_letters, letter_at

_MARKS = re.compile(r"\(?(?:[A-Za-z]|\d\d?)\)?(?:[\s,;，、；]+\(?(?:[A-Za-z]|\d\d?)\)?)+")
_BY_CHANCE = 1 / 15  # answers that are less likely than this to stand where they do, were put there
_LABELS = "the options' labels"
_TEXTS = "the options' texts"
_FROM_0 = "indices from 0"
_FROM_1 = "indices from 1"

_Named = list[frozenset[Option]]  # for each of a row's answers, the options that it names


def unmask(sheet: Sheet, options: Options, column: int) -> None:
    """Answers such as [1, 0, 1] mark the right options, and are no indices."""
    masks = [parsed(cell) for cell in sheet.column(column)]
    for mask, offered in zip(masks, options.rows, strict=True):
        if not isinstance(mask, list) or len(mask) != len(offered):
            return
        if not all(mark in ("0", "1", False, True) for mark in mask):
            return
    for row, mask, offered in zip(sheet.rows, masks, options.rows, strict=True):
        marked = zip(offered, mask, strict=True)
        row.cells[column] = [option.text for option, mark in marked if mark in ("1", True)]


def names_options(options: Options, answers: list[Answers]) -> bool:
    """Whether most answers name an option, in one way or another."""
    rows = list(zip(answers, options.rows, strict=True))
    hits = [sum(bool(_named(how, given, offered)) for given, offered in rows) for how in _WAYS]
    return 2 * max(hits) > sum(len(offered) > 1 for offered in options.rows)


def as_letters(
    sheet: Sheet, options: Options, answers: list[Answers], select_all: bool
) -> tuple[Options, list[Answers]]:
    """The options as they are shown, and each answer as its option's letter.

    All rows must name their options in one way. With `select_all`, a row's answers are one set.
    """
    readings = _readings(options, answers)
    if not readings:
        return options, _unmatched(sheet, options, answers)
    if _FROM_0 in readings and options.from_zero:
        readings.pop(_FROM_1, None)
    how, named = next(iter(readings.items()))
    if any(other != named for other in readings.values()):
        raise ValueError(
            f"{sheet.path}: cannot tell whether the answers are {' or '.join(readings)}; "
            "write them as letters, or show the options your own way with --input-template"
        )
    bare = [row for row, offered in zip(sheet.rows, options.rows, strict=True) if len(offered) < 2]
    shown = options
    if how != _LABELS and _place_tells(options, named):  # the letters are ours to give
        notice(f"{sheet.path}: the right option stands in one place, so the options were shuffled")
        shown = options._replace(rows=[_shuffled(offered) for offered in options.rows])
    elif how in (_FROM_0, _FROM_1):
        first = 0 if how == _FROM_0 else 1
        notice(f"{sheet.path}: the answers' indices count from {first}, so {first} is (A)")
    if bare:
        notice(f"{sheet.path}, {bare[0].place}: a row with no options keeps its answer as it is")

    accepted = []
    for given, sets, offered in zip(answers, named, shown.rows, strict=True):
        if select_all and sets:
            sets = [frozenset().union(*sets)]
        letters = [_letters_of(chosen, offered) for chosen in sets]
        keeps_text = not sets or (how == _TEXTS and max(map(len, sets)) == 1)  # either may be said
        accepted.append((*given, *letters) if keeps_text else tuple(letters))
    return shown, accepted


def _letters_of(chosen: frozenset[Option], offered: list[Option]) -> str:
    if are_only_letters([option.text for option in offered]):
        letters = sorted(option.label for option in chosen)
    else:
        letters = [letter_at(i) for i, option in enumerate(offered) if option in chosen]
    return ", ".join(f"({letter})" for letter in letters)


def _place_tells(options: Options, named: list[_Named]) -> bool:
    """Whether the right option is nearly always the first, or the last, whatever it says."""
    pairs = zip(options.rows, named, strict=True)
    rows = [(offered, frozenset().union(*sets)) for offered, sets in pairs if sets]
    if len({option.text for _, right in rows for option in right}) < 2:
        return False
    for place in (0, -1):
        chances = [len(right) / len(offered) for offered, right in rows if offered[place] in right]
        if len(chances) >= 0.9 * len(rows) and math.prod(chances) < _BY_CHANCE:
            return True
    return False


def _shuffled(offered: list[Option]) -> list[Option]:
    """The order follows from the texts alone, so that editing other rows buys no reply again."""
    salt = "".join(sorted(option.text for option in offered))

    def lot(option: Option) -> bytes:
        return hashlib.sha256((salt + option.text).encode()).digest()

    return sorted(offered, key=lot)


def _by_label(answer: str, options: list[Option]) -> int | None:
    """B, (B), "option B" and "B) plum" all name the option B."""
    name = re.sub(r"^(?:option|choice|answer)", "", key(answer))
    for i, option in enumerate(options):
        if name and name in (key(option.label), key(option.label + option.text)):
            return i
    return None


def _by_text(answer: str, options: list[Option]) -> int | None:
    for same in (str, str.casefold):
        texts = [same(option.text) for option in options]
        if same(answer) in texts:
            return texts.index(same(answer))
    return None


def _by_index(first: int) -> Callable[[str, list[Option]], int | None]:
    def position(answer: str, options: list[Option]) -> int | None:
        number = re.fullmatch(r"(?:option|choice|answer)?[ _]?(\d{1,3})(?:\.0)?", answer, re.I)
        if number and 0 <= int(number[1]) - first < len(options):
            return int(number[1]) - first
        return None

    return position


_WAYS = {
    _LABELS: _by_label,
    _TEXTS: _by_text,
    _FROM_0: _by_index(0),
    _FROM_1: _by_index(1),
}


def _readings(options: Options, answers: list[Answers]) -> dict[str, list[_Named]]:
    """For each way of naming an option that fits every row, the options that it gives."""
    readings = {}
    for how in _WAYS:
        rows = []
        for given, offered in zip(answers, options.rows, strict=True):
            named = _named(how, given, offered)
            if named is None:
                break
            rows.append(named)
        else:
            readings[how] = rows
    if _LABELS in readings:  # the file's own numbers are not indices
        readings.pop(_FROM_0, None)
        readings.pop(_FROM_1, None)
    return readings


def _named(how: str, given: Answers, offered: list[Option]) -> _Named | None:
    named = []
    for answer in given if len(offered) > 1 else ():
        chosen = set()
        for part in _parts(answer, offered):
            position = _WAYS[how](part, offered)
            if position is None or not offered[position].text:
                return None
            chosen.add(offered[position])
        named.append(frozenset(chosen))
    return named


def _parts(answer: str, offered: list[Option]) -> list[str]:
    """One answer may select several options: "AC", "A, C" or ["A", "C"]."""
    if _by_text(answer, offered) is not None or _by_label(answer, offered) is not None:
        return [answer]
    if isinstance(listed := parsed(answer), list) and listed:
        return [str(part) for part in listed]
    if _MARKS.fullmatch(answer):
        return re.findall(r"\w+", answer)
    if re.fullmatch("[A-J]+", answer) and len(set(answer)) == len(answer):
        return list(answer)
    return [answer]


def _unmatched(sheet: Sheet, options: Options, answers: list[Answers]) -> list[Answers]:
    """Answers in words can stand as they are. A letter or an index that fits nothing cannot."""
    rows = list(zip(sheet.rows, answers, options.rows, strict=True))
    misses = {
        how: [(row, given) for row, given, offered in rows if _named(how, given, offered) is None]
        for how in _WAYS
    }
    how = min(misses, key=lambda how: len(misses[how]))
    row, given = misses[how][0]
    cause = f"the answer {given[0]!r:.40} is not among the options"
    if len(misses[how]) < len(rows):
        cause += f", while others are {how}"
    only_marks = all(re.fullmatch(r"-?\d+|\(?[A-Za-z]\)?", a) for given in answers for a in given)
    if only_marks or (how != _TEXTS and len(misses[how]) < len(rows) / 2):
        raise sheet.error(row, cause)
    notice(f"{sheet.path}, {row.place}: {cause}; all answers are kept as they are")
    return answers
