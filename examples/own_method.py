"""A method of your own: agents walk together towards the prompts that scored well."""

from collections.abc import Sequence

import numpy as np

from fedpob import Array
from fedpob.methods import Method, Setup, Team


class Agent:
    def __init__(self, arms: Array, rng: np.random.Generator, noise: float) -> None:
        self.arms = arms - arms.mean(axis=0)
        self.rng = rng
        self.noise = noise
        self.scores: dict[int, float] = {}  # by row
        self.direction = np.zeros(arms.shape[1])
        self.has_news = False

    def select(self, t: int) -> int:
        promise = self.arms @ self.direction + self.rng.normal(0, self.noise, len(self.arms))
        promise[list(self.scores)] = -np.inf
        return int(promise.argmax())

    def observe(self, t: int, row: int, score: float) -> None:
        self.scores[row] = score
        self.has_news = True

    def wants_sync(self) -> bool:
        return self.has_news

    def upload(self) -> Array:
        scores = np.array(list(self.scores.values()))
        return np.asarray((scores - scores.mean()) @ self.arms[list(self.scores)])

    def download(self, t: int, direction: Array) -> None:
        self.direction = direction
        self.has_news = False


class Server:
    def aggregate(self, uploads: Sequence[Array]) -> Array:
        return np.asarray(np.sum(uploads, axis=0))


def build(setup: Setup, noise: float = 0.01) -> Team:
    agents = [Agent(arms, setup.rng(a), noise) for a, arms in enumerate(setup.arms)]
    return Team(agents, Server())


WALK = Method("row", build)
