from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Role
from loss_doctor.rules.base import History, Rule, Setting, Symptom, Thresholds
from loss_doctor.stats.curve import FEW
from loss_doctor.stats.robust import trailing

_MANUAL = """
The fp16 loss scale kept sinking until it reached its floor, so gradients overflow whatever the scale. It is an
error if every recent step was skipped.

A scaler that comes down from 2^32 at the start, or skips a step now and then, is only finding its level.
"""


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    scale = history.needs(Role.LOSS_SCALE, "loss scale").finite()
    if not len(scale) or not 0 <= scale.value[-1] <= thresholds["floor"]:
        yield from _finding_its_level(history)
        return
    # The slide begins after the scale last rose.
    top = len(scale) - 1 - trailing(np.diff(scale.value) <= 0)
    falls = np.flatnonzero(np.diff(scale.value[top:]) < 0) + top + 1
    if not len(falls) or scale.value[top] < 2 ** thresholds["halvings"] * scale.value[-1]:
        return
    skips = history.run.first(Role.SKIPPED)
    skipped_rows = skips.row[skips.value > 0] if skips else scale.row[falls]
    needed = int(thresholds["live-skips"] if history.live else thresholds["halvings"])
    readings_since = (
        len(history.loss) - history.loss.count_before(int(skipped_rows[-needed]))
        if history.run.loss and len(skipped_rows) >= needed
        else 0
    )
    stuck = bool(scale.value[-1] == 0) or (
        len(skipped_rows) >= needed and readings_since <= needed + 1 and scale.value[-1] <= 1
    )
    at = scale.moment(int(falls[0]) - (history.run.loss is None))
    message = f"{scale.name} sank from {number(scale.value[top])} to {number(scale.value[-1])}, from {at} on"
    message += f"; {counted(len(skipped_rows), 'update')} overflowed, and no recent one got through" if stuck else ""
    yield Symptom("error" if stuck else "warning", message, at, scale.name, lasting=stuck)


def _finding_its_level(history: History) -> Iterator[Symptom]:
    skips, loss = history.run.first(Role.SKIPPED), history.run.loss
    if skips is None or loss is None or not len(rows := skips.row[skips.value > 0]):
        return
    if loss.count_before(int(rows[0])) <= FEW < len(loss) - loss.count_before(int(rows[-1])):
        message = "The first updates overflowed and were skipped. That is normal: the fp16 scaler is finding its level"
        yield Symptom("info", message, loss.moment(0), skips.name)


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
    traits=RuleTraits(Subject.GRADIENTS, precursor=True, part_of=("spike", "level-shift", "divergence", "nan")),
)
