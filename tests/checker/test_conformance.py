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
from fedpob.adapter import REFERENCE, Adapter
from fedpob.adapter._protocol import READINGS
from fedpob.conformance import check
from fedpob.conformance._lockstep.cases import CASES, PLAIN, case_names
from fedpob.conformance._lockstep.verify import verify

ROOT = Path(__file__).parents[2]
each_bug = pytest.mark.parametrize("bug", planted.BUGS, ids=lambda bug: bug.name)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the planted overflows


def small(*parts):
    return [f"{part}/{name}" for part in parts for name in case_names(part) if name in PLAIN]


def quick(*parts):
    slow = ("real", "marathon", "many")  # benchmarks/conformance.py runs these too
    return [f"{part}/{name}" for part in parts for name in case_names(part) if name not in slow]


def failure(parts, **options):
    with pytest.raises(AssertionError) as error:
        check(parts, **options)
    return str(error.value)


def source(old, new):
    return planted.parts(planted.Bug("", "", "", old, new))


# ---- Mistakes ----------------------------------------------------------------------------------


@each_bug
def test_with_state_exactly_the_wrong_line_is_named(bug):
    parts = planted.declared(bug)
    first, *others = planted.report(bug, parts, cases=planted.enough(bug, parts))["failures"]
    assert (first["kind"], first["part"], first["lines"]) == ("mismatch", bug.part, [bug.line])
    assert first["matches"] == ({"repeats": False} if "excluded" in bug.name else None)
    assert len(others) == (bug.name == "arms renormalised")  # which spoils line 7 too


@pytest.mark.parametrize("bug", planted.BUGS[1::3], ids=lambda bug: bug.name)
def test_without_state_the_wrong_line_is_among_those_named(bug):
    report = planted.report(bug, [bug.part], state=False, cases=planted.enough(bug, [bug.part]))
    assert report["result"] == "mismatch"
    assert all(bug.line in failure["lines"] for failure in report["failures"])


def test_two_mistakes_in_one_part_are_both_listed():
    class Agent(source("np.sqrt(variance)", "variance")["fedpob-agent"].func):
        def wants_sync(self):
            return self.trigger_value >= self.D

        def download(self, t, message):
            super().download(t, message)
            self.t_last = 0

    text = failure({"fedpob-agent": Agent}, cases=small("fedpob-agent"))
    assert sorted(re.findall("where +Alg. 1, line (.*)", text)) == ["12", "5", "8"]


def test_two_names_for_one_array_are_blamed_on_the_line_that_set_them():
    class Agent(variants.Agent):
        def __init__(self, *args, **settings):
            super().__init__(*args, **settings)
            self.b_sync = self.b_new

        def observe(self, t, p, s):
            self.b_new += self.u[p] * s
            super().observe(t, p, 0)

    text = failure({"fedpob-agent": Agent}, cases=["fedpob-agent/single"])
    assert re.findall("  where +(.*)", text) == ["Alg. 1, line 1"] and "share one array" in text


def test_a_harmless_tie_does_not_hide_a_wrong_trigger():
    class Agent(variants.Agent):
        def wants_sync(self):
            return 2 * self.trigger_value >= self.D

    text = failure({"fedpob-agent": Agent}, state=False, cases=small("fedpob-agent"))
    assert text.count("observe: sync") == 2


DISLINUCB = {
    ">=": "the test is >= D (Alg. 1, line 8)",
    "mid-round": "as soon as an agent asks (Alg. 1, line 10)",
    "stale": "not recomputed after a sync (Alg. 1, line 12)",
}


@pytest.mark.parametrize("mistakes", [[">="], ["mid-round"], ["stale"], [*DISLINUCB]], ids=str)
def test_decisions_alone_diagnose_the_mistakes_of_dislinucb(mistakes):
    options = {"readings": {"trigger": "fresh"}, "state": False, "cases": small("fedpob-loop")}
    text = failure(planted.dislinucb(*mistakes), **options)
    assert [name for name, words in DISLINUCB.items() if words in text] == mistakes
    assert "or like code" not in text
    if len(mistakes) == 1:
        (line,) = set(re.findall("  where +(.*)", text))
        assert f"({line})" in DISLINUCB[mistakes[0]]


