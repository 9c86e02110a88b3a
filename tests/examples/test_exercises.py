"""The homework, solved with the answers on the teacher's page."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from teacher import ROOT, TEACHING, blocks, section, table

import fedpob
from fedpob import cli, fedone
from fedpob.conformance import check

FOLDER = ROOT / "examples" / "exercise"

BANDITS = ["exercise.py", "duels.py"]
FILES = [*BANDITS, "words.py"]
EXERCISE = {"exercise.py": "1.", "duels.py": "2.", "words.py": "7."}
FAMILY = {"exercise.py": "fedpob", "duels.py": "pref", "words.py": "fedone"}
LINES = {
    "exercise.py": [*(f"Alg. 1, line {n}" for n in (3, 4, 5, 7, 8)), "Alg. 2, line 4"],
    "duels.py": [*(f"Alg. 3, line {n}" for n in (3, 4, 6, 7, 8)), "Alg. 4, line 2"],
    "words.py": [f"FedOne, step {n}" for n in (2, 3, 4, 5)],
}


def solved(name, steps=None):
    text = (FOLDER / name).read_text(encoding="utf-8")
    answers = re.findall(r"# STEP (\d)\n([^#]*)", blocks(section(EXERCISE[name]))[0])
    for step, answer in answers[:steps]:
        text, count = re.subn(rf".*# STEP {step}:.*\n", textwrap.indent(answer, " " * 8), text)
        assert count == 1
    return text


def command(text, start, name):
    """The arguments of the command for this file that the text gives."""
    (line,) = re.findall(rf"fedpob ({start} .*{name}.*)", text)
    return [sys.executable if word == "python" else word for word in shlex.split(line)]


def python(script):
    return subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)


@pytest.fixture
def hand_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return lambda name, text: (tmp_path / name).write_text(text, encoding="utf-8")


# ---- The files with steps: exercises 1, 2 and 7 ------------------------------------------------


@pytest.mark.parametrize("name", FILES)
def test_run_bare_at_a_terminal_an_exercise_says_what_to_do(name):
    keyboard, terminal = os.openpty()
    ran = subprocess.run(
        [sys.executable, FOLDER / name], stdin=terminal, capture_output=True, text=True, timeout=60
    )
    os.close(keyboard)
    os.close(terminal)
    assert ran.returncode == 0 and f"fedpob verify -- python {name}" in ran.stderr


@pytest.mark.parametrize(("name", "done"), [(f, n) for f in FILES for n in range(len(LINES[f]))])
def test_the_checker_leads_through_the_steps_in_order(name, done, hand_in):
    hand_in(name, solved(name, done))
    student = runpy.run_path(name)
    role = "Agent" if done < len(LINES[name]) - 1 else "Server"
    part = f"{FAMILY[name]}-{role.lower()}"
    with pytest.raises(AssertionError) as report:
        check({part: student[role]}, cases=[f"{part}/twins"])
    assert re.search("where +(.*)", str(report.value))[1] == LINES[name][done]


@pytest.mark.parametrize("name", FILES)
def test_the_answers_pass_the_grading_command_even_if_they_print(name, hand_in, capsys):
    hand_in(name, solved(name).replace("        return ", "        print('here')\n        return "))
    assert cli.main(command(TEACHING, "verify", name)) == 0
    assert "Exercise" not in json.loads(capsys.readouterr().out)["stderr"]


def test_1a_unit_embeddings_tie_and_the_first_wins():
    angles = np.arange(10)
    agent = fedpob.Agent(np.column_stack([np.cos(angles), np.sin(angles)]), lam=2)
    assert np.ptp(sum(agent.ucb())) < 1e-12 and agent.select(1) == 0


def test_1b_a_threshold_of_0_syncs_in_every_second_round():
    rounds = fedpob.run([fedpob.Agent(np.eye(3), D=0)], fedpob.Server(3), lambda *_: 0.5, 6)
    assert [r.exchanges for r in rounds] == [0, 1, 0, 1, 0, 1]


def test_1c_a_server_that_averages_only_changes_the_settings():
    N = 3
    pools = np.random.default_rng(0).normal(size=(N, 8, 4))

    class Averaging(fedpob.Server):
        def aggregate(self, uploads):
            return super().aggregate([fedpob.Upload(W / N, b / N) for W, b in uploads])

    def bounds(server, lam, nu):
        agents = [fedpob.Agent(pool, lam=lam, nu=nu, D=-1) for pool in pools]
        fedpob.run(agents, server, lambda t, a, p: pools[a, p, 0], 10)
        return [agent.ucb() for agent in agents]

    assert_allclose(bounds(Averaging(4), 2, 0.5), bounds(fedpob.Server(4), 2 * N, 0.5 * N**0.5))


@given(st.floats(0.01, 0.99))
def test_7a_the_estimate_for_two_words(p):
    chances = np.array([p, 1 - p])
    mean = 0
    for words in map(np.array, product([0, 1], repeat=2)):  # word 0 has the loss 0
        (g,) = fedone.estimate(np.log([chances]), words[:, None], words.astype(float))
        assert_allclose(g, [0, 0] if words[0] == words[1] else [-0.5, 0.5], atol=1e-12)
        mean += chances[words].prod() * g
    assert_allclose(mean, p * (1 - p) * np.array([-1, 1]))


def test_7c_a_large_eta_locks_in_wrong_words(hand_in):
    hand_in("words.py", solved("words.py"))
    hand_in("experiment.py", blocks(section("7."))[1])
    stated = re.search(r"for (\d+) seeds at η = 3, and for (\d+) at η = 100", section("7."))
    assert python("experiment.py").stdout == f"{stated[1]} at eta = 3\n{stated[2]} at eta = 100\n"


# ---- Exercise 3: real prompts ------------------------------------------------------------------


def replayed(name, capsys, *flags):
    """The runs of the command in the exercise's header, by method."""
    arguments = command(solved(name), "replay", name)
    assert cli.main([*arguments, "--seeds", "1", "--json", *flags]) == 0
    runs = {}
    for run in json.loads(capsys.readouterr().out)["runs"]:
        runs.setdefault(run["method"], []).append(run)
    return runs


