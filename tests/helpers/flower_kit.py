"""The federation's server and nodes, wired together in one process. Needs no Flower."""

import copy
import json
import sys
from pathlib import Path

import numpy as np

from fedpob import methods, outcomes, tasks

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "flower"))
from federation import node
from federation.hub import Hub
from federation.protocol import METHODS, Packet, make_terms
from loopback.shares import share_out

D, ROUNDS = 6, 8


def make_table(n=40, d=D):
    rng = np.random.default_rng(0)
    U = rng.normal(size=(n, d))
    U /= np.linalg.norm(U, axis=1, keepdims=True)
    scores = 0.5 + 0.4 * U[:, 0] + 0.05 * rng.random(n)
    return tasks.Table("t", "t", "m", [f"SECRET prompt {i}" for i in range(n)], scores, U)


def make_outcomes():
    table = make_table()
    right = np.random.default_rng(1).random((40, 60)) < table.scores[:, None]
    return outcomes.OutcomeTable("t", "t", "m", table.prompts, 1.0 * right, table.embeddings, {})


def run_config(method="fedpob", **changes):
    own = {
        "fedpob": {"settings": "threshold=2"},
        "fedone": {"settings": "length=4, vocabulary=4"},
        "fedpob-race": {"settings": "exchanges=4", "calls": 60},
    }
    return {
        "method": method,
        "settings": "",
        "agents": 3,
        "rounds": ROUNDS,
        "seed": 0,
        "embedding-model": "sentence-transformers/all-mpnet-base-v2",
        "dimension": D,
        **own.get(method, {}),
        **changes,
    }


class Killed(BaseException):
    pass


class Wire:
    """A transport. `fault(a, request, deliver)` stands between the server and agent a's node."""

    def __init__(self, folder, method="fedpob", fault=None, **changes):
        folder.mkdir(exist_ok=True)
        if method == "fedone":
            shared = ["open prompt", *(f"open {i}" for i in range(40))]
            tasks.write_csv(folder / "shared.csv", ["prompt"], [[prompt] for prompt in shared])
            changes = {"prompts": str(folder / "shared.csv"), **changes}
        self.terms = make_terms(run_config(method, **changes))
        table = make_outcomes() if method == "fedpob-race" else make_table()
        self.configs = share_out(table, self.terms, folder)
        self.fault = fault or (lambda a, request, deliver: deliver())
        self.hub, self.heard = Hub(self.terms, self), []

    def nodes(self):
        return [100 - a for a in range(len(self.configs))]  # ids are not in the agents' order

    def ask(self, requests):
        replies = {}
        for n, request in requests.items():
            a, request = 100 - n, copy.deepcopy(request)
            reply = self.fault(a, request, lambda a=a, r=request: self.deliver(a, r))
            if reply is not None:
                replies[n] = reply
                self.heard.append((a, request.header, reply))
        return replies

    def deliver(self, a, request):
        header, arrays = node.respond(self.configs[a], 7, request)
        return Packet(json.loads(json.dumps(header)), arrays)

    def result(self, a):
        return json.loads(Path(self.configs[a]["out"], "run-7.json").read_text())

    def table(self, a):
        return tasks.read_tables(self.configs[a]["table"])[0]

    def team(self):
        """The same agents and server, all in this process."""
        tables, method = [self.table(a) for a in range(3)], METHODS[self.terms["method"]]
        arms, texts = [t.embeddings for t in tables], [t.prompts for t in tables]
        setup = methods.Setup(arms, D, 0, ROUNDS, texts)
        return method.build(setup, **method.settings(self.terms))

    def checkpoint(self, a):
        return Path(self.configs[a]["out"], "run-7.npz")


def assert_same_run(wire, record, clean):
    want = clean.hub.run()
    assert record.header["sync_rounds"] == want.header["sync_rounds"] != []
    np.testing.assert_equal(record.arrays, want.arrays)
    agents = range(len(wire.configs))
    assert [wire.result(a) for a in agents] == [clean.result(a) for a in agents]


def calls_of(result):
    """The (row, example, score) of each call in a node's result."""
    steps = zip(result["picks"], result["feedback"], strict=True)
    return [(*cell, s) for cells, scores in steps for cell, s in zip(cells, scores, strict=True)]


def assert_each_call_counted_once(checkpoints, totals):
    """A race's totals are the sums over all calls, with each example's means taken out."""
    W, b, freedom = 0, 0, 0
    for path in checkpoints:
        with np.load(path) as saved:
            phi = saved["agent.phi"]
        calls = calls_of(json.loads(path.with_suffix(".json").read_text()))
        for example in {example for _, example, _ in calls}:
            x = np.array([phi[row] for row, e, _ in calls if e == example])
            y = np.array([score for _, e, score in calls if e == example])
            x, y = x - x.mean(axis=0), y - y.mean()
            W, b, freedom = W + x.T @ x, b + x.T @ y, freedom + len(y) - 1
    np.testing.assert_allclose(totals["W"], W, atol=1e-9)
    np.testing.assert_allclose(totals["b"], b, atol=1e-9)
    assert totals["squares"][1] == freedom > 0
