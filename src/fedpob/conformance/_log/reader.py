"""Read the log of a run (docs/logs.md). Whatever is wrong with it is named with its line."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedpob import Array
from fedpob._base.checks import check_array, check_duel, check_integer, check_positive
from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.mistakes import FOLLOWERS
from fedpob.conformance._engine.run import Run, Tolerance, Turn, last_decimal
from fedpob.conformance._log.fields import (
    Source,
    at_line,
    count,
    field,
    flat,
    numbered_lines,
    one_of,
    parsed,
    whole,
)
from fedpob.conformance._log.header import LOG_READINGS, Header, read_header

MAX_ENTRIES = 100_000_000  # in the d × d matrices of all models together

FLOAT32 = 1e-4  # the tolerances; solvers and AdamW lose digits
_FLOAT64 = {"linucb": 1e-8, "fedpob": 1e-8, "fedpob-pref": 1e-5, "fedone": 1e-7}

_MATRICES = ("V", "V_inv", "V_last", "W_new", "W_sync")
_NUMBERS = ("trigger_value", "t_last")
_NO_ARMS = np.zeros((0, 0))

# The fields of a line that are read. The report names any other, since it may be a misspelt one.
_FIELDS = {"t", "agent", "choice", "feedback", "forced", "synced", "state", "noise"}
_OWN_FIELDS = {
    "linucb": {"arms", "context", "nu"},
    "fedpob": {"arms", "nu"},
    "fedpob-pref": {"arms"},
    "fedone": set[str](),
}


class Log(NamedTuple):
    name: str
    header: Header
    run: Run
    possible: dict[str, tuple[Any, ...]]  # the readings that it could have, had it declared none
    ignored: set[str]


def read_log(source: Source) -> Log:
    name = str(source) if isinstance(source, str | Path) else "the log"
    lines = numbered_lines(source)
    first, text = next(lines, (1, ""))
    with at_line(name, first):
        if not text:
            raise ValueError("the log is empty")
        reader = _Reader(read_header(parsed(text), Path(name).parent))
    for number, text in lines:
        with at_line(name, number):
            reader.read(number, parsed(text))
    with at_line(name, first):
        if not reader.turns:
            raise ValueError("no round follows the settings")
        reader.check_size()

    run = reader.run(_in_rounds(name, reader.turns, reader.algorithm))
    possible = _possible_readings(name, run, reader.header)
    declared = {key: (value,) for key, value in reader.header.readings.items()}
    if run.algorithm == "fedone":
        declared.pop("law", None)  # it has been weighed with what the lines hold
    if "round0" not in possible:
        declared.pop("round0", None)
    run = run._replace(readings=possible | declared)
    if reader.header.readings.get("solver") == "own":
        run.readings["duels"] = run.readings["duels"][:1]  # it matters only to line 6
    return Log(name, reader.header, run, possible, reader.ignored)


class _Reader:
    """Reads the lines after the first."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.algorithm = header.algorithm
        self.settings = header.settings
        self.turns: list[Turn] = []
        self.ignored = set(header.ignored)
        self.fixed_pools = bool(header.pools)
        self.d: int | None = None  # the length of an arm, once one has been seen
        if header.pools:
            self.d = header.pools[0].shape[1]
        elif "theta0" in self.settings:
            self.d = len(self.settings["theta0"])

    def read(self, number: int, line: Json) -> None:
        if "format" in line and "t" not in line:
            raise ValueError("a second run starts here; give each run a file of its own")
        if self.algorithm == "linucb":
            line = {"t": len(self.turns) + 1, "agent": 0} | line
        t = count(line, "t", 0)
        last_agent = (self.settings["agents"] or math.inf) - 1
        agent = check_integer("agent", whole(field(line, "agent")), 0, last_agent)
        forced = bool(one_of("forced", line.get("forced"), (True, False, None)))
        synced = one_of("synced", line.get("synced"), (True, False, None))
        if synced is not None:
            synced = bool(synced)
        nu = self.settings.get("nu")
        if nu is not None and line.get("nu") is not None:
            nu = check_positive("nu", line["nu"], or_zero=True)
        state = line.get("state") or {}
        if not isinstance(state, dict):
            raise ValueError(f"state must be an object, not {state!r:.60}")
        noise = self.noise(line.get("noise", state.pop("noise", None)))

        choice = field(line, "choice")
        feedback = field(line, "feedback")
        arms = _NO_ARMS
        if choice is not None or feedback is not None:
            arms = self.arms(line, agent)
            choice, feedback = self.play(choice, feedback, len(arms))
        self.ignored |= line.keys() - _FIELDS - _OWN_FIELDS[self.algorithm]
        self.ignored |= state.keys() - FOLLOWERS[self.algorithm].MOMENTS.keys()
        state = self.state(state, len(arms)) if choice is not None else {}
        turn = Turn(number, t, agent, arms, choice, feedback, forced, synced, nu, state, noise)
        self.check_own_solver(turn)
        self.turns.append(turn)

    def arms(self, line: Json, agent: int) -> Array:
        """The line's own, or its context once for each action, or the agent's pool."""
        if self.algorithm == "fedone":
            return _NO_ARMS
        actions = self.settings.get("actions")
        pools = self.header.pools
        if line.get("arms") is not None:
            arms = check_array("arms", line["arms"], actions, self.d)
        elif actions and (line.get("context") is not None or not pools):
            context = flat(field(line, "context"))
            context = check_array(
                "context", context if isinstance(context, list) else [context], self.d
            )
            arms = np.broadcast_to(context, (actions, len(context)))
        elif pools:
            pool = pools[agent % len(pools)]
            if actions not in (None, len(pool)):
                raise ValueError(f"actions is {actions}, but arms has {len(pool)} rows")
            return pool
        elif "context" in line and self.algorithm == "linucb":
            raise ValueError('a "context" needs "actions", their number, in the first line')
        else:
            raise ValueError('"arms" is missing, both here and in the first line')
        self.fixed_pools = False
        self.d = arms.shape[1]
        return arms

    def play(self, choice: Any, feedback: Any, n: int) -> tuple[Any, Any]:
        """The choice among n arms and the feedback, checked."""
        feedback = flat(feedback)
        if self.algorithm == "fedone":
            samples = self.settings["samples"]
            size = self.settings["size"]
            tokens = check_array("choice", choice, samples, self.settings["length"])
            if ((tokens % 1 != 0) | (tokens < 0) | (tokens >= size)).any():
                raise ValueError(f"tokens must be whole numbers from 0 to {size - 1}")
            if feedback is not None:
                feedback = check_array("feedback", feedback, samples)
            return tokens.astype(np.intp), feedback

        choice = flat(choice)
        if feedback is not None:
            feedback = float(check_array("feedback", feedback))
        if self.algorithm != "fedpob-pref":
            return check_integer("choice", whole(choice), 0, n - 1), feedback
        first, second = check_array("choice, a pair of rows,", choice, 2).tolist()
        return check_duel((whole(first), whole(second)), feedback or 0, n), feedback

    def noise(self, value: Any) -> Array | None:
        if self.algorithm != "fedone" or value is None:
            return None
        return check_array("noise", value, None, self.settings["length"], self.settings["size"])

    def state(self, state: Json, n: int) -> Json:
        known = [name for name in FOLLOWERS[self.algorithm].MOMENTS if state.get(name) is not None]
        return {name: self.state_value(name, state[name], n) for name in known}

    def state_value(self, name: str, value: Any, n: int) -> Array:
        """NaN is let through: it is a wrong value, not a wrong log."""
        shapes = self.shapes(name, n)
        for shape in shapes:
            try:
                return np.array(value, dtype=float).reshape(shape)
            except (TypeError, ValueError, OverflowError):
                continue
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"state.{name} must be numbers in the shape {wanted}")

    def shapes(self, name: str, n: int) -> list[tuple[int, ...]]:
        if self.algorithm == "fedone":
            return [(self.settings["length"], self.settings["size"])]
        if name == "ucb":  # of every row, or of the chosen one
            return [(n,), ()]
        if name in _NUMBERS:
            return [()]
        assert self.d
        shape = (self.d, self.d) if name in _MATRICES else (self.d,)
        if actions := self.settings.get("actions"):  # of the chosen action, or of all
            return [shape, (actions, *shape)]
        return [shape]

    def check_own_solver(self, turn: Turn) -> None:
        needed = self.header.readings.get("solver") == "own" and turn.feedback is not None
        if needed and "theta_a" not in turn.state and not (turn.t == 0 and turn.forced):
            raise ValueError('with your own solver, each line needs "state": {"theta_a": ...}')

    def check_size(self) -> None:
        if self.algorithm == "linucb" or (self.algorithm == "fedpob" and not self.fixed_pools):
            models = len({turn.agent for turn in self.turns}) * (self.settings.get("actions") or 1)
            if models * max(self.d or 0, 30) ** 2 > MAX_ENTRIES:
                size = f"{models:,} model(s) of dimension {self.d}"
                raise ValueError(f"{size} are past the limit of {MAX_ENTRIES:,} matrix entries")

    def run(self, rounds: list[list[Turn]]) -> Run:
        header = self.header
        agents = sorted({turn.agent for turn in self.turns})
        settings = self.settings | {"agents": self.settings["agents"] or 1 + agents[-1]}
        if self.algorithm == "fedpob-pref":
            settings.setdefault("kappa_mu", settings["agents"])
        pools = {a: header.pools[a % len(header.pools)] for a in agents if self.fixed_pools}
        names = frozenset(name for turn in self.turns for name in turn.state)
        d = self.d or 1
        return Run(self.algorithm, settings, {}, self.tolerance(), d, agents, pools, names, rounds)

    def tolerance(self) -> Tolerance:
        """A log that does not state its precision may come from float32 code."""
        arithmetic = _FLOAT64[self.algorithm] if self.header.precision == "float64" else FLOAT32
        feedback = np.array([turn.feedback for turn in self.turns if turn.feedback is not None])
        inputs = [feedback, *self.header.pools]
        inputs += [self.settings[name] for name in ("theta0", "alpha0") if name in self.settings]
        if not self.fixed_pools:
            inputs.append(np.concatenate([turn.arms.ravel() for turn in self.turns[:100]]))
        # Numbers with one or two decimals, such as a share of 50 examples, are taken to be exact.
        rounding = max(last_decimal(values, fewest=3) for values in inputs)
        return Tolerance(self.header.tolerance or arithmetic, rounding)


