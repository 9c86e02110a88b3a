"""FedOne (arXiv 2506.14929): federated black-box learning of a discrete prompt, step by step.

A prompt is n tokens from a vocabulary of V, and row i of α sets the law of token i. One round:

1. The server activates K clients, which hold its α. K = 1 is FedOne.
2. Each samples I prompts, with Gumbel noise.
3. It obtains their losses, and estimates the gradient ĝ from those alone.
4. It takes one step: of SGD as in the paper, or of AdamW as in the authors' code.
5. The server adopts that client's α, or the mean of the K.

Three clients learn a prompt of two tokens, from losses alone:

    >>> import numpy as np
    >>> from fedpob import fedone, play_round
    >>> words = ["be", "brief", "rude"]
    >>> agents = [fedone.Agent(words, fedone.gumbel(a), length=2, eta=3) for a in range(3)]
    >>> server = fedone.Server(length=2, size=3)
    >>> def losses(t, a, prompts):
    ...     return [0 if prompt == "be brief" else 1 for prompt in prompts]
    >>> rng = np.random.default_rng(0)
    >>> for t in range(1, 31):
    ...     played = play_round(t, agents, server, losses, active=fedone.clients(3, 1, rng))
    >>> [words[j] for j in agents[0].alpha.argmax(axis=1)]
    ['be', 'brief']

`fedone.vocabulary` takes the words from a pool of prompts. A call that raises keeps its state.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax, softmax

from fedpob import Array
from fedpob._base.checks import (
    check_array,
    check_choice,
    check_integer,
    check_positive,
    check_texts,
    checked_sum,
)
from fedpob._base.vocabulary import vocabulary as vocabulary

# "softmax": α are logits and tokens follow softmax(α). "relaxed", as in the authors' code: α are
# positive weights, and tokens follow one Gumbel-softmax vector per round, at temperature τ.
Law = Literal["softmax", "relaxed"]
Optimizer = Literal["sgd", "adamw"]
Noise = Callable[[int, tuple[int, ...]], ArrayLike]  # (round, shape) -> standard Gumbel draws
Tokens = NDArray[np.intp]  # I × n: the vocabulary row of each token of each prompt

_DEFAULT_ETA = {
    ("softmax", "sgd"): 30.0,
    ("softmax", "adamw"): 1.0,  # AdamW moves a logit by about η, whatever the size of ĝ
    ("relaxed", "sgd"): 0.005,
    ("relaxed", "adamw"): 0.005,
}


class Message(NamedTuple):
    alpha: Array


class Moments(NamedTuple):
    """What AdamW remembers after k steps: the running means of ĝ and of ĝ²."""

    k: int
    m: Array
    v: Array


# ---- The client: steps 2 to 4 ------------------------------------------------------------------


class Agent:
    """A client. `length` is n, `samples` is I, `eta` is η and `tau` is τ.

    `noise(t, shape)` must give the same draws whenever it is asked for round t. The shape is
    (I, n, V). The relaxed law asks for (I + 1, n, V), and relaxes α with the last matrix.

    `weight_decay` applies to AdamW alone. Its moments are the client's own: they last from one
    of its rounds to the next, and are never sent.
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
        optimizer: Optimizer = "sgd",
        weight_decay: float = 0.01,
    ) -> None:
        self.vocabulary = check_texts("the vocabulary", vocabulary)
        self.noise = noise
        self.samples = check_integer("samples", samples, 2)
        self.law = check_choice("law", law, Law)
        self.optimizer = check_choice("optimizer", optimizer, Optimizer)
        if eta is None:
            eta = _DEFAULT_ETA[law, optimizer]
        self.eta = check_positive("eta", eta)
        self.tau = check_positive("tau", tau)
        self.weight_decay = check_positive("weight_decay", weight_decay, or_zero=True)
        n = check_integer("length", length, 1)
        V = len(self.vocabulary)

        # Under either law, every token starts as likely as any other.
        if self.law == "softmax":
            self.alpha = np.zeros((n, V))
        else:
            self.alpha = np.full((n, V), 1 / V)
        self.moments = Moments(0, np.zeros((n, V)), np.zeros((n, V)))
        self.request = False

    def select(self, t: int) -> list[str]:
        """The I prompts to score in round t. Changes nothing."""
        _, _, tokens = self.draw(t)
        return [" ".join(self.vocabulary[j] for j in prompt) for prompt in tokens]

    def draw(self, t: int) -> tuple[Array, Array, Tokens]:
        """Step 2: the α that round t starts from, the logits of its law, and the sampled tokens."""
        t = check_integer("t", t, 1)

        if self.law == "softmax":
            G = self._noise(t, self.samples)
            return self.alpha, self.alpha, sample(self.alpha, G)

        G = self._noise(t, self.samples + 1)
        alpha = np.maximum(self.alpha, 1e-15)  # a step can take a weight below zero
        logits = relax(alpha, G[-1], self.tau)
        return alpha, logits, sample(logits, G[:-1])

    def observe(self, t: int, prompts: Sequence[str], losses: ArrayLike) -> None:
        """Steps 3-4: the prompts of `select(t)` had these losses, such as 1 - score."""
        if check_texts("the prompts", prompts) != self.select(t):
            raise ValueError(f"the prompts must be those that select({t}) returns, in order")
        losses = check_array("the losses", losses, self.samples)

        alpha, logits, tokens = self.draw(t)
        g = estimate(logits, tokens, losses)
        if self.law == "relaxed":
            g = g / (self.tau * alpha)  # the chain rule, from the logits to the weights

        moments = self.moments
        if self.optimizer == "sgd":
            alpha = alpha - self.eta * g  # FedOne, step 4
        else:
            alpha, moments = adamw(alpha, g, moments, self.eta, self.weight_decay)

        self.alpha = check_array("alpha (is eta too high?)", alpha, *alpha.shape)
        self.moments = moments
        self.request = True

    def wants_sync(self) -> bool:
        return self.request

    def upload(self) -> Message:
        return Message(self.alpha.copy())

    def download(self, t: int, message: Message) -> None:
        check_integer("t", t, 1)
        alpha = check_array("alpha", message.alpha, *self.alpha.shape)

        self.alpha = alpha  # FedOne, step 1
        self.request = False

    def _noise(self, t: int, matrices: int) -> Array:
        shape = (matrices, *self.alpha.shape)
        return check_array("the noise", self.noise(t, shape), *shape)


