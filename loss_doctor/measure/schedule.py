"""What the learning rate says about its scheduler."""

from __future__ import annotations

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.measure import LEAST_READINGS
from loss_doctor.measure.series import Sign
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import EventKind
from loss_doctor.model.run import Run, are_resumes
from loss_doctor.model.series import Role, Series
from loss_doctor.stats.robust import resolution, stretches, trailing

LR_JUMP = 2.0  # no schedule's smooth change multiplies the learning rate by this in a few readings
_SAME_LR = 1.05  # a peak may fall between two readings
_RESTART_REACH = 0.1  # of the run so far: the loss takes a while to follow the learning rate
_RESTART_LAG = 5  # readings; the learning rate may be logged a little after the loss that it moved
_LEAST_READINGS = 20  # that show the shape of a schedule
_LEAST_DECAY = 5  # readings; a shorter fall of the learning rate is no schedule's decay
_WASTED = 0.2  # of the run; a schedule that ends at 0 gets there in its last readings
_COARSE = 5e-4  # a last digit of this share of the peak prints a small learning rate as 0
_ROUNDS_TO_0 = 5  # units of the last digit, of which a tenth prints as 0
_DECAYED = 1.5  # times the last learning rate, that its peak must have been
_NEAR_THE_PEAK = 0.8  # of the peak; a schedule that gets back this far has begun again
_STILL_DECAYING = 0.25  # of its fastest pace; a schedule with restarts flattens out before each
_RUN_OUT = 0.05  # of the peak; linear schedules end at a few hundredths of it
_SUDDEN = 2.5  # times the move before; a decay changes its pace slowly


def _schedule_of(run: Run) -> Series | None:
    """The finite readings of the learning rate, or None if they are too few or all 0."""
    logged = run.first(Role.LEARNING_RATE)
    if logged is None:
        return None
    lr = logged.finite()
    return lr if len(lr) >= _LEAST_READINGS and lr.value.any() else None


def lrs_around(run: Run, row: int) -> tuple[Floats, Floats]:
    """The learning rate's values up to a row, and after it."""
    lr = run.first(Role.LEARNING_RATE)
    if lr is None:
        return np.zeros(0), np.zeros(0)
    split = lr.count_before(row + 1)
    return lr.value[:split], lr.value[split:]


def is_warm_restart(run: Run, row: int) -> bool:
    """Whether the schedule had decayed, and near this row went back up to a learning rate that it had used before."""
    earlier, later = lrs_around(run, row)
    reach = max(LEAST_READINGS, int(_RESTART_REACH * len(earlier)))
    if len(earlier) <= reach:
        return False
    trough, now = earlier[-reach:].min(), max(earlier[-1], later[:_RESTART_LAG].max(initial=0))
    return bool(LR_JUMP * trough < now <= _SAME_LR * earlier[:-reach].max())


def rose_again_after(run: Run, row: int) -> bool:
    """Whether the schedule leapt back up after this row. A warm-up climbs by small steps, and to new heights."""
    lr = _schedule_of(run)
    if lr is None:
        return False
    is_a_restart = (lr.value[1:] > LR_JUMP * lr.value[:-1]) & (lr.value[:-1] < np.maximum.accumulate(lr.value)[:-1])
    return bool((is_a_restart & (lr.row[1:] > row)).any())


def lr_ran_out(run: Run, weights_stand_still: bool = False) -> Sign | None:
    """Returns a sign if the learning rate reached 0 long before the run ended.

    A printed 0 may be a small value that was rounded, unless the weights are known to stand still.
    """
    if (lr := _schedule_of(run)) is None:
        return None
    zeros = trailing(lr.value == 0)
    if zeros < _WASTED * len(lr):
        return None
    if not weights_stand_still and _may_be_rounded(lr.value, lr.value[:-zeros]):
        return None
    at = lr.moment(len(lr) - zeros)
    return Sign(at, lr.name, f"{lr.name} was 0 from {at} on, in the last {zeros:,} of its {len(lr):,} readings")


