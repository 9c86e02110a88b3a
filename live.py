"""Find a good prompt against a live LLM: `optimize`, and its parts `make_pool`, `score`, `record`.

The LLM is a model from `fedpob.llm`, or any `str -> str` callable. A run is a pure function of
its arguments and the stored replies, so running it again with the same store resumes it.
"""

import json
import logging
import re
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from tqdm import tqdm

from fedpob import Array, _array, _integer, experiments
from fedpob.experiments import Run
from fedpob.judges import _LOOKS, _Duels, _human, _Judge, _llm_judge, _Quit
from fedpob.llm import Function, Model, _unit, ask, embed
from fedpob.methods import Setup
from fedpob.metrics import METRICS, extract
from fedpob.store import Store
from fedpob.tasks import Example, Pool, write_csv, write_text

TEMPLATE = "Instruction: {prompt}\n\nInput: {input}\n Output:"  # the paper's, space and all
_TRIES = 4  # samples that `make_pool` may draw for each prompt wanted
_PROBES = 50  # prompts scored to find APOHF's scale
_log = logging.getLogger("fedpob")

_LLM = Model | Callable[[str], str]
_Examples = Sequence[Example | tuple[str, str | Sequence[str]]]
_Metric = str | Callable[[str, Sequence[str]], float]
_Prompts = Pool | Sequence[str]


def _open(store: Store | None, path: Path | None = None) -> AbstractContextManager[Store]:
    """The caller's store, which stays open, or else a new one."""
    return nullcontext(store) if store else Store(path)


def _bar(total: int, unit: str, hidden: bool = False) -> Any:
    return tqdm(total=total, unit=unit, leave=False, disable=hidden or None)  # None: if no terminal


def _model(llm: _LLM, store: Store) -> Model:
    if isinstance(llm, Model):
        return llm
    if not callable(llm):
        raise ValueError(f"the LLM must be a model from fedpob.llm or a callable, not {llm!r:.60}")
    if store.path:  # nothing tells a later run whether a bare function is still the same one
        _log.warning("to reuse its stored replies, name the LLM: fedpob.llm.Function(f, name)")
    return Function(llm, f"unnamed {uuid.uuid4().hex[:12]}")


def _examples(examples: _Examples, labelled: bool = True) -> list[Example]:
    rows = []
    for i, e in enumerate(examples, 1):
        row: Any = (e.input, e.answers) if isinstance(e, Example) else e
        x, y = (row, ()) if isinstance(row, str) else row if len(row) == 2 else (None, ())
        answers = tuple(y) if isinstance(y, list | tuple) else (y,)
        if not all(isinstance(text, str) for text in (x, *answers)) or (labelled and not answers):
            raise ValueError(f"example {i} must be an input and its answers, all of them text")
        rows.append(Example(str(x), answers))
    return rows


# ---- Scoring -----------------------------------------------------------------------------------


