"""Run methods under a budget, on any feedback or on recorded scores.

    table = load_tables(["data/tables/opposites.csv"])[0]
    run = replay(table, "fedpob", agents=3, rounds=20)
    print(run["regret"], run["best"][0]["prompt"])

Read `replay` first, and then `play`. `python experiments.py` runs the bundled experiment.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

import fedpob
from fedpob import AgentLike, Array, Feedback
from fedpob._base import streams
from fedpob._base.checks import check_integer, check_positive
from fedpob._base.workers import run_jobs
from fedpob._harness.calls import play_calls
from fedpob._harness.contract import checked_players, checked_query
from fedpob._harness.ledger import Ledger, metered_team
from fedpob._harness.privacy import private_noise
from fedpob._harness.records import Replay, Run, record_of
from fedpob._harness.registry import METHODS, find_method, named_method, settings_for
from fedpob._harness.regret import judged
from fedpob._harness.span import arms_for, span_coordinates
from fedpob._harness.worlds import Linear, Mixed, Oracle, World, mix_models, tables_of
from fedpob.methods import Method, Setup
from fedpob.tasks import Table, read_tables

__all__ = [
    "FORMAT",
    "METHODS",
    "Ledger",
    "Linear",
    "Mixed",
    "Replay",
    "Run",
    "Watch",
    "btl_scale",
    "find_method",
    "load_tables",
    "mean_and_error",
    "mix_models",
    "play",
    "play_calls",
    "private_noise",
    "replay",
    "replay_many",
    "span_coordinates",
    "split_pools",
]

FORMAT = 1  # of run records; see docs/replay.md
Watch = Callable[[int, int, AgentLike, Any, Any], Callable[[], None]]


# ---- Recorded scores ---------------------------------------------------------------------------


def replay(
    table: World,
    method: str | Method = "fedpob",
    agents: int = 1,
    seed: int = 0,
    rounds: int = 50,
    settings: Mapping[str, Any] | None = None,
    *,
    scale: float | str = 1.0,
    shared: float = 0.5,
    slices: int = 10,
    score_noise: float = 0.0,
    reference: bool = False,
    watch: Watch | None = None,
) -> Replay:
    """Run one method on a `Table` of recorded scores, or in a `Mixed` or a `Linear` world.

    Each score that is looked up gets Gaussian noise of spread `score_noise`. A method that needs
    duels gets them from the BTL model, at `scale`.
    """
    found = named_method(method, reference)
    if found.query == "texts":
        advice = "which no table scores: use fedpob optimize"
        raise ValueError(f"{found.name} writes new prompts, {advice}")
    tables = tables_of(table, agents, seed)
    prompts = tables[0].prompts
    embeddings = tables[0].embeddings
    if embeddings is None:
        raise ValueError(f"{table.name} has no embeddings")

    # Each agent gets a pool: some rows of its table.
    pools = split_pools(len(prompts), agents, seed, shared, slices)
    U = arms_for(found, settings or {}, embeddings)
    arms = [U[pool] for pool in pools]
    texts = [[prompts[row] for row in pool] for pool in pools]
    setup = Setup(arms, embeddings.shape[1], seed, rounds, texts)

    oracles = [Oracle(tables[a], pools[a], seed, a, score_noise) for a in range(agents)]
    factors = [btl_scale(scale, own.scores) for own in tables]
    duels = found.query == "pair"

    def feedback(t: int, a: int, query: Any) -> float:
        if duels:
            return oracles[a].duel(query, factors[a])
        return oracles[a].score(query)

    run = play(found, setup, feedback, settings, pools=pools, watch=watch)
    protocol: dict[str, Any] = {"shared": shared, "slices": slices}
    if duels:
        protocol["btl_scale"] = scale
    if score_noise:
        protocol["score_noise"] = score_noise
    if isinstance(table, Linear):
        protocol |= {"linear": table.d, "spread": table.spread}
    for name in sorted(protocol.keys() & run["settings"].keys()):  # a user's method may have one
        run["settings"][f"method_{name}"] = run["settings"][name]
    run["settings"] |= protocol

    truth = [own.scores for own in tables]
    record = {"table": table.name, "task": tables[0].task, **judged(run, truth, duels)}
    if isinstance(table, Mixed):
        record["models"] = [own.model for own in tables]
    return cast(Replay, record)


def replay_many(jobs: Sequence[Mapping[str, Any]], processes: int = 1) -> Iterator[Replay]:
    """`replay(**job)` for each job, in order, on this many processes."""
    resolved = []
    for job in jobs:  # other processes do not know what this one has added to METHODS
        method = named_method(job.get("method", "fedpob"), job.get("reference", False))
        resolved.append({**job, "method": method})
    yield from run_jobs(replay, resolved, processes)


def split_pools(
    n: int, agents: int, seed: int, shared: float = 0.5, slices: int = 10
) -> list[list[int]]:
    """Each agent's rows: a shared part, plus one of `slices` disjoint slices of the rest.

    Agent a's pool does not depend on the number of agents, so it takes slice a mod `slices`.
    Pools are shuffled: every first-round UCB ties, and agents must not all break the tie alike.
    """
    if not 0 <= shared <= 1:
        raise ValueError(f"the shared fraction must be from 0 to 1, not {shared}")
    seed = check_integer("seed", seed, 0)
    slices = check_integer("slices", slices, 1)
    agents = check_integer("agents", agents, 1)

    order = np.random.default_rng([seed, streams.POOL_SPLIT]).permutation(n)
    n_shared = int(n * shared)
    if shared > 0:
        n_shared = max(n_shared, 1)
    private = np.array_split(order[n_shared:], slices)
    pools = []
    for a in range(agents):
        pool = np.append(order[:n_shared], private[a % slices])
        if len(pool) == 0:
            advice = "share some, or use fewer slices"
            raise ValueError(f"{n} prompts leave an agent with none; {advice}")
        rng = np.random.default_rng([seed, streams.POOL_ORDER, a])
        pools.append(rng.permutation(pool).tolist())
    return pools


def btl_scale(scale: float | str, scores: Array) -> float:
    """The factor on score differences: a number, or "apohf" for 10 / std of the table."""
    if scale != "apohf":
        return check_positive("the BTL scale", scale, or_zero=True)  # type: ignore[arg-type]
    if np.ptp(scores) == 0:
        return 1.0
    return 10 / float(scores.std())


def load_tables(
    paths: Iterable[str | Path],
    prompt_column: str | None = None,
    *,
    records: str | None = None,
    encoding: str | None = None,
) -> list[Table]:
    """Every table at or under these paths, embedding the prompts where no .npy is beside them."""
    tables: dict[str, Table] = {}
    for path in dict.fromkeys(Path(path) for path in paths):
        for table in read_tables(
            path, prompt_column=prompt_column, records=records, encoding=encoding
        ):
            if table.name in tables:  # files of one name in two folders
                table = replace(table, name=f"{path}: {table.name}")
            if table.embeddings is None:
                from fedpob import llm

                table = replace(table, embeddings=llm.embed(table.prompts))
            tables[table.name] = table
    return list(tables.values())


def mean_and_error(values: Sequence[float] | Array, tasks: Sequence[str]) -> tuple[float, float]:
    """The mean, and its standard error with the task as the unit (or the run, for one task)."""
    x = np.asarray(values, dtype=float)
    units = np.arange(len(x))
    if len(set(tasks)) > 1:
        _, units = np.unique(tasks, return_inverse=True)
    sums = np.bincount(units, x - x.mean())
    k = len(sums)
    if k == 1:
        return float(x.mean()), np.nan
    return float(x.mean()), float(np.sqrt(k / (k - 1) * sums @ sums) / len(x))


# ---- Any feedback ------------------------------------------------------------------------------


def play(
    name: str | Method,
    setup: Setup,
    feedback: Feedback,
    settings: Mapping[str, Any] | None = None,
    *,
    pools: Sequence[Sequence[int]] | None = None,
    reference: bool = False,
    budget: int | None = None,
    calls_per_evaluation: int | None = None,
    watch: Watch | None = None,
) -> Run:
    """Run one method for `setup.rounds` rounds and return the run's record.

    `feedback(t, agent, query)` gets rows of that agent's own pool, or texts. The record names
    rows through `pools`, each agent's rows in a common table. The run ends early rather than let
    a round take the total of evaluations past `budget`. `watch(t, a, agent, query, feedback)` is
    called before each agent learns, and the function that it returns after the round.
    """
    method = named_method(name, reference)
    if method.query == "calls":
        advice = "so it needs a budget in calls: use replay or optimize with --calls"
        raise ValueError(f"{method.name} buys single LLM calls, {advice}")
    settings = settings_for(method, settings or {})
    ledger = Ledger()
    agents, server, active = metered_team(method, setup, settings, ledger)
    asked: dict[int, Any] = {}  # this round's queries, by agent
    afterwards: list[Callable[[], None]] = []

    def answer(t: int, a: int, query: Any) -> Any:
        asked[a] = checked_query(method, query, len(setup.arms[a]))
        result = feedback(t, a, asked[a])
        ledger.charge(a, asked[a])
        if watch:
            afterwards.append(watch(t, a, agents[a], asked[a], result))
        return result

    rounds = []
    for t in range(1, check_integer("rounds", setup.rounds, 1) + 1):
        players = checked_players(method, active(t) if active else None, len(agents))
        if budget is not None:
            cost = sum(_evaluations(method, agents[a], t) for a in players)
            if ledger.evaluations + cost > budget:
                break
        played = fedpob.play_round(t, agents, server, answer, players)
        rounds.append(fedpob.Round(asked.copy(), played.feedback, played.exchanges))
        asked.clear()
        while afterwards:
            afterwards.pop(0)()
    costs = ledger.totals(calls_per_evaluation)
    return record_of(method, setup, settings, pools, agents, rounds, costs)


def _evaluations(method: Method, agent: AgentLike, t: int) -> int:
    """How many prompts this agent will have scored in round t."""
    if method.query == "row":
        return 1
    if method.query == "pair":
        return 2
    return len(agent.select(t))


if __name__ == "__main__":
    from fedpob.cli import main

    raise SystemExit(main())
