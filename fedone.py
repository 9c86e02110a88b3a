"""FedOne (arXiv 2506.14929): federated black-box learning of a discrete prompt, step by step.

A prompt is n tokens from a vocabulary of V, and row i of α sets the law of token i. One round:

1. The server activates K clients, which hold its α. K = 1 is FedOne.
2. Each samples I prompts, with Gumbel noise.
3. It obtains their losses, and estimates the gradient ĝ from those alone.
4. It takes one step of SGD.
5. The server adopts that client's α, or the mean of the K.

Round t is `fedpob.play_round(t, agents, server, losses, active=clients(N, K, rng))`.
A call that raises leaves the state as it was.
"""

import math
import string
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax, softmax

from fedpob import Array
from fedpob._checks import check_array, check_choice, check_integer, check_positive, checked_sum

# "softmax": α are logits and tokens follow softmax(α). "relaxed", as in the authors' code: α are
# positive weights, and tokens follow one Gumbel-softmax vector per round, at temperature τ.
Law = Literal["softmax", "relaxed"]
Noise = Callable[[int, tuple[int, ...]], ArrayLike]  # (round, shape) -> standard Gumbel draws
Tokens = NDArray[np.intp]  # I × n: the vocabulary row of each token of each prompt


# ---- Formulas ----------------------------------------------------------------------------------


def gumbel(*key: int) -> Noise:
    """Noise that depends only on the key, say (seed, agent), and on the round."""
    key = tuple(check_integer("the key", k, 0) for k in key)
    return lambda t, shape: np.random.default_rng([*key, t]).gumbel(size=shape)


def clients(N: int, K: int, rng: np.random.Generator) -> list[int]:
    """K of the N clients, uniformly and without replacement, in rising order."""
    N = check_integer("N", N, 1)
    return sorted(
        rng.choice(N, check_integer("K", K, 1, N), replace=False).tolist()
    )  # FedOne, step 1


def relax(alpha: Array, G: Array, tau: float) -> Array:
    """The logarithm of the Gumbel-softmax vector of positive weights α, for n × V noise G."""
    return log_softmax((np.log(alpha) + G) / tau, axis=-1)  # FedOne, step 2


def sample(logits: Array, G: Array) -> Tokens:
    """Gumbel-max: with I × n × V independent noise G, I draws from softmax(logits)."""
    tokens: Tokens = np.argmax(logits + G, axis=-1)  # FedOne, step 2
    return tokens


def estimate(logits: Array, tokens: Tokens, losses: Array) -> Array:
    """ĝ: an unbiased estimate of the expected loss's gradient with respect to the logits."""
    onehot = tokens[:, :, None] == np.arange(logits.shape[1])
    score = onehot - softmax(logits, axis=-1)  # ∇ log P of each prompt
    g: Array = np.tensordot(losses - losses.mean(), score, 1) / (len(losses) - 1)  # FedOne, step 3
    return g


# ---- Client and server -------------------------------------------------------------------------


class Message(NamedTuple):
    alpha: Array


