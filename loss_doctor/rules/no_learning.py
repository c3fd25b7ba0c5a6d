from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import RuleTraits, Severity, Subject
from loss_doctor.model.run import Role, Series, TrainingKind
from loss_doctor.rules.base import LEAST_READINGS, History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.curve import Curve
from loss_doctor.stats.robust import median, sample

_MANUAL = """
The loss never fell by more than its noise. It is an error only where the log settles the matter: the run began
at its first step, and either is long and steady enough to have shown a fall, or logs a learning rate or
gradient norm of zero throughout, or its training and evaluation losses both rose. A classifier that drops at
once to the ln(k) of guessing, and no further, has not learned either.

Short, resumed and diffusion runs can be flat and fine, so there it is only noted. GAN and RL runs are skipped.
A falling evaluation loss clears the run.
"""
# A run too noisy to show a fall of the first share cannot fail, and of the second cannot even warn.
_POWER_TO_FAIL, _POWER_TO_WARN = 0.05, 0.15
_LONG_RUN = 200  # readings, by which any warm-up has let some learning through
_SLOW = 0.25  # of the least fall: slow learning, and not none
_USUAL_CLASS_COUNTS, _NEAR_CHANCE = (2, 10, 100, 1000), 0.025
_FRESH_ABOVE_CHANCE = 0.3  # the most that a random classifier falls on its way to ln(k)


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    history.curve()
    run, loss, curve = history.run, history.finite, history.settled
    if run.kind.is_nonstationary:
        raise Skip("GAN and RL losses need not fall")
    least_fall = thresholds["least-fall"] * (_SLOW if run.kind is TrainingKind.PREFERENCE else 1)
    evaluation = next((series.finite().value for series in run.with_role(Role.EVAL_LOSS)), np.zeros(0))
    learned = curve.learned
    if len(loss) >= _LONG_RUN and run.kind is not TrainingKind.PREFERENCE and _is_guessing(curve):
        learned = Curve(curve.values[curve.quarter :]).learned
    first, last = median(sample(curve.values[: curve.quarter])), median(sample(curve.values[-curve.quarter :]))
    if max(learned, _fall(evaluation)) >= least_fall or (
        first - last > _POWER_TO_WARN * abs(first) and not _is_zero(run.first(Role.GRAD_NORM))
    ):
        return
    zeros = [name for name, role in (("gradient", Role.GRAD_NORM), ("rate", Role.RATE)) if _is_zero(run.first(role))]
    steps = loss.axis[-1] - loss.axis[0] if loss.unit == "step" and loss.step is not None else np.inf
    severity: Severity = "info"
    if history.is_resumed:
        why = "; a resumed run may have converged"
    elif zeros and (len(loss) >= thresholds["least-readings"] or run.first(Role.SKIPPED) is None):
        why = f", and its {' and '.join(zeros)} stayed at 0"
        severity = "error" if not history.live or len(loss) >= _LONG_RUN else "info"
    elif run.kind is TrainingKind.DIFFUSION:
        why = "; diffusion losses are often flat"
    elif history.live:
        why = " so far"
    elif curve.rise and curve.rise.end < 0:
        why = "; it is negative and rose, so it may be an objective to maximise"
    elif curve.rise and len(evaluation) > 2 and Curve(evaluation).rise:
        why, severity = "; it rose, and so did the evaluation loss", "error"
    elif learned >= _SLOW * least_fall:
        why = "; it is falling, but slowly"
    elif len(loss) < thresholds["least-readings"] or steps < thresholds["least-steps"]:
        why = "; the run is too short to be sure"
    elif curve.smallest_visible_fall > _POWER_TO_FAIL:
        why = "; it is too noisy to be sure"
        severity = "warning" if curve.smallest_visible_fall <= _POWER_TO_WARN else "info"
    else:
        why, severity = "", "error"
    verdict = "never improved" if severity == "error" else "did not clearly improve"
    message = f"Loss {verdict}: {number(first)} at first, {number(last)} after {counted(len(loss), 'reading')}{why}"
    tags = frozenset(f"zero {name}" for name in zeros)
    yield Symptom(severity, message, loss.moment(0), loss.name, level=last, tags=tags)


def _fall(evaluations: Floats) -> float:
    """Each evaluation is a mean over the same data, so a fall needs no test against noise."""
    if len(evaluations) < 2 or not evaluations[0]:
        return 0.0
    return float((evaluations[0] - median(evaluations[len(evaluations) // 2 :])) / abs(evaluations[0]))


def _is_guessing(curve: Curve) -> bool:
    level = median(sample(curve.values[len(curve) // 2 :]))
    at_chance = any(abs(level / math.log(classes) - 1) < _NEAR_CHANCE for classes in _USUAL_CLASS_COUNTS)
    return at_chance and curve.learned < _FRESH_ABOVE_CHANCE


def _is_zero(series: Series | None) -> bool:
    return series is not None and len(series) >= LEAST_READINGS and not series.value.any()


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
    traits=RuleTraits(Subject.TREND, has_onset=False, checkpoint=None),
)
