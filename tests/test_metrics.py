"""Metrics: known cases, the faults of the paper's normalisation, and published accuracies."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedpob.metrics import METRICS, containment, exact, exact_set, extract, f1, multi_choice

REFUSALS = [
    "I cannot answer that, because it is difficult to judge.",
    "I have no idea.",
    "No, I don't know.",
    "Unable to tell whether it is valid.",
    "",
]


@pytest.mark.parametrize(
    "metric, reply, answer, corrected, paper",
    [
        (exact, " Cold.\nIt is the opposite.", "cold", 1, 1),
        (exact, "Cold. It is the opposite.", "cold", 1, 1),
        (exact, "not cold", "cold", 0, 0),
        (exact, "3.14", "3", 0, 1),
        (exact, ".5", "5", 0, 0),
        (exact, "7", "007", 0, 0),
        (exact, "1,200", "1200", 1, 1),
        (exact, "−5", "-5", 1, 0),
        (exact, "C", "C++", 0, 1),
        (exact, "1. cat", "cat", 1, 0),
        (exact, "1. cat", "1", 0, 1),
        (exact, "1. That is the difference.", "1", 1, 1),
        (exact, "42. Done", "42", 1, 1),
        (exact, "John F. Kennedy won.", "John F. Kennedy did not win.", 0, 1),
        (exact, "Mr. Smith", "Mr Smith", 1, 0),
        (exact, "5 perfectly", "5 - perfectly", 1, 0),
        (exact, "“don’t”", "don't", 1, 0),
        (exact, "cafe\u0301", "café", 1, 0),
        (exact, "काम", "कम", 0, 0),
        (exact, "time", "t i m e", 0, 0),
        (exact, "**Answer:** cold", "cold", 1, 0),
        (exact, "<think>hot?</think>\ncold", "cold", 1, 0),
        (exact, "<think>cold", "cold", 0, 0),
        (exact, "] )", ") ]", 0, 1),
        (exact, "", "?", 0, 1),
        (exact_set, "dog and cat", "cat, dog", 1, 1),
        (exact_set, "1. dog\n2. cat", "cat, dog", 1, 0),
        (exact_set, "dog, cat, cow", "cat, dog", 0, 0),
        (exact_set, "a an", "a and an", 0, 1),
        (exact_set, "-5", "5", 0, 1),
        (f1, "the cat the", "the cat sat down", 4 / 7, 4 / 7),
        (f1, "dog", "cat", 0, 0),
        (f1, "-5", "5", 0, 1),
        (containment, "A synonym is big.", "big", 1, 1),
        (containment, "bigger", "big", 0, 0),
        (containment, "-5", "5", 0, 1),
        (containment, "3.14km", "3", 0, 1),
        (containment, "答案是猫。", "猫", 1, 0),
        (multi_choice, "(A) fails. So the answer is (B).", "(B)", 1, 1),
        (multi_choice, "So the answer is (B).", "(A)", 0, 1),
        (multi_choice, "The answer is **(B)**. I hope it helps!", "(B)", 1, 0),
        (multi_choice, "Answer:\nB", "(B)", 1, 1),
        (multi_choice, "B. Paris", "(B)", 1, 0),
        (multi_choice, "I think it is B.", "B", 1, 1),
        (multi_choice, "(b) Paris", "(B)", 1, 1),
        (multi_choice, "It is (B), not (A).", "(B)", 1, 1),
        (multi_choice, "The answer is not (A).", "(A)", 0, 1),
        (multi_choice, "(A) and (B)", "(A)", 0, 1),
        (multi_choice, "A, B, C", "(A)", 0, 1),
        (multi_choice, "Option A or B", "(A)", 0, 1),
        (multi_choice, "A cat.", "(A)", 0, 1),
        (multi_choice, "invalid", "valid", 0, 1),
        (multi_choice, "It is not valid.", "valid", 0, 1),
        (multi_choice, "It is not valid.", "invalid", 1, 0),
        (multi_choice, "not not False", "True", 0, 0),
        (multi_choice, "yes or no", "No", 0, 1),
        (multi_choice, "No it is not.", "No", 1, 1),
        (multi_choice, "So the answer is ] ).", "] )", 1, 1),
        (multi_choice, "So the answer is ) ].", "] )", 0, 1),
        (multi_choice, "That makes 18.", "8", 0, 1),
        (multi_choice, "2 - 10 = -8", "8", 0, 1),
        (multi_choice, "2 - 10 = -8", "-8", 1, 1),
        (multi_choice, "The odd one is happy.", "happy", 1, 1),
        (multi_choice, "happy or sad", "happy", 0, 1),
        (multi_choice, "It is not happy.", "happy", 0, 1),
    ],
)
def test_cases(metric, reply, answer, corrected, paper):
    assert metric(reply, [answer]) == pytest.approx(corrected)
    assert metric(reply, [answer], paper=True) == pytest.approx(paper)


@pytest.mark.parametrize("metric", METRICS.values())
class TestEveryMetric:
    @given(st.text(max_size=40), st.lists(st.text(max_size=10), min_size=1), st.booleans())
    def test_is_the_best_over_answers(self, metric, reply, answers, paper):
        each = [metric(reply, [answer], paper=paper) for answer in answers]
        assert 0 <= metric(reply, answers, paper=paper) == max(each) <= 1

    @given(st.text("abAB 019.,-+()[]*'é猫", min_size=1, max_size=12).filter(str.strip))
    def test_an_answer_matches_itself_and_no_reply_does(self, metric, answer):
        assert metric(answer, [answer]) == 1
        assert metric(" ", [answer]) == 0

    def test_answers_are_checked(self, metric):
        assert metric("c", "cat") == 0  # not three answers of a letter each
        for answers in ([], [5]):
            with pytest.raises(ValueError, match="answers"):
                metric("5", answers)


@pytest.mark.parametrize("answer", ["(A)", "(I)", "No", "yes", "valid", "False", "] )", "0"])
def test_a_refusal_earns_nothing(answer):
    assert not any(multi_choice(reply, [answer]) for reply in REFUSALS)


def test_extract_shows_what_is_compared():
    assert extract("Output: Well-known. More.", "exact") == "well known"
    assert extract("3.14", "f1", paper=True) == "3"
    assert extract("Hm. So the answer is (B). Bye.", "multi-choice") == "(B)."
    with pytest.raises(ValueError, match="choose from exact"):
        extract("", "bleu")


def test_multi_choice_gives_the_published_accuracies(public_data):
    """With -s, this prints the table in docs/files.md."""
    files = sorted((public_data / "bbh-replies").glob("*.json"))
    assert len(files) == 10
    for file in files:
        doc = json.loads(file.read_text())
        replies, targets = zip(
            *((o["prediction"], o["target"]) for o in doc["outputs"]), strict=True
        )
        n = len(targets)

        def percent(replies, paper=False, targets=targets):
            pairs = zip(replies, targets, strict=True)
            return 100 * sum(multi_choice(r, [t], paper=paper) for r, t in pairs) / len(targets)

        refusal = [REFUSALS[0]] * n
        row = doc["published_accuracy"], percent(replies), percent(replies, True)
        row += percent(refusal), percent(refusal, True)
        print(f"\n| {file.stem} |", *(f"{x:.1f} |" for x in row), end="")
        assert abs(row[1] - row[0]) < 1
        assert row[3] == 0
        assert percent(["invalid"] * n) == 100 * targets.count("invalid") / n
