"""`fedpob paper`: its numbers against `replay`, its files, and resuming."""

import csv
import itertools
import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from mock_endpoint import MockEndpoint
from scipy import stats

from fedpob import experiments, plots
from fedpob.cli import main
from fedpob.experiments import METHODS
from fedpob.paper._entries import METHODS as METHODS_OF_THE_PAPER
from fedpob.paper._tables import TABLES

TRAP = "=1+1 | <b>bold</b> [x](y) \x1b[2J"
ROOT = Path(__file__).parents[2]
SMALL = ["--rounds", "20", "--seeds", "2"]


@pytest.fixture
def tables(tmp_path):
    """Three tasks, two models each. The best prompt is a trap for CSV and Markdown."""
    folder, rng = tmp_path / "tables", np.random.default_rng(0)
    folder.mkdir()
    for task in "abc":
        U = rng.normal(size=(24, 6))
        U[0] = np.eye(6)[0]
        scores = (1 + U / np.linalg.norm(U, axis=1, keepdims=True))[:, :2] / 2
        rows = [[f"prompt {i}" if i else TRAP, *s] for i, s in enumerate(scores.round(3))]
        with (folder / f"{task}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["prompt", "big", "small"], *rows])
        np.save(folder / f"{task}.npy", U)
    return folder


@pytest.fixture
def figures(monkeypatch):
    drawn = {}
    monkeypatch.setattr(plots, "lines", lambda panels, path, *_: drawn.update({path.stem: panels}))
    return drawn


def study(tables, *flags, jobs="1"):
    out = tables.parent / "out"
    assert main(["paper", str(tables), "--out", str(out), *SMALL, "--jobs", jobs, *flags]) == 0
    return json.loads((out / "paper.json").read_text())["results"]


def replays(tables, method, agents, **more):
    loaded = experiments.load_tables([tables])
    return [experiments.replay(t, method, agents, s, 20, **more) for t in loaded for s in (0, 1)]


def row(rows, **wanted):
    (found,) = [r for r in rows if wanted.items() <= r.items()]
    return found


def close(x):
    return pytest.approx(x, abs=3e-6)


def test_quick_runs_every_method_on_a_bundled_table(tmp_path, capsys):
    table = min((ROOT / "data" / "tables").glob("*.csv"))
    assert main(["paper", str(table), "--quick", "--seeds", "1", "--out", str(tmp_path)]) == 0
    document, printed = json.loads((tmp_path / "paper.json").read_text()), capsys.readouterr().out
    assert (document["format"], document["quick"], document["rounds"]) == (1, True, 15)
    assert all(f"| {name} ×" in printed for name in METHODS_OF_THE_PAPER)
    assert all((tmp_path / f"{name}.csv").exists() for name in TABLES)
    linked = re.findall(r"\]\((.*png)\)", (tmp_path / "report.md").read_text("utf-8"))
    assert linked == [f"figure{i}.png" for i in range(2, 7)]
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in linked)


def test_score_tables_agree_with_replay(tables, figures):
    results = study(tables, "--method", "random", "fedpob")
    ten, one = replays(tables, "fedpob", 10), replays(tables, "fedpob", 1)
    found = row(results["scores"], method="fedpob ×10")
    by_task = np.reshape([r["regret"] for r in one], (3, 4)).mean(axis=1)
    assert row(results["scores"], method="fedpob ×1")["regret ±"] == close(stats.sem(by_task))
    assert found["regret"] == close(np.mean([r["regret"] for r in ten]))
    assert found["best agent"] == close(np.mean([np.max(r["feedback"]) for r in ten]))
    early = [np.max(np.array(r["feedback"])[:, :2]) for r in ten]  # 20 evaluations in total
    assert (found["evaluations"], found["score at equal total"]) == (200, close(np.mean(early)))

    gains = np.array([a["curve"][-1] - b["curve"][-1] for a, b in zip(ten, one, strict=True)])
    low, high = stats.ttest_1samp(gains.reshape(3, 4).mean(axis=1), 0).confidence_interval()
    found = row(results["comparisons"], method="fedpob ×10", against="fedpob ×1")
    assert found["gain, equal per agent"] == close((low + high) / 2)
    assert found["gain, equal per agent ±"] == close((high - low) / 2)
    assert found["gain, equal in total"] == close(
        np.mean(early) - np.mean([r["curve"][-1] for r in one])
    )
    small = [r["table"].endswith("small") for r in ten]
    assert row(results["models"], model="small")["gain of ×10 over ×1"] == close(
        gains[small].mean()
    )
    on_b = np.mean([r["curve"][-1] for r in one[4:8]])
    assert row(results["tasks"], task="b")["fedpob ×1"] == close(on_b)

    assert [r["D"] for r in results["thresholds"]] == [0, 10, 100, 300, 1000]
    rare = replays(tables, "fedpob", 10, settings={"threshold": 100})
    syncs = np.mean([len(r["sync_rounds"]) for r in rare])
    assert row(results["thresholds"], D=100)["syncs by round 20"] == close(syncs)
    line = next(x for x in figures["figure2"]["scores"] if x.label == "fedpob ×10")
    assert line.y == close(np.mean([r["curve"] for r in ten], axis=0))
    assert set(figures) == {"figure2", "figure4", "figure5"}


