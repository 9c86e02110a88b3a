"""Tie a file of embeddings to the prompts that it was made for.

The files that we write hold a second array after the matrix: the SHA-256 of the prompts.
`np.load` reads only the first, so they are ordinary .npy files to every other program.
"""

import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedpob import Array

_MARK = b"fedpob prompts 1 "  # the number is the format's
_SIZE = len(_MARK) + 32


def _fingerprint(prompts: Sequence[str]) -> bytes:
    """It ignores blank space, which spreadsheets and editors change unasked."""
    words = [prompt.split() for prompt in prompts]
    return _MARK + hashlib.sha256(json.dumps(words).encode()).digest()


def save_embeddings(path: Path, prompts: Sequence[str], U: Array) -> None:
    """Write a row for each prompt. The file changes at once or not at all."""
    draft = path.with_name(f".{path.name}.tmp")
    with draft.open("wb") as file:
        np.save(file, U.astype(np.float32))
        np.save(file, np.frombuffer(_fingerprint(prompts), np.uint8))
    draft.replace(path)


def made_for(path: Path, prompts: Sequence[str]) -> bool | None:
    """Whether the file was made for these prompts in this order; None if it does not say."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - _SIZE))
        ending = file.read()
    if not ending.startswith(_MARK):
        return None
    return ending == _fingerprint(prompts)
