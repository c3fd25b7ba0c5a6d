from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from loss_doctor.measure import Measurements
from loss_doctor.model.run import Run
from loss_doctor.rules.base import Rule, Symptom, Thresholds


class Level(IntEnum):
    """What becomes of a symptom, mildest first."""

    SILENT = auto()
    INFO = auto()
    DOUBT = auto()  # no finding of its rule, but the run is INCONCLUSIVE and not HEALTHY
    WARNING = auto()
    ERROR = auto()


class Case(NamedTuple):
    """What the condition of a limit is given to look at."""

    symptom: Symptom
    measurements: Measurements
    thresholds: Thresholds  # of the symptom's rule

    @property
    def run(self) -> Run:
        return self.measurements.run


class Limit(NamedTuple):
    """While a condition holds, the symptoms of these rules are no graver than `at_most`."""

    rules: Sequence[Rule]
    at_most: Level
    holds: Callable[[Case], bool]
    when: str  # the condition in words, for the manual and for reports
