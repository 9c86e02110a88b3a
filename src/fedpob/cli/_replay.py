"""`fedpob replay`, and the bundled experiment."""

import argparse
import json
import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from fedpob import experiments, plots, tasks
from fedpob._checks import check_integer
from fedpob._data import BUNDLED_TABLES
from fedpob.cli._parser import parse_scale
from fedpob.experiments import METHODS, Run, mean_and_error
from fedpob.tasks import Table, printable

_log = logging.getLogger("fedpob")


def add_command(command: Callable[..., argparse.ArgumentParser]) -> None:
    add = command(
        "replay",
        _replay,
        "run methods on tables of recorded scores",
        """
        fedpob replay scores.csv --method fedpob random --agents 1 3 10
        fedpob replay tables/ --method fedpob-pref --btl-scale apohf --json
        fedpob replay scores.csv --method fedpob --agents 2 --rounds 5 --seeds 1 --explain
        """,
        [name for name, method in METHODS.items() if method.query != "texts"],
    ).add_argument
    add("paths", nargs="*", metavar="PATH", help="tables, or folders of them (default: bundled)")
    add(
        "--method",
        nargs="+",
        metavar="M",
        default=["fedpob", "random"],
        help=f"any of {', '.join(n for n, m in METHODS.items() if m.query != 'texts')} "
        "(default: fedpob random)",
    )
    add("--agents", nargs="+", type=int, default=[1], metavar="N", help="team sizes (default: 1)")
    add("--rounds", type=int, default=50, metavar="T", help="rounds per agent (default: 50)")
    add("--seeds", type=int, default=5, metavar="S", help="run seeds 0 to S - 1 (default: 5)")
    add("--shared", type=float, default=0.5, metavar="X", help="part of the prompts that every "
        "agent has (default: 0.5)")  # fmt: skip
    add("--slices", type=int, default=10, metavar="N", help="cut the rest into N private slices, "
        "one for each agent (default: 10)")  # fmt: skip
    add("--btl-scale", type=parse_scale, default=1.0, metavar="X", help="factor "
        "on score differences in duels: a number, or apohf for 10/std (default: 1)")  # fmt: skip
    add("--prompt-column", metavar="NAME", help="the column of prompts, if it has another name")
    add("--reference", action="store_true", help="use the literal classes, not the fast ones")
    add("--explain", action="store_true", help="print the numbers behind every choice")
    add("--jobs", type=int, default=1, metavar="N", help="processes to use (default: 1)")
    add("--json", action="store_true", help="print the run records instead of the summary")
    add("--out", type=Path, default=Path("fedpob-out"), metavar="DIR", help="where replay.json "
        "and replay.png go (default: fedpob-out)")  # fmt: skip


def _replay(args: argparse.Namespace) -> None:
    runs = _runs(args)
    document, figure = _save(runs, args.out)
    print(document if args.json else _summary(runs))
    print(f"Saved {figure} and {figure.with_suffix('.json')}", file=sys.stderr)


def demo(parser: argparse.ArgumentParser) -> None:
    flags = "replay --method fedpob fedpob-plus random fedpob-pref fedpob-pref-plus"
    flags += " --agents 1 3 10 --rounds 20 --btl-scale apohf"
    args = parser.parse_args(flags.split())
    runs = _runs(args)
    found = _groups(runs, "table", "method", "agents", "seed")
    print("Recorded scores, no LLM calls. The best prompts that ten agents found, with seed 0:")
    for table in tasks.read_tables(BUNDLED_TABLES):
        spread = f"median {np.median(table.scores):.2f}, best {table.scores.max():.2f}"
        print(f"\n{table.task} ({len(table.scores)} prompts on {table.model}: {spread})")
        for method in ("fedpob", "fedpob-plus"):
            best = max(found[table.name, method, 10, 0][0]["best"], key=lambda b: b["score"])
            print(f"  {method:12} {best['score']:.2f}  {best['prompt']}")
    print(f"\n{_summary(runs)}\n\nFigure: {_save(runs, args.out)[1]}\nSame as: fedpob {flags}")


def _runs(args: argparse.Namespace) -> list[Run]:
    methods, sizes = dict.fromkeys(args.method), dict.fromkeys(args.agents)
    seeds = range(check_integer("--seeds", args.seeds, 1))
    known = {name for method in methods for name in experiments.find_method(method).options()}
    for name in args.settings.keys() - known:
        _log.warning("--%s has no effect on %s", name.replace("_", "-"), ", ".join(methods))
    common = {name: getattr(args, name) for name in ("settings", "shared", "slices", "reference")}
    common |= {"scale": args.btl_scale, "rounds": check_integer("--rounds", args.rounds, 1)}
    tables = experiments.load_tables(args.paths or [BUNDLED_TABLES], args.prompt_column)
    for method, agents in product(methods, sizes):  # a bad setting fails now, not an hour in
        experiments.replay(tables[0], method, agents, **{**common, "rounds": 1})
    args.out.mkdir(parents=True, exist_ok=True)
    jobs = [
        {"table": table, "method": method, "agents": agents, "seed": seed, **common}
        for table, method, agents, seed in product(tables, methods, sizes, seeds)
    ]
    if args.explain:
        return [_explained(job, sys.stderr if args.json else sys.stdout) for job in jobs]
    runs = experiments.replay_many(jobs, args.jobs)
    return list(tqdm(runs, total=len(jobs), unit="run", leave=False, disable=None))


