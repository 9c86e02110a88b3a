"""One task's way of scoring replies: a built-in metric, or the user's own."""

import numbers
import re
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from fedpob import metrics
from fedpob._base.plugins import is_plugin, load_plugin, prints_aside
from fedpob.metrics import _advice
from fedpob.metrics._replies import strip_thinking
from fedpob.tasks import Example

OwnMetric = Callable[[str, Sequence[str]], float]
_FEWEST = 2  # answers, from which to give advice


class Grader:
    """`metric` is a name, FILE.py:NAME or a function. `examples` are all those of the task.

    `extract` is the user's regular expression for the answer. The metric then sees only its last
    match in a reply, or that match's first group.
    """

    def __init__(
        self,
        metric: str | OwnMetric,
        examples: Sequence[Example] = (),
        paper: bool = False,
        extract: str | None = None,
    ) -> None:
        self._pattern = None if extract is None else _compiled(extract)
        self.examples = list(examples)
        self.paper = paper
        self.own: OwnMetric | None = None
        if callable(metric) and metric is not metrics.label:
            self.name: str = getattr(metric, "__name__", type(metric).__name__)
            self.own = metric
        elif callable(metric):  # it needs the task's labels, which only we can give it
            self.name = "label"
        elif isinstance(metric, str) and is_plugin(metric):
            self.name = metric
            self.own = _load_metric(metric)
        elif metric in metrics.METRICS:
            self.name = metric
        else:
            names = ", ".join(metrics.METRICS)
            raise ValueError(f"unknown metric {metric!r}; choose from {names}, or FILE.py:NAME")
        self._answers = [tuple(example.answers) for example in self.examples if example.answers]
        self._labels = frozenset(answer for answers in self._answers for answer in answers)
        self._closed = _advice.is_closed([answers[0] for answers in self._answers])

    def score(self, reply: str, answers: Sequence[str]) -> float:
        part = self._part(reply)
        return 0.0 if part is None else self._score(part, answers)

    def _score(self, reply: str, answers: Sequence[str]) -> float:
        if self.own is None and self.name == "label":
            return metrics.label(reply, answers, labels=self._labels)
        if self.own is None:
            return metrics.METRICS[self.name](reply, answers, paper=self.paper)
        value: object = self.own(reply, answers)
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
            value = value.item()
        if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
            raise ValueError(
                f"the metric must give scores from 0 to 1, but {self.name} gave {value!r:.60}"
                f" for the reply {reply!r:.60}"
            )
        return float(value)

    def extract(self, reply: str) -> str:
        """What the metric reads in a reply. A user's own metric gets all of it."""
        part = self._part(reply) or ""
        if self.own is not None:
            return part
        return metrics.extract(part, self.name, paper=self.paper, labels=self._labels)

    def is_unread(self, reply: str) -> bool:
        """Whether no single answer can be read in a reply, which then earns nothing."""
        part = self._part(reply)
        if part is None:
            return True
        return self.own is None and not self.extract(reply)

    def _part(self, reply: str) -> str | None:
        """What the user's pattern finds in a reply, or with no pattern, all of it."""
        if self._pattern is None:
            return reply
        matches = [match for match in self._pattern.finditer(strip_thinking(reply)) if match[0]]
        if not matches:
            return None
        groups = matches[-1].groups() or (matches[-1][0],)
        return next((group for group in groups if group), None)

    def label(self, example: Example) -> str | None:
        """The example's class, if the task's answers are a small closed set."""
        if self._closed and example.answers:
            return example.answers[0]
        return None

    def advice(self) -> list[str]:
        """What to tell the user before the first call."""
        if len(self._answers) < _FEWEST:
            return []
        lines = []
        if self.own is None:
            firsts = [_advice.telling(answers) for answers in self._answers]
            lines.append(_advice.misfit(self.name, firsts))
            lines.append(_advice.better_metric(self.name, firsts))
            lines.append(_advice.constant_reply(self._score, self._answers))
        elif self._closed:  # with few classes, a costly metric runs seldom
            with suppress(Exception):  # a user's metric need not take our made-up replies
                lines.append(_advice.constant_reply(self._score, self._answers))
        return [line for line in lines if line]


def _compiled(pattern: str) -> re.Pattern[str]:
    if not isinstance(pattern, str) or not pattern:
        raise ValueError(f"--extract needs a regular expression, as text, not {pattern!r:.60}")
    try:
        return re.compile(pattern, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"--extract {pattern!r:.80} is no regular expression: {error}") from None


def _load_metric(spec: str) -> OwnMetric:
    """The user's function, with its failures turned into one line that says where they arose."""
    function = load_plugin(spec)
    if not callable(function):
        raise ValueError(f"{spec} is not a function (reply, answers) that gives a score")

    def metric(reply: str, answers: Sequence[str]) -> float:
        try:
            with prints_aside:
                return function(reply, answers)  # type: ignore[no-any-return]
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            line = f", line {frames[0].lineno}" if frames else ""
            raise ValueError(
                f"the metric {spec}{line} failed on the reply {reply!r:.60}:"
                f" {type(error).__name__}: {error}"
            ) from error

    return metric
