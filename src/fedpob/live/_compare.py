"""Score given prompts on the same examples, and compare each with the first."""

import logging
from collections.abc import Sequence

import numpy as np

from fedpob._base.progress import progress_bar
from fedpob.live._inputs import (
    LLM,
    Examples,
    Metric,
    as_examples,
    as_pool,
    open_store,
    without_skipped,
)
from fedpob.live._intervals import NO_GAIN, effective_size, interval, paired_gain
from fedpob.live._records import Compared
from fedpob.live._result import by_class
from fedpob.live._scoring import TEMPLATE, Scorer, Scoring
from fedpob.live._unread import DOUBT, Unread, count_unread
from fedpob.store import Store
from fedpob.tasks import Example

_log = logging.getLogger("fedpob")


def compare(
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
) -> list[Compared]:
    """Each prompt's score and its paired gain over the first, with 95% intervals."""
    rows = as_examples(examples)
    with open_store(store) as store:
        scorer = Scorer(llm, store, rows, Scoring(metric, paper, template, role, extract))
        results, _ = compare_with(scorer, as_pool(prompts).prompts, prepare(scorer, rows, skip))
        scorer.finish()
    return results


def prepare(scorer: Scorer, examples: list[Example], skip: Sequence[str]) -> list[Example]:
    """The examples to score. It says what looks wrong with them, and makes no call."""
    left = without_skipped(skip, examples)
    if not left:
        raise ValueError("there are no examples to score on")
    for line in scorer.grader.advice():
        _log.warning("%s", line)
    return left


def compare_with(
    scorer: Scorer, prompts: Sequence[str], examples: list[Example]
) -> tuple[list[Compared], Unread]:
    cases = [(prompt, example) for prompt in prompts for example in examples]
    with progress_bar(len(cases), "call") as bar:
        outcomes = scorer.outcomes(cases, bar.update)
    n = len(examples)
    size = effective_size(examples)
    scores = np.reshape([outcome.score for outcome in outcomes], (-1, n))
    results: list[Compared] = []
    for i, prompt in enumerate(prompts):
        gain = paired_gain(scores[i] - scores[0], size)
        if prompt == prompts[0]:
            gain = NO_GAIN.copy()
        own = outcomes[i * n : (i + 1) * n]
        result: Compared = {
            "prompt": prompt,
            "score": interval(scores[i], size),
            "gain": gain if i > 0 else None,
            "classes": by_class(scorer.grader, own),
            "unread": sum(outcome.unread for outcome in own),
        }
        results.append(result)

    winner = prompts[int(scores.mean(axis=1).argmax())]
    unread = count_unread(outcomes, outcomes, winner)
    if unread["decisive"]:
        _log.warning(DOUBT)
    return results, unread
