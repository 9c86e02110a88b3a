"""A party's side of a run, over any transport. All that leaves it is what `respond` returns.

Every request may arrive in a new process, so each one starts from the checkpoint and ends by
saving it. A request that is repeated gets the same reply and changes nothing.
"""

import hashlib
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

import fedpob
from federation.protocol import FORMAT, Packet, Terms, as_message, build, disagreement, load, save
from fedpob import Array, _integer, _positive, tasks

_log = logging.getLogger("fedpob")
_MPNET = "sentence-transformers/all-mpnet-base-v2"
_KEYS = (
    *("agent", "out", "embedding-model", "btl-scale", "table", "prompts", "embeddings"),
    *("examples", "model", "base-url", "metric", "template", "max-tokens", "api-key-env"),
)


def respond(config: Mapping[str, Any], run: int, request: Packet) -> Packet:
    """The reply to one request. An error's text may quote private data, so it stays here."""
    try:
        return _respond(_Party(config), run, request)
    except Exception as error:
        expected = isinstance(error, ValueError | RuntimeError | OSError)
        _log.error("error: %s", tasks.printable(str(error)), exc_info=not expected)
        return Packet({"failed": True}, {})


def _respond(party: "_Party", run: int, request: Packet) -> Packet:
    ask, path = request.header, party.out / f"run-{run}.npz"
    saved = load(path) if path.exists() else None
    terms = {**(saved.header if saved else ask)["terms"], **party.terms}
    if problem := disagreement(terms, ask["terms"]):
        _log.error("this node cannot take part: %s", problem)
        return Packet({"terms": terms}, {})  # before any LLM call; the server refuses it in turn
    a = _integer("agent", party.config["agent"], 0, terms["agents"] - 1)
    agent, server = build(terms, a, party.arms, party.prompts)
    identity = {"terms": terms, "agent": a, "pool": party.fingerprint}
    state: dict[str, Any] = {**identity, "synced": 0, "upload": 0, "played": []}
    outbox: dict[str, Any] = {}  # the upload of round state["upload"], until the server has it
    if saved:
        if any(saved.header[key] != value for key, value in identity.items()):
            raise ValueError(f"{path} was made with another pool, agent number or embedding model")
        state, outbox = saved.header, _part(saved.arrays, "outbox.")
        vars(agent).update(state["scalars"], **_part(saved.arrays, "agent."))

    t, played = ask["round"], state["played"]
    if ask["added"] >= state["upload"]:
        outbox = {}
    if request.arrays and ask["sync"] > state["synced"]:
        agent.download(ask["sync"], as_message(server.aggregate, request.arrays))
        state["synced"] = ask["sync"]
    if outbox:  # play no further, so that there is never more than one
        _log.info("round %d: the upload of round %d is not in the totals yet", t, state["upload"])
    else:
        if ask["kind"] == "step" and (not played or played[-1][0] < t):
            query = agent.select(t)
            feedback = party.feedback(terms["seed"], t, query)
            agent.observe(t, query, feedback)
            played.append([t, query, feedback])
            _log.info("round %d: picked %s and got %.4g", t, query, feedback)
        if ask["kind"] == "upload" or (ask["kind"] == "step" and agent.wants_sync()):
            outbox = {k: np.asarray(x) for k, x in agent.upload()._asdict().items()}
            state["upload"] = t

    arrays = {k: x for k, x in vars(agent).items() if isinstance(x, np.ndarray | np.generic)}
    state["scalars"] = {k: x for k, x in vars(agent).items() if k not in arrays}
    arrays = {f"agent.{k}": x for k, x in arrays.items()}
    save(path, Packet(state, arrays | {f"outbox.{k}": x for k, x in outbox.items()}))
    if ask["kind"] == "finish":
        party.report(path.with_suffix(".json"), terms, agent, played)
        outbox = {}
    return Packet({key: state[key] for key in ("terms", "agent", "synced", "upload")}, outbox)


