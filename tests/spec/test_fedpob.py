"""fedpob.py by example: d = 2 runs worked out in the comments, the switches, and bad input."""

import copy
import doctest
import shutil
import subprocess
import sys
from math import inf, log, nan, sqrt

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import fedpob

E1 = [1, 0]
E2 = [0, 1]
I2 = np.eye(2)
O2 = np.zeros((2, 2))


def close(actual, wanted):
    assert_allclose(actual, np.array(wanted, dtype=float), rtol=0, atol=1e-12, strict=True)


# ---- Worked examples ---------------------------------------------------------------------------


def test_the_examples_in_the_header_run():
    examples = doctest.DocTestParser().get_doctest(fedpob.__doc__, {}, "fedpob", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted > 0 and failed == 0


def test_algorithms_1_and_2_worked_example():
    """λ = ν = D = 1. The prompt at e₁ scores 0.2, and the one at e₂ scores 0.8."""
    a = fedpob.Agent([E1, E2], nu=1, D=1)
    b = fedpob.Agent([E2, E1], nu=1, D=1)
    server = fedpob.Server(2)

    def play(t):
        return fedpob.play_round(t, [a, b], server, lambda t, i, p: [[0.2, 0.8], [0.8, 0.2]][i][p])

    # Round 1: every UCB is 0 + 1, so each takes its first row. V is still I: the trigger is 0.
    close(a.ucb(), [[0, 0], [1, 1]])
    assert play(1) == ({0: 0, 1: 0}, {0: 0.2, 1: 0.8}, 0)
    close(a.V(), [[2, 0], [0, 1]])
    close(a.theta(), [0.1, 0])
    close(b.ucb(), [[0.4, 0], [sqrt(1 / 2), 1]])

    # Round 2: for a, 0.1 + 0.707 < 1, so it moves on. For b, 0.4 + 0.707 > 1, so it stays.
    # The trigger is (2 - 0) ln 2 > 1, so they sync: e₁ was played once, and e₂ three times.
    assert play(2) == ({0: 1, 1: 0}, {0: 0.8, 1: 0.8}, 1)
    for party in (a, b, server):
        close(party.W_sync, [[1, 0], [0, 3]])
        close(party.b_sync, [0.2, 2.4])
    for agent in (a, b):
        close(agent.trigger_value, 2 * log(2))
        close(agent.theta(), [0.2 / 2, 2.4 / 4])
        close(agent.V_last, [[2, 0], [0, 4]])
        assert agent.t_last == 2 and not agent.W_new.any() and not agent.b_new.any()

    # Rounds 3 and 4: 0.6 + 0.5 > 0.1 + 0.707. The trigger is 0, and then (4 - 2) ln(5/4) < 1.
    assert play(3) == play(4) == ({0: 1, 1: 0}, {0: 0.8, 1: 0.8}, 0)
    close(a.trigger_value, 2 * log(5 / 4))


def test_algorithm_1_with_slanted_embeddings():
    # V = 2I + (1, 1)(1, 1)ᵀ has the inverse [[3, -1], [-1, 3]]/8, and b = (0.5, 0.5).
    agent = fedpob.Agent([[1, 1], [1, -1], [2, 0]], lam=2, nu=0.5)
    agent.observe(1, 0, 0.5)
    close(agent.theta(), [1 / 8, 1 / 8])
    close(agent.ucb(), [[1 / 4, 0, 1 / 4], [sqrt(1 / 2) / 2, 1 / 2, sqrt(3 / 2) / 2]])
    assert agent.select(2) == 2


def test_algorithms_3_and_4_worked_example():
    """λ = 1/(2 ln 3) and θ₀ = 0, and Eq. 5 counts the newest duel."""
    lam = 1 / (2 * log(3))
    c = log(3) / 2
    settings = {"lam": lam, "kappa_mu": 2, "duels": "all"}
    a, b = (fedpob.PrefAgent(u, [0, 0], **settings) for u in ([E1, E2], [E1, [0, -1]]))
    server = fedpob.PrefServer(2, lam=lam)

    # The means tie, so p¹ is row 0, and only row 1 has a bonus. a's first prompt wins; b's loses.
    result = fedpob.play_round(1, [a, b], server, lambda t, i, pair: 1 - i)
    assert result == ({0: (0, 1), 1: (0, 1)}, {0: 1, 1: 0}, 1)

    # For a, x = (1, -1) and θ = cx, where σ(-2c) = λc. That is 1/4 for c = (ln 3)/2.
    close([a.theta_a, b.theta_a], [[c, -c], [-c, -c]])
    close([a.grad_L, b.grad_L], [[-1 / 4, 1 / 4], [1 / 4, 1 / 4]])  # 0 - λ(θ_a - 0)
    for agent in (a, b):
        close(agent.theta, [0, -2 * c])  # the mean, (0, -c), less (0, 1/4)/λ
        close(agent.W_sync, 2 * I2)  # (1, -1)(1, -1)ᵀ + (1, 1)(1, 1)ᵀ

    beta = sqrt(2 * log(10) + 2 * log(1 + 2 * 2 / (2 * lam)))
    close(a.ucb(2, 0), [[0, -2 * c], [0, beta * sqrt(2 / (lam + 2))]])
    assert (a.select(2), b.select(2)) == ((0, 1), (1, 0))


def test_the_defaults_are_the_papers():
    agent = fedpob.Agent(I2)
    pref = fedpob.PrefAgent(I2, [0, 0])
    assert (agent.lam, agent.nu, agent.D) == (1, 0.3, 10)
    assert (pref.lam, pref.delta, pref.kappa_mu, pref.steps, pref.rate) == (1, 0.1, 1, 30, 0.001)
    assert fedpob.PrefServer(2).lam == 1


def test_a_new_agent_has_nothing_to_say():
    agent = fedpob.Agent(I2)
    pref = fedpob.PrefAgent(I2, [1, 2])
    assert agent.wants_sync() is False and pref.wants_sync() is False
    assert agent.trigger_value == 0
    assert_equal(agent.upload(), (O2, np.zeros(2)))
    assert_equal(pref.upload(), (np.array([1, 2]), np.zeros(2), O2))


def test_initial_theta():
    z = np.random.default_rng(0).standard_normal(3)
    close(fedpob.initial_theta(3, np.random.default_rng(0)), 0.01 * z)
    close(fedpob.initial_theta(1, np.random.default_rng(0), 2), 2 * z[:1])
    close(fedpob.initial_theta(3, np.random.default_rng(0), 0), 0 * z)
    close(fedpob.PrefAgent(np.eye(3), z).theta, z)


# ---- Switches ----------------------------------------------------------------------------------


def syncs(T=6, **settings):
    rounds = fedpob.run([fedpob.Agent(np.eye(6), **settings)], fedpob.Server(6), lambda *_: 0, T)
    return [t for t, r in enumerate(rounds, 1) if r.exchanges]


def test_the_threshold_is_strict_and_has_two_ends():
    assert syncs(D=-1e-9) == syncs(D=-inf) == [1, 2, 3, 4, 5, 6]
    assert syncs(D=0) == [2, 4, 6]
    assert syncs(D=inf) == []


def test_switch_trigger():
    # k rounds after a sync, the stale trigger is k(k - 1) ln 2, and the fresh one k² ln 2.
    assert syncs(D=2) == syncs(D=2, trigger="stale") == [3, 6]
    assert syncs(D=2, trigger="fresh") == [2, 4, 6]


def test_switch_last():
    assert syncs(D=2, last="synced") == [3, 6]
    assert syncs(D=2, last="initial") == [3, 4, 5, 6]


def test_switch_repeats():
    def picks(**settings):
        rounds = fedpob.run([fedpob.Agent(np.eye(3), **settings)], None, lambda t, a, p: 1 + p, 5)
        return [r.queries[0] for r in rounds]

    assert picks() == [0] * 5
    assert picks(repeats=False) == [0, 1, 2, 2, 2]


def test_switch_duels():
    def models(**settings):
        agent = fedpob.PrefAgent(I2, [0, 0], lam=1 / (2 * log(3)), **settings)
        for t in (1, 2):
            agent.observe(t, (0, 1), 1)
            yield agent.theta_a.copy()
            agent.download(t, fedpob.PrefBroadcast(np.zeros(2), O2))

    fitted = np.array([1, -1]) * log(3) / 2
    close(list(models()), [[0, 0], fitted])
    close(next(models(duels="all")), fitted)


def test_switch_self_duels():
    assert fedpob.PrefAgent(I2, [0, 9]).select(1) == (1, 1)
    assert fedpob.PrefAgent(np.eye(3), [0, 9, 1], self_duels=False).select(1) == (1, 2)
    assert fedpob.PrefAgent([E1], [0, 9], self_duels=False).select(1) == (0, 0)  # nothing else


def test_switch_solver():
    def model(**settings):
        agent = fedpob.PrefAgent([[1], [0]], [0], lam=2, duels="all", **settings)
        agent.observe(1, (0, 1), 1)
        return agent.theta_a[0]

    def slope(x):
        return 2 * x - 1 / (1 + np.exp(x))

    close(slope(model()), 0)
    close(model(solver="gd", steps=1, rate=0.1), 0.05)
    close(model(solver="gd", steps=2, rate=0.1), 0.05 - 0.1 * slope(0.05))
    x = 0.1 * 0.5 / (0.5 + 1e-8)  # Adam's first step is the rate, whatever the slope
    g = np.array([slope(0), slope(x)])
    m = np.average(g, weights=[0.9, 1])
    v = np.average(g**2, weights=[0.999, 1])
    close(model(solver="adam", steps=2, rate=0.1), x - 0.1 * m / (sqrt(v) + 1e-8))


def test_beta_follows_delta_kappa_and_the_original_dimension():
    for d in (1, 768):
        agent = fedpob.PrefAgent([[0, 0], [2, 0]], [0, 0], lam=4, delta=0.5, kappa_mu=3, d=d)
        close(agent.ucb(5, 0)[1], [0, sqrt(2 * log(2) + d * log(1 + 15 / (4 * d)))])


def test_rounding_never_breaks_a_tie():
    assert fedpob.argmax(np.array([-1, 0, 1e-9, 0])) == 1
    assert fedpob.argmax(np.array([-1, 0, 2e-9, 0])) == 2


# ---- Newton's method ---------------------------------------------------------------------------


@pytest.mark.parametrize("start", [1.01, 5])
def test_newton_is_damped_and_never_climbs(start):
    path = []

    def gradient(x):  # of √(1 + x²), for which a full step sends x to -x³
        path.append(abs(x[0]))
        return x / sqrt(1 + x @ x)

    parts = (lambda x: sqrt(1 + x @ x), gradient, lambda x: np.array([(1 + x**2) ** -1.5]))
    close(fedpob.newton(*parts, np.array([start], dtype=float)), [0])
    assert path == sorted(path, reverse=True)


@pytest.mark.parametrize("scale", [1e-9, 1e6, 1e9])
def test_newton_is_exact_in_any_units(scale):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 4))
    omega = rng.integers(0, 2, 20)
    one, scaled = (fedpob.PrefAgent(X, np.zeros(4), lam=c**2) for c in (1, scale))
    close(scale * scaled.local_model(scale * X, omega), one.local_model(X, omega))


