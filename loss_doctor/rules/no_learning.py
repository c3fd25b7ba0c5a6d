from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number
from loss_doctor.model.log import Role
from loss_doctor.model.results import Severity
from loss_doctor.model.run import Series, TrainingKind
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.robust import median

_MANUAL = """
The loss never fell by more than its noise. It is an error only where the log settles the matter: the run began
at its first step, and either is long and steady enough to have shown a fall, or logs a learning rate or
gradient norm of zero throughout, or its training and evaluation losses both rose steadily.

Short, resumed and diffusion runs can be flat and fine, so there it is only noted. GAN and RL runs are skipped.
A falling evaluation loss clears the run.
"""
_LEAST_READINGS = 10
# A run too noisy to show a fall of the first share cannot fail, and of the second cannot even warn.
_POWER_TO_FAIL, _POWER_TO_WARN = 0.05, 0.15
_PLAIN_FALL = 0.1  # needs no test
_SLOW_FALL = 0.007  # beyond noise, this is slow learning and not none
_STEADILY = 0.85
_USUAL_CLASS_COUNTS, _NEAR_CHANCE = (2, 10, 100, 1000), 0.025
_READINGS_TO_SETTLE, _SETTLING_FALL = 200, 0.5
_LIVE_READINGS_WITHOUT_UPDATES = 200


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve, loss = history.curve(_LEAST_READINGS), history.finite
    if history.run.kind.is_nonstationary:
        raise Skip("GAN and RL losses need not fall")
    least_fall = thresholds["least-fall"] / (4 if history.run.kind is TrainingKind.PREFERENCE else 1)
    evaluation = next((series.finite() for series in history.run.with_role(Role.EVAL_LOSS)), None)
    fell = curve.learned >= least_fall or _improved(evaluation, least_fall) or _fell_from_a_hump(history)
    if fell and not _only_settled_on_chance(history):
        return
    quarter = len(loss) // 4
    first, last = median(loss.value[:quarter]), median(loss.value[-quarter:])
    if first - last > _PLAIN_FALL * abs(first) and not _is_zero(history.run.first(Role.GRAD_NORM)):
        return
    tags = {
        name
        for name, role in (("zero rate", Role.RATE), ("zero gradient", Role.GRAD_NORM))
        if _is_zero(history.run.first(role))
    }
    steps = loss.axis[-1] - loss.axis[0] if loss.unit == "step" and loss.step is not None else np.inf
    long_enough = len(loss) >= thresholds["least-readings"] and steps >= thresholds["least-steps"]
    severity: Severity = "info"
    if history.is_resumed:
        why = "; a resumed run may have converged"
    elif tags and (len(loss) >= thresholds["least-readings"] or history.run.first(Role.SKIPPED) is None):
        why = f", and its {' and '.join(sorted(tag.removeprefix('zero ') for tag in tags))} stayed at 0"
        severity = "error" if not history.live or len(loss) >= _LIVE_READINGS_WITHOUT_UPDATES else "info"
    elif history.run.kind is TrainingKind.DIFFUSION:
        why = "; diffusion losses are often flat"
    elif history.live:
        why = " so far"
    elif _rises_steadily(loss) and evaluation is not None and _rises_steadily(evaluation):
        why, severity = "; it rose steadily, and so did the evaluation loss", "error"
    elif _falls_slowly(history, first, last):
        why = "; it is falling, but slowly"
    elif long_enough:
        settled = curve.smallest_visible_fall <= _POWER_TO_FAIL
        why = "" if settled else "; it is too noisy to be sure"
        severity = "error" if settled else "warning" if curve.smallest_visible_fall <= _POWER_TO_WARN else "info"
    else:
        why = "; the run is too short to be sure"
    verdict = "never improved" if severity == "error" else "did not clearly improve"
    message = f"Loss {verdict}: {number(first)} at first, {number(last)} after {counted(len(loss), 'reading')}{why}"
    yield Symptom(severity, message, loss.moment(0), loss.name, level=last, tags=frozenset(tags))


def _improved(series: Series | None, least_fall: float) -> bool:
    if series is None or len(series) < 2:
        return False
    return bool(series.value[0] - median(series.value[-max(1, len(series) // 3) :]) > least_fall * abs(series.value[0]))


def _fell_from_a_hump(history: History) -> bool:
    """Some losses start low, climb through the warm-up and only then learn."""
    curve = history.curve(_LEAST_READINGS)
    early = curve.value_of(float(curve.trend[: max(1, len(curve.trend) // 4)].max()))
    fall = early - curve.value_of(float(curve.trend[-1]))
    significant = float(curve.trend[: max(1, len(curve.trend) // 4)].max() - curve.trend[-1]) > 10 * curve.trend_error
    return significant and fall > 0.2 * abs(early)


def _only_settled_on_chance(history: History) -> bool:
    """A fresh classifier starts a little above ln(k). Dropping to it at once, and no further, is not learning."""
    curve = history.curve(_LEAST_READINGS)
    if (
        len(curve) < _READINGS_TO_SETTLE
        or curve.learned > _SETTLING_FALL
        or history.run.kind is TrainingKind.PREFERENCE
    ):
        return False
    rest = curve.values[len(curve) // 20 :]
    at_chance = any(abs(median(rest) / math.log(classes) - 1) < _NEAR_CHANCE for classes in _USUAL_CLASS_COUNTS)
    quarter = len(rest) // 4
    return at_chance and not _falls_slowly(history, median(rest[:quarter]), median(rest[-quarter:]))


def _falls_slowly(history: History, first: float, last: float) -> bool:
    return first - last > abs(first) * max(_SLOW_FALL, history.curve(_LEAST_READINGS).smallest_visible_fall)


def _is_zero(series: Series | None) -> bool:
    return series is not None and len(series) >= _LEAST_READINGS and not series.value.any()


def _rises_steadily(series: Series) -> bool:
    return len(series) >= 5 and (np.diff(series.value) > 0).mean() > _STEADILY


RULE = Rule(
    "no-learning",
    "The loss never improved",
    _MANUAL,
    _check,
    {
        "least-fall": Setting(0.02, "The fall from the start that counts as learning. A quarter of it for DPO."),
        "least-readings": Setting(50, "Readings needed to call a flat run broken."),
        "least-steps": Setting(200, "Steps needed for the same, since a warm-up can be that long."),
    },
    yields_to=("nan", "zero-loss", "frozen", "divergence", "grad-norm", "loss-scale"),
)
