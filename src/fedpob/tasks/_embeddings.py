"""Read the embeddings of a pool from a .npy file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedpob import Array
from fedpob.sheets._sheet import check_limit, notice
from fedpob.tasks._fingerprint import made_for

MAX_NUMBERS = 100_000_000  # in a file of embeddings


def embeddings_for(pool: Path, prompts: Sequence[str], given: str | Path | None) -> Array | None:
    """A row for each prompt, repeats included, from the given file or the one beside the pool."""
    path = pool.with_suffix(".npy") if given is None else Path(given)
    if given is None and not (path.exists() or path.is_symlink()):
        return None
    if _is_for_others(path, prompts):
        cause = f"{path} was made for other prompts than those now in {pool}, or another order"
        if given is not None:
            raise ValueError(f"{cause}; embed them again")
        notice(f"{cause}, so it is not used")
        return None
    return read_embeddings(path, len(prompts))


def _is_for_others(path: Path, prompts: Sequence[str]) -> bool:
    try:
        return path.is_file() and made_for(path, prompts) is False
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None


def read_embeddings(path: str | Path, rows: int) -> Array:
    """The matrix in a .npy file, which must have this many rows, each scaled to unit length."""
    path = Path(path)
    try:
        stored = np.lib.format.open_memmap(path, mode="r")  # reads the header only; no pickles
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # NumPy's header parser raises several kinds
        raise ValueError(f"{path} is not a complete .npy array of plain numbers") from None
    if stored.ndim != 2 or stored.dtype.kind not in "fiu" or not stored.shape[1]:
        raise ValueError(f"{path} must be a matrix of numbers, not {stored.dtype} {stored.shape}")
    if len(stored) != rows:
        counts = f"{len(stored)} rows, but its pool has {rows} prompts"
        raise ValueError(f"{path} has {counts}, repeats included; embed them again")
    check_limit(path, stored.size, MAX_NUMBERS, "numbers")

    U = np.array(stored, dtype=np.float64)
    size = np.abs(U).max(axis=1)
    if not np.isfinite(size).all():
        raise ValueError(f"{path}: row {np.isfinite(size).argmin()} (from 0) has NaN or infinity")
    if not size.all():
        raise ValueError(f"{path}: row {size.argmin()} (from 0) is all zeros")
    U /= size[:, None]  # so that the squares neither overflow nor vanish
    U /= np.linalg.norm(U, axis=1, keepdims=True)
    return U
