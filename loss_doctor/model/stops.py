"""The stops that `lossdoctor run` recorded in a job's log, so that a scan of it gives the same verdict."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from loss_doctor.model.log import GUARD_MARK, Event, EventKind
from loss_doctor.model.run import Moment, Run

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
        """Only the guard's clock saw that. Any other reason still shows in the log's own readings."""
        return self.rule in SILENCES

    def last_moment(self, run: Run) -> Moment | None:
        shown = run.loss or (run.counter if run.has_stepped else None)
        return shown.moment(count - 1) if shown and (count := shown.count_before(self.row)) else None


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
    """As when a scheduler requeues the job and appends to its log."""
    return event.kind is EventKind.STOPPED and run.loss is not None and bool(run.loss.row[-1] >= event.row)


def outside_stops(run: Run) -> Iterator[Event]:
    """The run's events, less what the job said as it was being stopped."""
    is_dying = False
    for event in run.events:
        is_dying = event.kind is EventKind.STOPPING or (is_dying and event.kind is not EventKind.STOPPED)
        if not is_dying:
            yield event
