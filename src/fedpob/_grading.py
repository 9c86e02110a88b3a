"""One task's way of scoring replies: a built-in metric, or the user's own."""

import numbers
import traceback
from collections.abc import Callable, Sequence

import numpy as np

from fedpob import metrics
from fedpob._plugins import is_plugin, load_plugin
from fedpob.tasks import Example

OwnMetric = Callable[[str, Sequence[str]], float]
MOST_LABELS = 100


class Grader:
    """`metric` is a name, FILE.py:NAME or a function. `examples` are all those of the task."""

    def __init__(
        self, metric: str | OwnMetric, examples: Sequence[Example] = (), paper: bool = False
    ) -> None:
        self.examples = list(examples)
        self.paper = paper
        self.own: OwnMetric | None = None
        if callable(metric):
            self.name: str = getattr(metric, "__name__", type(metric).__name__)
            self.own = metric
        elif isinstance(metric, str) and is_plugin(metric):
            self.name = metric
            self.own = _load_metric(metric)
        elif metric in metrics.METRICS:
            self.name = metric
        else:
            names = ", ".join(metrics.METRICS)
            raise ValueError(f"unknown metric {metric!r}; choose from {names}, or FILE.py:NAME")
        firsts = [example.answers[0] for example in self.examples if example.answers]
        self._closed = 2 <= len(set(firsts)) <= min(MOST_LABELS, len(firsts) / 2)

    def score(self, reply: str, answers: Sequence[str]) -> float:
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
        if self.own is not None:
            return reply
        return metrics.extract(reply, self.name, paper=self.paper)

    def label(self, example: Example) -> str | None:
        """The example's class, if the task's answers are a small closed set."""
        if self._closed and example.answers:
            return example.answers[0]
        return None

    def advice(self) -> list[str]:
        """What to tell the user before the first call."""
        return []


def _load_metric(spec: str) -> OwnMetric:
    """The user's function, with its failures turned into one line that says where they arose."""
    function = load_plugin(spec)
    if not callable(function):
        raise ValueError(f"{spec} is not a function (reply, answers) that gives a score")

    def metric(reply: str, answers: Sequence[str]) -> float:
        try:
            return function(reply, answers)  # type: ignore[no-any-return]
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            line = f", line {frames[0].lineno}" if frames else ""
            raise ValueError(
                f"the metric {spec}{line} failed on the reply {reply!r:.60}:"
                f" {type(error).__name__}: {error}"
            ) from error

    return metric
