"""A toy task for the tests of `fedpob.live` and its commands.

A test file takes the fixtures with `isolated = live_kit.isolated` and `mock = live_kit.mock`.
"""

import json
import re
import subprocess
import sys
import zlib

import numpy as np
import pytest
from mock_endpoint import MockEndpoint, bag_of_words

from fedpob import tasks
from fedpob.live import optimize

KEY = "sk-test-0123456789abcdef"
EXAMPLES = [(f"word{i}", f"answer{i}") for i in range(40)]
PROMPTS = [f"{verb} at level {k}" for k in range(5) for verb in ("Reply", "Respond")]
REQUEST = re.compile(r"Instruction: (.*)\n\nInput: word(\d+)\n Output:", re.DOTALL)


def toy(text):
    """An LLM that, told level k, is right on the inputs whose number mod 4 is below k."""
    if match := REQUEST.fullmatch(text):
        level = re.search(r"level (\d)|$", match[1])[1] or 0
        return f"answer{match[2]}" if int(match[2]) % 4 < int(level) else f"guess {level}"
    return f"Say it at level {zlib.crc32(text.encode()) % 5} in style {zlib.crc32(text.encode())}."


def referee(x, first, second):
    quality = [9 if r.startswith("answer") else int(r[-1]) for r in (first, second)]
    return int(quality[1] > quality[0])


class Spy:
    """The toy, remembering what it was asked."""

    def __init__(self):
        self.texts = []

    def __call__(self, text):
        self.texts.append(text)
        return toy(text)

    def inputs(self, prompt):
        return {m[2] for m in map(REQUEST.fullmatch, self.texts) if m and m[1] == prompt}


def search(model=toy, examples=EXAMPLES, prompts=PROMPTS, **options):
    defaults = {"embeddings": bag_of_words}
    if "calls" not in options:
        defaults["rounds"] = 12
    return optimize(model, examples, prompts, **defaults | options)


def result(run):
    return {key: value for key, value in run.items() if key != "usage"}


@pytest.fixture(autouse=True)
def isolated(isolated_client, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    tasks.write_csv("examples.csv", ["input", "answer"], EXAMPLES)
    tasks.write_csv("prompts.csv", ["prompt"], [[p] for p in PROMPTS])
    np.save("prompts.npy", bag_of_words(PROMPTS))


@pytest.fixture
def mock():
    with MockEndpoint(toy) as mock:
        yield mock


def command(mock, flags="", name="optimize"):
    """A command line on the toy's files. A flag in `flags` replaces the usual one."""
    usual = {"--examples": "examples.csv", "--model": "toy", "--base-url": mock.url}
    if name != "pool":
        usual["--prompts"] = "prompts.csv"
    if name == "optimize" and "--calls" not in flags.split():
        usual["--rounds"] = "12"
    words = flags.split()
    kept = [word for pair in usual.items() if pair[0] not in words for word in pair]
    return [name, *kept, *words]


def saved(out="fedpob-out"):
    with open(f"{out}/optimize.json") as file:
        document = json.load(file)
    assert document["format"] == 1
    return document["runs"][0]


def spawn(argv):
    # A shell's background jobs ignore SIGINT, and children would inherit that.
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from fedpob.cli import main; raise SystemExit(main())"
    )
    return subprocess.Popen([sys.executable, "-c", code, *argv], stderr=subprocess.PIPE, text=True)
