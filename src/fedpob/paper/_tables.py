"""The study's tables. Each is a function that yields rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from fedpob import Array
from fedpob._harness.export import Mean, Row
from fedpob._harness.paired import mean_and_margin
from fedpob.experiments import mean_and_error
from fedpob.paper._entries import PROPOSED, SIZES, Contender, compared
from fedpob.paper._store import StudyRun
from fedpob.paper._study import Study

Runs = Sequence[StudyRun]


# ---- Measures ----------------------------------------------------------------------------------


def scores(runs: Runs, t: int | None = None) -> Array:
    """Each run's score in round t, by default the last."""
    index = -1 if t is None else t - 1
    return np.array([run["curve"][index] for run in runs])


def regret(runs: Runs, t: int | None = None) -> Mean:
    best = np.array([run["pool_best"] for run in runs])
    return _mean(best - scores(runs, t), runs)


def _mean(values: Sequence[float] | Array, runs: Runs) -> Mean:
    return Mean(*mean_and_error(values, [run["table"].task for run in runs]))


def _gain(differences: Array, runs: Runs) -> Mean:
    return Mean(*mean_and_margin(differences, [run["table"].task for run in runs]))


def _at_equal_total(entry: Contender, runs: Runs) -> Array:
    """Scores when the whole team has spent what one agent may: the best found, if it can tell."""
    t = len(runs[0]["curve"]) // entry.agents
    if entry.duels:
        return scores(runs, t)
    return np.array([run["best_agent"][t - 1] for run in runs])


def _costs(runs: Runs) -> Row:
    spent = {
        "evaluations": [run["evaluations"] for run in runs],
        "distinct evaluations": [run["distinct_evaluations"] for run in runs],
        "communication rounds": [run["communication_rounds"] for run in runs],
        "bytes": [run["bytes"] for run in runs],
    }
    return {name: round(np.mean(counts)) for name, counts in spent.items()}


# ---- Tables ------------------------------------------------------------------------------------


def _score_feedback(study: Study) -> Iterator[Row]:
    for entry, runs in study.items():
        if entry.duels or entry.ablation:
            continue
        yield {
            "method": str(entry),
            "score": scores(runs).mean(),
            "regret": _mean([run["regret"] for run in runs], runs),
            "best agent": np.mean([run["best_agent"][-1] for run in runs]),
            "score at equal total": _at_equal_total(entry, runs).mean(),
            **_costs(runs),
        }


def _preference_feedback(study: Study) -> Iterator[Row]:
    for entry in sorted(study, key=lambda entry: entry.feedback):
        if not entry.duels:
            continue
        runs = study[entry]
        yield {
            "feedback": entry.feedback,
            "method": str(entry),
            "score": scores(runs).mean(),
            "regret": _mean([run["regret"] for run in runs], runs),
            "running maximum": np.mean([run["running_max"] for run in runs]),
            "score at equal total": _at_equal_total(entry, runs).mean(),
            **_costs(runs),
        }


def _thresholds(study: Study) -> Iterator[Row]:
    for entry, runs in study.items():
        if entry.method != "fedpob" or entry.ablation is None:
            continue
        _, threshold = entry.ablation
        row: Row = {"D": int(threshold)}
        last = len(runs[0]["curve"])
        for t in (min(20, last), last):  # the paper looks at round 20
            syncs = [sum(sync <= t for sync in run["sync_rounds"]) for run in runs]
            row[f"syncs by round {t}"] = np.mean(syncs)
            row[f"regret at {t}"] = regret(runs, t)
        yield row


def _comparisons(study: Study) -> Iterator[Row]:
    """Differences of runs that share a table, a seed, the pools and the duels' coins."""
    for a, b in product(study, repeat=2):
        if not compared(a, b):
            continue
        per_agent = scores(study[a]) - scores(study[b])
        in_total = _at_equal_total(a, study[a]) - _at_equal_total(b, study[b])
        yield {
            "feedback": a.feedback,
            "method": str(a),
            "against": str(b),
            "gain, equal per agent": _gain(per_agent, study[a]),
            "gain, equal in total": _gain(in_total, study[a]),
        }


def _tasks(study: Study) -> Iterator[Row]:
    shown = [entry for entry in study if not entry.duels and not entry.ablation]
    if not shown:
        return
    for task in sorted({run["table"].task for run in study[shown[0]]}):
        row: Row = {"task": task}
        for entry in shown:
            runs = [run for run in study[entry] if run["table"].task == task]
            row[str(entry)] = _mean(scores(runs), runs)
        yield row


def by_model(study: Study) -> Iterator[Row]:
    for entry in study:
        if entry.method not in PROPOSED or entry.agents != 1:
            continue
        for model in sorted({run["table"].model for run in study[entry]}):
            teams = {}
            for agents in SIZES:
                runs = study[entry._replace(agents=agents)]
                teams[agents] = [run for run in runs if run["table"].model == model]
            yield {
                "feedback": entry.feedback,
                "model": model,
                **{f"regret ×{agents}": regret(runs).value for agents, runs in teams.items()},
                "gain of ×10 over ×1": _mean(scores(teams[10]) - scores(teams[1]), teams[1]),
            }


def _prompts(study: Study) -> Iterator[Row]:
    for entry, runs in study.items():
        if entry.method in PROPOSED and entry.agents == 10 and not entry.ablation:
            yield from (_found(entry, run) for run in runs if run["seed"] == 0)


def _found(entry: Contender, run: StudyRun) -> Row:
    table = run["table"]
    if entry.duels:  # no score is known, so the agents vote
        row = max(run["rows"], key=run["rows"].count)
    else:
        row = max(run["rows"], key=lambda row: table.scores[row])
    return {
        "feedback": entry.feedback,
        "table": table.name,
        "score": table.scores[row],
        "table's best": table.scores.max(),
        "prompt": table.prompts[row],
    }


TABLES: dict[str, tuple[str, Callable[[Study], Iterator[Row]]]] = {  # with their titles
    "scores": ("Score feedback", _score_feedback),
    "duels": ("Preference feedback (Table 3)", _preference_feedback),
    "thresholds": ("The threshold D, with ten agents", _thresholds),
    "comparisons": ("Paired gains in score, ± half their 95% interval", _comparisons),
    "tasks": ("Scores by task (Tables 1, 2 and 5)", _tasks),
    "models": ("By LLM", by_model),
    "prompts": ("The prompts that ten agents found with seed 0 (Tables 6 and 7)", _prompts),
}
