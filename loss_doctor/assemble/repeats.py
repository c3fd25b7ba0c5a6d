"""Console text shows a reading more than once: bars redraw it and ranks repeat it. This keeps one of each."""

from __future__ import annotations

import numpy as np

from loss_doctor.assemble.counters import Counters, is_redrawn
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import BAR, EVALUATION_NOTICE, Column, Log, Role
from loss_doctor.stats.robust import stretches

_MOSTLY = 0.8
_NEARLY_AS_LONG, _LEAST_ALTERNATIONS = 0.9, 2
# How far apart the copies of a line can land when ranks interleave.
_INTERLEAVING = 16
_INTERLEAVED_FALLS = 0.07  # more than any run restarts
# A bar that shows each value for this many steps is refreshed less often than it moves.
_STALE_STEPS = 3


def same_as_previous(values: Floats | None, length: int, lag: int = 1) -> Mask:
    if values is None:
        return np.arange(length) >= lag
    same = np.zeros(length, np.bool_)
    same[lag:] = values[lag:] == values[:-lag]
    if (missing := np.isnan(values)).any():
        same[lag:] |= missing[lag:] & missing[:-lag]
    return same


def _group_sizes(continues: Mask) -> Ints:
    return np.diff(np.flatnonzero(np.append(~continues, True)))


def one_loop(log: Log, column: Column, counters: Counters) -> Mask:
    """False for readings that share the training lines' shape but not their loop or their rank."""
    keep = np.ones(len(column.row), np.bool_)
    if counters.total is not None and np.fmin.reduce(counters.total) < np.fmax.reduce(counters.total):
        keep &= _main_total(counters.total, counters.epoch)
    for ranks in log.with_role(Role.RANK)[:1]:
        rank = ranks.on(column.row)
        distinct, counts = np.unique(rank[np.isfinite(rank)], return_counts=True)
        # Ranks that each print every step, not ranks that take turns or take over after a restart.
        ours = rank == distinct[counts.argmax()] if len(distinct) > 1 else keep
        if counters.step is None or np.isin(counters.step[~ours], counters.step[ours]).sum() > _MOSTLY * (~ours).sum():
            keep &= ours
    return keep


def _main_total(total: Floats, epoch: Floats | None) -> Mask:
    """A shorter loop is an evaluation if it keeps coming between the training loops, or shares their last epoch."""
    distinct, counts = np.unique(total[np.isfinite(total)], return_counts=True)
    usual = distinct[counts.argmax()]
    last = int(np.flatnonzero(total == usual)[-1])
    foreign: Mask = total < _NEARLY_AS_LONG * usual
    starts, _ = stretches(foreign)
    if np.count_nonzero((starts > 0) & (starts < last)) >= _LEAST_ALTERNATIONS:
        return ~foreign
    foreign[:last] = False
    if epoch is None:
        return np.ones(len(total), np.bool_)
    foreign[last:] &= np.cumsum(epoch[last:] != epoch[last]) == 0
    return ~foreign


def announced_evaluations(log: Log, column: Column, counters: Counters) -> Mask:
    """Readings just below a line such as "Evaluating ...", at a step that already has one."""
    announcements = [one for one in log.with_role(Role.BUSY) if one.name == EVALUATION_NOTICE]
    length = len(column.row)
    if not announcements or (counters.step is None and counters.epoch is None):
        return np.zeros(length, np.bool_)
    same_place = same_as_previous(counters.step, length) & same_as_previous(counters.epoch, length)
    announced = np.isin(column.row - 1, announcements[0].row)
    same_place[0] = True  # an evaluation before training
    return announced if announced.sum() > 1 and same_place[announced].all() else np.zeros(length, np.bool_)


def distinct_readings(column: Column, counters: Counters) -> Mask:
    length = len(column.row)
    same_value = same_as_previous(column.value, length)
    same_place = same_as_previous(counters.step, length) & same_as_previous(counters.epoch, length)
    if length < 2:
        return ~same_place
    if counters.step is None:
        return ~_echoes(same_value & same_place, same_value)
    if is_redrawn(column):
        return _last_draws(
            same_place, same_value, counters.step, counters.source is not None and counters.source.name == BAR
        )
    keep = _one_a_step(column.value, same_place, same_value)
    if (counters.step[1:] < counters.step[:-1]).mean() > _INTERLEAVED_FALLS and same_value.mean() < _MOSTLY:
        for lag in range(2, min(_INTERLEAVING, length)):
            repeated = [
                same_as_previous(values, length, lag) for values in (counters.step, counters.epoch, column.value)
            ]
            keep &= ~np.logical_and.reduce(repeated)
    return keep


def _echoes(continues: Mask, same_value: Mask) -> Mask:
    """With no step to go by, repeats are echoes only if nearly every new value comes the same number of times."""
    sizes = _group_sizes(continues)
    typical = int(np.median(sizes))
    moving = (~same_value[~continues]).mean() > 0.5
    if typical < 2 or len(sizes) < 3 or not moving or (sizes == typical).mean() < _MOSTLY:
        return np.zeros(len(continues), np.bool_)
    return np.asarray(_place_in_group(continues) % typical != 0)


def _place_in_group(continues: Mask) -> Ints:
    places = np.arange(len(continues))
    return places - np.maximum.accumulate(np.where(continues, 0, places))


def _one_a_step(value: Floats, same_place: Mask, same_value: Mask) -> Mask:
    if not same_place.any():
        return ~same_place
    sizes = _group_sizes(same_place)
    if len(sizes) < 3 or np.median(sizes) > 4 * _INTERLEAVING:  # not a step at all, but a slow counter
        return ~(same_place & same_value)
    # The first rank speaks for all, unless another has gone NaN.
    group = np.cumsum(~same_place) - 1
    chosen = np.flatnonzero(~same_place)
    broken = np.flatnonzero(~np.isfinite(value))[::-1]
    chosen[group[broken]] = broken
    keep = np.zeros(len(value), np.bool_)
    keep[chosen] = True
    return keep


def _last_draws(same_place: Mask, same_value: Mask, step: Floats, moves_first: bool) -> Mask:
    """A bar's last word on each step. It often moves first, still showing the loss of the step before."""
    lasts = np.flatnonzero(np.append(~same_place[1:], True))
    sizes = _group_sizes(same_place)
    unchanged = np.add.reduceat(~same_value, lasts - sizes + 1) == 0
    drawn_twice = moves_first and np.median(sizes[~unchanged]) > 1
    lasts = lasts[~(unchanged & ((step[lasts] == 0) | (drawn_twice & (sizes == 1))))]
    stale = np.append(False, np.diff(np.cumsum(~same_value)[lasts]) == 0)
    held_for = _group_sizes(stale)
    if len(held_for) > _STALE_STEPS and (typical := int(np.median(held_for))) >= _STALE_STEPS:
        place = _place_in_group(stale)
        lasts = lasts[(place % typical == 0) & (place != typical)]
    keep = np.zeros(len(step), np.bool_)
    keep[lasts] = True
    return keep
