"""Judge another implementation, and name the line that is wrong (docs/conformance.md).

The checker follows the candidate: it accepts any choice within tolerance of the best, and then
advances the reference with that choice. Values are compared in the order the pseudocode computes
them, and every message the candidate receives is the reference's, so one mistake hides no other.
"""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, product
from typing import Any, NamedTuple, NoReturn, get_args

import numpy as np

import fedpob
from fedpob import Array, fedone
from fedpob._checks import check_array, check_integer
from fedpob.adapter import (
    _MATRICES,
    _PROTOCOL,
    _REFERENCE,
    _SMALL,
    _Adapter,
    _Fault,
    _Json,
    _plain,
)
from fedpob.conformance._log import check_log as check_log
from fedpob.tasks import printable

_Ask = Callable[[_Json], _Json]

_TIMEOUT = 30  # seconds per reply
_TOLERANCE = {"float64": (1e-9, 1e-5), "float32": (1e-4, 1e-3)}  # in general; for a solver's θ
_READINGS: dict[str, dict[str, tuple[Any, ...]]] = {  # the default comes first
    "fedpob": {
        "trigger": get_args(fedpob.Trigger),
        "last": get_args(fedpob.Last),
        "repeats": (True, False),
    },
    "pref": {
        "duels": get_args(fedpob.Duels),
        "self_duels": (True, False),
        "solver": get_args(fedpob.Solver),
    },
    "fedone": {"law": get_args(fedone.Law)},
}

# For each value: the lines that compute it, as algorithm.line, and the optional values it is made
# from. If the candidate did not report one of those, its lines are suspects too.
_SOURCES = {
    "fedpob": {
        "select V": ("1.3", "observe W_new", "upload state.W_new", "download W_sync"),
        "select theta": (
            "1.4",
            "select V",
            "observe b_new",
            "upload state.b_new",
            "download b_sync",
        ),
        "select ucb": ("1.5", "select V", "select theta"),
        "select choice": ("1.5", "select ucb"),
        "observe W_new": ("1.7", "upload state.W_new"),
        "observe b_new": ("1.7", "upload state.b_new"),
        "observe trigger_value": ("1.8", "select V"),
        "observe sync": ("1.8", "observe trigger_value"),
        "upload W_new": ("1.11", "observe W_new"),
        "upload b_new": ("1.11", "observe b_new"),
        "upload state.W_new": ("1.11",),
        "upload state.b_new": ("1.11",),
        "download W_sync": ("1.12",),
        "download b_sync": ("1.12",),
        "download V_last": ("1.8",),
        "download t_last": ("1.8",),
        "aggregate W_sync": ("2.4",),
        "aggregate b_sync": ("2.4",),
        "round played": ("1.10",),
        "round choice": ("1.10 2.5", "agent", "server"),
        "round sync": ("2.1", "round played", "agent", "server"),
        "round uploaded": ("2.3", "round played"),
        "agent": ("1.3 1.4 1.5 1.7 1.8 1.11 1.12",),
        "server": ("2.4",),
    },
    "pref": {
        "select first": ("3.3", "download theta"),
        "select ucb": ("3.4", "download theta", "download W_sync"),
        "select second": ("3.4", "select ucb"),
        "upload theta_a": ("3.6", "download theta"),
        "upload grad_L": ("3.7",),
        "upload W_new": ("3.8",),
        "download theta": ("4.4",),
        "download W_sync": ("4.4",),
        "aggregate theta": ("4.2",),
        "aggregate W_sync": ("4.3",),
        "round played": ("4.1",),
        "round first": ("4.1 4.4", "agent", "server"),
        "round second": ("4.1 4.4", "agent", "server"),
        "round uploaded": ("4.1",),
        "agent": ("3.3 3.4 3.6 3.7 3.8",),
        "server": ("4.2 4.3",),
    },
    "fedone": {  # algorithm 0 stands for FedOne's steps
        "download alpha": ("0.1",),
        "select choice": ("0.2", "download alpha"),
        "observe g": ("0.3", "download alpha"),
        "upload alpha": ("0.4", "observe g", "download alpha"),
        "aggregate alpha": ("0.5",),
    },
}


# ---- Cases -------------------------------------------------------------------------------------


