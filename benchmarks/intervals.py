"""How often each printed 95% interval holds the truth, and how often a verdict is false.

Outcomes are made up, so the truth is known. An input has a difficulty, a prompt has an ability,
and the chance of a right reply is the logistic function of their sum.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from fedpob import Array, experiments
from fedpob.live._intervals import effective_size, interval, paired_gain
from fedpob.methods import Setup
from fedpob.tasks import Example

WORDS = ["sort", "name", "give", "find", "the", "a", "short", "word", "answer", "kind", "list"]
POOLS = {
    "equal": np.full(20, 0.4),
    "close": np.linspace(-0.1, 0.9, 20),
    "wide": np.linspace(-3, 3, 20),
    "one good": np.append(np.full(19, 0.4), 1.6),
    "never right": np.array([-99, -99, -99, 1.5, 99]),
}


class Scene(NamedTuple):
    method: str
    pool: str
    copies: int = 1  # rows for each input
    teams: int = 1
    start: int | None = None


SCENES = [
    *(Scene("fedpob-race", pool) for pool in POOLS),
    Scene("fedpob-race", "equal", copies=5),
    Scene("fedpob-race", "equal", start=0),
    Scene("fedpob-race", "close", teams=2),
    *(Scene("halving", pool) for pool in ("equal", "wide", "never right")),
    Scene("halving", "equal", copies=5),
]


def true_scores(abilities: Array) -> Array:
    difficulties, weights = np.polynomial.hermite_e.hermegauss(40)
    means = expit(abilities[:, None] + difficulties) @ weights / weights.sum()
    return np.asarray(means.round(12))


def draw(abilities: Array, inputs: int, rng: np.random.Generator) -> Array:
    chances = expit(abilities[:, None] + rng.normal(size=inputs))
    return np.asarray(rng.random(chances.shape) < chances, dtype=float)


def scoring(runs: int) -> Iterator[str]:
    """The intervals of `fedpob score`, which are also those of the test in `fedpob optimize`."""
    abilities = np.array([0.4, 0.4, 1.0])
    truth = true_scores(abilities)
    layouts = {
        "20 inputs": [1] * 20,
        "100 inputs": [1] * 100,
        "40 inputs, twice each": [2] * 40,
        "40 inputs, 5 times each": [5] * 40,
        "40 inputs, 1 to 40 times": [40 // rank for rank in range(1, 41)],
    }
    yield f"{'score':40}{'score':>10}{'gain':>10}{'false verdict':>15}"
    for name, copies in layouts.items():
        rng = np.random.default_rng(0)
        inputs = np.repeat(range(len(copies)), copies)
        size = effective_size([Example(str(number), ()) for number in inputs])
        results = []
        for _ in range(runs):
            first, twin, better = draw(abilities, len(copies), rng)[:, inputs]
            score = interval(first, size)
            gain = paired_gain(better - first, size)
            nothing = paired_gain(twin - first, size)
            results.append(
                [
                    score["low"] <= truth[0] <= score["high"],
                    gain["low"] <= truth[2] - truth[0] <= gain["high"],
                    not nothing["low"] <= 0 <= nothing["high"],
                ]
            )
        yield "{:40}{:10.1%}{:10.1%}{:15.1%}".format(name, *np.mean(results, axis=0))


def race_once(scene: Scene, seed: int) -> dict[str, list[float]]:
    """250 calls for each team, on 150 rows."""
    rng = np.random.default_rng(seed)
    abilities = rng.permutation(POOLS[scene.pool])
    truth = true_scores(abilities)
    inputs = np.arange(150) // scene.copies
    tables = [draw(abilities, inputs.max() + 1, rng)[:, inputs] for _ in range(scene.teams)]
    texts = [" ".join(rng.choice(WORDS, 5)) + f" {row}" for row in range(len(truth))]
    n = scene.teams
    setup = Setup(
        arms=[rng.normal(size=(len(truth), 32))] * n,
        d=32,
        seed=seed,
        prompts=[texts] * n,
        examples=[150] * n,
        calls=250,
        starts=[scene.start] * n,
        inputs=[inputs.tolist()] * n,
    )
    run = experiments.play_calls(
        scene.method, setup, lambda t, a, cells: [tables[a][cell] for cell in cells]
    )
    finalists = run["finalists"][0]
    holds = [float(f["low"] <= truth[f["row"]] <= f["high"]) for f in finalists]
    winner = finalists[0]
    return {
        "winner": holds[:1],
        "others": holds[1:],
        "width": [winner["high"] - winner["low"]],
        "chance best": [winner["chance"] or np.nan],
        "was best": [truth[winner["row"]] == truth.max()],
    }


def racing(seeds: range) -> Iterator[str]:
    names = ["winner", "others", "width", "chance best", "was best"]
    yield f"{'finalists':48}" + "".join(f"{name:>13}" for name in names)
    for scene in SCENES:
        found: dict[str, list[float]] = defaultdict(list)
        for seed in seeds:
            for name, values in race_once(scene, seed).items():
                found[name] += values
        title = f"{scene.method}, {scene.pool}"
        for field, default in Scene._field_defaults.items():
            if getattr(scene, field) != default:
                title += f", {field}={getattr(scene, field)}"
        yield f"{title:48}" + "".join(f"{np.mean(found[name]):13.3f}" for name in names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=300, help="races for each line")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    with threadpool_limits(1):
        print(*scoring(4000), sep="\n", end="\n\n")
        for line in racing(range(args.first_seed, args.first_seed + args.seeds)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