def test_newton_is_not_stalled_by_rounding_in_a_large_f():
    def f(x):  # wrong in its last digits, and unluckily so: they rise towards the minimum
        return 1e6 + x @ x / 2 + 1e-8 * (abs(x[0]) < 1e-5)

    close(fedpob.newton(f, lambda x: x, lambda x: np.eye(1), np.array([1e-5])), [0])


@pytest.mark.parametrize("omega", [0, 1])
def test_newton_is_exact_far_out_on_either_tail(omega):
    agent = fedpob.PrefAgent([[1], [0]], [0], lam=1 / (30 * (1 + np.exp(30))), duels="all")
    agent.observe(1, (0, 1), omega)
    close(agent.theta_a, [30 if omega else -30])


def test_newton_gives_up_rather_than_guess():
    parts = (lambda x: x[0], lambda x: np.ones(1), lambda x: np.eye(1))
    with pytest.raises(ValueError, match=r"^line 6 did not converge: lam is too small for these"):
        fedpob.newton(*parts, np.zeros(1))


# ---- Messages and the round loop ---------------------------------------------------------------


def team(kind):
    """Two agents and their server, after one round with a sync."""
    if kind == "score":
        agents = [fedpob.Agent(u, D=-1) for u in (I2, 2 * I2)]
        server = fedpob.Server(2)
    else:
        agents = [fedpob.PrefAgent(u, [0.1, 0], duels="all") for u in (I2, 2 * I2)]
        server = fedpob.PrefServer(2)
    fedpob.play_round(1, agents, server, lambda *_: 1)
    return agents, server


