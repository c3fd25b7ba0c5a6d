"""What the pipeline asks of a place where runs live. Nothing here needs a disk."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.hyperparameters import Hyperparameters
from loss_doctor.model.log import Log
from loss_doctor.model.run import Run, TroubleSign


@dataclass(frozen=True, eq=False)
class Piece:
    """One logger's record of a run, or of a part of one."""

    log: Log
    name: str
    path: PurePath  # of the log, within its source
    run: Run | LossDoctorError | None = None  # set if the source has already had the log identified


class Source(ABC):
    def __init__(self, given: str, label: str | None = None) -> None:
        self.given = given  # the PATH as the user wrote it
        self.label = label or given
        self.errors: list[str] = []  # as of the last poll; that of a half-written file may go away
        self.notices: list[str] = []
        self.refusal = ""  # why it cannot be followed, however long one waits
        # Set by the pipeline. A source that reads in workers identifies there too, so no log is sent to one again.
        self.identify: Callable[[Piece], Run | LossDoctorError] | None = None

    @abstractmethod
    def poll(self, final: bool) -> bool:
        """Reads what is new, and returns whether there was any. Unless `final`, an unfinished end is held back."""

    @abstractmethod
    def pieces(self) -> list[Piece]:
        """Returns all that has been read. A piece that has not changed is the same object as before."""

    def runs(self, pieces: Sequence[tuple[Piece, Run]]) -> list[Run]:
        """Joins the pieces that are one run."""
        return [run for _, run in pieces]

    def second_look(self, run: Run) -> Sequence[TroubleSign]:
        """Returns the signs of trouble that a plain search of the run's text finds."""
        return ()

    def settings_beside(self, run: Run) -> Hyperparameters:
        """Returns the settings in files beside the run. They are sought only on demand: a healthy run needs none."""
        return {}

    def why_empty(self) -> str:
        """Returns the message for a source in which no piece was found."""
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
