"""Write this folder's files from a release. They are the promise, so never from a later commit.

mkdir /tmp/release && git archive COMMIT | tar -x -C /tmp/release
PYTHONPATH=/tmp/release python tests/release/write.py COMMIT
"""

import ast
import contextlib
import hashlib
import inspect
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import scenes

import fedpob
from fedpob import llm, store, tasks

RELEASE = Path(fedpob.__file__).parent
OUT = scenes.HERE.resolve() / sys.argv[1]


def defined_names(path):
    for node in ast.parse(path.read_text("utf-8")).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = getattr(node, "targets", None) or [node.target]
            for target in targets:
                yield from (n.id for n in ast.walk(target) if isinstance(n, ast.Name))


def public_modules():
    package = RELEASE / "src" / "fedpob"
    files = {path.stem: path for path in [*package.glob("[!_]*.py"), *RELEASE.glob("*.py")]}
    files |= {path.parent.name: path for path in package.glob("[!_]*/__init__.py")}
    return {f"fedpob.{name}".removesuffix(".fedpob"): path for name, path in files.items()}


def public_surface():
    """Each public name, with its parameters if it has any."""
    surface = {}
    for module, path in sorted(public_modules().items()):
        exported = getattr(__import__(module, fromlist=["_"]), "__all__", [])
        for name in [*defined_names(path), *exported]:
            if not name.startswith("_"):
                surface |= entries(f"{module}:{name}")
    return surface


def entries(dotted):
    value = scenes.find(dotted)
    if inspect.isfunction(value):
        return {dotted: scenes.parameters(value)}
    found = {dotted: None}
    if inspect.isclass(value) and value.__module__.startswith("fedpob"):
        with contextlib.suppress(ValueError):  # an exception class has no signature
            found[dotted] = scenes.parameters(value)
        for name, member in inspect.getmembers(value, inspect.isfunction):
            if not name.startswith("_"):
                found[f"{dotted}.{name}"] = scenes.parameters(member)
    return found


def save(name, document):
    rows = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in document.items()]
    (OUT / name).write_text("{\n" + ",\n".join(rows) + "\n}\n")


def write_table():
    scores = np.random.default_rng(0).integers(0, 101, len(scenes.PROMPTS)) / 100
    rows = zip(scenes.PROMPTS, scores.tolist(), strict=True)
    tasks.write_csv(OUT / "table.csv", ["prompt", "stand-in"], rows)
    np.save(OUT / "table.npy", scenes.embed(scenes.PROMPTS).astype(np.float32))


def write_commands():
    for name in ("table.csv", "table.npy"):
        shutil.copy(OUT / name, name)
    save("printed.json", {name: scenes.command(line) for name, line in scenes.COMMANDS.items()})
    for name in ("scores", "duels", "literal"):
        shutil.copy(f"{name}/replay.json", OUT / f"replay-{name}.json")
    shutil.copy("paper/runs.jsonl", OUT)
    shutil.copy("paper/paper.json", OUT)


def write_store():
    with store.Store("replies.sqlite") as kept:
        save("searches.json", {name: scenes.search(name, kept) for name in scenes.SEARCHES})
    with mock.patch.object(llm.Endpoint, "_generate", lambda _, t, *__: [store.Reply(t[0] * 2)]):
        scenes.endpoint_replies("replies.sqlite", None)
    sqlite3.connect("replies.sqlite").execute("VACUUM")
    shutil.copy("replies.sqlite", OUT)


def write_cda38cd():
    vectors = sorted((RELEASE / "data" / "vectors").glob("*.json"))
    save("vectors.json", {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in vectors})
    write_table()
    write_commands()
    write_store()


def write_5cba8dc():
    from fedpob import outcomes

    chances = np.linspace(0.2, 0.8, len(scenes.PROMPTS))[:, None]
    right = np.random.default_rng(0).random((len(chances), 30)) < chances
    embeddings = scenes.embed(scenes.PROMPTS)
    outcomes.write_outcomes("outcomes.json", "stand-in", scenes.PROMPTS, 1.0 * right, embeddings)
    save("replay.json", json.loads(scenes.command(scenes.RACE_REPLAY)))
    for method in ("fedpob", "fedpob-pref"):
        table = scenes.HERE.resolve() / "cda38cd" / "table.csv"
        sizes = "--agents 2 --rounds 6 --seeds 1 --threshold 1"
        scenes.command(f"replay {table} --method {method} {sizes} --log {method}.jsonl")
    with store.Store("race/replies.sqlite") as kept:
        scenes.race(kept)
    sqlite3.connect("race/replies.sqlite").execute("VACUUM")
    shutil.copytree(
        ".",
        OUT,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("fedpob-out", "*-shm", "*-wal", "*.lock"),
    )


OUT.mkdir(exist_ok=True)
os.chdir(tempfile.mkdtemp())
save("names.json", public_surface())
commands = ["replay", "optimize", "pool", "record", "paper", "verify"]
if OUT.name == "cda38cd":
    write_cda38cd()
else:
    commands.append("score")
    write_5cba8dc()
save("flags.json", {name: scenes.flags(name) for name in commands})
