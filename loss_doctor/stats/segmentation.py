"""Describes a series as a few straight pieces, whatever its length, and in spite of outliers."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.stats.costs import Lines
from loss_doctor.stats.robust import (
    ENOUGH,
    MAD_TO_SIGMA,
    MEDIAN_PENALTY,
    SIGNIFICANT,
    block_medians,
    median,
    noise,
    rolling_median,
    row_medians,
)
from loss_doctor.stats.search import cheapest_cuts

# The search is quadratic, so it runs on the medians of about this many bins.
_BINS = 100
# Towards either end a bin is this share of its distance from it: runs start fast, and logs end soon after trouble.
_BIN_GROWTH = 0.25
# The squared errors that a cut must save. White noise is then seldom cut.
_PENALTY = 25.0
# Noise is measured in zones of at least this many readings, and wander between this many blocks.
_ZONE = 40
# No reading is taken to be more exact than this, so that a smooth curve too has few pieces.
_LEAST_NOISE = 1e-3
_OUTLIER_WINDOW = 5


class Piece(NamedTuple):
    """The readings from `start` up to `stop`."""

    start: int
    stop: int
    level: float  # at its middle
    slope: float  # for each reading
    noise: float  # of one reading


class Segmentation:
    """The fit of a finite series. `noise`, `level` and `error` have one entry for each bin."""

    def __init__(self, values: Floats) -> None:
        self.edges = _bin_edges(len(values))
        self.sizes = np.diff(self.edges)
        self._middles = (self.edges[1:] + self.edges[:-1] - 1) / 2
        self.noise = _local_noise(values, self._middles)
        scatter = np.maximum(MEDIAN_PENALTY * self.noise / np.sqrt(self.sizes), _wander(values, self.sizes))
        lines = Lines(self._middles, _without_outliers(_bin_medians(values, self.edges), scatter), 1 / scatter**2)
        self.cuts = cheapest_cuts(lines.costs, _PENALTY)
        fits = [lines.fitted(first, stop - 1) for first, stop in pairwise(self.cuts)]
        self.level, self.error = (np.concatenate(part) for part in zip(*fits, strict=True))

    @cached_property
    def pieces(self) -> list[Piece]:
        return [self._piece(first, stop - 1) for first, stop in pairwise(self.cuts)]

    def _piece(self, first: int, last: int) -> Piece:
        start, stop = int(self.edges[first]), int(self.edges[last + 1])
        slope = float((self.level[last] - self.level[first]) / (self._middles[last] - self._middles[first] or 1))
        level = float(self.level[first] + slope * ((start + stop - 1) / 2 - self._middles[first]))
        return Piece(start, stop, level, slope, float(self.noise[first : last + 1].mean()))

    def bin_of(self, reading: int) -> int:
        return int(np.searchsorted(self.edges, reading, side="right")) - 1


@lru_cache(maxsize=8)  # the runs of a sweep are of a few lengths
def _bin_edges(count: int) -> Ints:
    """Bins are odd in size, so that the median of one that holds a step lies on one side of it."""
    edges = [0]
    while (at := edges[-1]) < count:
        edges.append(at + (min(count // _BINS, int(_BIN_GROWTH * min(at, count - at))) | 1))
    return np.array(edges)


def _bin_medians(values: Floats, edges: Ints) -> Floats:
    """Neighbouring bins of one size, which most are, are sorted at once."""
    sizes, ordered = np.diff(edges), values.copy()
    changes = [0, *(np.flatnonzero(sizes[1:] != sizes[:-1]) + 1).tolist(), len(sizes)]
    for first, stop in pairwise(changes):
        ordered[edges[first] : edges[stop]].reshape(stop - first, -1).sort()
    return np.asarray(ordered[edges[:-1] + sizes // 2])


def _local_noise(values: Floats, places: Floats) -> Floats:
    """From differences, which a trend does not move, and by their median, which outliers do not."""
    overall, stride = max(noise(values), _LEAST_NOISE), max(1, len(values) // ENOUGH)
    differences = values[1::stride] - values[:-1:stride]
    zones = min(len(differences) // _ZONE, _ZONE)
    if zones < 2:
        # A few readings can easily look calmer than they are.
        return np.full(len(places), overall * (1 + _OUTLIER_WINDOW / len(values)))
    size = len(differences) // zones
    rows = differences[-zones * size :].reshape(zones, size)
    local = MAD_TO_SIGMA * row_medians(np.abs(rows - row_medians(rows)[:, None])) / math.sqrt(2)
    middles = len(values) - stride * size * (np.arange(zones, 0, -1) - 1 / 2)
    return np.asarray(np.interp(places, middles, np.maximum(local, overall)))


def _wander(values: Floats, sizes: Ints) -> Floats:
    """How far each bin strays by chance, going by longer blocks. A smoothed loss strays further than its noise says."""
    if len(values) < _OUTLIER_WINDOW:
        return np.zeros(len(sizes))
    block = max(1, len(values) // _ZONE)
    stride = max(1, block // (ENOUGH // _ZONE))
    bends = np.diff(block_medians(values[::stride], block // stride), 2)
    return np.asarray(
        MAD_TO_SIGMA
        * median(np.abs(bends))
        / math.sqrt(6)
        * np.sqrt(block / np.maximum(sizes, math.sqrt(block * sizes.max())))
    )


def _without_outliers(values: Floats, scatter: Floats) -> Floats:
    """A Hampel filter. The first value stands, since the start of a run is like nothing after it."""
    if len(values) < _OUTLIER_WINDOW:
        return values
    usual = rolling_median(np.concatenate((values[[0, 0]], values, values[[-2, -2]])), _OUTLIER_WINDOW)
    return np.where(np.abs(values - usual) > SIGNIFICANT * scatter, usual, values)
