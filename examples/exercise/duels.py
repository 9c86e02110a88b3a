"""Exercise 2: write FedPOB-Pref. Replace each line marked STEP, in order; README.md has hints.

The checker names your first wrong line. Run it after each step, until it says PASS:

    fedpob verify -- python duels.py

Then try your agents on real prompts, beside random search:

    fedpob replay --method duels.py:mine random --agents 1 5 --btl-scale apohf
"""

import os
import sys
from collections.abc import Sequence

import numpy as np
from scipy.special import expit as sigmoid

from fedpob import Array, initial_theta
from fedpob.adapter import serve
from fedpob.methods import Method, Setup, Team


class Agent:
    """Algorithm 3. Row p of `arms` is u(p), and `grad_L` is the dual variable g."""

    def __init__(self, arms: Array, theta0: Array, kappa_mu: float, lam: float, delta: float):
        self.u = arms
        self.kappa_mu = kappa_mu
        self.lam = lam
        self.delta = delta
        self.n, self.d = arms.shape

        self.theta = theta0  # the global model
        self.W_sync = np.zeros((self.d, self.d))
        self.grad_L = np.zeros(self.d)
        self.X = np.zeros((0, self.d))  # a row x for each past duel
        self.omega = np.zeros(0)  # and its outcome
        self.request = False

    def select(self, t: int) -> tuple[int, int]:
        growth = self.d * np.log(1 + t * self.kappa_mu / (self.d * self.lam))
        self.beta = np.sqrt(2 * np.log(1 / self.delta) + growth)
        self.first = int(np.argmin(self.u @ self.theta))  # STEP 1: line 3
        self.ucb = np.zeros(self.n)  # STEP 2: line 4, one value for each prompt
        return self.first, int(np.argmax(self.ucb))

    def gradient(self, v: Array) -> Array:
        return v - 1  # STEP 3: the gradient at v of what line 6 minimises

    def observe(self, t: int, pair: tuple[int, int], omega: float) -> None:
        x = self.u[pair[0]] - self.u[pair[1]]
        self.theta_a = self.minimum()
        self.grad_L = np.ones(self.d)  # STEP 4: line 7
        self.W_new = np.ones((self.d, self.d))  # STEP 5: line 8
        self.X = np.vstack([self.X, x])
        self.omega = np.append(self.omega, omega)
        self.request = True

    def minimum(self) -> Array:
        """Newton's method finds where your gradient is zero. A step that overshoots is halved."""
        v = self.theta
        for _ in range(200):
            size = np.linalg.norm(self.gradient(v))
            if size < 1e-9:
                break
            p = sigmoid(self.X @ v)
            hessian = (self.X.T * p * (1 - p)) @ self.X + self.lam * np.eye(self.d)
            step = np.linalg.solve(hessian, self.gradient(v))
            for _ in range(30):
                if np.linalg.norm(self.gradient(v - step)) < size:
                    break
                step = step / 2
            v = v - step
        return v

    def wants_sync(self) -> bool:
        return self.request

    def upload(self) -> tuple[Array, Array, Array]:
        return self.theta_a, self.grad_L, self.W_new

    def download(self, t: int, message: tuple[Array, Array]) -> None:
        self.theta, self.W_sync = message
        self.request = False


class Server:
    """Algorithm 4."""

    def __init__(self, d: int, lam: float) -> None:
        self.lam = lam
        self.W_sync = np.zeros((d, d))

    def aggregate(self, uploads: Sequence[tuple[Array, Array, Array]]) -> tuple[Array, Array]:
        models, duals, W_new = zip(*uploads, strict=True)
        self.theta = np.mean(models, axis=0)  # STEP 6: line 2 of Algorithm 4
        self.W_sync = self.W_sync + sum(W_new)
        return self.theta, self.W_sync


# The rest connects your classes to the two commands. Leave it as it is.


def team(setup: Setup, lam: float = 1.0, delta: float = 0.1) -> Team:
    d = setup.arms[0].shape[1]
    theta0 = initial_theta(d, setup.rng())
    agents = [Agent(arms, theta0, len(setup.arms), lam, delta) for arms in setup.arms]
    return Team(agents, Server(d, lam))


mine = Method("pair", team, isometric=lambda settings: True, floats=lambda d: 2 * d * d + 3 * d)

if __name__ == "__main__":
    if "FEDPOB_VERIFY" not in os.environ:  # the checker sets it
        print(__doc__, file=sys.stderr)
    if not sys.stdin.isatty():
        serve({"pref-agent": Agent, "pref-server": Server})