class _Case(NamedTuple):
    pools: tuple[int, ...]  # the number of prompts of each agent; for FedOne, of tokens
    d: int  # for FedOne, the prompt's length
    rounds: int
    settings: dict[str, float]
    unit: bool = False  # otherwise the arms' norms run from 0.5 to 1.5
    sigma: float = 1.0  # a large θ₀ lets the mean compete with the bonus in Alg. 3, line 4


_CASES = {  # smallest first; most mistakes are invisible at the paper's settings
    "fedpob": {
        "tie": _Case((2,), 2, 1, {"lam": 1.0, "nu": 0.3, "D": 0.0}),
        "single": _Case((3,), 2, 4, {"lam": 2.0, "nu": 0.5, "D": 0.7}),
        "always": _Case((3, 4), 3, 3, {"lam": 4.0, "nu": 1.5, "D": -1.0}),
        "pair": _Case((3, 4), 2, 6, {"lam": 0.5, "nu": 0.7, "D": 2.5}),
        "often": _Case((8, 12, 5), 4, 12, {"lam": 0.25, "nu": 2.0, "D": 2.0}),
        "paper": _Case((6, 6, 6), 8, 12, {"lam": 1.0, "nu": 0.3, "D": 10.0}, unit=True),
        "long": _Case((12, 20), 6, 24, {"lam": 3.0, "nu": 2.5, "D": 4.0}),
        "wide": _Case((4,), 768, 2, {"lam": 0.25, "nu": 0.3, "D": 1.0}, unit=True),
    },
    "pref": {
        "single": _Case((3,), 2, 3, {"lam": 2.0, "delta": 0.1}),
        "pair": _Case((4, 5), 2, 4, {"lam": 0.5, "delta": 0.2}),
        "paper": _Case((6, 6, 6), 8, 4, {"lam": 1.0, "delta": 0.1}, unit=True, sigma=0.01),
        "sure": _Case((30, 20), 2, 6, {"lam": 4.0, "delta": 0.9}, sigma=2.0),
        "crowd": _Case((40, 12, 30, 25), 3, 6, {"lam": 0.25, "delta": 0.5}),
        "wide": _Case((4,), 768, 1, {"lam": 0.25, "delta": 0.1}, unit=True, sigma=0.01),
    },
    "fedone": {
        "single": _Case((3,), 2, 2, {"samples": 2, "eta": 0.5}),
        "crowd": _Case((5, 5, 5), 3, 6, {"samples": 4, "eta": 3.0}),
    },
}


def _cases(part: str) -> list[str]:
    """The cases of a part. At d = 768 nothing syncs, so only agents have that case."""
    algorithm, role = part.split("-")
    skipped = {"solo": ["tie"], "server": ["tie", "wide"], "loop": ["wide"]}.get(role, [])
    return [name for name in _CASES[algorithm] if name not in skipped]


def _arms(n: int, case: _Case, rng: np.random.Generator) -> Array:
    u = rng.normal(size=(n, case.d))
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    return u if case.unit else np.round(u * rng.uniform(0.5, 1.5, (n, 1)), 2)


# ---- One case ----------------------------------------------------------------------------------


class _Mismatch(Exception):
    """The candidate gave a well-formed answer, and it is wrong."""


