"""Load an object from a user's own file, for flags that take FILE.py:NAME."""

import hashlib
import importlib.machinery
import importlib.util
import site
import sys
import sysconfig
import threading
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TextIO

_PREFIX = "fedpob_plugin_"  # of the module that a user's file becomes
_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


class _PrintsAside:
    """While any thread is inside this context, what is printed goes to standard error.

    `redirect_stdout` would not do: threads that leave it out of order leave it switched on.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._streams: list[TextIO] = []

    def __enter__(self) -> None:
        with self._lock:
            self._streams.append(sys.stdout)
            sys.stdout = sys.stderr

    def __exit__(self, *error: object) -> None:
        with self._lock:
            sys.stdout = self._streams.pop()


prints_aside = _PrintsAside()  # around a user's code, so that it cannot corrupt our results


class Plugin(NamedTuple):
    """A name in a file, with the file's text as it was read."""

    path: Path
    source: bytes
    name: str

    def load(self) -> object:
        module = _run(self.path, self.source)
        if not hasattr(module, self.name):
            defined = [word for word in vars(module) if not word.startswith("_")]
            listed = ", ".join(defined) or "nothing"
            raise ValueError(f"{self.path.name} does not define {self.name}; it has {listed}")
        return getattr(module, self.name)

    def fingerprint(self) -> str:
        """It changes with the file, and with the user's other files that have been imported."""
        digest = hashlib.sha256(self.source)
        for name, module in sorted(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            imported = not name.startswith((_PREFIX, "__"))  # not a script, nor another plugin
            if imported and _is_users(name, file) and Path(file).is_file():
                digest.update(Path(file).read_bytes())
        return digest.hexdigest()


def is_plugin(spec: str) -> bool:
    """Whether a flag's value names a file, as opposed to something built in."""
    return spec.endswith(".py") or ".py:" in spec


def read_plugin(spec: str) -> Plugin:
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name:
        raise ValueError(f"expected FILE.py:NAME, not {spec!r}")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ValueError(f"there is no file {file}")
    return Plugin(path, path.read_bytes(), name)


def load_plugin(spec: str) -> object:
    return read_plugin(spec).load()


def describe(error: BaseException, source: str) -> str:
    """An exception in one line, after the innermost line of the user's code, or else `source`."""
    place = source
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if _is_users(frame.f_globals.get("__name__", ""), file):
            place = f"{Path(file).name}, line {line}"
    message = " ".join(str(error).split())
    return f"{place}: {type(error).__name__}: {message}".removesuffix(": ")


def _is_users(module: str, file: str) -> bool:
    """Whether this code is neither ours nor an installed library's."""
    if module.startswith(_PREFIX):
        return file.endswith(".py")
    ours = module.partition(".")[0] == "fedpob"
    return file.endswith(".py") and not ours and not file.startswith(_LIBRARIES)


@cache
def _run(path: Path, source: bytes) -> ModuleType:
    """Run a file once, as a script would be: it may import the files beside it."""
    name = _PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12]
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = str(path)
    sys.modules[name] = module  # dataclasses and pickle look a class's module up by name
    sys.path.append(str(path.parent))
    try:
        with prints_aside:
            exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise ValueError(describe(error, path.name)) from error
    return module
