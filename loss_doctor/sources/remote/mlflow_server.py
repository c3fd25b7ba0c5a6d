"""An MLflow tracking server, through MLflow's own client."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import numpy as np

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import Log
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.mlflow_run import MlflowRun, Point
from loss_doctor.sources.remote.addresses import MlflowAddress, split, without_user
from loss_doctor.sources.remote.clients import (
    Outage,
    environment,
    errors_worded_by,
    failure_of,
    missing_client,
    reason_of,
)
from loss_doctor.sources.remote.trackers import ListedRun, Tracker

_POINTS_A_PAGE, _RUNS_A_PAGE = 25_000, 1000  # as the client asks for
_ACTIVE_ONLY = 1  # MLflow's ViewType that leaves out deleted runs
# By itself the client retries for four minutes, and waits two for each answer.
_ENVIRONMENT_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_DATABRICKS_ENDPOINT_HTTP_RETRY_TIMEOUT": "60",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}
_STATUS = re.compile(r"too many (\d{3}) error responses|failed with error code (\d{3})")
_STATUS_OF = {
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "REQUEST_LIMIT_EXCEEDED": 429,
    "TEMPORARILY_UNAVAILABLE": 503,
}
_HOW_TO_LOG_IN = "Set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
_LOGIN_WITHHELD = (
    "Your MLflow login goes only to the server in MLFLOW_TRACKING_URI. If you trust this one, name it there."
)


class MlflowServer(Tracker):
    def __init__(self, address: MlflowAddress, options: ReadOptions) -> None:
        self._address, self._options = address, options
        self._uri = address.server or os.environ["MLFLOW_TRACKING_URI"]
        self._runs: dict[str, MlflowRun] = {}
        self._read_versions: dict[str, object] = {}  # the version of each run that has been read to its end
        with self.session(), errors_worded_by(self._failure):
            self._store = self._connect()

    @contextmanager
    def session(self) -> Iterator[None]:
        # A `default` entry in .netrc would go to any host.
        forced = {"NETRC": os.devnull} if self._address.server else {}
        if self._address.workspace:  # the client sends it as X-MLFLOW-WORKSPACE
            forced["MLFLOW_WORKSPACE"] = self._address.workspace
        with environment(_ENVIRONMENT_DEFAULTS, forced):
            yield

    def runs(self, final: bool) -> list[ListedRun]:
        with errors_worded_by(self._failure):
            runs = [self._store.get_run(self._address.run)] if self._address.run else self._runs_of_experiment()
        return [_listed_run(run) for run in runs]

    def log_of(self, run: ListedRun, final: bool) -> Log:
        known = self._runs.setdefault(run.id, MlflowRun("", self._options))
        if run.version is None or self._read_versions.get(run.id) != run.version:
            with errors_worded_by(self._failure):
                for latest in run.native.data.to_proto().metrics:
                    self._update_metric(known, run.id, latest.key)
                    steps = known.points(latest.key)[:, 1]
                    if not (steps >= latest.step).any():
                        raise LossDoctorError(f"the history of {latest.key} breaks off before step {latest.step:,}.")
        known.add_params(run.native.data.params)
        known.describe(run.name, run.native.info.status)
        self._read_versions[run.id] = run.version
        return known.log()

    def _connect(self) -> Any:
        try:
            from mlflow.store.tracking.rest_store import RestStore
            from mlflow.tracking import _get_store
            from mlflow.utils.rest_utils import MlflowHostCreds
        except ImportError as error:
            raise missing_client("mlflow-skinny", "mlflow") from error
        # The client's store, since the client itself always fetches a history from its start.
        if self._address.server is None:
            return _get_store(self._uri)
        url = split(self._uri)
        login = MlflowHostCreds(without_user(self._uri), unquote(url.username or ""), unquote(url.password or ""))
        return RestStore(lambda: login)

    def _runs_of_experiment(self) -> list[Any]:
        if self._address.experiment_id:
            experiment = self._store.get_experiment(self._address.experiment_id)
        elif (experiment := self._store.get_experiment_by_name(self._address.experiment)) is None:
            raise LossDoctorError("the server has no such experiment.")
        runs: dict[str, Any] = {}
        token = None
        while True:
            page = self._store.search_runs(
                [experiment.experiment_id], "", _ACTIVE_ONLY, _RUNS_A_PAGE, ["attributes.start_time ASC"], token
            )
            runs |= {run.info.run_id: run for run in page}
            token = page.token
            if not token:
                return list(runs.values())

    def _update_metric(self, known: MlflowRun, run: str, key: str) -> None:
        """Fetches a metric from the last known point on, or whole if other points have come in before that one."""
        from mlflow.exceptions import RestException

        points = known.points(key)
        if len(points) > 1:
            offset = base64.b64encode(json.dumps({"offset": len(points) - 1}).encode()).decode()
            with suppress(RestException):  # a server may have page tokens of another kind
                tail = [point for page in self._pages(run, key, offset) for point in page]
                if tail and np.array_equal(tail[0], points[-1], equal_nan=True):
                    known.add(key, tail[1:])
                    return
        whole = np.concatenate([np.reshape(page, (-1, 3)) for page in self._pages(run, key, None)])
        if not np.array_equal(whole, points, equal_nan=True):
            known.forget(key)
            known.add(key, whole)

    def _pages(self, run: str, key: str, token: str | None) -> Iterator[list[Point]]:
        while True:
            page = self._store.get_metric_history(run, key, max_results=_POINTS_A_PAGE, page_token=token)
            yield [(metric.timestamp, metric.step, metric.value) for metric in page]
            token = page.token
            if not token:
                return

    def _failure(self, error: Exception) -> LossDoctorError:
        code = getattr(error, "error_code", "")
        text = str(error)
        how_to_log_in = _LOGIN_WITHHELD if self._address.server else _HOW_TO_LOG_IN
        if code == "RESOURCE_DOES_NOT_EXIST":
            return LossDoctorError(f"the server has no such {'run' if self._address.run else 'experiment'}.")
        if status := _STATUS.search(text):
            return failure_of(int(status[1] or status[2]), how_to_log_in)
        if code in _STATUS_OF:
            return failure_of(_STATUS_OF[code], how_to_log_in)
        if "not in a valid JSON format" in text:
            return LossDoctorError("the server answered with a page, not as MLflow does. Is a login page in the way?")
        if "API request to" in text:
            cause: BaseException = error
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
            return Outage(f"the server did not answer in full ({reason_of(cause, self._uri)}).")
        return LossDoctorError(f"MLflow's client failed ({reason_of(error, self._uri)}).")


def _listed_run(run: Any) -> ListedRun:
    info = run.info
    latest = run.data.to_proto().metrics
    times = [info.start_time or 0, info.end_time or 0, *(metric.timestamp for metric in latest)]
    # The latest point is that of the highest step, so it stands still while a restarted run catches up.
    version = None if info.status == "RUNNING" else (info.status, sorted(times))
    return ListedRun(info.run_id, info.run_name or "", max(times) / 1000, version, run)
