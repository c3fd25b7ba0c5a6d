"""How a column of numbers behaves, whatever it is called."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.series import ANOTHER_MODEL
from loss_doctor.stats.robust import median, noise, row_medians

SHORTEST_STAGE = 4  # readings; a marker that comes more often only labels each line
_SAMPLE = 1000  # values; a column's habits show long before that
_NEARLY_ALWAYS = 0.97  # the share of a counter's moves that go up; it may start over now and then
_MOSTLY_FALLS = 0.8  # of a counter's moves; ranks out of order, or epochs of two readings, give half
_LEAST_TO_COUNT, _LEAST_TO_FALL = 4, 8  # values; fewer may rise, or fall, by chance
_BEYOND_ANY_MEASUREMENT = 1e30
_BLOCKS = 12  # whose medians give the outline of a curve
_MOSTLY_DISTINCT = 30  # values that even a coarsely printed loss keeps mostly distinct
_LEAST_MOVES = 30  # to compare the thirds of an epoch by
# A plain fall: this share of the start, and this many errors of a block's median.
_PLAIN_SHARE, _PLAIN_ERRORS = 0.1, 5.0
_SMOOTH = 1e-3  # a formula's third differences are below this share of its moves, and a measurement's never are
_READINGS_FOR_A_LEVEL = 5  # their median shrugs off two outliers
_MOST_LEAPS = 200  # that are looked into, which bounds the cost
_JUMP_IN_NOISE = 4.0  # standard deviations, which noise alone seldom reaches
# A mean's moves shrink as 1/n: to under a third from the first third of an epoch to the second, then to three fifths.
_CALMER, _BOTH_WAYS = 0.5, 0.25


def varies(values: Floats) -> bool:
    return bool(np.fmax.reduce(values) > np.fmin.reduce(values))


def is_whole(values: Floats) -> bool:
    sample = values[:_SAMPLE]
    return bool((sample == np.round(sample)).all())


def acts_as_counter(values: Floats) -> bool:
    """Whether the values are whole and rising, and not so huge that any float would be whole, as in a blow-up."""
    sample = values[:_SAMPLE]
    may_count = len(sample) >= _LEAST_TO_COUNT and is_whole(sample) and sample.max() < _BEYOND_ANY_MEASUREMENT
    return bool(may_count and (np.diff(sample) > 0).mean() > _NEARLY_ALWAYS)


def falls_plainly(values: Floats) -> bool:
    """Whether the values came well down from their start, at any time. A loss that broke later did so too."""
    values = values[np.isfinite(values)]
    # Settings that are printed again and again take few values.
    opening = values[:_MOSTLY_DISTINCT]
    if len(values) < _LEAST_TO_FALL or 2 * len(np.unique(opening)) < len(opening):
        return False
    size = max(1, len(values) // _BLOCKS)
    levels = row_medians(values[: len(values) // size * size].reshape(-1, size))
    lowest = int(levels.argmin())
    fall = levels[0] - levels[lowest]
    error = noise(values[: (lowest + 1) * size]) / math.sqrt(size)
    steadily = lowest > 1 and levels[1 : lowest + 1].max() < levels[0] + error
    return bool(steadily and fall > max(_PLAIN_SHARE * abs(levels[0]), _PLAIN_ERRORS * error))


def blows_up(values: Floats) -> bool:
    """Whether the values begin as measurements, and end as NaN or beyond any measurement."""
    is_sound = np.abs(values) < _BEYOND_ANY_MEASUREMENT
    # A NaN that comes and goes, as the spread of a single value does, is no blow-up.
    return bool(len(values) >= _LEAST_TO_COUNT and is_sound[0] and not is_sound[-1] and (np.diff(is_sound).sum() == 1))


def is_schedule(values: Floats) -> bool:
    """Whether the values fall in a few stairs or along a formula, as a learning rate does and no measurement can."""
    sample = values[np.isfinite(values)][-_SAMPLE:]
    if len(sample) < 2 * _BLOCKS:
        return False
    moves = np.diff(sample)
    if not (moves <= 0).all():
        return False
    has_stairs = (moves == 0).mean() > 0.5
    return bool(has_stairs or median(np.abs(np.diff(moves, 2))) < -_SMOOTH * median(moves))


def is_running_mean(values: Floats, batches: Floats) -> bool:
    """Whether the values wobble less and less as the count of batches grows, as the mean of an epoch so far does."""
    values, batches = values[-_SAMPLE * _BLOCKS :], batches[-_SAMPLE * _BLOCKS :]
    within = np.flatnonzero((np.diff(batches) > 0) & np.isfinite(np.diff(values)))
    if len(within) < _LEAST_MOVES or not batches.min() >= 0:
        return False
    moves = (np.diff(values) / np.abs(values[1:]).clip(np.finfo(float).tiny))[within]
    thirds = np.array_split(moves[np.argsort(batches[within], kind="stable")], 3)
    early, middle, late = (float(np.abs(part).mean()) for part in thirds)
    # A smooth descent calms down too, but only ever moves one way.
    goes_both_ways = (thirds[2] > 0).sum() > _BOTH_WAYS * np.count_nonzero(thirds[2])
    return bool(goes_both_ways and middle < _CALMER * early and late < math.sqrt(_CALMER) * middle)


def _level_window(indices: Ints) -> int:
    """Returns how many readings make a level: fewer, where few come before the first index."""
    return max(1, min(_READINGS_FOR_A_LEVEL, int(indices[0]) // 4))


def _levels_around(values: Floats, indices: Ints) -> tuple[Floats, Floats]:
    """Returns the level just before each of these indices, and the level from it on."""
    reach = np.arange(_level_window(indices))
    before = row_medians(values[np.maximum(indices[:, None] - 1 - reach, 0)])
    return before, row_medians(values[np.minimum(indices[:, None] + reach, len(values) - 1)])


def jumps_up(values: Floats, indices: Ints, least: Floats | float = 0.0) -> Mask:
    """For each index, whether the values step up by more than their noise and than `least`, or come back from NaN."""
    before, after = _levels_around(values, indices)
    jumps = after - before > np.maximum(_JUMP_IN_NOISE * noise(values[np.isfinite(values)]), least)
    return np.asarray(jumps | (~np.isfinite(before) & np.isfinite(after)))


def jumps_by_half(values: Floats, indices: Ints) -> Mask:
    return jumps_up(values, indices, np.abs(values[indices - 1]) / 2)


def is_within_reach(values: Floats, largest: Floats | float) -> Mask:
    """Marks the values that another sound model could have, given the largest known. A blow-up goes far higher."""
    return np.asarray(values <= ANOTHER_MODEL * largest)


def starts_afresh(values: Floats, indices: Ints) -> Mask:
    """For each index, whether the values go at least halfway back to their first level, as for the next fold or model.

    They may go down to it, since the fit before may have ended above that level.
    """
    before, _ = _levels_around(values, indices)
    first = median(values[: _level_window(indices)])
    halfway = np.abs(first - before) / 2
    return jumps_up(values, indices, halfway) | ((before > first) & jumps_up(-values, indices, halfway))


def leaps_back_to_the_start(values: Floats, indices: Ints) -> Mask:
    """Marks where one value leaps over halfway back to the first, on a log scale.

    A model that learns within a reading or two has no first level for `starts_afresh` to see.
    """
    before = values[indices - 1]
    return np.asarray((before > 0) & (2 * before < values[0]) & (values[indices] ** 2 > before * values[0]))


def learns_anew(values: Floats, indices: Ints) -> Mask:
    """Marks where the values leap up beyond their noise, and then come down again as a new model's do."""
    before, after = values[indices - 1], values[indices]
    scatter = noise(np.log(values[np.isfinite(values) & (values > 0)]))
    is_back = leaps_back_to_the_start(values, indices) & (np.log(after / before) > _JUMP_IN_NOISE * scatter)
    leaps = np.flatnonzero(is_back | jumps_by_half(values, indices))[:_MOST_LEAPS]
    learns = np.zeros(len(indices), np.bool_)
    for leap, start, end in zip(leaps, indices[leaps], [*indices[leaps][1:], len(values)], strict=False):
        fit = values[start:end]
        learns[leap] = falls_plainly(fit) or (is_back[leap] and 2 * median(fit) < fit[0])
    return learns


def counts_down(steps: Floats) -> bool:
    """Whether nearly every move of a counter is a fall, as where the newest line comes first."""
    return len(steps) > SHORTEST_STAGE and bool((np.diff(steps) < 0).mean() > _MOSTLY_FALLS)
