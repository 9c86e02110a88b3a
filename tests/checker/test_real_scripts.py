"""Right scripts with the habits of real ones pass, and the report says what went unchecked."""

import numpy as np
import pytest
from planted_logs import FEDONE, FEDPOB, PREF, run

from fedpob.conformance import check_log
from fedpob.conformance._log.check import verify_log
from fedpob.conformance._log.text import log_text

EACH_AGENT = "    for a, U in enumerate(arms):\n"
SHORT_SCORES = ("5, 40", "5, 20")
SHORT_DUELS = ("4, 20", "4, 8")
SHORT_TOKENS = ("1.5, 30", "1.5, 12")


def headed(log, **fields):
    return [log[0] | fields, *log[1:]]


def untested(log):
    return "\n".join(check_log(log)["untested"])


def fails(log):
    return verify_log(log)["result"] == "mismatch"


# ---- Forced choices ----------------------------------------------------------------------------


def test_a_warm_up_is_learned_from_but_not_judged():
    warm_up = ("p = ucb.argmax()", "p = rng.integers(n) if t < 4 else ucb.argmax()")
    no_test = ("synced = any(asks)", "synced = any(asks) and t > 3")
    log = run(FEDPOB, *SHORT_SCORES, *warm_up, *no_test, detail="model")
    assert fails(log)
    for line in log[1:]:
        line["forced"] = line["t"] < 4
    report = check_log(log)
    assert report["compared"]["choices"] == {"agree": 51, "of": 51}
    assert "9 forced choice(s)" in report["untested"][0]
    log[1]["feedback"] += 1
    assert fails(log)


def test_initial_data_takes_no_round():
    data = """
for a in range(N):
    for p in range(3):
        Wn[a], bn[a] = Wn[a] + np.outer(arms[a][p], arms[a][p]), bn[a] + 0.5 * arms[a][p]
        log.append({"t": 0, "agent": a, "choice": p, "feedback": 0.5, "forced": True})
def sums(a):"""
    report = check_log(run(FEDPOB, *SHORT_SCORES, "\ndef sums(a):", data))
    assert report["readings"]["round0"] == "data"


def test_initial_duels_join_the_loss_and_the_shared_matrix():
    data = """
for a, U in enumerate(arms):
    for p in (1, 2):
        X[a], y[a] = np.vstack([X[a], U[0] - U[p]]), np.append(y[a], 1)
        W = W + np.outer(U[0] - U[p], U[0] - U[p])
        log.append({"t": 0, "agent": a, "choice": [0, p], "feedback": 1, "forced": True})
def fit("""
    check_log(run(PREF, *SHORT_DUELS, "\ndef fit(", data))


def test_a_random_first_rival_may_be_forced_in_a_script_that_counts_from_0():
    log = run(PREF, *SHORT_DUELS, "j = ucb.argmax()", "j = ucb.argmax() if t > 1 else 7")
    for line in log[1:]:
        line.update(t=line["t"] - 1, forced=line["t"] == 1)
    assert check_log(log)["readings"]["round0"] == "round"


# ---- Agents that do not play -------------------------------------------------------------------

FAILS = """        if rng.random() < 0.3:
            if a:
                log.append({"t": t, "agent": a, "choice": None, "feedback": None})
            %s
            continue
"""
OWN_TEST = (
    "asks.append((t - t_last[a]) * (np.linalg.slogdet(lam * I + Ws[a] + Wn[a])[1]"
    " - np.linalg.slogdet(V_last[a])[1]) > D)"
)


@pytest.mark.parametrize(("absent", "step"), [("uploads", "pass"), ("asks", OWN_TEST)])
def test_an_agent_whose_query_failed_may_still_take_part_in_a_sync(absent, step):
    log = run(FEDPOB, EACH_AGENT, EACH_AGENT + FAILS % step, detail="model", seed=1)
    assert check_log(log)["readings"]["absent"] == absent
    declared = headed(log, readings={"absent": "waits"})
    assert verify_log(declared)["failures"][0]["matches"] == {"absent": absent}


