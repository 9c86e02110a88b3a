"""The black box: a chat endpoint, a local model or any function, and embeddings.

Everything goes through `ask`, which buys only the replies that the store does not have.
"""

import importlib
import json
import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from fedpob.store import Reply, Store, request
from platformdirs import user_cache_path

from fedpob import Array, _array, _integer

MPNET = "sentence-transformers/all-mpnet-base-v2"
_log = logging.getLogger("fedpob")


class Model:
    """A source of replies. `source`, `name` and `max_tokens` identify it in a store."""

    source: str
    name: str
    max_tokens: int | None = None
    batch = 1  # requests answered together

    def generate(
        self, texts: list[str], temperature: float, sample: int, charge: Callable[..., None]
    ) -> list[Reply]:
        raise NotImplementedError


def ask(
    model: Model, texts: Sequence[str], store: Store, temperature: float = 0, sample: int = 0
) -> list[str]:
    """One reply for each text."""
    settings = {"max_tokens": model.max_tokens, "temperature": float(temperature)}
    requests = {t: request(model.source, model.name, t, sample, **settings) for t in texts}
    missing = [t for t, r in requests.items() if store.get(r) is None]
    for i in range(0, len(missing), model.batch):
        batch = missing[i : i + model.batch]
        replies = model.generate(batch, temperature, sample, store.charge)
        store.put({requests[t]: r for t, r in zip(batch, replies, strict=True)})
    return [(store.get(requests[t]) or Reply("")).text for t in texts]


def _library(name: str) -> Any:
    try:
        module = importlib.import_module(name)
        importlib.import_module("transformers").logging.disable_progress_bar()
    except ImportError as error:
        raise ValueError(f'local models need pip install ".[models]" ({error})') from None
    return module


class Local(Model):
    """A Hugging Face model on this machine's CPU, in float32: seq2seq, chat or plain."""

    source, batch = "local", 50

    def __init__(self, name: str, *, max_tokens: int = 256) -> None:
        self.name, self.max_tokens = name, _integer("max_tokens", max_tokens, 1)

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        torch, hf = _library("torch"), _library("transformers")
        seq2seq = hf.AutoConfig.from_pretrained(self.name).is_encoder_decoder
        kind = hf.AutoModelForSeq2SeqLM if seq2seq else hf.AutoModelForCausalLM
        side = "right" if seq2seq else "left"
        tokenizer = hf.AutoTokenizer.from_pretrained(self.name, padding_side=side)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer, kind.from_pretrained(self.name, dtype=torch.float32).eval()

    def generate(
        self, texts: list[str], temperature: float, sample: int, charge: Callable[..., None]
    ) -> list[Reply]:
        charge(len(texts))
        (tokenizer, network), torch = self._parts, _library("torch")
        if chat := bool(tokenizer.chat_template):
            turns = [[{"role": "user", "content": text}] for text in texts]
            texts = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        inputs = tokenizer(texts, return_tensors="pt", padding=True, add_special_tokens=not chat)
        decoding = {"do_sample": True, "temperature": temperature} if temperature else {}
        with torch.inference_mode(), torch.random.fork_rng([]):
            torch.manual_seed(sample)
            output = network.generate(
                **inputs,
                **{"do_sample": False, "num_beams": 1, **decoding},
                max_new_tokens=self.max_tokens,
                pad_token_id=tokenizer.pad_token_id,
            )
        start = 1 if network.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        ends = np.ravel(network.generation_config.eos_token_id)
        replies = []
        for row, mask in zip(output[:, start:].tolist(), inputs["attention_mask"], strict=True):
            n = next((i + 1 for i, token in enumerate(row) if token in ends), len(row))
            text = tokenizer.decode(row[:n], skip_special_tokens=True)
            replies.append(Reply(text, row[n - 1] not in ends, int(mask.sum()), n))
        return replies


class _Encoder(Model):
    """A sentence-transformers model, whose replies are vectors in JSON."""

    source, batch = "local embeddings", 64

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def _network(self) -> Any:
        return _library("sentence_transformers").SentenceTransformer(self.name, device="cpu")

    def generate(
        self, texts: list[str], temperature: float, sample: int, charge: Callable[..., None]
    ) -> list[Reply]:
        vectors = self._network.encode(texts, show_progress_bar=False)
        return [Reply(json.dumps(vector.tolist())) for vector in vectors]


def embed(texts: Sequence[str], model: str = MPNET) -> Array:
    """One unit row for each text, kept in the user's cache folder."""
    with Store(user_cache_path("fedpob") / "embeddings.sqlite") as store:
        rows = [json.loads(reply) for reply in ask(_Encoder(model), texts, store)]
    U = _array("the embeddings", rows, len(texts), None)
    return np.asarray(U / np.linalg.norm(U, axis=1, keepdims=True))
