"""The federation on Flower itself: the transport against a scripted grid, and one real run."""

import socket
from types import SimpleNamespace

import numpy as np
import pytest
from test_flower import Packet, launch, make_table, make_terms, run_config

pytestmark = pytest.mark.flower
REQUEST = Packet({"round": 1}, {"x": np.arange(3.0), "none": np.zeros((0, 2))})


@pytest.fixture
def app(monkeypatch, tmp_path):
    """The app's module, with a clock that moves only when it sleeps."""
    for name, value in {**launch.ENVIRONMENT, "FLWR_HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    from federation import app

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(app, "time", clock)
    monkeypatch.setattr(app, "Message", lambda content, node, kind, ttl: (node, content))
    return app


class Grid:
    """Nodes 1 and 2 echo each message, but node 2 is down from second 0.25 to second `back`."""

    def __init__(self, clock, back):
        self.clock, self.back, self.sent = clock, back, []

    def get_node_ids(self):
        return [1] if 0.25 < self.clock.now < self.back else [1, 2]

    def push_messages(self, messages):
        self.sent += messages
        return [str(len(self.sent) - 1)]

    def pull_messages(self, names):
        for name in names:
            node, content = self.sent[int(name)]
            yield SimpleNamespace(
                metadata=SimpleNamespace(reply_to_message_id=name),
                has_content=lambda node=node: node in self.get_node_ids(),
                content=content,
            )


def test_a_node_that_restarts_in_time_is_asked_again(app):
    grid = Grid(app.time, back=70)
    replies = app.GridTransport(grid, 100).ask({1: REQUEST, 2: REQUEST})
    np.testing.assert_equal(replies, {1: REQUEST, 2: REQUEST})
    assert sorted(node for node, _ in grid.sent) == [1, 2, 2]


def test_a_node_that_stays_away_is_waited_for_once(app):
    transport, log = app.GridTransport(Grid(app.time, back=500), 100), []
    transport.expected = {1, 2}
    for pause in (0, 400, 0):
        start = app.time.now
        log.append(
            (sorted(transport.ask(dict.fromkeys(transport.nodes(), REQUEST))), app.time.now - start)
        )
        app.time.sleep(pause)
    assert log == [([1], 100), ([1], 0.5), ([1, 2], 0.5)]


def test_a_message_that_is_no_packet_reads_as_an_empty_one(app):
    assert app._packet(app.RecordDict()) == ({}, {})


def test_two_nodes_equal_one_process_and_a_stranger_is_refused(tmp_path):
    config = run_config("fedpob-pref-plus", agents=2, rounds=2, timeout=600)
    terms, federation = make_terms(config), launch.Federation(tmp_path)
    nodes = launch.share_out(make_table(), terms, tmp_path)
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
    assert launch.compare(terms, nodes, record)

    logs = {path.stem: path.read_text() for path in tmp_path.glob("*.log")}
    assert stranger.returncode > 0  # it gave up by itself, before `stop` could kill it
    assert "Failed to initialize the connection" in logs["stranger"]
    assert "No SuperNode found with the given public key" in logs["link"]
    assert "Best prompt: SECRET" in logs["node0"] and "Best prompt: SECRET" in logs["node1"]
    assert "SECRET" not in logs["link"] + logs["cli"]
    assert all(process.returncode is not None for process in federation.processes)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((launch.HOST, federation.port))
