"""The root is the papers, and modules use each other by ordinary names.

The layers are contracts in pyproject.toml, which `make lint` checks.
"""

import ast
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAPERS = ["baselines.py", "experiments.py", "fedone.py", "fedpob.py", "llm.py"]

STANDARD = {"_asdict", "_replace", "_fields", "_field_defaults", "_make", "_exit"}  # public API


def scripts(*folders):
    return [path for folder in folders for path in sorted((ROOT / folder).rglob("*.py"))]


def package():
    """Each module's file, by its import name."""
    files = {f"fedpob.{path.stem}": path for path in ROOT.glob("*.py")}
    files["fedpob"] = files.pop("fedpob.fedpob")
    for path in scripts("src/fedpob"):
        name = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
        files.setdefault(name.removesuffix(".__init__"), path)  # a root file, before its link
    return files


MODULES = package()


def nodes(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def imports(path):
    """The dotted name of everything that the file imports, inside functions too."""
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            yield from (f"{base}.{alias.name}" for alias in node.names)


def our_imports(path):
    names = {name for name in imports(path) if name.split(".")[0] == "fedpob"}
    return {name if name in MODULES else name.rpartition(".")[0] for name in names}


def part(module):
    """`live` for fedpob.live._scoring."""
    return module.removeprefix("fedpob.").split(".")[0]


def test_the_root_holds_five_modules():
    assert sorted(path.name for path in ROOT.glob("*.py")) == PAPERS
    assert not [name for name in PAPERS if (ROOT / name).is_symlink()]


def test_the_package_is_imported_by_its_full_name():
    """A bare `import baselines` would load a second copy, or somebody else's package."""
    ours = {part(module) for module in MODULES} - {"fedpob"}
    for path in MODULES.values():
        assert not {name.split(".")[0] for name in imports(path)} & {"", *ours}, path
    for path in scripts("tests", "examples", "benchmarks", "tools"):
        neighbours = {other.stem for other in path.parent.iterdir()}
        assert not {name.split(".")[0] for name in imports(path)} & ours - neighbours, path


def test_each_package_says_what_to_read_first():
    for path in (ROOT / "src/fedpob").glob("*/**/__init__.py"):
        assert "read" in ast.get_docstring(ast.parse(path.read_text("utf-8"))).lower(), path


@pytest.mark.parametrize(
    ("words", "absent"),
    [
        ("verify", "fedpob.live fedpob.llm fedpob.sheets fedpob.experiments requests openpyxl"),
        ("paper", "fedpob.live fedpob.conformance"),
        ("replay", "fedpob.live fedpob.paper"),
    ],
)
def test_a_command_loads_only_its_own_parts(words, absent):
    """The contracts in pyproject.toml cannot see when an import runs."""
    program = f"import sys, fedpob.cli._main as m; m.parse({[words]}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert f"fedpob.cli._{words}" in loaded
    assert not set(absent.split()) & set(loaded)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def borrowed_names(path):
    """The underscore names that the file imports or reads, and does not define."""
    for name in imports(path):
        if is_private(name.rpartition(".")[2]) and name not in MODULES:
            yield name
    tree = nodes(path)
    own = set(STANDARD)
    for node in tree:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            own.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            own.add(node.attr)
    imported = {node.asname or node.name for node in tree if isinstance(node, ast.alias)}
    for node in tree:
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            theirs = ast.unparse(node.value) in imported and node.attr not in STANDARD
            if theirs or node.attr not in own:
                yield ast.unparse(node)


def test_borrowed_names_are_found(tmp_path):
    program = """
        import fedpob
        from fedpob import _base, _array
        class Mine(fedpob.Agent):
            def _integer(self):
                self._own = fedpob._integer(self._own, self._theirs, self._integer)
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    found = set(borrowed_names(tmp_path / "program.py"))
    assert found == {"fedpob._array", "fedpob._integer", "self._theirs"}


def test_no_module_or_example_uses_anothers_underscore_names():
    paths = [*MODULES.values(), *scripts("examples")]
    paths.remove(MODULES["fedpob._base.checks"])  # it gives fedpob.py's checks their shared names
    assert not [f"{path}: {name}" for path in paths for name in borrowed_names(path)]


def test_examples_use_public_modules_only():
    for path in scripts("examples"):
        assert not [module for module in our_imports(path) if "._" in module], path
