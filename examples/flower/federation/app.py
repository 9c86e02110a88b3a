"""The two Flower apps: `server` runs the hub, and `client` answers for a node."""

import logging
import sys
import time
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from federation import node
from federation.hub import Hub
from federation.protocol import make_terms, save
from federation.transport import GridTransport, to_content, to_packet

client = ClientApp()
server = ServerApp()
_log = logging.getLogger("fedpob")


@client.train()
def _respond(message: Message, context: Context) -> Message:
    _start_log()
    start = time.process_time()
    reply = node.respond(context.node_config, context.run_id, to_packet(message.content))
    total = time.process_time()
    _log.info("replied in %.2f CPU s, of which %.2f to start the process", total, start)
    return Message(to_content(reply), reply_to=message)


@server.main()
def _run(grid: Grid, context: Context) -> None:
    _start_log()
    config: dict[str, Any] = context.run_config
    try:
        transport = GridTransport(grid, config["timeout"])
        hub = Hub(make_terms(config), transport)
        transport.gather(hub.terms["agents"])
        record = hub.run()
    except (ValueError, RuntimeError) as error:
        _log.error("%s", error)
        raise
    if config["out"]:
        save(Path(config["out"]), record)
    _log.info("done: syncs in rounds %s, %d bytes of arrays", hub.sync_rounds, hub.bytes)


def _start_log() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("fedpob: %(message)s"))
    _log.handlers = [handler]
    _log.propagate = False
    _log.setLevel(logging.INFO)
