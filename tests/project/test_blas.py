"""Spinning thread pools slow the checker and the race severalfold, so both keep to one thread."""

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import fedpob
from fedpob import conformance, race


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2):
        assert blas_threads() == {2}
        yield
        assert blas_threads() == {2}, "the user's own setting must come back"


def test_a_check_runs_on_one_thread():
    seen = set()

    class Server(fedpob.Server):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            seen.update(blas_threads())

    conformance.check({"fedpob-server": Server})
    assert seen == {1}


def test_a_step_of_the_race_runs_on_one_thread():
    seen = set()

    class Agent(race.Agent):
        def allowance(self):
            seen.update(blas_threads())
            return super().allowance()

    Agent(np.eye(3), examples=5, calls=10).select(1)
    assert seen == {1}
