"""The plus methods: equal to their pooled forms, built from sums alone, and hard to upset."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import norm

import fedpob
from fedpob import experiments, plus, tasks
from fedpob.methods import Setup

BOTH = pytest.mark.parametrize("name", list(plus.METHODS))
SCORES, DUELS = plus.METHODS
SEEDS = st.integers(0, 2**32)
WORDS = ["Name", "the", "opposite", "word", "please", "of", "it", "\n", ":", "?"]


def world(seed, n=30, d=6, agents=3):
    """Embeddings, texts, scores that depend on both, and overlapping pools of unequal size."""
    rng = np.random.default_rng(seed)
    U = rng.normal(size=(n, d)) + 2
    texts = np.array([" ".join(rng.choice(WORDS, 5)) for _ in range(n)])
    s = U @ rng.normal(size=d) / np.sqrt(d) + ["please" in text for text in texts]
    return U, texts, s, [rng.permutation(n)[: n - 2 * a - 1] for a in range(agents)]


def team(name, U, texts, pools, **settings):
    prompts = () if texts is None else [list(texts[pool]) for pool in pools]
    setup = Setup([U[pool] for pool in pools], U.shape[1], 7, prompts=prompts)
    return plus.METHODS[name].build(setup, **{"rank": 6, **settings})[:2]


def judge(s, pools, scale=3):
    def feedback(t, a, query):
        mine = s[pools[a]]
        if isinstance(query, int):
            return mine[query]
        coin = np.random.default_rng([t, a]).random()
        return int(coin < expit(scale * (mine[query[0]] - mine[query[1]])))

    return feedback


def picks(name, U, texts, s, pools, T, **settings):
    rounds = fedpob.run(*team(name, U, texts, pools, **settings), judge(s, pools), T)
    return [list(r.queries.values()) for r in rounds]


# ---- The federated form equals the pooled form ---------------------------------------------------


def kernel(U, pools):
    """The prior covariance when there are no texts and the rank keeps every direction."""
    everything = U[np.concatenate(pools)]
    Z = U - everything.mean(axis=0)
    return 1 + Z @ Z.T / (2 * everything.var(axis=0).sum())


def gaussian_process(K, prior, rows, y, noise):
    """Textbook regression in kernel form, on all observations in one place."""
    gain = K[:, rows] @ np.linalg.inv(K[np.ix_(rows, rows)] + noise * np.eye(len(rows)))
    mean = prior + gain @ ((y - y.mean()) / y.std() - prior[rows])
    return mean, np.sqrt(np.diag(K - gain @ K[rows]))


@given(SEEDS, st.integers(1, 4), st.integers(3, 8), st.sampled_from([0.01, 0.1, 2.0]))
def test_scores_give_the_pooled_gaussian_process_and_its_choice(seed, N, T, noise):
    U, _, s, pools = world(seed, agents=N)
    agents, server = team(SCORES, U, None, pools, noise=noise, jitter=0)
    rounds = fedpob.run(agents, server, judge(s, pools), T)
    rows = [pools[a][p] for r in rounds for a, p in r.queries.items()]
    mean, sd = gaussian_process(kernel(U, pools), np.zeros(len(U)), rows, s[rows], noise)
    for a, (agent, pool) in enumerate(zip(agents, pools, strict=True)):
        np.testing.assert_allclose(agent.posterior(), (mean[pool], sd[pool]), atol=1e-8)
        played = [r.queries[a] for r in rounds]
        gain = mean[pool] - mean[pool][played].max()
        improvement = gain * norm.cdf(gain / sd[pool]) + sd[pool] * norm.pdf(gain / sd[pool])
        improvement[played] = -1
        assert improvement[agent.select(T + 1)] >= improvement.max() * (1 - 1e-6)


@given(SEEDS, st.sampled_from([1, 2, 3]))
def test_nothing_is_lost_or_counted_twice_when_agents_sit_out(seed, period):
    U, texts, s, pools = world(seed, d=20)
    agents, server = team(SCORES, U, texts, pools, period=period)
    rng, rows = np.random.default_rng(seed), []
    for t in range(1, 13):
        active = [a for a in range(3) if t > 6 or rng.random() < 0.6]
        played = fedpob.play_round(t, agents, server, judge(s, pools), active)
        rows += [pools[a][p] for a, p in played.queries.items()]
        assert played.exchanges <= 1
    phi = np.zeros((len(U), agents[0].phi.shape[1]))
    for agent, pool in zip(agents, pools, strict=True):
        phi[pool] = agent.phi
    prior = np.array([0.3 * ("\n" in x.strip()) + 0.3 * x.rstrip().endswith(":") for x in texts])
    mean, sd = gaussian_process(phi @ phi.T, prior, rows, s[rows], 0.1)
    for agent, pool in zip(agents, pools, strict=True):
        np.testing.assert_allclose(agent.posterior(), (mean[pool], sd[pool]), atol=1e-8)


def expectation_propagation(K, duels):
    """One duel at a time, in kernel form, with moments by quadrature."""
    D = np.array([np.eye(len(K))[won] - np.eye(len(K))[lost] for won, lost in duels])
    tau, nu = np.zeros((2, len(D)))
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    for i in list(range(len(D))) * 20:
        S = np.linalg.solve(np.eye(len(K)) + K @ (D.T * tau) @ D, K)
        m, v = D[i] @ S @ D.T @ nu, D[i] @ S @ D[i]
        precision, shift = 1 / v - tau[i], m / v - nu[i]
        f = shift / precision + nodes / np.sqrt(precision)
        w = weights * norm.cdf(f)
        m = np.average(f, weights=w)
        v = np.average((f - m) ** 2, weights=w)
        tau[i], nu[i] = 1 / v - precision, m / v - shift
    return np.linalg.solve(np.eye(len(K)) + K @ (D.T * tau) @ D, K) @ D.T @ nu


@pytest.mark.parametrize("seed", range(3))
def test_duels_converge_to_pooled_expectation_propagation(seed):
    U, _, s, pools = world(seed, n=15)
    agents, server = team(DUELS, U, None, pools)
    rounds = fedpob.run(agents, server, judge(s, pools), 6)
    for agent in agents:
        agent.amplitude = 1.5
    for t in range(7, 70):  # more exchanges, and no more duels
        for agent in agents:
            agent._refine(*agent._fit())
        message = server.aggregate([agent.upload() for agent in agents])
        for agent in agents:
            agent.download(t, message)
    duels = [
        pools[a][list(pair if r.feedback[a] else pair[::-1])]
        for r in rounds
        for a, pair in r.queries.items()
    ]
    mean = expectation_propagation(1.5**2 * kernel(U, pools), duels)
    for agent, pool in zip(agents, pools, strict=True):
        np.testing.assert_allclose(agent.phi @ agent._fit()[0], mean[pool], atol=1e-6)
        assert agent.recommend() == mean[pool].argmax()


def test_the_amplitude_follows_how_decisive_the_judge_is():
    U, _, s, pools = world(0)
    learned = []
    for scale in (0, 1, 10):
        agents, server = team(DUELS, U, None, pools)
        fedpob.run(agents, server, judge(s, pools, scale), 40)
        learned.append(agents[0].amplitude)
    # From its first guess it falls for a coin, and rises with the scale.
    assert learned[0] < plus.PrefAgent.amplitude < learned[1] < learned[2] / 2


# ---- Federation ----------------------------------------------------------------------------------


@BOTH
def test_an_agent_is_built_from_its_own_pool_alone(name):
    U, texts, _, pools = world(0)
    agents, server = team(name, U, texts, pools)
    strangers, other = team(name, U, texts, [pools[0][:1], pools[1]])
    assert pickle.dumps(agents[1]) == pickle.dumps(strangers[1])
    assert pickle.dumps(server) == pickle.dumps(other)


@BOTH
def test_agents_need_only_the_sum_of_the_uploads(name):
    """Checkpointed at every step, behind a relay that hands the server one summed upload."""
    U, texts, s, pools = world(1)
    agents, server = team(name, U, texts, pools)
    for t, expected in enumerate(picks(name, U, texts, s, pools, 8), 1):
        agents, server = pickle.loads(pickle.dumps((agents, server)))
        assert [agent.select(t) for agent in agents] == expected
        for a, agent in enumerate(agents):
            agent.observe(t, expected[a], judge(s, pools)(t, a, expected[a]))
        uploads = [agent.upload() for agent in agents]
        message = server.aggregate([plus.Sums(*map(sum, zip(*uploads, strict=True)))])
        for agent in agents:
            agent.download(t, message)


@BOTH
def test_a_message_does_not_grow_with_the_pool_or_the_history(name):
    def shapes(n, T):
        U, texts, s, pools = world(0, n=n)
        agents, server = team(name, U, texts, pools)
        fedpob.run(agents, server, judge(s, pools), T)
        return [x.shape for x in agents[0].upload()]

    assert shapes(10, 0) == shapes(50, 0)
    assert shapes(10, 1) == shapes(50, 9) == [(15, 15), (15,), (1,), (0,), (0,)]


@BOTH
def test_an_agent_that_missed_the_first_exchange_catches_up(name):
    U, texts, s, pools = world(2)
    pools[2] = pools[0]
    agents, server = team(name, U, texts, pools)
    fedpob.run(agents[:2], server, judge(s, pools), 2)
    fedpob.play_round(3, agents, server, judge(s, pools), [0, 1])
    assert not agents[2].W_sync.any()  # sums over features that it does not have yet
    fedpob.play_round(4, agents, server, judge(s, pools))
    np.testing.assert_array_equal(agents[2].phi, agents[0].phi)
    np.testing.assert_array_equal(agents[2].W_sync, server.W)


@BOTH
def test_period_sets_the_exchanges(name):
    U, texts, s, pools = world(0)
    rounds = fedpob.run(*team(name, U, texts, pools, period=3), judge(s, pools), 7)
    assert [r.exchanges for r in rounds] == [1, 0, 1, 0, 0, 1, 0]


@BOTH
def test_one_agent_needs_no_server(name):
    U, texts, s, pools = world(3, agents=1)
    alone = fedpob.run(team(name, U, texts, pools)[0], None, judge(s, pools), 12)
    assert [[r.queries[0]] for r in alone] == picks(name, U, texts, s, pools, 12)


def test_a_lost_upload_does_not_stop_the_run():
    agent = plus.PrefAgent(np.eye(4), rank=4)
    message = plus.Server(4, rank=4).aggregate([agent.upload()])
    agent.download(1, message._replace(W=-100 * np.eye(11), b=agent.phi[2]))
    assert agent.recommend() == 2


def test_an_agent_plays_what_another_found():
    finder, other = (plus.Agent(np.eye(20), index=a, rank=20, jitter=0) for a in range(2))
    other.observe(1, 0, 0.1)
    for p in range(20):
        finder.observe(1, p, 0.9 if p == 13 else 0.1)
    server = plus.Server(20, rank=20)
    for t in (1, 2):
        assert other.select(2) != 13
        other.download(t, message := server.aggregate([finder.upload(), other.upload()]))
        finder.download(t, message)
    assert other.select(3) == 13


def test_jitter_spreads_agents_with_one_pool():
    U, texts, s, _ = world(0, n=60, d=40)
    pools = [np.arange(60)] * 8
    tried = [np.unique(picks(SCORES, U, texts, s, pools, 4, rank=40, jitter=j)) for j in (0, 0.3)]
    assert len(tried[0]) < len(tried[1])


# ---- Awkward input -------------------------------------------------------------------------------


@pytest.mark.parametrize("factor, shift", [(100, 0), (1e-90, 0), (1e90, 0), (1, 1e8), (3, -50)])
def test_the_scale_of_the_scores_changes_no_choice(factor, shift):
    U, texts, s, pools = world(4)
    expected = picks(SCORES, U, texts, s, pools, 10)
    assert picks(SCORES, U, texts, factor * s + shift, pools, 10) == expected


@BOTH
@pytest.mark.parametrize("factor, shift", [(1e-30, 0), (1e90, 0), (1, 1000)])
def test_the_scale_of_the_embeddings_changes_no_choice(name, factor, shift):
    U, texts, s, pools = world(4)
    expected = picks(name, U, texts, s, pools, 8)
    assert picks(name, factor * U + shift, texts, s, pools, 8) == expected


@BOTH
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n, d", [(1, 1), (2, 2), (5, 9)])
@pytest.mark.parametrize(
    "flaw", ["equal scores", "equal prompts", "zeros", "no texts", "odd texts"]
)
def test_small_and_degenerate_pools_outlast_the_budget(name, n, d, flaw):
    U, texts, s, _ = world(0, n=n, d=d)
    s = np.full(n, 0.1) if flaw == "equal scores" else s
    U, texts = {
        "equal prompts": (U[[0] * n], texts[[0] * n]),
        "zeros": (0 * U, None),
        "no texts": (U, None),
        "odd texts": (U, np.array(["", " ", "反対の言葉", "\ud800", "\0x"])),
    }.get(flaw, (U, texts))
    played = np.array(picks(name, U, texts, s, [np.arange(n)] * 2, 8))
    if name == SCORES:  # every prompt is tried before any is repeated
        assert (np.sort(played[:n], axis=0).T == np.arange(n)).all()
    else:
        assert ((played[..., 0] != played[..., 1]) == (n > 1)).all()


def test_only_some_agents_have_texts():
    U, texts, s, pools = world(0, agents=2)
    agents = [plus.Agent(U[pools[0]], texts[pools[0]]), plus.Agent(U[pools[1]], index=1)]
    rounds = fedpob.run(agents, plus.Server(6), judge(s, pools), 10)
    for a, pool in enumerate(pools):
        assert max(r.feedback[a] for r in rounds) == s[pool].max()


def test_a_peak_inside_two_dimensions_is_found():
    regret = []
    for seed in range(10):
        U = np.random.default_rng(seed).uniform(-1, 1, (300, 2))
        s = -np.linalg.norm(U - [0.2, -0.1], axis=1)
        played = picks(SCORES, U, None, s, [np.arange(300)], 20, rank=48)
        regret.append(np.sum(s > s[played].max()))
    assert np.mean(regret) < 3  # prompts better than the best found; 13 for random search


def test_texts_help_where_embeddings_say_nothing():
    def hits(use_texts):
        U, texts, _, pools = world(5, n=200, d=48, agents=1)
        s = np.array([float("the opposite" in text or "please" in text) for text in texts])
        played = picks(SCORES, U, texts if use_texts else None, s, pools, 50, rank=48)
        return s[pools[0]][played].mean()

    assert hits(True) > hits(False) + 0.15


@pytest.mark.parametrize("repeats", [False, True])
def test_noisy_scores(repeats):
    """With noise as large as the signal, the posterior still finds a prompt near the top."""
    better = []
    for seed in range(8):
        U, texts, s, pools = world(seed, n=60)
        agents, server = team(SCORES, U, texts, pools, repeats=repeats)

        def noisy(t, a, p, s=s, pools=pools, seed=seed):
            return s[pools[a][p]] + np.random.default_rng([seed, t, a]).normal(0, s.std())

        rounds = fedpob.run(agents, server, noisy, 25)
        assert (len({r.queries[0] for r in rounds}) < 25) == repeats
        better.append(np.sum(s[pools[0]] > s[pools[0]][agents[0].posterior()[0].argmax()]))
    assert np.mean(better) < 3  # of 59; 29 for a blind pick


def test_a_judge_that_never_errs():
    U, texts, s, pools = world(6)
    agents, server = team(DUELS, U, texts, pools, rank=30)
    fedpob.run(agents, server, judge(s, pools, 1e9), 80)
    assert [agent.recommend() for agent in agents] == [s[pool].argmax() for pool in pools]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"arms": [[np.nan]]}, "arms must be finite"),
        ({"arms": np.zeros((0, 2))}, "arms must be an array"),
        ({"texts": ["one"]}, "texts must be 2 strings"),
        ({"texts": "ab"}, "texts must be 2 strings"),
        ({"texts": ["one", None]}, "texts must be 2 strings"),
        *(({key: -1}, key) for key in ("seed", "index", "jitter", "layout")),
        *(({key: 0}, key) for key in ("rank", "period", "noise")),
        ({"rank": 10**6}, "rank must be a whole number from 1 to 1024"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        plus.Agent(**{"arms": np.eye(2), **arguments})


@BOTH
def test_selecting_and_refused_calls_change_nothing(name):
    U, texts, s, pools = world(0)
    agents, server = team(name, U, texts, pools)
    fedpob.run(agents, server, judge(s, pools), 3)
    agent, good = agents[1], agents[0].upload()
    before, query = pickle.dumps((agent, server)), agent.select(4)
    assert agent.select(4) == query
    calls = [
        (agent.select, 0),
        (agent.observe, 0, query, 1),
        (agent.observe, 4, query, np.nan),
        (agent.observe, 4, query, "1"),
        (agent.observe, 4, 99 if name == SCORES else (0, 99), 1),
        (agent.download, 4, good._replace(b=good.b[1:])),
        (agent.download, 4, fedpob.Broadcast(good.W, good.b)),
        (server.aggregate, []),
        (server.aggregate, [good._replace(b=good.b + 1), good._replace(W=good.W * np.nan)]),
        (server.aggregate, [plus.Agent(np.eye(3), rank=6).upload()]),
    ]
    for function, *arguments in calls:
        with pytest.raises(ValueError):
            function(*arguments)
        assert pickle.dumps((agent, server)) == before


@BOTH
def test_memory_is_linear_in_the_pool(name):
    U = np.random.default_rng(0).normal(size=(20_000, 8))
    pools = [np.arange(len(U))]
    tracemalloc.start()
    picks(name, U, None, U[:, 0], pools, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(U)  # a pool-by-pool matrix takes 160,000 bytes a prompt


# ---- Real scores ---------------------------------------------------------------------------------


def test_less_regret_than_the_paper_and_random_search(embedded_data):
    tables = tasks.read_tables(embedded_data / "multi-prompt")[::6]

    def regret(method):
        return np.mean([experiments.replay(t, method, 3, 0, 10)["regret"] for t in tables])

    assert regret(SCORES) < 0.75 * min(regret("fedpob"), regret("random"))