@pytest.mark.parametrize("kind", ["score", "pref"])
def test_select_changes_nothing_and_parties_share_no_memory(kind):
    (agent, _), server = team(kind)
    assert agent.wants_sync() is False
    before = copy.deepcopy(vars(agent))
    assert agent.select(2) == agent.select(2)
    assert_equal(vars(agent), before)
    agent.observe(2, agent.select(2), 0)
    upload = agent.upload()
    broadcast = server.aggregate([upload])
    agent.download(2, broadcast)
    before = copy.deepcopy([vars(agent), vars(server)])
    for array in (*upload, *broadcast):
        array += 1
    assert_equal([vars(agent), vars(server)], before)


@pytest.mark.parametrize("kind", ["score", "pref"])
def test_an_upload_is_sent_once(kind):
    (agent, _), _ = team(kind)
    assert_equal(agent.upload().W_new, O2, strict=True)


def test_one_request_makes_every_agent_upload():
    agents = [fedpob.Agent([E1], D=inf), fedpob.Agent([E2], D=-1)]
    server = fedpob.Server(2)
    assert fedpob.play_round(1, agents, server, lambda *_: 1).exchanges == 1
    close(server.W_sync, I2)


def test_only_active_agents_play_but_all_hear_the_broadcast():
    agents = [fedpob.Agent([u], D=-1) for u in (E1, E2)]
    result = fedpob.play_round(3, agents, fedpob.Server(2), lambda t, a, p: 10 * t + a, [1])
    assert result == ({1: 0}, {1: 31}, 1)
    close([agent.b_sync for agent in agents], [[0, 31]] * 2)


