"""optimize, pool and record: from Python, from the command line, and as processes that die."""

import hashlib
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import zlib
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import requests
from mock_endpoint import MockEndpoint, bag_of_words, error
from scipy.stats import binomtest

from fedpob import cli, llm, tasks
from fedpob.experiments import METHODS
from fedpob.live import make_pool, optimize, record, score
from fedpob.live._intervals import interval, paired_gain
from fedpob.live._judges import llm_judge
from fedpob.live._splits import split
from fedpob.llm import Function
from fedpob.store import Stopped, Store

KEY = "sk-test-0123456789abcdef"
EXAMPLES = [(f"word{i}", f"answer{i}") for i in range(40)]
PROMPTS = [f"{verb} at level {k}" for k in range(5) for verb in ("Reply", "Respond")]
REQUEST = re.compile(r"Instruction: (.*)\n\nInput: word(\d+)\n Output:", re.DOTALL)


def toy(text):
    """An LLM that, told level k, is right on the inputs whose number mod 4 is below k."""
    if match := REQUEST.fullmatch(text):
        level = re.search(r"level (\d)|$", match[1])[1] or 0
        return f"answer{match[2]}" if int(match[2]) % 4 < int(level) else f"guess {level}"
    return f"Say it at level {zlib.crc32(text.encode()) % 5} in style {zlib.crc32(text.encode())}."


def referee(x, first, second):
    quality = [9 if r.startswith("answer") else int(r[-1]) for r in (first, second)]
    return int(quality[1] > quality[0])


class Spy:
    """The toy, remembering what it was asked."""

    def __init__(self):
        self.texts = []

    def __call__(self, text):
        self.texts.append(text)
        return toy(text)

    def inputs(self, prompt):
        return {m[2] for m in map(REQUEST.fullmatch, self.texts) if m and m[1] == prompt}


def search(model=toy, examples=EXAMPLES, prompts=PROMPTS, **options):
    return optimize(
        model, examples, prompts, **{"embeddings": bag_of_words, "rounds": 12, **options}
    )


def result(run):
    return {key: value for key, value in run.items() if key != "usage"}


@pytest.fixture(autouse=True)
def isolated(isolated_client, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    tasks.write_csv("examples.csv", ["input", "answer"], EXAMPLES)
    tasks.write_csv("prompts.csv", ["prompt"], [[p] for p in PROMPTS])
    np.save("prompts.npy", bag_of_words(PROMPTS))


@pytest.fixture
def mock():
    with MockEndpoint(toy) as mock:
        yield mock


def command(mock, flags="", name="optimize"):
    files = "--examples examples.csv" + " --prompts prompts.csv" * (name != "pool")
    rounds = "--rounds 12" * (name == "optimize")
    return f"{name} {files} {rounds} --model toy --base-url {mock.url} {flags}".split()


def saved(out="fedpob-out"):
    with open(f"{out}/optimize.json") as file:
        document = json.load(file)
    assert document["format"] == 1
    return document["runs"][0]


def spawn(argv):
    # A shell's background jobs ignore SIGINT, and children would inherit that.
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from fedpob.cli import main; raise SystemExit(main())"
    )
    return subprocess.Popen([sys.executable, "-c", code, *argv], stderr=subprocess.PIPE, text=True)


# ---- Scores and the search ---------------------------------------------------------------------


def test_scores_are_the_share_of_right_replies():
    assert score(toy, "level 3", EXAMPLES) == 0.75
    assert record(toy, PROMPTS[::2], EXAMPLES).tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert score(toy, "level 1", EXAMPLES, metric=lambda reply, answers: 0.5) == 0.5
    assert score(lambda text: "3.14", "p", [("pi", ["3", "4"])], paper=True) == 1
    assert score(lambda text: "3.14", "p", [("pi", ["3", "4"])]) == 0


def test_braces_and_backslashes_are_text():
    spy = Spy()
    score(spy, r"{input} {0} \1", [("{prompt}", "x")], template='{"k": {prompt}} {input}')
    assert spy.texts == [r'{"k": {input} {0} \1} {prompt}']


