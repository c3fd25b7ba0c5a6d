"""The part of a live run's diagnosis that time alone can change."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from loss_doctor.model.run import Run
from loss_doctor.rules.base import History, Skip, Symptom
from loss_doctor.settings import Settings, rule_named

_READ_THE_CLOCK = tuple(map(rule_named, ("hang", "never-started", "crash")))


@np.errstate(all="ignore")
def verdicts_by_the_clock(run: Run, settings: Settings) -> tuple[tuple[str, str], ...]:
    """Cheap beside a diagnosis. While this and the log stay the same, so does the diagnosis."""
    history, said = History(run), list[tuple[str, str]]()
    for rule in _READ_THE_CLOCK:
        with suppress(Skip):
            found = rule.check(history, settings.thresholds_for(rule))
            said += [(one.severity, one.message) for one in found if isinstance(one, Symptom)]
    return tuple(said)
