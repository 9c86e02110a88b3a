"""Replay a method on recorded outcomes under a budget in calls, and judge it on unseen examples.

    table = fedpob.outcomes.read_outcomes("data/outcomes/opposites.google-flan-t5-base.json")
    run = replay(table, "fedpob-race", calls=500)
    print(run["gain"], run["best"][0]["prompt"])

docs/race.md describes the protocol.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from fedpob import Array, experiments
from fedpob._base import streams
from fedpob._base.cells import Cell, Partners
from fedpob._base.checks import check_integer
from fedpob._harness.calls import NamedFinalist, play_calls
from fedpob._harness.records import Run, answer_rows
from fedpob._harness.registry import is_built_in, named_method, untuned
from fedpob._harness.span import arms_for
from fedpob.methods import Method, Setup
from fedpob.outcomes import OutcomeTable, find_outcomes

__all__ = ["Unseen", "load_outcomes", "replay"]

VALIDATION_SIZE = 50
_PATIENCE = 5  # a repeat is free, so a method may play this many rounds for each that it can pay
_WORDS_SUFFICE = ("fedpob-race", "fedpob-plus", "halving", "random")


class _Examples(TypedDict):
    validation: list[list[int]]  # the table's columns, for each agent
    test: list[int]


class Unseen(Run):
    """A run on recorded outcomes. Scores in `best` are on the test examples."""

    table: str
    task: str
    calls: int
    examples: _Examples
    gain: float  # in points, over the pool's mean
    exhaustive_gain: float  # of the prompt that is best on all the validation examples
    tried: NotRequired[list[int]]
    finalists: NotRequired[list[list[NamedFinalist]]]
    partners: NotRequired[list[Partners | None]]


def replay(
    table: OutcomeTable,
    method: str | Method = "fedpob-race",
    agents: int = 1,
    seed: int = 0,
    *,
    calls: int,
    settings: Mapping[str, Any] | None = None,
    validation_size: int = VALIDATION_SIZE,
) -> Unseen:
    """Each agent has the whole pool, its own share of the validation half, and `calls` to spend.

    A method that scores whole prompts does so on `validation_size` examples of that share.
    """
    found = named_method(method)
    if found.query not in ("row", "calls"):
        raise ValueError(f"{found.name} does not learn from a pool's scores, so it cannot race")
    calls = check_integer("calls", calls, 1)
    validation_size = check_integer("the validation size", validation_size, 1)
    examples = _split_examples(table, agents, seed)
    pools = [_shuffled_pool(table, a, seed) for a in range(agents)]
    game = _Game(table, found, pools, settings or {}, seed, calls)

    shares = examples["validation"]
    whole_half = [column for share in shares for column in share]
    if found.query == "calls":
        run = game.buy_calls(shares)
    else:
        size = min(validation_size, *map(len, shares))
        examples["validation"] = [share[:size] for share in shares]
        run = game.buy_prompts(examples["validation"])

    test = table.outcomes[:, examples["test"]].mean(axis=1)
    gains = 100 * (test - test.mean())
    rows = answer_rows(run)
    for best, row in zip(run["best"], rows, strict=True):
        best["score"] = float(test[row])
    validation = table.outcomes[:, whole_half].mean(axis=1)
    judged = {
        "calls": calls,
        "examples": examples,
        "gain": float(gains[rows].mean()),
        "exhaustive_gain": float(gains[validation >= validation.max() - 1e-12].mean()),
    }
    return cast(Unseen, {"table": table.name, "task": table.task, **run, **judged})


def load_outcomes(paths: Iterable[str | Path], *, embed: bool = True) -> list[OutcomeTable]:
    """Every table at or under these paths, embedding the prompts where no .npy is beside them."""
    tables: dict[str, OutcomeTable] = {}
    for path in dict.fromkeys(map(Path, paths)):
        for table in find_outcomes(path):
            if table.name in tables:  # files of one name in two folders
                table = replace(table, name=f"{table.name} ({len(tables) + 1})")
            if table.embeddings is None and embed:
                from fedpob import llm

                table = replace(table, embeddings=llm.embed(table.prompts))
            tables[table.name] = table
    return list(tables.values())


def needs_embeddings(method: Method) -> bool:
    """The other methods have features of the prompts' words, or use no features at all."""
    return not (is_built_in(method) and untuned(method.name) in _WORDS_SUFFICE)


