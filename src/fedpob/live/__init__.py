"""Find a good prompt against a live LLM: `optimize`, and its parts.

The LLM is a model from `fedpob.llm`, or any `str -> str` callable. A run is a pure function of
its arguments and the stored replies, so running it again with the same store resumes it.

Read `_run.py` first: it tells a run from start to end. These files hold its steps, in order.

    _job               the arguments, their defaults, and the checks before any call
    _splits, _team     each team's demonstrations, validation and test examples
    _pools, _lineup    the prompts, and which agent has which
    _scoring, _grading a request for each prompt and example, and a score for each reply
    _race or _search   the method at work, on single calls or on whole prompts
    _result            the winner, and its score on the test
    _report, _saving   what is printed, and what is written
"""

from fedpob.live._compare import compare
from fedpob.live._party import Party
from fedpob.live._pools import make_pool
from fedpob.live._run import optimize
from fedpob.live._scoring import TEMPLATE, record, score

__all__ = ["TEMPLATE", "Party", "compare", "make_pool", "optimize", "record", "score"]
