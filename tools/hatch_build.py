"""Put the root modules and the data into the wheel's package.

The links in src/fedpob will not do: a clone without symbolic links has one-line files there.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FROM_THE_ROOT = {
    "fedpob.py": "fedpob/__init__.py",
    "fedone.py": "fedpob/fedone.py",
    "baselines.py": "fedpob/baselines.py",
    "llm.py": "fedpob/llm.py",
    "experiments.py": "fedpob/experiments.py",
    "data": "fedpob/data",
}


class RootModules(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # the checkout itself goes on the path
            return
        for name, target in FROM_THE_ROOT.items():
            build_data["force_include"][str(Path(self.root) / name)] = target
