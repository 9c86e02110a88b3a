"""Load an object from a user's own file, for flags that take FILE.py:NAME."""

import hashlib
import importlib.machinery
import importlib.util
import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType


def is_plugin(spec: str) -> bool:
    """Whether a flag's value names a file, as opposed to something built in."""
    return spec.endswith(".py") or ".py:" in spec


def load_plugin(spec: str) -> object:
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name:
        raise ValueError(f"expected FILE.py:NAME, not {spec!r}")
    if not Path(file).is_file():
        raise ValueError(f"there is no file {file}")
    path = Path(file).resolve()
    module = _run(path, path.read_bytes())
    if not hasattr(module, name):
        defined = [word for word in vars(module) if not word.startswith("_")]
        raise ValueError(f"{file} does not define {name}; it has {', '.join(defined) or 'nothing'}")
    return getattr(module, name)


@cache
def _run(path: Path, source: bytes) -> ModuleType:
    """Run a file once, as a script would be: it may import the files beside it."""
    name = "fedpob_plugin_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = str(path)
    sys.modules[name] = module  # dataclasses and pickle look a class's module up by name
    sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"{path.name}, line {lines[-1]}" if lines else path.name
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    return module
