"""The copies of a job's output: our own, which is judged, and the user's `--log`, which they may rotate or remove."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from loss_doctor import output
from loss_doctor.display.masking import masked
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import GUARD_MARK

_OWN = 0  # the index of our own copy in `descriptors`


class Transcript:
    def __init__(self, own: Path, log: str | None) -> None:
        self.path, self.log = own, log
        self.descriptors = [_opened(own, os.O_RDWR)]
        if log:
            self.descriptors.append(_opened(Path(log), os.O_WRONLY))
        self.started_at = time.time()
        self._failed: set[int] = set()
        self._is_cut_off = False

    def start(self) -> None:
        """Empties the copies. It is called once the job has started, so that a mistyped command spares an old log."""
        for descriptor in self.descriptors:
            with contextlib.suppress(OSError):  # a device or a pipe
                os.ftruncate(descriptor, 0)

    def size(self) -> int:
        return os.fstat(self.descriptors[_OWN]).st_size

    @property
    def is_whole(self) -> bool:
        """Whether our own copy holds all of the job's output."""
        return _OWN not in self._failed and not self._is_cut_off

    def lose_all(self, cause: str) -> None:
        """Warns that the job's output reaches no copy any more. Each can still take our notes."""
        self._is_cut_off = True
        output.warn(f"Cannot go on copying the job's output: {cause}.")

    def lose(self, index: int) -> None:
        """Gives up the copy at this index, after a write to it has failed."""
        if index not in self._failed:
            self._failed.add(index)
            name = f"a copy of the job's output in {self.path.parent.parent}" if index == _OWN else self.log
            output.warn(f"Cannot go on writing {name}. The disk may be full.")

    def note(self, *lines: str, aloud: bool = True) -> None:
        """Adds what only we know of the job, in words that the readers know."""
        text = "".join(f"{GUARD_MARK}{masked(line)}\n" for line in lines)
        size = self.size()
        if size and os.pread(self.descriptors[_OWN], 1, size - 1) != b"\n":
            text = "\n" + text
        for index in set(range(len(self.descriptors))) - self._failed:
            try:
                os.write(self.descriptors[index], text.encode())
            except OSError:
                self.lose(index)
        if aloud:
            output.write_error(text)


def _opened(path: Path, access: int) -> int:
    try:
        # Appending leaves no hole in a log that was cut short by a rotation.
        return os.open(path, access | os.O_CREAT | os.O_APPEND, 0o666)
    except OSError as error:
        raise LossDoctorError(f"Cannot write {path}: {error.strerror}.") from error
