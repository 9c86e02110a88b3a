"""Run `score` and `optimize` against real Ollama and llama.cpp, both on 127.0.0.1.

This needs `ollama` and `llama-server` on the PATH and downloads a model of 270 MB, so only
`make real-servers` runs it. The model is too small to be right often: these tests are about what
the servers send, and what fedpob makes of it.
"""

import csv
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
import requests
from huggingface_hub import snapshot_download

from fedpob import tasks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HOST = "127.0.0.1"
WINDOW = 512  # tokens
PATIENCE = 600  # seconds for any one thing to happen
MODELFILE = f"""
FROM ./model
PARAMETER num_thread 1
PARAMETER num_ctx {WINDOW}
TEMPLATE "{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"
"""

LABELS = ["positive", "negative"]
REVIEWS = [
    (f"The {thing} was {quality}.", label)
    for thing in ("film", "meal", "hotel", "concert", "book")
    for quality, label in zip(("wonderful", "awful", "great", "terrible"), LABELS * 2, strict=True)
]
OVERLONG = ("The film went on and on. " * 200, "negative")
PROMPTS = [
    "Is this review positive or negative?",
    "Count the words.",
    "Read the review with care, and then say how its writer felt. " * 15,  # too long to embed
]
SCHEMA = {
    "type": "object",
    "properties": {"answer": {"enum": LABELS}},
    "required": ["answer"],
    "additionalProperties": False,
}
FIELDS = {
    "response_format": {"type": "json_schema", "json_schema": {"name": "review", "schema": SCHEMA}}
}


def free_address():
    with socket.create_server((HOST, 0)) as probe:
        return f"{HOST}:{probe.getsockname()[1]}"


def environment(folder, **more):
    """The servers keep everything in `folder`, and call no other host."""
    quiet = {"OLLAMA_NO_CLOUD": "1", "OMP_NUM_THREADS": "1", "no_proxy": HOST}
    return {**os.environ, "HOME": str(folder), "OLLAMA_MODELS": f"{folder}/store", **quiet, **more}


def is_up(address):
    with requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False  # no proxy
        return session.get(f"http://{address}/v1/models", timeout=5).ok
    return False


@contextmanager
def serving(command, address, folder):
    log = folder / f"{command[0]}.log"
    with log.open("ab") as file:
        env = environment(folder, OLLAMA_HOST=address)
        server = subprocess.Popen(command, env=env, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + PATIENCE
        while not is_up(address):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
            time.sleep(0.5)
        yield f"http://{address}/v1"
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder in which Ollama has imported the model. llama.cpp reads the same weights."""
    for program in ("ollama", "llama-server"):
        if not shutil.which(program):
            pytest.exit(f"{program} is not on the PATH; see docs/endpoints.md", 2)
    folder = tmp_path_factory.mktemp("servers")
    files = ["*.json", "model.safetensors"]
    snapshot_download(MODEL, allow_patterns=files, local_dir=folder / "model")
    (folder / "Modelfile").write_text(MODELFILE)
    address = free_address()
    with serving(["ollama", "serve"], address, folder):
        env = environment(folder, OLLAMA_HOST=address)
        create = ["ollama", "create", "small"]
        subprocess.run(create, cwd=folder, env=env, check=True, capture_output=True)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module", params=["ollama", "llama.cpp"])
def server(request, folder):
    """The server's name and base URL."""
    address = free_address()
    command = ["ollama", "serve"]
    if request.param == "llama.cpp":
        weights = max(folder.glob("store/blobs/*"), key=os.path.getsize)
        command = ["llama-server", "--model", weights, "--offline", "--threads", "1"]
        command += ["--host", HOST, "--port", address.partition(":")[2], "--parallel", "1"]
        command += ["--ctx-size", str(WINDOW), "--chat-template", "chatml"]
        command += ["--embeddings", "--pooling", "mean", "-b", "128", "-ub", "128"]
    with serving(command, address, folder) as url:
        yield request.param, url


@pytest.fixture
def fedpob(server, tmp_path, monkeypatch, isolated_client):
    """Run a command on these examples. It returns the command's JSON and its notices."""
    monkeypatch.chdir(tmp_path)

    def fedpob(name, examples, *flags):
        tasks.write_csv("reviews.csv", ["input", "answer"], examples)
        command = [sys.executable, "-c", "from fedpob.cli import main; raise SystemExit(main())"]
        command += [name, "--examples", "reviews.csv", "--metric", "label", "--json"]
        command += ["--model", "small", "--base-url", server[1], "--max-tokens", "24"]
        command += ["--workers", "1", "--timeout", str(PATIENCE), *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        print(f"\n{server[0]}, {name}:\n{done.stderr}")
        assert done.returncode == 0
        return json.loads(done.stdout), done.stderr

    return fedpob


def scored_rows():
    with open("fedpob-out/score-examples.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_overlong_input_is_reported(server, result, notices, place):
    """Ollama drops the start of the request and answers. llama.cpp refuses it."""
    if server[0] == "ollama":
        assert re.search(f"read only {WINDOW} tokens.*{place}.*OLLAMA_CONTEXT_LENGTH", notices)
    else:
        (refusal,) = result["refusals"]
        assert refusal["place"] == place and "context size" in refusal["reason"]


def test_structured_output_is_asked_for_and_read(fedpob):
    flags = ["--prompt", PROMPTS[0], "--request-json", json.dumps(FIELDS)]
    _, notices = fedpob("score", REVIEWS[:6], *flags)
    assert "read only" not in notices
    rows = scored_rows()
    assert len(rows) == 6
    for row in rows:
        answer = json.loads(row["reply"])["answer"]
        assert answer in LABELS
        assert float(row["score"]) == (answer == row["target"])


def test_an_overlong_input_is_reported_by_score(fedpob, server):
    for _ in ("bought", "stored"):
        result, notices = fedpob("score", [*REVIEWS[:3], OVERLONG], "--prompt", PROMPTS[0])
        assert_overlong_input_is_reported(server, result, notices, "reviews.csv, line 5")


def test_a_race_embeds_scores_and_resumes(fedpob, server):
    tasks.write_csv("prompts.csv", ["prompt"], [[prompt] for prompt in PROMPTS])
    tasks.write_csv("test.csv", ["input", "answer"], [*REVIEWS[-3:], OVERLONG])
    flags = ["--prompts", "prompts.csv", "--test", "test.csv", "--calls", "24"]
    flags += ["--embedding-url", server[1], "--embedding-model", "small"]
    flags += ["--request-json", json.dumps(FIELDS)]
    first, notices = fedpob("optimize", REVIEWS[:-3], *flags)
    again, _ = fedpob("optimize", REVIEWS[:-3], *flags)
    (first,), (again,) = first["runs"], again["runs"]
    assert_overlong_input_is_reported(server, first, notices, "test.csv, line 5")
    assert first["usage"]["calls"] >= 24 and again["usage"]["calls"] == 0
    assert again["winner"] == first["winner"]
