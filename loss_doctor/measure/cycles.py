"""A loss that repeats itself, as it does when each epoch serves the same batches in the same order."""

from __future__ import annotations

import numpy as np

from loss_doctor.display.wording import about, counted
from loss_doctor.measure import Measurements
from loss_doctor.measure.epochs import epoch_starts
from loss_doctor.measure.series import SeriesCurve, Sign
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Role, Trait
from loss_doctor.stats.robust import median, quantile

_MOST_READINGS = 8192
_LEAST_CYCLES, _SHORTEST_CYCLE = 4, 4
_GROUP_STEPS = 50  # Transformers sorts the examples of this many updates together
_ALIKE = 0.6  # the correlation of one cycle's moves with the next one's; that of noise is under 0.3
_ALL_OR_NOTHING = 0.7  # the range of accuracy among batches that each hold few classes
_WAVE, _ZIGZAG, _TAIL = 2.5, 8, 0.1  # the highest tenth of the losses over the lowest


def period_of(values: Floats) -> int | None:
    """By the ranks of its moves, which neither a trend nor a few large ones can sway."""
    moves = np.diff(values[-_MOST_READINGS:])
    if len(moves) < 2 * _LEAST_CYCLES * _SHORTEST_CYCLE or np.count_nonzero(moves) < len(moves) / 2:
        return None
    ranks = np.empty(len(moves))
    ranks[moves.argsort(kind="stable")] = np.arange(len(moves)) - (len(moves) - 1) / 2
    lags = np.arange(len(ranks) // _LEAST_CYCLES + 1)
    padded = 1 << (len(ranks) + len(lags)).bit_length()  # no lag wraps around, and a power of two is quickest
    alike = np.fft.irfft(np.abs(np.fft.rfft(ranks, padded)) ** 2)[lags] / (len(ranks) - lags)
    alike /= alike[0]
    # A smooth curve is like itself at every short lag, so a cycle counts only beyond a lag at which it is not.
    beyond = (np.minimum.accumulate(alike) < 0) & (lags >= _SHORTEST_CYCLE)
    if not beyond.any() or alike[beyond].max() < _ALIKE:
        return None
    return int(lags[beyond & (alike >= (alike[beyond].max() + _ALIKE) / 2)][0])


def loss_period(measurements: Measurements) -> int | None:
    """In readings. A running mean and a cycling learning rate give a period that says nothing of the data."""
    loss, lr = measurements.loss, measurements.run.first(Role.LEARNING_RATE)
    if loss is None or Fact.RUNNING_MEAN in measurements.run.facts or Trait.AVERAGE in loss.series.traits:
        return None
    period = period_of(loss.values)
    return None if period and lr is not None and period_of(lr.finite().value) else period


def length_group_period(measurements: Measurements) -> int | None:
    """The period of the sawtooth that batches make when they are grouped by length."""
    facts, loss = measurements.run.facts, measurements.loss
    if loss is None or not (Fact.GROUPED_BY_LENGTH in facts or Fact.TRANSFORMERS in facts):
        return None
    if (period := loss_period(measurements)) is None or Fact.GROUPED_BY_LENGTH in facts:
        return period
    starts = epoch_starts(measurements.run, loss.series)
    is_each_epoch = len(starts) > 1 and abs(median(np.diff(starts).astype(np.float64)) - period) < 1
    return period if loss.series.axis[period] - loss.series.axis[0] == _GROUP_STEPS and not is_each_epoch else None


def repeating_loss(measurements: Measurements) -> Sign | None:
    if (loss := measurements.loss) is None or (period := loss_period(measurements)) is None:
        return None
    return Sign(loss.moment(0), loss.name, f"Loss repeats one pattern every {counted(period, 'reading')}")


def sorted_batches(measurements: Measurements) -> Sign | None:
    """A fixed order does little harm by itself. One that is sorted shows in batches that differ wholly."""
    if (
        (swings := _wide_swings(measurements)) is None
        or (sign := repeating_loss(measurements)) is None
        or length_group_period(measurements)
    ):
        return None
    return sign._replace(text=f"{sign.text}, {swings}")


def _wide_swings(measurements: Measurements) -> str | None:
    if (loss := measurements.loss) is None or len(loss) < _LEAST_CYCLES * _SHORTEST_CYCLE:
        return None
    in_training = (
        one.finite() for one in measurements.run.with_role(Role.ACCURACY) if Trait.HELD_OUT not in one.traits
    )
    accuracy = next((SeriesCurve(series) for series in in_training if len(series)), None)
    # The swings fade as the rate decays, so the first half counts too.
    shares = accuracy.values / accuracy.full_scale if accuracy else np.zeros(2)
    low, high = max(map(_usual_range, (shares, shares[: len(shares) // 2 + 1])), key=lambda ends: ends[1] - ends[0])
    if accuracy and high - low >= _ALL_OR_NOTHING:
        return f"in which {accuracy.name} swings between {about(low * accuracy.full_scale)} and {about(high * accuracy.full_scale)}"
    if measurements.evaluation is None:
        return None
    values = loss.values[-_MOST_READINGS:]
    # Neighbouring batches of sorted data are alike, which makes waves.
    low, high = _usual_range(values)
    if not (0 < _WAVE * low < high and _is_smooth(np.log(values[len(values) // 2 :].clip(low / _WAVE)))):
        # Or the model fits each class as it comes, and is lost at the next. That fades as the rate decays.
        low, high = _usual_range(values[: len(values) // 2])
        if not (accuracy and 0 < _ZIGZAG * low < high):
            return None
    return f"between {about(low)} and {about(high)}"


def _usual_range(values: Floats) -> tuple[float, float]:
    late = values[len(values) // 2 :][-_MOST_READINGS:]
    return quantile(late, _TAIL), quantile(late, 1 - _TAIL)


def _is_smooth(values: Floats) -> bool:
    return bool(np.diff(values).var() < np.var(values[_SHORTEST_CYCLE:] - values[:-_SHORTEST_CYCLE]) * _ALIKE)
