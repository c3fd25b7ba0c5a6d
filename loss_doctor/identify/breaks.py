"""Finds where one loop of readings ends and the next begins. `loops.py` describes the loops."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.identify.survey import Readings
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import BAR
from loss_doctor.stats.robust import median

STRIDE_SAMPLE = 1000  # readings; a loop's stride and digits show long before that
_LEAP_IN_STRIDES = 3  # a smaller gap in the steps is a missing line or two


class Breaks(NamedTuple):
    """Indices of the readings that begin a loop."""

    starts: Ints  # all of them
    falls: Ints  # where the step or the epoch went back
    detours: Ints  # after whose loop the counter goes on from where it had been


def find_breaks(step: Floats, epoch: Floats | None, total: Floats | None) -> Breaks:
    """A loop begins where a counter falls, where a detour returns, and where the stated length changes."""
    breaks = step[1:] < step[:-1]
    if epoch is not None:
        breaks |= epoch[1:] < epoch[:-1]
        # A loop of one reading may end at the very step with which the next epoch begins.
        is_alone = (step[1:-1] < step[:-2]) & (epoch[1:-1] == epoch[:-2])
        breaks[1:] |= is_alone & (step[2:] == step[1:-1]) & (epoch[2:] == epoch[1:-1] + 1)
    falls = np.flatnonzero(breaks) + 1
    detours, returns = _find_detours(step, epoch, falls)
    breaks[returns - 1] = True
    if total is not None:
        breaks |= np.abs(np.diff(total)) > 0
    return Breaks(np.flatnonzero(breaks) + 1, falls, detours)


def steps_in_order(readings: Readings, step: Floats) -> Floats:
    """Returns the steps without the small falls of a bar that threads draw out of order.

    Within one epoch a bar only goes back for that reason, or to start over.
    """
    if readings.counter is None or readings.counter.name != BAR or readings.epoch is None:
        return step
    starts = np.append(True, (np.diff(readings.epoch) != 0) | ((np.diff(step) < 0) & (step[1:] <= np.nanmin(step))))
    if readings.total is not None:
        starts[1:] |= np.abs(np.diff(readings.total)) > 0
    # Lifting each loop above the one before makes one running maximum serve them all.
    lift = np.cumsum(starts) * (np.nanmax(step) + 1)
    return np.asarray(np.fmax.accumulate(step + lift) - lift)


def _find_detours(step: Floats, epoch: Floats | None, falls: Ints) -> tuple[Ints, Ints]:
    """Returns where the counter drops and runs on by itself, and where it then leaps back to where it had been."""
    if not len(falls) or falls[0] < 2:
        return falls[:0], falls[:0]
    moves = np.diff(step)
    stride = median(moves[: falls[0] - 1][:STRIDE_SAMPLE])
    breaks = np.append(np.flatnonzero((moves < 0) | (moves > _LEAP_IN_STRIDES * stride)) + 1, len(step))

    def resumes(at: Ints) -> Mask:
        gain = step[np.minimum(at, len(step) - 1)] - step[falls - 1]
        return np.asarray((at < len(step)) & (gain > 0) & (gain <= 2 * stride))

    next_break = breaks[np.searchsorted(breaks, falls, side="right").clip(max=len(breaks) - 1)]
    back = np.where(resumes(falls + 1), falls + 1, next_break)
    returns = resumes(back) & (step[falls] < step[falls - 1])
    if epoch is not None:
        returns &= ~(epoch[falls] > epoch[falls - 1])
    return falls[returns], back[returns]
