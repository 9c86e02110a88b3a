"""What both ends of `fedpob verify` agree on: protocol 1 of docs/conformance.md."""

from typing import Any, get_args

import numpy as np

import fedpob
from fedpob import fedone

Json = dict[str, Any]

PROTOCOL = 1
SMALL = 8  # above this dimension, `state` leaves out the d × d matrices
MATRICES = ("V", "V_last", "W_new", "W_sync")

PARTS = (
    "fedpob-solo",
    "fedpob-agent",
    "fedpob-server",
    "fedpob-loop",
    "pref-agent",
    "pref-server",
    "pref-loop",
    "fedone-agent",
    "fedone-server",
)

# The ways in which each algorithm may be read. The default comes first.
READINGS: dict[str, dict[str, tuple[Any, ...]]] = {
    "fedpob": {
        "trigger": get_args(fedpob.Trigger),
        "last": get_args(fedpob.Last),
        "repeats": (True, False),
    },
    "pref": {
        "duels": get_args(fedpob.Duels),
        "self_duels": (True, False),
        "solver": get_args(fedpob.Solver),
    },
    "fedone": {
        "law": get_args(fedone.Law),
        "optimizer": get_args(fedone.Optimizer),
    },
}


class Fault(Exception):
    """The candidate broke the protocol, so its algorithm could not be judged."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field  # the value that has the wrong form, if one has


def plain(value: Any) -> Any:
    """A copy made of the types that JSON has."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    return value
