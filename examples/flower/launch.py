"""Run a federation on this machine, and compare it with the same run in one process.

Starts a Flower SuperLink and one SuperNode for each agent on 127.0.0.1, with TLS and node
authentication. Each node gets only its own part of a recorded table. Exits 1 if the runs differ.
"""

import argparse
import importlib.util
import signal
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from federation.protocol import METHODS, Packet, build, make_terms
from loopback.comparison import compare
from loopback.processes import APP, Federation
from loopback.shares import share_out

from fedpob import experiments, outcomes, tasks

DATA = APP.parents[1] / "data"
TABLE = DATA / "tables" / "opposites.csv"
OUTCOMES = DATA / "outcomes" / "opposites.google-flan-t5-base.json"


def main(argv: list[str] | None = None) -> int:
    args = parse(argv)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):  # Windows has the last, and not the one before it
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        return 0 if launch(args) else 1
    except KeyboardInterrupt:
        print("interrupted; every process is stopped", file=sys.stderr)
        return 130
    except (ValueError, OSError, RuntimeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, RuntimeError) else 2


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--method", choices=METHODS, help="default: fedpob; with --calls, fedpob-race")
    add("--settings", default="", help='settings of the method, such as "threshold=1, nu=1"')
    add("--agents", type=int, default=3, help="SuperNodes (default: 3)")
    add("--rounds", type=int, default=12, help="default: 12")
    add("--calls", type=int, help="each node's budget in a race (default: 250)")
    add("--table", type=Path, help="scores or, for a race, outcomes (default: a bundled task)")
    add("--out", type=Path, help="a new folder in which to keep logs and results")
    args = parser.parse_args(argv)
    if args.method is None:
        args.method = "fedpob" if args.calls is None else "fedpob-race"
    if args.calls is None:
        args.calls = 250 if args.method == "fedpob-race" else 0
    return args


def launch(args: argparse.Namespace) -> bool:
    if not importlib.util.find_spec("flwr"):
        raise ValueError('this needs Flower: pip install ".[flower]"')
    table = read_table(args)
    if table.embeddings is None:
        raise ValueError(f"{table.name} has no embeddings")
    config = {key: vars(args)[key] for key in ("method", "settings", "agents", "rounds", "calls")}
    config |= {"dimension": table.embeddings.shape[1], "timeout": 300}
    if args.method == "fedone":
        config["prompts"] = str((args.table or TABLE).resolve())
    app = tomllib.loads((APP / "pyproject.toml").read_text("utf-8"))["tool"]["flwr"]["app"]
    terms = make_terms(app["config"] | config)
    build(terms)  # refuses a bad setting before anything starts
    if args.out:
        if args.out.exists():
            raise ValueError(f"{args.out} exists; --out needs a new folder")
        args.out.mkdir(0o700, parents=True)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(args.out or scratch).resolve()
        nodes = share_out(table, terms, folder)
        print(f"{table.name}: starting a SuperLink and {args.agents} node(s)", file=sys.stderr)
        record = federate(folder, nodes, config)
        same = compare(terms, nodes, record)
    seconds = np.median(record.header["seconds"])
    megabytes = record.header["bytes"] / 1e6
    print(f"Cost: {seconds:.1f} s a round (median), {megabytes:.1f} MB of arrays in all")
    return same


def read_table(args: argparse.Namespace) -> tasks.Table | outcomes.OutcomeTable:
    if args.method == "fedpob-race":
        return outcomes.read_outcomes(args.table or OUTCOMES)
    return experiments.load_tables([args.table or TABLE])[0]


def federate(folder: Path, nodes: list[dict[str, Any]], config: dict[str, Any]) -> Packet:
    federation = Federation(folder)
    try:
        federation.start_link()
        for a, node in enumerate(nodes):
            federation.add_node(f"node{a}", node)
            federation.start_node(f"node{a}")
        return federation.run(config)
    finally:
        federation.stop()


if __name__ == "__main__":
    raise SystemExit(main())
