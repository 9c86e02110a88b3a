"""The exercises, solved step by step with the answers on the teacher's page."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from fedpob import cli
from fedpob.conformance import check

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "examples" / "exercise"
PAGE = (ROOT / "docs" / "teaching.md").read_text(encoding="utf-8")

FILES = ["exercise.py", "duels.py"]
ANSWERS = dict(zip(FILES, re.findall(r"```python\n(.*?)```", PAGE, re.S), strict=True))
FAMILY = {"exercise.py": "fedpob", "duels.py": "pref"}
LINES = {
    "exercise.py": [*(f"Alg. 1, line {n}" for n in (3, 4, 5, 7, 8)), "Alg. 2, line 4"],
    "duels.py": [*(f"Alg. 3, line {n}" for n in (3, 4, 6, 7, 8)), "Alg. 4, line 2"],
}


def solved(name, steps=6):
    text = (FOLDER / name).read_text(encoding="utf-8")
    answers = re.split(r"# STEP \d\n", ANSWERS[name])[1:]
    for step, answer in enumerate(answers[:steps], 1):
        text, count = re.subn(rf".*# STEP {step}:.*\n", textwrap.indent(answer, " " * 8), text)
        assert count == 1
    return text


def command(text, start, name):
    """The arguments of the command for this file that the text gives."""
    (line,) = re.findall(rf"fedpob ({start} .*{name}.*)", text)
    return [sys.executable if word == "python" else word for word in shlex.split(line)]


@pytest.fixture
def hand_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return lambda name, text: (tmp_path / name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize("name", FILES)
def test_run_bare_at_a_terminal_an_exercise_says_what_to_do(name):
    keyboard, terminal = os.openpty()
    ran = subprocess.run(
        [sys.executable, FOLDER / name], stdin=terminal, capture_output=True, text=True, timeout=60
    )
    os.close(keyboard)
    os.close(terminal)
    assert ran.returncode == 0 and f"fedpob verify -- python {name}" in ran.stderr


@pytest.mark.parametrize("done", range(6))
@pytest.mark.parametrize("name", FILES)
def test_the_checker_leads_through_the_steps_in_order(name, done, hand_in):
    hand_in(name, solved(name, done))
    student = runpy.run_path(name)
    role = "Agent" if done < 5 else "Server"
    part = f"{FAMILY[name]}-{role.lower()}"
    with pytest.raises(AssertionError) as report:
        check({part: student[role]}, cases=[f"{part}/pair"])
    assert re.search("where +(.*)", str(report.value))[1] == LINES[name][done]


@pytest.mark.parametrize("name", FILES)
def test_the_answers_pass_the_grading_command_even_if_they_print(name, hand_in, capsys):
    hand_in(name, solved(name).replace("        return ", "        print('here')\n        return "))
    assert cli.main(command(PAGE, "verify", name)) == 0
    assert "Exercise" not in json.loads(capsys.readouterr().out)["stderr"]


def replayed(name, capsys, *flags):
    """The runs of the command in the exercise's header, by method."""
    arguments = command(solved(name), "replay", name)
    assert cli.main([*arguments, "--seeds", "1", "--json", *flags]) == 0
    runs = {}
    for run in json.loads(capsys.readouterr().out)["runs"]:
        runs.setdefault(run["method"], []).append(run)
    return runs


@pytest.mark.parametrize("name", FILES)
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
