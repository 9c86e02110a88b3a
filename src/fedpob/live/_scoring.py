"""Send a prompt with each example to the LLM, and score the replies."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from fedpob import Array
from fedpob._checks import check_array
from fedpob.live._inputs import LLM, Examples, Metric, as_examples, as_model, as_pool, open_store
from fedpob.llm import Model, ask
from fedpob.metrics import METRICS, extract
from fedpob.store import Store
from fedpob.tasks import Example

TEMPLATE = "Instruction: {prompt}\n\nInput: {input}\n Output:"  # the paper's, space and all
_log = logging.getLogger("fedpob")


@dataclass
class Scorer:
    model: Model
    store: Store
    metric: Metric
    template: str
    paper: bool
    zeros: set[str] | None = field(default_factory=set)  # the prompts so far, while all scored 0

    def __post_init__(self) -> None:
        if not callable(self.metric) and self.metric not in METRICS:
            raise ValueError(f"unknown metric {self.metric!r}; choose from {', '.join(METRICS)}")
        if "{prompt}" not in self.template or "{input}" not in self.template:
            raise ValueError("the template must contain {prompt} and {input}")

    def text(self, prompt: str, x: str) -> str:
        """One pass over the template, so that braces in a prompt or an input stay text."""
        return re.sub(r"\{(prompt)\}|\{input\}", lambda m: prompt if m[1] else x, self.template)

    def replies(self, cases: Sequence[tuple[str, str]]) -> list[str]:
        return ask(self.model, [self.text(prompt, x) for prompt, x in cases], self.store)

    def scores(self, prompt: str, examples: Sequence[Example]) -> Array:
        if not examples:
            raise ValueError("there are no examples to score on")
        replies = self.replies([(prompt, e.input) for e in examples])
        metric, pairs = self.metric, zip(replies, examples, strict=True)
        values = [
            metric(r, e.answers)
            if callable(metric)
            else METRICS[metric](r, e.answers, paper=self.paper)
            for r, e in pairs
        ]
        s = check_array("the metric's values", values, len(examples))
        if s.min() < 0 or s.max() > 1:
            raise ValueError("the metric must give scores from 0 to 1")
        self.zeros = None if self.zeros is None or s.any() else self.zeros | {prompt}
        if len(self.zeros or ()) == 5:  # say so before the rest is paid for
            self.explain_zeros(prompt, examples[0])
        return s

    def explain_zeros(self, prompt: str, e: Example) -> None:
        """A strong model that scores nothing is usually right, in words that the metric misses."""
        if self.zeros:
            self.zeros = None
            reply = self.replies([(prompt, e.input)])[0]
            seen = reply if callable(self.metric) else extract(reply, self.metric, paper=self.paper)
            shown = {"input": e.input, "reply": reply, "extracted": seen, "target": e.answers[0]}
            sample = "; ".join(f"{name} {text[:300]!r}" for name, text in shown.items())
            _log.warning(
                "so far every score is 0; is it the --metric or the --template? %s", sample
            )


def score(
    llm: LLM,
    prompt: str,
    examples: Examples,
    *,
    metric: Metric = "exact",
    paper: bool = False,
    template: str = TEMPLATE,
    store: Store | None = None,
) -> float:
    """One prompt's mean score on the examples. `paper` selects the paper's form of the metric."""
    with open_store(store) as store:
        scorer = Scorer(as_model(llm, store), store, metric, template, paper)
        return float(scorer.scores(prompt, as_examples(examples)).mean())


def record(
    llm: LLM,
    prompts: Sequence[str],
    examples: Examples,
    *,
    metric: Metric = "exact",
    paper: bool = False,
    template: str = TEMPLATE,
    store: Store | None = None,
) -> Array:
    """Every prompt's `score` on the same examples."""
    with open_store(store) as store:
        scorer, rows = (
            Scorer(as_model(llm, store), store, metric, template, paper),
            as_examples(examples),
        )
        with tqdm(as_pool(prompts).prompts, unit="prompt", leave=False, disable=None) as bar:
            scores = np.array([scorer.scores(prompt, rows).mean() for prompt in bar])
        scorer.explain_zeros(prompts[0], rows[0])
    return scores
