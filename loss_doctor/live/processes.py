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
        """To files, pipes and terminals alike. None where they are not counted, as on macOS, or not shown to us."""
        try:
            return int(psutil.Process(self.pid).io_counters().write_chars)
        except psutil.NoSuchProcess:
            return 0
        except (*_UNSEEN, AttributeError, ValueError, RuntimeError):  # the last two, in a sandbox's own /proc
            return None

    def times_woken(self) -> int | None:
        """This also moves for work that is too brief to show in its CPU time."""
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
            return any(Path(one.path) == file for one in psutil.Process(self.pid).open_files())
        except _UNSEEN:
            return False


def family_of(leader: int, known: Collection[int] = ()) -> list[Process]:
    """Its process group, and the workers that a launcher put in groups of their own.

    Such a worker can no longer be traced once its launcher has died, unless it is `known` from before.
    """
    ties = _ties()
    family = {pid for pid, tie in ties.items() if tie.group == leader or pid in known}
    while children := {pid for pid, tie in ties.items() if tie.parent in family} - family:
        family |= children
    return [process for pid in sorted(family) if (process := _if_alive(ties[pid]))]


class _Tie(NamedTuple):
    process: psutil.Process
    parent: int
    group: int


def _ties() -> dict[int, _Tie]:
    """Of every process, so it asks as little as it can. psutil's `children` fails if one of them is hidden from us."""
    ties = {}
    for process in psutil.process_iter():
        with contextlib.suppress(*_UNSEEN):
            # On a large machine most are the kernel's threads.
            if (group := os.getpgid(process.pid)) != _KERNEL_GROUP:
                ties[process.pid] = _Tie(process, process.ppid(), group)
    return ties


def _if_alive(tie: _Tie) -> Process | None:
    try:
        facts = tie.process.as_dict(["name", "status", "cpu_times"])
    except _UNSEEN:
        return None
    if facts["status"] == psutil.STATUS_ZOMBIE:
        return None
    times = facts["cpu_times"]
    seconds = times.user + times.system + times.children_user + times.children_system if times else 0.0
    return Process(tie.process.pid, tie.parent, tie.group, facts["name"] or "", facts["status"] in _SUSPENDED, seconds)
