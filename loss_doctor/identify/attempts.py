"""Counts steps across epochs, and finds where a new attempt or a new model begins."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.identify.falls import OF_TRAINING, Fall, Falls
from loss_doctor.identify.loops import loops_of
from loss_doctor.identify.survey import Readings, Survey
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.stats.robust import SHORT_WINDOW

_READINGS_BETWEEN_RESUMES = 25  # at the least, on average


class Attempts(NamedTuple):
    progress: Floats | None  # steps counted across epochs, unless the counter does not order the readings
    epoch: Floats | None  # only where steps start again each epoch
    restarts: Ints  # where progress goes back, for whatever reason
    new_models: Ints


def find_attempts(survey: Survey, readings: Readings) -> Attempts | None:
    """None where no counter orders the readings."""
    if (loops := loops_of(survey, readings)) is None:
        return None
    falls = Falls(loops, OF_TRAINING)
    if _is_disorderly(falls):
        survey.notices.append(
            f"The counter goes back {len(loops):,} times with no sign of a restart, so the readings were taken in the "
            "order of the file."
        )
        return Attempts(None, None, loops.starts[:0], loops.starts[:0])
    falls.explain(survey, *OF_TRAINING)
    progress, epoch = loops.step, None
    if (new_epoch := falls.are(Fall.EPOCH)).any():
        is_numbered = new_epoch.sum() <= 2 * (new_epoch & loops.epoch_rises).sum()
        fell = loops.begins_with_a_fall
        epoch = readings.epoch if is_numbered else None
        progress, epoch = _across_epochs(loops.step, epoch, loops.starts[fell], new_epoch[fell])
    if not (known := np.isfinite(progress)).all():
        progress = np.interp(np.arange(len(progress)), np.flatnonzero(known), progress[known])
    restarts = np.flatnonzero(progress[1:] < progress[:-1]) + 1 if len(loops) else loops.starts
    return Attempts(progress, epoch, restarts, loops.starts[falls.are(Fall.NEW_MODEL)])


def _is_disorderly(falls: Falls) -> bool:
    """No job is resumed every few readings. A step that is computed wrongly, or two writers of one file, look so."""
    loops = falls.loops
    unexplained = falls.are(Fall.RESUME) & ~(loops.follows_set_up | loops.follows_a_resume | loops.follows_a_death)
    return int(unexplained.sum()) >= max(SHORT_WINDOW, len(loops.step) / _READINGS_BETWEEN_RESUMES)


def _across_epochs(step: Floats, epoch: Floats | None, falls: Ints, new_epoch: Mask) -> tuple[Floats, Floats]:
    length = float(np.max(step[falls[new_epoch] - 1])) + (np.nanmin(step) == 0)
    if epoch is None:
        # Count epochs, from 1 again after each restart.
        count = np.cumsum(new_epoch.astype(np.int64))
        count -= np.maximum.accumulate(np.where(new_epoch, 0, count))
        epoch = np.repeat(np.append(0, count) + 1.0, np.diff(falls, prepend=0, append=len(step)))
    known = np.floor(np.nan_to_num(epoch, nan=np.nanmin(epoch) - 1))
    return (known - known.min()) * length + step, epoch