class _Trial:
    """One case of one part. `where` says how far it got, and what was wrong there."""

    def __init__(
        self, ask: _Ask, hello: _Json, part: str, name: str, seed: int, passed: Sequence[str] = ()
    ) -> None:
        self.wire, self.part, self.name = ask, part, name
        self.algorithm, self.role = part.split("-")
        self.case = _CASES[self.algorithm][name]
        self.wide, self.N = self.case.d > _SMALL, len(self.case.pools)
        self.rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        self.readings = {key: hello["readings"][key] for key in _READINGS[self.algorithm]}
        self.tolerance, self.solver_tolerance = _TOLERANCE[hello["precision"]]
        if self.wide:
            self.tolerance *= 10
        elif part == "pref-loop":  # its θ is not seen, and carries its solver's error
            self.tolerance = self.solver_tolerance
        self.hidden = {r for r in ("agent", "server") if f"{self.algorithm}-{r}" not in passed}
        self.reported: set[str] = set()
        self.compared, self.t = 0, 0
        self.where: _Json = {}

    def run(self) -> None:
        if self.role == "server":
            self.server()
        elif self.algorithm == "fedone":
            self.clients()
        else:
            self.agents()

    # Asking and comparing

    def ask(self, op: str, a: int | None = None, **fields: Any) -> None:
        self.where = {"case": self.name, "round": self.t or None, "agent": a, "op": op}
        head = {"op": op, "agent": a, "t": self.t or None}
        self.reply = _ask(self.wire, {k: v for k, v in head.items() if v is not None} | fields)
        self.state = self.reply.get("state", {})
        if not isinstance(self.state, dict):
            raise _Fault(f"state must be an object, not {self.state!r:.60}")

    def blame(self, field: str) -> None:
        def suspects(key: str) -> set[str]:
            lines, *sources = _SOURCES[self.algorithm][key]
            return set(lines.split()).union(*(suspects(s) for s in sources if s in self.hidden))

        found = suspects(f"{self.where['op']} {field}")
        lines = sorted([int(n) for n in line.split(".")] for line in found)
        names = [f"Alg. {a}, line {n}" if a else f"FedOne, step {n}" for a, n in lines]
        self.where |= {"field": field, "lines": names}

    def wrong(self, field: str, expected: Any, got: Any, note: str) -> NoReturn:
        self.blame(field)
        self.where |= {"expected": _plain(expected), "got": _plain(got)}
        raise _Mismatch(note)

    def need(self, field: str) -> Any:
        if field not in self.reply:
            raise _Fault(f"the reply has no {field!r}: {self.reply!r:.200}")
        return self.reply[field]

    def same(self, field: str, expected: Any, got: Any, tolerance: float | None = None) -> Array:
        try:
            x = check_array(field, got, *np.shape(expected))
        except ValueError as error:
            self.blame(field)
            raise _Fault(str(error)) from None
        self.compared += 1
        gap = np.abs(x - expected).max()
        allowed = (tolerance or self.tolerance) * (1 + np.abs(expected).max())
        if gap > allowed:
            self.wrong(field, expected, got, f"off by {gap:.3g}, where {allowed:.2g} is allowed")
        return x

    def optional(self, prefix: str = "", **expected: Any) -> None:
        for name, value in expected.items():
            key = f"{self.where['op']} {prefix}{name}"
            if self.wide and name in _MATRICES:
                continue
            if name in self.state:
                self.reported.add(name)
                self.same(prefix + name, value, self.state[name])
            else:
                self.hidden.add(key)

    def best(self, field: str, values: Array, got: Any) -> int:
        """The candidate's row, if it is as good as the best."""
        if type(got) not in (int, float) or got not in range(len(values)):
            raise _Fault(f"a choice must be a row from 0 to {len(values) - 1}, not {got!r:.60}")
        row, top = int(got), values.max()
        self.compared += 1
        if values[row] < top - self.tolerance * (1 + abs(top)):
            worth = f"is worth {values[row]:.9g}" if values[row] > -np.inf else "is excluded"
            note = f"row {row} {worth}, and the best is worth {top:.9g}"
            self.wrong(field, fedpob.argmax(values), row, note)
        return row

    def items(self, what: str, value: Any, n: int) -> list[Any]:
        if not isinstance(value, list) or len(value) != n:
            raise _Fault(f"{what} must be a list of {n}, not {value!r:.60}")
        return value

    # Algorithms 1 and 3

    def agents(self) -> None:
        case, start = self.case, dict[str, Any](self.case.settings)
        arms = [_arms(n, case, self.rng) for n in case.pools]
        if self.name == "tie" and self.readings["trigger"] == "fresh":
            arms = [np.zeros_like(u) for u in arms]  # the one way to keep V = V_last after line 7
        team: list[Any]
        server: Any
        if self.algorithm == "pref":
            theta0 = np.round(fedpob.initial_theta(case.d, self.rng, case.sigma), 4)
            start |= {"kappa_mu": self.N, "theta0": theta0}
            team = [_PrefFollower(u, **start, **self.readings) for u in arms]
            server = fedpob.PrefServer(case.d, lam=start["lam"])
        else:
            team = [fedpob.Agent(u, **start, **self.readings) for u in arms]
            server = fedpob.Server(case.d)
            if self.role == "solo":
                del start["D"]
        self.ask("start", part=self.part, agents=self.N, d=case.d, **start, arms=arms)
        for self.t in range(1, case.rounds + 1):
            draws = self.rng.random(self.N)
            feedback = (draws < 0.5).astype(int) if self.algorithm == "pref" else draws.round(2)
            if self.role == "loop":
                self.loop(team, server, feedback)
            elif self.algorithm == "pref":
                self.duels(team, server, feedback)
            else:
                self.scores(team, server, feedback)

    def choice(self, agent: Any, got: Any) -> Any:
        look = self.optional if self.role != "loop" else lambda **expected: None
        if self.algorithm == "pref":
            first, second = self.items("a choice", got, 2)
            p1 = self.best("first", agent.u @ agent.theta, first)
            ucb = np.add(*agent.ucb(self.t, p1))
            look(ucb=ucb)
            if not agent.self_duels:
                ucb[p1] = -np.inf
            return p1, self.best("second", ucb, second)
        ucb = np.add(*agent.ucb())
        look(V=agent.V(), theta=agent.theta(), ucb=ucb)
        if not agent.repeats and not agent.played.all():
            ucb[agent.played] = -np.inf
        return self.best("choice", ucb, got)

    def trigger(self, team: Sequence[fedpob.Agent], got: bool) -> None:
        """Either answer is right when line 8 is close, unless log det I = 0 makes it exact."""
        value, D = max(agent.trigger_value for agent in team), team[0].D
        close = abs(value - D) <= self.tolerance * (1 + abs(value)) and self.name != "tie"
        self.compared += 1
        if got != (value > D) and not close:
            self.wrong("sync", value > D, got, f"line 8 compares {value:.9g} with D = {D:g}")

    def scores(self, team: Sequence[fedpob.Agent], server: fedpob.Server, feedback: Any) -> None:
        sync = False
        for a, agent in enumerate(team):
            self.ask("select", a)
            p = self.choice(agent, self.need("choice"))
            agent.observe(self.t, p, feedback[a])
            self.ask("observe", a, choice=p, feedback=feedback[a])
            self.optional(W_new=agent.W_new, b_new=agent.b_new)
            if self.role != "solo":
                self.optional(trigger_value=agent.trigger_value)
                if not isinstance(asks := self.need("sync"), bool):
                    raise _Fault(f"sync must be true or false, not {asks!r:.60}")
                self.trigger([agent], asks)
                sync |= asks
        if not sync or self.wide:
            return
        uploads = [agent.upload() for agent in team]
        for a, agent in enumerate(team):
            self.ask("upload", a)
            self.message(uploads[a])
            self.optional("state.", W_new=agent.W_new, b_new=agent.b_new)
        self.broadcast(team, server.aggregate(uploads), "V_last", "t_last")

    def duels(self, team: Sequence["_PrefFollower"], server: Any, feedback: Any) -> None:
        uploads = []
        for a, agent in enumerate(team):
            self.ask("select", a)
            pair = self.choice(agent, self.need("choice"))
            if self.wide:
                return
            self.ask("observe", a, choice=pair, feedback=feedback[a])
            self.ask("upload", a)
            agent.follow = lambda theta: self.same(
                "theta_a", theta, self.need("theta_a"), self.solver_tolerance
            )
            agent.observe(self.t, pair, feedback[a])
            uploads.append(agent.upload())
            self.message(uploads[a])
        self.broadcast(team, server.aggregate(uploads))

    def message(self, expected: Any) -> None:
        for name, value in expected._asdict().items():
            self.same(name, value, self.need(name))

    def broadcast(self, team: Sequence[Any], message: Any, *more: str) -> None:
        for a, agent in enumerate(team):
            agent.download(self.t, message)
            self.ask("download", a, **message._asdict())
            self.optional(**{name: getattr(agent, name) for name in (*message._fields, *more)})

    def loop(self, team: Sequence[Any], server: Any, feedback: Any) -> None:
        self.ask("round", feedback=feedback)
        choices, uploaded = (
            self.items("choices", self.need("choices"), self.N),
            self.need("uploaded"),
        )
        if not isinstance(uploaded, list) or any(type(a) not in (int, float) for a in uploaded):
            raise _Fault(f"uploaded must be a list of agents, not {uploaded!r:.60}")
        if uploaded:
            self.optional(played=self.N)
        for a, agent in enumerate(team):
            self.where["agent"] = a
            agent.observe(self.t, self.choice(agent, choices[a]), feedback[a])
        self.where["agent"] = None
        if self.algorithm == "fedpob":
            self.trigger(team, bool(uploaded))
            if not uploaded:
                return
        if sorted(uploaded) != list(range(self.N)):
            self.wrong("uploaded", list(range(self.N)), uploaded, "every agent uploads, once")
        message = server.aggregate([agent.upload() for agent in team])
        for agent in team:
            agent.download(self.t, message)

    # FedOne's clients, and the three servers

    def clients(self) -> None:
        n, V, relaxed = self.case.d, self.case.pools[0], self.readings["law"] == "relaxed"
        start = dict[str, Any](self.case.settings, length=n)
        if relaxed:
            start |= {"eta": start["eta"] / 200, "tau": 2.0}
        self.ask("start", part=self.part, agents=self.N, size=V, **start)
        noise = np.zeros((start["samples"] + relaxed, n, V))
        rounds = range(1, self.case.rounds + 1)
        words, draws = [str(j) for j in range(V)], lambda t, shape: noise
        team = [_Client(words, draws, **start, **self.readings) for _ in range(self.N)]
        for self.t in rounds:
            uploads = []
            for a in fedone.clients(self.N, min(self.N, 2 - self.t % 2), self.rng):
                noise[:] = np.round(self.rng.gumbel(size=noise.shape), 2)
                agent, losses = team[a], self.rng.random(int(start["samples"])).round(2)
                before, logits, _ = fedone.Agent.draw(agent, self.t)
                self.ask("select", a, noise=noise)
                tokens = np.zeros((agent.samples, n), dtype=np.intp)
                for r, prompt in enumerate(
                    self.items("a choice", self.need("choice"), len(tokens))
                ):
                    for i, token in enumerate(self.items("a prompt", prompt, n)):
                        self.where["token"] = [r, i]
                        tokens[r, i] = self.best("choice", logits[i] + noise[r, i], token)
                agent.drawn = before, logits, tokens
                agent.observe(self.t, agent.select(self.t), losses)
                self.ask("observe", a, choice=tokens, feedback=losses)
                self.optional(g=(before - agent.alpha) / agent.eta)
                self.ask("upload", a)
                uploads.append(agent.upload())
                self.message(uploads[-1])
            self.broadcast(team, fedone.Server(n, V).aggregate(uploads))

    def server(self) -> None:
        d, rng = self.case.d, self.rng
        start: _Json = {"d": d}
        if self.algorithm == "pref":
            start["lam"] = self.case.settings["lam"]
        elif self.algorithm == "fedone":
            start = {"length": d, "size": self.case.pools[0]}
        server = _REFERENCE[self.part](**start)
        self.ask("start", part=self.part, agents=self.N, **start)

        def upload() -> Any:
            x, y, z = rng.normal(size=(3, d)).round(1)
            if self.algorithm == "fedone":
                return fedone.Message(rng.random(server.shape).round(2))
            if self.algorithm == "pref":
                return fedpob.PrefUpload(y, z, np.outer(x, x).round(2))
            return fedpob.Upload(np.outer(x, x).round(2), (x * rng.random()).round(2))

        for self.t in range(1, 4):
            uploads = [upload() for _ in range(self.N)]
            self.ask("aggregate", uploads=[message._asdict() for message in uploads])
            self.message(server.aggregate(uploads))


