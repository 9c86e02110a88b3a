"""Read and check a node's config."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from federation.protocol import whole_number
from fedpob import llm

# The flags of `fedpob optimize` that are a party's own. The run decides the others.
POOL_FLAGS = (
    *("prompts", "prompt-column", "pool-size", "writer-model", "shots"),
    *("embeddings", "embedding-model", "embedding-url"),
)
FLAGS = (
    *("examples", "test", "validation-size", "skip"),
    *("input-column", "input-template", "answer-column", "records", "encoding"),
    *POOL_FLAGS,
    *("start", "start-file", "metric", "paper-metric", "extract", "role", "template"),
    *("model", "base-url", "api-key-env", "max-tokens", "workers", "timeout", "retries"),
    *("request-json", "max-calls", "store"),
)
KEYS = ("agent", "out", "table", "btl-scale", *FLAGS)
_REPEATED = ("input-column", "skip")


class NodeConfig(NamedTuple):
    agent: int
    out: Path
    encoder: str  # the name of the embedding model
    btl_scale: float
    table: Path | None  # recorded scores, in place of an LLM
    flags: dict[str, Any]


def read_config(given: Mapping[str, Any]) -> NodeConfig:
    config = _with_lists(given)
    for key in config:
        if key not in KEYS:
            raise ValueError(f"the node config has no key {key!r}, only {', '.join(KEYS)}")
    needed = ["agent", "out"]
    if "table" not in config:
        needed += ["examples", "model"]
    if missing := [key for key in needed if key not in config]:
        raise ValueError(f"the node config needs {', '.join(missing)}")

    scale = config.get("btl-scale", 1)
    if not isinstance(scale, int | float) or not 0 <= scale < math.inf:
        raise ValueError(f"btl-scale must be a number of at least 0, not {scale!r}")
    if "max-calls" in config:
        whole_number("max-calls", config["max-calls"], 0)
    return NodeConfig(
        agent=config["agent"],
        out=Path(config["out"]),
        encoder=config.get("embedding-model", llm.MPNET),
        btl_scale=scale,
        table=Path(config["table"]) if "table" in config else None,
        flags={key: config[key] for key in FLAGS if key in config},
    )


def _with_lists(given: Mapping[str, Any]) -> dict[str, Any]:
    """Flower's configs have no lists, so a flag is repeated as `skip.1`, `skip.2` and so on."""
    config: dict[str, Any] = {}
    for key, value in given.items():
        name = key.partition(".")[0]
        if name in _REPEATED:
            config.setdefault(name, []).append(value)
        else:
            config[key] = value
    return config
