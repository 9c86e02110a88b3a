"""Carry packets between the hub and the nodes as Flower messages."""

import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor, wait

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from federation.protocol import Packet

POLL = 0.5  # seconds
# Asking again cannot mend these. `node.respond` raises nothing, so what was raised is an import.
_UNLOADED = (
    ErrorCode.LOAD_CLIENT_APP_EXCEPTION,
    ErrorCode.CLIENT_APP_RAISED_EXCEPTION,
    ErrorCode.INVALID_FAB,
)
_log = logging.getLogger("fedpob")


def to_content(packet: Packet) -> RecordDict:
    arrays = ArrayRecord({name: Array(x) for name, x in packet.arrays.items()})
    header = ConfigRecord({"json": json.dumps(packet.header)})
    return RecordDict({"header": header, "arrays": arrays})


def to_packet(content: RecordDict) -> Packet:
    try:
        header = dict(json.loads(str(content.config_records["header"]["json"])))
        arrays = {name: x.numpy() for name, x in content.array_records["arrays"].items()}
    except Exception:  # an empty packet is refused, and one node cannot end the run
        return Packet({}, {})
    return Packet(header, arrays)


class GridTransport:
    """Waits for a node that restarts, but only once for a node that stays away."""

    def __init__(self, grid: Grid, timeout: float) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout <= 1e6:
            raise ValueError(f"timeout must be positive and at most 1e6 seconds, not {timeout!r}")
        self.grid = grid
        self.timeout = timeout
        self.expected: set[int] = set()  # the nodes that answered when last asked

    def gather(self, count: int) -> None:
        deadline = time.monotonic() + self.timeout
        while len(self.nodes()) < count and time.monotonic() < deadline:
            time.sleep(POLL)
        _log.info("%d of %d nodes are online", len(self.nodes()), count)

    def nodes(self) -> set[int]:
        return self.expected | set(self.grid.get_node_ids())

    def ask(self, requests: dict[int, Packet]) -> dict[int, Packet]:
        """Each node has a thread, since Flower blocks for minutes on a reply that broke off."""
        deadline = time.monotonic() + self.timeout
        threads = ThreadPoolExecutor(len(requests))
        asked = {}
        for node, request in requests.items():
            asked[node] = threads.submit(self._ask_node, node, request, deadline)
        wait(asked.values(), self.timeout)
        threads.shutdown(wait=False)

        replies = {}
        for node, future in asked.items():
            if future.done() and (reply := future.result()):
                replies[node] = reply
        self.expected = (self.expected - requests.keys()) | replies.keys()
        return replies

    def _ask_node(self, node: int, request: Packet, deadline: float) -> Packet | None:
        """Ask again whenever the node, its app or the message is lost."""
        while time.monotonic() < deadline:
            reply = self._exchange(node, request, deadline)
            if reply is None:
                time.sleep(POLL)
            elif reply.has_content():
                return to_packet(reply.content)
            elif reply.error.code in _UNLOADED:
                _log.error("node %d could not load the app: %.300r", node, reply.error.reason)
                return Packet({"unloaded": True}, {})
            elif reply.error.code == ErrorCode.CLIENT_APP_CRASHED:
                _log.warning("the app of node %d stopped without a reply; asking again", node)
        return None

    def _exchange(self, node: int, request: Packet, deadline: float) -> Message | None:
        """Send one message, if the node is online, and wait for what comes back."""
        if node not in self.grid.get_node_ids():
            return None
        ttl = max(POLL, deadline - time.monotonic())
        message = Message(to_content(request), node, "train", ttl=ttl)
        names = [name for name in self.grid.push_messages([message]) if name]
        while names and time.monotonic() < deadline:
            time.sleep(POLL)
            for reply in self.grid.pull_messages(names):
                return reply
        return None
