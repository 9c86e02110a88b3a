"""Find a good prompt against a live LLM: `optimize`, `record` and `make_pool`."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from fedpob.llm import Model, ask
from fedpob.store import Store
from tqdm import tqdm

from fedpob import Array, tasks

TEMPLATE = "Instruction: {prompt}\n\nInput: {input}\n Output:"  # the paper's, space and all


def _fill(template: str, **fields: str) -> str:
    """One pass over the template, so that braces in a prompt or an input stay text."""
    return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), template)


def score(
    llm: Model,
    prompt: str,
    examples: Sequence[tasks.Example],
    *,
    metric: str = "exact",
    template: str = TEMPLATE,
    store: Store | None = None,
) -> float:
    """One prompt's mean score on the examples."""
    from fedpob.metrics import METRICS

    texts = [_fill(template, prompt=prompt, input=e.input) for e in examples]
    replies = ask(llm, texts, store or Store())
    return float(
        np.mean([METRICS[metric](r, e.answers) for r, e in zip(replies, examples, strict=True)])
    )


def record(
    llm: Model,
    prompts: Sequence[str],
    examples: Sequence[tasks.Example],
    *,
    metric: str = "exact",
    template: str = TEMPLATE,
    store: Store | None = None,
) -> Array:
    """Every prompt's score on the same examples."""
    return np.array(
        [
            score(llm, p, examples, metric=metric, template=template, store=store)
            for p in tqdm(prompts, unit="prompt")
        ]
    )
