"""The flat files install as one package, and import each other in one direction."""

import ast
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MODULES = {path.stem: path for path in ROOT.glob("*.py")}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_sibling_is_imported_by_its_bare_name():
    """A bare `import baselines` would load a second copy, or somebody else's package."""
    folders = ("tests", "examples", "benchmarks", "tools")
    for path in [*MODULES.values(), *(p for f in folders for p in (ROOT / f).rglob("*.py"))]:
        neighbours = {p.stem for p in path.parent.glob("*.py")} if path.parent != ROOT else set()
        bare = {name.split(".")[0] for name in imports(path)} & MODULES.keys() - neighbours
        assert bare <= {"fedpob"}, path


def test_imports_form_no_cycle():
    import graphlib

    graph = {
        name: {i.split(".")[1] for i in imports(path) if i.startswith("fedpob.")} & MODULES.keys()
        for name, path in MODULES.items()
    }
    graph["experiments"].discard("cli")  # only under `python experiments.py`
    assert not graph["fedpob"]
    assert list(graphlib.TopologicalSorter(graph).static_order())[-1] == "experiments"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    return zipfile.ZipFile(next(folder.glob("*.whl")))


def test_the_wheel_installs_one_package_and_its_launcher(wheel):
    names = wheel.namelist()
    tops = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert tops == {"fedpob", "_fedpob_launcher.py"}
    assert wheel.read("fedpob/__init__.py") == (ROOT / "fedpob.py").read_bytes()
    assert {"fedpob/py.typed", "fedpob/llm.py", "fedpob/data/README.md"} <= set(names)


def test_the_wheel_runs_outside_the_checkout(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    program = (
        "import sys, fedpob.cli as cli; assert cli.__file__.startswith(sys.argv[1]);"
        "code = cli.main('replay --rounds 3 --seeds 1 --json'.split());"
        "assert 'torch' not in sys.modules; sys.exit(code)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, str(tmp_path)],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        check=True,
        capture_output=True,
    )
    assert len({run["table"] for run in json.loads(done.stdout)["runs"]}) == 3