def test_duel_tables_agree_with_replay(tables, figures):
    flags = ["--method", "fedpob-pref", "fedavg", "--btl-scale", "5", "--steps", "3"]
    results = study(tables, *flags)
    runs = replays(tables, "fedpob-pref", 10, scale=5, settings={"solver": "gd", "steps": 3})
    matched = "fedpob-pref ×10 (solver gd)"
    found = row(results["duels"], method=matched, feedback="duels, scale 5")
    assert found["score"] == close(np.mean([r["curve"][-1] for r in runs]))
    assert found["running maximum"] == close(np.mean([r["running_max"][-1] for r in runs]))
    assert found["score at equal total"] == close(np.mean([r["curve"][1] for r in runs]))
    assert (found["evaluations"], found["communication rounds"]) == (400, 20)
    scores = {table.name: table.scores for table in experiments.load_tables([tables])}
    blind = np.mean([[scores[r["table"]][pool].mean() for pool in r["pools"]] for r in runs])
    assert row(results["duels"], method="random pick ×10")["score"] == close(blind)
    assert row(results["comparisons"], method=matched)["against"] == "fedavg ×10"
    assert len(figures["figure6"]["duels, scale 5"]) == 3


def test_a_stopped_study_resumes_and_runs_only_what_changed(tables, figures, monkeypatch):
    replay, done, limit = experiments.replay, [], [10]

    def counted(**job):
        if job["rounds"] > 1:
            if len(done) == limit[0]:
                raise KeyboardInterrupt
            done.append(job)
        return replay(**job)

    monkeypatch.setattr(experiments, "replay", counted)
    store = tables.parent / "out" / "runs.jsonl"
    flags = ["--method", "fldb-ogd", "--btl-scale", "1"]
    words = ["paper", str(tables), "--out", str(store.parent), *SMALL, "--jobs", "1", *flags]
    assert main(words) == 130
    store.write_bytes(store.read_bytes()[:-30])  # the tenth run was being written
    limit[0] = None
    resumed = study(tables, *flags)
    assert len(done) == 36 + 1
    assert study(tables, *flags, "--alpha", "1000") == resumed and len(done) == 37
    np.save(tables / "c.npy", np.load(tables / "a.npy"))
    assert study(tables, *flags) != resumed and len(done) == 37 + 12
    study(tables, *flags, "--alpha", "1", "--one-model")
    assert {job["table"].name for job in done[49:]} == {"a/big", "b/small", "c/big"}


def test_two_processes_give_what_one_gives(tables, figures):
    first = study(tables, "--method", "random")
    (tables.parent / "out" / "runs.jsonl").unlink()
    assert study(tables, "--method", "random", jobs="2") == first


