"""A researcher's own method in `replay` and `paper`, written as strangers write them."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from fedpob import cli, experiments, paper, plots
from fedpob.methods import Method, Team

ROOT = Path(__file__).parents[2]
STRANGER = """
from __future__ import annotations
import os, time
from dataclasses import dataclass
from typing import Optional
import numpy as np
from fedpob.methods import *

print("loading")

@dataclass
class Stride:
    n: int
    stride: int
    def select(self, t):
        print("debugging")
        return np.int64(t * self.stride % self.n)
    def observe(self, t, arm, reward): pass

def make(setup, stride=1, lam=1, rounds: Optional[int] = None, layers=(3, 4), shared=True,
         note: Unimported = "x"):
    return Team([Stride(len(X), stride) for X in setup.arms])

class Duellist(Stride):
    def select(self, t): return np.array([t % self.n, 0])

class Failing(Stride):
    def observe(self, t, arm, reward): return 1 / (3 - t)

class Lost(Stride):
    def select(self, t): return -1

class Hanging(Stride):
    def observe(self, t, arm, reward):
        if t == 2:
            os.write(2, b"hanging\\n")
            time.sleep(600)

def of(kind, query="row"):
    return Method(query, lambda setup: Team([kind(len(X), 1) for X in setup.arms]))

STRIDE = Method("row", make)
DUELS, FAILING, LOST, HANGING = of(Duellist, "pair"), of(Failing), of(Lost), of(Hanging)
NO_TEAM = Method("row", lambda setup: [Stride(1, 1)])
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs fedpob in a folder with three tasks of 12 prompts at d = 40, and two method files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plots, "lines", lambda *args, **options: None)
    Path("mine.py").write_text(STRANGER)
    shutil.copy(ROOT / "examples/own_method.py", "walk.py")
    Path("tables").mkdir()
    rng = np.random.default_rng(0)
    for task in "abc":
        rows = [f"prompt {i},{score:.2f}" for i, score in enumerate(rng.random(12))]
        Path(f"tables/{task}.csv").write_text("\n".join(["prompt,m", *rows]))
        np.save(f"tables/{task}.npy", rng.normal(size=(12, 40)))
    return lambda words: (cli.main(words.split()), *capsys.readouterr())


def test_the_example_beats_random_search_on_the_bundled_tables(command):
    words = "replay --method walk.py:WALK --against random --agents 3 --rounds 20 --json"
    (comparison,) = json.loads(command(words)[1])["comparisons"]
    assert comparison["gain"] > 0 and comparison["wins"] > 2 * comparison["losses"]


def test_settings_become_flags_and_reach_only_the_methods_that_have_them(command):
    flags = "--stride 5 --lam 0.5 --method-rounds 7 --layers 1,2 --no-method-shared --note y"
    words = f"replay tables --method mine.py:STRIDE fedpob --rounds 3 --seeds 1 --json {flags}"
    code, out, error = command(words)
    mine, theirs = json.loads(out)["runs"][:2]
    assert code == 0 and "debugging" in error
    given = {"stride": 5, "lam": 0.5, "rounds": 7, "layers": [1, 2], "note": "y"}
    assert mine["settings"] == {**given, "method_shared": False, "shared": 0.5, "slices": 10}
    assert mine["picks"] == [[mine["pools"][0][p] for p in (5, 3, 1)]]  # of 7 prompts
    assert theirs["settings"]["lam"] == 0.5 and "stride" not in theirs["settings"]
    assert command(words + " --jobs 2")[1] == out


def test_bytes_are_counted_at_the_original_dimension(command):
    walk = runpy.run_path("walk.py")["WALK"]
    table = experiments.load_tables(["tables"])[0]
    in_the_span = Method("row", walk.build, lambda settings: True, floats=lambda d: 2 * d)
    unstated = Method("row", walk.build, lambda settings: True)
    for method in ("walk.py:WALK", walk, in_the_span, unstated):
        run = experiments.replay(table, method, agents=3, rounds=5)
        assert run["bytes"] == 5 * 3 * 2 * 40 * 8


@pytest.mark.parametrize(("tables", "units"), [("tables", 3), ("tables/a.csv", 4)])
def test_against_gives_the_paired_t_interval(command, tables, units):
    words = f"replay {tables} --method random --against mine.py:STRIDE --stride 2 --rounds 2"
    out = command(words + " --seeds 4")[1]
    document = json.loads(Path("fedpob-out/replay.json").read_text())
    ours, theirs = (
        np.array([run["best"][0]["score"] for run in document["runs"] if run["method"] == method])
        for method in ("random", "mine.py:STRIDE")
    )
    gains = (ours - theirs).reshape(units, -1).mean(axis=1)
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    (found,) = document["comparisons"]
    assert (found["gain"], found["low"], found["high"]) == pytest.approx((gains.mean(), low, high))
    counts = [sum(ours > theirs), sum(ours == theirs), sum(ours < theirs)]
    assert [found["wins"], found["ties"], found["losses"]] == counts
    assert low < high and f"[{low:+.3f}, {high:+.3f}]" in out