def _may_be_rounded(lrs: Floats, before_the_zeros: Floats) -> bool:
    digit = resolution(lrs)
    last = before_the_zeros[-2:]
    is_a_small_stair = last[0] <= last[-1] and last[-1] <= _ROUNDS_TO_0 * digit
    return bool(digit >= _COARSE * lrs.max() or is_a_small_stair)


def announced_resume_rows(whole: Run) -> list[int]:
    """The rows at which the log says that the job was resumed. A counter that goes back may be another launch's."""
    return [event.row for event in whole.events_of(EventKind.RESUME, EventKind.RELAUNCH)]


def inferred_resume_rows(whole: Run) -> list[int]:
    """The rows at which the counter goes back into the run. A job that goes back to its first step is a new one."""
    loss = whole.loss
    # A notebook's next cell may count anything, so only its word makes a resume.
    if not loss or whole.events_of(EventKind.CELL):
        return []
    return list(loss.row[whole.restarts[are_resumes(loss.axis, whole.restarts)]].tolist())


def restarted_at_resume(run: Run, whole: Run) -> Sign | None:
    """Returns a sign if the schedule went back to its beginning at what seems a resume."""
    sign = restarted_at_announced_resume(run, whole)
    return sign or _restarted_at(run, inferred_resume_rows(whole), "Where the counter goes back")


def restarted_at_announced_resume(run: Run, whole: Run) -> Sign | None:
    return _restarted_at(run, announced_resume_rows(whole), "At the resume")


def _restarted_at(run: Run, rows: list[int], where: str) -> Sign | None:
    if (lr := _schedule_of(run)) is None:
        return None
    for resume in map(lr.count_before, rows):
        before, after = lr.value[:resume], lr.value[resume:]
        if not len(after) or len(before) < _LEAST_DECAY or resume - before.argmax() <= _LEAST_DECAY:
            continue
        peak, last, again = float(before.max()), float(before[-1]), float(after.max())
        if _DECAYED * last < peak and again >= _NEAR_THE_PEAK * peak:
            jump = f"{lr.name} went from {number(last)} back to {number(again)}"
            return Sign(lr.moment(resume), lr.name, f"{where}, after {lr.moment(resume - 1)}, {jump}")
    return None


def restarted_mid_decay(run: Run) -> Sign | None:
    """Returns a sign if the schedule once went back to its peak in mid-decay. A warm restart waits for the trough."""
    if (lr := _schedule_of(run)) is None:
        return None
    peaks = np.maximum.accumulate(lr.value)
    starts, ends = stretches(_DECAYED * lr.value < peaks)
    dips = [(start, end) for start, end in zip(starts, ends, strict=True) if start > _LEAST_DECAY and end < len(lr)]
    if not dips:
        return None
    start, end = dips[0]
    # A second warm-up may begin lower still, so the decay ends at its first sudden move.
    moves = np.abs(np.diff(lr.value[start - 1 : end + 1]))
    sudden = np.flatnonzero(moves[1:] > _SUDDEN * moves[:-1])
    if not len(sudden) or np.count_nonzero(starts >= end) > 1 or not moves[sudden[0]]:
        return None
    stop = int(start + sudden[0] + 1)
    last, again = float(lr.value[stop - 1]), float(lr.value[end:].max())
    pace, fastest = moves[sudden[0]], moves[: sudden[0] + 1].max()
    is_mid_decay = pace >= _STILL_DECAYING * fastest and last >= max(2 * pace, _RUN_OUT * peaks[start])
    if not is_mid_decay or not _NEAR_THE_PEAK * peaks[start] <= again <= _SAME_LR * peaks[start]:
        return None
    text = f"After {lr.moment(stop - 1)}, in the middle of its decay, {lr.name} went from {number(last)} back to "
    return Sign(lr.moment(stop), lr.name, text + number(again))
