"""Exercise 7: write FedOne. Replace each line marked STEP, in order; README.md has hints.

The checker names your first wrong line. Run it after each step, until it says PASS:

    fedpob verify -- python words.py
"""

import os
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from fedpob.adapter import serve
from fedpob.fedone import Message, Noise


class Agent:
    """A client. It draws I = `samples` prompts of n = `length` words from a vocabulary of V."""

    def __init__(
        self, vocabulary: Sequence[str], noise: Noise, length: int, samples: int, eta: float
    ) -> None:
        self.vocabulary = vocabulary
        self.noise = noise
        self.samples = samples
        self.eta = eta

        self.alpha = np.zeros((length, len(vocabulary)))  # n × V logits
        self.request = False

    def select(self, t: int) -> list[str]:
        G = np.asarray(self.noise(t, (self.samples, *self.alpha.shape)))  # I × n × V Gumbel draws
        self.tokens = np.argmin(G, axis=2)  # STEP 2: I × n word numbers
        return [" ".join(self.vocabulary[j] for j in prompt) for prompt in self.tokens]

    def observe(self, t: int, prompts: Sequence[str], losses: ArrayLike) -> None:
        losses = np.asarray(losses)  # one for each prompt
        P = softmax(self.alpha, axis=1)  # n × V
        self.g = P  # STEP 3: the estimate ĝ, which is n × V too
        self.alpha = self.alpha  # STEP 4: one step against it
        self.request = True

    def wants_sync(self) -> bool:
        return self.request

    def upload(self) -> Message:
        return Message(self.alpha)

    def download(self, t: int, message: Message) -> None:
        self.alpha = message.alpha.copy()  # every client gets this same message
        self.request = False


class Server:
    """The caller activates the clients, which is step 1. Only those upload."""

    def __init__(self, length: int, size: int) -> None:
        self.alpha = np.zeros((length, size))

    def aggregate(self, uploads: Sequence[Message]) -> Message:
        alphas = [upload.alpha for upload in uploads]
        self.alpha = 0 * alphas[0]  # STEP 5: the new logits, from those of the active clients
        return Message(self.alpha)


# The rest connects your classes to the checker. Leave it as it is.

if __name__ == "__main__":
    if "FEDPOB_VERIFY" not in os.environ:  # the checker sets it
        print(__doc__, file=sys.stderr)
    if not sys.stdin.isatty():
        serve({"fedone-agent": Agent, "fedone-server": Server})
