"""The released way to add the commands that call an LLM. They live in `fedpob.cli`."""

from fedpob.cli._optimize import add_command as _add_optimize
from fedpob.cli._parser import Command
from fedpob.cli._pool import add_command as _add_pool
from fedpob.cli._record import add_command as _add_record


def add_commands(command: Command) -> None:
    _add_optimize(command)
    _add_pool(command)
    _add_record(command)
