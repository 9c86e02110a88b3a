"""The follower of FedPOB-Pref: Algorithms 3 and 4."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

import fedpob
from fedpob import Array, fast
from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.follower import SERVER, Follower, Moment
from fedpob.conformance._engine.run import Turn

_SHARED = ("theta", "W_sync")


class DuelFollower(Follower):
    """Each W is a `fast.Gram`, so that no d × d matrix is formed unless the run has one."""

    UPLOAD = (3, 8)
    DOWNLOAD = (3, 9)
    MOMENTS: ClassVar[Mapping[str, tuple[Moment, ...]]] = {
        **dict.fromkeys(_SHARED, (Moment.CHOOSING, Moment.SYNCED)),
        **dict.fromkeys(("theta_a", "grad_L"), (Moment.LEARNING, Moment.CHOOSING)),
        "W_new": (Moment.LEARNING,),
        "ucb": (Moment.CHOOSING,),
    }

    def start(self, settings: Json) -> None:
        self.settings = settings
        self.lam: float = settings["lam"]
        d = self.run.d
        self.norms = {a: fast.Norms(u, self.lam) for a, u in self.run.pools.items()}
        self.X = dict.fromkeys(self.run.agents, np.zeros((0, d)))  # a row for each duel so far
        self.omega = dict.fromkeys(self.run.agents, np.zeros(0))
        self.unsent = dict.fromkeys(self.run.agents, 0)  # how many of them W_new is to hold

        shared = {"theta": settings["theta0"], "W_sync": fast.Gram(np.zeros((0, d)))}
        self.held[SERVER] = shared
        for name in shared:
            self.made(SERVER, name, by=(3, 1))
        for a in self.run.agents:
            self.held[a] = shared | {"theta_a": settings["theta0"], "grad_L": np.zeros(d)}
            for name in self.held[a]:
                self.made(a, name, by=(3, 1))

    # Lines 3 and 4

    def choose(self, t: int, turn: Turn) -> None:
        a = turn.agent
        first, second = turn.choice
        self.look(turn, Moment.CHOOSING, *_SHARED)
        if self.readings["solver"] != "own":
            self.look(turn, Moment.CHOOSING, "theta_a")
        self.look(turn, Moment.CHOOSING, "grad_L")
        self.judge(turn, "first", turn.arms @ self.leading_model(a), first, "theta")

        norms = self.norms.get(a) or fast.Norms(turn.arms, self.lam)
        norms.follow(self.held[a]["W_sync"])
        means = turn.arms @ self.held[a]["theta"]
        bounds = means - means[first] + self.beta(t) * norms.distances(first)
        bounds = self.judged_bounds(turn, bounds, second, *_SHARED)
        if not self.readings["self_duels"] and len(bounds) > 1:
            bounds = np.where(np.arange(len(bounds)) == first, -np.inf, bounds)
        self.judge(turn, "second", bounds, second, "ucb")

    def leading_model(self, a: int) -> Array:
        return np.asarray(self.held[a]["theta"])

    def beta(self, t: int) -> float:
        settings = self.settings
        return fedpob.beta(t, settings["d"], self.lam, settings["delta"], settings["kappa_mu"])

    # Lines 6 to 8

    def learn(self, t: int, turn: Turn) -> None:
        a = turn.agent
        first, second = turn.choice
        self.X[a] = np.vstack([self.X[a], turn.arms[first] - turn.arms[second]])
        self.omega[a] = np.append(self.omega[a], turn.feedback)
        self.unsent[a] += 1

    def step(self, t: int, turn: Turn) -> None:
        """Once for each agent, though with initial data it may have several lines."""
        a = turn.agent
        held = self.held[a]
        if t > 0:
            self.fit(turn)
            held["grad_L"] = self.dual(held["grad_L"], held["theta_a"], held["theta"])
            self.made(a, "grad_L", "grad_L", "theta_a", "theta")
            self.look(turn, Moment.LEARNING, "grad_L")
        held["W_new"] = fast.Gram(self.X[a][-self.unsent[a] :])
        self.unsent[a] = 0
        self.made(a, "W_new")
        self.look(turn, Moment.LEARNING, "W_new")

    def fit(self, turn: Turn) -> None:
        a = turn.agent
        if self.readings["solver"] == "own":
            self.held[a]["theta_a"] = turn.state["theta_a"]
            self.doubts.seen((a, "theta_a"))
            return
        count = len(self.X[a]) - (self.readings["duels"] == "past")
        X = self.X[a][:count]
        self.held[a]["theta_a"] = self.local_model(self.held[a], X, self.omega[a][:count])
        self.made(a, "theta_a", "theta", "grad_L")
        self.look(turn, Moment.LEARNING, "theta_a")

    def local_model(self, held: Json, X: Array, omega: Array) -> Array:
        """The reference's line 6. It moves θ only along the duels and the dual, so solve there."""
        theta = held["theta"]
        solver = self.readings["solver"]
        if solver == "adam" or len(X) >= self.run.d:  # Adam depends on the basis
            return self.solve(theta, held["grad_L"], X, omega)
        Q = np.linalg.qr(np.vstack([X, held["grad_L"]]).T).Q
        moved = self.solve(theta @ Q, held["grad_L"] @ Q, X @ Q, omega) - theta @ Q
        return np.asarray(theta + Q @ moved)

    def solve(self, theta: Array, dual: Array, X: Array, omega: Array) -> Array:
        budget = {name: self.settings[name] for name in ("steps", "rate")}
        solver = self.readings["solver"]
        agent = fedpob.PrefAgent(theta[None], theta, lam=self.lam, solver=solver, **budget)
        agent.grad_L = dual
        return agent.local_model(X, omega)

    def dual(self, grad_L: Array, theta_a: Array, theta: Array) -> Array:
        return grad_L - self.lam * (theta_a - theta)

    # Algorithm 4

    def end_round(self, t: int, players: list[Turn]) -> None:
        last_lines = {turn.agent: turn for turn in players}
        for turn in last_lines.values():
            self.step(t, turn)
        senders = list(last_lines)
        if not senders:
            return
        server = self.held[SERVER]
        server["W_sync"] = self.total(server["W_sync"], [self.held[a]["W_new"] for a in senders])
        self.made(SERVER, "W_sync", "W_sync", *((a, "W_new") for a in senders))

        if self.readings.get("absent") == "uploads":
            senders = self.run.agents
        if t > 0:
            models = np.array([self.held[a]["theta_a"] for a in senders])
            duals = np.array([self.held[a]["grad_L"] for a in senders])
            server["theta"] = self.global_model(models, duals)
            uploads = [(a, name) for a in senders for name in ("theta_a", "grad_L")]
            self.made(SERVER, "theta", *uploads)

        for a in self.run.agents:
            for name in _SHARED:
                self.receives(a, name)
                self.held[a][name] = server[name]
        for turn in players:
            self.look(turn, Moment.SYNCED, *_SHARED)

    def global_model(self, models: Array, duals: Array) -> Array:
        return np.asarray(models.mean(axis=0) - duals.mean(axis=0) / self.lam)

    def total(self, W_sync: fast.Gram | Array, uploads: list[fast.Gram | Array]) -> fast.Gram:
        if not isinstance(W_sync, fast.Gram):  # it was adopted from the run
            W_sync = fast.Gram(np.zeros((0, self.run.d)), W_sync)
        return W_sync.plus(uploads)
