"""The runs on a tracker's server, fetched a few at a time and only where they have changed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import PurePath
from typing import Any, NamedTuple

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import counted
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.model.log import Log
from loss_doctor.readers.records import distinct_names
from loss_doctor.sources.base import Piece, Source
from loss_doctor.sources.remote.clients import AccessError, PollTimer, error_lines, few_at_a_time

# The progress bar counts bytes, and a run's size is not known before it has come.
_BYTES_A_RUN = 1 << 20


class ListedRun(NamedTuple):
    """A run as its tracker lists it, without its history."""

    id: str
    name: str
    updated_at: float
    version: object  # differs once there is more to fetch; None if there is no telling
    native: Any  # the client's own object


class Tracker(ABC):
    @abstractmethod
    def runs(self, final: bool) -> list[ListedRun]: ...

    @abstractmethod
    def log_of(self, run: ListedRun, final: bool) -> Log:
        """Returns the whole run or raises. It is the same object if nothing is new. Called from several threads."""

    def session(self) -> AbstractContextManager[None]:
        """Returns a context to enter around each round of requests."""
        return nullcontext()


class TrackerSource(Source):
    def __init__(
        self,
        given: str,
        tracker: Tracker,
        on_bytes: Callable[[int], None] | None,
        on_found: Callable[[int], None] | None,
        written_after: float,
    ) -> None:
        super().__init__(given)
        self._tracker, self._written_after = tracker, written_after
        self._on_bytes, self._on_found = on_bytes, on_found
        self._timer = PollTimer()
        self._pieces: dict[str, Piece] = {}
        self._fetched: dict[str, tuple[str, object]] = {}  # the name and version of each run, by its id

    def poll(self, final: bool) -> bool:
        if not (self._timer.is_due() or final):
            return False
        before = self.pieces()
        try:
            with explained(), self._tracker.session():
                self._fetch(self._current(self._tracker.runs(final)), final)
        except LossDoctorError as error:
            if isinstance(error, AccessError) and self._timer.is_first and not final:
                raise
            self.errors = [f"{self.label}: {error}"]
            if final:
                self._pieces = {}
        self._timer.schedule_next(bool(self.errors))
        return self.pieces() != before

    def pieces(self) -> list[Piece]:
        return list(self._pieces.values())

    def why_empty(self) -> str:
        return "it holds no run."

    def _current(self, runs: list[ListedRun]) -> list[ListedRun]:
        """Returns the runs that are not too old to follow, each under a name that no other has."""
        names = distinct_names({run.id: run.name for run in runs})
        current = [
            run for run in runs if len(runs) < 2 or run.id in self._pieces or run.updated_at >= self._written_after
        ]
        old = len(runs) - len(current)
        self.notices = [f"Left out, until they grow: {counted(old, 'run')} over an hour old."] if old else []
        return [run._replace(name=names[run.id]) for run in current]

    def _fetch(self, runs: list[ListedRun], final: bool) -> None:
        changed = [
            run for run in runs if final or run.version is None or self._fetched.get(run.id) != (run.name, run.version)
        ]
        if self._on_found:
            self._on_found(len(changed) * _BYTES_A_RUN)
        failures = []
        for run, log in few_at_a_time(lambda run: self._tracker.log_of(run, final), changed):
            if isinstance(log, LossDoctorError):
                failures.append((run.name, log))
                if final:  # what was read of it before is not the whole
                    self._pieces.pop(run.id, None)
            else:
                self._fetched[run.id] = run.name, run.version
                if run.id not in self._pieces or self._pieces[run.id].log is not log:
                    self._pieces[run.id] = Piece(log, masked(f"{self.label}: {run.name}"), PurePath(run.id))
            if self._on_bytes:
                self._on_bytes(_BYTES_A_RUN)
        self._pieces = {run.id: self._pieces[run.id] for run in runs if run.id in self._pieces}
        self.errors = error_lines(failures, self.label)
