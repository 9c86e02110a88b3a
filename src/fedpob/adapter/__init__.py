"""The candidate's end of `fedpob verify`: one JSON object a line, each way (docs/conformance.md).

`serve` speaks for Python classes shaped like those of fedpob.py, and `python -m fedpob.adapter`
serves the reference. Read `_protocol.py` first: it holds what both ends agree on.
"""

import contextlib
import dis
import json
import sys
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import fedpob
from fedpob import fedone
from fedpob.adapter._protocol import MATRICES, PROTOCOL, SMALL, Json, plain

__all__ = ["serve"]

REFERENCE: Json = {
    "fedpob-solo": fedpob.Agent,
    "fedpob-agent": fedpob.Agent,
    "fedpob-server": fedpob.Server,
    "fedpob-loop": (fedpob.Agent, fedpob.Server, fedpob.play_round),
    "pref-agent": fedpob.PrefAgent,
    "pref-server": fedpob.PrefServer,
    "pref-loop": (fedpob.PrefAgent, fedpob.PrefServer, fedpob.play_round),
    "fedone-agent": fedone.Agent,
    "fedone-server": fedone.Server,
}
_UPLOAD = {"fedpob": fedpob.Upload, "pref": fedpob.PrefUpload, "fedone": fedone.Message}
_BROADCAST = {"fedpob": fedpob.Broadcast, "pref": fedpob.PrefBroadcast, "fedone": fedone.Message}
_SETTINGS = "lam nu D kappa_mu delta length samples eta tau"

# What an agent may report after each request, in the order of the pseudocode.
_STATE = {
    ("fedpob", "start"): ("W_sync", "b_sync", "W_new", "b_new", "V_last", "t_last"),
    ("fedpob", "select"): ("V", "theta", "ucb"),
    ("fedpob", "observe"): ("W_new", "b_new", "trigger_value", "W_sync", "b_sync"),
    ("fedpob", "upload"): ("W_new", "b_new"),
    ("fedpob", "download"): ("W_sync", "b_sync", "V_last", "t_last"),
    ("pref", "start"): ("theta", "W_sync", "grad_L"),
    ("pref", "select"): ("ucb",),
    ("pref", "download"): ("theta", "W_sync"),
    ("fedone", "start"): ("alpha",),
    ("fedone", "observe"): ("g",),
    ("fedone", "download"): ("alpha",),
}
# What else a request computes. These names only help to place an exception.
_PREPARED = {
    ("pref", "select"): ("first",),
    ("pref", "observe"): ("theta_a", "grad_L", "W_new"),
    ("fedone", "observe"): ("alpha",),
}


def serve(
    parts: Mapping[str, Any],
    *,
    readings: Mapping[str, Any] | None = None,
    precision: str = "float64",
    state: bool = True,
) -> None:
    """Answer the checker on standard input and output. The arguments are those of `check`."""
    adapter = Adapter(parts, readings, precision, state)
    wire = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # a stray print() must not reach the wire
        for line in sys.stdin:
            reply = adapter.ask(json.loads(line))
            print(json.dumps(reply, default=repr), file=wire, flush=True)
    print(adapter.close(), end="", file=sys.stderr)


