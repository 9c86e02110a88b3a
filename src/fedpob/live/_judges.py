"""Real preference feedback: a person or an LLM says which of two replies is better."""

import json
import re
import sys
import zlib
from collections.abc import Callable, Sequence
from itertools import count, cycle, islice

import numpy as np

from fedpob.llm import Model, ask
from fedpob.store import Reply, Store, request
from fedpob.tasks import Example, printable

LOOKS = 3  # inputs on which two prompts must agree for their duel to be a tie
Judge = Callable[[str, str, str], int | None]  # (input, reply 0, reply 1) -> the better, or None
_Replies = Callable[[Sequence[tuple[str, str]]], list[str]]  # a reply for each (prompt, input)


class Quit(Exception):
    pass


def human_judge(criterion: str, store: Store) -> Judge:
    """Ask at the terminal. Answers are stored, skips too, so no question comes twice."""

    numbers = count(1)

    def judge(x: str, first: str, second: str) -> int | None:
        question = request("human", "", json.dumps([criterion, x, first, second]))
        answer = stored.text if (stored := store.get(question)) else ""
        heading = f"\nQuestion {next(numbers)}. Input"
        if not answer:
            for title, text in {heading: x, "Reply 1": first, "Reply 2": second}.items():
                # Indented, so that a reply cannot pose as a title or as the other reply.
                lines = [f"    {printable(line)}" for line in text.split("\n")]
                print(f"{title}:", *lines, sep="\n", file=sys.stderr)
        while answer not in ("1", "2", "s", "skip"):
            print(
                "Which is better? 1, 2, s to skip, q to quit: ", end="", file=sys.stderr, flush=True
            )
            if (answer := (sys.stdin.readline() or "q").strip().lower()) in ("q", "quit"):
                raise Quit
        store.put({question: Reply(answer)})
        return {"1": 0, "2": 1}.get(answer)

    return judge


_VERDICT = re.compile(
    r"(?i)(?:\W*\b(?:the|my|final|better|answer|verdict|winner|reply|response|is)\b){0,8}"
    r"\W*\b([AB])(?:\W*$|\W* is (?:the )?better|[.)])"
)


def llm_judge(model: Model, criterion: str, store: Store) -> Judge:
    readable = []

    def judge(x: str, first: str, second: str) -> int | None:
        text = (
            f"Two assistants were given this task: {criterion}\n\nInput: {x}\n\nReply A: {first}"
            f"\n\nReply B: {second}\n\nWhich reply is better? Answer with one letter, A or B."
        )
        reply = ask(model, [text], store)[0]
        lines = reply.splitlines()
        found = {m[1].upper() for line in lines if (m := _VERDICT.match(line[:200]))}
        readable.append(len(found) == 1)
        if len(readable) == 10 and not any(readable):
            raise RuntimeError(f"the judge gave no verdict in 10 tries; it said {reply[:200]!r}")
        return "AB".index(found.pop()) if readable[-1] else None

    return judge


class Duels:
    """Turns a judge of replies into a judge of prompts."""

    def __init__(self, judge: Judge, replies: _Replies, examples: list[Example], seed: int) -> None:
        order = np.random.default_rng([seed, 10]).permutation(len(examples))
        self.inputs, self.looks = cycle([examples[i].input for i in order]), min(LOOKS, len(order))
        self.judge, self.replies, self.seed = judge, replies, seed
        self.tally = {"verdicts": 0, "skips": 0, "ties": 0}

    def play(self, pair: Sequence[str], coin: float) -> int | None:
        """ω, or None for a skip. Prompts that reply alike tie, and a tie is a fair coin."""
        for x in islice(self.inputs, self.looks if pair[0] != pair[1] else 0):
            replies = self.replies([(prompt, x) for prompt in pair])
            if replies[0] != replies[1]:
                # The order is random, but the same whenever this question comes up again.
                shown = sorted(replies)
                key = zlib.crc32(json.dumps([x, shown]).encode())
                shown = shown[:: np.random.default_rng([self.seed, key]).choice([1, -1])]
                if (verdict := self.judge(x, *shown)) not in (0, 1, None):
                    raise ValueError(f"a judge must return 0, 1 or None, not {verdict!r:.60}")
                self.tally["skips" if verdict is None else "verdicts"] += 1
                return None if verdict is None else int(shown[int(verdict)] == replies[0])
        self.tally["ties"] += 1
        return int(coin < 0.5)
