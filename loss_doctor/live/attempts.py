"""Which attempt of a job wrote each of the runs at its followed paths."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from loss_doctor.model.log import AFTER_EVERY_ROW, GUARD_NOTES, TROUBLE, EventKind
from loss_doctor.model.run import Run
from loss_doctor.model.stops import outside_stops
from loss_doctor.sources.joining import with_side_log


class Attempts(NamedTuple):
    before_each: Sequence[Mapping[str, Run]]  # the runs, by name, as they stood when each attempt so far began

    def superseded(self, logged: Sequence[Run]) -> set[str]:
        """The runs of earlier attempts, where each logs to a new place."""
        current = _moved(logged, self.before_each[-1]) if len(self.before_each) > 1 else []
        return {run.name for run in logged} - {run.name for run in current} if current else set()

    def with_output(self, logged: Sequence[Run], printed: Run) -> list[Run]:
        """The output says how each attempt ended. That goes to the last run that the attempt wrote to."""
        runs, owner, superseded = {run.name: run for run in logged}, logged[-1].name, self.superseded(logged)
        relaunches = [place + 1 for place, event in enumerate(printed.events) if event.kind is EventKind.RELAUNCH]
        for start, end, (before, after) in zip([0, *relaunches], relaunches, pairwise(self.before_each), strict=False):
            owner = next((run.name for run in _moved(after.values(), before)[::-1] if run.name in runs), owner)
            loss = after[owner].loss if owner in after else None
            ending = replace(printed, events=printed.events[start:end]).events_of(*TROUBLE, *GUARD_NOTES)
            events = (*runs[owner].events, *(one._replace(row=int(loss.row[-1]) + 1 if loss else 0) for one in ending))
            runs[owner] = replace(runs[owner], events=tuple(sorted(events, key=lambda event: event.row)))
        owner = next((run.name for run in logged[::-1] if superseded and run.name not in superseded), owner)
        runs[owner] = _ended_by(runs[owner], replace(printed, events=printed.events[max(relaunches, default=0) :]))
        return list(runs.values())


def _moved(runs: Iterable[Run], since: Mapping[str, Run]) -> list[Run]:
    return [run for run in runs if run.name not in since or _length(run) != _length(since[run.name])]


def _length(run: Run) -> int:
    return len(run.objective or ())


def _ended_by(run: Run, printed: Run) -> Run:
    """The output's bars also show that the job moves."""
    run = with_side_log(run, replace(printed, events=tuple(outside_stops(printed))))
    notes = (event._replace(row=AFTER_EVERY_ROW) for event in printed.events_of(*GUARD_NOTES))
    return replace(
        run,
        events=(*run.events, *notes),
        latest_counts=(*run.latest_counts, *printed.latest_counts),
        last_words=printed.last_words,
    )