class Adapter:
    """Turns requests into calls of Python objects, and their results into replies."""

    def __init__(
        self,
        parts: Mapping[str, Any],
        readings: Mapping[str, Any] | None = None,
        precision: str = "float64",
        state: bool = True,
    ) -> None:
        if not isinstance(parts, Mapping):
            raise ValueError('name each part, as in {"fedpob-agent": MyAgent}')
        self.parts = parts
        self.readings = dict(readings or {})
        self.precision = precision
        self.reports_state = state
        self.traceback = ""

        self.algorithm = ""  # `start` sets these for each case
        self.agents: list[Any] = []

    def ask(self, request: Json) -> Json:
        try:
            reply = self.answer(request)
        except Exception as error:
            reply = self.confess(error, request)
        copy: Json = plain(reply)
        return copy

    def close(self) -> str:
        """The traceback of the first exception. Later ones tend to follow from it."""
        return self.traceback

    def answer(self, request: Json) -> Json:
        whole: dict[str, Callable[[Json], Json]] = {
            "hello": self.hello,
            "start": self.start,
            "aggregate": self.aggregate,
            "round": self.round,
        }
        if request["op"] in whole:
            return whole[request["op"]](request)

        act = {
            "select": self.select,
            "observe": self.observe,
            "upload": self.upload,
            "download": self.download,
        }[request["op"]]
        reply = act(self.agents[request["agent"]], request)
        names = _STATE.get((self.algorithm, request["op"]), ())
        if state := self.state(request, names, reply):
            reply["state"] = state
        return reply

    # Building the candidate's objects

    def hello(self, request: Json) -> Json:
        return {
            "protocol": PROTOCOL,
            "parts": list(self.parts),
            "precision": self.precision,
            "readings": self.readings,
        }

    def start(self, request: Json) -> Json:
        self.algorithm, self.role = request["part"].split("-")
        self.wide = request.get("d", 0) > SMALL
        self.noise: dict[int, Any] = {}

        given = self.parts[request["part"]]
        if self.role == "server":
            self.server = self.new_server(given, request)
            return {}
        if self.role == "loop":
            given, make_server, self.play_round = given
            self.server = self.new_server(make_server, request)
        self.agents = [self.new_agent(given, request, a) for a in range(request["agents"])]
        if self.role == "loop":
            return {}
        state = self.state({"agent": 0}, _STATE[self.algorithm, "start"], {})
        return {"state": state} if state else {}

    def new_agent(self, make: Any, request: Json, a: int) -> Any:
        settings = {name: request[name] for name in _SETTINGS.split() if name in request}
        if self.algorithm == "fedone":
            vocabulary = [str(j) for j in range(request["size"])]  # token j is the text "j"
            return make(vocabulary, lambda t, shape: np.array(self.noise[a]), **settings)
        arms = np.array(request["arms"][a])
        if self.algorithm == "pref":
            return make(arms, np.array(request["theta0"]), **settings)
        return make(arms, **settings)

    def new_server(self, make: Any, request: Json) -> Any:
        if self.algorithm == "fedone":
            return make(request["length"], request["size"])
        if self.algorithm == "pref":
            return make(request["d"], lam=request["lam"])
        return make(request["d"])

    # Calling them

    def select(self, agent: Any, request: Json) -> Json:
        if self.algorithm != "fedone":
            return {"choice": agent.select(request["t"])}
        self.noise[request["agent"]] = request["noise"]
        prompts = agent.select(request["t"])
        return {"choice": [[int(j) for j in prompt.split()] for prompt in prompts]}

    def observe(self, agent: Any, request: Json) -> Json:
        choice = request["choice"]
        feedback = request["feedback"]
        if self.algorithm == "pref":
            choice = tuple(choice)
        if self.algorithm == "fedone":
            choice = [" ".join(map(str, tokens)) for tokens in choice]
            feedback = np.array(feedback)
        agent.observe(request["t"], choice, feedback)
        if (self.algorithm, self.role) == ("fedpob", "agent"):
            return {"sync": agent.wants_sync()}
        return {}

    def upload(self, agent: Any, request: Json) -> Json:
        return _fields(_UPLOAD[self.algorithm], agent.upload())

    def download(self, agent: Any, request: Json) -> Json:
        agent.download(request["t"], _message(_BROADCAST[self.algorithm], request))
        return {}

    def aggregate(self, request: Json) -> Json:
        uploads = [_message(_UPLOAD[self.algorithm], fields) for fields in request["uploads"]]
        return _fields(_BROADCAST[self.algorithm], self.server.aggregate(uploads))

    def round(self, request: Json) -> Json:
        choices: dict[int, Any] = {}
        uploaded: list[int] = []
        state: Json = {}

        def feedback(t: int, a: int, choice: Any) -> Any:
            choices[a] = choice
            return request["feedback"][a]

        def note_upload(a: int) -> None:
            uploaded.append(a)
            state.setdefault("played", len(choices))

        agents = [_watched(agent, a, note_upload) for a, agent in enumerate(self.agents)]
        self.play_round(request["t"], agents, self.server, feedback)
        reply: Json = {"choices": [choices[a] for a in sorted(choices)], "uploaded": uploaded}
        if state and self.reports_state:
            reply["state"] = state
        return reply

    # Reading their state

    def state(self, request: Json, names: Sequence[str], reply: Json) -> Json:
        """Those of the named attributes, or methods' results, that the agent has."""
        if not self.reports_state:
            return {}
        agent = self.agents[request["agent"]]
        state = {}
        for name in names:
            if (self.wide and name in MATRICES) or not hasattr(agent, name):
                continue
            value = getattr(agent, name)
            if callable(value) and (self.algorithm, name) == ("pref", "ucb"):
                value = value(request["t"], reply["choice"][0])
            elif callable(value):
                value = value()
            if name == "ucb" and isinstance(value, tuple):  # the mean and the bonus
                value = sum(value)
            state[name] = value
        return state

    def confess(self, error: Exception, request: Json) -> Json:
        """The reply to a request that raised: where it did, and what it had computed by then."""
        self.traceback = self.traceback or "".join(traceback.format_exception(error))
        reply: Json = {"error": f"{type(error).__name__}: {error}"}
        if code := _own_line(error):
            reply["code"] = code

        step = (self.algorithm, request["op"])
        names = _STATE.get(step, ()) + _PREPARED.get(step, ())
        name = _unfinished(error, names)
        if self.reports_state and name:
            reply["computing"] = name
        if name and step == ("fedpob", "select"):  # only there is each value made from the last
            with contextlib.suppress(Exception):  # a broken agent's methods may raise again
                reply["state"] = self.state(request, names[: names.index(name)], {})
        return reply


def _watched(agent: Any, a: int, note_upload: Callable[[int], None]) -> Any:
    """A stand-in for agent a that tells when it uploads."""

    class Watched:
        def __getattr__(self, name: str) -> Any:
            return getattr(agent, name)

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(agent, name, value)

        def upload(self) -> Any:
            note_upload(a)
            return agent.upload()

    return Watched()


def _message(kind: Any, fields: Json) -> Any:
    return kind(*(np.array(fields[name]) for name in kind._fields))


def _fields(kind: Any, message: Any) -> Json:
    """A message's fields by name or, from a plain tuple, in the reference's order."""
    if all(hasattr(message, name) for name in kind._fields):
        return {name: getattr(message, name) for name in kind._fields}
    if not isinstance(message, Collection) or len(message) != len(kind._fields):
        raise TypeError(f"the message must be ({', '.join(kind._fields)}), not {message!r:.60}")
    return dict(zip(kind._fields, message, strict=True))


def _own_line(error: Exception) -> str | None:
    """The last line that ran in the candidate's file, which is the first file after this one."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
    if not frames:
        return None
    last = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    return f"{Path(last.filename).name}, line {last.lineno}: {last.line}"


def _unfinished(error: Exception, names: Sequence[str]) -> str | None:
    """Which value the code that raised was working on: it is a method, or the next one stored."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        if frame.f_code.co_name in names:
            return frame.f_code.co_name
        for instruction in dis.get_instructions(frame.f_code):
            stores = instruction.opname.startswith("STORE") and instruction.argval in names
            if stores and instruction.offset >= frame.f_lasti:
                return str(instruction.argval)
    return None
