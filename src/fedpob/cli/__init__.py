"""The command line: one file for each command. Only this package knows argparse.

Read `_main.py` first. A command's file is imported only when that command runs.
"""

from fedpob.cli._main import main
from fedpob.cli._party import open_party

__all__ = ["main", "open_party"]
