"""The linear comparison methods, and random search."""

import numpy as np
from fedpob.methods import Method, Setup, Team

from fedpob import _integer


class Solo:
    """The messaging half of the protocol, for an agent that works alone."""

    def wants_sync(self) -> bool:
        return False

    def upload(self) -> None:
        return None

    def download(self, t: int, message: None) -> None:
        return None


class RandomAgent(Solo):
    """Random search without replacement over a pool of n prompts, starting over when it ends."""

    def __init__(self, n: int, rng: np.random.Generator) -> None:
        self.order = rng.permutation(_integer("n", n, 1))

    def select(self, t: int) -> int:
        return int(self.order[(_integer("t", t, 1) - 1) % len(self.order)])

    def observe(self, t: int, p: int, s: float) -> None:
        return None


def _random(setup: Setup) -> Team:
    return Team([RandomAgent(len(u), setup.rng(a)) for a, u in enumerate(setup.arms)])


METHODS = {"random": Method("row", _random)}
