"""A whole check: greet the candidate, try each of its parts, and gather the report."""

import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fedpob._base.blas import one_thread
from fedpob._base.checks import check_integer
from fedpob.adapter._protocol import PARTS, PROTOCOL, READINGS, Fault, Json
from fedpob.conformance._engine.lines import Line
from fedpob.conformance._engine.readings import other_readings
from fedpob.conformance._lockstep.cases import PLAIN, case_names
from fedpob.conformance._lockstep.diagnosis import diagnose
from fedpob.conformance._lockstep.duels import DuelTrial
from fedpob.conformance._lockstep.findings import Finding, Findings
from fedpob.conformance._lockstep.report import Report, Summary
from fedpob.conformance._lockstep.scores import ScoreTrial
from fedpob.conformance._lockstep.tokens import TokenTrial
from fedpob.conformance._lockstep.trial import Hello, Trial

_TRIALS: dict[str, type[Trial]] = {"fedpob": ScoreTrial, "pref": DuelTrial, "fedone": TokenTrial}
_REQUESTS = {
    "agent": ("start", "select", "observe", "upload", "download"),
    "server": ("aggregate",),
}
_HELLO = {"op": "hello", "protocol": PROTOCOL}


class Candidate(Protocol):
    def ask(self, request: Json) -> Json: ...
    def close(self) -> str: ...


class _Session:
    """The candidate, which is started again when it is needed after a fault."""

    def __init__(self, start: Callable[[], Candidate]) -> None:
        self.start = start
        self.candidate: Candidate | None = None
        self.stderr = ""

    def ask(self, request: Json) -> Json:
        if self.candidate is None:
            self.candidate = self.start()
            if request != _HELLO:
                self.candidate.ask(_HELLO)
        return self.candidate.ask(request)

    def close(self) -> None:
        if self.candidate is not None:
            self.stderr = (self.stderr + self.candidate.close())[-4000:]
            self.candidate = None


@one_thread()
def verify(
    start: Callable[[], Candidate],
    seed: int = 0,
    cases: Sequence[str] = (),
    replay: Callable[[str], str] = str,
) -> Report:
    """`start` makes the candidate, and `replay` the command that runs one "part/case" again."""
    seed = check_integer("the seed", seed, 0)
    chosen = _chosen_cases(cases)
    with contextlib.closing(_Session(start)) as session:
        try:
            hello = _greet(session, required=list(chosen) if cases else [])
        except Fault as fault:
            session.close()
            return _not_greeted(seed, fault, session.stderr)
        results: dict[str, Findings] = {}
        for part in PARTS:
            if part in hello.parts and part in chosen:
                results[part] = Findings(_suspects(part, results, chosen))
                _try_part(session, hello, part, chosen[part], seed, results[part])

    report = _new_report(seed, hello, session.stderr)
    with contextlib.closing(_Session(start)) as retries:  # whose standard error would mislead
        for part, findings in results.items():
            report["parts"][part] = _summary(findings)
            if findings.failures:
                _explain(retries, hello, part, seed, findings, report["parts"][part])
            for failure in findings.failures:
                failure["replay"] = replay(f"{part}/{failure['case']}")
            report["failures"] += findings.failures

    verdicts = [summary["result"] for summary in report["parts"].values()]
    if "fault" in verdicts:
        report["result"] = "fault"
    elif "mismatch" in verdicts:
        report["result"] = "mismatch"
    return report


def _chosen_cases(cases: Sequence[str]) -> dict[str, list[str]]:
    """For each part that `cases` names, the cases to run. Naming none runs all."""
    chosen: dict[str, list[str]] = {}
    for case in cases or PARTS:
        part, _, name = case.partition("/")
        if part not in PARTS:
            raise ValueError(f"no part {part!r}: choose from {', '.join(PARTS)}")
        names = case_names(part)
        if name and name not in names:
            raise ValueError(f"{part} has no case {name!r}: choose from {', '.join(names)}")
        if name:
            names = [n for n in names if n == name or n in chosen.get(part, [])]
        chosen[part] = names
    return chosen


