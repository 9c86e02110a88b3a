"""A party's side of a run, over any transport. All that leaves it is what `respond` returns.

Every request may arrive in a new process, so each one starts from the checkpoint and ends by
saving it. A request that is repeated gets the same reply and changes nothing.
"""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

import fedpob
from federation.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from federation.config import NodeConfig, read_config
from federation.parties import Party, Result, open_party
from federation.protocol import (
    FORMAT,
    Packet,
    Terms,
    as_message,
    build,
    disagreement,
    races,
    whole_number,
    writes,
)
from fedpob import fedone, tasks

COINS = 5  # the random stream from which `fedpob optimize` draws its duels
_log = logging.getLogger("fedpob")


def respond(config: Mapping[str, Any], run: int, request: Packet) -> Packet:
    """The reply to one request. An error's text may quote private data, so it stays here."""
    try:
        return _respond(read_config(config), run, request)
    except Exception as error:
        expected = isinstance(error, ValueError | RuntimeError | OSError)
        _log.error("error: %s", tasks.printable(str(error)), exc_info=not expected)
        return Packet({"failed": True}, {})


def _respond(config: NodeConfig, run: int, request: Packet) -> Packet:
    path = config.out / f"run-{run}.npz"
    saved = read_checkpoint(path) if path.exists() else None
    asked = request.header["terms"]

    # The terms as this node has them. It pays for no score until they are the run's.
    own = {"format": FORMAT, "fedpob": fedpob.__version__}
    if not writes(asked):
        own["embedding-model"] = config.encoder
    terms: Terms = (saved.terms if saved else asked) | own
    if terms != asked:
        return _decline(terms, asked)
    whole_number("agent", config.agent, 0, terms["agents"] - 1)
    with open_party(config, terms, meter=path.with_suffix(".calls")) as party:
        terms["dimension"] = party.pool.embeddings.shape[1]
        if terms != asked:
            return _decline(terms, asked)
        state = saved or Checkpoint(terms, config.agent, party.fingerprint)
        if (state.agent, state.pool) != (config.agent, party.fingerprint):
            raise ValueError(f"{path} was made with another pool, other examples or another number")
        state.terms = terms  # fedpob's version may be newer than the checkpoint
        return _node_class(terms)(party, state, path, config.btl_scale).answer(request)


def _node_class(terms: Terms) -> type["Node"]:
    if races(terms):
        return RaceNode
    if writes(terms):
        return FedOneNode
    return Node


def _decline(terms: Terms, asked: Terms) -> Packet:
    _log.error("this node cannot take part: %s", disagreement(terms, asked))
    return Packet({"terms": terms}, {})  # the server refuses it in turn


