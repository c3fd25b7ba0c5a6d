"""Finds where a curve left its best level for good."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.stats.curve import Curve
from loss_doctor.stats.robust import MEDIAN_PENALTY, best_split, median, noise, quantile

# In errors of the trend. High, because the best of fifty windows is lucky by about two.
_SIGNIFICANT = 6.0
_SHORT_TAILS = (5, 15, 50, 150, 500, 1500, 5000)
# A first reading, or a last few, count only if they differ from the rest by this factor.
_STARK = math.log(2.5)
_STARK_IN_NOISE = 8.0
# A loss that climbs in its first twentieth, then falls by a third, was warming up. Detectors do this.
_EARLY_SHARE, _RELEARNED, _HIGHEST_HUMP = 0.05, math.log(1.5), math.log(10)
_SHORT_CURVE = 20
_LEAST_STRETCH, _APART = 6, math.log(1.3)
_LEAST_RAMP_READINGS = 10
_STEP_IN_NOISE = 2.0


class Rise(NamedTuple):
    onset: int
    length: int  # readings from the onset to the end
    start: float
    best: float
    before: float  # the level just before the onset
    end: float
    typical: float  # the median since the onset
    peak: float
    abrupt: bool
    recovering: bool


def find_rise(curve: Curve, trust_first: bool = True) -> Rise | None:
    """`trust_first` is false where the first readings may be artefacts, as after a resume."""
    if len(curve) < 4:
        return None
    best, best_at = _best_level(curve, trust_first)
    end = _end_level(curve, best, best_at)
    if end is None:
        return None
    height = curve.height
    if best_at <= _EARLY_SHARE * len(curve) and curve.positive:
        quarter = len(curve) // 4
        if quarter and median(height[:quarter]) - end > _RELEARNED and (end - best < _HIGHEST_HUMP or not best_at):
            later = find_rise(Curve(curve.values[quarter:]), trust_first=False)
            return later and later._replace(onset=later.onset + quarter)
    onset, before, abrupt = _onset(curve, best, best_at, end)
    if before >= end:  # the best level was luck
        return None
    after = height[onset:]
    third = max(1, len(after) // 3)
    recovering = median(after[-third:]) - best < 0.9 * (median(after[-2 * third : -third]) - best)
    abrupt &= median(after[:5]) - before > min(_STARK, (end - before) / 4)
    best, before, end, typical, peak = map(curve.value_of, (best, before, end, median(after), float(after.max())))
    return Rise(onset, len(after), curve.start, best, before, end, typical, peak, abrupt, recovering)


def _best_level(curve: Curve, trust_first: bool) -> tuple[float, int]:
    """The lowest level and where it was. A blow-up in the first window leaves only the first few readings."""
    lowest = int(curve.trend.argmin())
    best, at = float(curve.trend[lowest]), lowest * curve.block + curve.window // 2
    for count in (n for n in (*_SHORT_TAILS[::-1], 2, 1) if n < curve.window and curve.positive and trust_first):
        opening = median(curve.height[:count])
        if best - opening > max(_STARK, _STARK_IN_NOISE * curve.noise / math.sqrt(count)) and curve.values[0] > 0:
            return opening, count // 2
    return (best, at) if trust_first or at else (median(curve.height[:3]), 1)


def _end_level(curve: Curve, best: float, best_at: int) -> float | None:
    """The level that the curve ends at, if that is surely above its best."""
    height = curve.height
    end, latest = median(height[-curve.window :]), median(height[-max(3, curve.window // 5) :])
    significant = end - best > _SIGNIFICANT * math.sqrt(2) * curve.trend_error or _is_stark(curve, best, end)
    significant = significant or _stands_apart(curve, best_at)
    risen = significant and latest - best > (end - best) / 3
    for count in (n for n in _SHORT_TAILS if n < curve.window and curve.positive):
        tail = height[-count:]
        towering = quantile(tail, 0.1) - (end if risen else best) > max(_STARK, _STARK_IN_NOISE * curve.noise / 2)
        # If the run has been this high before and come back, it may again.
        if towering and np.count_nonzero(height[curve.window : -curve.window] >= median(tail)) < count:
            return median(tail)
    return end if risen else None


def _stands_apart(curve: Curve, best_at: int) -> bool:
    """In a short curve the descent and the rise are most of what passes for noise. So compare the two stretches."""
    count = max(_LEAST_STRETCH, curve.window)
    first = max(0, best_at - count + 2)
    low, high = curve.height[first : first + count], curve.height[-count:]
    if not curve.positive or first + 2 * count > len(curve):
        return False
    return bool(high.min() - low.max() > max(_APART, np.ptp(low) + np.ptp(high) / 2))


def _is_stark(curve: Curve, best: float, end: float) -> bool:
    """A blow-up can swell the very noise that it is measured against. These cases need no such measure."""
    if not curve.positive or end - best <= _STARK:
        return False
    if len(curve) < _SHORT_CURVE and (np.diff(curve.height[-6:]) > 0).all():
        return True
    stays_high = curve.height[-max(10, 3 * curve.window) :].min() - best > max(_STARK / 2, 4 * curve.noise)
    return bool(stays_high) or end - best > 2 * _STARK + 4 * curve.noise


def _onset(curve: Curve, best: float, best_at: int, end: float) -> tuple[int, float, bool]:
    """The first reading of the rise, the level before it, and whether it came at once."""
    rise = end - best
    onset, before, abrupt = _departure(curve, _last_visit(curve, best + rise / 2, best_at), end)
    if abrupt and before - best < rise / 3:
        return onset, before, abrupt
    near_best = best + min(rise / 3, max(rise / 10, 4 * curve.trend_error))
    return _departure(curve, min(onset, _last_visit(curve, near_best, best_at)), end)


def _last_visit(curve: Curve, level: float, best_at: int) -> int:
    below = np.flatnonzero(curve.trend <= level)
    if not len(below):
        return best_at + 1
    if below[-1] == len(curve.trend) - 1:  # the rise is shorter than a window
        tail = curve.height[-curve.window :]
        return len(curve) - len(tail) + best_split(np.sign(tail - level))
    return int(below[-1]) * curve.block + curve.window // 2 + 1


def _departure(curve: Curve, near: int, end: float) -> tuple[int, float, bool]:
    """Dates a rise from the level nearby, not from the all-time best."""
    height, reach = curve.height, max(curve.window, 5)
    low, high = max(0, near - 3 * reach), min(len(curve), near + reach)
    calm = height[low : max(near - reach // 2, (low + near) // 2, low + 1)]
    before, scatter = median(calm), noise(calm) if len(calm) > 10 else curve.noise
    lift = median(height[near:high] if near < high else height[-1:]) - before

    def crossing(above: float) -> int:
        return max(1, low + best_split(np.where(height[low:high] > before + above, 1.0, -1.0)))

    onset = crossing(lift / 2)
    lead_up = median(height[max(0, onset - 5) : onset]) - before
    if lift > 3 * scatter and lead_up < min(lift / 4, max(2 * scatter, lift / 10)):
        while onset > 1 and height[onset - 1] - before > max(3 * scatter, lift / 8):
            onset -= 1
        return onset, before, True
    onset = crossing(max(min(2.5 * scatter, lift / 2), (end - before) / 200))
    jump = median(height[onset : onset + 5]) - before
    abrupt = jump > max(min(lift, end - before) / 2, 2 * MEDIAN_PENALTY * scatter) or jump > 10 * scatter > 0
    ramp = crossing(8 * scatter) - onset if lift > 8 * scatter else 0
    if not abrupt and ramp >= _LEAST_RAMP_READINGS:  # a ramp begins well before it clears the noise
        first = max(low + 1, onset - 2 * ramp)
        onset = first + _knee(height[first : onset + ramp] - before)
    return onset, before, abrupt


def _knee(excess: Floats) -> int:
    """Where a line that is flat at zero and then climbs fits best, by least squares."""
    products = np.cumsum(np.cumsum(excess[::-1]))[::-1]
    squares = np.cumsum(np.arange(1.0, len(excess) + 1) ** 2)[::-1]
    return int((products / np.sqrt(squares)).argmax())


def find_step(curve: Curve, start: int, least_readings: int) -> tuple[int, float, float] | None:
    """The clearest sudden step up after `start`: its place, and the levels on either side. By binary segmentation."""
    height = curve.height[start:]
    if len(height) < 2 * least_readings:
        return None
    clipped = np.clip(height, quantile(height, 0.05), quantile(height, 0.95))
    left = np.arange(least_readings, len(height) - least_readings + 1)
    score = -np.cumsum(clipped - clipped.mean())[left - 1] / np.sqrt(left * (len(height) - left) / len(height))
    at = int(left[score.argmax()])
    before, after = median(height[:at]), median(height[at:])
    local = median(height[at : at + least_readings]) - median(height[at - least_readings : at])
    sudden = median(height[at : at + 10]) - median(height[max(0, at - 10) : at]) > local / 2
    if sudden and min(local, after - before) > max(_STEP_IN_NOISE * curve.noise, (after - before) / 2):
        return start + at, curve.value_of(before), curve.value_of(after)
    return None
