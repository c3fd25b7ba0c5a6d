"""Columns that grow as a reader goes, and can be looked at at any time without a copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from loss_doctor import limits
from loss_doctor.errors import LimitError
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import Column, Log, Role

ColumnKey = tuple[str, Role, tuple[str, ...]]


class Growing:
    def __init__(self, dtype: DTypeLike) -> None:
        self._array: NDArray[Any] = np.empty(0, dtype)
        self._length = 0

    def extend(self, values: NDArray[Any]) -> None:
        end = self._length + len(values)
        if end > len(self._array):
            # Spare room costs no memory until it is written to.
            larger = np.empty(2 * end, self._array.dtype)
            larger[: self._length] = self.view
            self._array = larger
        self._array[self._length : end] = values
        self._length = end

    @property
    def view(self) -> NDArray[Any]:
        return self._array[: self._length]


class ColumnStore:
    def __init__(self) -> None:
        self.rows = 0
        self._ids: dict[ColumnKey, int] = {}
        self._data: list[tuple[Growing, Growing]] = []

    def id_of(self, name: str, role: Role, counters: tuple[str, ...] = ()) -> int:
        key = (name, role, counters)
        if key not in self._ids:
            if len(self._ids) >= limits.SERIES:
                raise LimitError("its number of series", f"{limits.SERIES:,}")
            self._ids[key] = len(self._ids)
            self._data.append((Growing(np.int32), Growing(np.float64)))
        return self._ids[key]

    def add(self, column: int, rows: Ints, values: Floats) -> None:
        """Append to one column. Rows count from `self.rows`, which the caller advances after each batch."""
        self._data[column][0].extend(rows + self.rows)
        self._data[column][1].extend(values)

    def add_mixed(self, columns: Ints, rows: Ints, values: Floats) -> None:
        for column, members in groups(columns):
            self.add(column, rows[members], values[members])

    def columns(self) -> tuple[Column, ...]:
        return tuple(
            Column(name, role, rows.view, values.view, counters)
            for (name, role, counters), (rows, values) in zip(self._ids, self._data, strict=True)
            if len(rows.view)
        )


def groups(ids: Ints) -> Iterator[tuple[int, Ints]]:
    """Each id below 32,768 that occurs, with its places in order."""
    order = np.argsort(ids.astype(np.int16), kind="stable")  # a radix sort at this width
    start = 0
    counts = np.bincount(ids)
    for group in np.flatnonzero(counts).tolist():
        yield group, order[start : start + counts[group]]
        start += counts[group]


def split_runs(log: Log, names: Sequence[str]) -> list[Log]:
    """One log for each run, where a column says which of `names` a row belongs to."""
    owners = log.with_role(Role.RUN)
    shared = [column for column in log.columns if column.role is not Role.RUN]
    if not owners or len(names) < 2:
        return [replace(log, columns=tuple(shared))]
    parts: list[list[Column]] = [[] for _ in names]
    for column in shared:
        for run, members in groups(np.nan_to_num(owners[0].latest(column.row)).astype(np.int32)):
            parts[run].append(column.select(members))
    return [replace(log, name=name, columns=tuple(part)) for name, part in zip(names, parts, strict=True) if part]