def _in_rounds(name: str, turns: list[Turn], algorithm: str) -> list[list[Turn]]:
    """The turns by round, in whatever order they were written. Rounds count from 0 or 1."""
    rounds: list[list[Turn]] = []
    for turn in sorted(turns, key=lambda turn: (turn.t, turn.agent)):
        previous = rounds[-1][-1] if rounds else None
        expected = previous.t + 1 if previous else 1
        if turn.t > expected:
            with at_line(name, turn.line):
                raise ValueError(f"this is round {turn.t}, but no line has round {expected}")
        if previous and (previous.t, previous.agent) == (turn.t, turn.agent):
            local_step = algorithm == "fedone"
            if not (local_step or previous.forced or turn.forced):
                with at_line(name, turn.line):
                    raise ValueError(f"line {previous.line} has the same round and agent")
        if previous is None or turn.t > previous.t:
            rounds.append([])
        rounds[-1].append(turn)
    return rounds


def _possible_readings(name: str, run: Run, header: Header) -> dict[str, tuple[Any, ...]]:
    """The algorithm's readings, less those that can make no difference to this run."""
    readings = dict(LOG_READINGS[run.algorithm])
    if run.algorithm == "fedone":
        return readings | {"law": _laws(name, run, header)}

    needless = set()
    first = run.rounds[0]
    if first[0].t > 0 or not all(turn.forced for turn in first):
        needless.add("round0")
    if not first_absence(run):
        needless |= {"absent", "clock"}
    readings = {key: values for key, values in readings.items() if key not in needless}
    if run.algorithm == "fedpob":
        single = set() if run.pools else {"repeats"}
        if run.settings["D"] == math.inf and run.fields.isdisjoint({"trigger_value"}):
            single |= readings.keys() - {"repeats", "round0"}
        readings |= {key: readings[key][:1] for key in single}
    return readings


def first_absence(run: Run) -> tuple[int, int] | None:
    """The first round in which an agent learns nothing, and that agent. The last may be cut off."""
    for turns in run.rounds[:-1]:
        players = {turn.agent for turn in turns if turn.feedback is not None}
        if len(players) < len(run.agents):
            return turns[0].t, next(a for a in run.agents if a not in players)
    return None


def _laws(name: str, run: Run, header: Header) -> tuple[str, ...]:
    """FedOne's laws, without one that the declaration, the noise or a missing τ rules out."""
    laws = LOG_READINGS["fedone"]["law"]
    if "law" in header.readings:
        laws = (header.readings["law"],)
    samples = run.settings["samples"]
    matrices = {"softmax": samples, "relaxed": samples + 1}
    for turn in run.turns():
        if turn.noise is None:
            continue
        wanted = " or ".join(f"{matrices[law]} under the {law} law" for law in laws)
        laws = tuple(law for law in laws if matrices[law] == len(turn.noise))
        if not laws:
            with at_line(name, turn.line):
                raise ValueError(f"noise has {len(turn.noise)} matrices, but needs {wanted}")
    return laws if "tau" in run.settings else laws[:1]
