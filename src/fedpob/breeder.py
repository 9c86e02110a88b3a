"""PromptBreeder (arXiv 2309.16797): an LLM evolves prompts, and the prompts that mutate them.

Round 1 scores a whole population. Each later round is a generation: random pairs meet, and a
mutated copy of each winner replaces the loser. docs/baselines.md says what is adapted.
"""

import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from fedpob._checks import check_array, check_integer, check_positive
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


class _Breeder(Solo):
    """The first prompt of the agent's pool is the problem description D."""

    def __init__(self, setup: Setup, a: int, population: int, crossover: float) -> None:
        if setup.write is None or not setup.prompts:
            raise ValueError("promptbreeder needs an LLM to write with, and a prompt to start from")
        self.size, self.crossover = check_integer("population", population, 2), crossover
        if check_positive("crossover", crossover, or_zero=True) > 1:
            raise ValueError(f"crossover must be a probability, not {crossover}")
        self.write, self.embed, self.demonstrations = setup.write, setup.embed, setup.demonstrations
        self.description, self.key = setup.prompts[a][0], int(setup.rng(a).integers(2**63))
        self.units: dict[int, _Unit] = {}  # by place in the population
        self.children: dict[int, _Unit] = {}  # kept, so that `select` pays for them only once

    def ask(self, request: str) -> str:
        """The first item of the reply, without a lead-in, a list mark or enclosing quotes."""
        lines = [line.strip() for line in self.write(request).splitlines() if line.strip()]
        line = next((line for line in lines if not line.endswith(":")), lines[0] if lines else "")
        line = re.sub(r"^(\d+[.)]|[-*•]|INSTRUCTION( MUTANT)?:)(\s+|$)", "", line)
        return re.sub(r'^"([^"]*)"$', r"\1", line).strip()

    def rewrite(self, mutator: str, prompt: str) -> str:
        return self.ask(f"{mutator} INSTRUCTION: {prompt} INSTRUCTION MUTANT:") or prompt

    def diverse(self, units: Sequence[_Unit]) -> list[str]:
        """The units' prompts in order, without those at a cosine above 0.95 to one before."""
        prompts = list(dict.fromkeys(unit.prompt for unit in units))
        U = self.embed(prompts) if self.embed else np.eye(len(prompts))
        kept: list[int] = []
        for i, u in enumerate(U):
            if (U[kept] @ u <= 0.95).all():
                kept.append(i)
        return [prompts[i] for i in kept]

    def mutate(self, unit: _Unit, operator: str, rng: np.random.Generator) -> _Unit:
        """Apply one operator. Without material or without a reply, it is first-order."""
        M, P, units = unit.mutator, "", list(self.units.values())
        if operator == "zero-order":
            P = self.ask(f"{self.description}\nHints for doing this well:\n{_numbered([])}")
        elif operator == "distribution":
            listed = self.diverse([units[i] for i in rng.permutation(len(units))])
            P = self.ask(f"Continue this list of instructions.\n{_numbered(listed)}")
        elif operator == "ranked distribution":  # the claim is false on purpose, for variety
            listed = self.diverse(sorted(units, key=lambda unit: unit.fitness))
            P = self.ask(f"{M}\nInstructions, from best to worst:\n{_numbered(listed)}")
        elif operator == "lineage" and unit.elites:
            P = self.ask(f"Instructions, each better than the last:\n{_numbered(unit.elites)}")
        elif operator == "zero-order hyper":
            M = self.ask(f"{self.description} {rng.choice(_STYLES)}") or M
        elif operator == "first-order hyper":
            M = self.ask(f"Make this request shorter and better: {M}") or M
        elif operator == "lamarckian" and self.demonstrations:
            shown = [self.demonstrations[i] for i in rng.permutation(len(self.demonstrations))[:5]]
            cases = "".join(f"Input: {x}\nOutput: {y}\n\n" for x, y in shown)
            P = self.ask(f"These replies follow one instruction.\n\n{cases}The instruction was:")
        return _Unit(P or self.rewrite(M, unit.prompt), M, unit.elites)

    def founders(self) -> dict[int, _Unit]:
        seeds = [(_MUTATORS[i % 2], _STYLES[i // 2 % 5]) for i in range(self.size)]
        units = [_Unit(self.rewrite(f"{M} {style}", self.description), M) for M, style in seeds]
        return dict(enumerate(units))

    def generation(self, rng: np.random.Generator) -> dict[int, _Unit]:
        """Each pair's child, by the place of the loser. In an odd population one sits out."""
        fitness, children = np.array([self.units[i].fitness for i in range(self.size)]), {}
        for pair in rng.permutation(self.size)[: self.size // 2 * 2].reshape(-1, 2).tolist():
            loser, winner = sorted(pair, key=lambda i: fitness[i])
            child = self.mutate(self.units[winner], str(rng.choice(_OPERATORS)), rng)
            if rng.random() < self.crossover:
                others = np.delete(np.arange(self.size), winner)
                weights = np.maximum(fitness[others], 0)
                donor = rng.choice(others, p=weights / weights.sum() if weights.any() else None)
                child = child._replace(prompt=self.units[donor].prompt)
            children[loser] = child
        return children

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
        place, leader = max(self.units.items(), key=lambda item: item[1].fitness)
        if leader.prompt not in leader.elites:
            self.units[place] = leader._replace(elites=(*leader.elites, leader.prompt))
        self.children = {}


def _promptbreeder(
    setup: Setup,
    *,
    population: Annotated[int, "units; round 1 scores them all, each later round half"] = 10,
    crossover: Annotated[float, "the chance that a child takes another unit's prompt"] = 0.1,
) -> Team:
    return Team([_Breeder(setup, a, population, crossover) for a in range(len(setup.arms))])


METHODS = {"promptbreeder": Method("texts", _promptbreeder)}
