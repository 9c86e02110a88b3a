"""The commands that call a live LLM: optimize, pool and record."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
from fedpob.store import Store

from fedpob import live, llm, tasks


def _record(args: Namespace) -> None:
    examples, pool = tasks.read_examples(args.examples), tasks.read_pool(args.prompts)
    model = llm.Local(args.model, max_tokens=args.max_tokens)
    metric = args.metric or tasks.default_metric(args.examples)
    U = llm.embed(pool.prompts) if pool.embeddings is None else pool.embeddings
    with Store(args.store or args.out / "replies.sqlite") as store:
        scores = live.record(
            model, pool.prompts, examples, metric=metric, template=args.template, store=store
        )
    table = args.out / f"{args.prompts.stem}.csv"
    tasks.write_csv(
        table,
        ["prompt", model.name],
        list(zip(pool.prompts, scores.round(6).tolist(), strict=True)),
    )
    np.save(table.with_suffix(".npy"), U.astype(np.float32))
    print(f"Best {scores.max():.3f}, median {np.median(scores):.3f}. Wrote {table}")


def add_commands(command: Callable[..., ArgumentParser]) -> None:
    add = command("record", _record, "score a whole pool into a table", "").add_argument
    add("--examples", type=Path, required=True, help="inputs and their accepted answers")
    add("--prompts", type=Path, required=True, help="the pool")
    add("--model", required=True, help="a Hugging Face model")
    add("--out", type=Path, required=True, help="the folder for results")
    add("--store", type=Path, help="a shared reply store")
    add("--max-tokens", type=int, default=256, help="the longest reply")
    add("--metric", help="how replies are scored")
    add("--template", default=live.TEMPLATE, help="the request, with {prompt} and {input}")
