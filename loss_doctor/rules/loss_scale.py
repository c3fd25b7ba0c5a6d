from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number
from loss_doctor.measure import Measurements
from loss_doctor.model.arrays import Ints
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.series import Role, Series
from loss_doctor.rules.base import Rule, Setting, Size, Symptom, Thresholds, required
from loss_doctor.stats.robust import trailing

_MANUAL = """
The fp16 loss scale kept sinking until it reached its floor, so gradients overflow whatever the scale. It is an
error if every recent step was skipped.

A scaler that comes down from 2^32 at the start, or skips a step now and then, is only finding its level.
"""
_FIRST_READINGS = 5  # a scaler that is finding its level overflows within these, and then not for as many


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    scale = required(measurements.run.first(Role.LOSS_SCALE), "loss scale").finite()
    if not len(scale) or not 0 <= scale.value[-1] <= thresholds["floor"]:
        yield from _finding_its_level(measurements)
        return
    # The slide begins after the scale last rose.
    top = len(scale) - 1 - trailing(np.diff(scale.value) <= 0)
    falls = np.flatnonzero(np.diff(scale.value[top:]) < 0) + top + 1
    if not len(falls) or scale.value[top] < 2 ** thresholds["halvings"] * scale.value[-1]:
        return
    skips = measurements.run.first(Role.SKIPPED)
    skipped_rows = skips.row[skips.value > 0] if skips else scale.row[falls]
    overflows = _skipped_in_a_row(skipped_rows, measurements.run.loss)
    is_stuck = scale.value[-1] == 0 or (scale.value[-1] <= 1 and overflows >= thresholds["halvings"])
    first_fall = int(falls[0])
    at = scale.moment(first_fall - 1 if measurements.run.loss is None else first_fall)
    message = f"{scale.name} sank from {number(scale.value[top])} to {number(scale.value[-1])}, from {at} on"
    if not is_stuck:
        yield Symptom(Size.NOTABLE, message, at, scale.name)
        return
    stuck = f"{message}; {counted(len(skipped_rows), 'update')} overflowed, and no recent one got through"
    yield Symptom(Size.RUINOUS, stuck, at, scale.name, readings=overflows, lasting=True, hedged_message=message)


def _skipped_in_a_row(skipped_rows: Ints, loss: Series | None) -> int:
    """How many of the latest updates were skipped, with no more readings of the loss among them than their own."""
    if loss is None:
        return len(skipped_rows)
    overflows = np.arange(len(skipped_rows), 0, -1)
    readings_since = len(loss) - loss.row.searchsorted(skipped_rows)
    return int(overflows[readings_since <= overflows + 1].max(initial=0))


def _finding_its_level(measurements: Measurements) -> Iterator[Symptom]:
    skips = measurements.run.first(Role.SKIPPED)
    loss = measurements.run.loss
    if skips is None or loss is None:
        return
    rows = skips.row[skips.value > 0]
    if not len(rows):
        return
    if loss.count_before(int(rows[0])) <= _FIRST_READINGS < len(loss) - loss.count_before(int(rows[-1])):
        message = "The first updates overflowed and were skipped. That is normal: the fp16 scaler is finding its level"
        yield Symptom(Size.HARMLESS, message, loss.moment(0), skips.name)


RULE = Rule(
    "loss-scale",
    "The fp16 loss scale keeps sinking",
    _MANUAL,
    _check,
    {
        "floor": Setting(2, "A scale at or below this protects nothing. Most scalers stop at 1."),
        "halvings": Setting(8, "Halvings with no rise between them that make a slide."),
        "live-skips": Setting(50, "Skipped steps in a row needed to fail a run that is still going."),
    },
    traits=RuleTraits(Subject.GRADIENTS, precursor=True),
)
