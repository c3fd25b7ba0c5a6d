"""One run on W&B's service, as it grows: history, system metrics, settings, and how it ended."""

from __future__ import annotations

import json
import math
import time
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import Column, Event, EventKind, Log, Origin
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.console import Console
from loss_doctor.readers.records import Record, number_in
from loss_doctor.readers.wandb_history import HistoryTable
from loss_doctor.readers.wandb_system import SystemTable
from loss_doctor.sources.remote.clients import reason_of

_ROWS_A_PAGE = 1000
_WIDEST_PAGE = (1 << 31) - 1  # a GraphQL Int
# The service gives system metrics only sampled, and only whole. They show trends, so a few are enough, and seldom.
_SYSTEM_SAMPLES, _SYSTEM_SECONDS = 2000, 300
_LAST_LINES = 1000  # room for the tracebacks of several ranks
_LONGEST_SETTING = 4096  # characters of each setting that are searched for facts
_LIVE_STATES = ("running", "pending", "preempting")
_BAD_ENDINGS = {
    "failed": (EventKind.LAUNCHER, "W&B recorded the run as failed"),
    "crashed": (EventKind.LAUNCHER, "W&B recorded the run as crashed: it stopped reporting, and never said goodbye"),
    "killed": (EventKind.INTERRUPT, "W&B recorded the run as killed"),
}


class WandbRun:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._history = HistoryTable(options)
        self._last_step = -1
        self._samples: list[Record] = []
        self._sampled_at = -math.inf
        self._log: Log | None = None
        self._log_key: object = None  # what `_log` was built from

    def updated(self, run: Any, name: str, final: bool) -> Log:
        """Returns the log of the client's `Run`, after fetching what is new. It is the same object if nothing is."""
        config = run.config  # first, since a lazy run loads the rest with it
        state = run.state
        stated_rows = run.history_line_count or 0
        last_step = (run.history_keys or {}).get("lastStep", -1)
        is_live = state in _LIVE_STATES
        if last_step < self._last_step:  # it was rewound
            self._history = HistoryTable(self._options)
            self._last_step = -1
        if last_step > self._last_step:
            self._read(run, last_step, stated_rows)
        if self._last_step < last_step and not is_live:
            raise LossDoctorError(f"its history breaks off before its last step, {last_step:,}. Try again later.")
        is_last_poll = not is_live or final
        log_key = name, state, self._last_step, json.dumps(config, default=str), is_last_poll
        if self._log is None or log_key != self._log_key:
            if is_last_poll or time.monotonic() - self._sampled_at > _SYSTEM_SECONDS:
                self._samples = run.history(samples=_SYSTEM_SAMPLES, stream="system", pandas=False)
                self._sampled_at = time.monotonic()
            log = self._build_log(name, state, config, stated_rows if is_last_poll else 0)
            self._log = self._with_console(log, run) if is_last_poll else log
            self._log_key = log_key
        return self._log

    def _read(self, run: Any, last_step: int, stated_rows: int) -> None:
        # A page is a span of steps, and a step may count tokens.
        steps_a_row = max(1, (last_step + 1) // max(stated_rows, 1))
        first = self._last_step + 1
        width = min(_ROWS_A_PAGE * steps_a_row, _WIDEST_PAGE)
        span = {"min_step": first, "max_step": last_step + 1, "page_size": width}
        # Each scan downloads the part that the service has exported, unless it may use its copy, which can be stale.
        if self._history.store.rows:
            new_rows = list(run.scan_history(**span, use_cache=True))
            if self._history.store.rows + len(new_rows) >= stated_rows:
                self._add(new_rows)
                return
        for _, page in groupby(run.scan_history(**span, use_cache=False), lambda row: (row["_step"] - first) // width):
            self._add(list(page))

    def _add(self, rows: list[dict[str, Any]]) -> None:
        """Adds whole pages of history. Within one, exported and live rows come in any order, and some come twice."""
        by_step: dict[int, dict[str, Any]] = {}
        for row in rows:
            by_step.setdefault(int(row["_step"]), {}).update(item for item in row.items() if item[1] is not None)
        steps = sorted(step for step in by_step if step > self._last_step)
        self._history.add_records([by_step[step] for step in steps])
        self._last_step = max(steps, default=self._last_step)

    def _build_log(self, name: str, state: str, config: dict[str, Any], stated_rows: int) -> Log:
        columns, notices = self._history.columns()
        rows = self._history.store.rows
        system = SystemTable(self._options)
        times = np.array([number_in(sample.get("_timestamp")) for sample in self._samples], np.float64)
        system.add_records(self._samples, _rows_after(times, columns, rows))
        if rows < stated_rows:
            notices.append(f"W&B counts {stated_rows:,} rows of history, but gave {rows:,}.")
        ending = []
        if state == "finished":
            ending = [self._options.formats.exit_event(0, rows)]
        elif state in _BAD_ENDINGS:
            ending = [Event(*_BAD_ENDINGS[state], rows)]
        elif state != "running":
            notices.append(f"W&B lists this run as {state}.")
        settings = (f"{key}: {json.dumps(value, default=str)[:_LONGEST_SETTING]}" for key, value in config.items())
        return Log(
            "wandb",
            Origin(""),
            (*columns, *system.columns(rows)),
            name,
            events=tuple(ending),
            facts=self._options.formats.facts_in("\n".join(settings)),
            hyperparameters=config,
            notices=tuple(notices),
        )

    def _with_console(self, log: Log, run: Any) -> Log:
        """Adds the console output: its end if the run died, to say why, or all of it if the loss was only printed."""
        has_loss = any(self._options.vocabulary.mentions_loss(column.name) for column in log.columns)
        if has_loss and run.state not in _BAD_ENDINGS:
            return log
        try:
            lines = list(run.console_logs(last=_LAST_LINES if has_loss else None))
        except Exception as error:
            if not (has_loss or "or newer" in str(error)):
                raise
            return replace(log, notices=(*log.notices, f"Its console output could not be read ({reason_of(error)})."))
        times = np.array([line.timestamp.timestamp() if line.timestamp else math.nan for line in lines])
        rows = np.maximum.accumulate(_rows_after(times, list(log.columns), self._history.store.rows))
        console = Console(self._options)
        for line, row in zip(lines, rows.tolist(), strict=True):
            console.write(None, line.content.removesuffix("\n").encode(errors="replace") + b"\n", row)
        console.flush(final=True)
        return console.beside(log)


def _rows_after(times: Floats, columns: list[Column], rows: int) -> Ints:
    """Returns the first row of history after each of these times. An unknown time goes after all rows."""
    clock = next((column for column in columns if column.name == "_timestamp"), None)
    if clock is None:
        return np.full(len(times), rows)
    return np.append(clock.row, rows)[np.searchsorted(np.maximum.accumulate(clock.value), times, side="right")]