def _explained(job: dict[str, Any], file: Any) -> Run:
    """Replay one job, printing what each agent saw as it chose."""
    table: Table = job["table"]
    split = (job["agents"], job["seed"], job["shared"], job["slices"])
    pools, rows = experiments.split_pools(len(table.prompts), *split), []

    def watch(t: int, a: int, agent: Any, query: Any, feedback: float) -> Callable[[], None]:
        duel = isinstance(query, tuple)
        terms = [np.nan, np.nan]
        if hasattr(agent, "ucb") and duel:  # the terms that chose the second prompt
            terms = [x[query[1]] for x in agent.ucb(t, query[0])]
        elif hasattr(agent, "ucb"):
            terms = [x[query] for x in agent.ucb()]
        picked = [pools[a][p] for p in np.atleast_1d(query)]
        text = " | ".join(f"[{row}] {_short(table.prompts[row])}" for row in picked)

        def after() -> None:
            numbers = [*terms, feedback, getattr(agent, "trigger_value", np.nan)]
            rows.append([t, a, *("-" if np.isnan(x) else f"{x:.3f}" for x in numbers), text])

        return after

    run = experiments.replay(**job, watch=watch)
    for row in rows:
        row.insert(-1, "sync" if row[0] in run["sync_rounds"] else "")
    outcome = "first won" if METHODS[run["method"]].query == "pair" else "score"
    header = ["round", "agent", "mean", "bonus", outcome, "trigger", "", "[row] prompt"]
    title = f"{printable(table.name)}: {run['method']}, {run['agents']} agents, seed {run['seed']}"
    print(f"{title}\n{_columns([header, *rows], left=7)}\n", file=file)
    return run


def _short(prompt: str) -> str:
    text = printable(" ".join(prompt.split()))
    return text if len(text) <= 70 else text[:67] + "..."


def _groups(runs: Iterable[Run], *keys: str) -> dict[Any, list[Run]]:
    groups: dict[Any, list[Run]] = {}
    for run in runs:
        groups.setdefault(tuple(run[key] for key in keys), []).append(run)
    return groups


def _summary(runs: Sequence[Run]) -> str:
    rows: list[list[Any]] = [
        ["method", "agents", "score", "regret", "± s.e.", "evaluations", "distinct", "exchanges"]
    ]
    for (method, agents), group in _groups(runs, "method", "agents").items():
        regret, error = mean_and_error([r["regret"] for r in group], [r["task"] for r in group])
        score = np.mean([best["score"] for r in group for best in r["best"]])
        keys = ("evaluations", "distinct_evaluations", "communication_rounds")
        spent = [f"{np.mean([r[key] for r in group]):.0f}" for key in keys]
        shown = "-" if np.isnan(error) else f"{error:.3f}"
        rows.append([method, agents, f"{score:.3f}", f"{regret:.3f}", shown, *spent])
    tables, seeds = len(_groups(runs, "table")), len(_groups(runs, "seed"))
    return (
        f"{_columns(rows, left=0)}\n\n"
        f"Means over {tables} table(s) and {seeds} seed(s), after {runs[0]['rounds']} rounds per "
        "agent; evaluations are in total.\n"
        "Score: an agent's final prompt. Regret: how far that is below the best in its pool."
        + "\nPreference methods see only who won each duel, and a duel is two evaluations."
        * any(METHODS[run["method"]].query == "pair" for run in runs)
    )


def _columns(rows: Sequence[Sequence[Any]], left: int) -> str:
    """Aligned text: the column `left` to the left, the others to the right."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if i == left else '>'}{width}" for i, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, map(str, row), specs)).rstrip() for row in rows)


def _save(runs: Sequence[Run], out: Path) -> tuple[str, Path]:
    document = json.dumps({"format": experiments.FORMAT, "runs": runs}, allow_nan=False)
    tasks.write_text(out / "replay.json", document + "\n")
    panels: dict[str, list[plots.Line]] = {}
    for (method, agents), group in _groups(runs, "method", "agents").items():
        regrets = np.array([r["pool_best"] - np.array(r["curve"]) for r in group])
        y, error = np.transpose([mean_and_error(x, [r["task"] for r in group]) for x in regrets.T])
        line = plots.Line(method, np.arange(1, len(y) + 1), y, error)
        shown = "Duels, first prompt" if METHODS[method].query == "pair" else "Scores, best so far"
        panels.setdefault(f"{shown}: {agents} agent{'s' * (agents > 1)}", []).append(line)
    plots.lines(panels, out / "replay.png", "round", "regret (± 1 s.e.)", share_y=True)
    return document, out / "replay.png"
