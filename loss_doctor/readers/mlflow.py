"""MLflow's two local stores: a folder of metric files, and an SQLite database."""

from __future__ import annotations

import math
import re
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from loss_doctor.errors import LossDoctorError, NothingToJudge
from loss_doctor.model.log import Event, EventKind, Log, Origin
from loss_doctor.readers.base import DocumentReader, ReadOptions
from loss_doctor.readers.records import Scalar, number_in, scalar_log
from loss_doctor.readers.stream import Stream, decode

_METRIC_LINE = re.compile(rb"\d{12,14} \S+ -?\d+[ \r\n]")
_STATUS_NAMES = {"3": "FINISHED", "4": "FAILED", "5": "KILLED"}
# An exit hook writes FINISHED after an uncaught exception too.
_STATUS_KINDS = {"FINISHED": EventKind.CLOSED, "KILLED": EventKind.INTERRUPT}


def _log(file: Path, scalars: list[Scalar], status: str, settings: str, options: ReadOptions) -> Log:
    log = scalar_log("mlflow", Origin(str(file)), sorted(scalars, key=lambda scalar: scalar[:2]), options)
    kind = _STATUS_KINDS.get(status)
    ending = (Event(kind, f"MLflow recorded the run as {status}", len(scalars)),) if kind else ()
    notices = ("MLflow marks this run FAILED, as it does after an exception and after Ctrl-C alike.",) * (
        status == "FAILED"
    )
    return replace(
        log, events=(*log.events, *ending), facts=options.formats.facts_in(settings), notices=(*log.notices, *notices)
    )


def _metrics_folder(file: Path) -> Path | None:
    """A slash in a metric's name makes a folder, which may itself be called "metrics"."""
    folders = [folder for folder in file.parents if folder.name == "metrics"]
    return next((folder for folder in folders if (folder.parent / "meta.yaml").is_file()), next(iter(folders), None))


class MlflowFileReader(DocumentReader):
    name = "mlflow"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return bool(_METRIC_LINE.match(head))

    @staticmethod
    def run_key(file: Path) -> Path:
        return (_metrics_folder(file) or file).parent

    def watched(self) -> list[Path]:
        return [*self.files, *self.run_key(self.files[0]).glob("meta.yaml")]

    def read(self) -> list[Log]:
        scalars: list[Scalar] = []
        for file in self.files:
            name = file.relative_to(_metrics_folder(file) or file.parent).as_posix()
            for line in decode(b"".join(Stream(file, self.options.on_bytes).chunks())).split("\n")[:-1]:
                match [number_in(part) for part in line.split()[:3]]:
                    case [float(milliseconds), float(value), float(step)]:
                        scalars.append((milliseconds / 1000, step, name, value))
        run = self.run_key(self.files[0])
        lines = (line for file in run.glob("meta.yaml") for line in decode(file.read_bytes()).splitlines())
        meta = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        # The store keeps deleted runs, and copies a run's metrics to each model that it logged.
        if meta.get("lifecycle_stage") == "deleted" or "model_id" in meta:
            return []
        settings = "\n".join(
            f"{file.name}: {decode(file.read_bytes())}" for file in run.glob("params/*") if file.is_file()
        )
        return [_log(self.files[0], scalars, _STATUS_NAMES.get(meta.get("status", ""), ""), settings, self.options)]


class MlflowDatabaseReader(DocumentReader):
    name = "mlflow-sqlite"

    @staticmethod
    def recognises(file: Path, head: bytes, options: ReadOptions) -> bool:
        return head.startswith(b"SQLite format 3\0")

    def watched(self) -> list[Path]:
        journal = Path(f"{self.files[0]}-wal")
        return [*self.files, journal] if journal.exists() else self.files

    def read(self) -> list[Log]:
        import sqlite3

        file = self.files[0]
        try:
            with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as database:
                if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'metrics'").fetchone():
                    raise NothingToJudge("it is an SQLite database, but not MLflow's.")
                logs = []
                runs = "SELECT run_uuid, name, status FROM runs WHERE lifecycle_stage != 'deleted' ORDER BY start_time"
                for run, name, status in database.execute(runs).fetchall():
                    metrics = "SELECT timestamp, step, key, value, is_nan FROM metrics WHERE run_uuid = ?"
                    scalars = [
                        (time / 1000, float(step), str(key), _stored_value(value, is_nan))
                        for time, step, key, value, is_nan in database.execute(metrics, (run,))
                    ]
                    settings = database.execute("SELECT key, value FROM params WHERE run_uuid = ?", (run,))
                    text = "\n".join(f"{key}: {value}" for key, value in settings)
                    logs.append(replace(_log(file, scalars, status, text, self.options), name=str(name or run)))
        except (sqlite3.Error, TypeError, ValueError) as error:
            raise LossDoctorError(f"it is an SQLite database, but not a readable MLflow store ({error}).") from error
        return logs


def _stored_value(value: float, is_nan: int) -> float:
    """SQLite has no NaN, so MLflow keeps a flag; and it stores infinity as the largest float."""
    if is_nan:
        return math.nan
    return math.copysign(math.inf, value) if abs(value) >= sys.float_info.max else float(value)
