from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.rules.base import History, Rule, Skip, Symptom, Thresholds
from loss_doctor.signs.cycles import sorted_batches

_MANUAL = """
The loss repeats one pattern, epoch after epoch, and the batches in it differ widely: their accuracy swings from
next to none to nearly all, or the loss moves in large waves. Data that is sorted and never shuffled does this.

A fixed order of mixed batches also repeats, but does little harm and is not reported. Nor is a running mean, or a
loss that follows a cycling learning rate.
"""


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    history.curve()
    if history.run.kind.is_nonstationary:
        raise Skip("GAN and RL losses swing by nature")
    if sign := sorted_batches(history.run):
        yield Symptom("warning", sign.text, sign.at, sign.series)


RULE = Rule(
    "data-order",
    "The loss repeats a large pattern every epoch",
    _MANUAL,
    _check,
    traits=RuleTraits(Subject.TREND, has_onset=False, checkpoint=None),
)
