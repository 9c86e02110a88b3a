"""MABWiser's LinUCB as a solo agent: fedpob verify -- python examples/mabwiser/linucb.py

MABWiser keeps one model per arm, and FedPOB one model for all prompts. So there is one arm here,
and each prompt's embedding is a context. With --no-state, only the choices are reported.
"""

import sys

import numpy as np
from mabwiser.mab import MAB, LearningPolicy

from fedpob import Array
from fedpob.adapter import serve


class LinUCB:
    def __init__(self, arms: Array, lam: float, nu: float) -> None:
        self.u = arms
        self.bandit = MAB([0], LearningPolicy.LinUCB(alpha=nu, l2_lambda=lam))
        self.bandit.fit(np.empty(0), np.empty(0), arms[:0])  # it cannot predict before a fit

    def ucb(self) -> Array:
        return np.array([row[0] for row in self.bandit.predict_expectations(self.u)])

    def select(self, t: int) -> int:
        return int(np.argmax(self.ucb()))

    def observe(self, t: int, p: int, s: float) -> None:
        self.bandit.partial_fit([0], [s], self.u[[p]])


if __name__ == "__main__":
    serve({"fedpob-solo": LinUCB}, state="--no-state" not in sys.argv)
