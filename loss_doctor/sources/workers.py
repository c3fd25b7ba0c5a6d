"""Spreads work over all cores."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this, starting more processes costs more than it saves.
WORTH_SHARING = 32
_ITEMS_A_TASK = 8
_KEPT_BYTES = 16 << 20

_inherited: Callable[[int], Any] | None = None  # set only in a worker: does the item at a place


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_freed_memory() -> None:
    """Once it has freed a large block, glibc stops handing memory back after each array, only to fault it in again."""
    bytes(_KEPT_BYTES)


def map_on_all_cores(
    function: Callable[[Item], Result], items: Sequence[Item], threads_help: bool = False
) -> Iterator[Result]:
    """In order. Only results are pickled, and whatever else the function changes may be lost.

    Forks where that is safe. Spawning would run the caller's script again, so elsewhere threads stand in, if they help.
    """
    if len(items) < WORTH_SHARING or cores() < 2 or _inherited:
        yield from map(function, items)
    # polars' thread pool does not survive a fork.
    elif sys.platform == "linux" and "polars" not in sys.modules and threading.active_count() == 1:
        yield from _forked(lambda place: function(items[place]), len(items))
    elif threads_help:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(cores()) as threads:
            yield from threads.map(function, items)
    else:
        yield from map(function, items)


def _forked(work: Callable[[int], Result], count: int) -> Iterator[Result]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    if multiprocessing.current_process().daemon:  # such as a worker of the caller's own pool, which may start no other
        yield from map(work, range(count))
        return
    workers = min(cores(), count // _ITEMS_A_TASK)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _inherit, (work,)) as processes:
        yield from processes.map(_do, range(count), chunksize=_ITEMS_A_TASK)


def _inherit(work: Callable[[int], Any]) -> None:
    global _inherited
    _inherited = work
    gc.freeze()  # searching the parent's objects would copy every page that holds one
    keep_freed_memory()
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # each core has a worker already


def _do(place: int) -> Any:
    assert _inherited is not None
    return _inherited(place)
