"""Metrics: known cases, the faults of the paper's normalisation, and published accuracies."""

import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedpob import metrics
from fedpob.live._grading import Grader
from fedpob.metrics import METRICS, containment, exact, exact_set, extract, f1, multi_choice
from fedpob.metrics._replies import strip_thinking
from fedpob.tasks import Example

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


WRAPPERS = [
    "<think>Perhaps 7, or (D).</think>\n@",
    "Perhaps 7.</think>@",
    "[THINK]7?[/THINK]@",
    "◁think▷7?◁/think▷@",
    "<reasoning>7?</reasoning>\n@",
    "<|channel|>analysis<|message|>7?<|end|><|channel|>final<|message|>@",
    "<|channel|>analysis<|message|>7?<|end|><|channel|>final<|message|>@<|return|>",
    "analysisWe need 7, or (D).assistantfinal@",
    "<|channel>thought\nPerhaps 7.<channel|>@",
    "先算7。<eoe>\n【答案】@",
    "Perhaps 7. <answer>@</answer> That makes 9.",
    "<final_answer>\n@\n</final_answer>",
    "```\n@\n```",
    "Here is the result:\n```text\n@\n```\nAnything else?",
    "Sure! @",
    "First 7.\n\n**Final Answer:** @",
    "First 7.\n\n### Answer\n@",
    "First 7. So the answer is @.",
    "Zuerst 7.\nAntwort: @",
    "D'abord 7.\nRéponse : @",
    "Сначала 7.\nОтвет: @",
    "先算7。答案：@",
]


@pytest.mark.parametrize(
    "name, right, wrong",
    [(name, "ice cold", "hot") for name in ("exact", "f1", "exact-set", "containment", "label")]
    + [("multi-choice", "B", "D"), ("number", "42", "7"), ("json", '{"a": [1]}', "[1]")],
)
def test_every_metric_looks_inside_the_same_wrappers(name, right, wrong):
    boxes = [r"First 7, so $\boxed{@}$.", r"\[ \boxed{\text{@}} \]"] if name != "json" else []
    for wrapper in WRAPPERS + boxes:
        assert METRICS[name](wrapper.replace("@", right), [right]) == 1, wrapper
        assert METRICS[name](wrapper.replace("@", wrong), [right]) == 0, wrapper
    for unclosed in ("<think>", "<|channel>thought\n", "analysisWe get "):
        assert METRICS[name](unclosed + right, [right]) == 0


