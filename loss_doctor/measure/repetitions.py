"""Trainings of equal length that follow one another on one count of steps, as the folds of a script can."""

from __future__ import annotations

import numpy as np

from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.log import LAUNCHES
from loss_doctor.model.run import Run

LEAP = 0.2  # on a log scale; a few steps of one job move its loss by less
_LEAST_REPETITIONS = 3  # one leap back to the start may be a resume that lost its weights


def second_repetition(run: Run, loss: SeriesCurve, least_readings: int) -> int | None:
    """Returns the row at which the loss first leaps back to its first value, if it keeps doing so at even intervals."""
    if loss.series.epoch is not None or run.epochs is not None or run.length:
        return None
    if run.events_of(*LAUNCHES):
        return None
    height = loss.height
    if len(loss) < _LEAST_REPETITIONS * least_readings or height[-1] > height[0] - LEAP:  # the last must have learned
        return None
    starts = np.flatnonzero((np.abs(height[1:] - height[0]) < LEAP) & (np.diff(height) > 2 * LEAP)) + 1
    if len(starts) < _LEAST_REPETITIONS - 1 or starts[0] < least_readings:
        return None
    are_even = np.array_equal(starts, np.arange(starts[0], len(loss), starts[0]))
    return int(loss.series.row[starts[0]]) if are_even else None
