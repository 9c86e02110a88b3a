"""Real preference feedback: a person or an LLM says which of two replies is better."""

import json
import logging
import math
import sys
import zlib
from collections.abc import Callable, Sequence
from itertools import count, cycle, islice

import numpy as np

from fedpob._base.writing import printable
from fedpob._client.buying import Rejected, Unanswered, naming_rows
from fedpob.live._grading import compiled, found_by
from fedpob.llm import Model, ask
from fedpob.metrics._letters import pick_in
from fedpob.metrics._ranks import Rank
from fedpob.store import Reply, Store, request
from fedpob.tasks import Example

LOOKS = 3  # inputs on which two prompts must agree for their duel to be a tie
_PATIENCE = 10  # questions in which an LLM must give its first verdict
_BY_CHANCE = 0.02  # how often a fair judge may be called one-sided
_ORDER_STREAM = 10
_ANSWERS = {"1": 0, "2": 1, "s": None, "skip": None}
_log = logging.getLogger("fedpob")

Judge = Callable[[str, str, str], int | None]  # (input, reply 0, reply 1) -> the better, or None
_Replies = Callable[[Sequence[tuple[str, Example]]], list[str]]  # for each (prompt, example)


class Quit(Exception):
    """The person will answer no more questions."""


def human_judge(criterion: str, store: Store) -> Judge:
    """Ask at the terminal. Answers are stored, skips too, so no question comes twice."""
    numbers = count(1)

    def judge(x: str, first: str, second: str) -> int | None:
        number = next(numbers)
        question = request("human", "", json.dumps([criterion, x, first, second]))
        stored = store.get(question)
        if stored:
            return _ANSWERS.get(stored.text)
        _show(f"\nQuestion {number}. Input", x)
        _show("Reply 1", first)
        _show("Reply 2", second)
        answer = _read_answer()
        store.put({question: Reply(answer)})
        return _ANSWERS[answer]

    return judge


def _show(title: str, text: str) -> None:
    """Indented, so that a reply cannot pose as a title or as the other reply."""
    sys.stderr.write(f"{title}:\n")
    for line in text.split("\n"):
        sys.stderr.write(f"    {printable(line)}\n")


def _read_answer() -> str:
    while True:
        sys.stderr.write("Which is better? 1, 2, s to skip, q to quit: ")
        sys.stderr.flush()
        line = sys.stdin.readline()
        answer = line.strip().lower()
        if not line or answer in ("q", "quit"):
            raise Quit
        if answer in _ANSWERS:
            return answer


class LlmJudge:
    """`extract` is the user's regular expression for the letter in a verdict."""

    def __init__(
        self, model: Model, criterion: str, store: Store, extract: str | None = None
    ) -> None:
        self.model = model
        self.criterion = criterion
        self.store = store
        self.pattern = None if extract is None else compiled(extract)
        self.replies: dict[str, str] = {}  # by question, so that a repeated one counts once

    def __call__(self, x: str, first: str, second: str) -> int | None:
        text = (
            f"Two assistants were given this task: {self.criterion}\n\nInput: {x}"
            f"\n\nReply A: {first}\n\nReply B: {second}"
            "\n\nWhich reply is better? Answer with one letter, A or B."
        )
        (reply,) = ask(self.model, [text], self.store)
        self.replies[text] = reply
        verdict = self._read(reply)
        if verdict is None and len(self.replies) == _PATIENCE and not self._verdicts():
            raise RuntimeError(
                f"the judge gave no verdict in {_PATIENCE} tries; it said {reply[:200]!r}; "
                "--extract REGEX says where its letter stands"
            )
        return verdict

    def _read(self, reply: str) -> int | None:
        """The pattern may be meant for the task, so it counts only if it finds one letter."""
        found = found_by(self.pattern, reply) if self.pattern else []
        verdicts = {_verdict_in(part) for part in found} - {None}
        return verdicts.pop() if len(verdicts) == 1 else _verdict_in(reply)

    def _verdicts(self) -> list[int]:
        return [v for v in map(self._read, self.replies.values()) if v is not None]

    def finish(self) -> None:
        """Give the notices about verdicts that were not read, or that favour one letter."""
        unread = [reply for reply in self.replies.values() if self._read(reply) is None]
        if unread:
            _log.warning(
                "%d of the judge's %d verdicts were unread, so their duels were skipped, such as "
                "%.200r; --extract REGEX says where the letter stands",
                *(len(unread), len(self.replies), unread[0]),
            )
        verdicts = self._verdicts()
        n = len(verdicts)
        most = max(verdicts.count(0), verdicts.count(1))
        chance = 2 * sum(math.comb(n, k) for k in range(most, n + 1)) / 2**n
        if chance < _BY_CHANCE:  # the order of the replies is random
            letter = "A" if verdicts.count(0) == most else "B"
            _log.warning(
                "the judge gave the same letter, %s, in %s %d verdicts, though the replies come in "
                "random order; it is biased by position, so the winner may be chance; try another "
                "--judge-model, or a clearer --criterion",
                *(letter, "all" if most == n else f"{most} of", n),
            )


def _verdict_in(reply: str) -> int | None:
    """0 for A and 1 for B, if the reply chooses exactly one."""
    letters, rank = pick_in(reply)
    if rank <= Rank.NAMED or letters not in ({"A"}, {"B"}):  # "Reply A is long" chooses nothing
        return None
    return int(letters == {"B"})


class Duels:
    """Turns a judge of replies into a judge of prompts."""

    def __init__(self, judge: Judge, replies: _Replies, examples: list[Example], seed: int) -> None:
        order = np.random.default_rng([seed, _ORDER_STREAM]).permutation(len(examples))
        self.examples = cycle([examples[i] for i in order])
        self.looks = min(LOOKS, len(examples))
        self.judge = judge
        self.replies = replies
        self.seed = seed
        self.tally = {"verdicts": 0, "skips": 0, "ties": 0}

    def play(self, pair: Sequence[str], coin: float) -> int | None:
        """ω, or None for a skip. Prompts that reply alike tie, and a tie is a fair coin."""
        if pair[0] != pair[1]:
            for example in islice(self.examples, self.looks):
                replies = self.replies([(prompt, example) for prompt in pair])
                if replies[0] != replies[1]:
                    return self._first_wins(example, replies)
        self.tally["ties"] += 1
        return int(coin < 0.5)

    def _first_wins(self, example: Example, replies: list[str]) -> int | None:
        shown = self._shuffled(example.input, replies)
        try:
            verdict = self.judge(example.input, *shown)
        except (Unanswered, Rejected) as error:
            raise naming_rows(error, [example.place]) from None
        if verdict not in (0, 1, None):
            raise ValueError(f"a judge must return 0, 1 or None, not {verdict!r:.60}")
        if verdict is None:
            self.tally["skips"] += 1
            return None
        self.tally["verdicts"] += 1
        return int(shown[int(verdict)] == replies[0])

    def _shuffled(self, x: str, replies: list[str]) -> list[str]:
        """A random order, but the same whenever this question comes up again."""
        shown = sorted(replies)
        key = zlib.crc32(json.dumps([x, shown]).encode())
        step = np.random.default_rng([self.seed, key]).choice([1, -1])
        return shown[::step]
