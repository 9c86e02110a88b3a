"""The federation on Flower itself: the transport against a scripted grid, and one real run."""

import socket
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from flower_kit import make_outcomes, run_config

# isort: split
from federation.protocol import Packet, make_terms
from loopback.comparison import compare
from loopback.processes import ENVIRONMENT, HOST, Federation
from loopback.shares import share_out

pytestmark = pytest.mark.flower
REQUEST = Packet({"round": 1}, {"x": np.arange(3.0), "none": np.zeros((0, 2))})
BOTH = {1: REQUEST, 2: REQUEST}
UNLOADABLE, RAISED, NODE_GONE, CRASHED = 1, 2, 5, 8  # Flower's error codes


@pytest.fixture
def transport(monkeypatch, tmp_path):
    for name, value in {**ENVIRONMENT, "FLWR_HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    from federation import transport

    monkeypatch.setattr(transport, "POLL", 0.001)
    monkeypatch.setattr(transport, "Message", lambda content, node, kind, ttl: (node, content))
    return transport


class Grid:
    """Nodes 1 and 2 echo each message, but node 2 first gives these errors."""

    def __init__(self, *errors):
        self.errors, self.online, self.sent = list(errors), [1, 2], []
        self.flowing = threading.Event()
        self.flowing.set()

    def get_node_ids(self):
        return self.online

    def push_messages(self, messages):
        self.sent += [node for node, _ in messages]
        return messages

    def pull_messages(self, messages):
        ((node, content),) = messages
        if node == 2:
            self.flowing.wait()
        if node == 2 and self.errors:
            error = SimpleNamespace(code=self.errors.pop(0), reason="No module named 'fedpob'")
            return [SimpleNamespace(has_content=lambda: False, error=error)]
        return [SimpleNamespace(has_content=lambda: True, content=content)]


def test_a_node_that_restarts_in_time_is_asked_again(transport, caplog):
    grid = Grid(NODE_GONE, CRASHED)
    np.testing.assert_equal(transport.GridTransport(grid, 600).ask(BOTH), BOTH)
    assert sorted(grid.sent) == [1, 2, 2, 2]
    assert "the app of node 2 stopped without a reply" in caplog.text


@pytest.mark.parametrize("code", [UNLOADABLE, RAISED])
def test_an_app_that_cannot_load_is_shown_and_not_asked_again(transport, caplog, code):
    grid = Grid(code)
    assert transport.GridTransport(grid, 600).ask(BOTH)[2] == ({"unloaded": True}, {})
    assert sorted(grid.sent) == [1, 2]
    assert "node 2 could not load the app: \"No module named 'fedpob'\"" in caplog.text


def test_a_node_that_stays_away_is_waited_for_once(transport):
    grid = Grid()
    link = transport.GridTransport(grid, 1)
    link.ask(BOTH)
    grid.online = [1]
    assert link.nodes() == {1, 2}
    assert link.ask(BOTH).keys() == link.nodes() == {1}
    grid.online = [1, 2]
    assert link.nodes() == {1, 2}


def test_a_reply_that_breaks_off_holds_up_nobody_else(transport):
    grid = Grid()
    grid.flowing.clear()
    try:
        assert transport.GridTransport(grid, 1).ask(BOTH).keys() == {1}
    finally:
        grid.flowing.set()


def test_a_message_that_is_no_packet_reads_as_an_empty_one(transport):
    assert transport.to_packet(transport.RecordDict()) == ({}, {})


def test_two_nodes_race_as_in_one_process_and_a_stranger_is_refused(tmp_path):
    config = run_config("fedpob-race", agents=2, settings="exchanges=2", timeout=600)
    terms, federation = make_terms(config), Federation(tmp_path)
    nodes = share_out(make_outcomes(), terms, tmp_path)
    try:
        federation.start_link()
        federation.add_node("stranger", nodes[0], register=False)
        stranger = federation.start_node("stranger")
        for a, node in enumerate(nodes):
            federation.add_node(f"node{a}", node)
            federation.start_node(f"node{a}")
        record = federation.run(config)
    finally:
        federation.stop()
    assert record.header["sync_rounds"] == [1, 2]
    assert compare(terms, nodes, record)

    logs = {path.stem: path.read_text() for path in tmp_path.glob("*.log")}
    assert stranger.returncode > 0  # it gave up by itself, before `stop` could kill it
    assert "Failed to initialize the connection" in logs["stranger"]
    assert "No SuperNode found with the given public key" in logs["link"]
    assert "Best prompt: SECRET" in logs["node0"] and "Best prompt: SECRET" in logs["node1"]
    assert "SECRET" not in logs["link"] + logs["cli"]
    assert all(process.returncode is not None for process in federation.processes)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((HOST, federation.port))
