"""The follower of plain LinUCB. Each model is an `Agent` of the reference that never syncs."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

import fedpob
from fedpob import Array
from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.doubts import Key
from fedpob.conformance._engine.follower import Follower, Moment
from fedpob.conformance._engine.lines import LINUCB
from fedpob.conformance._engine.run import Turn

Model = tuple[int, int]  # an agent and an action; if the actions share a model, it is number 0

_AXES = {"V": 2, "b": 1, "V_inv": 2, "theta": 1}


class LinUCBFollower(Follower):
    MOMENTS: ClassVar[Mapping[str, tuple[Moment, ...]]] = {
        **dict.fromkeys(_AXES, (Moment.CHOOSING, Moment.LEARNING)),
        "ucb": (Moment.CHOOSING,),
    }

    def start(self, settings: Json) -> None:
        self.actions: int = settings["actions"] or 1
        self.models: dict[Model, fedpob.Agent] = {}
        no_arms = np.zeros((1, self.run.d))  # each line brings its own
        for a in self.run.agents:
            for model in self.models_of(a):
                self.models[model] = fedpob.Agent(no_arms, lam=settings["lam"], D=np.inf)
                self.made(model, "V", by=(LINUCB, 1))
                self.made(model, "b", by=(LINUCB, 1))
                self.renew(model)

    def models_of(self, a: int) -> list[Model]:
        return [(a, k) for k in range(self.actions)]

    def chosen_model(self, turn: Turn) -> Model:
        return turn.agent, turn.choice if self.actions > 1 else 0

    # Steps 2 to 4

    def choose(self, t: int, turn: Turn) -> None:
        assert turn.nu is not None
        self.look_at_models(turn, Moment.CHOOSING)
        models = self.models_of(turn.agent)
        arms = self.arms(turn.arms)
        thetas = np.array([self.value(model, "theta") for model in models])
        inverses = [self.value(model, "V_inv") for model in models]
        widths = self.widths(arms, inverses[0] if self.actions == 1 else np.array(inverses))
        bounds = np.sum(arms * thetas, axis=1) + self.bonus(turn.nu, widths)

        sources = [(model, name) for model in models for name in ("theta", "V_inv")]
        bounds = self.judged_bounds(turn, bounds, turn.choice, *sources)
        self.judge(turn, "choice", bounds, turn.choice, "ucb")

    def sources_of_row(self, turn: Turn, sources: Sequence[str | Key]) -> Sequence[str | Key]:
        return [(self.chosen_model(turn), name) for name in ("theta", "V_inv")]

    def inverse(self, model: Model) -> Array:
        return np.asarray(np.linalg.inv(self.models[model].V()))

    def theta(self, model: Model) -> Array:
        return np.asarray(self.value(model, "V_inv") @ self.models[model].b_new)

    def renew(self, model: Model) -> None:
        """V or b has changed, so step 2 must be done again."""
        self.held[model].clear()
        self.made(model, "V_inv", "V")
        self.made(model, "theta", "V_inv", "b")

    # Step 5

    def learn(self, t: int, turn: Turn) -> None:
        self.update(self.chosen_model(turn), self.arms(turn.arms)[turn.choice], turn.feedback)
        self.look_at_models(turn, Moment.LEARNING)

    def update(self, model: Model, x: Array, reward: float) -> None:
        agent = self.models[model]
        agent.u = x[None]
        agent.observe(1, 0, reward)  # the round matters only to a sync
        self.made(model, "V", "V")
        self.made(model, "b", "b")
        self.renew(model)

    # Values

    def look_at_models(self, turn: Turn, moment: Moment) -> None:
        """A line holds the chosen action's model, or all of them."""
        for name, axes in _AXES.items():
            got = turn.state.get(name)
            if got is None:
                continue
            if got.ndim == axes:
                self.compare(turn, moment, (self.chosen_model(turn), name), got)
                continue
            for model, part in zip(self.models_of(turn.agent), got, strict=True):
                self.compare(turn, moment, (model, name), part)

    def value(self, holder: Any, name: str) -> Any:
        if name == "V":
            return self.models[holder].V()
        if name == "b":
            return self.models[holder].b_new
        held = self.held[holder]
        if name not in held:
            held[name] = self.inverse(holder) if name == "V_inv" else self.theta(holder)
        return held[name]

    def adopt(self, holder: Any, name: str, value: Array) -> None:
        if name == "V":
            agent = self.models[holder]
            agent.W_new = value - agent.lam * np.eye(self.run.d)
        elif name == "b":
            self.models[holder].b_new = value
        else:
            super().adopt(holder, name, value)

    def adopted(self, holder: Any, name: str) -> None:
        if name == "V":
            self.renew(holder)
        elif name in ("b", "V_inv"):
            self.held[holder].pop("theta", None)
            self.made(holder, "theta", "V_inv", "b")
