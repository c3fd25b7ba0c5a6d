"""One attempt of a training job, as a child process: its output, its signals and its end."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from loss_doctor.errors import LossDoctorError
from loss_doctor.live import relay
from loss_doctor.live.processes import Process, family_of
from loss_doctor.live.transcript import Transcript

_STDOUT, _STDERR = 1, 2
_POLL_SECONDS = 0.02
_SECONDS_TO_DIE = 2.0  # after SIGKILL
_SHELL_SIGNAL_BASE = 128  # a shell gives death by signal N as this plus N
_MOST_MESSAGE_BYTES = 1 << 16  # read from the relay at a time


class _Channel(NamedTuple):
    """The descriptors of a pipe or a terminal that carries the job's output to the relay."""

    relay_end: int
    job_end: int


class Job:
    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], transcript: Transcript, is_first: bool
    ) -> None:
        self.output_is_open = True  # and being copied
        self._transcript = transcript
        # One channel keeps the order exact if both streams go to one place.
        targets = (_STDOUT,) if os.path.sameopenfile(_STDOUT, _STDERR) else (_STDOUT, _STDERR)
        channels = {target: _open_channel(target) for target in targets}
        self._socket, other_end = socket.socketpair()
        try:
            self._process = subprocess.Popen(
                command, stdout=channels[_STDOUT].job_end, stderr=channels.get(_STDERR, channels[_STDOUT]).job_end,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **environment}, start_new_session=True,
            )  # fmt: skip
            if is_first:
                transcript.start()
            self._relay = _start_relay(other_end.fileno(), transcript.descriptors, channels)
        except OSError as error:
            raise LossDoctorError(f"Cannot start {command[0]}: {error.strerror}.") from error
        finally:
            other_end.close()
            for descriptor in (end for ends in channels.values() for end in ends):
                os.close(descriptor)

    def family(self) -> list[Process]:
        return family_of(self._process.pid)

    def send(self, number: int) -> bool:
        """Sends a signal to the job's process group, and returns whether that had any member."""
        try:
            os.killpg(self._process.pid, number)
        except OSError:
            return False
        return True

    @property
    def status(self) -> int | None:
        """The exit status as a shell gives it, or None while the job runs."""
        status = self._process.poll()
        return status if status is None or status >= 0 else _SHELL_SIGNAL_BASE - status

    def listen(self, seconds: float) -> bool:
        """Waits up to `seconds` for a message from the relay. Returns whether a slow reader holds up the output."""
        if not self.output_is_open:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
            return False
        if not select.select([self._socket], [], [], seconds)[0]:
            return False
        try:
            messages = self._socket.recv(_MOST_MESSAGE_BYTES)
        except ConnectionError:
            messages = b""
        for index in filter(str.isdigit, messages.decode()):
            self._transcript.lose(int(index))
        self.output_is_open = bool(messages) and relay.COPIES_CLOSED not in messages
        if not messages:
            self._note_relay_exit()
        return relay.BLOCKED in messages

    def _note_relay_exit(self) -> None:
        if status := self._relay.wait():
            ending = f"was killed by signal {-status}" if status < 0 else f"failed with status {status}"
            self._transcript.lose_all(
                f"lossdoctor's relay, the process that passes it on, {ending}. The job may die when it next prints"
            )

    def close_output(self, give_up: Callable[[], bool]) -> None:
        """Waits until all that the job wrote has been passed on and copied, however slowly that is read."""
        with contextlib.suppress(OSError):
            self._socket.send(relay.CLOSE_COPIES)
        while self.output_is_open:
            if self.listen(_POLL_SECONDS) and give_up():
                self._transcript.lose_all("a signal to end came while its reader was holding it up")
                break
        self._socket.close()

    def stop(self, grace: float) -> None:
        """Ends every process of the job that is left."""
        family: set[int] = set()
        for number, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, _SECONDS_TO_DIE)):
            left = family_of(self._process.pid, family)
            family = {process.pid for process in left}
            self.send(number)
            self.send(signal.SIGCONT)  # a suspended process would not see it
            for process in left:
                if process.group != self._process.pid:
                    with contextlib.suppress(OSError):
                        os.kill(process.pid, number)
            deadline = time.monotonic() + seconds
            while self._any_alive(family) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            if not self._any_alive(family):
                return

    def _any_alive(self, family: set[int]) -> bool:
        return self.status is None or bool(family_of(self._process.pid, family))


def _start_relay(guard: int, copies: Sequence[int], channels: Mapping[int, _Channel]) -> subprocess.Popen[bytes]:
    streams = (f"{channel.relay_end}:{target}" for target, channel in channels.items())
    # A scheduler may signal every process, and the relay must outlast the job's last words.
    # It inherits this mask, and so is safe even while Python starts. SIGALRM is its own timer.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGALRM})
    try:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", relay.__file__, str(guard), ",".join(map(str, copies)), *streams],
            stdin=subprocess.DEVNULL,
            pass_fds=[guard, *copies, *(channel.relay_end for channel in channels.values())],
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _open_channel(target: int) -> _Channel:
    """Opens a channel for one of our streams. If that is a terminal the job gets one too, so that its bars work."""
    if not os.isatty(target):
        return _Channel(*os.pipe())
    import termios

    relay_end, job_end = os.openpty()
    modes = termios.tcgetattr(job_end)
    modes[1] &= ~termios.OPOST  # the real terminal will translate line ends
    termios.tcsetattr(job_end, termios.TCSANOW, modes)
    termios.tcsetwinsize(job_end, termios.tcgetwinsize(target))
    return _Channel(relay_end, job_end)
