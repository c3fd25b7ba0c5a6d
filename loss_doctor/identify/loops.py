"""Finds the readings of an evaluation loop that prints in just the same way as the training loop."""

from __future__ import annotations

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.behaviour import falls_plainly
from loss_doctor.identify.repeats import same_as_previous
from loss_doctor.identify.survey import MOSTLY, Readings, Survey, marks_before
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import EventKind, Heading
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
    # Further below one, as after the evaluation's bar, it must also be the last word on its step.
    further = marks_before(headings, rows) & (np.arange(len(rows)) > 0)
    is_last = np.append(~same_place[1:], True)
    for announced, fits in ((np.isin(rows - 1, headings), same_place), (further, same_place & is_last)):
        if announced.sum() > 1 and fits[announced].all():
            return announced
    return np.zeros(len(rows), np.bool_)


def between_summaries(survey: Survey, readings: Readings) -> Mask:
    """Loops that start over after a line such as "Training loss", and are closed by one such as "Validation loss"."""
    rows, step, vocabulary = readings.column.row, readings.step, survey.vocabulary
    losses = [one for one in survey.columns(Sense.LOSS) if one.name != readings.column.name and len(one) > 1]
    closing = next((one.row for one in losses if vocabulary.is_evaluation(one.name)), None)
    opening = next((one.row for one in losses if vocabulary.means(one.name, Sense.TRAINING)), None)
    found = np.zeros(len(rows), np.bool_)
    if step is None or closing is None or opening is None or not 0 <= len(opening) - len(closing) <= 1:
        return found
    if np.isin(rows, closing).any() or (opening[: len(closing)] >= closing).any():
        return found
    found = np.searchsorted(opening, rows) > np.searchsorted(closing, rows)
    starts = stretches(found)[0]
    is_regular = len(starts) >= len(closing) and starts[0] > 0 and (step[starts] <= step[starts - 1]).all()
    return np.asarray(found & is_regular)


def side_loops(survey: Survey, readings: Readings) -> Mask:
    """Loops between those of training: shorter ones, ones under a heading, and ones that training goes on from."""
    step, found = readings.step, _after_their_epoch(readings)
    if step is None or not (falls := step[1:] < step[:-1]).any():
        return found
    starts = np.append(0, np.flatnonzero(falls) + 1)
    sizes = np.diff(starts, append=len(step))
    headed = _just_below(survey.heading_rows(Heading.EVALUATION), readings.column.row[starts])
    if readings.total is None:
        found |= np.repeat(_other_lengths(survey, readings, starts, headed), sizes)
    elif np.fmin.reduce(readings.total) < np.fmax.reduce(readings.total):
        found |= _other_totals(readings.total, readings.epoch, np.repeat(headed, sizes))
    return found | _detours(step)


def _just_below(headings: Ints, rows: Ints) -> Mask:
    """Set-up speaks of evaluation too, but much comes between that and a loop."""
    return np.asarray(np.searchsorted(headings, rows, side="right") > np.searchsorted(headings, rows - _HEADING_ROWS))


def _other_lengths(survey: Survey, readings: Readings, starts: Ints, headed: Mask) -> Mask:
    """Without an n/N, an attempt looks like a loop of another length. But it comes once, or it learns."""
    step, rows = readings.step, readings.column.row
    assert step is not None
    length = np.fmax.reduceat(step, starts)
    differs = np.abs(length / length[0] - 1) > 1 - _NEARLY_AS_LONG
    relaunched = marks_before(survey.event_rows(EventKind.SETUP, EventKind.RESUME, EventKind.RELAUNCH), rows)[starts]
    from_the_start = step[starts] <= np.append(np.diff(step), 1)[starts]
    possible = differs & from_the_start & ~relaunched
    epoch = readings.epoch
    same_epoch = np.zeros_like(headed) if epoch is None else same_as_previous(epoch[starts], len(starts))
    if _alternates(foreign := possible & (same_epoch | headed), length):
        return np.asarray(foreign)
    loops = np.split(readings.column.value, starts[1:])
    return np.array(
        [suspect and not falls_plainly(loop) for suspect, loop in zip(possible & headed, loops, strict=True)]
    )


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
    starts, ends = stretches(foreign)
    inner, is_last = starts > 0, ends == len(total)
    if epoch is None:
        found = np.count_nonzero(inner & ~is_last) >= _LEAST_ALTERNATIONS or headed[starts].any()
    else:
        # An evaluation shares the epoch that it follows, and the next begins after it. An attempt goes back.
        before, after = epoch[starts - 1], epoch[ends % len(total)]
        fits = ~(epoch[starts] < before) & ~(epoch[ends - 1] > before) & (is_last | ~(after <= before))
        found = np.count_nonzero(fits & inner) > MOSTLY * np.count_nonzero(inner)
    return foreign & found


def _after_their_epoch(readings: Readings) -> Mask:
    """One full bar of another length, once the epoch's own is full: Keras's `evaluate` prints as its `fit` does."""
    step, total, found = readings.step, readings.total, np.zeros(len(readings), np.bool_)
    if step is not None and total is not None and readings.epoch is not None:
        is_full: Mask = np.equal(step, total)
        found[1:] = is_full[1:] & is_full[:-1] & (total[1:] != total[:-1]) & (np.diff(readings.epoch) == 0)
    return found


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
