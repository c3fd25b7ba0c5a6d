"""The stops that `lossdoctor run` recorded in a job's log, so that a scan of it gives the same verdict."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from loss_doctor.model.log import GUARD_MARK, Event, EventKind
from loss_doctor.model.run import Run
from loss_doctor.model.series import Moment

_REASON = re.compile(r"for \w+\[([a-z-]+)\]: (.*)")
SILENCES = ("hang", "never-started")  # as the record spells these reasons; stored logs hold them


class Stop(NamedTuple):
    rule: str
    message: str
    row: int
    details: tuple[str, ...] = ()
    is_final: bool = True  # the job was not started again

    @property
    def is_for_silence(self) -> bool:
        """Whether the job was stopped for silence, which only `run` saw. Other reasons still show in the readings."""
        return self.rule in SILENCES

    def last_moment(self, run: Run) -> Moment | None:
        """Returns the last reading or step before the stop, or None if there was none."""
        series = run.loss or (run.counter if run.has_stepped else None)
        if not series:
            return None
        count = series.count_before(self.row)
        return series.moment(count - 1) if count else None


def stops_in(run: Run) -> list[Stop]:
    stops: list[Stop] = []
    for event in run.events:
        words = event.text.rpartition(GUARD_MARK)[2]
        if event.kind is EventKind.STOPPING and (reason := _REASON.search(words)):
            stops.append(Stop(reason[1], reason[2], event.row, is_final=not (run.live and run.live.job_alive)))
        elif stops and event.kind is EventKind.STOP_DETAIL:
            stops[-1] = stops[-1]._replace(details=(*stops[-1].details, words.removeprefix("- ")))
        elif stops and (event.kind is EventKind.RELAUNCH or _is_followed_by_training(event, run)):
            stops[-1] = stops[-1]._replace(is_final=False)
    return stops


def _is_followed_by_training(event: Event, run: Run) -> bool:
    """Whether readings follow the end of a stop, as when a scheduler requeues the job and appends to its log."""
    return event.kind is EventKind.STOPPED and run.loss is not None and bool(run.loss.row[-1] >= event.row)


def outside_stops(run: Run) -> Iterator[Event]:
    """Yields the run's events, except for what the job said as it was being stopped."""
    is_dying = False
    for event in run.events:
        is_dying = event.kind is EventKind.STOPPING or (is_dying and event.kind is not EventKind.STOPPED)
        if not is_dying:
            yield event
