"""Time, for a follower: how long a silence has lasted, and when to work."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A follower looks several times a second. A longer gap means that it was suspended, or the machine asleep.
_LONGEST_TICK = 1.0
_SECONDS_SAVED_UP = 10.0  # the most unused time whose share a CpuBudget carries over


class WakingClock:
    """A clock in seconds that leaves out the time in which no progress could have been seen."""

    def __init__(self) -> None:
        self._now = 0.0
        self._wall, self._work = time.monotonic(), time.process_time()

    def __call__(self) -> float:
        self._now += self._tick()
        return self._now

    def skip(self) -> None:
        """Leaves out the time since the clock was last read."""
        self._tick()

    def _tick(self) -> float:
        wall, work = time.monotonic(), time.process_time()
        passed = min(wall - self._wall, _LONGEST_TICK + work - self._work)
        self._wall, self._work = wall, work
        return passed


class CpuBudget:
    """Keeps a recurring task to a share of a core. Unused time is saved up, so that one costly turn delays nothing."""

    def __init__(self, share: float, clock: Callable[[], float], least_pause: float = 0.0) -> None:
        self._share, self._now, self._least_pause = share, clock, least_pause
        self._worked_at = -math.inf
        self._paid_at = -math.inf  # when the share will have made up for all work so far

    @property
    def allows_work(self) -> bool:
        return self._now() >= max(self._paid_at, self._worked_at + self._least_pause)

    @contextmanager
    def work(self) -> Iterator[None]:
        """Charges the CPU time of the block. The first is free, since it takes in all that was there before."""
        is_first = self._worked_at == -math.inf
        started = time.process_time()
        yield
        cost = 0.0 if is_first else time.process_time() - started
        self._worked_at = self._now()
        self._paid_at = max(self._paid_at, self._worked_at - _SECONDS_SAVED_UP) + cost / self._share