def test_an_agent_without_feedback_sits_the_round_out():
    agents = [fedpob.Agent([u], D=-1) for u in (E1, E2)]
    result = fedpob.play_round(1, agents, fedpob.Server(2), lambda t, a, p: [None, 0][a])
    assert result == ({0: 0, 1: 0}, {0: None, 1: 0}, 1)
    close([agent.V() for agent in agents], [[[1, 0], [0, 2]]] * 2)  # a score of 0 does count


def test_exchanges_repeat_while_an_agent_asks():
    class Chatty(fedpob.Agent):
        def download(self, t, message):
            self.D += 1
            self.request = self.D < 0

    assert fedpob.play_round(1, [Chatty(I2, D=-3)], fedpob.Server(2), lambda *_: 0).exchanges == 3


def test_run_counts_rounds_from_1_and_needs_no_server():
    rounds = fedpob.run([fedpob.Agent([E1], D=-1)], None, lambda t, a, p: t, 2)
    assert rounds == [({0: 0}, {0: 1}, 0), ({0: 0}, {0: 2}, 0)]
    assert fedpob.run([], None, lambda *_: 0, 0) == []


def test_a_failed_query_leaves_every_agent_as_it_was():
    agents, server = team("score")
    before = copy.deepcopy([vars(agent) for agent in agents])
    with pytest.raises(ZeroDivisionError):
        fedpob.play_round(2, agents, server, lambda t, a, p: 1 / (1 - a))
    assert_equal([vars(agent) for agent in agents], before)


