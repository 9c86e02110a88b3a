"""`fedpob optimize`: find the best prompt against a live LLM."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from fedpob import live, tasks
from fedpob.cli._estimate import print_estimate
from fedpob.cli._models import (
    add_cost_flags,
    add_model_flags,
    embedder_from,
    model_from,
    spent,
    store_from,
)
from fedpob.cli._parser import Command, flag_group, parse_scale
from fedpob.cli._task import add_column_flags, add_scoring_flags, examples_from, guard, scoring_from
from fedpob.experiments import METHODS
from fedpob.live._optimize import Run, document
from fedpob.tasks import printable


def _optimize(args: Namespace) -> None:
    files, vectors = args.prompts or [], args.embeddings or []
    if vectors and len(vectors) != len(files):
        raise ValueError("give one --embeddings for each --prompts")
    pools = [
        tasks.read_pool(file, embeddings=npy, prompt_column=args.prompt_column)
        for file, npy in zip(files, vectors or [None] * len(files), strict=True)
    ]
    examples = examples_from(args, args.examples, labelled=not args.judge)
    test = examples_from(args, args.test) if args.test else None
    if not pools:
        guard(args.out / "pool.csv", args.examples, args.test)
    plain = "start validation_size method settings agents shared rounds budget seed judge criterion"
    options = {name: getattr(args, name) for name in plain.split()} | scoring_from(args)
    options |= {"btl_scale": args.btl_scale, "pool_size": args.pool_size, "dry_run": args.dry_run}
    # A tight --max-tokens suits short answers, but not the writing of prompts or verdicts.
    options["writer"] = model_from(args, args.writer_model, 256)
    options["judge_llm"] = model_from(args, args.judge_model, 256)
    with store_from(args) as store:
        options |= {"embeddings": embedder_from(args, store), "store": store, "out": args.out}
        run = live.optimize(model_from(args), examples, pools or None, test=test, **options)
    if args.dry_run:
        prompts = [prompt for pool in pools for prompt in pool.prompts]
        return print_estimate(args, run, prompts, examples, args.start)
    run["table"] = "+".join(file.stem for file in files) or "pool"
    tasks.write_text(args.out / "optimize.json", document(run))
    print(document(run) if args.json else _report(run), end="")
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
    return "\n".join([*lines, spent(run["usage"]), ""])


def add_command(command: Command) -> None:
    parser = command(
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
    _add_task_flags(parser)
    add_scoring_flags(parser)
    add_column_flags(parser)
    _add_search_flags(parser)
    add_model_flags(parser, embeddings=True)
    add = flag_group(parser, "the models")
    add("--writer-model", metavar="NAME", help="the model that writes prompts (default: --model)")
    add("--judge-model", metavar="NAME", help="the model behind --judge llm (default: --model)")
    add_cost_flags(parser)
    add = flag_group(parser, "cost and results")
    add("--json", action="store_true", help="print the run's record instead")


def _add_task_flags(parser: ArgumentParser) -> None:
    add = flag_group(parser, "the task")
    add("--examples", metavar="FILE", type=Path, required=True, help="inputs and their answers")
    add(
        "--prompts",
        metavar="FILE",
        type=Path,
        action="append",
        help="a pool; repeat for one per agent; omit to have one written",
    )
    add(
        "--embeddings",
        metavar="FILE",
        type=Path,
        action="append",
        help="a .npy for each pool (default: of the same stem)",
    )
    add(
        "--test",
        metavar="FILE",
        type=Path,
        help="examples for the final score (default: held out of --examples)",
    )
    add(
        "--validation-size",
        metavar="N",
        type=int,
        default=50,
        help="the most examples that score a prompt (default: 50)",
    )
    add(
        "--pool-size",
        metavar="N",
        type=int,
        default=100,
        help="prompts to write when there is no --prompts (default: 100)",
    )
    add("--start", metavar="TEXT", help="your own prompt, to paraphrase and to compare with")
    add("--seed", metavar="N", type=int, default=0, help="fixes every random choice (default: 0)")


def _add_search_flags(parser: ArgumentParser) -> None:
    add = flag_group(parser, "the search")
    add(
        "--method",
        metavar="M",
        help=f"one of {', '.join(METHODS)} (default: fedpob-plus; with --judge, fedpob-pref-plus)",
    )
    add("--rounds", metavar="N", type=int, default=50, help="rounds per agent (default: 50)")
    add(
        "--budget",
        metavar="N",
        type=int,
        help="stop before the evaluations, over all agents, pass N",
    )
    add(
        "--agents",
        metavar="N",
        type=int,
        help="split the pool among N agents (default: one per pool)",
    )
    add(
        "--shared",
        metavar="X",
        type=float,
        default=0.5,
        help="the part of a split pool that every agent has (default: 0.5)",
    )
    add(
        "--judge",
        metavar="WHO",
        choices=["human", "llm"],
        help="human or llm: compare replies, with no need for answers",
    )
    add(
        "--criterion",
        metavar="TEXT",
        help="the task, as an LLM judge is told it (default: --start)",
    )
    add(
        "--btl-scale",
        metavar="SCALE",
        type=parse_scale,
        default=1,
        help="the factor on score differences in duels, or apohf for 10/std (default: 1)",
    )
