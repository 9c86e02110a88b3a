"""FedPOB as a research script that owns its loop. The three lines marked LOG make it checkable.

python examples/logged_run.py > run.jsonl
fedpob verify --log run.jsonl
"""

import json

import numpy as np

N, T, d = 4, 30, 16
lam, nu, D = 2.0, 0.5, 3.0

rng = np.random.default_rng(0)
truth = rng.normal(size=d) / d
arms = rng.normal(size=(N, 40, d)) / 2  # each agent has 40 prompts

settings = {"lam": lam, "nu": nu, "D": D, "arms": arms.tolist()}  # LOG
print(json.dumps({"format": 1, "algorithm": "fedpob", **settings}))  # LOG

V_sync = lam * np.eye(d)
b_sync = np.zeros(d)
W_new = np.zeros((N, d, d))
b_new = np.zeros((N, d))
t_last = 0
for t in range(1, T + 1):
    sync = False
    for a, U in enumerate(arms):
        V = V_sync + W_new[a]
        inverse = np.linalg.inv(V)
        theta = inverse @ (b_sync + b_new[a])
        bonus = nu * np.sqrt(np.sum(U @ inverse * U, axis=1))
        p = int(np.argmax(U @ theta + bonus))
        score = U[p] @ truth + rng.normal(0, 0.1)  # in real use, from an LLM
        print(json.dumps({"t": t, "agent": a, "choice": p, "feedback": score}))  # LOG

        W_new[a] += np.outer(U[p], U[p])
        b_new[a] += score * U[p]
        gain = np.linalg.slogdet(V).logabsdet - np.linalg.slogdet(V_sync).logabsdet
        if (t - t_last) * gain > D:
            sync = True
    if sync:
        V_sync += W_new.sum(axis=0)
        b_sync += b_new.sum(axis=0)
        W_new[:] = 0
        b_new[:] = 0
        t_last = t
