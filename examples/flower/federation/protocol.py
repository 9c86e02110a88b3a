"""What the server and the nodes share: a run's terms, and packets on the wire and on disk."""

import json
import math
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import numpy as np

import fedpob
from fedpob import Array, baselines, methods, plus, race, tasks

FORMAT = 1  # of packets, checkpoints and records
METHODS = {
    **methods.REFERENCE,
    **plus.METHODS,
    **race.METHODS,
    "fedone": baselines.METHODS["fedone"],
}
Terms = dict[str, Any]


class Packet(NamedTuple):
    header: dict[str, Any]  # fits in JSON
    arrays: dict[str, Any]


class Pool(NamedTuple):
    """What an agent is told of its party."""

    prompts: list[str]
    embeddings: Array
    examples: int = 1  # how many a race may use
    start: int | None = None  # the row of the prompt in use today
    inputs: list[int] | None = None  # a number for each example, which repeats of an input share


def make_terms(config: Mapping[str, Any]) -> Terms:
    """Everything on which the parties must agree, from the run's configuration."""
    name = config["method"]
    if name not in METHODS:
        raise ValueError(f"unknown method {name!r}; choose from {', '.join(METHODS)}")
    terms = {
        "format": FORMAT,
        "fedpob": fedpob.__version__,
        "method": name,
        "embedding-model": config["embedding-model"],
        "dimension": whole_number("dimension", config["dimension"], 1),
        "agents": whole_number("agents", config["agents"], 1),
        "seed": whole_number("seed", config["seed"], 0),
        **_settings(name, config["settings"]),
    }
    calls = config.get("calls", 0)
    if races(terms):
        terms["calls"] = whole_number("calls, each node's budget in a race,", calls, 1)
        exchanges = whole_number("exchanges", terms["exchanges"], 0)
        terms["rounds"] = 2 * exchanges + 2  # at most; the spare ones let a late node catch up
    elif calls:
        raise ValueError(f"{name} counts rounds, not calls: for calls, set method='fedpob-race'")
    else:
        terms["rounds"] = whole_number("rounds", config["rounds"], 1)
    if writes(terms):
        terms["prompts"] = _shared_prompts(config.get("prompts", ""))
    return terms


def _shared_prompts(path: str) -> list[str]:
    """FedOne's clients need one vocabulary, so each makes it from the same prompts."""
    if not path:
        raise ValueError("fedone needs prompts='FILE': prompts on the server, whose words it uses")
    return tasks.read_pool(path).prompts


def _settings(name: str, text: str) -> dict[str, Any]:
    """All of a method's settings, from the text that changes some."""
    method = METHODS[name]
    try:
        table = tomllib.loads(f"settings = {{{text}}}")["settings"]
    except tomllib.TOMLDecodeError:
        raise ValueError("settings must look like \"nu=0.5, trigger='fresh'\"") from None
    given = {key.replace("-", "_"): value for key, value in table.items()}
    settings = method.settings(given)
    for key in given:
        if key not in settings:
            raise ValueError(f"{name} has no setting {key!r}, only {', '.join(settings)}")
    for key, (kind, _, _) in method.options().items():
        if kind is bool and not isinstance(settings[key], bool):
            raise ValueError(f"{key} must be true or false, not {settings[key]!r}")
    return settings


def whole_number(name: str, value: object, low: int, high: float = math.inf) -> int:
    if type(value) is int and low <= value <= high:
        return value
    limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    raise ValueError(f"{name} must be a whole number {limits}, not {value!r:.60}")


def races(terms: Terms) -> bool:
    return METHODS[terms["method"]].query == "calls"


def writes(terms: Terms) -> bool:
    """Whether the method writes prompts of its own, and so needs no pool and no embeddings."""
    return METHODS[terms["method"]].query == "texts"


def disagreement(node: Terms, run: Terms) -> str | None:
    for key in {**run, **node}:
        if node.get(key) != run.get(key):
            return f"its {key} is {node.get(key)!r:.80}, but the run's is {run.get(key)!r:.80}"
    return None


def make_setup(terms: Terms, pools: list[Pool]) -> methods.Setup:
    return methods.Setup(
        arms=[pool.embeddings for pool in pools],
        d=terms["dimension"],
        seed=terms["seed"],
        rounds=terms["rounds"],
        prompts=[pool.prompts for pool in pools],
        examples=[pool.examples for pool in pools],
        calls=terms.get("calls", 0),
        starts=[pool.start for pool in pools],
        inputs=[pool.inputs for pool in pools],
    )


def public_pool(terms: Terms) -> Pool:
    """What everybody knows of any party's pool: nothing, but for FedOne's shared prompts."""
    return Pool(terms.get("prompts", [""]), np.eye(1, terms["dimension"]))


def build_team(terms: Terms, a: int = 0, pool: Pool | None = None) -> methods.Team:
    """The team as agent a sees it. A party knows no pool but its own."""
    pools = [public_pool(terms)] * terms["agents"]
    pools[a] = pool or public_pool(terms)
    method = METHODS[terms["method"]]
    return method.build(make_setup(terms, pools), **method.settings(terms))


def build(terms: Terms, a: int = 0, pool: Pool | None = None) -> tuple[Any, Any]:
    """Agent a and the server."""
    team = build_team(terms, a, pool)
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
