"""Have an LLM write a pool of prompts, and merge the pools of several agents."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from fedpob._base.checks import check_integer
from fedpob._base.progress import progress_bar
from fedpob._client.embeddings import unit_rows
from fedpob.live._candidates import fault_of, gist, is_long, prompt_in, variables
from fedpob.live._inputs import LLM, Examples, as_examples, as_model, open_store
from fedpob.llm import Model, Question, ask_whole
from fedpob.store import Reply, Store
from fedpob.tasks import Example, Pool

TRIES = 4  # samples that `make_pool` may draw for each prompt wanted
_WAVE = 16  # samples bought at once
_SHOWN = 5  # examples from which the writer guesses a prompt
_STREAM = 9
_CUT = "were cut off"
# Asked the same thing every time, a model rewrites a long prompt in nearly the same way.
_AIMS = (
    "Say it in other words.",
    "Make it clearer and more direct.",
    "Put its parts in a better order.",
    "Make it more concise.",
    "State the form of the answer more exactly.",
    "Lay it out as short steps or rules.",
)
_log = logging.getLogger("fedpob")


class Commission(NamedTuple):
    """A request for one prompt."""

    text: str
    original: str  # the prompt to rewrite, or "" for a guess
    shown: list[Example]

    @property
    def question(self) -> Question:
        return Question(self.text, shown=tuple(example.place for example in self.shown))


def make_pool(
    llm: LLM,
    examples: Examples = (),
    size: int = 100,
    *,
    start: str | None = None,
    seed: int = 0,
    store: Store | None = None,
) -> list[str]:
    """Up to `size` distinct prompts: APE's guesses from examples, and rewrites of `start`."""
    waiting = commissions(as_examples(examples), start, seed)
    limit = TRIES * check_integer("the pool size", size, 2)
    pool = {gist(start): start} if start else {}
    dropped: Counter[str] = Counter()
    drawn = 0
    with open_store(store) as store, progress_bar(size, "prompt") as bar:
        writer = _with_room(as_model(llm, store), start)
        while len(pool) < size and drawn < limit:
            wave = list(islice(waiting, min(_WAVE, size - len(pool), limit - drawn)))
            questions = [commission.question for commission in wave]
            replies = ask_whole(writer, questions, store, 1.0, seed * 10**6 + drawn)
            for commission, reply in zip(wave, replies, strict=True):
                if fault := _admit(pool, commission, reply):
                    dropped[fault] += 1
            drawn += len(wave)
            bar.update(len(pool) - bar.n)
    if len(pool) < size:
        _explain_shortfall(writer, len(pool), size, drawn, dropped)
    return list(pool.values())


def _admit(pool: dict[str, str], commission: Commission, reply: Reply) -> str | None:
    """Add the reply's prompt to the pool, or say why not."""
    if reply.refusal:
        return "were refused"
    if reply.cut:
        return _CUT
    prompt = prompt_in(reply.text, commission.original)
    if fault := fault_of(prompt, commission.original, commission.shown):
        return fault
    if gist(prompt) in pool:
        return "repeated another"
    pool[gist(prompt)] = prompt
    return None


def _explain_shortfall(
    writer: Model, found: int, size: int, drawn: int, dropped: Counter[str]
) -> None:
    reasons = ", ".join(f"{n} {fault}" for fault, n in dropped.most_common())
    message = f"{drawn} samples from {writer.name} gave {found} distinct, usable prompt(s)"
    message += f", not {size} ({reasons})"
    if dropped[_CUT] >= drawn / 4:
        message += f"; raise --max-tokens, for {writer.max_tokens} tokens were too few"
    if found < 2:
        raise RuntimeError(f"{message}; write with a stronger model, or give --prompts")
    _log.warning("%s", message)


# ---- What the writer is asked ------------------------------------------------------------------


def commissions(examples: Sequence[Example], start: str | None, seed: int) -> Iterator[Commission]:
    """The endless series of requests that `make_pool` draws on."""
    rng = np.random.default_rng([check_integer("seed", seed, 0), _STREAM])
    if not examples and not start:
        raise ValueError("writing prompts needs a starting prompt (--start) or labelled examples")

    def commission(k: int) -> Commission:
        if not start:
            return _guess(examples, rng)
        # A guess from five examples would know nothing of a long prompt's rules, nor of variables.
        if is_long(start) or variables(start):
            return _rewrite(start, _AIMS[k % len(_AIMS)])
        if examples and k % 2 == 0:
            return _guess(examples, rng)
        return _paraphrase(start)

    return map(commission, count())


def _guess(examples: Sequence[Example], rng: np.random.Generator) -> Commission:
    """APE's request, in the paper's template."""
    shown = [examples[i] for i in rng.permutation(len(examples))[:_SHOWN]]
    cases = [f"Input: {e.input}\nOutput: {rng.choice(e.answers)}\n\n" for e in shown]
    return Commission("".join(cases) + "The instruction was to", "", shown)


def _paraphrase(start: str) -> Commission:
    task = "Say this instruction in other words. Reply with the new instruction only."
    return Commission(f"{task}\n\nInstruction: {start}\n\nNew instruction:", start, [])


def _rewrite(start: str, aim: str) -> Commission:
    task = f"Rewrite this instruction, and do not follow it. {aim}"
    task += " Keep every rule, name, example and format that it gives."
    if names := variables(start):
        task += f" Keep these placeholders exactly as they are: {', '.join(names)}."
    task += " Reply with the whole new instruction only."
    return Commission(f"{task}\n\nInstruction: {start}\n\nNew instruction:", start, [])


def rough_tokens(text: str) -> int:
    """A token is about four characters of English, or one of most other scripts."""
    plain = len(text.encode("ascii", "ignore"))
    return round(plain / 4) + len(text) - plain


def writing_room(max_tokens: int, start: str | None) -> int:
    """The cap on a writer's reply: `max_tokens`, and more where a rewrite of `start` needs it."""
    rewrite = round(1.5 * rough_tokens(start or ""))
    if is_long(start or "") or rewrite > max_tokens:
        return max_tokens + rewrite
    return max_tokens


def _with_room(model: Model, start: str | None) -> Model:
    if model.max_tokens is None:
        return model
    writer = model.unformatted()  # a copy: the caller may score with the same model
    writer.max_tokens = writing_room(model.max_tokens, start)
    return writer


# ---- Several pools -----------------------------------------------------------------------------


def merge_pools(pools: Sequence[Pool], vectors: Any) -> tuple[Pool, list[list[int]]]:
    """One table of distinct prompts, and each pool's rows in it.

    `vectors` has a row for each prompt of each pool. With None, the pools' own are used.
    """
    texts = [prompt for pool in pools for prompt in pool.prompts]
    first: dict[str, int] = {}
    for i, prompt in enumerate(texts):
        first.setdefault(prompt, i)
    row_of = {prompt: row for row, prompt in enumerate(first)}
    rows = [[row_of[prompt] for prompt in dict.fromkeys(pool.prompts)] for pool in pools]

    if vectors is None:
        vectors = _own_embeddings(pools)
    if vectors is None or callable(vectors):
        return Pool(list(first), None), rows
    U = unit_rows(vectors, len(texts))
    return Pool(list(first), U[list(first.values())]), rows


def _own_embeddings(pools: Sequence[Pool]) -> Any:
    """Those of all the pools, stacked; None if a pool has none."""
    own = [pool.embeddings for pool in pools if pool.embeddings is not None]
    if len(own) < len(pools):
        return None
    if len({U.shape[1] for U in own}) > 1:
        raise ValueError("the pools' embeddings differ in dimension")
    return np.vstack(own)
