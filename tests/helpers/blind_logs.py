"""Forty model-written mistakes on which the check of logs was not developed.

They are for benchmarks/log_mistakes.py. Do not tune the checker on them, or add them to its
catalogue: they would then measure nothing.
"""

# ruff: noqa: E501
import class_logs as classes
import planted_logs as plain
from planted_logs import edits

# fmt: off
EDITS = [
    *edits(plain.LINUCB, "LinUCB, step",
        (1, "lam * np.eye(d)", "lam * np.eye(d) + 0.1"),
        (2, "inverse @ b", "V @ b"),
        (3, "X @ theta + nu", "np.tanh(X @ theta) + nu"),
        (5, "V + np.outer(x, x)", "V + X.T @ X")),
    *edits(classes.LINUCB, "LinUCB, step",
        (1, "self.b = np.zeros(d)", "self.b = np.full(d, 0.5)"),
        (3, "(x @ inverse @ x) ** 0.5", "np.trace(inverse) ** 0.5"),
        (4, "np.argmax(bounds)", "np.argmax(bounds[1:])"),
        (5, "self.b += reward * x", "self.b += abs(reward) * x")),
    *edits(plain.FEDPOB, "Alg. 1, line",
        (3, "V = lam * I + Ws[a] + Wn[a]", "V = lam * I + Wn[a]"),
        (4, "np.linalg.solve(V, bs[a] + bn[a])", "np.linalg.solve(V + lam * I, bs[a] + bn[a])"),
        (5, "ucb = U @ theta + nu", "ucb = U @ theta + t**-0.5 * nu"),
        (7, "bn[a] + r * u", "bn[a] + r * U[0]"),
        (7, "Wn[a] + np.outer(u, u)", "Wn[a] + r * r * np.outer(u, u)"),
        (8, "(np.linalg.slogdet(V)[1] - np.linalg.slogdet(V_last[a])[1])", "np.linalg.det(V) / np.linalg.det(V_last[a])"),
        (11, "Wn[a], bn[a] = 0 * I, 0 * s", "bn[a] = 0 * s"),
        (12, "t_last[a] = t", "t_last[a] = t + 1")),
    *edits(classes.FEDPOB, "Alg. 1, line",
        (1, "pool, 0, lam * np.eye(d)", "pool, 0, 2 * lam * np.eye(d)"),
        (4, "(self.b_new + self.b_sync)", "(self.b_sync - self.b_new)"),
        (5, "u @ np.linalg.solve(self.V, u)", "u @ np.linalg.solve(self.V_last, u)"),
        (7, "self.b_new += u * score", "self.b_new = u * score"),
        (8, "* (t - self.t_last)", "* (t - self.t_last) ** 0.5"),
        (11, "self.b_new[:] = 0", "pass"),
        (12, "self.matrix(), t", "self.matrix() + W, t")),
    *edits(plain.FEDPOB, "Alg. 2, line",
        (4, "S + sum(Wn), s", "0.9 * S + sum(Wn), s")),
    *edits(classes.FEDPOB, "Alg. 2, line",
        (1, "sum(wishes) > 0", "wishes[0]"),
        (4, "W += dW", "W += 2 * dW")),
    *edits(plain.PREF, "Alg. 3, line",
        (3, "(U @ theta).argmax()", "rng.integers(n)"),
        (4, "Z = U - U[i]", "Z = U + U[i]"),
        (6, "- dual + lam", "+ dual + lam"),
        (8, "np.outer(x, x)", "np.outer(x, x) + np.outer(U[i], U[i])")),
    *edits(classes.PREF, "Alg. 3, line",
        (4, "V = W + lam * np.eye(d)", "V = W + N * lam * np.eye(d)"),
        (6, "(sigmoid(z @ v) - y) * z", "(z @ v - y) * z"),
        (7, "self.grad_L - lam * (v - theta)", "self.grad_L - lam * v")),
    *edits(plain.PREF, "Alg. 4, line",
        (2, "np.mean(duals, axis=0) / lam", "np.sum(duals, axis=0) / lam")),
    *edits(classes.PREF, "Alg. 4, line",
        (3, "W + sum(c.W_new for c in clients)", "W + lam * np.eye(d) + sum(c.W_new for c in clients)")),
    *edits(plain.FEDONE, "FedOne, step",
        (2, "(alpha + G)", "(alpha - G)"),
        (3, "/ (samples - 1)", "/ (samples - 1) / n"),
        (5, "np.mean(uploads, axis=0)", "np.max(uploads, axis=0)")),
    *edits(classes.FEDONE, "FedOne, step",
        (3, "score[range(n), prompt] += 1", "score[0, prompt[0]] += 1"),
        (4, "alpha - eta * g", "alpha - eta * np.sign(g.round(9))")),
]
# fmt: on