class _PrefFollower(fedpob.PrefAgent):
    """Goes on from the candidate's answer to line 6, so that solver error does not build up."""

    follow: Callable[[Array], Array] | None = None

    def local_model(self, X: Array, omega: Array) -> Array:
        theta = super().local_model(X, omega)
        return self.follow(theta) if self.follow else theta


class _Client(fedone.Agent):
    """Goes on from the candidate's tokens."""

    drawn: tuple[Array, Array, fedone.Tokens]

    def draw(self, t: int) -> tuple[Array, Array, fedone.Tokens]:
        return self.drawn


# ---- A whole check -----------------------------------------------------------------------------


def check(
    parts: Mapping[str, Any],
    *,
    readings: Mapping[str, Any] | None = None,
    precision: str = "float64",
    state: bool = True,
    seed: int = 0,
    cases: Sequence[str] = (),
) -> _Json:
    """Check Python classes: `check({"fedpob-agent": MyAgent, "fedpob-server": MyServer})`.

    The classes take the reference's arguments, less the readings: `readings` only declares those.
    With `state`, attributes named as the reference's are compared too. `cases` picks some, each as
    "part" or "part/case". Returns the report of a pass, and otherwise raises AssertionError.
    """
    __tracebackhide__ = True  # pytest shows the report, not this function
    adapter, replay = (
        _Adapter(parts, readings, precision, state),
        "check(..., seed={}, cases=[{!r}])",
    )
    report = _verify(adapter.ask, seed, cases, lambda case: replay.format(seed, case))
    if report["result"] != "pass":
        stderr = adapter.traceback if report["result"] == "fault" else ""
        raise AssertionError(_text(report | {"stderr": stderr}))
    return report


