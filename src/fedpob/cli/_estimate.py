"""What `--dry-run` prints."""

import json
from argparse import Namespace
from collections.abc import Mapping

import numpy as np

from fedpob import tasks


def print_estimate(
    args: Namespace, stages: Mapping[str, int], prompts: list[str], examples: list[tasks.Example]
) -> None:
    calls, scoring = (
        sum(stages.values()),
        sum(stages.get(k, 0) for k in ("search", "scale", "report", "scoring")),
    )
    x, p = (
        np.mean([*map(len, texts)] or [100]) for texts in ([e.input for e in examples], prompts)
    )
    tokens_in = round((scoring * (p + x + 30) + (calls - scoring) * 5 * (2 * x + 20)) / 4)
    tokens_out = scoring * args.max_tokens + (calls - scoring) * max(args.max_tokens, 256)
    if getattr(args, "json", False):
        tokens = {"input_tokens": tokens_in, "output_tokens": tokens_out}
        return print(json.dumps({"format": 1, "calls": calls, "stages": stages, **tokens}))
    parts = ", ".join(f"{name} {n:,}" for name, n in stages.items() if n)
    print(f"At most {calls:,} calls ({parts}).")
    print(f"They take roughly {tokens_in:,} tokens in, and at most {tokens_out:,} out.")
    print("Stored replies are free; retries and embeddings are extra. --max-calls caps them all.")
