"""The wire of `fedpob verify`: one JSON object a line, each way (docs/conformance.md).

`serve` is the candidate's end, for Python classes shaped like those of fedpob.py, and `_Child` is
the checker's end. `python -m fedpob.adapter` serves the reference.
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping, Sequence
from typing import IO, Any, cast

import numpy as np

import fedpob
from fedpob import fedone

_Json = dict[str, Any]

_PROTOCOL = 1
_SMALL = 8  # above this dimension, no d × d matrix crosses the wire
_LONGEST_REPLY = 1_000_000  # bytes; a real one is under 10,000

_REFERENCE: _Json = {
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
_MESSAGES: dict[str, tuple[Any, Any]] = {  # up, down
    "fedpob": (fedpob.Upload, fedpob.Broadcast),
    "pref": (fedpob.PrefUpload, fedpob.PrefBroadcast),
    "fedone": (fedone.Message, fedone.Message),
}
_STATE: dict[str, dict[str, tuple[str, ...]]] = {  # what an agent may report after each request
    "fedpob": {
        "select": ("V", "theta", "ucb"),
        "observe": ("W_new", "b_new", "trigger_value"),
        "upload": ("W_new", "b_new"),
        "download": ("W_sync", "b_sync", "V_last", "t_last"),
    },
    "pref": {"select": ("ucb",), "download": ("theta", "W_sync")},
    "fedone": {"observe": ("g",), "download": ("alpha",)},
}
_MATRICES = ("V", "V_last", "W_new", "W_sync")


# ---- The candidate's end -----------------------------------------------------------------------


def serve(
    parts: Mapping[str, Any],
    *,
    readings: Mapping[str, Any] | None = None,
    precision: str = "float64",
    state: bool = True,
) -> None:
    """Answer the checker on standard input and output. The arguments are those of `check`."""
    adapter, wire = _Adapter(parts, readings, precision, state), sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # a stray print() must not reach the wire
        for line in sys.stdin:
            reply = adapter.ask(json.loads(line))
            if "error" in reply:
                print(adapter.traceback, end="", file=sys.stderr, flush=True)
            print(json.dumps(reply), file=wire, flush=True)


class _Adapter:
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
        self.parts, self.state, self.traceback = parts, state, ""
        self.hello = {"protocol": _PROTOCOL, "parts": list(parts), "precision": precision}
        self.hello["readings"] = dict(readings or {})

    def ask(self, request: _Json) -> _Json:
        ops = {"start": self.start, "aggregate": self.aggregate, "round": self.round}
        try:
            op = request["op"]
            return cast(
                _Json, _plain(self.hello if op == "hello" else ops.get(op, self.act)(request))
            )
        except Exception as error:
            self.traceback = traceback.format_exc()
            return {"error": f"{type(error).__name__}: {error}"}

    def start(self, request: _Json) -> _Json:
        self.algorithm, role = request["part"].split("-")
        self.up, self.down = _MESSAGES[self.algorithm]
        self.solo, self.wide = role == "solo", request.get("d", 0) > _SMALL
        self.noise: dict[int, Any] = {}
        made = self.parts[request["part"]]
        self.play_round: Any
        agent, server, self.play_round = made if role == "loop" else (made, made, None)
        if role != "server":
            self.agents = [self.agent(agent, request, a) for a in range(request["agents"])]
        if role in ("server", "loop"):
            sizes = ("length", "size") if self.algorithm == "fedone" else ("d",)
            settings = {"lam": request["lam"]} if self.algorithm == "pref" else {}
            self.server = server(*(request[name] for name in sizes), **settings)
        return {}

    def agent(self, make: Any, request: _Json, a: int) -> Any:
        names = ("lam", "nu", "D", "kappa_mu", "delta", "length", "samples", "eta", "tau")
        settings = {name: request[name] for name in names if name in request}
        if self.algorithm == "fedone":  # token j is the text "j"
            vocabulary = [str(j) for j in range(request["size"])]
            return make(vocabulary, lambda t, shape: np.array(self.noise[a]), **settings)
        theta0 = [np.array(request["theta0"])] if self.algorithm == "pref" else []
        return make(np.array(request["arms"][a]), *theta0, **settings)

    def act(self, request: _Json) -> _Json:
        op, t, agent = request["op"], request.get("t"), self.agents[request["agent"]]
        reply: _Json = {}
        if op == "select":
            self.noise[request["agent"]] = request.get("noise")
            reply["choice"] = agent.select(t)
            if self.algorithm == "fedone":
                reply["choice"] = [[int(j) for j in text.split()] for text in reply["choice"]]
        elif op == "observe":
            choice, feedback = request["choice"], request["feedback"]
            if self.algorithm == "fedone":
                choice, feedback = [" ".join(map(str, row)) for row in choice], np.array(feedback)
            agent.observe(t, tuple(choice) if self.algorithm == "pref" else choice, feedback)
            if self.algorithm == "fedpob" and not self.solo:
                reply["sync"] = agent.wants_sync()
        elif op == "upload":
            reply = _fields(self.up, agent.upload())
        elif op == "download":
            agent.download(t, _message(self.down, request))
        else:
            raise ValueError(f"unknown op {op!r}")
        state = {}
        for name in _STATE[self.algorithm].get(op, ()) if self.state else ():
            if not (self.wide and name in _MATRICES) and hasattr(agent, name):
                value = getattr(agent, name)
                if callable(value):
                    duel = (self.algorithm, name) == ("pref", "ucb")
                    value = value(t, reply["choice"][0]) if duel else value()
                state[name] = sum(value) if name == "ucb" and isinstance(value, tuple) else value
        return {**reply, "state": state} if state else reply

    def aggregate(self, request: _Json) -> _Json:
        uploads = [_message(self.up, fields) for fields in request["uploads"]]
        return _fields(self.down, self.server.aggregate(uploads))

    def round(self, request: _Json) -> _Json:
        choices: dict[int, Any] = {}
        uploaded: list[int] = []
        state: _Json = {}

        def answer(t: int, a: int, choice: Any) -> Any:
            choices[a] = choice
            return request["feedback"][a]

        class Watched:
            def __init__(self, a: int, agent: Any) -> None:
                self.a, self.agent = a, agent

            def __getattr__(self, name: str) -> Any:
                return getattr(self.agent, name)

            def upload(self) -> Any:
                uploaded.append(self.a)
                state.setdefault("played", len(choices))
                return self.agent.upload()

        agents = [Watched(a, agent) for a, agent in enumerate(self.agents)]
        self.play_round(request["t"], agents, self.server, answer)
        reply = {"choices": [choices[a] for a in sorted(choices)], "uploaded": uploaded}
        return {**reply, "state": state} if state and self.state else reply


def _message(kind: Any, fields: _Json) -> Any:
    return kind(*(np.array(fields[name]) for name in kind._fields))


def _fields(kind: Any, message: Any) -> _Json:
    """A message's fields by name or, from a plain tuple, in the reference's order."""
    if all(hasattr(message, name) for name in kind._fields):
        return {name: getattr(message, name) for name in kind._fields}
    return dict(zip(kind._fields, message, strict=True))


def _plain(value: Any) -> Any:
    """A copy made of the types that JSON has."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


