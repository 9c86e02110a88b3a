"""What a user of a release did. `write.py` ran it on that release, and the tests run it again."""

import argparse
import contextlib
import importlib
import inspect
import io
import re
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from fedpob import cli, live, llm
from fedpob.store import Store

HERE = Path(__file__).parent
WORDS = [
    "red",
    "green",
    "blue",
    "tall",
    "short",
    "warm",
    "cold",
    "fast",
    "slow",
    "loud",
    "soft",
    "wide",
]
PROMPTS = [f"Give the {a} and {b} answer." for a in WORDS[:4] for b in WORDS[4:10]]
EXAMPLES = [(f"question {i}", WORDS[i % 12]) for i in range(40)]

SCORE_METHODS = "fedpob fedpob-plus random instinct"
DUEL_METHODS = "fedpob-pref fedpob-pref-plus fldb-gd fldb-ogd fedavg apohf double-ts"
REPLAY = "replay table.csv --agents 1 3 --rounds 8 --seeds 2 --slices 3 --steps 5"
COMMANDS = {
    "scores": f"{REPLAY} --out scores --threshold 1 --method {SCORE_METHODS}",
    "duels": f"{REPLAY} --out duels --btl-scale apohf --method {DUEL_METHODS}",
    "literal": f"{REPLAY} --out literal --reference --method fedpob fedpob-pref",
    "explain": "replay table.csv --method fedpob --agents 2 --rounds 4 --seeds 1 --explain",
    "paper": "paper table.csv --method random fedpob --seeds 1 --rounds 10 --jobs 1 --out paper",
}
RACE_REPLAY = "replay outcomes.json --method fedpob-race halving --calls 150 --agents 1"
RACE_REPLAY += " --seeds 2 --json"
SEARCHES = {
    "written pool": {"start": "Give the answer.", "pool_size": 6, "rounds": 4},
    "fedpob": {"prompts": PROMPTS, "method": "fedpob", "agents": 2, "rounds": 3},
    "duels": {"prompts": PROMPTS, "method": "fedpob-pref", "rounds": 3},
    "fedone": {"prompts": PROMPTS, "method": "fedone", "rounds": 1, "settings": {"length": 3}},
    "promptbreeder": {"prompts": PROMPTS, "method": "promptbreeder", "rounds": 3, "budget": 30},
}


def model(text):
    """A stand-in LLM. It writes prompts, and answers well under some of them."""
    case = re.fullmatch(r"Instruction: (.*)\n\nInput: question (\d+)\n Output:", text, re.S)
    mark = zlib.crc32(text.encode())
    if not case:
        model.written += 1
        return f"Say the {WORDS[mark % 12]} word, take {model.written}."
    if mark % 100 < zlib.crc32(case[1].encode()) % 100:
        return WORDS[int(case[2]) % 12]
    return "no idea"


model.written = 0


def embed(texts):
    seeds = [zlib.crc32(text.encode()) for text in texts]
    return np.array([np.random.default_rng(seed).normal(size=32) for seed in seeds])


def search(name, store):
    return live.optimize(
        llm.Function(model, "stand-in"),
        EXAMPLES,
        embeddings=embed,
        validation_size=6,
        store=store,
        **SEARCHES[name],
    )


def race(store):
    """A lone race without a start, on a pool that the model writes."""
    stand_in = llm.Function(model, "stand-in")
    return live.optimize(
        stand_in, EXAMPLES, embeddings=embed, pool_size=8, calls=60, store=store, out="race"
    )


def endpoint_replies(path, max_calls):
    """Replies kept under an endpoint's name. With no call allowed, nothing is sent."""
    endpoint = llm.Endpoint("chat", "http://127.0.0.1:8000/v1/", max_tokens=16)
    with Store(path, max_calls) as store:
        return llm.ask(endpoint, ["größer?"], store) + llm.ask(endpoint, ["a"], store, 1.0, 7)


def command(line):
    """What a command prints."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        assert cli.main(line.split()) == 0
    return printed.getvalue()


def assert_holds(new, old, place="the record"):
    """`new` has every field of `old`, with the same value. It may have more fields."""
    if isinstance(old, dict):
        for key in old:
            assert key in new, f"{place} lost {key}"
            assert_holds(new[key], old[key], f"{place}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for i, (x, y) in enumerate(zip(new, old, strict=True)):
            assert_holds(x, y, f"{place}[{i}]")
    elif isinstance(old, float):
        assert new == pytest.approx(old, abs=1e-9), place
    else:
        assert new == old, place


def parameters(function):
    """The name, kind and default of each parameter."""
    rows = []
    for p in inspect.signature(function).parameters.values():
        default = "required" if p.default is p.empty else repr(p.default)
        rows.append([p.name, p.kind.name, re.sub(r"<function .*>", "<function>", default)])
    return rows


def find(dotted):
    module, _, path = dotted.partition(":")
    found = importlib.import_module(module)
    for name in path.split("."):
        found = getattr(found, name)
    return found


def parser_of(name):
    """The parser of a command, caught as it starts to parse."""
    parsers = []
    parse = argparse.ArgumentParser.parse_known_args

    def spy(parser, *args, **kwargs):
        parsers.append(parser)
        return parse(parser, *args, **kwargs)

    spying = mock.patch.object(argparse.ArgumentParser, "parse_known_args", spy)
    with spying, contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        cli.main([name, "--help"])
    return parsers[-1]


def flags(name):
    """Each flag of a command: whether it takes a value, is required, and its choices."""
    found = {}
    for action in parser_of(name)._actions:
        for flag in action.option_strings:
            found[flag] = {
                "values": action.nargs,
                "required": action.required,
                "choices": list(action.choices or ()),
            }
    return found
