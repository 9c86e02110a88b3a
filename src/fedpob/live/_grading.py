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
from fedpob.metrics._choices import is_readable
from fedpob.metrics._labels import labels_in
from fedpob.metrics._numerals import from_decimal_commas, has_decimal_commas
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
        self._pattern = None if extract is None else compiled(extract)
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
        self._kinds = frozenset(map(_advice.telling, self._answers))
        self._commas = self.name == "number" and has_decimal_commas(" ; ".join(self._labels))

    def score(self, reply: str, answers: Sequence[str]) -> float:
        part = self._part(reply)
        return 0.0 if part is None else self._score(part, answers)

    def _score(self, reply: str, answers: Sequence[str]) -> float:
        if self.own is None and self.name == "label":
            return metrics.label(reply, answers, labels=self._labels)
        if self.own is None and self._commas:  # among answers such as 0,5, the answer 1,125 is 9/8
            answers = [from_decimal_commas(answer) for answer in answers]
            return metrics.number(reply, answers) or metrics.number(
                from_decimal_commas(reply), answers
            )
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

    def is_unread(self, reply: str, answers: Sequence[str] = ()) -> bool:
        """Whether a reply that earned nothing has no single answer that the metric can read."""
        part = self._part(reply)
        if part is None:
            return True
        if self.own is not None:
            return False
        if self.name == "label":
            return len(labels_in(part, self._labels)) != 1
        if self.name == "multi-choice" and not self.paper:
            return not is_readable(part, self._kinds)
        if self.name in ("number", "json") and _advice.misfit(self.name, answers):
            return not metrics.extract(part, "exact")
        return not self.extract(reply)

    def _part(self, reply: str) -> str | None:
        """What the user's pattern finds in a reply, or with no pattern, all of it."""
        if self._pattern is None:
            return reply
        return "".join(found_by(self._pattern, reply)[-1:]) or None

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


def found_by(pattern: re.Pattern[str], reply: str) -> list[str]:
    """Each match of the user's pattern in a reply: its first filled group, or else all of it."""
    matches = [match for match in pattern.finditer(strip_thinking(reply)) if match[0]]
    return [next(filter(None, match.groups() or [match[0]]), "") for match in matches]


def compiled(pattern: str) -> re.Pattern[str]:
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
