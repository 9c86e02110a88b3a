"""The claims of docs/claims.md and the index of docs/spec.md match the code and the tests."""

import ast
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import fedpob
from fedpob import fedone

TESTS = Path(__file__).parent
DOCS = TESTS.parents[1] / "docs"
CITATION = r"(?:Alg\. \d, line|FedOne, step) \d+"
ADMM_CLAIMS = ("test_7_", "test_8_", "test_9_", "test_15_", "test_16_")


class Row(NamedTuple):
    places: list[str]
    functions: list[str]
    test: str


def expand(cell):
    """'Alg. 1, lines 3–4; Eq. 4' stands for two lines and an equation."""
    places = []
    for part in cell.split("; "):
        kind, first, last = re.fullmatch(r"(.*?)s? (\d+)(?:–(\d+))?", part).groups()
        places += [f"{kind} {n}" for n in range(int(first), int(last or first) + 1)]
    return places


def read_index():
    table = (DOCS / "spec.md").read_text("utf-8").split("|---|---|---|\n")[-1]
    rows = []
    for line in table.splitlines():
        places, functions, test = line.strip("| ").split(" | ")
        rows.append(Row(expand(places), re.findall(r"`(.*?)`", functions), test.strip("`")))
    return rows


def files_by_test():
    files = {}
    for path in sorted(TESTS.parent.rglob("test_*.py")):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
                files.setdefault(node.name, []).append(path)
    return files


def lines_of(name):
    """The (file, number) of each line of a function."""
    function = inspect.unwrap(pkgutil.resolve_name(f"fedpob.{name}"))
    source, first = inspect.getsourcelines(function)
    return {(function.__code__.co_filename, first + i) for i in range(len(source))}


def citations():
    """Each place of the papers that a comment cites, with the (file, number) of that comment."""
    for module in (fedpob, fedone):
        for number, text in enumerate(inspect.getsource(module).splitlines(), 1):
            for place in re.findall(CITATION, text):
                yield place, (module.__file__, number)


INDEX = read_index()
FILES = files_by_test()
ADMM_TESTS = [name for name in FILES if name.startswith(ADMM_CLAIMS)]


@pytest.fixture(scope="module")
def lines_run(tmp_path_factory):
    """The lines that each test of the index, or of an ADMM claim, runs in a pytest of its own."""
    output = tmp_path_factory.mktemp("index") / "lines.json"
    tests = []
    for name in sorted({row.test for row in INDEX} | set(ADMM_TESTS)):
        assert len(FILES.get(name, [])) == 1, f"there must be exactly one {name}"
        tests.append(f"{FILES[name][0]}::{name}")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += ["-p", "line_recorder", f"--lines={output}", *tests]
    path = os.pathsep.join(sys.path)
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    saved = json.loads(output.read_text())
    return {name: {tuple(line) for line in lines} for name, lines in saved.items()}


def test_every_claim_has_a_test_and_every_test_a_claim():
    stated = re.findall(r"^(\d+)\. \*\*", (DOCS / "claims.md").read_text("utf-8"), re.MULTILINE)
    code = "".join(path.read_text("utf-8") for path in TESTS.glob("test_claims_*.py"))
    tested = set(re.findall(r"def test_(\d+)_", code))
    assert stated and stated == sorted(tested, key=int)


def figures(text):
    """The decimals, the powers of ten and the whole numbers above 9 that a passage states."""
    text = re.sub(r"(§|[BD]\.|[Cc]laim |[Ll]ine )[\d.]+", "", text)  # references
    digits = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
    text = re.sub(r"10([⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+)", lambda m: "1e" + m[1].translate(digits), text)
    return {float(number) for number in re.findall(r"1e-?\d+|\d+\.\d+|\d\d+", text)}


def numbers_in_tests(prefix):
    numbers = set()
    for path in TESTS.glob("test_claims_*.py"):
        for test in ast.parse(path.read_text("utf-8")).body:
            if isinstance(test, ast.FunctionDef) and test.name.startswith(prefix):
                numbers |= {node.value for node in ast.walk(test) if isinstance(node, ast.Constant)}
    return numbers


def test_every_figure_of_a_claim_or_reading_stands_in_its_tests():
    page = (DOCS / "claims.md").read_text("utf-8")
    for number, text in re.findall(r"^(\d+)\. (.*\n(?: .*\n)*)", page, re.MULTILINE):
        assert figures(text) <= numbers_in_tests(f"test_{number}_"), f"claim {number}"
    readings = page.split("\n## Readings")[1].split("\n## ")[0]
    assert figures(readings) <= numbers_in_tests("test_reading_")


def test_the_index_and_the_comments_name_every_line_of_the_papers():
    lines = expand("Alg. 1, lines 1–12; Alg. 2, lines 1–5; Alg. 3, lines 1–9; Alg. 4, lines 1–4")
    steps = expand("FedOne, steps 1–5")
    equations = expand("Eq. 1–9")
    assert {place for place, _ in citations()} == {*lines, *steps}
    assert {place for row in INDEX for place in row.places} == {*lines, *steps, *equations}


@pytest.mark.parametrize("row", INDEX, ids=lambda row: row.places[0])
def test_each_listed_test_runs_its_functions_and_their_cited_lines(row, lines_run):
    listed = set()
    for name in row.functions:
        assert lines_of(name) & lines_run[row.test], f"{row.test} does not run {name}"
        listed |= lines_of(name)
    for place, line in citations():
        if place in row.places:
            assert line in listed, f"{place} is in a function that the index does not list"
            assert line in lines_run[row.test], f"{row.test} does not run {place}"


@pytest.mark.parametrize("test", ADMM_TESTS)
def test_the_admm_claims_run_the_agent_and_the_server(test, lines_run):
    assert lines_of("PrefAgent.local_model") & lines_run[test]
    assert lines_of("PrefServer.aggregate") & lines_run[test]
