"""Whether two series can be one run's, as ranks' losses are: each has its own batches, but all have one model."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.stats.robust import median, noise, sample, spread

_BLOCKS = 8  # are compared one by one, so that series which part for only a stretch still disagree
_SMALLEST_BLOCK = 8  # readings; the median of fewer says little
_LEAST_GAP = 0.15  # as a share of the level: shards of the data differ a little
_STANDARD_ERRORS = 5.0  # more than usual, since every block is tested
_MEDIAN_ERROR = 1.25  # times the standard error of a mean


def levels_agree(ours: Floats, theirs: Floats) -> bool:
    """Whether two series keep one level, for as long as both go on and are finite. Too few readings cannot disagree."""
    shared = min(len(ours), len(theirs))
    is_finite = np.isfinite(ours[:shared]) & np.isfinite(theirs[:shared])
    ours, theirs = ours[:shared][is_finite], theirs[:shared][is_finite]
    if len(ours) < _SMALLEST_BLOCK:
        return True
    gaps = theirs - ours
    levels = np.minimum(np.abs(ours), np.abs(theirs))
    blocks = np.array_split(np.arange(len(gaps)), min(_BLOCKS, len(gaps) // _SMALLEST_BLOCK))
    usual_noise = noise(gaps)
    # The last few readings are a block too, since trouble may come late.
    for block in (*blocks, blocks[-1][-_SMALLEST_BLOCK:]):
        block_gaps = sample(gaps[block])
        scatter = max(usual_noise, min(noise(block_gaps), spread(block_gaps)))
        error = _MEDIAN_ERROR * scatter / math.sqrt(len(block))
        if abs(median(block_gaps)) > max(_LEAST_GAP * median(sample(levels[block])), _STANDARD_ERRORS * error):
            return False
    return True
