"""Describes a series as a few straight pieces, whatever its length, and in spite of outliers."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np

from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.stats.costs import Lines
from loss_doctor.stats.estimate import Estimate
from loss_doctor.stats.robust import (
    LARGEST,
    MAD_TO_SIGMA,
    SAMPLE_SIZE,
    SHORT_WINDOW,
    SIGNIFICANT,
    block_medians,
    median,
    noise,
    rolling_median,
    row_medians,
    spread,
)
from loss_doctor.stats.search import cheapest_cuts

# The search is quadratic, so it runs on the means of about this many bins.
_BINS = 100
# Towards either end a bin is this share of its distance from it: runs start fast, and logs end soon after trouble.
_BIN_GROWTH = 0.25
# The squared errors that a cut must save. White noise is then seldom cut.
_PENALTY = 20.0
# A few readings can easily look calmer than they are, so the penalty is higher: twice as high at this many.
_READINGS_AT_DOUBLE_PENALTY = 5
# Noise is measured in zones of at least this many readings, and autocorrelation between this many blocks.
_ZONE = 40
# No reading is taken to be more exact than this share of the range, so that a smooth curve too has few pieces.
_LEAST_NOISE = 1e-3
# Fewer readings than this show no noise of their own. They are given that of a typical evaluation loss.
_LEAST_FOR_NOISE, _ASSUMED_NOISE = 4, 0.03
# Fewer readings than these leave too few second differences to take a spread of, or a median of.
_LEAST_FOR_BEND_SPREAD, _LEAST_FOR_BEND_MEDIAN = 10, 5


class Segmentation:
    """The fit of a finite series on a log scale. `noise`, `level` and `error` have one entry for each bin.

    `resolution` is the smallest step that the series can take, before the logarithm.
    """

    def __init__(self, values: Floats, resolution: float = 0.0) -> None:
        self.edges = _bin_edges(len(values))
        self.sizes = np.diff(self.edges)
        self.degrees = len(values) - 1 if len(values) >= _LEAST_FOR_NOISE else math.inf
        middles = (self.edges[1:] + self.edges[:-1] - 1) / 2
        medians = _bin_medians(values, self.edges)
        rounding = np.log1p(np.minimum(resolution / np.exp(medians), LARGEST)) / math.sqrt(12)
        least = _LEAST_NOISE * min(float(np.ptp(medians)) or 1, 1)
        self.noise = np.maximum(_local_noise(values, middles), np.maximum(rounding, least))
        self._bin_error = np.maximum(self.noise / np.sqrt(self.sizes), _correlated_noise(values, self.sizes))
        self._means = _without_outliers(self._clipped_means(values, medians), self._bin_error)
        lines = Lines(middles, self._means, 1 / self._bin_error**2)
        self.cuts = cheapest_cuts(lines.costs, _PENALTY * (1 + _READINGS_AT_DOUBLE_PENALTY / len(values)))
        fits = [_fitted(lines, first, stop) for first, stop in pairwise(self.cuts)]
        self.level, self.error = (np.concatenate(part) for part in zip(*fits, strict=True))

    def _clipped_means(self, values: Floats, medians: Floats) -> Floats:
        """Returns each bin's mean, with outliers pulled in. A median would be blind to a series of wins and losses."""
        reach = (SIGNIFICANT + 1) * self.noise
        clipped = np.maximum(values, np.repeat(medians - reach, self.sizes))
        np.minimum(clipped, np.repeat(medians + reach, self.sizes), out=clipped)
        return np.asarray(np.add.reduceat(clipped, self.edges[:-1]) / self.sizes)

    def bin_of(self, reading: int) -> int:
        return int(self.edges.searchsorted(reading, side="right")) - 1

    def fitted(self, which: int) -> Estimate:
        """Returns the level of one bin, by the line through its piece."""
        return Estimate(float(self.level[which]), float(self.error[which]), self.degrees)

    def mean(self, start: int, stop: int) -> Estimate:
        """Returns the mean of the bins that hold the readings from `start` up to `stop`."""
        bins = slice(self.bin_of(start), self.bin_of(stop - 1) + 1)
        weights = self.sizes[bins] / (self.edges[bins.stop] - self.edges[bins.start])
        errors = weights * self._bin_error[bins]
        return Estimate(float(weights @ self._means[bins]), math.sqrt(errors @ errors), self.degrees)


