"""Decides whether the log's first line, where it comes again, marks another launch."""

from __future__ import annotations

import numpy as np

from loss_doctor.identify.survey import Survey, marks_before
from loss_doctor.model.log import TROUBLE, Event, EventKind
from loss_doctor.model.run import Run


def with_true_launches(survey: Survey, run: Run) -> tuple[Event, ...]:
    """Returns the run's events, without the launches if that line also comes while one training goes on."""
    if not run.events_of(EventKind.LAUNCH) or _opens_each_launch(survey, run):
        return run.events
    return tuple(event for event in run.events if event.kind is not EventKind.LAUNCH)


def _opens_each_launch(survey: Survey, run: Run) -> bool:
    """Workers that start with each epoch print a program's first line too, and so may each evaluation."""
    series = run.leading or run.counter
    if series is None:
        return True
    follows_the_line = marks_before(survey.event_rows(EventKind.LAUNCH), series.row)
    endings = survey.event_rows(*TROUBLE, EventKind.RESUME, EventKind.RELAUNCH, EventKind.FINISH)
    starts_again = marks_before(endings, series.row)
    if series.step is not None:
        starts_again[1:] |= np.diff(series.axis) <= 0
    return not (follows_the_line & ~starts_again)[1:].any()
