"""What a caller may pass for an LLM, examples or a pool, turned into one form each."""

import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fedpob.llm import Function, Model
from fedpob.store import Store
from fedpob.tasks import Example, Pool

_log = logging.getLogger("fedpob")

LLM = Model | Callable[[str], str]
Examples = Sequence[Example | tuple[str, str | Sequence[str]]]
Metric = str | Callable[[str, Sequence[str]], float]
Prompts = Pool | Sequence[str]


def open_store(store: Store | None, path: Path | None = None) -> AbstractContextManager[Store]:
    """The caller's store, which stays open, or else a new one."""
    return nullcontext(store) if store else Store(path)


def progress_bar(total: int, unit: str, hidden: bool = False) -> Any:
    return tqdm(total=total, unit=unit, leave=False, disable=hidden or None)  # None: if no terminal


def as_model(llm: LLM, store: Store) -> Model:
    if isinstance(llm, Model):
        return llm
    if not callable(llm):
        raise ValueError(f"the LLM must be a model from fedpob.llm or a callable, not {llm!r:.60}")
    if store.path:  # nothing tells a later run whether a bare function is still the same one
        _log.warning("to reuse its stored replies, name the LLM: fedpob.llm.Function(f, name)")
    return Function(llm, f"unnamed {uuid.uuid4().hex[:12]}")


def as_examples(examples: Examples, labelled: bool = True) -> list[Example]:
    rows = []
    for i, e in enumerate(examples, 1):
        row: Any = (e.input, e.answers) if isinstance(e, Example) else e
        x, y = (row, ()) if isinstance(row, str) else row if len(row) == 2 else (None, ())
        answers = tuple(y) if isinstance(y, list | tuple) else (y,)
        if not all(isinstance(text, str) for text in (x, *answers)) or (labelled and not answers):
            raise ValueError(f"example {i} must be an input and its answers, all of them text")
        rows.append(Example(str(x), answers))
    return rows


def as_pool(prompts: Prompts) -> Pool:
    if isinstance(prompts, Pool):
        return prompts
    if isinstance(prompts, str) or not len(prompts) or not all(isinstance(p, str) for p in prompts):
        raise ValueError("a pool must be a list of one or more prompts")
    return Pool(list(prompts), None)
