"""Run jobs on several processes, none of which outlives this one."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from typing import Any, TypeVar

from fedpob._base.blas import one_thread
from fedpob._base.checks import check_integer

Result = TypeVar("Result")


def run_jobs(
    function: Callable[..., Result], jobs: Sequence[Mapping[str, Any]], processes: int
) -> Iterator[Result]:
    """`function(**job)` for each job, in order. A job may hold lambdas and closures."""
    processes = min(check_integer("the number of processes", processes, 1), len(jobs))
    if processes > 1:
        yield from _in_workers(function, jobs, processes)
        return
    for job in jobs:
        yield _run(function, job)


def _run(function: Callable[..., Result], job: Mapping[str, Any]) -> Result:
    with one_thread():
        return function(**job)


def _in_workers(
    function: Callable[..., Result], jobs: Sequence[Mapping[str, Any]], processes: int
) -> Iterator[Result]:
    from loky import BrokenProcessPool, ProcessPoolExecutor

    # The system closes our end of this pipe however we die, and the workers watch theirs.
    theirs, ours = Pipe(duplex=False)
    pool = ProcessPoolExecutor(processes, initializer=_start_worker, initargs=(theirs,))
    try:
        with _deaf_to_interrupts():  # the first job starts the workers, which stay deaf
            futures = [pool.submit(_run, function, jobs[0])]
        futures += [pool.submit(_run, function, job) for job in jobs[1:]]
        futures.reverse()
        while futures:  # a result that has been handed over is not kept
            yield futures.pop().result()
    except BrokenProcessPool as error:
        raise RuntimeError("a worker process died, perhaps for lack of memory") from error
    except pickle.PicklingError as error:
        raise ValueError("the method cannot be sent to other processes: use one") from error
    finally:
        pool.shutdown(kill_workers=True)
        ours.close()
        theirs.close()


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _start_worker(lifeline: Any) -> None:
    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for all
    threading.Thread(target=exit_with_parent, daemon=True).start()
