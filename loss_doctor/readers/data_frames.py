"""Logs from polars data frames, wide or long, with one run or several."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import Column, Log, Origin
from loss_doctor.readers.amounts import amounts_in, has_amounts
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.cells import to_numbers
from loss_doctor.readers.row_labels import LabelKeys, RowLabels
from loss_doctor.readers.store import ColumnStore

if TYPE_CHECKING:
    import polars as pl

_HIGHEST, _LOWEST = "__MAX", "__MIN"


class DataFrameTable:
    """Collects the batches of one table, and makes logs of them."""

    def __init__(self, options: ReadOptions) -> None:
        self._vocabulary = options.vocabulary
        self._store = ColumnStore(options.vocabulary)
        self._labels = RowLabels()
        self._unreadable: dict[str, tuple[int, str]] = {}

    def add(self, frame: pl.DataFrame, decimal_comma: bool = False) -> None:
        texts = [column.name for column in frame if not column.dtype.is_numeric()]
        keys = LabelKeys.among(texts, (name for name in frame.columns if name not in texts), self._vocabulary)
        runs = _texts(frame[keys.run]) if keys.run else None
        splits = _texts(frame[keys.split]) if keys.split else None
        self._labels.extend(len(frame), runs, splits)
        for cells in frame:
            if cells.name in (keys.run, keys.metric):
                continue
            if cells.name in texts and has_amounts(cells.name, self._vocabulary) and self._add_amounts(cells):
                continue
            rows, values = self._numbers(cells, decimal_comma)
            if keys.metric and cells.name == keys.value:
                columns = np.array([self._store.id_of(name) for name in _texts(frame[keys.metric])], np.int64)
                self._store.add_mixed(columns[rows], rows, values)
            else:
                self._store.add(self._store.id_of(cells.name), rows, values)
        self._store.rows += len(frame)

    def add_numbers(self, names: list[str], columns: Floats) -> bool:
        """Adds columns in which NaN is an empty cell. Returns False instead if one of them labels the rows."""
        if any(LabelKeys.among((), names, self._vocabulary)):
            return False
        self._labels.extend(columns.shape[1], None, None)
        self._store.add_table(names, columns)
        return True

    def _add_amounts(self, cells: pl.Series) -> bool:
        """Adds a column whose cells carry units, as "20.1 GiB" does. Returns whether it was such a column."""
        if cells.dtype.to_python() is not str or not cells.str.contains(r"\d ?[A-Za-z]*[BbMG%]\s*$").any():
            return False
        found: dict[tuple[str, str], list[tuple[int, float]]] = {}
        for row, text in enumerate(_texts(cells)):
            for name, unit, value in amounts_in(cells.name, text):
                found.setdefault((name, unit), []).append((row, value))
        for (name, unit), readings in found.items():
            self._store.add_readings(self._store.id_of(name, unit), readings)
        return bool(found)

    def _numbers(self, cells: pl.Series, decimal_comma: bool) -> tuple[Ints, Floats]:
        """Returns the rows that hold a number, and those numbers. An empty cell is "not logged", never NaN."""
        numbers, unreadable = to_numbers(cells, self._vocabulary, decimal_comma)
        if len(unreadable):
            count, example = self._unreadable.get(cells.name, (0, unreadable[0]))
            self._unreadable[cells.name] = (count + len(unreadable), example)
        if not numbers.null_count():
            return np.arange(len(numbers)), numbers.to_numpy()
        return np.flatnonzero(numbers.is_not_null().to_numpy()), numbers.drop_nulls().to_numpy()

    def logs(self, format_name: str, origin: Origin, notices: list[str]) -> list[Log]:
        all_notices = (*notices, *self._store.notices)
        log = Log(format_name, origin, self._store.columns(), notices=all_notices, unreadable=dict(self._unreadable))
        return _chart_runs(log) or self._labels.logs(log)


def _texts(labels: pl.Series) -> list[str]:
    """Returns a column of labels as text. Whole numbers lose their ".0"."""
    if labels.dtype.is_float() and (labels % 1 == 0).all():
        labels = labels.cast(int, strict=False)
    return labels.cast(str).str.strip_chars().fill_null("").to_list()


def _chart_runs(log: Log) -> list[Log]:
    """Returns a log for each run of an exported wandb chart, or none if the table is no such chart.

    A chart has the columns "RUN - METRIC", and the same with the extremes of each averaged bucket.
    """
    named = {column.name: column for column in log.columns}
    # Where the extremes were deleted, several columns that end alike still tell of a chart.
    metrics = Counter(name.rpartition(" - ")[2] for name in named if " - " in name)
    lacks_extremes = not any(name.endswith(_HIGHEST) for name in named) and max(metrics.values(), default=0) > 1
    charted = [name for name in named if " - " in name and (name + _HIGHEST in named or lacks_extremes)]
    chart_names = {name + suffix for name in charted for suffix in ("", _HIGHEST, _LOWEST)}
    shared = [column for column in log.columns if column.name not in chart_names]
    runs: dict[str, list[Column]] = {}
    for name in charted:
        run, _, metric = name.rpartition(" - ")
        mean, highest = named[name], named.get(name + _HIGHEST, named[name])
        runs.setdefault(run, []).append(replace(mean, name=metric))
        # In a group, the extremes are those of its runs.
        if not run.startswith("Group:") and not np.array_equal(mean.value, highest.value, equal_nan=True):
            runs[run].append(replace(highest, name=metric + _HIGHEST))
    notices = (*log.notices, "Chart exports may be sampled, so a short spike can be missing.")
    logs = []
    for run, columns in runs.items():
        end = max(column.row[-1] for column in columns)  # the table goes on for as long as its longest run
        steps = (column.select(column.row <= end) for column in shared if column.row[0] <= end)
        logs.append(replace(log, format="wandb-chart", name=run, columns=(*steps, *columns), notices=notices))
    return logs
