"""Spreads work over all cores."""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_A_TASK = 8


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_on_all_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """In order. Forks where that is safe; spawning would run the caller's script again, so threads stand in."""
    # polars' thread pool does not survive a fork.
    if sys.platform == "linux" and "polars" not in sys.modules and threading.active_count() == 1:
        with ProcessPoolExecutor(cores(), multiprocessing.get_context("fork")) as processes:
            yield from processes.map(function, items, chunksize=_ITEMS_A_TASK)
    else:
        with ThreadPoolExecutor(cores()) as threads:
            yield from threads.map(function, items)
