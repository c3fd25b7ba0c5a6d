from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number
from loss_doctor.measure import Measurements
from loss_doctor.measure.evaluations import frozen_evaluation
from loss_doctor.measure.learning import LEAST_FALL
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Symptom, Thresholds, main_loss
from loss_doctor.stats.robust import SHORT_WINDOW, median, resolution, stretches

_MANUAL = """
The loss stopped changing at all: the same value, digit for digit, to the end of the log. It is an error if the
loss never learned, or stopped abruptly. A loss that converged until its printed digits stand still is left alone.

An evaluation loss that stops changing while training goes on is a warning.
"""
_HABIT = 2  # earlier pauses; one may be the same fault, in an earlier attempt
_LEAST_UNITS = 10  # of the last digit
_COARSEST_ROUNDING = 0.001  # a constant such as 0.5 or 2 is a round number, and not a rounded one
_ABRUPT_DIGITS = 10  # units of the last digit; a loss that converges slows to less before it stands still
_ABRUPT_SHARE = 1e-3  # of the value, for the same reason


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    loss = main_loss(measurements, thresholds["least-readings"])
    evaluation = measurements.evaluation
    value = float(loss.values[-1])
    has_stopped = loss.final_repeats >= thresholds["least-readings"] and _is_seen(loss) and not _has_paused_before(loss)
    if has_stopped and (_stopped_abruptly(loss) or loss.values[0] - value < LEAST_FALL * abs(value)):
        at = loss.moment(len(loss) - loss.final_repeats)
        count = loss.series.count_of(loss.final_repeats)
        yield Symptom(
            Size.RUINOUS,
            f"{loss.label} stopped changing at {at}: it was {number(value)} for {count}",
            at,
            loss.name,
            curve=loss,
            readings=loss.final_repeats,
            lasting=True,
            level=value,
        )
    elif has_stopped:
        yield NoFinding(f"{loss.name} slowed down before it stood still, as a loss that converges does")
    elif evaluation and (sign := frozen_evaluation(measurements)) and _stopped_abruptly(evaluation):
        yield Symptom.from_sign(sign)
    else:
        yield NoFinding(f"{loss.name} ends with {counted(loss.final_repeats, 'equal reading')}")


def _is_seen(curve: SeriesCurve) -> bool:
    """Whether the last value has digits enough to show a change. A loss that prints as 0.001 can double unseen."""
    return bool(abs(curve.values[-1]) > _LEAST_UNITS * min(resolution(curve.values), _COARSEST_ROUNDING))


def _has_paused_before(curve: SeriesCurve) -> bool:
    """Whether it stood still nearly as long before, and moved on. A loss may be logged more often than computed."""
    starts, stops = stretches(np.diff(curve.values[: -curve.final_repeats]) == 0)
    return int(np.count_nonzero(2 * (stops - starts + 1) >= curve.final_repeats)) >= _HABIT


def _stopped_abruptly(curve: SeriesCurve) -> bool:
    onset = len(curve) - curve.final_repeats
    moves = np.abs(np.diff(curve.values[max(0, onset - SHORT_WINDOW) : onset + 1]))
    least = max(_ABRUPT_DIGITS * resolution(curve.values), _ABRUPT_SHARE * abs(curve.values[-1]))
    return len(moves) > 1 and median(moves) > least


RULE = Rule(
    "frozen",
    "A loss stopped changing at all",
    _MANUAL,
    _check,
    {
        "least-readings": Setting(6, "Identical readings in a row at the end."),
        "live-readings": Setting(100, "The same, to fail a run that is still going."),
    },
)
