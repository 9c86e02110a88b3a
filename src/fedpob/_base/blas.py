"""Keep linear algebra on one thread.

NumPy and SciPy each bring a pool of threads that spin while they wait. On our small matrices the
pools only take the cores from each other, and from a candidate that is being checked.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (its pool must be loaded to be found)
from threadpoolctl import ThreadpoolController


@contextmanager
def one_thread() -> Iterator[None]:
    with _pools().limit(limits=1):
        yield


@cache
def _pools() -> Any:
    return ThreadpoolController()  # finding them takes as long as a short run
