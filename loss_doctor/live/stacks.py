"""Collects the Python stacks of a hung job's processes: by py-spy if that is installed, or else by faulthandler."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from loss_doctor.live.processes import Process

_SIGNAL = signal.SIGURG  # ignored by a process that does not expect it
# How long one process may take to give its stack, while the job waits to be stopped: by py-spy, and by the signal.
_SPY_SECONDS, _ANSWER_SECONDS = 5, 1.0
_POLL_SECONDS = 0.02
_MOST_SECONDS = 30  # for all processes together
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


class Frame(NamedTuple):
    function: str
    file: str
    line: int


Stack = tuple[Frame, ...]  # of the main thread, innermost first


class StackCollector:
    def __init__(self, scratch: Path) -> None:
        self._dump = scratch.resolve() / "stacks"
        self._dump.touch()
        self._spy = shutil.which("py-spy") or shutil.which("py-spy", path=Path(sys.executable).parent)

    def environment(self) -> dict[str, str]:
        """Returns the environment variables that the job needs in order to answer without py-spy."""
        folders = (str(Path(__file__).with_name("hook")), os.environ.get("PYTHONPATH"))
        return {"PYTHONPATH": os.pathsep.join(filter(None, folders)), "LOSSDOCTOR_STACKS": f"{_SIGNAL:d}:{self._dump}"}

    def collect(self, family: Sequence[Process]) -> dict[Process, Stack]:
        deadline = time.monotonic() + _MOST_SECONDS
        stacks = {}
        for process in family:
            if time.monotonic() >= deadline:
                break
            if stack := self._by_spy(process) or self._by_signal(process):
                stacks[process] = stack
        return stacks

    def _by_spy(self, process: Process) -> Stack:
        """Returns the stack that py-spy finds. It finds none outside Python, or where the system forbids tracing."""
        if self._spy is None:
            return ()
        command = [self._spy, "dump", "--json", "--nonblocking", "--pid", str(process.pid)]
        try:
            threads = json.loads(subprocess.run(command, capture_output=True, timeout=_SPY_SECONDS, check=True).stdout)
            main = next((thread for thread in threads if thread.get("thread_name") == "MainThread"), threads[-1])
            return tuple(Frame(frame["name"], frame["filename"], frame["line"]) for frame in main["frames"])
        except (OSError, subprocess.SubprocessError, ValueError, LookupError):
            return ()

    def _by_signal(self, process: Process) -> Stack:
        """Returns the stack that faulthandler dumps, if any. Processes share one file, so they are asked in turn."""
        if not process.has_open(self._dump):
            return ()
        start = size = self._dump.stat().st_size
        with contextlib.suppress(OSError):
            os.kill(process.pid, _SIGNAL)
        deadline = time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            before, size = size, self._dump.stat().st_size
            if before == size > start:
                break
        # The main thread comes last.
        main = self._dump.read_bytes()[start:].decode(errors="replace").rpartition("(most recent call first)")[2]
        return tuple(Frame(function, file, int(line)) for file, line, function in _FRAME.findall(main))