def test_the_mean_of_the_models_may_include_absent_agents():
    log = run(PREF, *SHORT_DUELS, EACH_AGENT, EACH_AGENT + FAILS % "outers.append(0 * I)")
    assert check_log(log)["readings"]["absent"] == "uploads"


def test_a_lost_line_is_pointed_out():
    log = run(FEDPOB, *SHORT_SCORES, detail="model")
    del log[5]
    assert "round 2 has no line for agent 1" in log_text(verify_log(log))


@pytest.mark.parametrize("script", [FEDPOB, PREF], ids=["fedpob", "pref"])
def test_each_line_may_bring_its_own_arms(script):
    new_arms = EACH_AGENT + "        U = rng.normal(size=(4 + t % 3, d))\n"
    log = run(script, EACH_AGENT, new_arms, '"agent": a,', '"agent": a, "arms": U,')[:25]
    del log[0]["arms"]
    assert check_log(log)["compared"]["choices"] == {"agree": 24, "of": 24}


# ---- Solvers -----------------------------------------------------------------------------------


def test_a_rough_solver_passes_with_the_tolerance_that_the_report_suggests():
    log = run(PREF, *SHORT_DUELS, "    return v\n", "    return v + rng.normal(0, 2e-4, d)\n")
    suggestion = verify_log(log)["notes"][-1]
    tolerance = float(suggestion.partition('"tolerance": ')[2])
    assert f"below the declared tolerance of {tolerance}" in untested(
        headed(log, tolerance=tolerance)
    )


def test_an_own_solver_is_taken_as_given_and_the_other_lines_are_still_checked():
    two_steps = (*SHORT_DUELS, "range(40)", "range(2)")
    own = {"solver": "own"}
    log = run(PREF, *two_steps)
    assert '{"solver": "own"}' in " ".join(log_text(verify_log(log)).split())
    assert "Alg. 3, line 6" in untested(headed(log, readings=own))

    wrong = run(PREF, *two_steps, "duals[a] - lam * (", "duals[a] - (")
    assert verify_log(headed(wrong, readings=own))["failures"][0]["lines"] == ["Alg. 3, line 7"]
    with pytest.raises(ValueError, match="line 2: with your own solver"):
        check_log(headed(run(PREF, *two_steps, detail="model"), readings=own))


def test_a_wrong_server_does_not_pass_for_another_solver():
    report = verify_log(run(PREF, *SHORT_DUELS, " - np.mean(duals, axis=0) / lam", ""))
    assert report["readings"]["solver"] == "exact"
    assert (report["failures"][0]["field"], report["failures"][0]["lines"]) == (
        "theta",
        ["Alg. 4, line 2"],
    )


# ---- FedOne ------------------------------------------------------------------------------------


@pytest.mark.parametrize("late", [False, True])
def test_logits_may_be_shifted(late):
    start = ("np.zeros((n, size))", "np.full((n, size), 1 / size)")
    shift = ("np.mean(uploads, axis=0)", "np.mean(uploads, axis=0) - rng.random((n, 1))")
    check_log(run(FEDONE, *SHORT_TOKENS, *start, *shift, late=late))


def test_a_random_start_may_be_declared():
    log = run(FEDONE, *SHORT_TOKENS, "np.zeros((n, size))", "rng.normal(size=(n, size))")
    assert '"alpha0"' in log_text(verify_log(log))
    assert "alpha0 is as given" in untested(headed(log, alpha0=log[1]["state"]["alpha"]))


