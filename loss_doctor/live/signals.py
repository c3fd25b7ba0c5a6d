"""Signals sent to lossdoctor go on to the job."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from types import FrameType

from loss_doctor.live.job import Job

_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_OTHER = ("SIGUSR1", "SIGUSR2", "SIGWINCH")
# A job that still trains this long after Ctrl-C has handled it, as some do to save a checkpoint.
_SECONDS_TO_OBEY = 2.0


class Signals:
    def __init__(self) -> None:
        self._job: Job | None = None
        self.ending: int | None = None  # the signal by which someone has told the job to end
        self._received_at = 0.0
        self._endings = 0  # how many such signals have come
        for number in (getattr(signal, name) for name in (*_ENDING, *_OTHER)):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._forward)

    @property
    def job(self) -> Job | None:
        return self._job

    @job.setter
    def job(self, job: Job) -> None:
        self._job = job
        if self.ending:  # it came while the job was being started
            job.send(self.ending)

    def _forward(self, number: int, frame: FrameType | None) -> None:
        if signal.Signals(number).name in _ENDING:
            self._endings += 1
            if self.ending in (None, signal.SIGINT):
                self.ending = number
                self._received_at = time.monotonic()
        if self.job:
            self.job.send(number)

    def watch_for_another(self) -> Callable[[], bool]:
        """Returns a function that tells whether a signal to end has come since this call."""
        endings = self._endings
        return lambda: self._endings > endings

    def note_progress(self, seconds_ago: float) -> None:
        """Forgets a Ctrl-C if the job has gone on training after it."""
        if self.ending == signal.SIGINT and time.monotonic() - seconds_ago > self._received_at + _SECONDS_TO_OBEY:
            self.ending = None