def test_one_run_has_no_interval(command):
    out = command("replay tables/a.csv --method fedpob --against random --seeds 1 --json")[1]
    assert json.loads(out)["comparisons"][0]["low"] is None


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        ("mine.py:FAILING", 1, "mine.py, line 28: ZeroDivisionError"),
        ("mine.py:LOST", 2, "a row of its pool, from 0 to 6, not -1"),
        ("mine.py:NO_TEAM", 2, "must build a Team"),
        ("mine.py:Stride", 2, 'NAME = Method("row", build)'),
        ("mine.py:stride", 2, "does not define stride"),
        ("mine.py", 2, "FILE.py:NAME"),
        ("absent.py:M", 2, "no file absent.py"),
        ("mine.py:STRIDE --stride wide", 2, "a number"),
        ("random --against ucb", 2, "unknown method 'ucb'"),
    ],
)
def test_a_mistake_is_named(command, flags, code, cause):
    result = command(f"replay tables --method {flags}")
    assert result[:2] == (code, "") and cause in result[2].splitlines()[-1]


def test_a_study_compares_a_file_and_runs_it_again_once_it_changes(command):
    words = "paper tables/a.csv --method walk.py:WALK mine.py:DUELS random --noise 0.5 --quick"
    words += " --btl-scale 1 --jobs "
    code, out, error = command(words + "2")
    assert code == 0 and "18 of 18 runs" in error
    results = json.loads(Path("fedpob-out/paper/paper.json").read_text())["results"]
    pairs = {(row["method"], row["against"]) for row in results["comparisons"]}
    assert ("walk.py:WALK ×3", "random ×3") in pairs
    assert ("mine.py:DUELS ×10", "random pick ×10") in pairs
    table = experiments.load_tables(["tables/a.csv"])[0]
    runs = [experiments.replay(table, "walk.py:WALK", 1, s, 15, {"noise": 0.5}) for s in (0, 1)]
    assert results["scores"][0]["bytes"] == runs[0]["bytes"]
    assert results["scores"][0]["regret"] == pytest.approx(np.mean([r["regret"] for r in runs]))

    _, again, error = command(words + "1")
    assert again == out and "0 of 18 runs" in error
    Path("walk.py").write_text(Path("walk.py").read_text().replace("argmax", "argmin"))
    assert "6 of 18 runs" in command(words + "1")[2]


def always(row):
    """A closure, which plain pickle cannot send to another process."""

    class Agent:
        def select(self, t):
            return row

        def observe(self, t, p, s):
            pass

    return Method("row", lambda setup: Team([Agent() for _ in setup.arms]), name="always")


def test_a_study_takes_method_objects_and_never_reuses_their_runs(command):
    tables = experiments.load_tables(["tables/a.csv"])
    pool = experiments.split_pools(12, 1, 0)[0]
    for row, processes in [(0, 2), (1, 1)]:
        report = paper.run(tables, "out", [always(row)], seeds=1, rounds=10, processes=processes)
        assert report.results["scores"][0]["score"] == tables[0].scores[pool[row]]
    assert tables[0].scores[pool[0]] != tables[0].scores[pool[1]]
    with pytest.raises(ValueError, match="two methods are called always"):
        paper.run(tables, "out", [always(0), always(1)])
    with pytest.raises(ValueError, match="no setting 'nosie'"):
        paper.run(tables, "out", ["walk.py:WALK", "random"], {"nosie": 1})


@pytest.mark.skipif(os.name != "posix", reason="it sends signals to a process group")
@pytest.mark.parametrize("stop", ["kill", "Ctrl-C"])
def test_no_worker_outlives_a_study(command, stop):
    words = [sys.executable, ROOT / "experiments.py", "paper", "tables"]
    words += ["--method", "mine.py:HANGING", "--jobs", "2"]
    # A shell's background jobs ignore SIGINT, and the study would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    study = subprocess.Popen(words, stderr=subprocess.PIPE, bufsize=0, start_new_session=True)
    signal.signal(signal.SIGINT, before)
    try:
        for _ in range(2):
            assert b"hanging\n" in study.stderr  # it reads up to that line
        if stop == "Ctrl-C":  # a terminal signals the whole group
            os.killpg(study.pid, signal.SIGINT)
        else:
            study.kill()
        _, error = study.communicate(timeout=60)  # each worker holds the pipe open until it dies
    except BaseException:
        os.killpg(study.pid, signal.SIGKILL)
        raise
    if stop == "Ctrl-C":
        assert (study.returncode, error) == (130, b"fedpob: interrupted\n")
