"""`fedpob verify --log`, on the logs of scripts that share no code with fedpob."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from research_scripts import duels, scores, tokens

from fedpob import cli
from fedpob.adapter._protocol import plain
from fedpob.conformance import check_log
from fedpob.conformance._log.check import verify_log

ROOT = Path(__file__).parents[2]
TABLE = str(ROOT / "data" / "tables" / "opposites.csv")


def edited(log, **changes):
    """The log with these fields of each round's line computed anew."""
    return [log[0], *(line | {k: f(line) for k, f in changes.items()} for line in log[1:])]


def without(log, name):
    return [{key: value for key, value in line.items() if key != name} for line in log]


def headed(log, **fields):
    return [log[0] | fields, *log[1:]]


def text_of(log):
    return "".join(json.dumps(plain(line)) + "\n" for line in log)


def failure(log):
    (first,) = verify_log(log)["failures"]
    return first


@pytest.fixture
def verify(tmp_path, capsys):
    """The command's exit code and what it printed."""

    def verify(log, *flags, encoding="utf-8"):
        path = tmp_path / "run.jsonl"
        path.write_bytes((log if isinstance(log, str) else text_of(log)).encode(encoding))
        code = cli.main(["verify", "--log", str(path), *flags])
        return code, "".join(capsys.readouterr())

    return verify


# ---- Correct scripts pass ----------------------------------------------------------------------


@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize(
    ("script", "readings", "settings"),
    [
        (scores, {"trigger": "stale", "last": "synced", "repeats": True}, {}),
        (scores, {"trigger": "fresh"}, {}),
        (scores, {"last": "initial", "repeats": False}, {}),
        (scores, {}, {"lam": 0.001, "d": 30, "unit": True}),
        (duels, {"duels": "past", "solver": "exact"}, {}),
        (duels, {"duels": "all", "solver": "gd"}, {}),
        (duels, {"solver": "adam"}, {"self_duels": False}),
        (tokens, {"law": "softmax", "optimizer": "sgd"}, {}),
        (tokens, {"optimizer": "adamw"}, {"eta": 0.3}),
        (tokens, {"law": "relaxed", "optimizer": "adamw"}, {"eta": 0.005}),
        (tokens, {"law": "relaxed"}, {"eta": 0.005, "noise": False}),
    ],
)
def test_a_correct_script_passes_and_its_readings_are_found(script, readings, settings, dtype):
    report = check_log(script(dtype=dtype, state=True, **readings, **settings))
    assert readings.items() <= report["readings"].items()
    assert report["compared"]["values"]["of"] > 0


@pytest.mark.parametrize("seed", range(5))
def test_a_sync_that_rounding_decides_may_go_either_way(seed):
    # With unit arms, round 2's trigger is exactly 2 log 2 for an agent that played once.
    log = scores(seed=seed, unit=True, lam=1, D=2 * np.log(2), dtype=np.float32, T=8)
    check_log(headed(without(log, "synced"), readings={"trigger": "stale"}))


@pytest.mark.parametrize("seed", range(5))
def test_tokens_without_their_noise_raise_no_false_alarm(seed):
    report = check_log(tokens(seed=seed, noise=False))
    assert any("only tested statistically" in limit for limit in report["untested"])


def shuffled(log):
    return [log[0], *random.Random(0).sample(log[1:], len(log) - 1)]


