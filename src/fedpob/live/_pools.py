"""Have an LLM write a pool of prompts, and merge the pools of several agents."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedpob._checks import check_integer
from fedpob._embeddings import unit_rows
from fedpob.live._inputs import LLM, Examples, as_examples, as_model, open_store, progress_bar
from fedpob.llm import ask
from fedpob.store import Store
from fedpob.tasks import Example, Pool

TRIES = 4  # samples that `make_pool` may draw for each prompt wanted
_log = logging.getLogger("fedpob")


def make_pool(
    llm: LLM,
    examples: Examples = (),
    size: int = 100,
    *,
    start: str | None = None,
    seed: int = 0,
    store: Store | None = None,
) -> list[str]:
    """Up to `size` distinct prompts: APE's guesses from examples, and paraphrases of `start`."""
    rows, pool = as_examples(examples), {_gist(start): start} if start else {}
    if not rows and not start:
        raise ValueError("writing prompts needs a starting prompt (--start) or labelled examples")
    rng = np.random.default_rng([check_integer("seed", seed, 0), 9])
    drawn, limit = 0, TRIES * check_integer("the pool size", size, 2)

    def draw(k: int) -> tuple[str, list[Example]]:
        if start and (k % 2 or not rows):
            ask_for = "Say this instruction in other words. Reply with the new instruction only."
            return f"{ask_for}\n\nInstruction: {start}\n\nNew instruction:", []
        shown = [rows[i] for i in rng.permutation(len(rows))[:5]]
        cases = "".join(f"Input: {e.input}\nOutput: {rng.choice(e.answers)}\n\n" for e in shown)
        return f"{cases}The instruction was to", shown

    with open_store(store) as store, progress_bar(size, "prompt") as bar:
        model = as_model(llm, store)
        while len(pool) < size and drawn < limit:
            wave = [draw(drawn + k) for k in range(min(16, size - len(pool), limit - drawn))]
            replies = ask(model, [text for text, _ in wave], store, 1.0, seed * 10**6 + drawn)
            for reply, (_, shown) in zip(replies, wave, strict=True):
                if prompt := _instruction(reply, shown, "" if shown else start or ""):
                    pool.setdefault(_gist(prompt), prompt)
            drawn += len(wave)
            bar.update(len(pool) - bar.n)
    if len(pool) < size:
        found = f"{drawn} samples from {model.name} gave {len(pool)} distinct, usable prompt(s)"
        if len(pool) < 2:
            raise RuntimeError(f"{found}: write with a stronger model, or give --prompts")
        _log.warning("%s, not %d", found, size)
    return list(pool.values())


def _gist(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def _instruction(reply: str, shown: Sequence[Example], original: str) -> str:
    """The instruction in a reply, or "" if it is junk or a pasted example."""
    text = re.sub(r"\A[^\n]*: *\r?\n\s*", "", reply.replace("**", ""))  # "Here is a new version:"
    text = re.sub(r"(?i)\A\W*(the instruction was( to)?|(new )?instruction:)[:.\s]*", "", text)
    text = text if "\n" in original else text.partition("\n")[0]
    text = re.sub(r'\A["“]([^"“”]*)["”]\.?\Z', r"\1", text.strip()).strip()
    gist, cases = _gist(text), [_gist(x) for e in shown for x in (e.input, *e.answers)]
    pasted = any(x == gist or (len(x) > 20 and x in gist) for x in cases) or any(
        mark in text.lower() and mark not in original.lower() for mark in ("input:", "output:")
    )
    if pasted or len(gist) < 4 or len(text) > max(500, 3 * len(original)):
        return ""
    return text[0].upper() + text[1:]


def merge_pools(pools: Sequence[Pool], vectors: Any) -> tuple[Pool, list[list[int]]]:
    """One table of distinct prompts, and each pool's rows in it."""
    texts = [prompt for pool in pools for prompt in pool.prompts]
    first = {prompt: i for i, prompt in reversed(list(enumerate(texts)))}
    row = {prompt: i for i, prompt in enumerate(dict.fromkeys(texts))}
    own = [pool.embeddings for pool in pools if pool.embeddings is not None]
    if vectors is None and len(own) == len(pools):
        if len({U.shape[1] for U in own}) > 1:
            raise ValueError("the pools' embeddings differ in dimension")
        vectors = np.vstack(own)
    known = vectors is not None and not callable(vectors)
    U = unit_rows(vectors, len(texts))[[first[prompt] for prompt in row]] if known else None
    return Pool(list(row), U), [[row[p] for p in dict.fromkeys(pool.prompts)] for pool in pools]
