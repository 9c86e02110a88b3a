"""Simulated duels: the Bradley-Terry-Luce (BTL) model on two scores."""

import numpy as np
from scipy.special import expit

from fedpob._base import streams


class Coins:
    """One agent's luck in duels. It does not depend on the method, so that runs can be paired."""

    def __init__(self, seed: int, agent: int, *table: int) -> None:
        self._rng = np.random.default_rng([seed, streams.COINS, agent, *table])

    def toss(self) -> float:
        """The next number, uniform from 0 to 1."""
        return self._rng.random()

    def duel(self, scale: float, first: float, second: float) -> int:
        """1 if the prompt with the first score wins under the BTL model, else 0. It tosses once."""
        return int(self.toss() < expit(scale * (first - second)))
