"""What every method has in common, so that one loop and one command line can run them all.

A method is a function from a `Setup` to a `Team`. Its other parameters are its settings: each
becomes a flag and is saved with every run. docs/own-method.md shows how to write one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

import fedpob
from fedpob import AgentLike, Array, ServerLike
from fedpob._base import streams
from fedpob._base.signatures import Setting, settings_of


@dataclass(frozen=True)
class Setup:
    """What a method may know before its first query."""

    arms: Sequence[Array]  # for each agent, the embeddings of its pool
    d: int  # the embeddings' original dimension; `arms` may be coordinates in their span
    seed: int = 0
    rounds: int = 50
    prompts: Sequence[Sequence[str]] = ()  # for each agent, the texts of its pool
    # Only for methods that write new prompts:
    write: Callable[[str], str] | None = None  # a fresh sample from the LLM on every call
    embed: Callable[[Sequence[str]], Array] | None = None
    demonstrations: Sequence[tuple[str, str]] = ()  # (input, answer)
    # Only for methods that buy single LLM calls:
    examples: Sequence[int] = ()  # for each agent, how many examples it has
    calls: int = 0  # the budget of each agent
    starts: Sequence[int | None] = ()  # for each agent, the row of the prompt in use today
    # For each agent, a number for each example, which examples with one input share.
    inputs: Sequence[Sequence[int] | None] = ()

    def rng(self, agent: int | None = None) -> np.random.Generator:
        """One agent's own random stream, or the stream that all parties share."""
        if agent is None:
            return np.random.default_rng([self.seed, streams.SHARED])
        return np.random.default_rng([self.seed, streams.AGENT, agent])


class Team(NamedTuple):
    agents: Sequence[AgentLike]
    server: ServerLike | None = None
    active: Callable[[int], Sequence[int]] | None = None  # who plays round t; default: all


@dataclass(frozen=True)
class Method:
    """`query` is a row of the pool, a pair of rows, a list of texts to be scored, or a list of
    single calls, each a (row, example).

    An agent's answer is the row that its `recommend()` returns. Without that function, it is the
    best prompt that the agent observed or, after duels, its last first prompt.
    """

    query: Literal["row", "pair", "texts", "calls"]
    build: Callable[..., Team]
    # Whether, given its settings, an isometry of the embeddings leaves the method as it is. If
    # so, and `floats` is given, it runs faster on the coordinates of the embeddings' span.
    isometric: Callable[[Mapping[str, Any]], bool] = lambda settings: False
    # Numbers in one upload plus one broadcast at dimension d, for counting bytes in the span.
    floats: Callable[[int], int] | None = None
    name: str = ""  # what run records call it; by default, the name of `build`
    # Settings that no flag changes, as `NAME@setting=value` gives them.
    fixed: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def options(self) -> dict[str, Setting]:
        """The type, help and default of each setting."""
        return settings_of(self.build)

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults, overridden by whatever in `given` applies to this method, if not fixed."""
        given = {**given, **self.fixed}
        return {name: given.get(name, option.default) for name, option in self.options().items()}


Lam = Annotated[float, "λ, the regularisation"]
Nu = Annotated[float, "ν, the weight of the exploration bonus"]
Delta = Annotated[float, "δ in β_t"]
Sigma = Annotated[float, "σ, the spread of θ₀"]
Duels = Annotated[fedpob.Duels, "Eq. 5 sums the past duels, or all with the newest"]
SelfDuels = Annotated[bool, "the second prompt may equal the first"]
Solver = Annotated[fedpob.Solver, "the solver of the local problem"]
Steps = Annotated[int, "optimiser steps per fit"]
Rate = Annotated[float, "the optimiser's learning rate"]


def score_method(agent: Callable[..., AgentLike], server: Callable[..., ServerLike]) -> Method:
    """FedPOB, from classes that take the arguments of `fedpob.Agent` and `fedpob.Server`."""

    def build(
        setup: Setup,
        *,
        lam: Lam = 1.0,
        nu: Nu = 0.3,
        threshold: Annotated[float, "D: below 0 syncs every round, inf never"] = 10.0,
        trigger: Annotated[fedpob.Trigger, "line 8 sees V before or after line 7"] = "stale",
        last: Annotated[fedpob.Last, "V_last and t_last follow each sync, or stay"] = "synced",
        repeats: Annotated[bool, "a prompt may be played again"] = True,
    ) -> Team:
        readings = {"trigger": trigger, "last": last, "repeats": repeats}
        agents = [agent(u, lam=lam, nu=nu, D=threshold, **readings) for u in setup.arms]
        return Team(agents, server(setup.arms[0].shape[1]))

    return Method("row", build, isometric=lambda settings: True, floats=lambda d: 2 * (d * d + d))


def pref_method(agent: Callable[..., AgentLike], server: Callable[..., ServerLike]) -> Method:
    """FedPOB-Pref, from classes like `fedpob.PrefAgent` and `fedpob.PrefServer`."""

    def build(
        setup: Setup,
        *,
        lam: Lam = 1.0,
        delta: Delta = 0.1,
        sigma: Sigma = 0.01,
        kappa_mu: Annotated[float | None, "κ_μ in β_t; the number of agents if unset"] = None,
        duels: Duels = "past",
        self_duels: SelfDuels = True,
        solver: Solver = "exact",
        steps: Steps = 30,
        rate: Rate = 0.001,
    ) -> Team:
        width = setup.arms[0].shape[1]
        theta0 = fedpob.initial_theta(width, setup.rng(), sigma)
        if kappa_mu is None:
            kappa_mu = len(setup.arms)
        bonus = {"kappa_mu": kappa_mu, "delta": delta, "d": setup.d, "self_duels": self_duels}
        fit = {"duels": duels, "solver": solver, "steps": steps, "rate": rate}
        agents = [agent(u, theta0, lam=lam, **bonus, **fit) for u in setup.arms]
        return Team(agents, server(width, lam=lam))

    return Method(
        "pair",
        build,
        isometric=lambda settings: settings["solver"] != "adam",  # it scales each coordinate
        floats=lambda d: 2 * d * d + 3 * d,
    )


REFERENCE = {
    "fedpob": score_method(fedpob.Agent, fedpob.Server),
    "fedpob-pref": pref_method(fedpob.PrefAgent, fedpob.PrefServer),
}
