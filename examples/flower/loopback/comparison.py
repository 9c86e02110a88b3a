"""Play the same run in one process, and compare it with what the nodes and the server saved."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from federation.node import COINS
from federation.parties import TableParty, table_party
from federation.protocol import METHODS, Packet, Terms, make_setup, races
from scipy.special import expit
from threadpoolctl import threadpool_limits

import fedpob
from fedpob import tasks


class _Check(NamedTuple):
    name: str
    passed: bool
    detail: str


class _OneProcess:
    """The agents and the server of a run, with no transport between them."""

    def __init__(self, terms: Terms, parties: list[TableParty]) -> None:
        self.terms = terms
        self.parties = parties
        method = METHODS[terms["method"]]
        setup = make_setup(terms, [party.pool for party in parties])
        team = method.build(setup, **method.settings(terms))
        self.agents: Any = team.agents
        self.server: Any = team.server
        self.active = team.active
        self.coins = [np.random.default_rng([setup.seed, COINS, a]) for a in range(len(parties))]
        self.picks: list[list[Any]] = [[] for _ in parties]
        self.sync_rounds: list[int] = []
        self.totals: dict[str, Any] = {}

    def play(self) -> None:
        for t in range(1, self.terms["rounds"] + 1):
            if races(self.terms):
                exchanged = self.race(t)
            else:
                active = self.active(t) if self.active else None
                played = fedpob.play_round(t, self.agents, self, self.feedback, active)
                exchanged = played.exchanges > 0
            if exchanged:
                self.sync_rounds.append(t)

    def race(self, t: int) -> bool:
        for a, agent in enumerate(self.agents):
            while not agent.wants_sync() and (cells := agent.select(t)):
                self.picks[a].append(cells)
                agent.observe(t, cells, self.parties[a].scores(cells))
        if not any(agent.wants_sync() for agent in self.agents):
            return False
        message = self.aggregate([agent.upload() for agent in self.agents])
        for agent in self.agents:
            agent.download(t, message)
        return True

    def feedback(self, t: int, a: int, query: Any) -> Any:
        self.picks[a].append(query)
        score = self.parties[a].score
        if isinstance(query, list):
            return [score(text) for text in query]
        if not isinstance(query, tuple):
            return score(query)
        return int(self.coins[a].random() < expit(score(query[0]) - score(query[1])))

    def aggregate(self, uploads: Sequence[Any]) -> Any:
        message = self.server.aggregate(uploads)
        self.totals = message._asdict()
        return message


def compare(terms: Terms, configs: list[dict[str, Any]], record: Packet) -> bool:
    """Print how the two runs compare, and say whether they are equal."""
    parties = [table_party(Path(c["table"]), terms["embedding-model"], terms) for c in configs]
    with threadpool_limits(1):  # as on the nodes, so that sums round alike
        alone = _OneProcess(terms, parties)
        alone.play()
    results = [_result(Path(config["out"])) for config in configs]

    checks = []
    for a, result in enumerate(results):
        picks = json.loads(json.dumps(alone.picks[a]))  # tuples become lists, as in the file
        checks.append(_same(f"picks of agent {a}", result.get("picks", []), picks))
    checks.append(_same("sync rounds", record.header["sync_rounds"], alone.sync_rounds))
    for name, total in alone.totals.items():
        checks.append(_close(f"final {name}", record.arrays.get(name, np.zeros(0)), total))

    print(f"{terms['method']} on Flower, against the same run in one process:")
    for check in checks:
        print(f"  {check.name:<18}{'equal ' if check.passed else 'DIFFER'} {check.detail}")
    for a, result in enumerate(results):
        if best := result.get("best"):
            score = "" if best["score"] is None else f" (score {best['score']:.3g})"
            print(f"Best prompt of agent {a}{score}: {tasks.printable(best['prompt'])}")
    return all(check.passed for check in checks)


def _result(folder: Path) -> dict[str, Any]:
    """What a node saved at the end, or nothing if it never got there."""
    for path in folder.glob("run-*.json"):
        return dict(json.loads(path.read_bytes()))
    return {}


def _same(name: str, got: Any, wanted: Any) -> _Check:
    if got == wanted:
        return _Check(name, True, _short(got))
    return _Check(name, False, f"{_short(got)}, not {_short(wanted)}")


def _short(value: Any) -> str:
    text = str(value)
    return text if len(text) <= 160 else text[:60] + "..."


def _close(name: str, got: Any, wanted: Any) -> _Check:
    gap = np.inf
    if got.shape == wanted.shape:
        gap = np.abs(got - wanted).max(initial=0)
    return _Check(name, gap <= 1e-9, f"largest difference {gap:.2g}")