def _fitted(lines: Lines, first: int, stop: int) -> tuple[Floats, Floats]:
    """Returns the level and error of each bin of a piece. The error grows where bins stray more than noise explains."""
    level, error = lines.fitted(first, stop - 1)
    misfit = lines.costs.item(stop - 1, first) / max(stop - first - 2, 1)
    return level, error * math.sqrt(max(misfit, 1))


@lru_cache(maxsize=8)  # the runs of a sweep are of a few lengths
def _bin_edges(count: int) -> Ints:
    """Returns bins of odd size, so that the median of a bin that holds a jump lies on one side of the jump."""
    edges = [0]
    while edges[-1] < count:
        start = edges[-1]
        size = min(count // _BINS, int(_BIN_GROWTH * min(start, count - start)))
        edges.append(start + (size | 1))
    return np.array(edges)


def _bin_medians(values: Floats, edges: Ints) -> Floats:
    """Returns each bin's median. Neighbouring bins of one size, which most are, are sorted at once."""
    sizes = np.diff(edges)
    ordered = values.copy()
    changes = [0, *(np.flatnonzero(sizes[1:] != sizes[:-1]) + 1).tolist(), len(sizes)]
    for first, stop in pairwise(changes):
        ordered[edges[first] : edges[stop]].reshape(stop - first, -1).sort()
    return np.asarray(ordered[edges[:-1] + sizes // 2])


def _local_noise(values: Floats, positions: Floats) -> Floats:
    """Returns the noise at each position: from differences, which ignore a trend, by medians, which ignore outliers."""
    if len(values) < _LEAST_FOR_NOISE:
        return np.full(len(positions), _ASSUMED_NOISE)
    overall = noise(values)
    stride = max(1, len(values) // SAMPLE_SIZE)
    differences = values[1::stride] - values[:-1:stride]
    zones = min(len(differences) // _ZONE, _ZONE)
    if zones < 2:
        # A bend in so short a series passes for noise, but far less so in its second differences.
        bends = spread(np.diff(values, 2)) / math.sqrt(6) if len(values) >= _LEAST_FOR_BEND_SPREAD else overall
        return np.full(len(positions), min(overall, bends))
    size = len(differences) // zones
    rows = differences[-zones * size :].reshape(zones, size)
    local = MAD_TO_SIGMA * row_medians(np.abs(rows - row_medians(rows)[:, None])) / math.sqrt(2)
    middles = len(values) - stride * size * (np.arange(zones, 0, -1) - 1 / 2)
    return np.asarray(np.interp(positions, middles, np.maximum(local, overall)))


def _correlated_noise(values: Floats, sizes: Ints) -> Floats:
    """Returns how far each bin strays by chance, going by longer blocks. A smoothed loss strays beyond its noise."""
    if len(values) < _LEAST_FOR_BEND_MEDIAN:
        return np.zeros(len(sizes))
    block = max(1, len(values) // _ZONE)
    stride = max(1, block // (SAMPLE_SIZE // _ZONE))
    bends = np.diff(block_medians(values[::stride], block // stride), 2)
    block_noise = MAD_TO_SIGMA * median(np.abs(bends)) / math.sqrt(6)
    return np.asarray(block_noise * np.sqrt(block / np.maximum(sizes, math.sqrt(block * sizes.max()))))


def _without_outliers(values: Floats, errors: Floats) -> Floats:
    """A Hampel filter. The first value stands, since the start of a run is like nothing after it."""
    if len(values) < SHORT_WINDOW:
        return values
    # In a short series a wide window would flatten a real turn.
    reach = 2 if len(values) >= _ZONE else 1
    usual = rolling_median(np.concatenate((values[[0] * reach], values, values[[-2] * reach])), 2 * reach + 1)
    # Tukey's rule for an end point: it may carry on the trend before it.
    usual[-1] = median(np.array([values[-1], usual[-2], 3 * usual[-2] - 2 * usual[-3]]))
    return np.where(np.abs(values - usual) > SIGNIFICANT * errors, usual, values)
