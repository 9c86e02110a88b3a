"""The splits share no input, and stay as they were when the file changes."""

import re

import live_kit
import numpy as np
import pytest
from live_kit import EXAMPLES, Spy, search, toy

from fedpob import tasks
from fedpob.live import score
from fedpob.live._splits import kept_demonstrations, split
from fedpob.llm import Function

isolated = live_kit.isolated
mock = live_kit.mock


def test_demonstrations_validation_and_test_share_no_input():
    spy = Spy()
    run = search(spy, EXAMPLES + EXAMPLES[:15], None, pool_size=10)
    shown = {x for t in spy.texts if t.endswith("was to") for x in re.findall(r"word(\d+)", t)}
    loser = next(run["prompts"][r] for r in run["picks"][0] if r != run["best"][0]["row"])
    validation, everything = spy.inputs(loser), spy.inputs(run["winner"]["prompt"])
    assert (len(shown), len(validation), len(everything - validation)) == (8, 16, 16)
    assert not shown & everything


@pytest.mark.parametrize("n", [10, 11, 25, 60, 700])
def test_a_pool_made_earlier_never_saw_the_test(n):
    rows = [tasks.Example(str(i), ("y",)) for i in range(n)]
    for size in (1, 50):
        test = split(rows, None, size, 3, False).test
        assert test and not set(test) & set(split(rows, [], 1, 3, True).demonstrations)


@pytest.mark.parametrize("method", ["fedpob", "promptbreeder"])
def test_with_a_test_file_all_the_examples_validate(caplog, method):
    rows = [(f"word{i}", f"answer{i}") for i in range(60)]
    run = search(examples=rows[:50], test=rows[48:], start="level 1", method=method, rounds=2)
    assert run["splits"] == {"demonstrations": 0, "validation": 50, "test": 10}
    assert run["start"]["validation"] == score(toy, "level 1", rows[:50]) == 13 / 50
    assert run["start"]["test"]["score"] == 0.2 and "left out 2 test inputs" in caplog.text


@pytest.mark.parametrize("n", [1, 9])
def test_a_small_file_has_no_test_and_says_so(caplog, n):
    run = search(examples=EXAMPLES[:n], start="level 0")
    assert run["splits"]["validation"] == n and run["winner"]["test"] is run["gain"] is None
    assert "no room for a test split" in caplog.text


def rows_of(numbers):
    return [tasks.Example(f"word{i}", (f"answer{i}",)) for i in numbers]


def inputs_of(part):
    return {e.input for e in part}


def first_split(rows, size, seed, demonstrate):
    """The manual's rule, for a folder with no history."""
    inputs = list(dict.fromkeys(e.input for e in rows))
    n = len(inputs)
    order = [inputs[i] for i in np.random.default_rng([seed, 8]).permutation(n)]
    rest = n - min(100, max(n // 5, min(5, n // 2))) if demonstrate else n
    held = min(200, rest // 2) if rest >= 10 else 0
    parts = order[rest:], order[held:rest][:size], order[:held]
    shown, validation, test = ([e for e in rows if e.input in part] for part in parts)
    return shown, validation[:size], test


@pytest.mark.parametrize("n", [1, 2, 9, 13, 40, 700])
@pytest.mark.parametrize("demonstrate", [False, True])
def test_a_first_split_follows_the_rule_and_a_second_repeats_it(n, demonstrate, tmp_path):
    rows = rows_of([*range(n), *range(0, n, 3)])
    for seed, size in [(0, 50), (0, 7), (0, 60), (5, 50)]:
        for _ in range(2):
            found = split(rows, None, size, seed, demonstrate, tmp_path)
            assert found == first_split(rows, size, seed, demonstrate)


def test_deleting_adding_and_reordering_rows_moves_no_other_row(tmp_path):
    rows = rows_of(range(300))
    before = split(rows, None, 50, 0, True, tmp_path)
    assert split(rows[::-1], None, 50, 0, True, tmp_path) == before
    gone = [part[3] for part in before]
    after = split([e for e in rows if e not in gone], None, 50, 0, True, tmp_path)
    assert after == tuple([e for e in part if e not in gone] for part in before)
    more = split(rows_of(range(300, 340)) + rows, None, 50, 0, True, tmp_path)
    assert more[:2] == before[:2] and more.test[:120] == before.test
    assert inputs_of(more.test[120:]) < inputs_of(rows_of(range(300, 340)))
    assert len(more.test) == 140


@pytest.mark.parametrize("part", range(3))
def test_deleting_one_row_of_300_buys_next_to_nothing(part, tmp_path):
    rows = rows_of(range(300))
    options = {"prompts": None, "pool_size": 12, "start": "level 1", "out": "o"}
    first = search(Function(toy, "toy"), rows, **options)
    rows.remove(split(rows, None, 50, 0, True, tmp_path / "o", save=False)[part][0])
    again = search(Function(toy, "toy"), rows, **options)
    assert (
        again["prompts"] == first["prompts"]
        and again["winner"]["prompt"] == first["winner"]["prompt"]
    )
    assert first["usage"]["calls"] > 500 and again["usage"]["calls"] == 0


@pytest.mark.parametrize("seed", range(20))
def test_no_edit_and_no_flag_moves_a_used_input_into_the_test(seed, tmp_path):
    rng = np.random.default_rng(seed)
    used = set()
    for _ in range(8):
        rows = rows_of([0, *rng.choice(90, rng.integers(1, 90))])
        if rng.random() < 0.2:
            used |= inputs_of(kept_demonstrations(rows, 0, tmp_path))
            continue
        test = [] if rng.random() < 0.1 else None
        parts = split(rows, test, [5, 20, None][rng.integers(3)], 0, rng.random() < 0.5, tmp_path)
        assert parts.validation
        assert not inputs_of(parts.demonstrations) & inputs_of(parts.validation)
        used |= inputs_of(parts.demonstrations + parts.validation)
        assert not used & inputs_of(parts.test)


def test_giving_the_written_pool_back_keeps_validation_and_test(tmp_path):
    rows = rows_of(range(300))
    assert (
        split(rows, None, 50, 0, True, tmp_path)[1:]
        == split(rows, None, 50, 0, False, tmp_path)[1:]
    )


def test_a_pool_made_first_leaves_the_usual_split(tmp_path):
    rows = rows_of(range(60))
    assert kept_demonstrations(rows, 2, tmp_path) == first_split(rows, 50, 2, True)[0]
    assert split(rows, None, 50, 2, False, tmp_path) == first_split(rows, 50, 2, False)


def test_another_seed_or_task_gets_its_own_split(tmp_path, caplog):
    rows, others = rows_of(range(60)), rows_of(range(100, 150))
    before = split(rows, None, 50, 0, True, tmp_path)
    assert split(others, None, 50, 0, True, tmp_path) == first_split(others, 50, 0, True)
    assert not caplog.text
    spoiled = set(split(rows, None, 50, 1, True, tmp_path).test) - set(before.test)
    assert f"with {len(spoiled)} of these test inputs" in caplog.text
    assert split(rows, None, 50, 0, True, tmp_path) == before


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2, "entries": []}', '{"format": 1}'])
def test_a_damaged_file_of_splits_is_refused_and_left_alone(text, tmp_path):
    (tmp_path / "splits.json").write_text(text)
    with pytest.raises(ValueError, match="splits.json is damaged"):
        split(rows_of(range(20)), None, 50, 0, True, tmp_path)
    assert (tmp_path / "splits.json").read_text() == text
