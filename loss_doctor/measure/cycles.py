"""A loss that repeats itself, as it does when each epoch serves the same batches in the same order."""

from __future__ import annotations

import numpy as np

from loss_doctor.display.wording import about, counted
from loss_doctor.measure import Measurements
from loss_doctor.measure.epochs import epoch_starts
from loss_doctor.measure.periods import ALIKE, LEAST_CYCLES, MOST_READINGS, SHORTEST_CYCLE, period_of
from loss_doctor.measure.series import SeriesCurve, Sign, curve_of
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import Fact
from loss_doctor.model.series import Role, Trait
from loss_doctor.stats.robust import median, quantile

_GROUP_STEPS = 50  # Transformers sorts the examples of this many updates together
_ALL_OR_NOTHING = 0.7  # the range of accuracy among batches that each hold few classes
_BLOW_UP = 10  # times its best level; the shape of such a rise can pass for a period
_TAIL = 0.1  # of the readings, left out at either end of their usual range
# The top of the losses' usual range over its bottom, for swings that count as wide: smooth ones, and sharp ones.
_WAVE, _ZIGZAG = 2.5, 8


def loss_period(measurements: Measurements) -> int | None:
    """The period of the loss in readings, or None if it has none that says anything of the data.

    That of a running mean does not, nor that of a loss which follows a cycling learning rate.
    """
    loss = measurements.loss
    lr = measurements.run.first(Role.LEARNING_RATE)
    if loss is None or Fact.RUNNING_MEAN in measurements.run.facts or Trait.AVERAGE in loss.series.traits:
        return None
    period = period_of(loss.values)
    return None if period and lr is not None and period_of(lr.finite().value) else period


def length_group_period(measurements: Measurements) -> int | None:
    """The period of the sawtooth that batches make when they are grouped by length."""
    facts = measurements.run.facts
    loss = measurements.loss
    if loss is None or not (Fact.GROUPED_BY_LENGTH in facts or Fact.TRANSFORMERS in facts):
        return None
    period = loss_period(measurements)
    if period is None or Fact.GROUPED_BY_LENGTH in facts:
        return period
    starts = epoch_starts(measurements.run, loss.series)
    is_each_epoch = len(starts) > 1 and abs(median(np.diff(starts).astype(np.float64)) - period) < 1
    return period if loss.series.axis[period] - loss.series.axis[0] == _GROUP_STEPS and not is_each_epoch else None


def repeating_loss(measurements: Measurements) -> Sign | None:
    loss = measurements.loss
    period = loss_period(measurements)
    # One reading an epoch cannot show the order of the batches within it.
    if loss is None or period is None or loss.series.unit == "epoch":
        return None
    if loss.rise and loss.rise.change.ratio > _BLOW_UP:
        return None
    return Sign(loss.moment(0), loss.name, f"Loss repeats one pattern about every {counted(period, 'reading')}")


def sorted_batches(measurements: Measurements) -> Sign | None:
    """Returns a sign if the loss repeats with wide swings, as on sorted data. A fixed order alone does little harm."""
    swings = _wide_swings(measurements)
    if swings is None:
        return None
    sign = repeating_loss(measurements)
    if sign is None or length_group_period(measurements):
        return None
    return sign._replace(text=f"{sign.text}, {swings}")


def sorted_by_class(measurements: Measurements) -> Sign | None:
    """Like `sorted_batches`, where the accuracy swings too. A loss alone can swing by the loop's own bookkeeping."""
    accuracy = _training_accuracy(measurements)
    return sorted_batches(measurements) if accuracy and _accuracy_swings(accuracy) else None


def _training_accuracy(measurements: Measurements) -> SeriesCurve | None:
    accuracies = measurements.run.with_role(Role.ACCURACY)
    in_training = (curve_of(series) for series in accuracies if Trait.HELD_OUT not in series.traits)
    return next(filter(None, in_training), None)


def _wide_swings(measurements: Measurements) -> str | None:
    """Describes how far the training accuracy or the loss swings between batches, or returns None if not far."""
    loss = measurements.loss
    if loss is None or len(loss) < LEAST_CYCLES * SHORTEST_CYCLE:
        return None
    accuracy = _training_accuracy(measurements)
    if accuracy and (swings := _accuracy_swings(accuracy)):
        return swings
    if measurements.evaluation is None:
        return None
    values = loss.values[-MOST_READINGS:]
    # Neighbouring batches of sorted data are alike, which makes waves.
    low, high = _usual_range(values)
    if not (0 < _WAVE * low < high and _is_smooth(np.log(values[len(values) // 2 :].clip(low / _WAVE)))):
        # Or the model fits each class as it comes, and is lost at the next. That fades as the learning rate decays.
        low, high = _usual_range(values[: len(values) // 2])
        if not (accuracy and 0 < _ZIGZAG * low < high):
            return None
    return f"with most readings between {about(low)} and {about(high)}"


def _accuracy_swings(accuracy: SeriesCurve) -> str | None:
    scale = accuracy.full_scale
    shares = accuracy.values / scale
    # The swings fade as the learning rate decays, so the first half counts too.
    ranges = _usual_range(shares), _usual_range(shares[: len(shares) // 2 + 1])
    low, high = max(ranges, key=lambda ends: ends[1] - ends[0])
    if high - low >= _ALL_OR_NOTHING:
        return f"in which {accuracy.name} swings between {about(low * scale)} and {about(high * scale)}"
    return None


def _usual_range(values: Floats) -> tuple[float, float]:
    """The lowest and the highest of the later half of the values, without their tails."""
    late = values[len(values) // 2 :][-MOST_READINGS:]
    return quantile(late, _TAIL), quantile(late, 1 - _TAIL)


def _is_smooth(values: Floats) -> bool:
    """Whether neighbouring values are much closer than values a short cycle apart."""
    return bool(np.diff(values).var() < np.var(values[SHORTEST_CYCLE:] - values[:-SHORTEST_CYCLE]) * ALIKE)
