"""Passes a job's output through, and copies it to a file.

This runs as a process of its own, on the standard library alone. The job's output thus flows whether
lossdoctor is slow, stopped or dead.

Arguments: the copy's descriptor, a descriptor to write to if copying fails, and a `source:target` for each stream.
"""

import contextlib
import os
import select
import sys

_READ_BYTES = 1 << 16
_HOLD_SECONDS = 1.0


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


def relay(copy: int, alarm: int, targets: dict[int, int]) -> None:
    # Unfinished lines wait a moment, so that the two streams do not cut into each other in the copy.
    held = dict.fromkeys(targets, b"")
    copying = True

    def record(source: int, data: bytes, flush: bool) -> None:
        nonlocal copying
        data = held[source] + data
        end = (
            len(data)
            if flush or len(held) == 1 or len(data) > _READ_BYTES
            else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        )
        held[source] = data[end:]
        try:
            if copying:
                _write_all(copy, data[:end])
        except OSError:
            copying = False
            with contextlib.suppress(OSError):
                os.write(alarm, b"!")

    while targets:
        ready, _, _ = select.select(list(targets), [], [], _HOLD_SECONDS if any(held.values()) else None)
        for source in () if ready else held:
            record(source, b"", flush=True)
        # Two pipes do not show which was written first. A bar comes before its loss line, and an error after.
        pieces = sorted(((source, _read(source)) for source in ready), key=lambda piece: b"\r" not in piece[1])
        for source, data in pieces:
            with contextlib.suppress(OSError):  # whoever read our output has gone; the job goes on
                _write_all(targets[source], data)
            record(source, data, flush=not data)
            if not data:
                del targets[source]


if __name__ == "__main__":
    pairs = (argument.split(":") for argument in sys.argv[3:])
    relay(int(sys.argv[1]), int(sys.argv[2]), {int(source): int(target) for source, target in pairs})
