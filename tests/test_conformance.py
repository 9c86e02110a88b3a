"""The checker catches every planted mistake at its line, and raises no false alarm."""

import importlib.util
import json
import re
import shlex
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import planted
import pytest
import variants

import fedpob
from fedpob import cli, fedone
from fedpob.adapter import _REFERENCE, _Adapter
from fedpob.conformance import _CASES, _READINGS, _cases, _verify, check

ROOT = Path(__file__).parent.parent
each_bug = pytest.mark.parametrize("bug", planted.BUGS, ids=lambda bug: bug.name)
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")  # raw determinant


def small(*parts):
    return [f"{part}/{name}" for part in parts for name in _cases(part) if name != "wide"]


def failure(parts, **options):
    with pytest.raises(AssertionError) as error:
        check(parts, **options)
    return str(error.value)


def source(old, new):
    return planted.parts(planted.Bug("", "", "", old, new))


# ---- Mistakes ----------------------------------------------------------------------------------


@each_bug
def test_with_state_exactly_the_wrong_line_is_named(bug):
    (found,) = planted.report(bug, planted.declared(bug))["failures"]
    assert (found["part"], found["lines"]) == (bug.part, [bug.line])
    assert found["kind"] == ("fault" if bug.name == "raw determinant" else "mismatch")  # a NaN
    assert found.get("matches") == ({"repeats": False} if "excluded" in bug.name else None)


@each_bug
def test_without_state_the_wrong_line_is_among_those_named(bug):
    (found,) = planted.report(bug, [bug.part], state=False)["failures"]
    assert found["kind"] == "mismatch" and bug.line in found["lines"]


def test_reporting_some_state_clears_some_lines():
    class OnlyV:
        def __init__(self, *args, **settings):
            self.agent = source("np.sqrt(variance)", "variance")["fedpob-agent"](*args, **settings)
            self.select, self.observe = self.agent.select, self.agent.observe

        def V(self):
            return self.agent.V

    assert re.search(r"where +Alg. 1, line 4 or 5( or 7)?\n", failure({"fedpob-solo": OnlyV}))


def test_the_report_gives_the_place_both_values_and_a_replay_that_fails_alike():
    parts = {"fedpob-agent": planted.parts(planted.BUGS[0])["fedpob-agent"]}
    text = failure(parts, seed=3)
    assert text.startswith(
        "MISMATCH in fedpob-agent, case single, round 1, agent 0\n"
        "  where    Alg. 1, line 3\n"
        "  reply    select: V\n"
        "  expected [[2, 0], [0, 2]]\n"
        "  got      [[1, 0], [0, 1]]\n"
    )
    assert "check(..., seed=3, cases=['fedpob-agent/single'])" in text
    again = failure(parts, seed=3, cases=["fedpob-agent/single"])
    assert again.split("\n\n")[0] == text.split("\n\n")[0]


def test_float32_does_not_pass_as_float64():
    assert "MISMATCH" in failure({"fedpob-agent": partial(variants.Agent, dtype=np.float32)})


def test_the_second_best_choice_fails():
    def runner_up(values):
        return np.argsort(values)[-2]

    text = failure({"fedpob-solo": partial(variants.Agent, pick=runner_up)}, state=False)
    assert "select: choice" in text and "the best is worth" in text


# ---- No false alarms ---------------------------------------------------------------------------


@pytest.mark.parametrize("name", variants.VARIANTS)
def test_correct_variants_pass(name):
    options = variants.VARIANTS[name]
    for seed, cases in [(0, ()), (1, small(*options["parts"])), (2, small(*options["parts"]))]:
        report = check(**options, seed=seed, cases=cases)
        assert all(report["parts"][part]["comparisons"] > 0 for part in options["parts"])


def test_the_last_index_variant_really_meets_ties():
    differed = []

    def pick(values):
        differed.append(variants.last(values) != fedpob.argmax(values))
        return variants.last(values)

    check({"fedpob-agent": partial(variants.Agent, pick=pick)}, cases=["fedpob-agent/paper"])
    assert any(differed)


def test_dropping_p_from_the_score_function_is_no_mistake():
    client = source("(onehot - P)", "onehot")["fedone-agent"]
    assert check({"fedone-agent": client})["result"] == "pass"


# ---- Readings ----------------------------------------------------------------------------------

READINGS = [
    (f"{algorithm}-agent", dict(zip(options, values, strict=True)))
    for algorithm, options in _READINGS.items()
    for values in product(*options.values())
]


