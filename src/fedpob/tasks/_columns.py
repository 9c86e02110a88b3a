"""Find a sheet's columns by name."""

import re
import unicodedata
from collections.abc import Sequence

from fedpob import sheets
from fedpob._base.languages import headings
from fedpob.sheets._sheet import OtherFile, Row, Sheet, as_names, check_limit, is_filled, notice


def key(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]", "", name.replace("#", "no"))


def usual(role: str) -> tuple[str, ...]:
    """The names of a column with this role, best first, as `key` spells them."""
    return tuple(dict.fromkeys(map(key, headings(role))))


INPUTS = usual("input")
ANSWERS = usual("answer")
PROMPTS = usual("prompt")

NUMBER = re.compile(r"([-+−]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?)\s*%?")
_INDEX = re.compile(rf"unnamed\d*|(prompt|row)?({'|'.join(usual('index'))})|row|(index)?level0")


def is_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(key(name)) or re.search(r"[\W_]id$", name, re.I))


def find(columns: list[str], given: str | None, names: Sequence[str] = ()) -> list[int]:
    """The columns that have the given name, or else one of `names` or its plural, best first."""
    if given in columns:
        return [i for i, column in enumerate(columns) if column == given]
    if given is None:
        wanted = [name + ending for name in names for ending in ("s", "")]
    else:
        wanted = [key(given)]
    keys = [key(column) for column in columns]
    return [i for name in wanted if name and name in keys for i, k in enumerate(keys) if k == name]


def only(sheet: Sheet, found: list[int]) -> int:
    """The best of the columns found, which must not have a twin."""
    names = [sheet.columns[i] for i in found[:2]]
    if len(names) == 2 and key(names[0]) == key(names[1]):
        raise ValueError(f"{sheet.path} has two columns named {names[0]!r}; rename one")
    return found[0]


def choose(sheet: Sheet, found: list[int], role: str) -> int:
    """The best of the columns found, with a notice if there is another."""
    best = only(sheet, found)
    if len(found) > 1:
        read = sheet.columns[best]
        other = sheet.columns[found[1]]
        notice(f"{sheet.path}: read {read!r}, not {other!r}; --{role}-column chooses")
    return best


def likely_header(sheet: Sheet) -> list[str]:
    """The widest of the first rows of a sheet in which no header was found."""
    return max((as_names(row.cells) for row in sheet.rows[:5]), key=len, default=[])


def lacks(sheet: Sheet, what: str) -> OtherFile:
    seen = likely_header(sheet)
    if len(seen) > 1 and not sheet.keyed and _looks_like_data(sheet, seen):
        return OtherFile(
            f"{sheet.path} has no header row: add a first row that names the columns, "
            f"above {seen!r:.150}"
        )
    return OtherFile(f"{sheet.path} needs {what}; found {seen!r:.150}{sheet.advice}")


def _looks_like_data(sheet: Sheet, cells: list[str]) -> bool:
    """Headings are short, are not numbers, and do not come again in their own column."""
    if find(cells, None, INPUTS + ANSWERS + PROMPTS):
        return False
    rows = [as_names(row.cells) for row in sheet.rows[:100]]
    for i, cell in enumerate(cells):
        is_sentence = len(cell.split()) > 4 or cell.endswith(("?", "!", ".")) and " " in cell
        comes_again = cell and sum(row[i : i + 1] == [cell] for row in rows) > 1
        if is_sentence or comes_again or NUMBER.fullmatch(cell):
            return True
    return False


def take_as_list(sheet: Sheet, column: str) -> bool:
    """Take a file with no header and one cell a row for that column."""
    used = {i for row in sheet.rows for i, cell in enumerate(row.cells) if is_filled(cell)}
    if len(used) != 1 or sheet.keyed:
        return False
    check_limit(sheet.path, len(sheet.rows), sheets.MAX_ROWS, "rows")
    (i,) = used
    sheet.columns = [column]
    sheet.rows = [Row(row.place, [row.cells[i]]) for row in sheet.rows]
    if sheet.path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        first = sheet.rows[0].cells[0]
        notice(f"{sheet.path} has no {column!r} heading, so the first {column} is {first!r:.60}")
    return True


def is_empty(sheet: Sheet, column: int) -> bool:
    cells = (str(cell).strip().casefold() for cell in sheet.column(column))
    return all(cell in ("", "none", "null", "nan", "n/a", "[]") for cell in cells)


def texts_of(sheet: Sheet, column: int, role: str) -> list[str]:
    texts = [sheet.text(row, row.cells[column]) for row in sheet.rows]
    check_filled(sheet, texts, role)
    return texts


def check_filled(sheet: Sheet, texts: list[str], role: str) -> None:
    if not texts:
        raise ValueError(f"{sheet.path} has no rows under its header")
    if "" in texts:
        raise sheet.error(sheet.rows[texts.index("")], f"the {role} is empty")
