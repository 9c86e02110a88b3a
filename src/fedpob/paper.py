"""`fedpob paper`: the paper's tables and figures, measured on any tables of recorded scores."""

import hashlib
import json
import logging
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit
from tqdm import tqdm

import fedpob
from fedpob import Array, experiments, neural, plots, tasks
from fedpob._checks import check_integer
from fedpob._data import BUNDLED_TABLES
from fedpob.experiments import METHODS, find_method, mean_and_error
from fedpob.tasks import Table

FORMAT = 1  # of runs.jsonl and paper.json; see docs/results.md
_PAPER = "random instinct fedpob apohf double-ts fldb-gd fldb-ogd fedavg fedpob-pref"
_SIZES, _THRESHOLDS = (1, 3, 10), (0.0, 10.0, 100.0, 300.0, 1000.0)
_SPENT = ("evaluations", "distinct_evaluations", "communication_rounds", "bytes")
_OURS = ("fedpob", "fedpob-pref")


class _Entry(NamedTuple):
    """One competitor. It runs on every table with every seed, so any two can be paired."""

    method: str
    agents: int
    scale: float | str | None = None  # of the duels; None under score feedback
    ablation: tuple[str, Any] | None = None  # a setting and its value

    def __str__(self) -> str:
        note = " ({} {})".format(*self.ablation).replace(".0)", ")") if self.ablation else ""
        return f"{self.method} ×{self.agents}{note}"


class _Mean(NamedTuple):
    value: float
    error: float


Run = Any
_Study = dict[_Entry, list[Run]]
_Rows = Iterator[dict[str, Any]]


# ---- Running -----------------------------------------------------------------------------------


def _entries(methods: Sequence[str], scales: Sequence[float | str], solver: str) -> list[_Entry]:
    entries = []
    for method in methods:
        sizes = (1,) if method in neural.METHODS else (10,) if method == "fedavg" else _SIZES
        for scale in scales if find_method(method).query == "pair" else [None]:
            entries += [_Entry(method, n, scale) for n in sizes]
            if method == "fedpob":
                entries += [_Entry(method, 10, None, ("threshold", D)) for D in _THRESHOLDS]
            if method == "fedpob-pref" and "fedavg" in methods:  # the same solver on both sides
                entries.append(_Entry(method, 10, scale, ("solver", solver)))
    return list(dict.fromkeys(entries))


def _one_model(tables: Sequence[Table]) -> list[Table]:
    """The i-th task keeps its i-th model, in alphabetical order and wrapping round."""
    ordered = sorted(tables, key=lambda table: (table.task, table.model))
    groups = [[t for t in ordered if t.task == task] for task in sorted({t.task for t in tables})]
    return [group[i % len(group)] for i, group in enumerate(groups)]


