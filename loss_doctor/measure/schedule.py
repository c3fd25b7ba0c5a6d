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
_DECAYED = 1.5  # times the last learning rate, that its peak must have been
_NEAR_THE_PEAK = 0.8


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
    """At a resume, the schedule went back to its beginning."""
    if (rate := _rate(run)) is None:
        return None
    for resume in (rate.count_before(row) for row in resume_rows(whole)):
        before, after = rate.value[:resume], rate.value[resume:]
        if not len(after) or len(before) < FEW or resume - before.argmax() <= FEW:
            continue
        peak, last, again = float(before.max()), float(before[-1]), float(after.max())
        if _DECAYED * last < peak and again >= _NEAR_THE_PEAK * peak:
            jump = f"{rate.name} went from {number(last)} back to {number(again)}"
            return Sign(rate.moment(resume), rate.name, f"At the resume, after {rate.moment(resume - 1)}, {jump}")
    return None
