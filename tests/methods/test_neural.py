"""INSTINCT, APOHF and Double-TS, against finite differences and the plain formulas."""

import copy

import numpy as np
import pytest

import fedpob
from fedpob import experiments, neural
from fedpob.methods import Setup
from fedpob.neural._network import Network, adam
from fedpob.tasks import Table

NAMES = list(neural.METHODS)
DUELS = [((0, 1), 1), ((2, 0), 0), ((3, 5), 1), ((0, 1), 0), ((4, 2), 1), ((6, 1), 0)]
SCORES = [(0, 0.2), (3, 0.9), (0, 0.2), (5, 0.4), (6, 0.7), (1, 0.1)]
ARMS = np.random.default_rng(0).normal(size=(8, 3))


def agent(name, history=(), arms=ARMS, seed=0, **settings):
    settings = {"steps": 20, "warm_up": 4, **settings}
    (made,) = neural.METHODS[name].build(Setup([arms], arms.shape[1], seed), **settings).agents
    for t, (query, feedback) in enumerate(history, 1):
        made.observe(t, query, feedback)
    return made


def past(name):
    return SCORES if name == "instinct" else DUELS


def f(w, x, hidden):
    """The network for one input, written out without the module's code."""
    for i, width in enumerate([*hidden, 1]):
        x = np.append(np.maximum(x, 0) if i else x, 1)
        x, w = x @ w[: len(x) * width].reshape(len(x), width), w[len(x) * width :]
    return x[0]


def differences(function, w):
    steps = 1e-6 * np.eye(len(w))
    return np.array([(function(w + e) - function(w - e)) / 2e-6 for e in steps])


def gradients(w, X, hidden):
    return np.array([differences(lambda w, x=x: f(w, x, hidden), w.astype(float)) for x in X])


@pytest.mark.parametrize("hidden", [[5], [4, 3]])
def test_values_gradients_and_the_factored_bonus(hidden):
    net, rng = Network(3, *hidden), np.random.default_rng(1)
    w = net.initial(rng).astype(float)
    U, g = rng.uniform(0.1, 3, len(w)), gradients(w, ARMS, hidden)
    assert net(w, ARMS) == pytest.approx([f(w, x, hidden) for x in ARMS])
    assert np.array([net.gradient(w, x[None]) for x in ARMS]) == pytest.approx(g, abs=1e-7)
    assert net.spread(w, ARMS, U) == pytest.approx((g**2 / U).sum(axis=1))
    assert net.spread(w, ARMS, U, 2) == pytest.approx(((g - g[2]) ** 2 / U).sum(axis=1), 1e-6, 1e-9)


def test_adam_is_the_textbook_one():
    def gradient(w):
        return np.array([1e-7, 1, 50]) * (w - 0.3) ** 3  # the first is small enough for ε to count

    w0 = np.array([1.0, -2, 0.5])
    expected = fedpob.descend(gradient, w0, 200, 0.01, adam=True)
    assert adam(gradient, w0, 200, 0.01) == pytest.approx(expected, rel=1e-10)
    assert w0.tolist() == [1, -2, 0.5]


def squared_error(w):
    return np.mean([(f(w, X[p], [100]) - s) ** 2 for X in [standardised()] for p, s in SCORES])


def standardised():
    seen = ARMS[[p for p, _ in SCORES]]
    return (ARMS - seen.mean(axis=0)) / seen.std(axis=0, ddof=1)


def logistic(w):
    z = np.array([f(w, ARMS[p], [32, 32]) - f(w, ARMS[q], [32, 32]) for (p, q), _ in DUELS])
    return np.mean(np.logaddexp(0, z) - z * [y for _, y in DUELS])


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("instinct", lambda w, w0: squared_error(w) + 3 * (w @ w) / (2 * 6)),
        ("apohf", lambda w, w0: logistic(w) + 3 * (w @ w) / (2 * (6 + 50))),
        ("double-ts", lambda w, w0: logistic(w) + 3 * (w - w0) @ (w - w0)),
    ],
)
def test_each_fit_descends_its_published_loss(name, loss, monkeypatch):
    fits = []
    monkeypatch.setattr(neural, "adam", lambda g, w0, *_: fits.append((g, w0)) or w0)
    agent(name, past(name), lam=3).select(7)
    (gradient, w0), rng = fits[-1], np.random.default_rng(2)
    w = w0 + rng.normal(0, 0.1, len(w0))
    for v in rng.normal(size=(5, len(w))):
        slope = (loss(w + 1e-7 * v, w0) - loss(w - 1e-7 * v, w0)) / 2e-7
        assert gradient(w) @ v == pytest.approx(slope, rel=1e-4)


