"""Whether a silent job is at work, by the CPU time that it uses and the bytes that it writes."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loss_doctor.live.processes import Process

_LEAST_INTERVAL = 0.5  # seconds between samples
_PAUSE_FACTOR = 100  # times as long as a sample took, which is long on a machine with thousands of processes
_LONGEST_WINDOW = 900.0  # seconds; a job that has been idle for this long is idle, however long its silence
_IDLE_SHARE_OF_A_CORE = 0.03  # heartbeats and monitoring threads stay below this
# These start work that runs out of our sight.
_REMOTE_LAUNCHERS = {"srun", "sbatch", "qsub", "bsub", "ssh", "pdsh", "docker", "podman", "kubectl", "ray", "sudo"}
# These go on sampling and writing beside a job that hangs.
_BYSTANDERS = ("wandb", "gpu_stats", "nvidia-smi", "rocm-smi", "dcgm", "tensorboard")
# What these write is the job's output over again.
_PASSES_OUTPUT_ON = ("tee", "cat", "ts")


class _Sample(NamedTuple):
    at: float
    cpu_seconds: float  # used since the first sample
    wrote_elsewhere: int  # the most bytes by which the job's writes have been ahead of its output
    wakeups: int  # how many samples have found that a process ran whose writes are not counted


class Activity:
    def __init__(self, family: Callable[[], Sequence[Process]], output_bytes: Callable[[], int]) -> None:
        self._family, self._output_bytes = family, output_bytes
        self._samples: deque[_Sample] = deque()
        self._processes: Sequence[Process] = ()
        self._next_sample = self._cpu_seconds = 0.0
        self._times_woken: dict[Process, int | None] = {}  # of the processes whose writes are not counted

    def sample(self, now: float) -> None:
        """Takes a sample if one is due. `now` is by the follower's clock, which stops while the job is suspended."""
        if time.monotonic() < self._next_sample:
            return
        started = time.process_time()
        self._processes = [process for process in self._family() if not process.name.startswith(_BYSTANDERS)]
        cpu_seconds = sum(process.cpu_seconds for process in self._processes)
        used = max(0.0, cpu_seconds - self._cpu_seconds)  # the sum falls when a process leaves unreaped
        self._cpu_seconds = cpu_seconds
        writers = (process for process in self._processes if process.name not in _PASSES_OUTPUT_ON)
        writes = {process: process.bytes_written() for process in writers}
        written = sum(filter(None, writes.values()))
        has_woken = self._has_woken([process for process, count in writes.items() if count is None])
        last = self._samples[-1] if self._samples else _Sample(now, 0.0, 0, 0)
        elsewhere = max(last.wrote_elsewhere, written - self._output_bytes())
        wakeups = last.wakeups + 1 if has_woken else last.wakeups
        self._samples.append(_Sample(now, last.cpu_seconds + used, elsewhere, wakeups))
        while len(self._samples) > 1 and self._samples[1].at < now - _LONGEST_WINDOW:
            self._samples.popleft()
        self._next_sample = time.monotonic() + max(_LEAST_INTERVAL, _PAUSE_FACTOR * (time.process_time() - started))

    def _has_woken(self, uncounted: Sequence[Process]) -> bool:
        """Whether any of these processes may have run since the last sample, and so may have written unseen."""
        before = self._times_woken
        self._times_woken = {process: process.times_woken() for process in uncounted}
        # A process's CPU time is part of its key.
        return self._times_woken != before or None in self._times_woken.values()

    @property
    def is_suspended(self) -> bool:
        """Whether the job itself or all its workers are stopped. One stopped rank that others wait for is a hang."""
        parents = {process.parent for process in self._processes}
        leaves = [process.is_suspended for process in self._processes if process.pid not in parents]
        children = (process for process in self._processes if process.parent == os.getpid())
        leader = next((child for child in children if child.pid == child.group), None)
        return bool(leader and leader.is_suspended) or (bool(leaves) and all(leaves))

    def why_silent(self, silent_for: float) -> str:
        """Returns why this silence is no proof of a hang, or "" if the job was idle for the latter half of it."""
        if not self._processes:
            return "lossdoctor cannot see whether the job is at work"
        if remote := [process.name for process in self._processes if process.name in _REMOTE_LAUNCHERS]:
            return f"the job works through {remote[0]}, where lossdoctor cannot see it"
        last = self._samples[-1]
        since = last.at - min(silent_for / 2, _LONGEST_WINDOW)
        first = next((sample for sample in reversed(self._samples) if sample.at < since), self._samples[0])
        if last.cpu_seconds - first.cpu_seconds >= _IDLE_SHARE_OF_A_CORE * (last.at - first.at):
            return "the job is still using the CPU"
        if last.wrote_elsewhere > first.wrote_elsewhere:
            return "the job is still writing files"
        if last.wakeups > first.wakeups:
            return "the job still wakes, and lossdoctor cannot see whether it writes files"
        return ""
