"""The CPU time of `fedpob verify --log` on large logs: python benchmarks/logs.py"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import fedpob
from fedpob import Array, fast

AGENTS, ROUNDS, PROMPTS, WIDTH = 10, 50, 500, 768
MAIN = Path(__file__).resolve().parent.parent / "experiments.py"


def recorded(algorithm: str, arms: Array, rng: np.random.Generator) -> list[dict[str, Any]]:
    scores = arms @ rng.normal(0, 0.2, WIDTH)
    header: dict[str, Any] = {"format": 1, "algorithm": algorithm, "lam": 1, "arms": "arms.npy"}

    def feedback(t: int, a: int, query: Any) -> float:
        if algorithm == "fedpob":
            return float(scores[a, query])
        return float(scores[a, query[0]] > scores[a, query[1]])

    if algorithm == "fedpob":
        header |= {"nu": 1, "D": 10}
        agents = [fast.Agent(u, nu=1) for u in arms]
        rounds = fedpob.run(agents, fast.Server(WIDTH), feedback, ROUNDS)
    else:
        theta0 = fedpob.initial_theta(WIDTH, rng)
        header |= {"delta": 0.1, "theta0": theta0.tolist()}
        duellists = [fast.PrefAgent(u, theta0, kappa_mu=AGENTS) for u in arms]
        rounds = fedpob.run(duellists, fast.PrefServer(WIDTH), feedback, ROUNDS)

    lines = [header]
    for t, played in enumerate(rounds, 1):
        for a, choice in played.queries.items():
            lines.append({"t": t, "agent": a, "choice": choice, "feedback": played.feedback[a]})
    return lines


def linucb(rounds: int, per_action: bool, rng: np.random.Generator) -> list[dict[str, Any]]:
    """Ten arms at d = 20: new ones in each round, or one context and a model for each."""
    header = {"format": 1, "algorithm": "linucb", "lam": 1, "nu": 1}
    lines: list[dict[str, Any]] = [header | {"actions": 10} if per_action else header]
    truth = rng.normal(0, 0.2, (10 if per_action else 1, 20))
    V = np.tile(np.eye(20), (len(truth), 1, 1))
    inverse = V.copy()
    b = np.zeros_like(truth)
    for _ in range(rounds):
        X = np.tile(rng.normal(size=20), (10, 1)) if per_action else rng.normal(size=(10, 20))
        Z = (inverse @ X[:, :, None])[:, :, 0]
        p = int(np.argmax(np.sum(Z * b, axis=1) + np.sqrt(np.sum(Z * X, axis=1))))
        k = p if per_action else 0
        reward = X[p] @ truth[k] + rng.normal()
        V[k] += np.outer(X[p], X[p])
        b[k] += reward * X[p]
        inverse[k] = np.linalg.inv(V[k])
        seen = {"context": X[0].tolist()} if per_action else {"arms": X.tolist()}
        lines.append(seen | {"choice": p, "feedback": reward})
    return lines


def check(lines: list[dict[str, Any]], folder: Path) -> str:
    path = folder / "run.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, str(MAIN), "verify", "--json", "--log", str(path)]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{report['result']} in {seconds:.1f} s"


def main() -> None:
    rng = np.random.default_rng(0)
    arms = rng.normal(size=(AGENTS, PROMPTS, WIDTH))
    arms /= np.linalg.norm(arms, axis=2, keepdims=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for per_action in (False, True):
            kind = "a model for each action" if per_action else "new arms"
            lines = linucb(20_000, per_action, rng)
            print(f"linucb, {kind}, 5,000 rounds: {check(lines[:5001], folder)}")
            print(f"linucb, {kind}, 20,000 rounds: {check(lines, folder)}")
            lines[-1]["choice"] = (lines[-1]["choice"] + 1) % 10
            print(f"linucb, {kind}, last choice wrong: {check(lines, folder)}", flush=True)

        np.save(folder / "arms.npy", arms)
        for algorithm in ("fedpob", "fedpob-pref"):
            lines = recorded(algorithm, arms, rng)
            print(f"{algorithm}, as run: {check(lines, folder)}")
            lines[-1]["choice"] = lines[1]["choice"]  # the dearest place for a mistake
            print(f"{algorithm}, last choice wrong: {check(lines, folder)}")


if __name__ == "__main__":
    main()