class Agent:
    """A client. `length` is n, `samples` is I, and `eta` is η: if unset, 30, or 0.005 if relaxed.

    `noise(t, shape)` must give the same draws whenever it is asked for round t. The shape is
    (I, n, V). The relaxed law asks for (I + 1, n, V), and relaxes α with the last matrix.
    """

    def __init__(
        self,
        vocabulary: Sequence[str],
        noise: Noise,
        *,
        length: int = 20,
        samples: int = 5,
        eta: float | None = None,
        law: Law = "softmax",
        tau: float = 1.0,
    ) -> None:
        self.vocabulary, self.noise = _texts("the vocabulary", vocabulary), noise
        self.samples, self.law = check_integer("samples", samples, 2), check_choice("law", law, Law)
        eta = {"softmax": 30.0, "relaxed": 0.005}[law] if eta is None else eta
        self.eta, self.tau = check_positive("eta", eta), check_positive("tau", tau)
        n, V = check_integer("length", length, 1), len(self.vocabulary)
        self.alpha = np.full((n, V), 1 / V if law == "relaxed" else 0.0)
        self.request = False

    def draw(self, t: int) -> tuple[Array, Array, Tokens]:
        """Step 2: the α that round t starts from, the logits of its law, and the sampled tokens."""
        shape = (self.samples + (self.law == "relaxed"), *self.alpha.shape)
        G = check_array("the noise", self.noise(check_integer("t", t, 1), shape), *shape)
        if self.law == "softmax":
            return self.alpha, self.alpha, sample(self.alpha, G)
        alpha = np.maximum(self.alpha, 1e-15)  # SGD can take a weight below zero
        logits = relax(alpha, G[-1], self.tau)
        return alpha, logits, sample(logits, G[:-1])

    def select(self, t: int) -> list[str]:
        """The I prompts to score in round t. Changes nothing."""
        return [" ".join(self.vocabulary[j] for j in row) for row in self.draw(t)[2]]

    def observe(self, t: int, prompts: Sequence[str], losses: ArrayLike) -> None:
        """Steps 3-4: the prompts of `select(t)` had these losses, such as 1 - score."""
        if _texts("the prompts", prompts) != self.select(t):
            raise ValueError(f"the prompts must be those that select({t}) returns, in order")
        alpha, logits, tokens = self.draw(t)
        g = estimate(logits, tokens, check_array("the losses", losses, self.samples))
        if self.law == "relaxed":
            g = g / (self.tau * alpha)  # the chain rule, from the logits to the weights
        alpha = alpha - self.eta * g  # FedOne, step 4
        self.alpha, self.request = (
            check_array("alpha (is eta too high?)", alpha, *alpha.shape),
            True,
        )

    def wants_sync(self) -> bool:
        return self.request

    def upload(self) -> Message:
        return Message(self.alpha.copy())

    def download(self, t: int, message: Message) -> None:
        check_integer("t", t, 1)
        alpha = check_array("alpha", message.alpha, *self.alpha.shape)
        self.alpha, self.request = alpha, False  # FedOne, step 1


class Server:
    """For prompts of `length` tokens from a vocabulary of `size`."""

    def __init__(self, length: int, size: int) -> None:
        self.shape = check_integer("length", length, 1), check_integer("size", size, 1)

    def aggregate(self, uploads: Sequence[Message]) -> Message:
        total = checked_sum("alpha", [m.alpha for m in uploads], *self.shape)
        return Message(total / len(uploads))  # FedOne, step 5


# ---- The vocabulary ----------------------------------------------------------------------------


def vocabulary(prompts: Sequence[str], size: int = 200, *, rare: int = 5) -> list[str]:
    """Up to `size` words and bound word pairs of a pool, commonest first, by the authors' recipe.

    Whatever occurs at most `rare` times is dropped, so a small pool needs a lower value.
    """
    size, rare = check_integer("size", size, 1), check_integer("rare", rare, 0)
    lines = [prompt.split() for prompt in _texts("the prompts", prompts)]
    words = Counter(word for line in lines for word in line)
    pairs = Counter(pair for line in lines for pair in pairwise(line))
    M = pairs.total()
    bound = {  # a pointwise mutual information of at least 1
        (a, b) for (a, b), c in pairs.items() if c > rare and M * c / (words[a] * words[b]) > math.e
    }
    segments: Counter[tuple[str, ...]] = Counter()
    for line in filter(None, lines):
        cuts = [i for i, pair in enumerate(pairwise(line), 1) if pair not in bound]
        segments.update(tuple(line[i:j]) for i, j in pairwise([0, *cuts, len(line)]))
    anywhere: dict[tuple[str, ...], int] = {(word,): c for word, c in words.items()}
    anywhere.update(pairs.items())
    kept = [segment for segment, c in segments.items() if c > rare and len(segment) <= 2]
    kept.sort(key=lambda segment: -anywhere[segment])
    texts = (" ".join(segment).rstrip(string.punctuation + " ") for segment in kept)
    tokens = list(dict.fromkeys(filter(None, texts)))
    if not tokens:
        raise ValueError(f"no segment of one or two words occurs over {rare} times in the pool")
    return tokens[:size]


def _texts(name: str, value: Sequence[str]) -> list[str]:
    texts = list(value) if np.iterable(value) and not isinstance(value, str) else []
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{name} must be a list of texts, not {value!r:.60}")
    return texts
