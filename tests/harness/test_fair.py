"""What a fair comparison needs: settings for one method, true bytes, and files for a paper."""

import csv
import json
import sys
from collections import deque
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import sparse

import fedpob
from fedpob import cli, methods, paper, plots
from fedpob._base.plugins import prints_aside
from fedpob.experiments import Linear, find_method, play_calls, replay
from fedpob.live._grading import Grader
from fedpob.methods import Method, Setup, Team

OWN = r"""
import sys
from fedpob.methods import Method, Team

class Agent:
    def __init__(self, row):
        self.row = row
    def select(self, t):
        print("debugging")
        return self.row
    def observe(self, t, p, s):
        if self.row == 9:
            sys.exit(0)

class Wise(Agent):
    def recommend(self):
        return 5

def build(setup, row: int = 0, layers=(1,), note="", eager=False):
    return Team([Agent(row) for _ in setup.arms])

NAMED = Method("row", build, name="steady")
IMPOSTOR = Method("row", build, name="random")
ODD = Method("row", build, name=r"[a]_50% & <b>|\x{$^~#--")
FORMULA = Method("row", build, name="=1+1")
WISE = Method("row", lambda setup: Team([Wise(0) for _ in setup.arms]))
TRIPLE = Method("row", lambda setup: ([Agent(9) for _ in setup.arms], None, None))
GREEK = Method("row", build, name="λ=Δ 中文")

def taking_turns(active):
    return Method("row", lambda setup: build(setup)._replace(active=active))

TURNS = taking_turns(lambda t: (a for a in range(3) if a == t % 3))
FIRST = taking_turns(lambda t: [0])
NUMBER = taking_turns(lambda t: t % 3)
LIST = taking_turns([0, 1])

def fail(setup):
    raise RuntimeError("two\nlines")

FAILS = Method("row", fail)

def metric(reply, answers):
    print("debugging")
    return 1
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("me@work").mkdir()
    Path("own.py").write_text(OWN)
    Path("me@work/own.py").write_text(OWN)

    def run(words, draw=False):
        with monkeypatch.context() as patch:
            if not draw:
                patch.setattr(plots, "lines", lambda *args, **options: None)
            code = cli.main(["replay", "--rounds", "3", "--seeds", "2", *words.split()])
        return code, *capsys.readouterr()

    return run


def settings_by_method(out):
    return {run["method"]: run["settings"] for run in json.loads(out)["runs"]}


# ---- METHOD@setting=value ----------------------------------------------------------------------


def test_a_method_is_tuned_alone_and_its_settings_outrank_the_flags(command):
    words = "--method fedpob@nu=2,threshold=inf fedpob --against fedpob@lam=3 --nu 1 --linear 3"
    out = command(words + " --json")[1]
    found = {
        name: (s["nu"], s["lam"], s["threshold"]) for name, s in settings_by_method(out).items()
    }
    assert found == {
        "fedpob@nu=2,threshold=inf": (2, 1, "inf"),
        "fedpob": (1, 1, 10),
        "fedpob@lam=3": (1, 3, 10),
    }
    assert [c["against"] for c in json.loads(out)["comparisons"]] == ["fedpob@lam=3"] * 2


def test_a_flag_that_also_tunes_the_baseline_gets_a_notice(command, caplog):
    command("--method fedpob@lam=2 --against fedpob@nu=0.3 --nu 1 --linear 3")
    assert caplog.text == ""
    command("--method fedpob@lam=2 --against fedpob --nu 1 --linear 3")
    assert "nu is also set for fedpob" in caplog.text


def test_a_tuned_method_plays_as_with_those_settings():
    tuned = replay(Linear(300), "fedpob-pref@solver=adam,self-duels=false", rounds=4)
    plain = replay(Linear(300), "fedpob-pref", 1, 0, 4, {"solver": "adam", "self_duels": False})
    assert {**tuned, "method": "fedpob-pref"} == plain


def test_a_file_is_tuned_by_its_own_types_in_any_process(command):
    words = "--method me@work/own.py:NAMED@row=2,layers=3,4,note=a@b.py:c --eager --linear 3 --json"
    out = command(words + " --jobs 2")[1]
    (settings,) = settings_by_method(out).values()
    given = {"row": 2, "layers": [3, 4], "note": "a@b.py:c", "eager": True}
    assert settings.items() >= given.items() and out == command(words)[1]


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("fedpob@", "expected setting=value"),
        ("fedpob@nu", "expected setting=value"),
        ("fedpob@nu=", "expected setting=value"),
        ("fedpob@mu=1", "no setting 'mu'; fedpob has lam, nu"),
        ("random@nu=1", "random has none"),
        ("fedpob@nu=0.1,0.3", "expected a number"),
        ("fedpob@nu=1,nu=2", "twice"),
        ("fedpob@nu=-1", "nu must be"),
        ("fedpob@trigger=old", "stale, fresh"),
        ("ucb@nu=1", "unknown method 'ucb'"),
        ("own.py:NAMED@row=1.5", "a whole number"),
    ],
)
def test_a_bad_tuning_is_named(command, method, cause):
    code, out, error = command(f"--linear 3 --method {method}")
    assert (code, out, error.count("\n")) == (2, "", 1) and cause in error


def test_a_study_takes_tuned_and_named_methods(command):
    (table,) = Linear(3).tables(1, 0)
    names = ["fedpob@nu=2", "own.py:NAMED@row=1"]
    scores = paper.run([table], "study", names, seeds=1, rounds=10).results["scores"]
    score_of = {row["method"]: row["score"] for row in scores}
    for name, label in zip(names, ["fedpob@nu=2 ×1", "steady@row=1 ×1"], strict=True):
        expected = replay(table, name, rounds=10)["best"][0]["score"]
        assert score_of[label] == pytest.approx(expected, abs=1e-6)


# ---- A user's own method -----------------------------------------------------------------------


def test_a_name_is_honoured_unless_it_is_taken(command):
    out = command("--method own.py:IMPOSTOR --against own.py:NAMED --linear 3 --json")[1]
    assert list(settings_by_method(out)) == ["own.py:IMPOSTOR", "steady"]
    assert json.loads(out)["comparisons"][0]["against"] == "steady"
    out = command("--method own.py:NAMED me@work/own.py:NAMED --linear 3 --json")[1]
    assert list(settings_by_method(out)) == ["own.py:NAMED", "me@work/own.py:NAMED"]


def test_a_row_method_may_recommend_a_prompt_that_it_never_played(command):
    (table,) = Linear(3).tables(1, 0)
    run = replay(table, "own.py:WISE", rounds=2)
    row = run["pools"][0][5]
    assert run["best"] == [{"row": row, "prompt": f"prompt {row}", "score": table.scores[row]}]
    assert run["regret"] == run["pool_best"] - table.scores[row]
    assert run["curve"] == [run["feedback"][0][0], table.scores[row]]


def test_agents_may_take_turns(command):
    run = json.loads(command("--linear 3 --method own.py:TURNS --agents 3 --json")[1])["runs"][0]
    played = [[pick is not None for pick in picks] for picks in run["picks"]]
    assert played == [[False, False, True], [True, False, False], [False, True, False]]


@pytest.mark.parametrize(
    ("method", "cause"),
    [("FIRST", "left agent 1 out of all 3"), ("NUMBER", "must list"), ("LIST", "a function")],
)
def test_turns_that_cannot_be_played_or_judged_are_named(command, method, cause):
    code, out, error = command(f"--linear 3 --method own.py:{method} --agents 3")
    assert (code, out) == (2, "") and cause in error


@pytest.mark.parametrize("method", ["NAMED@row=9", "TRIPLE"])
def test_an_exit_in_a_users_method_is_an_error(command, method):
    code, out, error = command(f"--linear 3 --method own.py:{method}")
    assert (code, out) == (1, "") and "own.py, line 13: SystemExit" in error


def test_an_error_of_two_lines_reads_as_one(command):
    assert "RuntimeError: two lines\n" in command("--linear 3 --method own.py:FAILS")[2]


def test_what_a_metric_prints_goes_to_standard_error(command, capsys):
    assert Grader("own.py:metric").score("a", ["a"]) == 1
    assert capsys.readouterr() == ("", "debugging\n")


def test_a_method_that_buys_calls_must_name_finalists():
    bought = []

    class Buyer:
        def select(self, t):
            return [(0, t - 1)]

        def observe(self, t, cells, scores):
            bought.extend(cells)

    method = Method("calls", lambda setup: Team([Buyer()]))
    setup = Setup([np.eye(2)], 2, examples=[5], calls=3)
    with pytest.raises(ValueError, match="finalists"):
        play_calls(method, setup, lambda t, a, cells: [1.0])
    assert bought == []
    Buyer.finalists = lambda self: [0]
    with pytest.raises(ValueError, match="a dict with"):
        play_calls(method, setup, lambda t, a, cells: [1.0])


def test_prints_stay_aside_until_the_last_thread_leaves(capsys):
    results = sys.stdout
    prints_aside.__enter__()
    prints_aside.__enter__()
    prints_aside.__exit__()
    print("noise")
    prints_aside.__exit__()
    assert sys.stdout is results and capsys.readouterr() == ("", "noise\n")


# ---- Bytes -------------------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("upload", "size"),
    [
        (np.zeros((3, 5), np.float32), 60),
        ({"signs": np.zeros(7, np.int8), "scale": np.float16(1), "count": 3}, 17),
        (deque([b"abc", "é", None]), 5),
        ({4: 0.5, 9: 0.25}, 32),
        (sparse.eye_array(100, format="csr"), 100 * 8 + 100 * 4 + 101 * 4),
    ],
)
def test_a_message_costs_what_its_types_take(upload, size):
    class Agent(fedpob.Agent):
        def upload(self):
            return upload

        def download(self, t, message):
            self.request = False

    class Server:
        def aggregate(self, uploads):
            return np.zeros(11, bool)

    method = Method("row", lambda setup: Team([Agent(u, D=-1) for u in setup.arms], Server()))
    assert replay(Linear(3), method, 2, rounds=4)["bytes"] == 4 * 2 * (size + 11)


@pytest.mark.parametrize("d", [8, 40])  # 40 runs in the span of the 12 prompts
@pytest.mark.parametrize(
    ("name", "up", "down"), [("fedpob@threshold=-1", 1, 1), ("fedpob-pref", 2, 1)]
)
def test_agents_that_sit_out_still_receive_the_broadcast(name, up, down, d):
    ours = find_method(name)

    def one_at_a_time(setup):
        return ours.build(setup, **ours.fixed)._replace(active=lambda t: [t % 10])

    method = replace(ours, build=one_at_a_time, isometric=lambda settings: True)
    run = replay(Linear(d, size=12), method, 10, rounds=10)
    assert run["bytes"] == 10 * 8 * ((d * d + up * d) + 10 * (d * d + down * d))


def test_a_variant_that_halves_its_uploads_is_credited_in_the_span():
    class Thrifty(fedpob.Agent):
        def upload(self):
            return fedpob.Upload(*(x.astype(np.float32) for x in super().upload()))

    method = methods.score_method(Thrifty, fedpob.Server)
    run = replay(Linear(40, size=12), method, 2, 0, 3, {"threshold": -1})
    assert run["bytes"] == 3 * 2 * (4 + 8) * (40 * 40 + 40)


def test_a_variant_that_packs_its_uploads_is_told_to_leave_the_span(caplog):
    class Packer(fedpob.Agent):
        def upload(self):
            W, _ = super().upload()
            return W[np.triu_indices(len(W))]

        def download(self, t, message):
            self.request = False

    class Server(fedpob.Server):
        def aggregate(self, uploads):
            return None

    in_span = replace(methods.score_method(Packer, Server), name="packer", fixed={"threshold": -1})
    whole = replace(in_span, isometric=lambda settings: False)
    assert replay(Linear(40, size=12), whole, rounds=2)["bytes"] == 2 * 8 * (40 * 41 // 2)
    replay(Linear(40, size=12), methods.score_method(fedpob.Agent, fedpob.Server), rounds=20)
    assert caplog.text == ""
    replay(Linear(40, size=12), in_span, rounds=2)
    assert caplog.text.count("packer runs in the span") == 1


# ---- Figures and tables ------------------------------------------------------------------------


def test_figures_are_vectors_with_fonts_that_publishers_take(command):
    for name in ("f.pdf", "new/f.SVG"):
        assert command(f"--linear 3 --method own.py:ODD --figure {name}", draw=True)[0] == 0
    pdf = Path("f.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf
    assert "cumulative regret" in Path("new/f.SVG").read_text("utf-8")


def test_other_scripts_and_unknown_numbers_spoil_no_table_or_figure(command, caplog):
    words = "--linear 3 --method own.py:GREEK --against fedpob --seeds 1 --table t.tex"
    assert command(words, draw=True)[0] == 0 and caplog.text.count("missing from") == 1
    ours, baseline = Path("t.tex").read_text("utf-8").splitlines()[5:7]
    assert ours.startswith(r"$\lambda$=$\Delta$ 中文 & ") and r"\pm" not in ours
    assert baseline.endswith(r" & - & - \\")


def test_a_table_keeps_text_as_text(command):
    words = "--linear 3 --method own.py:ODD own.py:FORMULA --against fedpob --json --table t."
    document = json.loads(command(words + "csv")[1])
    odd, formula, _ = csv.DictReader(Path("t.csv").read_text("utf-8-sig").splitlines())
    regrets = [run["regret"] for run in document["runs"][:2]]
    assert formula["method"] == "'=1+1"
    assert float(odd["regret"]) == pytest.approx(np.mean(regrets), abs=1e-6)
    assert float(odd["regret ±"]) == pytest.approx(abs(np.diff(regrets)[0]) / 2, abs=1e-6)
    gain = document["comparisons"][0]["gain"]
    assert float(odd["gain over fedpob"]) == pytest.approx(gain, abs=1e-6)

    command(words + "md")
    page = MarkdownIt("commonmark").enable("table").render(Path("t.md").read_text("utf-8"))
    assert r"<td>[a]_50% &amp; &lt;b&gt;|\x{$^~#--</td>" in page

    command(words + "tex")
    lines = Path("t.tex").read_text("utf-8").splitlines()
    assert lines[5].split(" & ")[0] == (
        r"{[}a{]}\_50\% \& \textless{}b\textgreater{}\textbar{}\textbackslash{}x"
        r"\{\$\textasciicircum{}\textasciitilde{}\#-{}-"
    )
    assert [lines[2], lines[4], lines[-2]] == [r"\toprule", r"\midrule", r"\bottomrule"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--figure f.docx", ".pdf"),
        ("--table t", ".tex"),
        ("--table own.py/t.md", "cannot write"),
        ("mine.csv --table mine.csv", "would replace"),
        (". --table mine.csv", "would replace"),
    ],
)
def test_a_file_that_cannot_be_saved_is_refused_before_the_runs(command, flags, cause):
    Path("mine.csv").write_text("prompt,m\na,1\n")
    code, _, error = command(flags)
    assert code == 2 and cause in error and not Path("fedpob-out").exists()
    assert Path("mine.csv").read_text() == "prompt,m\na,1\n"
