"""The commands that call a live LLM: optimize, pool and record."""

import json
import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from fedpob import _integer, live, llm, tasks
from fedpob.experiments import METHODS, Run, _scale_flag
from fedpob.metrics import METRICS
from fedpob.store import Stopped, Store
from fedpob.tasks import printable

_log = logging.getLogger("fedpob")
_KINDS = {"FILE": Path, "DIR": Path, "N": int, "X": float, "SCALE": _scale_flag}  # by metavar


# ---- What the commands share -------------------------------------------------------------------


def _endpoint(args: Namespace, name: str, url: str, max_tokens: int = 1) -> llm.Endpoint:
    key, ours = None, urlsplit(url)[:2] == urlsplit(args.base_url or url)[:2]
    named = args.api_key_env and ours  # a key is for one host only
    if named and not (key := os.environ.get(args.api_key_env)):
        raise ValueError("--api-key-env must be the name of an environment variable that is set")
    how = {name: getattr(args, name) for name in ("workers", "timeout", "retries")}
    return llm.Endpoint(name, url, api_key=key, max_tokens=max_tokens, **how)


def _model(args: Namespace, name: str | None = None, at_least: int = 1) -> llm.Model:
    args.base_url = args.base_url or os.environ.get("OPENAI_BASE_URL")
    name, tokens = name or args.model, max(at_least, _integer("--max-tokens", args.max_tokens, 1))
    if args.base_url:
        return _endpoint(args, name, args.base_url, tokens)
    return llm.Local(name, max_tokens=tokens)


def _embedder(args: Namespace, store: Store) -> Callable[..., Any] | None:
    if args.embeddings and (args.embedding_model or args.embedding_url):
        raise ValueError("give --embeddings or --embedding-model, not both")
    if not args.embedding_url:
        return partial(llm.embed, model=args.embedding_model) if args.embedding_model else None
    if not args.embedding_model:
        raise ValueError("--embedding-url needs --embedding-model")
    model = _endpoint(args, args.embedding_model, args.embedding_url)
    return partial(llm.embed, model=model, store=store)


def _examples(args: Namespace, path: Path, labelled: bool = True) -> list[tasks.Example]:
    columns = {"input_column": args.input_column, "answer_column": args.answer_column}
    return tasks.read_examples(path, labelled=labelled, **columns)


def _scoring(args: Namespace) -> dict[str, Any]:
    metric = args.metric or tasks.default_metric(args.examples)
    return {"metric": metric, "paper": args.paper_metric, "template": args.template}


@contextmanager
def _store(args: Namespace) -> Iterator[Store]:
    """The run's store. A run that stops says what it spent and how to go on."""
    path = None if args.dry_run else args.store or args.out / "replies.sqlite"
    if not args.dry_run:
        args.out.mkdir(parents=True, exist_ok=True)
    with Store(path, args.max_calls) as store:
        try:
            yield store
        except (RuntimeError, KeyboardInterrupt) as error:
            if store.usage()["calls"]:
                print(f"\r{_spent(store.usage())}", file=sys.stderr)
            if isinstance(error, Stopped):
                raise Stopped(f"{error}; replies are kept, and the same command resumes") from None
            raise


def _spent(usage: Mapping[str, Any]) -> str:
    def bill(part: Mapping[str, Any]) -> str:
        tokens = [part["input_tokens"], part["output_tokens"]]
        text = "tokens unknown" if None in tokens else "{:,} tokens in, {:,} out".format(*tokens)
        return text + (", cost unknown" if part["cost"] is None else f", cost {part['cost']:g}")

    total = usage["total"]
    lines = [f"Spent: {usage['calls']:,} calls, {usage['cache_hits']:,} cache hits, {bill(usage)}"]
    if usage["cache_hits"]:
        lines.append(f"With the stored replies: {total['replies']:,} replies, {bill(total)}")
    if total["empty"] or total["cut"]:
        lines.append(f"Empty replies: {total['empty']:,}. Cut by --max-tokens: {total['cut']:,}")
    return "\n".join(lines)


