"""Where a replay's feedback comes from. A world gives each agent a table of true scores.

A plain `Table` gives all agents the same. `Mixed` gives each another LLM's scores, and `Linear`
makes them up. An `Oracle` then turns an agent's table into what the agent sees.
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedpob import Array
from fedpob._base import streams
from fedpob._base.checks import check_integer, check_positive
from fedpob._harness.duels import Coins
from fedpob.tasks import Table

MOST_DIMENSIONS = 4096


@dataclass(frozen=True)
class Linear:
    """The theory's world: each seed draws `size` random unit vectors u, which score u·θ_a.

    Agent a's θ_a is the unit vector along θ + spread·z_a, for a common unit vector θ and its own
    z_a ~ N(0, I/d). So two agents' scores have a correlation of about 1 / (1 + spread²).
    """

    d: int
    spread: float = 0.0
    size: int = 200

    def __post_init__(self) -> None:
        check_integer("the dimension of a linear world", self.d, 1, MOST_DIMENSIONS)
        check_positive("the spread", self.spread, or_zero=True)
        check_integer("the size of a linear world", self.size, 1)

    @property
    def name(self) -> str:
        return f"linear (d={self.d}, spread={self.spread:g})"

    def tables(self, agents: int, seed: int) -> list[Table]:
        rng = np.random.default_rng([seed, streams.LINEAR_WORLD])
        U = _unit(rng.normal(size=(self.size, self.d)))
        theta = _unit(rng.normal(size=self.d))
        prompts = [f"prompt {row}" for row in range(self.size)]
        tables = []
        for a in range(agents):  # in order, so that agent a is the same in a team of any size
            z = rng.normal(size=self.d) / np.sqrt(self.d)
            theta_a = _unit(theta + self.spread * z)
            tables.append(Table(self.name, self.name, f"θ_{a}", prompts, U @ theta_a, U))
        return tables


def _unit(x: Array) -> Array:
    return np.asarray(x / np.linalg.norm(x, axis=-1, keepdims=True))


class Mixed:
    """Several LLMs' scores for one set of prompts. Each seed deals them out to the agents.

    When there are more agents than LLMs, the deal starts again in the same order.
    """

    def __init__(self, columns: Sequence[Table]) -> None:
        if len(columns) < 2:
            has = f"{columns[0].task} has only {columns[0].model!r}" if columns else "none is given"
            raise ValueError(f"mixing models needs the scores of two or more, but {has}")
        self.name = f"{_file_of(columns[0])}mixed"
        self.columns = [_in_the_order_of(columns[0], column) for column in columns]

    def tables(self, agents: int, seed: int) -> list[Table]:
        order = np.random.default_rng([seed, streams.MODEL_ORDER]).permutation(len(self.columns))
        return [self.columns[order[a % len(order)]] for a in range(agents)]


def mix_models(tables: Iterable[Table]) -> list[Mixed]:
    """A world for each file that these tables were loaded from."""
    by_file: dict[str, list[Table]] = {}
    for table in tables:
        by_file.setdefault(_file_of(table), []).append(table)
    return [Mixed(columns) for columns in by_file.values()]


def _file_of(table: Table) -> str:
    """The readers name a table FILE/MODEL, with as much of the file's path as tells it apart."""
    return table.name.removesuffix(table.model)


def _in_the_order_of(first: Table, table: Table) -> Table:
    """A file with a row for each prompt and model may list each model's prompts differently."""
    if set(table.prompts) != set(first.prompts):
        raise ValueError(f"{first.name} and {table.name} score different prompts, so cannot mix")
    score_of = dict(zip(table.prompts, table.scores, strict=True))
    scores = np.array([score_of[prompt] for prompt in first.prompts])
    return replace(table, prompts=first.prompts, scores=scores, embeddings=first.embeddings)


World = Table | Mixed | Linear


def tables_of(world: World, agents: int, seed: int) -> list[Table]:
    """Each agent's true scores. All have the same prompts and embeddings."""
    agents = check_integer("agents", agents, 1)
    seed = check_integer("seed", seed, 0)
    if isinstance(world, Table):
        return [world] * agents
    return world.tables(agents, seed)


class Oracle:
    """One agent's feedback: the true scores of its pool, with Gaussian noise on each look."""

    def __init__(self, table: Table, pool: list[int], seed: int, agent: int, noise: float) -> None:
        self.scores: list[float] = table.scores[pool].astype(float).tolist()
        self.noise = check_positive("the score noise", noise, or_zero=True)
        # Methods share their luck, so that they can be paired. Each table has its own.
        mark = zlib.crc32(table.scores.astype("<f4").tobytes())
        self.coins = Coins(seed, agent, mark)
        self.rng = np.random.default_rng([seed, streams.SCORE_NOISE, agent, mark])

    def score(self, p: int) -> float:
        return self.scores[p] + self.noise * self.rng.standard_normal()

    def duel(self, pair: tuple[int, int], scale: float) -> int:
        first, second = pair
        return self.coins.duel(scale, self.score(first), self.score(second))
