"""Spreads work over all cores."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this, starting more processes costs more than it saves.
WORTH_SHARING = 32
_MOST_IN_A_BATCH = 16
_BATCHES_A_CORE = 4  # at least, so that a few large logs do not leave the other cores idle
_KEPT_BYTES = 16 << 20

_inherited: Callable[[int], Any] | None = None  # set only in a worker: does the batch that starts at a place


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_freed_memory() -> None:
    """Once it has freed a large block, glibc stops handing memory back after each array, only to fault it in again."""
    bytes(_KEPT_BYTES)


def map_on_all_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    return in_batches_on_all_cores(lambda batch: list(map(function, batch)), items)


def in_batches_on_all_cores(
    function: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], threads_help: bool = False
) -> Iterator[Result]:
    """One result for each item, in order. Only they are pickled, and whatever else the function changes may be lost.

    Forks where that is safe. Spawning would run the caller's script again, so elsewhere threads stand in, if they help.
    """
    size = max(1, min(_MOST_IN_A_BATCH, len(items) // (_BATCHES_A_CORE * cores())))
    starts = range(0, len(items), size)

    def work(start: int) -> list[Result]:
        return function(items[start : start + size])

    if len(items) < WORTH_SHARING or cores() < 2 or _inherited:
        batches: Iterator[list[Result]] = map(work, starts)
    # polars' thread pool does not survive a fork.
    elif sys.platform == "linux" and "polars" not in sys.modules and threading.active_count() == 1:
        batches = _forked(work, starts)
    else:
        batches = _threaded(work, starts) if threads_help else map(work, starts)
    return chain.from_iterable(batches)


def _threaded(work: Callable[[int], Result], starts: range) -> Iterator[Result]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(cores()) as threads:
        yield from threads.map(work, starts)


def _forked(work: Callable[[int], Result], starts: range) -> Iterator[Result]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    if multiprocessing.current_process().daemon:  # such as a worker of the caller's own pool, which may start no other
        yield from map(work, starts)
        return
    workers = min(cores(), len(starts))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _inherit, (work,)) as processes:
        yield from processes.map(_do, starts)


def _inherit(work: Callable[[int], Any]) -> None:
    global _inherited
    _inherited = work
    gc.freeze()  # searching the parent's objects would copy every page that holds one
    keep_freed_memory()
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # each core has a worker already


def _do(start: int) -> Any:
    assert _inherited is not None
    return _inherited(start)
