"""Run methods under a budget, on any feedback or on recorded scores.

`python experiments.py` runs the bundled experiment.
"""

import multiprocessing
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

import fedpob
from fedpob import (
    AgentLike,
    Array,
    Feedback,
    ServerLike,
    baselines,
    breeder,
    fast,
    methods,
    neural,
    plus,
)
from fedpob._checks import check_integer, check_positive
from fedpob.methods import Method, Setup
from fedpob.tasks import Table, read_tables

FORMAT = 1  # of run records; see docs/replay.md
Run = dict[str, Any]
Watch = Callable[[int, int, AgentLike, Any, Any], Callable[[], None]]

METHODS = {
    **methods.REFERENCE,
    **fast.METHODS,  # the same decisions under the same names
    **plus.METHODS,
    **baselines.METHODS,
    **neural.METHODS,
    **breeder.METHODS,
}


def find_method(name: str, reference: bool = False) -> Method:
    """A method by name; with `reference`, the paper's two run on the literal classes."""
    if name not in METHODS:
        raise ValueError(f"unknown method {name!r}; choose from {', '.join(METHODS)}")
    return methods.REFERENCE.get(name, METHODS[name]) if reference else METHODS[name]


@dataclass
class Ledger:
    """The one place that counts what a run spends, in total over its agents."""

    evaluations: int = 0  # prompts sent for scoring; a duel is two
    distinct: set[tuple[int, int | str]] = field(default_factory=set)  # (agent, prompt)
    writing_calls: int = 0  # LLM calls that write prompts
    communication_rounds: int = 0
    bytes: int = 0

    def charge(self, agent: int, query: Any) -> None:
        prompts = query if isinstance(query, tuple | list) else [query]
        self.evaluations += len(prompts)
        self.distinct.update((agent, p) for p in prompts)

    def totals(self, calls_per_evaluation: int | None) -> dict[str, int | None]:
        """An agent's repeat of a prompt is cached, so only distinct evaluations cost calls."""
        n, each = len(self.distinct), calls_per_evaluation
        return {
            "evaluations": self.evaluations,
            "distinct_evaluations": n,
            "llm_calls": None if each is None else n * each + self.writing_calls,
            "writing_calls": self.writing_calls,
            "communication_rounds": self.communication_rounds,
            "bytes": self.bytes,
        }


@dataclass
class _MeteredServer:
    server: ServerLike
    ledger: Ledger
    floats: int | None

    def aggregate(self, uploads: Sequence[Any]) -> Any:
        message = self.server.aggregate(uploads)
        self.ledger.communication_rounds += 1
        stated = getattr(message, "floats", self.floats)  # a broadcast may state its own size
        for upload in uploads:  # each party that uploads also receives the broadcast
            floats = stated or sum(np.size(x) for x in (*upload, *message) if x is not None)
            self.ledger.bytes += 8 * int(floats)
        return message