def _stored(jobs: Sequence[Mapping[str, Any]], path: Path, processes: int) -> list[Run]:
    """A digest of `replay(**job)` for each job. Each is appended to `path`, and never run again."""
    contents = {
        id(t): hashlib.sha256(np.vstack([t.scores, t.embeddings.T]).astype("<f4").tobytes())
        for t in {id(job["table"]): job["table"] for job in jobs}.values()
    }

    def key(job: Mapping[str, Any]) -> str:
        settings = find_method(job["method"]).settings(job["settings"])
        fields = {**job, "table": contents[id(job["table"])].hexdigest(), "settings": settings}
        text = json.dumps([FORMAT, fedpob.__version__, fields], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    keys, done = [key(job) for job in jobs], {}
    with path.open("a+b") as file:
        file.seek(0)
        line = b"\n"
        for line in file:
            try:
                record = json.loads(line)
                done[record["key"]] = record
            except (ValueError, KeyError, TypeError):  # cut short by a stop: it runs again
                continue
        file.write(b"" if line.endswith(b"\n") else b"\n")
        todo = {k: job for k, job in zip(keys, jobs, strict=True) if k not in done}
        print(f"{len(todo)} of {len(set(keys))} runs to do; each goes to {path}", file=sys.stderr)
        runs = experiments.replay_many(list(todo.values()), processes)
        progress = tqdm(runs, total=len(todo), unit="run", leave=False, disable=None)
        for run, (k, job) in zip(progress, todo.items(), strict=True):
            done[k] = {"format": FORMAT, "key": k, **_digest(run, job["table"])}
            file.write(json.dumps(done[k], separators=(",", ":")).encode() + b"\n")
            file.flush()
    return [{**done[k], "table": job["table"]} for k, job in zip(keys, jobs, strict=True)]


def _digest(run: Run, table: Table) -> Run:
    picked = table.scores[np.array(run["picks"])]
    first = picked if picked.ndim == 2 else picked[..., 0]
    return {
        **{name: run[name] for name in ("method", "agents", "seed", "sync_rounds", *_SPENT)},
        "regret": run["regret"],
        "pool_best": run["pool_best"],
        "pool_mean": float(np.mean([table.scores[pool].mean() for pool in run["pools"]])),
        "curve": np.round(run["curve"], 6).tolist(),
        "best_agent": np.maximum.accumulate(first.max(axis=0)).round(6).tolist(),
        "running_max": float(first.max(axis=1).mean()),
        "rows": [best["row"] for best in run["best"]],
    }


def _study(args: Namespace) -> _Study:
    seeds, rounds = (2, 15) if args.quick else (5, 50)
    seeds = check_integer("--seeds", seeds if args.seeds is None else args.seeds, 1)
    rounds = check_integer("--rounds", rounds if args.rounds is None else args.rounds, 10)
    processes = check_integer("--jobs", args.jobs, 1)
    solver = METHODS["fedavg"].settings(args.settings)["solver"]
    entries = _entries(args.method, args.btl_scale, solver)
    for name in args.settings.keys() - {name for m in args.method for name in METHODS[m].options()}:
        logging.getLogger("fedpob").warning("--%s has no effect", name.replace("_", "-"))
    tables = experiments.load_tables(args.paths or [BUNDLED_TABLES])
    tables = _one_model(tables) if args.one_model else tables

    def job(entry: _Entry, table: Table, seed: int, rounds: int = rounds) -> dict[str, Any]:
        settings = {"steps": 20} if args.quick and entry.method in neural.METHODS else {}
        settings |= args.settings | dict([entry.ablation] if entry.ablation else [])
        who = {"method": entry.method, "agents": entry.agents, "settings": settings}
        scale = 1.0 if entry.scale is None else entry.scale
        return {"table": table, "seed": seed, "rounds": rounds, "scale": scale, **who}

    for entry in entries:  # a bad setting fails now, not an hour in
        experiments.replay(**job(entry, tables[0], 0, rounds=1))
    args.out.mkdir(parents=True, exist_ok=True)
    jobs = [job(e, table, seed) for seed in range(seeds) for table in tables for e in entries]
    runs = _stored(jobs, args.out / "runs.jsonl", processes)
    study = {entry: runs[i :: len(entries)] for i, entry in enumerate(entries)}
    largest = {e.scale: e for e in sorted(entries, key=lambda e: e.agents) if e.scale is not None}
    for entry in largest.values():  # under duels, random search has nothing to choose by
        study[_Entry("random pick", entry.agents, entry.scale)] = [_blind(r) for r in study[entry]]
    return study


def _blind(run: Run) -> Run:
    """What to expect from a prompt drawn blindly from the same pools."""
    score, free = run["pool_mean"], dict.fromkeys(_SPENT, 0)
    scores = {"curve": [score] * len(run["curve"]), "running_max": np.nan}
    return {**run, **free, **scores, "regret": run["pool_best"] - score}


# ---- Tables ------------------------------------------------------------------------------------


def _mean(values: Sequence[float] | Array, runs: Sequence[Run]) -> _Mean:
    return _Mean(*mean_and_error(values, [run["table"].task for run in runs]))


def _scores(runs: Sequence[Run], t: int = 0, curve: str = "curve") -> Array:
    """Each run's score in round t, by default the last."""
    return np.array([run[curve][t - 1] for run in runs])


def _at_equal_total(entry: _Entry, runs: Sequence[Run]) -> Array:
    """Scores when the whole team has spent what one agent may: the best found, if it can tell."""
    t = len(runs[0]["curve"]) // entry.agents
    return _scores(runs, t, "best_agent" if entry.scale is None else "curve")


def _where(runs: Sequence[Run], field: str, value: str) -> list[Run]:
    return [run for run in runs if getattr(run["table"], field) == value]


def _values(study: _Study, field: str) -> list[str]:
    return sorted({getattr(run["table"], field) for run in next(iter(study.values()))})


def _feedback(entry: _Entry) -> str:
    return "scores" if entry.scale is None else f"duels, scale {entry.scale}".removesuffix(".0")


def _summary(study: _Study, duels: bool) -> _Rows:
    for entry, runs in sorted(study.items(), key=lambda item: _feedback(item[0])):
        if (entry.scale is not None) == duels and (duels or not entry.ablation):
            seen = [r["running_max"] if duels else r["best_agent"][-1] for r in runs]
            yield {
                **({"feedback": _feedback(entry)} if duels else {}),
                "method": str(entry),
                "score": _scores(runs).mean(),
                "regret": _mean([r["regret"] for r in runs], runs),
                "running maximum" if duels else "best agent": np.mean(seen),
                "score at equal total": _at_equal_total(entry, runs).mean(),
                **{k.replace("_", " "): round(np.mean([r[k] for r in runs])) for k in _SPENT},
            }


def _thresholds(study: _Study) -> _Rows:
    for entry, runs in study.items():
        if entry.method == "fedpob" and entry.ablation:
            row: dict[str, Any] = {"D": int(entry.ablation[1])}
            for t in sorted({min(20, len(runs[0]["curve"])), len(runs[0]["curve"])}):
                syncs = [sum(s <= t for s in r["sync_rounds"]) for r in runs]
                row[f"syncs by round {t}"] = np.mean(syncs)
                row[f"regret at {t}"] = _regret(runs, t)
            yield row


def _regret(runs: Sequence[Run], t: int = 0) -> _Mean:
    return _mean([run["pool_best"] for run in runs] - _scores(runs, t), runs)


def _rivals(a: _Entry, b: _Entry) -> bool:
    """Whether a claim of the paper says that a is better than b."""
    if a.method not in _OURS or a.scale != b.scale or a == b:
        return False
    if a.ablation:
        return b.method == "fedavg" or (a.ablation == ("threshold", 0) and b.ablation is not None)
    if a.method == b.method:
        return a.agents > b.agents
    alone = b.method in (*neural.METHODS, "random pick")
    return a.agents == b.agents or (alone and a.agents != 3)


def _comparisons(study: _Study) -> _Rows:
    """Differences of runs that share a table, a seed, the pools and the duels' coins."""
    for a, b in ((a, b) for a in study for b in study if _rivals(a, b)):
        runs, row = study[a], {}
        units = len(_values(study, "task")) if len(_values(study, "task")) > 1 else len(runs)
        for name, gains in [
            ("gain, equal per agent", _scores(runs) - _scores(study[b])),
            ("gain, equal in total", _at_equal_total(a, runs) - _at_equal_total(b, study[b])),
        ]:
            gain, error = _mean(gains, runs)
            row[name] = _Mean(gain, float(error * stdtrit(units - 1, 0.975)))
        yield {"feedback": _feedback(a), "method": str(a), "against": str(b), **row}


def _tasks(study: _Study) -> _Rows:
    shown = {str(e): runs for e, runs in study.items() if e.scale is None and not e.ablation}
    for task in _values(study, "task") if shown else []:
        groups = {name: _where(runs, "task", task) for name, runs in shown.items()}
        yield {"task": task, **{name: _mean(_scores(g), g) for name, g in groups.items()}}


def _models(study: _Study) -> _Rows:
    for entry in (e for e in study if e.method in _OURS and e.agents == 1):
        for model in _values(study, "model"):
            teams = {n: _where(study[entry._replace(agents=n)], "model", model) for n in _SIZES}
            yield {
                "feedback": _feedback(entry),
                "model": model,
                **{f"regret ×{n}": _regret(runs).value for n, runs in teams.items()},
                "gain of ×10 over ×1": _mean(_scores(teams[10]) - _scores(teams[1]), teams[1]),
            }


def _prompts(study: _Study) -> _Rows:
    for entry in (e for e in study if e.method in _OURS and e == _Entry(e.method, 10, e.scale)):
        for run in (run for run in study[entry] if run["seed"] == 0):
            table = run["table"]  # under duels no score is known, so the agents vote
            rank = table.scores.__getitem__ if entry.scale is None else run["rows"].count
            row = max(run["rows"], key=rank)
            scores = {"score": table.scores[row], "table's best": table.scores.max()}
            where = {"feedback": _feedback(entry), "table": table.name}
            yield {**where, **scores, "prompt": table.prompts[row]}


_TABLES: dict[str, tuple[str, Callable[[_Study], _Rows]]] = {
    "scores": ("Score feedback", lambda study: _summary(study, duels=False)),
    "duels": ("Preference feedback (Table 3)", lambda study: _summary(study, duels=True)),
    "thresholds": ("The threshold D, with ten agents", _thresholds),
    "comparisons": ("Paired gains in score, ± half their 95% interval", _comparisons),
    "tasks": ("Scores by task (Tables 1, 2 and 5)", _tasks),
    "models": ("By LLM", _models),
    "prompts": ("The prompts that ten agents found with seed 0 (Tables 6 and 7)", _prompts),
}


# ---- Figures and files -------------------------------------------------------------------------


def _figures(study: _Study) -> Iterator[tuple[str, str, str, dict[str, list[plots.Line]]]]:
    """Each figure's name, axis labels and panels. Bands are a standard error of the regret."""

    def curves(keep: Callable[[_Entry], object]) -> dict[str, list[plots.Line]]:
        panels: dict[str, list[plots.Line]] = {}
        for entry, runs in ((e, runs) for e, runs in study.items() if keep(e)):
            rounds = range(1, len(runs[0]["curve"]) + 1)
            y, band = np.transpose([(_scores(runs, t).mean(), _regret(runs, t)[1]) for t in rounds])
            panels.setdefault(_feedback(entry), []).append(plots.Line(str(entry), rounds, y, band))
        return panels

    def main(e: _Entry) -> bool:  # every size of the paper's methods, and the largest of the rest
        return not e.ablation and (e.method in _OURS or e._replace(agents=10) not in {*study} - {e})

    def ablated(e: _Entry) -> bool:
        paired = _Entry("fedavg", 10, e.scale) in study and e.agents == 10
        return paired and e.method in ("fedavg", "fedpob-pref")

    axes = ("round (the budget is per agent)", "score")
    yield "figure2", *axes, curves(lambda e: e.scale is None and main(e))
    yield "figure3", *axes, curves(lambda e: e.scale is not None and main(e) and e[0] != "fedavg")
    yield "figure4", *axes, curves(lambda e: e.scale is None and e.ablation)
    panels: dict[str, list[plots.Line]] = {}
    for row in _models(study):
        line = plots.Line(row["model"], _SIZES, [row[f"regret ×{n}"] for n in _SIZES])
        panels.setdefault(row["feedback"], []).append(line)
    yield "figure5", "agents", "final regret", panels
    yield "figure6", *axes, curves(ablated)


def _cell(value: Any) -> str:
    if isinstance(value, _Mean):
        return f"{value.value:.3f} ± {_cell(value.error)}"
    if isinstance(value, str):  # a prompt is text, not Markdown
        return re.sub(r"[][\\`*_<>|&~$@:]", r"\\\g<0>", tasks.printable(" ".join(value.split())))
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}".replace("nan", "-")