def _greet(session: _Session, required: list[str]) -> Hello:
    reply = session.ask(_HELLO)
    if "error" in reply:
        raise Fault(f"the candidate reported an error: {reply['error']!s:.500}")
    _one_of("protocol", reply.get("protocol"), [PROTOCOL])

    parts = reply.get("parts")
    if not isinstance(parts, list) or not parts:
        raise Fault(f"parts must list at least one of {', '.join(PARTS)}")
    for part in parts:
        _one_of("a part", part, PARTS)
    if missing := sorted(set(required) - set(parts)):
        raise Fault(f"the candidate does not declare {', '.join(missing)}")

    precision = reply.get("precision", "float64")
    _one_of("precision", precision, ["float64", "float32"])

    options = {key: values for group in READINGS.values() for key, values in group.items()}
    readings = reply.get("readings", {})
    if not isinstance(readings, dict):
        raise Fault(f"readings must be an object, not {readings!r:.60}")
    for key, value in readings.items():
        _one_of("a reading", key, list(options))
        _one_of(key, value, options[key])
    defaults = {key: values[0] for key, values in options.items()}
    return Hello(parts, precision, defaults | readings)


def _one_of(name: str, value: Any, allowed: Sequence[Any]) -> None:
    if value not in allowed:
        shown = ", ".join(map(json.dumps, allowed))
        raise Fault(f"{name} must be one of {shown}, not {value!r:.60}")


def _suspects(part: str, results: dict[str, Findings], chosen: dict[str, list[str]]) -> set[Line]:
    """The lines of a loop's agent and server that their own parts have not cleared."""
    algorithm, role = part.split("-")
    lines: set[Line] = set()
    if role != "loop":
        return lines
    for inner, requests in _REQUESTS.items():
        name = f"{algorithm}-{inner}"
        if name in results and results[name].blamed:
            lines = lines.union(*results[name].blamed)
        elif name not in results or results[name].passed != case_names(name):
            lines |= {line for op in requests for line in _TRIALS[algorithm].LINES[op].values()}
    return lines


def _try_part(
    session: _Session, hello: Hello, part: str, names: list[str], seed: int, findings: Findings
) -> None:
    """Run the cases. Only a fault ends the part, and the next part gets a fresh candidate."""
    new_trial = _TRIALS[part.split("-")[0]]
    findings.tried = names
    for name in names:
        seeds = [seed, 0] if seed and name in PLAIN else [0]
        trials = [new_trial(session.ask, hello, part, name, s, findings) for s in seeds]
        try:
            for trial in trials:
                trial.run()
        except Fault:
            session.close()
            return
        if not any(trial.failed for trial in trials):
            findings.passed.append(name)
        elif findings.first_only:
            return


def _explain(
    session: _Session, hello: Hello, part: str, seed: int, findings: Findings, summary: Summary
) -> None:
    """Look for another reading with which the part passes, or else for known mistakes."""
    first = findings.failures[0]
    # FedOne's law changes the requests, so declaring the wrong one can cause a fault.
    if first["kind"] == "fault" and part != "fedone-agent":
        return
    others = [name for name in case_names(part) if name in PLAIN or name in findings.tried]
    names = list(dict.fromkeys([first["case"], *others]))  # most readings fail the first at once
    first["matches"] = _other_reading(session, hello, part, names, seed)
    if first["matches"]:
        findings.failures = [first]
    elif explanations := diagnose(part, hello, findings):
        summary["explanations"] = explanations


def _other_reading(
    session: _Session, hello: Hello, part: str, names: list[str], seed: int
) -> Json | None:
    """The fewest changes to the declared readings with which every case passes."""
    algorithm, role = part.split("-")
    if role == "server":
        return None
    declared = {name: [value] for name, value in hello.readings.items()}
    for _, change in other_readings(declared, READINGS[algorithm]):
        findings = Findings(set(), first_only=True)
        changed = hello._replace(readings=hello.readings | change)
        _try_part(session, changed, part, names, seed, findings)
        if not findings.failures:
            return change
        if findings.failures[0]["kind"] == "fault" and algorithm != "fedone":
            break  # it may have been a wait for the whole timeout
    return None


def _summary(findings: Findings) -> Summary:
    return {
        "result": findings.failures[0]["kind"] if findings.failures else "pass",
        "cases": findings.passed,
        "comparisons": findings.comparisons,
        "state": sorted(findings.reported),
    }


def _new_report(seed: int, hello: Hello, stderr: str) -> Report:
    parts: dict[str, Summary] = {}
    for part in PARTS:
        parts[part] = {"result": "not run" if part in hello.parts else "not declared"}
    return {
        "format": 1,
        "result": "pass",
        "seed": seed,
        "parts": parts,
        "failures": [],
        "precision": hello.precision,
        "readings": hello.readings,
        "stderr": stderr,
    }


def _not_greeted(seed: int, fault: Fault, stderr: str) -> Report:
    failure: Finding = {"kind": "fault", "op": "hello", "message": str(fault)}
    return {
        "format": 1,
        "result": "fault",
        "seed": seed,
        "parts": {},
        "failures": [failure],
        "stderr": stderr,
    }
