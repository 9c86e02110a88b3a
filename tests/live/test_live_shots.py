"""`--shots`: prompts also compete with worked examples, which come from the demonstrations."""

import json
import re
from pathlib import Path

import live_kit
import numpy as np
import pytest
from live_kit import EXAMPLES, PROMPTS, command, saved, search, toy
from mock_endpoint import MockEndpoint, bag_of_words

from fedpob import cli, tasks

isolated = live_kit.isolated
WORKED = re.compile(r"word(\d+)\n Output: answer\1")
ASKED = re.compile(r"word(\d+)\n Output:\Z")
POOL = ["Reply.", "Respond.", "Answer it."]


class Learner:
    """An LLM that is right only after three worked examples. It remembers its requests."""

    def __init__(self):
        self.texts = []

    def __call__(self, text):
        self.texts.append(text)
        if not ASKED.search(text):
            return toy(text)
        return f"answer{ASKED.search(text)[1]}" if len(WORKED.findall(text)) >= 3 else "no"

    def numbers(self, pattern):
        return {int(number) for text in self.texts for number in pattern.findall(text)}


@pytest.mark.parametrize(
    "options",
    [
        {"prompts": POOL, "calls": 100},
        {"prompts": None, "pool_size": 4, "calls": 100},
        {"prompts": POOL, "start": "Say it.", "calls": 150},
        {"prompts": POOL, "calls": 60, "agents": 2},
        {"prompts": POOL, "calls": 200, "method": "halving"},
        {"prompts": POOL, "rounds": 8},
    ],
)
def test_worked_examples_win_where_they_help_and_are_never_scored_on(options):
    llm = Learner()
    most = search(llm, shots=3, dry_run=True, **options)
    run = search(llm, shots=3, **options)
    assert len(WORKED.findall(run["winner"]["prompt"])) == 3
    assert run["winner"]["test"]["score"] == 1 and run["shots"] == 3
    assert max(len(WORKED.findall(text)) for text in llm.texts) == 3
    assert not llm.numbers(WORKED) & llm.numbers(ASKED)
    assert len(llm.texts) <= sum(most.values())
    if "start" in options:
        assert run["start"]["prompt"] == "Say it." and run["gain"]["score"] == 1
        assert sum(prompt.startswith("Say it.\n") for prompt in run["prompts"]) == 4


def test_a_plain_prompt_wins_where_examples_do_harm():
    def llm(text):
        return "no" if WORKED.search(text) else toy(text)

    run = search(llm, prompts=PROMPTS[-4:], shots=2, calls=150, out="o")
    assert run["winner"]["prompt"] in PROMPTS[-2:]
    assert "one without worked examples" in Path("o/report.txt").read_text()


def test_the_command_names_the_quoted_rows_and_resumes(capsys):
    with MockEndpoint(Learner()) as mock:
        argv = command(mock, "--shots 3 --calls 120")
        assert cli.main([*argv, "--max-calls", "50"]) == 1
        assert cli.main(argv) == 0
        assert len(mock.texts) == len(set(mock.texts))
    printed = capsys.readouterr().out
    quoted = WORKED.findall(Path("fedpob-out/best.txt").read_text())
    assert "quotes 3 of your examples" in printed and len(quoted) == 3
    assert all(f"examples.csv, line {int(number) + 2}\n" in printed for number in quoted)
    assert saved()["splits"] == {"demonstrations": 8, "validation": 16, "test": 16}


def test_a_dry_run_counts_the_examples_tokens(capsys):
    def estimate(flags):
        assert cli.main(command(mock, f"--calls 100 --dry-run --json {flags}")) == 0
        return json.loads(capsys.readouterr().out)

    with MockEndpoint(toy) as mock:
        plain = estimate("")
        worked = estimate("--shots 4")
        assert not mock.requests
    assert len(WORKED.findall(worked["request"]["user"])) == 4
    assert worked["input_tokens"] > 2 * plain["input_tokens"]


def test_no_teams_examples_reach_another_team_or_the_embedder():
    teams = {
        name: [(f"word{i}", f"answer{i}") for i in range(first, first + 40)]
        for name, first in [("north", 100), ("south", 200)]
    }
    llm = Learner()
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return bag_of_words(texts)

    run = search(llm, teams, POOL, embeddings=embed, shots=3, calls=100, out="o")
    assert sorted(embedded) == sorted(POOL)
    assert all(len(set(re.findall(r"word(\d)\d\d", text))) == 1 for text in llm.texts)
    for team, other in zip(run["teams"], "21", strict=True):
        assert team["winner"]["test"]["score"] == 1
        for path in Path("o", team["name"]).iterdir():
            assert f"word{other}" not in path.read_text("utf-8")


def test_an_agent_gets_no_example_and_embeddings_of_the_usual_size():
    options = {"examples": "examples.csv", "prompts": "prompts.csv", "calls": 50, "shots": 2}
    with cli.open_party(options | {"model": "m", "base-url": "http://127.0.0.1:1"}) as party:
        assert len(set(party.prompts)) == 5 * len(PROMPTS)
        assert not re.search(r"word\d|answer\d", " ".join(party.prompts))
        plain = bag_of_words(PROMPTS)
        plain = plain / np.linalg.norm(plain, axis=1, keepdims=True)
        np.testing.assert_allclose(party.embeddings[: len(PROMPTS)], plain, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ({"template": "{prompt}\nQ: {input}\nA:"}, r"Q: word(\d+)\nA: answer\1"),
        ({"template": "{input} // {prompt}"}, WORKED.pattern),
    ],
)
def test_examples_are_laid_out_like_the_input_where_the_template_allows(options, layout):
    run = search(lambda text: "no", prompts=POOL, shots=2, calls=10, **options)
    assert [len(re.findall(layout, prompt)) for prompt in run["prompts"][3:7]] == [2, 2, 1, 1]


def test_examples_take_the_classes_in_turn_and_their_braces_stay_text(caplog):
    rows = [(f"{{input}} {{name}} {i}", "yes" if i % 4 else "no") for i in range(100)]
    run = search(lambda text: "yes", rows, POOL, shots=2, calls=30, metric="label")
    first = run["prompts"][3]
    assert sorted(re.findall(r"\{input\} \{name\} \d+\n Output: (\w+)", first)) == ["no", "yes"]
    assert "unfilled" not in caplog.text


def test_more_shots_than_demonstrations_get_a_notice(caplog):
    run = search(Learner(), EXAMPLES[:8], POOL, shots=50, calls=20)
    assert max(len(WORKED.findall(prompt)) for prompt in run["prompts"]) == 4
    assert "only 4 input(s) are demonstrations" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": -1}, "--shots must be"),
        ({"shots": 1.5}, "--shots must be"),
        ({"method": "promptbreeder"}, "takes no --shots"),
        ({"examples": EXAMPLES[:1]}, "no example to quote"),
        ({"examples": [tasks.Example("x", ())] * 9, "judge": "human"}, "some have none"),
    ],
)
def test_shots_that_cannot_work_are_refused_before_any_call(options, message):
    llm = Learner()
    with pytest.raises(ValueError, match=message):
        search(llm, **{"shots": 2, **options})
    assert not llm.texts
