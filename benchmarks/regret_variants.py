"""The plus methods with one thing changed, as methods that `experiments.replay` can run."""

from typing import Any

import numpy as np

from fedpob import Array, plus
from fedpob.methods import Method, Setup, Team


class UpperBound(plus.Agent):
    def _index(self, gain: Array, sd: Array, z: Array) -> Array:
        if self.index > 0:
            sd = sd * np.exp(self.jitter * z)
        return np.asarray(gain + sd)


class BestOfAll(plus.Agent):
    def _index(self, gain: Array, sd: Array, z: Array) -> Array:
        return super()._index(gain - gain.max(), sd, z)


class RandomDirections(plus.Agent):
    def _project(self, moments: Array, sketch: Array) -> None:
        # Noise that drowns the sketch leaves the centre, and a basis that ignores the pools.
        noise = np.random.default_rng(self.seed).normal(0, 1e9, sketch.shape)
        noise[:, 0] = 0
        super()._project(moments, sketch + noise)

        # A random direction keeps less of a view's variance, so scale each view back up.
        widths = [self.d, len(sketch) - self.d]
        gains = np.sqrt(np.repeat(widths, self.rank) / self.rank)
        self.phi[:, -len(gains) :] *= gains


class FixedAmplitude(plus.PrefAgent):
    amplitude = 1.0

    def _rescale(self, theta: Array, R: Array) -> None:
        pass


class Offset(plus.Agent):
    """Every second agent sees all scores 0.2 higher, and the others 0.2 lower."""

    def observe(self, t: int, p: int, s: float) -> None:
        offset = 0.2 if self.index % 2 else -0.2
        super().observe(t, p, s + offset)


def variant(agent: type[Any], with_texts: bool = True) -> Method:
    def build(setup: Setup) -> Team:
        agents = []
        for a, arms in enumerate(setup.arms):
            texts = setup.prompts[a] if with_texts else None
            agents.append(agent(arms, texts, seed=setup.seed, index=a))
        return Team(agents, plus.Server(setup.d))

    return Method("pair" if issubclass(agent, plus.PrefAgent) else "row", build)


VARIANTS = {
    "plus-no-texts": variant(plus.Agent, with_texts=False),
    "plus-upper-bound": variant(UpperBound),
    "plus-best-of-all": variant(BestOfAll),
    "plus-random-directions": variant(RandomDirections),
    "plus-offsets": variant(Offset),
    "pref-plus-fixed-amplitude": variant(FixedAmplitude),
}
