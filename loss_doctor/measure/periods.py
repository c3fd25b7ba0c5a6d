"""Finds the period of values that repeat a pattern."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.arrays import Floats

MOST_READINGS = 8192  # the latest are searched, which bounds the cost
LEAST_CYCLES = 4  # fewer may be alike by chance
SHORTEST_CYCLE = 4  # readings
ALIKE = 0.6  # the correlation of one cycle's moves with the next one's; that of noise is under 0.3


def period_of(values: Floats) -> int | None:
    """Returns the number of readings after which the values repeat their pattern, or None.

    It autocorrelates the ranks of their changes, which neither a trend nor a few large changes can sway.
    """
    moves = np.diff(values[-MOST_READINGS:])
    if len(moves) < 2 * LEAST_CYCLES * SHORTEST_CYCLE or np.count_nonzero(moves) < len(moves) / 2:
        return None
    ranks = np.empty(len(moves))
    ranks[moves.argsort(kind="stable")] = np.arange(len(moves)) - (len(moves) - 1) / 2
    lags = np.arange(len(ranks) // LEAST_CYCLES + 1)
    padded = 1 << (len(ranks) + len(lags)).bit_length()  # no lag wraps around, and a power of two is quickest
    correlation = np.fft.irfft(np.abs(np.fft.rfft(ranks, padded)) ** 2)[lags] / (len(ranks) - lags)
    correlation /= correlation[0]
    # A smooth curve is like itself at every short lag, so a cycle counts only beyond a lag at which it is not.
    eligible = (np.minimum.accumulate(correlation) < 0) & (lags >= SHORTEST_CYCLE)
    if not eligible.any() or correlation[eligible].max() < ALIKE:
        return None
    # Multiples of the period correlate too, so the first lag that comes near the best is taken.
    near_the_best = correlation >= (correlation[eligible].max() + ALIKE) / 2
    first = int(lags[eligible & near_the_best][0])
    # Smooth cycles are alike at the lags around their period too.
    return first + int(correlation[first : first + first // 2].argmax())
