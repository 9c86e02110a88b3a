"""Test the tests: every mutmut mutant of fedpob.py and fedone.py must make one of them fail.

Usage: python tools/mutate.py [FUNCTION...]   (say, newton or Agent.observe; default: all)

`mutmut run` cannot follow fedpob's `__path__`, so mutmut only makes the mutants. Pytest collects
once, in a temporary copy, and each mutant runs in a fork of that process, against the tests that
call its function. A survivor is an error, unless docs/testing.md lists it with a reason.
"""

import ast
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol
from hypothesis import Phase, settings

ROOT = Path(__file__).resolve().parent.parent
MODULES = {"fedpob.py": "fedpob", "fedone.py": "fedpob.fedone"}
TESTS = ["test_fedpob.py", "test_fedone.py"]
TESTS += [f"test_claims_{topic}.py" for topic in ("score", "pref", "fedone")]


class Mutant(NamedTuple):
    file: str
    function: str  # "top" outside any function
    line: int
    text: str  # the line as mutated
    source: str


def mutants(file: str) -> Iterator[Mutant]:
    from mutmut.mutation.file_mutation import create_mutations

    source = Path(file).read_text()
    lines, owner = source.splitlines(keepends=True), dict[int, str]()
    for top in ast.parse(source).body:
        for node in top.body if isinstance(top, ast.ClassDef) else [top]:
            if isinstance(node, ast.FunctionDef):
                name = f"{top.name}.{node.name}" if isinstance(top, ast.ClassDef) else node.name
                owner |= dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), name)
    module, mutations, *_ = create_mutations(file, source)
    for mutation in mutations:
        span: Any = mutation.source_span
        first, last = span.start_line, span.end_line
        if lines[first - 1].startswith("__"):  # the version and the path are packaging's business
            continue
        new = module.code_for_node(mutation.mutated_node)
        new = lines[first - 1][: span.start_column] + new + lines[last - 1][span.end_column :]
        text = " ".join(new.split("  # ")[0].split())
        mutated = "".join([*lines[: first - 1], new, *lines[last:]])
        yield Mutant(file, owner.get(first, "top"), first, text, mutated)


def passes(item: pytest.Item, following: pytest.Item | None = None) -> bool:
    return not any(report.failed for report in runtestprotocol(item, False, following))


def killer(mutant: Mutant, items: list[pytest.Item]) -> int | None:
    """The index of the first test that fails or hangs on the mutant."""
    read, write = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            for file, name in MODULES.items():  # in place, so that the tests' imports follow
                source = mutant.source if file == mutant.file else Path(file).read_text()
                exec(compile(source, file, "exec"), vars(sys.modules[name]))
            for item in items:
                os.write(write, b".")
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.5 + 4 * vars(item)["cost"])
                if not passes(item):
                    os._exit(1)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(write)
    with open(read, "rb") as pipe:
        started = len(pipe.read())
    return max(started - 1, 0) if os.waitpid(pid, 0)[1] else None


class Plugin:
    """Replaces pytest's loop over the tests with a loop over the mutants."""

    def __init__(self, wanted: list[str]) -> None:
        self.wanted, self.survivors = wanted, list[Mutant]()

    def pytest_configure(self) -> None:
        settings.register_profile("few", settings(), max_examples=5, phases=[Phase.generate])
        settings.load_profile("few")

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed or Path(sys.modules["fedpob"].__file__ or "").parent != Path.cwd():
            pytest.exit("the tests did not load against the copy", 2)
        calls: dict[pytest.Item, set[str]] = {item: {"top"} for item in session.items}
        for item, seen in calls.items():
            start = time.process_time()
            sys.settrace(lambda frame, *_: seen.add(frame.f_code.co_qualname))  # noqa: B023
            passed = passes(item)
            sys.settrace(None)
            vars(item)["cost"] = time.process_time() - start
            if not passed:
                pytest.exit(f"{item.nodeid} fails without any mutation", 2)
        todo = [m for file in MODULES for m in mutants(file)]
        todo = [m for m in todo if m.function in self.wanted or not self.wanted]
        if unknown := set(self.wanted) - {m.function for m in todo}:
            pytest.exit(f"no mutants in {', '.join(sorted(unknown))}", 2)
        kills: Counter[tuple[str, int, pytest.Item]] = Counter()
        for m in todo:
            compile(m.source, m.file, "exec")  # a syntax error would pass for a kill
            items = [item for item in calls if m.function in calls[item]]
            items.sort(key=lambda item: (-kills[m.file, m.line, item], vars(item)["cost"]))
            if (index := killer(m, items)) is None:
                self.survivors.append(m)
                print(f"survived: {m.file}:{m.line}: {m.text}", file=sys.stderr, flush=True)
            elif items:
                kills[m.file, m.line, items[index]] += 1
        print(f"{len(todo)} mutants: {len(todo) - len(self.survivors)} killed", flush=True)
        return True


def judge(wanted: list[str]) -> int:
    plugin = Plugin(wanted)
    options = ["-s", "--tb=no", "--assert=plain", "-p", "no:cacheprovider", "-qq", "-Wignore"]
    if code := pytest.main([*options, *(f"tests/{name}" for name in TESTS)], [plugin]):
        return code
    rows = re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", Path("testing.md").read_text(), re.MULTILINE)
    listed = {row for row in rows if row[0] in wanted or not wanted}
    survived = {(m.function, m.text) for m in plugin.survivors}
    for function, text in sorted(survived - listed):
        print(f"survived, and docs/testing.md does not say why: | `{function}` | `{text}` |")
    for function, text in sorted(listed - survived):
        print(f"listed in docs/testing.md, but did not survive: | `{function}` | `{text}` |")
    return int(survived != listed)


def main() -> int:
    if os.environ.get("FEDPOB_MUTATE_COPY"):
        return judge(sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder).resolve()).joinpath("tests").mkdir()
        for name in [*MODULES, "pyproject.toml", "docs/testing.md"]:
            shutil.copy(ROOT / name, copy)
        for name in [*TESTS, "conftest.py", "oracles.py"]:
            shutil.copy(ROOT / "tests" / name, copy / "tests")
        (copy / "setup.cfg").write_text("[mutmut]\nsource_paths = .\n")
        env = {"FEDPOB_MUTATE_COPY": "1", "PYTHONPATH": str(copy), "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, str(Path(__file__).resolve()), *sys.argv[1:]]
        return subprocess.call(command, cwd=copy, env=os.environ | env)


if __name__ == "__main__":
    sys.exit(main())
