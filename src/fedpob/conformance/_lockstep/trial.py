"""What the trials of all algorithms share: asking, comparing, and blaming a line.

A trial runs the reference beside the candidate. It accepts any choice within tolerance of the
best, and goes on with the candidate's choice. Every message that it sends is the reference's.
A wrong value is blamed on its doubts, as in a log: see `_engine/doubts.py`.
"""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

import fedpob
from fedpob import Array
from fedpob.adapter._protocol import MATRICES, READINGS, SMALL, Fault, Json, plain
from fedpob.conformance._engine.doubts import Doubts
from fedpob.conformance._engine.lines import Line, line_name
from fedpob.conformance._lockstep.cases import CASES
from fedpob.conformance._lockstep.findings import Finding, Findings
from fedpob.conformance._lockstep.hints import hint
from fedpob.conformance._lockstep.replies import need, read_list, read_numbers, read_row
from fedpob.conformance._log.header import FORMAT

Ask = Callable[[Json], Json]

_TOLERANCE = {"float64": 1e-9, "float32": 1e-4}
_INPUTS_SHOWN = 60  # numbers


class Hello(NamedTuple):
    """What the candidate declares, with the defaults filled in."""

    parts: list[str]
    precision: str
    readings: Json


class _CaseOver(Exception):
    """The candidate has failed in a way that leaves nothing more to learn from this case."""


