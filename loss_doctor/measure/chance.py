"""Chance level: what a model that guesses among k classes scores, and whether a run ends there."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import about
from loss_doctor.measure.series import SeriesCurve, Sign, curve_of
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role, Series, Trait

MOST_CLASSES = 1e6  # more than any vocabulary has
_STILL_UNTRAINED = 3.0  # times the accuracy of a guess; beside a higher one, a loss is not ln(k)
_NEAR_CHANCE = 0.05  # nats; a loss this far under ln(k) is still that of a guess
_LEAST_ACCURACY_GAIN = 0.05  # that shows that a model has learned since its first reading
# Uneven classes and luck lift a guess's accuracy by up to this share of 1/k, within these limits.
_LUCKY_SHARE = 0.5
_LEAST_LUCK, _MOST_LUCK = 0.01, 0.07
# With no accuracy to confirm it, a loss must be within this share of ln(k), for a count of classes that is common.
_AT_CHANCE = 0.025
_USUAL_CLASS_COUNTS = (2, 10, 100, 1000)
_EXACTLY_AT_CHANCE = 0.004  # of ln(k): too close to be a coincidence
_DROP_TO_CHANCE = 0.3  # the most that an untrained classifier falls on its way to ln(k)
_LEAST_READINGS = 20  # that show where a loss has settled
# In nats: how closely a saturated second softmax meets its formula, from below and from above.
_SLACK_BELOW, _SLACK_ABOVE = 0.03, 0.06
_SHARP_FLOOR = 0.005  # nats; batch after batch lands on a floor, and only passes through any other level


class ChanceLevel(NamedTuple):
    classes: int
    by_accuracy: bool  # and not by the loss alone, which may lie near some ln(k) by coincidence
    is_confirmed: bool = True  # by an accuracy, or by a loss that is ln(k) batch after batch


def find_chance_level(
    run: Run, training: SeriesCurve | None, evaluation: SeriesCurve | None, metric: SeriesCurve | None
) -> ChanceLevel | None:
    """Returns the chance level at which the run ends, an accuracy of 1/k and a loss of ln(k) or more, or None."""
    # The loss that was measured on the same data as the metric is preferred.
    loss = (evaluation or training) if metric and metric.is_held_out else (training or evaluation)
    if loss is None:
        return None
    if metric is None or metric.series.role is not Role.ACCURACY:
        is_one_term = loss.series.traits.isdisjoint({Trait.TOTAL, Trait.CROSS_ENTROPY}) and run.with_role(Role.LOSS)
        return None if is_one_term else _by_loss_alone(loss)
    return _by_accuracy(run, loss, metric)


def _by_loss_alone(loss: SeriesCurve) -> ChanceLevel | None:
    level = loss.late_median
    classes = next((k for k in _USUAL_CLASS_COUNTS if abs(level / math.log(k) - 1) < _AT_CHANCE), None)
    if classes is None or loss.fall.share.low >= _DROP_TO_CHANCE:
        return None
    # An even guess loses the same on every batch. A model that learned does better on some than on others.
    is_confirmed = max(abs(level / math.log(classes) - 1), loss.noise) < _EXACTLY_AT_CHANCE
    return ChanceLevel(classes, by_accuracy=False, is_confirmed=is_confirmed)


def _by_accuracy(run: Run, loss: SeriesCurve, metric: SeriesCurve) -> ChanceLevel | None:
    level = loss.late_median
    accuracy = metric.share_correct(metric.late_median)
    classes_by_level = round(math.exp(min(level, math.log(MOST_CLASSES))))
    counts = [classes_by_level, class_count(run) or 0]
    if stated := stated_classes(run.facts):
        # A head may have far more outputs than the data has classes. A few less only show a little learning.
        counts = [stated, classes_by_level] if 2 * classes_by_level <= stated else [stated]
    for classes in counts:
        if classes < 2 or level < math.log(classes) - _NEAR_CHANCE or not is_a_guess(accuracy, classes):
            continue
        # An untrained model guesses too. One that climbed to 1/k from far below has more than k classes.
        began_far_below = min(map(metric.share_correct, (metric.start, metric.values[0]))) < accuracy - 2 * _MOST_LUCK
        if not (began_far_below and loss.start > level * (1 + _DROP_TO_CHANCE)):
            return ChanceLevel(classes, by_accuracy=True)
    return None


def is_a_guess(accuracy: float, classes: int) -> bool:
    return abs(accuracy - 1 / classes) <= min(max(_LUCKY_SHARE / classes, _LEAST_LUCK), _MOST_LUCK)


def stated_classes(facts: Mapping[Fact, str]) -> int | None:
    """The number of classes that the log states. A text classifier states its vocabulary too."""
    stated = int(facts.get(Fact.CLASSES) or facts.get(Fact.VOCABULARY) or 0)
    return stated if stated > 1 else None


def class_count(run: Run) -> int | None:
    """The number of classes that the log states, or else the k of the ln(k) at which the loss starts."""
    if stated := stated_classes(run.facts):
        return stated
    first = float(run.loss.value[0]) if run.loss else math.nan
    return round(math.exp(first)) if math.log(1.5) < first < math.log(MOST_CLASSES) else None


def begins_at_chance(run: Run, loss: SeriesCurve | None) -> bool:
    """Whether the first loss is ln(k) to two decimals. That shows k. A second softmax makes a first guess even."""
    classes = class_count(run)
    return bool(classes and loss and abs(loss.values[0] - math.log(classes)) <= 2 * _SHARP_FLOOR)


def second_softmax(
    run: Run, loss: SeriesCurve | None, evaluation: SeriesCurve | None, metric: SeriesCurve | None
) -> Sign | None:
    """Returns a sign if the loss is what a softmax applied twice would give.

    With probabilities for logits, a confident model has a loss of ln(e + k - 1), less its accuracy.
    """
    classes = class_count(run)
    if classes is None or loss is None or len(loss) < _LEAST_READINGS:
        return None
    if metric is None or metric.series.role is not Role.ACCURACY:
        return None
    if Trait.PER_TOKEN in metric.series.traits and Fact.VOCABULARY not in run.facts:
        return None  # a pretrained model's first loss says nothing of its vocabulary
    ceiling = math.log(math.e + classes - 1)
    if loss.values.min() < ceiling - 1 - _SHARP_FLOOR or loss.values.max() > ceiling + _SHARP_FLOOR:
        return None
    paired = evaluation if evaluation and metric.is_held_out else loss
    if paired is loss and metric.final_repeats == len(metric):  # nothing shows that the two measure one model
        return None
    level = paired.late_median
    accuracy = metric.share_correct(metric.late_median)
    # A first loss gives the classes only if the model was untrained, and then it is ln(k) or much was learned since.
    accuracies = list(filter(None, map(curve_of, run.with_role(Role.ACCURACY))))
    is_plausible = Fact.VOCABULARY in run.facts or _opening_accuracy(accuracies, run.loss) <= _STILL_UNTRAINED / classes
    has_gained = accuracy > _first_accuracy(accuracies) + _LEAST_ACCURACY_GAIN
    began_untrained = begins_at_chance(run, loss) or (is_plausible and has_gained)
    fits_formula = -_SLACK_BELOW <= level + accuracy - ceiling <= _SLACK_ABOVE
    # Near chance level, any model that is a little too sure of itself fits the formula.
    has_learned = accuracy > 1 / classes + _LEAST_ACCURACY_GAIN
    if not (
        began_untrained and has_learned and fits_formula and level >= _fano_bound(accuracy, classes) + _NEAR_CHANCE
    ):
        return None
    text = (
        f"{paired.name} settled at {about(level)}, beside {metric.name} of {about(metric.late_median)}, "
        f"which is just what a second softmax would give with {classes:,} classes"
    )
    return Sign(loss.moment(0), loss.name, text)


def _first_accuracy(accuracies: Sequence[SeriesCurve]) -> float:
    """The lowest first reading of any accuracy, since the first evaluation may come when all has been learned."""
    return min(accuracy.share_correct(accuracy.values[0]) for accuracy in accuracies)


def _opening_accuracy(accuracies: Sequence[SeriesCurve], loss: Series | None) -> float:
    """The lowest accuracy that was logged along with the first loss and on the same data, or 0 if none was."""
    beside = [
        accuracy
        for accuracy in accuracies
        if loss and accuracy.series.row[0] == loss.row[0] and accuracy.is_held_out == loss.is_held_out
    ]
    return _first_accuracy(beside) if beside else 0


def _fano_bound(accuracy: float, classes: int) -> float:
    """The highest cross-entropy of a calibrated model with this accuracy."""
    shares = np.clip([accuracy, 1 - accuracy], np.finfo(float).tiny, 1)
    return float(-(shares * np.log(shares)).sum() + shares[1] * math.log(classes - 1))
