"""Medians and spreads that outliers cannot move."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.model.arrays import Floats, Ints, Mask

MAD_TO_SIGMA = 1.4826  # turns the median absolute deviation of normal noise into its standard deviation
_UPPER_QUARTILE_IN_SIGMAS = 1.15  # three quarters of normal noise lie within this many standard deviations
# Standard errors beyond which a difference is not put down to chance.
SIGNIFICANT = 3.0
# A median or a spread is as good from this many readings as from millions.
SAMPLE_SIZE = 50_000
# Readings whose median shrugs off two outliers, and still shows a sudden change.
SHORT_WINDOW = 5
LARGEST = 1e150  # squares and differences of these stay finite
_MOST_DECIMALS = 10  # values with more count as not rounded
_EXACT = 1e-12  # a relative difference this small comes from floating point alone


def median(values: Floats) -> float:
    if not len(values):
        return math.nan
    return _middle(np.sort(values))


def _middle(ordered: Floats) -> float:
    return float(ordered[(len(ordered) - 1) // 2]) / 2 + float(ordered[len(ordered) // 2]) / 2


def sample(values: Floats) -> Floats:
    """Returns about `SAMPLE_SIZE` evenly spaced values, or all of them if there are fewer."""
    return values[:: max(1, len(values) // SAMPLE_SIZE)]


def quantile(values: Floats, share: float) -> float:
    return float(np.sort(values)[round(share * (len(values) - 1))])


def row_medians(rows: Floats) -> Floats:
    ordered, width = np.sort(rows), rows.shape[1]
    return ordered[:, (width - 1) // 2] / 2 + ordered[:, width // 2] / 2


def block_medians(values: Floats, size: int) -> Floats:
    """Returns the median of each block of `size` values. An incomplete last block is left out."""
    return values if size == 1 else row_medians(values[: len(values) // size * size].reshape(-1, size))


def rolling_median(values: Floats, size: int) -> Floats:
    """Returns the median of each full window. Meant for short arrays or narrow windows."""
    size = min(size, len(values))
    return row_medians(values[np.arange(len(values) - size + 1)[:, None] + np.arange(size)])


def spread(values: Floats) -> float:
    """Returns a robust standard deviation. Coarse printing can make most values equal, so a quartile counts too."""
    if len(values) < 2:
        return 0.0
    deviations = np.abs(values - median(values))
    deviations.sort()
    upper_quartile = float(deviations[round(0.75 * (len(values) - 1))])
    return max(MAD_TO_SIGMA * _middle(deviations), upper_quartile / _UPPER_QUARTILE_IN_SIGMAS)


def noise(values: Floats) -> float:
    """Returns the standard deviation of single readings about their trend."""
    stride = max(1, len(values) // SAMPLE_SIZE)
    return spread(values[1::stride] - values[:-1:stride]) / math.sqrt(2)


def resolution(values: Floats) -> float:
    """Returns the unit of the last printed digit, or 0 where the values were not rounded."""
    recent = values[-SAMPLE_SIZE:]
    recent = recent[np.abs(recent) < 1 / _EXACT]
    allowed = _EXACT * np.abs(recent)
    for decimals in range(_MOST_DECIMALS):
        if (np.abs(recent.round(decimals) - recent) <= allowed).all():
            return 10.0**-decimals
    return 0.0


def trailing(flags: Mask) -> int:
    """Returns how many flags in a row are set at the end."""
    if not len(flags) or not flags[-1]:
        return 0
    return len(flags) if flags.all() else int(flags[::-1].argmin())


def stretches(flags: Mask) -> tuple[Ints, Ints]:
    """Returns the index at which each unbroken run of set flags starts, and the index just after its end."""
    edges = np.flatnonzero(np.diff(np.concatenate(([False], flags, [False]))))
    return edges[0::2], edges[1::2]


def best_split(evidence: Floats) -> int:
    """Returns the changepoint: the index from which the evidence for a change adds up to most."""
    return int(np.concatenate(([0.0], np.cumsum(evidence[:-1]))).argmin())
