"""Finds what stands out above a curve's floor, from one reading to a long hump."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loss_doctor.stats.curve import FEW, Curve
from loss_doctor.stats.robust import ENOUGH, SIGNIFICANT, median, quantile

# One reading in a hundred is the run's ordinary tail. A peak stands twice as high.
_TAIL = 0.99
_BEYOND_ANY_NOISE = 50.0  # times the level at the start or the end
_RECOVERED_SHARE = 0.15  # of the peak's height
_MOST_PEAKS = 2000


class Peak(NamedTuple):
    onset: int
    top: int
    end: int | None  # the first reading that is back, if any is
    length: int
    before: float
    value: float


def find_peaks(curve: Curve, least_ratio: float, least_sigmas: float) -> Iterator[Peak]:
    fit, height, least_lift = curve.fit, curve.height, math.log(least_ratio)
    if not (np.maximum.reduceat(height, fit.edges[:-1]) > curve.floor + least_lift).any():
        return
    lift = np.maximum(least_lift, _noise_bar(curve, least_sigmas))
    # Where the fit itself rose, many readings agree, and each needs to stand out less.
    hump = np.maximum(2 * least_lift, least_sigmas / 2 * fit.noise)
    lift = np.where(fit.level - curve.floor > hump, np.minimum(lift, hump), lift)
    lift = np.maximum(
        least_lift, np.minimum(lift, max(fit.level[0], curve.floor[-1]) + math.log(_BEYOND_ANY_NOISE) - curve.floor)
    )
    candidates = np.flatnonzero(height > np.repeat(curve.floor + lift, fit.sizes))
    place = free_from = 0
    for _ in range(_MOST_PEAKS):
        if place == len(candidates):
            return
        at = int(candidates[place])
        peak = _traced(curve, at, free_from)
        # The readings just before a sudden fall lie above the floor too, but nothing rose.
        if (
            peak.onset
            and height[peak.top] - median(height[max(0, peak.onset - FEW) : peak.onset]) > lift[fit.bin_of(at)] / 2
        ):
            yield peak
        free_from = peak.onset + peak.length
        place = max(place + 1, int(np.searchsorted(candidates, free_from)))


def _noise_bar(curve: Curve, least_sigmas: float) -> np.ndarray:
    """Noise may have a heavy tail. The bar is raised only by readings below it, so that peaks cannot raise it."""
    fit = curve.fit
    at = np.arange(0, len(curve), max(1, len(curve) // ENOUGH))
    bins = np.searchsorted(fit.edges, at, side="right") - 1
    scores = np.sort((curve.height[at] - fit.level[bins]) / fit.noise[bins])
    # A peak of many readings counts once, by its jump.
    jumps = np.sort((curve.height[at] - np.maximum(fit.level[bins], curve.height[at - 1])) / fit.noise[bins])
    sigmas = least_sigmas
    if len(scores) * (1 - _TAIL) >= 2:
        # Noise that is bounded above, as a batch's loss often is, reaches less far up than its spread suggests.
        high, higher = quantile(scores, 0.75), quantile(scores, 0.9)
        sigmas = min(sigmas, higher + (least_sigmas - 1.28) * (higher - high) / 0.607)
    while (ordinary := int(np.searchsorted(jumps, sigmas))) > FEW:
        tail = 2 * jumps[min(int(_TAIL * ordinary), ordinary - FEW)]
        if tail <= sigmas:
            break
        sigmas = tail
    return sigmas * fit.noise


def _traced(curve: Curve, at: int, free_from: int) -> Peak:
    height, where = curve.height, curve.fit.bin_of(at)
    base, noise = float(curve.floor[where]), float(curve.fit.noise[where])
    reach, end = FEW * FEW, None
    while end is None and reach < FEW * FEW * len(height):
        ahead = height[at : at + reach] - base
        back = ahead[1:] <= np.maximum(2 * noise, _RECOVERED_SHARE * np.maximum.accumulate(ahead)[1:])
        end = at + 1 + int(back.argmax()) if back.any() else None
        reach *= FEW
    top = at + int(height[at:end].argmax())
    calm = np.flatnonzero(
        height[free_from:at] <= base + max(SIGNIFICANT * noise, _RECOVERED_SHARE * (height[at] - base))
    )
    onset = free_from + int(calm[-1]) + 1 if len(calm) else at
    return Peak(onset, top, end, (end or len(height)) - onset, curve.value_of(base), float(curve.values[top]))