def _flat(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row for CSV and JSON: each ± in a column of its own, and None for what is unknown."""
    flat: dict[str, Any] = {}
    for name, x in row.items():
        flat |= {name: x.value, f"{name} ±": x.error} if isinstance(x, _Mean) else {name: x}
    numbers = {k: x for k, x in flat.items() if isinstance(x, float)}
    return flat | {k: None if np.isnan(x) else round(float(x), 6) for k, x in numbers.items()}


def _paper(args: Namespace) -> None:
    study = _study(args)
    runs = next(iter(study.values()))
    size = {"tables": len({r["table"].name for r in runs}), "tasks": len(_values(study, "task"))}
    size |= {"seeds": runs[-1]["seed"] + 1, "rounds": len(runs[0]["curve"])}
    given = {name: str(value) for name, value in args.settings.items()}
    about = ", ".join(f"{name}: {value}" for name, value in (size | given).items())
    intro = f"""# The paper's experiments{", at trial size" * args.quick}

{about.capitalize()}. ×N means N agents.
Scores are means over agents, and the budget of rounds is per agent. "Equal total" stops N agents
after 1/N of the rounds; under score feedback it takes the best agent. Costs are totals for a run.
Regret is the gap to the best prompt in an agent's pool. ± is a standard error unless a heading
says otherwise; its unit is the task, or the run where there is one task."""
    text, document = {"intro": intro}, {"format": FORMAT, **size, "quick": args.quick}
    results: dict[str, Any] = {}
    for name, (title, table) in _TABLES.items():
        (args.out / f"{name}.csv").unlink(missing_ok=True)  # from a study of other methods
        if rows := list(table(study)):
            cells = [rows[0], ["---"] * len(rows[0]), *(map(_cell, r.values()) for r in rows)]
            text[name] = f"## {title}\n\n" + "\n".join(f"| {' | '.join(c)} |" for c in cells)
            flat = results[name] = [_flat(row) for row in rows]
            tasks.write_csv(args.out / f"{name}.csv", list(flat[0]), [[*r.values()] for r in flat])
    for name, xlabel, ylabel, panels in _figures(study):
        (args.out / f"{name}.png").unlink(missing_ok=True)
        if panels:
            plots.lines(panels, args.out / f"{name}.png", xlabel, ylabel)
            text[name] = f"## Figure {name[-1]}\n\n![{ylabel} against {xlabel}]({name}.png)"
    saved = json.dumps({**document, "settings": given, "results": results}, allow_nan=False)
    tasks.write_text(args.out / "paper.json", saved + "\n")
    tasks.write_text(args.out / "report.md", "\n\n".join(text.values()) + "\n")
    print("\n\n".join(text[name] for name in ("intro", "scores", "duels") if name in text))
    print(f"The full report is {args.out / 'report.md'}", file=sys.stderr)


def add_commands(command: Callable[..., Any]) -> None:
    """The released way to add `fedpob paper`, which lives in `fedpob.cli`."""
    from fedpob.cli._paper import add_command

    add_command(command)
