"""The checker's end of the wire: a candidate that is a program."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import threading
from collections.abc import Sequence
from typing import IO, cast

from fedpob.adapter._protocol import Fault, Json

TIMEOUT = 30  # seconds for each reply, by default
_LONGEST_REPLY = 1_000_000  # bytes
_STDERR_KEPT = 4000  # bytes


class Child:
    """A candidate in its own process group. Threads hold the pipes, so that no call can block.

    After a fault it is of no more use, since a late reply would be taken for the next one.
    """

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        pipe = subprocess.PIPE
        env = os.environ | {"FEDPOB_VERIFY": "1"}  # so that a script knows who runs it
        try:
            self.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            )
        except OSError as error:
            raise ValueError(f"cannot start {command[0]}: {error.strerror}") from None
        self.timeout = timeout
        self.stderr = b""
        self.requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # b"" ends each queue
        self.replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.threads = [threading.Thread(target=f, daemon=True) for f in (self.talk, self.listen)]
        for thread in self.threads:
            thread.start()

    def talk(self) -> None:
        stdin = cast(IO[bytes], self.process.stdin)
        stdout = cast(IO[bytes], self.process.stdout)
        with contextlib.suppress(OSError), stdout, stdin:
            while request := self.requests.get():
                stdin.write(request)
                stdin.flush()
                self.replies.put(stdout.readline(_LONGEST_REPLY + 1))
        self.replies.put(b"")

    def listen(self) -> None:
        with cast(IO[bytes], self.process.stderr) as stderr:
            while chunk := os.read(stderr.fileno(), 65536):
                self.stderr = (self.stderr + chunk)[-_STDERR_KEPT:]

    def ask(self, request: Json) -> Json:
        self.requests.put(json.dumps(request).encode() + b"\n")
        line = self.next_line()
        if not line:
            raise Fault(f"the candidate {self.ending()} before it replied")
        if len(line) > _LONGEST_REPLY:
            raise Fault(f"the reply is longer than {_LONGEST_REPLY:,} bytes")
        with contextlib.suppress(ValueError, RecursionError):
            reply = json.loads(line)
            if isinstance(reply, dict):
                return reply
        text = line.decode(errors="replace").strip()
        raise Fault(f"the reply is not a JSON object (log to standard error): {text!r:.200}")

    def next_line(self) -> bytes:
        try:
            return self.replies.get(timeout=self.timeout)
        except queue.Empty:
            if self.process.poll() is not None:  # it has ended, but its own child holds the pipe
                return b""
            hint = "flush each line, or raise --timeout"
            raise Fault(f"no reply within {self.timeout:g} s ({hint})") from None

    def ending(self) -> str:
        try:
            code = self.process.wait(2)
        except subprocess.TimeoutExpired:
            return "closed its standard input or output"
        if code < 0:
            return f"was killed by signal {-code}"
        return f"exited with code {code}"

    def close(self) -> str:
        """End the candidate and whatever it started. Returns the end of its standard error."""
        self.requests.put(b"")
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)  # time to see the end of its input and leave by itself
        finally:
            if hasattr(os, "killpg"):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.wait()
        for thread in self.threads:
            thread.join(1)
        return self.stderr.decode(errors="replace")