def _ask(ask: _Ask, request: _Json) -> _Json:
    reply = ask(_plain(request))
    if "error" in reply:
        raise _Fault(f"the candidate reported an error: {reply['error']!s:.500}")
    return reply


def _hello(ask: _Ask) -> _Json:
    """What the candidate declares, with the defaults filled in."""
    reply = _ask(ask, {"op": "hello", "protocol": _PROTOCOL})
    options = {key: values for group in _READINGS.values() for key, values in group.items()}
    parts, readings = reply.get("parts"), reply.get("readings", {})

    def one_of(name: str, value: Any, allowed: Sequence[Any]) -> Any:
        if value not in allowed:
            shown = ", ".join(map(json.dumps, allowed))
            raise _Fault(f"{name} must be one of {shown}, not {value!r:.60}")
        return value

    one_of("protocol", reply.get("protocol"), [_PROTOCOL])
    if not isinstance(parts, list) or not parts:
        raise _Fault(f"parts must list at least one of {', '.join(_REFERENCE)}")
    if not isinstance(readings, dict):
        raise _Fault(f"readings must be an object, not {readings!r:.60}")
    for key, value in readings.items():
        one_of(key, value, options[one_of("a reading", key, list(options))])
    return {
        "parts": [one_of("a part", part, list(_REFERENCE)) for part in parts],
        "precision": one_of("precision", reply.get("precision", "float64"), list(_TOLERANCE)),
        "readings": {key: values[0] for key, values in options.items()} | readings,
    }


