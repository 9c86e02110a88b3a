"""The command line: parsing, exit codes, and the commands that run on recorded scores."""

import argparse
import json
import logging
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

import numpy as np
from tqdm import tqdm

import fedpob
from fedpob import _integer, cli_live, conformance, experiments, paper, plots, tasks
from fedpob.experiments import METHODS, Run, mean_and_error
from fedpob.tasks import Table, printable

_BUNDLED = Path(__file__).parent / "data" / "tables"
_log = logging.getLogger("fedpob")


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0 on success, 1 for a failed run or check, 2 for bad input, 130 on Ctrl-C."""
    logging.basicConfig(format="fedpob: %(message)s")
    try:
        args = _parser().parse_args(argv)
        return int(args.run(args) or 0)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, RuntimeError) as error:
        print(f"fedpob: {printable(str(error))}", file=sys.stderr)
        return 1 if isinstance(error, RuntimeError) else 2
    except KeyboardInterrupt:
        print("\nfedpob: interrupted", file=sys.stderr)
        return 130


# ---- Parsing -----------------------------------------------------------------------------------


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


class _Help(argparse.RawDescriptionHelpFormatter):
    """A usage line of only what is required: the optional flags are all listed below it."""

    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: Any = None) -> None:
        needed = [action for action in actions if action.required or not action.option_strings]
        more = argparse.Action([], "options", nargs="?")
        super().add_usage(usage, [more, *needed] if prefix is None else needed, [], prefix)


class _Setting(argparse.Action):
    """Collects the settings given in `args.settings`; the others keep each method's default."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        if self.nargs == 0:
            value = flag == self.option_strings[0]
        args.settings = {**args.settings, self.dest: value}


def _add_settings(parser: argparse.ArgumentParser, methods: Iterable[str]) -> None:
    options: dict[str, tuple[Any, str, dict[Any, list[str]]]] = {}
    for method in methods:
        for name, (kind, text, default) in METHODS[method].options().items():
            options.setdefault(name, (kind, text, {}))[2].setdefault(default, []).append(method)
    group = parser.add_argument_group("method settings [default: methods]")
    for name, (kind, text, defaults) in options.items():
        word = name.replace("_", "-")
        shown = "; ".join(f"{value}: {', '.join(users)}" for value, users in defaults.items())
        add = partial(group.add_argument, f"--{word}", action=_Setting, help=f"{text} [{shown}]")
        if kind is bool:
            add(f"--no-{word}", nargs=0)
        elif get_origin(kind) is Literal:
            add(choices=get_args(kind))
        else:
            kind = (get_args(kind) or [kind])[0]  # `float | None` parses as a float
            add(type=kind, metavar={int: "N", float: "X"}.get(kind))


def _parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {"formatter_class": _Help}
    parser = _Parser(
        prog="fedpob",
        description="Federated prompt optimization with bandits.\n"
        "Without a command, runs the bundled experiment offline.",
        epilog="examples:\n  fedpob\n  fedpob optimize --help",
        **style,
    )
    parser.add_argument("--version", action="version", version=f"fedpob {fedpob.__version__}")
    parser.set_defaults(run=_demo, settings={})
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    added: list[tuple[argparse.ArgumentParser, Iterable[str]]] = []

    def command(
        name: str,
        run: Callable[[argparse.Namespace], int | None],
        summary: str,
        examples: str,
        methods: Iterable[str] = (),
    ) -> argparse.ArgumentParser:
        epilog = "examples:\n" + textwrap.indent(textwrap.dedent(examples).strip("\n"), "  ")
        sub = commands.add_parser(
            name, help=summary, description=textwrap.fill(summary, 78), epilog=epilog, **style
        )
        sub.set_defaults(run=run, settings={})
        added.append((sub, methods))
        return sub

    _add_replay(command)
    for module in (cli_live, paper, conformance):
        module.add_commands(command)
    for sub, methods in added:
        _add_settings(sub, methods)  # last, so that they do not bury the other flags
    return parser


def _add_replay(command: Callable[..., argparse.ArgumentParser]) -> None:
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
    add("--btl-scale", type=experiments._scale_flag, default=1.0, metavar="X", help="factor "
        "on score differences in duels: a number, or apohf for 10/std (default: 1)")  # fmt: skip
    add("--prompt-column", metavar="NAME", help="the column of prompts, if it has another name")
    add("--reference", action="store_true", help="use the literal classes, not the fast ones")
    add("--explain", action="store_true", help="print the numbers behind every choice")
    add("--jobs", type=int, default=1, metavar="N", help="processes to use (default: 1)")
    add("--json", action="store_true", help="print the run records instead of the summary")
    add("--out", type=Path, default=Path("fedpob-out"), metavar="DIR", help="where replay.json "
        "and replay.png go (default: fedpob-out)")  # fmt: skip


# ---- fedpob replay, and the bundled experiment -------------------------------------------------


def _replay(args: argparse.Namespace) -> None:
    runs = _runs(args)
    document, figure = _save(runs, args.out)
    print(document if args.json else _summary(runs))
    print(f"Saved {figure} and {figure.with_suffix('.json')}", file=sys.stderr)


def _demo(args: argparse.Namespace) -> None:
    flags = "replay --method fedpob fedpob-plus random fedpob-pref fedpob-pref-plus"
    flags += " --agents 1 3 10 --rounds 20 --btl-scale apohf"
    args = _parser().parse_args(flags.split())
    runs = _runs(args)
    found = _groups(runs, "table", "method", "agents", "seed")
    print("Recorded scores, no LLM calls. The best prompts that ten agents found, with seed 0:")
    for table in tasks.read_tables(_BUNDLED):
        spread = f"median {np.median(table.scores):.2f}, best {table.scores.max():.2f}"
        print(f"\n{table.task} ({len(table.scores)} prompts on {table.model}: {spread})")
        for method in ("fedpob", "fedpob-plus"):
            best = max(found[table.name, method, 10, 0][0]["best"], key=lambda b: b["score"])
            print(f"  {method:12} {best['score']:.2f}  {best['prompt']}")
    print(f"\n{_summary(runs)}\n\nFigure: {_save(runs, args.out)[1]}\nSame as: fedpob {flags}")


def _runs(args: argparse.Namespace) -> list[Run]:
    methods, sizes = dict.fromkeys(args.method), dict.fromkeys(args.agents)
    seeds = range(_integer("--seeds", args.seeds, 1))
    known = {name for method in methods for name in experiments.find_method(method).options()}
    for name in args.settings.keys() - known:
        _log.warning("--%s has no effect on %s", name.replace("_", "-"), ", ".join(methods))
    common = {name: getattr(args, name) for name in ("settings", "shared", "slices", "reference")}
    common |= {"scale": args.btl_scale, "rounds": _integer("--rounds", args.rounds, 1)}
    tables = experiments.load_tables(args.paths or [_BUNDLED], args.prompt_column)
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
