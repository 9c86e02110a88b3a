"""The pictures of docs/lecture.md. `draw_NAME` draws figures/lecture-NAME.png.

Each parameter is named after the lecture's variable that it takes. notebook.py makes the calls.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from scipy.special import expit, softmax

import fedpob
from fedpob import Array

Belief = tuple[Array, Array]  # θ and V

BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#d99000", "#009e73", "#d55e00", "#777777"
AGENT_COLOURS = [BLUE, ORANGE]


def panels(columns: int, rows: int = 1, height: float = 3.2, **shared: bool) -> list[Axes]:
    plt.rcParams.update({"font.size": 11, "axes.titlesize": 11, "legend.frameon": False})
    figure = plt.figure(figsize=(min(10, 3 + 3.5 * columns), height), dpi=90, layout="constrained")
    figure.subplots(rows, columns, **shared)  # type: ignore[call-overload]
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure.axes


def label(axes: Axes, text: str, x: float, y: float, colour: str, dy: float = 0) -> None:
    """Write just to the right of a point."""
    axes.annotate(text, (x, y), (8, dy), textcoords="offset points", color=colour, va="center")


def rising_line(axes: Axes, values: Array, text: str, colour: str, dy: float = 0) -> None:
    """A value for each round, named at its end."""
    axes.plot(np.arange(1, len(values) + 1), values, color=colour)
    label(axes, text, len(values), values[-1], colour, dy)


def picks_by_run(axes: Axes, picks: Array) -> None:
    colours = [ORANGE, "#d9d9d9", BLUE]
    runs, rounds = picks.shape
    axes.pcolormesh(np.arange(1, rounds + 1), np.arange(runs), picks, cmap=ListedColormap(colours))
    axes.hlines(np.arange(runs) + 0.5, 0.5, rounds + 0.5, color="white", linewidth=1)
    axes.set(xlabel="round", ylabel="20 runs, one in each row", yticks=[])
    names = ["worst prompt", "middle", "best"]
    keys = [Patch(color=colour, label=name) for colour, name in zip(colours, names, strict=True)]
    axes.legend(handles=keys, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))


def regret_curves(axes: Axes, curves: dict[str, Array]) -> None:
    for (rule, curve), colour in zip(curves.items(), [GREY, RED, GREEN], strict=False):
        rising_line(axes, curve, rule, colour)
    axes.set(xlabel="round", ylabel="cumulative regret")


def ellipse(axes: Axes, belief: Belief, nu: float, colour: str) -> None:
    theta, V = belief
    angle = np.linspace(0, 2 * np.pi, 200)
    circle = np.array([np.cos(angle), np.sin(angle)])
    x, y = theta[:, None] + nu * np.linalg.solve(np.linalg.cholesky(V).T, circle)
    axes.fill(x, y, facecolor=(colour, 0.15), edgecolor=colour)
    axes.plot(*theta, "o", color=colour, markersize=4)
    axes.set(aspect="equal", xlabel="θ₁")


def star(axes: Axes, point: Array, text: str) -> None:
    axes.plot(*point, "k*", markersize=11)
    label(axes, text, point[0], point[1], "black")


# ---- One agent ---------------------------------------------------------------------------------


def draw_greedy(greedy: Array) -> None:
    picks_by_run(panels(1)[0], greedy)


def draw_regret(curves: dict[str, Array]) -> None:
    regret_curves(panels(1)[0], curves)


def draw_optimism(optimist: Array, curves: dict[str, Array]) -> None:
    left, right = panels(2)
    picks_by_run(left, optimist)
    regret_curves(right, curves)


def draw_linucb(beliefs: dict[int, Belief], pool: Array, plays: list[int], truth: Array) -> None:
    grid = panels(3, rows=2, height=5.6)
    for t, top, bottom in zip([1, 3, 30], grid[:3], grid[3:], strict=True):
        theta, V = beliefs[t]
        rows = np.arange(len(pool))
        bonus = fedpob.inverse_norm(pool, V)
        played = sorted(set(plays[:t]))
        top.errorbar(rows, pool @ theta, bonus, fmt="o", color=BLUE, ms=4, label="mean ± bonus")
        top.plot(rows, pool @ truth, "k*", label="true score")
        top.plot(played, [-1.2] * len(played), "^", color=ORANGE, label="played")
        top.set(title=f"after round {t}", xlabel="prompt", xticks=rows[::2], ylim=(-1.3, 1.3))
        ellipse(bottom, beliefs[t], 1, BLUE)
        star(bottom, truth, "θ*")
        bottom.set(xlim=(-0.9, 1.4), ylim=(-1.1, 1.3))
    grid[0].set_ylabel("score")
    grid[3].set_ylabel("θ₂")
    grid[2].legend(loc="lower right", bbox_to_anchor=(1, 0.07), fontsize=10)


# ---- FedPOB ------------------------------------------------------------------------------------


def draw_sharing(before: list[Belief], after: list[Belief], truth: Array) -> None:
    left, right = panels(2, height=3.6, sharex=True, sharey=True)
    for a, colour in enumerate(AGENT_COLOURS):
        ellipse(left, before[a], 0.3, colour)
        x, y = before[a][0]
        left.text(x, y + [-0.1, 0.06][a], f"agent {a}", color=colour, ha="center")
    ellipse(right, after[0], 0.3, GREEN)
    x, y = after[0][0]
    right.text(x, y + 0.06, "both", color=GREEN, ha="center")
    for axes, title in [(left, "before the sync"), (right, "after the sync")]:
        star(axes, truth, "θ*")
        axes.set(title=title, ylabel="θ₂", xlim=(-0.5, 0.8))


def draw_syncs(runs: dict[float, tuple[list[int], Array]]) -> None:
    left, right = panels(2)
    colours = [BLUE, GREEN, ORANGE, GREY]
    for row, (D, (syncs, regret)) in enumerate(runs.items()):
        left.plot(syncs, [row] * len(syncs), "|", color=colours[row], markersize=16, mew=2)
        rising_line(right, regret, f"D = {D}", colours[row], dy=[4, -6, 3, 0][row])
    left.set_yticks(range(len(runs)), [f"D = {D}" for D in runs])
    left.set(xlabel="rounds that end in a sync", ylim=(-0.5, 3.5), xlim=right.get_xlim())
    right.set(xlabel="round", ylabel="cumulative regret")


def draw_stuck(bounds: dict[tuple[int, float], list[Array]]) -> None:
    grid = panels(3)
    for axes, ((N, nu), rows) in zip(grid, bounds.items(), strict=True):
        worse, better = np.transpose(rows)
        rounds = np.arange(1, len(rows) + 1)
        axes.plot(rounds, better, color=BLUE, label="the better prompt")
        axes.plot(rounds, worse, color=ORANGE, label="the worse prompt")
        company = "alone" if N == 1 else "with the partner"
        axes.set(title=f"{company}, ν = {nu}", xlabel="round", ylim=(0, 1.7))
    grid[0].set_ylabel("upper bound")
    grid[1].legend()


# ---- FedPOB-Pref -------------------------------------------------------------------------------


def draw_duels(X: Array, omega: Array, taste: Array) -> None:
    (axes,) = panels(1)
    gaps = X @ taste
    groups = np.array_split(np.argsort(gaps), 10)
    z = np.linspace(-4, 4, 200)
    axes.plot(z, expit(z), color=GREY, label="σ(gap)")
    shares = [omega[group].mean() for group in groups]
    centres = [gaps[group].mean() for group in groups]
    axes.plot(centres, shares, "o", color=BLUE, label="100 duels of similar gap")
    axes.set(xlabel="gap in hidden score, ⟨θ*, x⟩", ylabel="share won by the first prompt")
    axes.legend()


def draw_averaging(Xs: list[Array], omegas: list[Array], fits: Array, pooled: Array) -> None:
    grid = panels(2, height=3.5, sharey=True)
    for axis, axes in enumerate(grid):
        values = pooled[axis] + np.linspace(-2.2, 2.2, 441)
        thetas = np.outer(values, np.eye(2)[axis])
        total = np.zeros(len(values))
        for a, colour in enumerate(AGENT_COLOURS):
            losses = np.array([fedpob.loss(theta, Xs[a], omegas[a]) for theta in thetas])
            total += losses
            axes.plot(values, losses - losses.min(), color=colour, label=f"agent {a}")
            axes.plot(fits[a, axis], 0, "o", color=colour)
        axes.plot(values, total - total.min(), "k", label="their sum")
        axes.plot(pooled[axis], 0, "k*", markersize=12, label="pooled fit")
        axes.plot(fits[:, axis].mean(), 0, "X", color=RED, markersize=9, label="mean of the fits")
        axes.set(xlabel=["θ₁", "θ₂"][axis], ylim=(-0.15, 2))
    grid[0].set_ylabel("loss above its minimum")
    plt.figlegend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)


def draw_admm(history: list[list[tuple[Array, ...]]], fits: Array, pooled: Array) -> None:
    models, duals, gap = panels(3, height=3.5)
    local, dual, shared = np.transpose(history, (2, 1, 0, 3))  # each by agent, round and axis
    fedavg = fits.mean(axis=0)
    for a, colour in enumerate(AGENT_COLOURS):
        models.plot(*local[a].T, ".-", color=colour)
        label(models, f"agent {a}", local[a, 0, 0], local[a, 0, 1], colour, dy=10 * a)
        rising_line(duals, dual[a, :, 0], f"agent {a}", colour)
    models.plot(*fedavg, "X", color=RED, markersize=9)
    models.text(fedavg[0] - 0.1, fedavg[1], "FedAvg", color=RED, ha="right", va="center")
    models.plot(*pooled, "k*", markersize=11)
    label(models, "pooled fit", pooled[0], pooled[1], "black", dy=-10)
    models.margins(0.15)
    models.set(title="local models, round by round", xlabel="θ₁", ylabel="θ₂")
    duals.axhline(0, color=GREY, linewidth=0.5)
    duals.set(title="duals, along the first axis", xlabel="round")
    rising_line(gap, np.linalg.norm(shared[0] - pooled, axis=1), "ADMM", GREEN)
    rising_line(gap, np.full(len(history), np.linalg.norm(fedavg - pooled)), "FedAvg", RED)
    gap.set(title="distance to the pooled fit", xlabel="round", yscale="log")


def draw_rivals(pairs: Array, pool: Array, taste: Array) -> None:
    (axes,) = panels(1)
    rounds = np.arange(1, len(pairs) + 1)
    best = int(np.argmax(pool @ taste))
    axes.axhline(best, color="black", linewidth=0.8)
    label(axes, "best", len(pairs) + 2, best, "black")
    axes.vlines(rounds, pairs[:, 0], pairs[:, 1], color="#d9d9d9")
    axes.plot(rounds, pairs[:, 1], "o", color=ORANGE, markersize=4, label="rival")
    axes.plot(rounds, pairs[:, 0], "o", color=BLUE, markersize=4, label="leader")
    axes.set(xlabel="round", ylabel="agent 0's prompts", xlim=(0, len(pairs) + 2))
    axes.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))


# ---- FedOne ------------------------------------------------------------------------------------


def draw_estimator(plain: list[Array], centred: list[Array], alpha: Array, loss: Array) -> None:
    grid = panels(2, sharex=True, sharey=True)
    steps = 1e-6 * np.eye(len(loss))
    x, y, _ = (softmax(alpha + steps, axis=1) - softmax(alpha)) @ loss / 1e-6  # the gradient
    pointer = {"arrowstyle": "->", "color": RED, "shrinkB": 6}
    titles = ["without a baseline", "FedOne's estimate"]
    for axes, estimates, title in zip(grid, [plain, centred], titles, strict=True):
        points, counts = np.unique(np.round(estimates, 9)[:, :2], axis=0, return_counts=True)
        axes.scatter(points[:, 0], points[:, 1], counts / 2, color=BLUE, alpha=0.5, linewidth=0)
        axes.plot(x, y, "*", color=RED, markersize=11)
        axes.set(title=title, xlabel="estimate for the first logit")
    grid[0].set_ylabel("for the second logit")
    grid[1].annotate("true gradient", (x, y), (0.2, 0.1), color=RED, arrowprops=pointer)
    grid[1].text(-0.25, 0.35, "A larger dot is a more frequent estimate.", color=BLUE)


def draw_clients(progress: dict[int, list[float]]) -> None:
    by_round, by_query = panels(2, sharey=True)
    for (K, chances), colour in zip(progress.items(), [GREEN, GREY], strict=False):
        rounds = np.arange(1, len(chances) + 1)
        by_round.plot(rounds, chances, color=colour, label=f"K = {K}")
        by_query.plot(5 * K * rounds, chances, color=colour)
    by_round.set(xlabel="rounds", ylabel="chance of the right word", ylim=(0, 1))
    by_query.set(xlabel="queries", xlim=(0, 600))
    by_round.legend(loc="lower right")
