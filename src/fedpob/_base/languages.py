"""Read `languages.toml`, the one table of what words mean in each language."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

Language = dict[str, Any]

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, and Korean joins its endings
# to its words. In these scripts a word may start or end between any two characters.
UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff"
HANGUL = r"\uac00-\ud7af"
# A letter or a digit of the alphabets that have spaces. Wider ranges would be slow to compile.
SPACED = r"(?:(?=[\0-\u0dff\u1e00-\u1fff])[^\W_])"

_TABLE: dict[str, Language] = tomllib.loads(
    Path(__file__).with_name("languages.toml").read_text("utf-8")
)
LANGUAGES = list(_TABLE.values())
_CHOICE = re.compile(r"\(([^()]*)\)")
_A_FEW_MORE = r"[^.!?:\n。！？：]{0,60}?"


def phrases(kind: str, language: Language | None = None) -> list[str]:
    """The phrases of a list such as "not" or "talk.greetings", in one language or in all."""
    found: list[str] = []
    for section in [language] if language else LANGUAGES:
        *tables, name = kind.split(".")
        for table in tables:
            section = section.get(table, {})
        for entry in section.get(name, []):
            found += spellings(entry)
    return list(dict.fromkeys(found))


def spellings(entry: str) -> Iterator[str]:
    """The phrases that an entry stands for: (a|b) c gives "a c" and "b c"."""
    choice = _CHOICE.search(entry)
    if choice is None:
        yield entry
        return
    for part in choice[1].split("|"):
        yield from spellings(entry[: choice.start()] + part + entry[choice.end() :])


def pattern(*kinds: str) -> str:
    """A regular expression for the longest phrase of these lists, as whole words."""
    listed = [phrase for kind in kinds for phrase in phrases(kind)]
    if not listed:
        raise KeyError(f"no language has words for {kinds}")
    edge = rf"(?:(?<!{SPACED})|(?!{SPACED}))"
    return f"{edge}{any_of(listed)}{edge}"


def any_of(listed: list[str]) -> str:
    """A regular expression for the longest of these phrases, in any case."""
    escaped = "|".join(map(re.escape, sorted(listed, key=len, reverse=True)))
    return "(?i:" + escaped.replace("'", "['’]").replace("…", _A_FEW_MORE) + ")"


def language_of(text: str) -> Language | None:
    """The language that has the most of its common words in a text. The first one wins a tie."""
    counts = [len(common.findall(text)) for common in _common_words()]
    return LANGUAGES[counts.index(max(counts))] if any(counts) else None


@cache
def _common_words() -> list[re.Pattern[str]]:
    lists = [phrases("common", language) for language in LANGUAGES]
    return [
        re.compile(rf"(?<!{SPACED}){any_of(common)}(?!{SPACED})" if common else "(?!)")
        for common in lists
    ]


def headings(role: str) -> tuple[str, ...]:
    """The names that a column with this role has in any language, best first."""
    names = phrases(f"headings.{role}")
    if not names:
        raise KeyError(f"no language has headings for {role!r}")
    return tuple(names)
