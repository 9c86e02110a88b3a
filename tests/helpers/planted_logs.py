"""Four scripts that own their loops, and mistakes to plant in them, each as one edit of the source.

The scripts share no code with fedpob, and the mistakes are model-written. The check of logs was
developed on these; blind_logs.py has some on which it was not.
"""

from typing import NamedTuple

import numpy as np

LINUCB = """
lam, nu, d, K, T = 0.5, 0.7, 4, 5, 150
log = [{"format": 1, "algorithm": "linucb", "lam": lam, "nu": nu}]
truth = rng.normal(size=d)
V, b = lam * np.eye(d), np.zeros(d)
for t in range(1, T + 1):
    X = rng.normal(size=(K, d))
    inverse = np.linalg.inv(V)
    theta = inverse @ b
    ucb = X @ theta + nu * np.sqrt(np.sum(X @ inverse * X, axis=1))
    p = ucb.argmax()
    state = {"V": V, "b": b, "theta": theta, "ucb": ucb}
    x, r = X[p], float(rng.random() < 1 / (1 + np.exp(-X[p] @ truth)))
    V = V + np.outer(x, x)
    b = b + r * x
    if late:
        state |= {"V": V, "b": b}
    log.append({"t": t, "arms": X, "choice": p, "feedback": r, "state": state})
"""

FEDPOB = """
lam, nu, D, N, n, d, T = 0.7, 0.8, 3.0, 3, 15, 5, 40
arms = rng.normal(size=(N, n, d)) / 2
truth, I = rng.normal(size=d), np.eye(d)
log = [{"format": 1, "algorithm": "fedpob", "lam": lam, "nu": nu, "D": D, "arms": arms}]
S, s = 0 * I, np.zeros(d)
Ws, bs, Wn, bn = [0 * I] * N, [0 * s] * N, [0 * I] * N, [0 * s] * N
V_last, t_last = [lam * I] * N, [0] * N
def sums(a):
    return {"W_sync": Ws[a], "b_sync": bs[a], "V_last": V_last[a], "t_last": t_last[a]}
for t in range(1, T + 1):
    lines, asks = [], []
    for a, U in enumerate(arms):
        V = lam * I + Ws[a] + Wn[a]
        theta = np.linalg.solve(V, bs[a] + bn[a])
        ucb = U @ theta + nu * np.sqrt(np.sum(U @ np.linalg.inv(V) * U, axis=1))
        p = ucb.argmax()
        u, r = U[p], U[p] @ truth + rng.normal(0, 0.5)
        Wn[a] = Wn[a] + np.outer(u, u)
        bn[a] = bn[a] + r * u
        value = (t - t_last[a]) * (np.linalg.slogdet(V)[1] - np.linalg.slogdet(V_last[a])[1])
        asks.append(value > D)
        state = {"V": V, "theta": theta, "ucb": ucb, "W_new": Wn[a], "b_new": bn[a], **sums(a)}
        state["trigger_value"] = value
        lines.append({"t": t, "agent": a, "choice": p, "feedback": r, "state": state})
    synced = any(asks)
    if synced:
        S, s = S + sum(Wn), s + sum(bn)
        for a in range(N):
            own = lam * I + Ws[a] + Wn[a]
            Wn[a], bn[a] = 0 * I, 0 * s
            Ws[a], bs[a] = S, s
            V_last[a] = lam * I + S
            t_last[a] = t
    for a, line in enumerate(lines):
        if late:
            line["state"] |= {"W_new": Wn[a], "b_new": bn[a], **sums(a)}
        log.append(line | {"synced": synced})
"""