# ---- The checker's end -------------------------------------------------------------------------


class _Fault(Exception):
    """The candidate broke the protocol, so its algorithm could not be judged."""


class _Child:
    """A candidate in its own process group. Threads hold the pipes, so that no call can block."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        pipe = subprocess.PIPE
        try:
            self.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise ValueError(f"cannot start {command[0]}: {error.strerror}") from None
        self.timeout, self.tail = timeout, b""
        self.fault: _Fault | None = None
        self.requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.threads = [threading.Thread(target=f, daemon=True) for f in (self.talk, self.listen)]
        for thread in self.threads:
            thread.start()

    def talk(self) -> None:
        stdin, stdout = cast(tuple[IO[bytes], IO[bytes]], (self.process.stdin, self.process.stdout))
        with contextlib.suppress(OSError), stdout, stdin:
            while request := self.requests.get():
                stdin.write(request)
                stdin.flush()
                self.replies.put(stdout.readline(_LONGEST_REPLY + 1))
        self.replies.put(b"")

    def listen(self) -> None:
        with cast(IO[bytes], self.process.stderr) as stderr:
            while chunk := os.read(stderr.fileno(), 65536):
                self.tail = (self.tail + chunk)[-4000:]

    def ask(self, request: _Json) -> _Json:
        if not self.fault:
            try:
                return self.exchange(request)
            except _Fault as error:
                self.fault = error  # a late reply would be taken for the next one
        raise self.fault

    def exchange(self, request: _Json) -> _Json:
        self.requests.put(json.dumps(request).encode() + b"\n")
        try:
            line = self.replies.get(timeout=self.timeout)
        except queue.Empty:
            if self.process.poll() is None:
                hint = "flush each line, or raise --timeout"
                raise _Fault(f"no reply within {self.timeout:g} s ({hint})") from None
            line = b""
        if not line:
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = self.process.wait(2)
                ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
                raise _Fault(f"the candidate {ending} before it replied")
            raise _Fault("the candidate closed its standard input or output before it replied")
        if len(line) > _LONGEST_REPLY:
            raise _Fault(f"the reply is longer than {_LONGEST_REPLY:,} bytes")
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(reply := json.loads(line), dict):
                return reply
        text = line.decode(errors="replace").strip()
        raise _Fault(f"the reply is not a JSON object (log to standard error): {text!r:.200}")

    def close(self) -> str:
        """End the candidate and whatever it started. Returns the end of its standard error."""
        self.requests.put(b"")
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)  # time to see the end of its input and leave by itself
        finally:
            if hasattr(os, "killpg"):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.wait()
        for thread in self.threads:
            thread.join(1)
        return self.tail.decode(errors="replace")


if __name__ == "__main__":
    serve(_REFERENCE)
