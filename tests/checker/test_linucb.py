"""Plain LinUCB as a subject of `fedpob verify --log`."""

import re

import numpy as np
import pytest
from planted_logs import LINUCB, run

import fedpob
from fedpob.conformance import check_log
from fedpob.conformance._log.check import verify_log
from fedpob.conformance._log.text import log_text

PER_ACTION = """
lam, nu, d, K = 3.0, 1.5, 3, 4
log = [{"format": 1, "algorithm": "linucb", "lam": lam, "nu": nu, "actions": K}]
truth = rng.normal(size=(K, d))
A, b = [lam * np.eye(d) for _ in range(K)], np.zeros((K, d))
inverse = [np.eye(d) / lam for _ in range(K)]
for t in range(120):
    x = rng.normal(size=d)
    theta = np.array([inverse[k] @ b[k] for k in range(K)])
    ucb = theta @ x + nu * np.array([np.sqrt(x @ inverse[k] @ x) for k in range(K)])
    k = ucb.argmax()
    r = float(rng.random() < 1 / (1 + np.exp(-truth[k] @ x)))
    state = {"theta": theta[k], "ucb": ucb[k], "V_inv": inverse[k]}
    A[k] += np.outer(x, x)
    b[k] += r * x
    inverse[k] = np.linalg.inv(A[k])
    if late:
        state = {"V": np.array(A), "b": b.copy(), "ucb": ucb}
    log.append({"context": x, "choice": k, "feedback": r, "state": state})
"""
SHERMAN_MORRISON = (
    "inverse[k] - np.outer(inverse[k] @ x, inverse[k] @ x) / (1 + x @ inverse[k] @ x)"
)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("script", [LINUCB, PER_ACTION], ids=["arms", "context"])
def test_a_right_linucb_passes_and_hears_of_nothing_else(script, late):
    log = run(script, late=late)
    report = check_log(log)
    assert report["compared"]["choices"]["agree"] == len(log) - 1
    assert report["compared"]["values"]["agree"] >= 3 * (len(log) - 1)
    log[50]["choice"] = (log[50]["choice"] + 1) % 4
    for text in (log_text(report), log_text(verify_log(log))):
        assert not re.search("agent|sync|server|Alg\\.|trigger|prompt", text)


def test_the_bounds_are_those_of_the_reference_on_a_fixed_pool():
    rng = np.random.default_rng(0)
    arms = rng.normal(size=(6, 3))
    agent = fedpob.Agent(arms, lam=0.3, nu=2, D=np.inf)
    log = [{"format": 1, "algorithm": "linucb", "lam": 0.3, "nu": 2, "arms": arms}]
    log[0]["precision"] = "float64"
    for t in range(1, 30):
        state = {"ucb": np.add(*agent.ucb()), "theta": agent.theta(), "V": agent.V()}
        log.append({"choice": agent.select(t), "feedback": rng.random(), "state": state})
        agent.observe(t, log[-1]["choice"], log[-1]["feedback"])
    check_log(log)


def test_each_agent_has_models_of_its_own():
    first, second = run(PER_ACTION), run(PER_ACTION, seed=1)
    log = [first[0]]
    for one, other in zip(first[1:30], second[1:30], strict=True):
        log += [one | {"agent": 0}, other | {"agent": 1}]
    check_log(log)


def test_feedback_that_comes_later_is_a_forced_line():
    header, *lines = run(LINUCB, detail="choices")[:30]
    log = [header]
    for line in lines:
        del line["t"]
        log += [line | {"feedback": None}, line | {"forced": True}]
    assert check_log(log)["compared"]["choices"] == {"agree": 29, "of": 29}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (("nu * np.array([np.sqrt(", "nu * np.array([("), "step 3: the bonus has no square root"),
        (("sqrt(x @", "sqrt(1 + x @"), "step 3: the bonus is ν√(1 +"),
        (("np.outer(x, x)", "x @ x.T"), "step 5: V gains the number"),
        (("A[k] += np.outer(x, x)", "A[k] += r * np.outer(x, x)"), "step 5: a reward of 0"),
        (("np.outer(x, x)", "0"), "step 5: V is never updated"),
        (("b[k] += r", "b[k] = r"), "step 5: b is overwritten"),
        (
            (
                "[lam * np.eye(d) for _ in range(K)]",
                "[lam * np.eye(d)] * K",
                "inverse[k] = np",
                "inverse[:] = K * [np",
                "(A[k])",
                "(A[k])]",
            ),
            "step 5: every action's V",
        ),
        (
            ("np.eye(d) / lam", "np.eye(d) * lam", "np.linalg.inv(A[k])", SHERMAN_MORRISON),
            "step 1: V⁻¹ starts as λI",
        ),
    ],
)
def test_the_usual_mistakes_are_named_from_the_choices(changes, cause):
    (named,) = verify_log(run(PER_ACTION, *changes, detail="choices"))["failures"][0]["mistakes"]
    assert named.startswith(f"LinUCB, {cause}")


def test_a_linucb_that_sticks_to_one_action_needs_its_bounds_for_a_cause():
    bug = ("x @ inverse[k] @ x", "x @ A[k] @ x")
    report = verify_log(run(PER_ACTION, *bug, detail="choices"))
    assert report["failures"][0]["mistakes"] == [] and "never changes" in report["notes"][0]
    (named,) = verify_log(run(PER_ACTION, *bug))["failures"][0]["mistakes"]
    assert "the bonus uses V" in named


HEADER = {"format": 1, "algorithm": "linucb", "lam": 1, "nu": 1}
PLAY = {"choice": 0, "feedback": 1}


@pytest.mark.parametrize(
    ("header", "lines", "message"),
    [
        ({}, [{}], 'line 2: "arms" is missing'),
        ({}, [{"context": [1, 2]}], 'line 2: a "context" needs "actions"'),
        ({"actions": 2}, [{}], 'line 2: "context" is missing'),
        ({"actions": 0}, [{}], "line 1: actions must be"),
        ({"actions": 2}, [{"context": [1, 2]}, {"context": [1]}], r"line 3: context .* \(2,\)"),
        ({"actions": 2}, [{"context": [1], "choice": 2}], "line 2: choice .* from 0 to 1"),
        ({"actions": 10**9}, [{"context": [1]}], "past the limit"),
        ({"actions": 10**30}, [{"context": [1]}], "line . ?:"),
        ({}, [{"arms": [[1] * 20_000]}], "past the limit"),
        ({}, [{"arms": [[1, 2]]}, {"arms": [[1]]}], "line 3: arms must be"),
        ({}, [{"arms": [[1]], "forced": "yes"}], "line 2: forced must be"),
        ({}, [{"arms": [[1]], "forced": True}], "nothing to check"),
        ({}, [{"arms": [[1]], "nu": -1}], "line 2: nu must be"),
        ({"tolerance": 2}, [{"arms": [[1]]}], "line 1: tolerance must be below 1"),
    ],
)
def test_a_bad_log_is_refused_with_its_line(header, lines, message):
    with pytest.raises(ValueError, match=message):
        check_log([HEADER | header, *(PLAY | line for line in lines)])
