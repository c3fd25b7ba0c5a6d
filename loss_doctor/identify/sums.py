"""Undoes what a loop's own bookkeeping did to the loss: a running sum or mean, or a window not yet full."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import Column, EventKind, Fact, marks_before
from loss_doctor.stats.robust import median

_LEAST_READINGS = 10  # to tell a sum from a loss that rises
_SHORTEST_CLIMB = 8  # readings from one reset of a sum to the next; a noisy loss seldom rises for so long
_SHORTEST_WINDOW = 8  # batches; a reading this many times too low is no luck
# One term of a sum is within this factor of the next, on the whole. A loss that climbs starts far above its gains.
_ALIKE = 2.0
_BATCHES_THAT_DIGITS_ALLOW = 1000  # with five decimals, a batch's loss is then right to 0.01


def without_running_sum(survey: Survey, readings: Readings) -> Readings:
    """Returns what a running sum gained at each reading, or the readings as they are if they are no such sum."""
    if readings.logged is not None:
        return readings
    gains = as_gains_of_a_sum(survey, readings.column)
    return readings if gains is readings.column else replace(readings, column=gains, logged=readings.column.value)


def as_gains_of_a_sum(survey: Survey, column: Column) -> Column:
    """Returns the column itself unless it is a running sum. Each cell of a notebook may have a loop of its own."""
    cells = np.split(column.value, np.flatnonzero(marks_before(survey.event_rows(EventKind.CELL), column.row)))
    terms = [_terms_of_sum(values) for values in cells]
    if all(found is None for found in terms):
        return column
    survey.notices.append(f"{column.name} is a running sum, so what it gained at each reading was judged.")
    gains = (values if found is None else found for values, found in zip(cells, terms, strict=True))
    return replace(column, value=np.concatenate(list(gains)))


def _terms_of_sum(values: Floats) -> Floats | None:
    """A sum is a sawtooth: it starts at about one reading's gain, never falls, and starts over with the epoch."""
    if len(values) < _LEAST_READINGS or not 0 < values[0] < values[1] < values[2]:
        return None
    gains = np.diff(values)
    starts = np.append(0, np.flatnonzero(gains < 0) + 1)
    lengths = np.diff(starts, append=len(values))
    if len(starts) * _SHORTEST_CLIMB > len(values) or (gains == 0).mean() > 1 - MOSTLY:
        return None
    climbs = starts[lengths > 1]
    # The fits in one log may each have epochs of another length.
    is_regular = len(starts) <= 2 or max(_usual_share(lengths[:-1]), (np.diff(lengths[:-1]) == 0).mean()) > MOSTLY
    # The gains of a loss that explodes keep growing; those of a sum's first climb do not.
    first_gains = gains[: lengths[0] - 1][:_LEAST_READINGS]
    is_steady = median(first_gains[-3:]) < _ALIKE * median(first_gains[:3]) and lengths[0] >= _SHORTEST_CLIMB
    if not (is_regular and is_steady):
        return None
    start_to_gain = median(values[climbs] / gains[climbs])
    if not start_to_gain < _ALIKE:
        return None
    terms = np.append(values[0], gains)
    terms[starts] = values[starts]
    # After the first batch of an epoch, the sum has fewer terms than a logging interval adds.
    if start_to_gain < 1 / _ALIKE:
        terms[climbs] = gains[climbs]
    return terms


def _usual_share(lengths: Ints) -> float:
    return float((lengths == median(lengths.astype(float))).mean())


def without_running_mean(survey: Survey, readings: Readings) -> Readings:
    """Returns each batch's own loss, where the log has the exact mean of its epoch so far.

    That mean hides what the last batches do. n * mean[n] is the sum of all of them, which shows it.
    """
    means, count = readings.column.value, readings.step
    if Fact.EXACT_MEAN not in survey.log.facts or count is None:
        return readings
    indices = np.arange(len(means))
    epoch_start = np.maximum.accumulate(np.where(np.diff(count, prepend=np.inf) > 0, 0, indices))
    # The mean's rounding is multiplied by n too, so late in a long epoch several batches are taken together.
    earlier = indices - np.ceil(np.nan_to_num(count) / _BATCHES_THAT_DIGITS_ALLOW).astype(np.int64).clip(1)
    earlier = np.maximum(earlier, epoch_start)
    since = (count * means - count[earlier] * means[earlier]) / (count - count[earlier])
    losses = np.where((earlier == indices) | ~np.isfinite(means), means, since)
    survey.notices.append(
        f"{readings.column.name} is the mean of its epoch so far, so each batch's own was worked out."
    )
    return replace(readings, column=replace(readings.column, value=losses), logged=means)


def with_full_windows(survey: Survey, readings: Readings) -> Readings:
    """Scales up each epoch's first reading, where it is one batch's loss divided by the logging interval.

    A loop that logs `sum / 100` when `batch % 100 == 0` begins each epoch with a hundredth of one batch's loss.
    """
    values, step = readings.column.value, readings.step
    if step is None or readings.logged is not None:
        return readings
    firsts = np.flatnonzero(step[:-1] <= 1)
    if len(firsts) < 2:
        return readings
    window = median(step[firsts + 1] - step[firsts])
    if not window >= _SHORTEST_WINDOW or not 1 / _ALIKE < median(window * values[firsts] / values[firsts + 1]) < _ALIKE:
        return readings
    survey.notices.append(
        f"Each epoch's first {readings.column.name} is one batch's over {window:g}, and was scaled up."
    )
    # One batch scatters more than the means around it, and must not pass for a spike.
    ceiling = np.concatenate(([np.inf], values[2:], values[-2:-1]))
    whole = np.where(step <= 1, np.fmin(values * window, np.maximum(ceiling, values)), values)
    return replace(readings, column=replace(readings.column, value=whole), logged=values)