def test_dislinucb_without_its_mistakes_passes():
    assert check(planted.dislinucb(), readings={"trigger": "fresh"})["result"] == "pass"


def test_an_unknown_mistake_gets_no_diagnosis():
    parts = source("self.nu * np.sqrt(variance)", "self.nu * np.cbrt(variance)")
    text = failure({"fedpob-loop": parts["fedpob-loop"]}, cases=small("fedpob-loop"))
    assert "DIAGNOSIS" not in text and "3 or 4 or 5" in text


def test_every_seed_asks_all_that_seed_0_asks():
    def requests(seed):
        seen = []

        class Recorder(Adapter):
            def ask(self, request):
                seen.append(json.dumps(request))
                return super().ask(request)

        cases = ["fedpob-agent/pair", "fedpob-agent/costs", "pref-server/pair", "fedone-agent/few"]
        verify(partial(Recorder, REFERENCE), seed, cases)
        return set(seen)

    assert requests(0) < requests(1) != requests(2)


def test_the_cases_reach_the_odd_ranges():
    seen = []

    class Recorder(Adapter):
        def ask(self, request):
            reply = super().ask(request)
            seen.append(request | reply.get("state", {}))
            return reply

    def asked(case, field):
        seen.clear()
        verify(partial(Recorder, REFERENCE), cases=[case])
        return [request[field] for request in seen if field in request]

    assert {0, 1} < set(asked("fedpob-agent/grades", "feedback"))
    signed = asked("fedpob-agent/signed", "feedback")
    assert min(signed) < 0 and max(signed) > 1
    assert max(asked("fedpob-agent/costs", "ucb")[-1]) < -100
    assert all(x[0] == x[1] for x in asked("fedpob-server/twins", "uploads"))
    assert [len(x) for x in asked("fedone-server/few", "uploads")][:3] == [5, 1, 3]
    assert np.max(asked("fedone-agent/logits", "alpha")) > 710  # exp overflows
    assert np.abs(asked("pref-agent/logits", "theta")).max() > 710
    for algorithm in ("fedpob", "pref"):
        real = CASES[algorithm]["real"]
        assert len(real.pools) >= 10 and real.rounds >= 50 and min(real.pools) > 100


def test_reporting_some_state_clears_some_lines():
    class OnlyV:
        def __init__(self, *args, **settings):
            self.agent = source("np.sqrt(variance)", "variance")["fedpob-agent"](*args, **settings)
            self.select, self.observe = self.agent.select, self.agent.observe

        def V(self):
            return self.agent.V

    text = failure({"fedpob-solo": OnlyV}, cases=["fedpob-solo/often"])
    assert re.search(r"where +Alg. 1, line (4 or )?5( or 7)?\n", text)


def test_the_report_gives_the_place_both_values_and_a_replay_that_fails_alike():
    parts = {"fedpob-agent": planted.parts(planted.BUGS[0])["fedpob-agent"]}
    text = failure(parts, seed=3, cases=small("fedpob-agent"))
    assert text.startswith(
        "MISMATCH in fedpob-agent, case single, round 1, agent 0\n"
        "  where    Alg. 1, line 3\n"
        "  reply    select: V\n"
        "  inputs   lam = 2\n"
        "           W_sync = [[0, 0], [0, 0]]\n"
        "           W_new = [[0, 0], [0, 0]]\n"
        "  expected [[2, 0], [0, 2]]\n"
        "  got      [[1, 0], [0, 1]]\n"
    )
    assert "check(..., seed=3, cases=['fedpob-agent/single'])" in text
    again = failure(parts, seed=3, cases=["fedpob-agent/single"])
    assert again.split("\n\n")[0] == text.split("\n\n")[0]


def test_float32_does_not_pass_as_float64():
    parts = {"fedpob-agent": partial(variants.Agent, dtype=np.float32)}
    assert "MISMATCH" in failure(parts, cases=["fedpob-agent/single"])