class Trial:
    """One case of one part."""

    # For each request, the line that makes each value.
    LINES: ClassVar[dict[str, dict[str, Line]]]

    def __init__(
        self, ask: Ask, hello: Hello, part: str, name: str, seed: int, findings: Findings
    ) -> None:
        self.wire = ask
        self.part = part
        self.name = name
        self.findings = findings
        algorithm, self.role = part.split("-")
        self.case = CASES[algorithm][name]
        self.N = len(self.case.pools)
        self.rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        self.precision = hello.precision
        self.readings = {key: hello.readings[key] for key in READINGS[algorithm]}
        self.tolerance = _TOLERANCE[hello.precision] * self.case.slack

        self.t = 0
        self.op = "start"
        self.a: int | None = None
        self.reply: Json = {}
        self.state: Json = {}
        self.inputs: Json = {}  # of the value that was made last
        self.doubts = Doubts()
        self.causes: dict[Line, str] = {}  # lines whose values were seen to be off, and how
        self.failed = False
        self.settings: Json = {}  # the first line of the log, if a log can describe the case
        self.log: list[Json] = []  # the decisions

    def play(self) -> None:
        raise NotImplementedError

    def run(self) -> None:
        """Play the case. A fault is listed, and raised again."""
        try:
            with contextlib.suppress(_CaseOver):
                self.play()
                self.report_error()
        except Fault as fault:
            self.failed = True
            self.findings.add(self.fault(fault), set())
            raise
        except ValueError:
            if not self.failed:  # after a wrong answer, the reference may be led out of its range
                raise
        if self.settings and self.log:
            self.findings.logs.append([{"format": FORMAT} | self.settings, *self.log])

    # Asking

    def ask(self, op: str, a: int | None = None, **fields: Any) -> None:
        self.report_error()
        self.op = op
        self.a = a
        request: Json = {"op": op}
        if a is not None:
            request["agent"] = a
        if self.t:
            request["t"] = self.t
        self.reply = self.wire(plain(request | fields))
        self.state = self.reply.get("state", {})
        if not isinstance(self.state, dict):
            raise Fault(f"state must be an object, not {self.state!r:.60}")

    def start(self, **fields: Any) -> None:
        self.ask("start", part=self.part, agents=self.N, **fields)
        if "error" in self.reply and "code" not in self.reply:  # no code of the algorithm has run
            raise Fault(f"the candidate reported an error: {self.reply['error']!s:.500}")
        self.report_error()

    def need(self, field: str) -> Any:
        self.report_error()
        return need(self.reply, field)

    # Following the values

    def starts_with(self, **values: Any) -> None:
        """Code may fill in a value when it first needs it, so a bad start alone is no failure."""
        line = self.LINES["start"]["all"]
        for name, value in values.items():
            doubted = bool(np.any(value))  # a zero is hard to get wrong
            seen = self.glance(name, value)
            if seen is not None:
                doubted = not seen
            if seen is False:
                self.causes[line] = f"{name} was already wrong after start"
            if doubted and not self.vouched(name):
                for a in range(self.N):
                    self.doubts.made((a, name), [line])

    def keeps(self, set_by: Line, **values: Any) -> None:
        """Values that this request should leave alone. A change is no failure until it matters."""
        for name, value in values.items():
            if not self.doubts.of((self.a, name)) and self.glance(name, value) is False:
                self.doubts.made((self.a, name), [set_by])
                self.causes[set_by] = f"{name} changed in {self.op}: do two names share one array?"

    def glance(self, name: str, expected: Any) -> bool | None:
        """Whether a value in the state is right, or None if it is missing or malformed."""
        try:
            got = read_numbers(name, self.state[name], np.shape(expected))
        except (KeyError, Fault):
            return None
        return bool((np.abs(got - expected) <= self.allowed(expected)).all())

    def made(self, name: str, /, **inputs: Any) -> None:
        """In the current request, the candidate makes this value from these."""
        lines = {self.LINES[self.op][name]}
        if self.role == "loop":
            lines |= self.unseen_in_loop()
        self.doubts.made((self.a, name), lines, [(self.a, source) for source in inputs])
        self.inputs = inputs

    def shows(self, name: str, expected: Any, /, **inputs: Any) -> None:
        """A value that the candidate may report in its state."""
        self.made(name, **inputs)
        if self.vouched(name):
            self.doubts.seen((self.a, name))
        elif name in self.state and not self.left_out(name):
            self.findings.reported.add(name)
            self.compare(name, expected, self.state[name], in_state=True)

    def sends(self, name: str, expected: Any, /, **inputs: Any) -> None:
        """A value that its reply must have."""
        self.made(name, **inputs)
        self.compare(name, expected, self.need(name))

    def left_out(self, name: str) -> bool:
        return name in MATRICES and self.case.d > SMALL

    def vouched(self, name: str) -> bool:
        """Whether a matrix that is too large to report was right in all the smaller cases."""
        return self.left_out(name) and name in self.findings.reported - self.findings.wrong

    # Comparing

    def allowed(self, expected: Any) -> float:
        return self.tolerance * (1 + float(np.abs(expected).max()))

    def compare(
        self, name: str, expected: Any, got: Any, allowed: Any = None, in_state: bool = False
    ) -> Array:
        """The candidate's numbers. `allowed` may be one for each entry."""
        if allowed is None:
            allowed = self.allowed(expected)
        numbers = read_numbers(name, got, np.shape(expected))
        self.findings.comparisons += 1
        gaps = np.abs(numbers - expected)
        if (gaps <= allowed).all():
            self.doubts.seen((self.a, name))
            return numbers

        more: Json = {}
        if in_state and self.op == "upload":  # its reply has fields of the same names
            more["field"] = f"state.{name}"
        if not np.isfinite(numbers).all():
            self.wrong(name, expected, numbers, f"{name} is not finite", **more)
            raise _CaseOver
        why = f"off by {gaps.max():.3g}, where {np.min(allowed):.2g} is allowed"
        self.wrong(name, expected, numbers, why, **more)
        return numbers

    def chooses(self, name: str, values: Array, got: Any, **more: Any) -> int:
        """The candidate's row, which should be as good as the best. Rows at -inf are barred."""
        row = read_row(name, got, len(values))
        self.findings.comparisons += 1
        best = values.max()
        if values[row] >= best - self.allowed(values[values > -np.inf]):
            return row
        why = f"row {row} is worth {values[row]:.9g}, and the best is worth {best:.9g}"
        if values[row] == -np.inf:
            why = f"row {row} is excluded, and the best is worth {best:.9g}"
        self.wrong(name, fedpob.argmax(values), row, why, **more)
        return row

    # Blaming

    def wrong(self, name: str, expected: Any, got: Any, why: str, **more: Any) -> None:
        lines = self.doubts.lines((self.a, name))
        for line, cause in self.causes.items():
            if line in lines:
                lines = {line}
                why += f"; {cause}"
        details = {"field": name, "expected": expected, "got": got}
        if 0 < sum(np.size(value) for value in self.inputs.values()) <= _INPUTS_SHOWN:
            details["inputs"] = self.inputs
        self.findings.wrong.add(name)
        self.mismatch(why, lines, details | more)
        if self.findings.first_only:
            raise _CaseOver

    def report_error(self) -> None:
        """End the case if the last request raised. Its state has been compared by now."""
        if "error" in self.reply:
            self.crash()

    def crash(self) -> NoReturn:
        if self.failed:  # a wrong value came first, and is the likelier cause
            raise _CaseOver
        steps = self.LINES[self.op]
        lines = set(steps.values())
        details: Json = {}
        name = str(self.reply.get("computing"))
        if name in steps:
            lines = {steps[name]}
            details["field"] = name
        if self.role == "loop" and self.op == "round":
            lines |= self.unseen_in_loop()
        if "code" in self.reply:
            details["code"] = f"{self.reply['code']!s:.300}"
        self.mismatch(f"your code raised {self.reply['error']!s:.500}", lines, details)
        raise _CaseOver

    def mismatch(self, why: str, lines: set[Line], details: Any) -> None:
        self.failed = True
        failure = self.failure(why)
        failure["lines"] = [line_name(line) for line in sorted(lines)]
        failure.update(details)
        if advice := hint(failure, self.case.d):
            failure["hint"] = advice
        self.findings.add(failure, lines)

    def fault(self, fault: Fault) -> Finding:
        failure = self.failure(str(fault))
        failure["kind"] = "fault"
        if lines := self.doubts.lines((self.a, fault.field)):
            failure["field"] = fault.field
            failure["lines"] = [line_name(line) for line in sorted(lines)]
        return failure

    def failure(self, why: str) -> Finding:
        return {
            "kind": "mismatch",
            "part": self.part,
            "case": self.name,
            "round": self.t or None,
            "agent": self.a,
            "op": self.op,
            "message": why,
        }

    # Steps that several algorithms have

    def each_round(self) -> Iterator[int]:
        while self.t < self.case.rounds:
            self.t += 1
            yield self.t

    def this_round(self, values: tuple[Any, ...]) -> Any:
        """The current one of values that take turns."""
        return values[(self.t - 1) % len(values)]

    def for_each_agent(self, draw: Callable[[int], Any], N: int) -> list[Any]:
        if self.case.twins:
            return [draw(0)] * N
        return [draw(a) for a in range(N)]

    def draw_arms(self) -> list[Array]:
        case = self.case
        return self.for_each_agent(
            lambda a: case.scale * case.pool(self.rng, case.pools[a], case.d), self.N
        )

    def draw_feedback(self) -> Array:
        feedback = self.case.feedback(self.rng, self.N)
        if self.case.twins:
            feedback[:] = feedback[0]
        return feedback

    def loop_round(self, feedback: Array) -> tuple[list[Any], list[Any]]:
        """Have a loop play a round: its choices, and who uploaded."""
        self.ask("round", feedback=feedback)
        choices = read_list("choices", self.need("choices"), self.N)
        uploaded = self.need("uploaded")
        if not isinstance(uploaded, list) or any(type(a) not in (int, float) for a in uploaded):
            raise Fault(f"uploaded must be a list of agents, not {uploaded!r:.60}")
        if uploaded and "played" in self.state:
            self.findings.reported.add("played")
            self.doubts.made((None, "played"), [self.LINES["round"]["played"]])
            self.inputs = {}
            self.compare("played", self.N, self.state["played"], allowed=0)
        return choices, uploaded

    def unseen_in_loop(self) -> set[Line]:
        """A loop hides its agents and server, and unless it shows otherwise, how it syncs."""
        lines = set(self.findings.suspects)
        if "played" not in self.findings.reported - self.findings.wrong:
            lines.add(self.LINES["round"]["played"])
        if "uploaded" in self.findings.wrong:
            lines.add(self.LINES["round"]["uploaded"])
        return lines

    def all_uploaded(self, uploaded: list[Any]) -> None:
        everyone = list(range(self.N))
        self.a = None
        lines = [self.LINES["round"]["uploaded"]]
        if self.state.get("played") != self.N:  # it may have synced in mid-round
            lines.append(self.LINES["round"]["played"])
        self.doubts.made((None, "uploaded"), lines)
        self.inputs = {}
        if sorted(uploaded) != everyone:
            self.wrong("uploaded", everyone, uploaded, "every agent uploads, once")
