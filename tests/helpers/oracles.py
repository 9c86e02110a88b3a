"""Second opinions for the claim tests. Nothing here imports fedpob, or is shaped like it.

They keep raw data where fedpob.py keeps sums, and use least squares, explicit inverses,
MINPACK and enumeration where it uses Cholesky factors, Newton's method and sampling.
"""

from collections import defaultdict
from itertools import combinations, product

import numpy as np
from scipy.optimize import root

# ---- Linear bandits ----------------------------------------------------------------------------


def ridge(X, y, lam):
    d = X.shape[1]
    return np.linalg.lstsq(np.vstack([X, lam**0.5 * np.eye(d)]), np.r_[y, np.zeros(d)])[0]


def widths(U, X, lam):
    """The width of each row of U under the design X."""
    inverse = np.linalg.inv(X.T @ X + lam * np.eye(U.shape[1]))
    return np.sqrt(np.einsum("ij,jk,ik->i", U, inverse, U))


def gain(X, lam):
    """log det(I + XᵀX/λ)."""
    return np.log1p(np.linalg.svd(X, compute_uv=False) ** 2 / lam).sum()


def linucb(pools, score, T, lam, nu, D=-1, fresh=False, sequential=False):
    """LinUCB whose agents pool their raw data when the trigger fires. D < 0 is centralized.

    Returns the picks of each round, the rounds that pooled, and the closest call of the run.
    """
    d = pools[0].shape[1]
    shared = []
    own = [[] for _ in pools]
    since = 0
    picks = []
    syncs = []
    closest = np.inf

    def design(rows):
        table = np.reshape(rows, (-1, d + 1))
        return table[:, :d], table[:, d]

    for t in range(1, T + 1):
        picks.append([])
        news = []
        for a, U in enumerate(pools):
            X, y = design(shared + (sum(own, []) if sequential else own[a]))
            index = U @ ridge(X, y, lam) + nu * widths(U, X, lam)
            p = int(index.argmax())
            closest = min(closest, index[p] - np.delete(index, p).max(initial=-np.inf))
            picks[-1].append(p)
            own[a].append(np.r_[U[p], score(t, a, p)])
            if 0 <= D < np.inf:
                seen = np.vstack([X, U[p]]) if fresh else X
                news.append((t - since) * (gain(seen, lam) - gain(design(shared)[0], lam)))
        if news and D > 0:
            closest = min(closest, abs(max(news) - D))
        if D < 0 or max(news, default=0) > D:
            shared = shared + sum(own, [])
            own = [[] for _ in pools]
            since = t
            syncs.append(t)
    return picks, syncs, closest


# ---- Duels and Appendix D ----------------------------------------------------------------------


class Duels:
    """A client's f_i: the negative log-likelihood of its duels, each turned so that it was won."""

    def __init__(self, X, omega):
        self.Z = X * (2 * np.asarray(omega, dtype=float) - 1)[:, None]

    def upset(self, theta):
        return (1 - np.tanh(self.Z @ theta / 2)) / 2

    def __call__(self, theta):
        return np.log1p(np.exp(-self.Z @ theta)).sum()

    def gradient(self, theta):
        return -self.upset(theta) @ self.Z

    def hessian(self, theta):
        q = self.upset(theta)
        return np.einsum("k,ki,kj->ij", q * (1 - q), self.Z, self.Z)


def zero(F, jacobian, start):
    x = root(F, start, jac=jacobian, method="lm", tol=1e-15).x
    assert np.abs(F(x)).max() < 1e-11, "the oracle's own solver failed"
    return x


def mle(fs):
    """The pooled estimate; of least norm if the duels do not span the space."""
    Z = np.vstack([f.Z for f in fs])
    basis = np.linalg.svd(Z)[2][: np.linalg.matrix_rank(Z)]
    pooled = Duels(Z @ basis.T, np.ones(len(Z)))
    return zero(pooled.gradient, pooled.hessian, np.zeros(len(basis))) @ basis


def lagrangian(fs, local, theta, a, gamma):
    """Appendix D.2."""
    return sum(
        f(x) / len(fs) + a_i @ (x - theta) + gamma / 2 * (x - theta) @ (x - theta)
        for f, x, a_i in zip(fs, local, a, strict=True)
    )


def admm_global(local, a, gamma):
    """Eq. 8, solved for θ."""
    return local.mean(axis=0) + a.mean(axis=0) / gamma


def admm_local(fs, theta, a, gamma):
    """Eq. 7, solved for each θ_i."""

    def solve(f, a_i):
        return zero(
            lambda x: f.gradient(x) / len(fs) + a_i + gamma * (x - theta),
            lambda x: f.hessian(x) / len(fs) + gamma * np.eye(len(x)),
            theta,
        )

    return np.array([solve(f, a_i) for f, a_i in zip(fs, a, strict=True)])


def admm_dual(local, theta, a, gamma):
    """Eq. 9."""
    return a + gamma * (local - theta)


def differences(f, x, h=1e-5):
    """The gradient of f at an array x, by central differences."""
    steps = h * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + e) - f(x - e)) / (2 * h) for e in steps], x.shape)


# ---- FedOne ------------------------------------------------------------------------------------


def law(weights):
    """The chance of every prompt, when token i is drawn in proportion to weights[i]."""
    n, V = weights.shape
    P = weights / weights.sum(axis=1, keepdims=True)
    return {row: P[range(n), row].prod() for row in product(range(V), repeat=n)}


def adamw(alpha, gradients, eta, decay):
    """α after one AdamW step, from all the client's gradients so far and no running moments."""
    ages = np.arange(len(gradients))[::-1]
    mean = np.average(gradients, axis=0, weights=0.9**ages)
    square = np.average(np.square(gradients), axis=0, weights=0.999**ages)
    return alpha * (1 - eta * decay) - eta * mean / (square**0.5 + 1e-8)


def fedone_gradient(prompts, losses, words):
    """ĝ for the logits, as a mean over pairs of prompts: no baseline and no softmax."""
    onehots = np.array([[[w == token for w in words] for token in p.split()] for p in prompts], int)
    pairs = combinations(zip(losses, onehots, strict=True), 2)
    return np.mean([(a - b) * (x - y) / 2 for (a, x), (b, y) in pairs], axis=0)


def moves(gaps, K, q):
    """The law of the summed gap of those of K random clients whose two samples differ."""
    chances = defaultdict(float)
    subsets = list(combinations(gaps, K))
    for chosen, differ in product(subsets, product([0, 1], repeat=K)):
        k = sum(differ)
        chances[int(np.dot(chosen, differ))] += q**k * (1 - q) ** (K - k) / len(subsets)
    return chances


def first_token(gaps, K, eta, rounds):
    """The exact mean chance of token 0 after each round of FedOne with n = 1, V = 2 and I = 2.

    Client c has loss(token 1) - loss(token 0) = gaps[c]/10. The difference of the two logits then
    walks on the multiples of η/10K, and its whole distribution can be carried along.
    """
    reach = rounds * K * max(map(abs, gaps))
    p = (1 + np.tanh(np.arange(-reach, reach + 1) * eta / (20 * K))) / 2
    steps = moves(gaps, K, 2 * p * (1 - p))
    mass = np.zeros(len(p))
    means = []
    mass[reach] = 1
    for _ in range(rounds):
        mass = sum(np.roll(mass * chance, step) for step, chance in steps.items())
        means.append(mass @ p)
    return np.array(means)
