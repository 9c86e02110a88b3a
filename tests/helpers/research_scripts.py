"""The three algorithms as research scripts: each owns its loop, and returns its log as a list.

They share no code with fedpob. `bugs` switches mistakes on, and `dtype` sets the arithmetic.
"""

import numpy as np
from scipy.optimize import root
from scipy.special import expit, softmax


def world(seed, N, n, d, unit, dtype):
    rng = np.random.default_rng(seed)
    arms = rng.normal(size=(N, n, d))
    arms /= np.linalg.norm(arms, axis=2, keepdims=True)
    if not unit:
        arms *= rng.uniform(0.5, 1.5, (N, n, 1))
    return rng, arms.astype(dtype), rng.normal(size=d)


def widths(rows, inverse):
    return np.sqrt(np.maximum(np.sum(rows @ inverse * rows, axis=1), 0))


class LinUCB:
    """A client that keeps its inverse and θ, as public DisLinUCB code does."""

    def __init__(self, U, lam):
        self.U = U
        self.V = lam * np.eye(U.shape[1], dtype=U.dtype)
        self.b = np.zeros_like(U[0])
        self.V_last = self.V
        self.t_last = 0
        self.played = []
        self.clear()
        self.refresh()

    def clear(self):
        self.W_new = np.zeros_like(self.V)
        self.b_new = np.zeros_like(self.b)

    def refresh(self):
        self.inverse = np.linalg.inv(self.V + self.W_new)
        self.theta = self.inverse @ (self.b + self.b_new)


def scores(
    bugs=(), *, seed=0, N=3, T=25, n=20, d=6, lam=0.5, nu=0.6, D=2.0, unit=False, dtype=float,
    trigger="stale", last="synced", repeats=True, state=False,
):  # fmt: skip
    rng, arms, truth = world(seed, N, n, d, unit, dtype)
    log = [{"format": 1, "algorithm": "fedpob", "lam": lam, "nu": nu, "D": D, "arms": arms}]
    if "rescaled" in bugs:
        arms = arms / np.linalg.norm(arms, axis=2, keepdims=True)
    ridge = {"unit ridge": 1, "N ridges": N * lam}.get("".join(bugs), lam)
    clients = [LinUCB(U, ridge) for U in arms]
    V, b = clients[0].V, clients[0].b

    def sync(t, asked):
        nonlocal V, b
        if "forgets" in bugs:
            V, b = lam * np.eye(d), np.zeros(d)
        for client in asked if {"askers upload", "askers sync"} & set(bugs) else clients:
            share = N if "averages" in bugs else 1
            V, b = V + client.W_new / share, b + client.b_new / share
            client.clear()
        for client in asked if "askers sync" in bugs else clients:
            client.V, client.b = V, b
            if last == "synced":
                client.V_last, client.t_last = V, t
            if "stale" not in bugs:
                client.refresh()

    for t in range(1, T + 1):
        asked, lines = [], []
        for a, client in enumerate(clients):
            bonus = widths(client.U, client.inverse) ** (2 if "no root" in bugs else 1)
            weight = {"root of nu": nu**0.5, "greedy": 0}.get("".join(bugs), nu)
            ucb = client.U @ client.theta + weight * bonus
            if not repeats and len(client.played) < n:
                ucb[client.played] = -np.inf
            p = ucb.argmax()
            client.played.append(p)
            score = dtype(client.U[p] @ truth / d**0.5 + rng.normal(0, 0.3))
            lines.append({"t": t, "agent": a, "choice": p, "feedback": score})
            if state:
                lines[-1]["state"] = {"theta": client.theta, "ucb": ucb}

            before = client.V + client.W_new
            client.W_new = client.W_new + np.outer(client.U[p], client.U[p])
            client.b_new = client.b_new + score * client.U[p]
            if "waits" not in bugs:
                client.refresh()
            now = before if trigger == "stale" else client.V + client.W_new
            value = np.linalg.slogdet(now)[1] - np.linalg.slogdet(client.V_last)[1]
            value *= 1 if "no time" in bugs else t - client.t_last
            value /= np.log(2) if "log2" in bugs else 1
            if value > D or (value == D and ">=" in bugs):
                asked.append(client)
                if "mid-round" in bugs:
                    sync(t, asked)
        synced = len(asked) >= (N if "all ask" in bugs else 1)
        if synced and "mid-round" not in bugs:
            sync(t, asked)
        log += [{**line, "synced": synced} for line in lines]
    return log


def local_model(duels, theta, dual, lam, solver):
    X = np.array([x for x, _ in duels], dtype=theta.dtype).reshape(-1, len(theta))
    won = np.array([outcome for _, outcome in duels], dtype=theta.dtype)

    def gradient(v):
        return X.T @ (expit(X @ v) - won) - dual + lam * (v - theta)

    def hessian(v):
        return X.T * (expit(X @ v) * expit(-X @ v)) @ X + lam * np.eye(len(v))

    if solver == "exact":
        found = root(gradient, theta.astype(float), jac=hessian, method="lm", tol=1e-13)
        return found.x.astype(theta.dtype)
    v, mean, square = theta, 0, 0
    for k in range(1, 31):
        step = gradient(v)
        if solver == "adam":
            mean, square = 0.9 * mean + 0.1 * step, 0.999 * square + 0.001 * step**2
            step = mean / (1 - 0.9**k) / (np.sqrt(square / (1 - 0.999**k)) + 1e-8)
        v = v - 0.001 * step
    return v


