"""`--shots`: each prompt also competes with a few sets of its team's demonstrations after it.

Only the team's own LLM requests hold those examples. Embeddings and agents get a set's number.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, wraps
from itertools import cycle, islice, product
from typing import Any, NamedTuple

import numpy as np

from fedpob import Array
from fedpob._base import streams
from fedpob._client.embeddings import unit_rows
from fedpob.live._job import Job
from fedpob.live._lineup import Lineup
from fedpob.live._requests import TEMPLATE, checked_template
from fedpob.live._team import LiveTeam, by_lot
from fedpob.methods import Method, Setup, Team
from fedpob.tasks import Example

SETS = 4
_WEIGHT = 0.5  # in an embedding, sets then differ about as much as the prompts of a pool do
# The lines of a template after its prompt, if they end by asking for the answer.
_FRAME = re.compile(r"\{prompt\}\s*\n(?!.*\{prompt\})(.*\{input\}.*[:：])\s*\Z", re.DOTALL)


class Shots(NamedTuple):
    text: str  # to append to a prompt
    places: list[str]  # the rows that it quotes


class ShotLineup(Lineup):
    """A plain lineup, and after its rows each agent's prompts once more with each set."""

    def __init__(self, plain: Lineup) -> None:
        self._plain = plain
        self.teams = plain.teams
        self.pool_files = plain.pool_files
        self.prompts = list(plain.prompts)
        self.stand_ins = list(plain.prompts)
        self.quotes = {}
        self._row_of = {prompt: row for row, prompt in enumerate(plain.prompts)}
        self._origins = [(row, 0) for row in range(len(plain.prompts))]  # a plain row, and a set
        self.rows = []
        for team, own in zip(plain.teams, plain.rows, strict=True):
            sets = enumerate(sets_of(team, plain.plan.job), 1)
            added = [self._add(row, number, shots) for row, (number, shots) in product(own, sets)]
            self.rows.append(list(dict.fromkeys([*own, *added])))
            team.scorer.examined.update(self.quotes)  # braces in an example are no variable
        self.plan = plain.plan._replace(method=self._blind(plain.plan.method))

    def _add(self, row: int, number: int, shots: Shots) -> int:
        """The row of a plain prompt with this set after it."""
        prompt = self.prompts[row] + shots.text
        self.quotes[prompt] = shots.places
        if prompt not in self._row_of:
            self._row_of[prompt] = len(self.prompts)
            self.prompts.append(prompt)
            self.stand_ins.append(f"{self.prompts[row]}\n\n[worked examples {number}]")
            self._origins.append((row, number))
        return self._row_of[prompt]

    def _blind(self, method: Method) -> Method:
        """Agents put the words of their prompts into messages, so they must see no example."""
        texts = [[self.stand_ins[row] for row in own] for own in self.rows]

        @wraps(method.build)  # its signature holds the settings
        def build(setup: Setup, **settings: Any) -> Team:
            return method.build(replace(setup, prompts=texts), **settings)

        return replace(method, build=build)

    @cached_property
    def embeddings(self) -> Array:
        """The plain prompt's, moved in a direction of its set's own, which all teams draw alike."""
        U = self._plain.embeddings
        rng = np.random.default_rng([self.plan.job.seed, streams.SHOT_SETS])
        directions = unit_rows(rng.standard_normal((SETS, U.shape[1])), SETS)
        moves = np.vstack([np.zeros(U.shape[1]), _WEIGHT * directions])
        rows, numbers = np.transpose(self._origins)
        return unit_rows(U[rows] + moves[numbers], len(rows))


def sets_of(team: LiveTeam, job: Job) -> list[Shots]:
    """Two sets of `job.shots` examples, one of half as many, and one of a single example.

    All prompts get the same sets, so what a method learns of a set holds for the whole pool.
    """
    examples = _classes_in_turn(team, job.seed)
    most = min(job.shots, len(examples))
    waiting = cycle(examples)
    frame = _frame(checked_template(job.template, job.role))
    sizes = [most, most, math.ceil(most / 2), 1]
    return [_written_out(list(islice(waiting, size)), frame) for size in sizes]


def _classes_in_turn(team: LiveTeam, seed: int) -> list[Example]:
    """One row for each input. Examples that all had one answer would teach that answer."""
    distinct = {example.input.strip(): example for example in team.splits.demonstrations}
    met: Counter[str | None] = Counter()
    turn = {}
    for example in by_lot(list(distinct.values()), seed):
        label = team.grader.label(example)
        met[label] += 1
        turn[example] = met[label]
    return sorted(turn, key=turn.__getitem__)


def _frame(template: str) -> str:
    """An example is laid out like the input that follows it, where the template allows."""
    found = _FRAME.search(template)
    return found[1] if found else _frame(TEMPLATE)


def _written_out(examples: Sequence[Example], frame: str) -> Shots:
    cases = [f"\n\n{frame.replace('{input}', e.input)} {e.answers[0]}" for e in examples]
    return Shots("".join(cases), [example.place for example in examples])


def shot_lines(shots: int, quoted: Sequence[str]) -> list[str]:
    """For the report. `quoted` has the rows of the examples in the winner."""
    if not shots:
        return []
    if not quoted:
        return ["Shots: the best prompt is one without worked examples"]
    warning = f"the best prompt quotes {len(quoted)} of your examples, for all who see it to read"
    return [f"Shots: {warning}:", *(f"  {place}" for place in quoted)]