def test_the_default_search_finds_the_best_prompt_and_counts_its_calls():
    spy = Spy()
    run = search(spy)
    assert run["winner"]["prompt"].endswith("level 4") and run["winner"]["test"]["score"] == 1
    assert run["usage"]["calls"] == len(spy.texts) == len(set(spy.texts))
    assert len(spy.texts) == run["llm_calls"] + run["splits"]["test"]
    assert run["prompts"][run["best"][0]["row"]] == run["winner"]["prompt"]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_runs_within_its_budget_and_its_dry_run(method):
    quick = {k: 5 for k in METHODS[method].options() if k in ("steps", "epochs")}
    options = {"method": method, "agents": 2, "budget": 30, "start": "level 1", "settings": quick}
    spy = Spy()
    bound = search(spy, dry_run=True, **options)
    assert not spy.texts
    run = search(spy, **options)
    assert 20 <= run["evaluations"] <= 30 and len(spy.texts) <= sum(bound.values())
    seen = {int(i) for i in spy.inputs("level 1")}
    assert len(seen) == run["splits"]["validation"] + run["splits"]["test"]
    assert run["winner"]["validation"] == max(b["score"] for b in run["best"] if b["prompt"])
    json.dumps(run, allow_nan=False)


def test_duels_without_a_judge_follow_the_scaled_scores():
    def upsets(run):
        s = record(toy, PROMPTS, EXAMPLES)
        duels = zip(run["picks"][0], run["feedback"][0], strict=True)
        return sum(s[p] != s[q] and (s[p] > s[q]) != won for (p, q), won in duels)

    options = {"method": "fedpob-pref", "test": [], "rounds": 30}
    assert upsets(search(btl_scale=1e3, **options)) == 0 < upsets(search(btl_scale=0, **options))
    scale = search(btl_scale="apohf", **options)["settings"]["btl_scale"]
    assert scale == pytest.approx(10 / np.std([0, 0.25, 0.5, 0.75, 1]))


