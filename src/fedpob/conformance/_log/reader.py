"""Read the log of a run (docs/logs.md). Whatever is wrong with it is named with its line."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedpob import Array
from fedpob._base.checks import check_array, check_duel, check_integer, check_positive
from fedpob.adapter._protocol import READINGS, Json, plain

FORMAT = 1
MAX_BYTES = 500_000_000
MAX_LOGITS = 10_000_000  # FedOne's length × size

Source = str | Path | Iterable[Mapping[str, Any]]  # a file, or its lines as dictionaries

ALGORITHMS = {"fedpob": "fedpob", "fedpob-pref": "pref", "fedone": "fedone"}  # keys of READINGS

# The values that `state` may hold, with their number of axes.
STATE = {
    "fedpob": {
        **dict.fromkeys(("V", "V_last", "W_new", "W_sync"), 2),
        **dict.fromkeys(("theta", "b_new", "b_sync", "ucb"), 1),
        **dict.fromkeys(("trigger_value", "t_last"), 0),
    },
    "fedpob-pref": {"W_new": 2, "W_sync": 2, "theta": 1, "theta_a": 1, "grad_L": 1, "ucb": 1},
    "fedone": {"alpha": 2, "g": 2},
}


# The fields that are read. The report names any other, since it may be a misspelt one.
_FIRST_LINE = {"format", "algorithm", "precision", "readings", "arms", "agents", "d"}
_OTHER_LINES = {"t", "agent", "choice", "feedback", "synced", "state", "noise"}


class Turn(NamedTuple):
    """One agent's round."""

    line: int
    t: int  # as logged
    agent: int
    choice: Any  # a row, a pair of rows, or I × n tokens
    feedback: Any  # None: the agent sat the round out
    synced: bool | None
    state: Json  # arrays under the names of STATE; other names are kept as logged
    noise: Array | None  # FedOne's Gumbel draws


class Log(NamedTuple):
    name: str
    algorithm: str
    settings: Json  # checked, under the protocol's names
    readings: dict[str, tuple[Any, ...]]  # the values that each may have in this log
    precision: str | None
    arms: list[Array]  # by agent; FedOne has none
    rounds: list[list[Turn]]  # round 1 first, each in the order of its agents
    ignored: frozenset[str] = frozenset()  # fields that mean nothing to us


@contextmanager
def _at_line(name: str, line: int) -> Iterator[None]:
    """Give a ValueError its place in the log."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}, line {line}: {error}") from None


def read_log(source: Source) -> Log:
    if isinstance(source, str | Path):
        name = str(source)
        texts = _text_of(Path(source)).split("\n")
    else:
        name = "the log"
        texts = [json.dumps(line, default=_listed) for line in source]
    lines = [(number, text) for number, text in enumerate(texts, 1) if text.strip()]
    if not lines:
        raise ValueError(f"{name}, line 1: the log is empty")

    first, text = lines[0]
    with _at_line(name, first):
        header = _parsed(text)
        log = _header(name, header)
        if len(lines) == 1:
            raise ValueError("no round follows the settings")
    turns = []
    ignored = {key for key, value in header.items() if value is not None}
    ignored -= _FIRST_LINE | log.settings.keys()
    for number, text in lines[1:]:
        with _at_line(name, number):
            line = _parsed(text)
            turns.append(_entry(log, number, line))
        ignored |= line.keys() - _OTHER_LINES
        ignored |= turns[-1].state.keys() - STATE[log.algorithm].keys()

    rounds = _in_rounds(name, turns)
    agents = log.settings["agents"] or 1 + max(turn.agent for turn in turns)
    settings = {**log.settings, "agents": agents}
    log = log._replace(rounds=rounds, settings=settings, ignored=frozenset(ignored))
    if log.algorithm == "fedone":
        return log._replace(readings=_laws(log, turns))
    _check_nobody_is_missing(name, rounds, agents)
    return log._replace(arms=log.arms * agents) if len(log.arms) == 1 else log


def _listed(value: Any) -> Any:
    """An array or a scalar of NumPy or PyTorch as Python's. Anything else is shown, not read."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} has more than {MAX_BYTES:,} bytes, which is the limit")
    return data.decode(json.detect_encoding(data), "replace")