class Node:
    """An agent that scores one prompt, or holds one duel, in a round."""

    def __init__(self, party: Party, state: Checkpoint, path: Path, btl_scale: float) -> None:
        self.party = party
        self.state = state
        self.path = path
        self.btl_scale = btl_scale
        self.agent, self.server = build(state.terms, state.agent, party.pool)
        if state.variables:
            self.restore(state.variables)

    def variables(self) -> dict[str, Any]:
        """What the checkpoint keeps of the agent: arrays, and values that fit in JSON."""
        return dict(vars(self.agent))

    def restore(self, variables: dict[str, Any]) -> None:
        vars(self.agent).update(variables)

    def answer(self, request: Packet) -> Packet:
        state = self.state
        kind = request.header["kind"]
        t = request.header["round"]
        sync = request.header["sync"]

        if request.header["added"] >= state.upload:
            state.outbox = {}
        if request.arrays and sync > state.synced and self.takes_broadcast(kind):
            self.agent.download(sync, as_message(self.server.aggregate, request.arrays))
            state.synced = sync

        if state.outbox:  # play no further, so that there is never more than one
            _log.info("round %d: the upload of round %d is not in the totals yet", t, state.upload)
        elif kind == "upload":
            self.upload(t)
        elif kind == "step":
            self.play(t)
            if self.agent.wants_sync():
                self.upload(t)
        self.save()

        if kind == "finish":
            self.finish()
            return Packet(self.header(), {})
        return Packet(self.header(), state.outbox)

    def takes_broadcast(self, kind: str) -> bool:
        return True

    def play(self, t: int) -> None:
        played = self.state.played
        if played and played[-1][0] >= t:  # the request came twice
            return
        query = self.agent.select(t)
        feedback = self.feedback(t, query)
        self.agent.observe(t, query, feedback)
        played.append([t, query, feedback])
        _log.info("round %d: picked %s and got %s", t, query, np.round(feedback, 4))

    def feedback(self, t: int, query: Any) -> Any:
        if isinstance(query, tuple):
            return self.duel(t, *query)
        return self.party.score(query)

    def duel(self, t: int, first: int, second: int) -> int:
        """A Bradley-Terry draw on two scores: 1 if the first prompt wins."""
        rng = np.random.default_rng([self.state.terms["seed"], COINS, self.state.agent])
        coin = rng.random(t)[-1]
        lead = self.party.score(first) - self.party.score(second)
        return int(coin < expit(self.btl_scale * lead))

    def upload(self, t: int) -> None:
        message = self.agent.upload()
        self.state.outbox = {name: np.asarray(x) for name, x in message._asdict().items()}
        self.state.upload = t

    def save(self) -> None:
        self.state.variables = self.variables()
        write_checkpoint(self.path, self.state)

    def header(self) -> dict[str, Any]:
        return {name: getattr(self.state, name) for name in ("terms", "agent", "synced", "upload")}

    def finish(self) -> None:
        """Save what was played, and print the party's report."""
        played = self.state.played
        if not played:
            _log.warning("the run ended before this node played a round")
            return
        rounds, picks, feedback = map(list, zip(*played, strict=True))
        result = self.result(picks, feedback)
        record = {
            "format": FORMAT,
            "terms": self.state.terms,
            "rounds": rounds,
            "picks": picks,
            "feedback": feedback,
            "best": {
                "row": None if isinstance(result.best, str) else result.best,
                "prompt": result.text(self.party.pool),
                "score": result.score,
            },
        }
        tasks.write_text(self.path.with_suffix(".json"), json.dumps(record) + "\n")
        self.party.report(result)

    def result(self, picks: list[Any], feedback: list[Any]) -> Result:
        """The best observed prompt or, after duels, the recommended one."""
        if isinstance(picks[0], int):
            return Result(picks, picks[np.argmax(feedback)], max(feedback))
        if hasattr(self.agent, "recommend"):
            return Result(picks, self.agent.recommend())
        return Result(picks, picks[-1][0])


class FedOneNode(Node):
    """A client that, in a round for which it is chosen, writes a few prompts and scores them."""

    def answer(self, request: Packet) -> Packet:
        # The server adopts an α whole, so a late one would undo the rounds played since.
        if self.state.upload < request.header["round"]:
            self.state.outbox = {}
        return super().answer(request)

    def variables(self) -> dict[str, Any]:
        return {"alpha": self.agent.alpha, **self.agent.moments._asdict()}

    def restore(self, variables: dict[str, Any]) -> None:
        self.agent.alpha = variables["alpha"]
        self.agent.moments = fedone.Moments(variables["k"], variables["m"], variables["v"])

    def feedback(self, t: int, query: Any) -> Any:
        return [self.party.score(text) for text in query]

    def result(self, picks: list[Any], feedback: list[Any]) -> Result:
        texts = [text for query in picks for text in query]
        return Result(picks, texts[np.argmax(feedback)], float(np.max(feedback)))


class RaceNode(Node):
    """An agent that buys, in one round, all the calls from one exchange to the next: a leg."""

    def takes_broadcast(self, kind: str) -> bool:
        if self.state.outbox:  # the agent takes its own uploads out, so all must be in
            return False
        # A leg that was cut short goes on as it began, and so finds its replies in the store.
        between_legs = self.state.synced < self.state.upload
        return between_legs or kind == "finish"

    def play(self, t: int) -> None:
        self.save()  # with the broadcast, in case the process is killed
        try:
            while not self.agent.wants_sync() and (cells := self.agent.select(t)):
                scores = self.party.scores(cells)
                self.agent.observe(t, cells, scores)
                self.state.played.append([t, cells, scores])
        except RuntimeError:  # such as the cap on calls; what it has learned still counts
            self.save()
            raise
        spent = sum(len(cells) for _, cells, _ in self.state.played)
        _log.info("round %d: %d of %d calls are spent", t, spent, self.state.terms["calls"])

    def header(self) -> dict[str, Any]:
        done = not self.agent.wants_sync() and not self.agent.select(self.state.upload + 1)
        return {**super().header(), "done": done}

    def result(self, picks: list[Any], feedback: list[Any]) -> Result:
        finalists = self.agent.finalists()
        partners = self.agent.partners() if hasattr(self.agent, "partners") else None
        return Result(picks, finalists[0]["row"], finalists[0]["estimate"], finalists, partners)
