"""Finds a clock that runs forwards. Many logs also call the duration of a step "time"."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.behaviour import varies
from loss_doctor.identify.counters import BESIDE, values_beside
from loss_doctor.identify.survey import Survey
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import CLOCK, ELAPSED, Column, marks_before
from loss_doctor.model.run import Option

_MILLISECOND_STAMPS = 1e11  # as seconds, this would be the year 5000
_SECONDS_A_DAY = 86_400
_HALF_A_DAY, _THIRTEEN_HOURS = 43_200, 46_800
_SAME_PACE = 3.0  # times the longest other wait
# A time of day that falls by more than a clock change has passed midnight.
_MIDNIGHT_FALL = 4000
_MOST_FALLS, _LEAST_RISES = 0.05, 0.2  # as shares of the readings; a duration does each half the time


def find_clock(survey: Survey, rows: Ints) -> Column | None:
    """Returns the time in seconds on each of these rows, or None if the log has no clock."""
    options = [
        (
            Option(column.name, survey.vocabulary.clues(column.name, Sense.TIME)),
            replace(column, row=rows, value=seconds),
        )
        for column in survey.columns(Sense.TIME)
        if (seconds := _seconds(survey, column, rows)) is not None
    ]
    return survey.choose("time", options)


def _seconds(survey: Survey, column: Column, rows: Ints) -> Floats | None:
    """Returns a column's values on these rows in seconds, or None if they do not run forwards as a clock does."""
    is_known = column.name in (CLOCK, ELAPSED)
    # On a console line, a number called "time" has no sure unit.
    if survey.log.printed and not is_known:
        return None
    is_printed_often = survey.log.printed and len(column) >= BESIDE * len(rows)
    # Times that come in bursts, as with each save or each evaluation's bar, do not time the readings between them.
    if is_printed_often and marks_before(column.row, rows).mean() < BESIDE:
        return None
    values = column.latest(rows) if is_printed_often else values_beside(column, rows)
    if values is None or not varies(values):
        return None
    gaps = np.diff(values)
    if column.name == CLOCK and np.nanmax(values) < _SECONDS_A_DAY:
        turns_over = gaps < -_MIDNIGHT_FALL
        # A 12-hour clock never shows 13:00, and keeps the log's pace if it turned over after half a day.
        keeps_pace = (gaps[turns_over] + _HALF_A_DAY <= _SAME_PACE * np.nanmax(gaps)).all()
        turn = _HALF_A_DAY if np.nanmax(values) < _THIRTEEN_HOURS and keeps_pace else _SECONDS_A_DAY
        return np.asarray(values + turn * np.append(0, np.cumsum(turns_over)))
    if is_known or ((gaps < 0).mean() < _MOST_FALLS and (gaps > 0).mean() > _LEAST_RISES):
        return values / 1000 if np.nanmin(values) > _MILLISECOND_STAMPS else values
    return None


def trailing_seconds(survey: Survey, rows: Ints) -> float | None:
    """Returns how long the log went on after the last of these rows, or None if its times do not show that."""
    clock = survey.log.column(CLOCK)
    end = survey.log.last_time
    if clock is None or end is None:
        return None
    last = float(clock.latest(rows[-1:])[0])
    if not np.isfinite(last):
        return None
    # A time from before an earlier reading says nothing of the last.
    if len(rows) > 1 and not ((clock.row >= rows[-2]) & (clock.row <= rows[-1])).any():
        return None
    if min(last, end) >= _SECONDS_A_DAY:
        return end - last
    # With only times of day, another writer's time zone looks like a long wait. So both must lack a date.
    return (end - last + _MIDNIGHT_FALL) % _SECONDS_A_DAY - _MIDNIGHT_FALL if max(last, end) < _SECONDS_A_DAY else None
