"""Followers of a log: they play the logged choices, and compare them with their own.

The agents are those of `fedpob.fast`, which make the decisions of `fedpob.py` in far less time.
Each step is a method of its own, so that `mistakes.py` can get one step wrong.
"""

import math
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from fedpob import Array, fast, fedone
from fedpob.adapter._protocol import Json
from fedpob.conformance._log.reader import Log, Turn

CHOICES = ("choice", "first", "second", "tokens")
EVIDENCE = math.log(1e9)  # the odds against FedOne's law at which we reject it


class Moment(IntEnum):
    CHOOSING = 0
    LEARNING = 1
    SYNCING = 2
    SYNCED = 3


class Check(NamedTuple):
    """One comparison of the log with the algorithm."""

    turn: Turn
    moment: Moment
    field: str
    gap: float  # how far the log is off; for a sync, how far line 8 is from D
    allowed: float
    expected: Any
    got: Any

    def agrees(self) -> bool:
        if self.field == "synced" and self.got in (None, self.expected):
            return True
        return self.gap <= self.allowed

    def place(self) -> tuple[int, int, int]:
        return self.turn.t, self.moment, self.turn.agent


class Tolerance(NamedTuple):
    arithmetic: float  # relative to 1 + the size of a value
    rounding: float  # absolute: the last decimal of the log's inputs, if they look rounded

    def at(self, size: float) -> float:
        return self.arithmetic * (1 + size) + self.rounding


def last_decimal(values: Array, fewest: int) -> float:
    """10⁻ᵏ if the values have just k decimals, for k from `fewest` to 8. Otherwise 0."""
    for k in range(9):
        if np.array_equal(np.round(values, k), values):
            return 10.0**-k if k >= fewest else 0.0
    return 0.0


class Follower:
    """`flips` are rounds, too close to call and not logged, in which to sync the other way."""

    def __init__(
        self, log: Log, readings: Json, tolerance: Tolerance, flips: frozenset[int]
    ) -> None:
        self.log = log
        self.readings = readings
        self.tolerance = tolerance
        self.flips = flips
        self.checks: list[Check] = []
        self.closest: dict[tuple[int, str], Check] = {}  # this round's state, by agent and name
        self.build(log.arms, {k: v for k, v in log.settings.items() if k != "agents"})

    def play(self, t: int, turns: list[Turn]) -> list[Check]:
        """Round t. The checks come in the order in which the algorithm makes their values."""
        self.checks = []
        self.closest = {}
        for turn in turns:
            if turn.choice is not None:
                self.choose(t, turn)
            if turn.feedback is not None:
                self.learn(t, turn)
        players = [turn for turn in turns if turn.feedback is not None]
        if players:
            self.end_round(t, players)
        return sorted([*self.closest.values(), *self.checks], key=Check.place)

    def build(self, arms: list[Array], settings: Json) -> None:
        raise NotImplementedError

    def choose(self, t: int, turn: Turn) -> None:
        raise NotImplementedError

    def learn(self, t: int, turn: Turn) -> None:
        raise NotImplementedError

    def end_round(self, t: int, players: list[Turn]) -> None:
        raise NotImplementedError

    def choice_check(self, turn: Turn, field: str, values: Array, row: int) -> Check:
        """How far the value of the chosen row is from the maximum. Rows at -inf are barred."""
        best = int(values.argmax())
        gap = float(values[best] - values[row])
        allowed = self.tolerance.at(float(np.abs(values[values > -np.inf]).max()))
        return Check(turn, Moment.CHOOSING, field, gap, allowed, best, row)

    def compare(self, turn: Turn, moment: Moment, state: Mapping[str, Callable[[], Any]]) -> None:
        """Compare the logged state. It may be from any moment of its round: the closest counts."""
        for name, value in state.items():
            earlier = self.closest.get((turn.agent, name))
            if name not in turn.state or (earlier and earlier.agrees()):
                continue
            check = self.state_check(turn, moment, name, np.asarray(value(), dtype=float))
            if earlier is None or check.gap < earlier.gap:
                self.closest[turn.agent, name] = check

    def state_check(self, turn: Turn, moment: Moment, name: str, expected: Array) -> Check:
        got = turn.state[name]
        if name == "ucb":  # a script may have barred rows in place
            got = np.where(got == -np.inf, expected, got)

        gap = float(np.abs(got - expected).max())
        if math.isnan(gap):
            gap = math.inf
        size = float(np.abs(expected).max())
        allowed = (self.tolerance.arithmetic + self.tolerance.rounding) * (1 + size)
        allowed += last_decimal(got, fewest=2) / 2
        return Check(turn, moment, name, gap, allowed, expected, got)