def test_instinct_explores_with_the_gradients_of_its_guided_picks():
    learner = agent("instinct", SCORES[:5], warm_up=5, lam=0.5, nu=3)
    g = gradients(learner.w, learner.X[[1]], [100])[0]
    assert (learner.U == 0.5).all()
    learner.observe(6, *SCORES[5])
    assert learner.U == pytest.approx(0.5 + g**2, rel=1e-4, abs=1e-5)
    g = gradients(learner.w, standardised(), [100])
    mean = np.array([f(learner.w, x, [100]) for x in standardised()])
    picks = set()
    for learner.nu in [0, *np.geomspace(0.01, 100, 30)]:  # with ν = 0 it is greedy
        ucb = mean + np.sqrt(0.5 * learner.nu * (g**2 / learner.U).sum(axis=1))
        assert learner.select(7) == np.argmax(ucb)
        picks.add(np.argmax(ucb))
    assert len(picks) > 1


def test_instinct_warms_up_on_distinct_prompts_and_survives_duplicates():
    learner = agent("instinct", arms=np.ones((8, 3)), warm_up=8)
    picks = [r.queries[0] for r in fedpob.run([learner], None, lambda t, a, p: 0.5, 10)]
    assert sorted(picks[:8]) == list(range(8))
    assert np.abs(learner.X).max() < 1e-6


def test_apohf_pits_its_favourite_against_the_highest_upper_bound():
    learner = agent("apohf", DUELS)
    g = gradients(learner.w, ARMS, [32, 32])
    mean = np.array([f(learner.w, x, [32, 32]) for x in ARMS])
    U, p1 = 0.1 + sum((g[p] - g[q]) ** 2 for (p, q), _ in DUELS), np.argmax(mean)
    rivals = set()
    for learner.nu in [0, *np.geomspace(0.01, 1000, 30)]:
        ucb = mean + np.sqrt(learner.nu * ((g - g[p1]) ** 2 / U).sum(axis=1))
        rival = max(set(range(8)) - {p1}, key=ucb.__getitem__)
        assert learner.select(7) == (p1, rival)
        rivals.add(rival)
    assert len(rivals) > 1


def test_duels_see_only_differences():
    learner = agent("apohf")
    w = learner.w0.astype(float)
    g = learner.objective(ARMS, DUELS, 0)(w)
    swapped = [((q, p), 1 - y) for (p, q), y in DUELS]
    assert learner.objective(ARMS, swapped, 0)(w) == pytest.approx(g, abs=1e-12)
    assert abs(g[-1]) < 1e-12 < np.abs(g).max()  # the output bias
    assert learner.objective(ARMS, DUELS, 5, centre=w)(w) == pytest.approx(g, abs=1e-12)


def test_double_ts_falls_back_on_any_other_prompt_when_its_members_agree():
    same = agent("double-ts", DUELS, independent=False, rate=1e-9)
    pairs = [same.select(t) for t in range(1, 60)]
    (p1,) = {p for p, _ in pairs}
    assert {q for _, q in pairs} == set(range(8)) - {p1}
    apart = agent("double-ts", DUELS, rate=1e-9)
    pairs = [apart.select(t) for t in range(1, 60)]
    assert len({p for p, _ in pairs}) > 1
    assert all(p != q for p, q in pairs)


@pytest.mark.parametrize("name", NAMES)
def test_select_is_repeatable_and_bad_feedback_changes_nothing(name):
    learner = agent(name, past(name))
    before, query = copy.deepcopy(learner), learner.select(7)
    for bad in [(query, np.nan), (8 if name == "instinct" else (0, 8), 1)]:
        with pytest.raises(ValueError, match="must be"):
            learner.observe(7, *bad)
    assert learner.select(7) == query
    assert learner.history == before.history
    assert (learner.w == before.w).all()


@pytest.mark.parametrize("name", NAMES)
def test_a_pool_of_one_prompt(name):
    rounds = fedpob.run([agent(name, arms=ARMS[:1])], None, lambda t, a, query: 1, 6)
    assert rounds[-1].queries[0] in (0, (0, 0))


@pytest.mark.parametrize("setting", ["lam", "steps", "rate", "warm_up"])
@pytest.mark.parametrize("name", NAMES)
def test_bad_settings_are_named(name, setting):
    with pytest.raises(ValueError, match=setting):
        agent(name, **{setting: 0})


def test_an_overflowing_fit_is_refused():
    with pytest.raises(ValueError, match="lower the rate"):
        agent("apohf", DUELS, rate=1e30)


@pytest.mark.parametrize("name", NAMES)
def test_it_learns_a_smooth_problem(name):
    """Late picks lose under a third of what a blind pick loses."""
    angle = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    U = np.column_stack([np.cos(angle), np.sin(angle)])
    table = Table("circle", "circle", "none", list(map(str, angle)), (1 + U[:, 0]) / 2, U)
    settings = {"steps": 300 if name == "double-ts" else 100, "rate": 0.03, "lam": 0.001}
    settings["nu"] = 0.01  # the test is of the fit: at ν = 1, INSTINCT is still exploring
    late = []
    for seed in range(3):
        run = experiments.replay(table, name, 1, seed, 30, settings, scale=30, shared=1)
        late += [np.ravel(query)[0] for query in run["picks"][0][-8:]]
    assert 1 - table.scores[late].mean() < 0.5 / 3