def test_the_second_best_choice_fails():
    def runner_up(values):
        return np.argsort(values)[-2]

    parts = {"fedpob-solo": partial(variants.Agent, pick=runner_up)}
    text = failure(parts, state=False, cases=["fedpob-solo/single"])
    assert "select: choice" in text and "the best is worth" in text


# ---- A student's exceptions and NaNs -----------------------------------------------------------

LOGDET = "np.linalg.slogdet(self.V)[1] - np.linalg.slogdet(self.V_last)[1]"
SLIPS = [  # an edit, the case, and what the report says
    (LOGDET, "np.log(np.linalg.det(self.V) / np.linalg.det(self.V_last))", "wide", "8", "slogdet"),
    (LOGDET, "np.log(float(np.linalg.det(self.V)) / float(np.linalg.det(self.V_last)))",
        "wide", "8", "slogdet"),
    (LOGDET, "np.linalg.slogdet(self.V) - np.linalg.slogdet(self.V_last)", "tie", "8", "take [1]"),
    ("np.sqrt(variance)", "np.sqrt(-variance)", "tie", "5", "never negative"),
    ("self.u @ self.theta + self.nu", "self.u.T @ self.theta + self.nu", "single", "5", "shapes"),
    ("self.V = self.lam * self.eye +", "self.V =", "tie", "3", "got      [[0, 0], [0, 0]]"),
    ("self.u[p] * s", "u[p] * s", "tie", "7", "NameError"),
]  # fmt: skip


@pytest.mark.parametrize(("old", "new", "case", "line", "words"), SLIPS)
def test_a_slip_is_a_mistake_at_its_step_and_the_other_part_is_graded(old, new, case, line, words):
    made = source(old, new)
    parts = {part: made[part] for part in ("fedpob-agent", "fedpob-server")}
    cases = ["fedpob-agent/always", f"fedpob-agent/{case}", "fedpob-server/pair"]
    text = failure(parts, cases=cases)
    assert re.findall("  where +(.*)", text) == [f"Alg. 1, line {line}"]
    assert words in text and "FAULT" not in text and "fedpob-server  pass" in text


def test_the_standard_error_of_retries_is_left_out():
    text = failure({"fedone-agent": source("(self.I - 1)", "self.I")["fedone-agent"]})
    assert "tau" not in text and "standard error" not in text  # the relaxed law passes tau=


# ---- No false alarms ---------------------------------------------------------------------------


@pytest.mark.parametrize("name", variants.VARIANTS)
def test_correct_variants_pass(name):
    options = variants.VARIANTS[name]
    report = check(**options, seed=1, cases=quick(*options["parts"]))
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

EVERY_READING = [
    (f"{algorithm}-agent", dict(zip(options, values, strict=True)))
    for algorithm, options in READINGS.items()
    for values in product(*options.values())
]


@pytest.mark.parametrize(("part", "readings"), EVERY_READING, ids=str)
def test_every_reading_passes_when_declared(part, readings):
    parts = {part: partial(REFERENCE[part], **readings)}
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
        ("fedone-agent", {"optimizer": "adamw"}),
        ("fedone-agent", {"law": "relaxed", "optimizer": "adamw"}),
    ],
    ids=str,
)
def test_an_undeclared_reading_is_recognised(part, readings):
    text = failure({part: partial(REFERENCE[part], **readings)}, cases=small(part))
    assert f"every case passes if you declare {json.dumps(readings)}" in text


@pytest.mark.parametrize(
    ("old", "new"),
    [(" * (1 - self.eta / 100)", ""), (" / (1 - 0.9**self.k)", ""), ("self.k += 1", "self.k = 1")],
)
def test_a_mistake_in_adamw_is_step_4(old, new):
    module = {}
    exec(planted.SOURCE.replace(old, new), module)
    parts = {"fedone-agent": module["AdamW"]}
    text = failure(parts, readings={"optimizer": "adamw"}, cases=small("fedone-agent"))
    assert re.findall("  where +(.*)", text) == ["FedOne, step 4"]


