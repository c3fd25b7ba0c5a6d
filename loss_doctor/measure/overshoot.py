"""What too large a step does to the loss at the start of a run."""

from __future__ import annotations

from loss_doctor.display.wording import number
from loss_doctor.measure import Measurements
from loss_doctor.measure.series import Sign
from loss_doctor.stats.robust import SIGNIFICANT, median

_OVERSHOOT = 1.15  # times the first loss, and times the last; an ordinary hard batch stays under this
_LEAST_READINGS = 5  # to show a start, a peak and an end


def overshoot(measurements: Measurements, anywhere: bool = False) -> Sign | None:
    """Returns a sign if the loss rose clearly above its first value, in the first quarter of the run or `anywhere`."""
    loss = measurements.training
    if loss is None or len(loss) < _LEAST_READINGS or not loss.has_scale:
        return None
    searched = loss.values if anywhere else loss.values[: loss.quarter_length + 1]
    top = int(searched.argmax())
    if loss.values[top] <= max(_OVERSHOOT, 1 + SIGNIFICANT * loss.noise) * max(loss.values[0], loss.late_median):
        return None
    at = loss.moment(top)
    text = f"{loss.label} began at {number(loss.values[0])}, and one reading at {at} was {number(loss.values[top])}"
    if median(loss.values[max(top - 1, 0) : top + 2]) > _OVERSHOOT * loss.values[0]:
        text = f"{loss.label} rose from {number(loss.values[0])} to {number(loss.values[top])} by {at}"
    return Sign(at, loss.name, text)
