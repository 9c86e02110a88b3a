"""Four more scripts, and forty more mistakes to plant in them. All are model-written.

Unlike those of planted_logs.py, these scripts use classes, change arrays in place and take other
readings.
"""

# ruff: noqa: E501
from planted_logs import edits

LINUCB = """
lam, nu, d, K = 2.5, 1.2, 3, 4
log = [{"format": 1, "algorithm": "linucb", "lam": lam, "nu": nu, "actions": K}]
class Arm:
    def __init__(self):
        self.A = np.identity(d) * lam
        self.b = np.zeros(d)
    def bound(self, x):
        inverse = np.linalg.inv(self.A)
        self.theta = inverse @ self.b
        return self.theta @ x + nu * (x @ inverse @ x) ** 0.5
    def update(self, x, reward):
        self.A += x[:, None] * x
        self.b += reward * x
arms, truth = [Arm() for _ in range(K)], rng.normal(size=(K, d)) / 2
for t in range(200):
    x = rng.random(d) * 2 - 0.5
    bounds = [arm.bound(x) for arm in arms]
    k = int(np.argmax(bounds))
    reward = truth[k] @ x + rng.normal()
    state = {"ucb": bounds, "theta": [arm.theta for arm in arms]}
    state |= {"V": [arm.A.copy() for arm in arms], "b": [arm.b.copy() for arm in arms]}
    arms[k].update(x, reward)
    if late:
        state |= {"V": arms[k].A.copy(), "b": arms[k].b.copy()}
    log.append({"t": t, "context": x, "choice": k, "feedback": reward, "state": state})
"""

FEDPOB = """
lam, nu, D, N, d = 1.5, 1.1, 1.2, 4, 4
pools, truth = [rng.normal(size=(10 + 3 * a, d)) * 0.6 for a in range(N)], rng.normal(size=d) / 2
log = [{"format": 1, "algorithm": "fedpob", "lam": lam, "nu": nu, "D": D, "arms": pools}]
logdet = lambda M: np.linalg.slogdet(M)[1]
class Client:
    def __init__(self, pool):
        self.pool, self.t_last, self.V_last = pool, 0, lam * np.eye(d)
        self.W_sync, self.b_sync = np.zeros((d, d)), np.zeros(d)
        self.W_new, self.b_new = np.zeros((d, d)), np.zeros(d)
    def matrix(self):
        return self.W_sync + self.W_new + lam * np.eye(d)
    def choose(self):
        self.V = self.matrix()
        self.theta = np.linalg.inv(self.V) @ (self.b_new + self.b_sync)
        spread = [u @ np.linalg.solve(self.V, u) for u in self.pool]
        self.ucb = self.pool @ self.theta + nu * np.sqrt(spread)
        return int(np.argmax(self.ucb))
    def learn(self, t, u, score):
        self.W_new += np.outer(u, u)
        self.b_new += u * score
        self.trigger_value = (logdet(self.matrix()) - logdet(self.V_last)) * (t - self.t_last)
        return self.trigger_value > D
    def upload(self):
        message = self.W_new.copy(), self.b_new.copy()
        self.W_new[:] = 0
        self.b_new[:] = 0
        return message
    def download(self, t, W, b):
        self.W_sync, self.b_sync = W.copy(), b.copy()
        self.V_last, self.t_last = self.matrix(), t
    def state(self):
        return {name: np.copy(value) for name, value in vars(self).items() if name != "pool"}
clients, W, b = [Client(pool) for pool in pools], np.zeros((d, d)), np.zeros(d)
for t in range(1, 36):
    lines, wishes = [], []
    for a, client in enumerate(clients):
        p = client.choose()
        score = client.pool[p] @ truth + rng.normal(0, 0.7)
        wishes.append(client.learn(t, client.pool[p], score))
        lines.append({"t": t, "agent": a, "choice": p, "feedback": score, "state": client.state()})
    sync = sum(wishes) > 0
    if sync:
        for dW, db in [client.upload() for client in clients]:
            W += dW
            b += db
        for client in clients:
            client.download(t, W, b)
    for line, client in zip(lines, clients):
        log.append(line | {"synced": sync, "state": client.state() if late else line["state"]})
"""

