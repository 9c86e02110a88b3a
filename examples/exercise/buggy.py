"""Exercise 6: this FedPOB runs, and it even learns. But it has two bugs. Find them from its log:

python buggy.py > run.jsonl
fedpob verify --log run.jsonl
"""

import json
import sys

import numpy as np

N, T, d = 3, 40, 4
lam, nu, D = 2.0, 0.8, 5.0

rng = np.random.default_rng(0)
truth = rng.normal(size=d) / 2
pools = rng.normal(size=(N, 20, d)) / 2  # each agent has 20 prompts

settings = {"lam": lam, "nu": nu, "D": D, "arms": pools.tolist()}
print(json.dumps({"format": 1, "algorithm": "fedpob", **settings}))

W_sync = np.zeros((d, d))
b_sync = np.zeros(d)
W_new = [np.zeros((d, d))] * N
b_new = [np.zeros(d)] * N
V_last = lam * np.eye(d)
t_last = 0
regret = 0.0

for t in range(1, T + 1):
    requests = []
    for a, pool in enumerate(pools):
        V = lam * np.eye(d) + W_sync + W_new[a]
        theta = np.linalg.solve(V, b_sync + b_new[a])
        bonus = nu * np.sqrt(np.diag(pool @ np.linalg.solve(V, pool.T)))
        p = int(np.argmax(pool @ theta + bonus))
        u = pool[p]
        s = u @ truth + rng.normal(0, 0.1)
        W_new[a] = W_new[a] + np.outer(u, u)
        b_new[a] += s * u
        gain = np.linalg.slogdet(V).logabsdet - np.linalg.slogdet(V_last).logabsdet
        requests.append((t - t_last) * gain > D)

        regret += (pool @ truth).max() - u @ truth
        state = {"theta": theta.tolist()}
        print(json.dumps({"t": t, "agent": a, "choice": p, "feedback": s, "state": state}))

    if any(requests):
        W_sync = np.sum(W_new, axis=0)
        b_sync = np.sum(b_new, axis=0)
        W_new = [np.zeros((d, d)) for _ in range(N)]
        b_new = [np.zeros(d) for _ in range(N)]
        V_last = lam * np.eye(d) + W_sync
        t_last = t

print(f"cumulative regret for each agent: {regret / N:.1f}", file=sys.stderr)
