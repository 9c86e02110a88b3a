"""A fault is placed from the logged values, and no cause is named that chance would explain."""

import class_logs
import numpy as np
import pytest
from planted_logs import EDITS, FEDONE, FEDPOB, LINUCB, PREF, run
from research_scripts import duels, scores, tokens

from fedpob.conformance._engine import placing
from fedpob.conformance._log import check
from fedpob.conformance._log.check import verify_log
from fedpob.conformance._log.text import log_text

# ---- No false cause ----------------------------------------------------------------------------

UNIT_ARMS = ("X = rng.normal(size=(K, d))", "X = np.linalg.qr(rng.normal(size=(d, d))).Q")
SUBJECTS = {
    "linucb": lambda seed: run(LINUCB, "5, 150", "5, 40", seed=seed, detail="choices"),
    "linucb, unit arms": lambda seed: run(
        LINUCB, "5, 150", "5, 40", *UNIT_ARMS, seed=seed, detail="choices"
    ),
    "fedpob": lambda seed: scores(seed=seed, T=12),
    "fedpob, unit arms": lambda seed: scores(seed=seed, T=12, unit=True, lam=1, D=99),
    "fedpob, no sync": lambda seed: scores(seed=seed, N=1, T=30, unit=True, lam=1, D=np.inf),
    "fedpob, two arms": lambda seed: scores(seed=seed, N=2, T=6, n=2, D=-1),
    "pref": lambda seed: duels(seed=seed, N=2, T=5),
    "pref, two rounds": lambda seed: duels(seed=seed, T=2, unit=True, solver="gd"),
    "fedone": lambda seed: tokens(seed=seed, T=10),
    "fedone, relaxed": lambda seed: tokens(seed=seed, T=8, law="relaxed", eta=0.005),
    "fedone, no noise": lambda seed: tokens(seed=seed, T=20, noise=False),
    "fedone, nearly uniform": lambda seed: tokens(seed=seed, T=20, N=50, eta=0.5, noise=False),
}


def spoiled(log, how, rng):
    """The log with other choices: drawn at random, shuffled, or all the same."""
    header, *lines = log
    choices = np.array([line["choice"] for line in lines])
    if how == "random":
        choices = rng.integers(choices.max() + 1, size=choices.shape)
    elif how == "shuffled":
        choices = rng.permutation(choices)
    else:
        choices[:] = choices[0]
    return [header, *(line | {"choice": c} for line, c in zip(lines, choices, strict=True))]


@pytest.mark.parametrize("how", ["random", "shuffled", "constant"])
@pytest.mark.parametrize("subject", SUBJECTS)
def test_choices_that_follow_no_rule_get_no_cause(subject, how):
    report = verify_log(spoiled(SUBJECTS[subject](0), how, np.random.default_rng(0)))
    for failure in report["failures"]:
        assert failure["mistakes"] == [] and "cause     unknown" in log_text(report)
    assert report["failures"] or "fedone, n" in subject or "two arms" in subject


def test_a_mistake_under_which_all_arms_tie_is_not_named():
    log = spoiled(scores(N=2, T=20, unit=True, lam=1, D=1e9), "random", np.random.default_rng(1))
    (failure,) = verify_log(log)["failures"]
    assert failure["mistakes"] == [] and {"V", "theta", "ucb"} <= set(failure["to_log"])
    (failure,) = verify_log(scores(["waits"], unit=True, lam=1))["failures"]
    assert "ignores its own plays" in failure["mistakes"][0]  # once syncs have broken the ties


def test_without_noise_a_small_step_is_not_blamed_on_the_server():
    log = tokens(eta=0.8, noise=False, T=60)
    log[0]["eta"] = 2  # just as if the mean included the 3 idle clients of 5
    (failure,) = verify_log(log)["failures"]
    assert failure["mistakes"] == [] and "noise" in failure["to_log"]
    assert "statistical test" in failure["message"]


def test_right_values_are_no_evidence_for_a_cause_of_constant_choices():
    log = run(class_logs.LINUCB, "np.argmax(bounds)", "0", detail="model")
    assert verify_log(log)["failures"][0]["mistakes"] == []


def test_a_run_that_syncs_like_a_clock_gets_no_cause():
    log = run(FEDPOB, "value > D", "t == 2 or t % 3 == 1 and t > 1", seed=13, detail="model")
    assert verify_log(log)["failures"][0]["mistakes"] == []


