"""Send a prompt with each example to the LLM, and score the replies."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fedpob import Array
from fedpob._base.progress import progress_bar
from fedpob.live._grading import Grader
from fedpob.live._inputs import (
    LLM,
    Examples,
    Metric,
    as_examples,
    as_model,
    as_pool,
    open_store,
    without_skipped,
)
from fedpob.live._refusals import Refusals, RefusedRow, Silence
from fedpob.live._requests import TEMPLATE as TEMPLATE
from fedpob.live._requests import checked_template, notice_unfilled, question
from fedpob.llm import Question, ask_whole
from fedpob.store import Reply, Store
from fedpob.tasks import Example

_ZERO_PROMPTS = 5  # prompts that score nothing before we say so in the middle of a run,
_ZERO_INPUTS = 10  # if they have met this many inputs; a race begins on two, which may be hard
_CHUNK = 2000  # requests of a table that are built at a time
_log = logging.getLogger("fedpob")

Case = tuple[str, Example]  # a prompt, and the example to try it on


class Outcome(NamedTuple):
    prompt: str
    example: Example
    reply: str
    extracted: str  # what the metric read in the reply
    score: float
    cut: bool
    refusal: str  # the provider's reason, or ""
    unread: bool = False  # a reply came, but no single answer could be read in it


class Scoring(NamedTuple):
    """How a reply is asked for, and how it is scored."""

    metric: Metric
    paper: bool
    template: str
    role: str = "user"
    extract: str | None = None  # the user's regular expression for the answer in a reply


class Scorer:
    """Buys and grades replies, and remembers them. Call `finish` before reporting a result.

    `examples` are all those of the task, since some metrics need to know every label.
    """

    def __init__(
        self, llm: LLM, store: Store, examples: Sequence[Example], scoring: Scoring
    ) -> None:
        self.grader = Grader(scoring.metric, examples, scoring.paper, scoring.extract)
        self.model = as_model(llm, store)
        self.store = store
        self.template = checked_template(scoring.template, scoring.role)
        self.role = scoring.role
        self._outcomes: dict[tuple[str, Example, str], Outcome] = {}
        self._refusals = Refusals()
        self.silence = Silence()
        self.examined: set[str] = set()  # prompts in which to look for no unfilled variable
        self._variables_said = False
        self._zeros: list[Outcome] = []
        self._zero_prompts: set[str] = set()
        self._zero_inputs: set[str] = set()
        self._zeros_settled = False  # a reply has scored, or we have said that none does

    @property
    def history(self) -> list[Outcome]:
        """Every distinct outcome so far, in the order of asking."""
        return list(self._outcomes.values())

    def refusals(self) -> list[RefusedRow]:
        return self._refusals.by_row()

    def request(self, prompt: str, x: str) -> Question:
        """What is sent for a prompt and an input."""
        if not self._variables_said and prompt not in self.examined:
            self.examined.add(prompt)
            self._variables_said = notice_unfilled([prompt], self.template)
        return question(self.template, self.role, prompt, x)

    def replies(self, cases: Sequence[Case]) -> list[str]:
        """The replies alone, for examples that need have no answers."""
        return [reply.text for reply in self._ask(cases)]

    def outcomes(
        self, cases: Sequence[Case], bought: Callable[[], object] | None = None
    ) -> list[Outcome]:
        """Buy all the cases at once, on all workers. `bought` is called for each reply."""
        graded: dict[int, Outcome] = {}

        def grade(i: int, reply: Reply) -> None:
            """At once, so that a fault shows before more is paid."""
            graded[i] = self._grade(cases[i], reply)
            self._watch_zeros(graded[i])
            if bought:
                bought()

        self._ask(cases, grade)
        outcomes = [graded[i] for i in range(len(cases))]
        for outcome in outcomes:
            self._outcomes[outcome.prompt, outcome.example, outcome.example.place] = outcome
        return outcomes

    def scores(self, prompt: str, examples: Sequence[Example]) -> Array:
        return np.asarray(self.table([prompt], examples)[0])

    def table(
        self,
        prompts: Sequence[str],
        examples: Sequence[Example],
        bought: Callable[[], object] | None = None,
    ) -> Array:
        """The score of each prompt (a row) on each example (a column)."""
        if not examples:
            raise ValueError("there are no examples to score on")
        self.silence.expect(prompts)
        cases = [(prompt, example) for prompt in prompts for example in examples]
        scores: list[float] = []
        for first in range(0, len(cases), _CHUNK):
            chunk = self.outcomes(cases[first : first + _CHUNK], bought)
            scores += [outcome.score for outcome in chunk]
        return np.reshape(scores, (len(prompts), len(examples)))

    def finish(self, *, list_refusals: bool = True) -> None:
        """Stop if most requests were refused, and give the notices that are still due."""
        self._refusals.check()
        if list_refusals:
            self._refusals.announce()
        self._explain_zeros()

    def _ask(
        self, cases: Sequence[Case], grade: Callable[[int, Reply], None] | None = None
    ) -> list[Reply]:
        self.silence.expect(prompt for prompt, _ in cases)
        questions = [
            self.request(prompt, example.input)._replace(place=example.place)
            for prompt, example in cases
        ]

        def watch(i: int, reply: Reply) -> None:
            self._refusals.add(cases[i][0], questions[i], reply)
            self._refusals.check_early()
            self.silence.add(cases[i][0], reply)
            if grade:
                grade(i, reply)

        excused = self.silence.may_be_the_prompts_fault
        return ask_whole(self.model, questions, self.store, watch=watch, excused=excused)

    def _grade(self, case: Case, reply: Reply) -> Outcome:
        prompt, example = case
        if reply.refusal:
            return Outcome(prompt, example, "", "", 0.0, False, reply.refusal)
        extracted = self.grader.extract(reply.text)
        score = self.grader.score(reply.text, example.answers)
        unread = not score and self.grader.is_unread(reply.text, example.answers)
        return Outcome(prompt, example, reply.text, extracted, score, reply.cut, "", unread)

    def _watch_zeros(self, outcome: Outcome) -> None:
        if outcome.score:
            self._zeros_settled = True
        if self._zeros_settled or outcome.refusal:
            return
        self._zeros.append(outcome)
        self._zero_prompts.add(outcome.prompt)
        self._zero_inputs.add(outcome.example.input)
        enough = min(_ZERO_INPUTS, len(self.grader.examples))
        if len(self._zero_prompts) >= _ZERO_PROMPTS and len(self._zero_inputs) >= enough:
            self._explain_zeros()

    def _explain_zeros(self) -> None:
        """A strong model that scores nothing is usually right, in words that the metric misses."""
        if self._zeros_settled or not self._zeros:
            return
        self._zeros_settled = True
        outcome = self._zeros[0]
        shown = {
            "input": outcome.example.input,
            "reply": outcome.reply,
            "extracted": outcome.extracted,
            "target": outcome.example.answers[0],
        }
        sample = "; ".join(f"{name} {text[:300]!r}" for name, text in shown.items())
        _log.warning("so far every score is 0; is it the --metric or the --template? %s", sample)


def score(
    llm: LLM,
    prompt: str,
    examples: Examples,
    *,
    metric: Metric = "exact",
    paper: bool = False,
    template: str = TEMPLATE,
    role: str = "user",
    skip: Sequence[str] = (),
    store: Store | None = None,
    extract: str | None = None,
) -> float:
    """One prompt's mean score on the examples. `paper` selects the paper's form of the metric.

    Under `role="system"` the prompt is the system message. `skip` names rows to leave out.
    `extract` is a regular expression for the answer in a reply.
    """
    (mean,) = record(
        llm,
        [prompt],
        examples,
        metric=metric,
        paper=paper,
        template=template,
        role=role,
        skip=skip,
        store=store,
        extract=extract,
    )
    return float(mean)


def record(
    llm: LLM,
    prompts: Sequence[str],
    examples: Examples,
    *,
    metric: Metric = "exact",
    paper: bool = False,
    template: str = TEMPLATE,
    role: str = "user",
    skip: Sequence[str] = (),
    store: Store | None = None,
    extract: str | None = None,
) -> Array:
    """Every prompt's `score` on the same examples."""
    pool = as_pool(prompts).prompts
    rows = as_examples(examples)
    with open_store(store) as store:
        scorer = Scorer(llm, store, rows, Scoring(metric, paper, template, role, extract))
        rows = without_skipped(skip, rows)
        with progress_bar(len(pool) * len(rows), "call") as bar:
            table = scorer.table(pool, rows, bar.update)
    scorer.finish()
    return np.asarray(table.mean(axis=1))