RIGHT = {
    "exact": [
        ("-$7", "-7"),
        ("2 * 3", "2*3"),
        ("(1+2) * 3.", "(1 + 2)*3"),
        ("cold\n\nInput: big\nOutput: small", "cold"),
        ("Name: Al\nAnswer: no", "Name: Al\nAnswer: no"),
        (r"\boxed{\dfrac{1}{2}}", r"\frac{1}{2}"),
        ("t-i-m-e", "t i m e"),
    ],
    "containment": [
        ("Hello! A synonym is big.", "big"),
        ("No, spam.", "spam"),
        ("It is not hot but cold.", "cold"),
        ("I pick A.", "A"),
        ("red and blue, I think", "red, blue"),
    ],
    "multi-choice": [
        ("**C. Oslo**", "C"),
        ("C) Plans A and B", "C"),
        ("The answer is C since wood burns.", "(C)"),
        ("C\n\nWood burns.", "C"),
        ("(A) is wrong. The best choice is **C**.\nWood burns.", "C"),
        ("A) no\nB) no\nC) yes\n\nSo I choose C.", "C"),
        ('{"answer": "C"}', "C"),
        ("Yes. Wood burns.", "yes"),
        ("C. Wood\n\nExplanation: tin (A) melts.", "C"),
        ("Option C is correct. Option A melts.", "C"),
        ("Final answer: C\n\nI hope this answer is helpful.", "C"),
        ("Correct option: C", "C"),
        ("정답은 C입니다.", "C"),
        ("The poet is T. S. Eliot.", "T. S. Eliot"),
        ("The answer is 12, because 3 times 4.", "12"),
    ],
    "number": [
        ("She makes $1,250.50 a week.", "1250.5"),
        ("3 * 6 = 18 melons", "18"),
        ("The answer is 3 + 4 = 7.", "7"),
        ("The answer is 18 melons in 3 crates.", "18"),
        ("18\n\nEach of 3 crates holds 6.", "18"),
        ("There are **18** melons in 3 crates.", "18"),
        ("It is 18 (3 crates of 6).", "18"),
        ("It is 18, not 20.", "18"),
        ("6 each.\n#### 18", "18"),
        ("A loss: -$5", "-5"),
        (r"\boxed{-\frac{3}{4}}", "-0.75"),
        ("1½", "1.5"),
        ("2,5", "2.5"),
        ("12 000", "12000"),
        ("1.2e3", "1200"),
        (r"\boxed{3 \times 10^{-2}}", "0.03"),
        ("2.5 million", "2,500,000"),
        ("25%", "25"),
        ("25%", "0.25"),
        ("0.3", "0.30000000000000004"),
        ("Twelve.", "12"),
        ("1.000,5", "1000.5"),
        ("1,00,000", "100000"),
        ("It is negative 5.", "-5"),
        ("$5k", "5000"),
        ("18 cm^2", "18"),
        ("Rs.500", "500"),
        ("一共有18个", "18"),
    ],
    "json": [
        ('Sure: {"b": [1.0, null], "a": "x"} [1]', '{"a":"x","b":[1,null]}'),
        ('Like {"a": 0}:\n```json\n{"a": 1}\n```\nNot {"a": 2}.', '{"a": 1}'),
        ('{"a": "the answer is <answer>}</answer>"}', '{"a": "the answer is <answer>}</answer>"}'),
        ('{"a": "\\u00e9"}', '{"a": "é"}'),
    ],
}
WRONG = {
    "exact": [
        ("-€7", "7"),
        ("2^3", "2*3"),
        ("2*3", "2 3"),
        ("1+2*3", "(1+2)*3"),
        ("a != b", "a = b"),
        ("a & b", "a | b"),
        ("10 % 3", "10 - 3"),
        ("k 1", '{"k": 1}'),
        ("[1, [2, 3]]", "[[1, 2], 3]"),
        ("B-", "B"),
        ("Name: Bo\nAnswer: no", "Name: Al\nAnswer: no"),
        (r"\boxed{1} or \boxed{2}", "2"),
    ],
    "containment": [
        ("It isn't a fruit.", "fruit"),
        ("non-urgent", "urgent"),
        ("What a question.", "A"),
        ("I wonder.", "I"),
        ("I have no idea.", "no"),
        ("3/4", "4"),
    ],
    "multi-choice": [
        ("It is never safe.", "safe"),
        ("I don't think this is safe.", "safe"),
        ("Option A is correct. No, actually it is (C).", "A"),
        ("The answer is 3/4", "4"),
        ("The answer is a cat.", "A"),
        ("The answer is A or B.", "A"),
        ("A) one\nB) two\nC) three", "C"),
        ("A) one\nB) two\nC) three", "A"),
        ("C) Plans A and B", "B"),
        ("Yes. Wait, no.", "yes"),
    ],
    "number": [
        ("18 or 19", "19"),
        ("The answer is 18 or 19", "18"),
        ("10-12", "12"),
        ("1, 2, 3, 4", "4"),
        ("2^3", "3"),
        ("2³", "23"),
        (r"\boxed{2\sqrt{3}}", "2"),
        ("at 9:30", "30"),
        ("1/0", "1"),
        ("180", "18"),
        ("0.5%", "50%"),
        ("0.33", "1/3"),
        ("10000000000000001", "10000000000000000"),
        ("I cannot tell whether it is 18.", "18"),
        ("That is a hard one.", "1"),
        ("9" * 5000, "9"),
    ],
    "json": [
        ('{"a": true}', '{"a": 1}'),
        ('{"a": "1"}', '{"a": 1}'),
        ("[2, 1]", "[1, 2]"),
        ('{"a": 1, "b": 2}', '{"a": 1}'),
        ('{"x": {"a": 1}', '{"a": 1}'),
        ('{"a": 2, "a": 1}', '{"a": 1}'),
        ("{'a': 1}", '{"a": 1}'),
        ("[" * 5000, "[]"),
    ],
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_replies_get_credit_and_wrong_ones_none(name):
    assert [case for case in RIGHT[name] if METRICS[name](case[0], [case[1]]) != 1] == []
    assert [case for case in WRONG[name] if METRICS[name](case[0], [case[1]]) != 0] == []


@pytest.mark.parametrize(
    "labels, reply, named",
    [
        ("spam|not spam", "Spam: no", "not spam"),
        ("spam|ham", "Is spam? False.", None),
        ("spam|ham", "Spam, no doubt", "spam"),
        ("urgent|not urgent", "It isn't urgent.", "not urgent"),
        ("urgent|not_urgent", "Not urgent", "not_urgent"),
        ("urgent|routine", "Not urgent, just routine.", "routine"),
        ("urgent|routine", "Not urgent.", None),
        ("urgent|routine", "urgent\nroutine", None),
        ("urgent|routine", "urgent or routine", None),
        ("urgent|routine", "I cannot tell whether it is urgent.", None),
        ("good|very good|bad", "I would say very good!", "very good"),
        ("refund|login", "Category: **Refund**\nThe login works.", "refund"),
        ("refund|login", "Refund. The login works.", "refund"),
        ("refund|login", "The login works, so the answer is refund.", "refund"),
        ("refund|login", '{"category": "login"}', "login"),
        ("refund|login", "It is a refund, because the login works.", "refund"),
        ("refund|login", "No it is login.", "login"),
        ("yes|no", "There is no doubt, yes.", "yes"),
        ("1|2|10", "I give it 10.", "10"),
        ("A|A-|B", "A-", "A-"),
        ("A|B", "That is a clear B.", "B"),
        ("Sci/Tech|World", "It is sci/tech news.", "Sci/Tech"),
        ("垃圾|正常", "这是正常邮件", "正常"),
    ],
)
def test_a_reply_must_name_exactly_one_label(labels, reply, named):
    labels = labels.split("|")
    for metric in ("label", metrics.label):
        grader = Grader(metric, [Example("x", (label,)) for label in labels])
        assert [x for x in labels if grader.score(reply, [x])] == ([named] if named else [])
    assert named is None or grader.extract(reply) == named


def test_a_letter_outweighs_the_text_of_another_option():
    assert multi_choice("(B) dark red", ["red", "(A)"]) == 0
    assert multi_choice("It is red.", ["red", "(A)"]) == multi_choice("A", ["red", "(A)"]) == 1


def test_a_prompt_may_speak_of_thinking_tags():
    prompt = "Reason inside <thinking></thinking> tags, then answer."
    assert strip_thinking(f"<thinking>Hm.</thinking>\n{prompt}") == prompt


@pytest.mark.parametrize(
    "metric, answers, advice",
    [
        ("exact", ["hot", "cold", "up"], []),
        ("exact", ["007", "012", "5"], []),
        ("exact", ["7", "1,200", "$5"], ["--metric number"]),
        ("exact", ["7 (pears)", "8 m"], ["--metric number"]),
        ("exact", ["AC", "B", "(A), (D)"], ["--metric multi-choice"]),
        ("number", ["7", "2x+1"], ["1 of 2 answers hold no number"]),
        ("f1", ['{"a": 1}', "[2]"], ["--metric json"]),
        ("exact", ["(A)", "(B)", "(C)"], ["--metric multi-choice"]),
        ("exact", ["ham", "spam"] * 2, ["--metric label"]),
        ("exact", ["one " * 20, "two " * 20], ["--metric f1"]),
        ("label", ["good", "very good"] * 2, []),
        ("multi-choice", ["good", "very good"] * 2, ["'very good' would score 1.00"]),
        ("containment", ["ham", "spam"] * 2, ["--metric label", "'ham, spam' would score 1.00"]),
        ("label", ["ham"] * 9 + ["spam"], ["90% of the answers are 'ham'"]),
        ("number", ["7", "many"], ["1 of 2 answers hold no number"]),
        ("json", ["{}", "{'a': 1}"], ["1 of 2 answers are not JSON"]),
        ("label", [f"w{i}" for i in range(12)], ["12 different answers"]),
        (lambda reply, answers: answers[0] in reply, ["ok", "not ok"] * 2, ["'not ok' would"]),
        (lambda reply, answers: json.loads(reply), ["a", "b"] * 2, []),
    ],
)
def test_the_look_at_the_answers(metric, answers, advice):
    lines = Grader(metric, [Example("x", (answer,)) for answer in answers]).advice()
    assert len(lines) == len(advice), lines
    assert all(part in line for part, line in zip(advice, lines, strict=True)), lines


def test_a_metric_from_a_file(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def share(reply, answers):\n    return len(answers[0]) / len(reply)\n")
    grader = Grader(f"{file}:share")
    assert grader.score("abcd", ["a"]) == 0.25
    with pytest.raises(ValueError, match="from 0 to 1, .* gave 2.0"):
        grader.score("a", ["ab"])
    with pytest.raises(ValueError, match="line 2 .*ZeroDivisionError"):
        grader.score("", ["a"])


@pytest.mark.parametrize("metric", METRICS.values())
class TestEveryMetric:
    @given(st.text(max_size=40), st.lists(st.text(max_size=10), min_size=1), st.booleans())
    def test_is_the_best_over_answers(self, metric, reply, answers, paper):
        if metric is metrics.label:
            metric = partial(metric, labels=answers)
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


def test_multi_choice_gives_the_published_accuracies(public_data, require):
    """With -s, this prints the BBH table of docs/metrics.md."""
    files = sorted((public_data / "bbh-replies").glob("*.json"))
    require(files, "FEDPOB_DATA has no folder bbh-replies; see docs/metrics.md")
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