def gumbel(*key: int) -> Noise:
    """Noise that depends only on the key, say (seed, agent), and on the round."""
    key = tuple(check_integer("the key", k, 0) for k in key)

    def noise(t: int, shape: tuple[int, ...]) -> Array:
        return np.random.default_rng([*key, t]).gumbel(size=shape)

    return noise


def sample(logits: Array, G: Array) -> Tokens:
    """Gumbel-max: with I × n × V independent noise G, I draws from softmax(logits)."""
    tokens: Tokens = np.argmax(logits + G, axis=-1)  # FedOne, step 2
    return tokens


def relax(alpha: Array, G: Array, tau: float) -> Array:
    """The logarithm of the Gumbel-softmax vector of positive weights α, for n × V noise G."""
    return log_softmax((np.log(alpha) + G) / tau, axis=-1)  # FedOne, step 2


def estimate(logits: Array, tokens: Tokens, losses: Array) -> Array:
    """ĝ: an unbiased estimate of the expected loss's gradient with respect to the logits."""
    onehot = tokens[:, :, None] == np.arange(logits.shape[1])
    score = onehot - softmax(logits, axis=-1)  # ∇ log P of each prompt
    centred = losses - losses.mean()
    g: Array = np.tensordot(centred, score, 1) / (len(losses) - 1)  # FedOne, step 3
    return g


def adamw(
    alpha: Array, g: Array, moments: Moments, eta: float, weight_decay: float
) -> tuple[Array, Moments]:
    """One step of AdamW, with PyTorch's constants: the new α and the new moments."""
    g = check_array("the gradient", g, *alpha.shape)  # so that g² cannot overflow

    k = moments.k + 1
    m = 0.9 * moments.m + 0.1 * g
    v = 0.999 * moments.v + 0.001 * g**2
    m_hat = m / (1 - 0.9**k)
    v_hat = v / (1 - 0.999**k)
    alpha = alpha - eta * weight_decay * alpha
    alpha = alpha - eta * m_hat / (np.sqrt(v_hat) + 1e-8)  # FedOne, step 4
    return alpha, Moments(k, m, v)


# ---- The server: steps 1 and 5 -----------------------------------------------------------------


def clients(N: int, K: int, rng: np.random.Generator) -> list[int]:
    """K of the N clients, uniformly and without replacement, in rising order."""
    N = check_integer("N", N, 1)
    K = check_integer("K", K, 1, N)

    chosen = rng.choice(N, K, replace=False)  # FedOne, step 1
    return sorted(chosen.tolist())


class Server:
    """For prompts of `length` tokens from a vocabulary of `size`."""

    def __init__(self, length: int, size: int) -> None:
        n = check_integer("length", length, 1)
        V = check_integer("size", size, 1)
        self.shape = (n, V)

    def aggregate(self, uploads: Sequence[Message]) -> Message:
        total = checked_sum("alpha", [upload.alpha for upload in uploads], *self.shape)
        return Message(total / len(uploads))  # FedOne, step 5
