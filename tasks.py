"""Read examples, prompt pools and score tables."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedpob import Array


@dataclass(frozen=True)
class Table:
    """One model's recorded scores for a pool of distinct prompts."""

    name: str
    task: str
    model: str
    prompts: list[str]
    scores: Array
    embeddings: Array | None


def read_tables(path: str | Path) -> list[Table]:
    path = Path(path)
    if path.is_dir():
        return [t for p in sorted(path.rglob("*.json")) for t in read_tables(p)]
    doc = json.loads(path.read_text())
    if "prompts_set" in doc:
        rows = [(p, {doc["gpt"]: s}) for p, s in doc["prompts_set"].items()]
    else:
        rows = [(r["template"], r["accs"]) for r in doc["paraphrases"].values()]
    groups: dict[str, list[int]] = {}
    for i, (p, _) in enumerate(rows):
        groups.setdefault(p.strip(), []).append(i)
    U = np.load(path.with_suffix(".npy")).astype(float)[[g[0] for g in groups.values()]]
    U /= np.linalg.norm(U, axis=1, keepdims=True)
    return [
        Table(
            f"{path.stem}/{m}",
            path.stem,
            m,
            list(groups),
            np.array([np.mean([rows[i][1][m] for i in g]) for g in groups.values()]),
            U,
        )
        for m in rows[0][1]
    ]
