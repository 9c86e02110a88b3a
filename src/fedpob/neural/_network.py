"""The small ReLU network of the neural baselines, and its optimiser."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]  # float32 in the agents, for speed; the network takes either precision
Gradient = Callable[[Floats], Floats]


class Network:
    """A ReLU network with one output f. Its weights w are one flat vector, kept by the caller."""

    def __init__(self, *widths: int) -> None:
        self.shapes = [(n + 1, m) for n, m in pairwise((*widths, 1))]  # the last row is the bias
        self.ends = np.cumsum([0] + [n * m for n, m in self.shapes]).tolist()

    def initial(self, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.standard_normal(self.ends[-1], dtype=np.float32))

    def layers(self, w: Floats) -> list[Floats]:
        """Each layer's matrix, as a view of w."""
        spans = zip(pairwise(self.ends), self.shapes, strict=True)
        return [w[start:end].reshape(shape) for (start, end), shape in spans]

    def __call__(self, w: Floats, X: Floats) -> Floats:
        f, _ = self.forward(self.layers(w), X)
        return f

    def forward(self, layers: list[Floats], X: Floats) -> tuple[Floats, list[Floats]]:
        """f for each row of X, and each layer's input h."""
        *hidden, output = layers
        h = [X]
        for W in hidden:
            h.append(np.maximum(h[-1] @ W[:-1] + W[-1], 0))
        f = h[-1] @ output[:-1, 0] + output[-1]
        return f, h

    def backward(self, w: Floats, X: Floats, slope: Gradient) -> list[tuple[Floats, Floats]]:
        """Each layer's input h and output gradient δ, row by row, given slope(f) = ∂loss/∂f."""
        layers = self.layers(w)
        f, h = self.forward(layers, X)
        deltas = [slope(f)[:, None]]
        for i in reversed(range(1, len(layers))):
            through_weights = np.dot(deltas[0], layers[i][:-1].T)
            deltas.insert(0, through_weights * (h[i] > 0))
        return list(zip(h, deltas, strict=True))

    def gradient(self, w: Floats, X: Floats, slope: Gradient = np.ones_like) -> Floats:
        """∂loss/∂w; by default the loss is f, summed over the rows."""
        g = np.empty_like(w)
        for G, (h, delta) in zip(self.layers(g), self.backward(w, X, slope), strict=True):
            np.matmul(h.T, delta, out=G[:-1])
            delta.sum(axis=0, out=G[-1])
        return g

    def spread(self, w: Floats, X: Floats, U: Floats, origin: int | None = None) -> Floats:
        """Σ_k (g_k - g_k of row `origin`)² / U_k for each row, without storing any g = ∇f."""
        total = np.zeros(len(X))
        parts = self.backward(w.astype(float), X, np.ones_like)  # float64: the terms cancel
        for weights, (inputs, delta) in zip(self.layers(1 / U), parts, strict=True):
            h = np.column_stack([inputs, np.ones(len(X))])  # this layer's g is h δᵀ
            squares = (h**2 @ weights * delta**2).sum(axis=1)
            total += squares
            if origin is not None:  # (g - g₀)² = g² + g₀² - 2gg₀
                products = ((h * h[origin]) @ weights * (delta * delta[origin])).sum(axis=1)
                total += squares[origin] - 2 * products
        return np.maximum(total, 0)


@np.errstate(over="ignore", invalid="ignore")  # reported below, in one line
def adam(gradient: Gradient, w0: Floats, steps: int, rate: float) -> Floats:
    """`fedpob.descend` with Adam. Fits are nearly all of a run's time, so this works in place."""
    w = w0.copy()
    m = np.zeros_like(w0)  # decayed sums of g and of g²
    v = np.zeros_like(w0)
    for k in range(1, steps + 1):
        m_weight = (1 - 0.9**k) / 0.1  # what the weights in each sum add up to
        v_weight = (1 - 0.999**k) / 0.001
        g = gradient(w)
        m *= 0.9
        m += g
        v *= 0.999
        v += np.square(g, out=g)

        # step = rate · m̂ / (√v̂ + ε), in g's memory
        step = np.sqrt(v, out=g)
        step += 1e-8 * v_weight**0.5
        np.divide(m, step, out=step)
        step *= rate * v_weight**0.5 / m_weight
        w -= step
    if not np.isfinite(v).all() or not np.isfinite(w).all():
        raise ValueError("the network's fit overflowed: lower the rate, or scale the inputs down")
    return w
