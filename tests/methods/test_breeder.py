"""PromptBreeder, with scripted functions in place of the LLM."""

import itertools
import re

import numpy as np
import pytest

from fedpob import breeder, experiments
from fedpob.breeder import _OPERATORS, _Unit
from fedpob.methods import Setup


class Writer:
    def __init__(self, replies=None):
        self.requests, self.replies = [], replies or (f"new {i}" for i in itertools.count())

    def __call__(self, request):
        self.requests.append(request)
        return next(self.replies)


def setup(write, seed=0, rounds=50, **more):
    return Setup([np.eye(2)], 2, seed, rounds, [["Do the task.", "Unused."]], write, **more)


def population(write, fitness=(0.4, 0.1, 0.3, 0.2), crossover=0.0, **more):
    agent = breeder._Breeder(setup(write, **more), 0, len(fitness), crossover)
    agent.units = {i: _Unit(f"P{i}", f"M{i}", ("old", "newer"), s) for i, s in enumerate(fitness)}
    return agent


def noise(t, a, texts):
    return np.random.default_rng(t).random(len(texts)).tolist()


def test_fifty_evaluations_buy_eight_generations():
    writer = Writer()
    run = experiments.play("promptbreeder", setup(writer), noise, budget=50)
    assert [len(texts) for texts in run["picks"][0]] == [10] + [5] * 8
    assert (run["evaluations"], run["communication_rounds"]) == (50, 0)
    assert run["writing_calls"] == len(writer.requests)
    assert len(set(writer.requests[:10])) == 10  # 2 mutation prompts × 5 styles
    assert all(r.endswith("Do the task. INSTRUCTION MUTANT:") for r in writer.requests[:10])


def test_children_replace_only_losers_and_inherit_from_winners(monkeypatch):
    monkeypatch.setattr(breeder, "_OPERATORS", ["first-order"])
    agent = population(Writer(), fitness=np.linspace(0, 1, 10))
    for t in range(1, 20):
        before, texts = dict(agent.units), agent.select(t)
        parents = [r.split(" INSTRUCTION")[1][2:] for r in agent.write.requests[-5:]]
        agent.observe(t, texts, noise(t, 0, texts))
        old, now = {u.prompt: u for u in before.values()}, [u.prompt for u in agent.units.values()]
        assert sorted(now) == sorted(parents + texts)
        for parent, text in zip(parents, texts, strict=True):
            assert before[now.index(text)].fitness <= old[parent].fitness
            assert agent.units[now.index(text)].mutator == old[parent].mutator
        leader = max(agent.units.values(), key=lambda unit: unit.fitness)
        assert leader.fitness >= max(unit.fitness for unit in before.values())
        assert leader.elites[-1] == leader.prompt


@pytest.mark.parametrize(
    ("operator", "request_has"),
    [
        ("zero-order", "Do the task.\nHints"),
        ("first-order", "M0 INSTRUCTION: P0 INSTRUCTION MUTANT:"),
        ("distribution", "\n5."),
        (
            "ranked distribution",
            "M0\nInstructions, from best to worst:\n1. P1\n2. P3\n3. P2\n4. P0",
        ),
        ("lineage", "1. old\n2. newer\n3."),
        ("zero-order hyper", "Do the task. "),
        ("first-order hyper", ": M0"),
        ("lamarckian", "Input: hot\nOutput: cold"),
    ],
)
def test_each_operator_and_that_only_hyper_ones_change_the_mutator(operator, request_has):
    agent = population(Writer(), demonstrations=[("hot", "cold")])
    child = agent.mutate(agent.units[0], operator, np.random.default_rng(0))
    assert operator in _OPERATORS and request_has in agent.write.requests[0]
    if "hyper" in operator:
        assert child[:2] == ("new 1", "new 0")
        assert agent.write.requests[1] == "new 0 INSTRUCTION: P0 INSTRUCTION MUTANT:"
    else:
        assert child[:2] == ("new 0", "M0")


@pytest.mark.parametrize("operator", _OPERATORS)
def test_without_material_or_a_reply_it_tries_first_order_and_then_keeps_the_prompt(operator):
    agent = population(Writer(itertools.repeat(" \n")))
    assert agent.mutate(_Unit("P", "M"), operator, np.random.default_rng(0)) == _Unit("P", "M")
    assert agent.write.requests[-1] == "M INSTRUCTION: P INSTRUCTION MUTANT:"


def test_near_copies_are_left_out_of_lists():
    angles = np.arccos([1, 0.96, 0.94, 0])
    agent = population(Writer(), embed=lambda texts: np.c_[np.cos(angles), np.sin(angles)])
    assert agent.diverse(list(agent.units.values())) == ["P0", "P2", "P3"]


def test_crossover_draws_another_unit_in_proportion_to_fitness():
    rng, agent = np.random.default_rng(0), population(Writer(), (0, 0, 0, 0.2, 0.6), crossover=0.5)
    taken = [child.prompt for _ in range(400) for child in agent.generation(rng).values()]
    counts = [taken.count(f"P{i}") / len(taken) for i in range(5)]
    # The winner is P4 in 4 pairs of 10, P3 in 3, and unfit in 3, where the odds are 1 to 3.
    assert counts == pytest.approx([0, 0, 0, (0.4 + 0.075) / 2, (0.3 + 0.225) / 2], abs=0.045)
    unfit = population(Writer(), (0, 0), crossover=1)
    assert [(i, unit.prompt) for i, unit in unfit.generation(rng).items()] in (
        [(0, "P0")],
        [(1, "P1")],
    )


@pytest.mark.parametrize(
    ("reply", "prompt"),
    [
        ('Sure! Here is one:\n\n1. "Be brief."\n2. Be long.', "Be brief."),
        ("INSTRUCTION MUTANT: - or +?", "- or +?"),
        ("3.5 is the limit", "3.5 is the limit"),
        ('"yes" or "no"', '"yes" or "no"'),
        ("Translate to French:", "Translate to French:"),
    ],
)
def test_replies_are_cleaned(reply, prompt):
    assert population(Writer(iter([reply]))).ask("") == prompt


def test_select_pays_once_and_failures_change_nothing():
    agent = population(Writer(iter(["only one"])))
    before = dict(agent.units)
    with pytest.raises(StopIteration):
        agent.select(2)
    agent.write = Writer()
    texts, calls = agent.select(2), len(agent.write.requests)
    for bad in [(texts, [0.5, np.nan]), (texts, [0.5]), (texts[::-1], [0, 0])]:
        with pytest.raises(ValueError, match="must be"):
            agent.observe(2, *bad)
    assert (agent.select(2), len(agent.write.requests), agent.units) == (texts, calls, before)


@pytest.mark.parametrize(("name", "value"), [("population", 1), ("crossover", 1.5)])
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        breeder.METHODS["promptbreeder"].build(setup(Writer()), **{name: value})


def test_selection_climbs_where_mutation_alone_drifts():
    """The LLM moves the last level that it is shown up or down by one, at random."""
    rng = np.random.default_rng(0)

    def write(request):
        levels = [int(level) for level in re.findall(r"L(-?\d+)", request)] or [0]
        return f"L{levels[-1] + rng.choice([-1, 1])}"

    def last_levels(sign):
        def score(t, a, texts):
            return [0.5 + sign * int(text[1:]) / 200 for text in texts]

        run = experiments.play("promptbreeder", setup(write, rounds=40), score)
        return [int(text[1:]) for texts in run["picks"][0][-5:] for text in texts]

    assert np.median(last_levels(-1)) < -5 < 5 < np.median(last_levels(1))
