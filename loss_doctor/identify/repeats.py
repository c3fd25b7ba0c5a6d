"""Console text shows a reading more than once: bars redraw it and ranks repeat it. This keeps one of each."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.identify.behaviour import varies
from loss_doctor.identify.survey import MOSTLY, Readings
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import BAR, COUNTER

# How far apart the copies of a line can land when ranks interleave.
_INTERLEAVING = 16
_INTERLEAVED_FALLS = 0.07  # the share of readings at which the step falls: more than any run restarts
_KEPT_AMONG_RANKS = 0.7  # of the lines, at most; trials with one seed share only their first readings
_MOST_COPIES = 4 * _INTERLEAVING  # more readings than this at one step are a slow counter's, not ranks'
_MOST_COPIES_OF_A_BARE_COUNT = 8  # the GPUs of one machine; a bare "[4/30]" as often counts epochs
# A bar that shows each value for this many steps is refreshed less often than it moves.
_STALE_STEPS = 3
_AMONG_THREE_RANKS = 0.6  # of the lines repeat a step; of two that differ, either may be right
_TORN = 10  # times another rank's loss; a digit too many makes that, and one rank's batch seldom does
_SELDOM_TORN = 0.05  # of the lines; if more stand alone, they are not torn
_LEAST_REPRINTS = 4  # of a history; fewer may grow by chance
_DECIMALS_OF_AN_EPOCH = 2  # as Trainer prints it
_ROUNDED_TO = 1000  # as in "25K"


def same_as_previous(values: Floats | None, length: int, lag: int = 1) -> Mask:
    """Marks the values that equal the one `lag` before, NaN included. With no values, all but the first `lag` do."""
    if values is None:
        return np.arange(length) >= lag
    same = np.zeros(length, np.bool_)
    same[lag:] = values[lag:] == values[:-lag]
    if (missing := np.isnan(values)).any():
        same[lag:] |= missing[lag:] & missing[:-lag]
    return same


def _group_sizes(continues: Mask) -> Ints:
    """Returns the size of each group of items, where `continues` marks those in the same group as the one before."""
    return np.diff(np.flatnonzero(np.append(~continues, True)))


def unrounded(readings: Readings) -> Readings:
    """Restores steps printed as "25K", which repeat but are not copies, from the pace that the exact ones showed."""
    step = readings.step
    if step is None or not 0 <= step[0] < _ROUNDED_TO <= step[-1] or (np.diff(step) < 0).any():
        return readings
    exact = int(np.searchsorted(step, _ROUNDED_TO))
    if exact < 2 or step[1] == step[0] or (step[exact:] % _ROUNDED_TO).any() or np.diff(step[exact:]).all():
        return readings
    steady = step[exact - 1] + (step[exact - 1] - step[exact - 2]) * np.arange(1, len(step) - exact + 1)
    fits = (np.abs(steady - step[exact:]) <= _ROUNDED_TO).all()
    return replace(readings, step=np.append(step[:exact], steady)) if fits else readings


def torn_copies(readings: Readings) -> Mask:
    """Marks a stray line among ranks' copies that none bears out. Ranks that print at once run numbers together."""
    step, value = readings.step, readings.column.value
    is_borne_out = np.zeros(len(readings), np.bool_)
    repeats = same_as_previous(step, len(value))
    if step is None or repeats.mean() < _AMONG_THREE_RANKS or np.median(_group_sizes(repeats)) > _most_copies(readings):
        return is_borne_out
    if not value.all():  # in a pipeline only one rank has a loss, and the others print 0
        return is_borne_out
    size = np.abs(value)
    for lag in range(1, min(_INTERLEAVING, len(step))):
        later, earlier = size[lag:], size[:-lag]
        agree = (step[lag:] == step[:-lag]) & (np.maximum(later, earlier) <= _TORN * np.minimum(later, earlier))
        is_borne_out[lag:] |= agree
        is_borne_out[:-lag] |= agree
    is_amid_copies = np.convolve(is_borne_out, np.ones(_INTERLEAVING))[_INTERLEAVING // 2 :][: len(step)]
    is_stray = ~is_borne_out & np.isfinite(value) & (is_amid_copies > _INTERLEAVING / 2)
    return np.asarray(is_stray & (is_stray.mean() < _SELDOM_TORN))


def distinct_readings(readings: Readings, is_redrawn: bool, apart: Mask) -> Mask:
    """Marks the one copy of each reading to keep. `apart` marks readings that cannot be copies of the one before."""
    value, step = readings.column.value, readings.step
    length = len(readings)
    same_value = same_as_previous(value, length)
    same_position = same_as_previous(step, length) & same_as_previous(readings.epoch, length) & ~apart
    if length > 1 and readings.epoch is not None and np.isnan(readings.epoch[0]):  # the log begins within an epoch
        same_position[1] |= same_value[1] & same_as_previous(step, length)[1]
    if length < 2:
        return ~same_position
    if not is_redrawn and _is_a_growing_history(value, same_position):
        return np.append(~same_position[1:], True)
    if step is None and is_redrawn and readings.epoch is not None:
        return ~(same_value & same_position)
    if step is None:
        if readings.epoch is not None:  # a second logger may give the epoch with more digits
            same_position = same_as_previous(readings.epoch.round(_DECIMALS_OF_AN_EPOCH), length) & ~apart
        return ~_copies_without_steps(same_value & same_position, same_value)
    if is_redrawn:
        moves_first = readings.counter is not None and readings.counter.name == BAR
        return _last_draws(same_position, same_value, step, moves_first) | _broken_between_draws(value, same_position)
    keep = _one_for_each_step(value, step, same_position, same_value, _most_copies(readings))
    is_one_loop = readings.total is None or not varies(readings.total)
    if is_one_loop and (step[1:] < step[:-1]).mean() > _INTERLEAVED_FALLS and same_value.mean() < MOSTLY:
        sifted, launch = keep.copy(), np.cumsum(apart).astype(np.float64)
        for lag in range(2, min(_INTERLEAVING, length)):
            alike = [same_as_previous(array, length, lag) for array in (step, readings.epoch, value, launch)]
            sifted &= ~np.logical_and.reduce(alike)
        if sifted.mean() < _KEPT_AMONG_RANKS:
            return sifted
    return keep


def _most_copies(readings: Readings) -> int:
    is_bare = readings.counter is not None and readings.counter.name == COUNTER
    return _MOST_COPIES_OF_A_BARE_COUNT if is_bare else _MOST_COPIES


def _is_a_growing_history(value: Floats, same_position: Mask) -> bool:
    """Whether each step or epoch prints all the values so far, and then its own."""
    if same_position.mean() < 0.5:
        return False
    sizes = _group_sizes(same_position)
    if len(sizes) < _LEAST_REPRINTS or not (np.diff(sizes[:-1]) == 1).all():
        return False
    firsts = value[~same_position]
    return bool((firsts == firsts[0]).all() and varies(value))


def _copies_without_steps(continues: Mask, same_value: Mask) -> Mask:
    """Marks copies where there is no step to go by: none, unless nearly every new value comes equally often."""
    sizes = _group_sizes(continues)
    typical = int(np.median(sizes))
    moving = (~same_value[~continues]).mean() > 0.5
    if typical < 2 or len(sizes) < 3 or not moving or (sizes == typical).mean() < MOSTLY:
        return np.zeros(len(continues), np.bool_)
    return np.asarray(_index_in_group(continues) % typical != 0)


def _index_in_group(continues: Mask) -> Ints:
    indices = np.arange(len(continues))
    return indices - np.maximum.accumulate(np.where(continues, 0, indices))


def _one_for_each_step(value: Floats, step: Floats, same_position: Mask, same_value: Mask, most_copies: int) -> Mask:
    """Marks the one reading to keep at each step that several ranks print."""
    if not same_position.any():
        return ~same_position
    sizes = _group_sizes(same_position)
    is_slow = np.median(sizes) > most_copies or not (step % _ROUNDED_TO).any()
    if len(sizes) < 3 or is_slow:  # a counter that is slow or rounded tells no copies
        return ~(same_position & same_value)
    # Keep the first rank with a loss that is not 0, unless another has gone NaN.
    group = np.cumsum(~same_position) - 1
    chosen = np.flatnonzero(~same_position)
    for better in (np.flatnonzero(value)[::-1], np.flatnonzero(~np.isfinite(value))[::-1]):
        chosen[group[better]] = better
    keep = np.zeros(len(value), np.bool_)
    keep[chosen] = True
    return keep


def _last_draws(same_position: Mask, same_value: Mask, step: Floats, moves_first: bool) -> Mask:
    """Marks a bar's last draw at each step. A bar often moves first, still showing the loss of the step before."""
    lasts = np.flatnonzero(np.append(~same_position[1:], True))
    sizes = _group_sizes(same_position)
    unchanged = np.add.reduceat(~same_value, lasts - sizes + 1) == 0
    drawn_twice = moves_first and np.median(sizes[~unchanged]) > 1
    # A bar that shows a new loss at 0 counts from 0, so its last move brings none. Any other's first draw brings none.
    is_first, is_last = step[lasts] == 0, np.append(np.diff(step[lasts]) < 0, True)
    counts_from_0 = moves_first and is_first.any() and unchanged[is_first].mean() < 0.5
    shows_the_old_loss = unchanged & (
        (is_last if counts_from_0 else is_first) | (drawn_twice & (sizes == 1) & ~is_first)
    )
    if len(lasts) > 1 and step[lasts[-1]] > step[lasts[-2]] + 1:  # too far on for that, so it is the same loss again
        shows_the_old_loss[-1] = False
    lasts = lasts[~shows_the_old_loss]
    stale = np.append(False, np.diff(np.cumsum(~same_value)[lasts]) == 0)
    held_for = _group_sizes(stale)
    if len(held_for) > _STALE_STEPS:
        typical = int(np.median(held_for))
        if typical >= _STALE_STEPS:
            age = _index_in_group(stale)
            lasts = lasts[(age % typical == 0) & (age != typical)]
    keep = np.zeros(len(step), np.bool_)
    keep[lasts] = True
    return keep


def _broken_between_draws(value: Floats, same_position: Mask) -> Mask:
    """Marks a NaN between two finite draws at one count. A bar's count can lag behind the batches that it shows."""
    is_finite = np.isfinite(value)
    is_between = same_position[1:-1] & same_position[2:] & is_finite[:-2] & is_finite[2:]
    return np.pad(is_between & ~is_finite[1:-1], 1)