PREF = """
lam, delta, N, n, d, T = 0.6, 0.2, 3, 25, 4, 20
arms = rng.normal(size=(N, n, d)) / 2
truth, I, theta = 2 * rng.normal(size=d), np.eye(d), rng.normal(0, 0.1, d)
log = [{"format": 1, "algorithm": "fedpob-pref", "lam": lam, "delta": delta, "theta0": theta}]
log[0]["arms"] = arms
W, models, duals = 0 * I, [theta] * N, [0 * theta] * N
X, y = [np.zeros((0, d))] * N, [np.zeros(0)] * N
def fit(X, y, dual, centre):
    v = centre
    for _ in range(40):
        P = 1 / (1 + np.exp(-X @ v))
        gradient = X.T @ (P - y) - dual + lam * (v - centre)
        v = v - 0.5 * np.linalg.solve(X.T * (P * (1 - P)) @ X + lam * I, gradient)
    return v
for t in range(1, T + 1):
    lines, outers = [], []
    beta = np.sqrt(2 * np.log(1 / delta) + d * np.log(1 + t * N / (d * lam)))
    for a, U in enumerate(arms):
        i = (U @ theta).argmax()
        Z = U - U[i]
        ucb = Z @ theta + beta * np.sqrt(np.sum(Z @ np.linalg.inv(lam * I + W) * Z, axis=1))
        j = ucb.argmax()
        x = U[i] - U[j]
        won = int(rng.random() < 1 / (1 + np.exp(-x @ truth)))
        models[a] = fit(X[a], y[a], duals[a], theta)
        X[a], y[a] = np.vstack([X[a], x]), np.append(y[a], won)
        duals[a] = duals[a] - lam * (models[a] - theta)
        outers.append(np.outer(x, x))
        state = {"theta": theta, "W_sync": W, "ucb": ucb, "theta_a": models[a]}
        state |= {"grad_L": duals[a], "W_new": outers[a]}
        lines.append({"t": t, "agent": a, "choice": [i, j], "feedback": won, "state": state})
    theta = np.mean(models, axis=0) - np.mean(duals, axis=0) / lam
    W = W + sum(outers)
    for line in lines:
        if late:
            line["state"] |= {"theta": theta, "W_sync": W}
        log.append(line)
"""

FEDONE = """
N, K, n, size, samples, eta, T = 5, 2, 3, 6, 4, 1.5, 30
cost = rng.random((n, size))
log = [{"format": 1, "algorithm": "fedone", "length": n, "size": size, "samples": samples}]
log[0] |= {"eta": eta, "agents": N}
alpha = np.zeros((n, size))
for t in range(1, T + 1):
    uploads = []
    for a in rng.choice(N, K, replace=False):
        G = rng.gumbel(size=(samples, n, size))
        tokens = (alpha + G).argmax(axis=2)
        losses = cost[np.arange(n), tokens].sum(axis=1)
        P = np.exp(alpha - alpha.max()) / np.exp(alpha - alpha.max()).sum(axis=1, keepdims=True)
        weights = losses - losses.mean()
        g = np.tensordot(weights, np.eye(size)[tokens] - P, 1) / (samples - 1)
        uploads.append(alpha - eta * g)
        state = {"g": g, "alpha": uploads[-1] if late else alpha}
        log.append({"t": t, "agent": a, "choice": tokens, "feedback": losses, "noise": G})
        log[-1]["state"] = state
    alpha = np.mean(uploads, axis=0)
"""


class Edit(NamedTuple):
    script: str
    line: str
    old: str
    new: str


def edits(script, prefix, *rows):
    return [Edit(script, f"{prefix} {number}", old, new) for number, old, new in rows]


