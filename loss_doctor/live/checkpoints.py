"""Finds the checkpoints that a job writes without a word in its log."""

from __future__ import annotations

import contextlib
import os
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from loss_doctor.model.checkpoints import are_steps, may_hold_weights, path_in, series_of
from loss_doctor.model.log import AFTER_EVERY_ROW, Event, EventKind
from loss_doctor.model.run import Run
from loss_doctor.sources.layout import is_named, pattern_for

_MOST_LEVELS_DOWN = 5  # enough for `out/lightning_logs/version_0/checkpoints/` under the current folder
_MOST_ENTRIES = 50_000  # a folder on the command line may be a data set
_WHOLE_SHARE = 0.9  # of the size of the checkpoint before; compression varies by less
_CLOCK_SLACK = 0.05  # seconds; files are stamped by a coarser clock


class SavedCheckpoint(NamedTuple):
    written_at: float
    path: Path
    step: float | None  # the number in its name


class CheckpointSearch:
    def __init__(self, named: str | None, command: Sequence[str], logs: Sequence[str]) -> None:
        """Checkpoints are sought in the `named` folder, else the command's output folder, else in likely ones."""
        values = (argument.rpartition("=")[2] for argument in command[1:])
        arguments = [Path(value) for value in values if value]
        self._guesses = list(dict.fromkeys([*arguments, *(Path(log).parent for log in logs), Path()]))
        self._named = Path(named) if named else None
        self._outputs = _output_folders(command)
        self._earlier: list[SavedCheckpoint] = []  # of earlier attempts
        self._latest: list[SavedCheckpoint] = []  # of this attempt, with those that have since been deleted
        self._since = 0.0  # when this attempt began
        self._progress: list[tuple[float, int]] = []  # each number of readings, after the time when it was first seen
        self.kept: Callable[[], Sequence[SavedCheckpoint]] = tuple  # the copies that stand in for deleted ones

    def begin_attempt(self) -> None:
        self._earlier += self._latest
        self._latest = []
        self._since = time.time() - _CLOCK_SLACK

    def note_progress(self, readings: int) -> None:
        if not self._progress or self._progress[-1][1] != readings:
            self._progress.append((time.time(), readings))

    def readings_by(self, saved: SavedCheckpoint) -> int | None:
        """Returns the most readings that can have preceded the checkpoint, or None if none has been seen since."""
        index = bisect_right(self._progress, saved.written_at, key=lambda progress: progress[0])
        return self._progress[index][1] if index < len(self._progress) else None

    def has_trained_since(self, saved: SavedCheckpoint) -> bool:
        """Whether the log has grown twice since the checkpoint. The first growth may have come just before it."""
        return sum(seen_at > saved.written_at for seen_at, _ in self._progress[-2:]) == 2

    def is_in_own_folder(self, saved: SavedCheckpoint) -> bool:
        """Whether the checkpoint's folder is still taken for the job's. A rival folder may have turned up since."""
        return any(other.path.parent == saved.path.parent for other in self._seen())

    def search(self) -> None:
        """Looks for this attempt's checkpoints.

        Where two folders have gained some, one may be another job's, and neither is taken.
        """
        # An output option may also name a file, a prefix or a folder on another machine.
        own = [self._named] if self._named else [folder for folder in self._outputs if folder.is_dir()]
        for root in own or self._guesses:
            found = {saved.path: saved for saved in _checkpoints_under(root) if saved.written_at >= self._since}
            folders = {path.parent for path in found}
            if found and (self._named or len(folders) == 1):
                seen = {saved.path: saved for saved in self._latest if saved.path.parent in folders}
                unfinished = _unfinished(list(found.values()))
                self._latest = [saved for saved in (seen | found).values() if saved.path != unfinished]
                return
            self._latest = [saved for saved in self._latest if saved.path.parent not in folders]

    @property
    def has_gained(self) -> bool:
        """Whether the latest attempt has saved a checkpoint."""
        return bool(self._latest)

    def _seen(self) -> list[SavedCheckpoint]:
        by_path = {saved.path: saved for saved in (*self._earlier, *self._latest)}
        return _oldest_first(by_path.values())

    def originals(self) -> list[SavedCheckpoint]:
        """Returns the job's own checkpoints, of all attempts, that still exist. Oldest first."""
        return [saved for saved in self._seen() if saved.path.exists()]

    def known(self) -> list[SavedCheckpoint]:
        """Returns the originals and the kept copies of deleted ones, oldest first."""
        return _oldest_first((*self.kept(), *self.originals()))

    def added_to(self, run: Run) -> Run:
        """Adds the checkpoints to the run as events: by their number if that is a step, else by their time."""
        if self._named:
            run = replace(run, events=tuple(event for event in run.events if not _lies_outside(event, self._named)))
        seen = _oldest_first((*self.kept(), *self._seen()))
        loss = run.loss
        if not seen or loss is None:
            return replace(run, has_stepped=run.has_stepped or bool(seen))
        numbers = {saved.step for saved in seen if saved.step is not None}
        by_number = loss.unit == "step" and loss.step is not None and are_steps(numbers, float(loss.axis[-1]))

        def step_of(saved: SavedCheckpoint) -> float:
            readings = min(self.readings_by(saved) or len(loss), len(loss))
            return saved.step if by_number and saved.step else float(loss.axis[readings - 1])

        # Newest first, since of several checkpoints at one step, the first is offered.
        saves = (Event(EventKind.CHECKPOINT, str(saved.path), -1, step=step_of(saved)) for saved in reversed(seen))
        others = (event for event in run.events if event.kind is not EventKind.CHECKPOINT or event.row >= 0)
        deleted = (str(saved.path) for saved in seen if not saved.path.exists())
        removals = (Event(EventKind.CHECKPOINT_REMOVED, path, AFTER_EVERY_ROW, path=path) for path in deleted)
        return replace(run, events=(*saves, *others, *removals))


