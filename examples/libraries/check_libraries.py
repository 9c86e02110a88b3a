"""Check the LinUCB of four libraries from their logs: make check-libraries

Each function plays one library for 300 rounds, and yields the lines of its log. To check another
library, copy the one that is most like it. docs/logs.md explains the verdicts.
"""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from fedpob.conformance import check_log

Log = Iterator[dict[str, Any]]

ROUNDS, ACTIONS, D = 300, 5, 4
LINUCB = {"format": 1, "algorithm": "linucb"}

rng = np.random.default_rng(0)
CONTEXTS = rng.normal(size=(ROUNDS, D))
CHANCES = 1 / (1 + np.exp(-CONTEXTS @ rng.normal(size=(D, ACTIONS))))
REWARDS = (rng.random(CHANCES.shape) < CHANCES).astype(float)  # by round and action
ARMS = rng.normal(size=(ROUNDS, ACTIONS, D))  # for a library whose actions share one model


def mabwiser(lam: float) -> Log:
    from mabwiser.mab import MAB, LearningPolicy

    bandit = MAB(list(range(ACTIONS)), LearningPolicy.LinUCB(alpha=0.7, l2_lambda=lam))
    bandit.fit(np.empty(0), np.empty(0), CONTEXTS[:0])  # it cannot predict before a fit
    yield LINUCB | {"lam": lam, "nu": 0.7, "actions": ACTIONS}
    for x, rewards in zip(CONTEXTS, REWARDS, strict=True):
        a = bandit.predict(x[None])
        ucb = list(bandit.predict_expectations(x[None]).values())
        yield {"context": x, "choice": a, "feedback": rewards[a], "state": {"ucb": ucb}}
        bandit.partial_fit([a], [rewards[a]], x[None])


def contextualbandits(lam: float) -> Log:
    from contextualbandits.online import LinUCB

    bandit = LinUCB(ACTIONS, alpha=0.7, lambda_=lam, fit_intercept=False, random_state=1)
    yield LINUCB | {"lam": lam, "nu": 0.7, "actions": ACTIONS}
    for t, (x, rewards) in enumerate(zip(CONTEXTS, REWARDS, strict=True)):
        a = bandit.predict(x[None])[0]
        state = {"ucb": bandit.decision_function(x[None])} if t else {}  # none before a fit
        yield {"context": x, "choice": a, "feedback": rewards[a], "state": state}
        bandit.partial_fit(x[None], np.array([a]), rewards[[a]])


def coba(lam: float) -> Log:
    from coba.learners import LinUCBLearner

    learner = LinUCBLearner(alpha=0.7, features=["a"])  # it has no setting for λ
    yield LINUCB | {"lam": lam, "nu": 0.7}
    for arms, rewards in zip(ARMS.tolist(), REWARDS, strict=True):
        arm, probability = learner.predict(None, arms)
        a = arms.index(arm)
        yield {"arms": arms, "choice": a, "feedback": rewards[a]}
        learner.learn(None, arm, rewards[a], probability)


def river(lam: float) -> Log:
    from river.bandit import LinUCBDisjoint

    policy = LinUCBDisjoint(alpha=lam, seed=0)  # its alpha is the prior's precision, not ν
    yield LINUCB | {"lam": lam, "nu": 1, "actions": ACTIONS}
    for x, rewards in zip(CONTEXTS, REWARDS, strict=True):
        context = dict(enumerate(x))
        a = policy.pull(list(range(ACTIONS)), context=context)
        yield {"context": x, "choice": a, "feedback": rewards[a]}
        policy.update(a, context, rewards[a])


def main() -> None:
    for library, lams in {
        mabwiser: (1, 4),
        contextualbandits: (1, 4),
        coba: (1,),
        river: (1,),
    }.items():
        for lam in lams:
            print(f"==== {library.__name__} {version(library.__name__)}, λ = {lam}")
            log = list(library(lam))
            try:
                choices = check_log(log)["compared"]["choices"]
                print(f"PASS: {choices['agree']} of {choices['of']} choices agree\n")
            except AssertionError as report:
                print(f"{report}\n")


if __name__ == "__main__":
    main()
