"""Interprets a step counter that falls: a new epoch goes on, while a rewind or a fresh start overtakes readings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.assemble.counters import Counters
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.stats.robust import median, noise, row_medians
from loss_doctor.vocabulary import counts_batches

_LEAST_CYCLES = 3
_NEAR_THE_TOP = 0.75
_READINGS_FOR_A_LEVEL = 5
_AFRESH_IN_NOISE = 4.0


class Course(NamedTuple):
    progress: Floats
    epoch: Floats | None  # only where steps start again each epoch
    restarts: Ints
    surviving: Mask | None


def find_course(step: Floats, counters: Counters, value: Floats) -> Course:
    falls = np.flatnonzero(step[1:] < step[:-1]) + 1
    if not len(falls):
        return Course(step, None, falls, None)
    epoch = counters.epoch if counters.step is not None else None
    new_epoch = _by_epoch(falls, step, epoch) if epoch is not None else _by_cycle(falls, step, counters, value)
    if epoch is not None and len(falls) >= 2 * new_epoch.sum() + _LEAST_CYCLES:  # an inner loop within each epoch
        cycles = _by_cycle(falls, step, counters, value)
        epoch, new_epoch = (None, cycles) if cycles.sum() > new_epoch.sum() else (epoch, new_epoch)
    progress = step
    if new_epoch.any():
        progress, epoch = _across_epochs(step, epoch, falls, new_epoch)
    restarts = np.flatnonzero(progress[1:] < progress[:-1]) + 1
    return Course(progress, epoch if new_epoch.any() else None, restarts, surviving(progress, restarts))


def _by_epoch(falls: Ints, step: Floats, epoch: Floats) -> Mask:
    # An epoch printed only in its closing line is unknown, or one behind, but rises all the same.
    rises = (epoch[falls] > epoch[falls - 1]) | (np.isnan(epoch[falls - 1]) & np.isfinite(epoch[falls]))
    return np.asarray(rises & (step[falls] <= np.median(step[falls][rises]) * 2 + 1 if rises.any() else rises))


def _by_cycle(falls: Ints, step: Floats, counters: Counters, value: Floats) -> Mask:
    """With no epoch in the log: a counter that runs to its end and starts over, while the loss carries on."""
    tops = step[falls - 1]
    usual_top = float(np.median(tops))
    from_start = step[falls] <= max(np.nanmin(step), 0) + 2 * np.nanmedian(np.abs(np.diff(step[:1000])))
    recurs = len(falls) >= _LEAST_CYCLES and (np.abs(tops / usual_top - 1) <= 0.05).mean() > _NEAR_THE_TOP
    if counters.total is not None:
        cyclic = (tops >= _NEAR_THE_TOP * counters.total[falls - 1]) | (recurs & (tops >= usual_top))
    else:
        cyclic = np.full(len(falls), recurs or (counters.source is not None and counts_batches(counters.source.name)))
    return np.asarray(from_start & cyclic & ~_start_afresh(value, falls))


def _start_afresh(value: Floats, falls: Ints) -> Mask:
    """Where the loss jumps back towards its first level, or comes back from NaN, as for the next fold or model."""
    reach = np.arange(max(1, min(_READINGS_FOR_A_LEVEL, int(falls[0]) // 4)))
    before = row_medians(value[np.maximum(falls[:, None] - 1 - reach, 0)])
    after = row_medians(value[np.minimum(falls[:, None] + reach, len(value) - 1)])
    jitter = noise(value[np.isfinite(value)])
    jumps = after - before > np.maximum(_AFRESH_IN_NOISE * jitter, np.abs(median(value[reach]) - before) / 2)
    return np.asarray(jumps | (~np.isfinite(before) & np.isfinite(after)))


def _across_epochs(step: Floats, epoch: Floats | None, falls: Ints, new_epoch: Mask) -> tuple[Floats, Floats]:
    length = float(np.max(step[falls[new_epoch] - 1])) + (np.nanmin(step) == 0)
    if epoch is None:
        # Count epochs, from 1 again after each restart.
        count = np.cumsum(new_epoch.astype(np.int64))
        count -= np.maximum.accumulate(np.where(new_epoch, 0, count))
        epoch = np.repeat(np.append(0, count) + 1.0, np.diff(falls, prepend=0, append=len(step)))
    known = np.floor(np.nan_to_num(epoch, nan=np.nanmin(epoch) - 1))
    return (known - known.min()) * length + step, epoch


def surviving(progress: Floats, restarts: Ints) -> Mask | None:
    """A reading survives unless a later attempt began at or before its step."""
    if not len(restarts):
        return None
    lowest_later_start = np.append(np.fmin.accumulate(progress[restarts][::-1])[::-1], np.inf)
    limit = np.repeat(lowest_later_start, np.diff(restarts, prepend=0, append=len(progress)))
    return np.asarray(~(progress >= limit))
