"""All nine parts, written from docs/spec.md and the protocol, with 20 mistakes to switch on.

    fedpob verify -- python blind.py [MISTAKE] [--no-state]

The mistakes are model-written, and were chosen without sight of the checker's present cases.
benchmarks/blind.py runs them all.
"""

import json
import sys
from collections import deque

import numpy as np

# name: (the line to blame, the mistake)
MISTAKES = {
    "aliased-zeros": ("Alg. 1, line 1", "W_sync = W_new = zeros(...) makes one array of two"),
    "cholesky-side": ("Alg. 1, line 5", "The bonus solves with the transposed Cholesky factor"),
    "lost-batch": ("Alg. 1, line 5", "Prompts are scored 64 at a time; a last part batch is lost"),
    "cached-bonus": ("Alg. 1, line 5", "Between syncs only the played prompt's bonus is renewed"),
    "new-prompts-only": ("Alg. 1, line 7", "A prompt played twice between syncs is added once"),
    "gain-of-round": ("Alg. 1, line 8", "The gain is measured from the round before, not V_last"),
    "askers-download": ("Alg. 1, line 12", "All upload, but only those that asked take the sums"),
    "skips-silent": ("Alg. 2, line 4", "An upload whose b_new is all zero is taken for empty"),
    "pool-for-d": ("Alg. 3, line 4", "Beta takes the pool's size for d"),
    "own-duel-twice": ("Alg. 3, line 4", "V adds the agent's last W_new, already in W_sync"),
    "duels-by-pair": ("Alg. 3, line 6", "Duels are kept by pair, so a rematch replaces the first"),
    "replay-buffer": ("Alg. 3, line 6", "Only the newest 32 duels are kept"),
    "three-newton-steps": ("Alg. 3, line 6", "Newton's method stops after three steps"),
    "self-duel-skips": ("Alg. 3, line 6", "After a self-duel the old model and dual are sent"),
    "pairwise-mean": ("Alg. 4, line 2", "Models are merged as they come, by (mean + new) / 2"),
    "idle-keeps-alpha": ("FedOne, step 1", "A client that was not active ignores the broadcast"),
    "fancy-index": ("FedOne, step 3", "g[i, tokens] += w counts a token drawn twice only once"),
    "no-zero-grad": ("FedOne, step 3", "The gradient is not cleared between rounds"),
    "clipped-gradient": ("FedOne, step 4", "The step clips the gradient's norm at 3"),
    "server-blends": ("FedOne, step 5", "With one upload, the server averages it with its own"),
}
on = set()


def sigmoid(z):
    return 0.5 * (1 + np.tanh(z / 2))


def widths(V, rows):
    L = np.linalg.cholesky(V)
    return np.linalg.norm(np.linalg.solve(L, rows.T), axis=0)


