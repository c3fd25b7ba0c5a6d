from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number
from loss_doctor.model.run import TrainingKind
from loss_doctor.rules.base import History, Rule, Setting, Symptom, Thresholds
from loss_doctor.stats.robust import median, resolution, trailing

_MANUAL = """
The loss stopped changing at all: the same value, digit for digit, to the end of the log. It is an error if the
loss never learned, stopped abruptly, or sits at the ln(k) of a model that guesses.

A loss that converged until its printed digits stand still is only noted.
"""
_NEIGHBOURS = 20
_COARSE = 2e-3  # a last digit this large a share of the value can hide real movement
_ABRUPT_DIGITS, _ABRUPT_SHARE = 10, 1e-3
_LEARNED = 0.02


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    history.curve(thresholds["least-readings"])
    loss = history.finite
    value = float(loss.value[-1])
    count = trailing(loss.value == value)
    if count < thresholds["least-readings"] or value == 0:
        return
    onset, unit = len(loss) - count, resolution(loss.value)
    before = loss.value[max(0, onset - _NEIGHBOURS) : onset + 1]
    moves = np.abs(np.diff(before))
    abrupt = len(moves) > 3 and median(moves[-5:]) > max(_ABRUPT_DIGITS * unit, _ABRUPT_SHARE * abs(value))
    precise = unit <= _COARSE * abs(value)
    never_learned = loss.value[0] - value < _LEARNED * abs(value) and (
        precise or (count >= 50 and not history.is_resumed)
    )
    guessing = precise and 0.6 < value < 5 and abs(math.log(round(math.exp(value))) - value) <= max(unit, 1e-5)
    if not (abrupt or never_learned or guessing or precise):
        return
    # A preference loss is exactly ln 2 until the warm-up lifts the rate.
    enough = count >= (
        thresholds["live-readings"]
        if history.live
        else 2 * thresholds["least-readings"]
        if history.run.kind is TrainingKind.PREFERENCE
        else 0
    )
    at, broken = loss.moment(onset), abrupt or never_learned or guessing
    message = f"Loss stopped changing at {at}: it was {number(value)} for {counted(count, 'reading')}"
    yield Symptom(
        ("error" if enough else "warning") if broken else "info", message, at, loss.name, lasting=broken, level=value
    )


RULE = Rule(
    "frozen",
    "The loss stopped changing at all",
    _MANUAL,
    _check,
    {
        "least-readings": Setting(10, "Identical readings in a row at the end."),
        "live-readings": Setting(100, "The same, to fail a run that is still going."),
    },
)
