"""Replies in eight languages, and the table that their words come from."""

from fractions import Fraction
from itertools import combinations
from pathlib import Path

from fedpob.live._grading import Grader
from fedpob.live._judges import _verdict_in
from fedpob.tasks import Example

REPLIES = Path(__file__).with_name("replies")
LETTERS = ["".join(some) for n in (1, 2, 3, 4) for some in combinations("ABCD", n)] + [*"EIJ"]


def credited(metric, labels, answer, reply):
    """Of many possible answers, those for which this reply would earn a point."""
    if metric == "judge":
        return [letter for i, letter in enumerate("AB") if _verdict_in(reply) == i]
    possible = labels or [answer]
    if metric == "multi-choice":
        possible = LETTERS
    if metric == "number":
        possible = {Fraction(n) for n in range(-20, 21)} | {Fraction(answer.strip("-") or 0)}
        possible = [str(value) for value in possible if answer == "-" or value != Fraction(answer)]
        possible = [x for x in possible if "百分之" + x not in reply] + [answer] * (answer != "-")
    grader = Grader(metric, [Example("x", (each,)) for each in possible])
    return [each for each in possible if grader.score(reply, [each])]


def results(name):
    """For each reply of a file: its metric, how it was read, and its line."""
    for line in (REPLIES / name).read_text("utf-8").splitlines():
        if line.startswith("["):
            metric, *labels = line.strip("[]").split()
        elif line and not line.startswith("#"):
            answer, reply = line.split(" | ", 1)
            got = credited(metric, labels, answer, reply.replace("\\n", "\n"))
            if set(got) - {answer}:
                yield metric, "wrongly credited", f"{line} -> {got}"
            elif got or answer == "-":
                yield metric, "right", line
            else:
                yield metric, "unread", line


def test_the_replies_that_the_rules_were_tuned_on():
    assert [line for _, how, line in results("tuned.txt") if how != "right"] == []
