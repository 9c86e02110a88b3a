"""Give each agent its prompts: the pools that were given, or else ones written for its team."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fedpob import Array, experiments
from fedpob._base import streams
from fedpob._client.embeddings import unit_rows
from fedpob._harness.span import arms_for
from fedpob.live._extras import can_do_without_embeddings, can_embed_here, uses_embeddings
from fedpob.live._job import Plan
from fedpob.live._kept import WRITTEN_FILE, digest, read_kept, write_kept
from fedpob.live._pool_files import save_pool
from fedpob.live._pools import make_pool, merge_pools
from fedpob.live._team import LiveTeam
from fedpob.llm import Model, embed
from fedpob.methods import Setup
from fedpob.tasks import Pool


class Lineup:
    """One table of distinct prompts and, for each agent, its team and its rows of the table."""

    def __init__(self, plan: Plan, teams: list[LiveTeam], writer: Model) -> None:
        self.plan = plan
        self.pool_files: list[Path] = []
        pools = plan.pools or [self._write(team, writer) for team in teams]
        table, rows = merge_pools(pools, plan.job.embeddings)
        self.prompts = list(table.prompts)
        self._given = table.embeddings
        if len(teams) > 1:
            self.teams = teams
        else:
            self.teams = teams * plan.agents
        self.rows = self._deal(rows)
        if plan.job.start and plan.enters_the_start:
            self._enter(plan.job.start)
        for team in teams:
            team.scorer.silence.expect(self.prompts)
        self.stand_ins = self.prompts  # the texts that agents see
        self.quotes: dict[str, list[str]] = {}  # the rows of the worked examples in a prompt

    def _write(self, team: LiveTeam, writer: Model) -> Pool:
        prompts = _written_pool(self.plan, team, writer)
        if team.folder is not None:
            self.pool_files.append(save_pool(team.folder, prompts))
        return Pool(prompts, None)

    def _deal(self, rows: list[list[int]]) -> list[list[int]]:
        job = self.plan.job
        agents = self.plan.agents
        if len(rows) == 1 and len(self.plan.teams) == 1:
            n = len(self.prompts)
            return experiments.split_pools(n, agents, job.seed, job.shared, slices=agents)
        if len(rows) == 1:
            rows = [list(rows[0]) for _ in range(agents)]
        for a, own in enumerate(rows):  # first choices tie, and agents must not all take row 0
            np.random.default_rng([job.seed, streams.POOL_ORDER, a]).shuffle(own)
        return rows

    def _enter(self, start: str) -> None:
        """Put the starting prompt in every agent's pool."""
        if start not in self.prompts:
            self.prompts.append(start)
            if self._given is not None:  # nothing says which model made them, to embed one more
                self._given = np.vstack([self._given, _centre(self._given)])
        row = self.prompts.index(start)
        for own in self.rows:
            if row not in own:
                own.append(row)

    def texts(self, agent: int) -> list[str]:
        return [self.prompts[row] for row in self.rows[agent]]

    def agents_of(self, team: LiveTeam) -> list[int]:
        return [a for a, own in enumerate(self.teams) if own is team]

    def setup(self) -> Setup:
        """What every method is told. A race and a search each add what only they have."""
        plan = self.plan
        U = self.embeddings if uses_embeddings(plan) else np.ones((len(self.prompts), 1))
        arms = arms_for(plan.method, plan.settings, U)
        return Setup(
            arms=[arms[rows] for rows in self.rows],
            d=U.shape[1],
            seed=plan.job.seed,
            prompts=[self.texts(a) for a in range(plan.agents)],
        )

    @property
    def can_embed(self) -> bool:
        return callable(self.plan.job.embeddings) or can_embed_here()

    def embed(self, texts: Sequence[str]) -> Array:
        embedder = self.plan.job.embeddings
        if callable(embedder):
            return unit_rows(embedder(texts), len(texts))
        return embed(texts)

    @cached_property
    def embeddings(self) -> Array:
        if self._given is not None:
            return self._given
        if not self.can_embed and can_do_without_embeddings(self.plan):
            return np.ones((len(self.prompts), 1))
        if len(self.plan.teams) == 1 or self.plan.pools:
            return self.embed(self.prompts)
        # A written prompt may quote its team's examples, so no request mixes two teams' prompts.
        vectors: dict[int, Array] = {}
        for a, own in enumerate(self.rows):
            vectors.update(zip(own, self.embed(self.texts(a)), strict=True))
        return np.array([vectors[row] for row in range(len(self.prompts))])


def _centre(U: Array) -> Array:
    """The embedding of an ordinary member of the pool."""
    mean = U.mean(axis=0)
    length = np.linalg.norm(mean)
    return np.asarray(mean / length if length > 0 else U[0])


@dataclass
class _Written:
    """A pool that was written earlier, and from what."""

    recipe: str
    demonstrations: list[str]
    prompts: list[str]


def _written_pool(plan: Plan, team: LiveTeam, writer: Model) -> list[str]:
    """A pool from the team's demonstrations. It stands for as long as half of those do.

    One demonstration less would change every request for a prompt, and so the whole search.
    """
    job = plan.job
    shown = team.splits.demonstrations
    recipe = digest([writer.name, job.pool_size, job.start, job.seed])
    marks = [digest([example.input, example.answers]) for example in shown]
    path = None if team.folder is None else team.folder / WRITTEN_FILE
    earlier = [] if path is None else read_kept(path, _Written)
    for old in earlier:
        left = set(old.demonstrations).intersection(marks)
        edited = old.demonstrations != marks
        if old.recipe == recipe and edited and left and 2 * len(left) >= len(old.demonstrations):
            return old.prompts

    store = team.scorer.store
    prompts = make_pool(writer, shown, job.pool_size, start=job.start, seed=job.seed, store=store)
    if path is not None:
        others = [old for old in earlier if (old.recipe, old.demonstrations) != (recipe, marks)]
        write_kept(path, [asdict(pool) for pool in [*others, _Written(recipe, marks, prompts)]])
    return prompts
