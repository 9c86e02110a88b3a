"""Give each node its own part of a recorded table."""

from pathlib import Path
from typing import Any

import numpy as np
from federation.protocol import Terms

from fedpob import experiments, outcomes, tasks


def share_out(
    table: tasks.Table | outcomes.OutcomeTable, terms: Terms, folder: Path
) -> list[dict[str, Any]]:
    """Split the prompts as `fedpob replay` does, and the examples too. Returns the node configs."""
    assert table.embeddings is not None
    agents = terms["agents"]
    if isinstance(table, outcomes.OutcomeTable) and table.outcomes.shape[1] < agents:
        raise ValueError(f"{table.name} has too few examples for {agents} nodes")
    configs = []
    for a, rows in enumerate(experiments.split_pools(len(table.prompts), agents, terms["seed"])):
        home = folder / f"party{a}"
        home.mkdir()
        prompts = [table.prompts[row] for row in rows]
        if isinstance(table, outcomes.OutcomeTable):
            path = home / "table.json"
            own = table.outcomes[rows, a::agents]
            outcomes.write_outcomes(path, table.model, prompts, own, table.embeddings[rows])
        else:
            path = home / "table.csv"
            scores = table.scores[rows].tolist()
            tasks.write_csv(path, ["prompt", "score"], list(zip(prompts, scores, strict=True)))
            np.save(path.with_suffix(".npy"), table.embeddings[rows])
        configs.append({"agent": a, "out": str(home), "table": str(path)})
    return configs
