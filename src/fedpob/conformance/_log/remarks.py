"""What a report says beside its verdict: what went untested, and what may help."""

import json
import math

import numpy as np

from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.diagnosis import HORIZON, Guess
from fedpob.conformance._engine.follower import CHOICES, Check, Moment, Trace
from fedpob.conformance._engine.lines import FEDONE, Line, line_name
from fedpob.conformance._engine.mistakes import FOLLOWERS, Mistake
from fedpob.conformance._engine.placing import Place
from fedpob.conformance._engine.run import Run, last_decimal
from fedpob.conformance._log.reader import Log, first_absence


def on_the_log(log: Log, readings: Json) -> list[str]:
    run = log.run
    notes = []
    if run.algorithm in ("fedpob", "fedpob-pref"):
        if run.rounds[0][0].t == 0 and readings.get("round0") != "data":
            notes.append("rounds count from 0 here, so the paper's t is one more")
        if run.settings["agents"] > len(run.agents):
            notes.append(f"only {len(run.agents)} of the agents have a line; they count from 0")
        elif len(run.rounds[-1]) < len(run.agents) and not first_absence(run):
            notes.append(f"the last round has only {len(run.rounds[-1])} of the agents")
    if log.ignored:
        notes.append(f"unknown fields are ignored: {', '.join(sorted(log.ignored)):.200}")
    return notes


# ---- A pass ------------------------------------------------------------------------------------


def on_a_pass(log: Log, checks: list[Check]) -> list[str]:
    notes = _near_misses(checks)
    if split := _split_round(log.run):
        notes.append(f'round {split} has "synced" true and false; read as a sync of all')
    return notes


def _near_misses(checks: list[Check]) -> list[str]:
    """Choices that pass only as rounding may be the first sign of a mistake."""
    near = [check for check in checks if check.field in CHOICES and check.gap > 1e-6]
    if not near:
        return []
    size = f"up to {max(check.gap for check in near):.1g} below the maximum"
    where = f"from line {near[0].turn.line} of the log"
    return [f"{len(near)} choice(s), {where}, are {size}; that is taken for rounding"]


def _split_round(run: Run) -> int | None:
    """The first round whose lines disagree about the sync."""
    for turns in run.rounds if run.algorithm == "fedpob" else []:
        if {True, False} <= {turn.synced for turn in turns}:
            return turns[0].t
    return None


def untested(
    log: Log, checks: list[Check], readings: list[Json], unseen: list[Mistake]
) -> list[str]:
    """What the log's size, contents and declarations keep out of sight."""
    run = log.run
    limits = _declared_limits(log)
    unused: list[Line] = []  # the lines that no choice depends on
    if run.algorithm != "linucb":
        limits, unused = _federation_limits(run, checks, limits)
    if run.algorithm == "fedone":
        limits += _fedone_limits(checks)
    for name in run.readings:
        values = list(dict.fromkeys(json.dumps(each[name]) for each in readings))
        if len(values) > 1:
            limits.append(f"the reading {name}: {' and '.join(values)} fit alike")

    subject = "it" if len(run.rounds) <= HORIZON else f"its first {HORIZON:,} rounds"
    for mistake in unseen:
        if mistake.line not in unused:
            limits.append(f"{line_name(mistake.line)}: {subject} would pass if {mistake.what}")
    return list(dict.fromkeys(limits))


def _declared_limits(log: Log) -> list[str]:
    limits = []
    if forced := sum(turn.forced for turn in log.run.turns()):
        limits.append(f"{forced} forced choice(s): they are learned from, but not judged")
    if log.header.tolerance:
        limits.append(f"errors below the declared tolerance of {log.header.tolerance:g}")
    if log.header.readings.get("solver") == "own":
        limits.append("Alg. 3, line 6, and the outcomes that it learns from: theta_a is as given")
    if "alpha0" in log.run.settings:
        limits.append("how α starts: alpha0 is as given")
    if any(turn.nu != log.run.settings.get("nu") for turn in log.run.turns()):
        limits.append("how ν changes from round to round: each line's nu is as given")
    return limits


def _federation_limits(
    run: Run, checks: list[Check], limits: list[str]
) -> tuple[list[str], list[Line]]:
    exchange = [(1, 10), (1, 12), (2, 1), (2, 3), (2, 4), (FEDONE, 5)]
    if run.settings.get("D") == math.inf:
        plain = 'with D = null each agent is a plain LinUCB, as with "algorithm": "linucb"'
        return [*limits, f"Alg. 1, lines 8-12, and Alg. 2: {plain}"], exchange
    if len(run.agents) == 1:
        alone = "the server, and all that passes between agents: there is one agent"
        return [*limits, alone], exchange
    if run.algorithm != "fedpob":
        short = "learning: the log ends before the server's model has had time to matter"
        return [*limits, short] if len(run.rounds) < 3 else limits, []

    decisions = [check for check in checks if check.moment == Moment.SYNCING]
    syncs = sum(check.expected if check.got is None else check.got for check in decisions[:-1])
    if all(check.got is None for check in decisions):
        limits = [*limits, 'when the syncs were: without "synced", only the choices tell']
    if syncs == 0:
        return [*limits, "Alg. 1, lines 10-12, and Alg. 2: no choice follows a sync"], exchange
    if syncs == 1:
        return [*limits, "the sums that carry over from sync to sync: choices follow only one"], []
    return limits, []


