"""The line of the pseudocode that makes each value."""

Line = tuple[int, int]  # an algorithm and its line; algorithm 0 stands for FedOne's steps

MADE_BY: dict[str, dict[str, Line]] = {
    "fedpob": {
        "V": (1, 3),
        "theta": (1, 4),
        **dict.fromkeys(("ucb", "choice"), (1, 5)),
        **dict.fromkeys(("W_new", "b_new"), (1, 7)),
        **dict.fromkeys(("trigger_value", "sync", "synced"), (1, 8)),
        **dict.fromkeys(("V_last", "t_last"), (1, 12)),
        **dict.fromkeys(("W_sync", "b_sync"), (2, 4)),
    },
    "fedpob-pref": {
        "first": (3, 3),
        **dict.fromkeys(("ucb", "second"), (3, 4)),
        "theta_a": (3, 6),
        "grad_L": (3, 7),
        "W_new": (3, 8),
        "theta": (4, 2),
        "W_sync": (4, 3),
    },
    "fedone": {**dict.fromkeys(("choice", "tokens"), (0, 2)), "g": (0, 3), "alpha": (0, 4)},
}


def lines_of(algorithm: str, *values: str) -> dict[str, Line]:
    return {value: MADE_BY[algorithm][value] for value in values}


def line_name(line: Line) -> str:
    algorithm, number = line
    if algorithm == 0:
        return f"FedOne, step {number}"
    return f"Alg. {algorithm}, line {number}"
