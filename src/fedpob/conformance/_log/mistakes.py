"""Known mistakes, as followers that follow a log.

A mistake that explains a failing log is probably its cause. One that explains a passing log too
is one that the log was too small to show.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fedpob import Array, fast
from fedpob.adapter._protocol import Json
from fedpob.conformance._log.followers import (
    Check,
    DuelFollower,
    Follower,
    Moment,
    ScoreFollower,
    TokenFollower,
    logged_sync,
)
from fedpob.conformance._log.reader import Turn


class Mistake(NamedTuple):
    line: str
    what: str
    follower: type[Follower]


def _with_setting(
    base: type[Follower], name: str, wrong: Callable[[Any, int], Any]
) -> type[Follower]:
    """A follower that uses `wrong(value, N)` in place of one setting."""

    class WrongSetting(base):  # type: ignore[valid-type, misc]
        def build(self, arms: list[Array], settings: Json) -> None:
            super().build(arms, {**settings, name: wrong(settings.get(name), len(arms))})

    return WrongSetting


# ---- FedPOB ------------------------------------------------------------------------------------


class _UnitArms(ScoreFollower):
    def build(self, arms: list[Array], settings: Json) -> None:
        lengths = [np.linalg.norm(u, axis=1, keepdims=True).clip(min=1e-12) for u in arms]
        super().build([u / length for u, length in zip(arms, lengths, strict=True)], settings)


class _NoRoot(ScoreFollower):
    def bounds(self, a: int) -> Array:
        mean, bonus = self.agents[a].ucb()
        return mean + bonus**2 / (self.agents[a].nu or 1)


class _HeldBounds(ScoreFollower):
    """The base of the mistakes in which an agent chooses by bounds that are out of date."""

    def build(self, arms: list[Array], settings: Json) -> None:
        super().build(arms, settings)
        self.held: dict[int, Array] = {}

    def bounds(self, a: int) -> Array:
        if a not in self.held:
            self.held[a] = super().bounds(a)
        return self.held[a]


class _OwnPlaysIgnored(_HeldBounds):
    def sync(self, t: int, uploaders: list[int]) -> None:
        super().sync(t, uploaders)
        self.held.clear()


class _StaleAfterSync(_HeldBounds):
    def learn(self, t: int, turn: Turn) -> None:
        self.held.pop(turn.agent, None)
        super().learn(t, turn)

    def sync(self, t: int, uploaders: list[int]) -> None:
        for a in range(len(self.agents)):
            self.bounds(a)
        super().sync(t, uploaders)


class _NoTimeFactor(ScoreFollower):
    def trigger(self, t: int, a: int) -> float:
        return super().trigger(t, a) / (t - self.agents[a].t_last)


class _RawDeterminant(ScoreFollower):
    def trigger(self, t: int, a: int) -> float:
        if abs(self.d * math.log(self.agents[a].lam)) > 745:  # det λI is 0 or infinite
            return -math.inf  # as a NaN is never above D
        return super().trigger(t, a)


class _TimeFromStart(ScoreFollower):
    def trigger(self, t: int, a: int) -> float:
        return super().trigger(t, a) * t / (t - self.agents[a].t_last)


class _GainFromStart(ScoreFollower):
    last_download = 0

    def build(self, arms: list[Array], settings: Json) -> None:
        self.readings = self.readings | {"last": "initial"}
        super().build(arms, settings)

    def trigger(self, t: int, a: int) -> float:
        return super().trigger(t, a) * (t - self.last_download) / t

    def sync(self, t: int, uploaders: list[int]) -> None:
        super().sync(t, uploaders)
        self.last_download = t


class _AtLeastD(ScoreFollower):
    def asks(self, t: int, a: int) -> bool:
        return self.trigger(t, a) >= self.D


class _AllMustAsk(ScoreFollower):
    def decider(self, t: int, players: list[Turn]) -> Turn:
        return min(players, key=lambda turn: self.trigger(t, turn.agent))


class _OnlyAskersUpload(ScoreFollower):
    def sync(self, t: int, uploaders: list[int]) -> None:
        super().sync(t, [a for a in uploaders if self.asks(t, a)] or uploaders)


class _OnlyAskersSync(ScoreFollower):
    def sync(self, t: int, uploaders: list[int]) -> None:
        askers = [self.agents[a] for a in uploaders if self.asks(t, a)]
        if askers:
            message = self.server.aggregate([agent.upload() for agent in askers])
        for agent in askers:
            agent.download(t, message)


class _MidRound(ScoreFollower):
    last_sync = 0

    def learn(self, t: int, turn: Turn) -> None:
        super().learn(t, turn)
        if self.asks(t, turn.agent):
            self.sync(t, list(range(len(self.agents))))
            self.last_sync = t

    def end_round(self, t: int, players: list[Turn]) -> None:
        synced = self.last_sync == t
        check = Check(players[0], Moment.SYNCING, "synced", math.inf, 0, synced, None)
        self.checks.append(check._replace(got=logged_sync(players)))


class _MidRoundAndStale(_MidRound, _StaleAfterSync):
    pass


class _MidRoundStaleAtLeastD(_AtLeastD, _MidRoundAndStale):
    pass


class _ServerForgets(ScoreFollower):
    def sync(self, t: int, uploaders: list[int]) -> None:
        self.server = fast.Server(self.d)
        super().sync(t, uploaders)


class _ServerAverages(ScoreFollower):
    def sync(self, t: int, uploaders: list[int]) -> None:
        uploads = [self.agents[a].upload() for a in uploaders]
        W = sum(np.asarray(upload.W_new) for upload in uploads) / len(uploads)
        b = sum(upload.b_new for upload in uploads) / len(uploads)
        message = self.server.aggregate([uploads[0]._replace(W_new=W, b_new=b)])  # type: ignore[arg-type]
        for agent in self.agents:
            agent.download(t, message)


def _score(name: str, wrong: Callable[[float, int], float]) -> type[Follower]:
    return _with_setting(ScoreFollower, name, wrong)


_STALE = "V⁻¹ and θ are not recomputed after a sync"
_MID_ROUND = "a sync starts in mid-round, as soon as an agent asks"
_AT_LEAST = "the test is >= D"
_SCORE_MISTAKES = [
    Mistake("Alg. 1, line 3", "the ridge is I, whatever λ", _score("lam", lambda lam, N: 1)),
    Mistake("Alg. 1, line 3", "the ridge is NλI", _score("lam", lambda lam, N: N * lam)),
    Mistake("Alg. 1, line 3", "an agent ignores its own plays until a sync", _OwnPlaysIgnored),
    Mistake("Alg. 1, line 5", "the embeddings are rescaled to length 1", _UnitArms),
    Mistake("Alg. 1, line 5", "the bonus has no square root", _NoRoot),
    Mistake("Alg. 1, line 5", "ν is under the square root", _score("nu", lambda nu, N: nu**0.5)),
    Mistake("Alg. 1, line 5", "there is no bonus", _score("nu", lambda nu, N: 0)),
    Mistake("Alg. 1, line 8", "the factor t - t_last is missing", _NoTimeFactor),
    Mistake("Alg. 1, line 8", "the logarithm has base 2", _score("D", lambda D, N: D * np.log(2))),
    Mistake("Alg. 1, line 8", _AT_LEAST, _AtLeastD),
    Mistake("Alg. 1, line 8", "det V under- or overflows (use slogdet)", _RawDeterminant),
    Mistake("Alg. 1, line 10", _MID_ROUND, _MidRound),
    Mistake("Alg. 2, line 3", "only the agents that asked upload", _OnlyAskersUpload),
    Mistake("Alg. 1, line 10", "only the agents that asked upload and download", _OnlyAskersSync),
    Mistake("Alg. 1, line 12", _STALE, _StaleAfterSync),
    Mistake("Alg. 1, line 12", "a sync does not move t_last", _TimeFromStart),
    Mistake("Alg. 1, line 12", "a sync does not move V_last", _GainFromStart),
    Mistake("Alg. 2, line 1", "a sync waits until all agents ask", _AllMustAsk),
    Mistake("Alg. 2, line 4", "the server forgets its earlier sums", _ServerForgets),
    Mistake("Alg. 2, line 4", "the server averages the uploads", _ServerAverages),
]

# Public code has these together. They are tried only if no single mistake explains a log.
COMBINED = {
    "fedpob": [
        Mistake("Alg. 1, lines 10 and 12", f"{_MID_ROUND}; {_STALE}", _MidRoundAndStale),
        Mistake(
            "Alg. 1, lines 8, 10 and 12",
            f"{_AT_LEAST}; {_MID_ROUND}; {_STALE}",
            _MidRoundStaleAtLeastD,
        ),
    ]
}


# ---- FedPOB-Pref -------------------------------------------------------------------------------


class _FirstByLocalModel(DuelFollower):
    def means(self, a: int) -> Array:
        return self.agents[a].u @ self.agents[a].theta_a


class _ConstantBeta(DuelFollower):
    def bounds(self, t: int, a: int, first: int) -> Array:
        return super().bounds(1, a, first)


class _BetaOneRoundLate(DuelFollower):
    def bounds(self, t: int, a: int, first: int) -> Array:
        return super().bounds(t - 1, a, first)


class _OutcomeFlipped(DuelFollower):
    def learn(self, t: int, turn: Turn) -> None:
        super().learn(t, turn._replace(feedback=1 - turn.feedback))


class _PlainMean(DuelFollower):
    def aggregate(self, uploads: list[Any]) -> Any:
        return super().aggregate([m._replace(grad_L=0 * m.grad_L) for m in uploads])


class _TimesLambda(DuelFollower):
    def aggregate(self, uploads: list[Any]) -> Any:
        factor = self.server.lam**2
        return super().aggregate([m._replace(grad_L=factor * m.grad_L) for m in uploads])


class _DuelServerForgets(DuelFollower):
    def aggregate(self, uploads: list[Any]) -> Any:
        return fast.PrefServer(len(uploads[0].theta_a), lam=self.server.lam).aggregate(uploads)


def _duel(name: str, wrong: Callable[[Any, int], Any]) -> type[Follower]:
    return _with_setting(DuelFollower, name, wrong)


_DUEL_MISTAKES = [
    Mistake("Alg. 3, line 1", "θ starts at 0, not θ₀", _duel("theta0", lambda theta, N: 0 * theta)),
    Mistake("Alg. 3, line 3", "the first prompt follows the local model", _FirstByLocalModel),
    Mistake("Alg. 3, line 4", "β does not grow with t", _ConstantBeta),
    Mistake("Alg. 3, line 4", "β counts rounds from 0", _BetaOneRoundLate),
    Mistake("Alg. 3, line 4", "β has κ_μ = 1", _duel("kappa_mu", lambda kappa, N: 1)),
    Mistake("Alg. 3, line 6", "ω is 1 when the second prompt wins", _OutcomeFlipped),
    Mistake("Alg. 4, line 2", "the server leaves out the duals", _PlainMean),
    Mistake("Alg. 4, line 2", "the duals are multiplied by λ, not divided", _TimesLambda),
    Mistake("Alg. 4, line 3", "the server forgets its earlier W_sync", _DuelServerForgets),
]


# ---- FedOne ------------------------------------------------------------------------------------


class _DividesByI(TokenFollower):
    def gradient(self, turn: Turn) -> Array:
        samples = len(turn.feedback)
        return super().gradient(turn) * (samples - 1) / samples


class _Ascent(TokenFollower):
    def gradient(self, turn: Turn) -> Array:
        return -super().gradient(turn)


class _IdleClientsCount(TokenFollower):
    def aggregate(self, uploads: list[Array]) -> Array:
        idle = self.log.settings["agents"] - len(uploads)
        return np.asarray((sum(uploads) + idle * self.alpha) / (len(uploads) + idle))


class _DividesByN(TokenFollower):
    def aggregate(self, uploads: list[Array]) -> Array:
        return np.asarray(sum(uploads) / self.log.settings["agents"])


class _LastUploadWins(TokenFollower):
    def aggregate(self, uploads: list[Array]) -> Array:
        return uploads[-1]


_TOKEN_MISTAKES = [
    Mistake("FedOne, step 3", "ĝ is divided by I, not I - 1", _DividesByI),
    Mistake("FedOne, step 4", "the step goes up the gradient", _Ascent),
    Mistake("FedOne, step 5", "the mean includes the idle clients", _IdleClientsCount),
    Mistake("FedOne, step 5", "the sum of the K uploads is divided by N", _DividesByN),
    Mistake("FedOne, step 5", "the server keeps only the last of K uploads", _LastUploadWins),
]

MISTAKES = {"fedpob": _SCORE_MISTAKES, "fedpob-pref": _DUEL_MISTAKES, "fedone": _TOKEN_MISTAKES}
