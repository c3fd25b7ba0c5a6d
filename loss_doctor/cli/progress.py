"""The progress bar that is shown while logs are read."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BEFORE_SHOWING = 0.7  # with start-up, about a second
_SECONDS_BETWEEN_REDRAWS = 0.1

OnProgress = Callable[[int, int], None] | None


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    """Yields a callback for bytes read and bytes found, or None if standard error is no terminal."""
    with ExitStack() as stack:
        yield _DelayedBar(stack).advance if sys.stderr.isatty() else None


class _DelayedBar:
    """A bar that appears only if the work takes a while. It is removed when `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._started_at = time.monotonic()
        self._drawn_at = 0.0
        self._read = self._found = 0
        self._bar: Progress | None = None

    def advance(self, read: int, found: int) -> None:
        self._read += read
        self._found += found
        if self._bar is None and time.monotonic() - self._started_at > _SECONDS_BEFORE_SHOWING:
            from rich.console import Console
            from rich.progress import Progress

            # A thread to redraw it would forbid the forks that share out the work.
            bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
            self._stack.enter_context(bar)
            self._task = bar.add_task("Reading")
            self._bar = bar
        if self._bar is not None and time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_REDRAWS:
            self._drawn_at = time.monotonic()
            self._bar.update(self._task, completed=self._read, total=self._found, refresh=True)
