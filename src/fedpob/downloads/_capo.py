"""Outcome tables from the pickles of CAPO's runs, which are read without running anything."""

import io
import json
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np


class _Inert:
    """Stands in for every class and function that a pickle names, and only keeps what it gets."""

    arguments: tuple[Any, ...]
    attributes: Any

    def __new__(cls, *arguments: Any) -> "_Inert":
        stand_in = super().__new__(cls)
        stand_in.arguments = arguments
        return stand_in

    def __call__(self, *arguments: Any) -> "_Inert":
        return _Inert(*arguments)

    def __setstate__(self, attributes: Any) -> None:
        self.attributes = attributes


class _InertUnpickler(pickle.Unpickler):
    """A pickle reaches code only through `find_class`, so this one imports and runs nothing."""

    def find_class(self, module: str, name: str) -> type[_Inert]:
        return _Inert


def outcome_table(model: str, pickles: Sequence[bytes]) -> str:
    """The JSON of one table. A prompt that was scored twice keeps its first row."""
    rows: dict[str, list[int]] = {}
    for content in pickles:
        optimizer = _InertUnpickler(io.BytesIO(content)).load()
        task = optimizer.attributes["task"].attributes
        for prompt, row in _whole_rows(task).items():
            rows.setdefault(prompt.strip(), row)

    prompts = sorted(rows)
    outcomes = [rows[prompt] for prompt in prompts]
    table = {"format": 1, "model": model, "prompts": prompts, "outcomes": outcomes}
    return json.dumps(table, separators=(",", ":")) + "\n"


def _whole_rows(task: dict[str, Any]) -> dict[str, list[int]]:
    """Each prompt that was scored on every example, with its scores in the order of their texts."""
    examples = _array_data(task["xs"])
    blocks = dict(task["blocks"])  # CAPO scores a prompt on one block of examples at a time

    scores: dict[str, dict[int, int]] = {}
    for (prompt, block), array in task["prompt_score_cache"].items():
        values = np.frombuffer(_array_data(array), "<f8").astype(int).tolist()
        scores.setdefault(prompt, {}).update(zip(blocks[block], values, strict=True))

    order = sorted(range(len(examples)), key=lambda example: examples[example])
    rows = {}
    for prompt, score_of in scores.items():
        if len(score_of) == len(examples):
            rows[prompt] = [score_of[example] for example in order]
    return rows


def _array_data(array: _Inert) -> Any:
    """The list or the bytes in a NumPy array, which dill saved as a call of `_create_array`."""
    _constructor, _arguments, state, _attributes = array.arguments
    _version, _shape, _dtype, _fortran_order, data = state
    return data
