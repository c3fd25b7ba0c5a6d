"""The sizes in PyTorch's out-of-memory error, which say whose memory filled the GPU."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from loss_doctor.model.log import Event

_SIZE = r"(\d{1,9}(?:\.\d{1,9})? (?:bytes|[KMG]iB))"
_BYTES = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
# As PyTorch words them since 2.1, and before. "capacty" is its own slip.
_WORDINGS = {
    "wanted": rf"Tried to allocate {_SIZE}",
    "capacity": rf"total capaci?ty of {_SIZE}|{_SIZE} total capacity",
    "free": rf"{_SIZE} (?:is )?free",
    "allocated": rf"{_SIZE} (?:is allocated by PyTorch|already allocated)",
    "unused": rf"{_SIZE} is reserved by PyTorch but unallocated|{_SIZE} cached\)",
    "reserved": rf"{_SIZE} reserved in total",
}


class Amount(NamedTuple):
    text: str  # as the log has it
    size: float  # bytes


class GpuMemory(NamedTuple):
    wanted: Amount
    capacity: Amount
    free: Amount
    allocated: Amount  # to this job's tensors
    unused: float  # bytes that PyTorch holds, in pieces too small for the request

    @property
    def taken_by_others(self) -> float:
        """The bytes in use that this job's PyTorch does not hold."""
        return self.capacity.size - self.free.size - self.allocated.size - self.unused


def gpu_memory_in(events: Iterable[Event]) -> GpuMemory | None:
    """Returns the sizes from the first out-of-memory error that gives them all, or None."""
    for event in events:
        amounts = {name: _amount(match) for name, form in _WORDINGS.items() if (match := re.search(form, event.text))}
        unused, reserved = amounts.pop("unused", None), amounts.pop("reserved", None)
        if len(amounts) < len(GpuMemory._fields) - 1 or not amounts["capacity"].size:
            continue
        if unused:
            return GpuMemory(**amounts, unused=unused.size)
        if reserved:
            return GpuMemory(**amounts, unused=reserved.size - amounts["allocated"].size)
    return None


def _amount(match: re.Match[str]) -> Amount:
    text = next(filter(None, match.groups()))
    count, unit = text.split()
    return Amount(text, float(count) * _BYTES[unit])
