"""Which of the runs at a job's followed paths are its own. A folder may hold other jobs', and a file an old one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from loss_doctor.live.processes import Process
from loss_doctor.model.log import TROUBLE
from loss_doctor.model.run import Run
from loss_doctor.sources.base import Source
from loss_doctor.sources.files import FileSource


def has_new_readings(run: Run, old: Run) -> bool:
    if run.objective is None or old.objective is None:
        return run.objective is not None or run.latest_counts != old.latest_counts
    return not np.array_equal(run.objective.value, old.objective.value, equal_nan=True)


class Ownership:
    def __init__(self, started_at: float) -> None:
        self.family: Callable[[], Sequence[Process]] | None = None  # the job's processes, once it has been started
        self.unproven: set[str] = set()  # runs that are taken for the job's only because it has no other
        self._started_at = started_at
        self._old_runs: dict[str, Run] = {}
        self._old_files: set[Path] = set()
        self._proven: set[str] = set()  # the names of the runs that are known to be the job's

    def of_the_job(self, source: Source, runs: Sequence[Run]) -> list[Run]:
        """Returns the source's runs that the job wrote. Before the job starts, notes all as old and returns them."""
        if self.family is None:
            self._old_runs |= {run.name: run for run in runs}
            self._old_files |= {file for run in runs for file in _files_of(run, source)}
            return list(runs)
        written = [run for run in runs if self._was_written(run)]
        self._proven |= {run.name for run in written if run.name not in self._proven and self._is_own(run, source)}
        own = [run for run in written if run.name in self._proven]
        self.unproven = (self.unproven | {run.name for run in written}) - self._proven
        return own if any(run.objective for run in own) else written

    def _was_written(self, run: Run) -> bool:
        """Whether the run has been written since the job began. Text after old losses counts only if it is trouble."""
        old = self._old_runs.get(run.name)
        if old is None or has_new_readings(run, old):
            return True
        if run.last_words != old.last_words:
            return len(run.events_of(*TROUBLE)) > len(old.events_of(*TROUBLE))
        # A job with a fixed seed writes the same file again.
        with contextlib.suppress(OSError):
            return bool(run.origin.file) and Path(run.origin.file).stat().st_mtime > self._started_at
        return False

    def _is_own(self, run: Run, source: Source) -> bool:
        """Whether a written run is surely the job's. An old run in a followed folder that grows may be another job's.

        Such a run is the job's if it has gained a file, or the job holds one of its files open.
        """
        if run.name not in self._old_runs or not isinstance(source, FileSource) or not source.path.is_dir():
            return True
        files = _files_of(run, source)
        processes = self.family() if self.family else ()
        has_new_file = not self._old_files.issuperset(files)
        return has_new_file or any(process.has_open(file) for process in processes for file in files)


def _files_of(run: Run, source: Source) -> list[Path]:
    files = source.files_of(run) if isinstance(source, FileSource) else ()
    return [Path(file).resolve() for file in files or filter(None, [run.origin.file])]
