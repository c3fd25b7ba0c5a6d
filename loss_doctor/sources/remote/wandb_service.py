"""W&B's service, through the `wandb` client's public API."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.log import Log
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.records import seconds_in
from loss_doctor.sources.copies import scratch_folder
from loss_doctor.sources.remote.addresses import WandbAddress, wandb_server_at
from loss_doctor.sources.remote.clients import (
    AccessError,
    Outage,
    environment,
    errors_worded_by,
    failure_of,
    missing_client,
    reason_of,
)
from loss_doctor.sources.remote.trackers import ListedRun, Tracker
from loss_doctor.sources.remote.wandb_run import WandbRun

_RUNS_A_PAGE = 50
_TEARDOWN_SECONDS = 10  # nothing was logged, so there is nothing to upload
# By itself the client retries for hours, unseen, until its caller's time is up.
_ENVIRONMENT_DEFAULTS = {
    f"WANDB_X_{part}_RETRY_{limit}": value
    for part in ("GRAPHQL", "FILE_TRANSFER")
    for limit, value in {"MAX": "3", "WAIT_MIN_SECONDS": "1", "WAIT_MAX_SECONDS": "4"}.items()
} | {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
_STATUS = re.compile(r"(?i)(?:error|status(?: code)?|HTTP):? ([45]\d\d)\b")
_NO_ANSWER = re.compile(r"giving up after|did not respond in time|connection re|dial tcp|deadline exceeded|EOF")
_HOW_TO_LOG_IN = "Run `wandb login`, or set WANDB_API_KEY."


class WandbService(Tracker):
    def __init__(self, address: WandbAddress, options: ReadOptions, stack: ExitStack) -> None:
        self._address, self._options, self._stack = address, options, stack
        # The client makes a folder for each run, and keeps each history that it has fetched.
        self._folders = dict.fromkeys(("WANDB_DIR", "WANDB_CACHE_DIR"), str(scratch_folder(stack)))
        self._api: Any = None
        self._runs: dict[str, WandbRun] = {}

    @contextmanager
    def session(self) -> Iterator[None]:
        # The client names its helper process there, and a job that `run` starts would log through ours.
        with environment(_ENVIRONMENT_DEFAULTS | {"WANDB_SERVICE": ""}, self._folders):
            yield

    def runs(self, final: bool) -> list[ListedRun]:
        address = self._address
        with errors_worded_by(_failure):
            self._api = self._api or self._connect()
            self._api.flush()
            if address.run:
                return [_listed_run(self._api.run(f"{address.entity}/{address.project}:{address.run}"))]
            filters = {key: value for key, value in (("sweep", address.sweep), ("group", address.group)) if value}
            # Lazily, settings and summaries are fetched only for the runs that have changed.
            pages = self._api.runs(
                f"{address.entity}/{address.project}", filters, per_page=_RUNS_A_PAGE, lazy=not final
            )
            runs = {run.id: _listed_run(run) for run in pages}
            if pages.more:  # the client takes an empty page for the last
                raise LossDoctorError(f"the list of its runs breaks off after {len(runs):,} of {len(pages):,}.")
        return list(runs.values())

    def log_of(self, run: ListedRun, final: bool) -> Log:
        with errors_worded_by(_failure):
            return self._runs.setdefault(run.id, WandbRun(self._options)).updated(run.native, run.name, final)

    def _connect(self) -> Any:
        try:
            import wandb
        except ImportError as error:
            raise missing_client("wandb", "wandb") from error
        try:
            from wandb.sdk import wandb_setup
            from wandb.sdk.lib.wbauth import authenticate_session
        except ImportError as error:
            raise missing_client("--upgrade wandb", "wandb") from error
        if wandb_setup._singleton is None:  # else the session is the caller's own, and may hold a run
            self._stack.callback(_finish_or_abandon, wandb.teardown)
            # It reads the working folder's settings, with which a checkout could choose who gets the key.
            with chdir(self._folders["WANDB_DIR"]) if any(Path().glob("*wandb/settings")) else nullcontext():
                _ = wandb_setup.singleton().settings
        base_url = os.environ.get("WANDB_BASE_URL") or wandb_setup.singleton().settings.base_url
        configured = wandb_server_at(base_url)
        if self._address.server not in (None, configured):
            raise AccessError(
                f"your W&B login goes only to {configured}. If you trust this server, name it in WANDB_BASE_URL."
            )
        # Api() would ask for a key on the terminal, and save it.
        if not authenticate_session(host=base_url, source="lossdoctor", prompt=False, update_session=False):
            raise AccessError(f"you are not logged in to W&B. {_HOW_TO_LOG_IN}")
        return wandb.Api({"entity": self._address.entity})


def _finish_or_abandon(teardown: Callable[[], object]) -> None:
    """The client waits for its helper process, which may wait on a silent server for ever. That helper ends with us."""
    thread = threading.Thread(target=teardown, daemon=True)
    thread.start()
    thread.join(_TEARDOWN_SECONDS)


def _failure(error: Exception) -> LossDoctorError:
    text = str(error)
    if missing := re.search(r"Could not find (run|project)", text):
        return LossDoctorError(f"W&B has no such {missing[1]}, or your login may not see it.")
    responses = (getattr(raised, "response", None) for raised in (error, error.__cause__))
    stated = (getattr(response, "http_status", 0) for response in responses)
    if status := next(filter(None, (*stated, *_STATUS.findall(text))), None):
        return failure_of(int(status), _HOW_TO_LOG_IN)
    if _NO_ANSWER.search(text):
        return Outage(f"the server did not answer in full ({reason_of(error).rpartition(': ')[2]}).")
    if "parquet" in text:
        return LossDoctorError("the exported part of its history did not come whole.")
    if type(error).__name__ == "AuthenticationError":
        return AccessError(f"W&B did not accept your login ({reason_of(error)}). {_HOW_TO_LOG_IN}")
    return LossDoctorError(f"W&B's client failed ({reason_of(error)}).")


def _listed_run(run: Any) -> ListedRun:
    updated_at = seconds_in(run.heartbeat_at or run.created_at or "") or 0.0
    return ListedRun(run.id, run.name or "", updated_at, (run.state, run.history_line_count, updated_at), run)
