"""A node goes on from a checkpoint of a release."""

import json
import re
import shutil
from pathlib import Path

import flower_kit  # noqa: F401 (it puts the example on the path)
import numpy as np
import pytest
from mock_endpoint import MockEndpoint

import fedpob

# isort: split
from federation import node
from federation.checkpoint import read_checkpoint
from federation.protocol import load

RELEASE = Path(__file__).parent / "flower" / "cda38cd"
SCENES = ["fedpob", "fedpob-pref", "fedpob-plus", "fedpob-pref-plus", "live"]


def llm(text):
    p, x = map(int, re.fullmatch(r"Prompt (\d) / (\d+)", text).groups())
    return "oh yes" if x % (p + 2) else "no"


@pytest.mark.parametrize("scene", SCENES)
def test_a_released_checkpoint_and_config_resume(tmp_path, monkeypatch, scene):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PARTY_KEY", "the-key")
    monkeypatch.setattr(fedpob, "__version__", "a later one")
    version = {"fedpob": "a later one"}
    config = json.loads(Path(scene, "config.json").read_text()) | {"agent": 0, "out": scene}

    with MockEndpoint(llm) as endpoint:
        if scene == "live":
            config["base-url"] = endpoint.url
        for i in range(3):  # rounds 3 and 4, and the finish
            request = load(Path(scene, f"request{i}.npz"))
            wanted = load(Path(scene, f"reply{i}.npz"))
            request.header["terms"] |= version
            wanted.header["terms"] |= version
            reply = node.respond(config, 7, request)
            assert {"format": 1, **reply.header} == wanted.header
            assert reply.arrays.keys() == wanted.arrays.keys()
            for name, x in wanted.arrays.items():
                np.testing.assert_allclose(reply.arrays[name], x, atol=1e-9)

    result = json.loads(Path(scene, "result.json").read_text())
    result["terms"] |= version
    assert json.loads(Path(scene, "run-7.json").read_text()) == result
    if scene == "live":
        sent = {(r.headers["Authorization"], r.body["max_tokens"]) for r in endpoint.requests}
        assert sent == {("Bearer the-key", 9)}


def test_a_released_race_keeps_its_calls_and_spends_the_rest(tmp_path, monkeypatch):
    """With partners, its later picks may differ from the release's."""
    shutil.copytree(RELEASE.parent / "5cba8dc", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    table = RELEASE.parents[1] / "5cba8dc" / "outcomes.json"
    bought = [cells for _, cells, _ in read_checkpoint(Path("run-7.npz")).played]
    for path in sorted(Path().glob("request*.npz")):
        reply = node.respond({"table": str(table), "agent": 0, "out": "."}, 7, load(path))
        wanted = load(Path(path.name.replace("request", "reply")))
        assert wanted.header.items() <= ({"format": 1} | reply.header).items()

    picks = json.loads(Path("run-7.json").read_text())["picks"]
    assert bought and picks[: len(bought)] == bought
    assert len({tuple(cell) for cells in picks for cell in cells}) == 60
