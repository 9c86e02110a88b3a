"""A broken adapter gets exit code 2 and a clear report, and leaves no process behind."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from fedpob import cli
from fedpob.adapter import REFERENCE, Adapter
from fedpob.conformance._lockstep.report import report_text
from fedpob.conformance._lockstep.verify import verify

pytestmark = pytest.mark.skipif(os.name != "posix", reason="process groups")

# Starts a grandchild, records both process ids, says hello, and then misbehaves.
PRELUDE = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
grandchild = subprocess.Popen(["sleep", "300"], stdin=subprocess.DEVNULL, stdout={stdout})
with open(sys.argv[1] + ".new", "w") as file:
    print(os.getpid(), grandchild.pid, file=file)
os.rename(sys.argv[1] + ".new", sys.argv[1])
print("my last words", file=sys.stderr, flush=True)
def say(text): print(text, flush=True)
input(); say('{{"protocol": 1, "parts": ["fedpob-solo", "pref-agent", "pref-server"]}}')
"""


def candidate(tmp_path, body, stdout="subprocess.DEVNULL"):
    script = PRELUDE.format(stdout=stdout) + body
    return [sys.executable, "-S", "-c", script, str(tmp_path / "pids")]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def all_gone(tmp_path):
    def running(pid):
        try:
            os.kill(int(pid), 0)
            if not os.path.isdir("/proc/self"):
                return True
            with open(f"/proc/{pid}/stat") as stat:  # a zombie has ended, but was not yet reaped
                return stat.read().rpartition(")")[2].split()[0] != "Z"
        except (ProcessLookupError, FileNotFoundError):
            return False

    pids = (tmp_path / "pids").read_text().split()
    return len(pids) == 2 and eventually(lambda: not any(map(running, pids)))


FAULTS = {
    "crash": ("input(); sys.exit(3)", "exited with code 3"),
    "quiet exit": ("", "exited with code 0"),
    "signal": ("input(); os.kill(os.getpid(), 9)", "killed by signal 9"),
    "closed output": ("os.close(1); time.sleep(300)", "closed its standard"),
    "junk": ("input(); say('loading...')", "not a JSON object (log to standard error): 'loading"),
    "blank line": ("input(); say('')", "not a JSON object"),
    "a list": ("input(); say('[1]')", "not a JSON object"),
    "bytes": (r"input(); os.write(1, b'\xff\x1b[2J\n')", "not a JSON object"),
    "deep nesting": ("input(); say('[' * 200000)", "not a JSON object"),
    "endless line": ("while True: os.write(1, b'1' * 65536)", "longer than 1,000,000 bytes"),
    "endless lines": ("while True: say('{}')", "the reply has no 'choice'"),
    "error reply": (r"""input(); say(r'{"error": "no \u001b[2J"}')""", "reported an error: no"),
}


@pytest.mark.parametrize(("body", "message"), FAULTS.values(), ids=FAULTS)
def test_faults(tmp_path, capsys, body, message):
    assert cli.main(["verify", "--case", "fedpob-solo", "--", *candidate(tmp_path, body)]) == 2
    out = capsys.readouterr().out
    assert out.startswith("ADAPTER FAULT in fedpob-solo, case single") and "\x1b" not in out
    assert message in out and "  | my last words\n" in out
    assert "not run        pref-agent, pref-server" in out
    assert all_gone(tmp_path)


def test_a_crash_in_one_part_leaves_the_next_graded(capsys):
    script = (
        "import os, fedpob, fedpob.adapter as a; "
        "a.serve({'fedpob-solo': lambda *a, **k: os._exit(3), 'pref-server': fedpob.PrefServer})"
    )
    assert cli.main(["verify", "--", sys.executable, "-c", script]) == 2
    out = capsys.readouterr().out
    assert "exited with code 3" in out and "pref-server    pass" in out


@pytest.mark.parametrize(
    ("body", "stdout", "message"),
    [
        ("time.sleep(300)", "subprocess.DEVNULL", "no reply within 3 s"),
        ("sys.exit(4)", "None", "exited with code 4"),
    ],
    ids=["hangs without reading a request too large for the pipe", "a grandchild holds the pipe"],
)
def test_hangs(tmp_path, capsys, body, stdout, message):
    flags = ["--json", "--timeout", "3", "--case", "pref-agent/wide"]
    assert cli.main(["verify", *flags, "--", *candidate(tmp_path, body, stdout)]) == 2
    report = json.loads(capsys.readouterr().out)
    assert report["result"] == "fault" and message in report["failures"][0]["message"]
    assert all_gone(tmp_path)


def test_a_flood_of_logs_neither_blocks_nor_fills_the_report(tmp_path, capsys):
    body = "sys.stderr.write('x' * 5_000_000 + 'the end'); sys.exit(1)"
    assert cli.main(["verify", "--json", "--", *candidate(tmp_path, body)]) == 2
    stderr = json.loads(capsys.readouterr().out)["stderr"]
    assert stderr.endswith("the end") and len(stderr) == 4000