def test_agents_cover_a_split_pool_or_keep_their_own():
    run = search(agents=3, shared=0.2)
    assert set().union(*run["pools"]) == set(range(10)) and max(map(len, run["pools"])) == 5
    pools = [PROMPTS[:6], PROMPTS[4:]]
    run = search(prompts=pools, embeddings=bag_of_words(pools[0] + pools[1]))
    assert [sorted(pool) for pool in run["pools"]] == [list(range(6)), list(range(4, 10))]
    assert result(run)["picks"] == search(prompts=pools)["picks"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "unknown method"),
        ({"metric": "bleu"}, "unknown metric"),
        ({"template": "{prompt}"}, "must contain"),
        ({"settings": {"nuu": 1}}, "no setting nuu"),
        ({"method": "fedpob", "settings": {"lam": -1}}, "lam"),
        ({"method": "fedpob", "judge": "human"}, "learns from scores"),
        ({"judge": "llm"}, "--criterion"),
        ({"judge": "oracle"}, "human, llm"),
        ({"btl_scale": "big"}, "BTL scale"),
        ({"rounds": 0}, "rounds"),
        ({"agents": 3, "budget": 2}, "too small"),
        ({"agents": 3, "prompts": [PROMPTS, PROMPTS]}, "2 pools"),
        ({"prompts": []}, "one or more prompts"),
        ({"prompts": "prompts.csv"}, "one or more prompts"),
        ({"prompts": None, "shared": 2}, "shared"),
        ({"examples": []}, "no examples"),
        ({"examples": "examples.csv"}, "example 1"),
        ({"examples": [("a", "b"), ("c", 4)]}, "example 2"),
        ({"examples": [("a", "b", "c")]}, "example 1"),
        ({"embeddings": np.ones((3, 2))}, "shape"),
        ({"method": "fedone", "dry_run": True}, "--budget"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(options, message):
    spy = Spy()
    with pytest.raises(ValueError, match=message):
        search(spy, **options)
    assert not spy.texts


def test_only_a_named_function_reuses_replies(caplog):
    assert search(Function(toy, "toy"), out="o")["usage"]["calls"] > 0
    assert search(Function(toy, "toy"), out="o")["usage"]["calls"] == 0
    search(lambda text: "wrong", out="o")
    assert search(lambda text: toy(text), out="o")["winner"]["validation"] == 1
    assert "name the LLM" in caplog.text


def test_the_example_in_the_manual_runs():
    page = (Path(__file__).parents[1] / "docs" / "optimize.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["run"]["winner"]["test"]["score"] == 1


# ---- An honest result --------------------------------------------------------------------------


def test_demonstrations_validation_and_test_share_no_input():
    spy = Spy()
    run = search(spy, EXAMPLES + EXAMPLES[:15], None, pool_size=10)
    shown = {x for t in spy.texts if t.endswith("was to") for x in re.findall(r"word(\d+)", t)}
    loser = next(run["prompts"][r] for r in run["picks"][0] if r != run["best"][0]["row"])
    validation, everything = spy.inputs(loser), spy.inputs(run["winner"]["prompt"])
    assert (len(shown), len(validation), len(everything - validation)) == (8, 16, 16)
    assert not shown & everything


@pytest.mark.parametrize("n", [10, 11, 25, 60, 700])
def test_a_pool_made_earlier_never_saw_the_test(n):
    rows = [tasks.Example(str(i), ("y",)) for i in range(n)]
    for size in (1, 50):
        test = split(rows, None, size, 3, False).test
        assert test and not set(test) & set(split(rows, [], 1, 3, True).demonstrations)


@pytest.mark.parametrize("method", ["fedpob", "promptbreeder"])
def test_with_a_test_file_all_the_examples_validate(caplog, method):
    rows = [(f"word{i}", f"answer{i}") for i in range(60)]
    run = search(examples=rows[:50], test=rows[48:], start="level 1", method=method, rounds=2)
    assert run["splits"] == {"demonstrations": 0, "validation": 50, "test": 10}
    assert run["start"]["validation"] == score(toy, "level 1", rows[:50]) == 13 / 50
    assert run["start"]["test"]["score"] == 0.2 and "left out 2 test inputs" in caplog.text


@pytest.mark.parametrize("n", [1, 9])
def test_a_small_file_has_no_test_and_says_so(caplog, n):
    run = search(examples=EXAMPLES[:n], start="level 0")
    assert run["splits"]["validation"] == n and run["winner"]["test"] is run["gain"] is None
    assert "no room for a test split" in caplog.text


def test_luck_on_the_validation_set_does_not_reach_the_test_score():
    def coin(text):
        return "yes" if hashlib.sha256(text.encode()).digest()[0] < 128 else "no"

    rows = [(f"q{i}", "yes") for i in range(400)]
    prompts = [f"prompt {i}" for i in range(40)]
    run = search(coin, rows, prompts, method="random", rounds=40, validation_size=10)
    test = run["winner"]["test"]
    assert test["low"] < 0.5 < test["high"] < run["winner"]["validation"]


@pytest.mark.parametrize(("k", "n"), [(0, 5), (7, 20), (200, 200)])
def test_the_interval_is_wilsons(k, n):
    ours, theirs = interval(np.arange(n) < k), binomtest(k, n).proportion_ci(method="wilson")
    assert (ours["low"], ours["high"]) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize(("worse", "better"), [(0.1, 0.1), (0.05, 0.35), (0, 0.05)])
def test_the_gains_interval_covers_the_truth(worse, better):
    draws = np.random.default_rng(0).choice(
        [-1.0, 0, 1], (2000, 30), p=[worse, 1 - worse - better, better]
    )
    covered = np.mean([g["low"] <= better - worse <= g["high"] for g in map(paired_gain, draws)])
    assert covered > 0.93 and (covered < 0.98 or worse == 0)


def test_all_zero_scores_show_a_reply_and_its_target(caplog):
    search(lambda text: "Sure, \x1b[31mhappy to help!\nIt is cold.", [("hot", "cold")])
    assert re.search(
        r"every score is 0.*reply 'Sure, \\x1b.*extracted 'sure.*target 'cold'", caplog.text
    )
    assert caplog.text.count("every score is 0") == 1
    caplog.clear()
    with Store(max_calls=6) as store, pytest.raises(Stopped):  # it comes early
        record(lambda text: "no", PROMPTS, [("hot", "cold")], store=store)
    assert "every score is 0" in caplog.text
    caplog.clear()
    search()
    assert not caplog.text


# ---- Pools -------------------------------------------------------------------------------------


def test_ape_shows_five_examples_in_the_papers_template():
    spy = Spy()
    assert len(make_pool(spy, EXAMPLES, 20)) == len(set(spy.texts)) == 20
    pattern = r"(Input: word(\d+)\nOutput: answer\2\n\n){5}The instruction was to"
    assert all(re.fullmatch(pattern, t) and len(set(t.split("\n\n"))) == 6 for t in spy.texts)


def test_junk_pasted_examples_and_repeats_are_dropped(caplog):
    replies = iter(
        [
            " find the antonym.\n\nInput: up\nOutput: down",
            "The instruction was to **name the opposite**.",
            'Sure, here it is:\n\n"Give the reverse."',
            "FIND the antonym!",
            "Input: hot Output: cold",
            "chilly",
            "rewrite a sentence that is rather long, like so",
            "...",
            "blah " * 200,
        ]
    )
    rows, calls = [("warm", "chilly"), ("A sentence that is rather long", "x")], count()
    pool = make_pool(lambda text: (next(calls), next(replies, ""))[1], rows, 5)
    assert pool == ["Find the antonym.", "Name the opposite.", "Give the reverse."]
    assert next(calls) == 20 and "3 distinct" in caplog.text
    with pytest.raises(RuntimeError, match="stronger model"):
        make_pool(lambda text: "always the same", rows, 5)


def test_a_starting_prompt_is_paraphrased():
    numbers = count()
    pool = make_pool(
        lambda t: f"Version {next(numbers)}" * ("Be kind." in t), size=3, start="Be kind."
    )
    assert pool == ["Be kind.", "Version 0", "Version 1"]
    with pytest.raises(ValueError, match="--start"):
        make_pool(toy)


# ---- Judges ------------------------------------------------------------------------------------

INPUTS = [x for x, _ in EXAMPLES]


def test_a_judge_needs_no_answers_and_sees_both_orders():
    verdicts = []
    run = search(
        examples=INPUTS, judge=lambda *q: verdicts.append(referee(*q)) or verdicts[-1], rounds=40
    )
    assert run["winner"]["prompt"][-1] in "34" and run["winner"]["validation"] is None
    assert 0.25 < np.mean(verdicts) < 0.75 and run["duels"]["verdicts"] == len(verdicts)
    contrary = search(examples=INPUTS, judge=lambda *q: 1 - referee(*q), rounds=40)
    assert contrary["winner"]["prompt"][-1] in "01"


@pytest.mark.parametrize("method", [name for name, m in METHODS.items() if m.query == "pair"])
def test_a_skip_teaches_nothing_and_moves_on(method):
    asked = []

    def judge(*question):
        asked.append(question)
        return referee(*question) if len(asked) % 3 == 0 else None

    quick = {k: 5 for k in METHODS[method].options() if k in ("steps", "epochs")}
    run = search(examples=INPUTS, judge=judge, method=method, agents=2, rounds=6, settings=quick)
    assert sum(run["feedback"], []).count(None) == run["duels"]["skips"] > 0
    assert len(set(asked)) == len(asked)
    with pytest.raises(RuntimeError, match="no duel was judged"):
        search(examples=INPUTS, judge=lambda *q: None, method=method, settings=quick, rounds=3)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("A", 0),
        ("**b.**", 1),
        ("Reply B is better than Reply A.", 1),
        ("B is short, but wrong.\nFinal answer: A", 0),
        ("The better reply is (B)", 1),
        ("A good question!", None),
        ("A or B", None),
        ("A\nB", None),
        ("Both", None),
        ("Reply A: wrong, so I choose the other", None),
        ("", None),
    ],
)
def test_an_llm_verdict_is_read_strictly(reply, verdict):
    with Store() as store:
        judge = llm_judge(Function(lambda text: reply, "f"), "task", store)
        assert judge("x", "one", "two") == verdict


