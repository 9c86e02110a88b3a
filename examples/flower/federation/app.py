"""The transport: carry packets between `hub` and `node` as Flower messages."""

import json
import logging
import sys
import time
from pathlib import Path

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from federation import node
from federation.hub import Hub
from federation.protocol import Packet, make_terms, save
from fedpob import _positive

client = ClientApp()
server = ServerApp()
_log = logging.getLogger("fedpob")
_POLL = 0.5  # seconds


def _start_log() -> None:
    _log.handlers, _log.propagate = [logging.StreamHandler(sys.stderr)], False
    _log.handlers[0].setFormatter(logging.Formatter("fedpob: %(message)s"))
    _log.setLevel(logging.INFO)


def _content(packet: Packet) -> RecordDict:
    arrays = ArrayRecord({name: Array(x) for name, x in packet.arrays.items()})
    header = ConfigRecord({"json": json.dumps(packet.header)})
    return RecordDict({"header": header, "arrays": arrays})


def _packet(content: RecordDict) -> Packet:
    try:
        header = dict(json.loads(str(content.config_records["header"]["json"])))
        return Packet(header, {k: x.numpy() for k, x in content.array_records["arrays"].items()})
    except Exception:  # an empty packet is refused, and one node cannot end the run
        return Packet({}, {})


@client.train()
def _respond(message: Message, context: Context) -> Message:
    _start_log()
    start = time.process_time()
    reply = node.respond(context.node_config, context.run_id, _packet(message.content))
    total = time.process_time()
    _log.info("replied in %.2f CPU s, of which %.2f to start the process", total, start)
    return Message(_content(reply), reply_to=message)


class GridTransport:
    """Waits for a node that restarts, but only once for a node that stays away."""

    def __init__(self, grid: Grid, timeout: float) -> None:
        self.grid, self.timeout = grid, timeout
        self.expected: set[int] = set()  # answered when last asked

    def gather(self, count: int) -> None:
        deadline = time.monotonic() + self.timeout
        while (online := len(self.nodes())) < count and time.monotonic() < deadline:
            time.sleep(_POLL)
        _log.info("%d of %d nodes are online", online, count)

    def nodes(self) -> set[int]:
        return self.expected | set(self.grid.get_node_ids())

    def ask(self, requests: dict[int, Packet]) -> dict[int, Packet]:
        deadline = time.monotonic() + self.timeout
        sent: dict[str, int] = {}  # message -> node
        replies: dict[int, Packet] = {}
        while len(replies) < len(requests) and (left := deadline - time.monotonic()) > 0:
            if unsent := requests.keys() - replies.keys() - set(sent.values()):
                for n in unsent.intersection(self.grid.get_node_ids()):
                    message = Message(_content(requests[n]), n, "train", ttl=left)
                    sent |= {name: n for name in self.grid.push_messages([message]) if name}
            time.sleep(_POLL)
            for reply in self.grid.pull_messages(list(sent)) if sent else ():
                n = sent.pop(reply.metadata.reply_to_message_id)
                if reply.has_content():  # otherwise the node went down: ask again when it is back
                    replies[n] = _packet(reply.content)
        self.expected = (self.expected - requests.keys()) | replies.keys()
        return replies


@server.main()
def _run(grid: Grid, context: Context) -> None:
    _start_log()
    config = context.run_config
    try:
        transport = GridTransport(grid, _positive("timeout", config["timeout"]))  # type: ignore[arg-type]
        hub = Hub(make_terms(config), transport)
        transport.gather(hub.terms["agents"])
        record = hub.run()
    except (ValueError, RuntimeError) as error:
        _log.error("%s", error)
        raise
    _log.info("done: syncs in rounds %s, %d bytes of arrays", hub.sync_rounds, hub.bytes)
    if config["out"]:
        save(Path(str(config["out"])), record)
