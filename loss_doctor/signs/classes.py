"""What a cross-entropy and an accuracy say about each other, given the number of classes."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Role, Run, Series, Trait
from loss_doctor.signs import Sign, enough
from loss_doctor.stats.curve import FEW
from loss_doctor.stats.robust import median, sample

_LEAST_READINGS = 20
_MOST_CLASSES = 1e6
# In nats: how closely a saturated second softmax meets its formula, from below and from above.
_BELOW, _ABOVE = 0.03, 0.06
_UNCALIBRATED = 0.05  # nats over the most that honest probabilities can lose
_ABOVE_CHANCE = 0.05
_SHARP_FLOOR = 0.005  # nats; batch after batch lands on a floor, and only passes through any other level
# Uneven classes and luck lift a guess's accuracy by up to this share of 1/k, and by up to this much.
_LUCKY_SHARE, _LUCKY = 0.5, 0.07
_NEAR_CHANCE = 0.05  # nats
_BY_HEART = 0.1  # of the first loss


def metric_of(run: Run, role: Role) -> Series | None:
    """On held-out data, if the log has that."""
    found = [series for one in run.with_role(role) if _is_a_share(series := one.finite())]
    return next((one for one in found if Trait.HELD_OUT in one.traits), next(iter(found), None))


def _is_a_share(metric: Series) -> bool:
    """In range, and not two different numbers that were printed under one name."""
    values = sample(metric.value)
    if not len(values) or values.min() < 0 or (values.max() > 100 and metric.role is not Role.ERROR_RATE):
        return False
    return int(np.count_nonzero(values[1:] > np.maximum(1, FEW * values[:-1]))) < FEW


def _loss_beside(run: Run, accuracy: Series, loss: Series) -> Series:
    """On the same data as the accuracy."""
    evaluation = run.first(Role.EVAL_LOSS) if Trait.HELD_OUT in accuracy.traits else None
    return enough(evaluation, 1) or loss


def as_share(metric: Series) -> Floats:
    return metric.value / 100 if metric.value_unit == "%" or metric.value.max() > 1 else metric.value


def ending(values: Floats) -> float:
    """The level of the last quarter."""
    return median(sample(values[-max(1, len(values) // 4) :]))


def class_count(run: Run) -> int | None:
    """As the log states it, or else from the ln(k) at which an untrained classifier starts."""
    if stated := run.facts.get(Fact.VOCABULARY):
        return int(stated) if int(stated) > 1 else None
    first = float(run.loss.value[0]) if run.loss else math.nan
    return round(math.exp(first)) if math.log(1.5) < first < math.log(_MOST_CLASSES) else None


def second_softmax(run: Run) -> Sign | None:
    """With probabilities for logits, a sure model loses ln(e + k - 1), less 1 for each right answer."""
    classes = class_count(run)
    if classes is None or (loss := enough(run.loss, _LEAST_READINGS)) is None:
        return None
    ceiling = math.log(math.e + classes - 1)
    if loss.value.min() < ceiling - 1 - _SHARP_FLOOR or loss.value.max() > ceiling + _SHARP_FLOOR:
        return None
    accuracy = metric_of(run, Role.ACCURACY)
    if accuracy is None:
        level = ending(loss.value)
        if median(loss.value[len(loss) // 2 :]) > ceiling - 1 + _SHARP_FLOOR:
            return None
        text = f"Loss fell from ln({classes:,}) to {number(level)}, and never below ln(1 + {classes - 1:,}/e)"
        return Sign(loss.moment(0), loss.name, text)
    paired, shares = _loss_beside(run, accuracy, loss), as_share(accuracy)
    level, right = ending(paired.value), ending(shares)
    # A first loss gives the classes only if the model was untrained: it is ln(k) itself, or much was learned since.
    began_untrained = abs(loss.value[0] - math.log(classes)) <= 2 * _SHARP_FLOOR or right > shares[0] + _ABOVE_CHANCE
    if len(accuracy) < 3 or not (began_untrained or Fact.VOCABULARY in run.facts):
        return None
    fits = -_BELOW <= level + right - ceiling <= _ABOVE
    if not fits or right < 1 / classes + _ABOVE_CHANCE or level < _fano_bound(right, classes) + _UNCALIBRATED:
        return None
    text = (
        f"{paired.name} settled at {number(level)}, too high for an accuracy of {right:.0%} and just what a second "
        f"softmax over {classes:,} classes gives"
    )
    return Sign(loss.moment(0), loss.name, text)


def _fano_bound(accuracy: float, classes: int) -> float:
    """The highest cross-entropy of a calibrated model with this accuracy."""
    shares = np.clip([accuracy, 1 - accuracy], np.finfo(float).tiny, 1)
    return float(-(shares * np.log(shares)).sum() + shares[1] * math.log(classes - 1))


def is_guessing(run: Run) -> bool:
    """Whether the run ends with the accuracy of a guess among k classes, and with no better a loss."""
    accuracy = metric_of(run, Role.ACCURACY)
    if accuracy is None or (loss := enough(run.loss, FEW)) is None:
        return False
    level, right = ending(_loss_beside(run, accuracy, loss).value), ending(as_share(accuracy))
    by_level = round(math.exp(min(level, math.log(_MOST_CLASSES))))
    for classes, most in ((by_level, _NEAR_CHANCE), (class_count(run), math.inf)):
        if classes and classes > 1 and -_NEAR_CHANCE <= level - math.log(classes) <= most:
            luck = min(_LUCKY_SHARE / classes, _LUCKY)
            if -max(luck, _NEAR_CHANCE / FEW) <= right - 1 / classes <= luck:
                return True
    return False


def has_only_memorised(run: Run, accuracy: Series) -> bool:
    """Whether the training loss all but vanished, and the held-out accuracy never rose above that of a guess."""
    classes = class_count(run)
    if classes is None or accuracy.role is not Role.ACCURACY or Trait.HELD_OUT not in accuracy.traits:
        return False
    if (loss := enough(run.loss, FEW)) is None or not 0 <= ending(loss.value) < _BY_HEART * loss.value[0]:
        return False
    shares = as_share(accuracy)
    luck = min(_LUCKY_SHARE / classes, _LUCKY)
    return bool(abs(ending(shares) - 1 / classes) <= luck and ending(shares) - shares[0] <= luck)
