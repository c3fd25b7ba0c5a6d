"""Whether a silent job is at work, by the CPU time that it uses and the bytes that it writes."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loss_doctor.live.processes import Process

_LEAST_INTERVAL = 0.5
_REST = 100  # times as long as a look took, on a machine with thousands of processes
_LONGEST_WINDOW = 900.0
_IDLE_SHARE_OF_A_CORE = 0.03  # heartbeats and monitoring threads stay below this
# These start work that runs out of our sight.
_REMOTE_LAUNCHERS = {"srun", "sbatch", "qsub", "bsub", "ssh", "pdsh", "docker", "podman", "kubectl", "ray", "sudo"}
# These go on sampling and writing beside a job that hangs.
_BYSTANDERS = ("wandb", "gpu_stats", "nvidia-smi", "rocm-smi", "dcgm", "tensorboard")
_PASSES_OUTPUT_ON = ("tee", "cat", "ts")


class _Sample(NamedTuple):
    at: float
    cpu_seconds: float  # used since the first sample
    wrote_elsewhere: int  # the most by which its writes have been ahead of its output
    stirrings: int  # how many looks have found that a process ran whose writes are not counted


class Activity:
    def __init__(self, family: Callable[[], Sequence[Process]], output_bytes: Callable[[], int]) -> None:
        self._family, self._output_bytes = family, output_bytes
        self._samples: deque[_Sample] = deque()
        self._processes: Sequence[Process] = ()
        self._next_look = self._cpu_seconds = 0.0
        self._uncounted: dict[Process, int | None] = {}

    def look(self, now: float) -> None:
        """To be called often. `now` is by the follower's clock, which stands still while the job is suspended."""
        if time.monotonic() < self._next_look:
            return
        started = time.process_time()
        self._processes = [one for one in self._family() if not one.name.startswith(_BYSTANDERS)]
        cpu_seconds = sum(one.cpu_seconds for one in self._processes)
        writes = {one: one.bytes_written() for one in self._processes if one.name not in _PASSES_OUTPUT_ON}
        written = sum(filter(None, writes.values()))
        has_stirred = self._has_stirred([one for one, count in writes.items() if count is None])
        last = self._samples[-1] if self._samples else _Sample(now, 0.0, 0, 0)
        # The sum falls when a process leaves unreaped.
        used, self._cpu_seconds = max(0.0, cpu_seconds - self._cpu_seconds), cpu_seconds
        elsewhere = max(last.wrote_elsewhere, written - self._output_bytes())
        self._samples.append(_Sample(now, last.cpu_seconds + used, elsewhere, last.stirrings + has_stirred))
        while len(self._samples) > 1 and self._samples[1].at < now - _LONGEST_WINDOW:
            self._samples.popleft()
        self._next_look = time.monotonic() + max(_LEAST_INTERVAL, _REST * (time.process_time() - started))

    def _has_stirred(self, uncounted: Sequence[Process]) -> bool:
        """Where writes are not counted, only a process that has not run at all is known to have written nothing."""
        before, self._uncounted = self._uncounted, {one: one.times_woken() for one in uncounted}
        # A process's CPU time is part of its key.
        return self._uncounted != before or None in self._uncounted.values()

    @property
    def is_suspended(self) -> bool:
        """The job itself, or all its workers. One stopped rank among several that wait for it is a hang."""
        parents = {one.parent for one in self._processes}
        leaves = [one.is_suspended for one in self._processes if one.pid not in parents]
        leader = next((one for one in self._processes if one.pid == one.group and one.parent == os.getpid()), None)
        return bool(leader and leader.is_suspended) or (bool(leaves) and all(leaves))

    def why_silent(self, silent_for: float) -> str:
        """Why this silence is no proof of a hang. Empty if the job was idle for the latter half of it."""
        if not self._processes:
            return "lossdoctor cannot see whether the job is at work"
        if remote := [one.name for one in self._processes if one.name in _REMOTE_LAUNCHERS]:
            return f"the job works through {remote[0]}, where lossdoctor cannot see it"
        last = self._samples[-1]
        since = last.at - min(silent_for / 2, _LONGEST_WINDOW)
        first = next((sample for sample in reversed(self._samples) if sample.at < since), self._samples[0])
        if last.cpu_seconds - first.cpu_seconds >= _IDLE_SHARE_OF_A_CORE * (last.at - first.at):
            return "the job is still using the CPU"
        if last.wrote_elsewhere > first.wrote_elsewhere:
            return "the job is still writing files"
        if last.stirrings > first.stirrings:
            return "the job still wakes, and lossdoctor cannot see whether it writes files"
        return ""
