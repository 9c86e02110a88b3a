"""The search for a prompt, from the examples to each team's tested winner."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedpob.live._bounds import most_calls
from fedpob.live._inputs import LLM, Metric, Prompts
from fedpob.live._job import Embeddings, Job, TeamExamples
from fedpob.live._judges import Judge
from fedpob.live._race import race
from fedpob.live._scoring import TEMPLATE
from fedpob.live._search import search
from fedpob.live._session import Finished, Session, open_session
from fedpob.methods import Method
from fedpob.store import Store


def optimize(
    llm: LLM,
    examples: TeamExamples,
    prompts: Prompts | Sequence[Prompts] | None = None,
    *,
    embeddings: Embeddings | None = None,
    start: str | None = None,
    test: TeamExamples | None = None,
    validation_size: int = 50,
    metric: Metric = "exact",
    paper: bool = False,
    template: str = TEMPLATE,
    method: str | Method | None = None,
    settings: Mapping[str, Any] | None = None,
    agents: int | None = None,
    shared: float = 0.5,
    rounds: int = 50,
    budget: int | None = None,
    seed: int = 0,
    judge: str | Judge | None = None,
    judge_llm: LLM | None = None,
    criterion: str | None = None,
    btl_scale: float | str = 1.0,
    writer: LLM | None = None,
    pool_size: int = 100,
    store: Store | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
    calls: int | None = None,
    role: str = "user",
    skip: Sequence[str] = (),
) -> dict[str, Any]:
    """Search for the best prompt and return the run's record; see its "winner".

    `prompts` is a pool, one pool per agent, or None to have `writer` make one. `embeddings` has a
    row for each prompt, or is a function of texts; the default is MPNet. `calls` races the pool on
    that many calls for each agent. `judge` is "human", "llm" or a function
    `(input, reply 0, reply 1) -> 0, 1 or None`. With `dry_run`, the result is only the most calls
    that each stage may make. docs/optimize.md describes the rest.

    `examples` and `test` may hold several teams' examples, as a list or by name. Each winner is
    then under the record's "teams"; see docs/teams.md.
    """
    job = Job(**locals())  # nothing but the arguments is defined yet
    with open_session(job) as session:
        if dry_run:
            return most_calls(session.plan, session.teams)
        return run(session).record


def run(session: Session) -> Finished:
    if session.plan.races:
        return session.finish(*race(session.plan, session.lineup))
    return session.finish(*search(session.plan, session.lineup, session.writer, session.store))
