"""What the learning rate says about its scheduler."""

from __future__ import annotations

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.measure import LEAST_READINGS
from loss_doctor.measure.series import Sign
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import EventKind
from loss_doctor.model.run import Role, Run, Series
from loss_doctor.stats.robust import FEW, resolution, trailing

RATE_JUMP = 2.0  # no schedule's smooth change multiplies the learning rate by this in a few readings
_SAME_RATE = 1.05  # a peak may fall between two readings
_RESTART_REACH = 0.1  # of the run so far: the loss takes a while to follow the learning rate
_LEAST_RATES = 20
_WASTED = 0.2  # of the run; a schedule that ends at 0 gets there in its last readings
_COARSE = 5e-4  # a last digit of this share of the peak prints a small rate as 0
_JUMP = 1.5  # more than a schedule rises between two readings, once it has decayed
_NEAR_THE_PEAK = 0.8
# A cycle that ends by design has come down to next to nothing, or has flattened out.
_SPENT, _FLATTENED = 0.03, 0.4


def _rate(run: Run) -> Series | None:
    rate = run.first(Role.RATE)
    return rate if rate is not None and len(rate := rate.finite()) >= _LEAST_RATES and rate.value.any() else None


def rate_around(run: Run, row: int) -> tuple[Floats, Floats]:
    """The learning rate's values up to a row, and after it."""
    rate = run.first(Role.RATE)
    if rate is None:
        return np.zeros(0), np.zeros(0)
    split = rate.count_before(row + 1)
    return rate.value[:split], rate.value[split:]


def is_warm_restart(run: Run, row: int) -> bool:
    """Whether the schedule had decayed, and near this row went back up to a learning rate that it had used before."""
    earlier, later = rate_around(run, row)
    reach = max(LEAST_READINGS, int(_RESTART_REACH * len(earlier)))
    if len(earlier) <= reach:
        return False
    trough, now = earlier[-reach:].min(), max(earlier[-1], later[:FEW].max(initial=0))
    return bool(RATE_JUMP * trough < now <= _SAME_RATE * earlier[:-reach].max())


def ran_out(run: Run) -> Sign | None:
    """The rate reached 0 long before the run ended."""
    if (rate := _rate(run)) is None:
        return None
    zeros = trailing(rate.value == 0)
    if zeros < _WASTED * len(rate) or resolution(rate.value) >= _COARSE * rate.value.max():
        return None
    at = rate.moment(len(rate) - zeros)
    return Sign(at, rate.name, f"{rate.name} was 0 from {at} on, for the last {zeros / len(rate):.0%} of the run")


def resume_rows(whole: Run) -> list[int]:
    """Where the log shows that the job was started again."""
    rewinds = whole.loss.row[whole.restarts].tolist() if whole.loss else []
    return [*rewinds, *(event.row for event in whole.events_of(EventKind.RESUME))]


def started_over(run: Run, whole: Run) -> Sign | None:
    """The schedule went back to its beginning: at a resume, or once only and in the middle of its decay."""
    if (rate := _rate(run)) is None:
        return None
    values = rate.value
    peak = np.maximum.accumulate(values)
    decayed = _JUMP * values[:-1] < peak[:-1]
    # With a warm-up, it first drops and then climbs.
    turns = np.flatnonzero(decayed[1:] & (values[2:] > values[1:-1]) & (values[1:-1] <= values[:-2])) + 1
    turns = turns[np.maximum.accumulate(values[::-1])[::-1][turns] >= _NEAR_THE_PEAK * peak[turns]]
    resumes = np.array([rate.count_before(row) for row in resume_rows(whole)])
    for turn in turns[:FEW].tolist():
        top = int(values[: turn + 1].argmax())
        last = turn - 1 if turn > top + 2 and values[turn] < values[turn - 1] / _JUMP else turn
        is_sudden = last < turn or values[turn + 1] > _JUMP * values[turn]
        pace, usual_pace = values[last - 1] - values[last], (values[top] - values[last]) / max(1, last - top)
        cut_short = len(turns) == 1 and values[last] > _SPENT * values[top] and pace > _FLATTENED * usual_pace
        at_resume = bool((np.abs(resumes - last - 1) <= 1).any())
        if last - top >= FEW and (at_resume or (is_sudden and cut_short)):
            at, again = rate.moment(last + 1), float(values[last + 1 :].max())
            where = "At the resume" if at_resume else "In the middle of its decay"
            jump = f"{rate.name} went from {number(values[last])} back to {number(again)}"
            text = f"{where}, after {rate.moment(last)}, {jump}"
            return Sign(at, rate.name, text)
    return None
