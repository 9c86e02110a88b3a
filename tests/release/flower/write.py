"""Write this folder's files from a release. They are the promise, so never from a later commit.

mkdir /tmp/release && git archive COMMIT | tar -x -C /tmp/release
PYTHONPATH=/tmp/release:/tmp/release/examples/flower python tests/release/flower/write.py COMMIT

Each scene is agent 0 of a run of two, stopped after round 2 with that round's upload unconfirmed.
Its folder holds the node's checkpoint, the requests that followed, and the replies to them.
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from federation import node
from federation.hub import Hub
from federation.protocol import make_terms, save

HERE = Path(__file__).resolve().parent
TABLE = {"table": "table.csv", "btl-scale": 4}
LIVE = {
    "prompts": "table.csv",
    "embeddings": "table.npy",
    "embedding-model": "ours",
    "examples": "examples.csv",
    "model": "m",
    "base-url": "http://127.0.0.1:1/v1",
    "api-key-env": "PARTY_KEY",
    "metric": "containment",
    "template": "{prompt} / {input}",
    "max-tokens": 9,
}
SCENES = {
    "fedpob": ("fedpob", "threshold=-1", TABLE),
    "fedpob-pref": ("fedpob-pref", "", TABLE),
    "fedpob-plus": ("fedpob-plus", "rank=2", TABLE),
    "fedpob-pref-plus": ("fedpob-pref-plus", "rank=2", TABLE),
    "live": ("fedpob", "threshold=-1, nu=2", LIVE),
}


def llm(text):
    """Prompt p gets input x right if p + 2 does not divide it."""
    p, x = map(int, re.findall(r"\d+", text))
    return "oh yes" if x % (p + 2) else "no"


def write_inputs():
    rng = np.random.default_rng(0)
    rows = [f"Prompt {p},{score:.2f}\n" for p, score in enumerate(rng.random(8))]
    Path("table.csv").write_text("prompt,score\n" + "".join(rows))
    np.save("table.npy", rng.normal(size=(8, 3)).astype(np.float32))
    Path("examples.csv").write_text("input,answer\n" + "".join(f"{x},yes\n" for x in range(60)))


class Recorder:
    """A transport that keeps what agent 0 hears and says after round 2."""

    def __init__(self, config, folder):
        self.config = config
        self.folder = folder
        self.kept = 0

    def nodes(self):
        return [0, 1]

    def ask(self, requests):
        return {a: self.deliver(a, request) for a, request in requests.items()}

    def deliver(self, a, request):
        late = a == 0 and request.header["round"] > 2
        if late and not self.kept:
            shutil.copy("out0/run-7.npz", self.folder)
        reply = node.respond({**self.config, "agent": a, "out": f"out{a}"}, 7, request)
        if late:
            save(self.folder / f"request{self.kept}.npz", request)
            save(self.folder / f"reply{self.kept}.npz", reply)
            self.kept += 1
        return reply


def write_scene(name, method, settings, config):
    folder = HERE / "cda38cd" / name
    folder.mkdir(parents=True)
    encoder = config.get("embedding-model", "sentence-transformers/all-mpnet-base-v2")
    run = {"method": method, "settings": settings, "agents": 2, "rounds": 4, "seed": 1}
    terms = make_terms(run | {"embedding-model": encoder, "dimension": 3})
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_inputs()
        Hub(terms, Recorder(config, folder)).run()
        shutil.copy("out0/run-7.json", folder / "result.json")
        for path in ("table.csv", "table.npy", "examples.csv"):
            shutil.copy(path, folder.parent)
    (folder / "config.json").write_text(json.dumps(config) + "\n")


def write_race():
    folder = HERE / "5cba8dc"
    folder.mkdir()
    encoder = "sentence-transformers/all-mpnet-base-v2"
    run = {"method": "fedpob-race", "settings": "exchanges=4", "agents": 2, "calls": 60, "seed": 1}
    terms = make_terms(run | {"embedding-model": encoder, "dimension": 32})
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in ("outcomes.json", "outcomes.npy"):
            shutil.copy(HERE.parent / "5cba8dc" / name, name)
        Hub(terms, Recorder({"table": "outcomes.json"}, folder)).run()
    for path in folder.glob("*.npz"):  # the same arrays, mostly zeros
        np.savez_compressed(path, **dict(np.load(path)))


def write_rounds():
    from fedpob import live

    real = live.score
    with (
        mock.patch.dict("os.environ", PARTY_KEY="key"),
        mock.patch.object(
            live, "score", lambda model, *rest, store, **how: real(llm, *rest, **how)
        ),
    ):
        for name, scene in SCENES.items():
            write_scene(name, *scene)


if __name__ == "__main__":
    {"cda38cd": write_rounds, "5cba8dc": write_race}[sys.argv[1]]()