def test_an_llm_judges_through_the_endpoint(mock, capsys):
    def both(text):
        match = re.search(r"task: Be right.*Reply A: (.*)\n\nReply B: (.*?)\n", text, re.DOTALL)
        return "AB"[referee("", match[1], match[2])] if match else toy(text)

    mock.reply, flags = both, "--judge llm --judge-model wise --rounds 40"
    assert cli.main([*command(mock, flags), "--criterion", "Be right"]) == 0
    assert saved()["winner"]["test"]["score"] >= 0.7 and "judged" in capsys.readouterr().out
    assert {r.body["model"] for r in mock.requests} == {"toy", "wise"}
    assert cli.main([*command(mock, flags), "--criterion", "Mumble"]) == 1
    assert "no verdict in 10 tries" in capsys.readouterr().err


def test_a_human_can_quit_and_resume(mock, monkeypatch, capsys):
    def session(out, keys):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{key}\n" for key in keys)))
        code = cli.main(command(mock, f"--judge human --rounds 8 --out {out}"))
        return code, capsys.readouterr().err

    mock.reply = lambda text: f"\x1b[2J{zlib.crc32(text.encode())}\rReply 2:\nReply 1:"
    answers = list("12s21121")
    code, screen = session("whole", answers)
    assert code == 0 and "\x1b" not in screen and "\r" not in screen
    asked = screen.count("\nReply 1:")
    assert asked == screen.count("Which is better") > 4
    assert session("parts", ["q"])[0] == 1
    assert session("parts", ["what?", *answers[:3], "Q"])[0] == 0
    assert 3 <= saved("parts")["rounds"] < 8 and saved("parts")["duels"]["skips"] == 1
    code, screen = session("parts", answers[3:])
    assert screen.count("Which is better") == asked - 3
    assert result(saved("parts")) == result(saved("whole"))