@pytest.mark.parametrize("name", BANDITS)
def test_the_last_step_runs_the_students_agents_beside_random_search(name, hand_in, capsys):
    hand_in(name, solved(name))
    runs = replayed(name, capsys, "--rounds", "4")
    assert list(runs) == [f"{name}:mine", "random"]
    assert {run["agents"] for run in runs[f"{name}:mine"]} == {1, 5}


def test_the_solved_agents_choose_as_the_reference_does(hand_in, capsys):
    hand_in("exercise.py", solved("exercise.py"))
    runs = replayed("exercise.py", capsys, "--method", "fedpob", "--rounds", "6")
    picks = {method: [run["picks"] for run in each] for method, each in runs.items()}
    assert picks["exercise.py:mine"] == picks["fedpob"]


def test_3_a_lone_agent_tries_too_few_prompts(hand_in, capsys):
    hand_in("exercise.py", solved("exercise.py"))
    rows = table(section("3."))
    assert cli.main(["replay", "--method", *(method for method, _, _ in rows)]) == 0
    header, *lines = [line.split() for line in capsys.readouterr().out.splitlines()[:4]]
    assert header[3] == "regret" and header[-2] == "distinct"
    assert [[line[0], line[3], line[-2]] for line in lines] == rows


# ---- Exercise 4: the derivations ---------------------------------------------------------------


