"""Find a good prompt against a live LLM: `optimize`, and its parts.

The LLM is a model from `fedpob.llm`, or any `str -> str` callable. A run is a pure function of
its arguments and the stored replies, so running it again with the same store resumes it.
Read `_optimize.py` first.
"""

from fedpob.live._compare import compare
from fedpob.live._optimize import optimize
from fedpob.live._party import Party
from fedpob.live._pools import make_pool
from fedpob.live._scoring import TEMPLATE, record, score

__all__ = ["TEMPLATE", "Party", "compare", "make_pool", "optimize", "record", "score"]
