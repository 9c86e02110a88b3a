"""What an agent believes about θ, and how far it trusts its partners.

An agent knows neither how far its prompts differ (λ), nor how like its own θ the partners' is
(their correlation ρ). If the partners' sums put their θ at N(μ, σ²C), its own has the prior

    N(ρμ, σ² (ρ²C + (1 − ρ²) I / λ)).

Each pair (ρ, λ) is thus one ridge regression on its own calls. The belief is their average, in
which a pair counts for as much as it made those calls likely.

A starting prompt is not one more draw from the pool: it may be far better or worse than all the
rest. So it has one more feature, whose prior stays wide whatever λ is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cho_solve, cholesky
from scipy.linalg.lapack import dtrtri
from scipy.special import softmax

from fedpob import Array
from fedpob._base.cells import Bought, Statistics


class _Kind(NamedTuple):
    rho: float
    chance: float  # before any call


# Even like partners have other examples, so ρ stays below 1, and no number of calls outvotes ours.
_PARTNERS = {
    "alike": _Kind(0.95, 0.6),
    "unrelated": _Kind(0.0, 0.3),
    "opposite": _Kind(-0.95, 0.1),
}
_ALONE = {"unrelated": _Kind(0.0, 1.0)}
_START_VARIANCE = 1 / 3  # of the starting prompt's own effect, in units of σ²


class Belief(NamedTuple):
    x: Array  # the features of each prompt
    mean: Array  # of xᵀθ, for each prompt
    covariance: Array  # of θ
    kinds: dict[str, float]  # the chance of each kind of partners

    def sd(self, x: Array) -> Array:
        """The standard deviation of xᵀθ, for each row of x."""
        variance = np.sum((x @ self.covariance) * x, axis=-1)
        return np.asarray(np.sqrt(np.maximum(variance, 0)))

    def leads(self, row: int, rival: int, deviations: float) -> bool:
        """Whether one prompt is ahead of another by more than so many standard deviations."""
        lead = self.mean[row] - self.mean[rival]
        return bool(lead > deviations * self.sd(self.x[row] - self.x[rival]))


class _Prior(NamedTuple):
    mean: Array
    precision: Array  # times σ²
    log_root: float  # log √det(precision)


class _Fit(NamedTuple):
    theta: Array
    L: Array  # LLᵀ = W + the prior's precision
    variance: float  # σ²
    evidence: float  # the log of how likely the calls were, up to a constant


class Model:
    """An agent's pool, and the partners' sums of one exchange."""

    def __init__(self, phi: Array, others: Statistics, start: int | None) -> None:
        self.others = others
        self.start = start
        self.alone = not _informative(others)
        # Only the part of θ in the span of the pool matters, and a small pool has a small span.
        self.basis = np.eye(phi.shape[1])
        self.x = phi
        if len(phi) < phi.shape[1]:
            self.basis = np.linalg.qr(phi.T)[0]
            self.x = phi @ self.basis
        if start is not None:
            self.x = np.column_stack([self.x, np.arange(len(phi)) == start])
        self._priors: dict[tuple[float, float], _Prior] = {}
        self._theirs: dict[float, tuple[Array, Array]] = {}

    def belief(self, bought: Bought, lambdas: Sequence[float]) -> Belief:
        """From the agent's own calls. Before them, each of `lambdas` is equally likely."""
        own = bought.statistics(self.x)
        kinds = _ALONE if self.alone else _PARTNERS
        pairs = [(kind, lam) for kind in kinds.values() for lam in lambdas]
        fits = [_fit(own, self._prior(kind.rho, lam)) for kind, lam in pairs]
        before = np.log([kind.chance for kind, _ in pairs])
        weights = softmax(before + [fit.evidence for fit in fits])

        theta = weights @ [fit.theta for fit in fits]
        covariance = np.zeros_like(own.W)
        for weight, fit in zip(weights, fits, strict=True):
            apart = fit.theta - theta
            covariance += weight * (fit.variance * _inverse(fit.L) + np.outer(apart, apart))
        chances = weights.reshape(len(kinds), -1).sum(axis=1).tolist()
        mean = np.asarray(self.x @ theta).round(10)  # rounding error must not break a tie
        return Belief(self.x, mean, covariance, dict(zip(kinds, chances, strict=True)))

    def _prior(self, rho: float, lam: float) -> _Prior:
        if (rho, lam) not in self._priors:
            identity = np.eye(self.basis.shape[1])
            mean = np.zeros(len(identity))
            covariance = identity / lam
            if rho != 0:
                mu, C = self._partners_posterior(lam)
                mean = rho * mu
                covariance = rho**2 * C + (1 - rho**2) * identity / lam
            if self.start is not None:
                mean = np.append(mean, 0.0)
                covariance = block_diag(covariance, [_START_VARIANCE])
            L = cholesky(covariance, lower=True)
            self._priors[rho, lam] = _Prior(mean, _inverse(L), -_log_root(L))
        return self._priors[rho, lam]

    def _partners_posterior(self, lam: float) -> tuple[Array, Array]:
        """μ and C."""
        if lam not in self._theirs:
            W, b, _ = self.others
            L = cholesky(W + lam * np.eye(len(W)), lower=True)
            solved = cho_solve((L, True), self.basis)
            self._theirs[lam] = (b @ solved, self.basis.T @ solved)
        return self._theirs[lam]


def _informative(others: Statistics) -> bool:
    """Not if they hold no comparison, or if no calls could give them, as in a mismatched total."""
    if others.squares[1] <= 0:
        return False
    try:
        cholesky(others.W + 0.01 * np.eye(len(others.W)))
    except np.linalg.LinAlgError:
        return False
    return True


def _fit(own: Statistics, prior: _Prior) -> _Fit:
    """A ridge regression towards the prior's mean. The evidence is averaged over σ."""
    W, b, (squares, freedom) = own
    pull = prior.precision @ prior.mean
    L = cholesky(W + prior.precision, lower=True)
    theta = cho_solve((L, True), b + pull)
    residual = squares + prior.mean @ pull - (b + pull) @ theta
    variance = (residual + 1) / (freedom + 10)  # as if ten calls had shown 0.1
    evidence = prior.log_root - _log_root(L) - (freedom + 10) / 2 * np.log(variance)
    return _Fit(theta, L, variance, evidence)


def _inverse(L: Array) -> Array:
    """Of LLᵀ."""
    root, _ = dtrtri(L, lower=True)
    return np.asarray(root.T @ root)


def _log_root(L: Array) -> float:
    """log √det(LLᵀ)."""
    return float(np.log(L.diagonal()).sum())