@given(st.integers(0, 2**32), st.floats(0.1, 10))
def test_4a_and_4b_without_noise_the_bonus_covers_the_error(seed, lam):
    rng = np.random.default_rng(seed)
    pool = rng.normal(size=(6, 3))
    truth = rng.normal(size=3)
    agent = fedpob.Agent(pool, lam=lam, nu=lam**0.5 * np.linalg.norm(truth))
    fedpob.run([agent], None, lambda t, a, p: pool[p] @ truth, 5)

    error = agent.theta() - truth
    assert_allclose(error, -lam * np.linalg.solve(agent.V(), truth), atol=1e-9)
    assert error @ agent.V() @ error <= agent.nu**2
    mean, bonus = agent.ucb()
    assert (np.abs(mean - pool @ truth) <= bonus).all()


@pytest.mark.parametrize(
    ("s", "nu", "plays"),  # ⌊s²/(ν − s)²⌋, at least 1; or all 60 rounds
    [(0.25, 0.3, 25), (0.7, 1, 5), (1.7, 2, 32), (0.1, 1, 1), (0.3, 0.3, 60), (0.9, 0.3, 60)],
)
def test_4c_how_long_the_first_prompt_is_played(s, nu, plays):
    rounds = fedpob.run([fedpob.Agent(np.eye(2), nu=nu)], None, lambda t, a, p: [s, 9][p], 60)
    assert [r.queries[0] for r in rounds] == [0] * plays + [1] * (60 - plays)


def test_4d_a_server_without_the_duals_finds_a_ridge_fit():
    N, lam = 3, 1.5
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 10, 2))
    omega = rng.integers(2, size=(N, 10))

    class Forgetful(fedpob.PrefServer):
        def aggregate(self, uploads):
            return super().aggregate([upload._replace(grad_L=np.zeros(2)) for upload in uploads])

    agents = [fedpob.PrefAgent([[0, 0]], [0, 0], lam=lam) for _ in range(N)]
    for a, agent in enumerate(agents):
        agent.X, agent.omega = X[a], omega[a]
    fedpob.run(agents, Forgetful(2, lam=lam), lambda *_: 1, 80)

    theta = agents[0].theta
    slope = fedpob.loss_gradient(theta, X.reshape(-1, 2), omega.ravel())
    assert np.linalg.norm(slope) > 0.1
    assert_allclose(slope + N * lam * theta, 0, atol=1e-8)


# ---- Exercise 5: the experiment ----------------------------------------------------------------


@pytest.mark.parametrize("row", table(section("5.")), ids=lambda row: row[0])
def test_5_what_sharing_saves_as_tasks_differ(row, hand_in, capsys):
    spread, *cells = row
    for rounds, cell in zip(["25", "200"], cells, strict=True):
        arguments = command(section("5."), "replay", "--against")
        arguments[-4:] = ["--spread", spread, "--rounds", rounds]
        assert cli.main([*arguments, "--json"]) == 0
        (found,) = json.loads(capsys.readouterr().out)["comparisons"]
        gain, low, high = (found[f"cumulative_{name}"] for name in ("gain", "low", "high"))
        assert f"{gain:+.1f} [{low:+.1f}, {high:+.1f}]" == cell


# ---- Exercise 6: the two bugs ------------------------------------------------------------------


@pytest.mark.parametrize("mended", [0, 1, 2])
def test_6_the_log_leads_to_each_bug_in_turn(mended, hand_in, capsys):
    bugs = table(section("6."))
    script = (FOLDER / "buggy.py").read_text(encoding="utf-8")
    for _, _, wrong, right in bugs[:mended]:
        script = script.replace(wrong, right)
    hand_in("buggy.py", script)
    ran = python("buggy.py")
    Path("run.jsonl").write_text(ran.stdout)
    regrets = re.findall(r"\d\.\d", section("6.").split("misled")[1])
    assert ran.stderr.split()[-1] == regrets[mended]

    code = cli.main(["verify", "--log", "run.jsonl"])
    assert code == (0 if mended == len(bugs) else 1)
    if code:
        where, line, _, _ = bugs[mended]
        report = capsys.readouterr().out
        assert where.lower() in report and line in report
