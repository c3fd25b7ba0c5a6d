"""An `mlflow://` address where MLFLOW_TRACKING_URI names a store on disk. MLflow's client would write to it."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path, PurePath
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import yaml

from loss_doctor.display.masking import masked
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.model.log import Log
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.mlflow import MlflowDatabaseReader
from loss_doctor.sources.base import Piece, Source
from loss_doctor.sources.remote.addresses import MlflowAddress
from loss_doctor.sources.remote.mirrored import AddressedFiles

_DEFAULT_STORES = ("mlflow.db", "mlruns")
_DATABASE_SERVERS = ("postgresql", "mysql", "mssql")


def local_source(
    given: str,
    address: MlflowAddress,
    options: ReadOptions,
    on_found: Callable[[int], None] | None,
    written_after: float,
) -> Source | None:
    """Opens the address in an MLflow store on disk, or returns None if the runs are on a server."""
    if address.server:
        return None
    store = _store(os.environ.get("MLFLOW_TRACKING_URI", ""))
    if store is None:
        return None
    if not store.exists():
        raise LossDoctorError(f"MLFLOW_TRACKING_URI names {store}, which does not exist.")
    if store.is_file():
        return _DatabaseSource(given, store, address, options)
    for meta in store.glob(f"*/{address.run}/meta.yaml" if address.run else "*/meta.yaml"):
        if address.run or _name_in(meta) == address.experiment:
            return AddressedFiles(given, meta.parent, options, on_found, written_after=written_after)
    raise LossDoctorError(f"{store} has no such {'run' if address.run else 'experiment'}.")


def _store(uri: str) -> Path | None:
    """Returns the database file or the folder that a tracking URI names, or None if it names a server."""
    scheme = urlsplit(uri).scheme.partition("+")[0]
    if not uri:
        if default := next(filter(Path.exists, map(Path, _DEFAULT_STORES)), None):
            return default
        raise LossDoctorError("set MLFLOW_TRACKING_URI to the server or the store that has it.")
    if scheme in _DATABASE_SERVERS:
        raise LossDoctorError(
            f"MLFLOW_TRACKING_URI names a {scheme} database, which MLflow's client may migrate. "
            "Name an `mlflow server` in front of it."
        )
    if scheme == "sqlite":
        return Path(unquote(uri.partition(":///")[2].partition("?")[0]))
    if scheme == "file":
        return Path(url2pathname(urlsplit(uri).path))
    return Path(uri) if len(scheme) < 2 and uri != "databricks" else None  # one letter is a drive


def _name_in(meta: Path) -> object:
    try:
        return yaml.load(meta.read_bytes(), yaml.BaseLoader)["name"]
    except (yaml.YAMLError, KeyError, TypeError):
        return None


class _DatabaseSource(Source):
    def __init__(self, given: str, store: Path, address: MlflowAddress, options: ReadOptions) -> None:
        super().__init__(given)
        self._reader = MlflowDatabaseReader([store], options, address.run, address.experiment)
        self._why_empty = f"{store} has no {'such run' if address.run else 'run in such an experiment'}."
        self._pieces: dict[Log, Piece] = {}

    def poll(self, final: bool) -> bool:
        try:
            with explained():
                self.errors = []
                return self._reader.poll(final)
        except LossDoctorError as error:
            self.errors = [f"{self.label}: {error}"]
            return False

    def pieces(self) -> list[Piece]:
        self._pieces = {
            log: self._pieces.get(log) or Piece(log, masked(f"{self.label}: {log.name}"), PurePath(log.name))
            for log in self._reader.logs()
        }
        return list(self._pieces.values())

    def why_empty(self) -> str:
        return self._why_empty