def _split_examples(table: OutcomeTable, agents: int, seed: int) -> _Examples:
    agents = check_integer("agents", agents, 1)
    seed = check_integer("seed", seed, 0)
    count = table.outcomes.shape[1]
    if count < 2 * agents:
        need = f"{agents} agent(s) need {2 * agents}, as half are kept for the test"
        raise ValueError(f"{table.name} has {count} example(s), but {need}")
    order = np.random.default_rng([seed, streams.EXAMPLE_SPLIT]).permutation(count)
    shares = np.array_split(order[: count // 2], agents)
    return {"validation": [s.tolist() for s in shares], "test": order[count // 2 :].tolist()}


def _shuffled_pool(table: OutcomeTable, agent: int, seed: int) -> list[int]:
    rng = np.random.default_rng([seed, streams.POOL_ORDER, agent])
    return list(rng.permutation(len(table.prompts)).tolist())


class _Spent(Exception):
    """An agent cannot pay for its prompt of this round."""

    def __init__(self, t: int) -> None:
        self.t = t


@dataclass
class _Game:
    table: OutcomeTable
    method: Method
    pools: list[list[int]]
    settings: Mapping[str, Any]
    seed: int
    calls: int

    def buy_calls(self, shares: Sequence[list[int]]) -> Run:
        def feedback(t: int, a: int, cells: list[Cell]) -> list[float]:
            return [self.table.outcomes[self.pools[a][p], shares[a][e]] for p, e in cells]

        setup = replace(self._setup(), examples=[len(share) for share in shares], calls=self.calls)
        run = play_calls(self.method, setup, feedback, self.settings, pools=self.pools)
        for share, picks in zip(shares, run["picks"], strict=True):
            for pick in picks:
                for cell in pick or []:
                    cell[1] = share[cell[1]]  # the record names the table's columns
        return run

    def buy_prompts(self, shares: Sequence[list[int]]) -> Run:
        """The run ends before the first round in which an agent cannot pay for a new prompt."""
        size = len(shares[0])
        affordable = self.calls // size
        if affordable == 0:
            raise ValueError(
                f"{self.method.name} cannot score one prompt on {size} examples with "
                f"{self.calls} calls; raise the calls, or lower the validation size"
            )
        scores = [self.table.outcomes[:, share].mean(axis=1) for share in shares]
        rounds = min(affordable, len(self.table.prompts))
        run = self._play(scores, rounds, size)
        if run["distinct_evaluations"] == run["evaluations"]:
            return run
        rounds *= _PATIENCE  # its repeats were free, so it has calls left
        while True:
            try:
                return self._play(scores, rounds, size)
            except _Spent as spent:
                rounds = spent.t - 1

    def _play(self, scores: Sequence[Array], rounds: int, size: int) -> Run:
        paid: list[set[int]] = [set() for _ in self.pools]

        def feedback(t: int, a: int, p: Any) -> float:
            paid[a].add(p)
            if len(paid[a]) * size > self.calls:
                raise _Spent(t)
            return float(scores[a][self.pools[a][p]])

        setup = replace(self._setup(), rounds=rounds)
        run = experiments.play(
            self.method, setup, feedback, self.settings, pools=self.pools, calls_per_evaluation=size
        )
        run["settings"]["validation_size"] = size
        return run

    def _setup(self) -> Setup:
        embeddings = self.table.embeddings
        if embeddings is None:
            if needs_embeddings(self.method):
                raise ValueError(f"{self.table.name} has no embeddings")
            embeddings = np.ones((len(self.table.prompts), 1))
        U = arms_for(self.method, self.settings, embeddings)
        arms = [U[pool] for pool in self.pools]
        texts = [[self.table.prompts[row] for row in pool] for pool in self.pools]
        return Setup(arms, embeddings.shape[1], self.seed, prompts=texts)
