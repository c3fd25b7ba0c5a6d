"""Finds the checkpoints that a job writes without a word in its log."""

from __future__ import annotations

import contextlib
import os
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from loss_doctor.model.checkpoints import are_steps, may_hold_weights, path_in, series_of
from loss_doctor.model.log import AFTER_EVERY_ROW, Event, EventKind
from loss_doctor.model.run import Run
from loss_doctor.sources.layout import is_named, pattern_for

_MOST_LEVELS_DOWN = 5
_MOST_ENTRIES = 50_000  # a folder on the command line may be a data set
_WHOLE_SHARE = 0.9  # of the size of the checkpoint before; compression varies by less
_CLOCK_SLACK = 0.05  # files are stamped by a coarser clock


class Saved(NamedTuple):
    written_at: float
    path: Path
    step: float | None


class CheckpointSearch:
    def __init__(self, named: str | None, command: Sequence[str], logs: Sequence[str]) -> None:
        """Unless their folder is `named`, or the command has an output folder, they are sought in likely places."""
        arguments = [Path(argument.rpartition("=")[2]) for argument in command[1:] if argument.rpartition("=")[2]]
        self._guesses = list(dict.fromkeys([*arguments, *(Path(log).parent for log in logs), Path()]))
        self._named, self._outputs = Path(named) if named else None, _output_folders(command)
        self._earlier: list[Saved] = []
        self._latest: list[Saved] = []  # of this attempt, with those that have since been deleted
        self._since = 0.0
        self._progress: list[tuple[float, int]] = []
        self.kept: Callable[[], Sequence[Saved]] = tuple  # the copies that stand in for deleted ones

    def begin_attempt(self) -> None:
        self._earlier, self._latest = [*self._earlier, *self._latest], []
        self._since = time.time() - _CLOCK_SLACK

    def note_progress(self, readings: int) -> None:
        if not self._progress or self._progress[-1][1] != readings:
            self._progress.append((time.time(), readings))

    def readings_by(self, saved: Saved) -> int | None:
        """The most that had been logged when it was written, or None if it came after all that were seen."""
        place = bisect_right(self._progress, saved.written_at, key=lambda progress: progress[0])
        return self._progress[place][1] if place < len(self._progress) else None

    def has_trained_since(self, saved: Saved) -> bool:
        """The first readings that were seen after it may have been logged just before it."""
        return sum(seen_at > saved.written_at for seen_at, _ in self._progress[-2:]) == 2

    def is_in_own_folder(self, saved: Saved) -> bool:
        """One that was taken for the job's may turn out to have a rival."""
        return any(one.path.parent == saved.path.parent for one in self._seen())

    def search(self) -> None:
        """Where two folders have gained checkpoints, one may be another job's, and neither is taken."""
        # An output option may also name a file, a prefix or a folder on another machine.
        own = [self._named] if self._named else [folder for folder in self._outputs if folder.is_dir()]
        for place in own or self._guesses:
            found = {saved.path: saved for saved in _under(place) if saved.written_at >= self._since}
            folders = {path.parent for path in found}
            if found and (self._named or len(folders) == 1):
                seen = {saved.path: saved for saved in self._latest if saved.path.parent in folders}
                unfinished = _unfinished(list(found.values()))
                self._latest = [saved for saved in (seen | found).values() if saved.path != unfinished]
                return
            self._latest = [saved for saved in self._latest if saved.path.parent not in folders]

    @property
    def has_gained(self) -> bool:
        """In the latest attempt."""
        return bool(self._latest)

    def _seen(self) -> list[Saved]:
        by_path = {saved.path: saved for saved in (*self._earlier, *self._latest)}
        return _oldest_first(by_path.values())

    def originals(self) -> list[Saved]:
        """The job's own, of all attempts, that are still there. Oldest first."""
        return [saved for saved in self._seen() if saved.path.exists()]

    def known(self) -> list[Saved]:
        return _oldest_first((*self.kept(), *self.originals()))

    def placed_in(self, run: Run) -> Run:
        """Each is placed by its number if that is a step, and else by when it was written."""
        if self._named:
            run = replace(run, events=tuple(event for event in run.events if not _lies_outside(event, self._named)))
        seen, loss = _oldest_first((*self.kept(), *self._seen())), run.loss
        if not seen or loss is None:
            return replace(run, has_stepped=run.has_stepped or bool(seen))
        numbers = {one.step for one in seen if one.step is not None}
        by_number = loss.unit == "step" and loss.step is not None and are_steps(numbers, float(loss.axis[-1]))

        def step_of(saved: Saved) -> float:
            readings = min(self.readings_by(saved) or len(loss), len(loss))
            return saved.step if by_number and saved.step else float(loss.axis[readings - 1])

        # Of those with one step, the first here is taken.
        saves = (Event(EventKind.CHECKPOINT, str(one.path), -1, step=step_of(one)) for one in reversed(seen))
        others = (one for one in run.events if one.kind is not EventKind.CHECKPOINT or one.row >= 0)
        deleted = (str(one.path) for one in seen if not one.path.exists())
        removals = (Event(EventKind.CHECKPOINT_REMOVED, path, AFTER_EVERY_ROW, path=path) for path in deleted)
        return replace(run, events=(*saves, *others, *removals))


def _oldest_first(saves: Iterable[Saved]) -> list[Saved]:
    return sorted(saves, key=lambda saved: (saved.written_at, saved.step or 0))


def _unfinished(saves: Sequence[Saved]) -> Path | None:
    """The newest, if it is much smaller than the one before it. It is being written, or the job died writing it."""
    *earlier, newest = _oldest_first(saves)
    before = next((one for one in reversed(earlier) if series_of(one.path) == series_of(newest.path)), None)
    with contextlib.suppress(OSError):
        if before and _size_of(newest.path) < _WHOLE_SHARE * _size_of(before.path):
            return newest.path
    return None


def _size_of(path: Path) -> int:
    return sum(part.stat().st_size for part in (path, *path.rglob("*")) if part.is_file())


def _output_folders(command: Sequence[str]) -> list[Path]:
    """Given as `--output_dir X` or `output_dir=X`."""
    options = (word.split("=", 1) if "=" in word else (word, following) for word, following in pairwise([*command, ""]))
    return [Path(value) for name, value in options if value[:1] not in "-" and is_named(name, "output-option")]


def _lies_outside(event: Event, folder: Path) -> bool:
    if event.kind is not EventKind.CHECKPOINT or not (path := path_in(event)):
        return False
    return not Path(os.path.realpath(path.replace("\0", ""))).is_relative_to(folder.resolve())


def _holds_weights(entry: os.DirEntry[str]) -> bool:
    if not may_hold_weights(entry.name):
        return False
    return not entry.is_dir() or not all(is_named(part.name, "not-weights") for part in Path(entry).iterdir())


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
                    with contextlib.suppress(OSError):  # the trainer is deleting it
                        if _holds_weights(entry):
                            yield Saved(
                                _written_at(entry), folder / entry.name, float(numbered[1]) if numbered else None
                            )
                elif entry.is_dir() and level < _MOST_LEVELS_DOWN:
                    folders.append((folder / entry.name, level + 1))