def test_a_candidate_that_stays_after_a_mismatch_is_ended(tmp_path):
    body = """input(); say('{}'); input(); say('{"theta": [NaN, 9]}'); time.sleep(300)"""
    assert cli.main(["verify", "--case", "pref-server/pair", "--", *candidate(tmp_path, body)]) == 1
    assert all_gone(tmp_path)


@pytest.mark.parametrize(("sign", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_stopping_the_checker_stops_the_candidate(tmp_path, sign, code):
    main = (  # a shell starts background jobs with Ctrl-C ignored
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from fedpob.cli import main; sys.exit(main())"
    )
    body = "input(); open(sys.argv[1] + '.asked', 'w'); time.sleep(300)"
    command = [sys.executable, "-c", main, "verify", "--", *candidate(tmp_path, body)]
    with subprocess.Popen(command) as checker:
        assert eventually((tmp_path / "pids.asked").exists)
        checker.send_signal(sign)
        assert checker.wait(60) == code
    assert all_gone(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "./no-such-program"], "cannot start ./no-such-program"),
        (["--timeout", "0", "--", "true"], "--timeout must be positive"),
        (["--seed", "-1", "--", "true"], "the seed must be"),
        (["--case", "nonsense", "--", "true"], "no part 'nonsense'"),
        ([], "COMMAND"),
    ],
)
def test_bad_commands(capsys, arguments, message):
    assert cli.main(["verify", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("program", ["true", "cat"])
def test_a_program_that_is_no_adapter_does_not_pass(capsys, program):
    assert cli.main(["verify", "--", program]) == 2
    assert capsys.readouterr().out.startswith("ADAPTER FAULT in hello")


@pytest.mark.parametrize(
    ("part", "op", "change", "message"),
    [
        ("fedpob-solo", "hello", {"protocol": 2}, "protocol must be one of 1, not 2"),
        ("fedpob-solo", "hello", {"parts": []}, "parts must list"),
        ("fedpob-solo", "hello", {"parts": "fedpob-solo"}, "parts must list"),
        ("fedpob-solo", "hello", {"parts": [["x"]]}, "a part must be one of"),
        ("fedpob-solo", "hello", {"precision": "float16"}, "precision must be one of"),
        ("fedpob-solo", "hello", {"readings": []}, "readings must be an object"),
        ("fedpob-solo", "hello", {"readings": {"triger": "fresh"}}, "a reading must be one of"),
        ("fedpob-solo", "hello", {"readings": {"repeats": "no"}}, "repeats must be one of true"),
        *[
            ("fedpob-solo", "select", {"choice": choice}, "a row from 0 to 2")
            for choice in (3, -1, 0.5, True, "0", None, [0], float("nan"), 10**400)
        ],
        ("fedpob-solo", "select", {"state": 1}, "state must be an object"),
        ("fedpob-solo", "select", {"state": {"V": [1, 0, 0, 1]}}, "V must be an array of shape"),
        ("fedpob-solo", "select", {"state": {"V": [[1, 0], [1]]}}, "V must be an array of shape"),
        ("fedpob-solo", "select", {"state": {"theta": None}}, "theta must be an array"),
        ("fedpob-solo", "select", {"state": {"theta": ["0", "0"]}}, "theta must be an array"),
        ("fedpob-solo", "select", {"state": {"theta": [10**400, 0]}}, "theta must be an array"),
        ("fedpob-agent", "observe", {"sync": 0}, "sync must be true or false"),
        ("fedpob-loop", "round", {"choices": []}, "choices must be a list of 1"),
        ("fedpob-loop", "round", {"uploaded": ["0", 1]}, "uploaded must be a list"),
        ("pref-agent", "select", {"choice": 0}, "a choice must be a list of 2"),
        ("pref-agent", "upload", {"theta_a": []}, "theta_a must be an array"),
        ("fedone-agent", "select", {"choice": [0, 1]}, "a prompt must be a list of 2"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_malformed_replies(part, op, change, message):
    report = verify(partial(Garbler, part, op, change))
    assert report["result"] == "fault" and message in report_text(report)
    json.dumps(report, allow_nan=False)


@pytest.mark.parametrize("number", [float("nan"), float("inf"), None])
def test_a_number_that_is_not_finite_is_a_mistake(number):
    start = partial(Garbler, "fedpob-agent", "upload", {"b_new": [number, 0]})
    report = verify(start, cases=["fedpob-agent/single"])
    (failure,) = report["failures"]
    assert (failure["kind"], failure["lines"]) == ("mismatch", ["Alg. 1, line 11"])
    assert failure["message"] == "b_new is not finite"
    json.dumps(report, allow_nan=False)


class Garbler(Adapter):
    """The reference, with these fields changed in its replies to one kind of request."""

    def __init__(self, part, op, change):
        super().__init__({part: REFERENCE[part]})
        self.op = op
        self.change = change

    def ask(self, request):
        return super().ask(request) | (self.change if request["op"] == self.op else {})
