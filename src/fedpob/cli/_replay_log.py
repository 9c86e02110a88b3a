"""Write a replayed run as a log, as a sample of the format and a test of `fedpob verify --log`."""

import json
from pathlib import Path

import fedpob
from fedpob._base.writing import write_text
from fedpob._harness.records import Run
from fedpob._harness.span import arms_for
from fedpob.adapter._protocol import READINGS, Json, plain
from fedpob.conformance._log.header import ALGORITHMS, FORMAT
from fedpob.experiments import find_method
from fedpob.methods import Setup
from fedpob.tasks import Table

LOGGED = ("fedpob", "fedpob-pref")  # FedOne writes new prompts, so it cannot be replayed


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
