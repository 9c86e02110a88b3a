"""Read `languages.toml`, the one table of what words mean in each language."""

import tomllib
from pathlib import Path
from typing import Any

_TABLE: dict[str, dict[str, Any]] = tomllib.loads(
    Path(__file__).with_name("languages.toml").read_text("utf-8")
)


def headings(role: str) -> tuple[str, ...]:
    """The names that a column with this role has in any language, best first."""
    names = [name for language in _TABLE.values() for name in _headings_of(language, role)]
    if not names:
        raise KeyError(f"no language has headings for {role!r}")
    return tuple(dict.fromkeys(names))


def _headings_of(language: dict[str, Any], role: str) -> list[str]:
    return list(language.get("headings", {}).get(role, []))