def test_the_file_works_when_copied_out_alone(tmp_path):
    shutil.copy(fedpob.__file__, tmp_path)
    script = """if True:
        import sys, fedpob
        pick = fedpob.run([fedpob.Agent([[1, 0], [0, 1]])], fedpob.Server(2), lambda t, a, p: p, 3)
        agent = fedpob.PrefAgent([[1, 0], [0, 1]], [0, 0])
        duel = fedpob.run([agent], fedpob.PrefServer(2), lambda t, a, p: p[0], 3)
        print(fedpob.__file__, pick[-1].queries, duel[-1].queries, sep="\\n")
        print([name for name in sys.modules if name.startswith("fedpob")])
    """
    (tmp_path / "use.py").write_text(script)
    out = subprocess.check_output([sys.executable, tmp_path / "use.py"], text=True, cwd=tmp_path)
    assert out.splitlines() == [str(tmp_path / "fedpob.py"), "{0: 1}", "{0: (1, 0)}", "['fedpob']"]


# ---- Bad input ---------------------------------------------------------------------------------

FINITE = "must be finite and at most 1e100 in size"
MATRIX, SQUARE, PAIR = (f"must be an array of shape {s}" for s in ("(any, any)", "(2, 2)", "(2,)"))
WHOLE = "must be a whole number of at least"
ROW = "the row must be a whole number from 0 to 1"
SINGULAR = "V is not positive definite: lam is too small, or W_sync is not a sum of outer products"

BAD_SETTINGS = [
    ("Agent", {"arms": [1, 2]}, f"arms {MATRIX}, but has shape (2,)"),
    ("Agent", {"arms": [[]]}, f"arms {MATRIX}, but has shape (1, 0)"),
    ("Agent", {"arms": [[1], []]}, f"arms {MATRIX}, not [[1], []]"),
    ("Agent", {"arms": [[1j]]}, f"arms {MATRIX}, not [[1j]]"),
    ("Agent", {"arms": [[1, nan]]}, f"arms {FINITE}"),
    ("Agent", {"arms": [[-1.1e100]]}, f"arms {FINITE}"),
    ("Agent", {"lam": 0}, "lam must be positive, not 0"),
    ("Agent", {"lam": "1"}, "lam must be a number, not '1'"),
    ("Agent", {"lam": inf}, f"lam {FINITE}"),
    ("Agent", {"nu": -0.1}, "nu must be zero or positive, not -0.1"),
    ("Agent", {"D": nan}, f"the threshold D {FINITE}"),
    ("Agent", {"trigger": "new"}, "trigger must be one of stale, fresh, not 'new'"),
    ("Agent", {"last": None}, "last must be one of synced, initial, not None"),
    ("Server", {"d": 0}, f"d {WHOLE} 1, not 0"),
    ("Server", {"d": 2.0}, f"d {WHOLE} 1, not 2.0"),
    ("Server", {"d": True}, f"d {WHOLE} 1, not True"),
    ("PrefAgent", {"arms": [1, 2]}, f"arms {MATRIX}, but has shape (2,)"),
    ("PrefAgent", {"theta0": [0]}, f"theta0 {PAIR}, but has shape (1,)"),
    ("PrefAgent", {"kappa_mu": 0}, "kappa_mu must be positive, not 0"),
    ("PrefAgent", {"lam": -1}, "lam must be positive, not -1"),
    ("PrefAgent", {"delta": 0}, "delta must be positive, not 0"),
    ("PrefAgent", {"delta": 1}, "delta must be below 1, not 1"),
    ("PrefAgent", {"duels": "new"}, "duels must be one of past, all, not 'new'"),
    ("PrefAgent", {"solver": "sgd"}, "solver must be one of exact, gd, adam, not 'sgd'"),
    ("PrefAgent", {"steps": 0}, f"steps {WHOLE} 1, not 0"),
    ("PrefAgent", {"rate": 0}, "rate must be positive, not 0"),
    ("PrefAgent", {"d": 0}, f"d {WHOLE} 1, not 0"),
    (
        "PrefAgent",
        {"solver": "gd", "lam": 2e3},
        "gradient descent at rate 0.001 diverges for lam = 2000.0",
    ),
    ("PrefServer", {"d": 0}, f"d {WHOLE} 1, not 0"),
    ("PrefServer", {"d": 2, "lam": 0}, "lam must be positive, not 0"),
    ("initial_theta", {"d": 0}, f"d {WHOLE} 1, not 0"),
    ("initial_theta", {"sigma": -1}, "sigma must be zero or positive, not -1"),
    ("run", {"T": -1}, f"T {WHOLE} 0, not -1"),
]


