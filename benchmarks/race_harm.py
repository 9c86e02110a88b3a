"""What partners and a starting prompt do to a race: the tables of docs/race.md.

`start` plays made-up outcomes. The other studies play the AG News and GSM8K tables of a folder,
since no method gains on SST-5.
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fedpob import Array, experiments, race, unseen
from fedpob.methods import Setup
from fedpob.outcomes import OutcomeTable
from fedpob.race import _belief

CALLS = 250
EXCHANGES = 10
WORDS = ["sort", "name", "give", "find", "the", "a", "short", "word", "answer", "kind", "list"]


class Case(NamedTuple):
    teams: Sequence[str]  # "like", "other" or "inverted"; the gain is that of the like ones
    examples: int = 50  # of each team
    large: bool = False  # the partner has 100 examples, and has tried every prompt on them all
    wary: bool = True


ALONE = Case(["like"])
STUDIES = {  # each begins with the case that the others are compared with
    "partners": {
        "alone": ALONE,
        "two like partners, trusted blindly": Case(["like"] * 3, wary=False),
        "two like partners": Case(["like"] * 3),
        "two with another task": Case(["like", "other", "other"]),
        "one with inverted labels": Case(["like", "inverted"]),
    },
    "large": {
        "alone": ALONE,
        "a large like partner": Case(["like", "like"], large=True),
        "a large one with another task": Case(["like", "other"], large=True),
        "a large inverted one": Case(["like", "inverted"], large=True),
    },
    "five": {
        "alone, with 30 examples": Case(["like"], examples=30),
        "five teams, one inverted": Case(["like"] * 4 + ["inverted"], examples=30),
    },
}


class Player(NamedTuple):
    agent: race.Agent
    rows: NDArray[np.int64]  # of the table, for each row of its pool
    outcomes: Array

    def buy(self, cells: list[tuple[int, int]]) -> None:
        self.agent.observe(0, cells, [self.outcomes[cell] for cell in cells])


def play(players: Sequence[Player], d: int) -> None:
    server = race.Server(d)
    while True:
        for player in players:
            while not player.agent.wants_sync() and (cells := player.agent.select(0)):
                player.buy(cells)
        if not any(player.agent.wants_sync() for player in players):
            return
        totals = server.aggregate([player.agent.upload() for player in players])
        for player in players:
            player.agent.download(0, totals)


def gain(table: OutcomeTable, case: Case, seed: int, start: int | None = None) -> float:
    """On the half of the examples that no team has."""
    assert table.embeddings is not None
    rng = np.random.default_rng(seed)
    validation, test = np.array_split(rng.permutation(table.outcomes, axis=1), 2, axis=1)
    views = {"like": validation, "other": rng.permutation(validation), "inverted": 1 - validation}
    players = []
    for a, kind in enumerate(case.teams):
        large = case.large and a > 0
        rows = rng.permutation(len(table.prompts))
        end = None if large else (a + 1) * case.examples
        own = views[kind][rows, a * case.examples : end]
        agent = race.Agent(
            table.embeddings[rows],
            [table.prompts[row] for row in rows],
            examples=own.shape[1],
            calls=own.size if large else CALLS,
            start=None if start is None else rows.tolist().index(start),
            seed=seed,
            index=a,
            exchanges=EXCHANGES if len(case.teams) > 1 else 0,
        )
        players.append(Player(agent, rows, own))
        if large:
            players[-1].buy(list(product(range(len(own)), range(own.shape[1]))))
    play(players, table.embeddings.shape[1])

    measured = players[: 1 if case.large else case.teams.count("like")]
    chosen = [player.rows[player.agent.recommend()] for player in measured]
    return float(100 * (test[chosen].mean() - test.mean()))


def trusting_gain(table: OutcomeTable, case: Case, seed: int) -> float:
    """With ρ = 1, each team gets the posterior of everybody's calls."""
    blind = {"alike": _belief._Kind(1.0, 1.0)}
    with (
        mock.patch.object(_belief, "_PARTNERS", blind),
        mock.patch.object(race, "_LAMBDAS", race._LAMBDA),
    ):
        return gain(table, case, seed)


def summary(name: str, gains: Array, alone: Array) -> str:
    """A seed splits every table alike, so it is the unit of the standard error."""
    lead = (gains - alone).mean(axis=1)
    error = lead.std(ddof=1) / np.sqrt(len(lead))
    return f"{name:38}{gains.mean():6.2f}  {lead.mean():+.2f} ± {error:.2f}"


def partners(cases: dict[str, Case], tables: Sequence[OutcomeTable], seeds: range) -> Iterator[str]:
    alone = np.zeros(0)
    for name, case in cases.items():
        measure = gain if case.wary else trusting_gain
        gains = np.array([[measure(table, case, seed) for table in tables] for seed in seeds])
        if len(case.teams) == 1:
            alone = gains
        yield summary(name, gains, alone)


def middling(tables: Sequence[OutcomeTable], seeds: range) -> Iterator[str]:
    """The start is one of the five prompts in the middle of its table."""
    gains = np.zeros((2, len(seeds), len(tables)))
    for (i, seed), (j, table) in product(enumerate(seeds), enumerate(tables)):
        ranking = np.argsort(table.outcomes.mean(axis=1), kind="stable")
        start = ranking[len(ranking) // 2 - 2 + seed % 5]
        gains[:, i, j] = [gain(table, ALONE, seed, row) for row in (None, start)]
    yield summary("no start", gains[0], gains[0])
    yield summary("a middling start", gains[1], gains[0])


def is_replaced(method: str, lead: float, calls: int, seed: int) -> bool:
    """39 prompts are right with chance 0.59 on each of 150 examples, and the start leads them."""
    rng = np.random.default_rng(seed)
    start = seed % 40
    chances = 0.59 + lead * (np.arange(40) == start)
    outcomes = rng.random((40, 150)) < chances[:, None]
    texts = [" ".join(rng.choice(WORDS, 5)) + f" {row}" for row in range(40)]
    arms = rng.normal(size=(40, 32))
    setup = Setup([arms], 32, seed, prompts=[texts], examples=[150], calls=calls, starts=[start])
    run = experiments.play_calls(method, setup, lambda t, a, cells: [outcomes[c] for c in cells])
    return run["best"][0]["row"] != start


def starts(seeds: range) -> Iterator[str]:
    for method, calls in product(["fedpob-race", "halving"], [250, 500]):
        line = f"{method:12}{calls} calls, replaced if it leads by"
        for lead in (0.2, 0.1, -0.2):
            share = np.mean([is_replaced(method, lead, calls, seed) for seed in seeds])
            line += f"  {lead:+.1f}: {share:6.1%}"
        yield line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[*STUDIES, "middling", "start"])
    parser.add_argument("tables", type=Path, nargs="?", help="a folder of outcome tables")
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)

    lines = starts(seeds)
    if args.study != "start":
        if args.tables is None:
            parser.error(f"{args.study} needs a folder of outcome tables")
        every_table = unseen.load_outcomes([args.tables])
        tables = [table for table in every_table if "sst-5" not in table.name]
        lines = middling(tables, seeds)
        if args.study in STUDIES:
            lines = partners(STUDIES[args.study], tables, seeds)
    with threadpool_limits(1):
        for line in lines:
            print(line, flush=True)


if __name__ == "__main__":
    main()
