"""The catalogue of known mistakes. Each is a follower that gets one step wrong.

A mistake that explains a failing run may be its cause. One that explains a passing run too is one
that the run was too small to show.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import fedpob
from fedpob import Array
from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.duels import DuelFollower
from fedpob.conformance._engine.follower import SERVER, Check, Follower, Moment
from fedpob.conformance._engine.lines import FEDONE, LINUCB, Line
from fedpob.conformance._engine.linucb import LinUCBFollower, Model
from fedpob.conformance._engine.run import Run, Turn
from fedpob.conformance._engine.scores import ScoreFollower, logged_sync
from fedpob.conformance._engine.tokens import TokenFollower

FOLLOWERS: dict[str, type[Follower]] = {
    "linucb": LinUCBFollower,
    "fedpob": ScoreFollower,
    "fedpob-pref": DuelFollower,
    "fedone": TokenFollower,
}


class Mistake(NamedTuple):
    line: Line
    what: str
    follower: type[Follower]
    gross: bool = False  # whether even a statistical test can tell it from other mistakes


def follower_with(mistakes: Sequence[Mistake], algorithm: str) -> type[Follower]:
    return type("Mistaken", (*(each.follower for each in mistakes), FOLLOWERS[algorithm]), {})


def _setting(name: str, wrong: Callable[[Any, int], Any]) -> type[Follower]:
    """A follower that uses `wrong(value, N)` in place of one setting."""

    class WrongSetting(Follower):
        def start(self, settings: Json) -> None:
            super().start(settings | {name: wrong(settings[name], settings["agents"])})

    return WrongSetting


def _feedback(wrong: Callable[[Any], Any]) -> type[Follower]:
    class WrongFeedback(Follower):
        def learn(self, t: int, turn: Turn) -> None:
            super().learn(t, turn._replace(feedback=wrong(turn.feedback)))

    return WrongFeedback


# ---- The upper bound, in LinUCB and FedPOB alike -----------------------------------------------


def _bonus(wrong: Callable[[float, Array], Array]) -> type[Follower]:
    class WrongBonus(Follower):
        def bonus(self, nu: float, widths: Array) -> Array:
            return super().bonus(1, wrong(nu, widths))

    return WrongBonus


class _UnitArms(Follower):
    def arms(self, arms: Array) -> Array:
        lengths: Array = np.linalg.norm(arms, axis=1, keepdims=True)
        return np.asarray(arms / lengths.clip(min=1e-12))


def _of_the_bound(ridge: Line, bound: Line) -> list[Mistake]:
    return [
        Mistake(ridge, "the ridge is I, whatever λ", _setting("lam", lambda lam, N: 1)),
        Mistake(bound, "the embeddings are rescaled to length 1", _UnitArms),
        Mistake(bound, "the bonus has no square root", _bonus(lambda nu, w: nu * w**2)),
        Mistake(bound, "ν is under the square root", _bonus(lambda nu, w: nu**0.5 * w)),
        Mistake(bound, "there is no bonus", _bonus(lambda nu, w: 0 * w)),
        Mistake(bound, "the bonus is subtracted", _bonus(lambda nu, w: -nu * w)),
    ]


# ---- LinUCB ------------------------------------------------------------------------------------


class _InverseStartsAsV(LinUCBFollower):
    def inverse(self, model: Model) -> Array:
        if self.models[model].played.any():
            return super().inverse(model)
        return self.models[model].V()


class _InverseOfRidgeIsV(LinUCBFollower):
    """Sherman-Morrison from λI keeps the inverse of I/λ + Σxxᵀ."""

    def inverse(self, model: Model) -> Array:
        agent = self.models[model]
        return np.asarray(np.linalg.inv(np.eye(self.run.d) / agent.lam + agent.W_new))


class _BonusWithV(LinUCBFollower):
    def widths(self, arms: Array, inverse: Array) -> Array:
        return super().widths(arms, np.asarray(np.linalg.inv(inverse)))


class _WrongSums(LinUCBFollower):
    """The base of the mistakes in step 5."""

    def sums(self, W: Array, b: Array, x: Array, reward: float) -> tuple[Array, Array]:
        raise NotImplementedError

    def update(self, model: Model, x: Array, reward: float) -> None:
        agent = self.models[model]
        W, b = self.sums(agent.W_new, agent.b_new, x, reward)
        super().update(model, x, reward)
        agent.W_new = W
        agent.b_new = b


def _sums(wrong: Callable[[Array, Array, Array, float], tuple[Array, Array]]) -> type[Follower]:
    return type("WrongSums", (_WrongSums,), {"sums": staticmethod(wrong)})


class _SkipsZeros(LinUCBFollower):
    def update(self, model: Model, x: Array, reward: float) -> None:
        if reward != 0:
            super().update(model, x, reward)


class _OneMatrixForAll(LinUCBFollower):
    def update(self, model: Model, x: Array, reward: float) -> None:
        for other in self.models_of(model[0]):
            super().update(other, x, reward if other == model else 0.0)


_PREDICTIVE = "the bonus is ν√(1 + xᵀV⁻¹x), the spread of a new reward and not of its mean"
_SCALAR = "V gains the number xᵀx in every entry, not the matrix xxᵀ"
_ONE_MATRIX = "every action's V is updated, as when they share one array"
_LINUCB_MISTAKES = [
    *_of_the_bound(ridge=(LINUCB, 1), bound=(LINUCB, 3)),
    Mistake((LINUCB, 1), "V⁻¹ is λI, not I/λ, until the first update", _InverseStartsAsV),
    Mistake(
        (LINUCB, 1), "V⁻¹ starts as λI, not I/λ, and is updated from there", _InverseOfRidgeIsV
    ),
    Mistake((LINUCB, 3), _PREDICTIVE, _bonus(lambda nu, w: nu * np.sqrt(1 + w**2))),
    Mistake((LINUCB, 3), "the bonus uses V, not V⁻¹", _BonusWithV),
    Mistake((LINUCB, 5), _SCALAR, _sums(lambda W, b, x, r: (W + x @ x, b + r * x))),
    Mistake((LINUCB, 5), "V is never updated", _sums(lambda W, b, x, r: (W, b + r * x))),
    Mistake((LINUCB, 5), "b is overwritten", _sums(lambda W, b, x, r: (W + np.outer(x, x), r * x))),
    Mistake((LINUCB, 5), "a reward of 0 is not learned from", _SkipsZeros),
    Mistake((LINUCB, 5), _ONE_MATRIX, _OneMatrixForAll),
]


# ---- FedPOB ------------------------------------------------------------------------------------


class _OldModel(ScoreFollower):
    """The base of the mistakes in which an agent chooses by a V⁻¹ and θ that are out of date."""

    OLD: tuple[str, ...] = ("V", "theta")  # the values that the agent would log as old

    def start(self, settings: Json) -> None:
        self.old: dict[int, Json] = {}
        super().start(settings)

    def keep(self, a: int) -> None:
        if a not in self.old:
            self.old[a] = {name: self.value(a, name) for name in ("V", "theta")}

    def terms(self, a: int) -> tuple[Array, Array]:
        if a not in self.old:
            return super().terms(a)
        u = self.agents[a].u
        return u @ self.old[a]["theta"], fedpob.inverse_norm(u, self.old[a]["V"])

    def value(self, holder: Any, name: str) -> Any:
        if holder in self.old and name in self.OLD:
            return self.old[holder][name]
        return super().value(holder, name)


class _OwnPlaysIgnored(_OldModel):
    def update(self, a: int, row: int, score: float) -> None:
        self.keep(a)
        super().update(a, row, score)

    def sync(self, t: int, uploaders: list[int]) -> None:
        super().sync(t, uploaders)
        self.old.clear()


class _StaleModel(_OldModel):
    def update(self, a: int, row: int, score: float) -> None:
        self.old.pop(a, None)
        super().update(a, row, score)

    def sync(self, t: int, uploaders: list[int]) -> None:
        for a in self.agents:
            self.keep(a)
        super().sync(t, uploaders)


class _StaleInverse(_StaleModel):
    OLD = ("theta",)


def _elapsed(wrong: Callable[[int, float], float]) -> type[Follower]:
    """A follower that uses `wrong(t, t - t_last)` as the factor in line 8."""

    class WrongFactor(ScoreFollower):
        def trigger(self, t: int, a: int, gain: float) -> float:
            return super().trigger(t, a, gain) / self.elapsed(t, a) * wrong(t, self.elapsed(t, a))

    return WrongFactor


class _RawDeterminant(ScoreFollower):
    def trigger(self, t: int, a: int, gain: float) -> float:
        if abs(self.run.d * math.log(self.lam)) > 745:  # det λI is 0 or infinite
            return -math.inf  # as a NaN is never above D
        return super().trigger(t, a, gain)


class _AtLeastD(ScoreFollower):
    def asks(self, a: int) -> bool:
        return self.triggers[a] >= self.D


class _TimeFromStart(ScoreFollower):
    def download(self, t: int, a: int, message: fedpob.Broadcast) -> None:
        super().download(0, a, message)


class _GainFromStart(ScoreFollower):
    def download(self, t: int, a: int, message: fedpob.Broadcast) -> None:
        super().download(t, a, message)
        self.held[a]["V_last"] = self.ridge()


class _AllMustAsk(ScoreFollower):
    def decider(self) -> int:
        return min(self.triggers, key=self.triggers.__getitem__)


class _LastAgentDecides(ScoreFollower):
    def decider(self) -> int:
        return max(self.triggers)


class _OnlyAskersUpload(ScoreFollower):
    def sync(self, t: int, uploaders: list[int]) -> None:
        super().sync(t, [a for a in self.triggers if self.asks(a)] or uploaders)


class _OnlyAskersSync(ScoreFollower):
    def sync(self, t: int, uploaders: list[int]) -> None:
        super().sync(t, [a for a in self.triggers if self.asks(a)] or uploaders)

    def download(self, t: int, a: int, message: fedpob.Broadcast) -> None:
        if a in self.triggers and self.asks(a):
            super().download(t, a, message)


class _MidRound(ScoreFollower):
    last_sync = -1

    def learn(self, t: int, turn: Turn) -> None:
        super().learn(t, turn)
        if self.asks(turn.agent):
            self.sync(t, list(self.agents))
            self.last_sync = t
            self.look(turn, Moment.SYNCED, *self.synced_values())

    def end_round(self, t: int, players: list[Turn]) -> None:
        if self.triggers:
            distance = abs(max(self.triggers.values()) - self.D)
            answers = self.last_sync == t, logged_sync(self.turns)
            self.checks.append(
                Check(self.turns[0], Moment.SYNCING, "synced", distance, -1, *answers)
            )
        self.triggers = {}
        for turn in players:
            self.look(turn, Moment.SYNCED, *self.synced_values())

    def synced_values(self) -> list[str]:
        return [name for name, moments in self.MOMENTS.items() if Moment.SYNCED in moments]


class _JoinsEmpty(ScoreFollower):
    def download(self, t: int, a: int, message: fedpob.Broadcast) -> None:
        if self.played[a]:
            super().download(t, a, message)


class _UploadIsCleared(ScoreFollower):
    def upload(self, a: int) -> fedpob.Upload:
        W_new, b_new = super().upload(a)
        return fedpob.Upload(0 * np.asarray(W_new), 0 * b_new)


class _ServerForgets(ScoreFollower):
    def aggregate(self, uploads: list[fedpob.Upload]) -> fedpob.Broadcast:
        self.server = self.classes.Server(self.run.d)
        return super().aggregate(uploads)


class _ServerAverages(ScoreFollower):
    def aggregate(self, uploads: list[fedpob.Upload]) -> fedpob.Broadcast:
        W = np.mean([np.asarray(upload.W_new) for upload in uploads], axis=0)
        b = np.mean([upload.b_new for upload in uploads], axis=0)
        return super().aggregate([fedpob.Upload(W, b)])


_STALE_TEXT = "V⁻¹ and θ are not recomputed after a sync"
_STALE = Mistake((1, 12), _STALE_TEXT, _StaleInverse)
_AT_LEAST = Mistake((1, 8), "the test is >= D", _AtLeastD)
_MID_ROUND = Mistake((1, 10), "a sync starts in mid-round, as soon as an agent asks", _MidRound)
_JOINS_EMPTY = Mistake((1, 12), "an agent misses the syncs before its first play", _JoinsEmpty)
_BASE_2 = "the logarithm has base 2, or D is about 30% too low"
_SCORE_MISTAKES = [
    *_of_the_bound(ridge=(1, 3), bound=(1, 5)),
    Mistake((1, 3), "the ridge is NλI", _setting("lam", lambda lam, N: N * lam)),
    Mistake((1, 3), "an agent ignores its own plays until a sync", _OwnPlaysIgnored),
    Mistake((1, 8), "the factor t - t_last is missing", _elapsed(lambda t, since: 1)),
    Mistake((1, 8), "the factor t - t_last is 1 too large", _elapsed(lambda t, since: since + 1)),
    Mistake((1, 8), _BASE_2, _elapsed(lambda t, since: since / math.log(2))),
    _AT_LEAST,
    Mistake((1, 8), "det V under- or overflows (use slogdet)", _RawDeterminant),
    _MID_ROUND,
    Mistake((1, 10), "only the agents that asked upload and download", _OnlyAskersSync),
    Mistake((1, 11), "the uploads are zero, as when they are cleared in place", _UploadIsCleared),
    _STALE,
    Mistake((1, 12), _STALE_TEXT, _StaleModel),
    Mistake((1, 12), "a sync does not move t_last", _TimeFromStart),
    Mistake((1, 12), "a sync does not move V_last", _GainFromStart),
    Mistake((2, 1), "a sync waits until all agents ask", _AllMustAsk),
    Mistake((2, 1), "only the last agent's request counts", _LastAgentDecides),
    Mistake((2, 3), "only the agents that asked upload", _OnlyAskersUpload),
    Mistake((2, 4), "the server forgets its earlier sums", _ServerForgets),
    Mistake((2, 4), "the server averages the uploads", _ServerAverages),
]

# The public code of DisLinUCB differs in too many ways at once to be found one way at a time.
DISLINUCB = (_AT_LEAST, _MID_ROUND, _STALE, _JOINS_EMPTY)
DISLINUCB_READINGS = {"trigger": "fresh", "last": "synced", "clock": "plays", "absent": "uploads"}


# ---- FedPOB-Pref -------------------------------------------------------------------------------


class _FirstByLocalModel(DuelFollower):
    def leading_model(self, a: int) -> Array:
        return np.asarray(self.held[a]["theta_a"])


def _beta_of(wrong: Callable[[int], int]) -> type[Follower]:
    class WrongRound(DuelFollower):
        def beta(self, t: int) -> float:
            return super().beta(wrong(t))

    return WrongRound


def _duals_times(factor: Callable[[float], float]) -> type[Follower]:
    class WrongWeight(DuelFollower):
        def global_model(self, models: Array, duals: Array) -> Array:
            return super().global_model(models, factor(self.lam) * duals)

    return WrongWeight


class _DuelServerForgets(DuelFollower):
    def total(self, W_sync: Any, uploads: list[Any]) -> Any:
        return super().total(uploads[0], uploads[1:])


_DUEL_MISTAKES = [
    Mistake((3, 1), "θ starts at 0, not θ₀", _setting("theta0", lambda theta, N: 0 * theta)),
    Mistake((3, 3), "the first prompt follows the local model", _FirstByLocalModel),
    Mistake((3, 4), "β does not grow with t", _beta_of(lambda t: 1)),
    Mistake((3, 4), "β counts rounds from 0", _beta_of(lambda t: t - 1)),
    Mistake((3, 4), "β has κ_μ = 1", _setting("kappa_mu", lambda kappa, N: 1)),
    Mistake((3, 6), "ω is 1 when the second prompt wins", _feedback(lambda omega: 1 - omega)),
    Mistake((4, 2), "the server leaves out the duals", _duals_times(lambda lam: 0)),
    Mistake((4, 2), "the duals are multiplied by λ, not divided", _duals_times(lambda lam: lam**2)),
    Mistake((4, 3), "the server forgets its earlier W_sync", _DuelServerForgets),
]


# ---- FedOne ------------------------------------------------------------------------------------


class _DividesByI(TokenFollower):
    def gradient(self, turn: Turn) -> Array:
        samples = len(turn.feedback)
        return super().gradient(turn) * (samples - 1) / samples


class _Ascent(TokenFollower):
    def step_size(self) -> float:
        return -super().step_size()


def _server(wrong: Callable[[list[Array], Array, int], Any]) -> type[Follower]:
    """A follower whose new α is `wrong(uploads, α, N)`."""

    class WrongMean(TokenFollower):
        def aggregate(self, uploads: list[Array]) -> Array:
            return np.asarray(wrong(uploads, self.held[SERVER]["alpha"], self.settings["agents"]))

    return WrongMean


def _with_idle(uploads: list[Array], alpha: Array, N: int) -> Array:
    return np.asarray((sum(uploads) + (N - len(uploads)) * alpha) / N)


_OVER_N = "the sum of the K uploads is divided by N"
_LAST_WINS = "the server keeps only the last of K uploads"
_TOKEN_MISTAKES = [
    Mistake((FEDONE, 3), "ĝ is divided by I, not I - 1", _DividesByI),
    Mistake((FEDONE, 4), "the step goes up the gradient", _Ascent, gross=True),
    Mistake((FEDONE, 5), "the mean includes the idle clients", _server(_with_idle)),
    Mistake((FEDONE, 5), _OVER_N, _server(lambda uploads, alpha, N: sum(uploads) / N)),
    Mistake((FEDONE, 5), _LAST_WINS, _server(lambda uploads, alpha, N: uploads[-1])),
]

_MISTAKES = {
    "linucb": _LINUCB_MISTAKES,
    "fedpob": _SCORE_MISTAKES,
    "fedpob-pref": _DUEL_MISTAKES,
    "fedone": _TOKEN_MISTAKES,
}


def catalogue(run: Run) -> list[Mistake]:
    """The mistakes that code with this run's settings could make."""
    mistakes = _MISTAKES[run.algorithm]
    if run.algorithm == "linucb" and not run.settings["actions"]:
        return [each for each in mistakes if each.follower is not _OneMatrixForAll]
    if run.algorithm == "fedpob" and run.settings["D"] == math.inf:
        return [each for each in mistakes if each.line <= (1, 7) and "sync" not in each.what]
    return mistakes
