"""What Linux's /proc says of a job's processes. Elsewhere, nothing is found."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

_TIMES = slice(11, 15)  # among the fields after the name: its own, and those of the children that it has reaped


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    name: str
    is_suspended: bool
    cpu_seconds: float

    def read(self, entry: str) -> bytes:
        """Empty once the process is gone, or where we may not look."""
        try:
            return Path(f"/proc/{self.pid}/{entry}").read_bytes()
        except OSError:
            return b""

    def bytes_written(self) -> int:
        """To files, pipes and terminals alike."""
        return int(self.read("io").partition(b"wchar:")[2].partition(b"\n")[0] or 0)

    def environment(self) -> dict[str, str]:
        pairs = (pair.partition("=") for pair in self.read("environ").decode(errors="replace").split("\0"))
        return {name: value for name, _, value in pairs}

    def has_open(self, file: Path) -> bool:
        for descriptor in Path(f"/proc/{self.pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                if descriptor.readlink() == file:
                    return True
        return False


def living() -> dict[int, Process]:
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            head, _, rest = (entry / "stat").read_bytes().decode(errors="replace").rpartition(")")
            fields, pid = rest.split(), int(entry.name)
            state, parent, group = fields[:3]
            seconds = sum(map(int, fields[_TIMES])) / os.sysconf("SC_CLK_TCK")
            if state != "Z":
                found[pid] = Process(pid, int(parent), int(group), head.partition("(")[2], state in "Tt", seconds)
    return found


def family_of(leader: int) -> list[Process]:
    """Its process group, and the workers that a launcher put in groups of their own."""
    processes = living()
    family = {pid for pid, process in processes.items() if process.group == leader}
    while children := {pid for pid, process in processes.items() if process.parent in family} - family:
        family |= children
    return [processes[pid] for pid in sorted(family)]
