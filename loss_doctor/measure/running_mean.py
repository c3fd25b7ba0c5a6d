"""A loss that is the mean of its epoch so far, as progress bars show it.

It is wild at first and then drifts, which can look like any trouble.
"""

from __future__ import annotations

import numpy as np

from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.arrays import Floats
from loss_doctor.stats.robust import median

_YOUNG = 0.2  # of an epoch, in which a running mean is still noisy
_FEW_BATCHES = 5  # a mean of no more is noisy, however short the epoch is
_LEAST_MOVES = 8  # to compare the earlier half of an epoch with the later
# The later half of an epoch moves a third as much as the earlier. A batch loss moves alike in both.
_CALMER = 0.7
# In standard errors, by the median move. It is wide because the luckiest of many readings is taken, and tails are long.
_MARGIN = 6.0
_SAME_LEVEL = 0.015  # in height; healthy epochs ripple by as much
_LITTLE_LEFT = 0.5  # of the mean's excess, in the batches since


def _batches(mean: SeriesCurve) -> Floats:
    """How many batches each reading is the mean of."""
    assert mean.series.step is not None
    steps = np.nan_to_num(mean.series.step)
    return np.asarray(np.maximum(steps + (1 if steps.min() == 0 else 0), 1))


def is_young(mean: SeriesCurve, index: int) -> bool:
    """Whether this reading is the mean of so few batches that it is still noisy."""
    batches = _batches(mean)
    return bool(batches[index] <= max(_FEW_BATCHES, _YOUNG * batches.max()))


def ends_like_an_earlier_epoch(mean: SeriesCurve, onset: int) -> bool:
    """Whether the last mean is about as low as the best of any epoch that ended before the onset.

    Only the means of whole epochs can be compared: that of a young one lies wherever its first batches put it.
    """
    ends = np.flatnonzero(np.diff(_batches(mean)[: onset + 1]) < 0)
    if not len(ends):
        return False
    best = float(mean.height[ends].min())
    return bool(mean.height[-1] - best < min(_SAME_LEVEL, _LITTLE_LEFT * (median(mean.height[onset:]) - best)))


def is_one_bad_batch(mean: SeriesCurve, onset: int) -> bool:
    """Whether a jump in the last epoch is only being averaged away, by batches as good as those before it."""
    batches = _batches(mean)[onset:]
    means = mean.values[onset:]
    before = mean.values[onset - 1]
    if len(batches) < 2 or not (np.diff(batches) > 0).all():
        return False
    mean_since = (means[-1] * batches[-1] - means[0] * batches[0]) / (batches[-1] - batches[0])
    return bool(mean_since - before < _LITTLE_LEFT * (means[-1] - before))


def is_within_batch_noise(mean: SeriesCurve, onset: int, end: int) -> bool:
    """Whether no running mean from the onset to the end is surely higher than some mean before it."""
    batches = _batches(mean)
    within = np.flatnonzero(np.diff(batches) > 0)
    if len(within) < _LEAST_MOVES or not onset:
        return False
    count, added = batches[within + 1], np.diff(batches)[within]
    moves = np.abs(np.diff(mean.height)[within]) / np.sqrt(added)
    is_late = count > median(count)
    if not is_late.any() or median(moves[is_late]) > _CALMER * median(moves[~is_late]):
        return False
    error = _MARGIN * median(moves * count) / np.sqrt(batches)
    # One easy batch can have a loss near 0, which no error bar on a log scale allows for.
    is_settled = batches[:onset] >= min(_FEW_BATCHES, batches[:onset].max())
    ceilings = (mean.height + error)[:onset][is_settled]
    return bool((mean.height - error)[onset:end].max() <= ceilings.min())