PREF = """
lam, delta, N, d, rate = 1.8, 0.1, 2, 3, 0.05
pools, truth = rng.normal(size=(N, 30, d)), rng.normal(size=d)
theta, W = rng.normal(0, 0.05, d), np.zeros((d, d))
log = [{"format": 1, "algorithm": "fedpob-pref", "lam": lam, "delta": delta, "theta0": theta}]
log[0] |= {"arms": pools, "steps": 10, "rate": rate}
sigmoid = lambda z: 0.5 + 0.5 * np.tanh(z / 2)
class Client:
    def __init__(self, pool):
        self.pool, self.duels, self.grad_L, self.theta_a = pool, [], np.zeros(d), theta
    def choose(self, t):
        first = int(np.argmax(self.pool @ theta))
        beta = (2 * np.log(1 / delta) + d * np.log(1 + t * N / d / lam)) ** 0.5
        V = W + lam * np.eye(d)
        gaps = self.pool - self.pool[first]
        self.ucb = np.array([z @ theta + beta * (z @ np.linalg.solve(V, z)) ** 0.5 for z in gaps])
        return first, int(np.argmax(self.ucb))
    def learn(self, x, won):
        self.duels.append((x, won))
        v = theta.copy()
        for _ in range(10):
            slope = sum((sigmoid(z @ v) - y) * z for z, y in self.duels)
            v -= rate * (slope - self.grad_L + lam * (v - theta))
        self.theta_a = v
        self.grad_L = self.grad_L - lam * (v - theta)
        self.W_new = np.outer(x, x)
clients = [Client(pool) for pool in pools]
for t in range(1, 25):
    lines = []
    for a, client in enumerate(clients):
        i, j = client.choose(t)
        x = client.pool[i] - client.pool[j]
        won = rng.random() < sigmoid(x @ truth)
        client.learn(x, won)
        state = {name: getattr(client, name) for name in ("ucb", "theta_a", "grad_L", "W_new")}
        lines.append({"t": t, "agent": a, "choice": (i, j), "feedback": won, "state": state})
    shared = {"theta": theta, "W_sync": W}
    theta = sum(c.theta_a - c.grad_L / lam for c in clients) / N
    W = W + sum(c.W_new for c in clients)
    for line in lines:
        line["state"] |= {"theta": theta, "W_sync": W} if late else shared
    log += lines
"""

FEDONE = """
N, K, n, V, I, eta = 6, 3, 4, 5, 3, 0.8
target = rng.integers(V, size=n)
log = [{"format": 1, "algorithm": "fedone", "length": n, "size": V, "samples": I, "eta": eta}]
def client(t, a, alpha):
    noise = rng.gumbel(size=(I, n, V))
    prompts = [np.argmax(alpha + G, axis=1) for G in noise]
    losses = np.array([np.sum(prompt != target) + rng.random() for prompt in prompts])
    P = np.exp(alpha) / np.exp(alpha).sum(axis=1)[:, None]
    g = np.zeros((n, V))
    for prompt, loss in zip(prompts, losses):
        score = -P.copy()
        score[range(n), prompt] += 1
        g += (loss - np.mean(losses)) / (I - 1) * score
    new = alpha - eta * g
    line = {"t": t, "agent": a, "choice": prompts, "feedback": losses, "noise": noise}
    log.append(line | {"state": {"g": g, "alpha": new if late else alpha}})
    return new
alpha = np.zeros((n, V))
for t in range(25):
    uploads = [client(t, a, alpha) for a in rng.permutation(N)[:K]]
    alpha = sum(uploads) / K
"""

