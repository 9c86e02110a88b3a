"""Write FedPOB in six steps. README.md says how; each step replaces the line marked with it."""

import numpy as np

from fedpob import Array
from fedpob.adapter import serve


class Agent:
    """Algorithm 1. Row p of `arms` is u(p), the embedding of prompt p."""

    def __init__(self, arms: Array, lam: float, nu: float, D: float) -> None:
        self.u, self.lam, self.nu, self.D = arms, lam, nu, D
        self.n, self.d = arms.shape
        self.W_sync, self.W_new = np.zeros((self.d, self.d)), np.zeros((self.d, self.d))
        self.b_sync, self.b_new = np.zeros(self.d), np.zeros(self.d)
        self.V_last, self.t_last = lam * np.eye(self.d), 0

    def select(self, t: int) -> int:
        self.V = np.zeros((self.d, self.d))  # STEP 1: line 3
        self.theta = np.ones(self.d)  # STEP 2: line 4
        self.ucb = np.zeros(self.n)  # STEP 3: line 5, one value for each prompt
        return int(np.argmax(self.ucb))

    def observe(self, t: int, p: int, s: float) -> None:
        self.W_new, self.b_new = self.W_new, self.b_new  # STEP 4: line 7
        self.trigger_value = -1.0  # STEP 5: the left side of line 8, with line 3's V

    def wants_sync(self) -> bool:
        return self.trigger_value > self.D

    def upload(self) -> tuple[Array, Array]:
        message = self.W_new, self.b_new
        self.W_new, self.b_new = np.zeros((self.d, self.d)), np.zeros(self.d)
        return message

    def download(self, t: int, message: tuple[Array, Array]) -> None:
        self.W_sync, self.b_sync = message
        self.V_last, self.t_last = self.lam * np.eye(self.d) + self.W_sync, t


class Server:
    """Algorithm 2."""

    def __init__(self, d: int) -> None:
        self.W_sync, self.b_sync = np.zeros((d, d)), np.zeros(d)

    def aggregate(self, uploads: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        self.W_sync, self.b_sync = self.W_sync, self.b_sync  # STEP 6: line 4
        return self.W_sync, self.b_sync


if __name__ == "__main__":
    serve({"fedpob-agent": Agent, "fedpob-server": Server})
