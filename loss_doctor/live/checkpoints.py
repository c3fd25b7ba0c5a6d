"""Finds the checkpoints that a job writes without a word in its log."""

from __future__ import annotations

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from loss_doctor.model.checkpoints import are_steps
from loss_doctor.model.log import Event, EventKind
from loss_doctor.model.run import Run
from loss_doctor.sources.layout import is_named, pattern_for

_MOST_LEVELS_DOWN = 5
_MOST_ENTRIES = 50_000  # a folder on the command line may be a data set
_CLOCK_SLACK = 0.05  # files are stamped by a coarser clock


class Saved(NamedTuple):
    written_at: float
    path: Path
    step: float | None


class CheckpointSearch:
    def __init__(self, named: str | None, command: Sequence[str], logs: Sequence[str]) -> None:
        """Unless their folder is `named`, it is sought on the command line, beside the logs, and then from here."""
        arguments = [Path(argument.rpartition("=")[2]) for argument in command[1:] if argument.rpartition("=")[2]]
        guesses = [*arguments, *(Path(log).parent for log in logs), Path()]
        self._places, self._is_named = [Path(named)] if named else list(dict.fromkeys(guesses)), bool(named)
        self._earlier: list[Saved] = []
        self._latest: list[Saved] = []
        self._since = 0.0
        self._progress: list[tuple[float, int]] = []

    def begin_attempt(self) -> None:
        self._earlier, self._latest = self.known(), []
        self._since = time.time() - _CLOCK_SLACK

    def note_progress(self, readings: int) -> None:
        if not self._progress or self._progress[-1][1] != readings:
            self._progress.append((time.time(), readings))

    def _readings_by(self, saved: Saved) -> int | None:
        """The most that had been logged when it was written, or None if it came after all that were seen."""
        return next((readings for seen_at, readings in self._progress if seen_at > saved.written_at), None)

    def search(self) -> None:
        """Where two folders have gained checkpoints, one may be another job's, and neither is taken."""
        for place in self._places:
            found = [saved for saved in _under(place) if saved.written_at >= self._since]
            if found and (self._is_named or len({saved.path.parent for saved in found}) == 1):
                self._latest = found
                return

    @property
    def has_gained(self) -> bool:
        """In the latest attempt."""
        return bool(self._latest)

    def known(self) -> list[Saved]:
        """Those of all attempts that are still there, oldest first."""
        by_path = {saved.path: saved for saved in (*self._earlier, *self._latest) if saved.path.exists()}
        return sorted(by_path.values(), key=lambda saved: (saved.written_at, saved.step or 0))

    def placed_in(self, run: Run) -> Run:
        """Each is placed by its number if that is a step, and else by when it was written."""
        known, loss = self.known(), run.loss
        if not known or loss is None:
            return replace(run, has_stepped=run.has_stepped or bool(known))
        numbers = [one.step for one in known if one.step is not None]
        by_number = loss.unit == "step" and loss.step is not None and are_steps(numbers, float(loss.axis[-1]))

        def step_of(saved: Saved) -> float:
            readings = min(self._readings_by(saved) or len(loss), len(loss))
            return saved.step if by_number and saved.step else float(loss.axis[readings - 1])

        # Of those with one step, the first here is taken.
        saves = (Event(EventKind.CHECKPOINT, str(one.path), -1, step=step_of(one)) for one in reversed(known))
        others = (one for one in run.events if one.kind is not EventKind.CHECKPOINT or one.row >= 0)
        return replace(run, events=(*saves, *others))


def _written_at(entry: os.DirEntry[str]) -> float:
    """A folder's own time stays the same when its files are overwritten."""
    parts = Path(entry).iterdir() if entry.is_dir() else ()
    return max(part.stat().st_mtime for part in (Path(entry), *parts))


def _under(place: Path) -> Iterator[Saved]:
    folders, seen = deque([(place, 1)]), 0
    while folders and seen < _MOST_ENTRIES:
        folder, level = folders.popleft()
        with contextlib.suppress(OSError, ValueError), os.scandir(folder) as entries:
            for _, entry in zip(range(_MOST_ENTRIES - seen), entries, strict=False):
                seen += 1
                numbered = pattern_for("checkpoint").search(entry.name)
                if is_named(entry.name, "no-logs-inside") or is_named(entry.name, "draft"):
                    continue
                if numbered or (entry.is_file() and is_named(entry.name, "checkpoint-without-step")):
                    yield Saved(_written_at(entry), folder / entry.name, float(numbered[1]) if numbered else None)
                elif entry.is_dir() and level < _MOST_LEVELS_DOWN:
                    folders.append((folder / entry.name, level + 1))
