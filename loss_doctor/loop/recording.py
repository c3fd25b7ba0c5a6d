"""The numbers that a training loop has logged so far."""

from __future__ import annotations

import math
from array import array
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from loss_doctor.model import limits
from loss_doctor.model.log import Column

STEP = "global_step"  # a name that outranks other counters, and lets an epoch explain a count that starts over


def as_number(value: Any) -> Any:
    """Returns a logged value as a float, or None if it is no single number.

    A tensor on a GPU is returned as a copy, since to read it would wait for the device.
    """
    if isinstance(value, float):
        return float(value)
    if isinstance(value, bool | np.bool_):
        return None
    try:
        if hasattr(value, "detach"):
            if not getattr(value, "is_cpu", True):
                return value.detach().clone() if value.numel() == 1 else None
            return float(value.item() if hasattr(value, "item") else value.detach())
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except OverflowError:
        return math.inf
    except Exception:  # each framework refuses in its own way
        return None


class Recording:
    """A sparse table with a row for each record, at 12 bytes a value."""

    def __init__(self) -> None:
        self.rows = 0
        self.is_full = False  # a series has been dropped, for being one too many
        self._cells: dict[str, tuple[array[int], array[float]]] = {}  # the rows and values of each series

    @property
    def names(self) -> Collection[str]:
        return self._cells.keys()

    def add(self, record: Mapping[str, float]) -> None:
        for name, value in record.items():
            if (cells := self._cells.get(name)) is None:
                if len(self._cells) >= limits.SERIES:
                    self.is_full = True
                    continue
                cells = self._cells[name] = array("i"), array("d")
            cells[0].append(self.rows)
            cells[1].append(value)
        self.rows += 1

    def not_finite_streak(self, name: str, most: int) -> int:
        """Returns how many of the series' last readings are NaN or infinite, counted up to `most`."""
        values = self._cells[name][1] if name in self._cells else ()
        streak = 0
        while streak < min(most, len(values)) and not math.isfinite(values[-1 - streak]):
            streak += 1
        return streak

    def columns(self) -> tuple[Column, ...]:
        """Returns a copy of each series, so that a diagnosis stays as it was."""
        return tuple(Column(name, np.array(rows), np.array(values)) for name, (rows, values) in self._cells.items())
