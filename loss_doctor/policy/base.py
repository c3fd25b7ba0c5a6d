from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from loss_doctor.measure import Measurements
from loss_doctor.model.run import Run
from loss_doctor.rules.base import Rule, Symptom, Tag, Thresholds

EXPLOSION = 100.0  # times any earlier loss; a moving objective drifts by less
ABOVE_UNTRAINED = 2.0  # times the first loss; no schedule and no ordinary batch takes a loss there
FIRST_READINGS = 5  # too few to be a level that the run had reached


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

    @property
    def shows_no_updates(self) -> bool:
        return Tag.NO_UPDATES in self.symptom.tags


class Limit(NamedTuple):
    """While a condition holds, the symptoms of these rules are no graver than `at_most`."""

    rules: Sequence[Rule]
    at_most: Level
    holds: Callable[[Case], bool]
    when: str  # the condition in words, for the manual and for reports
