"""Finds the readings of an evaluation loop that prints in just the same way as the training loop."""

from __future__ import annotations

import numpy as np

from loss_doctor.identify.repeats import same_as_previous
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import Heading
from loss_doctor.stats.robust import median, stretches

_NEARLY_AS_LONG = 0.9  # a last batch that is dropped, or a resumed epoch, is still the training loop
_LEAST_ALTERNATIONS = 2
_HEADING_ROWS = 2
_LEAP_IN_STRIDES = 3


def announced_evaluations(survey: Survey, readings: Readings) -> Mask:
    """Single readings just below a line such as "Evaluating ...", each at a step that already has one."""
    rows, headings = readings.column.row, survey.heading_rows(Heading.EVALUATION)
    if not len(headings) or readings.place is None:
        return np.zeros(len(rows), np.bool_)
    same_place = same_as_previous(readings.step, len(rows)) & same_as_previous(readings.epoch, len(rows))
    same_place[0] = True  # an evaluation before training
    announced = np.isin(rows - 1, headings)
    return announced & (announced.sum() > 1 and same_place[announced].all())


def side_loops(survey: Survey, readings: Readings) -> Mask:
    """Loops between those of training: shorter ones, ones under a heading, and ones that training goes on from."""
    step, found = readings.step, np.zeros(len(readings), np.bool_)
    if step is None or not (falls := step[1:] < step[:-1]).any():
        return found
    starts = np.append(0, np.flatnonzero(falls) + 1)
    sizes = np.diff(starts, append=len(step))
    epoch = None if readings.epoch is None else readings.epoch[starts]
    headed = _just_below(survey.heading_rows(Heading.EVALUATION), readings.column.row[starts])
    if readings.total is None:
        # Without an n/N, a loop that a crash cut short looks like a shorter one. It must also share its epoch.
        length = np.fmax.reduceat(step, starts)
        same_epoch = same_as_previous(epoch, len(starts)) & (epoch is not None)
        foreign = (same_epoch | headed) & (np.abs(length / length[0] - 1) > 1 - _NEARLY_AS_LONG)
        foreign[-1] &= bool(foreign[:-1].any() or (headed[-1] and length[-1] > length[0]))
        found = np.repeat(foreign, sizes) if (foreign & headed).any() or _alternates(foreign, length) else found
    elif np.fmin.reduce(readings.total) < np.fmax.reduce(readings.total):
        found = _other_totals(readings.total, readings.epoch, np.repeat(headed, sizes))
    return found | _detours(step)


def _just_below(headings: Ints, rows: Ints) -> Mask:
    """Set-up speaks of evaluation too, but much comes between that and a loop."""
    return np.asarray(np.searchsorted(headings, rows, side="right") > np.searchsorted(headings, rows - _HEADING_ROWS))


def _alternates(foreign: Mask, length: Floats) -> bool:
    """Whether one, always of the same length, comes after most of the other loops."""
    starts, ends = stretches(foreign)
    alike = foreign.any() and (length[foreign] == median(length[foreign])).mean() > MOSTLY
    is_regular = alike and (ends - starts == 1).all() and 2 * len(starts) >= np.count_nonzero(~foreign)
    return bool(is_regular and len(starts) >= _LEAST_ALTERNATIONS)


def _other_totals(total: Floats, epoch: Floats | None, headed: Mask) -> Mask:
    distinct, counts = np.unique(total[np.isfinite(total) & ~(headed & (total != total[0]))], return_counts=True)
    usual = distinct[counts.argmax()] if len(distinct) else total[0]
    foreign: Mask = (total < _NEARLY_AS_LONG * usual) | (headed & (total != usual))
    starts, _ = stretches(foreign)
    last = int(np.flatnonzero(~foreign)[-1]) if not foreign.all() else 0
    if epoch is not None and len(starts):
        # An evaluation shares the epoch that it follows. A new attempt, with another batch size, goes back.
        ends = stretches(foreign)[1]
        shares = (starts > 0) & ~(epoch[starts] < epoch[starts - 1]) & ~(epoch[ends - 1] > epoch[starts - 1])
        went_on = (ends == len(total)) | ~(epoch[np.minimum(ends, len(total) - 1)] <= epoch[starts - 1])
        if (shares & went_on)[starts > 0].sum() <= MOSTLY * np.count_nonzero(starts > 0):
            return np.zeros(len(total), np.bool_)
        return foreign & (np.arange(len(total)) >= (ends[0] if starts[0] == 0 and epoch[ends[0] - 1] > epoch[0] else 0))
    alternates = np.count_nonzero((starts > 0) & (starts < last)) >= _LEAST_ALTERNATIONS
    return foreign & (alternates or bool(headed[starts].any()))


def _detours(step: Floats) -> Mask:
    """A counter that drops, runs on by itself, and then leaps back to just where it had been."""
    moves = np.diff(step)
    stride = median(moves[: int(np.argmax(moves < 0))])
    breaks = np.flatnonzero((moves < 0) | (moves > _LEAP_IN_STRIDES * stride)) + 1
    left, back = breaks[:-1], breaks[1:]
    gain = step[back] - step[left - 1]
    returns = (moves[left - 1] < 0) & (gain > 0) & (gain <= 2 * stride) & (back - left > 1)
    edges = np.zeros(len(step), np.int64)
    np.add.at(edges, left[returns], 1)
    np.add.at(edges, back[returns], -1)
    return np.asarray(np.cumsum(edges) > 0)
