"""Correct implementations that share no code with the reference. planted.py edits this source."""

from functools import partial

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import root


class Agent:
    """Algorithm 1, with an explicit inverse."""

    def __init__(self, arms, lam, nu, D=np.inf, dtype=np.float64, pick=np.argmax):
        self.u, self.lam, self.nu, self.D, self.pick = arms.astype(dtype), lam, nu, D, pick
        self.eye = np.eye(arms.shape[1], dtype=dtype)
        self.W_sync, self.W_new = 0 * self.eye, 0 * self.eye
        self.b_sync, self.b_new = 0 * self.eye[0], 0 * self.eye[0]
        self.V_last, self.t_last, self.played = lam * self.eye, 0, []

    def solve(self, b):
        inverse = np.linalg.inv(self.V)
        return inverse @ b, np.sum(self.u @ inverse * self.u, axis=1)

    def select(self, t):
        self.V = self.lam * self.eye + self.W_sync + self.W_new
        self.theta, variance = self.solve(self.b_sync + self.b_new)
        self.ucb = self.u @ self.theta + self.nu * np.sqrt(variance)
        return self.pick(self.ucb)

    def observe(self, t, p, s):
        self.W_new = self.W_new + np.outer(self.u[p], self.u[p])
        self.b_new = self.b_new + self.u[p] * s
        self.played.append(p)
        gain = np.linalg.slogdet(self.V)[1] - np.linalg.slogdet(self.V_last)[1]
        self.trigger_value = (t - self.t_last) * gain

    def wants_sync(self):
        return self.trigger_value > self.D

    def upload(self):
        message = self.W_new, self.b_new
        self.W_new, self.b_new = 0 * self.W_new, 0 * self.b_new
        return message

    def download(self, t, message):
        self.W_sync, self.b_sync = (x.astype(self.u.dtype) for x in message)
        self.V_last, self.t_last = self.lam * self.eye + self.W_sync, t


class Cholesky(Agent):
    def solve(self, b):
        L = np.linalg.cholesky(self.V)
        Z = solve_triangular(L, self.u.T, lower=True)
        return solve_triangular(L.T, solve_triangular(L, b, lower=True)), np.sum(Z * Z, axis=0)


class ShermanMorrison(Agent):
    inverse = None

    def solve(self, b):
        if self.inverse is None:
            self.inverse = np.linalg.inv(self.V) if self.t_last else self.eye / self.lam
        return self.inverse @ b, np.sum(self.u @ self.inverse * self.u, axis=1)

    def observe(self, t, p, s):
        super().observe(t, p, s)
        z = self.inverse @ self.u[p]
        self.inverse = self.inverse - np.outer(z, z) / (1 + self.u[p] @ z)

    def download(self, t, message):
        super().download(t, message)
        self.inverse = None


class Server:
    def __init__(self, d, dtype=np.float64):
        self.W, self.b, self.dtype = np.zeros((d, d), dtype), np.zeros(d, dtype), dtype

    def aggregate(self, uploads):
        W, b = (np.array(x, self.dtype).sum(axis=0) for x in zip(*uploads, strict=True))
        self.W, self.b = self.W + W, self.b + b
        return self.W, self.b


def play_round(t, agents, server, feedback):
    for a, agent in enumerate(agents):
        choice = agent.select(t)
        agent.observe(t, choice, feedback(t, a, choice))
    if any(agent.wants_sync() for agent in agents):
        message = server.aggregate([agent.upload() for agent in agents])
        for agent in agents:
            agent.download(t, message)


def sigmoid(z):
    return (1 + np.tanh(z / 2)) / 2


def bound_descent(agent, X):
    """Line 6 by steps under a fixed bound on the Hessian, which cannot overshoot."""
    theta = agent.theta
    step = np.linalg.inv(X.T @ X / 4 + agent.lam * agent.eye)
    enough = 1e-6 if X.dtype == np.float64 else 2e-5  # the docs promise to accept the first
    for _ in range(3000):
        g = agent.gradient(theta)
        if np.linalg.norm(g) < enough:
            break
        theta = theta - step @ g
    return theta


