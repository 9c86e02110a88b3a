"""A look at a task's answers before the first call: does the metric suit them?"""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import median

from fedpob.metrics._json import whole_json
from fedpob.metrics._letters import letters_of
from fedpob.metrics._numbers import is_amount, number_in

Answers = tuple[str, ...]

_MOST_LABELS = 200
_LONG = 12  # words, beyond which a reply seldom repeats an answer exactly
_SAMPLE = 200  # examples on which constant replies are tried
_CONSTANTS = 8  # of the commonest answers, which are tried as replies
_MARGIN = 0.1  # by which a constant reply may pass its share
_LOPSIDED = 0.8  # the share of a class that makes a high score mean little
_REFUSAL = "I cannot answer that, because it is difficult to judge."


def is_closed(answers: Sequence[str]) -> bool:
    """Whether these are classes: few different ones, which come twice each on average."""
    return 2 <= len(set(answers)) <= min(_MOST_LABELS, len(answers) / 2)


def telling(answers: Answers) -> str:
    """The answer that tells an example's kind: its option's letter, if it has one."""
    return next((answer for answer in answers if letters_of(answer)), answers[0])


def misfit(metric: str, answers: Sequence[str]) -> str | None:
    """Why this metric cannot read these answers, if so."""
    if metric == "number":
        odd = [answer for answer in answers if not number_in(answer)]
        kind = "hold no number"
    elif metric == "json":
        odd = [answer for answer in answers if not whole_json(answer)]
        kind = "are not JSON"
    else:
        odd = []
    if odd:
        return (
            f"{len(odd):,} of {len(answers):,} answers {kind}, such as {odd[0]!r:.40}; "
            "those are scored as by --metric exact"
        )
    if metric == "label" and len(set(answers)) > max(10, len(answers) / 2):
        return (
            f"--metric label suits a few classes, but {len(answers):,} examples have "
            f"{len(set(answers)):,} different answers"
        )
    return None


def better_metric(metric: str, answers: Sequence[str]) -> str | None:
    """Which metric suits these answers better, and why."""
    distinct = set(answers)
    if all(whole_json(answer).startswith(("{", "[")) for answer in distinct):
        fitting = ["json"]
        reason = "the answers are JSON: --metric json ignores the order of keys and the text around"
    elif (
        all(map(letters_of, distinct)) and len(frozenset().union(*map(letters_of, distinct))) <= 10
    ):
        fitting = ["multi-choice", "label"]
        reason = "the answers are option letters: --metric multi-choice finds one in a sentence"
    elif all(is_amount(answer) for answer in distinct):
        fitting = ["number", "multi-choice", "label"]
        reason = "the answers are numbers: --metric number reads a reply's final number by value"
    elif is_closed(answers):
        fitting = ["label", "multi-choice"]
        reason = (
            f"the answers are {len(distinct)} classes: --metric label finds the one that a reply "
            "names, also in a sentence"
        )
    elif median(len(answer.split()) for answer in answers) > _LONG:
        fitting = ["f1", "number", "json"]
        reason = "the answers are long, so few replies will match: --metric f1 gives partial credit"
    else:
        return None
    if metric in fitting:
        return None
    return f"{reason} (this run uses {metric})"


def constant_reply(score: Callable[[str, Answers], float], rows: Sequence[Answers]) -> str | None:
    """A reply that scores well on every input without reading it, if there is one."""
    sample = Counter(rows[:: 1 + len(rows) // _SAMPLE])
    counts = Counter(answer for answers in rows for answer in answers)
    common = [answer for answer, _ in counts.most_common(_CONSTANTS)]

    def mean(value: Callable[[str, Answers], float], reply: str) -> float:
        return sum(n * value(reply, answers) for answers, n in sample.items()) / sample.total()

    def is_listed(reply: str, answers: Answers) -> bool:
        return reply.casefold() in map(str.casefold, answers)

    shares = {reply: mean(is_listed, reply) for reply in common}
    firsts = [answers[0] for answers in rows]
    if is_closed(firsts):
        every_class = ", ".join(dict.fromkeys(firsts))
        shares[every_class] = max(shares.values())  # naming them all is no better a guess
    shares.setdefault(_REFUSAL, 0.0)
    earned = {reply: mean(score, reply) for reply in shares}
    worst = max(shares, key=lambda reply: earned[reply] - shares[reply])
    if earned[worst] > shares[worst] + _MARGIN:
        return (
            f"the constant reply {worst!r:.70} would score {earned[worst]:.2f}, more than its "
            f"share of {shares[worst]:.2f}, so a prompt can win without reading the input; "
            "another --metric would be safer"
        )
    if shares[common[0]] >= _LOPSIDED:
        return (
            f"{shares[common[0]]:.0%} of the answers are {common[0]!r:.40}, so that constant reply "
            "would score as much; only a higher score means something"
        )
    return None
