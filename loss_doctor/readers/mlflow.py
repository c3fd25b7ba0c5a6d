"""MLflow's two local stores: a folder of metric files, and an SQLite database."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from loss_doctor.display.wording import listed
from loss_doctor.errors import NothingToJudge
from loss_doctor.model.log import Log
from loss_doctor.readers.base import Reader, ReadOptions
from loss_doctor.readers.database import MAGIC, DatabaseReader, columns_of, stamp_of
from loss_doctor.readers.encoding import decode
from loss_doctor.readers.mlflow_run import MlflowRun, Point
from loss_doctor.readers.records import distinct_names
from loss_doctor.readers.stream import TextStream

if TYPE_CHECKING:
    from sqlite3 import Connection

_METRIC_LINE = re.compile(rb"\d{12,14} \S+ -?\d+[ \r\n]")
_META = "meta.yaml"
_HAS_FAILED = re.compile(rb"(?m)^status: 4\b")
_STATUS_NAMES = {"3": "FINISHED", "4": "FAILED", "5": "KILLED"}


def _metrics_folder(file: Path) -> Path | None:
    """Returns the run's `metrics` folder. A slash in a metric's name makes a folder, which may have that name too."""
    folders = [folder for folder in file.parents if folder.name == "metrics"]
    for folder in folders:
        if (folder.parent / _META).is_file():
            return folder
    return folders[0] if folders else None


class _MetricFile:
    def __init__(self, file: Path, options: ReadOptions) -> None:
        self.key = file.relative_to(_metrics_folder(file) or file.parent).as_posix()
        self.stream = TextStream(file, options.on_bytes)
        self.unfinished = b""

    def new_points(self) -> Iterator[list[Point]]:
        for chunk in self.stream.chunks():
            *lines, self.unfinished = (self.unfinished + chunk).split(b"\n")
            yield _points_in(lines)


def _points_in(lines: list[bytes]) -> list[Point]:
    points = []
    for line in lines:
        with suppress(ValueError):
            milliseconds, value, step = map(float, line.split()[:3])
            points.append((milliseconds, step, value))
    return points


class MlflowFileReader(Reader):
    name = "mlflow"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(files, options)
        self._folder = self.run_key(self.files[0])
        self._metric_files = [file for file in files if file.name != _META]
        self._watched = [str(file) for file in (self._folder / _META, self._folder / "params", *self._metric_files)]
        self._is_run = True
        self._cut_off: list[str] = []  # the keys of the metrics whose last line is cut off
        self._stamps: Sequence[object] = ()  # one for each watched file
        self._start_over()

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        if file.name == _META:  # all that there is of a run that failed before its first metric
            has_failed = b"\nlifecycle_stage: active" in b"\n" + head and _HAS_FAILED.search(head)
            return bool(has_failed) and not any(file.parent.glob("metrics/*"))
        return bool(_METRIC_LINE.match(head))

    @staticmethod
    def run_key(file: Path) -> Path:
        if file.name == _META:
            return file.parent
        return (_metrics_folder(file) or file).parent

    def poll(self, final: bool) -> bool:
        stamps = [stamp_of(file) for file in self._watched]
        if stamps == self._stamps and not final:
            return False
        metric_stamps = zip(self._metrics, self._stamps[2:], stamps[2:], strict=True)
        grown = [metric for metric, old, new in metric_stamps if old != new]
        if any(metric.stream.replaced() for metric in grown):
            self._start_over()
            grown = self._metrics
        for metric in grown:
            for points in metric.new_points():
                self._run.add(metric.key, points)
        self._cut_off = [metric.key for metric in self._metrics if final and not self._take_last_line(metric)]
        if final or stamps[:2] != self._stamps[:2]:
            self._read_meta_and_params()
        has_changed = stamps != self._stamps
        self._stamps = stamps
        return has_changed

    def logs(self) -> list[Log]:
        log = self._run.log()
        if self._cut_off:
            notice = f"The last line of {listed(self._cut_off)} is cut off and was left out."
            log = replace(log, notices=(*log.notices, notice))
        return [log] if self._is_run else []

    def outdated(self) -> bool:
        return False

    def _start_over(self) -> None:
        self._metrics = [_MetricFile(file, self.options) for file in self._metric_files]
        self._run = MlflowRun(str(self.files[0]), self.options)
        self._stamps = [()] * len(self._watched)

    def _take_last_line(self, metric: _MetricFile) -> bool:
        """Reads a last line that has no line end, or returns False if it is cut off.

        The step comes last on a line, so a cut makes it smaller than the step before.
        """
        last_step = self._run.points(metric.key)[-1:, 1]
        whole = [point for point in _points_in([metric.unfinished]) if (point[1] >= last_step).all()]
        if whole:
            self._run.add(metric.key, whole)
            metric.unfinished = b""
        return not metric.unfinished.strip()

    def _read_meta_and_params(self) -> None:
        lines = (line for file in self._folder.glob(_META) for line in decode(file.read_bytes()).splitlines())
        meta = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        # The store keeps deleted runs, and copies a run's metrics to each model that it logged.
        self._is_run = meta.get("lifecycle_stage") != "deleted" and "model_id" not in meta
        name = "" if self._metrics else meta.get("run_name", "")
        self._run.describe(name, _STATUS_NAMES.get(meta.get("status", ""), ""))
        params = self._folder / "params"
        files = (file for file in params.rglob("*") if file.is_file())
        self._run.add_params({file.relative_to(params).as_posix(): decode(file.read_bytes()) for file in files})


class MlflowDatabaseReader(DatabaseReader):
    name = "mlflow-sqlite"
    tracker = "MLflow"

    def __init__(self, files: Sequence[Path], options: ReadOptions, run: str = "", experiment: str = "") -> None:
        """Reads all runs, or only the `run` with that id, or only those of the `experiment` with that name."""
        super().__init__(files, options)
        self._condition = "1"
        if run:
            self._condition = f"run_uuid = {_literal(run)}"
        elif experiment:
            named = f"SELECT experiment_id FROM experiments WHERE name = {_literal(experiment)}"
            self._condition = f"run_uuid IN (SELECT run_uuid FROM runs WHERE experiment_id IN ({named}))"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return head.startswith(MAGIC)

    def forget(self) -> None:
        self._runs: dict[str, MlflowRun] = defaultdict(lambda: MlflowRun(str(self.files[0]), self.options))
        self._listed: list[tuple[str, str | None, str]] = []

    def read(self, database: Connection) -> None:
        if not columns_of(database, "metrics"):
            raise NothingToJudge("it is an SQLite database, but not MLflow's or Trackio's.")
        # The runs are listed before the points are read, so that a run listed as ended has all its points.
        active = f"SELECT run_uuid, name, status FROM runs WHERE lifecycle_stage != 'deleted' AND {self._condition}"
        runs = database.execute(f"{active} ORDER BY start_time").fetchall()
        for rows in self.new_rows(
            database, "metrics", "run_uuid, key, timestamp, step, value, is_nan", self._condition
        ):
            points: dict[tuple[str, str], list[Point]] = defaultdict(list)
            for _, run, key, time, step, value, is_nan in rows:
                # SQLite has no NaN, so MLflow keeps a flag.
                points[run, key].append((float(time), float(step), math.nan if is_nan else float(value)))
            for (run, key), series in points.items():
                self._runs[run].add(str(key), series)
        for rows in self.new_rows(database, "params", "run_uuid, key, value", self._condition):
            for _, run, key, value in rows:
                self._runs[run].add_params({str(key): str(value)})
        self._listed = runs

    def logs(self) -> list[Log]:
        names = distinct_names({run: str(name or "") for run, name, _ in self._listed})
        for run, _, status in self._listed:
            self._runs[run].describe(names[run], status)
        return [self._runs[run].log() for run in names]


def _literal(text: str) -> str:
    """Returns an SQL expression for a text. Spelled in hex, it needs no escaping."""
    return f"CAST(x'{text.encode(errors='replace').hex()}' AS TEXT)"
