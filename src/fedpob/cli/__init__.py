"""The command line: one file for each command. Only this package knows argparse."""

from fedpob.cli._main import main

__all__ = ["main"]