@pytest.mark.parametrize(("name", "settings", "message"), BAD_SETTINGS)
def test_bad_settings_are_named(name, settings, message):
    good = {
        "Agent": {"arms": I2},
        "PrefAgent": {"arms": I2, "theta0": [0, 0]},
        "initial_theta": {"d": 2, "rng": np.random.default_rng(0)},
        "run": {"agents": [], "server": None, "feedback": None},
    }
    with pytest.raises(ValueError) as error:
        getattr(fedpob, name)(**good.get(name, {}) | settings)
    assert str(error.value) == message


def test_the_edges_of_what_is_allowed():
    assert fedpob.Agent(np.float32([[1], [2]]), nu=0).select(np.int64(1)) == 0
    assert fedpob.Agent([[1e100]]).u.dtype == fedpob.Agent(np.float32(I2)).u.dtype == np.float64
    assert fedpob.Server(1).W_sync.shape == fedpob.PrefServer(1).W_sync.shape == (1, 1)
    assert fedpob.PrefAgent(I2, [0, 0], solver="gd", lam=1999).lam == 1999
    assert fedpob.PrefAgent(I2, [0, 0], solver="adam", lam=1e6).lam == 1e6


def refused(call, message, *parties):
    before = copy.deepcopy([vars(party) for party in parties])
    with pytest.raises(ValueError) as error:
        call()
    assert str(error.value) == message
    assert_equal([vars(party) for party in parties], before)