def _verify(ask: _Ask, seed: int, cases: Sequence[str], replay: Callable[[str], str]) -> _Json:
    seed = check_integer("the seed", seed, 0)
    for part, _, name in (case.partition("/") for case in cases):
        if part not in _REFERENCE:
            raise ValueError(f"no part {part!r}: choose from {', '.join(_REFERENCE)}")
        if name and name not in _cases(part):
            raise ValueError(f"{part} has no case {name!r}: choose from {', '.join(_cases(part))}")
    parts: dict[str, _Json] = {part: {"result": "not declared"} for part in _REFERENCE}
    report: _Json = {"format": 1, "result": "fault", "seed": seed, "parts": parts, "failures": []}
    try:
        hello = _hello(ask)
        if missing := sorted({case.partition("/")[0] for case in cases} - set(hello["parts"])):
            raise _Fault(f"the candidate does not declare {', '.join(missing)}")
    except _Fault as error:
        failure: _Json = {"kind": "fault", "op": "hello", "message": str(error)}
        return report | {"parts": {}, "failures": [failure]}
    report |= {"result": "pass", "precision": hello["precision"], "readings": hello["readings"]}
    for part in filter(hello["parts"].__contains__, _REFERENCE):
        names = [n for n in _cases(part) if not cases or {part, f"{part}/{n}"} & set(cases)]
        if not names or report["result"] == "fault":
            parts[part] = {"result": "not run"}
            continue
        passed = [p for p in parts if parts[p].get("cases") == _cases(p)]
        parts[part], failure = _part(ask, hello, part, names, seed, passed)
        if failure:
            failure["replay"] = replay(f"{part}/{failure['case']}")
            # FedOne's law changes the requests, so declaring the wrong one can cause a fault.
            if failure["kind"] == "mismatch" or part == "fedone-agent":
                failure["matches"] = next(_other_readings(ask, hello, part, seed), None)
            report["result"] = failure["kind"]
            report["failures"].append(failure)
    return report


