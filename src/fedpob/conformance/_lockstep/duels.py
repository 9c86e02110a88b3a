"""The trial of FedPOB-Pref: Algorithms 3 and 4."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

import fedpob
from fedpob import Array
from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.lines import Line, lines_of
from fedpob.conformance._lockstep.replies import read_list
from fedpob.conformance._lockstep.trial import Trial

_SOLVER_TOLERANCE = {"float64": 1e-5, "float32": 1e-3}


class _GuidedAgent(fedpob.PrefAgent):
    """Goes on from the candidate's answer to line 6, so that solver error does not build up."""

    follow: Callable[[Array, Array, Array], Array] | None = None

    def local_model(self, X: Array, omega: Array) -> Array:
        theta = super().local_model(X, omega)
        if self.follow:
            return self.follow(theta, X, omega)
        return theta


class DuelTrial(Trial):
    LINES: ClassVar[dict[str, dict[str, Line]]] = {
        "start": {"all": (3, 1)},
        "select": lines_of("fedpob-pref", "first", "ucb", "second"),
        "observe": lines_of("fedpob-pref", "theta_a", "grad_L", "W_new"),
        "upload": lines_of("fedpob-pref", "theta_a", "grad_L", "W_new"),
        "download": {"theta": (4, 4), "W_sync": (4, 4)},
        "aggregate": lines_of("fedpob-pref", "theta", "W_sync"),
        "round": {"played": (4, 1), "first": (4, 4), "second": (4, 4), "uploaded": (4, 1)},
    }

    def play(self) -> None:
        lam = self.case.settings["lam"]
        self.server = fedpob.PrefServer(self.case.d, lam=lam)
        if self.role == "server":
            self.play_server()
            return

        # A solver that stops at a gradient of ε is off by up to ε / λ.
        self.solver_tolerance = _SOLVER_TOLERANCE[self.precision] * max(1, 0.1 / lam)
        if self.role == "loop":  # its θ is not seen, and carries its solver's error
            self.tolerance = self.solver_tolerance

        self.start_agents()
        if self.name == "wide":  # whose matrices would not fit in a reply
            self.t = 1
            self.select(0)
            return
        play_round = self.play_loop if self.role == "loop" else self.play_agents
        for t in self.each_round():
            outcomes = self.draw_feedback()
            for a, pair in enumerate(play_round(outcomes)):
                self.log.append({"t": t, "agent": a, "choice": pair, "feedback": outcomes[a]})

    def start_agents(self) -> None:
        arms = self.draw_arms()
        theta0 = self.rng.normal(*self.case.theta0, self.case.d).round(4)
        settings: Json = {**self.case.settings, "theta0": theta0}
        self.start(d=self.case.d, **settings, arms=arms)

        self.agents = [_GuidedAgent(u, **settings, **self.readings) for u in arms]
        self.starts_with(theta=theta0, W_sync=self.agents[0].W_sync, grad_L=self.agents[0].grad_L)
        if not any(self.case.jolts):
            self.settings = {"algorithm": "fedpob-pref", **settings, "arms": arms}

    # Algorithm 3

    def play_agents(self, outcomes: Array) -> list[tuple[int, int]]:
        pairs = []
        uploads = []
        for a in range(self.N):
            pairs.append(self.select(a))
            uploads.append(self.learn(a, pairs[a], outcomes[a]))
        message = self.server.aggregate(uploads)
        if jolt := self.this_round(self.case.jolts):
            theta = message.theta + jolt * self.rng.normal(size=self.case.d)
            message = message._replace(theta=theta)

        for a, agent in enumerate(self.agents):
            agent.download(self.t, message)
            self.ask("download", a, **message._asdict())
            self.shows("theta", message.theta, broadcast=message.theta)
            self.shows("W_sync", message.W_sync, broadcast=message.W_sync)
        return pairs

    def select(self, a: int) -> tuple[int, int]:
        self.ask("select", a)
        return self.duel(self.agents[a], self.need("choice"))

    def duel(self, agent: _GuidedAgent, got: Any) -> tuple[int, int]:
        got = read_list("a choice", got, 2)
        self.made("first", arms=agent.u, theta=agent.theta)
        first = self.chooses("first", agent.u @ agent.theta, got[0])

        ucb = np.add(*agent.ucb(self.t, first))
        if self.role == "agent":
            inputs = {"arms": agent.u, "p1": first, "theta": agent.theta, "W_sync": agent.W_sync}
            self.shows("ucb", ucb, **inputs, t=self.t, **self.case.settings)
        self.made("second", ucb=ucb)
        if not agent.self_duels and len(ucb) > 1:
            ucb = np.where(np.arange(len(ucb)) == first, -np.inf, ucb)
        return first, self.chooses("second", ucb, got[1])

    def learn(self, a: int, pair: tuple[int, int], omega: float) -> fedpob.PrefUpload:
        agent = self.agents[a]
        given = {"theta": agent.theta, "grad_L": agent.grad_L, "lam": agent.lam}

        def follow(expected: Array, X: Array, outcomes: Array) -> Array:
            self.made("theta_a", x=X, omega=outcomes, **given)
            allowed = self.solver_tolerance * (1 + np.abs(expected).max())
            theta_a = self.compare("theta_a", expected, self.need("theta_a"), allowed)
            self.doubts.seen((a, "theta_a"))  # right or wrong, line 7 is judged with this one
            return theta_a

        self.ask("observe", a, choice=pair, feedback=omega)
        self.ask("upload", a)
        agent.follow = follow
        agent.observe(self.t, pair, omega)
        message = agent.upload()
        self.sends("grad_L", message.grad_L, theta_a=message.theta_a, **given)
        self.sends("W_new", message.W_new, x=agent.X[-1])
        return message

    # Algorithm 4

    def play_server(self) -> None:
        lam = self.server.lam
        self.start(d=self.case.d, lam=lam)
        uploads: list[fedpob.PrefUpload] = []
        for t in self.each_round():
            if not self.case.twins or t % 2:  # twins also send the same twice
                uploads = self.for_each_agent(self.draw_upload, self.N)
            W_before = self.server.W_sync
            message = self.server.aggregate(uploads)

            self.ask("aggregate", uploads=[upload._asdict() for upload in uploads])
            models = [upload.theta_a for upload in uploads]
            duals = [upload.grad_L for upload in uploads]
            self.sends("theta", message.theta, theta_a=models, grad_L=duals, lam=lam)
            self.sends("W_sync", message.W_sync, W_sync=W_before, W_new=[m.W_new for m in uploads])

    def draw_upload(self, a: int) -> fedpob.PrefUpload:
        x, theta_a, grad_L = self.case.scale * self.rng.normal(size=(3, self.case.d)).round(1)
        if (self.t + a) % 4 == 3:  # after a prompt met itself
            x = np.zeros_like(x)
        if (self.t + a) % 5 == 4:  # before the first duel counts
            grad_L = np.zeros_like(grad_L)
        return fedpob.PrefUpload(theta_a, grad_L, np.outer(x, x))

    # Both as a whole

    def play_loop(self, outcomes: Array) -> list[tuple[int, int]]:
        got, uploaded = self.loop_round(outcomes)
        pairs = []
        for a, agent in enumerate(self.agents):
            self.a = a
            pairs.append(self.duel(agent, got[a]))
            agent.observe(self.t, pairs[a], outcomes[a])
        self.all_uploaded(uploaded)
        message = self.server.aggregate([agent.upload() for agent in self.agents])
        for agent in self.agents:
            agent.download(self.t, message)
        return pairs
