"""Turns a running sum of the loss back into the loss."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.stats.robust import median

_LEAST_READINGS, _SHORTEST_TOOTH = 10, 8
# One term of a sum is within this factor of the next, on the whole. A loss that climbs starts far above its gains.
_ALIKE = 2.0


def without_running_sum(survey: Survey, readings: Readings) -> Readings:
    """A sum saws: it starts at about one reading's gain, never falls, and starts over with the epoch."""
    values = readings.column.value
    if len(values) < _LEAST_READINGS or not 0 < values[0] < values[1] < values[2]:
        return readings
    gains = np.diff(values)
    starts = np.append(0, np.flatnonzero(gains < 0) + 1)
    lengths = np.diff(starts, append=len(values))
    if len(starts) * _SHORTEST_TOOTH > len(values) or (gains == 0).mean() > 1 - MOSTLY:
        return readings
    teeth = starts[lengths > 1]
    is_regular = len(starts) == 1 or (lengths[:-1] == median(lengths[:-1].astype(float))).mean() > MOSTLY
    # The gains of a loss that explodes keep growing; those of the first tooth of a sum do not.
    first_gains = gains[: lengths[0] - 1][:_LEAST_READINGS]
    is_steady = median(first_gains[-3:]) < _ALIKE * median(first_gains[:3]) and lengths[0] >= _SHORTEST_TOOTH
    if not (is_regular and is_steady and median(values[teeth] / gains[teeth]) < _ALIKE):
        return readings
    terms = np.append(values[0], gains)
    terms[starts] = values[starts]
    # After the first batch of an epoch, the sum has fewer terms than a logging interval adds.
    if median(values[teeth] / gains[teeth]) < 1 / _ALIKE:
        terms[teeth] = gains[teeth]
    survey.notices.append(f"{readings.column.name} is a running sum, so what it gained at each reading was judged.")
    return replace(readings, column=replace(readings.column, value=terms), logged=values)
