"""Finds what stands out above a curve's floor, from one reading to a long hump."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loss_doctor.measure.curve import Change, Curve, Rise
from loss_doctor.model.arrays import Floats
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SAMPLE_SIZE, SHORT_WINDOW, SIGNIFICANT, median, trailing

# One reading in a hundred is the run's ordinary tail. A peak stands twice as high.
_TAIL = 0.99
_BEYOND_ANY_NOISE = 50.0  # times the level at the start or the end
_FOOT = 0.15  # a peak begins and ends at this share of its height
_HUMP, _HUMP_ERRORS = 3.0, 8.0  # times the least lift, and standard errors of the fit
_MOST_PEAKS = 2000
_SETBACK, _SPIKE = 1.1, 2.0  # times the level: ordinary changes of the data make less, and a bad update more
_AROUND_A_SETBACK = 10  # readings on either side, which show the two levels


class Peak(NamedTuple):
    onset: int
    top: int
    end: int | None  # the first reading that is back, if any is
    length: int
    before: float  # the floor that it rose from
    base: float  # and came down to, which is higher if the floor rose with it
    value: float
    ratio: float  # of its top to its base


def find_peaks(curve: Curve, least_ratio: float, least_sigmas: float) -> Iterator[Peak]:
    fit, height, least_lift = curve.fit, curve.height, math.log(least_ratio)
    if not (np.maximum.reduceat(height, fit.edges[:-1]) > curve.floor + least_lift).any():
        return
    lift = np.maximum(least_lift, _beyond_noise(curve, least_lift, least_sigmas))
    # A step up may begin inside the bin before it.
    floor = np.maximum(curve.floor, np.append(curve.floor[1:], -np.inf))
    candidates = np.flatnonzero(height > np.repeat(floor + lift, fit.sizes))
    free_from = 0
    for _ in range(_MOST_PEAKS):
        if (place := np.searchsorted(candidates, free_from)) == len(candidates):
            return
        at = int(candidates[place])
        where = fit.bin_of(at)
        peak = _traced(curve, at, free_from, floor[where], lift[where])
        # The readings just before a sudden fall lie above the floor too, but nothing rose.
        risen = height[peak.top] - median(height[max(0, peak.onset - SHORT_WINDOW) : peak.onset])
        if risen > lift[where] / 2:
            yield peak
        free_from = peak.onset + peak.length


def setback(curve: Curve) -> Rise | None:
    """A sudden step up, after which the curve improves again and never gets back to where it was."""
    fit = curve.fit
    jumps = [cut for cut in fit.cuts[1:-1] if _SETBACK < np.exp(fit.level[cut] - fit.level[cut - 1]) < _SPIKE]
    for cut in jumps:
        onset, moves = int(fit.edges[cut]), np.diff(fit.level[cut - 1 :])
        length = len(curve) - onset
        # What goes as suddenly as it came is a hump.
        if min(onset, length) < _AROUND_A_SETBACK or -moves.min() > moves[0] / 2:
            continue
        before = fit.mean(max(onset // 2, onset - length // 2), onset)
        up, late = fit.mean(onset, onset + 2 * SHORT_WINDOW), fit.mean(len(curve) - length // 2, len(curve))
        last = fit.mean(len(curve) - _AROUND_A_SETBACK, len(curve))
        has_lasted = Change(late.minus(before)).exceeds() >= Certainty.POSSIBLE and last.value > before.value
        if has_lasted and (change := Change(up.minus(before), len(jumps))).exceeds(_SETBACK) >= Certainty.POSSIBLE:
            low = curve.value_of(before.value)
            return Rise(onset, length, low, low, curve.value_of(up.value), True, change)
    return None


def _beyond_noise(curve: Curve, least_lift: float, least_sigmas: float) -> Floats:
    """How far above the floor of each bin a reading must lie."""
    fit, tail = curve.fit, _tail_sigmas(curve, least_sigmas)
    lift = max(least_sigmas, tail) * fit.noise
    # Half the evidence will do where the fit itself rose, since many readings agree,
    half = np.maximum(2 * least_lift, least_sigmas / 2 * fit.noise)
    lift = np.where(fit.level - curve.floor > half, np.minimum(lift, half), lift)
    # as they do in a hump that doubles the level, however noisy each of them is,
    hump = fit.level - curve.floor
    lift = np.where(hump > np.maximum(_HUMP * least_lift, _HUMP_ERRORS * fit.error), np.minimum(lift, hump), lift)
    # and for a reading far worse than the model has ever been, which no hard batch explains.
    extreme = math.sqrt(2 * math.log(len(curve))) + 1  # beyond the highest of so many normal readings
    worst = curve.floor.max() - curve.floor
    lift = np.minimum(lift, np.maximum.reduce([half, max(tail, extreme) * fit.noise, worst + 2 * least_lift]))
    return np.asarray(np.minimum(lift, worst + math.log(_BEYOND_ANY_NOISE)))


def _tail_sigmas(curve: Curve, least_sigmas: float) -> float:
    """Twice the run's ordinary tail. Only readings below the bar count, so that peaks cannot hide one another."""
    fit = curve.fit
    at = np.arange(1, len(curve), max(1, len(curve) // SAMPLE_SIZE))
    bins = np.searchsorted(fit.edges, at, side="right") - 1
    # A peak of many readings counts once, by its jump.
    jumps = np.sort((curve.height[at] - np.maximum(fit.level[bins], curve.height[at - 1])) / fit.noise[bins])
    bar, tail = least_sigmas, 0.0
    while (ordinary := int(np.searchsorted(jumps, bar))) > SHORT_WINDOW:
        tail = 2 * float(jumps[min(int(_TAIL * ordinary), ordinary - SHORT_WINDOW)])
        if tail <= bar:
            break
        bar = tail
    return tail


def _traced(curve: Curve, at: int, free_from: int, base: float, lift: float) -> Peak:
    """The whole of the peak that this reading is part of."""
    height, noise = curve.height, curve.fit.noise[curve.fit.bin_of(at)]
    end, reach = None, SHORT_WINDOW
    while end is None and reach < 2 * len(height):  # looking ever further, so that a short peak costs little
        reach *= 2
        ahead = height[at : at + reach] - base
        back = ahead <= np.maximum(2 * noise, np.minimum(_FOOT * np.maximum.accumulate(ahead), lift))
        end = at + 1 + int(back[1:].argmax()) if back[1:].any() else None
    top = at + int(height[at:end].argmax())
    calm = height[free_from:at] <= base + max(SIGNIFICANT * noise, _FOOT * (height[at] - base))
    onset = at - trailing(~calm) if calm.any() else at
    before = min(base, curve.floor[curve.fit.bin_of(max(0, onset - SHORT_WINDOW))])
    levels = curve.value_of(before), curve.value_of(base), float(curve.values[top])
    return Peak(onset, top, end, (end or len(height)) - onset, *levels, float(np.exp(height[top] - base)))
