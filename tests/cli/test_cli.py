"""What all commands share: flags, help, the dry run, and how a failure is shown."""

import json
import os
import subprocess
import sys
from pathlib import Path

import live_kit
import pytest
from live_kit import EXAMPLES, PROMPTS, command

from fedpob import cli, tasks
from fedpob.cli._main import parse

isolated = live_kit.isolated
mock = live_kit.mock

LAUNCHER = Path(__file__).parents[2] / "src" / "_fedpob_launcher.py"


def shown(argv, capsys):
    with pytest.raises(SystemExit) as stop:
        cli.main(argv)
    assert stop.value.code == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "flag", "name", "last"),
    [
        ("record --examples x --prompts y --model a --model b", "--model", "model", "b"),
        ("optimize --examples x --model m --start a --start=b", "--start", "start", "b"),
        ("optimize --examples x --model m --seed 0 --see 1", "--seed", "seed", 1),
        ("replay --lam 1 --lam 2", "--lam", "settings", {"lam": 2}),
        ("replay --rounds 50 --rounds 3", "--rounds", "rounds", 3),
        ("verify --seed 1 --seed 2", "--seed", "seed", 2),
    ],
)
def test_a_repeated_flag_of_one_value_takes_the_last(line, flag, name, last, caplog):
    assert getattr(parse(line.split()), name) == last
    assert caplog.messages == [f"{flag} was given more than once; the last value counts"]


def test_a_repeated_flag_of_several_values_gathers_them(capsys):
    line = "replay --method random --agents 1 --agents 2 --rounds 1 --seeds 1 --json"
    assert cli.main(line.split()) == 0
    assert {run["agents"] for run in json.loads(capsys.readouterr().out)["runs"]} == {1, 2}


def test_help_leaves_the_methods_settings_to_help_all(capsys):
    short = shown(["optimize", "--help"], capsys)
    whole = shown(["optimize", "--help-all"], capsys)
    assert "--examples" in short and "--help-all" in short
    for flag in ("--lam", "--kappa-mu", "--population"):
        assert flag in whole
        assert flag not in short


def test_help_prints_in_an_encoding_without_greek():
    program = "from fedpob.cli import main; main(['optimize', '--help-all'])"
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "--population" in done.stdout.decode("cp1252")


def test_control_codes_in_file_names_are_shown(mock, capsys):
    assert cli.main(["replay", "a\x1b[2J\r\nb.csv"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "a\\x1b[2J\\r\\nb.csv" in line
    assert cli.main([*command(mock, "--size 2", "pool"), "--out", "\x1b]0;title\x07"]) == 0
    assert "\\x1b]0;title\\x07" in capsys.readouterr().out


def test_a_line_break_in_a_name_starts_no_line_of_a_notice_or_a_result(mock):
    out = Path("a\nb")
    out.mkdir()
    (out / "pool.csv").write_text("prompt\nMine.\n")
    program = [sys.executable, LAUNCHER.parent.parent / "experiments.py"]
    argv = [*program, *command(mock, "--size 2", "pool"), "--out", out]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.stderr.startswith("fedpob: kept a\\nb/pool.csv, which")
    assert done.stdout.startswith("Wrote 2 prompts to a\\nb/pool-2.csv\n")


@pytest.mark.parametrize(
    ("error", "code", "line"),
    [
        (MemoryError, 1, "out of memory: try a smaller input"),
        (ImportError("failed to map segment"), 1, "failed to map segment"),
        (KeyboardInterrupt, 130, "interrupted"),
    ],
)
def test_a_run_that_is_cut_short_says_so_in_one_line(error, code, line, mock, monkeypatch, capsys):
    def fail(*args, **options):
        raise error

    monkeypatch.setattr(tasks, "read_examples", fail)
    assert cli.main(command(mock, name="record")) == code
    assert capsys.readouterr().err == f"fedpob: {line}\n"


@pytest.mark.parametrize(
    ("numpy", "code", "line"),
    [
        ("import signal; signal.raise_signal(signal.SIGINT)", 130, "interrupted"),
        ("raise MemoryError", 1, "out of memory at start-up"),
        ("raise ImportError('Advice\\n\\nfailed to map\\n')", 1, "cannot start: failed to map"),
    ],
)
def test_so_does_one_that_is_cut_short_while_numpy_loads(numpy, code, line):
    Path("numpy.py").write_text(numpy)
    program = (
        "import runpy, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"sys.exit(runpy.run_path({str(LAUNCHER)!r})['main']())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (code, f"fedpob: {line}\n")


# ---- The dry run -------------------------------------------------------------------------------


def test_a_dry_run_shows_one_whole_request_and_its_target(mock, capsys):
    text = "first line\n\n" + "word " * 500 + "end"
    tasks.write_csv("examples.csv", ["input", "answer"], [[text, "yes"]])
    assert cli.main(command(mock, "--dry-run", "record")) == 0
    printed = capsys.readouterr().out
    assert cli.main(command(mock, "--workers 1", "record")) == 0
    request = f"User:\n{mock.texts[0]}\nTarget:\nyes\n"
    assert printed.replace("  | ", "").endswith(f"for examples.csv, line 2\n{request}")


def test_a_dry_run_shows_the_system_message(mock, capsys):
    assert cli.main(command(mock, "--dry-run --role system", "record")) == 0
    request = f"System:\n  | {PROMPTS[0]}\nUser:\n  | word0\nTarget:\n  | answer0\n"
    assert capsys.readouterr().out.endswith(request)


def test_the_count_of_tokens_includes_the_prompts(mock, capsys):
    tasks.write_csv("examples.csv", ["input", "answer"], EXAMPLES[:2])
    tasks.write_csv("long.csv", ["prompt"], [["a " * 2000 + "b"], ["Be brief."]])
    flags = f"--prompts long.csv --embedding-model e --embedding-url {mock.url}"
    assert cli.main(command(mock, f"{flags} --dry-run", "record")) == 0
    estimate = capsys.readouterr().out.split("roughly ")[1].split()[0]
    assert cli.main(command(mock, flags, "record")) == 0
    sent = sum(map(len, mock.texts)) / 4
    assert int(estimate.replace(",", "")) == pytest.approx(sent, rel=0.02)


def test_the_count_of_tokens_includes_a_start_that_will_be_rewritten(mock, capsys):
    start = "word " * 800  # 1,000 tokens
    line = f"optimize --examples examples.csv --model toy --base-url {mock.url} --dry-run --json"
    assert cli.main([*line.split(), "--start", start]) == 0
    estimate = json.loads(capsys.readouterr().out)
    assert 1000 < estimate["input_tokens"] / estimate["calls"] < 1100
    assert estimate["output_tokens"] > 1000 * estimate["stages"]["pool"]
    assert start.strip() in estimate["request"]["user"]
    assert not mock.requests
