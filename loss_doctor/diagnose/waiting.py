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

_TIMED_RULES = (HANG, NEVER_STARTED, CRASH)


@np.errstate(all="ignore")
def timed_symptoms(run: Run, settings: Settings) -> tuple[tuple[str, str], ...]:
    """The severity and message of each symptom of the rules that read the clock.

    This is cheap beside a diagnosis. While it and the log stay the same, so does the diagnosis.
    """
    measurements = Measurements(run)
    observed = []
    for rule in _TIMED_RULES:
        with suppress(Skip):
            observed += judge(rule, measurements, settings).observed
    return tuple((observation.severity, observation.symptom.message) for observation in observed)