def _part(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {k.removeprefix(prefix): x[()] for k, x in arrays.items() if k.startswith(prefix)}


class _Party:
    """One party's prompts, and its way to score them: a recorded table, or examples and an LLM."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        if unknown := sorted(config.keys() - set(_KEYS)):
            raise ValueError(f"the node config has no key {unknown[0]!r}, only {', '.join(_KEYS)}")
        source = ["table"] if "table" in config else ["prompts", "examples", "model"]
        if missing := [key for key in ("agent", "out", *source) if key not in config]:
            raise ValueError(f"the node config needs {', '.join(missing)}")
        self.config, self.out, self.scores = config, Path(config["out"]), None
        self.scale = _positive("btl-scale", config.get("btl-scale", 1), or_zero=True)
        pool: tasks.Table | tasks.Pool
        if "table" in config:
            pool, *more = tasks.read_tables(config["table"])
            if more:
                raise ValueError(f"{config['table']}: a node's table needs one column of scores")
            self.scores = pool.scores
        else:
            pool = tasks.read_pool(config["prompts"], embeddings=config.get("embeddings"))
        self.prompts, encoder = pool.prompts, config.get("embedding-model", _MPNET)
        if pool.embeddings is None:
            from fedpob import llm

            self.arms: Array = llm.embed(self.prompts, encoder)  # cached: torch loads only once
        else:
            self.arms = pool.embeddings
        pool_bytes = json.dumps(self.prompts).encode() + self.arms.tobytes()
        self.fingerprint = hashlib.sha256(pool_bytes).hexdigest()
        self.terms = {
            "format": FORMAT,
            "fedpob": fedpob.__version__,
            "embedding-model": encoder,
            "dimension": self.arms.shape[1],
        }

    def feedback(self, seed: int, t: int, query: int | tuple[int, int]) -> float:
        """A score, or the outcome of a Bradley-Terry duel on two scores."""
        if not isinstance(query, tuple):
            return self.score(query)
        coin = np.random.default_rng([seed, 5, self.config["agent"]]).random(t)[-1]
        return int(coin < expit(self.scale * (self.score(query[0]) - self.score(query[1]))))

    def score(self, row: int) -> float:
        if self.scores is not None:
            return float(self.scores[row])
        from fedpob import live, llm
        from fedpob.store import Store

        config = self.config
        cap = {"max_tokens": config["max-tokens"]} if "max-tokens" in config else {}
        if "base-url" in config:
            key = os.environ.get(config["api-key-env"]) if "api-key-env" in config else None
            if "api-key-env" in config and not key:
                raise ValueError("api-key-env must name an environment variable that is set")
            model: llm.Model = llm.Endpoint(config["model"], config["base-url"], api_key=key, **cap)
        else:
            model = llm.Local(config["model"], **cap)
        examples = tasks.read_examples(config["examples"])
        metric = config.get("metric") or tasks.default_metric(config["examples"])
        how = {"metric": metric, "template": config.get("template", live.TEMPLATE)}
        with Store(self.out / "replies.sqlite") as store:
            return live.score(model, self.prompts[row], examples, store=store, **how)

    def report(self, path: Path, terms: Terms, agent: Any, played: list[list[Any]]) -> None:
        """Save and print the best observed prompt or, after duels, the recommended one."""
        if not played:
            _log.warning("the run ended before this node played a round")
            return
        rounds, picks, feedback = zip(*played, strict=True)
        if np.ndim(picks[0]):
            row, score = agent.recommend() if hasattr(agent, "recommend") else picks[-1][0], None
        else:
            row, score = picks[np.argmax(feedback)], max(feedback)
        best = {"row": row, "prompt": self.prompts[row], "score": score}
        record = {"rounds": rounds, "picks": picks, "feedback": feedback, "best": best}
        tasks.write_text(path, json.dumps({"format": FORMAT, "terms": terms, **record}) + "\n")
        print(f"Best prompt: {tasks.printable(self.prompts[row])}", flush=True)