def _oldest_first(saves: Iterable[SavedCheckpoint]) -> list[SavedCheckpoint]:
    return sorted(saves, key=lambda saved: (saved.written_at, saved.step or 0))


def _unfinished(saves: Sequence[SavedCheckpoint]) -> Path | None:
    """Returns the newest checkpoint's path if it is much smaller than the one before it, and else None.

    Such a checkpoint is still being written, or the job died writing it.
    """
    *earlier, newest = _oldest_first(saves)
    before = next((saved for saved in reversed(earlier) if series_of(saved.path) == series_of(newest.path)), None)
    with contextlib.suppress(OSError):
        if before and _size_of(newest.path) < _WHOLE_SHARE * _size_of(before.path):
            return newest.path
    return None


def _size_of(path: Path) -> int:
    return sum(part.stat().st_size for part in (path, *path.rglob("*")) if part.is_file())


def _output_folders(command: Sequence[str]) -> list[Path]:
    """Returns the folders that a command gives as `--output_dir X`, `output_dir=X` or the like."""
    folders = []
    for word, following in pairwise([*command, ""]):
        name, value = word.split("=", 1) if "=" in word else (word, following)
        if value and not value.startswith("-") and is_named(name, "output-option"):
            folders.append(Path(value))
    return folders


def _lies_outside(event: Event, folder: Path) -> bool:
    """Whether the event is the saving of a checkpoint outside this folder."""
    path = path_in(event) if event.kind is EventKind.CHECKPOINT else ""
    if not path:
        return False
    return not Path(os.path.realpath(path.replace("\0", ""))).is_relative_to(folder.resolve())


def _holds_weights(entry: os.DirEntry[str]) -> bool:
    if not may_hold_weights(entry.name):
        return False
    return not entry.is_dir() or not all(is_named(part.name, "not-weights") for part in Path(entry).iterdir())


def _written_at(entry: os.DirEntry[str]) -> float:
    """Returns when a checkpoint was last written. A folder's own time stays the same when its files are overwritten."""
    parts = Path(entry).iterdir() if entry.is_dir() else ()
    return max(part.stat().st_mtime for part in (Path(entry), *parts))


def _checkpoints_under(root: Path) -> Iterator[SavedCheckpoint]:
    """Searches a folder breadth first, within the limits on depth and entries."""
    folders = deque([(root, 1)])
    seen = 0
    while folders and seen < _MOST_ENTRIES:
        folder, level = folders.popleft()
        with contextlib.suppress(OSError, ValueError), os.scandir(folder) as entries:
            for entry in islice(entries, _MOST_ENTRIES - seen):
                seen += 1
                if is_named(entry.name, "no-logs-inside") or is_named(entry.name, "draft"):
                    continue
                numbered = pattern_for("checkpoint").search(entry.name)
                if numbered or (entry.is_file() and is_named(entry.name, "checkpoint-without-step")):
                    step = float(numbered[1]) if numbered else None
                    with contextlib.suppress(OSError):  # the trainer is deleting it
                        if _holds_weights(entry):
                            yield SavedCheckpoint(_written_at(entry), folder / entry.name, step)
                elif entry.is_dir() and level < _MOST_LEVELS_DOWN:
                    folders.append((folder / entry.name, level + 1))