def _parsed(text: str) -> Json:
    try:
        line = json.loads(text)
    except (ValueError, RecursionError):
        advice = "write one on each line, as json.dumps does; delete a line that was cut off"
        raise ValueError(f"{text.strip()!r:.50} is not a whole JSON object ({advice})") from None
    if not isinstance(line, dict):
        raise ValueError(f"expected one JSON object, not {text.strip()!r:.50}")
    return line


def _field(line: Json, name: str) -> Any:
    if name not in line:
        raise ValueError(f'"{name}" is missing; this line has {", ".join(line) or "nothing":.200}')
    return line[name]


def _one_of(name: str, value: Any, allowed: Iterable[Any]) -> Any:
    options = list(allowed)
    if value not in options:
        listed = ", ".join(map(json.dumps, options))
        raise ValueError(f"{name} must be one of {listed}, not {json.dumps(value):.60}")
    return value


def _whole(value: Any) -> Any:
    """3.0 as 3, since some languages have no other kind of number."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _flat(value: Any) -> Any:
    """[x] as x, and a column [[x], [y]] as [x, y], as code that uses matrices logs them."""
    if not isinstance(value, list):
        return value
    items = [item[0] if isinstance(item, list) and len(item) == 1 else item for item in value]
    return items[0] if len(items) == 1 else items


def _count(line: Json, name: str, least: int) -> int:
    return check_integer(name, _whole(_field(line, name)), least)


# ---- The first line ----------------------------------------------------------------------------


def _header(name: str, header: Json) -> Log:
    if "format" not in header:
        raise ValueError(f'a log starts with a line of settings, which has "format": {FORMAT}')
    if header["format"] != FORMAT:
        raise ValueError(f"this version reads format {FORMAT}, not {header['format']!r:.20}")
    algorithm = _one_of("algorithm", _field(header, "algorithm"), ALGORITHMS)
    precision = _one_of("precision", header.get("precision"), ("float64", "float32", None))
    readings = _readings(algorithm, header.get("readings") or {})
    if algorithm == "fedone":
        return Log(name, algorithm, _fedone_settings(header), readings, precision, [], [])

    folder = Path(name).parent
    arms, agents = _arms(_field(header, "arms"), folder)
    if algorithm == "fedpob":
        settings = _fedpob_settings(header)
    else:
        settings = _pref_settings(header, arms[0].shape[1], folder)
    if "agents" in header:
        stated = _count(header, "agents", 1)
        if agents not in (None, stated):
            raise ValueError(f"agents is {stated}, but arms has {agents} pools")
        agents = stated
    return Log(name, algorithm, {**settings, "agents": agents}, readings, precision, arms, [])


def _readings(algorithm: str, declared: Any) -> dict[str, tuple[Any, ...]]:
    if not isinstance(declared, dict):
        raise ValueError('readings must be an object, such as {"trigger": "fresh"}')
    known = {name: values for each in READINGS.values() for name, values in each.items()}
    readings = dict(READINGS[ALGORITHMS[algorithm]])
    for name, value in declared.items():
        _one_of("a reading", name, known)
        _one_of(name, value, known[name])
        if name in readings:
            readings[name] = (value,)
    return readings


def _fedpob_settings(header: Json) -> Json:
    lam = check_positive("lam", _field(header, "lam"))
    nu = check_positive("nu", _field(header, "nu"), or_zero=True)
    D = _field(header, "D")
    if D in (None, "inf", np.inf):  # JSON itself has no infinity
        D = np.inf
    elif D in ("-inf", -np.inf):
        D = -np.inf
    else:
        D = float(check_array("D", D))
    return {"lam": lam, "nu": nu, "D": D}


def _pref_settings(header: Json, width: int, folder: Path) -> Json:
    theta0 = _loaded(_field(header, "theta0"), folder)
    if width > 1:
        theta0 = _flat(plain(theta0))
    settings: Json = {
        "lam": check_positive("lam", _field(header, "lam")),
        "delta": check_positive("delta", _field(header, "delta")),
        "theta0": check_array("theta0", theta0, width),
        "d": check_integer("d", _whole(header.get("d", width)), width),
        "steps": check_integer("steps", _whole(header.get("steps", 30)), 1, 100_000),
        "rate": check_positive("rate", header.get("rate", 0.001)),
    }
    if settings["delta"] >= 1:
        raise ValueError(f"delta must be below 1, not {settings['delta']}")
    if header.get("kappa_mu") is not None:
        settings["kappa_mu"] = check_positive("kappa_mu", header["kappa_mu"])
    return settings


def _fedone_settings(header: Json) -> Json:
    decay = header.get("weight_decay", 0.01)
    settings: Json = {
        "length": _count(header, "length", 1),
        "size": _count(header, "size", 1),
        "samples": _count(header, "samples", 2),
        "eta": check_positive("eta", _field(header, "eta")),
        "weight_decay": check_positive("weight_decay", decay, or_zero=True),
        "agents": _count(header, "agents", 1) if "agents" in header else None,
    }
    if settings["length"] * settings["size"] > MAX_LOGITS:
        raise ValueError(f"length × size is above {MAX_LOGITS:,}, which is the limit")
    if header.get("tau") is not None:
        settings["tau"] = check_positive("tau", header["tau"])
    return settings


def _arms(value: Any, folder: Path) -> tuple[list[Array], int | None]:
    """The pools as given, and the number of agents: None if one matrix serves them all."""
    value = _loaded(value, folder)
    if _is_matrix(value):
        return [check_array("arms", value, None, None)], None
    if not _is_filled(value):
        raise ValueError("arms must hold a matrix, or the path of a .npy file, for each agent")
    arms: list[Array] = []
    for a, pool in enumerate(value):
        d = arms[0].shape[1] if arms else None
        arms.append(check_array(f"the arms of agent {a}", _loaded(pool, folder), None, d))
    return arms, len(arms)


def _is_filled(value: Any) -> bool:
    return (isinstance(value, list) or np.ndim(value) > 0) and len(value) > 0


def _is_matrix(value: Any) -> bool:
    return _is_filled(value) and _is_filled(value[0]) and not _is_filled(value[0][0])


def _loaded(value: Any, folder: Path) -> Any:
    """The value itself, or the array in the file that it names."""
    if not isinstance(value, str):
        return value
    path = folder / value
    try:
        if not path.exists() and Path(value).exists():  # as the script that wrote it saw it
            path = Path(value)
        return np.lib.format.open_memmap(path, mode="r")  # never a pickle
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # NumPy's header parser raises several kinds
        raise ValueError(f"{path} is not a complete .npy array of plain numbers") from None


# ---- The other lines ---------------------------------------------------------------------------


def _entry(log: Log, number: int, line: Json) -> Turn:
    if "format" in line and "t" not in line:
        raise ValueError("a second run starts here; give each run a file of its own")
    t = _count(line, "t", 0)
    last_agent = (log.settings["agents"] or np.inf) - 1
    agent = check_integer("agent", _whole(_field(line, "agent")), 0, last_agent)
    synced = _one_of("synced", line.get("synced"), (True, False, None))
    if synced is not None:
        synced = bool(synced)
    state = line.get("state") or {}
    if not isinstance(state, dict):
        raise ValueError(f"state must be an object, not {state!r:.60}")

    choice = _field(line, "choice")
    feedback = _field(line, "feedback")
    if choice is not None or feedback is not None:
        choice, feedback = _play(log, agent, choice, feedback)
    noise = line.get("noise", state.pop("noise", None))
    if log.algorithm == "fedone" and noise is not None:
        noise = check_array("noise", noise, None, log.settings["length"], log.settings["size"])
    state = {name: value for name, value in state.items() if value is not None}
    for name in state.keys() & STATE[log.algorithm].keys():
        state[name] = _state_value(log, agent, name, state[name])
    return Turn(number, t, agent, choice, feedback, synced, state, noise)


def _state_value(log: Log, agent: int, name: str, value: Any) -> Array:
    """NaN is let through: it is a wrong value, not a wrong log."""
    shape: tuple[int, ...]
    if log.algorithm == "fedone":
        shape = (log.settings["length"], log.settings["size"])
    else:
        n, d = log.arms[agent % len(log.arms)].shape
        shape = (d,) * STATE[log.algorithm][name]
        if name == "ucb":  # of every row, or of the chosen one
            shape = (n,) if isinstance(_flat(value), list) else ()
    try:
        return np.array(value, dtype=float).reshape(shape)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"state.{name} must be numbers in the shape {shape}") from None


def _play(log: Log, agent: int, choice: Any, feedback: Any) -> tuple[Any, Any]:
    """The choice and the feedback, checked."""
    feedback = _flat(feedback)
    if log.algorithm == "fedone":
        samples = log.settings["samples"]
        tokens = check_array("choice", choice, samples, log.settings["length"])
        if ((tokens % 1 != 0) | (tokens < 0) | (tokens >= log.settings["size"])).any():
            raise ValueError(f"tokens must be whole numbers from 0 to {log.settings['size'] - 1}")
        if feedback is not None:
            feedback = check_array("feedback", feedback, samples)
        return tokens.astype(np.intp), feedback

    n = len(log.arms[agent % len(log.arms)])
    choice = _flat(choice)
    if feedback is not None:
        feedback = float(check_array("feedback", feedback))
    if log.algorithm == "fedpob":
        return check_integer("choice", _whole(choice), 0, n - 1), feedback
    first, second = check_array("choice, a pair of rows,", choice, 2).tolist()
    return check_duel((_whole(first), _whole(second)), feedback or 0, n), feedback


def _in_rounds(name: str, turns: list[Turn]) -> list[list[Turn]]:
    """The turns by round, in whatever order they were written. Rounds count from 0 or 1."""
    rounds: list[list[Turn]] = []
    for turn in sorted(turns, key=lambda turn: (turn.t, turn.agent)):
        previous = rounds[-1][-1] if rounds else None
        expected = previous.t + 1 if previous else 1
        with _at_line(name, turn.line):
            if turn.t > expected:
                raise ValueError(f"this is round {turn.t}, but no line has round {expected}")
            if previous and (previous.t, previous.agent) == (turn.t, turn.agent):
                raise ValueError(f"line {previous.line} has the same round and agent")
        if previous is None or turn.t > previous.t:
            rounds.append([])
        rounds[-1].append(turn)
    return rounds


def _check_nobody_is_missing(name: str, rounds: list[list[Turn]], agents: int) -> None:
    """A lost line would spoil all that follows. Only the last of several rounds may be partial."""
    for turns in rounds[:-1] or rounds:
        if len(turns) < agents:
            present = {turn.agent for turn in turns}
            missing = next(a for a in range(agents) if a not in present)
            advice = 'agents count from 0, and one that sits out logs "feedback": null'
            with _at_line(name, turns[0].line):
                raise ValueError(f"round {turns[0].t} has no line for agent {missing} ({advice})")


def _laws(log: Log, turns: list[Turn]) -> dict[str, tuple[Any, ...]]:
    """FedOne's readings, without the law that the noise or a missing τ rules out."""
    laws = log.readings["law"]
    samples = log.settings["samples"]
    matrices = {"softmax": samples, "relaxed": samples + 1}
    for turn in turns:
        if turn.noise is None:
            continue
        wanted = " or ".join(f"{matrices[law]} under the {law} law" for law in laws)
        laws = tuple(law for law in laws if matrices[law] == len(turn.noise))
        if not laws:
            with _at_line(log.name, turn.line):
                raise ValueError(f"noise has {len(turn.noise)} matrices, but needs {wanted}")
    if "tau" not in log.settings:
        laws = laws[:1]
    return {**log.readings, "law": laws}