def test_a_wrongly_declared_law_is_recognised():
    text = failure({"fedone-agent": fedone.Agent}, readings={"law": "relaxed"})
    assert 'declare {"law": "softmax"}' in text


def test_the_exact_tie_is_strict_under_the_fresh_reading_too():
    class AtLeast(fedpob.Agent):
        def wants_sync(self):
            return self.trigger_value >= self.D

    parts = {"fedpob-agent": partial(AtLeast, trigger="fresh")}
    assert "case tie" in failure(parts, readings={"trigger": "fresh"}, cases=small("fedpob-agent"))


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
    assert "MISMATCH" in text and "ZeroDivisionError" in text and Path(__file__).name in text


def test_no_matrix_crosses_the_wire_at_768_dimensions():
    sizes = []

    class Meter(Adapter):
        def ask(self, request):
            reply = super().ask(request)
            sizes.append(len(json.dumps([request, reply])))
            return reply

    report = verify(partial(Meter, REFERENCE), 0, ["fedpob-agent/wide", "pref-agent/wide"])
    assert report["result"] == "pass"
    assert 50_000 < sum(sizes) < 250_000


# ---- The command, the docs and the examples ----------------------------------------------------


def test_the_reference_passes_over_the_wire(capsys):
    assert cli.main(["verify", "--json", "--", sys.executable, "-m", "fedpob.adapter"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["format"], report["result"], report["failures"]) == (1, "pass", [])
    assert {p: s["cases"] for p, s in report["parts"].items()} == {
        p: case_names(p) for p in REFERENCE
    }


def test_the_conversation_in_the_docs_is_true():
    page = (ROOT / "docs" / "conformance.md").read_text(encoding="utf-8")
    steps = re.findall(r"^> (\{.*)\n< (\{.*)", page, re.MULTILINE)[1:]
    steps = [{"request": json.loads(a), "reply": json.loads(b)} for a, b in steps]
    assert len(steps) == 3 and planted.follows({"steps": steps, "tolerance": 1e-12}, REFERENCE)
    readings = [key for options in READINGS.values() for key in options]
    assert all(f"| `{name}` |" in page for name in [*REFERENCE, *readings])


def test_the_replay_command_fails_alike_and_can_be_traced(tmp_path, capsys):
    script = tmp_path / "my agent.py"
    script.write_text(
        planted.SOURCE.replace("np.sqrt(variance)", "(print('noise') or variance)")
        + "from fedpob.adapter import serve; serve({'fedpob-solo': Agent})",
        encoding="utf-8",
    )
    flags = ["--timeout", "99", "--case", "fedpob-solo/single", "--case", "fedpob-solo/pair"]
    assert cli.main(["verify", *flags, "--", sys.executable, str(script)]) == 1
    first = capsys.readouterr().out.split("\n\n")[0]
    assert "where    Alg. 1, line 5\n" in first and "--timeout 99" in first
    replay = shlex.split(first.split("replay   ")[1])
    assert cli.main([replay[1], "--trace", *replay[2:]]) == 1
    out, trace = capsys.readouterr()
    assert out.split("\n\n")[0] == first and '> {"op": "select", "agent": 0, "t": 1}\n< ' in trace


@pytest.fixture
def linucb(require, monkeypatch):
    require(importlib.util.find_spec("mabwiser"), "pip install mabwiser")
    monkeypatch.syspath_prepend(ROOT / "examples" / "mabwiser")
    return importlib.import_module("linucb")


def test_mabwiser_chooses_as_the_reference_does(linucb):
    flags = [f"--case={case}" for case in quick("fedpob-solo")]
    assert cli.main(["verify", *flags, "--", sys.executable, linucb.__file__, "--no-state"]) == 0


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
    # If it now passes, update the example's README.
    text = failure({"fedpob-solo": linucb.LinUCB}, cases=["fedpob-solo/single"])
    assert "case single, round 1" in text and "select: ucb" in text
    report = check({"fedpob-solo": Corrected}, cases=small("fedpob-solo"))
    assert report["parts"]["fedpob-solo"]["state"] == ["ucb"]
