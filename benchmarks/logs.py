"""The CPU time of `fedpob verify --log` at the paper's scale: python benchmarks/logs.py"""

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
        np.save(folder / "arms.npy", arms)
        for algorithm in ("fedpob", "fedpob-pref"):
            lines = recorded(algorithm, arms, rng)
            print(f"{algorithm}, as run: {check(lines, folder)}")
            lines[-1]["choice"] = lines[1]["choice"]  # the dearest place for a mistake
            print(f"{algorithm}, last choice wrong: {check(lines, folder)}")


if __name__ == "__main__":
    main()