def _estimate(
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


def _guard(target: Path, *inputs: Path | None) -> Path:
    if any(path and target.exists() and target.samefile(path) for path in inputs):
        raise ValueError(f"{target} is an input and would be overwritten: choose another --out")
    return target


# ---- The commands ------------------------------------------------------------------------------


def _optimize(args: Namespace) -> None:
    files, vectors = args.prompts or [], args.embeddings or []
    if vectors and len(vectors) != len(files):
        raise ValueError("give one --embeddings for each --prompts")
    pools = [
        tasks.read_pool(file, embeddings=npy, prompt_column=args.prompt_column)
        for file, npy in zip(files, vectors or [None] * len(files), strict=True)
    ]
    examples = _examples(args, args.examples, labelled=not args.judge)
    test = _examples(args, args.test) if args.test else None
    if not pools:
        _guard(args.out / "pool.csv", args.examples, args.test)
    plain = "start validation_size method settings agents shared rounds budget seed judge criterion"
    options = {name: getattr(args, name) for name in plain.split()} | _scoring(args)
    options |= {"btl_scale": args.btl_scale, "pool_size": args.pool_size, "dry_run": args.dry_run}
    # A tight --max-tokens suits short answers, but not the writing of prompts or verdicts.
    options["writer"] = _model(args, args.writer_model, 256)
    options["judge_llm"] = _model(args, args.judge_model, 256)
    with _store(args) as store:
        options |= {"embeddings": _embedder(args, store), "store": store, "out": args.out}
        run = live.optimize(_model(args), examples, pools or None, test=test, **options)
    if args.dry_run:
        return _estimate(args, run, [p for pool in pools for p in pool.prompts], examples)
    run["table"] = "+".join(file.stem for file in files) or "pool"
    tasks.write_text(args.out / "optimize.json", live._document(run))
    print(live._document(run) if args.json else _report(run), end="")
    saved = [args.out / "optimize.json", *[args.out / "pool.csv"] * (not pools)]
    print(f"Saved {' and '.join(map(str, saved))}", file=sys.stderr)


def _report(run: Run) -> str:
    def row(name: str, validation: float | None, test: Any, sign: str = "") -> str:
        seen = "" if validation is None else f"{validation:.3f}"
        unseen = (
            "{score:{0}.3f}  ({low:{0}.3f} to {high:{0}.3f})".format(sign, **test) if test else ""
        )
        return f"{name:17}{seen:19}{unseen}".rstrip()

    winner, start, gain, sizes = run["winner"], run["start"], run["gain"], run["splits"]
    lines = ["Best prompt:", *(f"  {printable(line)}" for line in winner["prompt"].split("\n")), ""]
    if winner["validation"] is not None or winner["test"]:
        test = f"test ({sizes['test']}), 95% interval" if sizes["test"] else ""
        lines.append(
            f"{run['metric']:17}{'validation ({validation})'.format(**sizes):19}{test}".rstrip()
        )
        lines.append(row("best prompt", winner["validation"], winner["test"]))
        if start:
            lines.append(row("starting prompt", start["validation"], start["test"]))
        if gain:
            unclear = "  no clear gain" * (gain["low"] <= 0)
            lines.append(row("gain", None, gain, "+") + unclear)
        advice = "trust the test score" if sizes["test"] else "there is no test split to check it"
        lines.append(f"The best prompt's validation score is optimistic: {advice}.")
        if start and "duels" not in run and start["validation"] >= winner["validation"]:
            lines.append("The search found nothing better than your starting prompt: keep that.")
        lines.append("")
    search = "Search: {method}, {agents} agent(s), {rounds} rounds, {evaluations} evaluations"
    lines.append(search.format(**run))
    if "duels" in run:
        lines.append(
            "Duels: {verdicts} judged, {skips} skipped, {ties} tied".format(**run["duels"])
        )
    return "\n".join([*lines, _spent(run["usage"]), ""])


def _pool(args: Namespace) -> None:
    if not (args.examples or args.start):
        raise ValueError("give --examples, --start or both")
    shown = []
    if args.examples:  # the rows that `optimize` keeps out of its test split
        shown = live._split(_examples(args, args.examples), [], 1, args.seed, True).demonstrations
    target, model = _guard(args.out / "pool.csv", args.examples), _model(args)
    if args.dry_run:
        return _estimate(
            args, {"pool": live._TRIES * _integer("--size", args.pool_size, 2)}, [], shown
        )
    with _store(args) as store:
        how = {"start": args.start, "seed": args.seed, "store": store}
        prompts = live.make_pool(model, shown, args.pool_size, **how)
    tasks.write_csv(target, ["prompt"], [[prompt] for prompt in prompts])
    print(f"Wrote {len(prompts)} prompts to {target}\n{_spent(store.usage())}")


def _record(args: Namespace) -> None:
    examples, model = _examples(args, args.examples), _model(args)
    if args.validation_size is not None:
        examples = live._split(examples, [], args.validation_size, 0, False).validation
    pool = tasks.read_pool(
        args.prompts, embeddings=args.embeddings, prompt_column=args.prompt_column
    )
    target, columns = _guard(args.out / f"{args.prompts.stem}.csv", args.examples), {}
    with suppress(ValueError, OSError):  # keep what other models scored on this pool
        columns = {
            t.model: t.scores for t in tasks.read_tables(target) if t.prompts == pool.prompts
        }
    if not columns:
        _guard(target, args.prompts)
    if args.dry_run:
        return _estimate(
            args, {"scoring": len(pool.prompts) * len(examples)}, pool.prompts, examples
        )
    with _store(args) as store:
        U, embedder = pool.embeddings, _embedder(args, store)
        if embedder or (U is None and find_spec("sentence_transformers")):
            U = (embedder or llm.embed)(pool.prompts)
        scores = live.record(model, pool.prompts, examples, store=store, **_scoring(args))
    columns[model.name] = scores.round(6)
    rows = zip(pool.prompts, *(column.tolist() for column in columns.values()), strict=True)
    tasks.write_csv(target, ["prompt", *columns], list(rows))
    if U is None:
        _log.warning('wrote no embeddings: pip install ".[models]", or give --embedding-url')
    else:
        np.save(target.with_suffix(".npy"), U.astype(np.float32))
    spread = f"best {scores.max():.3f}, median {np.median(scores):.3f}, worst {scores.min():.3f}"
    print(f"Scored {len(scores)} prompts on {len(examples)} examples: {spread}")
    print(f"{_spent(store.usage())}\nWrote {target}")


# ---- Flags -------------------------------------------------------------------------------------


def add_commands(command: Callable[..., ArgumentParser]) -> None:
    optimize = command(
        "optimize",
        _optimize,
        "find the best prompt for your task against a live LLM",
        """
        fedpob optimize --examples qa.csv --prompts pool.txt --model google/flan-t5-base
        fedpob optimize --examples qa.xlsx --start "Answer briefly." --model NAME --base-url URL
        fedpob optimize --examples inputs.csv --prompts pool.txt --model NAME --judge human
        """,
        list(METHODS),
    )
    pool = command(
        "pool",
        _pool,
        "have an LLM write candidate prompts, from examples (APE) or from a starting prompt",
        """
        fedpob pool --examples qa.csv --model NAME --base-url URL --size 200
        fedpob pool --start "Answer briefly." --model NAME --base-url URL
        """,
    )
    record = command(
        "record",
        _record,
        "score a whole pool into a table for fedpob replay",
        "fedpob record --examples qa.csv --prompts pool.txt --model google/flan-t5-base",
    )
    groups: dict[tuple[ArgumentParser, str], Any] = {}

    def section(title: str, *parsers: ArgumentParser) -> Callable[..., None]:
        """A function that adds one flag to each of the commands, under this heading."""

        def add(
            flag: str, metavar: str | None, help: str, default: Any = None, **more: Any
        ) -> None:
            kind = _KINDS.get(metavar or "")
            more |= {"metavar": metavar, "type": kind, "default": default}
            help += "" if default is None else f" (default: {default!r})"
            how = more if metavar else {"action": "store_true"}
            for parser in parsers:
                if (parser, title) not in groups:
                    groups[parser, title] = parser.add_argument_group(title)
                groups[parser, title].add_argument(flag, help=help, **how)

        return add

    everyone, scoring = (optimize, pool, record), (optimize, record)
    section("the task", *scoring)("--examples", "FILE", "inputs and their answers", required=True)
    add = section("the task", optimize)
    add(
        "--prompts",
        "FILE",
        "a pool; repeat for one per agent; omit to have one written",
        action="append",
    )
    add("--embeddings", "FILE", "a .npy for each pool (default: of the same stem)", action="append")
    add("--test", "FILE", "examples for the final score (default: held out of --examples)")
    add("--validation-size", "N", "the most examples that score a prompt", 50)
    add("--pool-size", "N", "prompts to write when there is no --prompts", 100)
    add = section("the task", record)
    add("--prompts", "FILE", "the pool; the table takes its stem", required=True)
    add("--embeddings", "FILE", "a .npy for the pool (default: of the same stem)")
    add("--validation-size", "N", "score on a sample of N examples (default: all)")
    add = section("the task", pool)
    add("--examples", "FILE", "inputs and their answers, from which to guess the instruction")
    add("--size", "N", "prompts to write", 100, dest="pool_size")
    add = section("the task", optimize, pool)
    add("--start", "TEXT", "your own prompt, to paraphrase and to compare with")
    add("--seed", "N", "fixes every random choice", 0)
    add = section("the task", *scoring)
    add(
        "--metric",
        "NAME",
        f"one of {', '.join(METRICS)} (default: exact, or the paper's for its tasks)",
        choices=METRICS,
    )
    add("--paper-metric", None, "use the paper's form of the metric, faults and all")
    add("--template", "TEXT", "the request", live.TEMPLATE)
    add("--prompt-column", "NAME", "the column of prompts, if it has another name")
    add = section("the task", *everyone)
    add("--input-column", "NAME", "the column of inputs, if it has another name")
    add("--answer-column", "NAME", "the column of answers, if it has another name")

    add = section("the search", optimize)
    add(
        "--method",
        "M",
        f"one of {', '.join(METHODS)} (default: fedpob-plus; with --judge, fedpob-pref-plus)",
    )
    add("--rounds", "N", "rounds per agent", 50)
    add("--budget", "N", "stop before the evaluations, over all agents, pass N")
    add("--agents", "N", "split the pool among N agents (default: one per pool)")
    add("--shared", "X", "the part of a split pool that every agent has", 0.5)
    add(
        "--judge",
        "WHO",
        "human or llm: compare replies, with no need for answers",
        choices=["human", "llm"],
    )
    add("--criterion", "TEXT", "the task, as an LLM judge is told it (default: --start)")
    add("--btl-scale", "SCALE", "the factor on score differences in duels, or apohf for 10/std", 1)

    add = section("the models", *everyone)
    add(
        "--model",
        "NAME",
        "the model at --base-url, or else a Hugging Face model to run here",
        required=True,
    )
    add("--base-url", "URL", "an OpenAI-compatible API, with its /v1 (default: $OPENAI_BASE_URL)")
    add(
        "--api-key-env",
        "NAME",
        "the variable with its key (default: OPENAI_API_KEY or OPENROUTER_API_KEY, by host)",
    )
    add("--max-tokens", "N", "the longest reply", 256)
    add("--workers", "N", "calls in flight at an endpoint", 4)
    add("--timeout", "X", "seconds to wait for one reply", 120)
    add("--retries", "N", "further tries after a passing failure", 5)
    add = section("the models", optimize)
    add("--writer-model", "NAME", "the model that writes prompts (default: --model)")
    add("--judge-model", "NAME", "the model behind --judge llm (default: --model)")
    add = section("the models", *scoring)
    add("--embedding-model", "NAME", f"what embeds the prompts (default: {llm.MPNET})")
    add("--embedding-url", "URL", "the API that serves it (default: run it here)")

    add = section("cost and results", *everyone)
    add("--max-calls", "N", "stop, resumably, rather than make more calls; retries count")
    add("--dry-run", None, "say what the run may cost, and make no call")
    add("--out", "DIR", "where results and replies go", "fedpob-out")
    add("--store", "FILE", "a reply store to share (default: replies.sqlite in --out)")
    section("cost and results", optimize)("--json", None, "print the run's record instead")