def test_a_run_whose_first_sync_is_late_gets_no_cause():
    log = run(FEDPOB, "[lam * I] * N", "[I] * N", seed=12, detail="choices")
    (failure,) = verify_log(log)["failures"]
    assert failure["mistakes"] == [] and "Alg. 1, line 1" in failure["lines"]


def test_a_cause_must_fit_the_logged_values_too():
    log = scores(["root of nu"], T=15, state=True)
    assert "ν is under" in verify_log(log)["failures"][0]["mistakes"][0]
    for line in log[1:]:
        line["state"]["ucb"] = line["state"]["ucb"] + 1
    (failure,) = verify_log(log)["failures"]
    assert (failure["mistakes"], failure["lines"]) == ([], ["Alg. 1, line 5"])


# ---- Each line on its own inputs ---------------------------------------------------------------


@pytest.fixture
def no_catalogue(monkeypatch):
    monkeypatch.setattr(check, "catalogue", lambda run: [])
    monkeypatch.setattr(placing, "_AFTER", 14)  # to save time


def lines(log):
    return verify_log(log)["failures"][0]["lines"]


@pytest.mark.parametrize("i", range(2, len(EDITS), 3))  # benchmarks/log_mistakes.py runs them all
def test_with_all_state_the_wrong_line_is_named_alone(i, no_catalogue):
    script, line, old, new = EDITS[i]
    late = bool(i % 2) or script == FEDONE  # only the upload tells step 4 from step 5
    assert lines(run(script, old, new, seed=i, late=late)) == [line]


@pytest.mark.parametrize(
    ("script", "old", "new", "line", "values"),
    [
        (PREF, "- dual + lam", "+ lam", "Alg. 3, line 6", ["theta", "theta_a", "grad_L"]),
        (
            PREF,
            "duals[a] - lam * (",
            "duals[a] - (",
            "Alg. 3, line 7",
            ["theta_a", "theta", "grad_L"],
        ),
        (FEDONE, "losses - losses.mean()", "losses", "FedOne, step 3", ["alpha", "g"]),
        (
            FEDPOB,
            "Wn[a], bn[a] = 0 * I, 0 * s",
            "Wn[a] = 0 * I",
            "Alg. 1, line 11",
            ["theta", "b_new"],
        ),
    ],
    ids=["line 6", "line 7", "step 3", "line 11"],
)
def test_each_further_value_narrows_the_answer(script, old, new, line, values, no_catalogue):
    header, *rounds = run(script, old, new, late=True)
    named = None
    for count in range(1, len(values) + 1):
        kept = [each | {"state": {v: each["state"][v] for v in values[:count]}} for each in rounds]
        before, named = named, set(lines([header, *kept]))
        assert line in named and (before is None or named <= before)
    assert named == {line}


def test_of_two_mistakes_the_one_upstream_is_reported(no_catalogue):
    ridge = ("V = lam * I + Ws", "V = 2 * I + Ws")
    assert lines(run(FEDPOB, *ridge, "+ nu * np.sqrt", "+ np.sqrt")) == ["Alg. 1, line 3"]


def test_two_mistakes_are_not_blamed_on_a_line_that_both_depend_on(no_catalogue):
    in_line_4 = ("bs[a] + bn[a])", "2 * (bs[a] + bn[a]))")
    in_line_5 = ("ucb.argmax()", "ucb.argmax() if t < 5 else 0")
    assert "Alg. 1, line 4" in lines(run(FEDPOB, *in_line_4, *in_line_5, detail="model"))


def test_a_value_that_is_logged_at_changing_moments_is_not_blamed(no_catalogue):
    bug = ("ucb.argmax()", "ucb.argmax() if t < 20 else ucb.argmin()")
    early, late = run(LINUCB, *bug), run(LINUCB, *bug, late=True)
    mixed = [pair[i % 2] for i, pair in enumerate(zip(early, late, strict=True))]
    assert lines(mixed) == ["LinUCB, step 4"]


@pytest.mark.parametrize("detail", ["model", "all"])
@pytest.mark.parametrize("i", [8, 18, 20, 22, 28, 34, 39])
def test_a_reading_that_fits_by_luck_does_not_hide_the_wrong_line(i, detail, no_catalogue):
    script, line, old, new = class_logs.EDITS[i]
    assert line in lines(run(script, old, new, seed=i, late=bool(i % 2), detail=detail))


def test_where_all_readings_fail_in_one_round_each_has_its_suspects(no_catalogue):
    log = run(class_logs.FEDPOB, "b += db", "b = db", seed=2084, detail="choices")
    assert "Alg. 2, line 4" in lines(log)
