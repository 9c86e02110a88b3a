"""The line of the pseudocode that makes each value."""

Line = tuple[int, int]  # an algorithm and its line

FEDONE = 0  # in place of an algorithm's number, for the two whose steps we number ourselves
LINUCB = -1

MADE_BY: dict[str, dict[str, Line]] = {
    "linucb": {
        **dict.fromkeys(("V_inv", "theta"), (LINUCB, 2)),
        "ucb": (LINUCB, 3),
        "choice": (LINUCB, 4),
        **dict.fromkeys(("V", "b"), (LINUCB, 5)),
    },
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
    "fedone": {
        **dict.fromkeys(("choice", "tokens"), (FEDONE, 2)),
        "g": (FEDONE, 3),
        "alpha": (FEDONE, 4),
    },
}


def lines_of(algorithm: str, *values: str) -> dict[str, Line]:
    return {value: MADE_BY[algorithm][value] for value in values}


def line_name(line: Line) -> str:
    algorithm, number = line
    if algorithm == FEDONE:
        return f"FedOne, step {number}"
    if algorithm == LINUCB:
        return f"LinUCB, step {number}"
    return f"Alg. {algorithm}, line {number}"


def lines_text(names: list[str]) -> str:
    """As in "Alg. 1, line 3 or 4; or Alg. 2, line 4"."""
    numbers: dict[str, list[str]] = {}
    for name in names:
        head, _, number = name.rpartition(" ")
        numbers.setdefault(head, []).append(number)
    groups = [f"{head} {' or '.join(sorted(each, key=int))}" for head, each in numbers.items()]
    return "; or ".join(groups)
