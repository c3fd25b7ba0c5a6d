"""Trackio's local store: an SQLite database for each project, or on a network's disk a folder of fragments."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from loss_doctor.model.log import CLOCK, RECORD_STEP, Column, Log, Origin
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.database import MAGIC, DatabaseReader, columns_of, is_at_rest, opened
from loss_doctor.readers.records import Record, distinct_names, number_in, seconds_in
from loss_doctor.readers.stream import TextStream
from loss_doctor.readers.wandb_history import HistoryTable

if TYPE_CHECKING:
    from sqlite3 import Connection

# The system metrics that a rule can use. The host's own memory counts other jobs too.
_SAMPLED = re.compile(r"gpu/\d+/(utilization|allocated_memory)")
_UNITS = {"utilization": "%", "allocated_memory": "GiB"}


class _TrackioRun:
    def __init__(self, options: ReadOptions) -> None:
        self.history = HistoryTable(options)
        self.samples: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
        self.name = ""
        self.config = b"{}"
        self.unreadable = 0
        self.log: Log | None = None  # cached until the run changes

    def add_samples(self, records: Iterable[Record]) -> None:
        for record in records:
            for match in filter(None, map(_SAMPLED.fullmatch, record)):
                key, measure = match[0], match[1]
                if (value := number_in(record[key])) is not None:
                    self.samples[f"system/{key}", _UNITS[measure]].append((number_in(record[CLOCK]) or 0, value))

    def build_log(self, name: str, file: Path, options: ReadOptions) -> Log:
        config = {key: value for key, value in (_decoded(self.config) or {}).items() if not key.startswith("_")}
        columns, notices = self.history.columns()
        if clock := next((column for column in columns if column.name == CLOCK), None):
            columns = self._in_time_order(columns, clock)
        if self.unreadable:
            notices.append(f"{self.unreadable:,} damaged record(s) were skipped.")
        facts = options.formats.facts_in("\n".join(f"{key}: {json.dumps(value)}" for key, value in config.items()))
        origin = Origin(str(file))
        return Log("trackio", origin, tuple(columns), name, facts=facts, hyperparameters=config, notices=tuple(notices))

    def _in_time_order(self, columns: list[Column], clock: Column) -> list[Column]:
        """Sorts the rows by time, since records that could not be sent are stored late, and adds the system metrics.

        Each sample of those goes on the row that follows it.
        """
        order = np.argsort(clock.value, kind="stable")
        new_row = np.argsort(order)
        columns = [replace(column, row=new_row[column.row]).joined() for column in columns]
        for (name, unit), samples in self.samples.items():
            times, values = map(np.array, zip(*sorted(samples), strict=True))
            sampled = Column(name, np.searchsorted(clock.value[order], times), values, unit)
            columns.append(sampled.select((sampled.row > 0) & (sampled.row < len(order))))
        return [column for column in columns if len(column)]


class TrackioReader(DatabaseReader):
    name = "trackio"
    tracker = "Trackio"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        import sqlite3

        if not head.startswith(MAGIC):
            return False
        try:
            with opened(file, is_at_rest(file)) as database:
                return {"run_name", "metrics"} <= columns_of(database, "metrics")
        except (sqlite3.Error, UnicodeError):  # locked or damaged, which reading will report
            return b"run_name TEXT NOT NULL" in head

    def forget(self) -> None:
        self._runs: dict[str, _TrackioRun] = defaultdict(lambda: _TrackioRun(self.options))

    def read(self, database: Connection) -> None:
        for run, records in self._new_records(database, "metrics", "step"):
            run.history.add_records(records)
        if columns_of(database, "system_metrics"):
            for run, records in self._new_records(database, "system_metrics", "NULL"):
                run.add_samples(records)
        if columns_of(database, "configs"):
            configs = f"SELECT {_id_in(database, 'configs')}, CAST(config AS BLOB) FROM configs"
            for key, config in database.execute(configs).fetchall():
                run = self._runs[key]
                if run.config != config:
                    run.config = config
                    run.log = None

    def logs(self) -> list[Log]:
        runs = {key: run for key, run in self._runs.items() if run.history.store.rows or run.unreadable}
        logs = []
        for key, name in distinct_names({key: run.name for key, run in runs.items()}).items():
            run = runs[key]
            if run.log is None or run.log.name != name:
                run.log = run.build_log(name, self.files[0], self.options)
            logs.append(run.log)
        return logs

    def _new_records(
        self, database: Connection, table: str, step_column: str
    ) -> Iterator[tuple[_TrackioRun, list[dict[str, Any]]]]:
        columns = f"{_id_in(database, table)}, run_name, timestamp, {step_column}, CAST(metrics AS BLOB)"
        for rows in self.new_rows(database, table, columns):
            records: dict[_TrackioRun, list[dict[str, Any]]] = defaultdict(list)
            for _, key, name, stamp, step, text in rows:
                run = self._runs[key]
                run.name = str(name)
                run.log = None
                record = _decoded(text)
                time = seconds_in(str(stamp))
                if record is None or time is None:
                    run.unreadable += 1
                else:
                    records[run].append({**record, CLOCK: time, RECORD_STEP: step})
            yield from records.items()


class TrackioInboxReader(DocumentReader):
    """Reads the fragments `inbox/WRITER/NNNNNNNN.jsonl`, of which Trackio writes one at each flush."""

    name = "trackio-inbox"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return {"v", "kind", "project", "run", "run_id"} <= set(_decoded(head.partition(b"\n")[0]) or ())

    @staticmethod
    def run_key(file: Path) -> Path:
        return file.parent.parent if file.stem.isdecimal() else file

    def read(self) -> list[Log]:
        runs: dict[str, _TrackioRun] = defaultdict(lambda: _TrackioRun(self.options))
        for file in self.files:
            lines = b"".join(TextStream(file, self.options.on_bytes).chunks()).splitlines()
            run = None
            for entry in (_decoded(line) for line in lines if line.strip()):
                if entry is not None:
                    run = runs[str(entry.get("run_id"))]
                    _add_entry(run, entry)
                elif run:
                    run.unreadable += 1
        names = distinct_names({key: run.name for key, run in runs.items()})
        return [runs[key].build_log(name, self.files[0], self.options) for key, name in names.items()]


def _add_entry(run: _TrackioRun, entry: Record) -> None:
    run.name = str(entry.get("run"))
    if entry.get("config"):
        run.config = json.dumps(entry["config"]).encode()
    metrics = entry.get("metrics")
    time = seconds_in(str(entry.get("timestamp")))
    if not isinstance(metrics, dict) or time is None:
        return
    if entry.get("kind") == "metric":
        run.history.add_records([{**metrics, CLOCK: time, RECORD_STEP: entry.get("step")}])
    else:
        run.add_samples([{**metrics, CLOCK: time}])


def _id_in(database: Connection, table: str) -> str:
    """Returns the column that identifies a run. Older stores know a run by its name alone."""
    return "run_id" if "run_id" in columns_of(database, table) else "run_name"


def _decoded(text: bytes) -> Record | None:
    try:
        record = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return None
    return record if isinstance(record, dict) else None