def test_prompts_stay_text_and_old_results_go(tables, figures):
    out = tables.parent / "out"
    assert row(study(tables, "--method", "fedpob")["prompts"], table="a/big")["prompt"] == TRAP
    assert f",'{TRAP}" in (out / "prompts.csv").read_text("utf-8")
    assert r"=1+1 \| \<b\>bold\</b\> \[x\](y) \\x1b\[2J |" in (out / "report.md").read_text("utf-8")
    study(tables, "--method", "random")
    assert not (out / "prompts.csv").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method ucb", "unknown method 'ucb'"),
        ("--method promptbreeder", "use fedpob optimize"),
        ("--seeds 0", "--seeds"),
        ("--rounds 9", "--rounds"),
        ("--jobs 0", "--jobs"),
        ("--btl-scale high", "a number or apohf"),
        ("--btl-scale -1", "BTL scale"),
        ("--radius 0", "radius"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tables, capsys, flags, message):
    assert main(["paper", str(tables), "--out", str(tables / "out"), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tables / "out").exists()


def script(path):
    return runpy.run_path(str(ROOT / path))["main"]


def test_tuning_scores_each_task_with_the_value_that_the_others_chose(tables, monkeypatch, capsys):
    regrets = {"a": (0.3, 0.0, 0.9), "b": (0.2, 0.4, 0.9), "c": (0.1, 0.2, 0.9)}

    def stored(jobs, *_):
        values = list(dict.fromkeys(str(job["settings"]) for job in jobs))
        assert METHODS[jobs[0]["method"]].settings({}).items() >= jobs[0]["settings"].items()
        return [
            {"regret": regrets[j["table"].task][values.index(str(j["settings"]))]} for j in jobs
        ]

    monkeypatch.setattr("fedpob.paper._store.stored_runs", stored)
    monkeypatch.setattr("sys.argv", ["tune", str(tables), "--out", str(tables.parent)])
    script("benchmarks/tune_baselines.py")()
    lines = capsys.readouterr().out.splitlines()[2:]
    # Tasks a, b and c get the first, second and second value: each is the worse for itself.
    assert all(line.endswith("0.900 | 0.200 ± 0.058 | 0.300 ± 0.058 |") for line in lines)
    assert {line.split()[1] for line in lines} == set(METHODS_OF_THE_PAPER) - {"random"}


def test_the_full_study_goes_from_task_files_to_a_report(tmp_path, figures, monkeypatch):
    words = [f"word{i}" for i in range(12)]
    files = {
        "instruction-induction/induce/echo": {
            "examples": {str(i): {"input": w, "output": w} for i, w in enumerate(words, 1)}
        },
        "bbh/parrot": {
            "canary": "",
            "examples": [{"input": w * 2, "target": w * 2} for w in words],
        },
        "bbh/word_sorting": "left out",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    styles = itertools.cycle(itertools.product(["Repeat", "Ignore"], ["it", "that", "this"]))

    def reply(text):
        if asked := re.fullmatch(r"Instruction: (.*)\n\nInput: (.*)\n Output:", text):
            return asked[2] if "Repeat" in asked[1] else "no"
        return " ".join(next(styles))

    monkeypatch.setattr("fedpob.cli._paper.METHODS", ["random", "fedpob"])
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    with MockEndpoint(reply) as mock:
        flags = [str(tmp_path), "--base-url", mock.url, "--out", str(tmp_path / "out"), "--quick"]
        flags += ["--size", "6", "--examples", "3"]
        flags += ["--embedding-url", mock.url, "--embedding-model", "bag"]
        calls = []
        for model in ("first", "first", "second"):
            script("examples/full_study.py")([*flags, "--model", model])
            calls.append(len(mock.texts))
    assert np.diff(calls).tolist() == [0, 2 * 6 * 3]  # resuming is free, and the pools are kept
    for suite, task in [("instruction-induction", "echo"), ("bbh", "parrot")]:
        results = json.loads((tmp_path / "out" / suite / "paper.json").read_text())["results"]
        assert [r["table"] for r in results["prompts"]] == [f"{task}/first", f"{task}/second"]
        assert all("Repeat" in r["prompt"] and r["score"] == 1 for r in results["prompts"])


def test_the_full_study_finds_the_papers_53_tasks(public_data, tmp_path, capsys):
    flags = [str(public_data), "--model", "none", "--out", str(tmp_path), "--dry-run"]
    script("examples/full_study.py")(flags)
    assert capsys.readouterr().out.startswith("53 tasks: at most 1,325,000 calls")