def _part(
    ask: _Ask, hello: _Json, part: str, names: Sequence[str], seed: int, passed: Sequence[str] = ()
) -> tuple[_Json, _Json]:
    """A summary of the cases that passed, and the first failure if there is one."""
    summary: _Json = {"result": "pass", "cases": [], "comparisons": 0, "state": []}
    for name in names:
        trial = _Trial(ask, hello, part, name, seed, passed)
        try:
            trial.run()
        except (_Mismatch, _Fault) as error:
            kind = "mismatch" if isinstance(error, _Mismatch) else "fault"
            failure = {"kind": kind, "part": part, **trial.where, "message": str(error)}
            return summary | {"result": kind}, failure
        summary["cases"].append(name)
        summary["comparisons"] += trial.compared
        summary["state"] = sorted({*summary["state"], *trial.reported})
    return summary, {}


def _other_readings(ask: _Ask, hello: _Json, part: str, seed: int) -> Iterator[_Json]:
    """The changes to the declared readings with which every case passes, fewest changes first."""
    options, declared = _READINGS[part.split("-")[0]], hello["readings"]
    changes = [
        {key: value for key, value in zip(options, values, strict=True) if value != declared[key]}
        for values in product(*options.values())
    ]
    for change in [] if part.endswith("server") else sorted(changes, key=len)[1:]:
        summary, _ = _part(ask, hello | {"readings": declared | change}, part, _cases(part), seed)
        if summary["result"] == "pass":
            yield change


# ---- The report and the command ----------------------------------------------------------------


def _text(report: _Json) -> str:
    out = []
    for failure in report["failures"]:
        place = [
            f"{k} {failure[k]}" for k in ("case", "round", "agent") if failure.get(k) is not None
        ]
        kind = {"mismatch": "MISMATCH", "fault": "ADAPTER FAULT"}[failure["kind"]]
        out.append(f"{kind} in {', '.join([failure.get('part', 'hello'), *place])}")
        groups = groupby(failure.get("lines", ()), lambda line: line.rpartition(" ")[0])
        lines = [f"{head} {' or '.join(x.split()[-1] for x in group)}" for head, group in groups]
        token = " (prompt {}, position {})".format(*failure["token"]) if "token" in failure else ""
        rows = {
            "where": "; or ".join(lines),
            "reply": f"{failure['op']}: {failure.get('field', '')}{token}".removesuffix(": "),
            **{key: _shown(failure[key]) for key in ("expected", "got") if key in failure},
            "why": failure["message"],
            "reading": failure.get("matches")
            and f"every case passes if you declare {json.dumps(failure['matches'])}",
            "replay": failure.get("replay"),
        }
        out += [f"  {label:9}{value}" for label, value in rows.items() if value] + [""]
    if report["failures"] and report.get("stderr"):
        out += ["The candidate's standard error ends:"]
        out += [f"  | {line}" for line in report["stderr"].splitlines()] + [""]
    ran = {part: summary for part, summary in report["parts"].items() if "cases" in summary}
    for part, summary in ran.items():
        detail = f"{len(summary['cases'])} of {len(_cases(part))} cases passed"
        if summary["result"] == "pass":
            state = ", ".join(summary["state"]) or "none"
            detail += f", {summary['comparisons']} comparisons; state: {state}"
        out.append(f"{part:15}{summary['result']:10}{detail}")
    for reason in ("not run", "not declared"):
        if left := [part for part, s in report["parts"].items() if s["result"] == reason]:
            out.append(f"{reason:15}{', '.join(left)}")
    verdict = report["result"].upper()
    if "readings" in report:
        used = [part.split("-")[0] for part in ran]
        keys = [key for name in _READINGS if name in used for key in _READINGS[name]]
        readings = [f"{key}={report['readings'][key]}".lower() for key in keys]
        verdict += f" (seed {report['seed']}, {report['precision']}; {', '.join(readings)})"
    return "\n".join(printable(line) for line in [*out, verdict])


def _shown(value: Any) -> str:
    if isinstance(value, list):
        more = [f"... {len(value)} in all"] if len(value) > _SMALL else []
        return f"[{', '.join([*map(_shown, value[:_SMALL]), *more])}]"
    return f"{value:.10g}" if isinstance(value, float) else json.dumps(value)


def add_commands(command: Callable[..., Any]) -> None:
    """The released way to add `fedpob verify`, which lives in `fedpob.cli`."""
    from fedpob.cli._verify import add_command

    add_command(command)
