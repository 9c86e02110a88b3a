"""A node's state between requests, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from federation.protocol import Packet, Terms, load, save


@dataclass
class Checkpoint:
    terms: Terms
    agent: int  # its number
    pool: str  # a fingerprint of what its rows and examples mean
    synced: int = 0  # the round of the last broadcast that it took
    upload: int = 0  # the round of its last upload
    played: list[Any] = field(default_factory=list)  # [round, query, feedback] for each step
    outbox: dict[str, Any] = field(default_factory=dict)  # that upload, until the server has it
    variables: dict[str, Any] = field(default_factory=dict)  # the agent's attributes


_HEADER = ("terms", "agent", "pool", "synced", "upload", "played")


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    header = {name: getattr(checkpoint, name) for name in _HEADER}
    header["scalars"] = {}
    arrays = {f"outbox.{name}": x for name, x in checkpoint.outbox.items()}
    for name, value in checkpoint.variables.items():
        if isinstance(value, np.ndarray | np.generic):
            arrays[f"agent.{name}"] = value
        else:
            header["scalars"][name] = value
    save(path, Packet(header, arrays))


def read_checkpoint(path: Path) -> Checkpoint:
    header, arrays = load(path)
    try:
        fields = {name: header[name] for name in _HEADER}
        variables = header["scalars"] | _part(arrays, "agent.")
    except KeyError as error:
        raise ValueError(f"{path}: is no checkpoint, since it lacks {error}") from None
    return Checkpoint(**fields, outbox=_part(arrays, "outbox."), variables=variables)


def _part(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): arrays[name][()] for name in names}  # [()] unwraps a scalar
