"""Embeddings from an endpoint that limits its batches, and of texts longer than a model reads."""

import zlib

import numpy as np
import pytest
from mock_endpoint import MockEndpoint, error

from fedpob._client import local
from fedpob.llm import MPNET, Endpoint, embed
from fedpob.store import Store

pytestmark = pytest.mark.usefixtures("isolated_client")

WINDOW = 600  # characters
RULES = " ".join(f"Rule {i}: route ticket kind {i} to desk {i % 7}." for i in range(70))
ENDINGS = ["Reply in French.", "Think step by step.", "Give one word only.", "Be very polite."]


def vectors(texts):
    """An unrelated unit vector for each beginning that the model reads."""
    seeds = [zlib.crc32(text[:WINDOW].encode()) for text in texts]
    U = np.array([np.random.default_rng(seed).normal(size=64) for seed in seeds])
    return U / np.linalg.norm(U, axis=1, keepdims=True)


def closest(U):
    return (U @ U.T)[np.triu_indices(len(U), 1)].max()


@pytest.fixture
def mock():
    with MockEndpoint(embed=vectors) as mock:
        yield mock


@pytest.mark.parametrize(
    ("limit", "status", "sizes"),
    [(32, 413, [64, 32, 32, 6]), (32, 422, [64, 32, 32, 6]), (10, 400, [64, 32, 16, *[8] * 8, 6])],
)
def test_a_rejected_batch_is_halved(mock, limit, status, sizes):
    mock.fault = lambda n, body: error(status) if len(body["input"]) > limit else None
    texts = [f"prompt {i}" for i in range(70)]
    np.testing.assert_allclose(embed(texts, Endpoint("e", mock.url)), vectors(texts))
    assert [len(r.body["input"]) for r in mock.requests] == sizes


def test_a_text_that_is_rejected_alone_is_named(mock):
    mock.fault = lambda n, body: error(400, "bad") if "second" in body["input"] else None
    with pytest.raises(RuntimeError, match="error 400: bad.*'second'"):
        embed(["first", "second", "third"], Endpoint("e", mock.url))


@pytest.mark.parametrize(
    "too_long",
    [
        None,  # it reads the beginning, and says nothing
        error(400, "This model's maximum context length is 150 tokens"),
        error(413, "no"),
        error(500, "input is too large to process"),
    ],
)
@pytest.mark.parametrize("after", ["", RULES], ids=["end", "middle"])
def test_long_prompts_are_told_apart_at_an_endpoint(mock, too_long, after):
    mock.fault = lambda n, body: too_long if max(map(len, body["input"])) > WINDOW else None
    texts = [f"{RULES} {ending} {after}" for ending in ENDINGS]
    U = embed([*texts, "Short."], Endpoint("e", mock.url))
    assert closest(U) < 0.99
    np.testing.assert_allclose(U[-1], vectors(["Short."])[0])
    calls = len(mock.requests)
    assert (embed([*texts, "Short."], Endpoint("e", mock.url)) == U).all()
    assert len(mock.requests) == calls


def test_rounding_does_not_hide_that_an_endpoint_truncates(mock):
    rng = np.random.default_rng(0)
    mock.embed = lambda texts: vectors(texts) + rng.normal(0, 2e-4, (len(texts), 64))
    assert closest(embed([f"{RULES} {e}" for e in ENDINGS], Endpoint("e", mock.url))) < 0.99


def test_long_prompts_that_an_endpoint_tells_apart_keep_its_vectors(mock):
    texts = [f"{RULES[:500]} {ending}" for ending in ENDINGS]
    np.testing.assert_allclose(embed(texts, Endpoint("e", mock.url)), vectors(texts))
    assert len(mock.requests) == 1


@pytest.mark.models
def test_long_prompts_are_told_apart_by_mpnet():
    model = local.sentence_model(MPNET)
    texts = [f"{RULES[:1600]} {ending}" for ending in ENDINGS[:2]]
    assert closest(model.encode(texts)) > 1 - 1e-6  # it does not read their ends
    with Store() as store:
        U = embed([*texts, RULES[:500]], store=store)
    assert closest(U[:2]) < 0.999
    np.testing.assert_allclose(U[2], model.encode(RULES[:500]), atol=1e-5)