Z = np.zeros(2)
UP = fedpob.Upload
DOWN = fedpob.Broadcast
PREF_UP = fedpob.PrefUpload
PREF_DOWN = fedpob.PrefBroadcast
BAD_CALLS = [
    ("score", "select", (0,), f"t {WHOLE} 1, not 0"),
    ("score", "observe", (0, 0, 1), f"t {WHOLE} 1, not 0"),
    ("score", "observe", (2, 2, 1), f"{ROW}, not 2"),
    ("score", "observe", (2, -1, 1), f"{ROW}, not -1"),
    ("score", "observe", (2, 0, nan), f"the score {FINITE}"),
    ("score", "observe", (2, 0, None), "the score must be a number, not None"),
    ("score", "observe", (2, 0, [1]), "the score must be a number, but has shape (1,)"),
    ("score", "download", (0, DOWN(I2, Z)), f"t {WHOLE} 1, not 0"),
    ("score", "download", (2, DOWN(I2[:1], Z)), f"W_sync {SQUARE}, but has shape (1, 2)"),
    ("score", "download", (2, DOWN(I2, I2)), f"b_sync {PAIR}, but has shape (2, 2)"),
    ("score", "aggregate", ([],), "the server needs at least one upload"),
    ("score", "aggregate", ([UP(I2, Z), UP(Z, Z)],), f"W_new {SQUARE}, but has shape (2,)"),
    ("score", "aggregate", ([UP(I2, Z), UP(I2, Z + inf)],), f"b_new {FINITE}"),
    ("pref", "select", (0,), f"t {WHOLE} 1, not 0"),
    ("pref", "observe", (0, (0, 1), 1), f"t {WHOLE} 1, not 0"),
    ("pref", "observe", (2, 0, 1), "a duel needs a pair of rows, not 0"),
    ("pref", "observe", (2, (0, 2), 1), f"{ROW}, not 2"),
    ("pref", "observe", (2, (-1, 0), 1), f"{ROW}, not -1"),
    (
        "pref",
        "observe",
        (2, (0, 1), 0.5),
        "the outcome must be 1 (the first prompt won) or 0, not 0.5",
    ),
    ("pref", "observe", (2, (0, 1), "1"), "the outcome must be a number, not '1'"),
    ("pref", "download", (0, PREF_DOWN(Z, I2)), f"t {WHOLE} 1, not 0"),
    ("pref", "download", (2, PREF_DOWN(I2, I2)), f"theta {PAIR}, but has shape (2, 2)"),
    ("pref", "download", (2, PREF_DOWN(Z, Z)), f"W_sync {SQUARE}, but has shape (2,)"),
    ("pref", "aggregate", ([],), "the server needs at least one upload"),
    ("pref", "aggregate", ([PREF_UP(Z + nan, Z, I2)],), f"theta_a {FINITE}"),
    ("pref", "aggregate", ([PREF_UP(Z, I2, I2)],), f"grad_L {PAIR}, but has shape (2, 2)"),
    ("pref", "aggregate", ([PREF_UP(Z, Z, Z)],), f"W_new {SQUARE}, but has shape (2,)"),
]


@pytest.mark.parametrize(("kind", "method", "arguments", "message"), BAD_CALLS)
def test_a_bad_call_is_named_and_changes_nothing(kind, method, arguments, message):
    (agent, _), server = team(kind)
    party = server if method == "aggregate" else agent
    refused(lambda: getattr(party, method)(*arguments), message, party)


@pytest.mark.parametrize(
    ("active", "message"),
    [
        ([0, 2], "an active agent must be a whole number from 0 to 1, not 2"),
        ([-1], "an active agent must be a whole number from 0 to 1, not -1"),
        ([0, 0], "an agent can play only once in a round, but active is [0, 0]"),
    ],
)
def test_a_bad_list_of_active_agents_changes_nothing(active, message):
    agents, server = team("score")
    refused(lambda: fedpob.play_round(2, agents, server, lambda *_: 1, active), message, *agents)


def test_time_cannot_run_back_past_a_sync():
    agent = fedpob.Agent(I2)
    agent.download(5, DOWN(I2, Z))
    refused(lambda: agent.observe(4, 0, 1), f"t {WHOLE} 5, not 4", agent)
    refused(lambda: agent.download(4, DOWN(I2, Z)), f"t {WHOLE} 5, not 4", agent)


def test_a_second_duel_must_wait_for_the_sync():
    agent = fedpob.PrefAgent(I2, Z)
    agent.observe(1, (0, 1), True)
    message = "the last duel is not synced: upload, aggregate and download first"
    refused(lambda: agent.observe(2, (0, 1), 1), message, agent)


def test_a_failure_inside_the_algebra_is_named_and_changes_nothing():
    agent = fedpob.Agent([[1, 1]], lam=1e-30, trigger="fresh")
    refused(lambda: agent.observe(1, 0, 1), SINGULAR, agent)
    agent.download(1, DOWN(-I2, Z))
    refused(lambda: agent.select(2), SINGULAR, agent)
    agent = fedpob.PrefAgent(1e90 * I2, Z, lam=1e-90, duels="all", solver="gd", rate=1e80)
    message = f"the result of line 6 (is the rate too high?) {FINITE}"
    refused(lambda: agent.observe(1, (0, 1), 1), message, agent)
