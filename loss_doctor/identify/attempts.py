"""Interprets a step counter that falls: a new epoch goes on, while a rewind or a fresh start overtakes readings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.survey import Readings, Survey
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import BAR

_LEAST_CYCLES = 3
_NEAR_THE_TOP, _SAME_TOP = 0.75, 0.05
_SAMPLE = 1000


class Attempts(NamedTuple):
    progress: Floats  # steps counted across epochs
    epoch: Floats | None  # only where steps start again each epoch
    restarts: Ints


def find_attempts(survey: Survey, readings: Readings) -> Attempts | None:
    """None where no counter orders the readings."""
    step = readings.place
    if step is None or not np.isfinite(step).any() or (len(step) > 2 and not behaviour.varies(step)):
        return None
    step = _in_order(readings, step)
    falls = np.flatnonzero(step[1:] < step[:-1]) + 1
    progress, epoch = step, None
    if len(falls):
        new_epoch, epoch = _new_epochs(survey, readings, step, falls)
        progress, epoch = _across_epochs(step, epoch, falls, new_epoch) if new_epoch.any() else (step, None)
    if not (known := np.isfinite(progress)).all():
        progress = np.interp(np.arange(len(step)), np.flatnonzero(known), progress[known])
    restarts = np.flatnonzero(progress[1:] < progress[:-1]) + 1 if len(falls) else falls
    if len(falls):
        reason = (
            f"the counter falls {counted(len(falls), 'time')}, {max(0, len(falls) - len(restarts)):,} for a new epoch"
        )
        survey.note("attempts", f"{len(restarts) + 1:,}", reason)
    return Attempts(progress, epoch, restarts)


def _in_order(readings: Readings, step: Floats) -> Floats:
    """Threads draw a bar out of order. Within one epoch a bar only goes back for that reason, or to start over."""
    if readings.counter is None or readings.counter.name != BAR or readings.epoch is None:
        return step
    starts = np.append(True, (np.diff(readings.epoch) != 0) | ((np.diff(step) < 0) & (step[1:] <= np.nanmin(step))))
    lift = np.cumsum(starts) * (np.nanmax(step) + 1)
    return np.asarray(np.fmax.accumulate(step + lift) - lift)


def _new_epochs(survey: Survey, readings: Readings, step: Floats, falls: Ints) -> tuple[Mask, Floats | None]:
    """Which falls begin an epoch, and the log's own epochs if those are what they begin."""
    if readings.step is None:  # it is the epochs that fall
        return np.zeros(len(falls), np.bool_), None
    if (epoch := readings.epoch) is None:
        return _by_cycle(survey, readings, step, falls), None
    by_epoch = _by_epoch(falls, step, epoch)
    if len(falls) >= 2 * by_epoch.sum() + _LEAST_CYCLES:  # an inner loop within each epoch
        cycles = _by_cycle(survey, readings, step, falls)
        if cycles.sum() > by_epoch.sum():
            return cycles, None
    return by_epoch, epoch


def _by_epoch(falls: Ints, step: Floats, epoch: Floats) -> Mask:
    # An epoch printed only in its closing line is unknown, or one behind, but rises all the same.
    rises = (epoch[falls] > epoch[falls - 1]) | (np.isnan(epoch[falls - 1]) & np.isfinite(epoch[falls]))
    if not rises.any():
        return np.asarray(rises)
    # A resume may go back into the middle of a later epoch.
    return np.asarray(rises & (step[falls] <= np.maximum(np.median(step[falls][rises]) * 2 + 1, step[falls - 1] / 2)))


def _by_cycle(survey: Survey, readings: Readings, step: Floats, falls: Ints) -> Mask:
    """With no epoch in the log: a counter that runs to its end and starts over, while the loss carries on."""
    tops = step[falls - 1]
    usual_top = float(np.median(tops))
    from_start = step[falls] <= max(np.nanmin(step), 0) + 2 * np.nanmedian(np.abs(np.diff(step[:_SAMPLE])))
    recurs = len(falls) >= _LEAST_CYCLES and (np.abs(tops / usual_top - 1) <= _SAME_TOP).mean() > _NEAR_THE_TOP
    if readings.total is not None:
        cyclic = (tops >= _NEAR_THE_TOP * readings.total[falls - 1]) | (recurs & (tops >= usual_top))
    else:
        counts_batches = readings.counter is not None and survey.vocabulary.means(readings.counter.name, Sense.BATCH)
        cyclic = np.full(len(falls), recurs or counts_batches)
    is_next_fit = behaviour.starts_afresh(readings.column.value, falls)
    for fold in survey.columns(Sense.FOLD):
        is_next_fit |= fold.latest(readings.column.row[falls]) > fold.latest(readings.column.row[falls - 1])
    return np.asarray(from_start & cyclic & ~is_next_fit)


def _across_epochs(step: Floats, epoch: Floats | None, falls: Ints, new_epoch: Mask) -> tuple[Floats, Floats]:
    length = float(np.max(step[falls[new_epoch] - 1])) + (np.nanmin(step) == 0)
    if epoch is None:
        # Count epochs, from 1 again after each restart.
        count = np.cumsum(new_epoch.astype(np.int64))
        count -= np.maximum.accumulate(np.where(new_epoch, 0, count))
        epoch = np.repeat(np.append(0, count) + 1.0, np.diff(falls, prepend=0, append=len(step)))
    known = np.floor(np.nan_to_num(epoch, nan=np.nanmin(epoch) - 1))
    return (known - known.min()) * length + step, epoch
