"""Finds a clock that runs forwards. Many logs also call the duration of a step "time"."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.behaviour import varies
from loss_doctor.identify.counters import BESIDE, beside
from loss_doctor.identify.survey import Survey
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import CLOCK, ELAPSED, Column
from loss_doctor.model.run import Option

_MILLISECOND_STAMPS = 1e11  # as seconds, this would be the year 5000
_SECONDS_A_DAY = 86_400
# A time of day that falls by more than a clock change has passed midnight.
_MIDNIGHT_FALL = 4000
_MOST_FALLS, _LEAST_RISES = 0.05, 0.2  # as shares of the readings; a duration does each half the time


def find_clock(survey: Survey, rows: Ints) -> Column | None:
    """In seconds, on these rows."""
    options = [
        (Option(column.name, survey.vocabulary.clues(column.name, Sense.TIME)), (column, seconds))
        for column in survey.columns(Sense.TIME)
        if (seconds := _seconds(survey, column, rows)) is not None
    ]
    chosen = survey.choose("time", options)
    return chosen and replace(chosen[0], row=rows, value=chosen[1])


def _seconds(survey: Survey, column: Column, rows: Ints) -> Floats | None:
    is_known = column.name in (CLOCK, ELAPSED)
    # On a console line, a number called "time" has no sure unit.
    if survey.log.printed and not is_known:
        return None
    values = column.latest(rows) if survey.log.printed and len(column) >= BESIDE * len(rows) else beside(column, rows)
    if values is None or not varies(values):
        return None
    gaps = np.diff(values)
    if column.name == CLOCK and np.nanmax(values) < _SECONDS_A_DAY:
        return np.asarray(values + _SECONDS_A_DAY * np.append(0, np.cumsum(gaps < -_MIDNIGHT_FALL)))
    if is_known or ((gaps < 0).mean() < _MOST_FALLS and (gaps > 0).mean() > _LEAST_RISES):
        return values / 1000 if np.nanmin(values) > _MILLISECOND_STAMPS else values
    return None


def trailing_seconds(survey: Survey, rows: Ints) -> float | None:
    """How long the log went on after the last of these rows."""
    clock, end = survey.log.column(CLOCK), survey.log.last_time
    if clock is None or end is None or not np.isfinite(last := float(clock.latest(rows[-1:])[0])):
        return None
    # A time from before an earlier reading says nothing of the last.
    if len(rows) > 1 and not ((clock.row >= rows[-2]) & (clock.row <= rows[-1])).any():
        return None
    if min(last, end) >= _SECONDS_A_DAY:
        return end - last
    # With only times of day, another writer's time zone looks like a long wait. So both must lack a date.
    return (end - last + _MIDNIGHT_FALL) % _SECONDS_A_DAY - _MIDNIGHT_FALL if max(last, end) < _SECONDS_A_DAY else None
