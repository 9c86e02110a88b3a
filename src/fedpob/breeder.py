"""PromptBreeder (arXiv 2309.16797): an LLM evolves prompts, and the prompts that mutate them.

Round 1 scores a whole population. Each later round is a generation: random pairs meet, and a
mutated copy of each winner replaces the loser. docs/baselines.md says what is adapted.
"""

import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from fedpob._base.checks import check_array, check_integer, check_positive
from fedpob.baselines import Solo
from fedpob.methods import Method, Setup, Team

_MUTATORS = (
    "Rewrite this instruction so that it is easier to follow correctly.",
    "Ask for the same thing as this instruction does, in quite different words.",
)
_STYLES = (
    "Break the task into small steps.",
    "Think about what a correct answer looks like.",
    "Explain the task as you would to a beginner.",
    "Look for the mistake that is easiest to make.",
    "Keep only what matters most.",
)
_OPERATORS = (
    "zero-order",
    "first-order",
    "distribution",
    "ranked distribution",
    "lineage",
    "zero-order hyper",
    "first-order hyper",
    "lamarckian",
)


class _Unit(NamedTuple):
    prompt: str  # P
    mutator: str  # M, the mutation prompt
    elites: tuple[str, ...] = ()  # its ancestors that once led the population, oldest first
    fitness: float = 0.0


def _numbered(prompts: Sequence[str]) -> str:
    """A list that ends where its next item should start."""
    return "\n".join(f"{i}. {prompt}" for i, prompt in enumerate([*prompts, ""], 1)).rstrip()


def _first_item(reply: str) -> str:
    """The first item of a reply, without a lead-in, a list mark or enclosing quotes."""
    lines = [line.strip() for line in reply.splitlines() if line.strip()]
    if not lines:
        return ""
    items = [line for line in lines if not line.endswith(":")] or lines
    item = re.sub(r"^(\d+[.)]|[-*•]|INSTRUCTION( MUTANT)?:)(\s+|$)", "", items[0])
    return re.sub(r'^"([^"]*)"$', r"\1", item).strip()


