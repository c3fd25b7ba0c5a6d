"""Tells when a counter with no name of its own counts epochs, and which number each reading then goes by."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.behaviour import varies
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.log import BAR, COUNTER

_LEAST_IN_STEP = 5  # readings; over fewer, a step may equal the epoch by chance


def counts_epochs(readings: Readings) -> bool:
    """Whether there is no step, or a bar or a bare "4/128" keeps pace with the epoch, from 0 or from 1."""
    if readings.step is None:
        return True
    if readings.counter is None or readings.epoch is None or len(readings) < _LEAST_IN_STEP:
        return False
    if readings.counter.name not in (BAR, COUNTER) or not varies(readings.epoch):
        return False
    lead = readings.step - readings.epoch
    return bool(max(np.isin(lead, (0, 1)).mean(), (lead == -1).mean()) > MOSTLY)


def with_the_logs_own_epochs(survey: Survey, readings: Readings) -> Readings:
    """Gives readings whose counter counts epochs one number each, which a reader finds beside them."""
    step, epoch, counter = readings.step, readings.epoch, readings.counter
    if step is None or epoch is None or counter is None:
        return readings
    is_named = any(np.isin(readings.column.row, epochs.row).any() for epochs in survey.columns(Sense.EPOCH))
    if counter.name == COUNTER and not is_named:  # the epoch that is named above may be the one before
        return replace(readings, epoch=step)
    # The epoch is the log's own number, unless it is a setting's that stands above the first reading.
    is_unfit = np.isnan(epoch) | (epoch > step + 1)
    return replace(readings, step=np.where(is_unfit, step, epoch))