class Agent:
    def __init__(self, arms, s):
        self.U = np.array(arms, dtype=float)
        self.lam, self.nu, self.D = s["lam"], s["nu"], s.get("D", np.inf)
        d = self.U.shape[1]
        self.W_sync = np.zeros((d, d))
        self.W_new = self.W_sync if "aliased-zeros" in on else np.zeros((d, d))
        self.b_sync = np.zeros(d)
        self.b_new = np.zeros(d)
        self.V_last = self.lam * np.eye(d)
        self.V_before = self.V_last
        self.t_last = 0
        self.bonus = None
        self.played = []
        self.asked = False

    def select(self, r):
        self.V = self.lam * np.eye(len(self.b_new)) + self.W_sync + self.W_new
        theta = np.linalg.solve(self.V, self.b_sync + self.b_new)
        bonus = widths(self.V, self.U)
        if "cholesky-side" in on:
            L = np.linalg.cholesky(self.V)
            bonus = np.linalg.norm(np.linalg.solve(L.T, self.U.T), axis=0)
        if "cached-bonus" in on and self.played:
            self.bonus[self.played[-1]] = bonus[self.played[-1]]
        else:
            self.bonus = bonus
        ucb = self.U @ theta + self.nu * self.bonus
        if "lost-batch" in on:
            ucb[max(1, len(ucb) // 64) * 64 :] = 0
        return {"choice": int(ucb.argmax()), "state": {"V": self.V, "theta": theta, "ucb": ucb}}

    def observe(self, r):
        u = self.U[r["choice"]]
        if not ("new-prompts-only" in on and r["choice"] in self.played):
            self.W_new += np.outer(u, u)
            self.b_new += r["feedback"] * u
        self.played.append(r["choice"])
        base = self.V_before if "gain-of-round" in on else self.V_last
        self.V_before = self.V
        value = (r["t"] - self.t_last) * (np.linalg.slogdet(self.V)[1] - np.linalg.slogdet(base)[1])
        self.asked = bool(value > self.D)
        state = {"W_new": self.W_new, "b_new": self.b_new}
        if self.D == np.inf:
            return {"state": state}
        return {"sync": self.asked, "state": {**state, "trigger_value": value}}

    def upload(self, r):
        message = {"W_new": self.W_new, "b_new": self.b_new}
        self.W_new = np.zeros_like(self.W_new)
        self.b_new = np.zeros_like(self.b_new)
        self.played = []
        return {**message, "state": {"W_new": self.W_new, "b_new": self.b_new}}

    def download(self, r):
        if self.asked or "askers-download" not in on:
            self.W_sync = np.array(r["W_sync"], dtype=float)
            self.b_sync = np.array(r["b_sync"], dtype=float)
            self.V_last = self.lam * np.eye(len(self.b_new)) + self.W_sync
            self.V_before = self.V_last
            self.t_last = r["t"]
        return {"state": {k: getattr(self, k) for k in ("W_sync", "b_sync", "V_last", "t_last")}}


class Server:
    def __init__(self, s):
        self.W = np.zeros((s["d"], s["d"]))
        self.b = np.zeros(s["d"])

    def aggregate(self, r):
        for upload in r["uploads"]:
            if "skips-silent" in on and not np.any(upload["b_new"]):
                continue
            self.W = self.W + upload["W_new"]
            self.b = self.b + upload["b_new"]
        return {"W_sync": self.W, "b_sync": self.b}


class PrefAgent:
    def __init__(self, arms, s):
        self.U = np.array(arms, dtype=float)
        self.lam, self.delta, self.kappa = s["lam"], s["delta"], s["kappa_mu"]
        d = self.U.shape[1]
        self.theta = np.array(s["theta0"], dtype=float)
        self.theta_a = self.theta
        self.W_sync = np.zeros((d, d))
        self.W_new = np.zeros((d, d))
        self.g = np.zeros(d)
        self.duels = deque(maxlen=32 if "replay-buffer" in on else None)

    def select(self, r):
        first = int((self.U @ self.theta).argmax())
        Z = self.U - self.U[first]
        V = self.lam * np.eye(len(self.g)) + self.W_sync
        if "own-duel-twice" in on:
            V = V + self.W_new
        d = self.U.shape[0 if "pool-for-d" in on else 1]
        growth = np.log(1 + r["t"] * self.kappa / (d * self.lam))
        beta = np.sqrt(2 * np.log(1 / self.delta) + d * growth)
        ucb = Z @ self.theta + beta * widths(V, Z)
        return {"choice": [first, int(ucb.argmax())], "state": {"ucb": ucb}}

    def fit(self):
        duels = list(self.duels)
        if "duels-by-pair" in on:
            duels = list(dict(duels).items())
        X = np.array([self.U[i] - self.U[j] for (i, j), _ in duels]).reshape(-1, len(self.g))
        won = np.array([outcome for _, outcome in duels])

        def gradient(v):
            return X.T @ (sigmoid(X @ v) - won) - self.g + self.lam * (v - self.theta)

        v = self.theta
        for _ in range(3 if "three-newton-steps" in on else 500):
            size = np.linalg.norm(gradient(v))
            if size < 1e-11:
                break
            p = sigmoid(X @ v)
            hessian = (X.T * (p * (1 - p))) @ X + self.lam * np.eye(len(v))
            step = np.linalg.solve(hessian, gradient(v))
            for _ in range(40):
                if np.linalg.norm(gradient(v - step)) < size:
                    break
                step = step / 2
            v = v - step
        return v

    def observe(self, r):
        i, j = r["choice"]
        if not ("self-duel-skips" in on and i == j):
            self.theta_a = self.fit()
            self.g = self.g - self.lam * (self.theta_a - self.theta)
        self.duels.append(((i, j), r["feedback"]))
        x = self.U[i] - self.U[j]
        self.W_new = np.outer(x, x)
        return {}

    def upload(self, r):
        return {"theta_a": self.theta_a, "grad_L": self.g, "W_new": self.W_new}

    def download(self, r):
        self.theta = np.array(r["theta"], dtype=float)
        self.W_sync = np.array(r["W_sync"], dtype=float)
        return {"state": {"theta": self.theta, "W_sync": self.W_sync}}


class PrefServer:
    def __init__(self, s):
        self.lam = s["lam"]
        self.W = np.zeros((s["d"], s["d"]))

    def aggregate(self, r):
        models = np.array([upload["theta_a"] for upload in r["uploads"]])
        mean = models.mean(axis=0)
        if "pairwise-mean" in on:
            mean = models[0]
            for model in models[1:]:
                mean = (mean + model) / 2
        dual = np.mean([upload["grad_L"] for upload in r["uploads"]], axis=0)
        self.W = self.W + np.sum([upload["W_new"] for upload in r["uploads"]], axis=0)
        return {"theta": mean - dual / self.lam, "W_sync": self.W}


class Client:
    def __init__(self, s):
        self.alpha = np.zeros((s["length"], s["size"]))
        self.g = np.zeros_like(self.alpha)
        self.eta = s["eta"]
        self.active = False

    def select(self, r):
        self.active = True
        return {"choice": (self.alpha + np.array(r["noise"])).argmax(axis=2)}

    def observe(self, r):
        tokens = np.array(r["choice"])
        losses = np.array(r["feedback"], dtype=float)
        weights = (losses - losses.mean()) / (len(losses) - 1)
        if "no-zero-grad" not in on:
            self.g = np.zeros_like(self.alpha)
        # The weights sum to 0, so the softmax drops out of step 3.
        for i in range(len(self.alpha)):
            if "fancy-index" in on:
                self.g[i, tokens[:, i]] += weights
            else:
                np.add.at(self.g[i], tokens[:, i], weights)
        step = self.g
        if "clipped-gradient" in on:
            step = step * min(1, 3 / (np.linalg.norm(step) + 1e-6))
        self.alpha = self.alpha - self.eta * step
        return {"state": {"g": self.g}}

    def upload(self, r):
        return {"alpha": self.alpha}

    def download(self, r):
        if self.active or "idle-keeps-alpha" not in on:
            self.alpha = np.array(r["alpha"], dtype=float)
        self.active = False
        return {"state": {"alpha": self.alpha}}


class FedOneServer:
    def __init__(self, s):
        self.alpha = np.zeros((s["length"], s["size"]))

    def aggregate(self, r):
        alphas = [upload["alpha"] for upload in r["uploads"]]
        if "server-blends" in on and len(alphas) == 1:
            alphas.append(self.alpha)
        self.alpha = np.mean(alphas, axis=0)
        return {"alpha": self.alpha}


AGENTS = {"fedpob": Agent, "pref": PrefAgent}
SERVERS = {"fedpob": Server, "pref": PrefServer, "fedone": FedOneServer}
PARTS = [f"{family}-{role}" for family in SERVERS for role in ("agent", "server")]
PARTS += ["fedpob-solo", "fedpob-loop", "pref-loop"]


class Program:
    def hello(self, r):
        return {"protocol": 1, "parts": PARTS}

    def start(self, r):
        family, role = r["part"].split("-")
        self.agents = []
        if role in ("server", "loop"):
            self.server = SERVERS[family](r)
        if role != "server" and family == "fedone":
            self.agents = [Client(r) for _ in range(r["agents"])]
        elif role != "server":
            self.agents = [AGENTS[family](arms, r) for arms in r["arms"]]
        return {}

    def aggregate(self, r):
        return self.server.aggregate(r)

    def round(self, r):
        choices = []
        asked = []
        for agent, feedback in zip(self.agents, r["feedback"], strict=True):
            choices.append(agent.select(r)["choice"])
            reply = agent.observe({"t": r["t"], "choice": choices[-1], "feedback": feedback})
            asked.append(reply.get("sync", True))
        if not any(asked):
            return {"choices": choices, "uploaded": []}
        message = self.server.aggregate({"uploads": [agent.upload(r) for agent in self.agents]})
        for agent in self.agents:
            agent.download({"t": r["t"], **message})
        n = len(self.agents)
        return {"choices": choices, "uploaded": list(range(n)), "state": {"played": n}}

    def answer(self, r):
        return getattr(self.agents[r["agent"]] if "agent" in r else self, r["op"])(r)


def small(value):
    return np.ndim(value) < 2 or len(value) <= 8


def main():
    on.update(sys.argv[1:])
    assert on <= {*MISTAKES, "--no-state"}, "no such mistake"
    program = Program()
    for line in sys.stdin:
        reply = program.answer(json.loads(line))
        state = reply.pop("state", {})
        if "--no-state" not in on:
            reply["state"] = {k: v for k, v in state.items() if k in ("g", "alpha") or small(v)}
        print(json.dumps(reply, default=lambda array: array.tolist()), flush=True)


if __name__ == "__main__":
    main()
