"""A party's prompts and its way to score them: a recorded table, or examples and an LLM."""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from federation.config import POOL_FLAGS, NodeConfig
from federation.protocol import Pool, Terms, public_pool, races, writes
from fedpob import Array, cli, live, llm, outcomes, tasks
from fedpob.store import Stopped

_log = logging.getLogger("fedpob")


class Result(NamedTuple):
    picks: list[Any]
    best: Any  # the best prompt's row or, if the method wrote it, its text
    score: float | None = None
    finalists: Sequence[Mapping[str, Any]] = ()  # of a race
    partners: dict[str, float] | None = None  # how alike the other nodes of a race look

    def text(self, pool: Pool) -> str:
        if isinstance(self.best, str):
            return self.best
        return str(pool.prompts[self.best])


class TableParty:
    """Recorded scores: one for each prompt or, for a race, for each prompt on each example."""

    def __init__(self, path: Path, encoder: str, terms: Terms) -> None:
        table: outcomes.OutcomeTable | tasks.Table
        if races(terms):
            table = outcomes.read_outcomes(path)
            rng = np.random.default_rng(terms["seed"])  # a race needs its examples shuffled
            self._scores = rng.permutation(table.outcomes, axis=1)
        else:
            table = _one_table(path)
            self._scores = table.scores[:, None]
        embeddings = _embedded(table.prompts, table.embeddings, encoder)
        self.pool = Pool(table.prompts, embeddings, examples=self._scores.shape[1])
        examples = self._scores.tobytes() if races(terms) else b""
        self.fingerprint = _fingerprint(self.pool, examples)

    def score(self, row: Any) -> float:
        return float(self._scores[row].mean())

    def scores(self, cells: Sequence[tuple[int, int]]) -> list[float]:
        return [float(self._scores[row, example]) for row, example in cells]

    def report(self, result: Result) -> None:
        _print_best(self.pool, result)


class WordParty(TableParty):
    """No table scores new prompts, so FedOne gets a toy task: use the best prompt's words."""

    def __init__(self, path: Path, encoder: str, terms: Terms) -> None:
        table = _one_table(path)
        best = table.prompts[table.scores.argmax()]
        self._wanted = set(best.lower().split())
        self.pool = public_pool(terms)
        self.fingerprint = _fingerprint(self.pool, best.encode())

    def score(self, row: Any) -> float:
        return float(np.mean([word in self._wanted for word in row.lower().split()]))


def table_party(path: Path, encoder: str, terms: Terms) -> TableParty:
    kind = WordParty if writes(terms) else TableParty
    return kind(path, encoder, terms)


def _one_table(path: Path) -> tasks.Table:
    table, *more = tasks.read_tables(path)
    if more:
        raise ValueError(f"{path}: a node's table needs one column of scores")
    return table


class LiveParty:
    """The team that `fedpob optimize` makes of the node's flags."""

    def __init__(
        self,
        team: live.Party,
        read: tasks.Pool | None,
        config: NodeConfig,
        terms: Terms,
        meter: Path,
    ) -> None:
        self._team = team
        self._agents = terms["agents"]
        self._meter = meter
        self.score = team.score
        self.scores = team.scores
        examples = b""
        if races(terms):
            self.pool = Pool(team.prompts, team.embeddings, team.examples, team.start, team.inputs)
            count = f"{team.examples} {team.start} ".encode()
            examples = count + Path(config.flags["examples"]).read_bytes()
        elif writes(terms):
            self.pool = public_pool(terms)
        elif read and not config.flags.get("shots"):
            # `team` scales the rows once more, which would change the fingerprint
            self.pool = Pool(read.prompts, _embedded(read.prompts, read.embeddings, config.encoder))
        else:
            self.pool = Pool(team.prompts, team.embeddings)
        self.fingerprint = _fingerprint(self.pool, examples)

    def report(self, result: Result) -> None:
        try:
            text = self._team.finish(
                result.picks,
                result.best,
                result.finalists,
                partners=result.partners,
                agents=self._agents,
            )
        except RuntimeError:  # the test could not be bought, but the search has its answer
            _print_best(self.pool, result)
            raise
        print(f"{text}Spent: {_calls_made(self._meter):,} calls", flush=True)


Party = TableParty | LiveParty


@contextmanager
def open_party(config: NodeConfig, terms: Terms, meter: Path) -> Iterator[Party]:
    """`meter` is the file that counts this run's calls, over all the processes that serve it."""
    if config.table:
        yield table_party(config.table, config.encoder, terms)
        return
    options: dict[str, Any] = {**config.flags, "out": config.out}
    if writes(terms):
        read = None
        options = _with_shared_prompts(
            options, terms, meter.with_name(f"prompts-{meter.stem}.json")
        )
    else:
        read = _read_pool(config.flags)
    options |= {"method": terms["method"], "seed": terms["seed"], "calls": terms.get("calls")}
    if read and read.embeddings is not None:
        options.pop("embedding-model", None)  # it only names the model that made them
    cap = options.get("max-calls")
    if cap is not None:
        options["max-calls"] = max(0, cap - _calls_made(meter))
    if "base-url" not in options:  # only the config may say where a party's examples go
        os.environ.pop("OPENAI_BASE_URL", None)

    # A method that scores whole prompts uses every example, unless it is told how many.
    hold_out = races(terms) or "validation-size" in options
    if not hold_out:
        options["validation-size"] = sys.maxsize
    try:
        with cli.open_party(options, hold_out=hold_out) as team:
            team.watch_calls(lambda calls: _count_calls(meter, calls))
            yield LiveParty(team, read, config, terms, meter)
    except Stopped:
        if cap is not None:  # the error counts only the calls of this process
            _log.warning("this run has made %d calls, and max-calls is %d", _calls_made(meter), cap)
        raise


def _with_shared_prompts(options: dict[str, Any], terms: Terms, path: Path) -> dict[str, Any]:
    """The node's flags, with the run's prompts in place of its own pool."""
    tasks.write_text(path, json.dumps([{"prompt": prompt} for prompt in terms["prompts"]]))
    others = {name: value for name, value in options.items() if name not in POOL_FLAGS}
    return others | {"prompts": path}


def _read_pool(flags: Mapping[str, Any]) -> tasks.Pool | None:
    """The pool and its .npy, unless the party is to write, embed or decode it."""
    if "prompts" not in flags or "embedding-url" in flags or "encoding" in flags:
        return None
    column = flags.get("prompt-column")
    return tasks.read_pool(
        flags["prompts"], embeddings=flags.get("embeddings"), prompt_column=column
    )


def _embedded(prompts: list[str], embeddings: Array | None, encoder: str) -> Array:
    if embeddings is None:
        return llm.embed(prompts, encoder)  # cached, so torch loads only once
    return embeddings


def _fingerprint(pool: Pool, examples: bytes) -> str:
    data = json.dumps(pool.prompts).encode() + pool.embeddings.tobytes() + examples
    return hashlib.sha256(data).hexdigest()


def _count_calls(meter: Path, calls: int) -> None:
    """One dot for each call, written before the call, so that no crash can hide one."""
    with meter.open("a") as file:
        file.write("." * calls)


def _calls_made(meter: Path) -> int:
    return meter.stat().st_size if meter.exists() else 0


def _print_best(pool: Pool, result: Result) -> None:
    print(f"Best prompt: {tasks.printable(result.text(pool))}", flush=True)
    if result.partners:
        chances = ", ".join(f"{kind} {chance:.0%}" for kind, chance in result.partners.items())
        print(f"Partners, by the chance of each case: {chances}", flush=True)
