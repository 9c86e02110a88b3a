"""fedone.py by example: rounds worked out in the comments, the vocabulary, and bad input."""

import copy
import doctest
from collections import Counter
from math import log, nan

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.stats import chisquare

import fedpob
from fedpob import fedone

WORDS = ["say", "yes"]


def close(actual, wanted):
    assert_allclose(actual, np.array(wanted, dtype=float), rtol=0, atol=1e-12, strict=True)


def test_the_example_in_the_header_runs():
    example = doctest.DocTestParser().get_doctest(fedone.__doc__, {}, "fedone", None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0 and failed == 0


def test_softmax_law_worked_example():
    noise = [[[1, 0], [0, 1]], [[0, 1], [0, 1]], [[1, 0], [1, 0]]]
    agent = fedone.Agent(WORDS, lambda t, shape: noise, length=2, samples=3, eta=2)
    prompts = agent.select(1)
    assert prompts == ["say yes", "yes yes", "say say"] and agent.wants_sync() is False

    # The losses less their mean are (-0.5, 0.1, 0.4). Token 1 was "say" in prompts 1 and 3, and
    # token 2 in prompt 3, so ĝ for "say" is -0.1/(3 - 1) and 0.4/(3 - 1).
    agent.observe(1, prompts, [0, 0.6, 0.9])
    close(agent.alpha, [[0.1, -0.1], [-0.4, 0.4]])
    assert agent.wants_sync() is True


def test_relaxed_law_worked_example():
    # At τ = 1/2, the last matrix turns α = (1/2, 1/2) into p = (9, 1)/10. Then a lead of 2 < ln 9
    # is too small for "yes", and one of 3 is enough.
    noise = [[[0, 2]], [[0, 3]], [[log(3), 0]]]
    settings = {"length": 1, "samples": 2, "eta": 1, "law": "relaxed", "tau": 0.5}
    agent = fedone.Agent(WORDS, lambda t, shape: noise, **settings)
    close(np.exp(agent.draw(1)[1]), [[0.9, 0.1]])
    assert agent.select(1) == ["say", "yes"]

    # ĝ = (0.25, -0.25)/(τα) = (1, -1). That takes a weight below 0, and the next round floors it.
    agent.observe(1, ["say", "yes"], [1, 0.5])
    close(agent.alpha, [[-0.5, 1.5]])
    assert agent.select(2) == ["yes", "yes"]
    agent.observe(2, ["yes", "yes"], [1, 1])
    assert agent.alpha.tolist() == [[1e-15, 1.5]]


def test_each_position_is_relaxed_on_its_own():
    logits = fedone.relax(np.array([[1.0, 3], [4, 4]]), np.zeros((2, 2)), 1)
    close(np.exp(logits), [[0.25, 0.75], [0.5, 0.5]])


def team(N=3, **settings):
    agents = [fedone.Agent(WORDS, fedone.gumbel(7, a), length=4, **settings) for a in range(N)]
    return agents, fedone.Server(4, 2)


def losses(t, a, prompts):
    return [prompt.count("say") / 4 for prompt in prompts]


@pytest.mark.parametrize("active", [[1], [0, 2]])
def test_everyone_adopts_the_one_active_client_or_the_mean_of_k(active):
    agents, server = team()
    alone, _ = team()
    fedpob.play_round(1, alone, None, losses)
    assert len({agent.alpha.tobytes() for agent in alone}) == 3
    result = fedpob.play_round(1, agents, server, losses, active)
    assert list(result.queries) == active and result.exchanges == 1
    for agent in agents:
        close(agent.alpha, np.mean([alone[a].alpha for a in active], axis=0))
        assert agent.wants_sync() is False


@pytest.mark.parametrize(
    "settings",
    [
        {"eta": 3},
        {"law": "relaxed", "eta": 0.1},
        {"optimizer": "adamw"},
        {"optimizer": "adamw", "law": "relaxed", "eta": 0.1},
    ],
)
def test_it_learns(settings):
    agents, server = team(**settings)
    rng = np.random.default_rng(0)
    for t in range(1, 41):
        fedpob.play_round(t, agents, server, losses, fedone.clients(3, 1, rng))
    assert agents[0].alpha.argmax(axis=1).tolist() == [1] * 4


def test_defaults():
    agent, relaxed = (fedone.Agent(WORDS, None, **s) for s in ({}, {"law": "relaxed"}))
    assert (agent.samples, agent.eta, relaxed.eta, relaxed.tau) == (5, 30, 0.005, 1)
    close(agent.alpha, np.zeros((20, 2)))
    assert fedone.Server(1, 1).shape == (1, 1)


def test_select_is_repeatable_and_messages_are_copies():
    (agent, other, _), _ = team()
    assert agent.select(1) == agent.select(1) == team()[0][0].select(1)
    assert agent.select(1) not in (agent.select(2), other.select(1))
    message = agent.upload()
    other.download(1, message)
    message.alpha[:] = 1
    assert not agent.alpha.any() and not other.alpha.any()


def test_clients_are_drawn_uniformly_without_replacement():
    rng = np.random.default_rng(0)
    counts = Counter(tuple(fedone.clients(3, 2, rng)) for _ in range(600))
    assert sorted(counts) == [(0, 1), (0, 2), (1, 2)]
    assert chisquare(list(counts.values())).pvalue > 0.001
    assert fedone.clients(1, 1, rng) == [0]


# ---- AdamW -------------------------------------------------------------------------------------


def test_adamw_worked_example():
    noise = [[[1, 0]], [[0, 1]]]
    settings = {"length": 1, "samples": 2, "eta": 0.5, "optimizer": "adamw", "weight_decay": 0.2}
    agent = fedone.Agent(WORDS, lambda t, shape: noise, **settings)
    agent.download(1, fedone.Message(np.ones((1, 2))))

    # ĝ = (0.5, -0.5). α decays by 0.5 · 0.2, and a first step is η long whatever the size of ĝ.
    agent.observe(1, ["say", "yes"], [1, 0])
    step = 0.5 * 0.5 / (0.5 + 1e-8)
    close(agent.alpha, [[0.9 - step, 0.9 + step]])


def test_adamw_defaults():
    agent = fedone.Agent(WORDS, None, optimizer="adamw")
    assert (agent.eta, agent.weight_decay) == (1, 0.01)
    assert fedone.Agent(WORDS, None, optimizer="adamw", law="relaxed").eta == 0.005


def adamw_rounds(law, decay):
    """Each round's client, the α it started from, an oracle's ĝ, and the α that it reached.

    Above τ = 1 no two programs agree: at a floored weight, AdamW magnifies the rounding in ĝ.
    """
    agents, server = team(optimizer="adamw", law=law, eta=0.2, tau=0.5, weight_decay=decay)
    rng = np.random.default_rng(0)
    for t in range(1, 31):
        before = agents[0].alpha
        (a,) = fedone.clients(3, 1, rng)
        played = fedpob.play_round(t, agents, server, lambda *_: rng.random(5), [a])
        g = oracles.fedone_gradient(played.queries[a], played.feedback[a], WORDS)
        if law == "relaxed":
            before = before.clip(min=1e-15)
            g = g / (0.5 * before)
        yield a, before, g, agents[0].alpha


@pytest.mark.parametrize("decay", [0, 0.1])
@pytest.mark.parametrize("law", ["softmax", "relaxed"])
def test_adamw_steps_by_the_clients_own_history(law, decay):
    history = {0: [], 1: [], 2: []}
    for a, before, g, after in adamw_rounds(law, decay):
        history[a].append(g)
        assert_allclose(after, oracles.adamw(before, history[a], 0.2, decay), rtol=0, atol=1e-7)


@pytest.mark.models
@pytest.mark.parametrize("law", ["softmax", "relaxed"])
def test_adamw_is_pytorchs_with_its_defaults(law):
    import torch

    alphas = [torch.zeros(4, 2, dtype=torch.float64) for _ in range(3)]
    optimizers = [torch.optim.AdamW([alpha], lr=0.2) for alpha in alphas]
    default_decay = fedone.Agent(WORDS, None).weight_decay
    for a, before, g, after in adamw_rounds(law, default_decay):
        alphas[a].copy_(torch.tensor(before))
        alphas[a].grad = torch.tensor(g)
        optimizers[a].step()
        assert_allclose(after, alphas[a].numpy(), rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("settings", "culprit"),
    [
        ({"eta": 1e100, "weight_decay": 1e100}, "alpha (is eta too high?)"),
        ({"law": "relaxed", "tau": 1e-110}, "the gradient"),
    ],
)
def test_a_step_of_adamw_that_fails_keeps_the_moments(settings, culprit):
    noise = [[[1, 0]], [[0, 1]], [[0, 0]]]
    settings = {"length": 1, "samples": 2, "optimizer": "adamw"} | settings
    agent = fedone.Agent(WORDS, lambda t, shape: noise[: shape[0]], **settings)
    agent.download(1, fedone.Message(np.ones((1, 2))))
    before = copy.deepcopy(vars(agent))
    with pytest.raises(ValueError) as error:
        agent.observe(1, ["say", "yes"], [1, 0])
    assert str(error.value) == f"{culprit} {FINITE}"
    assert_equal(vars(agent), before)


# ---- The vocabulary ----------------------------------------------------------------------------


def test_vocabulary_worked_example():
    # There are M = 12 pairs. "New York" is bound, as 12·3/(3·3) > e, but "the New" is not, as
    # 12·2/(6·3) < e, and nor is "the cat.". Ties in the count keep their order of appearance.
    pool = ["the New York", "the\tNew  York", "New York the cat.", "the cat. the cat. the dog", " "]
    assert fedone.vocabulary(pool, rare=1) == ["the", "New York", "cat"]
    assert fedone.vocabulary(pool, 1, rare=1) == ["the"]


def test_a_pair_is_bound_from_a_pmi_of_1():
    def pool(M):  # M·c(ab)/(c(a)c(b)) = M/4
        return ["a b"] * 4 + [f"x{i} y{i}" for i in range(M - 4)]

    assert fedone.vocabulary(pool(10), rare=1) == ["a", "b"]
    assert fedone.vocabulary(pool(11), rare=1) == ["a b"]


def test_rare_pairs_and_segments_are_dropped_and_so_are_long_ones():
    filler = [f"x{i} y{i}" for i in range(60)]
    assert fedone.vocabulary(["six"] * 6 + ["five"] * 5) == ["six"]
    assert fedone.vocabulary(["a b"] * 2 + ["a"] + filler, rare=2) == ["a"]
    assert fedone.vocabulary(["a b c", "d e"] * 2 + filler, rare=1) == ["d e"]


def test_tokens_rank_by_their_count_anywhere_and_lose_trailing_punctuation():
    filler = [f"x{i} y{i}" for i in range(60)]
    pool = ["lone"] * 3 + ["a"] * 2 + ["a b c"] * 2 + ["p q"] * 5 + filler
    assert fedone.vocabulary(pool, rare=1) == ["p q", "a", "lone"]
    assert fedone.vocabulary(["(X)!", "(X", "?", "go :", "s t", "u v"], rare=0)[:2] == ["(X", "go"]
    assert len(fedone.vocabulary([f"w{i}" for i in range(300)], rare=0)) == 200


# ---- Bad input ---------------------------------------------------------------------------------

WHOLE = "must be a whole number of at least"
TEXTS = "must be a list of texts, not"
FINITE = "must be finite and at most 1e100 in size"
RNG = np.random.default_rng(0)
ALPHA = "alpha must be an array of shape (4, 2), but has shape (2,)"
BAD = [
    (lambda a, s: fedone.gumbel(0, -1), f"the key {WHOLE} 0, not -1"),
    (lambda a, s: fedone.clients(0, 1, RNG), f"N {WHOLE} 1, not 0"),
    (lambda a, s: fedone.clients(2, 3, RNG), "K must be a whole number from 1 to 2, not 3"),
    (lambda a, s: fedone.Agent("say", None), f"the vocabulary {TEXTS} 'say'"),
    (lambda a, s: fedone.Agent([], None), f"the vocabulary {TEXTS} []"),
    (lambda a, s: fedone.Agent(None, None), f"the vocabulary {TEXTS} None"),
    (lambda a, s: fedone.Agent(["a", 1], None), f"the vocabulary {TEXTS} ['a', 1]"),
    (lambda a, s: fedone.Agent(WORDS, None, length=0), f"length {WHOLE} 1, not 0"),
    (lambda a, s: fedone.Agent(WORDS, None, samples=1), f"samples {WHOLE} 2, not 1"),
    (lambda a, s: fedone.Agent(WORDS, None, eta=0), "eta must be positive, not 0"),
    (lambda a, s: fedone.Agent(WORDS, None, tau=0), "tau must be positive, not 0"),
    (lambda a, s: fedone.Agent(WORDS, None, law=""), "law must be one of softmax, relaxed, not ''"),
    (
        lambda a, s: fedone.Agent(WORDS, None, optimizer="adam"),
        "optimizer must be one of sgd, adamw, not 'adam'",
    ),
    (
        lambda a, s: fedone.Agent(WORDS, None, weight_decay=-1),
        "weight_decay must be zero or positive, not -1",
    ),
    (lambda a, s: fedone.Server(0, 1), f"length {WHOLE} 1, not 0"),
    (lambda a, s: fedone.Server(1, 0), f"size {WHOLE} 1, not 0"),
    (lambda a, s: fedone.vocabulary("a b"), f"the prompts {TEXTS} 'a b'"),
    (lambda a, s: fedone.vocabulary(["a"], 0), f"size {WHOLE} 1, not 0"),
    (lambda a, s: fedone.vocabulary(["a"], rare=-1), f"rare {WHOLE} 0, not -1"),
    (
        lambda a, s: fedone.vocabulary(["a"]),
        "no segment of one or two words occurs over 5 times in the pool",
    ),
    (
        lambda a, s: fedone.Agent(WORDS, lambda *_: 0).select(1),
        "the noise must be an array of shape (5, 20, 2), but has shape ()",
    ),
    (lambda a, s: a.select(0), f"t {WHOLE} 1, not 0"),
    (lambda a, s: a.observe(1, "say", [0] * 5), f"the prompts {TEXTS} 'say'"),
    (
        lambda a, s: a.observe(1, a.select(2), [0] * 5),
        "the prompts must be those that select(1) returns, in order",
    ),
    (
        lambda a, s: a.observe(1, a.select(1), [0]),
        "the losses must be an array of shape (5,), but has shape (1,)",
    ),
    (lambda a, s: a.observe(1, a.select(1), [0] * 4 + [nan]), f"the losses {FINITE}"),
    (
        lambda a, s: a.observe(1, a.select(1), [0] * 4 + [1e100]),
        f"alpha (is eta too high?) {FINITE}",
    ),
    (lambda a, s: a.download(0, a.upload()), f"t {WHOLE} 1, not 0"),
    (lambda a, s: a.download(1, fedone.Message(np.ones(2))), ALPHA),
    (lambda a, s: s.aggregate([a.upload(), fedone.Message(np.ones(2))]), ALPHA),
    (lambda a, s: s.aggregate([]), "the server needs at least one upload"),
]


@pytest.mark.parametrize(("call", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_input_is_named_and_changes_nothing(call, message):
    (agent,), server = team(1)
    before = copy.deepcopy(vars(agent))
    with pytest.raises(ValueError) as error:
        call(agent, server)
    assert str(error.value) == message
    assert_equal(vars(agent), before)
