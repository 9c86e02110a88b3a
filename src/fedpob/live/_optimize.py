"""The search for a prompt, from the examples to the tested winner."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from fedpob import Array, experiments
from fedpob._checks import check_integer
from fedpob._embeddings import unit_rows
from fedpob._grading import Grader
from fedpob.live._inputs import (
    LLM,
    Examples,
    Metric,
    Prompts,
    as_examples,
    as_model,
    as_pool,
    open_store,
    progress_bar,
)
from fedpob.live._intervals import interval, paired_gain
from fedpob.live._judges import LOOKS, Duels, Judge, Quit, human_judge, llm_judge
from fedpob.live._pools import TRIES, make_pool, merge_pools
from fedpob.live._scoring import TEMPLATE, Scorer
from fedpob.live._splits import Splits, split
from fedpob.llm import ask, embed
from fedpob.methods import Setup
from fedpob.store import Store
from fedpob.tasks import Example, Pool, write_csv, write_text

Run = dict[str, Any]

_PROBES = 50  # prompts scored to find APOHF's scale
_log = logging.getLogger("fedpob")


def optimize(
    llm: LLM,
    examples: Examples,
    prompts: Prompts | Sequence[Prompts] | None = None,
    *,
    embeddings: ArrayLike | Callable[[Sequence[str]], ArrayLike] | None = None,
    start: str | None = None,
    test: Examples | None = None,
    validation_size: int = 50,
    metric: Metric = "exact",
    paper: bool = False,
    template: str = TEMPLATE,
    method: str | None = None,
    settings: Mapping[str, Any] | None = None,
    agents: int | None = None,
    shared: float = 0.5,
    rounds: int = 50,
    budget: int | None = None,
    seed: int = 0,
    judge: str | Judge | None = None,
    judge_llm: LLM | None = None,
    criterion: str | None = None,
    btl_scale: float | str = 1.0,
    writer: LLM | None = None,
    pool_size: int = 100,
    store: Store | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> Run:
    """Search for the best prompt and return the run's record; see its "winner".

    `prompts` is a pool, one pool per agent, or None to have `writer` make one. `embeddings` has a
    row for each prompt, or is a function of texts; the default is MPNet. `judge` is "human", "llm"
    or a function `(input, reply 0, reply 1) -> 0, 1 or None`. With `dry_run`, the result is only
    the most calls that each stage may make. docs/optimize.md describes the rest.
    """
    method = method or ("fedpob-plus" if judge is None else "fedpob-pref-plus")
    found, settings = experiments.find_method(method), dict(settings or {})
    if unknown := settings.keys() - found.options().keys():
        owners = [name for name, m in experiments.METHODS.items() if unknown <= m.options().keys()]
        hint = f"; try --method {owners[0]}" if owners else ""
        raise ValueError(f"{method} has no setting {', '.join(sorted(unknown))}{hint}")
    if judge is not None and found.query != "pair":
        raise ValueError(f"{method} learns from scores; a judge needs a method such as fedpob-pref")
    if not (judge in (None, "human", "llm") or callable(judge)):
        raise ValueError(f"the judge must be human, llm or a function, not {judge!r:.60}")
    if judge == "llm" and not (criterion or start):
        raise ValueError("an LLM judge must be told the task: give --criterion or --start")
    rounds, scale = check_integer("rounds", rounds, 1), btl_scale
    sampled = scale == "apohf" and found.query == "pair" and judge is None
    experiments.btl_scale(scale, np.zeros(1))
    budget = None if budget is None else check_integer("the budget", budget, 1)

    pools = []
    if prompts is not None:
        given: Any = prompts
        single = isinstance(given, Pool) or all(isinstance(p, str) for p in given)
        pools = [as_pool(pool) for pool in ([given] if single else given)]
    elif not (embeddings is None or callable(embeddings)):
        raise ValueError("embeddings were given without their prompts")
    agents = check_integer("agents", max(1, len(pools)) if agents is None else agents, 1, 1000)
    if len(pools) > 1 and agents != len(pools):
        raise ValueError(f"{len(pools)} pools make {len(pools)} agents, not {agents}")

    n = len({p for pool in pools for p in pool.prompts}) or check_integer(
        "the pool size", pool_size, 2
    )
    if len(pools) < 2:  # what is wrong with these should not wait until a pool has been paid for
        experiments.split_pools(n, agents, seed, shared, slices=agents)
    if found.query != "texts":
        found.build(Setup([np.eye(2)] * agents, 2, seed, rounds), **found.settings(settings))

    rows = as_examples(examples, labelled=judge is None)
    labelled = all(e.answers for e in rows)
    demonstrate = labelled and (not pools or (found.query == "texts" and test is None))
    held = as_examples(test) if test is not None else None if labelled else []
    splits = split(rows, held, validation_size, seed, demonstrate)
    if labelled and not splits.test:
        _log.warning("there is no room for a test split: give more examples, or --test")

    path = None if out is None or dry_run else Path(out) / "replies.sqlite"
    # A person's answers share the file, but are no part of the bill.
    with open_store(store, path) as kept, Store(kept.path if judge == "human" else None) as answers:
        scorer = Scorer(as_model(llm, kept), kept, Grader(metric, rows, paper), template)
        if dry_run:
            calls = _most_calls(found.query, n, agents * rounds, budget, splits, judge, start)
            calls["scale"] = sampled * min(n, _PROBES) * len(splits.validation)
            return {"pool": 0 if pools else TRIES * n, **calls}
        author = as_model(writer, kept) if writer else scorer.model
        if not pools:
            made = make_pool(
                author, splits.demonstrations, pool_size, start=start, seed=seed, store=kept
            )
            pools = [as_pool(made)]
            if out is not None:
                write_csv(Path(out) / "pool.csv", ["prompt"], [[prompt] for prompt in made])

        table, own = merge_pools(pools, embeddings)
        if len(own) == 1:
            own = experiments.split_pools(len(table.prompts), agents, seed, shared, slices=agents)
        else:  # first-round choices tie, and the agents must not all take their first row
            for a, pool in enumerate(own):
                np.random.default_rng([seed, 4, a]).shuffle(pool)
        texts = [[table.prompts[row] for row in pool] for pool in own]

        def vectors(texts: Sequence[str]) -> Array:
            return (
                unit_rows(embeddings(texts), len(texts)) if callable(embeddings) else embed(texts)
            )

        if found.query == "texts":  # these never look at the pool's embeddings
            U = np.ones((len(table.prompts), 1))
            texts = [list(dict.fromkeys([start, *pool])) for pool in texts] if start else texts
        else:
            U = vectors(table.prompts) if table.embeddings is None else table.embeddings
        arms = experiments.span_coordinates(U) if found.isometric(found.settings(settings)) else U
        samples = count(seed * 10**6)
        setup = Setup(
            [arms[pool] for pool in own],
            U.shape[1],
            seed,
            rounds,
            texts,
            lambda text: ask(author, [text], kept, 1.0, next(samples))[0],
            vectors if callable(embeddings) or find_spec("sentence_transformers") else None,
            [(e.input, e.answers[0]) for e in splits.demonstrations],
        )
        task = criterion or start or ""
        if judge == "human":
            judge = human_judge(task, answers)
        elif judge == "llm":
            judge = llm_judge(as_model(judge_llm, kept) if judge_llm else scorer.model, task, kept)
        judged = judge if callable(judge) else None
        if sampled:  # as APOHF does, take the spread of scores from a sample of the prompts
            some = np.random.default_rng([seed, 11]).permutation(len(table.prompts))[:_PROBES]
            means = [scorer.scores(table.prompts[i], splits.validation).mean() for i in some]
            scale = experiments.btl_scale(scale, np.array(means))
        run = _search(
            method, setup, settings, own, budget, scorer, splits.validation, judged, scale
        )
        run |= _assess(run, scorer, splits, start, by_vote=judged is not None)
        run["settings"] |= {"shared": shared, "budget": budget}
        run |= {
            "table": "pool",
            "model": scorer.model.name,
            "prompts": table.prompts,
            "metric": getattr(metric, "__name__", "custom") if callable(metric) else metric,
            "paper": paper,
            "template": template,
            "splits": {name: len(part) for name, part in splits._asdict().items()},
            "usage": kept.usage(),
        }
    if out is not None:
        write_text(Path(out) / "optimize.json", document(run))
    return run


def document(run: Run) -> str:
    return json.dumps({"format": experiments.FORMAT, "runs": [run]}, allow_nan=False) + "\n"


def _most_calls(
    query: str, n: int, turns: int, budget: int | None, splits: Splits, judge: Any, start: Any
) -> dict[str, int]:
    """Bounds on the calls of a run over n prompts with an empty store and no retries."""
    inputs, evaluations = len(splits.validation), turns * (2 if query == "pair" else 1)
    if query == "texts":
        if budget is None:
            raise ValueError("this method writes any number of prompts: bound it with --budget")
        n = evaluations = budget
    evaluations = min(evaluations, budget or evaluations)
    if judge is None:  # under duels, an agent may recommend a prompt that it never played
        search = min(n, evaluations * (2 if query == "pair" else 1)) * inputs
    else:
        search = min(n * inputs, evaluations * min(LOOKS, inputs))
    scored = inputs * all(e.answers for e in splits.validation)
    return {
        "search": search,
        "judge": evaluations // 2 * (judge == "llm"),
        "writing": 4 * evaluations * (query == "texts"),
        "report": (1 + bool(start)) * len(splits.test) + (bool(start) + bool(judge)) * scored,
    }


def _search(
    method: str,
    setup: Setup,
    settings: Mapping[str, Any],
    pools: list[list[int]],
    budget: int | None,
    scorer: Scorer,
    validation: list[Example],
    judge: Judge | None,
    scale: float | str,
) -> Run:
    """Play the method, with feedback from validation scores or from the judge."""
    coins = [np.random.default_rng([setup.seed, 5, a]) for a in range(len(pools))]
    duels = Duels(judge, scorer.replies, validation, setup.seed) if judge else None
    spent = Counter[int]()  # evaluations, by round

    @cache
    def s(prompt: str) -> float:
        return float(scorer.scores(prompt, validation).mean())

    def feedback(t: int, a: int, query: Any) -> Any:
        bar.update(t - 1 - bar.n)
        spent[t] += np.size(query)
        if isinstance(query, list):
            return [s(text) for text in query]
        if not isinstance(query, tuple):
            return s(setup.prompts[a][query])
        pair, coin = [setup.prompts[a][p] for p in query], coins[a].random()
        if duels:
            return duels.play(pair, coin)
        return int(coin < expit(float(scale) * (s(pair[0]) - s(pair[1]))))

    how: dict[str, Any] = {"pools": pools, "budget": budget}
    how["calls_per_evaluation"] = None if judge else len(validation)
    try:
        with progress_bar(setup.rounds, "round", hidden=judge is not None) as bar:
            run: Run = dict(experiments.play(method, setup, feedback, settings, **how))
    except Quit:  # play the finished rounds again, from the stored answers
        budget = spent.total() - spent[max(spent)]
        _log.warning("quit in round %d; the same command goes on from there", max(spent))
        if not budget:
            raise RuntimeError("no round was finished, so there is no result yet") from None
        return _search(method, setup, settings, pools, budget, scorer, validation, judge, scale)
    if not run["rounds"]:
        raise ValueError(f"a budget of {budget} evaluations is too small for one round of {method}")
    if duels:
        run["duels"] = duels.tally
        if not duels.tally["verdicts"]:
            tally = "{skips} skipped, {ties} with equal replies".format(**duels.tally)
            raise RuntimeError(f"no duel was judged: {tally}")
        return run
    for best in run["best"]:
        best["score"] = None if best["prompt"] is None else s(best["prompt"])
    if experiments.find_method(method).query == "pair":
        run["settings"]["btl_scale"] = scale
    return run


def _assess(run: Run, scorer: Scorer, splits: Splits, start: str | None, by_vote: bool) -> Run:
    """Choose among the agents' prompts, and only then look at the test."""
    answers = [best for best in run["best"] if best["prompt"] is not None]
    votes = Counter(best["prompt"] for best in answers)
    winner = max(answers, key=lambda b: votes[b["prompt"]] if by_vote else b["score"])["prompt"]
    labelled = all(e.answers for e in splits.validation)

    def entry(prompt: str) -> dict[str, Any]:
        seen = float(scorer.scores(prompt, splits.validation).mean()) if labelled else None
        unseen = interval(scorer.scores(prompt, splits.test)) if splits.test else None
        return {"prompt": prompt, "validation": seen, "test": unseen}

    result: Run = {"winner": entry(winner), "start": entry(start) if start else None, "gain": None}
    if start and splits.test:
        new, old = scorer.scores(winner, splits.test), scorer.scores(start, splits.test)
        result["gain"] = paired_gain(new - old)
    scorer.finish()
    return result