@pytest.mark.parametrize(("part", "readings"), READINGS, ids=str)
def test_every_reading_passes_when_declared(part, readings):
    parts = {part: partial(_REFERENCE[part], **readings)}
    assert check(parts, readings=readings, cases=small(part))["result"] == "pass"


@pytest.mark.parametrize(
    ("part", "readings"),
    [
        ("fedpob-agent", {"trigger": "fresh"}),
        ("fedpob-agent", {"last": "initial", "repeats": False}),
        ("pref-agent", {"duels": "all"}),
        ("pref-agent", {"self_duels": False}),
        ("pref-agent", {"solver": "adam"}),
        ("fedone-agent", {"law": "relaxed"}),
    ],
    ids=str,
)
def test_an_undeclared_reading_is_recognised(part, readings):
    text = failure({part: partial(_REFERENCE[part], **readings)})
    assert f"every case passes if you declare {json.dumps(readings)}" in text


def test_a_wrongly_declared_law_is_recognised():
    text = failure({"fedone-agent": fedone.Agent}, readings={"law": "relaxed"})
    assert 'declare {"law": "softmax"}' in text


def test_the_exact_tie_is_strict_under_the_fresh_reading_too():
    class AtLeast(fedpob.Agent):
        def wants_sync(self):
            return self.trigger_value >= self.D

    parts = {"fedpob-agent": partial(AtLeast, trigger="fresh")}
    assert "case tie" in failure(parts, readings={"trigger": "fresh"})


# ---- What is checked ---------------------------------------------------------------------------


def test_nothing_checked_is_no_pass():
    assert "parts must list at least one" in failure({})
    text = failure({"fedpob-server": fedpob.Server}, cases=["fedpob-agent"])
    assert "does not declare fedpob-agent" in text


@pytest.mark.parametrize("case", ["fedpob", "fedpob-server/wide", ""])
def test_an_unknown_case_is_refused(case):
    with pytest.raises(ValueError, match="choose from"):
        check({"fedpob-server": fedpob.Server}, cases=[case])


def test_a_bare_class_is_refused():
    with pytest.raises(ValueError, match="name each part"):
        check(fedpob.Agent)


def test_state_may_be_a_method():
    class WithMethod:
        def __init__(self, *args, **settings):
            self.agent = variants.PrefAgent(*args, **settings)

        def __getattr__(self, name):
            return (lambda: self.agent.theta) if name == "theta" else getattr(self.agent, name)

    report = check({"pref-agent": WithMethod}, cases=["pref-agent/pair"])
    assert "theta" in report["parts"]["pref-agent"]["state"]


def test_the_report_says_what_was_left_out():
    parts = {"fedpob-server": fedpob.Server, "pref-server": fedpob.PrefServer}
    report = check(parts, cases=["pref-server/pair"])["parts"]
    assert report["pref-server"]["cases"] == ["pair"]
    assert report["fedpob-server"] == {"result": "not run"}
    assert report["pref-agent"] == {"result": "not declared"}


def test_an_exception_is_shown_with_its_traceback():
    text = failure({"fedpob-server": lambda d: 1 / 0})
    assert "ADAPTER FAULT" in text and "ZeroDivisionError" in text and Path(__file__).name in text


def test_no_matrix_crosses_the_wire_at_768_dimensions():
    adapter, sizes = _Adapter(_REFERENCE), []

    def ask(request):
        reply = adapter.ask(request)
        sizes.append(len(json.dumps([request, reply])))
        return reply

    assert _verify(ask, 0, ["fedpob-agent/wide", "pref-agent/wide"], str)["result"] == "pass"
    assert 50_000 < sum(sizes) < 250_000


# ---- The command, the docs and the examples ----------------------------------------------------