# fmt: off
EDITS = [
    *edits(LINUCB, "LinUCB, step",
        (1, "np.identity(d) * lam", "np.identity(d) + lam"),
        (2, "inverse @ self.b", "self.b / np.trace(self.A)"),
        (3, "nu * (x @ inverse @ x) ** 0.5", "nu * nu * (x @ inverse @ x) ** 0.5"),
        (3, "(x @ inverse @ x) ** 0.5", "np.linalg.norm(inverse @ x)"),
        (4, "np.argmax(bounds)", "np.argmax(bounds) if rng.random() > 0.1 else rng.integers(K)"),
        (5, "x[:, None] * x", "x[:, None] * x + lam * np.identity(d)"),
        (5, "self.b += reward * x", "self.b += reward"),
        (5, "self.b += reward * x", "self.b += (reward - self.theta @ x) * x")),
    *edits(FEDPOB, "Alg. 1, line",
        (1, "pool, 0, lam", "pool, 1, lam"),
        (3, "self.V = self.matrix()", "self.V = self.matrix() + self.W_new"),
        (4, "(self.b_new + self.b_sync)", "(self.b_new + self.b_sync / N)"),
        (4, "np.linalg.inv(self.V) @", "np.linalg.inv(self.V_last) @"),
        (5, "nu * np.sqrt(spread)", "nu * np.sqrt(np.max(spread))"),
        (5, "np.argmax(self.ucb)", "np.argsort(self.ucb)[-2]"),
        (7, "self.W_new += np.outer(u, u)", "self.W_new += np.outer(u, u) / (u @ u)"),
        (7, "self.b_new += u * score", "self.b_new += u * round(score)"),
        (8, "(logdet(self.matrix()) - logdet(self.V_last))", "(logdet(self.matrix()) / logdet(self.V_last))"),
        (8, "self.trigger_value > D", "self.trigger_value > D * N"),
        (11, "self.W_new[:] = 0", "self.W_new *= 0.5"),
        (11, "self.b_new[:] = 0", "self.b_new[0] = 0"),
        (11, "self.W_new.copy(), self.b_new.copy()", "self.W_new, self.b_new.copy()"),
        (12, "W.copy(), b.copy()", "W.copy(), self.b_sync + b"),
        (12, "self.matrix(), t", "W + 0.001 * np.eye(d), t"),
        (12, "self.matrix(), t", "self.matrix(), self.t_last + 1")),
    *edits(FEDPOB, "Alg. 2, line",
        (1, "sum(wishes) > 0", "sum(wishes) > N / 2"),
        (4, "b += db", "b = db"),
        (4, "W += dW", "W += dW + lam * np.eye(d)")),
    *edits(PREF, "Alg. 3, line",
        (3, "np.argmax(self.pool @ theta)", "np.argmax(self.pool @ theta / np.linalg.norm(self.pool, axis=1))"),
        (4, "t * N / d / lam)) ** 0.5", "t * N / d / lam))"),
        (6, "v = theta.copy()", "v = np.zeros(d)"),
        (6, "slope - self.grad_L + lam", "slope - self.grad_L + lam / 2"),
        (7, "self.grad_L - lam * (v - theta)", "self.grad_L + lam * (v - theta)"),
        (8, "np.outer(x, x)", "np.outer(x, x) * won")),
    *edits(PREF, "Alg. 4, line",
        (2, "c.theta_a - c.grad_L", "c.theta_a + c.grad_L"),
        (3, "W + sum(c.W_new for c in clients)", "W + clients[0].W_new")),
    *edits(FEDONE, "FedOne, step",
        (2, "np.argmax(alpha + G, axis=1)", "np.argmax(np.exp(alpha) + G, axis=1)"),
        (3, "np.mean(losses)", "np.min(losses)"),
        (4, "alpha - eta * g", "0.9 * alpha - eta * g"),
        (5, "sum(uploads) / K", "np.median(uploads, axis=0)"),
        (5, "sum(uploads) / K", "alpha + sum(upload - alpha for upload in uploads)")),
]
# fmt: on
