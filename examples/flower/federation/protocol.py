"""What the server and the nodes share: a run's terms, and packets on the wire and on disk."""

import json
import os
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import numpy as np

import fedpob
from fedpob import Array, _integer, methods, plus

FORMAT = 1  # of packets, checkpoints and records
METHODS = {**methods.REFERENCE, **plus.METHODS}
Terms = dict[str, Any]


class Packet(NamedTuple):
    header: dict[str, Any]  # fits in JSON
    arrays: dict[str, Any]


def make_terms(config: Mapping[str, Any]) -> Terms:
    """Everything on which the parties must agree, from the run's configuration."""
    name = config["method"]
    if name not in METHODS:
        raise ValueError(f"unknown method {name!r}; choose from {', '.join(METHODS)}")
    try:
        given = tomllib.loads(f"settings = {{{config['settings']}}}")["settings"]
    except tomllib.TOMLDecodeError:
        raise ValueError("settings must look like \"nu=0.5, trigger='fresh'\"") from None
    given = {key.replace("-", "_"): value for key, value in given.items()}
    settings = METHODS[name].settings(given)
    if unknown := sorted(given.keys() - settings.keys()):
        raise ValueError(f"{name} has no setting {unknown[0]!r}, only {', '.join(settings)}")
    for key, (kind, _, _) in METHODS[name].options().items():
        if kind is bool and not isinstance(settings[key], bool):
            raise ValueError(f"{key} must be true or false, not {settings[key]!r}")
    return {
        "format": FORMAT,
        "fedpob": fedpob.__version__,
        "method": name,
        "embedding-model": config["embedding-model"],
        **{key: _integer(key, config[key], 1) for key in ("dimension", "agents", "rounds")},
        "seed": _integer("seed", config["seed"], 0),
        **settings,
    }


def disagreement(node: Terms, run: Terms) -> str | None:
    for key in {**run, **node}:
        if node.get(key) != run.get(key):
            return f"its {key} is {node.get(key)!r:.80}, but the run's is {run.get(key)!r:.80}"
    return None


def build(
    terms: Terms, a: int = 0, arms: Array | None = None, prompts: Sequence[str] = ()
) -> tuple[Any, Any]:
    """Agent a and the server. A party knows no pool but its own, so the others are blanks."""
    method, d = METHODS[terms["method"]], terms["dimension"]
    pools, texts = [np.eye(1, d)] * terms["agents"], [[""]] * terms["agents"]
    if arms is not None:
        pools[a], texts[a] = arms, list(prompts)
    setup = methods.Setup(pools, d, terms["seed"], terms["rounds"], texts)
    team = method.build(setup, **method.settings(terms))
    return team.agents[a], team.server


def as_message(sender: Callable[..., Any], arrays: Mapping[str, Any]) -> Any:
    """These arrays as the named tuple that `sender` returns."""
    kind = get_type_hints(sender)["return"]
    if set(arrays) != set(kind._fields):
        raise ValueError(f"the message must hold exactly {', '.join(kind._fields)}")
    return kind(**arrays)


def save(path: Path, packet: Packet) -> None:
    """All or nothing, even if the process or the machine dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    with draft.open("wb") as file:
        np.savez(file, header=json.dumps({"format": FORMAT, **packet.header}), **packet.arrays)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def load(path: Path) -> Packet:
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file, allow_pickle=False))
        header = json.loads(arrays.pop("header").item())
    except Exception as error:  # a damaged archive fails in many ways
        raise ValueError(f"{path}: cannot be read ({error})") from None
    if header.get("format") != FORMAT:
        raise ValueError(f"{path}: has format {header.get('format')}, not {FORMAT}")
    return Packet(header, arrays)
