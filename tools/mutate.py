"""Test the tests: every mutmut mutant of fedpob.py and fedone.py must make one of them fail.

Usage: python tools/mutate.py [FUNCTION...]   (say, newton or Agent.observe; default: all)

`mutmut run` cannot follow fedpob's `__path__`, so mutmut only makes the mutants, and no file
changes. Pytest collects once, and each mutant runs in a fork of that process, against the tests
that call its function. A survivor is an error, unless survivors.toml lists it with a reason.
"""

import ast
import contextlib
import os
import signal
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol
from hypothesis import Phase, settings

ROOT = Path(__file__).resolve().parent.parent
SURVIVORS = ROOT / "tools" / "survivors.toml"
CHECKS = "src/fedpob/_base/checks.py"
MODULES = {  # in the order of their imports
    "fedpob.py": "fedpob",
    CHECKS: "fedpob._base.checks",
    "src/fedpob/_base/vocabulary.py": "fedpob._base.vocabulary",
    "fedone.py": "fedpob.fedone",
}
SOURCES = {file: (ROOT / file).read_text("utf-8") for file in MODULES}
TESTS = ["fedpob", "fedone", "claims_score", "claims_pref", "claims_fedone"]
TOP = "top"  # stands for the code outside any function


class Mutant(NamedTuple):
    file: str
    function: str
    line: int
    text: str  # the line as mutated
    source: str


class Test(NamedTuple):
    item: pytest.Item
    seconds: float
    calls: set[tuple[str, str]]  # the path and name of every function that it runs

    def reaches(self, mutant: Mutant) -> bool:
        return mutant.function == TOP or (str(ROOT / mutant.file), mutant.function) in self.calls


# ---- Making the mutants ------------------------------------------------------------------------


def functions_by_line(source: str) -> dict[int, str]:
    functions = {}
    for top in ast.parse(source).body:
        if isinstance(top, ast.FunctionDef):
            functions[top.name] = top
        elif isinstance(top, ast.ClassDef):
            for node in top.body:
                if isinstance(node, ast.FunctionDef):
                    functions[f"{top.name}.{node.name}"] = node
    names = {}
    for name, function in functions.items():
        for line in range(function.lineno, (function.end_lineno or 0) + 1):
            names[line] = name
    return names


def mutants_of(file: str) -> Iterator[Mutant]:
    from mutmut.mutation.file_mutation import create_mutations

    lines = SOURCES[file].splitlines(keepends=True)
    functions = functions_by_line(SOURCES[file])
    module, mutations, *_ = create_mutations(file, SOURCES[file])
    for mutation in mutations:
        span: Any = mutation.source_span
        first, last = span.start_line, span.end_line
        function = functions.get(first, TOP)
        if lines[first - 1].startswith(("__version__", "__path__", "_HERE")):
            continue  # the packaging tests hold these
        if file == CHECKS and function != "check_texts":
            continue  # the rest is fedpob.py's own, or no part of the two files
        before = lines[first - 1][: span.start_column]
        after = lines[last - 1][span.end_column :]
        changed = before + module.code_for_node(mutation.mutated_node) + after
        source = "".join([*lines[: first - 1], changed, *lines[last:]])
        compile(source, file, "exec")  # a syntax error would pass for a kill
        text = " ".join(changed.split("  # ")[0].split())
        yield Mutant(file, function, first, text, source)


def make_mutants(wanted: list[str]) -> list[Mutant]:
    # mutmut will not start without a configuration in the working directory.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("setup.cfg").write_text("[mutmut]\nsource_paths = .\n")
        mutants = [mutant for file in MODULES for mutant in mutants_of(file)]
    return [mutant for mutant in mutants if not wanted or mutant.function in wanted]


# ---- Running the tests on them -----------------------------------------------------------------


def passes(item: pytest.Item) -> bool:
    return not any(report.failed for report in runtestprotocol(item, log=False))


def measure(item: pytest.Item) -> Test:
    """Run a test on the code as it is."""
    calls = set()

    def note(frame: FrameType, event: str, argument: Any) -> None:
        calls.add((frame.f_code.co_filename, frame.f_code.co_qualname))

    start = time.process_time()
    sys.settrace(note)
    passed = passes(item)
    sys.settrace(None)
    if not passed:
        pytest.exit(f"{item.nodeid} fails without any mutation", 2)
    return Test(item, time.process_time() - start, calls)


