"""FedOne between a server and its nodes, and the launcher on Windows. Needs no Flower."""

import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from flower_kit import ROUNDS, Wire, assert_same_run, run_config

from fedpob import experiments, fedone, methods

# isort: split
import launch
from federation.protocol import make_terms
from loopback import processes

SMALL = "length=4, vocabulary=4"


def in_one_process(wire, sits_out=()):
    """The harness's own run, on the toy task: the share of words from a node's best prompt."""

    def feedback(t, a, prompts):
        if t in sits_out:
            return None
        table = wire.table(a)
        wanted = table.prompts[table.scores.argmax()].lower().split()
        return [np.mean([word in wanted for word in text.split()]) for text in prompts]

    texts = [wire.terms["prompts"]] * 3
    setup = methods.Setup([np.eye(41)] * 3, 41, wire.terms["seed"], ROUNDS, texts)
    settings = experiments.find_method("fedone").settings(wire.terms)
    return experiments.play("fedone", setup, feedback, settings)


def assert_equals(wire, run):
    for a in range(3):
        result = wire.result(a)
        played = [t for t in range(1, ROUNDS + 1) if run["feedback"][a][t - 1] is not None]
        assert result["rounds"] == played
        assert result["picks"] == [run["picks"][a][t - 1] for t in played]
        assert result["feedback"] == [run["feedback"][a][t - 1] for t in played]
        assert result["best"] == run["best"][a]


def steps(wire):
    return [(a, ask["round"], reply) for a, ask, reply in wire.heard if ask["kind"] == "step"]


@pytest.mark.parametrize("more", ["", ", clients=2, optimizer='adamw'", ", law='relaxed'"])
def test_equals_the_run_in_one_process(tmp_path, more):
    wire = Wire(tmp_path, "fedone", settings=SMALL + more, seed=3)
    record = wire.hub.run()
    assert np.ptp(record.arrays["alpha"]) > 0
    assert_equals(wire, in_one_process(wire))
    assert launch.compare(wire.terms, wire.configs, record)


def test_one_node_is_asked_in_each_round_and_sends_only_alpha(tmp_path):
    wire = Wire(tmp_path, "fedone")
    wire.hub.run()
    assert [t for _, t, _ in steps(wire)] == list(range(1, ROUNDS + 1))
    assert all(set(reply.arrays) == {"alpha"} for *_, reply in steps(wire))
    assert len(wire.heard) == 3 + ROUNDS + 3  # with each node's hello and finish
    assert "SECRET" not in repr(wire.heard)


def test_a_request_that_comes_twice_changes_nothing(tmp_path):
    settings = SMALL + ", optimizer='adamw'"
    wire = Wire(tmp_path / "a", "fedone", lambda a, r, go: [go(), go()][1], settings=settings)
    assert_same_run(wire, wire.hub.run(), Wire(tmp_path / "b", "fedone", settings=settings))


def test_the_run_goes_on_when_the_chosen_node_is_away(tmp_path):
    wire = Wire(tmp_path, "fedone", lambda a, r, go: None if r.header["round"] == 2 else go())
    wire.hub.run()
    assert_equals(wire, in_one_process(wire, sits_out=[2]))


@pytest.mark.parametrize("lost", [1, 2, 3])
def test_an_alpha_that_was_lost_never_arrives_late(tmp_path, lost):
    def fault(a, request, deliver):
        reply = deliver()
        if (request.header["kind"], request.header["round"]) != ("step", lost):
            return reply

    wire = Wire(tmp_path, "fedone", fault, agents=2)
    assert wire.hub.run().header["sync_rounds"] == [t for t in range(1, ROUNDS + 1) if t != lost]
    assert all(reply.header["upload"] == t for _, t, reply in steps(wire))


def test_a_run_that_nobody_plays_fails(tmp_path):
    with pytest.raises(RuntimeError, match="no node took part in round 1"):
        Wire(tmp_path / "a", "fedone", lambda a, r, go: None).hub.run()
    wire = Wire(tmp_path / "b", "fedone")
    wire.fault = lambda a, r, go: go() if r.header["kind"] == "hello" else None
    with pytest.raises(RuntimeError, match="no node played a round"):
        wire.hub.run()


def test_it_needs_shared_prompts():
    with pytest.raises(ValueError, match="fedone needs prompts="):
        make_terms(run_config("fedone"))


def test_alpha_gives_the_scores_away_up_to_their_mean(tmp_path):
    """The limit that docs/federation.md states. The server uses only the terms and the upload."""
    wire = Wire(tmp_path, "fedone", settings="length=20")
    wire.hub.play_round(1)
    ((a, _, reply),) = steps(wire)
    twin = fedone.Agent(wire.hub.blank.vocabulary, fedone.gumbel(wire.terms["seed"], 6, a))
    _, logits, tokens = twin.draw(1)
    effects = [twin.eta * fedone.estimate(logits, tokens, unit).ravel() for unit in np.eye(5)]
    recovered = np.linalg.lstsq(np.transpose(effects), reply.arrays["alpha"].ravel(), 1e-9)[0]

    wire.hub.run()
    result = wire.result(a)
    scores = np.array(result["feedback"][0])
    assert twin.select(1) == result["picks"][0] and np.ptp(scores) > 0
    np.testing.assert_allclose(recovered, scores - scores.mean(), atol=1e-9)


def test_the_launcher_starts_and_stops_as_windows_needs(tmp_path, monkeypatch):
    monkeypatch.delattr(signal, "SIGHUP")
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    monkeypatch.setattr(launch, "launch", lambda args: True)
    assert launch.main([]) == 0

    ran = []
    monkeypatch.delattr(signal, "SIGKILL")
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(processes.subprocess, "run", lambda words, **options: ran.append(words))
    federation = processes.Federation(tmp_path)
    federation.processes = [SimpleNamespace(pid=12, returncode=None, wait=lambda: None)]
    monkeypatch.delattr(processes.os, "killpg")
    federation.stop()
    assert ran == [["taskkill", "/F", "/T", "/PID", "12"]]
