"""`fedpob verify`: check another implementation."""

import argparse
import json
import signal
import sys
from collections.abc import Callable

from fedpob._base.checks import check_positive
from fedpob._base.shell import shell_line
from fedpob.adapter._protocol import Json
from fedpob.conformance._lockstep.child import TIMEOUT, Child
from fedpob.conformance._lockstep.report import report_text
from fedpob.conformance._lockstep.verify import verify
from fedpob.conformance._log.check import verify_log
from fedpob.conformance._log.text import log_text

_EXIT_CODES = {"pass": 0, "mismatch": 1, "fault": 2}


class _Traced(Child):
    def ask(self, request: Json) -> Json:
        print(">", json.dumps(request), file=sys.stderr)
        reply = super().ask(request)
        print("<", json.dumps(reply), file=sys.stderr)
        return reply


def _run(args: argparse.Namespace) -> int:
    if args.log is not None or not args.candidate:
        return _check_log(args)
    timeout = min(check_positive("--timeout", args.timeout), 1e6)

    def start() -> Child:
        if args.trace:
            return _Traced(args.candidate, timeout)
        return Child(args.candidate, timeout)

    def replay(case: str) -> str:
        flags = ["--case", case, "--seed", str(args.seed)]
        if args.timeout != TIMEOUT:
            flags += ["--timeout", f"{args.timeout:g}"]
        return shell_line(["fedpob", "verify", *flags, "--", *args.candidate])

    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that we clean up
    try:
        report = verify(start, args.seed, args.case, replay)
    finally:
        signal.signal(signal.SIGTERM, previous)
    print(json.dumps(report) if args.json else report_text(report))
    return _EXIT_CODES[report["result"]]


def _check_log(args: argparse.Namespace) -> int:
    if args.log is None:
        raise ValueError("give your program's COMMAND after --, or a recorded run with --log FILE")
    if args.candidate or args.case or args.trace:
        raise ValueError("--log checks a file, so it takes no command, --case or --trace")
    report = verify_log(args.log)
    print(json.dumps(report) if args.json else log_text(report))
    return 0 if report["result"] == "pass" else 1


def add_command(command: Callable[..., argparse.ArgumentParser]) -> None:
    add = command(
        "verify",
        _run,
        "check another implementation, in any language, and name the line that is wrong",
        """
        fedpob verify -- python -m fedpob.adapter
        fedpob verify --log run.jsonl
        fedpob verify --case fedpob-agent/pair --trace -- node adapter.js

        Exits 0 for a pass, 1 for a mismatch and 2 for an adapter fault.
        """,
    ).add_argument
    add("candidate", nargs="*", metavar="COMMAND", help="after --; see docs/conformance.md")
    add("--log", metavar="FILE", help="check a recorded run instead; see docs/logs.md")
    add("--case", action="append", default=[], metavar="PART[/CASE]", help="run only these")
    add("--seed", type=int, default=0, metavar="N", help="adds draws of the small cases")
    wait = f"seconds allowed per reply (default: {TIMEOUT:g})"
    add("--timeout", type=float, default=TIMEOUT, metavar="S", help=wait)
    add("--trace", action="store_true", help="copy requests and replies to standard error")
    add("--json", action="store_true", help="print the report as one JSON document")
