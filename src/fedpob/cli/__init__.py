"""The command line: one file for each command. Only this package knows argparse."""

from fedpob.cli._main import main
from fedpob.cli._party import open_party

__all__ = ["main", "open_party"]
