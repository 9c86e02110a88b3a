"""Run jobs on threads that a hanging call cannot keep alive."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import TypeVar

_GRACE = 5  # seconds that Ctrl-C waits for the jobs in flight
_STEP = 0.1  # seconds

Job = TypeVar("Job")


def run_all(
    work: Callable[[Job], None], jobs: Sequence[Job], workers: int, halt: threading.Event
) -> None:
    """Run the jobs. After a failure or `halt`, no new job starts, but those in flight finish.

    The standard executor will not do: at exit it waits for its threads, however long they hang.
    """
    queue: SimpleQueue[Job] = SimpleQueue()
    for job in jobs:
        queue.put(job)
    if workers == 1:
        _drain(queue, work, halt)
        return
    errors: list[BaseException] = []

    def worker(done: threading.Event) -> None:
        try:
            _drain(queue, work, halt)
        except BaseException as error:
            errors.append(error)
            halt.set()
        finally:
            done.set()

    events = []
    try:
        for _ in range(min(workers, len(jobs))):
            events.append(threading.Event())
            threading.Thread(target=worker, args=[events[-1]], daemon=True).start()
        for done in events:
            wait_for(done)
    except KeyboardInterrupt:  # calls in flight are paid for: give them a moment to arrive
        halt.set()
        deadline = time.monotonic() + _GRACE
        for done in events:
            wait_for(done, deadline - time.monotonic())
        raise
    if errors:
        raise errors[0]


def wait_for(event: threading.Event, seconds: float = math.inf) -> bool:
    """`event.wait`, in short steps, because on Windows Ctrl-C does not interrupt one wait."""
    deadline = time.monotonic() + seconds
    while not event.is_set() and (left := deadline - time.monotonic()) > 0:
        event.wait(min(left, _STEP))
    return event.is_set()


def _drain(queue: SimpleQueue[Job], work: Callable[[Job], None], halt: threading.Event) -> None:
    while not halt.is_set():
        try:
            job = queue.get_nowait()
        except Empty:
            return
        work(job)
