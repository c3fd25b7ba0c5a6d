"""Spreads work over all cores."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from loss_doctor.errors import LossDoctorError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this, starting more processes costs more than it saves.
LEAST_ITEMS_FOR_WORKERS = 32
_MOST_IN_A_BATCH = 16  # a worker holds a whole batch in memory, and progress shows only between batches
_BATCHES_A_CORE = 4  # at least, so that a few large logs do not leave the other cores idle
_SCRATCH_PREFIX = "lossdoctor-"

_pool_prefix: str | None = None  # set only in a worker: how the scratch folders of its pool are named


def scratch_prefix() -> str:
    """Returns the prefix for a temporary folder's name. By it, the parent finds the folders of a killed worker."""
    return _pool_prefix or _SCRATCH_PREFIX


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_on_all_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    return in_batches_on_all_cores(lambda batch: list(map(function, batch)), items)


def in_batches_on_all_cores(
    function: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], threads_help: bool = False
) -> Iterator[Result]:
    """Yields one result for each item, in order. Only results are pickled, so the function's side effects may be lost.

    Forks where that is safe. Spawning would run the caller's script again, so elsewhere threads stand in, if they help.
    """
    size = max(1, min(_MOST_IN_A_BATCH, len(items) // (_BATCHES_A_CORE * cores())))
    starts = range(0, len(items), size)

    def work(start: int) -> list[Result]:
        return function(items[start : start + size])

    if len(items) < LEAST_ITEMS_FOR_WORKERS or cores() < 2 or _pool_prefix:
        batches: Iterator[list[Result]] = map(work, starts)
    # polars' thread pool does not survive a fork.
    elif sys.platform == "linux" and "polars" not in sys.modules and threading.active_count() == 1:
        batches = _forked(work, starts)
    elif threads_help:
        batches = _threaded(work, starts)
    else:
        batches = map(work, starts)
    return chain.from_iterable(batches)


def _threaded(work: Callable[[int], Result], starts: range) -> Iterator[Result]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(cores()) as threads:
        yield from threads.map(work, starts)


def _forked(work: Callable[[int], Result], starts: range) -> Iterator[Result]:
    import multiprocessing.util  # before our own hook: at exit it waits for workers, and the last hook runs first

    if multiprocessing.current_process().daemon:  # such as a worker of the caller's own pool, which may start no other
        yield from map(work, starts)
        return
    pool = _WorkerPool()
    atexit.register(pool.stop)  # an exception in the caller leaves this generator suspended
    try:
        pool.start(work, min(cores(), len(starts)))
        yield from pool.results(starts)
    finally:
        pool.stop()
        atexit.unregister(pool.stop)


class _WorkerPool:
    """Forked workers, each on a pipe of its own.

    Python's pools share one pipe, on which they wait for ever if a worker is killed in the middle of its answer.
    """

    def __init__(self) -> None:
        self._prefix = f"{_SCRATCH_PREFIX}{os.urandom(8).hex()}-"
        self._workers: dict[Connection, BaseProcess] = {}
        self._busy: dict[Any, int] = {}  # by pipe, the start of the batch that its worker is on
        self._may_have_scratch = False  # workers that are stopped halfway leave their scratch folders

    def start(self, work: Callable[[int], Any], count: int) -> None:
        import multiprocessing

        context = multiprocessing.get_context("fork")
        # What a handler raises during a fork is lost, and a new worker must not run the parent's handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ending_signals())
        try:
            for _ in range(count):
                ours, theirs = context.Pipe()
                with theirs:
                    worker = context.Process(target=_serve, args=(work, theirs, [ours, *self._workers], self._prefix))
                    worker.start()
                self._workers[ours] = worker
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def results(self, starts: range) -> Iterator[Any]:
        from multiprocessing.connection import wait

        waiting = iter(starts)
        done = {}
        self._may_have_scratch = True
        for pipe in self._workers:
            self._hand_out(pipe, waiting)
        for start in starts:
            while start not in done:
                for ready in wait(self._busy):
                    answered = self._busy.pop(ready)
                    self._hand_out(ready, waiting)  # first, so that it need not wait while its answer is unpickled
                    done[answered] = self._answer_on(ready)
            yield done.pop(start)
        self._may_have_scratch = False

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.kill()
        for pipe, worker in self._workers.items():
            worker.join()
            pipe.close()
        if self._may_have_scratch:
            import shutil
            import tempfile

            with suppress(OSError):  # there may be no place for temporary files at all
                for folder in Path(tempfile.gettempdir()).glob(f"{self._prefix}*"):
                    shutil.rmtree(folder, ignore_errors=True)

    def _hand_out(self, pipe: Any, waiting: Iterator[int]) -> None:
        if (start := next(waiting, None)) is not None:
            self._busy[pipe] = start
            with suppress(OSError):  # a dead worker shows when its answer is read
                pipe.send(start)

    def _answer_on(self, pipe: Any) -> Any:
        try:
            answer = pipe.recv()
        except (EOFError, OSError):
            self._workers[pipe].join()
            raise LossDoctorError(_death_message(self._workers[pipe].exitcode or 0)) from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _ending_signals() -> set[signal.Signals]:
    return {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def _death_message(status: int) -> str:
    if status == -signal.SIGKILL:
        return "a worker process was killed, perhaps for lack of memory. Give it more, or name fewer logs at a time."
    return f"a worker process died ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})."


def _serve(work: Callable[[int], Any], pipe: Connection, parents_pipes: list[Connection], prefix: str) -> None:
    """A worker's main loop: answers each start of a batch with its results, or with the exception raised."""
    global _pool_prefix
    _pool_prefix = prefix
    for number in _ending_signals():  # these may go to the whole group, and what follows is for the parent to decide
        signal.signal(number, signal.SIG_IGN)
    for other in parents_pipes:  # so that the pipe closes when the parent dies, however it does
        other.close()
    gc.freeze()  # searching the parent's objects would copy every page that holds one
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # each core has a worker already
    with suppress(EOFError, OSError):
        while True:
            start = pipe.recv()
            try:
                pipe.send(work(start))
            except Exception as error:
                import traceback

                error.add_note(f"In a worker:\n{traceback.format_exc()}")
                pipe.send(error)
