"""Write a replayed run as a log, as a sample of the format and a test of `fedpob verify --log`."""

import json
import sys
from argparse import Namespace
from pathlib import Path

import fedpob
from fedpob._base.bundled import BUNDLED_TABLES
from fedpob._base.writing import write_text
from fedpob._harness.records import Run
from fedpob._harness.span import arms_for
from fedpob.adapter._protocol import READINGS, Json, plain
from fedpob.cli._terminal import one_line
from fedpob.conformance._log.header import ALGORITHMS, FORMAT
from fedpob.experiments import Replay, find_method, load_tables
from fedpob.methods import Setup
from fedpob.tasks import Table

LOGGED = ("fedpob", "fedpob-pref")  # FedOne writes new prompts, so it cannot be replayed


def check_loggable(args: Namespace) -> None:
    """Fail before the runs, not after them."""
    if args.calls:
        raise ValueError("a log holds rounds, so --log cannot go with --calls")
    if args.method and not set(args.method) & set(LOGGED):
        raise ValueError(f"--log needs --method {' or '.join(LOGGED)}")
    check_replaceable(args.log)


def save_log(args: Namespace, runs: list[Replay]) -> None:
    """A log holds one run: the first that it can."""
    run = next(run for run in runs if run["method"] in LOGGED)
    tables = load_tables(
        args.paths or [BUNDLED_TABLES],
        args.prompt_column,
        records=args.records,
        encoding=args.encoding,
    )
    write_log(args.log, run, next(table for table in tables if table.name == run["table"]))
    which = f"{run['method']} on {run['table']}, {run['agents']} agent(s), seed {run['seed']}"
    print(f"Saved {one_line(args.log)}: {which}", file=sys.stderr)


def check_replaceable(path: Path) -> None:
    """Only an earlier log may be written over: a slip must not cost the user a table."""
    if not path.exists():
        return
    with path.open("rb") as file:
        start = file.read(100)
    if start and not start.startswith(b'{"format": %d, "algorithm": ' % FORMAT):
        raise ValueError(f"{path} exists and is not a log; choose another name")


def write_log(path: Path, run: Run, table: Table) -> None:
    """`run` is the record of one of LOGGED on this table."""
    lines = [_header(run, table)]
    rows = [{row: p for p, row in enumerate(pool)} for pool in run["pools"]]
    synced = set(run["sync_rounds"])
    for t in range(1, run["rounds"] + 1):
        for a in range(run["agents"]):
            pick = run["picks"][a][t - 1]
            choice = [rows[a][row] for row in pick] if isinstance(pick, list) else rows[a][pick]
            play = {"choice": choice, "feedback": run["feedback"][a][t - 1]}
            lines.append({"t": t, "agent": a, **play, "synced": t in synced})
    write_text(path, "".join(json.dumps(plain(line)) + "\n" for line in lines))


def _header(run: Run, table: Table) -> Json:
    assert table.embeddings is not None
    settings = run["settings"]
    d = table.embeddings.shape[1]
    U = arms_for(find_method(run["method"]), settings, table.embeddings)  # as the agents had them
    header: Json = {"format": FORMAT, "algorithm": run["method"], "lam": settings["lam"]}
    if run["method"] == "fedpob":
        header["nu"] = settings["nu"]
        header["D"] = settings["threshold"]
    else:
        shared = Setup([], d, run["seed"]).rng()
        header |= {name: settings[name] for name in ("delta", "steps", "rate")}
        header["kappa_mu"] = settings["kappa_mu"] or run["agents"]
        header["d"] = d
        header["theta0"] = fedpob.initial_theta(U.shape[1], shared, settings["sigma"])
    header["readings"] = {name: settings[name] for name in READINGS[ALGORITHMS[run["method"]]]}
    header["precision"] = "float64"
    header["arms"] = [U[pool] for pool in run["pools"]]
    return header
