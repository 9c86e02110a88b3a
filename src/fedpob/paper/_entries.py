"""Who takes part in the study, and who is compared with whom."""

from typing import Any, NamedTuple

from fedpob import neural

METHODS = (
    "random",
    "instinct",
    "fedpob",
    "apohf",
    "double-ts",
    "fldb-gd",
    "fldb-ogd",
    "fedavg",
    "fedpob-pref",
)
PROPOSED = ("fedpob", "fedpob-pref")  # by the paper; the others are its baselines
RANDOM_PICK = "random pick"  # under duels, random search has nothing to choose by
SCALES = (1.0, "apohf")
SIZES = (1, 3, 10)
THRESHOLDS = (0.0, 10.0, 100.0, 300.0, 1000.0)


class Contender(NamedTuple):
    """One competitor. It runs on every table with every seed, so any two can be paired."""

    method: str
    agents: int
    scale: float | str | None = None  # of the duels; None under score feedback
    ablation: tuple[str, Any] | None = None  # a setting and its value
    own: bool = False  # whether the method is the user's

    def __str__(self) -> str:
        label = f"{self.method} ×{self.agents}"
        if self.ablation is None:
            return label
        setting, value = self.ablation
        return f"{label} ({setting} {_short(value)})"

    @property
    def duels(self) -> bool:
        return self.scale is not None

    @property
    def feedback(self) -> str:
        if self.duels:
            return f"duels, scale {_short(self.scale)}"
        return "scores"

    @property
    def featured(self) -> bool:
        """Whether the study is about this method."""
        return self.own or self.method in PROPOSED


def _short(value: object) -> str:
    return str(value).removesuffix(".0")


def entries_of(
    method: str, scale: float | str | None, own: bool, fedavg_solver: str | None
) -> list[Contender]:
    """A method's entries under one kind of feedback. The solver is None if FedAvg is left out."""
    if own:
        return [Contender(method, agents, scale, own=True) for agents in SIZES]
    if method in neural.METHODS:
        return [Contender(method, 1, scale)]
    if method == "fedavg":
        return [Contender(method, 10, scale)]

    entries = [Contender(method, agents, scale) for agents in SIZES]
    if method == "fedpob":
        entries += [Contender(method, 10, scale, ("threshold", D)) for D in THRESHOLDS]
    if method == "fedpob-pref" and fedavg_solver is not None:  # the same solver on both sides
        entries.append(Contender(method, 10, scale, ("solver", fedavg_solver)))
    return entries


def compared(a: Contender, b: Contender) -> bool:
    """Whether the paper claims that a is better than b, or the user may hope so."""
    if not a.featured or a.scale != b.scale or a == b:
        return False
    if a.ablation == ("threshold", 0):
        return b.ablation is not None
    if a.ablation is not None:
        return b.method == "fedavg"
    if b.ablation is not None or (b.own and not a.own):
        return False
    if a.method == b.method:
        return a.agents > b.agents
    if b.method in (*neural.METHODS, RANDOM_PICK):  # they come in one size
        return a.agents in (1, 10, b.agents)
    return a.agents == b.agents
