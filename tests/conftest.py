"""Shared fixtures. Tests that need something optional skip without it, except in CI."""

import importlib.util
import os
from pathlib import Path

# The matrices are small, and BLAS threads only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import pytest
from hypothesis import settings

DEPTH = int(os.environ.get("FEDPOB_TEST_DEPTH", "1"))
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25 * DEPTH
)
settings.load_profile("seeded")

EXTRAS = {"models": "sentence_transformers", "flower": "flwr", "browser": "playwright"}


@pytest.fixture(scope="session")
def require():
    def require(present, reason):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return require


@pytest.fixture(scope="session")
def public_data(require):
    """The folder of public data sets described in docs/data.md."""
    folder = os.environ.get("FEDPOB_DATA")
    require(folder and Path(folder).is_dir(), "set FEDPOB_DATA to the folder of public data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def embedded_data(public_data, require):
    """The same folder, for tests that must not spend half an hour on embedding its tables."""
    found = any(public_data.glob("multi-prompt/**/*.npy"))
    require(found, "the tables in FEDPOB_DATA have no embeddings beside them; see docs/data.md")
    return public_data


def pytest_runtest_setup(item):
    for extra, module in EXTRAS.items():
        if item.get_closest_marker(extra) and not importlib.util.find_spec(module):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f'pip install ".[{extra}]"')


@pytest.fixture
def isolated_client(monkeypatch, tmp_path):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "OPENROUTER_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("fedpob._client.embeddings.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr("fedpob._client.http.BACKOFF", 0.001)
