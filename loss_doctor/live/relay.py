"""Passes a job's output through, and copies it to files.

This runs as a process of its own, on the standard library alone. The job's output thus flows whether
lossdoctor is slow, stopped or dead. It is started with signals blocked, and ends when the job's output closes.

Arguments: a socket to lossdoctor, the copies' descriptors with commas between, and a `source:target` for each stream.
"""

import contextlib
import os
import select
import signal
import stat
import sys

# What it tells lossdoctor. It also sends the index, as a digit, of a copy that could not be written.
BLOCKED, COPIES_CLOSED = b"b", b"c"
# What lossdoctor tells it, once the job has ended and something still holds its output.
CLOSE_COPIES = b"c"

_READ_BYTES = 1 << 16  # what a pipe usually holds
_READS_IN_A_FULL_PIPE = 17  # a pipe can be enlarged to 1 MiB
_HOLD_SECONDS = 1.0  # how long an unfinished line waits for its end
_BLOCKED_SECONDS = 0.1  # a write that takes longer is being held up by its reader


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _READ_BYTES)
    except OSError:  # how a terminal says that its other end has closed
        return b""


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class Relay:
    def __init__(self, guard: int, copies: list[int], targets: dict[int, int]) -> None:
        self._guard, self._targets = guard, targets
        self._copies = dict(enumerate(copies))
        # Unfinished lines wait a moment, so that the two streams do not cut into each other in a copy.
        self._held = dict.fromkeys(targets, b"")
        os.set_blocking(guard, False)
        signal.signal(signal.SIGALRM, lambda *_: self._tell(BLOCKED))

    def run(self) -> None:
        listening = [self._guard]
        while self._targets:
            wait = _HOLD_SECONDS if any(self._held.values()) else None
            ready, _, _ = select.select([*self._targets, *listening], [], [], wait)
            if self._guard in ready:
                listening = []
                if _read(self._guard) == CLOSE_COPIES:
                    self._close_copies()
            elif ready:
                self._pass_on(ready)
            else:
                self._flush()

    def _pass_on(self, ready: list[int]) -> None:
        # Two pipes do not show which was written first. A bar comes before its loss line, and an error after.
        pieces = sorted(((source, _read(source)) for source in ready), key=lambda piece: b"\r" not in piece[1])
        for source, data in pieces:
            self._copy(source, data, flush=not data)
            # While whoever reads our output lags, the job waits, through no fault of its own.
            signal.setitimer(signal.ITIMER_REAL, _BLOCKED_SECONDS, _BLOCKED_SECONDS)
            with contextlib.suppress(OSError):  # the reader has gone; the job goes on
                _write_all(self._targets[source], data)
            signal.setitimer(signal.ITIMER_REAL, 0)
            if not data:
                del self._targets[source]

    def _copy(self, source: int, data: bytes, flush: bool) -> None:
        data = self._held[source] + data
        is_due = flush or len(self._held) == 1 or len(data) > _READ_BYTES
        end = len(data) if is_due else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._held[source] = data[end:]
        for index, copy in list(self._copies.items()):
            try:
                _write_all(copy, data[:end])
            except OSError:
                del self._copies[index]
                self._tell(b"%d" % index)

    def _flush(self) -> None:
        for source in self._held:
            self._copy(source, b"", flush=True)

    def _close_copies(self) -> None:
        """Stops copying, after all that the job itself wrote.

        A process that it left behind may print on, but holds no pipeline open.
        """
        for _ in range(_READS_IN_A_FULL_PIPE):
            self._pass_on(select.select(list(self._targets), [], [], 0)[0])
        self._flush()
        self._copies = {}
        for target in (1, 2):
            mode = os.fstat(target).st_mode
            if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                os.dup2(os.open(os.devnull, os.O_WRONLY), target)
        self._tell(COPIES_CLOSED)

    def _tell(self, message: bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(self._guard, message)


if __name__ == "__main__":
    pairs = (argument.split(":") for argument in sys.argv[3:])
    streams = {int(source): int(target) for source, target in pairs}
    Relay(int(sys.argv[1]), [int(copy) for copy in sys.argv[2].split(",")], streams).run()
