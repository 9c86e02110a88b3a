"""Hugging Face models on this machine. Their libraries are imported only when one is needed."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fedpob._client.buying import Spend
from fedpob._client.responses import Message
from fedpob.store import Reply

_USUAL_CONTEXT = 8192  # tokens, for a model that states no limit
_ABOUT_REASONING = re.compile("think|thought|channel|message", re.IGNORECASE)  # special tokens


@contextmanager
def _loading(name: str, library: str, flag: str) -> Iterator[Any]:
    """Import a library of the models extra, and turn a failure to load into one line."""
    advice = f"for a model at an endpoint, give {flag}"
    try:
        module = importlib.import_module(library)
    except ImportError as error:
        raise ValueError(f'{name} needs pip install ".[models]" ({error}); {advice}') from None
    chatter = importlib.import_module("transformers").logging
    chatter.disable_progress_bar()
    chatter.set_verbosity_error()
    try:
        yield module
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise ValueError(f"cannot load the local model {name} ({cause}); {advice}") from None


@lru_cache(maxsize=1)
def sentence_model(name: str) -> Any:
    with _loading(name, "sentence_transformers", "--embedding-url") as library:
        return library.SentenceTransformer(name, device="cpu")


@lru_cache(maxsize=2)
def language_model(name: str) -> "LanguageModel":
    with _loading(name, "transformers", "--base-url") as hf:
        config = hf.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.is_encoder_decoder:
            kind = hf.AutoModelForSeq2SeqLM
            side = "right"
        else:
            kind = hf.AutoModelForCausalLM
            side = "left"
        tokenizer = hf.AutoTokenizer.from_pretrained(name, padding_side=side)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        network = kind.from_pretrained(name, dtype="float32").eval()
    return LanguageModel(name, tokenizer, network)


class LanguageModel:
    def __init__(self, name: str, tokenizer: Any, network: Any) -> None:
        self.name = name
        self.tokenizer = tokenizer
        self.network = network

    def reply(
        self,
        chats: list[list[Message]],
        max_tokens: int,
        temperature: float,
        seed: int,
        spend: Spend,
    ) -> list[Reply]:
        """A reply to each chat, or a refusal if it leaves no room for one."""
        config = self.network.config.get_text_config()  # a model that also sees images has two
        context = getattr(config, "max_position_embeddings", _USUAL_CONTEXT)
        inputs = [self._tokens(chat) for chat in chats]
        fitting = [tokens for tokens in inputs if len(tokens) + max_tokens <= context]
        spend(len(fitting), 0)
        generated = iter(self._generate(fitting, max_tokens, temperature, seed))
        replies = []
        for tokens in inputs:
            if len(tokens) + max_tokens <= context:
                replies.append(next(generated))
            else:
                why = f"{len(tokens)} tokens plus --max-tokens exceed {self.name}'s {context}"
                replies.append(Reply("", refusal=why))
        return replies

    def _tokens(self, chat: list[Message]) -> list[int]:
        if len(chat) > 1 and not self._has_system_turn:
            raise ValueError(
                f"{self.name} has no chat template with a system turn: use --role user"
            )
        if self.tokenizer.chat_template:
            return list(self.tokenizer(self._render(chat), add_special_tokens=False)["input_ids"])
        return list(self.tokenizer(chat[0]["content"])["input_ids"])

    def _render(self, chat: list[Message]) -> str:
        template = self.tokenizer.apply_chat_template
        return str(template(chat, add_generation_prompt=True, tokenize=False))

    @cached_property
    def _has_system_turn(self) -> bool:
        """Some templates raise at a system message, and some drop it in silence."""
        mark = "the text of the system message"
        chat = [Message(role="system", content=mark), Message(role="user", content="Hello")]
        try:
            return mark in self._render(chat)
        except Exception:  # a template is a program, and may raise anything
            return False

    def _generate(
        self, inputs: list[list[int]], max_tokens: int, temperature: float, seed: int
    ) -> list[Reply]:
        if not inputs:
            return []
        torch = importlib.import_module("torch")
        batch = self.tokenizer.pad({"input_ids": inputs}, return_tensors="pt")
        sampling: dict[str, object] = {"do_sample": False}
        if temperature:
            sampling = {"do_sample": True, "temperature": temperature}
        with torch.inference_mode(), torch.random.fork_rng([]):
            torch.manual_seed(seed % 2**63)
            output = self.network.generate(
                **batch,
                **sampling,
                num_beams=1,
                max_new_tokens=max_tokens,
                pad_token_id=self.tokenizer.pad_token_id,
            )
        # A decoder's output begins with its start token, and a causal model's with its input.
        start = 1 if self.network.config.is_encoder_decoder else batch["input_ids"].shape[1]
        rows = output[:, start:].tolist()
        return [self._decode(row, len(tokens)) for row, tokens in zip(rows, inputs, strict=True)]

    def _decode(self, row: list[int], input_tokens: int) -> Reply:
        ends = np.ravel(self.network.generation_config.eos_token_id).tolist()
        length = next((i + 1 for i, token in enumerate(row) if token in ends), len(row))
        hidden = self._hidden_tokens.union(ends)
        shown = [token for token in row[:length] if token not in hidden]
        cut = row[length - 1] not in ends
        return Reply(self.tokenizer.decode(shown), cut, input_tokens, length)

    @cached_property
    def _hidden_tokens(self) -> set[int]:
        """The special tokens, but for those that tell where the reasoning starts and ends."""
        added = self.tokenizer.added_tokens_decoder
        special = {i for i, token in added.items() if token.special}
        special.update(self.tokenizer.all_special_ids)
        return {i for i in special if not _ABOUT_REASONING.search(self.tokenizer.decode([i]))}
