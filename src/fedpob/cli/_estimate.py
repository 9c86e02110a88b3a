"""What `--dry-run` prints: one whole request, and the most that the run may cost."""

import json
import textwrap
from argparse import Namespace
from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import NamedTuple, TypedDict

from fedpob.cli._terminal import one_line
from fedpob.live._extras import check_local_embedder, check_local_model
from fedpob.live._pools import commissions, rough_tokens, writing_room
from fedpob.live._requests import checked_template, question
from fedpob.tasks import Example

FORMAT = 1
_GUESS = "(a prompt that the model will write goes here)"
ROOM_TO_WRITE = 256  # a tight --max-tokens suits short answers, but not prompts or verdicts


class Request(TypedDict):
    system: str | None
    user: str
    answers: list[str]
    place: str


class _Tokens(NamedTuple):
    """Of one call."""

    sent: float  # on average
    received: int  # at most


def print_estimate(
    args: Namespace,
    stages: Mapping[str, int],
    prompts: Sequence[str],
    examples: Sequence[Example],
    start: str | None = None,
    worked: Sequence[str] = ("",),
) -> None:
    """`stages` has the most calls of each stage. There are no `prompts` if they will be written.

    `worked` has each team's largest set of worked examples, which may follow any prompt.
    """
    _notice_extras(args)
    tokens_in = 0
    tokens_out = 0
    for stage, calls in stages.items():
        if calls:
            tokens = _tokens(stage, args, prompts, examples, start)
            tokens_in += round(calls * tokens.sent)
            if stage in ("search", "scale", "report"):
                tokens_in += round(calls * fmean(map(rough_tokens, worked)))
            tokens_out += calls * tokens.received
    total = sum(stages.values())
    request = _sample(args, prompts, examples, start, worked[0])

    if getattr(args, "json", False):
        estimate = {"format": FORMAT, "calls": total, "stages": stages}
        estimate |= {"input_tokens": tokens_in, "output_tokens": tokens_out, "request": request}
        print(json.dumps(estimate))
        return
    parts = ", ".join(f"{stage} {calls:,}" for stage, calls in stages.items() if calls)
    print(f"At most {total:,} calls ({parts}).")
    print(f"They take roughly {tokens_in:,} tokens in, and at most {tokens_out:,} out.")
    print("Stored replies are free; retries and embeddings are extra. --max-calls caps them all.")
    print(_shown(request))


def _notice_extras(args: Namespace) -> None:
    if not args.base_url:
        check_local_model(args.model, stop=False)
    if "embedding_model" in args and args.embedding_model and not args.embedding_url:
        check_local_embedder(args.embedding_model, stop=False)


def _scores(args: Namespace) -> bool:
    """Every command but `pool` does."""
    return "template" in args


def _sample(
    args: Namespace,
    prompts: Sequence[str],
    examples: Sequence[Example],
    start: str | None,
    worked: str,
) -> Request:
    if not _scores(args):
        commission = next(commissions(examples, start, args.seed))
        return Request(system=None, user=commission.text, answers=[], place="")
    prompt = (start or next(iter(prompts), _GUESS)) + worked
    example = examples[0]
    asked = question(checked_template(args.template, args.role), args.role, prompt, example.input)
    answers = list(example.answers)
    return Request(system=asked.system, user=asked.text, answers=answers, place=example.place)


def _shown(request: Request) -> str:
    def quoted(title: str, text: str) -> str:
        return f"{title}:\n" + textwrap.indent(text, "  | ", lambda line: True)

    lines = ["\nOne request"]
    if request["place"]:
        lines[0] += f", for {one_line(request['place'])}"
    if request["system"] is not None:
        lines.append(quoted("System", request["system"]))
    lines.append(quoted("User", request["user"]))
    for i, answer in enumerate(request["answers"]):
        lines.append(quoted("Or" if i else "Target", answer))
    return "\n".join(lines)


def _tokens(
    stage: str,
    args: Namespace,
    prompts: Sequence[str],
    examples: Sequence[Example],
    start: str | None,
) -> _Tokens:
    room = max(args.max_tokens, ROOM_TO_WRITE) if _scores(args) else args.max_tokens
    if stage == "pool":
        labelled = [example for example in examples if example.answers]
        some = islice(commissions(labelled, start, args.seed), 100)
        sent = fmean(rough_tokens(commission.text) for commission in some)
        return _Tokens(sent, writing_room(room, start))

    # Prompts that are yet to be written will be about as long as the start.
    prompt = fmean(map(rough_tokens, prompts or [start or _GUESS]))
    x = fmean(rough_tokens(example.input) for example in examples)
    if stage == "writing":  # a method shows the writer a prompt or two, or a few examples
        return _Tokens(2 * prompt + 5 * x, room)
    if stage == "judge":  # the task, the input and two replies
        task = rough_tokens(args.criterion or start or "")
        return _Tokens(task + x + 2 * args.max_tokens, room)
    if stage == "report" and start:  # the winner and the start
        prompt = (prompt + rough_tokens(start)) / 2
    frame = question(checked_template(args.template, args.role), args.role, "", "")
    return _Tokens(rough_tokens(frame.text) + prompt + x, args.max_tokens)
