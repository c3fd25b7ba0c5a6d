"""Columns that grow as a reader goes, and can be looked at at any time without a copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from loss_doctor.errors import LimitError
from loss_doctor.formats.vocabulary import Vocabulary
from loss_doctor.model import limits
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import Column

LEFT_OUT = -1  # the id of a column that is not kept


class GrowingArray:
    """An array that can be appended to cheaply, as a list can."""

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
    """The columns of one log. Each is known by an id, and holds the rows that have a value and those values."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.rows = 0
        self.notices: tuple[str, ...] = ()
        self._vocabulary = vocabulary
        self._ids: dict[tuple[str, str], int] = {}
        self._data: list[tuple[GrowingArray, GrowingArray]] = []

    def id_of(self, name: str, unit: str = "") -> int:
        """Returns the id of a column, which is made if it is new, or LEFT_OUT if there are too many already."""
        if (name, unit) not in self._ids:
            if 2 * len(self._ids) >= limits.SERIES and not self._vocabulary.mentions_loss(name):
                self.notices = (f"Past {limits.SERIES // 2:,} series, only those named like a loss were kept.",)
                return LEFT_OUT
            if len(self._ids) >= limits.SERIES:
                raise LimitError("its number of series", f"{limits.SERIES:,}")
            self._ids[name, unit] = len(self._ids)
            self._data.append((GrowingArray(np.int32), GrowingArray(np.float64)))
        return self._ids[name, unit]

    def add(self, column: int, rows: Ints, values: Floats) -> None:
        """Appends to one column. Rows count from `self.rows`, which the caller advances after each batch."""
        if column != LEFT_OUT:
            self._data[column][0].extend(rows + self.rows)
            self._data[column][1].extend(values)

    def add_readings(self, column: int, readings: Sequence[tuple[int, float]]) -> None:
        """Appends pairs of a row and a value to one column."""
        rows, values = zip(*readings, strict=True)
        self.add(column, np.array(rows), np.array(values))

    def add_mixed(self, columns: Ints, rows: Ints, values: Floats) -> None:
        """Appends each value to its own column."""
        for column, members in indices_by_id(columns - LEFT_OUT):  # shifted, so that no id is negative
            self.add(column + LEFT_OUT, rows[members], values[members])

    def add_table(self, names: Sequence[str], columns: Floats) -> None:
        """Appends a whole batch, in which NaN stands for no value, and advances `self.rows`."""
        is_logged = ~np.isnan(columns)
        every_row = np.arange(columns.shape[1])
        for name, column, logged in zip(names, columns, is_logged, strict=True):
            is_full = logged.all()
            rows = every_row if is_full else np.flatnonzero(logged)
            self.add(self.id_of(name), rows, column if is_full else column[rows])
        self.rows += len(every_row)

    def columns(self) -> tuple[Column, ...]:
        return tuple(
            Column(name, rows.view, values.view, unit)
            for (name, unit), (rows, values) in zip(self._ids, self._data, strict=True)
            if len(rows.view)
        )


def indices_by_id(ids: Ints) -> Iterator[tuple[int, Ints]]:
    """Yields each id that occurs, with the indices at which it does, in order. Ids must be from 0 to 32,767."""
    order = np.argsort(ids.astype(np.int16), kind="stable")  # a radix sort at this width
    start = 0
    counts = np.bincount(ids)
    for group in np.flatnonzero(counts).tolist():
        yield group, order[start : start + counts[group]]
        start += counts[group]
