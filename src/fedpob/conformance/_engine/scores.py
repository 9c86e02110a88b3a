"""The follower of FedPOB: Algorithms 1 and 2."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

import fedpob
from fedpob import Array, fast
from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.doubts import Key, Step
from fedpob.conformance._engine.follower import ANY_MOMENT, SERVER, Check, Follower, Moment
from fedpob.conformance._engine.run import Turn

_BUFFERS = ("W_new", "b_new")
_SHARED = ("W_sync", "b_sync")
_SUMS = (*_SHARED, *_BUFFERS)
_STATE = (*_SUMS, "V_last", "t_last", "V", "theta")  # each is made from those before it
_SCHEDULE: Key = (SERVER, "synced")  # its doubts are those of all syncs that were not logged


class ScoreFollower(Follower):
    """The agents keep the sums and give the bounds. The follower keeps the clock of line 8."""

    UPLOAD = (1, 11)
    DOWNLOAD = (1, 12)
    MOMENTS: ClassVar[Mapping[str, tuple[Moment, ...]]] = {
        **dict.fromkeys((*_BUFFERS, "V", "theta"), ANY_MOMENT),
        **dict.fromkeys((*_SHARED, "V_last", "t_last"), (Moment.CHOOSING, Moment.SYNCED)),
        "ucb": (Moment.CHOOSING,),
        "trigger_value": (Moment.LEARNING,),
    }

    def start(self, settings: Json) -> None:
        # `fast` makes the reference's decisions, but needs a fixed pool and its own sums.
        self.literal = not self.run.pools or not self.moments.keys().isdisjoint({*_SUMS, "V"})
        self.classes: Any = fedpob if self.literal else fast
        self.lam: float = settings["lam"]
        self.D: float = settings["D"]
        self.server = self.classes.Server(self.run.d)
        self.agents = {a: self.new_agent(a) for a in self.run.agents}

        self.t_last = dict.fromkeys(self.agents, 0.0)
        self.unsent = Counter[int]()  # plays since the agent's last upload
        self.played: dict[int, set[int]] = defaultdict(set)
        self.triggers: dict[int, float] = {}  # line 8's left side, in this round
        self.slacks: dict[int, float] = {}  # and the error allowed in it
        self.offset = self.run.rounds[0][0].t - (self.readings.get("round0") != "data")
        for a in self.agents:
            for name in (*_SUMS, "V_last", "t_last"):
                self.made(a, name, by=(1, 1))
            self.renew(a)

    def new_agent(self, a: int) -> Any:
        """With ν = 1, its bonus is the width."""
        arms = self.arms(self.run.pools.get(a, np.zeros((1, self.run.d))))
        readings = {name: self.readings[name] for name in ("trigger", "last")}
        return self.classes.Agent(arms, lam=self.lam, nu=1, **readings)

    # Lines 3 to 5

    def choose(self, t: int, turn: Turn) -> None:
        assert turn.nu is not None
        a = turn.agent
        if not self.run.pools:
            self.agents[a].u = self.arms(turn.arms)
            self.agents[a].played = np.zeros(len(turn.arms), dtype=bool)
        self.look(turn, Moment.CHOOSING, *_STATE)
        means, widths = self.terms(a)
        bounds = means + self.bonus(turn.nu, widths)
        bounds = self.judged_bounds(turn, bounds, turn.choice, "theta", "V")

        played = list(self.played[a])
        if not self.readings["repeats"] and len(played) < len(bounds):
            bounds = bounds.copy()
            bounds[played] = -np.inf
        self.judge(turn, "choice", bounds, turn.choice, "ucb")

    def terms(self, a: int) -> tuple[Array, Array]:
        """The mean and the width of each prompt."""
        agent = self.agents[a]
        if "V" in self.held[a]:
            inverse = np.linalg.inv(self.held[a]["V"])
            return agent.u @ self.value(a, "theta"), self.widths(agent.u, inverse)
        means, widths = agent.ucb()
        if "theta" in self.held[a]:
            means = agent.u @ self.held[a]["theta"]
        return means, widths

    def renew(self, a: int) -> None:
        """A sum has changed, so lines 3 and 4 must be done again."""
        self.held[a].pop("V", None)
        self.held[a].pop("theta", None)
        self.made(a, "V", "W_sync", "W_new", _SCHEDULE)
        self.made(a, "theta", "V", "b_sync", "b_new")

    # Lines 7 and 8

    def learn(self, t: int, turn: Turn) -> None:
        a = turn.agent
        fresh = self.readings["trigger"] == "fresh"
        gain = self.own_gain(a) if not fresh else None
        self.made(a, "gain", "V", "V_last", by=(1, 8))

        agent = self.agents[a]
        self.update(a, turn.choice, turn.feedback)
        self.played[a].add(turn.choice)
        self.unsent[a] += 1
        for name in _BUFFERS:
            self.made(a, name, name)
        self.renew(a)
        self.look(turn, Moment.LEARNING, *_STATE)

        if fresh:
            gain = self.own_gain(a)
            self.made(a, "gain", "V", "V_last", by=(1, 8))
        self.test(t, a, agent.trigger_value if gain is None else gain)
        self.look(turn, Moment.LEARNING, "trigger_value")

    def update(self, a: int, row: int, score: float) -> None:
        """One round after the agent's own t_last, its `trigger_value` is the bare logarithm."""
        agent = self.agents[a]
        agent.observe(agent.t_last + 1, row, score)

    def own_gain(self, a: int) -> float | None:
        """Line 8's logarithm, if the agent's is not the one to use."""
        if self.held[a].keys().isdisjoint({"V", "V_last"}):
            return None
        return self.gain(a)

    def gain(self, a: int) -> float:
        now, last = np.linalg.slogdet([self.value(a, "V"), self.value(a, "V_last")]).logabsdet
        return float(now - last)

    def elapsed(self, t: int, a: int) -> float:
        if self.readings.get("clock") == "plays":
            return self.unsent[a]
        return t - self.t_last[a]

    def trigger(self, t: int, a: int, gain: float) -> float:
        return self.elapsed(t, a) * gain

    def test(self, t: int, a: int, gain: float) -> None:
        """Line 8's left side. Its log-determinants add up d terms each, and their errors too."""
        self.triggers[a] = self.trigger(t, a, gain)
        self.made(a, "trigger_value", "gain", "t_last")
        per_round = self.tolerance.at(math.sqrt(self.run.d))
        self.slacks[a] = self.elapsed(t, a) * per_round + self.tolerance.at(abs(self.triggers[a]))
        if t == 1 and self.lam == 1 and gain == 0:
            self.slacks[a] = 0.0  # both determinants are exactly 1

    def asks(self, a: int) -> bool:
        return self.triggers[a] > self.D

    # Lines 10 to 12, and Algorithm 2

    def end_round(self, t: int, players: list[Turn]) -> None:
        absent = self.readings.get("absent", "waits")
        if absent == "asks":
            for a in self.agents.keys() - self.triggers.keys():
                self.made(a, "gain", "V", "V_last", by=(1, 8))
                self.test(t, a, self.gain(a))
        if self.triggers and self.decide(t):
            self.sync(t, list(self.triggers if absent == "waits" else self.agents))
        self.triggers = {}
        for turn in players:
            self.look(turn, Moment.SYNCED, *_STATE)

    def decider(self) -> int:
        """The agent on whom the sync depends: one request is enough, so the keenest."""
        return max(self.triggers, key=self.triggers.__getitem__)

    def decide(self, t: int) -> bool:
        """Whether the round ends in a sync. If the run says so, go on as it did."""
        logged = logged_sync(self.turns)
        warming_up = all(turn.forced for turn in self.turns)
        if t == 0 or (warming_up and logged is not None):
            return bool(logged)

        a = self.decider()
        asked = self.asks(a)
        turn = next((turn for turn in reversed(self.turns) if turn.agent == a), self.turns[0])
        distance = abs(self.triggers[a] - self.D)
        slack = self.slacks[a] or -1.0  # without slack, even a tie has one answer
        doubts = self.doubts_of_decision(logged is not None)
        check = Check(turn, Moment.SYNCING, "synced", distance, slack, asked, logged, doubts)
        self.checks.append(check)
        if logged is None:
            return asked != (turn.t in self.flips)
        return logged

    def doubts_of_decision(self, logged: bool) -> frozenset[Step]:
        if not self.placing or (math.isinf(self.D) and not logged):
            return frozenset()
        lines = [(1, 8)]
        if len({self.asks(a) for a in self.triggers}) > 1:  # only then can Alg. 2 misjudge them
            lines.append((2, 1))
        sources = [(a, "trigger_value") for a in self.triggers]
        if not logged:
            self.doubts.made(_SCHEDULE, lines, [*sources, _SCHEDULE])
        self.doubts.made((SERVER, "decision"), lines, sources)
        return self.doubts.of((SERVER, "decision"))

    def sync(self, t: int, uploaders: list[int]) -> None:
        message = self.aggregate([self.upload(a) for a in uploaders])
        for a in self.agents:
            self.download(t, a, message)

    def upload(self, a: int) -> fedpob.Upload:
        for shared, buffer in zip(_SHARED, _BUFFERS, strict=True):
            self.made(SERVER, shared, shared, (a, buffer))
            self.made(a, buffer, by=(1, 11))
        self.unsent[a] = 0
        message: fedpob.Upload = self.agents[a].upload()
        return message

    def aggregate(self, uploads: list[fedpob.Upload]) -> fedpob.Broadcast:
        message: fedpob.Broadcast = self.server.aggregate(uploads)
        return message

    def download(self, t: int, a: int, message: fedpob.Broadcast) -> None:
        for name in _SHARED:
            self.receives(a, name, (self.DOWNLOAD,))
        self.agents[a].download(1, message)
        if self.readings["last"] == "synced":
            self.t_last[a] = t
            self.held[a].pop("V_last", None)
            self.made(a, "V_last", "W_sync")
            self.made(a, "t_last")
        else:  # that it leaves them as they are is only a reading, and may be the wrong one
            self.made(a, "V_last", "V_last")
            self.made(a, "t_last", "t_last")
        self.renew(a)

    # Values

    def compare_and_adopt(self, turn: Turn, moment: Moment, key: Key, got: Array) -> None:
        if self.doubts.of(_SCHEDULE):  # any value would be wrong after a sync in the wrong round
            self.doubts.made(key, (), [key, _SCHEDULE])
        if key[1] == "V_last" and not self.value_check(turn, moment, key, got).agrees():
            self.doubts.made(key, (), [key, (key[0], "W_new")])  # code may take line 3's V for it
        super().compare_and_adopt(turn, moment, key, got)

    def value_check(self, turn: Turn, moment: Moment, key: Key, got: Array) -> Check:
        check = super().value_check(turn, moment, key, got)
        if check.field == "trigger_value":
            return check._replace(allowed=check.allowed + self.slacks[turn.agent])
        return check

    def value(self, holder: Any, name: str) -> Any:
        agent = self.agents[holder]
        if name in self.held[holder]:
            return self.held[holder][name]
        if name == "V":
            return agent.V()
        if name == "theta":
            return np.linalg.solve(self.value(holder, "V"), agent.b_sync + agent.b_new)
        if name == "W_new" and not self.literal:
            return agent.V() - self.ridge() - np.asarray(agent.W_sync)
        if name == "V_last":
            return self.ridge() + np.asarray(agent.W_sync) * agent.t_last  # t_last is 0 or 1
        if name == "t_last":
            return self.t_last[holder] + self.offset
        if name == "trigger_value":
            return self.triggers[holder]
        return getattr(agent, name)

    def ridge(self) -> Array:
        return self.lam * np.eye(self.run.d)

    def adopt(self, holder: Any, name: str, value: Array) -> None:
        if name in _SUMS:
            setattr(self.server if holder == SERVER else self.agents[holder], name, value)
        elif name == "t_last":
            self.t_last[holder] = float(value) - self.offset
        elif name == "trigger_value":
            self.triggers[holder] = float(value)
        else:
            super().adopt(holder, name, value)

    def adopted(self, holder: Any, name: str) -> None:
        if holder == SERVER:
            return
        if name in ("W_sync", "W_new"):
            self.renew(holder)
        if name in ("b_sync", "b_new", "V"):
            self.held[holder].pop("theta", None)
            self.made(holder, "theta", "V", "b_sync", "b_new")
        if name == "W_sync" and self.agents[holder].t_last and "V_last" not in self.held[holder]:
            self.held[holder]["V_last"] = self.value(holder, "V_last")
            self.made(holder, "V_last", "W_sync")


def logged_sync(turns: list[Turn]) -> bool | None:
    """Whether any line of the round says that it synced; None if none says."""
    said = [turn.synced for turn in turns if turn.synced is not None]
    return any(said) if said else None