# ---- The commands ------------------------------------------------------------------------------


def test_the_report_and_the_record_agree(mock, capsys):
    assert cli.main([*command(mock), "--start", "level 1"]) == 0
    out, run, n = capsys.readouterr().out, saved(), len(mock.requests)
    assert run["winner"]["prompt"] in out and "optimistic" in out and "no clear gain" not in out
    assert re.search(r"best prompt +1.000 +1.000 +\(0.839 to 1.000\)", out)
    assert f"{n} calls, 0 cache hits, {10 * n:,} tokens in, {2 * n} out, cost {n / 1000:g}" in out
    assert cli.main([*command(mock, "--json --max-calls 0"), "--start", "level 1"]) == 0
    (again,) = json.loads(capsys.readouterr().out)["runs"]
    assert again == saved() and result(again) == result(run) and again["table"] == "prompts"
    assert again["usage"]["cache_hits"] == n and again["usage"]["total"] == run["usage"]["total"]
    assert cli.main([*command(mock), "--start", "level 4"]) == 0
    matched = capsys.readouterr().out
    assert "no clear gain" in matched and "keep that" in matched and "keep that" not in out


def test_a_dry_run_calls_nothing_and_writes_nothing(mock, capsys):
    for name, calls in {"optimize": 220, "pool": 400, "record": 400}.items():
        assert cli.main(command(mock, "--dry-run", name)) == 0
        assert f"At most {calls} calls" in capsys.readouterr().out
    assert not mock.requests and not os.path.exists("fedpob-out")


def test_without_prompts_a_pool_is_made_and_saved(mock, monkeypatch, capsys):
    mock.reply = lambda text: toy(text) if REQUEST.match(text) else f"=\x1b[2J{toy(text)}"
    monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
    flags = f"--examples examples.csv --model toy --embedding-model e --embedding-url {mock.url}"
    assert (
        cli.main(f"optimize {flags} --pool-size 12 --max-tokens 5 --writer-model big".split()) == 0
    )
    assert "\x1b" not in capsys.readouterr().out
    pool = tasks.read_pool("fedpob-out/pool.csv").prompts
    assert pool == saved()["prompts"] and len(pool) == 12 and pool[0].startswith("=\x1b")
    caps = {(r.body["model"], r.body.get("max_tokens")) for r in mock.requests}
    assert caps == {("big", 256), ("toy", 5), ("e", None)}
    assert cli.main(command(mock, "--size 12 --model big --max-calls 0", "pool")) == 0
    assert tasks.read_pool("fedpob-out/pool.csv").prompts == pool


