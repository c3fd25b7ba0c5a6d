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
        """Returns the names of the runs that earlier attempts wrote, where each attempt logs to a new file."""
        current = _grown(logged, self.before_each[-1]) if len(self.before_each) > 1 else []
        return {run.name for run in logged} - {run.name for run in current} if current else set()

    def with_output(self, logged: Sequence[Run], printed: Run) -> list[Run]:
        """Adds each attempt's ending, from the job's `printed` output, to the last run that the attempt wrote to."""
        runs = {run.name: run for run in logged}
        owner = logged[-1].name
        starts = [0, *(index + 1 for index, event in enumerate(printed.events) if event.kind is EventKind.RELAUNCH)]
        for (start, end), (before, after) in zip(pairwise(starts), pairwise(self.before_each), strict=False):
            owner = next((run.name for run in reversed(_grown(after.values(), before)) if run.name in runs), owner)
            loss = after[owner].loss if owner in after else None
            row = int(loss.row[-1]) + 1 if loss else 0
            ending = replace(printed, events=printed.events[start:end]).events_of(*TROUBLE, *GUARD_NOTES)
            events = (*runs[owner].events, *(event._replace(row=row) for event in ending))
            runs[owner] = replace(runs[owner], events=tuple(sorted(events, key=lambda event: event.row)))
        if superseded := self.superseded(logged):
            owner = next((run.name for run in reversed(logged) if run.name not in superseded), owner)
        runs[owner] = _ended_by(runs[owner], replace(printed, events=printed.events[starts[-1] :]))
        return list(runs.values())


def _grown(runs: Iterable[Run], since: Mapping[str, Run]) -> list[Run]:
    """Returns the runs that are new, or whose number of readings has changed, compared with `since`."""
    return [run for run in runs if run.name not in since or _length(run) != _length(since[run.name])]


def _length(run: Run) -> int:
    return len(run.objective or ())


def _ended_by(run: Run, printed: Run) -> Run:
    """Adds the last attempt's ending from the job's output, and its counters, which show that the job moves."""
    run = with_side_log(run, replace(printed, events=tuple(outside_stops(printed))))
    notes = (event._replace(row=AFTER_EVERY_ROW) for event in printed.events_of(*GUARD_NOTES))
    return replace(
        run,
        events=(*run.events, *notes),
        latest_counts=(*run.latest_counts, *printed.latest_counts),
        last_words=printed.last_words,
    )
