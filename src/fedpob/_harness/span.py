"""Run a linear method in the span of its embeddings: the same decisions, in fewer dimensions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedpob import Array
from fedpob.methods import Method

_last: list[tuple[Array, Array]] = []  # the latest table: a digest, and its coordinates


def span_coordinates(U: Array) -> Array:
    """The rows of U in an orthonormal basis of their span: the same geometry, fewer columns."""
    if len(U) >= U.shape[1]:
        return U
    return np.asarray(np.linalg.qr(U.T, mode="r")).T


def arms_for(method: Method, settings: Mapping[str, Any], U: Array) -> Array:
    """The embeddings as the method gets them. Runs on one table share the result: don't change it.

    A method that does not state the size of its messages gets U itself, so that they are measured
    at the original dimension.
    """
    if method.floats is None or len(U) >= U.shape[1]:
        return U
    if not method.isometric(method.settings(settings)):
        return U
    digest = U @ np.cos(np.arange(U.shape[1]))  # the same table in another array has it too
    for known, coordinates in _last:
        if np.array_equal(known, digest):
            return coordinates
    coordinates = np.ascontiguousarray(span_coordinates(U))
    _last[:] = [(digest, coordinates)]
    return coordinates
