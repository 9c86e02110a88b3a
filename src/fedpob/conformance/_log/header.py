"""The first line of a log: the algorithm and its settings."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedpob import Array
from fedpob._base.checks import check_array, check_fraction, check_integer, check_positive
from fedpob.adapter._protocol import READINGS, Json, plain
from fedpob.conformance._log.fields import count, field, flat, loaded, one_of, whole

FORMAT = 1
MAX_LOGITS = 10_000_000  # FedOne's length × size

ALGORITHMS = {"fedpob": "fedpob", "fedpob-pref": "pref", "fedone": "fedone"}  # keys of READINGS

# A log has the readings of an adapter, and some about what only a script's own loop can do.
_ROUND_0 = {"round0": ("data", "round")}
LOG_READINGS: dict[str, dict[str, tuple[Any, ...]]] = {
    "linucb": {},
    "fedpob": {
        **READINGS["fedpob"],
        "absent": ("waits", "uploads", "asks"),
        "clock": ("rounds", "plays"),
        **_ROUND_0,
    },
    "fedpob-pref": {**READINGS["pref"], "absent": ("waits", "uploads"), **_ROUND_0},
    "fedone": READINGS["fedone"],
}

_FIELDS = {"format", "algorithm", "precision", "tolerance", "readings", "arms", "agents", "d"}


class Header(NamedTuple):
    algorithm: str
    settings: Json  # checked, under the protocol's names. `agents` is None if it is not stated
    readings: Json  # as declared
    precision: str | None
    tolerance: float | None
    pools: list[Array]  # one for each agent, one for all, or none
    ignored: set[str]  # fields that mean nothing to us, and may be misspelt ones


def read_header(line: Json, folder: Path) -> Header:
    if "format" not in line:
        raise ValueError(f'a log starts with a line of settings, which has "format": {FORMAT}')
    if line["format"] != FORMAT:
        raise ValueError(f"this version reads format {FORMAT}, not {line['format']!r:.20}")
    algorithm = one_of("algorithm", field(line, "algorithm"), LOG_READINGS)
    precision = one_of("precision", line.get("precision"), ("float64", "float32", None))
    readings = _readings(algorithm, line.get("readings") or {})
    given = {key: value for key, value in line.items() if value is not None}
    tolerance = check_fraction("tolerance", line["tolerance"]) if "tolerance" in given else None

    pools: list[Array] = []
    agents = None
    if algorithm != "fedone" and "arms" in given:
        pools, agents = _pools(line["arms"], folder)
    if "agents" in given:
        stated = count(line, "agents", 1)
        if agents not in (None, stated):
            raise ValueError(f"agents is {stated}, but arms has {agents} pools")
        agents = stated

    if algorithm == "fedone":
        settings = _fedone_settings(given, folder)
    elif algorithm == "fedpob-pref":
        settings = _pref_settings(given, pools, folder)
    else:
        settings = _ucb_settings(line)
    settings["agents"] = agents
    ignored = given.keys() - _FIELDS - settings.keys()
    return Header(algorithm, settings, readings, precision, tolerance, pools, ignored)


def _readings(algorithm: str, declared: Any) -> Json:
    """Those of another algorithm are let through, so that one declaration can serve all."""
    if not isinstance(declared, dict):
        raise ValueError('readings must be an object, such as {"trigger": "fresh"}')
    own = LOG_READINGS[algorithm]
    known = {name: values for each in LOG_READINGS.values() for name, values in each.items()} | own
    known["solver"] += ("own",)  # it would explain any θ_a, so it is never tried unasked
    for name, value in declared.items():
        one_of("a reading", name, known)
        one_of(name, value, known[name])
    return {name: value for name, value in declared.items() if name in own}


def _ucb_settings(line: Json) -> Json:
    settings: Json = {
        "lam": check_positive("lam", field(line, "lam")),
        "nu": check_positive("nu", field(line, "nu"), or_zero=True),
    }
    if line["algorithm"] == "linucb":
        actions = None if line.get("actions") is None else count(line, "actions", 1)
        return settings | {"actions": actions}

    D = field(line, "D")
    if D in (None, "inf", np.inf):  # JSON itself has no infinity
        return settings | {"D": np.inf}
    if D in ("-inf", -np.inf):
        return settings | {"D": -np.inf}
    return settings | {"D": float(check_array("D", D))}


def _pref_settings(line: Json, pools: list[Array], folder: Path) -> Json:
    theta0 = flat(plain(loaded(field(line, "theta0"), folder)))
    if not isinstance(theta0, list):
        theta0 = [theta0]
    theta0 = check_array("theta0", theta0, pools[0].shape[1] if pools else None)
    settings: Json = {
        "lam": check_positive("lam", field(line, "lam")),
        "delta": check_fraction("delta", field(line, "delta")),
        "theta0": theta0,
        "d": check_integer("d", whole(line.get("d", len(theta0))), len(theta0)),
        "steps": check_integer("steps", whole(line.get("steps", 30)), 1, 100_000),
        "rate": check_positive("rate", line.get("rate", 0.001)),
    }
    if "kappa_mu" in line:
        settings["kappa_mu"] = check_positive("kappa_mu", line["kappa_mu"])
    return settings


def _fedone_settings(line: Json, folder: Path) -> Json:
    decay = line.get("weight_decay", 0.01)
    settings: Json = {
        "length": count(line, "length", 1),
        "size": count(line, "size", 1),
        "samples": count(line, "samples", 2),
        "eta": check_positive("eta", field(line, "eta")),
        "weight_decay": check_positive("weight_decay", decay, or_zero=True),
    }
    shape = settings["length"], settings["size"]
    if shape[0] * shape[1] > MAX_LOGITS:
        raise ValueError(f"length × size is above {MAX_LOGITS:,}, which is the limit")
    if "tau" in line:
        settings["tau"] = check_positive("tau", line["tau"])
    if "alpha0" in line:
        settings["alpha0"] = check_array("alpha0", loaded(line["alpha0"], folder), *shape)
    return settings


def _pools(value: Any, folder: Path) -> tuple[list[Array], int | None]:
    """The pools as given, and the number of agents: None if one matrix serves them all."""
    value = loaded(value, folder)
    if _is_matrix(value):
        return [check_array("arms", value, None, None)], None
    if not _is_filled(value):
        raise ValueError("arms must hold a matrix, or the path of a .npy file, for each agent")
    pools: list[Array] = []
    for a, pool in enumerate(value):
        d = pools[0].shape[1] if pools else None
        pools.append(check_array(f"the arms of agent {a}", loaded(pool, folder), None, d))
    return pools, len(pools)


def _is_filled(value: Any) -> bool:
    return (isinstance(value, list) or np.ndim(value) > 0) and len(value) > 0


def _is_matrix(value: Any) -> bool:
    return _is_filled(value) and _is_filled(value[0]) and not _is_filled(value[0][0])
