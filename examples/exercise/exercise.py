"""Exercise 1: write FedPOB. Replace each line marked STEP, in order; README.md has hints.

The checker names your first wrong line. Run it after each step, until it says PASS:

    fedpob verify -- python exercise.py

Then try your agents on real prompts, beside random search:

    fedpob replay --method exercise.py:mine random --agents 1 5
"""

import os
import sys
from collections.abc import Sequence

import numpy as np

from fedpob import Array, argmax
from fedpob.adapter import serve
from fedpob.methods import Method, Setup, Team


class Agent:
    """Algorithm 1. Row p of `arms` is u(p), the embedding of prompt p."""

    def __init__(self, arms: Array, lam: float, nu: float, D: float) -> None:
        self.u = arms
        self.lam = lam
        self.nu = nu
        self.D = D
        self.n, self.d = arms.shape

        self.W_sync = np.zeros((self.d, self.d))
        self.b_sync = np.zeros(self.d)
        self.W_new = np.zeros((self.d, self.d))
        self.b_new = np.zeros(self.d)
        self.V_last = lam * np.eye(self.d)
        self.t_last = 0

    def select(self, t: int) -> int:
        self.V = np.zeros((self.d, self.d))  # STEP 1: line 3
        self.theta = np.ones(self.d)  # STEP 2: line 4
        self.ucb = np.zeros(self.n)  # STEP 3: line 5, one value for each prompt
        return argmax(self.ucb)  # unlike np.argmax, it does not let rounding break ties

    def observe(self, t: int, p: int, s: float) -> None:
        self.W_new, self.b_new = self.W_new, self.b_new  # STEP 4: line 7
        self.trigger_value = -1.0  # STEP 5: the left side of line 8, with line 3's V

    def wants_sync(self) -> bool:
        return self.trigger_value > self.D

    def upload(self) -> tuple[Array, Array]:
        message = self.W_new, self.b_new
        self.W_new = np.zeros((self.d, self.d))
        self.b_new = np.zeros(self.d)
        return message

    def download(self, t: int, message: tuple[Array, Array]) -> None:
        self.W_sync, self.b_sync = message
        self.V_last = self.lam * np.eye(self.d) + self.W_sync
        self.t_last = t
        self.trigger_value = -np.inf  # the request has been met


class Server:
    """Algorithm 2."""

    def __init__(self, d: int) -> None:
        self.W_sync = np.zeros((d, d))
        self.b_sync = np.zeros(d)

    def aggregate(self, uploads: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
        self.W_sync, self.b_sync = self.W_sync, self.b_sync  # STEP 6: line 4 of Algorithm 2
        return self.W_sync, self.b_sync


# The rest connects your classes to the two commands. Leave it as it is.


def team(setup: Setup, lam: float = 1.0, nu: float = 0.3, threshold: float = 10.0) -> Team:
    agents = [Agent(arms, lam, nu, threshold) for arms in setup.arms]
    return Team(agents, Server(agents[0].d))


mine = Method("row", team, isometric=lambda settings: True, floats=lambda d: 2 * (d * d + d))

if __name__ == "__main__":
    if "FEDPOB_VERIFY" not in os.environ:  # the checker sets it
        print(__doc__, file=sys.stderr)
    if not sys.stdin.isatty():
        serve({"fedpob-agent": Agent, "fedpob-server": Server})