LOCAL_STEPS = """
n, size, eta, relaxed = 3, 12, 0.004, %s
cost = rng.random((n, size)).astype("f")
log = [{"format": 1, "algorithm": "fedone", "length": n, "size": size, "samples": 4, "eta": eta}]
log[0] |= {"tau": 0.8} if relaxed else {}
shared, moments = np.full((n, size), relaxed / size, "f"), {a: (0, 0, 0) for a in range(3)}
for t in range(1, 9):
    uploads = []
    for a in rng.choice(3, 2, replace=False):
        alpha = shared
        for step in range(2):
            before = logits = alpha
            if relaxed:
                alpha = np.maximum(alpha, 1e-15)
                logits = (np.log(alpha) + rng.gumbel(size=alpha.shape).astype("f")) / 0.8
            tokens = (logits + rng.gumbel(size=(4, n, size))).argmax(axis=2)
            losses = cost[np.arange(n), tokens].sum(axis=1)
            P = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
            g = sum((l - losses.mean()) * (np.eye(size, dtype="f")[x] - P) / 3 for l, x in zip(losses, tokens))
            g = g / (0.8 * alpha) if relaxed else g
            k, m, v = moments[a]
            k, m, v = moments[a] = k + 1, 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            move = m / (1 - 0.9**k) / (np.sqrt(v / (1 - 0.999**k)) + 1e-8)
            alpha = alpha * (1 - eta / 100) - eta * move
            state = {"alpha": alpha if late else before}
            log.append({"t": t, "agent": a, "choice": tokens, "feedback": losses, "state": state})
        uploads.append(alpha)
    shared = sum(uploads) / 2
"""  # noqa: E501


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("relaxed", [False, True])
def test_local_steps_of_adamw_in_float32_pass_with_alpha_alone(relaxed, late):
    script = LOCAL_STEPS % relaxed
    assert check_log(run(script, late=late))["readings"]["optimizer"] == "adamw"
    assert fails(run(script, "m / (1 - 0.9**k)", "m", late=late))


def test_a_statistical_test_is_called_one():
    report = check_log(run(FEDONE, *SHORT_TOKENS, detail="choices"))
    assert report["compared"]["choices"]["of"] == 0
    text = log_text(report)
    assert "the tokens of 24 line(s) pass a statistical test" in text and "agree" not in text


# ---- DisLinUCB ---------------------------------------------------------------------------------

DISLINUCB = """
N, d, lam, D = 4, 3, 0.1, 2.0
truth, I = rng.normal(size=d) / 3, np.eye(d)
log = [{"format": 1, "algorithm": "fedpob", "lam": lam, "nu": 1, "D": D}]
clients, total = {}, np.zeros((d, d + 1))  # b is the last column
for t in range(1, 121):
    a, U = int(rng.integers(min(N, 1 + t // 10))), rng.normal(size=(8, d))
    c = clients.setdefault(a, {"all": 0 * total, "new": 0 * total, "plays": 0, "used": 0 * total})
    inverse, nu = np.linalg.inv(lam * I + c["used"][:, :d]), 0.3 * np.log(2 + t)
    p = (U @ inverse @ c["used"][:, d] + nu * np.sqrt(np.sum(U @ inverse * U, axis=1))).argmax()
    r = U[p] @ truth + rng.normal(0, 0.5)
    seen = np.outer(U[p], [*U[p], r])
    c.update(all=c["all"] + seen, new=c["new"] + seen, plays=c["plays"] + 1, used=c["all"] + seen)
    V = lam * I + c["all"][:, :d]
    if c["plays"] * np.log(np.linalg.det(V) / np.linalg.det(V - c["new"][:, :d])) >= D:
        total = total + sum(each["new"] for each in clients.values())
        for each in clients.values():
            each.update(all=total, new=0 * total, plays=0)
    log.append({"t": t, "agent": a, "arms": U, "nu": nu, "choice": p, "feedback": r})
"""


def test_the_habits_of_dislinucb_are_named_and_without_them_it_is_a_reading():
    report = verify_log(run(DISLINUCB))
    (cause,) = report["failures"][0]["mistakes"]
    assert "not recomputed after a sync" in cause and "misses the syncs before" in cause
    assert "DisLinUCB" in report["notes"][-1]

    refreshes = ("(all=total,", "(all=total, used=total,")
    joins = ('"all": 0 * total', '"all": total', '"used": 0 * total', '"used": total')
    report = check_log(run(DISLINUCB, *refreshes, *joins))
    assert {"clock": "plays", "absent": "uploads"}.items() <= report["readings"].items()
    assert any("each line's nu is as given" in limit for limit in report["untested"])


def test_an_agent_number_costs_no_memory():
    log = run(FEDPOB, *SHORT_SCORES, "3, 15", "1, 15", '"agent": a', '"agent": 10**12')
    check_log(headed(log, arms=np.array(log[0]["arms"][0])))