class ScoreFollower(Follower):
    """FedPOB: Algorithms 1 and 2."""

    def build(self, arms: list[Array], settings: Json) -> None:
        self.agents = [fast.Agent(u, **settings, **self.readings) for u in arms]
        self.d = arms[0].shape[1]
        self.D: float = settings["D"]
        self.server = fast.Server(self.d)

    def bounds(self, a: int) -> Array:
        mean, bonus = self.agents[a].ucb()
        return mean + bonus

    def choose(self, t: int, turn: Turn) -> None:
        agent = self.agents[turn.agent]
        bounds = self.bounds(turn.agent)
        logged = bounds if np.ndim(turn.state.get("ucb", 0)) else bounds[turn.choice]
        self.compare(turn, Moment.CHOOSING, {**self.state(turn.agent), "ucb": lambda: logged})
        if not agent.repeats and not agent.played.all():
            bounds = np.where(agent.played, -np.inf, bounds)
        self.checks.append(self.choice_check(turn, "choice", bounds, turn.choice))

    def learn(self, t: int, turn: Turn) -> None:
        a = turn.agent
        self.agents[a].observe(t, turn.choice, turn.feedback)
        state = {**self.state(a), **self.buffers(a), "trigger_value": lambda: self.trigger(t, a)}
        self.compare(turn, Moment.LEARNING, state)
        check = self.closest.get((a, "trigger_value"))
        if check:
            allowed = check.allowed + self.slack(t, a)
            self.closest[a, "trigger_value"] = check._replace(allowed=allowed)

    def trigger(self, t: int, a: int) -> float:
        """The left side of line 8."""
        return self.agents[a].trigger_value

    def slack(self, t: int, a: int) -> float:
        """The error allowed in line 8, whose log-determinants add up d terms each."""
        agent = self.agents[a]
        if t == 1 and agent.lam == 1 and agent.trigger_value == 0:
            return 0.0  # both determinants are exactly 1
        per_round = self.tolerance.at(math.sqrt(self.d))
        return (t - agent.t_last) * per_round + self.tolerance.at(abs(agent.trigger_value))

    def decider(self, t: int, players: list[Turn]) -> Turn:
        """The agent on whom the sync depends: one request is enough, so the keenest."""
        return max(players, key=lambda turn: self.trigger(t, turn.agent))

    def asks(self, t: int, a: int) -> bool:
        return self.trigger(t, a) > self.D

    def end_round(self, t: int, players: list[Turn]) -> None:
        turn = self.decider(t, players)
        asked = self.asks(t, turn.agent)
        logged = logged_sync(players)
        distance = abs(self.trigger(t, turn.agent) - self.D)
        slack = self.slack(t, turn.agent) or -1.0  # without slack, even a tie has one answer
        self.checks.append(Check(turn, Moment.SYNCING, "synced", distance, slack, asked, logged))

        synced = logged
        if synced is None:
            synced = asked != (turn.t in self.flips)
        if synced:
            self.sync(t, [turn.agent for turn in players])
        for turn in players:
            state = {**self.state(turn.agent), **self.buffers(turn.agent)}
            self.compare(turn, Moment.SYNCED, state)

    def sync(self, t: int, uploaders: list[int]) -> None:
        message = self.server.aggregate([self.agents[a].upload() for a in uploaders])
        for agent in self.agents:
            agent.download(t, message)

    def state(self, a: int) -> dict[str, Callable[[], Any]]:
        agent = self.agents[a]
        return {
            "W_sync": lambda: agent.W_sync,
            "b_sync": lambda: agent.b_sync,
            "t_last": lambda: agent.t_last + self.log.rounds[0][0].t - 1,
            "V_last": lambda: self.V_sync(a) if agent.t_last else agent.lam * np.eye(self.d),
            "V": agent.V,
            "theta": agent.theta,
        }

    def buffers(self, a: int) -> dict[str, Callable[[], Any]]:
        agent = self.agents[a]
        return {"W_new": lambda: agent.V() - self.V_sync(a), "b_new": lambda: agent.b_new}

    def V_sync(self, a: int) -> Array:
        agent = self.agents[a]
        return agent.lam * np.eye(self.d) + np.asarray(agent.W_sync, dtype=np.float64)


