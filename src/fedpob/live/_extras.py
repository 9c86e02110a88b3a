"""Say before the first call if a run needs the `models` extra, which brings torch.

With `stop`, a missing extra is an error. Otherwise, as in a dry run, it is a notice.
"""

import logging
from importlib.util import find_spec

from fedpob._harness.registry import untuned
from fedpob.live._job import Plan
from fedpob.llm import MPNET

_INSTALL = 'pip install ".[models]"'
_log = logging.getLogger("fedpob")


def can_embed_here() -> bool:
    return find_spec("sentence_transformers") is not None


def uses_embeddings(plan: Plan) -> bool:
    return plan.method.query != "texts" and untuned(plan.method.name) not in ("halving", "random")


def can_do_without_embeddings(plan: Plan) -> bool:
    return untuned(plan.method.name) == "fedpob-race" or not uses_embeddings(plan)


def check_embeddings(plan: Plan, stop: bool) -> None:
    beside_pools = plan.pools and all(pool.embeddings is not None for pool in plan.pools)
    at_hand = plan.job.embeddings is not None or beside_pools or can_embed_here()
    if at_hand or not uses_embeddings(plan):
        return
    if can_do_without_embeddings(plan):
        _log.warning(
            "there are no embeddings, so the race compares prompts by their words, which does "
            "about as well; %s or --embedding-url adds them",
            _INSTALL,
        )
        return
    ways = f"{_INSTALL} for {MPNET}, or give --embedding-url and --embedding-model"
    if plan.job.judge is None and not plan.races:
        ways += "; a race (--calls N) needs none"
    _say(f"{plan.method.name} needs the prompts' embeddings: {ways}", stop)


def check_local_model(name: str, stop: bool) -> None:
    if find_spec("transformers") is None or find_spec("torch") is None:
        _say(f"{name} needs {_INSTALL}; for a model at an endpoint, give --base-url", stop)


def check_local_embedder(name: str, stop: bool) -> None:
    if not can_embed_here():
        _say(f"{name} needs {_INSTALL}; for a model at an endpoint, give --embedding-url", stop)


def _say(message: str, stop: bool) -> None:
    if stop:
        raise ValueError(message)
    _log.warning("%s", message)
