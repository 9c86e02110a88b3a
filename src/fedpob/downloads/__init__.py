"""Fetch the public data behind the published figures. `fedpob data` runs `download`.

Read this file first. `sources.toml` pins every file, and `_capo.py` builds tables from pickles.
"""

import logging
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from tqdm import tqdm

from fedpob._base.checks import check_texts
from fedpob._base.writing import write_text
from fedpob.downloads._capo import outcome_table
from fedpob.downloads._mirror import GITHUB, check_mirror, fetch
from fedpob.downloads._sources import SOURCES, DataFile, Source

__all__ = ["SOURCES", "download"]

_log = logging.getLogger("fedpob")


def download(
    names: str | Iterable[str] | None = None, *, out: str | Path, mirror: str = GITHUB
) -> dict[str, Path]:
    """Put each named source (default: all of `SOURCES`) in `out`, and return their folders.

    A file that is already there, unchanged, is not fetched again. `mirror` stands in for GitHub,
    before /OWNER/REPOSITORY/COMMIT/PATH. A failed download raises RuntimeError.
    """
    folders = {name: Path(out) / name for name in _chosen(names)}
    mirror = check_mirror(mirror)
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)  # a bad `out` fails before any download

    for name, folder in folders.items():
        source = SOURCES[name]
        for file in tqdm(source.files, desc=name, unit="file", leave=False, disable=None):
            path = folder / file.name
            if path.exists() and sha256(path.read_bytes()).hexdigest() == file.sha256:
                continue
            text = _content(source, file, mirror)
            if path.exists():
                _log.warning("%s differed from the published file, and is replaced", path)
            write_text(path, text)
    return folders


def _chosen(names: str | Iterable[str] | None) -> list[str]:
    if names is None:
        return list(SOURCES)
    if isinstance(names, str):
        names = [names]
    chosen = check_texts("the names", list(names))
    for name in chosen:
        if name not in SOURCES:
            raise ValueError(f"there is no data called {name!r}; choose from {', '.join(SOURCES)}")
    return list(chosen)


def _content(source: Source, file: DataFile, mirror: str) -> str:
    parts = []
    for path, digest in file.parts.items():
        parts.append(fetch(mirror, f"{source.repository}/{source.commit}/{path}", digest))
    if file.model is None:
        return parts[0].decode()

    table = outcome_table(file.model, parts)
    if sha256(table.encode()).hexdigest() != file.sha256:
        raise RuntimeError(f"the table {file.name} came out unlike the one that was published")
    return table
