"""Logs from sources that a library hands over as Python objects."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from loss_doctor import limits
from loss_doctor.errors import LimitError
from loss_doctor.model.log import CLOCK, RECORD_STEP, Column, Log, Origin, Role
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.naming import PHASE_KEYS, in_phase, is_summary, scalar_role, without_summary

Scalar = tuple[float, float, str, float]  # time, step, name, value


def number_in(value: object) -> float | None:
    """A JSON value as a number. Strict JSON writes NaN as a string."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf
    except ValueError:
        return None


def flattened(record: Mapping[str, object], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    if depth > limits.JSON_DEPTH:
        raise LimitError("its JSON nesting", f"{limits.JSON_DEPTH} levels")
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


class _Cells:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._cells: dict[tuple[str, Role], tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))

    def add(self, name: str, role: Role, row: int, value: float) -> None:
        rows, values = self._cells[name, role]
        rows.append(row)
        values.append(value)
        if len(self._cells) > limits.SERIES:
            raise LimitError("its number of series", f"{limits.SERIES:,}")

    def log(self, format_name: str, origin: Origin) -> Log:
        columns = tuple(
            Column(name, role, np.array(rows, np.int32), np.array(values, np.float64))
            for (name, role), (rows, values) in self._cells.items()
            if self._options.keeps(role) or is_summary([name])
        )
        unread = tuple(name for name, role in self._cells if role is Role.OTHER)
        return without_summary(Log(format_name, origin, columns, unread=unread))


def record_log(format_name: str, origin: Origin, records: Iterable[Mapping[str, object]], options: ReadOptions) -> Log:
    """One row for each mapping of names to values."""
    cells = _Cells(options)
    for row, record in enumerate(records):
        phase = next((str(record[key]) for key in PHASE_KEYS if key in record), "")
        for key, value in flattened(record):
            if (number := number_in(value)) is not None:
                cells.add(*in_phase(key, phase, options), row, number)
    return cells.log(format_name, origin)


def scalar_log(format_name: str, origin: Origin, scalars: Sequence[Scalar], options: ReadOptions) -> Log:
    """One row for each named value with a step and a time of its own."""
    cells = _Cells(options)
    for row, (time, step, name, value) in enumerate(scalars):
        cells.add(CLOCK, Role.TIME, row, time)
        cells.add(RECORD_STEP, Role.STEP, row, step)
        cells.add(name, scalar_role(name, options), row, value)
    return cells.log(format_name, origin)