@pytest.mark.parametrize(
    "habit",
    [
        lambda log: edited(log, t=lambda line: line["t"] - 1),
        lambda log: edited(
            log, t=lambda line: float(line["t"]), agent=lambda x: np.int8(x["agent"])
        ),
        lambda log: edited(log, feedback=lambda line: np.array([[line["feedback"]]])),
        lambda log: edited(log, choice=lambda line: np.array([line["choice"]], dtype=float)),
        lambda log: edited(log, feedback=lambda line: round(float(line["feedback"]), 3)),
        lambda log: without(log, "synced"),
        lambda log: log[:-1],
        shuffled,
    ],
)
@pytest.mark.parametrize("script", [scores, duels])
def test_a_log_may_be_written_in_many_ways(script, habit):
    log = habit(script(T=6))
    assert check_log(log)["compared"]["choices"] == {"agree": len(log) - 1, "of": len(log) - 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_from_a_windows_shell_is_read(verify, encoding):
    assert verify(text_of(scores(T=3)).replace("\n", "\r\n"), encoding=encoding)[0] == 0


def test_arms_may_be_files_beside_the_log(verify, tmp_path):
    log = scores(T=6)
    np.save(tmp_path / "all.npy", log[0]["arms"])
    for a, pool in enumerate(log[0]["arms"]):
        np.save(tmp_path / f"{a}.npy", pool)
    assert verify(headed(log, arms="all.npy"))[0] == 0
    assert verify(headed(log, arms=["0.npy", "1.npy", "2.npy"]))[0] == 0
    assert verify(headed(log, arms=["1.npy", "0.npy", "2.npy"]))[0] == 1


def test_a_misspelt_field_is_named_and_its_control_codes_are_not_obeyed(verify):
    code, out = verify(edited(headed(duels(T=2), kappa=3), **{"sync\x1b": lambda line: True}))
    assert code == 0 and "unknown fields are ignored: kappa, sync\\x1b" in out


def test_a_small_pass_says_what_it_did_not_test():
    alone = "\n".join(check_log(scores(N=1, lam=1))["untested"])
    assert "there is one agent" in alone and "the ridge is I" in alone
    assert "no choice follows a sync" in "\n".join(check_log(scores(T=3, D=99))["untested"])
    assert check_log(scores(T=40, N=5))["untested"] == [
        "Alg. 1, line 8: it would pass if the test is >= D",
        "Alg. 1, line 8: it would pass if det V under- or overflows (use slogdet)",
    ]


# ---- Wrong scripts fail ------------------------------------------------------------------------


def test_one_wrong_choice_is_placed_and_measured(verify):
    log = scores(T=6)
    truth = scores(T=6, state=True)[-3]["state"]["ucb"]
    log[-3]["choice"] = truth.argmin()
    first = failure(without(log, "synced"))
    assert (first["round"], first["agent"], first["log_line"]) == (6, 0, 17)
    assert first["gap"] == pytest.approx(np.ptp(truth)) and first["expected"] == truth.argmax()
    assert first["lines"][0] == "Alg. 1, line 5" and first["mistakes"] == []
    assert {"V", "theta", "ucb", "synced"} <= set(first["to_log"])
    assert first["later"]["choices"] == {"agree": 2, "of": 2}

    code, out = verify(log)
    assert code == 1 and out.startswith("MISMATCH in round 6, agent 0 (line 17 of the log)")
    assert json.loads(verify(log, "--json")[1]) == verify_log(log)
    with pytest.raises(AssertionError, match="below the maximum"):
        check_log(log)


@pytest.mark.parametrize(
    ("script", "bug", "settings", "cause"),
    [
        (scores, "unit ridge", {}, "Alg. 1, line 3: the ridge is I"),
        (scores, "N ridges", {}, "Alg. 1, line 3: the ridge is NλI"),
        (scores, "waits", {}, "Alg. 1, line 3: an agent ignores its own plays"),
        (scores, "rescaled", {}, "Alg. 1, line 5: the embeddings are rescaled"),
        (scores, "no root", {}, "Alg. 1, line 5: the bonus has no square root"),
        (scores, "root of nu", {}, "Alg. 1, line 5: ν is under"),
        (scores, "greedy", {}, "Alg. 1, line 5: there is no bonus"),
        (scores, "no time", {}, "Alg. 1, line 8: the factor"),
        (scores, "log2", {"T": 40, "N": 5}, "Alg. 1, line 8: the logarithm has base 2"),
        (scores, "mid-round", {}, "a sync starts in mid-round"),
        (scores, "askers upload", {}, "only the agents that asked upload"),
        (scores, "askers sync", {}, "only the agents that asked upload and download"),
        (scores, "stale", {}, "Alg. 1, line 12: V⁻¹ and θ are not recomputed"),
        (scores, "all ask", {}, "Alg. 2, line 1"),
        (scores, "forgets", {}, "Alg. 2, line 4: the server forgets"),
        (scores, "averages", {}, "Alg. 2, line 4: the server averages"),
        (duels, "zero start", {"state": True}, "Alg. 3, line 1"),
        (duels, "local leader", {}, "Alg. 3, line 3"),
        (duels, "fixed beta", {}, "Alg. 3, line 4: β does not grow"),
        (duels, "late beta", {"state": True, "T": 5}, "Alg. 3, line 4: β counts rounds from 0"),
        (duels, "kappa 1", {}, "Alg. 3, line 4: β has κ_μ = 1"),
        (duels, "flipped", {}, "Alg. 3, line 6"),
        (duels, "no duals", {}, "Alg. 4, line 2: the server leaves out"),
        (duels, "times lam", {}, "Alg. 4, line 2: the duals are multiplied"),
        (duels, "forgets", {}, "Alg. 4, line 3"),
        (tokens, "over I", {}, "FedOne, step 3"),
        (tokens, "ascent", {"noise": False}, "FedOne, step 4"),
        (tokens, "idle count", {}, "FedOne, step 5: the mean includes"),
        (tokens, "over N", {}, "FedOne, step 5: the sum of the K uploads"),
        (tokens, "last wins", {}, "FedOne, step 5: the server keeps only"),
    ],
)
def test_a_known_mistake_is_named_from_the_decisions_alone(script, bug, settings, cause):
    assert any(cause in text for text in failure(script([bug], **settings))["mistakes"])


def test_a_mistake_that_a_log_cannot_show_is_listed_as_untested():
    untested = check_log(tokens(["over I"], noise=False))["untested"]
    assert any("divided by I" in text for text in untested)


def test_the_three_mistakes_of_public_dislinucb_code_are_named_together():
    log = headed(scores([">=", "mid-round", "stale"], D=0, lam=1), readings={"trigger": "stale"})
    causes = " ".join(failure(log)["mistakes"])
    assert ">= D" in causes and "mid-round" in causes and "not recomputed" in causes


def test_a_wrong_logged_value_names_its_own_line():
    log = duels(T=4, state=True)
    log[8]["state"]["theta_a"][2] = np.nan
    first = failure(log)
    assert first["lines"] == ["Alg. 3, line 6"] and first["log_line"] == 9
    assert first["message"].startswith("theta_a[2] is nan")
    json.dumps(first, allow_nan=False)


def test_a_wrong_declaration_is_told_apart_from_a_mistake():
    log = headed(scores(trigger="fresh"), readings={"trigger": "stale"})
    assert failure(log)["matches"] == {"trigger": "fresh"}
    log = headed(scores(dtype=np.float32, state=True), precision="float64")
    assert failure(log)["matches"] == {"precision": "float32"}


def test_slips_in_the_logging_are_told_apart_from_mistakes(verify):
    from_one = edited(duels(T=3, N=2), choice=lambda line: np.add(line["choice"], 1))
    assert "choices count from 0" in verify(from_one)[1]
    log = scores()
    synced = {line["t"]: line["synced"] for line in log[1:]}
    late = edited(log, synced=lambda line: synced.get(line["t"] - 1, False))
    assert 'passes without "synced"' in verify(late)[1]
    noisy = tokens(dtype=np.float32, optimizer="adamw", eta=0.3)
    assert "AdamW magnifies rounding" in verify(noisy)[1]


# ---- Bad logs ----------------------------------------------------------------------------------

GOOD = plain(scores(T=3))


def with_line(number, **fields):
    return [line | fields if i == number else line for i, line in enumerate(GOOD, 1)]


@pytest.mark.parametrize(
    ("log", "line", "cause"),
    [
        ("", 1, "empty"),
        (GOOD[:1], 1, "no round follows"),
        (GOOD[1:], 1, '"format": 1'),
        (with_line(1, format=2), 1, "reads format 1"),
        (with_line(1, algorithm="ucb"), 1, "algorithm must be one of"),
        (without(GOOD, "nu"), 1, '"nu" is missing'),
        (with_line(1, lam=0), 1, "lam must be positive"),
        (with_line(1, readings={"triger": "fresh"}), 1, "a reading must be one of"),
        (with_line(1, arms="gone.npy"), 1, "cannot read"),
        (with_line(1, arms="run.jsonl"), 1, "not a complete .npy"),
        (with_line(1, arms=[[[1, 2]], [[1]]]), 1, "the arms of agent 1"),
        (with_line(4, choice=20), 4, "from 0 to 19"),
        (with_line(4, choice="3"), 4, "choice must be"),
        (with_line(4, agent=3), 4, "from 0 to 2"),
        (with_line(5, feedback=float("nan")), 5, "finite"),
        (with_line(5, synced="yes"), 5, "synced must be"),
        (with_line(5, state={"theta": [1]}), 5, "state.theta"),
        (with_line(10, t=9), 10, "no line has round 4"),
        ([*GOOD, GOOD[3]], 11, "line 4 has the same round and agent"),
        (GOOD + GOOD, 11, "a second run"),
        (text_of(GOOD)[:-9], 10, "cut off"),
        (text_of(GOOD) + "\nDone.\n", 12, "not a whole JSON object"),
        (edited(GOOD, choice=lambda _: None, feedback=lambda _: None), 2, "nothing to check"),
        (edited(duels(T=1), feedback=lambda _: -1), 2, "must be 1"),
        (edited(tokens(T=1), noise=lambda line: line["noise"][:2]), 2, "noise has 2 matrices"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_log_gets_exit_2_and_its_line_number(verify, log, line, cause):
    code, out = verify(log)
    assert code == 2 and f"run.jsonl, line {line}: " in out and cause in out
    assert out.count("\n") == 1


def test_verify_takes_a_log_or_a_command(verify):
    assert cli.main(["verify"]) == 2
    assert verify(GOOD, "--", "true")[0] == 2


# ---- Logs that we write ------------------------------------------------------------------------


def test_the_example_needs_three_lines_of_logging(verify):
    script = ROOT / "examples" / "logged_run.py"
    assert script.read_text(encoding="utf-8").count("# LOG") == 3
    log = subprocess.check_output([sys.executable, script], text=True)
    code, out = verify(log)
    assert code == 0
    assert out in (ROOT / "docs" / "logs.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "flags",
    [
        "--method random fedpob --threshold 1",
        "--method fedpob --reference --threshold inf",
        "--method fedpob-pref --lam 0.5",
        "--method fedpob-pref --solver adam",
    ],
)
def test_replay_writes_a_log_that_passes(tmp_path, flags):
    path = tmp_path / "new" / "run.jsonl"
    command = ["replay", TABLE, "--agents", "3", "--rounds", "8", "--seeds", "1", *flags.split()]
    assert cli.main([*command, "--out", str(tmp_path), "--log", str(path)]) == 0
    report = check_log(path)
    assert report["compared"]["choices"] == {"agree": 24, "of": 24} and report["notes"] == []


def test_replay_writes_no_log_over_another_file_or_of_another_method(tmp_path, capsys):
    table = tmp_path / "scores.csv"
    table.write_text("prompt,score\n")
    assert cli.main(["replay", "--log", str(table), TABLE]) == 2
    assert table.read_text() == "prompt,score\n"
    assert cli.main(["replay", "--method", "random", "--log", str(tmp_path / "run.jsonl")]) == 2
    assert "--log needs --method fedpob" in capsys.readouterr().err
