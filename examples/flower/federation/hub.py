"""The server's side of a run, over any transport."""

import copy
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from federation.protocol import (
    Packet,
    Terms,
    as_message,
    build_team,
    disagreement,
    races,
    whole_number,
)

_log = logging.getLogger("fedpob")


class Transport(Protocol):
    def nodes(self) -> Iterable[int]:
        """The nodes worth asking now."""

    def ask(self, requests: dict[int, Packet]) -> dict[int, Packet]:
        """The replies that came in time, by node."""


@dataclass
class _Member:
    """What the server knows of a node."""

    agent: int
    heard: int = 0  # the last round in which it answered
    synced: int = 0  # the round of the last broadcast that it has
    added: int = 0  # the round of its last upload in the totals
    done: bool = False  # in a race: it has no more calls to buy


class Hub:
    """`fedpob.play_round`, for agents that are elsewhere and may fail."""

    def __init__(self, terms: Terms, transport: Transport) -> None:
        self.terms = terms
        self.transport = transport
        team = build_team(terms)
        self.blank = team.agents[0]  # it only tells the type of an upload
        self.server: Any = team.server
        self.active = team.active  # who plays a round, if not everybody does
        self.broadcast: dict[str, Any] = {}  # the latest, which sums up all before it
        self.members: dict[int, _Member] = {}  # by node
        self.sync_rounds: list[int] = []
        self.bytes = 0
        self.awaited: set[int] = set()  # nodes to wait for, even if they are offline

    def run(self) -> Packet:
        """Play every round. Returns the server's record, with the last broadcast."""
        seconds = []
        for t in range(1, self.terms["rounds"] + 1):
            start = time.monotonic()
            present = self.play_round(t)
            seconds.append(time.monotonic() - start)
            sync = ", sync" if t in self.sync_rounds else ""
            _log.info("round %d: agents %s%s, %.1f s", t, present, sync, seconds[-1])
            if races(self.terms) and self._race_is_over(t):
                break
        self._ask("finish", t, self.transport.nodes())
        if races(self.terms):
            self._name_the_unfinished()
        if self.active and not self.sync_rounds:
            raise RuntimeError("no node played a round; see the nodes' logs")
        record = {"sync_rounds": self.sync_rounds, "bytes": self.bytes, "seconds": seconds}
        return Packet({"terms": self.terms, **record}, self.broadcast)

    def play_round(self, t: int) -> list[int]:
        """Round t. Returns the agents that answered."""
        nodes = {*self.transport.nodes(), *self.awaited}
        if self.active:
            present = self._introduce(t, nodes)
            chosen = self.active(t)  # FedOne, step 1
            replies = self._ask("step", t, [n for n in present if self.members[n].agent in chosen])
        else:
            replies = self._ask("step", t, nodes)
            present = set(replies)
        # A race that has begun goes on to its finish, so that nodes at their caps get an answer.
        if not present and not (races(self.terms) and self.members):
            raise RuntimeError(f"no node took part in round {t}; see the nodes' logs")

        # A node asks for a sync by attaching its upload, which saves a message.
        uploads = _with_arrays(replies)
        if uploads:  # Alg. 2, line 1
            if not races(self.terms):  # there, a node that does not ask has nothing to add
                others = replies.keys() - uploads.keys()
                uploads |= _with_arrays(self._ask("upload", t, others))  # Alg. 2, line 2
            self._add(uploads)
            self.sync_rounds.append(t)
        return sorted(self.members[node].agent for node in replies)

    def _introduce(self, t: int, nodes: set[int]) -> set[int]:
        """Ask the new ones of these nodes which agent they are. Returns all that have said so."""
        self._ask("hello", t, nodes - self.members.keys())
        return nodes & self.members.keys()

    def _add(self, uploads: dict[int, Packet]) -> None:
        """Add in the agents' order, so that sums round as they do in one process."""
        order = sorted(uploads, key=lambda node: self.members[node].agent)
        messages = [as_message(self.blank.upload, uploads[node].arrays) for node in order]
        self.broadcast = self.server.aggregate(messages)._asdict()
        for node, reply in uploads.items():
            self.members[node].added = reply.header["upload"]

    def _race_is_over(self, t: int) -> bool:
        """When only absent nodes have calls left, they get one more round in which to come back."""
        unfinished = {node for node, member in self.members.items() if not member.done}
        if any(self.members[node].heard == t for node in unfinished):
            self.awaited = set()
            return False
        if self.awaited or not unfinished:
            return True
        self.awaited = unfinished
        return False

    def _name_the_unfinished(self) -> None:
        done = {member.agent for member in self.members.values() if member.done}
        if not done:
            raise RuntimeError("no node spent its calls; see the nodes' logs")
        if others := [a for a in range(self.terms["agents"]) if a not in done]:
            _log.warning("the race ended before agents %s had spent their calls", others)

    def _ask(self, kind: str, t: int, nodes: Iterable[int]) -> dict[int, Packet]:
        """The replies that can be used."""
        requests = {node: self._request(kind, t, node) for node in sorted(nodes)}
        if not requests:
            return {}
        replies = self.transport.ask(requests)
        for packet in (*requests.values(), *replies.values()):
            self.bytes += sum(x.nbytes for x in packet.arrays.values())

        accepted = {}
        for node in requests:
            if trouble := self._trouble(node, t, replies.get(node)):
                _log.warning("round %d: %s %s", t, self._name(node), trouble)
            else:
                self._admit(node, t, replies[node])
                accepted[node] = replies[node]
        return accepted

    def _request(self, kind: str, t: int, node: int) -> Packet:
        """A broadcast travels with each node's next request."""
        member = self.members.get(node, _Member(agent=-1))
        sync = max(self.sync_rounds, default=0)
        header = {"kind": kind, "round": t, "sync": sync, "added": member.added}
        news = self.broadcast if member.synced < sync else {}
        return Packet({**header, "terms": self.terms}, news)

    def _name(self, node: int) -> str:
        if node in self.members:
            return f"agent {self.members[node].agent}"
        return f"node {node}"

    def _trouble(self, node: int, t: int, reply: Packet | None) -> str | None:
        """Why this reply cannot be used, if it cannot."""
        if reply is None:
            return "did not answer in time; going on without it"
        if reply.header.get("unloaded"):
            return "could not load the app; going on without it"
        if reply.header.get("failed"):
            return "failed, and its own log says why; going on without it"
        try:
            self._check_header(node, t, reply.header)
            if reply.arrays:
                self._check_upload(node, t, reply)
        except ValueError as error:
            return f"is refused: {error}"
        return None

    def _check_header(self, node: int, t: int, header: dict[str, Any]) -> None:
        if not isinstance(header.get("terms"), dict):
            raise ValueError("its reply is malformed")
        if problem := disagreement(header["terms"], self.terms):
            raise ValueError(problem)
        whole_number("its last sync", header.get("synced"), 0, t)
        a = whole_number("its agent number", header.get("agent"), 0, self.terms["agents"] - 1)
        for other, member in self.members.items():
            if (other == node) != (member.agent == a):
                raise ValueError(f"it claims to be agent {a}, but each node keeps its own number")

    def _check_upload(self, node: int, t: int, reply: Packet) -> None:
        made = whole_number("the round of its upload", reply.header.get("upload"), 1, t)
        if node in self.members and made <= self.members[node].added:
            raise ValueError(f"its upload of round {made} is already in the totals")
        if self.server is None:
            raise ValueError("it sent an upload, but this run has no exchange")
        upload = as_message(self.blank.upload, reply.arrays)
        copy.deepcopy(self.server).aggregate([upload])  # the method's own checks

    def _admit(self, node: int, t: int, reply: Packet) -> None:
        member = self.members.setdefault(node, _Member(reply.header["agent"]))
        member.heard = t
        member.synced = reply.header["synced"]
        member.done = reply.header.get("done") is True


def _with_arrays(replies: dict[int, Packet]) -> dict[int, Packet]:
    return {node: reply for node, reply in replies.items() if reply.arrays}
