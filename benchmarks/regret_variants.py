"""The plus methods with one ingredient taken out, as methods that `experiments.replay` can run."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedpob import Array, experiments, plus
from fedpob.methods import Method, Setup, Team


class UpperBound(plus.Agent):
    def _index(self, gain: Array, sd: Array, z: Array) -> Array:
        return np.asarray(gain + sd * np.exp(self.jitter * z * (self.index > 0)))


class BestOfAll(plus.Agent):
    def _index(self, gain: Array, sd: Array, z: Array) -> Array:
        return super()._index(gain - gain.max(), sd, z)


class RandomDirections(plus.Agent):
    def _project(self, moments: Array, sketch: Array) -> None:
        # Noise that drowns the sketch leaves the centre, and a basis that ignores the pools.
        noise = np.random.default_rng(self.seed).normal(0, 1e9, sketch.shape)
        noise[:, 0] = 0
        super()._project(moments, sketch + noise)
        Z = self.phi[:, plus._FIXED :].reshape(len(self.phi), 2, -1)
        gain = np.sqrt(np.array([[self.d], [plus._BUCKETS]]) / self.rank)
        self.phi[:, plus._FIXED :] = (Z * gain).reshape(len(Z), -1)


class FixedAmplitude(plus.PrefAgent):
    amplitude = 1.0

    def _rescale(self, theta: Array, R: Array) -> None:
        pass


def _register(name: str, agent: type[Any], texts: bool = True) -> None:
    def build(setup: Setup) -> Team:
        return plus._team(agent, setup if texts else replace(setup, prompts=()), rank=plus._RANK)

    duels = issubclass(agent, plus.PrefAgent)
    experiments.METHODS[name] = Method("pair" if duels else "row", build)


def register() -> None:
    _register("plus-no-texts", plus.Agent, texts=False)
    _register("plus-upper-bound", UpperBound)
    _register("plus-best-of-all", BestOfAll)
    _register("plus-random-directions", RandomDirections)
    _register("pref-plus-fixed-amplitude", FixedAmplitude)
