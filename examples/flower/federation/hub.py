"""The server's side of a run, over any transport."""

import copy
import logging
import time
from collections.abc import Iterable
from typing import Any, Protocol

from federation.protocol import Packet, Terms, as_message, build, disagreement
from fedpob import _integer

_log = logging.getLogger("fedpob")


class Transport(Protocol):
    def nodes(self) -> Iterable[int]:
        """The nodes worth asking now."""

    def ask(self, requests: dict[int, Packet]) -> dict[int, Packet]:
        """The replies that came in time, by node."""


class Hub:
    """`fedpob.play_round`, for agents that are elsewhere and may fail."""

    def __init__(self, terms: Terms, transport: Transport) -> None:
        self.terms, self.transport = terms, transport
        self.blank, self.server = build(terms)  # the blank agent only tells the type of an upload
        self.broadcast: dict[str, Any] = {}  # the latest, which sums up all before it
        self.agent: dict[int, int] = {}  # by node: its agent's number,
        self.synced: dict[int, int] = {}  # the round of the last broadcast it has,
        self.added: dict[int, int] = {}  # and the round of its last upload in the totals
        self.sync_rounds: list[int] = []
        self.bytes = 0

    def run(self) -> Packet:
        """Play every round. Returns the server's record, with the last broadcast."""
        seconds = []
        for t in range(1, self.terms["rounds"] + 1):
            start = time.monotonic()
            present = self.play_round(t)
            seconds.append(time.monotonic() - start)
            sync = ", sync" if t in self.sync_rounds else ""
            _log.info("round %d: agents %s%s, %.1f s", t, present, sync, seconds[-1])
        self._ask("finish", self.terms["rounds"], self.transport.nodes())
        record = {"sync_rounds": self.sync_rounds, "bytes": self.bytes, "seconds": seconds}
        return Packet({"terms": self.terms, **record}, self.broadcast)

    def play_round(self, t: int) -> list[int]:
        """Round t. Returns the agents that answered."""
        replies = self._ask("step", t, self.transport.nodes())
        if not replies:
            raise RuntimeError(f"no node took part in round {t}; see the nodes' logs")
        # A node asks for a sync by attaching its upload, which saves a message.
        uploads = {node: reply for node, reply in replies.items() if reply.arrays}
        if uploads:  # Alg. 2, line 1
            others = self._ask("upload", t, replies.keys() - uploads.keys())  # Alg. 2, line 2
            uploads |= {node: reply for node, reply in others.items() if reply.arrays}
            order = sorted(uploads, key=self.agent.__getitem__)  # so that sums round alike
            messages = [as_message(self.blank.upload, uploads[node].arrays) for node in order]
            self.broadcast = self.server.aggregate(messages)._asdict()
            self.added |= {node: reply.header["upload"] for node, reply in uploads.items()}
            self.sync_rounds.append(t)
        return sorted(self.agent[node] for node in replies)

    def _ask(self, kind: str, t: int, nodes: Iterable[int]) -> dict[int, Packet]:
        """The acceptable replies. A broadcast travels with each node's next request."""
        sync, requests = max(self.sync_rounds, default=0), {}
        for node in sorted(nodes):
            header = {"kind": kind, "round": t, "sync": sync, "added": self.added.get(node, 0)}
            news = self.broadcast if self.synced.get(node, 0) < sync else {}
            requests[node] = Packet({**header, "terms": self.terms}, news)
        replies, accepted = self.transport.ask(requests) if requests else {}, {}
        for packet in (*requests.values(), *replies.values()):
            self.bytes += sum(x.nbytes for x in packet.arrays.values())
        for node in requests:
            name = f"round {t}: " + (
                f"agent {self.agent[node]}" if node in self.agent else f"node {node}"
            )
            if node not in replies:
                _log.warning("%s did not answer in time; going on without it", name)
            elif replies[node].header.get("failed"):
                _log.warning("%s failed, and its own log says why; going on without it", name)
            else:
                try:
                    self._admit(node, t, replies[node])
                    accepted[node] = replies[node]
                except ValueError as error:
                    _log.warning("%s is refused: %s", name, error)
        return accepted

    def _admit(self, node: int, t: int, reply: Packet) -> None:
        """Raise, changing nothing, unless this reply can be used."""
        header: dict[str, Any] = reply.header
        if not isinstance(header.get("terms"), dict):
            raise ValueError("its reply is malformed")
        if problem := disagreement(header["terms"], self.terms):
            raise ValueError(problem)
        a = _integer("its agent number", header.get("agent", -1), 0, self.terms["agents"] - 1)
        if any((n == node) != (b == a) for n, b in self.agent.items()):
            raise ValueError(f"it claims to be agent {a}, but each node keeps a number of its own")
        synced = _integer("its last sync", header.get("synced", -1), 0, t)
        if reply.arrays:
            made = _integer("the round of its upload", header.get("upload", 0), 1, t)
            if made <= self.added.get(node, 0):
                raise ValueError(f"its upload of round {made} is already in the totals")
            upload = as_message(self.blank.upload, reply.arrays)
            copy.deepcopy(self.server).aggregate([upload])  # the method's own checks
        self.agent[node], self.synced[node] = a, synced
