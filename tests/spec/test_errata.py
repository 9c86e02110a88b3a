"""The errata of docs/claims.md, recomputed from the paper's tables."""

import re
from pathlib import Path

import numpy as np
import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "claims.md").read_text("utf-8")
METHODS = ["INSTINCT", "PromptBreeder", "FedOne", "FedPOB-1", "FedPOB-3", "FedPOB-10"]


@pytest.fixture(scope="module")
def paper(public_data, require):
    path = public_data.parent / "papers" / "fedpob.txt"
    require(path.exists(), f"save the paper as {path}, with tabs between its tables' cells")
    return path.read_text("utf-8")


def read_table(paper, number):
    """Each task's (score, ±) for each method, and the printed averages."""
    tasks = {}
    for line in paper.split(f"\nTable {number}: ")[1].splitlines():
        name, *cells = line.split("\t")
        if name.startswith("Average") and cells:
            return tasks, np.array(cells, dtype=float)
        if r"$\pm$" in line:
            tasks[name] = np.array([cell.split(r"$\pm$") for cell in cells], dtype=float)
    pytest.fail(f"Table {number} has no averages")


def scores(paper, number):
    tasks, _ = read_table(paper, number)
    return np.array(list(tasks.values()))[:, :, 0]


def row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def test_table_1_divides_22_rows_by_23(paper):
    _, printed = read_table(paper, 1)
    S = scores(paper, 1)
    assert len(S) == 22
    assert np.abs(S.sum(axis=0) / 23 - printed).max() < 0.001
    assert row("Printed", *(f"{x:.3f}" for x in printed)) in PAGE
    assert row("Mean", *(f"{x:.3f}" for x in S.mean(axis=0))) in PAGE


@pytest.mark.parametrize("number", [2, 5])
def test_the_other_averages_are_right(paper, number):
    _, printed = read_table(paper, number)
    assert np.abs(scores(paper, number).mean(axis=0) - printed).max() < 0.002


def test_the_page_lists_every_error_bar_that_is_too_large(paper):
    too_large = set()
    for number in (1, 2, 5):
        tasks, _ = read_table(paper, number)
        for task, cells in tasks.items():
            for mean, error in cells:
                limit = np.sqrt(mean * (1 - mean) / 4)
                if error > round(limit, 3):
                    too_large.add((task, f"{mean:.3f} ± {error:.3f}", f"{limit:.3f}"))
    listed = re.findall(r"^\| Table.*?, (.*?), .* \| (.* ± .*) \| (.*) \|$", PAGE, re.MULTILINE)
    assert set(listed) == too_large


def test_the_counts_of_tasks_won(paper):
    columns = []
    for number in (1, 2):
        S = scores(paper, number)
        ten = S[:, METHODS.index("FedPOB-10")]
        beats = ten[:, None] > S
        each_baseline = "; ".join(map(str, beats[:, :3].sum(axis=0)))
        all_baselines = beats[:, :3].all(axis=1).sum()
        beats_one = beats[:, METHODS.index("FedPOB-1")].sum()
        trails_three = (ten < S[:, METHODS.index("FedPOB-3")]).sum()
        columns.append([each_baseline, all_baselines, beats_one, trails_three])
    labels = ["beats " + "; ".join(METHODS[:3]), "beats all three"]
    labels += ["beats FedPOB-1", "trails FedPOB-3"]
    assert "\n".join(row(*cells) for cells in zip(labels, *columns, strict=True)) in PAGE
