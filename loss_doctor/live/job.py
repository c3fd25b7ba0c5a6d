"""A training job as a child process: its output, its signals and its end."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from loss_doctor.errors import LossDoctorError

_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH")
_STDOUT, _STDERR = 1, 2
_POLL_SECONDS = 0.02
# A daemon that the job left behind can hold its output open for ever.
_DRAIN_SECONDS = 2.0
_SHELL_SIGNAL_BASE = 128


class Job:
    def __init__(self, command: Sequence[str], copy: Path) -> None:
        if os.name != "posix":
            raise LossDoctorError("`run` needs Linux or macOS. Use `watch` with --on-failure.")
        self.signalled: int | None = None  # by the user, through us
        self._copy = copy
        try:
            copy_descriptor = os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        except OSError as error:
            raise LossDoctorError(f"Cannot write {copy}: {error.strerror}.") from error
        # One channel keeps the order exact if both streams go to one place.
        targets = (_STDOUT,) if os.path.sameopenfile(_STDOUT, _STDERR) else (_STDOUT, _STDERR)
        channels = {target: _channel(target) for target in targets}
        self._alarm, alarm_end = os.pipe()
        passed = [copy_descriptor, alarm_end, *(ours for ours, _ in channels.values())]
        relay = [
            sys.executable,
            "-I",
            "-S",
            str(Path(__file__).with_name("relay.py")),
            str(copy_descriptor),
            str(alarm_end),
        ]
        try:
            self._relay = subprocess.Popen(
                [*relay, *(f"{ours}:{target}" for target, (ours, _) in channels.items())],
                stdin=subprocess.DEVNULL, pass_fds=passed, start_new_session=True,
            )  # fmt: skip
            self._process = subprocess.Popen(
                command, stdout=channels[_STDOUT][1], stderr=channels.get(_STDERR, channels[_STDOUT])[1],
                env={**os.environ, "PYTHONUNBUFFERED": "1"}, start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            raise LossDoctorError(f"Cannot start {command[0]}: {error.strerror}.") from error
        finally:
            for descriptor in (*passed, *(theirs for _, theirs in channels.values())):
                os.close(descriptor)
        for number in (getattr(signal, name) for name in _FORWARDED):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._forward)

    def _forward(self, number: int, frame: FrameType | None) -> None:
        if number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            self.signalled = number
        self._signal_group(number)

    def _signal_group(self, number: int) -> bool:
        try:
            os.killpg(self._process.pid, number)
        except OSError:
            return False
        return True

    @property
    def is_observed(self) -> bool:
        """False once the copy has stopped growing for a reason of ours, so that its silence means nothing."""
        return not select.select([self._alarm], [], [], 0)[0]

    def wait(self, seconds: float | None) -> int | None:
        """The exit status as a shell gives it, or None if the job still runs."""
        try:
            status = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        return status if status >= 0 else _SHELL_SIGNAL_BASE - status

    def stop(self, grace: float) -> None:
        """Ends the job's process group, and workers that a launcher put in groups of their own."""
        family = _family(self._process.pid)
        for number, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, _DRAIN_SECONDS)):
            family |= _family(self._process.pid)
            self._signal_group(number)
            for pid in family & set(_living()):
                with contextlib.suppress(OSError):
                    if os.getpgid(pid) != self._process.pid:
                        os.kill(pid, number)
            deadline = time.monotonic() + seconds
            while self._any_alive(family) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            if not self._any_alive(family):
                return

    def _any_alive(self, family: set[int]) -> bool:
        if self._process.poll() is None:
            return True
        living = _living()
        # Without /proc, the group is all that can be asked, and its zombies count.
        return (
            any(pid in family or group == self._process.pid for pid, (_, group) in living.items())
            if living
            else self._signal_group(0)
        )

    def drain(self) -> None:
        """Waits until the last of the output has been passed on and copied."""
        size = -1
        while self._relay.poll() is None and size != (size := self._copy.stat().st_size if self._copy.exists() else 0):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._relay.wait(_DRAIN_SECONDS)
            if self.signalled:
                break


def _channel(target: int) -> tuple[int, int]:
    """Our end and the job's. Where our output is a terminal the job gets one too, so that its bars work."""
    if not os.isatty(target):
        return os.pipe()
    import termios

    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    modes[1] &= ~termios.OPOST  # the real terminal will translate line ends
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    termios.tcsetwinsize(theirs, termios.tcgetwinsize(target))
    return ours, theirs


def _living() -> dict[int, tuple[int, int]]:
    """The parent and group of each process that is not a zombie. Empty where there is no /proc."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            state, parent, group = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:3]
            if state != b"Z":
                found[int(entry.name)] = (int(parent), int(group))
    return found


def _family(leader: int) -> set[int]:
    living = _living()
    family = {pid for pid, (_, group) in living.items() if group == leader}
    while children := {pid for pid, (parent, _) in living.items() if parent in family} - family:
        family |= children
    return family