def install(mutant: Mutant) -> None:
    """Run the modules again in place, so that the tests' imports follow."""
    sources = SOURCES | {mutant.file: mutant.source}
    for file, name in MODULES.items():
        exec(compile(sources[file], file, "exec"), vars(sys.modules[name]))


def tests_passed(mutant: Mutant, tests: list[Test]) -> int:
    """How many tests pass on the mutant before one fails or hangs."""
    read, write = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            install(mutant)
            for test in tests:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.5 + 4 * test.seconds)  # ends a hang
                if not passes(test.item):
                    break
                os.write(write, b".")
        finally:
            os._exit(0)
    os.close(write)
    with open(read, "rb") as pipe:
        dots = pipe.read()
    os.waitpid(pid, 0)
    return len(dots)


class Plugin:
    """Replaces pytest's loop over the tests with a loop over the mutants."""

    def __init__(self, mutants: list[Mutant]) -> None:
        self.mutants = mutants
        self.survivors: list[Mutant] = []
        self.kills: Counter[tuple[str, int, str]] = Counter()  # by file, line and test

    def pytest_configure(self) -> None:
        settings.register_profile("few", settings(), max_examples=5, phases=[Phase.generate])
        settings.load_profile("few")

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed or sys.modules["fedpob"].__file__ != str(ROOT / "fedpob.py"):
            pytest.exit("the tests did not load against this checkout", 2)
        tests = [measure(item) for item in session.items]

        # A mutant that changes nothing must survive, or the kills would mean nothing.
        unchanged = Mutant("fedpob.py", TOP, 0, "", SOURCES["fedpob.py"])
        if not self.survives(unchanged, tests):
            pytest.exit("a test fails in a fork, without any mutation", 2)

        for mutant in self.mutants:
            if self.survives(mutant, tests):
                self.survivors.append(mutant)
                print(f"survived: {mutant.file}:{mutant.line}: {mutant.text}", file=sys.stderr)
        return True

    def survives(self, mutant: Mutant, tests: list[Test]) -> bool:
        def likely_and_quick(test: Test) -> tuple[int, float]:
            return -self.kills[mutant.file, mutant.line, test.item.nodeid], test.seconds

        tests = sorted((test for test in tests if test.reaches(mutant)), key=likely_and_quick)
        passed = tests_passed(mutant, tests)
        if passed == len(tests):
            return True
        self.kills[mutant.file, mutant.line, tests[passed].item.nodeid] += 1
        return False


# ---- The verdict -------------------------------------------------------------------------------


def as_listed(survivors: list[Mutant], wanted: list[str]) -> bool:
    """Whether the survivors are exactly those of survivors.toml. Prints each difference."""
    listed = set()
    for group in tomllib.loads(SURVIVORS.read_text("utf-8"))["survivors"]:
        if not wanted or group["function"] in wanted:
            listed |= {(group["function"], text) for text in group["lines"]}
    survived = {(mutant.function, mutant.text) for mutant in survivors}
    for function, text in sorted(survived - listed):
        print(f"survived, and {SURVIVORS.name} does not say why: {function}: {text}")
    for function, text in sorted(listed - survived):
        print(f"listed in {SURVIVORS.name}, but did not survive: {function}: {text}")
    return survived == listed


def main(wanted: list[str]) -> int:
    mutants = make_mutants(wanted)
    unknown = set(wanted) - {mutant.function for mutant in mutants}
    if unknown:
        print(f"no mutants in {', '.join(sorted(unknown))}", file=sys.stderr)
        return 2

    sys.path.insert(0, str(ROOT))
    plugin = Plugin(mutants)
    options = ["-s", "-qq", "--tb=no", "--assert=plain", "-Wignore", "-p", "no:cacheprovider"]
    options += ["-m", "not models", "-k", "not the_shared_checks"]  # that test reads the files
    files = [str(ROOT / "tests" / "spec" / f"test_{name}.py") for name in TESTS]
    if pytest.main([*options, *files], [plugin]) != 0:
        return 2

    print(f"{len(mutants)} mutants: {len(mutants) - len(plugin.survivors)} killed")
    return 0 if as_listed(plugin.survivors, wanted) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
