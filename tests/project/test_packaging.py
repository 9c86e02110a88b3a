"""Every released import works, however the code arrives. Nothing here uses the network."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
NAMES = ROOT / "tests/release/5cba8dc/names.json"
MODULES = """
    adapter baselines breeder cli cli_live conformance experiments fast fedone judges live llm
    methods metrics neural paper plots plus sheets store tasks
"""

# Finds each released module and name under the folder given, and replays the bundled tables.
USER = """
import importlib, json, pkgutil, sys
folder, names, *modules = sys.argv[1:]
for name in modules:
    module = importlib.import_module("fedpob." + name)
    assert module.__file__.startswith(folder), module.__file__
with open(names, encoding="utf-8") as file:
    for name in json.load(file):
        pkgutil.resolve_name(name)
assert "torch" not in sys.modules
from fedpob.cli import main
sys.exit(main("replay --method fedpob --rounds 3 --seeds 1 --json".split()))
"""


def python(*arguments, cwd, path=""):
    environment = {**os.environ, "PYTHONPATH": str(path)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_works_from(folder, elsewhere):
    printed = python("-c", USER, folder, NAMES, *MODULES.split(), cwd=elsewhere, path=folder)
    assert len({run["table"] for run in json.loads(printed)["runs"]}) == 3


def build(target, source, folder):
    python("-m", "hatchling", "build", "-t", target, "-d", folder / target, cwd=source)
    (file,) = (folder / target).iterdir()
    return file


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, as `python -m build` does it."""
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "tarfile", "-e", build("sdist", ROOT, folder), "source", cwd=folder)
    (source,) = (folder / "source").iterdir()
    return build("wheel", source, folder)


@pytest.fixture(scope="module")
def linkless(tmp_path_factory):
    """A clone as Git makes it on Windows, where a link is a file that holds its target's name."""
    clone = tmp_path_factory.mktemp("clone")
    for name in ("src", "data", "tools"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    for paper in ROOT.glob("*.py"):
        shutil.copy(paper, clone)
        link = "__init__.py" if paper.name == "fedpob.py" else paper.name
        (clone / "src/fedpob" / link).write_text(f"../../{paper.name}")
    return clone


def test_a_checkout_works(tmp_path):
    assert_works_from(ROOT, tmp_path)


def test_a_clone_without_links_works(linkless, tmp_path):
    assert_works_from(linkless, tmp_path)


def test_a_clone_without_links_builds_the_same_wheel(linkless, wheel, tmp_path):
    assert contents(build("wheel", linkless, tmp_path)) == contents(wheel)


def test_the_wheel_installs_one_package_and_its_launcher(wheel):
    files = contents(wheel)
    tops = {name.split("/")[0] for name in files if ".dist-info/" not in name}
    assert tops == {"fedpob", "_fedpob_launcher.py"}
    assert files["fedpob/__init__.py"] == (ROOT / "fedpob.py").read_bytes()
    assert {"fedpob/py.typed", "fedpob/data/README.md"} <= set(files)


def test_the_wheel_works(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    assert_works_from(tmp_path / "site", tmp_path)


def test_the_spec_works_copied_out_alone(tmp_path):
    shutil.copy(ROOT / "fedpob.py", tmp_path)
    program = (
        "import doctest, fedpob; failed, tried = doctest.testmod(fedpob); "
        "assert tried and not failed; print(fedpob.__file__)"
    )
    assert Path(python("-c", program, cwd=tmp_path).strip()).parent.samefile(tmp_path)
