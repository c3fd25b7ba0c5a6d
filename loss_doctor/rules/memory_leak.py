from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import number, step_label
from loss_doctor.measure import Measurements
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import total_of
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.series import Role, Series
from loss_doctor.rules.base import Rule, Setting, Size, Symptom, Thresholds, required
from loss_doctor.stats.robust import SIGNIFICANT, median, noise, sample

_MANUAL = """
Logged memory keeps growing and does not level off. The run after its start-up, or else its second half, is cut
into eight parts. Nearly each must lie above the one before, and the last three must keep up the pace. So a start-up
climb is no leak, nor is a peak counter that rises in a few stairs.

If the limit is known, from a percentage or a reading such as `20.1/80GiB`, it says when memory would run out, and
is only noted if that would take fifty times as long as the run so far. A replay buffer or a cache that is still filling
looks the same as a leak.
"""
_LEAST_GROWTH = 0.1  # of the level; sound runs vary by less
_PARTS = 8  # enough to tell steady growth from a few stairs
_START_UP, _SECOND_HALF = 0.1, 0.5  # of the run
_RISING = 0.25  # of the mean rise from part to part, which all but one must make
_KEEPS_PACE = 0.6  # a logarithm or a square root, as of an allocator that settles, falls short of this
_SAME_LIMIT = 0.05  # both numbers are rounded
_HARMLESS = 50  # times the run so far; a leak that needs longer to fill memory is unlikely ever to


class Leak(NamedTuple):
    series: Series  # from where it grows
    first: float
    last: float
    pace: float  # for each step, lately
    limit: float | None

    def amount(self, value: float) -> str:
        unit = self.series.value_unit
        return f"{number(value)}{'' if unit in ('', '%') else ' '}{unit}"

    def __str__(self) -> str:
        return f"{self.series.name} grew from {self.amount(self.first)} to {self.amount(self.last)}"


def find_leak(
    measurements: Measurements, least_growth: float = _LEAST_GROWTH, among: Callable[[Series], bool] = bool
) -> Leak | None:
    """Returns the leak that fills its memory first, or else grew most, in the series that `among` accepts."""
    memories = [
        _while_training(measurements, series) for series in measurements.run.with_role(Role.MEMORY) if among(series)
    ]
    leaks = [leak for series in memories if (leak := _leak_in(measurements, series, least_growth))]
    return min(leaks, key=lambda leak: (_steps_left(leak), leak.first / leak.last), default=None)


def _while_training(measurements: Measurements, series: Series) -> Series:
    """The readings from the last attempt's training. Set-up and error messages speak of memory too."""
    series = series.finite()
    loss = measurements.whole.loss
    restarts = measurements.whole.restarts
    if loss is None:
        return series.select(np.full(len(series), measurements.run.has_stepped))
    last_start = restarts[-1] if len(restarts) else 0
    last_row = max(curve.row[-1] for curve in (loss, *measurements.whole.with_role(Role.REWARD)))
    return series.select((series.row >= loss.row[last_start]) & (series.row <= last_row))


def _leak_in(measurements: Measurements, series: Series, least_growth: float) -> Leak | None:
    for skipped_share, least_readings in ((_START_UP, _PARTS), (_SECOND_HALF, 2 * _PARTS)):
        start = math.ceil(skipped_share * len(series))
        if len(series) - start < least_readings:
            break
        values = series.value[start:]
        levels, steps = _part_medians(values), _part_medians(series.axis[start:])
        middle = _PARTS // 2
        has_grown = levels[0] > 0 and levels[-1] - levels[0] > max(
            least_growth * levels[0], SIGNIFICANT * noise(values)
        )
        if has_grown and steps[-1] > steps[middle] and _keeps_rising(levels):
            pace = float((levels[-1] - levels[middle]) / (steps[-1] - steps[middle]))
            # Memory may peak while a job starts up, so its growth counts from its lowest there.
            first = int(series.value[: start + 1].argmin()) if skipped_share == _START_UP else start
            grown = series.select(np.arange(first, len(series)))
            return Leak(grown, float(grown.value[0]), float(grown.value[-1]), pace, _limit(measurements, series))
    return None


def _part_medians(values: Floats) -> Floats:
    return np.array([median(sample(part)) for part in np.array_split(values, _PARTS)])


def _keeps_rising(levels: Floats) -> bool:
    """Whether nearly each part lies above the one before, and the last ones keep up the pace."""
    rises = np.diff(levels)
    middle = _PARTS // 2
    return bool(
        np.count_nonzero(rises < _RISING * rises.mean()) <= 1
        and median(rises[middle:]) >= _KEEPS_PACE * median(rises[: middle - 1])
        and rises[-1] >= _RISING * rises.mean()
    )


def _limit(measurements: Measurements, series: Series) -> float | None:
    """The value at which this memory is full, if the log shows it."""
    if series.value_unit == "%":
        return 100.0
    # The same amount may also be logged as a share of the limit.
    for other in measurements.run.with_role(Role.MEMORY):
        if other.value_unit != "%":
            continue
        percentage = _while_training(measurements, other)
        if np.array_equal(series.row, percentage.row):
            limits = 100 * sample(series.value) / sample(percentage.value)
            if np.allclose(limits, limits[-1], rtol=_SAME_LIMIT):
                return float(limits[-1])
    totals = (other for other in measurements.run.others if other.name == total_of(series.name) and len(other))
    return next((float(total.value[-1]) for total in totals), None)


def _steps_left(leak: Leak) -> float:
    return (leak.limit - leak.last) / leak.pace if leak.limit and leak.limit > leak.last and leak.pace > 0 else math.inf


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    required(measurements.run.first(Role.MEMORY), "memory")
    if (leak := find_leak(measurements, thresholds["least-growth"])) is None:
        return
    series = leak.series
    unit = "reading" if series.progress is None else series.unit
    details = [f"Lately it gains {leak.amount(leak.pace)} with each {unit}."]
    left = _steps_left(leak)
    is_harmless = math.inf > left > _HARMLESS * (series.axis[-1] - series.axis[0])
    if leak.limit and math.isfinite(left):
        details.append(
            f"At that pace it reaches {leak.amount(leak.limit)} in about {step_label(math.ceil(left))} more {unit}s."
        )
    message = f"Memory keeps growing: {leak}, and has not levelled off"
    yield Symptom(
        Size.HARMLESS if is_harmless else Size.NOTABLE,
        message,
        series.moment(0),
        series.name,
        readings=len(series),
        details=tuple(details),
    )


RULE = Rule(
    "memory-leak",
    "Logged memory keeps growing",
    _MANUAL,
    _check,
    {"least-growth": Setting(_LEAST_GROWTH, "Least growth after the start-up, as a share of the level then.")},
    spans_stages=True,
    traits=RuleTraits(Subject.TREND, stands_alone=True, has_onset=False, checkpoint=None),
)
