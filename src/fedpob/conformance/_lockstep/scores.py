"""The trial of FedPOB: Algorithms 1 and 2."""

from typing import ClassVar

import numpy as np

import fedpob
from fedpob import Array
from fedpob.adapter._protocol import Fault
from fedpob.conformance._engine.lines import Line, lines_of
from fedpob.conformance._lockstep.trial import Trial


class ScoreTrial(Trial):
    LINES: ClassVar[dict[str, dict[str, Line]]] = {
        "start": {"all": (1, 1)},
        "select": lines_of("fedpob", "V", "theta", "ucb", "choice"),
        "observe": lines_of("fedpob", "W_new", "b_new", "trigger_value", "sync"),
        "upload": {"W_new": (1, 11), "b_new": (1, 11)},
        "download": {"W_sync": (1, 12), "b_sync": (1, 12), "V_last": (1, 12), "t_last": (1, 12)},
        "aggregate": lines_of("fedpob", "W_sync", "b_sync"),
        "round": {"played": (1, 10), "choice": (2, 5), "sync": (2, 1), "uploaded": (2, 3)},
    }

    def play(self) -> None:
        self.server = fedpob.Server(self.case.d)
        if self.role == "server":
            self.play_server()
            return

        self.start_agents()
        self.synced = False
        for t in self.each_round():
            scores = self.draw_feedback()
            if self.role == "loop":
                choices, synced = self.play_loop(scores)
            else:
                choices, synced = self.play_agents(scores)
            for a, p in enumerate(choices):
                entry = {"t": t, "agent": a, "choice": p, "feedback": scores[a]}
                self.log.append(entry | {"synced": synced})

    def start_agents(self) -> None:
        arms = self.draw_arms()
        if self.name == "tie" and self.readings["trigger"] == "fresh":
            arms = [np.zeros_like(u) for u in arms]  # the one way to keep V = V_last after line 7
        settings = dict(self.case.settings)
        if self.role == "solo":
            del settings["D"]
        self.start(d=self.case.d, **settings, arms=arms)

        settings.setdefault("D", 1e100)  # a solo agent never asks
        self.agents = [fedpob.Agent(u, **settings, **self.readings) for u in arms]
        names = ("W_sync", "b_sync", "W_new", "b_new", "V_last", "t_last")
        self.starts_with(**{name: getattr(self.agents[0], name) for name in names})
        if self.name != "wide":
            self.settings = {"algorithm": "fedpob", **settings, "arms": arms}

    # Algorithm 1

    def play_agents(self, scores: Array) -> tuple[list[int], bool]:
        choices = []
        requests = []
        for a in range(self.N):
            choices.append(self.select(a))
            requests.append(self.observe(a, choices[a], scores[a]))
        if any(requests) and self.name != "wide":  # whose matrices would not fit in a reply
            message = self.server.aggregate([self.upload(a) for a in range(self.N)])
            for a in range(self.N):
                self.download(a, message)
        return choices, any(requests)

    def select(self, a: int) -> int:
        agent = self.agents[a]
        V = agent.V()
        theta = agent.theta()
        ucb = np.add(*agent.ucb())

        self.ask("select", a)
        self.shows("V", V, lam=agent.lam, W_sync=agent.W_sync, W_new=agent.W_new)
        self.shows("theta", theta, V=V, b_sync=agent.b_sync, b_new=agent.b_new)
        self.shows("ucb", ucb, arms=agent.u, theta=theta, V=V, nu=agent.nu)
        self.made("choice", ucb=ucb)
        return self.chooses("choice", _open_rows(agent, ucb), self.need("choice"))

    def observe(self, a: int, p: int, s: float) -> bool:
        """Returns whether the candidate asks for a sync."""
        agent = self.agents[a]
        u = agent.u[p]
        V = agent.V()
        W_before = agent.W_new
        b_before = agent.b_new
        agent.observe(self.t, p, s)

        self.ask("observe", a, choice=p, feedback=s)
        self.shows("W_new", agent.W_new, W_new=W_before, u=u)
        self.shows("b_new", agent.b_new, b_new=b_before, u=u, s=s)
        set_by = self.LINES["download"]["W_sync"] if self.synced else self.LINES["start"]["all"]
        self.keeps(set_by, W_sync=agent.W_sync, b_sync=agent.b_sync)
        if self.role == "solo":
            return False

        inputs = {"t": self.t, "t_last": agent.t_last, "V": V, "V_last": agent.V_last}
        if agent.trigger == "fresh":
            inputs |= {"V": agent.V(), "W_new": agent.W_new}
        self.made("trigger_value", **inputs)
        if "trigger_value" in self.state:
            self.findings.reported.add("trigger_value")
            got = self.state["trigger_value"]
            self.compare("trigger_value", agent.trigger_value, got, self.trigger_error(agent))

        self.made("sync", trigger_value=agent.trigger_value, D=agent.D)
        asks = self.need("sync")
        if not isinstance(asks, bool):
            raise Fault(f"sync must be true or false, not {asks!r:.60}", "sync")
        self.decides(agent, asks)
        return asks

    def trigger_error(self, agent: fedpob.Agent) -> float:
        """Line 8 multiplies the rounding in its logarithms by t - t_last."""
        return self.tolerance * (self.t - agent.t_last + abs(agent.trigger_value))

    def decides(self, agent: fedpob.Agent, got: bool) -> None:
        """Either answer is right when line 8 is close, unless log det I = 0 makes it exact."""
        self.findings.comparisons += 1
        value = agent.trigger_value
        if abs(value - agent.D) <= self.trigger_error(agent) and self.name != "tie":
            return
        if self.name == "tie" and not self.failed:
            self.doubts.made((self.a, "sync"), [self.LINES["observe"]["sync"]])
        if got != (value > agent.D):
            self.wrong("sync", not got, got, f"line 8 compares {value:.9g} with D = {agent.D:g}")

    def upload(self, a: int) -> fedpob.Upload:
        agent = self.agents[a]
        message = agent.upload()

        self.ask("upload", a)
        self.sends("W_new", message.W_new, W_new=message.W_new)
        self.sends("b_new", message.b_new, b_new=message.b_new)
        self.shows("W_new", agent.W_new)
        self.shows("b_new", agent.b_new)
        return message

    def download(self, a: int, message: fedpob.Broadcast) -> None:
        agent = self.agents[a]
        agent.download(self.t, message)
        self.synced = True

        self.ask("download", a, **message._asdict())
        self.shows("W_sync", agent.W_sync, broadcast=message.W_sync)
        self.shows("b_sync", agent.b_sync, broadcast=message.b_sync)
        self.shows("V_last", agent.V_last, lam=agent.lam, W_sync=agent.W_sync)
        self.shows("t_last", agent.t_last, t=self.t)

    # Algorithm 2

    def play_server(self) -> None:
        self.start(d=self.case.d)
        uploads: list[fedpob.Upload] = []
        for t in self.each_round():
            if not self.case.twins or t % 2:  # twins also send the same twice
                uploads = self.for_each_agent(self.draw_upload, self.N)
            W_before = self.server.W_sync
            b_before = self.server.b_sync
            message = self.server.aggregate(uploads)

            self.ask("aggregate", uploads=[upload._asdict() for upload in uploads])
            self.sends("W_sync", message.W_sync, W_sync=W_before, W_new=[m.W_new for m in uploads])
            self.sends("b_sync", message.b_sync, b_sync=b_before, b_new=[m.b_new for m in uploads])

    def draw_upload(self, a: int) -> fedpob.Upload:
        """The sums of one, two or three plays."""
        plays = 1 + (self.t - 1 + a) % 3
        U = self.case.scale * self.case.pool(self.rng, plays, self.case.d)
        return fedpob.Upload(U.T @ U, U.T @ self.case.feedback(self.rng, plays))

    # Both as a whole

    def play_loop(self, scores: Array) -> tuple[list[int], bool]:
        got, uploaded = self.loop_round(scores)
        choices = []
        for a, agent in enumerate(self.agents):
            ucb = np.add(*agent.ucb())
            self.a = a
            self.made("choice", ucb=ucb)
            choices.append(self.chooses("choice", _open_rows(agent, ucb), got[a]))
            agent.observe(self.t, choices[a], scores[a])

        keenest = max(self.agents, key=lambda agent: agent.trigger_value)
        self.a = None
        self.made("sync", trigger_values=[x.trigger_value for x in self.agents], D=keenest.D)
        self.decides(keenest, bool(uploaded))
        if uploaded:
            self.all_uploaded(uploaded)
            message = self.server.aggregate([agent.upload() for agent in self.agents])
            for agent in self.agents:
                agent.download(self.t, message)
        return choices, bool(uploaded)


def _open_rows(agent: fedpob.Agent, ucb: Array) -> Array:
    if agent.repeats or agent.played.all():
        return ucb
    return np.where(agent.played, -np.inf, ucb)
