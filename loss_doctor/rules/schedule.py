from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.measure import Measurements
from loss_doctor.measure.schedule import ran_out, started_over
from loss_doctor.model.results import RuleTraits
from loss_doctor.model.run import Role
from loss_doctor.rules.base import Rule, Symptom, Tag, Thresholds, required

_MANUAL = """
The learning rate reached 0 with a fifth of the run or more still to go, or its schedule began again at a resume.

A schedule that begins again elsewhere is taken for a warm restart, and is not reported.
"""


def _check(measured: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    required(measured.run.first(Role.RATE), "learning rate")
    if sign := ran_out(measured.run):
        yield Symptom.of(sign, Tag.RAN_OUT)
    if sign := started_over(measured.run, measured.whole):
        yield Symptom.of(sign, Tag.STARTED_OVER)


RULE = Rule(
    "schedule",
    "The learning rate ran out early, or its schedule began again",
    _MANUAL,
    _check,
    traits=RuleTraits(checkpoint=None),
)