@dataclass
class _Scorer:
    model: Model
    store: Store
    metric: _Metric
    template: str
    paper: bool
    zeros: set[str] | None = field(default_factory=set)  # the prompts so far, while all scored 0

    def __post_init__(self) -> None:
        if not callable(self.metric) and self.metric not in METRICS:
            raise ValueError(f"unknown metric {self.metric!r}; choose from {', '.join(METRICS)}")
        if "{prompt}" not in self.template or "{input}" not in self.template:
            raise ValueError("the template must contain {prompt} and {input}")

    def text(self, prompt: str, x: str) -> str:
        """One pass over the template, so that braces in a prompt or an input stay text."""
        return re.sub(r"\{(prompt)\}|\{input\}", lambda m: prompt if m[1] else x, self.template)

    def replies(self, cases: Sequence[tuple[str, str]]) -> list[str]:
        return ask(self.model, [self.text(prompt, x) for prompt, x in cases], self.store)

    def scores(self, prompt: str, examples: Sequence[Example]) -> Array:
        if not examples:
            raise ValueError("there are no examples to score on")
        replies = self.replies([(prompt, e.input) for e in examples])
        metric, pairs = self.metric, zip(replies, examples, strict=True)
        values = [
            metric(r, e.answers)
            if callable(metric)
            else METRICS[metric](r, e.answers, paper=self.paper)
            for r, e in pairs
        ]
        s = _array("the metric's values", values, len(examples))
        if s.min() < 0 or s.max() > 1:
            raise ValueError("the metric must give scores from 0 to 1")
        self.zeros = None if self.zeros is None or s.any() else self.zeros | {prompt}
        if len(self.zeros or ()) == 5:  # say so before the rest is paid for
            self.explain_zeros(prompt, examples[0])
        return s

    def explain_zeros(self, prompt: str, e: Example) -> None:
        """A strong model that scores nothing is usually right, in words that the metric misses."""
        if self.zeros:
            self.zeros = None
            reply = self.replies([(prompt, e.input)])[0]
            seen = reply if callable(self.metric) else extract(reply, self.metric, paper=self.paper)
            shown = {"input": e.input, "reply": reply, "extracted": seen, "target": e.answers[0]}
            sample = "; ".join(f"{name} {text[:300]!r}" for name, text in shown.items())
            _log.warning(
                "so far every score is 0; is it the --metric or the --template? %s", sample
            )


def score(
    llm: _LLM,
    prompt: str,
    examples: _Examples,
    *,
    metric: _Metric = "exact",
    paper: bool = False,
    template: str = TEMPLATE,
    store: Store | None = None,
) -> float:
    """One prompt's mean score on the examples. `paper` selects the paper's form of the metric."""
    with _open(store) as store:
        scorer = _Scorer(_model(llm, store), store, metric, template, paper)
        return float(scorer.scores(prompt, _examples(examples)).mean())


def record(
    llm: _LLM,
    prompts: Sequence[str],
    examples: _Examples,
    *,
    metric: _Metric = "exact",
    paper: bool = False,
    template: str = TEMPLATE,
    store: Store | None = None,
) -> Array:
    """Every prompt's `score` on the same examples."""
    with _open(store) as store:
        scorer, rows = (
            _Scorer(_model(llm, store), store, metric, template, paper),
            _examples(examples),
        )
        with tqdm(_pool(prompts).prompts, unit="prompt", leave=False, disable=None) as bar:
            scores = np.array([scorer.scores(prompt, rows).mean() for prompt in bar])
        scorer.explain_zeros(prompts[0], rows[0])
    return scores


def _interval(s: Array) -> dict[str, float]:
    """The mean and its 95% Wilson interval, which is on the safe side for scores inside (0, 1)."""
    p, k = float(s.mean()), 1.96**2 / len(s)
    middle, half = (p + k / 2) / (1 + k), (k * p * (1 - p) + k**2 / 4) ** 0.5 / (1 + k)
    return {"score": p, "low": max(0.0, middle - half), "high": min(1.0, middle + half)}


def _gain(d: Array) -> dict[str, float]:
    """The mean of paired differences, and its 95% interval with Agresti and Min's two pairs."""
    n = len(d) + 2
    middle = float(d.sum()) / n
    half = 1.96 * ((float(d @ d + 1) / n - middle**2) / n) ** 0.5
    return {"score": float(d.mean()), "low": max(-1, middle - half), "high": min(1, middle + half)}


class _Splits(NamedTuple):
    demonstrations: list[Example]
    validation: list[Example]
    test: list[Example]


