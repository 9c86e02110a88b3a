"""Divide the examples into demonstrations, validation and test, and keep that division.

A first run cuts one shuffle of the inputs: the test from its head, the validation set after that,
and the demonstrations from its tail. A later run in the same folder leaves each input where it
was, whatever rows or teams were added, deleted or moved. docs/optimize.md describes the file.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedpob._base.checks import check_integer
from fedpob.live._kept import RECORD_FILE, SPLITS_FILE, read_kept, write_kept
from fedpob.tasks import Example

_SHUFFLE_STREAM = 8
_log = logging.getLogger("fedpob")


class Splits(NamedTuple):
    demonstrations: list[Example]
    validation: list[Example]
    test: list[Example]


@dataclass
class _Division:
    """Where the inputs of one task stand under one seed. Inputs are named by their `_key`."""

    seed: int
    validation_size: int | None = 0  # as last asked for; None is all that is left
    rows: list[str] = field(default_factory=list)  # one for each row, in the order first met
    shuffled: list[str] = field(default_factory=list)
    demonstrations: list[str] = field(default_factory=list)
    validation: list[str] = field(default_factory=list)
    test: list[str] = field(default_factory=list)

    def used(self) -> set[str]:
        """The inputs that may have shaped a prompt, and so can never test one."""
        return {*self.demonstrations, *self.validation}

    def only(self, keys: set[str]) -> "_Division":
        """A copy that knows no other inputs, since those may be another team's."""
        parts = (self.rows, self.shuffled, self.demonstrations, self.validation, self.test)
        kept = [[key for key in part if key in keys] for part in parts]
        return _Division(self.seed, self.validation_size, *kept)


def split(
    examples: list[Example],
    test: list[Example] | None,
    size: int | None,
    seed: int,
    demonstrate: bool,
    folder: Path | None = None,
    save: bool = True,
    neighbours: Sequence[Path] = (),
) -> Splits:
    """Three parts that share no input. A `size` of None validates on all that the others leave.

    With a `folder`, the division that is kept there stands, and the new one is kept if `save`.
    `neighbours` are the folders that these examples may have had in a run with other teams.
    """
    if size is not None:
        check_integer("the validation size", size, 1)
    divisions = _read(folder)
    others = _read_neighbours(neighbours)
    deal = _Deal(_division_for(examples, seed, divisions, others), examples)
    shown = deal.demonstrations() if demonstrate else []
    held = deal.test(shown) if test is None else []
    validation = deal.validation(size, taken={*shown, *held})
    splits = Splits(
        deal.examples_of(shown),
        deal.examples_of(validation)[:size],
        deal.examples_of(held) if test is None else _unseen(test, examples),
    )
    if spoiled := _count_used(splits.test, divisions + others):
        _log.warning(
            "an earlier run in %s wrote or chose prompts with %d of these test inputs, so the test "
            "flatters any prompt that you took from it",
            folder,
            spoiled,
        )
    if folder and save:
        _write(folder, divisions)
    return splits


def kept_demonstrations(
    examples: list[Example], seed: int, out: Path, save: bool = True
) -> list[Example]:
    """The rows from which to write a pool. No later run in `out` tests on them."""
    divisions = _read(out)
    others = _read_neighbours(team_folders(out))
    deal = _Deal(_division_for(examples, seed, divisions, others), examples)
    shown = deal.examples_of(deal.demonstrations())
    if save:
        _write(out, divisions)
    return shown


def count_used(examples: Sequence[Example], folder: Path) -> int:
    """How many of the examples a run in this folder wrote or chose prompts with."""
    return _count_used(examples, _read_with_teams(folder))


def held_out(examples: Sequence[Example], folder: Path) -> list[Example]:
    """The examples that runs in this folder tested on, and used for nothing else."""
    divisions = _read_with_teams(folder)
    held = {key for division in divisions for key in division.test}
    held = held.difference(*(division.used() for division in divisions))
    return [e for e in examples if _key(e) in held]


def team_folders(out: Path) -> list[Path]:
    """Those of every run in `out` so far. A folder with a record is another run's `out`."""
    folders = sorted(path.parent for path in out.glob(f"*/{SPLITS_FILE}"))
    return [folder for folder in folders if not (folder / RECORD_FILE).exists()]


