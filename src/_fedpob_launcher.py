"""The `fedpob` command. It stands outside the package, whose import takes half a second.

Nothing inside the package could catch a Ctrl-C that comes while NumPy loads.
"""

import os
import signal
import sys


def main() -> int:
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:  # a shell's background job ignores Ctrl-C
        signal.signal(signal.SIGINT, _leave)
    try:
        from fedpob import cli
    except MemoryError:
        print("fedpob: out of memory at start-up", file=sys.stderr)
        return 1
    except ImportError as error:  # also how a library fails that finds no memory to load into
        cause = str(error).strip().rpartition("\n")[2]
        print(f"fedpob: cannot start: {cause}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGINT, handler)
    return cli.main()


def _leave(*_: object) -> None:
    """An exception will not do: a library that is loading may swallow it, or raise another."""
    os.write(2, b"fedpob: interrupted\n")
    os._exit(130)
