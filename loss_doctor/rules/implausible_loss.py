from __future__ import annotations

import math
from collections.abc import Iterator

from loss_doctor.display.wording import about, number, times
from loss_doctor.measure import Measurements
from loss_doctor.measure.pace import too_good_to_be_true
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.measure.tokens import summed_over_batches
from loss_doctor.model.log import Fact
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role, Trait
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Symptom, Tag, Thresholds, main_loss
from loss_doctor.stats.estimate import Certainty

_MANUAL = """
The loss has a value that its kind cannot sensibly have:

- A cross-entropy below 0, or a loss far below 0 beside a score such as Dice. Only these are errors.
- Far below 0 beside an accuracy.
- Hundreds of times the ln(vocabulary) of a guess, with no sign of falling.
- Just what a second softmax would give at the logged accuracy.
- Too good to be true: a thousandth of its start within the first fifth of the run, a fiftieth while the
  evaluation stays where it began, or next to 0 for a language model trained from scratch.

A token loss above chance level is only noted where the log states enough accumulation steps to explain it.

Dice, cosine and log-density losses are negative by design, and are left alone short of -1e14.
"""
_LEAST_READINGS = 3  # a level is judged, which needs no estimate of the noise
_ROUNDING = 1e-3  # a cross-entropy may lie this far below 0 by rounding alone
_BEYOND_ANY_SUM = 1e14  # a log-density summed over a whole data set stays far short of this
_LEARNED = 0.1  # a summed loss that falls by this share is only oddly scaled


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    loss = main_loss(measurements, _LEAST_READINGS)
    run = measurements.run
    if symptom := _below_zero(loss, run, thresholds) or _far_above_a_guess(loss, run, thresholds):
        yield symptom
    elif sign := measurements.softmax_twice or too_good_to_be_true(measurements):
        yield Symptom.from_sign(sign)
    elif sign := summed_over_batches(measurements, run.facts):
        yield Symptom(Size.HARMLESS, f"{sign.text}, so the trainer may log their sum", sign.at, sign.series)
    else:
        yield NoFinding(f"{loss.name} ends near {number(loss.late_median)}, which nothing in the log rules out")


def _below_zero(loss: SeriesCurve, run: Run, thresholds: Thresholds) -> Symptom | None:
    level = loss.late_median
    metric = run.first(Role.SCORE) or run.first(Role.ACCURACY)
    if level < -_BEYOND_ANY_SUM:
        why, certainty = "which no sound objective reaches", Certainty.SURE
    elif level < -_ROUNDING and Trait.CROSS_ENTROPY in loss.series.traits:
        why, certainty = "and a cross-entropy is never below 0", Certainty.SURE
    elif level < -thresholds["far-below-zero"] and metric:
        why = f"far below 0 for a model scored by {metric.name}"
        # A model with an accuracy may also have a log-density among its terms.
        certainty = Certainty.SURE if metric.role is Role.SCORE else Certainty.LIKELY
    else:
        return None
    at = loss.moment(int((loss.values < 0).argmax()))
    message = f"Loss ends at {about(level)}, {why}"
    return Symptom(Size.RUINOUS, message, at, loss.name, certainty=certainty, tags=frozenset({Tag.NEGATIVE}))


def _far_above_a_guess(loss: SeriesCurve, run: Run, thresholds: Thresholds) -> Symptom | None:
    vocabulary = int(run.facts.get(Fact.VOCABULARY, 0))
    ratio = loss.late_median / math.log(vocabulary) if vocabulary > 1 else 0
    if ratio <= thresholds["times-guessing"] or loss.fall.share.low >= _LEARNED:
        return None
    message = f"Loss stays at {about(loss.late_median)}, {times(ratio)} chance level for {vocabulary:,} tokens"
    return Symptom(Size.NOTABLE, message, loss.moment(0), loss.name, tags=frozenset({Tag.HUGE}))


RULE = Rule(
    "implausible-loss",
    "The loss has a value that its kind cannot sensibly have",
    _MANUAL,
    _check,
    {
        "far-below-zero": Setting(100, "How far below 0 a classifier's loss must be. Sums of Dice terms reach -10."),
        "times-guessing": Setting(200, "Least multiple of ln(vocabulary). Less may be a sum over a sequence."),
    },
    traits=RuleTraits(Subject.TREND, has_onset=False, checkpoint=None),
)
