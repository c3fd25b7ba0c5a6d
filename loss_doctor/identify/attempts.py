"""Counts steps across epochs, and finds where a new attempt or a new model begins."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.falls import TRAINING_FALLS, Fall, Falls
from loss_doctor.identify.launches import follows_a_launch, follows_an_opening, follows_trouble_and_set_up
from loss_doctor.identify.loops import loops_of
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import EventKind, marks_before, total_of
from loss_doctor.stats.robust import median

_READINGS_BETWEEN_RESUMES = 25  # at the least, on average
_TOO_MANY_UNEXPLAINED = 5  # falls of the counter; fewer may be real resumes, however short the log


class Attempts(NamedTuple):
    progress: Floats | None  # steps counted across epochs, unless the counter does not order the readings
    epoch: Floats | None  # only where steps start again each epoch
    restarts: Ints  # the indices at which progress goes back, for whatever reason
    new_models: Ints  # the indices at which a new fold or model begins
    epochs_are_counted: bool = False  # by us, since the log does not number them


def find_attempts(survey: Survey, readings: Readings) -> Attempts | None:
    """Returns how the readings divide into epochs and attempts, or None where no counter orders them."""
    if (loops := loops_of(survey, readings)) is None:
        return None
    falls = Falls(loops, TRAINING_FALLS)
    if _is_disorderly(falls):
        survey.notices.append("The counter goes back too often to put in order, so the file's order was kept.")
        return Attempts(None, None, loops.starts[:0], loops.starts[:0])
    falls.explain(survey, *TRAINING_FALLS)
    progress, epoch, log_numbers_epochs = loops.step, None, False
    new_epoch = falls.meaning(Fall.EPOCH)
    if new_epoch.any():
        log_numbers_epochs = bool(new_epoch.sum() <= 2 * (new_epoch & loops.epoch_rises).sum())
        fell = loops.begins_with_a_fall
        epoch = readings.epoch if log_numbers_epochs else None
        progress, epoch = _across_epochs(loops.step, epoch, readings.total, loops.starts[fell], new_epoch[fell])
    known = np.isfinite(progress)
    if not known.all():
        progress = np.interp(np.arange(len(progress)), np.flatnonzero(known), progress[known])
    restarts = np.flatnonzero(progress[1:] < progress[:-1]) + 1 if len(loops) else loops.starts
    if (np.diff(progress) > 0).sum() > MOSTLY * (len(progress) - 1):  # each step comes once, as a rule
        is_launched = follows_an_opening(survey, readings) | _repeats_under_another_plan(survey, readings, progress)
        is_launched |= _starts_over_at_a_launch(survey, readings, progress)
        restarts = np.union1d(restarts, np.flatnonzero(is_launched))
    elif (progress == progress[0]).all():  # launches of one reading each
        restarts = np.flatnonzero(marks_before(survey.event_rows(EventKind.LAUNCH), readings.column.row)[1:]) + 1
    else:
        restarts = np.union1d(restarts, _launches_within_the_first_epoch(survey, readings, progress))
    restarts = np.union1d(restarts, _after_launches_of_one_reading(progress, restarts))
    return Attempts(progress, epoch, restarts, loops.starts[falls.meaning(Fall.NEW_MODEL)], not log_numbers_epochs)


def _starts_over_at_a_launch(survey: Survey, readings: Readings, progress: Floats) -> Mask:
    """Marks where a launch begins at the first step, though no counter falls: the one before had got no further."""
    is_at_the_start = np.append(False, progress[1:] == progress[:-1]) & (progress == progress.min())
    rows = readings.column.row
    return np.asarray((follows_a_launch(survey, rows) | follows_trouble_and_set_up(survey, rows)) & is_at_the_start)


def _launches_within_the_first_epoch(survey: Survey, readings: Readings, progress: Floats) -> Ints:
    """Returns where the log's first line, or the first epoch's heading, comes again as it does in no later epoch."""
    rows = readings.column.row
    stands_still = np.append(False, np.diff(progress) == 0)
    is_first = progress == progress.min()
    is_launched = np.zeros(len(rows), np.bool_)
    for marks in (
        follows_a_launch(survey, rows),
        *(marks_before(heading, rows) for heading in _epoch_headings(survey, rows)),
    ):
        if (stands_still & ~is_first).any() and not (marks & stands_still & ~is_first).any():
            is_launched |= marks & stands_still
    return np.flatnonzero(is_launched)


def _epoch_headings(survey: Survey, rows: Ints) -> Iterator[Ints]:
    """Yields the rows of each kind of line that last names an epoch before the first of these rows."""
    kinds = survey.log.template_of
    for epochs in survey.columns(Sense.EPOCH):
        above = epochs.row[epochs.row < rows[0]]
        if kinds is not None and len(above):
            yield epochs.row[kinds[epochs.row] == kinds[above[-1]]]


def _repeats_under_another_plan(survey: Survey, readings: Readings, progress: Floats) -> Mask:
    """Marks where an epoch or step comes again, and is now one of another number: "151/200", then "151/250"."""
    counter = survey.longest_column(Sense.EPOCH) if readings.step is None else readings.counter
    totals = survey.log.column(total_of(counter.name)) if counter else None
    if totals is None:
        return np.zeros(len(readings), np.bool_)
    return np.append(False, (np.diff(progress) == 0) & (np.abs(np.diff(totals.on(readings.column.row))) > 0))


def _after_launches_of_one_reading(progress: Floats, restarts: Ints) -> Ints:
    """Returns where a launch's first step comes once more, in a log whose other steps come once."""
    if not len(restarts):
        return restarts
    repeats = np.flatnonzero(progress[1:] == progress[:-1]) + 1
    is_first_step = (progress[repeats] == progress.min()) | np.isin(repeats, restarts) | np.isin(repeats - 1, restarts)
    is_habit = (repeats[:1] == 1).any() or (~is_first_step).sum() * _READINGS_BETWEEN_RESUMES > len(progress)
    return repeats[:0] if is_habit else repeats[is_first_step]


def _is_disorderly(falls: Falls) -> bool:
    """Whether the counter falls more often than any job is resumed, as with a wrong step or two writers of one file."""
    loops, around = falls.loops, falls.loops.around
    is_explained = around.follows_set_up | around.follows_a_resume | around.follows_a_death
    unexplained = falls.meaning(Fall.RESUME) & ~is_explained
    return int(unexplained.sum()) >= max(_TOO_MANY_UNEXPLAINED, len(loops.step) / _READINGS_BETWEEN_RESUMES)


def _across_epochs(
    step: Floats, epoch: Floats | None, total: Floats | None, falls: Ints, new_epoch: Mask
) -> tuple[Floats, Floats]:
    """Returns each reading's step counted across epochs, and its epoch. `new_epoch` says which `falls` begin one."""
    length = float(np.max(step[falls[new_epoch] - 1]))
    if np.nanmin(step) == 0:  # the steps count from 0
        length += 1
    # The last steps of an epoch may not be logged.
    if total is not None and length < (stated := median(total[falls[new_epoch] - 1])) <= 2 * length:
        length = stated
    if epoch is None:
        # Count epochs, from 1 again after each restart.
        count = np.cumsum(new_epoch.astype(np.int64))
        count -= np.maximum.accumulate(np.where(new_epoch, 0, count))
        epoch = np.repeat(np.append(0, count) + 1.0, np.diff(falls, prepend=0, append=len(step)))
    known = np.floor(np.nan_to_num(epoch, nan=np.nanmin(epoch) - 1))
    return (known - known.min()) * length + step, epoch
