from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.measure import Measurements
from loss_doctor.measure.cycles import sorted_batches
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.rules.base import NoFinding, Result, Rule, Symptom, Thresholds, main_loss

_MANUAL = """
The loss repeats one pattern, epoch after epoch, and the batches in it differ widely: their accuracy swings from
next to none to nearly all, or the loss moves in large waves. Data that is sorted and never shuffled does this.

A fixed order of mixed batches also repeats, but does little harm and is not reported. Nor is a running mean, or a
loss that follows a cycling learning rate.
"""


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    main_loss(measurements)
    sign = sorted_batches(measurements)
    yield Symptom.from_sign(sign) if sign else NoFinding("the loss repeats no large pattern")


RULE = Rule(
    "data-order",
    "The loss repeats a large pattern every epoch",
    _MANUAL,
    _check,
    traits=RuleTraits(Subject.TREND, has_onset=False, checkpoint=None),
)