def logged_sync(turns: list[Turn]) -> bool | None:
    """Whether any line of the round says that it synced; None if none says."""
    said = [turn.synced for turn in turns if turn.synced is not None]
    return any(said) if said else None


class DuelFollower(Follower):
    """FedPOB-Pref: Algorithms 3 and 4."""

    def build(self, arms: list[Array], settings: Json) -> None:
        settings = {"kappa_mu": len(arms), **settings, **self.readings}
        self.agents = [fast.PrefAgent(u, **settings) for u in arms]
        self.server = fast.PrefServer(arms[0].shape[1], lam=settings["lam"])

    def means(self, a: int) -> Array:
        return self.agents[a].u @ self.agents[a].theta

    def bounds(self, t: int, a: int, first: int) -> Array:
        advantage, bonus = self.agents[a].ucb(t, first)
        return advantage + bonus

    def choose(self, t: int, turn: Turn) -> None:
        a = turn.agent
        first, second = turn.choice
        bounds = self.bounds(t, a, first)
        logged = bounds if np.ndim(turn.state.get("ucb", 0)) else bounds[second]
        self.compare(turn, Moment.CHOOSING, {**self.state(a), "ucb": lambda: logged})
        if not self.agents[a].self_duels and len(bounds) > 1:
            bounds = np.where(np.arange(len(bounds)) == first, -np.inf, bounds)
        self.checks.append(self.choice_check(turn, "first", self.means(a), first))
        self.checks.append(self.choice_check(turn, "second", bounds, second))

    def learn(self, t: int, turn: Turn) -> None:
        agent = self.agents[turn.agent]
        agent.observe(t, turn.choice, turn.feedback)
        state = {
            "theta_a": lambda: agent.theta_a,
            "grad_L": lambda: agent.grad_L,
            "W_new": lambda: agent.W_new,
        }
        self.compare(turn, Moment.LEARNING, state)

    def aggregate(self, uploads: list[Any]) -> Any:
        return self.server.aggregate(uploads)

    def end_round(self, t: int, players: list[Turn]) -> None:
        message = self.aggregate([self.agents[turn.agent].upload() for turn in players])
        for agent in self.agents:
            agent.download(t, message)
        for turn in players:
            self.compare(turn, Moment.SYNCED, self.state(turn.agent))

    def state(self, a: int) -> dict[str, Callable[[], Any]]:
        agent = self.agents[a]
        return {"theta": lambda: agent.theta, "W_sync": lambda: agent.W_sync}