class _Breeder(Solo):
    """The first prompt of the agent's pool is the problem description D."""

    def __init__(self, setup: Setup, a: int, population: int, crossover: float) -> None:
        if setup.write is None or not setup.prompts:
            raise ValueError("promptbreeder needs an LLM to write with, and a prompt to start from")
        self.size = check_integer("population", population, 2)
        self.crossover = check_positive("crossover", crossover, or_zero=True)
        if self.crossover > 1:
            raise ValueError(f"crossover must be a probability, not {crossover}")

        self.write = setup.write
        self.embed = setup.embed
        self.demonstrations = setup.demonstrations
        self.description = setup.prompts[a][0]
        self.key = int(setup.rng(a).integers(2**63))
        self.units: dict[int, _Unit] = {}  # by place in the population
        self.children: dict[int, _Unit] = {}  # kept, so that `select` pays for them only once

    def select(self, t: int) -> list[str]:
        rng = np.random.default_rng([self.key, check_integer("t", t, 1)])
        if not self.children:
            self.children = self.generation(rng) if self.units else self.founders()
        return [child.prompt for child in self.children.values()]

    def observe(self, t: int, prompts: Sequence[str], scores: Sequence[float]) -> None:
        if list(prompts) != self.select(t):
            raise ValueError(f"the prompts must be those that select({t}) returns, in order")
        fitness = check_array("the scores", scores, len(prompts)).tolist()

        for (place, child), score in zip(self.children.items(), fitness, strict=True):
            self.units[place] = child._replace(fitness=score)
        self.children = {}

        place = max(self.units, key=lambda place: self.units[place].fitness)
        leader = self.units[place]
        if leader.prompt not in leader.elites:
            self.units[place] = leader._replace(elites=(*leader.elites, leader.prompt))

    def founders(self) -> dict[int, _Unit]:
        """The description, rewritten under each mutation prompt and thinking style in turn."""
        units = {}
        for place in range(self.size):
            mutator = _MUTATORS[place % len(_MUTATORS)]
            style = _STYLES[place // len(_MUTATORS) % len(_STYLES)]
            units[place] = _Unit(self.rewrite(f"{mutator} {style}", self.description), mutator)
        return units

    def generation(self, rng: np.random.Generator) -> dict[int, _Unit]:
        """Each pair's child, by the place of the loser. In an odd population one sits out."""
        order = rng.permutation(self.size).tolist()
        children = {}
        for pair in zip(order[::2], order[1::2], strict=False):
            loser, winner = sorted(pair, key=lambda place: self.units[place].fitness)
            child = self.mutate(self.units[winner], str(rng.choice(_OPERATORS)), rng)
            if rng.random() < self.crossover:
                child = child._replace(prompt=self.donor(winner, rng).prompt)
            children[loser] = child
        return children

    def donor(self, winner: int, rng: np.random.Generator) -> _Unit:
        """Another unit, drawn in proportion to its fitness, or evenly if none is fit."""
        others = [self.units[place] for place in range(self.size) if place != winner]
        weights = np.maximum([unit.fitness for unit in others], 0)
        chances = weights / weights.sum() if weights.any() else None
        return others[rng.choice(len(others), p=chances)]

    def mutate(self, unit: _Unit, operator: str, rng: np.random.Generator) -> _Unit:
        """Apply one operator. Without material or without a reply, it is first-order."""
        mutator = unit.mutator
        if operator == "zero-order hyper":
            mutator = self.ask(f"{self.description} {rng.choice(_STYLES)}") or mutator
        elif operator == "first-order hyper":
            mutator = self.ask(f"Make this request shorter and better: {mutator}") or mutator

        request = self.request(unit, operator, rng)
        prompt = self.ask(request) if request else ""
        if not prompt:
            prompt = self.rewrite(mutator, unit.prompt)
        return _Unit(prompt, mutator, unit.elites)

    def request(self, unit: _Unit, operator: str, rng: np.random.Generator) -> str | None:
        """What to ask for a new prompt, for the operators that do not rewrite the unit's own."""
        units = list(self.units.values())
        if operator == "zero-order":
            return f"{self.description}\nHints for doing this well:\n{_numbered([])}"
        if operator == "distribution":
            listed = self.diverse([units[i] for i in rng.permutation(len(units))])
            return f"Continue this list of instructions.\n{_numbered(listed)}"
        if operator == "ranked distribution":  # the claim is false on purpose, for variety
            listed = self.diverse(sorted(units, key=lambda unit: unit.fitness))
            return f"{unit.mutator}\nInstructions, from best to worst:\n{_numbered(listed)}"
        if operator == "lineage" and unit.elites:
            return f"Instructions, each better than the last:\n{_numbered(unit.elites)}"
        if operator == "lamarckian" and self.demonstrations:
            order = rng.permutation(len(self.demonstrations))
            shown = [self.demonstrations[i] for i in order[:5]]
            cases = "".join(f"Input: {x}\nOutput: {y}\n\n" for x, y in shown)
            return f"These replies follow one instruction.\n\n{cases}The instruction was:"
        return None

    def diverse(self, units: Sequence[_Unit]) -> list[str]:
        """The units' prompts in order, without those at a cosine above 0.95 to one before."""
        prompts = list(dict.fromkeys(unit.prompt for unit in units))
        if self.embed is None:
            return prompts
        U = self.embed(prompts)
        kept: list[int] = []
        for i, u in enumerate(U):
            if (U[kept] @ u <= 0.95).all():
                kept.append(i)
        return [prompts[i] for i in kept]

    def rewrite(self, mutator: str, prompt: str) -> str:
        return self.ask(f"{mutator} INSTRUCTION: {prompt} INSTRUCTION MUTANT:") or prompt

    def ask(self, request: str) -> str:
        return _first_item(self.write(request))


def _promptbreeder(
    setup: Setup,
    *,
    population: Annotated[int, "units; round 1 scores them all, each later round half"] = 10,
    crossover: Annotated[float, "the chance that a child takes another unit's prompt"] = 0.1,
) -> Team:
    return Team([_Breeder(setup, a, population, crossover) for a in range(len(setup.arms))])


METHODS = {"promptbreeder": Method("texts", _promptbreeder)}
