"""Without the `models` extra a race runs, and what cannot run says so before its first call."""

import sys

import live_kit
import pytest
from live_kit import PROMPTS, Spy, command, saved, search

from fedpob import cli, tasks

isolated = live_kit.isolated
mock = live_kit.mock
INSTALL = 'pip install ".[models]"'


@pytest.fixture(autouse=True)
def no_extra(isolated, monkeypatch):
    for name in ("torch", "transformers", "sentence_transformers"):
        monkeypatch.setitem(sys.modules, name, None)
    tasks.write_csv("bare.csv", ["prompt"], [[prompt] for prompt in PROMPTS])


def written(mock, flags):
    """The command without a pool."""
    usual = ["optimize", "--examples", "examples.csv", "--model", "toy", "--base-url", mock.url]
    return [*usual, "--pool-size", "10", *flags.split()]


@pytest.mark.parametrize("flags", ["", "--start Reply", "--agents 2", "--shots 2"])
def test_a_race_compares_words_and_says_so_once(mock, caplog, flags):
    assert cli.main(written(mock, f"--calls 150 {flags}")) == 0
    assert caplog.text.count("compares prompts by their words") == 1
    assert saved()["winner"]["test"]["score"] >= 0.75


@pytest.mark.parametrize("method", ["fedpob-race@batch=20", "halving@batch=20"])
def test_a_method_with_its_own_settings_needs_no_extra_either(mock, method):
    assert cli.main(command(mock, f"--calls 150 --prompts bare.csv --method {method}")) == 0
    assert saved()["method"] == method


@pytest.mark.parametrize("flags", ["--prompts bare.csv --method halving", "--prompts prompts.csv"])
def test_halving_and_a_pool_with_embeddings_need_no_notice(mock, caplog, flags):
    assert cli.main(command(mock, f"--calls 150 {flags}")) == 0
    assert saved()["winner"]["prompt"].endswith("level 4") and INSTALL not in caplog.text


@pytest.mark.parametrize(
    "flags", ["", "--method fedpob", "--judge llm --criterion x", "--calls 50 --embedding-model e"]
)
def test_a_missing_extra_is_named_before_any_call_and_in_a_dry_run(mock, capsys, caplog, flags):
    assert cli.main(written(mock, flags)) == 2
    assert INSTALL in capsys.readouterr().err
    caplog.clear()
    assert cli.main(written(mock, f"{flags} --dry-run")) == 0
    assert INSTALL in caplog.text and not mock.requests


@pytest.mark.parametrize("name", ["optimize", "record", "score"])
def test_a_dry_run_names_the_extra_for_a_local_model(caplog, name):
    flags = ["--examples", "examples.csv", "--prompts", "prompts.csv", "--model", "org/model"]
    assert cli.main([name, *flags, "--dry-run"]) == 0
    assert f"org/model needs {INSTALL}" in caplog.text


def test_python_is_told_before_any_call_too():
    spy = Spy()
    with pytest.raises(ValueError, match="needs the prompts' embeddings.*--calls N"):
        search(spy, prompts=None, embeddings=None)
    assert not spy.texts
    assert search(spy, embeddings=None, calls=150)["winner"]["prompt"].endswith("level 4")