def minpack(agent, X):
    return root(agent.gradient, agent.theta, method="lm", tol=1e-12).x


def thirty_steps(agent, X):
    theta = agent.theta
    for _ in range(30):
        theta = theta - 0.001 * agent.gradient(theta)
    return theta


class PrefAgent:
    def __init__(
        self,
        arms,
        theta0,
        kappa_mu,
        lam,
        delta,
        dtype=np.float64,
        pick=np.argmax,
        fit=bound_descent,
    ):
        self.u, self.theta = arms.astype(dtype), theta0.astype(dtype)
        self.N, self.lam, self.delta, self.pick, self.fit = kappa_mu, lam, delta, pick, fit
        self.d, self.eye = len(theta0), np.eye(len(theta0), dtype=dtype)
        self.W_sync, self.outer, self.local = 0 * self.eye, 0 * self.eye, self.theta
        self.dual, self.X, self.y = 0 * self.theta, self.u[:0], self.theta[:0]

    def select(self, t):
        first = self.pick(self.u @ self.theta)
        z = self.u - self.u[first]
        metric = np.linalg.inv(self.lam * self.eye + self.W_sync)
        growth = self.d * np.log(1 + t * self.N / (self.d * self.lam))
        beta = float(np.sqrt(2 * np.log(1 / self.delta) + growth))
        self.ucb = z @ self.theta + beta * np.sqrt(np.sum(z @ metric * z, axis=1))
        return first, self.pick(self.ucb)

    def loss_gradient(self, theta):
        return self.X.T @ (sigmoid(self.X @ theta) - self.y)

    def gradient(self, theta):
        return self.loss_gradient(theta) - self.dual + self.lam * (theta - self.theta)

    def observe(self, t, pair, omega):
        x = self.u[pair[0]] - self.u[pair[1]]
        self.local = self.fit(self, self.X)
        self.dual = self.dual - self.lam * (self.local - self.theta)
        self.outer = np.outer(x, x)
        self.X, self.y = np.vstack([self.X, x]), np.append(self.y, x.dtype.type(omega))

    def wants_sync(self):
        return True

    def upload(self):
        return self.local, self.dual, self.outer

    def download(self, t, message):
        self.theta, self.W_sync = (x.astype(self.u.dtype) for x in message)


class PrefServer:
    def __init__(self, d, lam, dtype=np.float64):
        self.W, self.lam, self.old = np.zeros((d, d), dtype), lam, np.zeros((1, d), dtype)

    def aggregate(self, uploads):
        models, duals, W = (np.array(x, self.W.dtype) for x in zip(*uploads, strict=True))
        theta = models.mean(axis=0) - duals.mean(axis=0) / self.lam
        self.W, self.old = self.W + W.sum(axis=0), duals
        return theta, self.W


class Client:
    def __init__(self, vocabulary, noise, length, samples, eta, dtype=np.float64, pick=np.argmax):
        self.words, self.noise, self.I, self.eta, self.pick = vocabulary, noise, samples, eta, pick
        self.alpha = np.zeros((length, len(vocabulary)), dtype)

    def select(self, t):
        G = self.noise(t, (self.I, *self.alpha.shape)).astype(self.alpha.dtype)
        return [" ".join(self.words[self.pick(row)] for row in self.alpha + g) for g in G]

    def observe(self, t, prompts, losses):
        P = np.exp(self.alpha - self.alpha.max(axis=1, keepdims=True))
        P /= P.sum(axis=1, keepdims=True)
        self.g = 0 * P
        for prompt, loss in zip(prompts, losses, strict=True):
            onehot = np.array([[w == token for w in self.words] for token in prompt.split()])
            self.g += (loss - losses.mean()) * (onehot - P) / (self.I - 1)
        self.step()

    def step(self):
        self.alpha = self.alpha - self.eta * self.g

    def upload(self):
        return (self.alpha,)

    def download(self, t, message):
        self.alpha = message[0].astype(self.alpha.dtype)


