"""`optimize` against real models."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec

import live_kit
import numpy as np
import pytest
import requests
from live_kit import saved

from fedpob import cli, llm, tasks

isolated = live_kit.isolated
mock = live_kit.mock


@pytest.mark.models
def test_real_mpnet_and_a_real_llm_find_the_useful_prompt():
    pairs = [("house", "Haus"), ("water", "Wasser"), ("book", "Buch"), ("dog", "Hund")]
    pool = ["Translate to German.", "Put the word into German.", "Is it a number? Say yes or no."]
    tasks.write_csv("german.csv", ["input", "answer"], pairs)
    tasks.write_text("pool.txt", "\n".join(pool))
    flags = "--examples german.csv --prompts pool.txt --model google/flan-t5-small --max-tokens 6"
    assert cli.main(f"optimize {flags} --rounds 3".split()) == 0
    assert "German" in saved()["winner"]["prompt"] and saved()["winner"]["validation"] > 0
    U = llm.embed(pool)
    assert U.shape == (3, 768) and U[0] @ U[1] > U[0] @ U[2] + 0.3


@pytest.mark.models
def test_optimize_against_a_real_server(require, tmp_path):
    require(find_spec("uvicorn") and find_spec("openai"), 'pip install "transformers[serving]"')
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    model, url = "HuggingFaceTB/SmolLM2-135M-Instruct", f"http://127.0.0.1:{port}"
    serve = f"-m transformers.cli.transformers serve {model} --host 127.0.0.1 --port {port}"
    env = {**os.environ, "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    server = subprocess.Popen([sys.executable, *serve.split(), "--dtype", "float32"], env=env)
    try:
        for _ in range(1200):
            assert server.poll() is None
            with suppress(requests.ConnectionError):
                if requests.get(f"{url}/health", timeout=60).ok:
                    break
            time.sleep(0.25)
        tasks.write_csv(
            "capitals.csv", ["input", "answer"], [("France", "Paris"), ("Italy", "Rome")]
        )
        tasks.write_text("pool.txt", "What is the capital of\nHow many people live in")
        np.save("pool.npy", np.eye(2))
        flags = f"--examples capitals.csv --prompts pool.txt --model {model} --base-url {url}/v1"
        argv = f"optimize {flags} --rounds 2 --metric containment --max-tokens 10".split()
        assert cli.main([*argv, "--template", "{prompt} {input}?"]) == 0
    finally:
        server.terminate()
        server.wait(120)
    run = saved()
    assert run["winner"]["prompt"] == "What is the capital of" and run["winner"]["validation"] > 0
    assert run["usage"]["calls"] == 4 and run["usage"]["output_tokens"] > 0
