"""The follower of FedOne. α follows from the tokens and losses alone: P cancels in step 3."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from fedpob import Array, fedone
from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.doubts import Key
from fedpob.conformance._engine.follower import ANY_MOMENT, SERVER, Check, Follower, Moment
from fedpob.conformance._engine.lines import FEDONE
from fedpob.conformance._engine.run import Turn

REJECTION = math.log(1e9)  # the odds against FedOne's law at which we reject it
_FLOOR = 1e-15  # of a weight, under the relaxed law


class TokenFollower(Follower):
    """Beside each α it holds a `leeway`: how far AdamW's rounding may have moved each entry."""

    UPLOAD = (FEDONE, 4)
    DOWNLOAD = (FEDONE, 1)
    MOMENTS: ClassVar[Mapping[str, tuple[Moment, ...]]] = {
        "alpha": ANY_MOMENT,
        "g": (Moment.LEARNING,),
    }

    def start(self, settings: Json) -> None:
        self.settings = {"tau": 1.0, **settings}
        self.relaxed = self.readings["law"] == "relaxed"
        alpha = np.full((settings["length"], settings["size"]), self.relaxed / settings["size"])
        self.held[SERVER] = {"alpha": settings.get("alpha0", alpha), "leeway": 0.0}
        self.made(SERVER, "alpha", by=(FEDONE, 1))
        self.before = self.held[SERVER]["alpha"]  # the server's α, before its last change
        self.active: list[int] = []  # the clients that have started this round
        self.moments_of: dict[int, fedone.Moments] = {}  # AdamW's, by client
        self.log_odds = np.full(5, -np.inf)  # for each rival of the law; see test_law

    # Steps 1 and 2

    def choose(self, t: int, turn: Turn) -> None:
        a = turn.agent
        if a not in self.active:  # otherwise this is a further local step
            self.active.append(a)
            self.download(a)
            self.held[a] = dict(self.held[a])  # its steps are its own
        self.look(turn, Moment.CHOOSING, "alpha")
        if self.relaxed:
            self.held[a]["alpha"] = np.maximum(self.held[a]["alpha"], _FLOOR)

        if turn.noise is not None:
            values = self.logits(turn) + turn.noise[: len(turn.choice)]
            chosen = np.take_along_axis(values, turn.choice[:, :, None], axis=2)[:, :, 0]
            r, i = np.unravel_index((values.max(axis=2) - chosen).argmax(), chosen.shape)
            self.judge(turn, "choice", values[r, i], turn.choice[r, i], "alpha")
        elif not self.relaxed and not turn.forced:
            self.test_law(turn)

    def download(self, a: int) -> None:
        self.held[a] = {"alpha": self.before}
        self.receives(a, "alpha")
        self.held[a] = self.held[SERVER]

    def logits(self, turn: Turn) -> Array:
        alpha: Array = self.held[turn.agent]["alpha"]
        if not self.relaxed:
            return alpha
        G = np.zeros_like(alpha) if turn.noise is None else turn.noise[-1]
        return fedone.relax(alpha, G, self.settings["tau"])

    def test_law(self, turn: Turn) -> None:
        """Without the noise, weigh the tokens under softmax(α) against five rival laws.

        The odds are summed over every line at which a rival could have taken over (Shiryaev and
        Roberts), so a correct line raises a false alarm with a chance below 5 in 10⁹.
        """
        tokens = turn.choice
        places = np.arange(tokens.shape[1])

        def log_chance(scale: float) -> Array:
            return np.asarray(log_softmax(scale * self.logits(turn), axis=1)[places, tokens])

        own = log_chance(1)
        blind = np.logaddexp(own, log_chance(0)) - math.log(2)  # half of the tokens ignore α
        copied = own.copy()  # half of the tokens repeat the previous prompt's
        same = np.where(tokens[1:] == tokens[:-1], 0, -np.inf)
        copied[1:] = np.logaddexp(own[1:], same) - math.log(2)
        rivals = [log_chance(0.5), log_chance(2), log_chance(-1), blind, copied]
        ratios = np.array([(rival - own).sum() for rival in rivals])

        self.log_odds = np.logaddexp(self.log_odds, 0) + ratios
        odds = float(logsumexp(self.log_odds))
        self.made(turn.agent, "tokens", "alpha")
        self.doubts.made((SERVER, "tokens"), (), [(SERVER, "tokens"), (turn.agent, "tokens")])
        check = Check(turn, Moment.CHOOSING, "tokens", odds, REJECTION, None, tokens)
        doubts = self.doubts.of((SERVER, "tokens"))  # the odds come from all lines so far
        self.checks.append(check._replace(doubts=doubts, accepted=float(own.sum())))
        if odds > REJECTION:
            self.log_odds[:] = -np.inf  # later lines are judged afresh

    # Steps 3 and 4

    def learn(self, t: int, turn: Turn) -> None:
        a = turn.agent
        held = self.held[a]
        held["g"] = self.gradient(turn)
        self.made(a, "g", *(["alpha"] if self.relaxed else []))
        self.look(turn, Moment.LEARNING, "g")

        if self.readings["optimizer"] == "sgd":
            held["alpha"] = held["alpha"] - self.step_size() * held["g"]
        else:
            self.adamw(turn)
        self.made(a, "alpha", "alpha", "g")
        self.look(turn, Moment.LEARNING, "alpha")

    def chain_factor(self, a: int) -> Any:
        """From a gradient by the logits to one by α."""
        if not self.relaxed:
            return 1.0
        return 1 / (self.settings["tau"] * self.held[a]["alpha"])

    def gradient(self, turn: Turn) -> Array:
        g = fedone.estimate(self.logits(turn), turn.choice, turn.feedback)
        return np.asarray(g * self.chain_factor(turn.agent))

    def step_size(self) -> float:
        return float(self.settings["eta"])

    def adamw(self, turn: Turn) -> None:
        """Where ĝ should be 0, AdamW makes whole steps of its rounding. A logged ĝ has that."""
        a = turn.agent
        held = self.held[a]
        g = held["g"]
        logged = turn.state.get("g")
        if (
            logged is not None
            and self.value_check(turn, Moment.LEARNING, (a, "g"), logged).agrees()
        ):
            g = logged
        terms = gradient_terms(self.logits(turn), turn.choice) * self.chain_factor(a)

        moments = self.moments_of.get(a, fedone.Moments(0, 0 * g, 0 * g))
        decay = self.settings["weight_decay"]
        held["alpha"], moments = fedone.adamw(held["alpha"], g, moments, self.step_size(), decay)
        self.moments_of[a] = moments
        if logged is None:
            rounding = self.tolerance.arithmetic / 100 * np.abs(turn.feedback).max() * terms
            kept = self.held[a, "rounding"]  # the moments remember the most that it has been
            kept["g"] = np.maximum(kept.get("g", 0), rounding)
            held["leeway"] = held["leeway"] + self.settings["eta"] * adamw_error(kept["g"], moments)

    # Step 5

    def end_round(self, t: int, players: list[Turn]) -> None:
        self.active = []
        clients = list(dict.fromkeys(turn.agent for turn in players))
        if not clients:
            return
        server = self.held[SERVER]
        self.before = server["alpha"]
        server["alpha"] = self.aggregate([self.held[a]["alpha"] for a in clients])
        server["leeway"] = sum(self.held[a]["leeway"] for a in clients) / len(clients)
        self.made(SERVER, "alpha", *((a, "alpha") for a in clients), by=(FEDONE, 5))
        for a in clients:
            self.download(a)
        for turn in players:
            self.look(turn, Moment.SYNCED, "alpha")

    def aggregate(self, uploads: list[Array]) -> Array:
        return np.asarray(np.mean(uploads, axis=0))

    # Values

    def compare_loosely(self, turn: Turn, moment: Moment, key: Key, got: Array) -> None:
        """Only the run can say where the rounding took α, so go on from an α that agrees."""
        earlier = self.closest.get((turn.line, key))
        super().compare_loosely(turn, moment, key, got)
        check = self.closest[turn.line, key]
        if check is not earlier and check.agrees() and np.any(self.held[key[0]]["leeway"]):
            self.adopt(*key, check.got)

    def value_check(self, turn: Turn, moment: Moment, key: Key, got: Array) -> Check:
        if key[1] != "alpha":
            return super().value_check(turn, moment, key, got)
        expected = self.value(*key)
        as_logged = super().value_check(turn, moment, key, got)
        if as_logged.agrees():
            return as_logged

        leeway = self.held[key[0]]["leeway"]
        if self.relaxed:  # a script may log its weights before or after the floor
            errors = np.maximum(got, _FLOOR) - np.maximum(expected, _FLOOR)
        else:  # adding a constant to a row of logits leaves the law as it is
            weights = 1 / (leeway + np.full_like(got, as_logged.allowed)) ** 2
            got = got - np.average(got - expected, axis=1, weights=weights, keepdims=True)
            errors = got - expected
        gap = float(np.nan_to_num(np.abs(errors) - leeway, nan=np.inf, posinf=np.inf).max())
        allowed = 2 * max(as_logged.allowed, self.tolerance.at(np.abs(as_logged.got).max()))
        if gap <= allowed < math.inf:
            return as_logged._replace(gap=max(gap, 0.0), allowed=allowed, got=got)
        return as_logged

    def adopt(self, holder: Any, name: str, value: Array) -> None:
        super().adopt(holder, name, value)
        if name == "alpha":
            self.held[holder]["leeway"] = 0.0


def gradient_terms(logits: Array, tokens: fedone.Tokens) -> Array:
    """The size of the terms that step 3 adds up in each entry, for losses of size 1."""
    sampled = (tokens[:, :, None] == np.arange(logits.shape[1])).any(axis=0)
    return np.asarray(sampled + softmax(logits, axis=1))


def adamw_error(rounding: Array, moments: fedone.Moments) -> Array:
    """In units of η. AdamW divides by the size of ĝ, so where ĝ is 0 it magnifies its rounding."""
    return np.minimum(10, rounding / (np.sqrt(moments.v) + 1e-8))