def _split(
    examples: list[Example], test: list[Example] | None, size: int, seed: int, demonstrate: bool
) -> _Splits:
    """Three parts that share no input, each in file order.

    The test takes the head of one shuffle and the demonstrations its tail, so a pool that was made
    earlier with the same seed never saw the test.
    """
    groups: dict[str, list[int]] = {}  # the rows of one input stay together
    for i, e in enumerate(examples):
        groups.setdefault(e.input.strip(), []).append(i)
    if not groups:
        raise ValueError("there are no examples")
    rows, n = list(groups.values()), len(groups)
    order = np.random.default_rng([_integer("seed", seed, 0), 8]).permutation(n)
    rest = n - demonstrate * min(100, max(n // 5, min(5, n // 2)))
    held = min(200, rest // 2) if test is None and rest >= 10 else 0
    cuts = [held, min(rest, held + _integer("the validation size", size, 1)), rest]
    own, validation, _, shown = (
        [examples[i] for i in sorted(i for group in part for i in rows[group])]
        for part in np.split(order, cuts)
    )
    if test is None:
        return _Splits(shown, validation[:size], own)
    unseen = [e for e in test if e.input.strip() not in groups]
    if len(unseen) < len(test):
        _log.warning("left out %d test inputs that are also examples", len(test) - len(unseen))
    return _Splits(shown, validation[:size], unseen)


# ---- Pools -------------------------------------------------------------------------------------


def make_pool(
    llm: _LLM,
    examples: _Examples = (),
    size: int = 100,
    *,
    start: str | None = None,
    seed: int = 0,
    store: Store | None = None,
) -> list[str]:
    """Up to `size` distinct prompts: APE's guesses from examples, and paraphrases of `start`."""
    rows, pool = _examples(examples), {_gist(start): start} if start else {}
    if not rows and not start:
        raise ValueError("writing prompts needs a starting prompt (--start) or labelled examples")
    rng = np.random.default_rng([_integer("seed", seed, 0), 9])
    drawn, limit = 0, _TRIES * _integer("the pool size", size, 2)

    def draw(k: int) -> tuple[str, list[Example]]:
        if start and (k % 2 or not rows):
            ask_for = "Say this instruction in other words. Reply with the new instruction only."
            return f"{ask_for}\n\nInstruction: {start}\n\nNew instruction:", []
        shown = [rows[i] for i in rng.permutation(len(rows))[:5]]
        cases = "".join(f"Input: {e.input}\nOutput: {rng.choice(e.answers)}\n\n" for e in shown)
        return f"{cases}The instruction was to", shown

    with _open(store) as store, _bar(size, "prompt") as bar:
        model = _model(llm, store)
        while len(pool) < size and drawn < limit:
            wave = [draw(drawn + k) for k in range(min(16, size - len(pool), limit - drawn))]
            replies = ask(model, [text for text, _ in wave], store, 1.0, seed * 10**6 + drawn)
            for reply, (_, shown) in zip(replies, wave, strict=True):
                if prompt := _instruction(reply, shown, "" if shown else start or ""):
                    pool.setdefault(_gist(prompt), prompt)
            drawn += len(wave)
            bar.update(len(pool) - bar.n)
    if len(pool) < size:
        found = f"{drawn} samples from {model.name} gave {len(pool)} distinct, usable prompt(s)"
        if len(pool) < 2:
            raise RuntimeError(f"{found}: write with a stronger model, or give --prompts")
        _log.warning("%s, not %d", found, size)
    return list(pool.values())


def _gist(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def _instruction(reply: str, shown: Sequence[Example], original: str) -> str:
    """The instruction in a reply, or "" if it is junk or a pasted example."""
    text = re.sub(r"\A[^\n]*: *\r?\n\s*", "", reply.replace("**", ""))  # "Here is a new version:"
    text = re.sub(r"(?i)\A\W*(the instruction was( to)?|(new )?instruction:)[:.\s]*", "", text)
    text = text if "\n" in original else text.partition("\n")[0]
    text = re.sub(r'\A["“]([^"“”]*)["”]\.?\Z', r"\1", text.strip()).strip()
    gist, cases = _gist(text), [_gist(x) for e in shown for x in (e.input, *e.answers)]
    pasted = any(x == gist or (len(x) > 20 and x in gist) for x in cases) or any(
        mark in text.lower() and mark not in original.lower() for mark in ("input:", "output:")
    )
    if pasted or len(gist) < 4 or len(text) > max(500, 3 * len(original)):
        return ""
    return text[0].upper() + text[1:]


def _pool(prompts: _Prompts) -> Pool:
    if isinstance(prompts, Pool):
        return prompts
    if isinstance(prompts, str) or not len(prompts) or not all(isinstance(p, str) for p in prompts):
        raise ValueError("a pool must be a list of one or more prompts")
    return Pool(list(prompts), None)


def _merge(pools: Sequence[Pool], vectors: Any) -> tuple[Pool, list[list[int]]]:
    """One table of distinct prompts, and each pool's rows in it."""
    texts = [prompt for pool in pools for prompt in pool.prompts]
    first = {prompt: i for i, prompt in reversed(list(enumerate(texts)))}
    row = {prompt: i for i, prompt in enumerate(dict.fromkeys(texts))}
    own = [pool.embeddings for pool in pools if pool.embeddings is not None]
    if vectors is None and len(own) == len(pools):
        if len({U.shape[1] for U in own}) > 1:
            raise ValueError("the pools' embeddings differ in dimension")
        vectors = np.vstack(own)
    known = vectors is not None and not callable(vectors)
    U = _unit(vectors, len(texts))[[first[prompt] for prompt in row]] if known else None
    return Pool(list(row), U), [[row[p] for p in dict.fromkeys(pool.prompts)] for pool in pools]


# ---- The search --------------------------------------------------------------------------------


def optimize(
    llm: _LLM,
    examples: _Examples,
    prompts: _Prompts | Sequence[_Prompts] | None = None,
    *,
    embeddings: ArrayLike | Callable[[Sequence[str]], ArrayLike] | None = None,
    start: str | None = None,
    test: _Examples | None = None,
    validation_size: int = 50,
    metric: _Metric = "exact",
    paper: bool = False,
    template: str = TEMPLATE,
    method: str | None = None,
    settings: Mapping[str, Any] | None = None,
    agents: int | None = None,
    shared: float = 0.5,
    rounds: int = 50,
    budget: int | None = None,
    seed: int = 0,
    judge: str | _Judge | None = None,
    judge_llm: _LLM | None = None,
    criterion: str | None = None,
    btl_scale: float | str = 1.0,
    writer: _LLM | None = None,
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
    rounds, scale = _integer("rounds", rounds, 1), btl_scale
    sampled = scale == "apohf" and found.query == "pair" and judge is None
    experiments.btl_scale(scale, np.zeros(1))
    budget = None if budget is None else _integer("the budget", budget, 1)

    pools = []
    if prompts is not None:
        given: Any = prompts
        single = isinstance(given, Pool) or all(isinstance(p, str) for p in given)
        pools = [_pool(pool) for pool in ([given] if single else given)]
    elif not (embeddings is None or callable(embeddings)):
        raise ValueError("embeddings were given without their prompts")
    agents = _integer("agents", max(1, len(pools)) if agents is None else agents, 1, 1000)
    if len(pools) > 1 and agents != len(pools):
        raise ValueError(f"{len(pools)} pools make {len(pools)} agents, not {agents}")

    n = len({p for pool in pools for p in pool.prompts}) or _integer("the pool size", pool_size, 2)
    if len(pools) < 2:  # what is wrong with these should not wait until a pool has been paid for
        experiments.split_pools(n, agents, seed, shared, slices=agents)
    if found.query != "texts":
        found.build(Setup([np.eye(2)] * agents, 2, seed, rounds), **found.settings(settings))

    rows = _examples(examples, labelled=judge is None)
    labelled = all(e.answers for e in rows)
    demonstrate = labelled and (not pools or (found.query == "texts" and test is None))
    held = _examples(test) if test is not None else None if labelled else []
    splits = _split(rows, held, validation_size, seed, demonstrate)
    if labelled and not splits.test:
        _log.warning("there is no room for a test split: give more examples, or --test")

    path = None if out is None or dry_run else Path(out) / "replies.sqlite"
    # A person's answers share the file, but are no part of the bill.
    with _open(store, path) as kept, Store(kept.path if judge == "human" else None) as answers:
        scorer = _Scorer(_model(llm, kept), kept, metric, template, paper)
        if dry_run:
            calls = _most_calls(found.query, n, agents * rounds, budget, splits, judge, start)
            calls["scale"] = sampled * min(n, _PROBES) * len(splits.validation)
            return {"pool": 0 if pools else _TRIES * n, **calls}
        author = _model(writer, kept) if writer else scorer.model
        if not pools:
            made = make_pool(
                author, splits.demonstrations, pool_size, start=start, seed=seed, store=kept
            )
            pools = [_pool(made)]
            if out is not None:
                write_csv(Path(out) / "pool.csv", ["prompt"], [[prompt] for prompt in made])

        table, own = _merge(pools, embeddings)
        if len(own) == 1:
            own = experiments.split_pools(len(table.prompts), agents, seed, shared, slices=agents)
        else:  # first-round choices tie, and the agents must not all take their first row
            for a, pool in enumerate(own):
                np.random.default_rng([seed, 4, a]).shuffle(pool)
        texts = [[table.prompts[row] for row in pool] for pool in own]

        def vectors(texts: Sequence[str]) -> Array:
            return _unit(embeddings(texts), len(texts)) if callable(embeddings) else embed(texts)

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
            judge = _human(task, answers)
        elif judge == "llm":
            judge = _llm_judge(_model(judge_llm, kept) if judge_llm else scorer.model, task, kept)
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
        write_text(Path(out) / "optimize.json", _document(run))
    return run


def _document(run: Run) -> str:
    return json.dumps({"format": experiments.FORMAT, "runs": [run]}, allow_nan=False) + "\n"


def _most_calls(
    query: str, n: int, turns: int, budget: int | None, splits: _Splits, judge: Any, start: Any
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
        search = min(n * inputs, evaluations * min(_LOOKS, inputs))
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
    scorer: _Scorer,
    validation: list[Example],
    judge: _Judge | None,
    scale: float | str,
) -> Run:
    """Play the method, with feedback from validation scores or from the judge."""
    coins = [np.random.default_rng([setup.seed, 5, a]) for a in range(len(pools))]
    duels = _Duels(judge, scorer.replies, validation, setup.seed) if judge else None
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
        with _bar(setup.rounds, "round", hidden=judge is not None) as bar:
            run = experiments.play(method, setup, feedback, settings, **how)
    except _Quit:  # play the finished rounds again, from the stored answers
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


def _assess(run: Run, scorer: _Scorer, splits: _Splits, start: str | None, by_vote: bool) -> Run:
    """Choose among the agents' prompts, and only then look at the test."""
    answers = [best for best in run["best"] if best["prompt"] is not None]
    votes = Counter(best["prompt"] for best in answers)
    winner = max(answers, key=lambda b: votes[b["prompt"]] if by_vote else b["score"])["prompt"]
    labelled = all(e.answers for e in splits.validation)

    def entry(prompt: str) -> dict[str, Any]:
        seen = float(scorer.scores(prompt, splits.validation).mean()) if labelled else None
        unseen = _interval(scorer.scores(prompt, splits.test)) if splits.test else None
        return {"prompt": prompt, "validation": seen, "test": unseen}

    result: Run = {"winner": entry(winner), "start": entry(start) if start else None, "gain": None}
    if start and splits.test:
        new, old = scorer.scores(winner, splits.test), scorer.scores(start, splits.test)
        result["gain"] = _gain(new - old)
    if labelled:
        scorer.explain_zeros(winner, splits.validation[0])
    return result
