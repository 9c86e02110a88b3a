"""`sources.toml`, as Python objects."""

import tomllib
from importlib import resources
from typing import Any, NamedTuple


class DataFile(NamedTuple):
    name: str  # its path in the user's folder for this source
    sha256: str
    parts: dict[str, str]  # the SHA-256 of each path in the repository that it is made from
    model: str | None = None  # set for an outcome table, whose parts are pickles


class Source(NamedTuple):
    about: str
    credit: str
    licence: str
    repository: str
    commit: str
    files: list[DataFile]


def _source(entry: dict[str, Any]) -> Source:
    folder = entry.pop("folder")
    renamed = entry.pop("renamed", {})
    files = []
    for name, digest in entry.pop("copies", {}).items():
        path = renamed.get(name, name)
        files.append(DataFile(name, digest, {f"{folder}/{path}": digest}))
    for name, table in entry.pop("tables", {}).items():
        parts = {f"{folder}/{path}": digest for path, digest in table["pickles"].items()}
        files.append(DataFile(name, table["sha256"], parts, table["model"]))
    return Source(files=files, **entry)


_TEXT = (resources.files("fedpob.downloads") / "sources.toml").read_text("utf-8")
SOURCES = {name: _source(entry) for name, entry in tomllib.loads(_TEXT).items()}