def play(
    name: str,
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
    method, ledger = find_method(name, reference), Ledger()
    if unknown := set(settings or {}).difference(*(m.options() for m in METHODS.values())):
        known = ", ".join(method.options()) or "none"
        raise ValueError(f"there is no setting {min(unknown)!r}; {name} has {known}")
    settings = method.settings(settings or {})
    pools = [range(len(u)) for u in setup.arms] if pools is None else pools

    def write(request: str, llm: Callable[[str], str] | None = setup.write) -> str:
        if llm is None:
            raise ValueError(f"{name} writes new prompts, so it needs a live LLM")
        ledger.writing_calls += 1
        return llm(request)

    def answer(t: int, a: int, query: Any) -> Any:
        result = feedback(t, a, query)
        ledger.charge(a, query)
        if watch:
            afterwards.append(watch(t, a, agents[a], query, result))
        return result

    afterwards: list[Callable[[], None]] = []
    agents, server, active = method.build(replace(setup, write=write), **settings)
    if server is not None:
        server = _MeteredServer(server, ledger, method.floats(setup.d) if method.floats else None)
    rounds: list[fedpob.Round] = []
    for t in range(1, check_integer("rounds", setup.rounds, 1) + 1):
        players = active(t) if active else range(len(agents))
        if budget is not None:
            cost = sum(np.size(agents[a].select(t)) for a in players)
            if ledger.evaluations + cost > budget:
                break
        rounds.append(fedpob.play_round(t, agents, server, answer, players))
        while afterwards:
            afterwards.pop(0)()

    def named(a: int, query: Any) -> Any:
        if query is None or method.query == "texts":
            return query
        return [int(pools[a][p]) for p in query] if method.query == "pair" else int(pools[a][query])

    everyone = range(len(agents))
    return {
        "method": name,
        "agents": len(agents),
        "seed": setup.seed,
        "rounds": len(rounds),
        "settings": {k: str(v) if v in (np.inf, -np.inf) else v for k, v in settings.items()},
        "pools": [[int(row) for row in pool] for pool in pools],
        "picks": [[named(a, r.queries.get(a)) for r in rounds] for a in everyone],
        "feedback": [[r.feedback.get(a) for r in rounds] for a in everyone],
        "sync_rounds": [t for t, r in enumerate(rounds, 1) if r.exchanges],
        "best": [_best(method, setup, pools[a], a, agents[a], rounds) for a in everyone],
        **ledger.totals(calls_per_evaluation),
    }


def _best(
    method: Method,
    setup: Setup,
    pool: Sequence[int],
    a: int,
    agent: AgentLike,
    rounds: Sequence[fedpob.Round],
) -> dict[str, Any]:
    """An agent's best observed prompt or, under preference feedback, the one it recommends."""
    seen = [(r.queries[a], r.feedback[a]) for r in rounds if r.feedback.get(a) is not None]
    if not seen:
        return {"row": None, "prompt": None, "score": None}
    if method.query == "texts":
        scored = [pair for texts, scores in seen for pair in zip(texts, scores, strict=True)]
        text, score = max(scored, key=lambda pair: pair[1])
        return {"row": None, "prompt": text, "score": score}
    if method.query == "pair":
        p, score = (agent.recommend() if hasattr(agent, "recommend") else seen[-1][0][0]), None
    else:
        p, score = max(seen, key=lambda pair: pair[1])
    prompt = setup.prompts[a][p] if setup.prompts else None
    return {"row": int(pool[p]), "prompt": prompt, "score": score}


# ---- Recorded scores ---------------------------------------------------------------------------


def load_tables(paths: Iterable[str | Path], prompt_column: str | None = None) -> list[Table]:
    """Every table at or under these paths, embedding the prompts where no .npy is beside them."""
    tables: dict[str, Table] = {}
    for path in dict.fromkeys(Path(path) for path in paths):
        for table in read_tables(path, prompt_column=prompt_column):
            if table.name in tables:  # files of one name in two folders
                table = replace(table, name=f"{path}: {table.name}")
            if table.embeddings is None:
                from fedpob import llm

                table = replace(table, embeddings=llm.embed(table.prompts))
            tables[table.name] = table
    return list(tables.values())


def split_pools(
    n: int, agents: int, seed: int, shared: float = 0.5, slices: int = 10
) -> list[list[int]]:
    """Each agent's rows: a shared part, plus one of `slices` disjoint slices of the rest.

    Agent a's pool does not depend on the number of agents, so it takes slice a mod `slices`.
    Pools are shuffled: every first-round UCB ties, and agents must not all break the tie alike.
    """
    if not 0 <= shared <= 1:
        raise ValueError(f"the shared fraction must be from 0 to 1, not {shared}")
    order = np.random.default_rng([check_integer("seed", seed, 0), 3]).permutation(n)
    common, rest = np.split(order, [max(int(n * shared), shared > 0)])
    own = np.array_split(rest, check_integer("slices", slices, 1))
    pools = [np.append(common, own[a % slices]) for a in range(check_integer("agents", agents, 1))]
    if not all(len(pool) for pool in pools):
        raise ValueError(f"{n} prompts leave an agent with none; share some, or use fewer slices")
    return [
        np.random.default_rng([seed, 4, a]).permutation(p).tolist() for a, p in enumerate(pools)
    ]


def span_coordinates(U: Array) -> Array:
    """The rows of U in an orthonormal basis of their span: the same geometry, fewer columns."""
    return np.asarray(np.linalg.qr(U.T, mode="r")).T if len(U) < U.shape[1] else U


def btl_scale(scale: float | str, scores: Array) -> float:
    """The factor on score differences: a number, or "apohf" for 10 / std of the table."""
    if scale == "apohf":
        return 10 / float(scores.std()) if np.ptp(scores) > 0 else 1.0
    return check_positive("the BTL scale", scale, or_zero=True)  # type: ignore[arg-type]


def replay(
    table: Table,
    method: str = "fedpob",
    agents: int = 1,
    seed: int = 0,
    rounds: int = 50,
    settings: Mapping[str, Any] | None = None,
    *,
    scale: float | str = 1.0,
    shared: float = 0.5,
    slices: int = 10,
    reference: bool = False,
    watch: Watch | None = None,
) -> Run:
    """Run one method on a table of recorded scores, with BTL duels at `scale` if it needs them.

    The record gains `curve`: for each round, the mean over agents of the best score observed so
    far or, under preference feedback, of the first prompt's score.
    """
    found = find_method(method, reference)
    if found.query == "texts":
        raise ValueError(f"{method} writes new prompts, which no table scores: use fedpob optimize")
    if table.embeddings is None:
        raise ValueError(f"{table.name} has no embeddings")
    U, factor = table.embeddings, btl_scale(scale, table.scores)
    pools = split_pools(len(U), agents, seed, shared, slices)
    coordinates = span_coordinates(U) if found.isometric(found.settings(settings or {})) else U
    texts = [[table.prompts[row] for row in pool] for pool in pools]
    setup = Setup([coordinates[pool] for pool in pools], U.shape[1], seed, rounds, texts)
    s = [table.scores[pool] for pool in pools]
    # Methods share their coins, so that they can be paired. Tables do not, or all would share luck.
    mark = zlib.crc32(table.scores.astype("<f4").tobytes())
    coins = [np.random.default_rng([seed, 5, a, mark]) for a in range(agents)]

    def feedback(t: int, a: int, query: Any) -> float:
        if found.query == "row":
            return float(s[a][query])
        return int(coins[a].random() < expit(factor * (s[a][query[0]] - s[a][query[1]])))

    run = play(method, setup, feedback, settings, pools=pools, reference=reference, watch=watch)
    for best in run["best"]:
        best["score"] = float(table.scores[best["row"]])
    picked = table.scores[np.array(run["picks"])]
    running = np.maximum.accumulate(picked if found.query == "row" else picked[..., 0], axis=1)
    run["curve"] = (running if found.query == "row" else picked[..., 0]).mean(axis=0).tolist()
    run["settings"] |= {"shared": shared, "slices": slices}
    if found.query == "pair":  # no real user can observe this maximum, but the paper reports it
        run["running_max"] = running.mean(axis=0).tolist()
        run["settings"]["btl_scale"] = scale
    run["pool_best"] = float(np.mean([scores.max() for scores in s]))
    run["regret"] = max(0.0, run["pool_best"] - float(np.mean([b["score"] for b in run["best"]])))
    return {"table": table.name, "task": table.task, **run}


def _replay_job(job: Mapping[str, Any]) -> Run:
    with threadpool_limits(1):  # the matrices are small: threads only get in each other's way
        return replay(**job)


def replay_many(jobs: Sequence[Mapping[str, Any]], processes: int = 1) -> Iterator[Run]:
    """`replay(**job)` for each job, in order, on this many processes."""
    if check_integer("the number of processes", processes, 1) == 1 or len(jobs) < 2:
        yield from map(_replay_job, jobs)
        return
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(_replay_job, jobs)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def mean_and_error(values: Sequence[float] | Array, tasks: Sequence[str]) -> tuple[float, float]:
    """The mean, and its standard error with the task as the unit (or the run, for one task)."""
    x = np.asarray(values, dtype=float)
    unit = np.unique(tasks, return_inverse=True)[1] if len(set(tasks)) > 1 else np.arange(len(x))
    sums = np.bincount(unit, x - x.mean())
    k = len(sums)
    return float(x.mean()), float(np.sqrt(k / (k - 1) * sums @ sums) / len(x)) if k > 1 else np.nan


if __name__ == "__main__":
    from fedpob.cli import main

    raise SystemExit(main())