class AdamW(Client):
    k, m, v = 0, 0, 0

    def step(self):
        self.k += 1
        self.m += (self.g - self.m) / 10
        self.v += (self.g**2 - self.v) / 1000
        size = np.sqrt(self.v) / (1 - 0.999**self.k) ** 0.5 + 1e-8
        move = self.m / size / (1 - 0.9**self.k)
        self.alpha = self.alpha * (1 - self.eta / 100) - move * self.eta


class Relaxed(Client):
    def __init__(self, vocabulary, noise, length, samples, eta, tau):
        super().__init__(vocabulary, noise, length, samples, eta)
        self.tau = tau
        self.alpha += 1 / len(vocabulary)

    def select(self, t):
        *G, extra = self.noise(t, (self.I + 1, *self.alpha.shape))
        self.alpha = self.alpha.clip(min=1e-15)
        self.P = (self.alpha * np.exp(extra)) ** (1 / self.tau)
        self.P /= self.P.sum(axis=1, keepdims=True)
        return [" ".join(self.words[j] for j in (np.log(self.P) + g).argmax(axis=1)) for g in G]

    def observe(self, t, prompts, losses):
        self.g = 0 * self.P
        for prompt, loss in zip(prompts, losses, strict=True):
            chosen = np.array([[w == token for w in self.words] for token in prompt.split()])
            slope = (chosen - self.P) / self.alpha / self.tau
            self.g += slope * (loss - losses.mean()) / (len(losses) - 1)
        self.step()


class RelaxedAdamW(Relaxed, AdamW):
    """FedOne as its authors run it."""


class ClientServer:
    def __init__(self, length, size):
        pass

    def aggregate(self, uploads):
        return (np.mean([m[0] for m in uploads], axis=0),)


def last(values):
    return np.flatnonzero(values >= values.max() - 1e-12)[-1]


def everything(agent, server):
    """All the parts, with these keywords for the agents and for the servers."""
    score = partial(Agent, **agent), partial(Server, **server)
    pref = partial(PrefAgent, **agent), partial(PrefServer, **server)
    return {
        "fedpob-agent": score[0],
        "fedpob-server": score[1],
        "fedpob-loop": (*score, play_round),
        "pref-agent": pref[0],
        "pref-server": pref[1],
        "pref-loop": (*pref, play_round),
        "fedone-agent": partial(Client, **agent),
        "fedone-server": ClientServer,
    }


FLOAT32 = {"dtype": np.float32}
VARIANTS = {  # the arguments of `check`
    "explicit inverse": {"parts": everything({}, {})},
    "Cholesky": {"parts": {"fedpob-agent": Cholesky}},
    "Sherman-Morrison": {"parts": {"fedpob-agent": ShermanMorrison}},
    "float32": {"parts": everything(FLOAT32, FLOAT32), "precision": "float32"},
    "last-index ties": {
        "parts": {k: v for k, v in everything({"pick": last}, {}).items() if k.endswith("agent")}
    },
    "AdamW": {"parts": {"fedone-agent": AdamW}, "readings": {"optimizer": "adamw"}},
    "AdamW in float32": {
        "parts": {"fedone-agent": partial(AdamW, **FLOAT32)},
        "readings": {"optimizer": "adamw"},
        "precision": "float32",
    },
    "relaxed": {"parts": {"fedone-agent": Relaxed}, "readings": {"law": "relaxed"}},
    "relaxed with AdamW": {
        "parts": {"fedone-agent": RelaxedAdamW},
        "readings": {"law": "relaxed", "optimizer": "adamw"},
    },
    "MINPACK for line 6": {"parts": {"pref-agent": partial(PrefAgent, fit=minpack)}},
}
