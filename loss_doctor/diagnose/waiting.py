"""The part of a live run's diagnosis that time alone can change."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from loss_doctor.diagnose.judging import judge
from loss_doctor.measure import Measurements
from loss_doctor.model.run import Run
from loss_doctor.rules import CRASH, HANG, NEVER_STARTED
from loss_doctor.rules.base import Skip
from loss_doctor.settings import Settings

_READ_THE_CLOCK = (HANG, NEVER_STARTED, CRASH)


@np.errstate(all="ignore")
def verdicts_by_the_clock(run: Run, settings: Settings) -> tuple[tuple[str, str], ...]:
    """Cheap beside a diagnosis. While this and the log stay the same, so does the diagnosis."""
    measurements, said = Measurements(run), list[tuple[str, str]]()
    for rule in _READ_THE_CLOCK:
        with suppress(Skip):
            said += [(one.severity, one.symptom.message) for one in judge(rule, measurements, settings).observed]
    return tuple(said)
