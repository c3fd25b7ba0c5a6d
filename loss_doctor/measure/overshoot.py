"""What too large a step does to the loss at the start of a run."""

from __future__ import annotations

from loss_doctor.display.wording import number
from loss_doctor.measure import Measurements
from loss_doctor.measure.series import Sign
from loss_doctor.stats.robust import SHORT_WINDOW, SIGNIFICANT

_OVERSHOOT = 1.15  # of the first loss, and of the last


def overshoot(measurements: Measurements, anywhere: bool = False) -> Sign | None:
    """In the first quarter of the run, the loss rose above its first value by more than its noise."""
    loss = measurements.training
    if loss is None or len(loss) < SHORT_WINDOW or not loss.has_scale:
        return None
    top = int(loss.values[: None if anywhere else loss.quarter_length + 1].argmax())
    if loss.values[top] <= max(_OVERSHOOT, 1 + SIGNIFICANT * loss.noise) * max(loss.values[0], loss.late_median):
        return None
    at = loss.moment(top)
    return Sign(at, loss.name, f"Loss rose from {number(loss.values[0])} to {number(loss.values[top])} by {at}")