# fmt: off
EDITS = [
    *edits(LINUCB, "LinUCB, step",
        (1, "V, b = lam *", "V, b = 4 * lam *"),
        (1, "np.zeros(d)", "np.ones(d)"),
        (2, "inverse @ b", "inverse @ b / t"),
        (2, "inverse @ b", "np.diag(inverse) * b"),
        (3, "nu * np.sqrt(", "nu * np.log(1 + t) * np.sqrt("),
        (3, "nu * np.sqrt(", "nu * ("),
        (3, "X @ inverse * X", "X @ V * X"),
        (4, "ucb.argmax()", "np.abs(ucb).argmax()"),
        (4, "ucb.argmax()", "ucb[:-1].argmax()"),
        (5, "V + np.outer(x, x)", "V + x @ x.T"),
        (5, "V + np.outer(x, x)", "0.95 * V + np.outer(x, x)"),
        (5, "b + r * x", "b + (2 * r - 1) * x")),
    *edits(FEDPOB, "Alg. 1, line",
        (1, "[lam * I] * N", "[I] * N"),
        (3, "V = lam * I + Ws[a] + Wn[a]", "V = lam**2 * I + Ws[a] + Wn[a]"),
        (3, "V = lam * I + Ws[a] + Wn[a]", "V = lam * I + Ws[a] / N + Wn[a]"),
        (4, "bs[a] + bn[a])", "bs[a])"),
        (4, "bs[a] + bn[a])", "bn[a])"),
        (5, "+ nu * np.sqrt", "+ 2 * nu * np.sqrt"),
        (5, "np.linalg.inv(V) * U", "np.linalg.inv(V_last[a]) * U"),
        (5, "ucb.argmax()", "ucb.round(1).argmax()"),
        (7, "Wn[a] + np.outer(u, u)", "Wn[a] + np.diag(u * u)"),
        (7, "Wn[a] + np.outer(u, u)", "np.outer(u, u)"),
        (7, "bn[a] + r * u", "bn[a] + max(r, 1) * u"),
        (8, "(t - t_last[a]) *", "(t - t_last[a] + 1) *"),
        (8, "value > D", "value > 2 * D"),
        (11, "Wn[a], bn[a] = 0 * I, 0 * s", "Wn[a] = 0 * I"),
        (11, "Wn[a], bn[a] = 0 * I, 0 * s", "Wn[a], bn[a] = lam * I, 0 * s"),
        (11, "Wn[a], bn[a] = 0 * I, 0 * s", "if asks[a]: Wn[a], bn[a] = 0 * I, 0 * s"),
        (12, "Ws[a], bs[a] = S, s", "Ws[a] = S"),
        (12, "Ws[a], bs[a] = S, s", "Ws[a], bs[a] = Ws[a] + S, bs[a] + s"),
        (12, "Ws[a], bs[a] = S, s", "if a: Ws[a], bs[a] = S, s"),
        (12, "V_last[a] = lam * I + S", "V_last[a] = own"),
        (12, "t_last[a] = t", "t_last[a] = t - 1")),
    *edits(FEDPOB, "Alg. 2, line",
        (1, "any(asks)", "asks[-1]"),
        (4, "S + sum(Wn), s + sum(bn)", "S + sum(Wn[1:]), s + sum(bn[1:])"),
        (4, "s + sum(bn)", "s + sum(bn) / N")),
    *edits(PREF, "Alg. 3, line",
        (3, "(U @ theta).argmax()", "(U @ theta).argmin()"),
        (4, "ucb = Z @ theta +", "ucb = -Z @ theta +"),
        (4, "2 * np.log(1 / delta)", "np.log(1 / delta)"),
        (4, "inv(lam * I + W)", "inv(I + W)"),
        (6, "- dual + lam", "+ lam"),
        (6, "X.T @ (P - y) -", "X.T @ (P - y) / max(1, len(y)) -"),
        (6, "fit(X[a], y[a],", "fit(X[a][-5:], y[a][-5:],"),
        (7, "duals[a] - lam * (", "duals[a] - ("),
        (7, "duals[a] - lam * (", "-lam * ("),
        (8, "np.outer(x, x)", "np.outer(U[j], U[j])")),
    *edits(PREF, "Alg. 4, line",
        (2, " - np.mean(duals, axis=0) / lam", ""),
        (2, "np.mean(models, axis=0)", "np.median(models, axis=0)"),
        (3, "W + sum(outers)", "W + sum(outers) / N")),
    *edits(FEDONE, "FedOne, step",
        (2, "(alpha + G)", "(alpha / 2 + G)"),
        (2, "(alpha + G)", "(alpha + G[::-1])"),
        (3, "losses - losses.mean()", "losses"),
        (3, "losses - losses.mean()", "(losses - losses.mean()) / (losses.std() + 1e-9)"),
        (4, "alpha - eta * g", "alpha - g"),
        (4, "alpha - eta * g", "alpha - eta / t**0.5 * g"),
        (4, "alpha - eta * g", "alpha - eta * g.clip(-0.1, 0.1)"),
        (5, "np.mean(uploads, axis=0)", "np.mean([alpha, *uploads], axis=0)"),
        (5, "np.mean(uploads, axis=0)", "uploads[0]")),
]
# fmt: on

# What a log holds besides its choices: nothing, the model and the decisions, or everything.
DETAILS = {"choices": (), "model": ("theta", "alpha", "synced", "noise"), "all": None}


def run(script, *changes, seed=0, late=False, detail="all"):
    """The log, after these edits: an old text, its new text, and so on.

    With `late`, state is from the end of its round, and FedOne's α is the upload.
    """
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert script.count(old) == 1, f"{old} must fit exactly one place"
        script = script.replace(old, new)
    names = {"np": np, "rng": np.random.default_rng(seed), "late": late}
    exec(script, names)
    header, *lines = names["log"]
    kept = DETAILS[detail]
    if kept is None:
        return [header, *lines]
    for line in lines:
        line["state"] = {k: value for k, value in line.get("state", {}).items() if k in kept}
        for name in {"synced", "noise"} - set(kept):
            line.pop(name, None)
    return [header, *lines]