class TokenFollower(Follower):
    """FedOne. α follows from the tokens and losses alone: P cancels in step 3."""

    def build(self, arms: list[Array], settings: Json) -> None:
        self.settings = {"tau": 1.0, **settings}
        self.relaxed = self.readings["law"] == "relaxed"
        start = 1 / settings["size"] if self.relaxed else 0.0
        self.alpha = np.full((settings["length"], settings["size"]), start)
        self.moments: dict[int, fedone.Moments] = {}  # AdamW's, by client
        self.uploads: list[Array] = []
        self.log_odds = np.full(5, -np.inf)  # for each rival of the law; see test_law

    def weights(self) -> Array:
        return np.maximum(self.alpha, 1e-15) if self.relaxed else self.alpha

    def logits(self, turn: Turn) -> Array:
        if not self.relaxed:
            return self.alpha
        G = np.zeros_like(self.alpha) if turn.noise is None else turn.noise[-1]
        return fedone.relax(self.weights(), G, self.settings["tau"])

    def choose(self, t: int, turn: Turn) -> None:
        self.compare(turn, Moment.CHOOSING, {"alpha": self.weights})
        if turn.noise is not None:
            values = self.logits(turn) + turn.noise[: len(turn.choice)]
            chosen = np.take_along_axis(values, turn.choice[:, :, None], axis=2)[:, :, 0]
            r, i = np.unravel_index((values.max(axis=2) - chosen).argmax(), chosen.shape)
            self.checks.append(self.choice_check(turn, "choice", values[r, i], turn.choice[r, i]))
        elif not self.relaxed:
            self.test_law(turn)

    def test_law(self, turn: Turn) -> None:
        """Without the noise, weigh the tokens under softmax(α) against five rival laws.

        The odds are summed over every line at which a rival could have taken over (Shiryaev and
        Roberts), so a correct line raises a false alarm with a chance below 5 in 10⁹.
        """
        tokens = turn.choice
        places = np.arange(tokens.shape[1])

        def log_chance(scale: float) -> Array:
            return np.asarray(log_softmax(scale * self.alpha, axis=1)[places, tokens])

        own = log_chance(1)
        blind = np.logaddexp(own, log_chance(0)) - math.log(2)  # half of the tokens ignore α
        copied = own.copy()  # half of the tokens repeat the previous prompt's
        same = np.where(tokens[1:] == tokens[:-1], 0, -np.inf)
        copied[1:] = np.logaddexp(own[1:], same) - math.log(2)
        rivals = [log_chance(0.5), log_chance(2), log_chance(-1), blind, copied]
        ratios = np.array([(rival - own).sum() for rival in rivals])

        self.log_odds = np.logaddexp(self.log_odds, 0) + ratios
        odds = float(logsumexp(self.log_odds))
        self.checks.append(Check(turn, Moment.CHOOSING, "tokens", odds, EVIDENCE, None, tokens))
        if odds > EVIDENCE:
            self.log_odds[:] = -np.inf  # later lines are judged afresh

    def gradient(self, turn: Turn) -> Array:
        g = fedone.estimate(self.logits(turn), turn.choice, turn.feedback)
        if self.relaxed:
            g = g / (self.settings["tau"] * self.weights())
        return g

    def learn(self, t: int, turn: Turn) -> None:
        g = self.gradient(turn)
        eta = self.settings["eta"]
        if self.readings["optimizer"] == "sgd":
            alpha = self.weights() - eta * g
        else:
            alpha = self.adamw(turn, g)
        self.uploads.append(alpha)
        self.compare(turn, Moment.LEARNING, {"g": lambda: g, "alpha": lambda: alpha})

    def adamw(self, turn: Turn, g: Array) -> Array:
        # Where ĝ should be 0, AdamW makes whole steps of float32's rounding. So take the log's ĝ.
        if "g" in turn.state and self.state_check(turn, Moment.LEARNING, "g", g).agrees():
            g = turn.state["g"]
        moments = self.moments.get(turn.agent, fedone.Moments(0, 0 * g, 0 * g))
        eta = self.settings["eta"]
        decay = self.settings["weight_decay"]
        alpha, self.moments[turn.agent] = fedone.adamw(self.weights(), g, moments, eta, decay)
        return alpha

    def aggregate(self, uploads: list[Array]) -> Array:
        return np.asarray(np.mean(uploads, axis=0))

    def end_round(self, t: int, players: list[Turn]) -> None:
        self.alpha = self.aggregate(self.uploads)
        self.uploads = []
        for turn in players:
            self.compare(turn, Moment.SYNCED, {"alpha": lambda: self.alpha})


FOLLOWERS: dict[str, type[Follower]] = {
    "fedpob": ScoreFollower,
    "fedpob-pref": DuelFollower,
    "fedone": TokenFollower,
}
