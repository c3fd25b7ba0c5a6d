"""Tells a rise from a phase of a cycle. A loss that swings alike in each epoch is compared at like places."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.measure.epochs import epoch_starts
from loss_doctor.measure.periods import ALIKE, SHORTEST_CYCLE, period_of
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.run import Run
from loss_doctor.stats.robust import SHORT_WINDOW, median, sample

_MOST_OF_IT = 2 / 3  # of a rise, on a log scale, that must come again for the cycle to explain it
_PARTS_OF_A_CYCLE = 4  # a window is no longer than one of these, so that it lies in one phase


def cycle_of(run: Run, curve: SeriesCurve) -> int | None:
    """The readings in an epoch, if epochs have one length, or else the period of any pattern in the curve."""
    lengths = np.diff(epoch_starts(run, curve.series), prepend=0)
    if len(lengths) and lengths.min() == lengths.max() >= SHORTEST_CYCLE:
        return int(lengths[0])
    return period_of(curve.values)


def rise_is_a_phase(curve: SeriesCurve, period: int, onset: int) -> bool:
    """Whether a rise came at the same place a cycle earlier, and the curve ends no worse than it was at like places."""
    width = min(SHORT_WINDOW, period // _PARTS_OF_A_CYCLE, len(curve) - onset)
    if onset < period + width or not _last_cycles_are_alike(curve, period):
        return False
    rise, echo = (_rise(curve, slice(at - width, at), slice(at, at + width)) for at in (onset, onset - period))
    # The last readings, and the last whole cycle, each against its like from before the onset.
    back = period * math.ceil((len(curve) - onset) / period)
    spans = (width, min(period, len(curve) - back))
    lost = max(curve.ratio(curve.values[-span:].mean(), curve.values[-back - span : -back].mean()) for span in spans)
    return echo >= _MOST_OF_IT * rise > 0 and lost < math.exp((1 - _MOST_OF_IT) * rise)


def peak_is_a_phase(curve: SeriesCurve, period: int, onset: int, top: int) -> bool:
    """Whether the loss rises about as far at the same place in the cycle before or after, as it does in this one."""
    width = min(SHORT_WINDOW, period // _PARTS_OF_A_CYCLE)
    shifts = [shift for shift in (0, -period, period) if width <= onset + shift and top + shift < len(curve)]
    if len(shifts) < 2 or shifts[0] or top - onset >= period:
        return False
    rise, *echoes = (
        _rise(curve, slice(onset + shift - width, onset + shift), slice(top + shift, top + shift + 1))
        for shift in shifts
    )
    return max(echoes) >= _MOST_OF_IT * rise > 0 and _last_cycles_are_alike(curve, period)


def _last_cycles_are_alike(curve: SeriesCurve, period: int) -> bool:
    """Among noisy readings, a rise has an echo now and then by chance."""
    last, previous = curve.height[-period:], curve.height[-2 * period : -period]
    return len(previous) == period and bool(np.corrcoef(last, previous)[0, 1] >= ALIKE)


def _rise(curve: SeriesCurve, before: slice, after: slice) -> float:
    return median(sample(curve.height[after])) - median(sample(curve.height[before]))
