"""The cases: the sizes, settings, pools and feedback that each part is tried on.

The plain cases come first, smallest first, so that a failure is easy to read. Each of the others
takes some input to where real use takes it. Most mistakes are invisible at the paper's settings.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.random import Generator

from fedpob import Array
from fedpob.conformance._lockstep import draws


class Case(NamedTuple):
    pools: tuple[int, ...]  # the number of prompts of each agent; for FedOne, of tokens
    d: int  # for FedOne, the prompt's length
    rounds: int
    settings: dict[str, Any]
    pool: Callable[[Generator, int, int], Array] = draws.mixed
    feedback: Callable[[Generator, int], Array] = draws.shares
    scale: float = 1.0  # of the embeddings, and so of a server's uploads
    twins: bool = False  # all agents have the same pool and feedback
    theta0: tuple[float, float] = (0.0, 1.0)  # mean and σ; a large θ₀ competes with the bonus
    active: tuple[int, ...] = (1, 2)  # FedOne's K, round after round
    jolts: tuple[float, ...] = (0.0,)  # how far unseen agents move the broadcast, likewise
    slack: float = 1.0  # times the tolerance, where the numbers are ill-conditioned
    roles: str = "solo agent server loop"  # the parts that get this case


def _scores(
    pools: tuple[int, ...], d: int, rounds: int, lam: float, nu: float, D: float, **more: Any
) -> Case:
    settings = {"lam": float(lam), "nu": float(nu), "D": float(D)}
    return Case(pools, d, rounds, settings, **more)


def _duels(
    pools: tuple[int, ...], d: int, rounds: int, lam: float, delta: float, kappa: float, **more: Any
) -> Case:
    settings = {"lam": float(lam), "delta": delta, "kappa_mu": kappa}
    more.setdefault("feedback", draws.coins)
    return Case(pools, d, rounds, settings, **more)


def _tokens(
    N: int, V: int, n: int, rounds: int, samples: int, eta: float, tau: float = 2.0, **more: Any
) -> Case:
    settings = {"samples": samples, "eta": float(eta), "tau": tau}
    return Case((V,) * N, n, rounds, settings, **more)


_CHOOSERS = "solo agent loop"
_SYNCERS = "agent server loop"
_SMALL_THETA = (0.0, 0.01)  # the paper's

# The columns are pools, d, rounds, λ, ν and D.
_FEDPOB = {
    "tie": _scores((2,), 2, 1, 1, 0.3, 0, roles="agent loop"),
    "single": _scores((3,), 2, 4, 2, 0.5, 0.7),
    "always": _scores((3, 4), 3, 3, 4, 1.5, -1),
    "pair": _scores((3, 4), 2, 6, 0.5, 0.7, 2.5),
    "often": _scores((8, 12, 5), 4, 12, 0.25, 2, 2),
    "paper": _scores((6, 6, 6), 8, 12, 1, 0.3, 10, pool=draws.unit),
    "long": _scores((12, 20), 6, 24, 3, 2.5, 4),
    "grades": _scores((5, 3, 4), 3, 12, 0.5, 1, 1.5, feedback=draws.grades),
    "zeros": _scores((4, 6), 3, 6, 2, 1, 0.5, feedback=draws.zeros),
    "signed": _scores((6, 9, 4), 3, 12, 1.5, 2, 2, feedback=draws.signed),
    "costs": _scores((9, 12), 3, 8, 0.5, 0.5, 2, pool=draws.cone, feedback=draws.costs),
    "points": _scores((9, 12), 3, 8, 2, 500, 1, feedback=draws.points),
    "greedy": _scores((9, 12), 3, 8, 0.5, 0, 1, feedback=draws.specks),
    "twins": _scores((4, 4, 4), 2, 8, 2, 0.5, 0, twins=True, feedback=draws.grades),
    "lonely": _scores((1, 2, 1), 1, 8, 0.5, 1, 1.5, feedback=draws.signed, roles=_SYNCERS),
    "repeated": _scores((7, 2, 4), 3, 10, 0.5, 1, 2, pool=draws.repeated),
    "axes": _scores((4, 3, 9), 4, 12, 1, 1, 3, pool=draws.axes, feedback=draws.grades),
    "close": _scores((12, 15), 3, 8, 0.5, 1, 2, pool=draws.close, roles=_CHOOSERS),
    "brink": _scores((1, 2, 3, 4), 1, 2, 1, 0.3, 1, pool=draws.brink, roles="agent loop"),
    "faint": _scores((6, 8), 3, 10, 2e-8, 1, 2, scale=1e-4),
    "stiff": _scores((6, 8), 4, 10, 0.001, 1, 12, slack=100),
    "many": _scores((3, 5) * 35, 2, 3, 2, 1, 0.5, roles="server loop"),
    "thousand": _scores((1100,), 4, 8, 0.5, 2, 2, pool=draws.rising, roles=_CHOOSERS),
    "quiet": _scores((8, 5), 3, 130, 2, 1, 1200, roles="agent loop"),
    "marathon": _scores((15,), 3, 260, 0.5, 2, 0.01, roles=_SYNCERS),
    "real": _scores((101, 130) * 5, 8, 50, 1, 0.3, 10, pool=draws.cone, slack=10, roles=_SYNCERS),
    "tall": _scores((5, 4), 120, 4, 1000, 1, 1.5, scale=30, slack=10),
    "wide": _scores((4,), 768, 2, 0.25, 0.3, 1, pool=draws.unit, slack=10, roles="solo agent"),
}

# The columns are pools, d, rounds, λ, δ and κ_μ.
_PREF = {
    "single": _duels((3,), 2, 3, 2, 0.1, 1),
    "pair": _duels((4, 5), 2, 4, 0.5, 0.2, 2),
    "paper": _duels((6, 6, 6), 8, 4, 1, 0.1, 3, pool=draws.unit, theta0=_SMALL_THETA),
    "sure": _duels((30, 20), 2, 6, 4, 0.9, 2, theta0=(0.0, 2.0)),
    "crowd": _duels((40, 12, 30, 25), 3, 6, 0.25, 0.5, 4),
    "kappa": _duels((40, 30), 2, 8, 0.5, 0.8, 0.25, theta0=(0.0, 2.0)),
    "wary": _duels((40, 30), 3, 6, 8, 1e-12, 300, theta0=(0.0, 2.0)),
    "streaks": _duels((5, 4), 2, 10, 0.5, 0.1, 2, feedback=draws.streaks, theta0=(0.0, 0.0)),
    "negative": _duels((9, 12), 3, 5, 2, 0.3, 2, pool=draws.cone, theta0=(-3.0, 0.5)),
    "twins": _duels((3, 3, 3), 3, 8, 2, 0.1, 3, twins=True),
    "lonely": _duels((1, 2, 3), 1, 8, 0.5, 0.1, 3),
    "repeated": _duels((7, 4), 3, 6, 0.5, 0.1, 2, pool=draws.repeated),
    "axes": _duels((4, 6), 4, 6, 1, 0.1, 2, pool=draws.axes, theta0=(0.0, 0.0)),
    "close": _duels((12, 15), 3, 4, 0.5, 0.1, 2, pool=draws.close, roles="agent"),
    "faint": _duels((6, 8), 3, 4, 0.5, 0.1, 2, scale=1e-3, theta0=_SMALL_THETA),
    "stiff": _duels((6, 8), 3, 5, 0.02, 0.1, 2, slack=10),
    "heavy": _duels((6, 8), 3, 6, 400, 0.1, 2, scale=20, theta0=(0.0, 0.05), slack=10),
    "logits": _duels((6, 8), 3, 9, 0.5, 0.1, 2, jolts=(0, 0, 0, 4, 8, 40, 2000, 0, 0), slack=100,
                     roles="agent"),
    "many": _duels((3, 5) * 20, 2, 3, 2, 0.1, 40, roles="server loop"),
    "thousand": _duels((1100,), 4, 4, 0.5, 0.1, 1, pool=draws.rising, roles="agent loop"),
    "marathon": _duels((30,), 3, 110, 2, 0.01, 1),
    "real": _duels((101, 130) * 5, 8, 50, 1, 0.1, 10, pool=draws.unit, theta0=_SMALL_THETA,
                   slack=10),
    "tall": _duels((5, 4), 40, 3, 0.5, 0.1, 2, theta0=_SMALL_THETA),
    "wide": _duels((4,), 768, 1, 0.25, 0.1, 1, pool=draws.unit, theta0=_SMALL_THETA, slack=10,
                   roles="agent"),
}  # fmt: skip

# The columns are clients, V, n, rounds, I and η.
_FEDONE = {
    "single": _tokens(1, 3, 2, 2, 2, 0.5),
    "crowd": _tokens(3, 5, 3, 6, 4, 3),
    "few": _tokens(5, 3, 3, 8, 3, 1, tau=0.5, active=(5, 1, 3, 1, 2)),
    "grades": _tokens(2, 4, 2, 12, 2, 2, tau=1.0, feedback=draws.grades),
    "zeros": _tokens(2, 3, 2, 3, 3, 2, feedback=draws.zeros),
    "signed": _tokens(2, 4, 3, 6, 5, 0.5, feedback=draws.signed),
    "points": _tokens(2, 4, 3, 4, 4, 0.001, feedback=draws.points, slack=10),
    "specks": _tokens(2, 4, 3, 4, 4, 300, feedback=draws.specks, scale=1e-5),
    "twins": _tokens(4, 2, 1, 6, 12, 2, twins=True, active=(3, 2, 4)),
    "lonely": _tokens(1, 1, 2, 2, 2, 1),
    "logits": _tokens(2, 4, 3, 6, 4, 30, jolts=(0, 1000, -3000, 0), scale=1000),
    "many": _tokens(40, 3, 2, 3, 2, 1, active=(1, 40, 17)),
    "marathon": _tokens(1, 4, 2, 130, 3, 0.5, active=(1,)),
    "patient": _tokens(10, 4, 2, 52, 3, 0.5, active=(1,)),
    "real": _tokens(2, 300, 24, 2, 5, 30, tau=1.0),
}

CASES = {"fedpob": _FEDPOB, "pref": _PREF, "fedone": _FEDONE}

# Every check runs every case as drawn from seed 0, so that no catch depends on the seed.
# Another seed adds a second draw of these.
PLAIN = ("tie", "single", "always", "pair", "often", "paper", "long", "sure", "crowd", "few")


def case_names(part: str) -> list[str]:
    algorithm, role = part.split("-")
    return [name for name, case in CASES[algorithm].items() if role in case.roles.split()]