def test_the_reference_passes_over_the_wire(capsys):
    assert cli.main(["verify", "--json", "--", sys.executable, "-m", "fedpob.adapter"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["format"], report["result"], report["failures"]) == (1, "pass", [])
    assert {p: s["cases"] for p, s in report["parts"].items()} == {p: _cases(p) for p in _REFERENCE}


def test_the_conversation_in_the_docs_is_true():
    page = (ROOT / "docs" / "conformance.md").read_text(encoding="utf-8")
    steps = re.findall(r"^> (\{.*)\n< (\{.*)", page, re.MULTILINE)[1:]
    steps = [{"request": json.loads(a), "reply": json.loads(b)} for a, b in steps]
    assert len(steps) == 3 and planted.follows({"steps": steps, "tolerance": 1e-12}, _REFERENCE)
    readings = [key for options in _READINGS.values() for key in options]
    assert all(f"| `{name}` |" in page for name in [*_REFERENCE, *readings])
    for algorithm, cases in _CASES.items():
        for name, case in cases.items():
            d = "" if algorithm == "fedone" else f"{case.d} "
            assert f"| `{name}` | {len(case.pools)} | {d}| {case.rounds} |" in page


ANSWERS = [
    ("Alg. 1, line 3", "self.V = self.lam * np.eye(self.d) + self.W_sync + self.W_new"),
    ("Alg. 1, line 4", "self.theta = np.linalg.solve(self.V, self.b_sync + self.b_new)"),
    (
        "Alg. 1, line 5",
        "self.ucb = self.u @ self.theta"
        " + self.nu * np.sqrt(np.sum(self.u.T * np.linalg.solve(self.V, self.u.T), axis=0))",
    ),
    ("Alg. 1, line 7", "self.W_new += np.outer(self.u[p], self.u[p]); self.b_new += s * self.u[p]"),
    (
        "Alg. 1, line 8",
        "self.trigger_value = (t - self.t_last)"
        " * (np.linalg.slogdet(self.V)[1] - np.linalg.slogdet(self.V_last)[1])",
    ),
    ("Alg. 2, line 4", "for W, b in uploads: self.W_sync += W; self.b_sync += b"),
]
EXERCISE = ROOT / "examples" / "exercise" / "exercise.py"


def solved(steps):
    text = EXERCISE.read_text(encoding="utf-8")
    for step, (_, answer) in enumerate(ANSWERS[:steps], 1):
        text, count = re.subn(rf"self\..*# STEP {step}:.*", answer, text)
        assert count == 1
    return text


def test_the_blank_exercise_fails_at_step_one_and_its_replay_command_works(capsys):
    assert cli.main(["verify", "--timeout", "99", "--", sys.executable, str(EXERCISE)]) == 1
    first = capsys.readouterr().out.split("\n\n")[0]
    assert f"where    {ANSWERS[0][0]}\n" in first
    replay = shlex.split(first.split("replay")[1])
    assert "--timeout 99" in first
    assert cli.main([*replay[1:2], "--trace", *replay[2:]]) == 1
    out, trace = capsys.readouterr()
    assert out.split("\n\n")[0] == first and '> {"op": "select", "agent": 0, "t": 1}\n< ' in trace


@pytest.mark.parametrize("done", range(1, 6))
def test_the_checker_leads_through_the_exercise_in_order(done):
    module = {"__name__": "exercise"}
    exec(solved(done), module)
    text = failure({"fedpob-agent": module["Agent"], "fedpob-server": module["Server"]})
    assert re.search("where +(.*)", text)[1] == ANSWERS[done][0]


def test_the_solved_exercise_passes_even_if_it_prints(tmp_path, capsys):
    path = tmp_path / "solved.py"
    path.write_text(solved(6).replace("return int(", "print(t); return int("), encoding="utf-8")
    assert cli.main(["verify", "--", sys.executable, str(path)]) == 0
    out = capsys.readouterr().out
    assert "not declared   fedpob-solo, fedpob-loop, pref-agent" in out and "\nPASS" in out


@pytest.fixture
def linucb(require, monkeypatch):
    require(importlib.util.find_spec("mabwiser"), "pip install mabwiser")
    monkeypatch.syspath_prepend(ROOT / "examples" / "mabwiser")
    return importlib.import_module("linucb")


def test_mabwiser_chooses_as_the_reference_does(linucb):
    assert cli.main(["verify", "--", sys.executable, linucb.__file__, "--no-state"]) == 0


def test_mabwiser_values_are_off_by_lambda_in_round_one_and_only_there(linucb):
    class Corrected(linucb.LinUCB):
        def __init__(self, arms, lam, nu):
            super().__init__(arms, lam, nu)
            self.factor = lam

        def ucb(self):
            return super().ucb() / self.factor

        def observe(self, t, p, s):
            super().observe(t, p, s)
            self.factor = 1

    check({"fedpob-solo": linucb.LinUCB}, cases=["fedpob-solo/paper"])  # λ = 1
    text = failure({"fedpob-solo": linucb.LinUCB})  # if it now passes, update the example's README
    assert "case single, round 1" in text and "select: ucb" in text
    assert check({"fedpob-solo": Corrected})["parts"]["fedpob-solo"]["state"] == ["ucb"]
