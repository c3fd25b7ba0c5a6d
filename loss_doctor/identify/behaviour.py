"""How a column of numbers behaves, whatever it is called."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.stats.robust import median, noise, row_medians

SHORTEST_STAGE = 4  # readings; a marker that comes more often only labels each line
_SAMPLE = 1000  # values; a column's habits show long before that
_NEARLY_ALWAYS = 0.97
_LEAST_TO_COUNT, _LEAST_TO_FALL = 4, 8
_BEYOND_ANY_MEASUREMENT = 1e30
_BLOCKS = 12
_FEW_DIGITS_APART = 30  # values that even a coarsely printed loss keeps mostly distinct
# A plain fall: this share of the start, and this many errors of a block's median.
_PLAIN_SHARE, _PLAIN_ERRORS = 0.1, 5.0
_READINGS_FOR_A_LEVEL = 5
_JUMP_IN_NOISE = 4.0
# A mean's moves shrink as 1/n: to under a third from the first third of an epoch to the second, then to three fifths.
_CALMER, _BOTH_WAYS = 0.5, 0.25


def varies(values: Floats) -> bool:
    return bool(np.fmax.reduce(values) > np.fmin.reduce(values))


def is_whole(values: Floats) -> bool:
    sample = values[:_SAMPLE]
    return bool((sample == np.round(sample)).all())


def counts(values: Floats) -> bool:
    """Whether it is whole and rising, as a counter is."""
    sample = values[:_SAMPLE]
    return len(sample) >= _LEAST_TO_COUNT and is_whole(sample) and (np.diff(sample) > 0).mean() > _NEARLY_ALWAYS


def falls_plainly(values: Floats) -> bool:
    """Whether it came well down from its start, at any time. A loss that broke later did so too."""
    values = values[np.isfinite(values)]
    # Settings that are printed again and again take few values.
    if len(values) < _LEAST_TO_FALL or 2 * len(np.unique(values[:_FEW_DIGITS_APART])) < len(values[:_FEW_DIGITS_APART]):
        return False
    size = max(1, len(values) // _BLOCKS)
    levels = row_medians(values[: len(values) // size * size].reshape(-1, size))
    lowest = int(levels.argmin())
    fall = levels[0] - levels[lowest]
    error = noise(values[: (lowest + 1) * size]) / math.sqrt(size)
    steadily = lowest > 1 and levels[1 : lowest + 1].max() < levels[0] + error
    return bool(steadily and fall > max(_PLAIN_SHARE * abs(levels[0]), _PLAIN_ERRORS * error))


def blows_up(values: Floats) -> bool:
    """Whether it begins as a measurement and ends beyond any."""
    is_sound = np.abs(values) < _BEYOND_ANY_MEASUREMENT
    # One that comes and goes, as the spread of a single value does, is no curve.
    return bool(len(values) >= _LEAST_TO_COUNT and is_sound[0] and not is_sound[-1] and (np.diff(is_sound).sum() == 1))


def is_schedule(values: Floats) -> bool:
    """Whether it moves in a few stairs or along a formula, as a rate does and no measurement can."""
    sample = values[np.isfinite(values)][-_SAMPLE:]
    if len(sample) < 2 * _BLOCKS:
        return False
    moves = np.diff(sample)
    return bool(
        (moves <= 0).all() and ((moves == 0).mean() > 0.5 or median(np.abs(np.diff(moves, 2))) < -1e-3 * median(moves))
    )


def is_running_mean(values: Floats, batches: Floats) -> bool:
    """Whether it wobbles less and less as the count of its batches grows, as the mean of an epoch so far does."""
    values, batches = values[-_SAMPLE * _BLOCKS :], batches[-_SAMPLE * _BLOCKS :]
    within = np.flatnonzero((np.diff(batches) > 0) & np.isfinite(np.diff(values)))
    if len(within) < _FEW_DIGITS_APART or not batches.min() >= 0:
        return False
    moves = (np.diff(values) / np.abs(values[1:]).clip(np.finfo(float).tiny))[within]
    thirds = np.array_split(moves[np.argsort(batches[within], kind="stable")], 3)
    early, middle, late = (float(np.abs(part).mean()) for part in thirds)
    # A smooth descent calms down too, but only ever moves one way.
    goes_both_ways = (thirds[2] > 0).sum() > _BOTH_WAYS * np.count_nonzero(thirds[2])
    return bool(goes_both_ways and middle < _CALMER * early and late < math.sqrt(_CALMER) * middle)


def levels_around(values: Floats, places: Ints) -> tuple[Floats, Floats]:
    """Just before each place, and from it on."""
    reach = np.arange(max(1, min(_READINGS_FOR_A_LEVEL, int(places[0]) // 4)))
    before = row_medians(values[np.maximum(places[:, None] - 1 - reach, 0)])
    return before, row_medians(values[np.minimum(places[:, None] + reach, len(values) - 1)])


def jumps_up(values: Floats, places: Ints, least: Floats | float = 0.0) -> Mask:
    """Where it steps up by more than its noise and than `least`, or comes back from NaN."""
    before, after = levels_around(values, places)
    jumps = after - before > np.maximum(_JUMP_IN_NOISE * noise(values[np.isfinite(values)]), least)
    return np.asarray(jumps | (~np.isfinite(before) & np.isfinite(after)))


def starts_afresh(values: Floats, places: Ints) -> Mask:
    """Where it goes at least halfway back to its first level, as for the next fold or model. The last may have
    ended above that level."""
    before, _ = levels_around(values, places)
    first = median(values[: max(1, min(_READINGS_FOR_A_LEVEL, int(places[0]) // 4))])
    halfway = np.abs(first - before) / 2
    return jumps_up(values, places, halfway) | ((before > first) & jumps_up(-values, places, halfway))
