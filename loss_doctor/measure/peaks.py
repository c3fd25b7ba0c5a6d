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
_LEAST_IN_TAIL = 5  # readings; fewer may be the peaks themselves
_BEYOND_ANY_NOISE = 50.0  # times the level at the start or the end
_FOOT = 0.15  # a peak begins and ends at this share of its height
# A hump counts however noisy its readings are, if it is this many times the least lift, and standard errors of the fit.
_HUMP, _HUMP_ERRORS = 3.0, 8.0
_MOST_PEAKS = 2000  # bounds the time spent on a curve that is all peaks
_FIRST_REACH = 10  # readings in which the end of a peak is sought first
_SETBACK, _SPIKE = 1.1, 2.0  # times the level: ordinary changes of the data make less, and a bad update more
_AROUND_A_SETBACK = 10  # readings on either side, which show the two levels


class Peak(NamedTuple):
    """`onset`, `top` and `end` are indices of readings, and the levels are in the series' own units."""

    onset: int
    top: int
    end: int | None  # the first reading that is back, if any is
    length: int
    before: float  # the floor that it rose from
    base: float  # and came down to, which is higher if the floor rose with it
    value: float
    ratio: float  # of its top to its base


def find_peaks(curve: Curve, least_ratio: float, least_sigmas: float) -> Iterator[Peak]:
    """Yields each peak that stands above the floor by this ratio, and by this many times the noise."""
    fit = curve.fit
    height = curve.height
    least_lift = math.log(least_ratio)
    if not (np.maximum.reduceat(height, fit.edges[:-1]) > curve.floor + least_lift).any():
        return
    lift = np.maximum(least_lift, _lift_beyond_noise(curve, least_lift, least_sigmas))
    # A step up may begin inside the bin before it.
    floor = np.maximum(curve.floor, np.append(curve.floor[1:], -np.inf))
    candidates = np.flatnonzero(height > np.repeat(floor + lift, fit.sizes))
    free_from = 0
    for _ in range(_MOST_PEAKS):
        passed = np.searchsorted(candidates, free_from)
        if passed == len(candidates):
            return
        index = int(candidates[passed])
        bin_index = fit.bin_of(index)
        peak = _peak_around(curve, index, free_from, floor[bin_index], lift[bin_index])
        # The readings just before a sudden fall lie above the floor too, but nothing rose.
        risen = height[peak.top] - median(height[max(0, peak.onset - SHORT_WINDOW) : peak.onset])
        if risen > lift[bin_index] / 2 and height[peak.top] >= height[max(0, peak.top - 1)]:
            yield peak
        free_from = peak.onset + peak.length


def setback(curve: Curve) -> Rise | None:
    """Returns a sudden step up after which the curve improves, but never to where it was; or None."""
    fit = curve.fit
    jumps = [cut for cut in fit.cuts[1:-1] if _SETBACK < np.exp(fit.level[cut] - fit.level[cut - 1]) < _SPIKE]
    for cut in jumps:
        onset = int(fit.edges[cut])
        moves = np.diff(fit.level[cut - 1 :])
        length = len(curve) - onset
        # What goes as suddenly as it came is a hump.
        if min(onset, length) < _AROUND_A_SETBACK or -moves.min() > moves[0] / 2:
            continue
        before = fit.mean(max(onset // 2, onset - length // 2), onset)
        after, late = fit.mean(onset, onset + _AROUND_A_SETBACK), fit.mean(len(curve) - length // 2, len(curve))
        last = fit.mean(len(curve) - _AROUND_A_SETBACK, len(curve))
        has_lasted = Change(late.minus(before)).exceeds() >= Certainty.POSSIBLE and last.value > before.value
        change = Change(after.minus(before), tries=len(jumps))
        if has_lasted and change.exceeds(_SETBACK) >= Certainty.POSSIBLE:
            low = curve.value_of(before.value)
            return Rise(onset, length, low, low, curve.value_of(after.value), abrupt=True, change=change)
    return None


def _lift_beyond_noise(curve: Curve, least_lift: float, least_sigmas: float) -> Floats:
    """How far above the floor of each bin a reading must lie to be a peak."""
    fit = curve.fit
    tail = _tail_sigmas(curve, least_sigmas)
    lift = max(least_sigmas, tail) * fit.noise
    # Half the evidence will do where the fit itself rose, since many readings agree,
    hump = fit.level - curve.floor
    half = np.maximum(2 * least_lift, least_sigmas / 2 * fit.noise)
    lift = np.where(hump > half, np.minimum(lift, half), lift)
    # as they do in a hump that doubles the level, however noisy each of them is,
    lift = np.where(hump > np.maximum(_HUMP * least_lift, _HUMP_ERRORS * fit.error), np.minimum(lift, hump), lift)
    # and for a reading far worse than the model has ever been, which no hard batch explains.
    extreme = math.sqrt(2 * math.log(len(curve))) + 1  # beyond the highest of so many normal readings
    worst = curve.floor.max() - curve.floor
    lift = np.minimum(lift, np.maximum.reduce([half, max(tail, extreme) * fit.noise, worst + 2 * least_lift]))
    return np.asarray(np.minimum(lift, worst + math.log(_BEYOND_ANY_NOISE)))


def _tail_sigmas(curve: Curve, least_sigmas: float) -> float:
    """Twice the height of the run's ordinary tail, in units of its noise.

    Only readings below the threshold count, so that peaks cannot hide one another.
    """
    fit = curve.fit
    indices = np.arange(1, len(curve), max(1, len(curve) // SAMPLE_SIZE))
    bins = np.searchsorted(fit.edges, indices, side="right") - 1
    # A peak of many readings counts once, by its jump.
    jumps = np.sort((curve.height[indices] - np.maximum(fit.level[bins], curve.height[indices - 1])) / fit.noise[bins])
    threshold = least_sigmas
    tail = 0.0
    while (ordinary := int(np.searchsorted(jumps, threshold))) > _LEAST_IN_TAIL:
        tail = 2 * float(jumps[min(int(_TAIL * ordinary), ordinary - _LEAST_IN_TAIL)])
        if tail <= threshold:
            break
        threshold = tail
    return tail


def _peak_around(curve: Curve, index: int, free_from: int, base: float, lift: float) -> Peak:
    """The whole of the peak that holds this reading. It begins no earlier than `free_from`."""
    height = curve.height
    noise = curve.fit.noise[curve.fit.bin_of(index)]
    end = None
    reach = _FIRST_REACH
    while end is None and reach < 2 * len(height):  # looking ever further, so that a short peak costs little
        ahead = height[index : index + reach] - base
        highest = np.maximum.accumulate(ahead)
        is_back = (ahead <= np.maximum(2 * noise, np.minimum(_FOOT * highest, lift))) & (ahead < highest)
        end = index + 1 + int(is_back[1:].argmax()) if is_back[1:].any() else None
        reach *= 2
    top = index + int(height[index:end].argmax())
    calm = height[free_from:index] <= base + max(SIGNIFICANT * noise, _FOOT * (height[index] - base))
    onset = index - trailing(~calm) if calm.any() else index
    before = min(base, curve.floor[curve.fit.bin_of(max(0, onset - SHORT_WINDOW))])
    levels = curve.value_of(before), curve.value_of(base), float(curve.values[top])
    return Peak(onset, top, end, (end or len(height)) - onset, *levels, ratio=float(np.exp(height[top] - base)))
