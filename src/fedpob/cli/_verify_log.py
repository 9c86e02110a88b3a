"""The --log flags: `fedpob verify` checks a recorded run, and `fedpob replay` writes one."""

import json
import sys
from argparse import Namespace

from fedpob._data import BUNDLED_TABLES
from fedpob.cli._terminal import one_line
from fedpob.conformance._log import verify_log
from fedpob.conformance._log_report import log_text
from fedpob.conformance._log_writer import LOGGED, check_replaceable, write_log
from fedpob.experiments import Replay, load_tables


def check_recorded_run(args: Namespace) -> int:
    if args.log is None:
        raise ValueError("give your program's COMMAND after --, or a recorded run with --log FILE")
    if args.candidate or args.case or args.trace:
        raise ValueError("--log checks a file, so it takes no command, --case or --trace")
    report = verify_log(args.log)
    print(json.dumps(report) if args.json else log_text(report))
    return 0 if report["result"] == "pass" else 1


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
    tables = load_tables(args.paths or [BUNDLED_TABLES], args.prompt_column)
    write_log(args.log, run, next(table for table in tables if table.name == run["table"]))
    which = f"{run['method']} on {run['table']}, {run['agents']} agent(s), seed {run['seed']}"
    print(f"Saved {one_line(args.log)}: {which}", file=sys.stderr)
