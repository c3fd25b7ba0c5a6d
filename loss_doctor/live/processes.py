"""A job's processes, as psutil sees them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import psutil

_UNSEEN = (psutil.Error, OSError)  # the process is gone, or we may not look
_SUSPENDED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
_KERNEL_GROUP = 0


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    name: str
    is_suspended: bool
    cpu_seconds: float  # on Linux, with those of the children that it has reaped

    def bytes_written(self) -> int | None:
        """Returns the bytes written to files, pipes and terminals, or None if hidden or not counted, as on macOS."""
        try:
            return int(psutil.Process(self.pid).io_counters().write_chars)
        except psutil.NoSuchProcess:
            return 0
        except (*_UNSEEN, AttributeError, ValueError, RuntimeError):  # the last two, in a sandbox's own /proc
            return None

    def times_woken(self) -> int | None:
        """Returns the number of context switches, which also moves for work too brief to show in the CPU time."""
        try:
            return sum(psutil.Process(self.pid).num_ctx_switches())
        except (*_UNSEEN, NotImplementedError):
            return None

    def environment(self) -> dict[str, str]:
        try:
            return psutil.Process(self.pid).environ()
        except _UNSEEN:
            return {}

    def has_open(self, file: Path) -> bool:
        try:
            return any(Path(opened.path) == file for opened in psutil.Process(self.pid).open_files())
        except _UNSEEN:
            return False


def family_of(leader: int, known: Collection[int] = ()) -> list[Process]:
    """Returns the leader's process group, and the workers that a launcher put in groups of their own.

    Such a worker cannot be traced once its launcher has died, unless its pid is `known` from before.
    """
    lineages = _lineages()
    family = {pid for pid, lineage in lineages.items() if lineage.group == leader or pid in known}
    while children := {pid for pid, lineage in lineages.items() if lineage.parent in family} - family:
        family |= children
    return [process for pid in sorted(family) if (process := _if_alive(lineages[pid]))]


class _Lineage(NamedTuple):
    process: psutil.Process
    parent: int
    group: int


def _lineages() -> dict[int, _Lineage]:
    """Returns the parent and group of every process on the machine, and asks no more, since there may be thousands.

    psutil's `children` would fail if one of them is hidden from us.
    """
    lineages = {}
    for process in psutil.process_iter():
        with contextlib.suppress(*_UNSEEN):
            # On a large machine most are the kernel's threads.
            group = os.getpgid(process.pid)
            if group != _KERNEL_GROUP:
                lineages[process.pid] = _Lineage(process, process.ppid(), group)
    return lineages


def _if_alive(lineage: _Lineage) -> Process | None:
    try:
        facts = lineage.process.as_dict(["name", "status", "cpu_times"])
    except _UNSEEN:
        return None
    if facts["status"] == psutil.STATUS_ZOMBIE:
        return None
    times = facts["cpu_times"]
    seconds = times.user + times.system + times.children_user + times.children_system if times else 0.0
    return Process(
        lineage.process.pid, lineage.parent, lineage.group, facts["name"] or "", facts["status"] in _SUSPENDED, seconds
    )
