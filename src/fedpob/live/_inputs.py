"""What a caller may pass for an LLM, examples or a pool, turned into one form each."""

import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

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


def as_model(llm: LLM, store: Store) -> Model:
    if isinstance(llm, Model):
        return llm
    if not callable(llm):
        raise ValueError(f"the LLM must be a model from fedpob.llm or a callable, not {llm!r:.60}")
    if store.path:  # nothing tells a later run whether a bare function is still the same one
        _log.warning("to reuse its stored replies, name the LLM: fedpob.llm.Function(f, name)")
    return Function(llm, f"unnamed {uuid.uuid4().hex[:12]}")


def as_examples(examples: Examples, labelled: bool = True, name: str = "example") -> list[Example]:
    """Those that come from no file get a place such as "example 3"."""
    rows = []
    for i, given in enumerate(examples, 1):
        x, answers = _input_and_answers(given)
        if not all(isinstance(text, str) for text in (x, *answers)) or (labelled and not answers):
            raise ValueError(f"{name} {i} must be an input and its answers, all of them text")
        place = given.place if isinstance(given, Example) else ""
        rows.append(Example(str(x), answers, place or f"{name} {i}"))
    return rows


def _input_and_answers(given: Any) -> tuple[Any, tuple[Any, ...]]:
    if isinstance(given, str):
        return given, ()
    if isinstance(given, Example):
        given = (given.input, given.answers)
    if len(given) != 2:
        return None, ()
    x, answers = given
    if isinstance(answers, list | tuple):
        return x, tuple(answers)
    return x, (answers,)


def skipped_inputs(skip: Sequence[str], examples: Sequence[Example]) -> set[str]:
    """The inputs of the rows that the user leaves out, each named by its place or its number."""
    if isinstance(skip, str | int):
        skip = [skip]
    inputs = set()
    for name in skip:
        row = _row_named(str(name).strip(), examples)
        _log.warning("%s is left out", row.place)
        inputs.add(row.input)
    return inputs


def without_skipped(skip: Sequence[str], examples: Sequence[Example]) -> list[Example]:
    gone = skipped_inputs(skip, examples)
    return [example for example in examples if example.input not in gone]


def _row_named(name: str, examples: Sequence[Example]) -> Example:
    rows = [row for row in examples if row.place == name]
    rows = rows or [row for row in examples if row.place.endswith(f" {name}")]
    if not rows:
        like = f", as in --skip {examples[0].place!r}" if examples else ""
        raise ValueError(f"--skip {name!r:.100} is no row of the examples: name one{like}")
    if len({row.input for row in rows}) > 1:
        places = " or ".join(repr(row.place) for row in rows[:3])
        raise ValueError(f"--skip {name!r:.100} fits several rows: give {places}")
    return rows[0]


def as_pool(prompts: Prompts) -> Pool:
    if isinstance(prompts, Pool):
        return prompts
    if isinstance(prompts, str) or not len(prompts) or not all(isinstance(p, str) for p in prompts):
        raise ValueError("a pool must be a list of one or more prompts")
    return Pool(list(prompts), None)
