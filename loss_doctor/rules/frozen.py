from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number
from loss_doctor.model.results import Severity
from loss_doctor.model.run import Role, TrainingKind
from loss_doctor.rules.base import History, Rule, Setting, Symptom, Thresholds
from loss_doctor.stats.curve import FEW
from loss_doctor.stats.robust import median, resolution, trailing

_MANUAL = """
The loss stopped changing at all: the same value, digit for digit, to the end of the log. It is an error if the
loss never learned, stopped abruptly, or sits at the ln(k) of a model that guesses.

A loss that converged until its printed digits stand still is only noted.
"""
_COARSE = 2e-3  # a last digit this large a share of the value can hide real movement
_ABRUPT_DIGITS = 10  # units of the last digit; a loss that converges slows to less before it stands still
_ROUNDING = 1e-5  # of a mean in float32
_LONG = 50  # readings in which even coarse digits would have moved
_LEARNED = 0.02
_MOST_CLASSES = 150  # beyond it, every value is close to some ln(k)


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    # A preference loss is exactly ln 2 until the warm-up lifts the rate, and never after.
    is_preference, rate = history.run.kind is TrainingKind.PREFERENCE, history.run.first(Role.RATE)
    is_warm = rate is not None and 0 < rate.value[-1] <= rate.value[0]
    history.curve(least := thresholds["least-readings"] / (2 if is_preference and is_warm else 1))
    loss = history.finite
    value = float(loss.value[-1])
    count = trailing(loss.value == value)
    if count < least or value == 0:
        return
    onset, unit = len(loss) - count, resolution(loss.value)
    precise = unit <= _COARSE * abs(value)
    moves = np.abs(np.diff(loss.value[max(0, onset - FEW) : onset + 1]))
    abrupt = len(moves) == FEW and median(moves) > max(_ABRUPT_DIGITS * unit, _COARSE / 2 * abs(value))
    lasted = count >= _LONG and not history.is_resumed
    never_learned = loss.value[0] - value < _LEARNED * abs(value) and (precise or lasted)
    guessing = precise and np.abs(np.log(np.arange(2, _MOST_CLASSES)) - value).min() <= max(unit, _ROUNDING)
    if not (abrupt or never_learned or precise):
        return
    needed = thresholds["live-readings"] if history.live else 2 * least * (is_preference and not is_warm)
    at, broken = loss.moment(onset), bool(abrupt or never_learned or guessing)
    message = f"Loss stopped changing at {at}: it was {number(value)} for {counted(count, 'reading')}"
    severity: Severity = "info" if not broken else "error" if count >= needed else "warning"
    yield Symptom(severity, message, at, loss.name, lasting=broken, level=value)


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
