"""One team of `optimize`, for a caller that owns the loop, such as a node of a federation."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fedpob import Array
from fedpob._base.cells import Partners
from fedpob._harness.records import recorded_settings
from fedpob.live._finalists import found_by_racing
from fedpob.live._intervals import input_numbers
from fedpob.live._result import Found
from fedpob.live._run import Session
from fedpob.store import Usage
from fedpob.tasks import Example


class Party:
    """A team's pool and examples. `fedpob.cli.open_party` makes one; see docs/teams.md.

    It keeps nothing that its output folder does not, so each step may run in a new process.
    """

    def __init__(self, session: Session) -> None:
        if session.plan.agents > 1:
            raise ValueError("a party is one agent: give it one file of examples and one pool")
        if session.plan.job.judge is not None or session.plan.method.query == "texts":
            raise ValueError(
                "a party scores the prompts of a pool: it has no judge and writes none"
            )
        self._session = session
        self._team = session.teams[0]
        # A caller that names no method may never ask for embeddings.
        session.check_extras(stop=session.plan.races or session.plan.job.method is not None)

    @property
    def prompts(self) -> list[str]:
        """The pool, in the order of its file. In a race it includes the starting prompt.

        With shots, a text only names its set of worked examples, so it is safe to give to an agent.
        """
        return self._session.lineup.stand_ins

    @property
    def _sent(self) -> list[str]:
        """The prompts as the LLM gets them."""
        return self._session.lineup.prompts

    @property
    def embeddings(self) -> Array:
        return self._session.lineup.embeddings

    @property
    def start(self) -> int | None:
        """The row of the starting prompt, if it is in the pool."""
        start = self._session.plan.job.start
        return self.prompts.index(start) if start and start in self.prompts else None

    @property
    def examples(self) -> int:
        """How many examples the search may use. They are shuffled already."""
        return len(self._team.splits.validation)

    @property
    def inputs(self) -> list[int]:
        """A number for each of those examples, which examples with one input share."""
        return input_numbers(self._order)

    @cached_property
    def _order(self) -> list[Example]:
        return self._team.race_order(self._session.plan.job.seed)

    def score(self, row: int) -> float:
        """A prompt's mean score on all of those examples."""
        return self._team.validate(self._sent[row])

    def scores(self, cells: Sequence[Sequence[int]]) -> list[float]:
        """The score of each (row, example), for one call each."""
        cases = [(self._sent[row], self._order[example]) for row, example in cells]
        return [outcome.score for outcome in self._team.scorer.outcomes(cases)]

    def usage(self) -> Usage:
        """What this process has spent."""
        return self._session.store.usage()

    def watch_calls(self, watch: Callable[[int], None]) -> None:
        """Have `watch(calls)` told of calls before they are made, retries included."""
        self._session.store.on_charge = watch

    def finish(
        self,
        picks: Sequence[Any],
        best: int,
        finalists: Sequence[Mapping[str, Any]] = (),
        *,
        partners: Partners | None = None,
        **facts: Any,
    ) -> str:
        """Test the winner, write the files of `optimize`, and return its report.

        `picks` has the query of each round: a row, a pair of rows or, in a race, a list of
        (row, example). `best` is the agent's answer, and a race has `finalists` and `partners`
        too. `facts`, such as the federation's number of `agents`, go into the record.
        """
        plan = self._session.plan
        settings = recorded_settings(plan.method.settings(plan.settings))
        run: dict[str, Any] = {
            "method": plan.method.name,
            "agents": 1,
            "seed": plan.job.seed,
            "rounds": len(picks),
            "settings": settings,
            "pools": [list(range(len(self._sent)))],
            "picks": [[np.asarray(query).tolist() for query in picks]],
            "best": [{"row": int(best), "prompt": self._sent[best], "score": None}],
        }
        if plan.races:
            if not finalists:
                raise ValueError("a race ends with its finalists")
            named = [{**finalist, "prompt": self._sent[finalist["row"]]} for finalist in finalists]
            run |= {"feedback": [[self.scores(cells) for cells in picks]], "finalists": [named]}
            found = found_by_racing(self._team, self._sent, [named], partners)
        else:
            rows = [row for query in picks for row in np.atleast_1d(query)]
            run["evaluations"] = len(rows)
            run["best"][0]["score"] = self.score(best)
            tried = list(dict.fromkeys(self._sent[row] for row in rows))
            found = Found([self._sent[best]], tried, self._sent)
        finished = self._session.finish(run | facts, [found])
        self._session.save(finished)
        return finished.report
