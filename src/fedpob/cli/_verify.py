"""`fedpob verify`: check another implementation."""

import argparse
import json
import shlex
import signal
import sys
from collections.abc import Callable

from fedpob._checks import check_positive
from fedpob.adapter import _Child, _Json
from fedpob.cli._verify_log import check_recorded_run
from fedpob.conformance import _TIMEOUT, _text, _verify


def _run(args: argparse.Namespace) -> int:
    if args.log is not None or not args.candidate:
        return check_recorded_run(args)

    def replay(case: str) -> str:
        flags = ["--case", case, "--seed", str(args.seed)]
        flags += ["--timeout", f"{args.timeout:g}"] * (args.timeout != _TIMEOUT)
        return shlex.join(["fedpob", "verify", *flags, "--", *args.candidate])

    def traced(request: _Json) -> _Json:
        print(">", json.dumps(request), file=sys.stderr)
        reply = child.ask(request)
        print("<", json.dumps(reply), file=sys.stderr)
        return reply

    child = _Child(args.candidate, min(check_positive("--timeout", args.timeout), 1e6))
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that we clean up
    try:
        report = _verify(traced if args.trace else child.ask, args.seed, args.case, replay)
    finally:
        stderr = child.close()
        signal.signal(signal.SIGTERM, previous)
    report["stderr"] = stderr
    print(json.dumps(report) if args.json else _text(report))
    return ["pass", "mismatch", "fault"].index(report["result"])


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
    add("--seed", type=int, default=0, metavar="N", help="draws the cases (default: 0)")
    wait = f"seconds allowed per reply (default: {_TIMEOUT:g})"
    add("--timeout", type=float, default=_TIMEOUT, metavar="S", help=wait)
    add("--trace", action="store_true", help="copy requests and replies to standard error")
    add("--json", action="store_true", help="print the report as one JSON document")