def _fedone_limits(checks: list[Check]) -> list[str]:
    fields = {check.field for check in checks}
    limits = []
    if "choice" not in fields:
        how = "only tested statistically" if "tokens" in fields else "not tested"
        limits.append(f'the tokens: without "noise" they are {how}')
    if "alpha" not in fields:
        limits.append('small errors in α: no line has "state": {"alpha": ...}')
    return limits


# ---- A mismatch --------------------------------------------------------------------------------


def to_log(log: Log, check: Check, place: Place) -> list[str]:
    """The values that would tell the suspected lines apart, or show how one of them is wrong."""
    run = log.run
    names = {step.value for step in place.steps}
    missing = [n for n in FOLLOWERS[run.algorithm].MOMENTS if n in names and n not in run.fields]
    if "V" in missing and "V_inv" in missing:
        missing.remove("V_inv")
    if "synced" in names:
        missing.append("synced")
    if check.field == "tokens":
        missing.append("noise")
    return missing


def on_causes(causes: list[Guess]) -> list[str]:
    if any(cause.is_dislinucb() for cause in causes):
        return ["this is how the public code of DisLinUCB behaves (SyncLinUCB in Async-LinUCB)"]
    return []


def on_a_failure(log: Log, trace: Trace, place: Place, lines: list[Line]) -> list[str]:
    """Ways in which right code comes to fail like this."""
    run = log.run
    notes = _near_misses([check for check in trace.checks if check.place() < trace.reach()])
    choices = {(check.turn.agent, check.got) for check in trace.checks if check.field == "choice"}
    if len(run.rounds) > 5 and len(choices) == len(run.agents) and run.algorithm != "fedone":
        notes.append("the choice never changes, which many mistakes would explain")
    if place.check is None:
        notes.append("no line is wrong on its logged inputs, so small errors may have added up")
    if run.algorithm == "fedpob" and lines == [(2, 4)]:
        notes.append("a log shows no messages: one that every agent spoils alike looks the same")
    if lines == [(3, 6)]:
        declare = '"readings": {"solver": "own"}'
        notes.append(f"if you solve line 6 in another way on purpose, declare {declare}")
    if (FEDONE, 1) in lines and "alpha0" not in run.settings and trace.agreed == 0:
        notes.append('if α starts at random, declare it as "alpha0"')
    if {(FEDONE, 4), (FEDONE, 5)} <= set(lines) and "alpha" in run.fields:
        notes.append("to tell step 4 from step 5, log alpha as the client uploads it")
    if _may_be_adamw(log, trace):
        notes.append('AdamW magnifies rounding: from float32 code, log "state": {"g": ...} too')
    if split := _split_round(run):
        notes.append(f"in round {split} only some agents say that they synced, but all must")
    if run.algorithm in ("fedpob", "fedpob-pref") and (lost := _lost_line(run, trace)):
        notes.append(lost)
    return notes + _small_errors(run, trace)


def _may_be_adamw(log: Log, trace: Trace) -> bool:
    float32 = log.header.precision != "float64"
    return trace.readings.get("optimizer") == "adamw" and float32 and not log.run.fields


def _lost_line(run: Run, trace: Trace) -> str | None:
    """The last round before the mismatch that lacks an agent, if few rounds do."""
    short = [turns for turns in run.rounds[:-1] if len(turns) < len(run.agents)]
    before = [turns for turns in short if turns[0].t <= trace.failures[0].turn.t]
    if not before or len(short) > len(run.rounds) / 4:
        return None
    present = {turn.agent for turn in before[-1]}
    agent = next(a for a in run.agents if a not in present)
    return f"round {before[-1][0].t} has no line for agent {agent}, who is taken to be absent"


def _small_errors(run: Run, trace: Trace) -> list[str]:
    if trace.stuck or any(check.field in ("synced", "tokens") for check in trace.failures):
        return []
    feedback = np.array([turn.feedback for turn in run.turns() if turn.feedback is not None])
    step = last_decimal(feedback, fewest=1)
    if all(check.gap < step for check in trace.failures):
        return [f"every error is below {step:g}: if the feedback was rounded, log it in full"]

    needed = run.tolerance.arithmetic * max(check.gap / check.allowed for check in trace.failures)
    if not needed < 0.005:
        return []
    enough = 10.0 ** math.ceil(math.log10(2 * needed))
    return [
        f'every error is small: if a solver or rounding causes it, declare "tolerance": {enough:g}'
    ]
