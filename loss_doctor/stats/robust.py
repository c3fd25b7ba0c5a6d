"""Medians and spreads that outliers cannot move."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.model.arrays import Floats, Ints, Mask

MAD_TO_SIGMA = 1.4826
# Standard errors beyond which a difference is not put down to chance.
SIGNIFICANT = 3.0
# A median or a spread is as good from this many readings as from millions.
SAMPLE_SIZE = 50_000
# Readings whose median shrugs off two outliers, and still shows a sudden change.
SHORT_WINDOW = 5
LARGEST = 1e150  # squares and differences of these stay finite
_MOST_DECIMALS, _EXACT = 10, 1e-12


def median(values: Floats) -> float:
    if not len(values):
        return math.nan
    return _middle(_sorted(values))


def _sorted(values: Floats) -> Floats:
    ordered = values.copy()  # `np.sort` takes longer to call than to sort a few values
    ordered.sort()
    return ordered


def _middle(ordered: Floats) -> float:
    return float(ordered[(len(ordered) - 1) // 2]) / 2 + float(ordered[len(ordered) // 2]) / 2


def sample(values: Floats) -> Floats:
    """Enough of them, evenly spaced."""
    return values[:: max(1, len(values) // SAMPLE_SIZE)]


def quantile(values: Floats, share: float) -> float:
    return float(_sorted(values)[round(share * (len(values) - 1))])


def row_medians(rows: Floats) -> Floats:
    ordered, width = _sorted(rows), rows.shape[1]
    return ordered[:, (width - 1) // 2] / 2 + ordered[:, width // 2] / 2


def block_medians(values: Floats, size: int) -> Floats:
    """Of whole blocks only."""
    return values if size == 1 else row_medians(values[: len(values) // size * size].reshape(-1, size))


def rolling_median(values: Floats, size: int) -> Floats:
    """One for each full window. Meant for short arrays or narrow windows."""
    size = min(size, len(values))
    return row_medians(values[np.arange(len(values) - size + 1)[:, None] + np.arange(size)])


def spread(values: Floats) -> float:
    """A standard deviation. Coarse printing can make most values equal, so the quartiles get a say too."""
    if len(values) < 2:
        return 0.0
    deviations = np.abs(values - median(values))
    deviations.sort()
    return max(MAD_TO_SIGMA * _middle(deviations), float(deviations[round(0.75 * (len(values) - 1))]) / 1.15)


def noise(values: Floats) -> float:
    """The scatter of single readings about their trend."""
    stride = max(1, len(values) // SAMPLE_SIZE)
    return spread(values[1::stride] - values[:-1:stride]) / math.sqrt(2)


def resolution(values: Floats) -> float:
    """The unit of the last printed digit, or 0 where the values were not rounded."""
    sample = values[-SAMPLE_SIZE:]
    sample = sample[np.abs(sample) < 1 / _EXACT]
    allowed = _EXACT * np.abs(sample)
    for decimals in range(_MOST_DECIMALS):
        if (np.abs(sample.round(decimals) - sample) <= allowed).all():
            return 10.0**-decimals
    return 0.0


def trailing(flags: Mask) -> int:
    """How many flags in a row are set at the end."""
    if not len(flags) or not flags[-1]:
        return 0
    return len(flags) if flags.all() else int(flags[::-1].argmin())


def stretches(flags: Mask) -> tuple[Ints, Ints]:
    """Where each unbroken run of set flags starts, and where it has ended."""
    edges = np.flatnonzero(np.diff(np.concatenate(([False], flags, [False]))))
    return edges[0::2], edges[1::2]


def best_split(evidence: Floats) -> int:
    """The changepoint: the place from which evidence for a change adds up to most."""
    return int(np.concatenate(([0.0], np.cumsum(evidence[:-1]))).argmin())