class _Deal:
    """Brings a division up to date with today's examples, one part at a time."""

    def __init__(self, division: _Division, examples: list[Example]) -> None:
        self.division = division
        self.examples = examples
        self.keys = [_key(e) for e in examples]  # the rows of one input stay together
        self.new = self._admit()
        present = set(self.keys)
        self.order = [key for key in division.shuffled if key in present]

    def _admit(self) -> set[str]:
        """Shuffle the inputs that are new, and put them after the others."""
        division = self.division
        known = Counter(division.rows)
        new = [key for key in dict.fromkeys(self.keys) if key not in known]
        rng = np.random.default_rng([division.seed, _SHUFFLE_STREAM])
        division.shuffled += [new[i] for i in rng.permutation(len(new))]
        for key in self.keys:
            known[key] -= 1
            if known[key] < 0:
                division.rows.append(key)
        return set(new)

    def _among(self, keys: Sequence[str]) -> list[str]:
        wanted = set(keys)
        return [key for key in self.order if key in wanted]

    def _apart_from(self, keys: set[str]) -> list[str]:
        return [key for key in self.order if key not in keys]

    def demonstrations(self) -> list[str]:
        """More are drawn only if under half are left, since the pool is then written again."""
        n = len(self.order)
        wanted = min(100, max(n // 5, min(5, n // 2)))
        kept = self._among(self.division.demonstrations)[: n // 2]
        if 2 * len(kept) >= wanted:
            return kept
        free = self._apart_from({*kept, *self.division.test}) or self._apart_from(set(kept))
        drawn = free[::-1][: wanted - len(kept)]
        self._move(drawn, self.division.demonstrations)
        return kept + drawn

    def test(self, shown: list[str]) -> list[str]:
        rest = len(self.order) - len(shown)
        wanted = min(200, rest // 2) if rest >= 10 else 0
        kept = self._among(self.division.test)
        if len(kept) == rest:  # every other row was deleted, and the search needs some
            return kept[:wanted]
        free = self._apart_from({*kept, *self.division.used()})
        drawn = self._top_up(kept, free, wanted, afresh=False)
        self.division.test += drawn
        return kept + drawn

    def validation(self, size: int | None, taken: set[str]) -> list[str]:
        left = self._apart_from(taken)
        wanted = len(left) if size is None else min(size, len(left))
        earlier = set(self.division.validation)
        kept = [key for key in left if key in earlier][:wanted]
        free = [key for key in left if key not in earlier]
        afresh = size is None or size != self.division.validation_size
        drawn = self._top_up(kept, free, wanted, afresh)
        self._move(drawn, self.division.validation)
        self.division.validation_size = size
        return kept + drawn

    def _top_up(self, kept: list[str], free: list[str], wanted: int, afresh: bool) -> list[str]:
        """New inputs fill a gap. Spare ones cost calls, so they wait until half a part is gone."""
        if not afresh and 2 * len(kept) >= wanted:
            free = [key for key in free if key in self.new]
        return free[: max(0, wanted - len(kept))]

    def _move(self, keys: list[str], part: list[str]) -> None:
        """An input that is put to use leaves the test for good."""
        part += keys
        gone = set(keys)
        self.division.test = [key for key in self.division.test if key not in gone]

    def examples_of(self, keys: list[str]) -> list[Example]:
        """The rows of these inputs, in the order of the file as it was first read."""
        waiting: dict[str, list[Example]] = {key: [] for key in keys}
        for key, example in zip(self.keys[::-1], self.examples[::-1], strict=True):
            if key in waiting:
                waiting[key].append(example)
        return [waiting[key].pop() for key in self.division.rows if waiting.get(key)]


def _key(example: Example) -> str:
    text = example.input.strip().encode(errors="backslashreplace")
    return hashlib.sha256(text).hexdigest()[:16]


def _division_for(
    examples: list[Example], seed: int, divisions: list[_Division], others: list[_Division]
) -> _Division:
    """The division of this seed that knows most of these inputs. It is put among `divisions`."""
    if not examples:
        raise ValueError("there are no examples")
    seed = check_integer("seed", seed, 0)
    keys = {_key(e) for e in examples}

    def known(division: _Division) -> int:
        return len(keys.intersection(division.shuffled)) if division.seed == seed else 0

    # Of equals, `max` takes the first: a new one if none knows any, and else the folder's own.
    best = max([_Division(seed), *divisions, *others], key=known)
    if not any(best is own for own in divisions):
        best = best.only(keys)
        divisions.append(best)
    return best


def _unseen(test: list[Example], examples: list[Example]) -> list[Example]:
    inputs = {e.input.strip() for e in examples}
    unseen = [e for e in test if e.input.strip() not in inputs]
    if len(unseen) < len(test):
        _log.warning("left out %d test inputs that are also examples", len(test) - len(unseen))
    return unseen


def _count_used(examples: Sequence[Example], divisions: list[_Division]) -> int:
    used = {key for division in divisions for key in division.used()}
    return sum(_key(e) in used for e in examples)


def _read(folder: Path | None) -> list[_Division]:
    if folder is None:
        return []
    return read_kept(folder / SPLITS_FILE, _Division)


def _read_neighbours(folders: Sequence[Path]) -> list[_Division]:
    divisions = []
    for folder in folders:
        with suppress(ValueError, OSError):  # a file of that name need not be ours
            divisions += _read(folder)
    return divisions


def _read_with_teams(out: Path) -> list[_Division]:
    return _read(out) + _read_neighbours(team_folders(out))


def _write(folder: Path, divisions: list[_Division]) -> None:
    write_kept(folder / SPLITS_FILE, [asdict(division) for division in divisions])
