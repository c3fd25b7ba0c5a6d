"""What the pipeline asks of a place where runs live. Nothing here needs a disk."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.hyperparameters import Hyperparameters
from loss_doctor.model.log import Log
from loss_doctor.model.run import Run, Sighting


@dataclass(frozen=True, eq=False)
class Piece:
    """One logger's record of a run, or of a part of one."""

    log: Log
    name: str
    place: PurePath  # within its source
    run: Run | LossDoctorError | None = None  # where the source has already had it identified


class Source(ABC):
    def __init__(self, given: str, label: str | None = None) -> None:
        self.given = given  # the PATH as the user wrote it
        self.label = label or given
        self.errors: list[str] = []  # as of the last poll; a half-written file may yet mend
        self.notices: list[str] = []
        self.refusal = ""  # why it cannot be followed, however long one waits
        # A source that reads in other processes may do this there too, which saves its pieces a second trip.
        self.identify: Callable[[Piece], Run | LossDoctorError] | None = None

    @abstractmethod
    def poll(self, final: bool) -> bool:
        """Take in what is new, and say whether there was any. Unless `final`, an unfinished end is held back."""

    @abstractmethod
    def pieces(self) -> list[Piece]:
        """All that has been read. A piece that has not changed is the same object as before."""

    def runs(self, pieces: Sequence[tuple[Piece, Run]]) -> list[Run]:
        """Joins the pieces that are one run."""
        return [run for _, run in pieces]

    def second_look(self, run: Run) -> Sequence[Sighting]:
        """What a plain search of the run's text finds."""
        return ()

    def settings_beside(self, run: Run) -> Hyperparameters:
        """From files that lie with the run. They are looked for only when asked for, as a healthy run needs none."""
        return {}

    def why_empty(self) -> str:
        return "it holds no training log."


class MemorySource(Source):
    """Numbers that the caller already has."""

    def __init__(self, name: str, log: Log) -> None:
        super().__init__(name)
        self._pieces = [Piece(log, name, PurePath(name))]

    def poll(self, final: bool) -> bool:
        return False

    def pieces(self) -> list[Piece]:
        return self._pieces