def test_a_recorded_table_reads_back_and_gains_a_column_for_each_model(mock):
    tasks.write_csv("examples.csv", ["input", "answer"], EXAMPLES[:4])
    assert cli.main(command(mock, name="record")) == 0
    mock.reply = lambda text: "answer0"
    assert cli.main(command(mock, "--model other --validation-size 4", "record")) == 0
    first, second = tasks.read_tables("fedpob-out/prompts.csv")
    assert (first.model, first.prompts, first.embeddings.shape) == ("toy", PROMPTS, (10, 16))
    assert first.scores.tolist() == [k // 2 / 4 for k in range(10)]
    assert (second.model, set(second.scores)) == ("other", {1 / 4})
    assert cli.main(command(mock, "--out .", "record")) == 2  # it would overwrite the pool


def test_the_key_is_sent_but_never_written(mock, monkeypatch, tmp_path, capsys, caplog):
    monkeypatch.setenv("MY_KEY", KEY)
    mock.script = [error(500, KEY), error(401, f"Incorrect key: {KEY}")]
    argv = command(mock, "--api-key-env MY_KEY --workers 1")
    assert [cli.main(argv), cli.main(argv), cli.main([*argv, "--json"])] == [1, 0, 0]
    assert cli.main(command(mock, f"--api-key-env {KEY}")) == 2
    assert {r.headers["Authorization"] for r in mock.requests} == {f"Bearer {KEY}"}
    with MockEndpoint() as other:
        assert cli.main([*argv, "--embedding-model", "e", "--embedding-url", other.url]) == 0
    assert "Authorization" not in other.requests[0].headers
    assert KEY not in "".join(capsys.readouterr()) + caplog.text
    assert not any(KEY.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


# ---- Nothing lost, nothing paid twice ----------------------------------------------------------


@pytest.fixture
def unbroken(mock):
    """The result of a run that nothing disturbs, and the requests it needs."""
    assert cli.main(command(mock, "--out unbroken")) == 0
    texts = sorted(mock.texts)
    mock.requests.clear()
    return result(saved("unbroken")), texts


@pytest.mark.parametrize("failure", [error(503), lambda handler: None, error(402)])
def test_a_run_resumes_after_an_outage_or_no_credit(mock, unbroken, capsys, failure):
    answered = []
    mock.reply = lambda text: answered.append(text) or toy(text)
    mock.fault = lambda n, body: failure if n > 50 else None
    assert cli.main(command(mock)) == 1
    assert "the same command resumes" in capsys.readouterr().err
    mock.fault = lambda n, body: None
    assert cli.main(command(mock)) == 0
    assert (result(saved()), sorted(answered)) == unbroken


def test_a_capped_run_gets_there_in_steps(mock, unbroken):
    steps = next(k for k in range(1, 20) if cli.main(command(mock, "--max-calls 45")) == 0)
    assert steps == -(-len(unbroken[1]) // 45)
    assert (result(saved()), sorted(mock.texts)) == unbroken


def test_a_method_that_samples_resumes_too(tmp_path):
    def run(cap, numbers):
        model = Function(lambda t: toy(t if REQUEST.fullmatch(t) else str(next(numbers))), "f")
        with Store(tmp_path / str(bool(cap)), cap) as store:
            return result(
                search(
                    model, prompts=None, pool_size=5, method="promptbreeder", rounds=3, store=store
                )
            )

    numbers = count()
    for cap in (3, 8, 170):
        with pytest.raises(Stopped):
            run(cap, numbers)
    assert run(10_000, numbers) == run(None, count())


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_run_resumes_after_a_signal(mock, unbroken, name):
    def strike(n, body):
        if n == 50:
            child.send_signal(getattr(signal, name))
            time.sleep(0.2)  # so that this call is in flight

    mock.fault = strike
    child = spawn(command(mock))
    screen = child.communicate(timeout=120)[1]
    assert child.returncode == (130 if name == "SIGINT" else -9) and "Traceback" not in screen
    assert cli.main(command(mock)) == 0
    assert (result(saved()), sorted(set(mock.texts))) == unbroken
    assert len(mock.texts) - len(unbroken[1]) <= (4 if name == "SIGKILL" else 0)  # in flight


@pytest.mark.skipif(sys.platform == "win32", reason="claims need POSIX locks")
def test_two_processes_share_a_store_and_pay_once(mock, unbroken, monkeypatch):
    both, callers = threading.Event(), set()

    def hold(n, body):  # the first process waits here until the second is at work too
        callers.add(mock.requests[n - 1].headers["Authorization"])
        both.set() if len(callers) == 2 else both.wait(120)

    mock.fault, children = hold, []
    for out in "ab":
        monkeypatch.setenv("OPENAI_API_KEY", out)
        flags = f"--store shared.sqlite --out {out} --workers {2 if out == 'a' else 4}"
        children.append(spawn(command(mock, flags)))
        while not callers and children[0].poll() is None:
            time.sleep(0.02)
    assert all("Saved" in child.communicate(timeout=240)[1] for child in children)
    assert both.is_set() and result(saved("a")) == result(saved("b"))
    assert (result(saved("a")), sorted(mock.texts)) == unbroken


# ---- Real models -------------------------------------------------------------------------------


@pytest.mark.models
def test_real_mpnet_and_a_real_llm_find_the_useful_prompt():
    pairs = [("house", "Haus"), ("water", "Wasser"), ("book", "Buch"), ("dog", "Hund")]
    pool = ["Translate to German.", "Put the word into German.", "Is it a number? Say yes or no."]
    tasks.write_csv("german.csv", ["input", "answer"], pairs)
    tasks.write_text("pool.txt", "\n".join(pool))
    flags = "--examples german.csv --prompts pool.txt --model google/flan-t5-small --max-tokens 6"
    assert cli.main(f"optimize {flags} --rounds 3".split()) == 0
    assert "German" in saved()["winner"]["prompt"] and saved()["winner"]["validation"] > 0
    U = llm.embed(pool)
    assert U.shape == (3, 768) and U[0] @ U[1] > U[0] @ U[2] + 0.3


@pytest.mark.models
def test_optimize_against_a_real_server(require, tmp_path):
    require(find_spec("uvicorn") and find_spec("openai"), 'pip install "transformers[serving]"')
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    model, url = "HuggingFaceTB/SmolLM2-135M-Instruct", f"http://127.0.0.1:{port}"
    serve = f"-m transformers.cli.transformers serve {model} --host 127.0.0.1 --port {port}"
    env = {**os.environ, "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    server = subprocess.Popen([sys.executable, *serve.split(), "--dtype", "float32"], env=env)
    try:
        for _ in range(1200):
            assert server.poll() is None
            with suppress(requests.ConnectionError):
                if requests.get(f"{url}/health", timeout=60).ok:
                    break
            time.sleep(0.25)
        tasks.write_csv(
            "capitals.csv", ["input", "answer"], [("France", "Paris"), ("Italy", "Rome")]
        )
        tasks.write_text("pool.txt", "What is the capital of\nHow many people live in")
        np.save("pool.npy", np.eye(2))
        flags = f"--examples capitals.csv --prompts pool.txt --model {model} --base-url {url}/v1"
        argv = f"optimize {flags} --rounds 2 --metric containment --max-tokens 10".split()
        assert cli.main([*argv, "--template", "{prompt} {input}?"]) == 0
    finally:
        server.terminate()
        server.wait(120)
    run = saved()
    assert run["winner"]["prompt"] == "What is the capital of" and run["winner"]["validation"] > 0
    assert run["usage"]["calls"] == 4 and run["usage"]["output_tokens"] > 0
