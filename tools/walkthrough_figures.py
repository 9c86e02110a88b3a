"""The two pictures of docs/walkthrough.md. The notebook runs them: see notebook.py."""

import numpy as np
from matplotlib.figure import Figure

from fedpob import Array


def ellipses(beliefs: dict[str, list[tuple[Array, Array]]], truth: Array) -> Figure:
    """Each agent's confidence ellipse, before and after the two syncs."""
    angle = np.linspace(0, 2 * np.pi, 200)
    circle = np.array([np.cos(angle), np.sin(angle)])
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    panels = figure.subplots(1, 4, sharex=True, sharey=True)
    titles = ["round 2", "round 2, synced", "round 5", "round 5, synced"]
    for axes, title in zip(panels, titles, strict=True):
        for a, (theta, V) in enumerate(beliefs[title]):
            x, y = theta[:, None] + 0.3 * np.linalg.solve(np.linalg.cholesky(V).T, circle)
            axes.plot(x, y, ["-", "--"][a], label=f"agent {a}")
            axes.plot(*theta, f"C{a}.")
        axes.plot(*truth, "k*", markersize=10, label="θ*")
        axes.set(title=title, aspect="equal", xlabel="θ₁")
    panels[0].set_ylabel("θ₂")
    panels[3].legend(loc="lower left", frameon=False)
    return figure


def admm(
    history: list[tuple[list[Array], list[Array], Array]], fits: Array, pooled: Array
) -> Figure:
    """The local models, the duals and the global model, round by round."""
    local, dual, shared = (np.array(path) for path in zip(*history, strict=True))
    rounds = np.arange(1, len(history) + 1)
    fedavg = fits.mean(axis=0)
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    models, duals, gap = figure.subplots(1, 3)
    for a in (0, 1):
        models.plot(*local[:, a].T, f"C{a}.-", label=f"agent {a}, local")
        models.plot(*fits[a], f"C{a}s", fillstyle="none", label=f"agent {a}, alone")
        duals.plot(rounds, dual[:, a, 0], f"C{a}-", label=f"agent {a}, axis 1")
        duals.plot(rounds, dual[:, a, 1], f"C{a}--", label=f"agent {a}, axis 2")
    models.plot(*shared.T, "C2.-", label="global")
    models.plot(*fedavg, "C3X", markersize=9, label="FedAvg")
    models.plot(*pooled, "k*", markersize=11, label="pooled fit")
    gap.semilogy(rounds, np.linalg.norm(shared - pooled, axis=1), "C2", label="FedPOB-Pref")
    gap.axhline(np.linalg.norm(fedavg - pooled), color="C3", label="FedAvg")
    models.set(title="Models", xlabel="θ₁", ylabel="θ₂")
    duals.set(title="Duals", xlabel="round")
    gap.set(title="Distance to the pooled fit", xlabel="round")
    for axes in figure.axes:
        axes.legend(fontsize=8)
    return figure
