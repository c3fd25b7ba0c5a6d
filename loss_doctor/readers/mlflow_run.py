"""One MLflow run, as it grows. It is the same from a folder, a database and a server."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import CLOCK, RECORD_STEP, Event, EventKind, Fact, Log, Origin
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.store import ColumnStore, GrowingArray

Point = tuple[float, float, float]  # milliseconds, step, value

# An exit hook writes FINISHED after an uncaught exception too.
_STATUS_KINDS = {"FINISHED": EventKind.CLOSED, "KILLED": EventKind.INTERRUPT}
_FAILED_NOTICE = "MLflow marks this run FAILED, as it does after an exception and after Ctrl-C alike."
# A number as Python prints it. "007" and "12e45678" are names.
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(?:\.\d+)?(?:e[-+]?\d\d?)?")
_LITERALS = {"True": True, "False": False, "None": None}


class MlflowRun:
    def __init__(self, file: str, options: ReadOptions) -> None:
        self._file = file
        self._options = options
        self._points: dict[str, GrowingArray] = {}
        self._params: dict[str, str] = {}
        self._facts: dict[Fact, str] | None = None
        self._name = self._status = ""
        self._log: Log | None = None

    def add(self, key: str, points: Sequence[Point] | Floats) -> None:
        if len(points):
            self._points.setdefault(key, GrowingArray(np.float64)).extend(np.array(points, np.float64).ravel())
            self._log = None

    def points(self, key: str) -> Floats:
        """Returns a metric's points as rows of milliseconds, step and value, in the order that they were added."""
        return self._points[key].view.reshape(-1, 3) if key in self._points else np.empty((0, 3))

    def forget(self, key: str) -> None:
        if self._points.pop(key, None):
            self._log = None

    def add_params(self, params: Mapping[str, str]) -> None:
        if not params.items() <= self._params.items():
            self._params.update(params)
            self._log = self._facts = None

    def describe(self, name: str, status: str) -> None:
        if (name, status) != (self._name, self._status):
            self._name, self._status = name, status
            self._log = None

    def log(self) -> Log:
        """Returns the run's log, which is the same object until the run changes."""
        if self._log is None:
            self._log = self._build_log()
        return self._log

    def _build_log(self) -> Log:
        params = sorted(self._params.items())
        if self._facts is None:
            self._facts = self._options.formats.facts_in("\n".join(f"{key}: {value}" for key, value in params))
        store = self._table()
        kind = _STATUS_KINDS.get(self._status)
        has_failed = self._status == "FAILED"
        return Log(
            "mlflow",
            Origin(self._file),
            store.columns(),
            self._name,
            events=(Event(kind, f"MLflow recorded the run as {self._status}", store.rows),) if kind else (),
            facts=self._facts | ({Fact.MARKED_FAILED: ""} if has_failed else {}),
            hyperparameters={key: _typed(value) for key, value in params},
            notices=(*store.notices, _FAILED_NOTICE) if has_failed else store.notices,
        )

    def _table(self) -> ColumnStore:
        """Returns a table with a row for each point, by time and then by step."""
        store = ColumnStore(self._options.vocabulary)
        keys = sorted(self._points)
        if not keys:
            return store
        parts = [self.points(key) for key in keys]
        times, steps, values = np.concatenate(parts).T
        order = np.lexsort((steps, times))
        rows = np.arange(len(times))
        store.add(store.id_of(CLOCK), rows, times[order] / 1000)
        store.add(store.id_of(RECORD_STEP), rows, steps[order])
        columns = np.repeat([store.id_of(key) for key in keys], list(map(len, parts)))
        # SQL stores keep infinity as the largest float.
        largest = np.abs(values) >= sys.float_info.max
        values[largest] = np.copysign(np.inf, values[largest])
        store.add_mixed(columns[order], rows, values[order])
        store.rows = len(rows)
        return store


def _typed(param: str) -> object:
    """Gives a param its type back, since MLflow keeps every param as text."""
    return json.loads(param) if _NUMBER.fullmatch(param) else _LITERALS.get(param, param)
