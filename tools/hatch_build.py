"""Ship the flat root modules as one package, so that a wheel installs no name but `fedpob`."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class FlatPackage(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # the checkout itself goes on the path
            return
        root = Path(self.root)
        for path in [*root.glob("*.py"), root / "data"]:
            name = "__init__.py" if path.name == "fedpob.py" else path.name
            build_data["force_include"][str(path)] = f"fedpob/{name}"
        build_data["force_include"][str(root / "tools" / "py.typed")] = "fedpob/py.typed"
