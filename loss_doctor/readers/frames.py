"""Logs from polars tables, wide or long, with one run or several."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import Column, Log, Origin, Role
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.cells import to_numbers
from loss_doctor.readers.naming import NAME_KEYS, PHASE_KEYS, RUN_KEYS, in_phase, is_summary, without_summary
from loss_doctor.readers.store import ColumnStore, split_runs

if TYPE_CHECKING:
    import polars as pl

_CHART_EXTREME = re.compile(r"(.+) - (.+)__(MIN|MAX)")
# More unreadable cells than this, and the column is not what we take it for.
_MOST_UNREADABLE_SHARE = 0.2


class FrameLog:
    """Collects the batches of one table."""

    def __init__(self, names: list[str], options: ReadOptions, decimal_comma: bool = False) -> None:
        self.store = ColumnStore()
        self._options, self._decimal_comma = options, decimal_comma
        lowered = {name.lower(): name for name in names}
        self._run_key, self._phase_key, self._name_key = (
            next((lowered[key] for key in keys if key in lowered), None) for keys in (RUN_KEYS, PHASE_KEYS, NAME_KEYS)
        )
        self._value_key = lowered.get("value") if self._name_key else None
        self._charted = {f"{m[1]} - {m[2]}": (m[1], m[2]) for name in names if (m := _CHART_EXTREME.fullmatch(name))}
        self.labels = [key for key in (self._run_key, self._phase_key, self._value_key and self._name_key) if key]
        self.numeric = [name for name in names if name not in self.labels and self._is_wanted(name)]
        self._unread = tuple(self._metric(name) for name in names if name not in self.numeric + self.labels)
        self._run_names: dict[str, int] = {}
        self._unreadable: dict[str, tuple[int, str]] = {}

    def _metric(self, name: str) -> str:
        charted = self._charted.get(name.removesuffix("__MAX").removesuffix("__MIN"))
        return charted[1] if charted else name

    def _is_wanted(self, name: str) -> bool:
        if name.endswith("__MIN") and self._charted:
            return False
        return (
            self._options.keeps(self._options.role(self._metric(name))) or name == self._value_key or is_summary([name])
        )

    def add(self, frame: pl.DataFrame) -> None:
        if self._run_key:
            for run, _ in _label_groups(frame[self._run_key]):
                self._run_names.setdefault(run, len(self._run_names))
            codes = frame[self._run_key].cast(str).fill_null("").replace_strict(self._run_names).to_numpy()
            self.store.add(self.store.id_of("run", Role.RUN), np.arange(len(frame)), codes.astype(np.float64))
        phases = list(_label_groups(frame[self._phase_key])) if self._phase_key else []
        for name in self.numeric:
            rows, values = self._numbers(frame[name])
            metrics = (
                _label_groups(frame[self._name_key]) if self._name_key and name == self._value_key else [(name, None)]
            )
            for metric, where in metrics:
                self._add_metric(metric, *_within(rows, values, where), phases)
        self.store.rows += len(frame)

    def _add_metric(self, name: str, rows: Ints, values: Floats, phases: list[tuple[str, Ints]]) -> None:
        role = self._options.role(self._metric(name))
        for phase, where in phases if role is Role.LOSS else ():
            if (renamed := in_phase(name, phase, self._options))[0] != name:
                self.store.add(self.store.id_of(*renamed), *_within(rows, values, where))
                others = ~np.isin(rows, where)
                rows, values = rows[others], values[others]
        self.store.add(self.store.id_of(name, role), rows, values)

    def _numbers(self, cells: pl.Series) -> tuple[Ints, Floats]:
        """The rows that hold a number, and those numbers. An empty cell is "not logged", never NaN."""
        role = self._options.role(self._metric(cells.name))
        numbers, strange = to_numbers(cells, role, self._decimal_comma)
        if len(strange) and role in (Role.LOSS, Role.EVAL_LOSS):
            count, example = self._unreadable.get(cells.name, (0, strange[0]))
            self._unreadable[cells.name] = (count + len(strange), example)
        if not numbers.null_count():
            return np.arange(len(numbers)), numbers.to_numpy()
        return np.flatnonzero(numbers.is_not_null().to_numpy()), numbers.drop_nulls().to_numpy()

    def logs(self, format_name: str, origin: Origin, notices: list[str]) -> list[Log]:
        columns = self.store.columns()
        for name, (count, example) in self._unreadable.items():
            read = sum(len(column.row) for column in columns if column.name == name)
            message = f"{count:,} cell(s) of {name} hold no number, such as {example[:40]!r}"
            if read and count > max(2, _MOST_UNREADABLE_SHARE * (read + count)):
                raise LossDoctorError(f"{message}. Save the column as plain numbers.")
            notices = [*notices, f"{message}; they were left out."]
        log = without_summary(
            Log(format_name, origin, columns, notices=tuple(notices), unread=tuple(dict.fromkeys(self._unread)))
        )
        return self._chart_runs(log) if self._charted else split_runs(log, list(self._run_names))

    def _chart_runs(self, log: Log) -> list[Log]:
        """A wandb chart has columns for each run. Its buckets are averaged, so a spike may show only in __MAX."""
        named = {column.name: column for column in log.columns}
        shared = [column for column in log.columns if self._metric(column.name) == column.name]
        runs: dict[str, list[Column]] = {}
        for name, (run, metric) in self._charted.items():
            if name in named:
                mean, highest = named[name], named.get(f"{name}__MAX")
                runs.setdefault(run, list(shared)).append(replace(mean, name=metric))
                grouped = run.startswith("Group:")
                if (
                    highest
                    and mean.role is Role.LOSS
                    and not grouped
                    and not np.array_equal(mean.value, highest.value, equal_nan=True)
                ):
                    runs[run].append(replace(highest, name=f"{metric}__MAX", role=Role.PEAK))
        notice = "Chart exports may be sampled, so a short spike can be missing."
        found = [
            replace(log, format="wandb-chart", name=run, columns=tuple(c), notices=(*log.notices, notice))
            for run, c in runs.items()
        ]
        return found or [log]


def _label_groups(labels: pl.Series) -> Iterator[tuple[str, Ints]]:
    table = labels.cast(str).fill_null("").rename("label").to_frame().with_row_index("row")
    for (label,), part in table.group_by("label", maintain_order=True):
        yield str(label), part["row"].to_numpy().astype(np.int64)


def _within(rows: Ints, values: Floats, where: Ints | None) -> tuple[Ints, Floats]:
    inside = slice(None) if where is None else np.isin(rows, where)
    return rows[inside], values[inside]
