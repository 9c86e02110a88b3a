"""Optuna on one agent's pool: what a user would pick instead. Each search returns its rows."""

import warnings

import numpy as np
import optuna

from fedpob import Array

COMPONENTS = 8  # the Gaussian-process sampler learns one length scale for each

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


def tpe(U: Array, scores: Array, seed: int, rounds: int) -> list[int]:
    """The default sampler, with the row as a categorical parameter."""
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    rows = list(range(len(U)))
    study.optimize(lambda trial: scores[trial.suggest_categorical("row", rows)], n_trials=rounds)
    return [trial.params["row"] for trial in study.trials]


def gp(U: Array, scores: Array, seed: int, rounds: int) -> list[int]:
    """The Gaussian-process sampler on the pool's leading principal components.

    A suggestion moves to the nearest prompt not yet played, and the sampler is told where.
    """
    left, values, _ = np.linalg.svd(U - U.mean(axis=0), full_matrices=False)
    X = (left * values)[:, :COMPONENTS]
    space = {
        f"x{i}": optuna.distributions.FloatDistribution(x.min(), x.max()) for i, x in enumerate(X.T)
    }
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.GPSampler(seed=seed))
    rows: list[int] = []
    for _ in range(min(rounds, len(U))):
        trial = study.ask(space)
        study.tell(trial, state=optuna.trial.TrialState.FAIL)  # that point is no prompt
        distance = np.linalg.norm(X - [trial.params[name] for name in space], axis=1)
        distance[rows] = np.inf
        rows.append(int(distance.argmin()))
        point = dict(zip(space, X[rows[-1]].tolist(), strict=True))
        played = optuna.create_trial(params=point, distributions=space, value=scores[rows[-1]])
        study.add_trial(played)
    return rows