def duels(
    bugs=(), *, seed=0, N=3, T=20, n=40, d=5, lam=0.5, delta=0.3, unit=False, dtype=float,
    duels="past", self_duels=True, solver="exact", state=False,
):  # fmt: skip
    rng, arms, truth = world(seed, N, n, d, unit, dtype)
    theta = rng.normal(0, 0.01, d).astype(dtype)
    settings = {"lam": lam, "delta": delta, "kappa_mu": N, "theta0": theta, "arms": arms}
    log = [{"format": 1, "algorithm": "fedpob-pref", **settings}]
    if "zero start" in bugs:
        theta = 0 * theta
    W = np.zeros((d, d), dtype)
    models = np.tile(theta, (N, 1))
    duals = np.zeros((N, d), dtype)
    history = [[] for _ in arms]
    for t in range(1, T + 1):
        inverse = np.linalg.inv(W + lam * np.eye(d, dtype=dtype))
        if "forgets" in bugs:
            W = 0 * W
        time = {"fixed beta": 1, "late beta": t - 1}.get("".join(bugs), t)
        kappa = 1 if "kappa 1" in bugs else N
        beta = float(np.sqrt(-2 * np.log(delta) + d * np.log(1 + time * kappa / d / lam)))
        for a, U in enumerate(arms):
            i = (U @ (models[a] if "local leader" in bugs else theta)).argmax()
            ucb = (U - U[i]) @ theta + beta * widths(U - U[i], inverse)
            if not self_duels:
                ucb[i] = -np.inf
            j = ucb.argmax()
            won = rng.random() < expit((U[i] - U[j]) @ truth)
            log.append({"t": t, "agent": a, "choice": (i, j), "feedback": won})

            history[a].append((U[i] - U[j], won != ("flipped" in bugs)))
            seen = history[a] if duels == "all" else history[a][:-1]
            models[a] = local_model(seen, theta, duals[a], lam, solver)
            duals[a] -= lam * (models[a] - theta)
            W = W + np.outer(U[i] - U[j], U[i] - U[j])
            if state:
                log[-1]["state"] = {"theta_a": models[a].copy(), "theta": theta, "ucb": ucb}
        weight = {"no duals": 0, "times lam": lam}.get("".join(bugs), 1 / lam)
        theta = models.mean(axis=0) - weight * duals.mean(axis=0)
    return log


def tokens(
    bugs=(), *, seed=0, N=5, K=2, T=30, length=4, size=6, samples=5, eta=2.0, dtype=float,
    law="softmax", optimizer="sgd", noise=True, state=False,
):  # fmt: skip
    rng = np.random.default_rng(seed)
    cost = rng.random((length, size))
    settings = {"length": length, "size": size, "samples": samples, "eta": eta, "agents": N}
    log = [{"format": 1, "algorithm": "fedone", **settings}]
    alpha = np.zeros((length, size), dtype)
    if law == "relaxed":
        log[0]["tau"] = 0.8
        alpha += 1 / size
    adam = [(0, 0, 0)] * N
    for t in range(1, T + 1):
        uploads = []
        for a in np.sort(rng.choice(N, K, replace=False)):
            G = rng.gumbel(size=(samples + (law == "relaxed"), length, size)).astype(dtype)
            start = logits = alpha
            if law == "relaxed":
                start = np.maximum(alpha, 1e-15)
                logits = (np.log(start) + G[-1]) / 0.8
            drawn = (logits + G[:samples]).argmax(axis=2)
            losses = cost[np.arange(length), drawn].sum(axis=1).astype(dtype)
            g = np.zeros_like(alpha)
            for prompt, loss in zip(drawn, losses, strict=True):
                score = np.eye(size, dtype=dtype)[prompt] - softmax(logits, axis=1)
                g += (loss - losses.mean()) * score / (samples - ("over I" not in bugs))
            if law == "relaxed":
                g /= 0.8 * start
            gradient = g
            if optimizer == "adamw":
                k, m, v = adam[a]
                k, m, v = adam[a] = k + 1, 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
                g = 0.01 * start + m / (1 - 0.9**k) / (np.sqrt(v / (1 - 0.999**k)) + 1e-8)
            uploads.append(start + eta * g if "ascent" in bugs else start - eta * g)
            log.append({"t": t, "agent": a, "choice": drawn, "feedback": losses})
            if noise:
                log[-1]["noise"] = G
            if state:
                log[-1]["state"] = {"alpha": uploads[-1], "g": gradient}
        if "idle count" in bugs:
            uploads += [alpha] * (N - K)
        if "last wins" in bugs:
            uploads = uploads[-1:]
        alpha = sum(uploads) / (N if "over N" in bugs else len(uploads))
    return log
